"""Prunes finished rows, in small steps."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from notify.bridge import off_loop
from notify.errors import StoreError

log = logging.getLogger("notify")
Chore = Callable[[], int]
"""Does one small step, and returns how many rows it dealt with."""

_EVERY = 60.0
_PAUSE = 0.05


class Housekeeping:
    def __init__(self, chores: Sequence[Chore]) -> None:
        self._chores = chores
        self._first = 0
        self._next_step_at = 0.0

    def step(self) -> bool:
        """One step of each chore. Returns whether there may be more to do."""
        rows = refusals = 0
        for place in (*range(self._first, len(self._chores)), *range(self._first)):
            try:
                rows += self._chores[place]()
            except (StoreError, OSError) as error:
                log.warning("Old rows could not be pruned, and it will be tried again: %s", error)
                refusals += 1
            except Exception:
                log.exception("Old rows could not be pruned, and it will be tried again.")
            if refusals == 2:
                # It looks like an outage, which each chore would wait out. The next step starts with the others.
                self._first = place + 1
                return False
        self._first = 0
        return rows > 0

    def step_now_and_then(self) -> None:
        """For a process that runs its own jobs, where there may be no worker at all."""
        if time.monotonic() >= self._next_step_at:
            self._next_step_at = time.monotonic() + (0 if off_loop(self.step) else _EVERY)

    def start(self) -> None:
        threading.Thread(target=self._run, name="notify-housekeeping", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_PAUSE if self.step() else _EVERY)
