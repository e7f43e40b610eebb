"""A worker logs one record for each job."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol, cast

from notify._util.text import redact, warn_now_and_then
from notify.jobs.execution.outcome import Outcome
from notify.payload.classes import short_name

log = logging.getLogger("notify.jobs")
_LEVELS = {"failed": logging.ERROR, "retrying": logging.WARNING, "returned": logging.DEBUG}


class BulkHandler(Protocol):
    """A handler that takes many routine entries at once. A record for each would cost more than a quick job does."""

    def emit_jobs(self, jobs: Sequence[dict[str, Any]]) -> None: ...


def note(outcomes: Sequence[Outcome], now: float) -> None:
    routine = []
    bulk = _sole_bulk_handler()
    for outcome in outcomes:
        for name, error in outcome.attempt.current.provider_errors:
            said = redact(error, outcome.attempt.all_secrets())
            warn_now_and_then(f"The provider of {name} did not take a message, so another was asked", said)
        level = _LEVELS.get(outcome.state, logging.INFO)
        if not log.isEnabledFor(level):
            continue
        job = _entry(outcome, now)
        if bulk is not None and level == logging.INFO:
            routine.append(job)
            continue
        reason = f": {job['reason']}" if job["reason"] else ""
        log.log(
            level, "%s (%s, %s) %s%s", job["name"], job["lane"], job["id"], job["state"], reason, extra={"job": job}
        )
    if bulk is not None and routine:
        bulk.emit_jobs(routine)


def _sole_bulk_handler() -> BulkHandler | None:
    """The bulk handler is used only while no other handler or filter would miss the records."""
    parent = logging.getLogger("notify")
    if log.handlers or log.filters or not log.propagate or parent.propagate or len(parent.handlers) != 1:
        return None
    return cast(BulkHandler, parent.handlers[0]) if getattr(parent.handlers[0], "takes_bulk", False) else None


def _entry(outcome: Outcome, now: float) -> dict[str, Any]:
    attempt = outcome.attempt
    return {
        "id": attempt.job.id,
        "name": short_name(attempt.envelope.name),
        "queue": attempt.job.partition.queue,
        "lane": attempt.lane,
        "recipient": attempt.envelope.recipient,
        "state": "sent" if attempt.handler.sends and outcome.state == "done" else outcome.state,
        "attempt": attempt.current.attempt,
        "ms": round(outcome.seconds * 1000),
        "reason": outcome.reason,
        "again_in": None if outcome.is_final else round(max(outcome.due_at - now, 0), 1),
    }
