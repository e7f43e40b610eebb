"""`Alerts` sets what counts as a problem, and who is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from notify.errors import ConfigurationError

CHANNELS = ("mail", "slack", "sms", "webhook", "apprise")
Limit = float | Mapping[str, float | None] | None
"""A limit holds for every queue, or is given by queue with "*" for the others. None turns it off."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Alerts:
    to: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Alerts go to these routes, one for each channel, as a `Recipient` takes them."""
    wait: Limit = 300
    """A due job may wait this many seconds."""
    depth: Limit = 100_000
    """A queue may hold this many due jobs."""
    failures: int | None = 10
    """It is a problem when this many jobs fail for good within five minutes. None also lets a channel stall."""
    no_worker: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.to, Mapping) or not self.to.keys() <= set(CHANNELS):
            raise ConfigurationError(
                f'Alerts go to routes, as in to={{"mail": "ops@example.com"}}, by: {", ".join(CHANNELS)}.'
            )
        for name in ("wait", "depth", "failures"):
            limit = getattr(self, name)
            for number in limit.values() if isinstance(limit, Mapping) and name != "failures" else [limit]:
                if number is not None and not (isinstance(number, int | float) and number > 0):
                    raise ConfigurationError(f"Alerts: {name} takes a number over 0, or None.")


def limit_for(limit: Limit, queue: str) -> float | None:
    return limit.get(queue, limit.get("*")) if isinstance(limit, Mapping) else limit
