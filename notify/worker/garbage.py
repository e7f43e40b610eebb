"""Garbage collection in a worker's process.

Python collects when the number of objects has grown. Here that is each claim, so it would walk every job several times
while the job is alive, and find nothing. A high threshold alone would let real garbage pile up.
"""

import gc
import threading
import time
from itertools import count

_THRESHOLD = 100_000
_EVERY = 1.0
_TURNS_TO_FULL = 60


def collect_by_the_clock() -> None:
    gc.collect()
    gc.freeze()  # the imported modules
    gc.set_threshold(_THRESHOLD, 1, 10)
    threading.Thread(target=_collect, name="notify-garbage", daemon=True).start()


def _collect() -> None:
    for turn in count(1):
        time.sleep(_EVERY)
        gc.collect(1 if turn % _TURNS_TO_FULL else 2)
