"""The checks before a delivery is rendered, in their order. The first that objects decides."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from sqlalchemy import Connection, select

from notify.errors import Release, UsageError
from notify.jobs import keys
from notify.jobs.batches import state
from notify.jobs.execution.attempt import Attempt, Skip
from notify.notifications import forget, preferences
from notify.notifications.details import NOTIFICATION_ID, details_of, notification_id_of
from notify.notifications.inbox import InboxChannel
from notify.store.dialects import chunks
from notify.store.tables import deliveries, inbox

if TYPE_CHECKING:
    from notify.app import App

CANCELLED = "cancelled"


def checked_id(given: object) -> str:
    id = getattr(given, "id", given)
    if not (isinstance(id, str) and NOTIFICATION_ID.fullmatch(id)):
        raise UsageError(
            "cancel() takes the id that notify() or send_to_many() returned. A batch has its own cancel()."
        )
    return id


def cancelled_among(connection: Connection, ids: Collection[str], now: float) -> set[str]:
    """Of notifications. That of a whole `send_to_many` covers each of its recipients'."""
    mark = state.cancel_mark
    marks = keys.holders(connection, [mark(id) for id in {*ids, *(id[:26] for id in ids)}], now)
    return {id for id in ids if mark(id) in marks or mark(id[:26]) in marks} if marks else set()


READ = "read"


def read_among(connection: Connection, items: Collection[tuple[str, str]]) -> set[str]:
    """Of pairs of a recipient and a notification, the notifications whose inbox item is read, or has been deleted."""
    read = set()
    for chunk in chunks(items, 200):
        recipients, ids = zip(*chunk, strict=True)
        # The log first: an item that arrives between the two reads must not pass for a deleted one.
        arrived = select(deliveries.c.id).where(
            deliveries.c.id.in_([f"{id}.database" for id in ids]),
            deliveries.c.state == "sent",
            deliveries.c.job_id.is_(None),
        )
        read |= {notification_id_of(id) for id in connection.scalars(arrived)}
        present = select(inbox.c.id, inbox.c.unread).where(inbox.c.recipient.in_(set(recipients)), inbox.c.id.in_(ids))
        for id, unread in connection.execute(present):
            (read.discard if unread else read.add)(id)
    return read


FORGOTTEN, DELETED = "forgotten", "recipient_deleted"
OPTED_OUT, QUIET_HOURS = "opted_out", "quiet_hours"
IN_DIGEST = "digest"
Objections = Iterator[tuple[Attempt, Exception]]
Step = Callable[["App", Connection, Sequence[Attempt]], Objections]


def _forgotten(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    gone = forget.tombstones(connection, {a.envelope.recipient for a in attempts if a.envelope.recipient})
    for attempt in attempts if gone else ():
        envelope, details = attempt.envelope, details_of(attempt.envelope)
        if (tombstone := gone.get(envelope.recipient or "")) is None:
            continue
        outlives = "snapshot" in details and not isinstance(app.channels.get(details["channel"]), InboxChannel)
        if envelope.created_at <= tombstone.erased_at:
            yield attempt, Skip(FORGOTTEN)
        elif envelope.created_at <= tombstone.deleted_at and not outlives:
            yield attempt, Skip(DELETED)


def _cancelled(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    ids = [notification_id_of(attempt.job.id) for attempt in attempts]
    cancelled = cancelled_among(connection, ids, app.clock.now())
    return ((attempt, Skip(CANCELLED)) for attempt, id in zip(attempts, ids, strict=True) if id in cancelled)


def _read(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {a: notification_id_of(a.job.id) for a in attempts if "unless_read" in a.envelope.details}
    read = read_among(connection, [(a.envelope.recipient or "", id) for a, id in asking.items()])
    return ((attempt, Skip(READ)) for attempt, id in asking.items() if id in read)


def _unwanted(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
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


def _for_digest(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """Its job ends here. The write that settles it puts it into the digest."""
    return ((attempt, Skip(IN_DIGEST)) for attempt in attempts if "digest" in attempt.envelope.details)


# Of what a send says of itself, these hold for each item of a digest too.
ITEM_STEPS: tuple[Step, ...] = (_cancelled, _read)
STEPS: tuple[Step, ...] = (_forgotten, *ITEM_STEPS, _unwanted, _for_digest)


def apply(app: "App", attempts: Sequence[Attempt], steps: Sequence[Step] = STEPS) -> None:
    """Sets the `problem` of each attempt that is not to go now."""
    with app.store.read() as connection:
        for step in steps:
            for attempt, objection in step(app, connection, [a for a in attempts if a.problem is None]):
                attempt.problem = objection
