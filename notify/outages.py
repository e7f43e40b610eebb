"""A server that is down is asked again every second, and that must not flood the log."""

import logging
import time

_REPEAT_AFTER = 30.0
_warned_at: dict[str, float] = {}


def report_outage(what: str, cause: object) -> None:
    if time.monotonic() - _warned_at.get(what, -_REPEAT_AFTER) >= _REPEAT_AFTER:
        _warned_at[what] = time.monotonic()
        logging.getLogger("notify").warning("%s, and it will be tried again: %s", what, cause)
