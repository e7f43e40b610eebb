"""`notify_now` runs the pipeline in the caller's own thread or task, with no queue."""

import inspect
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from notify._util import aio
from notify._util.clock import moment
from notify.channels.lifecycle import note_use
from notify.errors import DeliveryError, OptionError, Retry, StoreError
from notify.jobs import keys
from notify.jobs.envelope import ErrorNote, Key
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.executors import Executor
from notify.jobs.execution.inline import InlineExecutor, inline, within
from notify.jobs.execution.outcome import describe, is_unknown, provider_notes
from notify.notifications import caps, fallback
from notify.notifications.delivery.pipeline import DeliveryState, Pipeline
from notify.notifications.delivery.record import Recording, Result, result_of
from notify.notifications.fanout import idempotency_keys
from notify.notifications.log import DeliveryRecord
from notify.notifications.plan import Plan, Planner
from notify.payload.classes import key_names
from notify.tenancy import tenant_text

if TYPE_CHECKING:
    from notify.app import App

logger = logging.getLogger("notify")
_OWNER = "now "
_CAP_PATIENCE, _CAP_POLL = 5.0, 0.05
_USABLE = ("locale", "category", "timeout", "tags", "idempotency_key")

Failure = tuple[str, Exception, str]
"""A failure is a channel's name, its error, and that error as the log shows it."""


def refuse_queue_options(options: Mapping[str, Any], session: Any) -> None:
    for name in (*options, *(["session"] if session else [])):
        if name not in _USABLE:
            raise OptionError(
                f"notify_now uses no queue and cannot be taken back, so {name}= has no meaning. Use notify()."
            )


def deliver_now(app: "App", planner: Planner, plan: Plan) -> None:
    def deliver(id: str) -> Skip | Failure | None:
        state = planner.state_of(plan, id)
        with inline(app, id, state.delivery.timeout, "anotify_now") as executor:
            return InlinePipeline(app, state, executor).deliver(plan.planned(id).options.get("tags", []))

    held = _take_keys(app, planner, plan)
    if failed := deliver_each(plan, held, deliver):
        # The call can be made again for the channels that failed. If all did, it can be queued too.
        nothing_went = len(failed) == len(plan.deliveries)
        if freed := [key for id in failed for key in (held[id] if nothing_went else held[id][1:])]:
            app.store.transact(lambda c: keys.release(c, [row for key in freed for row in keys.held_as(key)]))
        raise_failures(planner.name, failed)


def deliver_each(
    plan: Plan, ids: Iterable[str], deliver: Callable[[str], Skip | Failure | None]
) -> dict[str, list[Failure]]:
    """Run each delivery and the fallbacks that it calls for. Return the failures of those of which nothing went."""
    ended: dict[str, Skip | Failure | None] = {}
    failed: dict[str, list[Failure]] = {}
    for first in ids:
        for id in (first, *plan.fallbacks.get(first, ())):
            end = ended[id] = ended[id] if id in ended else deliver(id)
            if end is None:
                failed.pop(first, None)
                break
            if not isinstance(end, Skip):
                failed.setdefault(first, []).append(end)
            elif not fallback.is_called_for("skipped", str(end)):
                break
    return failed


def raise_failures(name: str, failed: Mapping[str, list[Failure]]) -> None:
    if failures := [failure for each in failed.values() for failure in each]:
        errors = {channel: error for channel, error, _ in failures}
        reasons = "; ".join(f"{channel}: {reason}" for channel, _, reason in failures)
        raise DeliveryError(f"{name} was not delivered by {reasons}", errors) from failures[0][1]


def _take_keys(app: "App", planner: Planner, plan: Plan) -> dict[str, list[Key]]:
    """Return the deliveries that are no duplicates, each with its idempotency key and one for its channel."""
    owner = _OWNER + plan.notification_id
    wanted: dict[str, list[Key]] = {id: [] for id in plan.deliveries}
    for id, planned in plan.deliveries.items():
        if planned.options.get("idempotency_key") is not None:
            key, *former = idempotency_keys(plan, planned, *key_names(type(planner.notification)))
            wanted[id] = [
                Key(key.name + suffix, owner, key.lifetime, [each.name + suffix for each in former])
                for suffix in ("", f":{id.partition('.')[2]}")
            ]

    def take(connection: Connection, shared: Key, own: Key) -> bool:
        holder = keys.acquire(connection, [shared], planner.now).get(shared.name, "")
        return holder.startswith(_OWNER) and keys.take(connection, own, planner.now)

    if not any(wanted.values()):
        return wanted
    return app.store.transact(lambda c: {id: held for id, held in wanted.items() if not held or take(c, *held)})


class InlinePipeline(Pipeline):
    """The inline pipeline makes one attempt in the caller, and records it in a transaction of its own."""

    def __init__(self, app: "App", state: DeliveryState, executor: InlineExecutor) -> None:
        super().__init__(app, state)
        self._executor = executor
        self._is_unknown = False

    def load(self) -> None:
        """What a cap would put into a digest goes at once here, as any item of a digest does."""
        super().load()
        cap, delivery, app = self.state.details.get("cap"), self.state.delivery, self.app
        if cap is None or "has_digest" in cap:
            return

        def take(connection: Connection) -> caps.Answer:
            now = app.clock.now()
            return caps.take(connection, [caps.Place(cap, delivery.id, now + delivery.timeout + _CAP_PATIENCE)], now)[0]

        give_up_at = time.monotonic() + min(delivery.timeout, _CAP_PATIENCE)
        while (answer := app.store.transact(take)) == "undecided":
            if time.monotonic() > give_up_at:
                raise Retry("The last places under its cap are held by deliveries that have not ended. Try again.")
            aio.off_loop(time.sleep, _CAP_POLL)
        if answer == "full":
            raise Skip(caps.CAPPED)

    def deliver(self, tags: list[str]) -> Skip | Failure | None:
        state, delivery, executor = self.state, self.state.delivery, self._executor
        at, error = moment(delivery.created_at), None
        record = DeliveryRecord(
            delivery.id, delivery.notification, delivery.recipient_key, delivery.channel, "sent", at
        )
        record.tags, record.attempts, record.tenant = tags, 1, tenant_text(self.app.tenants.current())
        try:
            aio.finished(self.run(executor))
        except Skip as skip:
            record.state, record.reason, record.attempts = "skipped", str(skip), 0
            self._record(record, result_of(state))
            return skip
        except Exception as raised:
            error, record.state, record.reason = raised, "failed", describe(raised, self.secrets())
            record.timeline = [ErrorNote(self.app.clock.now(), record.reason)]
        if executor.current.provider_errors:
            record.timeline[:0] = provider_notes(executor.current, self.app.clock.now(), self.secrets())
        result = result_of(state)
        if (unrecorded := self._record(record, result)) and error is None and state.channel.stored_in:
            error, state.receipt = unrecorded, None  # the record was to store the message
        self.app.tally.note_inline(state, error, self.secrets(), result.reported)
        executor.secrets += state.secrets()
        executor.current.error = error
        reason = (result.reported_failure or None) if error is None else describe(error, self.secrets())
        aio.finished(self.tell(executor, delivery.notification, error, reason))
        return None if error is None else (delivery.channel, error, reason or "")

    def _record(self, record: DeliveryRecord, result: Result) -> StoreError | None:
        def write(connection: Connection) -> None:
            recording = Recording(connection, self.app.enqueuer, self.app.clock.now())
            recording.add(record, result, self.state.delivery.created_at)
            if cap := self.state.details.get("cap"):
                went = caps.may_be_out(record.state == "sent", self._is_unknown, self.state.delivery.progress)
                recording.places.append(caps.Place(cap, record.id, went=went))
            recording.save()

        result.fill(record)
        try:
            self.app.store.transact(write)
        except StoreError as error:
            logger.error("The delivery %s (%s) could not be logged: %s", record.id, record.state, error)
            return error
        return None

    async def send(self, executor: Executor) -> None:
        delivery = self.state.delivery
        try:
            self.state.accept(await executor.in_thread(self._send))
        except Exception as error:
            self._is_unknown = is_unknown(error, in_doubt=delivery.may_have_sent)
            raise

    def _send(self) -> object:
        state, channel = self.state, self.state.channel
        arguments = (state.route, state.message, state.delivery)
        if channel.keeps_connections and inspect.iscoroutinefunction(channel.send):
            sending = within(state.delivery.timeout, channel.send(*arguments), self._executor.current.time_waited)
            return aio.result_of(self.app.loop.submit(sending))
        note_use(self.app, channel)
        return self._executor.run_as_worker(channel.send, *arguments)

    async def call_hook(self, executor: Executor, hook: Callable[..., object], *args: object) -> None:
        self._executor.run_hook(hook, *args)
        executor.current.job_session.commit()
