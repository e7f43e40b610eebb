"""The delivery handler runs queued deliveries: bulk reads for a claim, a pipeline for each, and one commit for many."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from notify._util.timezones import LocalTime, zone_of
from notify.channels.base import Channel, Delivery, Receipt
from notify.channels.push.device import Device, StoredDevices
from notify.errors import (
    Fail,
    HiddenModel,
    MissingModel,
    NotConfigured,
    PayloadError,
    Release,
    RenderError,
    StoreError,
    UsageError,
)
from notify.jobs.envelope import NewJob
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Interrupted, Skip
from notify.jobs.execution.executors import Executor, WorkerExecutor
from notify.jobs.execution.handler import Handler, Hook, class_overrides
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.middleware import RateLimited
from notify.jobs.rate_limits import Request
from notify.notifications import devices
from notify.notifications.caps import AWAITING_CAP
from notify.notifications.categories import Decision
from notify.notifications.delivery import checks, summary
from notify.notifications.delivery.details import case_of, details_of, joins_digest
from notify.notifications.delivery.pacing import Pacer
from notify.notifications.delivery.pipeline import DELETED, DeliveryState, Pipeline, locale_for
from notify.notifications.delivery.record import Recording, Result, result_of
from notify.notifications.events import NotificationEvent, NotificationFailed, NotificationSent
from notify.notifications.log import notification_id_of
from notify.notifications.notification import Notification
from notify.notifications.preferences import Case, Resolver
from notify.payload.classes import short_name, shown_name
from notify.tenancy import load_tenant

if TYPE_CHECKING:
    from notify.app import App

logger = logging.getLogger("notify")
_MISSING = Channel()
"""This stands for a channel that the worker lacks, since hooks also hear of a delivery that failed for that."""
_CAP_WAIT = 60.0
"""A delivery that waits for a place is woken by its holder's commit, or else asks again after this long."""
_HOOKS: dict[str, tuple[str, type[NotificationEvent]]] = {
    "done": ("after_sending", NotificationSent),
    "failed": ("on_failure", NotificationFailed),
}


class DeliveryHandler(Handler[DeliveryState, Result]):
    sends = True
    opens_ahead = True
    result_type = Result

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self._app = app
        self._pacer = Pacer(app)

    def skip_cancelled(self, connection: Connection, attempts: Sequence[Attempt[DeliveryState]]) -> None:
        checks.apply(self._app, connection, attempts, checks.STOP_STEPS)

    def prepare(self, attempts: Sequence[Attempt[DeliveryState]]) -> None:
        app, resolver = self._app, Resolver(self._app.categories)
        states = {attempt: self._state_of(attempt) for attempt in attempts}
        with app.store.read() as connection:
            checks.apply(app, connection, attempts, checks.choice_steps(states, resolver))
        checks.take_places(app, states)
        refused = checks.refused_among(states)
        super().prepare([attempt for attempt in attempts if attempt.problem is None or attempt in refused])
        checks.read_by_address(app, states, refused, resolver)
        ready = [attempt for attempt in attempts if attempt.problem is None]
        for attempt in ready:
            if (state := states[attempt]).channel is not _MISSING:
                attempt.state = state
            else:
                attempt.problem = NotConfigured(
                    f"This worker has no channel {state.delivery.channel!r}. "
                    "Register it with configure(channels={...})."
                )
        self._read_devices([a.state for a in ready if a.state and a.state.channel.uses_devices])
        if senders := [attempt for attempt in ready if attempt.state and "sends_digest" in attempt.state.details]:
            summary.load_ahead(app, senders)

    def _read_devices(self, states: Sequence[DeliveryState]) -> None:
        if keys := {key for state in states if (key := state.delivery.recipient_key)}:
            now, found = time.monotonic(), self._app.store.read_alone(lambda c: devices.read_many(c, keys))
            for state in states:
                state.devices, state.devices_read_at = found.get(state.delivery.recipient_key or "", ()), now

    def _state_of(self, attempt: Attempt[DeliveryState]) -> DeliveryState:
        envelope, current, details = attempt.envelope, attempt.current, details_of(attempt.envelope)
        delivery = Delivery(
            id=current.id,
            notification_id=notification_id_of(current.id),
            notification=short_name(envelope.name),
            channel=details["channel"],
            recipient_key=envelope.recipient,
            attempt=current.attempt,
            created_at=envelope.created_at,
            timeout=current.timeout,
            progress=current.progress,
        )
        channel, tenant = self._app.channels.get(delivery.channel, _MISSING), load_tenant(envelope.tenant)
        encrypted = envelope.policy.encrypted
        return DeliveryState(channel, delivery, details, encrypted, case=case_of(details, tenant), tenant=tenant)

    async def run(self, attempt: Attempt[DeliveryState], executor: WorkerExecutor) -> None:
        state = attempt.state
        assert state is not None
        try:
            await QueuedPipeline(self._app, state, attempt, self._pacer).run(executor)
        except BaseException:
            attempt.secrets += state.secrets()
            raise

    def result(self, attempt: Attempt[DeliveryState]) -> Result:
        return Result() if attempt.state is None else result_of(attempt.state)

    def record(self, connection: Connection, outcomes: Sequence[Outcome[DeliveryState, Result]]) -> Sequence[NewJob]:
        recording = Recording(connection, self._app.enqueuer, self._app.clock.now())
        recording.add_outcomes(outcomes)
        return recording.save()

    def after(self, outcome: Outcome[DeliveryState, Result]) -> Hook | None:
        is_reported = outcome.result is not None and outcome.result.reported_failure
        if is_reported or _is_heard(self._app, outcome.attempt, outcome.state):
            return partial(self._tell, outcome)
        return None

    async def _tell(self, outcome: Outcome[DeliveryState, Result], executor: WorkerExecutor) -> None:
        attempt, result, is_sent = outcome.attempt, outcome.result or Result(), outcome.state == "done"
        state = (attempt.state if is_sent else None) or self._state_of(attempt)
        pipeline = QueuedPipeline(self._app, state, attempt, self._pacer)
        if pipeline.state is not attempt.state:
            await executor.in_thread(pipeline.reload)
            pipeline.state.receipt = Receipt(result.provider_id, result.note, (), result.provider) if is_sent else None
        executor.renew_context()
        failure = (result.reported_failure or None) if is_sent else outcome.reason or ""
        await pipeline.tell(executor, short_name(attempt.envelope.name), outcome.error, failure)


class QueuedPipeline(Pipeline):
    """A worker's pipeline takes its facts from a claimed job, and stops when the job's lease ends."""

    def __init__(self, app: "App", state: DeliveryState, attempt: Attempt[DeliveryState], pacer: Pacer) -> None:
        super().__init__(app, state)
        self._attempt = attempt
        self._pacer = pacer
        self._pace: Request | None = None

    def load(self) -> None:
        """Decode the payload. Preferences were checked for the whole claim."""
        attempt, state = self._attempt, self.state
        if "notification" in attempt.body:
            snapshot = "snapshot" in attempt.body
            try:
                state.recipient = loading.decode(attempt, "recipient", missing_as_none=snapshot)
            except MissingModel as error:
                if attempt.body["recipient"]["$"] == "model" and not isinstance(error, HiddenModel):
                    raise Skip(DELETED) from None
                raise
            if joins_digest(state.details):
                self._join_digest()
            if "sends_digest" in state.details:
                state.notification, state.recipient = summary.open_digest(
                    self.app, attempt, state.recipient, state.dropped
                )
                attempt.cls = type(state.notification)
                state.delivery.notification = shown_name(attempt.cls)
            else:
                state.notification = loading.decode(attempt, "notification", missing_as_none=snapshot)
            if not isinstance(state.notification, Notification):
                attempt.problem = PayloadError(f"{attempt.envelope.name} is not a Notification.")
                raise attempt.problem
            state.delivery.class_name = type(state.notification).__name__
        state.personalize(self.app)

    def _join_digest(self) -> None:
        digest, app = self.state.details["digest"], self.app
        opened_at = self._attempt.history.first_due or app.clock.now()
        zone = zone_of(self.state.recipient, app.timezone)
        digest["due_at"] = LocalTime(digest["at"], digest.get("days")).next_after(opened_at, zone)
        raise Skip(checks.IN_DIGEST)

    def reload(self) -> None:
        """Decode the payload afresh, as far as that is possible, for the hooks of a delivery that has ended."""
        attempt, state = self._attempt, self.state
        try:
            loading.reload(attempt)
            state.notification, state.recipient = (
                loading.decode(attempt, part, missing_as_none=True) for part in ("notification", "recipient")
            )
            if "sends_digest" in state.details:
                with suppress(Exception):  # with no item to read, listeners still hear
                    state.notification, state.recipient = summary.open_digest(self.app, attempt, state.recipient, {})
        except Exception as error:  # it may have failed for this very reason, and listeners must still hear
            problem = describe(error, self.secrets())
            logger.error("The delivery %s could not be read for its hooks: %s", attempt.job.id, problem)
        state.delivery.locale = locale_for(state.recipient, state.details.get("locale"), self.app.locale)

    def render(self) -> None:
        attempt, state = self._attempt, self.state
        if "snapshot" in attempt.body:
            snapshot = loading.decode(attempt, "snapshot")
            if "skip" in snapshot:
                raise Skip(snapshot["skip"])
            if "fail" in snapshot:
                raise Fail(snapshot["fail"])
            state.route = StoredDevices() if "to_devices" in state.details else snapshot["route"]
            state.message = snapshot["message"]
            return
        try:
            # A retry from the failed list follows the recipient, whose address may have been the fault.
            if "own_route" in attempt.body and not attempt.history.retried:
                state.own_route = loading.decode(attempt, "own_route")
            if "route" in attempt.body:
                state.via_route = loading.decode(attempt, "route")
            super().render()
        except (RenderError, UsageError) as error:
            # Over a limit or misbuilt, it would be so on every try. One with a cause may be a passing fault.
            if error.__cause__ is not None:
                raise
            raise Fail(str(error)) from error

    def decide(self, case: Case) -> Decision:
        try:
            return super().decide(case)
        except StoreError as error:
            raise Interrupted(str(error)) from None

    def read_devices(self, keys: Collection[str]) -> dict[str, list[Device]]:
        try:
            return super().read_devices(keys)
        except StoreError as error:
            raise Interrupted(str(error)) from None

    def without_suppressions(self, error: StoreError) -> None:
        raise Interrupted(str(error)) from None

    def hand_over(self) -> None:
        attempt, state = self._attempt, self.state
        # No connection is held while the provider is awaited.
        if state.stack or _is_heard(self.app, attempt, "done"):
            attempt.current.job_session.commit()
        else:
            attempt.current.job_session.finish()
        attempt.checkpoint()
        if state.awaits_cap:  # only now, so that one which would not go anyway waits for nobody
            raise Release(AWAITING_CAP, after=_CAP_WAIT)
        super().hand_over()
        if state.receipt is None and (pace := state.channel.pace(state.route)):
            self._pace = RateLimited(*pace).request(attempt.current)

    async def wait_for_turn(self, executor: Executor) -> None:
        state, session = self.state, self._attempt.current.job_session
        assert isinstance(executor, WorkerExecutor)
        if state.stack:
            await executor.in_thread(session.commit)  # no connection is held while it waits
        self._attempt.account = state.channel.account
        await executor.take_slot(0 if state.stack else state.channel.size_of(state.message))

    async def send(self, executor: Executor) -> None:
        attempt, delivery = self._attempt, self.state.delivery
        if self._pace:
            await self._pacer.wait(self._pace)
        if attempt.envelope.policy.at_most_once:
            await executor.in_thread(attempt.mark_start)
        attempt.checkpoint()
        attempt.in_doubt = lambda: delivery.may_have_sent
        await super().send(executor)

    def secrets(self) -> list[str]:
        return [*self._attempt.all_secrets(), *self.state.secrets()]


def _is_heard(app: "App", attempt: Attempt[DeliveryState], ending: str) -> bool:
    if ending not in _HOOKS:
        return False
    hook, event = _HOOKS[ending]
    return class_overrides(attempt, Notification, hook) or app.events.hears(event)
