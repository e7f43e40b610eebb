"""Sends that wait for a transaction to end."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

log = logging.getLogger("notify")


@dataclass(slots=True)
class Hold:
    label: str | None
    on_commit: Callable[[], object] | None
    on_discard: Callable[[], object] | None = None
    outermost: bool = True
    passed_on: bool = False
    """A transaction around the session's own decides its fate."""
    discarded: bool = False


def commit(holds: Iterable[Hold]) -> None:
    interruption = None
    for hold in holds:
        if hold.on_commit is not None and not hold.discarded:
            try:
                hold.on_commit()
            except Exception:
                # The user's data is saved by now, so commit() must not look as if it had failed.
                log.exception("The transaction committed, but this could not follow it: %s", hold.label or "clean-up")
            except BaseException as error:
                interruption = error  # a cancelled request must not take the other sends with it
    if interruption is not None:
        raise interruption


def discard(holds: Iterable[Hold]) -> None:
    for hold in holds:
        if not hold.discarded:
            hold.discarded = True
            if hold.on_discard is not None:
                hold.on_discard()


def abandon(holds: list[Hold]) -> None:
    """The session went away with neither commit nor rollback. Empties `holds`."""
    lost = [hold for hold in holds if hold.discarded or not hold.passed_on]
    holds.clear()
    if labels := Counter(hold.label for hold in lost if hold.label):
        log.error(
            "A session or savepoint was closed without commit or rollback, so these were not sent: %s. "
            "Commit it, or pass session=False to send whatever becomes of it.",
            ", ".join(label if count == 1 else f"{label} ({count} times)" for label, count in labels.items()),
        )
    discard(lost)
