"""These checks are made for a whole claim, before anything is rendered. The first that objects decides."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from notify.channels.base import Channel
from notify.errors import Release
from notify.jobs import keys, tombstones
from notify.jobs.execution.attempt import Attempt, Skip
from notify.notifications import preferences, suppressions
from notify.notifications.delivery.pipeline import DELETED, check_opt_out, details_of, quiet_until
from notify.notifications.log import notification_id_of
from notify.payload.codec import Decoder
from notify.store.dialects import chunks
from notify.store.tables import deliveries, inbox

if TYPE_CHECKING:
    from notify.app import App

CANCELLED, READ, FORGOTTEN, QUIET_HOURS, IN_DIGEST = "cancelled", "read", "forgotten", "quiet_hours", "digest"
Objections = Iterator[tuple[Attempt, Exception]]
Step = Callable[["App", Connection, Sequence[Attempt]], Objections]


def _read_among(connection: Connection, items: Collection[tuple[str, str]]) -> set[str]:
    """Return the notifications whose inbox item is read or deleted, of pairs of a recipient and a notification."""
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


def _forgotten(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    gone = tombstones.find(connection, {a.envelope.recipient for a in attempts if a.envelope.recipient})
    for attempt in attempts if gone else ():
        envelope, details = attempt.envelope, details_of(attempt.envelope)
        if (tombstone := gone.get(envelope.recipient or "")) is None:
            continue
        channel = app.channels.get(details["channel"])
        outlives = "snapshot" in details and not (channel and channel.stored_in)
        if envelope.created_at <= tombstone.erased_at:
            yield attempt, Skip(FORGOTTEN)
        elif envelope.created_at <= tombstone.deleted_at and not outlives:
            yield attempt, Skip(DELETED)


def _cancelled(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """Cancelling a whole `send_to_many` covers each of its recipients, whose ids start with its id."""
    ids = {attempt: notification_id_of(attempt.job.id) for attempt in attempts}
    marks = {attempt: {keys.cancel_mark(id), keys.cancel_mark(id[:26])} for attempt, id in ids.items()}
    found = keys.holders(connection, list({mark for own in marks.values() for mark in own}), app.clock.now())
    return ((attempt, Skip(CANCELLED)) for attempt, own in marks.items() if found and not own.isdisjoint(found))


def _read(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {a: notification_id_of(a.job.id) for a in attempts if "unless_read" in a.envelope.details}
    read = _read_among(connection, [(a.envelope.recipient or "", id) for a, id in asking.items()])
    return ((attempt, Skip(READ)) for attempt, id in asking.items() if id in read)


def _unwanted(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {attempt: details_of(attempt.envelope) for attempt in attempts if "chooser" in attempt.envelope.details}
    keys, now = {details["chooser"] for details in asking.values()}, app.clock.now()
    stored = preferences.read_many(connection, keys) if keys else {}
    for attempt, details in asking.items():
        if (rules := stored.get(details["chooser"])) is None:
            continue
        channel = app.channels.get(details["channel"])
        try:
            check_opt_out(rules, details)
        except Skip as skip:
            yield attempt, skip
            continue
        if channel is not None and "digest" not in details and (end := quiet_until(rules, channel, now)):
            if not attempt.history.attempts:
                attempt.history.first_due = end  # so that the night does not use up its `retry_until`
            yield attempt, Release(QUIET_HOURS, after=end - now)


def _for_digest(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """The job of a digest's item ends here, and the commit that records it adds it to the digest."""
    return ((attempt, Skip(IN_DIGEST)) for attempt in attempts if "digest" in attempt.envelope.details)


# Of what a send says of itself, these hold for each item of a digest too.
ITEM_STEPS: tuple[Step, ...] = (_cancelled, _read)
STEPS: tuple[Step, ...] = (_forgotten, *ITEM_STEPS, _unwanted, _for_digest)


def apply(app: "App", attempts: Sequence[Attempt], steps: Sequence[Step] = STEPS) -> None:
    """Set the `problem` of each attempt that is not to go now."""
    with app.store.read() as connection:
        for step in steps:
            for attempt, objection in step(app, connection, [a for a in attempts if a.problem is None]):
                attempt.problem = objection


def read_suppressions(app: "App", attempts: Sequence[Attempt]) -> tuple[set[str], dict[str, list[suppressions.Entry]]]:
    """Look up a claim's likely addresses in the suppression list, and return them with those that are in it.

    An address is known only once the message is rendered, but nearly always it is the recipient's usual one.
    """
    ids = {id for attempt in attempts for id in _likely_ids(app, attempt)}
    return ids, app.store.read_alone(lambda connection: suppressions.among(connection, ids)) if ids else {}


def _likely_ids(app: "App", attempt: Attempt) -> list[str]:
    name = attempt.envelope.details["channel"]
    channel = app.channels.get(name)
    if channel is not None and type(channel).addresses is not Channel.addresses:
        with suppress(Exception):  # only a guess
            if route := _usual_route(app, attempt, name, channel.route_attribute or ""):
                return [suppressions.id_of(name, address) for address in channel.addresses(route)]
    return []


def _usual_route(app: "App", attempt: Attempt, channel: str, attribute: str) -> Any:
    """Read the route without running any of the user's code."""
    stored = attempt.body["recipient"]
    if stored["$"] == "model":
        name = next(iter(attempt.models) if len(attempt.models) == 1 else Decoder(app.orm).models_in(stored))
        return vars(attempt.models[name]).get(attribute)
    return stored["v"].get("routes", {}).get(channel) or stored["v"].get(attribute)
