"""The commit that records deliveries writes the log, inbox items, digests, suppressions and fallbacks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from notify._util.clock import moment
from notify._util.text import redact, storable_text
from notify.channels.base import Report
from notify.jobs import tombstones, waiting
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NewJob, read_history
from notify.jobs.execution.outcome import Outcome
from notify.notifications import (
    addresses,
    caps,
    devices,
    digests,
    fallback,
    feeds,
    forget,
    inbox,
    log,
    preferences,
    receipts,
    suppressions,
)
from notify.notifications.delivery import checks
from notify.notifications.delivery.details import DigestDetails, details_of
from notify.notifications.delivery.pipeline import DELETED, DeliveryState
from notify.notifications.events import NotificationFailed
from notify.notifications.inbox import InboxItem
from notify.notifications.log import DeliveryRecord, State
from notify.payload.classes import short_name
from notify.queues.database import addressees_in
from notify.tenancy import tenant_text

_LOG_STATES: dict[str, State] = {"done": "sent", "skipped": "skipped", "failed": "failed"}
_COMMIT_LAG = 30


class Result(Struct):
    """A result is what is recorded of a delivery besides how it ended."""

    route: str | None = None
    provider_id: str | None = None
    note: str | None = None
    message: Any = None
    stored_in: str | None = None
    """This says where the commit is to store `message`, for a channel that has no provider."""
    name: str | None = None
    """The name is that of the class that was sent, which for a digest is its summary."""
    category: str | None = None
    parts: Sequence[str] = ()
    dead_addresses: Mapping[str, str] = {}
    to_lift: Sequence[str] = ()
    dropped: Mapping[str, str] = {}
    """These items of a digest were left out, each for its reason."""
    reported_failure: str | None = None
    """The provider reported this failure before the send was recorded. `Recording` fills it in."""
    provider: str | None = None
    reports: Sequence[Report] = ()
    """The provider's reply said this of the message's addresses."""
    main_addresses: list[str] | None = None
    has_copies: bool = False
    account: str | None = None
    """The provider was this tenant's own, so what it says holds for no other."""
    digest: DigestDetails | None = None
    """The delivery joins this digest, which may not be the one that its envelope names."""
    gone_devices: Mapping[str, float] = {}
    further: Mapping[str, str | None] = {}
    """These are the addresses besides the route's first, by addressee. One that is not to be shown is None."""
    is_rendered: bool = False
    provider_key: str = ""
    reported: Sequence[receipts.Reported] = ()
    """The provider reported these before the send was recorded. `Recording` fills them in."""

    def fill(self, record: DeliveryRecord) -> None:
        record.route, record.provider_id, record.reason = self.route, self.provider_id, record.reason or self.note
        record.provider = self.provider


def result_of(state: DeliveryState) -> Result:
    receipt, delivery = state.receipt, state.delivery
    result = Result(name=delivery.notification, dead_addresses=delivery.dead_addresses, dropped=state.dropped)
    result.route, result.digest = state.shown_route(), state.details.get("digest")
    result.account = state.channel.account.tenant if state.channel.account else None
    result.gone_devices = delivery.gone_devices
    if len(state.addresses) > 1 or (not state.addresses and ", " in (result.route or "")):
        result.further = _further_addresses(state, result.route)
    result.is_rendered = bool(state.addresses)
    if delivery.reports:
        result.reports = [receipts.spelled(state.channel, report, state.secrets()) for report in delivery.reports]
    if receipt is not None:
        result.provider_id = None if receipt.provider_id is None else storable_text(str(receipt.provider_id))[:255]
        result.note = receipt.note and redact(str(receipt.note), state.secrets())
        result.note = result.note or state.decision.reason
        result.parts, result.to_lift = [receipts.part_of(result.account, part) for part in receipt.parts], state.to_lift
        result.provider = receipt.provider and storable_text(receipt.provider)[:64]
        if result.parts:
            result.provider_key = receipts.provider_key_of(state.channel, delivery)
        if result.parts and (main := state.channel.main_addresses(state.message)) is not None:
            result.main_addresses = main
            result.has_copies = not {*main}.issuperset(state.channel.addresses(state.route, state.message))
        if state.channel.stored_in:
            result.message, result.stored_in = state.message, state.channel.stored_in
            result.category = state.details.get("category")
    return result


def _further_addresses(state: DeliveryState, route: str | None) -> dict[str, str | None]:
    found, is_shown = set(state.addresses), route is not None and not state.encrypted
    if not found:
        with suppress(Exception):  # the delivery has ended before its addresses were checked, perhaps for this reason
            found = set(state.channel.addresses(state.route, state.message))
    return {
        addresses.addressee(state.delivery.channel, address): storable_text(address)[:255] if is_shown else None
        for address in found - {log.address_in(route or "")}
    }


def _place_after(outcome: Outcome, *, is_gone: bool) -> caps.Place:
    """A delivery that is to run again frees its place meanwhile, unless its message may be out already."""
    cap, id, history = details_of(outcome.attempt.envelope)["cap"], outcome.attempt.job.id, outcome.history
    if is_gone or outcome.reason in (caps.CAPPED, checks.IN_DIGEST):
        return caps.Place(cap, id)
    if outcome.reason == caps.AWAITING_CAP:
        return caps.Place(cap, id, due_at=outcome.due_at)
    may_be_out = caps.may_be_out(outcome.state == "done", history.unknowns > 0, history.progress)
    if not outcome.is_final and (may_be_out or outcome.attempt.job.crashes):
        return checks.place_of(outcome.attempt, outcome.due_at)
    return caps.Place(cap, id, went=may_be_out)


class Recording:
    """A recording gathers the rows of many deliveries, so that `save` writes each table once."""

    def __init__(self, connection: Connection, enqueuer: Enqueuer, now: float) -> None:
        self._connection = connection
        self._enqueuer = enqueuer
        self._now = now
        self._at = moment(now)
        self._records: list[DeliveryRecord] = []
        self._addresses: list[addresses.Entry] = []
        self._unaddressed: list[str] = []
        self._rendered_anew: list[str] = []
        self._items: list[tuple[str, InboxItem]] = []
        self._broadcasts: list[tuple[str, feeds.Broadcast]] = []
        self._awaited: list[receipts.Awaited] = []
        self._awaiting: dict[str, Result] = {}
        self._gone: dict[str, tombstones.Tombstone] = {}
        self._gone_devices: dict[str, float] = {}
        self._erased: set[str] = set()
        self._fallbacks: list[object] = []
        self._held: list[Outcome] = []
        self.places: list[caps.Place] = []
        self._for_digests: list[tuple[Outcome, DeliveryRecord]] = []
        self._digests: list[tuple[DeliveryRecord, Sequence[str]]] = []
        self._dropped: dict[str, str] = {}
        self._ended_items: dict[str, Collection[str]] = {}

    def add_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        gone = self._gone = tombstones.of_jobs(self._connection, [outcome.attempt.envelope for outcome in outcomes])
        items = self._items_of_digests(outcomes)
        for outcome in outcomes:
            envelope = outcome.attempt.envelope
            details, key, history = details_of(envelope), envelope.recipient, outcome.history
            state, result = _LOG_STATES.get(outcome.state, "retrying"), outcome.result or Result()
            record = DeliveryRecord(
                outcome.attempt.job.id, short_name(envelope.name), key, details["channel"], state, self._at
            )
            record.attempts, record.timeline, record.tags = history.attempts, history.errors, envelope.policy.tags
            record.reason = outcome.reason
            result.fill(record)
            record.tenant = tenant_text(envelope.tenant)
            tombstone = tombstones.of_job(gone, envelope) if gone else None
            is_gone = False
            if tombstone and envelope.created_at <= tombstone.deleted_at:
                is_gone = True
                record.recipient = record.route = None
                result.further = {}
                self._unaddressed.append(record.id)
                if result.stored_in or outcome.reason == checks.IN_DIGEST:
                    record.state, record.reason = "skipped", DELETED
                if envelope.created_at <= tombstone.erased_at:
                    self._erase(record)
            elif outcome.reason == checks.IN_DIGEST and state == "skipped":
                details["digest"] = result.digest or details["digest"]
                self._for_digests.append((outcome, record))
            if not (record.route or is_gone) and (unrendered := addressees_in(details)):  # it may come from a broker
                result.further = dict.fromkeys(unrendered)
            if history.errors and result.is_rendered and not read_history(outcome.attempt.job.history).progress:
                self._rendered_anew.append(record.id)  # a copy that only earlier attempts had got nothing
            if "cap" in details:
                self.places.append(_place_after(outcome, is_gone=is_gone))
            if outcome.state == "released" and outcome.reason == checks.QUIET_HOURS and "chooser" in details:
                self._held.append(outcome)
            if (
                "fallback" in details
                and fallback.is_called_for(state, outcome.reason)
                and record.id not in self._erased
            ):
                self._fallbacks.append(details["fallback"])
            logged_as = self._add_digest(record, items[record.id], result.dropped) if record.id in items else None
            if tombstone is tombstones.WITH_TENANT:
                logged_as = []
            self.add(record, result, history.first_due or envelope.created_at, details.get("fallback"), logged_as)

    def _erase(self, record: DeliveryRecord) -> None:
        """A forgotten recipient's delivery keeps no error or note, which may name them, and is not to be retried."""
        self._erased.add(record.id)
        record.timeline = []
        if record.state == "failed":  # the failed list has not taken it
            record.state, record.reason = "skipped", tombstones.FORGOTTEN
        elif record.state != "skipped":
            record.reason = None

    def add(
        self,
        record: DeliveryRecord,
        result: Result,
        due_at: float,
        fallback_job: object = None,
        logged_as: list[str] | None = None,
    ) -> None:
        if logged_as is None:
            self._records.append(record)
        if result.further:
            ids, further = [record.id] if logged_as is None else logged_as, result.further.items()
            self._addresses += [addresses.Entry(key, id, shown, record.tenant) for id in ids for key, shown in further]
        if record.recipient is not None and result.stored_in:
            facts = (record.notification_id, result.name or record.notification, result.message)
            if result.stored_in == "feed":
                self._broadcasts.append((record.recipient, feeds.Broadcast(*facts, record.tenant)))
            else:
                item = InboxItem(*facts, moment(due_at), None, record.tenant, result.category)
                self._items.append((record.recipient, item))
        if result.parts and record.id in self._erased:
            forget.erase_parts(self._connection, [receipts.id_of(record.channel, p) for p in result.parts], self._now)
        elif result.parts:
            addressed = (result.main_addresses, result.has_copies)
            context = receipts.Context(logged_as or [record.id], fallback_job, *addressed, result.note, result.account)
            context.provider_key = result.provider_key
            self._awaiting[record.id] = result
            self._awaited.append(receipts.Awaited(record.id, record.channel, result.parts, context))
        if result.dead_addresses or result.to_lift:
            dead = {
                suppressions.Entry(suppressions.id_of(record.channel, address), "", record.id, result.account): why
                for address, why in result.dead_addresses.items()
            }
            suppressions.lift(self._connection, result.to_lift if record.state == "sent" else ())
            suppressions.add(self._connection, dead, self._now)
        if result.gone_devices:
            self._gone_devices.update(result.gone_devices)
        if result.reports:
            suppressions.follow(self._connection, record.channel, result.reports, self._now, record.id, result.account)

    def _items_of_digests(self, outcomes: Sequence[Outcome]) -> Mapping[str, Collection[str]]:
        senders = [outcome for outcome in outcomes if "sends_digest" in outcome.attempt.envelope.details]
        digests.close(self._connection, [outcome.attempt for outcome in senders if outcome.is_final])
        return digests.item_sizes(self._connection, [outcome.attempt.job.id for outcome in senders])

    def _add_digest(self, record: DeliveryRecord, items: Collection[str], dropped: Mapping[str, str]) -> list[str]:
        """Record a digest in its items' rows, since it has none of its own. Return the items that it holds."""
        held = [item for item in items if item not in dropped]
        self._digests.append((record, held))
        self._dropped |= {item: dropped[item] for item in items if item in dropped}
        self._ended_items[record.id] = items if record.state in ("sent", "skipped") else dropped
        return held

    def _save_digests(self) -> None:
        log.copy_to(self._connection, self._digests)
        log.skip(self._connection, self._dropped, self._at)
        digests.remove(self._connection, self._ended_items)
        for record, _ in self._digests:
            if record.state == "failed":
                digests.keep_as_failed(self._connection, record.id)

    def _note_held(self) -> None:
        """Note what quiet hours hold. Those that were changed since the claim found no note, so they wake it now."""
        held = [(details_of(o.attempt.envelope)["chooser"], o.attempt.job.id, o.due_at) for o in self._held]
        hours = preferences.lock_quiet_hours(self._connection, {key for key, _, _ in held})
        waiting.note(self._connection, held)
        for key, due_at in sorted({key: due_at for key, _, due_at in held}.items()):
            if key not in hours or (hours[key].end_after(self._now) or 0.0) < due_at - _COMMIT_LAG:
                waiting.wake(self._connection, key, self._now)

    def save(self) -> list[NewJob]:
        """Write the rows, and return the jobs that this has queued."""
        connection, queued = self._connection, list[NewJob]()
        if self._digests:
            self._save_digests()
        if self._held:
            self._note_held()
        devices.drop_gone(connection, self._gone_devices)
        if self.places:
            caps.settle(connection, self.places, self._now)
        if self._for_digests:
            homes, senders = digests.collect(
                connection, [outcome.attempt for outcome, _ in self._for_digests], self._gone, self._now
            )
            for _, record in self._for_digests:
                record.state, record.job_id = "retrying", homes[record.id]
            queued += self._enqueuer.enqueue(connection, senders, reserve=False)
        if self._items or self._broadcasts:
            inbox.add_items(connection, self._items)
            feeds.publish(connection, [key for key, _ in self._items], self._broadcasts)
        early = receipts.expect(connection, self._awaited, self._now) if self._awaited else []
        log.write(connection, self._records)
        if self._addresses or self._unaddressed or self._rendered_anew:
            addresses.erase(connection, self._rendered_anew, only_shown=True)
            addresses.add(connection, self._addresses)
            addresses.erase(connection, self._unaddressed)
        if early:
            failures: dict[str, NotificationFailed] = {}
            reported: dict[str, list[receipts.Reported]] = {}
            queued += receipts.conclude(connection, self._enqueuer, early, self._now, failures, reported)
            for id in early:
                self._awaiting[id].reported = reported.get(id, ())
                self._awaiting[id].reported_failure = failures[id].error if id in failures else None
        return queued + (
            fallback.start(connection, self._enqueuer, self._fallbacks, self._now) if self._fallbacks else []
        )
