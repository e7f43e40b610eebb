"""A pace spaces out a read whose cost grows with something that the worker cannot bound."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_CHEAP = 0.002
_SHARE = 0.01


class Pace:
    """A cheap read is always due. A costly one gets a hundredth of the time, but is due after `longest` seconds."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._took = deque([0.0], maxlen=3)  # the quickest counts, since any one may have met a stall
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @contextmanager
    def turn(self, *, forced: bool = False) -> Iterator[bool]:
        """Yield whether the costly read is to be made now, and time it if so."""
        began, is_due = time.monotonic(), forced or self.is_due
        yield is_due
        if is_due:
            self._took.append(time.monotonic() - began)
            self._due_at = time.monotonic() + min((min(self._took) - _CHEAP) / _SHARE, self._longest)
