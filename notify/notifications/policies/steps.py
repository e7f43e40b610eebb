"""The steps before a delivery is rendered, in their order. The first that objects decides."""

from collections.abc import Callable, Iterator, Sequence

from sqlalchemy import Connection

from notify.errors import Release
from notify.jobs.attempt import Attempt, Skip
from notify.notifications import forgetting, preferences
from notify.notifications.details import details_of, notification_id_of
from notify.notifications.inbox import InboxChannel
from notify.notifications.parts import Parts
from notify.notifications.policies import cancellation, reading

FORGOTTEN, DELETED = "forgotten", "recipient_deleted"
OPTED_OUT, QUIET_HOURS = "opted_out", "quiet_hours"
IN_DIGEST = "digest"
Objections = Iterator[tuple[Attempt, Exception]]
Step = Callable[[Parts, Connection, Sequence[Attempt]], Objections]


def _forgotten(app: Parts, connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    gone = forgetting.tombstones(connection, {a.envelope.recipient for a in attempts if a.envelope.recipient})
    for attempt in attempts if gone else ():
        envelope, details = attempt.envelope, details_of(attempt.envelope)
        if (tombstone := gone.get(envelope.recipient or "")) is None:
            continue
        outlives = "snapshot" in details and not isinstance(app.channels.get(details["channel"]), InboxChannel)
        if envelope.created_at <= tombstone.erased_at:
            yield attempt, Skip(FORGOTTEN)
        elif envelope.created_at <= tombstone.deleted_at and not outlives:
            yield attempt, Skip(DELETED)


def _cancelled(app: Parts, connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    ids = [notification_id_of(attempt.job.id) for attempt in attempts]
    cancelled = cancellation.cancelled_among(connection, ids, app.clock.now())
    return ((attempt, Skip(cancellation.REASON)) for attempt, id in zip(attempts, ids, strict=True) if id in cancelled)


def _read(app: Parts, connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {a: notification_id_of(a.job.id) for a in attempts if "unless_read" in a.envelope.details}
    read = reading.read_among(connection, [(a.envelope.recipient or "", id) for a, id in asking.items()])
    return ((attempt, Skip(reading.REASON)) for attempt, id in asking.items() if id in read)


def _unwanted(app: Parts, connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {attempt: details_of(attempt.envelope) for attempt in attempts if "chooser" in attempt.envelope.details}
    chosen, now = (
        preferences.read_many(connection, {details["chooser"] for details in asking.values()}),
        app.clock.now(),
    )
    for attempt, details in asking.items():
        if (choices := chosen.get(details["chooser"])) is None:
            continue
        channel = app.channels.get(details["channel"])
        may_wake = channel is not None and channel.disturbs and "digest" not in details
        if not choices.allows(details.get("category"), details["channel"]):
            yield attempt, Skip(OPTED_OUT)
        elif may_wake and choices.quiet and (end := choices.quiet.end_after(now)):
            if not attempt.history.attempts:
                attempt.history.first_due = end  # so that the night does not use up its `retry_until`
            yield attempt, Release(QUIET_HOURS, after=end - now)


def _for_digest(app: Parts, connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """Its job ends here. The write that settles it puts it into the digest."""
    return ((attempt, Skip(IN_DIGEST)) for attempt in attempts if "digest" in attempt.envelope.details)


# Of what a send says of itself, these hold for each item of a digest too.
ITEM_STEPS: tuple[Step, ...] = (_cancelled, _read)
STEPS: tuple[Step, ...] = (_forgotten, *ITEM_STEPS, _unwanted, _for_digest)


def apply(app: Parts, attempts: Sequence[Attempt], steps: Sequence[Step] = STEPS) -> None:
    """Sets the `problem` of each attempt that is not to go now."""
    with app.store.read() as connection:
        for step in steps:
            for attempt, objection in step(app, connection, [a for a in attempts if a.problem is None]):
                attempt.problem = objection
