"""The delivery job: load, compose, send, record."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from notify._util.breaker import Breaker
from notify.channels.base import Delivery
from notify.errors import Fail, HiddenModel, MissingModel, NotConfigured, PayloadError, RenderError, UsageError
from notify.jobs.envelope import NewJob
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Skip
from notify.jobs.execution.executors import WorkerExecutor, checked_stack
from notify.jobs.execution.handler import Handler, Hook
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.job import Middleware
from notify.jobs.middleware import RateLimited
from notify.jobs.options import overrides
from notify.jobs.rate_limits import Rate
from notify.notifications.delivery import checks, hooks, summary, suppressing
from notify.notifications.delivery.pipeline import Parcel, compose, locale_for
from notify.notifications.delivery.record import Recording
from notify.notifications.delivery.results import Result, result_of_parcel
from notify.notifications.details import details_of, notification_id_of
from notify.notifications.events import ask_listeners
from notify.notifications.inbox import InboxChannel
from notify.notifications.notification import Notification
from notify.notifications.preferences import Subscription
from notify.payload.classes import short_name

if TYPE_CHECKING:
    from notify.app import App

logger = logging.getLogger("notify")


@dataclass(slots=True)
class _Work:
    parcel: Parcel
    suppressed: suppressing.Known
    notification: Any = None
    recipient: Any = None
    stack: list[Middleware] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    """Why some of a digest's items are left out."""


class DeliveryHandler(Handler[_Work, Result]):
    sends = True
    result_type = Result

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self._app = app

    def limits(self, lane: str) -> tuple[int, Rate | None] | None:
        channel = self._app.channels.get(lane)
        return (channel.concurrency, self._app.rate_limits.get(lane)) if channel else None

    def circuit_breakers(self, lane: str) -> list[Breaker]:
        return self._app.channels[lane].circuit_breakers() if lane in self._app.channels else []

    def prepare(self, attempts: Sequence[Attempt[_Work]]) -> None:
        checks.apply(self._app, attempts)
        super().prepare([attempt for attempt in attempts if attempt.problem is None])
        ready = [attempt for attempt in attempts if attempt.problem is None]
        suppressed = suppressing.Known(self._app, ready)
        for attempt in ready:
            try:
                attempt.state = _Work(self._parcel(attempt), suppressed)
            except NotConfigured as error:
                attempt.problem = error

    async def run(self, attempt: Attempt[_Work], executor: WorkerExecutor) -> None:
        job_session, work = attempt.current.job_session, attempt.state
        assert work is not None
        parcel = work.parcel

        async def deliver() -> None:
            if work.stack:
                await executor.in_thread(self._compose, attempt, work)
            if parcel.receipt is None:
                await self._send(attempt, executor, parcel)

        try:
            await executor.in_batch(self._open, attempt, work)
            await executor.through(work.stack, deliver)
            if (work.stack or not parcel.channel.keeps_connections) and job_session.is_open:
                await executor.in_thread(job_session.commit)
        except BaseException as error:
            attempt.secrets += parcel.secrets()
            if job_session.is_open:
                await executor.in_thread(job_session.close)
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
            notification_id=notification_id_of(current.id),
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
        details, delivery = details_of(attempt.envelope), work.parcel.delivery
        if "notification" in attempt.body:
            snapshot = "snapshot" in attempt.body
            try:
                work.recipient = loading.decode(attempt, "recipient", missing_as_none=snapshot)
            except MissingModel as error:
                if attempt.body["recipient"]["$"] == "model" and not isinstance(error, HiddenModel):
                    raise Skip(checks.DELETED) from None
                raise
            if "sends_digest" in details:
                work.notification, work.recipient = summary.open_digest(
                    self._app, attempt, work.recipient, work.dropped
                )
                attempt.cls = type(work.notification)
                delivery.notification = attempt.cls.__name__
            else:
                work.notification = loading.decode(attempt, "notification", missing_as_none=snapshot)
            if not isinstance(work.notification, Notification):
                attempt.problem = PayloadError(f"{attempt.envelope.name} is not a Notification.")
                raise attempt.problem
            if overrides(work.notification, Notification, "middleware"):
                work.stack = checked_stack(work.notification.middleware(work.recipient, delivery.channel))
        delivery.locale = locale_for(work.recipient, details.get("locale"), self._app.locale)
        if "chooser" in details:
            facts = (details["chooser"], details["category"], delivery.channel, delivery.created_at, delivery.locale)
            delivery.unsubscribe_url = self._app.unsubscribe_links.url_for(Subscription(*facts))
        if not work.stack:
            self._compose(attempt, work)

    def _compose(self, attempt: Attempt, work: _Work) -> None:
        parcel, job_session = work.parcel, attempt.current.job_session
        channel = parcel.channel
        if "snapshot" in attempt.body:
            _unpack(parcel, loading.decode(attempt, "snapshot"))
        else:
            try:
                # A retry from the failed list follows the recipient, whose address may have been the fault.
                own = () if attempt.history.retried else loading.decode(attempt, "own_route") or ()
                via = loading.decode(attempt, "route") or ()
                compose(parcel, work.notification, work.recipient, via_route=via, own_route=own)
            except (RenderError, UsageError) as error:
                # Over a limit or misbuilt, it would be so on every try. One with a cause may be a passing fault.
                if error.__cause__ is not None:
                    raise
                raise Fail(str(error)) from error
        work.suppressed.check(parcel)
        ask_listeners(work.notification, work.recipient, parcel.delivery, encrypted=attempt.envelope.policy.encrypted)
        # No connection is held while the provider is awaited.
        if work.stack or hooks.is_heard(self._app, attempt, "done"):
            job_session.commit()
        else:
            job_session.finish()
        attempt.checkpoint()
        if isinstance(channel, InboxChannel):
            if parcel.delivery.recipient_key is None:
                raise Skip(checks.DELETED)
            parcel.accept(None)
        elif channel.outbound and (self._app.sandbox.enabled or attempt.envelope.details.get("sandbox")):
            parcel.accept(self._app.sandbox.keep(channel, parcel.route, parcel.message, parcel.delivery))
        else:
            if pace := channel.pace(parcel.route):
                RateLimited(*pace).__enter__()
            attempt.mark_start()

    async def _send(self, attempt: Attempt, executor: WorkerExecutor, parcel: Parcel) -> None:
        channel, delivery = parcel.channel, parcel.delivery
        attempt.checkpoint()
        attempt.in_doubt = lambda: delivery.may_have_sent
        if channel.keeps_connections and inspect.iscoroutinefunction(channel.send):
            parcel.accept(await channel.send(parcel.route, parcel.message, delivery))
        else:
            parcel.accept(await executor.call(channel.send, parcel.route, parcel.message, delivery))

    def result(self, attempt: Attempt) -> Result:
        if attempt.state is None:
            return Result()
        result = result_of_parcel(attempt.state.parcel)
        result.dropped = attempt.state.dropped
        return result

    def record(self, connection: Connection, outcomes: Sequence[Outcome]) -> Sequence[NewJob]:
        recording = Recording(connection, self._app.enqueuer, self._app.clock.now())
        recording.add_outcomes(outcomes)
        return recording.save()

    def after(self, outcome: Outcome[_Work, Result]) -> Hook | None:
        is_reported = outcome.result is not None and outcome.result.reported_failure
        if is_reported or hooks.is_heard(self._app, outcome.attempt, outcome.state):
            return partial(hooks.tell, self._app, outcome)
        return None


def _unpack(parcel: Parcel, snapshot: dict[str, Any]) -> None:
    if "skip" in snapshot:
        raise Skip(snapshot["skip"])
    if "fail" in snapshot:
        raise Fail(snapshot["fail"])
    parcel.route, parcel.message = snapshot["route"], snapshot["message"]
