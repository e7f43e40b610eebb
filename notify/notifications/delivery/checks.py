"""These checks are made for a whole claim, before anything is rendered. The first that objects decides."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from notify._util.clock import time_of
from notify.errors import Release
from notify.jobs import cancelling, keys, tombstones
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Skip
from notify.notifications import caps, suppressions
from notify.notifications.categories import REFUSALS
from notify.notifications.delivery.details import details_of, follow_frequency, joins_digest
from notify.notifications.delivery.pipeline import DELETED, SUPPRESSED, DeliveryState, quiet_until
from notify.notifications.inbox import UNREAD, kept_since
from notify.notifications.log import notification_id_of
from notify.notifications.preferences import NO_RULES, Resolver, address_keys
from notify.notifications.subscriptions import TopicKey
from notify.payload.codec import Decoder
from notify.store.dialects import chunks
from notify.store.tables import deliveries, inbox

if TYPE_CHECKING:
    from notify.app import App

CANCELLED, READ, QUIET_HOURS, IN_DIGEST = "cancelled", "read", "quiet_hours", "digest"
UNFOLLOWED = "unfollowed"
Objections = Iterator[tuple[Attempt, Exception]]
States = Mapping[Attempt, DeliveryState]
Step = Callable[["App", Connection, Sequence[Attempt]], Objections]


def _read_among(connection: Connection, items: Collection[tuple[str, str]], pruned_before: float) -> set[str]:
    """Return the notifications whose inbox item is read, archived or deleted. `items` pair a recipient and an id."""
    read = set()
    for chunk in chunks(items, 200):
        recipients, ids = zip(*chunk, strict=True)
        # The log first: an item that arrives between the two reads must not pass for a deleted one.
        arrived = select(deliveries.c.id).where(
            deliveries.c.id.in_([f"{id}.database" for id in ids]),
            deliveries.c.state == "sent",
            deliveries.c.job_id.is_(None),
        )
        # An item that may have been pruned says nothing by being gone.
        read |= {id for id in map(notification_id_of, connection.scalars(arrived)) if time_of(id) >= pruned_before}
        present = select(inbox.c.id, inbox.c.unread).where(inbox.c.recipient.in_(set(recipients)), inbox.c.id.in_(ids))
        for id, unread in connection.execute(present):
            (read.discard if unread == UNREAD else read.add)(id)
    return read


def _forgotten(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    for attempt in attempts:
        if (tombstone := attempt.tombstone) is None:
            continue
        envelope, details = attempt.envelope, details_of(attempt.envelope)
        channel = app.channels.get(details["channel"])
        outlives = "snapshot" in details and "to_devices" not in details and not (channel and channel.stored_in)
        if envelope.created_at <= tombstone.erased_at:
            yield attempt, Skip(tombstones.FORGOTTEN)
        elif envelope.created_at <= tombstone.deleted_at and not outlives:
            yield attempt, Skip(DELETED)


def cancelled(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """Cancelling a whole `send_to_many` covers each of its recipients, whose ids start with its id."""
    ids = [notification_id_of(attempt.job.id) for attempt in attempts]
    marks = list(map(keys.cancel_mark, {*ids, *(id[:26] for id in ids)}))
    found = keys.holders(connection, marks, app.clock.now())
    for attempt, id in zip(attempts, ids, strict=True) if found else ():
        if keys.cancel_mark(id) in found or keys.cancel_mark(id[:26]) in found:
            yield attempt, Skip(CANCELLED)


def _tag_cancelled(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """A digest has the tags of its first item, but each item answers for itself."""
    tagged = [a for a in attempts if a.envelope.policy.tags and "sends_digest" not in a.envelope.details]
    stopped = cancelling.stopped(connection, [attempt.envelope for attempt in tagged])
    return ((attempt, Skip(CANCELLED)) for attempt in compress(tagged, stopped))


def _unfollowed(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """The link "Stop following this" also stops what its reader was sent before, and has yet to get."""
    subjects = {
        attempt: TopicKey(*details["topic"]).left_by(attempt.envelope.recipient)
        for attempt in attempts
        if "topic" in (details := attempt.envelope.details) and "sends_digest" not in details
    }
    left = cancelling.latest_marks(connection, set(subjects.values())) if subjects else {}
    return ((a, Skip(UNFOLLOWED)) for a, own in subjects.items() if left.get(own, 0) > a.envelope.created_at)


def _read(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    asking = {a: notification_id_of(a.job.id) for a in attempts if "unless_read" in a.envelope.details}
    read = _read_among(connection, [(a.envelope.recipient or "", id) for a, id in asking.items()], kept_since(app))
    return ((attempt, Skip(READ)) for attempt, id in asking.items() if id in read)


def _unwanted(
    states: States, resolver: Resolver, app: "App", connection: Connection, attempts: Sequence[Attempt]
) -> Objections:
    asking, now = {attempt: case for attempt in attempts if (case := states[attempt].case)}, app.clock.now()
    resolver.read(connection, [key for case in asking.values() for key in case.rows()])
    for attempt, case in asking.items():
        state, details = states[attempt], states[attempt].details
        state.resolver, state.decision = resolver, resolver.decide(case)
        if not state.decision.allowed:
            yield attempt, Skip(state.decision.reason)
            continue
        if resolver.rules_of(case.chooser) is NO_RULES:
            continue
        frequency = resolver.frequency_of(case)
        if frequency == "now" or not (attempt.history.attempts or attempt.job.crashes):  # else it may have gone
            follow_frequency(details, frequency)
        if not joins_digest(details) and (end := quiet_until(resolver, case, state.channel, now)):
            if not attempt.history.attempts:
                attempt.history.first_due = end  # so that the night does not use up its `retry_until`
            yield attempt, Release(QUIET_HOURS, after=end - now)


def _for_digest(app: "App", connection: Connection, attempts: Sequence[Attempt]) -> Objections:
    """The job of a digest's item ends here, and the commit that records it adds it to the digest."""
    items = (attempt for attempt in attempts if "digest" in attempt.envelope.details)
    return ((attempt, Skip(IN_DIGEST)) for attempt in items if _joins_unloaded(attempt))


def _joins_unloaded(attempt: Attempt) -> bool:
    """An item of a digest at a local time goes on until its recipient, who has the zone, is loaded."""
    details = details_of(attempt.envelope)
    return joins_digest(details) and "at" not in details["digest"]


# Of what a send says of itself, these hold for each item of a digest too.
ITEM_STEPS: tuple[Step, ...] = (cancelled, _tag_cancelled, _unfollowed, _read)
STOP_STEPS: tuple[Step, ...] = (_forgotten, *ITEM_STEPS)


def choice_steps(states: States, resolver: Resolver) -> tuple[Step, ...]:
    """These follow `STOP_STEPS`, and say whether and when the recipient wants a delivery."""
    return partial(_unwanted, states, resolver), _for_digest


def apply(app: "App", connection: Connection, attempts: Sequence[Attempt], steps: Sequence[Step]) -> None:
    """Set the `problem` of each attempt that is not to go now."""
    going = [attempt for attempt in attempts if attempt.problem is None]
    for step in steps:
        if objections := dict(step(app, connection, going)):
            for attempt, objection in objections.items():
                attempt.problem = objection
            going = [attempt for attempt in going if attempt not in objections]


def take_places(app: "App", states: States) -> None:
    """Ask in one transaction for a claim's places under their caps."""
    asking = [
        attempt
        for attempt, state in states.items()
        if "cap" in (details := state.details)
        if attempt.problem is None and not joins_digest(details)
        if "sends_digest" not in details or "is_alone" in details
        if not (attempt.history.progress and caps.is_partly_sent(attempt.history.progress))  # it counts already
    ]
    if not asking:
        return
    now = app.clock.now()
    places = [place_of(attempt, now) for attempt in asking]
    for attempt, answer in zip(asking, app.store.write_alone(lambda c: caps.take(c, places, now)), strict=True):
        if answer == "undecided":
            states[attempt].awaits_cap = True
        elif answer == "full" and "digest" in (details := states[attempt].details):
            details["digest"]["is_certain"] = True
            attempt.problem = Skip(IN_DIGEST) if _joins_unloaded(attempt) else None
        elif answer == "full":
            attempt.problem = Skip(caps.CAPPED)


def place_of(attempt: Attempt, starts_at: float) -> caps.Place:
    """A place outlasts a crash: it is held until a message that went in this attempt would no longer count."""
    cap = details_of(attempt.envelope)["cap"]
    return caps.Place(cap, attempt.job.id, starts_at + attempt.current.timeout + cap["per"])


def refused_among(states: States) -> dict[Attempt, Skip]:
    """Return those that preferences have stopped, and whose address may be suppressed as well."""
    return {
        attempt: attempt.problem
        for attempt, state in states.items()
        if isinstance(attempt.problem, Skip) and str(attempt.problem) in REFUSALS and state.channel.has_addresses
    }


def read_by_address(app: "App", states: States, refused: Mapping[Attempt, Skip], resolver: Resolver) -> None:
    """Read the suppressions and opt-outs of a claim's likely addresses, and mark those with none as `cleared`.

    An address is known only once the message is rendered, but nearly always it is the recipient's usual one.
    """
    likely, all_ids, all_keys, channels = [], set[str](), list[str](), set[str]()
    for attempt, state in states.items():
        if not ((is_refused := attempt in refused) or (attempt.problem is None and state.channel.has_addresses)):
            continue
        name, addresses = state.delivery.channel, _likely_addresses(app, attempt, state, is_refused)
        ids = [suppressions.id_of(name, address) for address in addresses]
        own_keys = address_keys(state.case.chooser, name, addresses) if state.case and not is_refused else []
        likely.append((attempt, state, addresses, ids, own_keys))
        all_ids.update(ids)
        all_keys += own_keys
        if not (addresses or is_refused):  # only the user's code knows the route, as with `route_for_webhook`
            channels.add(name)

    def read(connection: Connection) -> suppressions.Lookup:
        resolver.read(connection, all_keys)
        return suppressions.look_up(connection, all_ids, channels)

    lookup = app.store.read_alone(read) if all_ids or channels else suppressions.Lookup()
    listed = lookup.found.keys() | {key for key in all_keys if resolver.rules_of(key) is not NO_RULES}
    for attempt, state, addresses, ids, own_keys in likely:
        state.lookup = lookup
        if attempt in refused:  # a suppression comes before every preference
            is_blocked = ids and suppressions.blocks_category(lookup.found, ids, state.tenant)
            attempt.problem = Skip(SUPPRESSED) if is_blocked else refused[attempt]
        elif listed.isdisjoint(ids + own_keys):
            state.cleared = addresses


def _likely_addresses(app: "App", attempt: Attempt, state: DeliveryState, is_refused: bool) -> list[str]:
    try:
        stored = is_refused and (loading.decode(attempt, "route") or loading.decode(attempt, "own_route"))
        route = (
            stored[0] if stored else _usual_route(app, attempt, state.delivery.channel, state.channel.route_attribute)
        )
        return state.channel.addresses(route) if route else []
    except Exception:  # only a guess
        return []


def _usual_route(app: "App", attempt: Attempt, channel: str, attribute: str | None) -> Any:
    """Read the route without running any of the user's code."""
    stored = attempt.body["recipient"]
    if stored["$"] == "model":
        name = next(iter(attempt.models) if len(attempt.models) == 1 else Decoder(app.orm).models_in(stored))
        return vars(attempt.models[name]).get(attribute or "")
    return stored["v"].get("routes", {}).get(channel) or stored["v"].get(attribute)
