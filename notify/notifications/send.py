"""The send calls."""

import time
from collections.abc import AsyncIterable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Unpack, overload

from sqlalchemy import Connection

from notify._util.aio import as_async, can_await, iterate
from notify._util.clock import new_id
from notify._util.objects import resolved
from notify.context import current_app
from notify.errors import PartialSend, PayloadError, StoreError, TransactionError, UsageError
from notify.jobs import keys, tombstones
from notify.jobs.batches import state
from notify.jobs.batches.changes import FillBatch
from notify.jobs.batches.handle import Batch
from notify.jobs.batches.stand_in import StandInBatch
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NewJob
from notify.jobs.execution.outcome import describe
from notify.notifications.delivery import checks
from notify.notifications.delivery.now import deliver_now, refuse_queue_options
from notify.notifications.fanout import Fanout
from notify.notifications.keying import key_of, required_key, unsaved_key
from notify.notifications.notification import Notification
from notify.notifications.plan import Plan, Planner
from notify.notifications.preferences import Preferences, PreferenceStore, StoredPreferences
from notify.notifications.recipients import Notifiable, SendOptions, Sent, preference_keys_of
from notify.orm.base import Orm
from notify.orm.callbacks import Transaction, inside_send
from notify.payload.classes import key_names
from notify.queues.base import BULK
from notify.store.dialects import chunks
from notify.tenancy import without_tenant

if TYPE_CHECKING:
    from notify.app import App

_MOST_NAMED = 10
_MOST_KEPT = 1000


class Interceptor(Protocol):
    @property
    def preference_store(self) -> PreferenceStore: ...

    def cancel(self, id: str) -> None: ...

    def record(self, planner: Planner, plan: Plan, transaction: Transaction | None, *, at_once: bool = False) -> int:
        """Returns how many jobs would have been queued."""


class Prepared(NamedTuple):
    """The jobs of one recipient."""

    recipient: Any
    jobs: list[NewJob]
    models: list[Any]
    to_load: list[Any]
    """The models that a worker will have to load."""
    faked: int


class SendCall:
    def __init__(
        self,
        app: "App",
        enqueuer: Enqueuer,
        fanout: Fanout,
        fake: Interceptor | None,
        session: Any,
        async_name: str,
        send_id: str = "",
    ) -> None:
        self._app = app
        self._enqueuer = enqueuer
        self._fanout = fanout
        self._fake = fake
        self._session = session
        self._async_name = async_name
        self._send_id = send_id
        self._fixed: tuple[Transaction | None] | None = None
        self._tentative_until: float | None = None
        self._errors: dict[str, Exception] = {}
        self._left_out = 0

    def fix_transaction(self) -> Transaction | None:
        """For a query, whose models may come from a session of ours, which is never the one to follow."""
        self._fixed = (self._find([]),)
        return self._fixed[0]

    def _find(self, models: Sequence[Any]) -> Transaction | None:
        if self._fixed is None:
            found = self._app.orm.transaction(
                [*self._fanout.models, *models], self._session, self._async_name, tentative=True
            )
        else:
            [found] = self._fixed
        if found is None or found.tentative_until is None:
            return found
        # One wait for the whole call, so that a rollback takes back all of it or none.
        found.tentative_until = self._tentative_until = self._tentative_until or found.tentative_until
        return found if time.monotonic() < found.tentative_until else None

    def prepare(self, recipient: Any, notification_id: str) -> Prepared:
        fanout = self._fanout
        plan = fanout.planner.select(recipient, notification_id)
        jobs, models, to_load = fanout.jobs_for(plan)
        # Now, while the notification is as this recipient's `via` left it.
        faked = self._fake.record(fanout.planner, plan, self._find(models)) if self._fake else 0
        return Prepared(recipient, jobs, models, to_load, faked)

    def queue(self, chunk: Sequence[Prepared], *, leaves_out: bool = False) -> int:
        """Returns how many jobs were no duplicates."""
        app, fanout = self._app, self._fanout
        transaction = self._find([model for each in chunk for model in each.models])
        if self._fake is not None:
            return sum(each.faked for each in chunk)
        to_load = {id(model): model for each in chunk for model in each.to_load}.values()
        try:
            app.orm.check_loadable(to_load, transaction)
        except PayloadError:
            if not leaves_out:
                raise
            chunk = [each for each in chunk if self._is_loadable(each, transaction)]
        tombstones.note_use(app, self._enqueuer, to_load, transaction)
        jobs, label = [job for each in chunk for job in each.jobs], fanout.planner.name
        if fanout.batch is None:
            return self._enqueuer.submit(jobs, transaction, label)
        queued = self._enqueuer.follow(FillBatch(jobs, fanout.batch, label, self._send_id), transaction, label)
        return self._enqueuer.count_free(jobs, transaction) if queued is None else len(queued)

    def queue_all(self, chunks: Iterable[Sequence[Any]]) -> int:
        """A recipient at fault is left out, and is named in the error once the others are queued."""
        queued, numbers, sent_once = 0, count(), self._fanout.planner.sent_once
        try:
            for recipients in chunks:
                refuse_unawaited(self._app.orm, recipients, self._async_name)
                chunk = []
                for recipient in recipients:
                    before = len(sent_once)
                    try:
                        chunk.append(self.prepare(recipient, f"{self._send_id}-{next(numbers):08x}"))
                    except Exception as error:
                        if isinstance(error, StoreError | TransactionError) or not isinstance(recipient, Notifiable):
                            raise  # the fault is the call's
                        del sent_once[before:]  # they go with the next recipient
                        self._leave_out(recipient, error)
                queued += self.queue(chunk, leaves_out=True) if chunk else 0
        except Exception as error:
            if not queued:
                raise
            cause = describe(error, self._app.secrets)
            raise self._partial(f"stopped after {queued} jobs were queued: {cause}", queued) from error
        if self._left_out:
            self._raise_left_out(queued, is_everyone=self._left_out == next(numbers))
        if self._fanout.batch and not queued:
            self.queue([])
        return queued

    def _is_loadable(self, prepared: Prepared, transaction: Transaction | None) -> bool:
        try:
            self._app.orm.check_loadable(prepared.to_load, transaction)
        except PayloadError as error:
            self._leave_out(prepared.recipient, error)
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


def refuse_unawaited(orm: Orm, recipients: Sequence[Any], async_name: str) -> None:
    orm.refuse_unawaited([recipient for recipient in recipients if orm.is_model_class(type(recipient))], async_name)


_CHUNK = 500


class Notifier:
    fake: ClassVar[Interceptor | None] = None

    def __init__(self, app: "App", enqueuer: Enqueuer) -> None:
        self._app = app
        self._enqueuer = enqueuer

    def notify(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with self._sending(options):
            fanout = Fanout(self._app, self._enqueuer, self._selector(notification, options), "anotify")
            id = self._begin(fanout.planner, [recipient], "anotify")
            call = SendCall(self._app, self._enqueuer, fanout, self.fake, session, "anotify")
            return Sent(id, call.queue([call.prepare(recipient, id)]))

    def notify_now(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with self._app.tenants.of_call(options):
            planner = self._selector(notification, options)
            refuse_queue_options(without_tenant(options), session)
            self._enqueuer.refuse_if_closed()
            plan = planner.select(recipient, self._begin(planner, [recipient], "anotify_now"))
            if self.fake is not None:
                self.fake.record(planner, plan, None, at_once=True)
            else:
                deliver_now(self._app, self._enqueuer, planner, plan)
            return Sent(plan.notification_id, 0)

    def send_to_many(
        self, recipients: Any, notification: Notification, session: Any, batch: bool, options: Mapping[str, Any]
    ) -> Sent | Batch:
        with self._sending(options):
            orm, async_name = self._app.orm, "asend_to_many"
            planner = self._selector(notification, options)
            fanout = Fanout(self._app, self._enqueuer, planner, async_name, BULK)
            id = self._begin(planner, recipients if isinstance(recipients, list) else [], async_name)
            fanout.batch = self._batch_id(notification, options, id) if batch and self.fake is None else None
            call = SendCall(self._app, self._enqueuer, fanout, self.fake, session, async_name, id)
            if orm.is_query(recipients):
                pages = orm.pages(recipients, _CHUNK, call.fix_transaction(), fanout.models)
            else:
                pages = chunks(self._each(resolved(recipients)), _CHUNK)
            queued = call.queue_all(pages)
        if not batch:
            return Sent(id, queued)
        if fanout.batch is None:
            return StandInBatch(self._app, id, queued, planner.name)
        return Batch(self._app, fanout.batch, queued)

    @contextmanager
    def _sending(self, options: Mapping[str, Any]) -> Iterator[None]:
        token = inside_send.set(True)
        try:
            with self._app.tenants.of_call(options):
                yield
        finally:
            inside_send.reset(token)

    def cancel(self, sent: object) -> None:
        id = checks.checked_id(sent)
        if self.fake is not None:
            self.fake.cancel(id)
        else:
            self._app.store.transact(lambda connection: state.cancel_send(connection, id, self._app.clock.now()))

    def preferences_of(self, recipient: Any) -> Preferences:
        """`recipient` may be its key."""
        app, fake = self._app, self.fake
        is_unsaved = fake is not None and key_of(recipient) is None
        key = unsaved_key(recipient) if is_unsaved else required_key(recipient, "notification_preferences")
        keys = preference_keys_of(recipient, key, app.channels)
        preference_store = StoredPreferences(app.store) if fake is None else fake.preference_store
        return Preferences(
            preference_store, keys, app.channels, lambda: getattr(recipient, "timezone", None) or app.timezone
        )

    def _selector(self, notification: Notification, options: Mapping[str, Any]) -> Planner:
        return Planner(self._app, notification, without_tenant(options), faked=self.fake is not None)

    def _begin(self, planner: Planner, recipients: Sequence[Any], async_name: str) -> str:
        """The send's id. Its time comes after the flush that may delete the former owner of a model's key."""
        refuse_unawaited(self._app.orm, recipients, async_name)
        for recipient in recipients:
            if self._app.orm.is_model_class(type(recipient)):
                self._app.orm.key_of(recipient)
        planner.now = self._app.clock.now()
        return new_id(planner.now)

    def _each(self, recipients: Any) -> Iterable[Any]:
        if isinstance(recipients, Notifiable):
            return [recipients]
        if isinstance(recipients, AsyncIterable):
            if not can_await():
                raise UsageError("These recipients are an async iterable. Write `await asend_to_many(...)`.")
            return iterate(recipients)
        if isinstance(recipients, str | type) or not isinstance(recipients, Iterable):
            raise UsageError(f"send_to_many takes recipients or a select(), not a {type(recipients).__name__}.")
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
    """As `send_to_many`, and takes async iterables too."""
    return await as_async(current_app().notifier.send_to_many, recipients, notification, session, batch, options)
