"""The delivery job: load, compose, send, record."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection

from notify.channels.base import Delivery, Receipt
from notify.clock import moment
from notify.errors import Fail, MissingModel, NotConfigured, PayloadError, RenderError, UsageError
from notify.i18n.locales import use_locale
from notify.jobs import loading
from notify.jobs.attempt import Attempt, Skip
from notify.jobs.declared import overrides
from notify.jobs.envelope import Envelope
from notify.jobs.guards import RateLimited
from notify.jobs.handlers import call_in_session, class_overrides
from notify.jobs.kind import Kind
from notify.jobs.marks import mark_start
from notify.jobs.payload.classes import short_name
from notify.jobs.rates import Rate
from notify.jobs.stack import Middleware, checked_stack, through
from notify.jobs.verdicts import Outcome, describe
from notify.notifications import forgetting, inbox, log
from notify.notifications.base import Notification
from notify.notifications.composing import Parcel, compose, locale_for
from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSent, ask_listeners
from notify.notifications.inbox import InboxChannel, InboxItem
from notify.notifications.log import DeliveryRecord, State
from notify.notifications.parts import Parts
from notify.notifications.results import Result, result_of_parcel

logger = logging.getLogger("notify")
_DELETED = "recipient_deleted"
_LOG_STATES: dict[str, State] = {"done": "sent", "skipped": "skipped", "failed": "failed"}
_HOOKS: dict[str, tuple[str, type[NotificationEvent]]] = {
    "done": ("after_sending", NotificationSent),
    "failed": ("on_failure", NotificationFailed),
}


@dataclass(slots=True)
class _Work:
    parcel: Parcel
    notification: Any = None
    recipient: Any = None
    stack: list[Middleware] = field(default_factory=list)


class DeliveryKind(Kind):
    sends = True

    def __init__(self, app: Parts) -> None:
        self._app = app

    def concurrency(self, lane: str) -> int | None:
        channel = self._app.channels.get(lane)
        return channel.concurrency if channel else None

    def rate(self, lane: str) -> Rate | None:
        return self._app.rate_limits.get(lane)

    def prepare(self, attempts: Sequence[Attempt]) -> None:
        with self._app.store.read() as connection:
            gone = forgetting.tombstones(connection, {a.envelope.recipient for a in attempts if a.envelope.recipient})
        for attempt in attempts:
            envelope = attempt.envelope
            if (tombstone := gone.get(envelope.recipient or "")) is None:
                continue
            if envelope.created_at <= tombstone.erased_at:
                attempt.problem = Skip("forgotten")
            elif envelope.created_at <= tombstone.deleted_at and not self._outlives_recipient(envelope):
                attempt.problem = Skip(_DELETED)

    def _outlives_recipient(self, envelope: Envelope) -> bool:
        channel = self._app.channels.get(envelope.details["channel"])
        return "snapshot" in envelope.details and not isinstance(channel, InboxChannel)

    async def perform(self, attempt: Attempt) -> None:
        workspace = attempt.current.workspace
        work = attempt.work = _Work(self._parcel(attempt))
        parcel = work.parcel

        async def deliver() -> None:
            if work.stack:
                await attempt.in_thread(self._compose, attempt, work)
            if parcel.receipt is None:
                await self._send(attempt, parcel)

        try:
            await attempt.in_shared_thread(self._open, attempt, work)
            await through(work.stack, attempt, deliver)
            if work.stack and workspace.is_open:
                await attempt.in_thread(workspace.commit)
        except BaseException as error:
            attempt.secrets = parcel.secrets()
            if workspace.is_open:
                await attempt.in_thread(workspace.close)
            # Once the provider has said yes, nothing may turn this into a retry.
            if parcel.receipt is None or not isinstance(error, Exception):
                raise
            problem = describe(error, attempt.all_secrets())
            logger.error("The delivery %s was sent, but its middleware then raised: %s", attempt.job.id, problem)
        if parcel.receipt is None:
            raise Skip("middleware")

    def _parcel(self, attempt: Attempt) -> Parcel:
        envelope, current = attempt.envelope, attempt.current
        name = envelope.details["channel"]
        if name not in self._app.channels:
            raise NotConfigured(f"This worker has no channel {name!r}. Register it with configure(channels={{...}}).")
        delivery = Delivery(
            id=current.id,
            notification_id=current.id.partition(".")[0],
            notification=short_name(envelope.name),
            channel=name,
            recipient_key=envelope.recipient,
            attempt=current.attempt,
            created_at=envelope.created_at,
            timeout=current.timeout,
            progress=current.progress,
        )
        return Parcel(self._app.channels[name], delivery)

    def _open(self, attempt: Attempt, work: _Work) -> None:
        """In a thread. Without middleware it goes on to compose, which saves a hop."""
        if "notification" in attempt.body:
            snapshot = "snapshot" in attempt.body
            try:
                work.recipient = loading.decode(attempt, "recipient", missing_as_none=snapshot)
            except MissingModel:
                if attempt.body["recipient"]["$"] == "model":
                    raise Skip(_DELETED) from None
                raise
            work.notification = loading.decode(attempt, "notification", missing_as_none=snapshot)
            if not isinstance(work.notification, Notification):
                attempt.problem = PayloadError(f"{attempt.envelope.name} is not a Notification.")
                raise attempt.problem
            if overrides(work.notification, Notification, "middleware"):
                work.stack = checked_stack(work.notification.middleware(work.recipient, work.parcel.delivery.channel))
        work.parcel.delivery.locale = locale_for(
            work.recipient, attempt.envelope.details.get("locale"), self._app.locale
        )
        if not work.stack:
            self._compose(attempt, work)

    def _compose(self, attempt: Attempt, work: _Work) -> None:
        parcel, workspace = work.parcel, attempt.current.workspace
        channel = parcel.channel
        if "snapshot" in attempt.body:
            _unpack(parcel, loading.decode(attempt, "snapshot"))
        else:
            try:
                compose(parcel, work.notification, work.recipient, via_route=loading.decode(attempt, "route") or ())
            except (RenderError, UsageError) as error:
                # Over a limit or misbuilt, it would be so on every try. One with a cause may be a passing fault.
                if error.__cause__ is not None:
                    raise
                raise Fail(str(error)) from error
        ask_listeners(work.notification, work.recipient, parcel.delivery, encrypted=attempt.envelope.policy.encrypted)
        # No connection is held while the provider is awaited.
        if work.stack or self._tells(attempt, "done"):
            workspace.commit()
        else:
            workspace.finish()
        attempt.checkpoint()
        if isinstance(channel, InboxChannel):
            if parcel.delivery.recipient_key is None:
                raise Skip(_DELETED)
            parcel.accept(None)
        elif channel.outbound and (self._app.sandbox.enabled or attempt.envelope.details.get("sandbox")):
            parcel.accept(self._app.sandbox.keep(channel, parcel.route, parcel.message, parcel.delivery))
        else:
            if pace := channel.pace(parcel.route):
                RateLimited(*pace).__enter__()
            mark_start(attempt)

    async def _send(self, attempt: Attempt, parcel: Parcel) -> None:
        channel, delivery = parcel.channel, parcel.delivery
        attempt.checkpoint()
        attempt.in_doubt = lambda: delivery.may_have_sent
        if channel.keeps_connections and inspect.iscoroutinefunction(channel.send):
            parcel.accept(await channel.send(parcel.route, parcel.message, delivery))
        else:
            parcel.accept(await attempt.call(channel.send, parcel.route, parcel.message, delivery))

    def result(self, attempt: Attempt) -> Result:
        return result_of_parcel(attempt.work.parcel) if attempt.work else Result()

    def record(self, connection: Connection, outcomes: Sequence[Outcome]) -> None:
        now = moment(self._app.clock.now())
        gone = forgetting.tombstones(connection, {key for o in outcomes if (key := o.attempt.envelope.recipient)})
        records, items = [], []
        for outcome in outcomes:
            id, envelope, verdict = outcome.attempt.job.id, outcome.attempt.envelope, outcome.verdict
            name, key, history = short_name(envelope.name), envelope.recipient, verdict.history
            state = _LOG_STATES.get(verdict.state, "retrying")
            record = DeliveryRecord(id, name, key, envelope.details["channel"], state, now, reason=verdict.reason)
            record.attempts, record.timeline, record.tags = history.attempts, history.errors, envelope.policy.tags
            result: Result = verdict.result
            result.fill(record)
            if key in gone and envelope.created_at <= gone[key].deleted_at:
                record.recipient = record.route = None
                if result.inbox_data is not None:
                    record.state, record.reason = "skipped", _DELETED
            elif key is not None and result.inbox_data is not None:
                due = moment(history.first_due or envelope.created_at)
                items.append((key, InboxItem(record.notification_id, name, result.inbox_data, due, None)))
            records.append(record)
        inbox.add_items(connection, items)
        log.write(connection, records)

    def _tells(self, attempt: Attempt, state: str) -> bool:
        if state not in _HOOKS:
            return False
        hook, event = _HOOKS[state]
        return class_overrides(attempt, Notification, hook) or self._app.events.hears(event)

    def has_hook(self, outcome: Outcome) -> bool:
        return self._tells(outcome.attempt, outcome.verdict.state)

    async def run_hook(self, outcome: Outcome) -> None:
        attempt, verdict, work = outcome.attempt, outcome.verdict, outcome.attempt.work
        envelope, channel = attempt.envelope, attempt.envelope.details["channel"]

        def fresh() -> tuple[Any, Any, str]:
            if verdict.state == "done" and work is not None:
                return work.notification, work.recipient, work.parcel.delivery.locale
            try:
                loading.reload(attempt)
                notification, recipient = (
                    loading.decode(attempt, p, missing_as_none=True) for p in ("notification", "recipient")
                )
            except Exception as error:  # it may have failed for this very reason, and listeners must still hear
                logger.error(
                    "The delivery %s could not be read for its hooks: %s",
                    attempt.job.id,
                    describe(error, attempt.all_secrets()),
                )
                notification = recipient = None
            return notification, recipient, locale_for(recipient, envelope.details.get("locale"), self._app.locale)

        notification, recipient, locale = await attempt.in_thread(fresh)
        facts = (notification, recipient, channel, attempt.job.id, short_name(envelope.name), envelope.recipient)
        event: NotificationEvent
        if verdict.state == "done":
            last = work.parcel.receipt if work else Receipt(verdict.result.provider_id, verdict.result.note)
            event = NotificationSent(*facts, last)
        else:
            last, event = outcome.error, NotificationFailed(*facts, verdict.reason or "")
        hook = _HOOKS[verdict.state][0]
        attempt.renew_context()
        with use_locale(locale):
            try:
                if self._app.events.hears(type(event)):
                    announce = partial(self._app.events.announce, encrypted=envelope.policy.encrypted)
                    await attempt.in_thread(announce, event, attempt.all_secrets())
            finally:
                has_own = notification is not None and overrides(notification, Notification, hook)
                await call_in_session(
                    attempt, getattr(notification, hook) if has_own else _nothing, recipient, channel, last
                )


def _nothing(*_: object) -> None:
    """Stands in for a hook, so that what listeners have written is committed all the same."""


def _unpack(parcel: Parcel, snapshot: dict[str, Any]) -> None:
    if "skip" in snapshot:
        raise Skip(snapshot["skip"])
    if "fail" in snapshot:
        raise Fail(snapshot["fail"])
    parcel.route, parcel.message = snapshot["route"], snapshot["message"]
