"""A circuit breaker stops the calls to a provider that is down, and allows a probe now and then."""

import logging
import time

log = logging.getLogger("notify")
_FAILURES_TO_OPEN = 3
_FIRST_PROBE, _LAST_PROBE = 1.0, 15.0


class Breaker:
    """A breaker opens after three failures in a row and closes at the first success. One event loop uses it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.opened_at = 0.0
        self._failures = 0
        self._interval = _FIRST_PROBE
        self._probe_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES_TO_OPEN

    @property
    def may_probe(self) -> bool:
        return time.monotonic() >= self._probe_at

    def take_probe(self) -> bool:
        """Return whether a probe is due, and if so put off the next one."""
        if due := self.may_probe:
            self._probe_at = time.monotonic() + self._interval
            self._interval = min(self._interval * 2, _LAST_PROBE)
        return due

    def note_failure(self) -> None:
        self._failures += 1
        if self._failures == _FAILURES_TO_OPEN:
            self.opened_at = time.monotonic()
            log.warning("The provider of %s is down. Workers only probe it now and then.", self.name)
        if self.is_open:
            self.take_probe()

    def note_success(self) -> None:
        if not self._failures:
            return
        if self.is_open:
            log.info("The provider of %s is back.", self.name)
        self._failures, self._interval, self._probe_at = 0, _FIRST_PROBE, 0.0
