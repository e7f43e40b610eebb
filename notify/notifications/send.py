"""The notifier serves the send calls: it plans each recipient, and queues the jobs in the caller's transaction."""

import gc
import time
from collections.abc import AsyncIterable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack, overload

from sqlalchemy import Connection

from notify._util.aio import as_async, can_await, iterate
from notify._util.objects import resolved
from notify.context import current_app
from notify.errors import PartialSend, PayloadError, StoreError, TransactionError, UsageError
from notify.jobs import keys, tombstones
from notify.jobs.batches import state
from notify.jobs.batches.changes import FillBatch
from notify.jobs.batches.handle import Batch
from notify.jobs.cancelling import CancelTag, subject_of
from notify.jobs.enqueue import Enqueuer
from notify.jobs.execution.outcome import describe
from notify.jobs.options import Options, checked
from notify.notifications import subscriptions
from notify.notifications.delivery.now import deliver_now, refuse_queue_options
from notify.notifications.devices import Devices
from notify.notifications.fanout import Fanout
from notify.notifications.keying import key_of, required_key
from notify.notifications.log import NOTIFICATION_ID
from notify.notifications.notification import Notification
from notify.notifications.own_addresses import address_keys_of
from notify.notifications.plan import Plan, Planner
from notify.notifications.preferences import Preferences
from notify.notifications.recipients import Notifiable, Recipient, SendOptions, Sent, preference_keys_of
from notify.notifications.topics import TopicCall
from notify.orm.callbacks import InsideSend, Transaction
from notify.payload.classes import key_names
from notify.queues.base import BULK, SINGLE
from notify.store.dialects import chunks
from notify.tenancy import TenantId, tenant_text, without_tenant

if TYPE_CHECKING:
    from notify.app import App

_CHUNK = 500
_MOST_NAMED = 10
_MOST_KEPT = 1000
_OBJECTS_OF_TWO_CHUNKS = 150_000
MOST_BYTES_A_WRITE = 4_000_000


class SendCall(Fanout):
    """A send call queues the jobs that it makes, a chunk of recipients at a time."""

    def __init__(
        self, app: "App", enqueuer: Enqueuer, planner: Planner, async_name: str, priority: int, session: Any
    ) -> None:
        super().__init__(app, enqueuer, planner, async_name, priority)
        self.id = ""
        self._session = session
        self._fixed: tuple[Transaction | None] | None = None
        self._tentative_until: float | None = None
        self._errors: dict[str, Exception] = {}
        self._left_out = 0

    def fix_transaction(self) -> Transaction | None:
        """Find the transaction before a query runs, since its models may come from a session of ours."""
        self._fixed = (self._find([]),)
        return self._fixed[0]

    def _find(self, models: Sequence[Any]) -> Transaction | None:
        if self._fixed is None:
            found = self._app.orm.transaction([*self.models, *models], self._session, self._async_name, tentative=True)
        else:
            [found] = self._fixed
        if found is None or found.tentative_until is None:
            return found
        # One wait for the whole call, so that a rollback takes back all of it or none.
        found.tentative_until = self._tentative_until = self._tentative_until or found.tentative_until
        return found if time.monotonic() < found.tentative_until else None

    def prepare(self, recipient: Any, notification_id: str) -> Plan:
        plan = self.planner.plan(recipient, notification_id)
        self.add_jobs(plan)
        return plan

    def try_to_prepare(self, recipient: Any, notification_id: str) -> Plan | None:
        """A recipient at fault is left out."""
        sent_once = self.planner.sent_once
        before = len(sent_once)
        try:
            return self.prepare(recipient, notification_id)
        except Exception as error:
            if isinstance(error, StoreError | TransactionError) or not isinstance(recipient, Notifiable):
                raise  # the fault is the call's
            del sent_once[before:]  # they go with the next recipient
            self._leave_out(recipient, error)
            return None

    def queue(self, chunk: Sequence[Plan], *, leaves_out: bool = False) -> int:
        """Queue the plans' jobs, and return how many were no duplicates."""
        app, models = self._app, [model for each in chunk for model in each.models]
        transaction = self._find(models)
        to_load = {id(model): model for each in chunk for model in each.to_load}.values()
        try:
            app.orm.check_loadable(to_load, transaction)
        except PayloadError:
            if not leaves_out:
                raise
            chunk = [each for each in chunk if self._is_loadable(each, transaction)]
        tombstones.note_use(app, self._enqueuer, [*self.models, *models], transaction)
        jobs, label = [job for each in chunk for job in each.jobs], self.planner.name
        blobs = list(self.blobs.values())
        if self.batch is None:
            return self._enqueuer.submit(jobs, transaction, label, blobs)
        queued = self._enqueuer.follow(
            FillBatch(self.batch, label, self.id, jobs=jobs, blobs=blobs), transaction, label
        )
        return self._enqueuer.count_free(jobs, transaction) if queued is None else len(queued)

    def queue_all(self, chunks: Iterable[Sequence[Any]]) -> int:
        """A recipient at fault is left out, and is named in the error once the others are queued."""
        queued, numbers = 0, count()
        try:
            for recipients in chunks:
                models = self.planner.models_among(recipients, self._async_name)
                if len(recipients) > 1:  # what one alone is sent is their own data, which `forget` must find
                    self.blob_owner = self.id
                chunk, self.size = [], 0
                for recipient in self._app.orm.refreshing(recipients, models):
                    if (plan := self.try_to_prepare(recipient, f"{self.id}-{next(numbers):08x}")) is not None:
                        chunk.append(plan)
                    if self.size > MOST_BYTES_A_WRITE:
                        queued += self.queue(chunk, leaves_out=True) if chunk else 0
                        chunk, self.size = [], 0
                queued += self.queue(chunk, leaves_out=True) if chunk else 0
        except Exception as error:
            if not queued:
                raise
            cause = describe(error, self._app.secrets)
            raise self._partial(f"stopped after {queued} jobs were queued: {cause}", queued) from error
        if self._left_out:
            self._raise_left_out(queued, is_everyone=self._left_out == next(numbers))
        if self.batch and not queued:
            self.queue([])
        return queued

    def _is_loadable(self, plan: Plan, transaction: Transaction | None) -> bool:
        try:
            self._app.orm.check_loadable(plan.to_load, transaction)
        except PayloadError as error:
            self._leave_out(plan.recipient, error)
            return False
        return True

    def _leave_out(self, recipient: Any, error: Exception) -> None:
        self._left_out += 1
        if len(self._errors) < _MOST_KEPT:
            name = None
            with suppress(Exception):  # its key may be the very fault
                name = key_of(recipient)
            self._errors[name or f"a {type(recipient).__name__} with no key ({self._left_out})"] = error

    def _raise_left_out(self, queued: int, *, is_everyone: bool) -> None:
        name, first = next(iter(self._errors.items()))
        if is_everyone:  # then the fault is the call's
            first.add_note(f"send_to_many met this at {name}, and queued nothing.")
            raise first
        causes = [f"{name}: {describe(error, self._app.secrets)}" for name, error in self._errors.items()]
        more = f"; and {self._left_out - _MOST_NAMED} more" if self._left_out > _MOST_NAMED else ""
        what = f"queued {queued} jobs, but left out {'; '.join(causes[:_MOST_NAMED])}{more}"
        raise self._partial(what, queued) from first

    def _partial(self, what: str, queued: int) -> PartialSend:
        return PartialSend(
            f"send_to_many {what.rstrip('.')}. "
            "With the same idempotency_key on both calls, calling it again queues only the rest.",
            queued,
            self._errors,
        )


class Notifier:
    """The notifier, `app.notifier`, is the one way in for notifications, and the part that their fake replaces."""

    uses_store: ClassVar[bool] = True
    planner_class: ClassVar[type[Planner]] = Planner

    def __init__(self, app: "App") -> None:
        self._app = app
        self.store = app.store
        """This holds the preferences and the suppression list."""

    def notify(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with InsideSend(), self._app.tenants.of_call(options):
            call = self.call_of(self.planner_of(notification, options), "anotify", SINGLE, session)
            call.id = call.planner.begin([recipient], "anotify")
            return Sent(call.id, call.queue([call.prepare(recipient, call.id)]))

    def notify_now(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with self._app.tenants.of_call(options):
            planner = self.planner_of(notification, options)
            refuse_queue_options(without_tenant(options), session)
            self._app.enqueuer.refuse_if_closed()
            plan = planner.plan(recipient, planner.begin([recipient], "anotify_now"))
            self._deliver_now(planner, plan)
            return Sent(plan.notification_id, 0)

    def send_to_many(
        self, recipients: Any, notification: Notification, session: Any, batch: bool, options: Mapping[str, Any]
    ) -> Sent | Batch:
        with InsideSend(), self._app.tenants.of_call(options):
            orm, call = (
                self._app.orm,
                self.call_of(self.planner_of(notification, options), "asend_to_many", BULK, session),
            )
            call.id = call.planner.begin(recipients if isinstance(recipients, list) else [], "asend_to_many")
            call.batch = self._batch_id(notification, options, call.id) if batch else None
            if orm.is_query(recipients):
                pages = orm.pages(recipients, _CHUNK, call.fix_transaction(), call.models)
            else:
                pages = chunks(self.each_of(resolved(recipients), "asend_to_many"), _CHUNK)
            with collecting_less():
                queued = call.queue_all(pages)
        return Sent(call.id, queued) if call.batch is None else self._batch(call.batch, queued, call.planner.name)

    def topic_call(self, subject: Any, session: Any, async_name: str) -> TopicCall:
        return TopicCall(self._app, self, subject, session, async_name)

    def topics_of(self, key: str) -> list[subscriptions.FollowedTopic]:
        return self._app.store.query(lambda connection: subscriptions.topics_of(connection, key))

    def cancel_tag(self, tag: object, recipient: Any, session: Any) -> None:
        if not isinstance(tag, str):
            raise UsageError(f'cancel() takes one tag, such as tag="incident:7", not a {type(tag).__name__}.')
        orm, [plain] = self._app.orm, checked({"tags": tag}, Options, "cancel()")["tags"]
        with InsideSend():
            models = [recipient] if orm.is_model_class(type(recipient := resolved(recipient))) else []
            orm.refuse_unawaited(models, "acancel")
            key = None if recipient is None else self._preference_key(recipient, "cancel()")
            tag, transaction = "".join(plain), orm.transaction(models, session, "acancel", tentative=True)
            tenant = self._app.tenants.current() if key is None else self._app.tenants.of_key(key)
            self._cancel_tag(tenant_text(tenant), tag, key, transaction)
            if key is None:
                self._app.jobs.tag_cancelled(tag, transaction)

    def cancel(self, sent: object) -> None:
        id = getattr(sent, "id", sent)
        if not (isinstance(id, str) and NOTIFICATION_ID.fullmatch(id)):
            raise UsageError(
                "cancel() takes the id that notify() or send_to_many() returned, or tag=. A batch has its own cancel()."
            )
        self._cancel(id)

    def forgotten(self, keys: Collection[str], tenant: str | None = None) -> None:
        """The fake erases here what it holds of the recipients with these keys, and of the tenant."""

    def preferences_of(self, recipient: Any, tenant: TenantId | None = None) -> Preferences:
        """Return the preferences of a recipient or its key, by default in the key's tenant or the current one."""
        app, key = self._app, self._preference_key(recipient)
        tenant = app.tenants.of_key(key) if tenant is None else tenant
        return Preferences(
            app,
            preference_keys_of(recipient, key, app.channels),
            tenant,
            lambda: address_keys_of(app, recipient, key, tenant),
            lambda: getattr(recipient, "timezone", None) or app.timezone,
        )

    def devices_of(self, recipient: Any) -> Devices:
        if isinstance(recipient, Recipient):
            raise UsageError('A Recipient is not stored, so it has no devices. Write Recipient(push=("fcm", token)).')
        return Devices(self._app, self._preference_key(recipient, "devices"))

    def planner_of(self, notification: Notification, options: Mapping[str, Any]) -> Planner:
        return self.planner_class(self._app, notification, without_tenant(options))

    def call_of(self, planner: Planner, async_name: str, priority: int, session: Any) -> SendCall:
        return SendCall(self._app, self._app.enqueuer, planner, async_name, priority, session)

    def _deliver_now(self, planner: Planner, plan: Plan) -> None:
        deliver_now(self._app, planner, plan)

    def _batch(self, id: str, queued: int, name: str) -> Batch:
        return Batch(self._app, id, queued)

    def _cancel(self, id: str) -> None:
        self._app.store.transact(lambda connection: state.cancel_send(connection, id, self._app.clock.now()))

    def _cancel_tag(self, tenant: str | None, tag: str, recipient: str | None, transaction: Transaction | None) -> None:
        write = CancelTag(subject_of(tenant, tag, recipient), tenant, self._app.clock.exact())
        self._app.enqueuer.follow(write, transaction, "the cancelling of a tag")

    def _preference_key(self, recipient: Any, what: str = "notification_preferences") -> str:
        return required_key(recipient, what)

    def each_of(self, recipients: Any, async_name: str) -> Iterable[Any]:
        if isinstance(recipients, Notifiable):
            return [recipients]
        if isinstance(recipients, AsyncIterable):
            if not can_await():
                raise UsageError(f"These recipients are an async iterable. Write `await {async_name}(...)`.")
            return iterate(recipients)
        if isinstance(recipients, str | type) or not isinstance(recipients, Iterable):
            raise UsageError(f"{async_name[1:]} takes recipients or a select(), not a {type(recipients).__name__}.")
        return _distinct(recipients) if isinstance(recipients, Collection) else map(resolved, recipients)

    def _batch_id(self, notification: Notification, options: Mapping[str, Any], send_id: str) -> str:
        """Calls with one idempotency key share a batch, also one that began under an alias of the class."""
        key = {**notification.__notify_options__, **options}.get("idempotency_key")
        if key is None:
            return send_id
        ids = [keys.digest(name, str(key), *self._app.tenants.key_parts()) for name in key_names(type(notification))]

        def last_used(connection: Connection) -> str:
            return max(ids, key=lambda id: group.state.sends[-1:] if (group := state.read(connection, id)) else [])

        with suppress(StoreError):  # the send itself may be written later, and its keys still stop repeats
            return self._app.store.query(last_used) if len(ids) > 1 else ids[0]
        return ids[0]


@contextmanager
def collecting_less() -> Iterator[None]:
    """Chunks would outlive young collections and so set off full ones, which take a fifth of a large send's time."""
    usual, raised = gc.get_threshold()[0], _OBJECTS_OF_TWO_CHUNKS
    if is_low := 0 < usual < raised:
        gc.set_threshold(raised)
    try:
        yield
    finally:
        if is_low and gc.get_threshold()[0] == raised:
            gc.set_threshold(usual)


def _distinct(recipients: Collection[Any]) -> Iterator[Any]:
    """Someone in both halves of `owners + admins` is notified once. A stream is not remembered, to keep memory flat."""
    seen: dict[object, object] = {}  # holds each, so that no other is given its id()
    for recipient in map(resolved, recipients):
        key = type(recipient), (key_of(recipient) if isinstance(recipient, Notifiable) else None) or id(recipient)
        if key not in seen:
            seen[key] = recipient
            yield recipient


@overload
def send_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[True],
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Batch: ...
@overload
def send_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[False] = False,
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Sent: ...
def send_to_many(
    recipients: Any, notification: Notification, *, batch: bool = False, session: Any = None, **options: Any
) -> Any:
    """Notify each of an iterable, which is streamed, or of a `select(User)`, which is paged by key."""
    return current_app().notifier.send_to_many(recipients, notification, session, batch, options)


@overload
async def asend_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[True],
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Batch: ...
@overload
async def asend_to_many(
    recipients: Any,
    notification: Notification,
    *,
    batch: Literal[False] = False,
    session: Any = None,
    **options: Unpack[SendOptions],
) -> Sent: ...
async def asend_to_many(
    recipients: Any, notification: Notification, *, batch: bool = False, session: Any = None, **options: Any
) -> Any:
    """This async variant of `send_to_many` takes async iterables too."""
    return await as_async(current_app().notifier.send_to_many, recipients, notification, session, batch, options)
