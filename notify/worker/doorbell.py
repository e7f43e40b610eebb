"""Wakes an idle worker soon after a job is queued, for far less than a full look at the queue would cost."""

import asyncio
import threading
from collections.abc import Callable

from notify.errors import StoreError
from notify.queues.driver import Driver

_EVERY = 0.05
_AFTER_ERROR = 2.0


class Doorbell:
    """Only a hint: the worker still looks now and then, and that reports any outage."""

    def __init__(self, queue: Driver, ring: Callable[[], object]) -> None:
        self._queue = queue
        self._ring = ring
        self._stop = threading.Event()
        self.wanted = threading.Event()
        """Set while the worker is idle."""

    def start(self, loop: asyncio.AbstractEventLoop, *, listens: bool) -> None:
        """One that `listens` lets a broker's silence pass for an empty queue."""
        if listens:
            self._queue.listen(lambda: loop.call_soon_threadsafe(self._ring), self._stop)
        threading.Thread(target=self._run, args=[loop], name="notify-doorbell", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self.wanted.set()

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        last: object = None
        while not self._stop.is_set():
            try:
                for mark in self._queue.marks():
                    if mark != last:
                        last = mark
                        loop.call_soon_threadsafe(self._ring)
                    self.wanted.wait()
                    if self._stop.wait(_EVERY):
                        break
            except StoreError:
                self._stop.wait(_AFTER_ERROR)
