"""The app's clock follows the store's, and ids sort by it."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from notify._util.aio import can_await, off_loop

log = logging.getLogger("notify")
_REFRESH_AFTER = 60.0
_DOUBT_AFTER = 600.0
_JUMP = 0.1
_LONGEST_WAIT = 5.0
_LARGEST_HELD_STEP = 5.0


class Reading(NamedTuple):
    """A reading of the server's time, between two of this host's `time.monotonic()`."""

    before: float
    server: float
    after: float


class _Measurement(NamedTuple):
    """A measurement says how far the server's clock and this host's wall clock were ahead of the monotonic one."""

    at: float
    server_ahead: float
    wall_ahead: float


class Clock:
    """The clock gives the store's time in seconds since the epoch, so that hosts' own clocks need not agree.

    It adds a measured difference to the monotonic clock. Until the server has answered, and on SQLite, it gives this
    host's time. Tests move it forward with `app.drain(advance=…)`.
    """

    def __init__(
        self,
        read_server: Callable[[int], Sequence[Reading]] | None = None,
        is_offline: Callable[[], bool] = lambda: False,
    ) -> None:
        self._read_server = read_server
        self._is_offline = is_offline
        self._offset = 0.0
        self._latest = 0.0
        self._latest_exact = 0.0
        self._ordering = threading.Lock()
        self._measured: _Measurement | None = None
        self._retry_at = -math.inf
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._wait_until = 0.0

    def now(self) -> float:
        now = time.time() if self._read_server is None else self._server_time()
        # Ids sort by time, so a correction is waited out. A large one means that the earlier times were wrong.
        if now < self._latest < now + _LARGEST_HELD_STEP:
            now = self._latest + 1e-6
        self._latest = now
        return now + self._offset

    def exact(self) -> float:
        """The exact time puts calls in order: it never repeats, and comes from the server itself if that answers."""
        now = None
        if self._read_server is not None and time.monotonic() >= self._retry_at and not self._is_offline():
            readings = off_loop(self._try_to_read, 1)
            now = readings[0].server if readings else None
        now = now or self.server_now()
        with self._ordering:
            if now <= self._latest_exact < now + _LARGEST_HELD_STEP:
                now = self._latest_exact + 1e-6
            self._latest_exact = now
        return now + self._offset

    def server_now(self) -> float:
        """The time by which leases go, which `advance` does not move."""
        return self.now() - self._offset

    def advance(self, seconds: float) -> None:
        self._offset += seconds

    def _server_time(self) -> float:
        known, steady, wall = self._measured, time.monotonic(), time.time()
        # The two part when the wall clock is set, or when the monotonic one stood still during a suspend.
        in_doubt = known is None or steady - known.at > _DOUBT_AFTER or abs(wall - steady - known.wall_ahead) > _JUMP
        if known is not None and not in_doubt and steady - known.at < _REFRESH_AFTER:
            return steady + known.server_ahead
        if steady >= self._retry_at and not self._is_offline():
            self._start_measuring()
            # Only a sync call, which blocks anyway, can be the first on an event loop.
            if in_doubt and (known is None or can_await() or not _is_on_event_loop()):
                off_loop(self.wait)
        return time.time() if self._measured is None else time.monotonic() + self._measured.server_ahead

    def synchronize(self) -> None:
        """Measure the difference if it is not known yet. Call it when the store has just answered. Blocks."""
        if self._read_server is not None and self._measured is None:
            self._start_measuring()
            self.wait()

    def wait(self) -> None:
        """Wait for a measurement that is under way, but only through its first few seconds."""
        if (thread := self._thread) is not None:
            thread.join(max(self._wait_until - time.monotonic(), 0))

    def _start_measuring(self) -> None:
        with self._starting, suppress(RuntimeError):  # no thread can start while the interpreter exits
            if self._thread is None or not self._thread.is_alive():
                thread = threading.Thread(target=self._measure, name="notify-clock", daemon=True)
                thread.start()
                self._wait_until, self._thread = time.monotonic() + _LONGEST_WAIT, thread

    def _try_to_read(self, times: int) -> Sequence[Reading]:
        started = time.monotonic()
        try:
            return self._read_server(times) if self._read_server else ()
        except Exception as error:
            log.debug("The store's clock could not be read: %s", error)
            # An outage then costs callers at most a tenth of their time.
            self._retry_at = time.monotonic() + min(max(10 * (time.monotonic() - started), 0.25), _REFRESH_AFTER)
            return ()

    def _measure(self) -> None:
        if not (readings := self._try_to_read(3)):  # several, since any one reply may be slow
            return
        least, most = max(r.server - r.after for r in readings), min(r.server - r.before for r in readings)
        steady, wall = time.monotonic(), time.time()
        # A wall clock that fits the readings is likely to be more exact than they are.
        ahead = wall - steady if least <= wall - steady <= most else (least + most) / 2
        self._measured = _Measurement(steady, ahead, wall - steady)

    def after_fork(self) -> None:
        self._ordering = threading.Lock()
        self._starting = threading.Lock()
        self._thread = None


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def id_floor(timestamp: float) -> str:
    """Return an id that sorts just before every id made at or after `timestamp`."""
    return f"{max(round(timestamp * 1e6), 0):014x}"


def new_id(timestamp: float) -> str:
    # No counter or seed, so a forked process cannot repeat its parent's ids.
    return id_floor(timestamp) + os.urandom(6).hex()


def time_of(id: str) -> float:
    return int(id[:14], 16) / 1e6
