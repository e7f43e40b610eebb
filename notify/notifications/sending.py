"""`app.notifier`: what the send calls do."""

from collections.abc import AsyncIterable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, ClassVar, Protocol

from sqlalchemy import Connection

from notify.bridge import can_await, iterate
from notify.clock import new_id
from notify.errors import PartialSend, StoreError, UsageError
from notify.jobs import keys
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.envelope import NewJob
from notify.jobs.flows import groups
from notify.jobs.flows.handle import Batch
from notify.jobs.flows.stand_in import StandInBatch
from notify.jobs.flows.writes import FillBatch
from notify.jobs.payload.classes import key_names
from notify.jobs.verdicts import describe
from notify.notifications.base import Notification
from notify.notifications.fanout import Fanout
from notify.notifications.immediate import deliver_now, refuse_queue_options
from notify.notifications.keying import key_of, required_key, unsaved_key
from notify.notifications.parts import Parts
from notify.notifications.policies import cancellation
from notify.notifications.preferences import Preferences, Shelf, StoredChoices
from notify.notifications.recipients import Notifiable, Sent, choosers_of
from notify.notifications.selection import Selected, Selector
from notify.orm.holds import Transaction, inside_send
from notify.proxies import resolved
from notify.queues.driver import BULK
from notify.store.sql import chunks

_CHUNK = 500


class Interceptor(Protocol):
    @property
    def shelf(self) -> Shelf: ...

    def cancel(self, id: str) -> None: ...

    def record(
        self, selector: Selector, selected: Selected, transaction: Transaction | None, *, at_once: bool = False
    ) -> int:
        """Returns how many jobs would have been queued."""


class Notifier:
    fake: ClassVar[Interceptor | None] = None

    def __init__(self, app: Parts, dispatcher: Dispatcher) -> None:
        self._app = app
        self._dispatcher = dispatcher

    def notify(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        def find(models: Sequence[Any]) -> Transaction | None:
            return self._app.orm.transaction(models, session, "anotify", tentative=True)

        with _sending():
            fanout = Fanout(self._app, self._dispatcher, self._selector(notification, options), "anotify")
            id = self._begin(fanout.selector, [recipient], "anotify")
            return Sent(id, self._queue(fanout, [fanout.selector.select(recipient, id)], find))

    def notify_now(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        selector = self._selector(notification, options)
        refuse_queue_options(options, session)
        self._dispatcher.refuse_if_closed()
        selected = selector.select(recipient, self._begin(selector, [recipient], "anotify_now"))
        if self.fake is not None:
            self.fake.record(selector, selected, None, at_once=True)
        else:
            deliver_now(self._app, self._dispatcher, selector, selected)
        return Sent(selected.notification_id, 0)

    def send_to_many(
        self, recipients: Any, notification: Notification, session: Any, batch: bool, options: Mapping[str, Any]
    ) -> Sent | Batch:
        orm, twin = self._app.orm, "asend_to_many"
        selector = self._selector(notification, options)
        fanout = Fanout(self._app, self._dispatcher, selector, twin, BULK)
        id, numbers = self._begin(selector, recipients if isinstance(recipients, list) else [], twin), count()
        batch_id = fanout.batch = self._batch_id(notification, options, id) if batch and self.fake is None else None
        is_query = orm.is_query(recipients)
        # A query's models come from a session of ours, which is never the one to join.
        fixed = orm.transaction(fanout.models, session, twin, tentative=True) if is_query else None

        def find(models: Sequence[Any]) -> Transaction | None:
            return fixed if is_query else orm.transaction(models, session, twin, tentative=True)

        queued = 0
        try:
            for chunk in (
                orm.pages(recipients, _CHUNK, fixed) if is_query else chunks(self._each(resolved(recipients)), _CHUNK)
            ):
                self._refuse_unawaited(chunk, twin)
                selected = (selector.select(recipient, f"{id}-{next(numbers):08x}") for recipient in chunk)
                queued += self._queue(fanout, selected, find, id)
        except Exception as error:
            if not queued:
                raise
            raise PartialSend(
                f"send_to_many stopped after {queued} jobs were queued: {describe(error, self._app.secrets)} "
                "With the same idempotency_key on both calls, calling it again queues only the rest.",
                queued,
            ) from error
        if batch_id and not queued:
            self._queue(fanout, [], find, id)
        if not batch:
            return Sent(id, queued)
        return Batch(self._app, batch_id, queued) if batch_id else StandInBatch(self._app, id, queued, selector.name)

    def cancel(self, sent: object) -> None:
        id = cancellation.checked_id(sent)
        if self.fake is not None:
            self.fake.cancel(id)
        else:
            self._app.store.transact(lambda connection: groups.cancel_send(connection, id, self._app.clock.now()))

    def preferences_of(self, recipient: Any) -> Preferences:
        """`recipient` may be its key."""
        app, fake = self._app, self.fake
        is_unsaved = fake is not None and key_of(recipient) is None
        key = unsaved_key(recipient) if is_unsaved else required_key(recipient, "notification_preferences")
        keys = choosers_of(recipient, key, app.channels)
        shelf = StoredChoices(app.store) if fake is None else fake.shelf
        return Preferences(shelf, keys, app.channels, lambda: getattr(recipient, "timezone", None) or app.timezone)

    def _selector(self, notification: Notification, options: Mapping[str, Any]) -> Selector:
        return Selector(self._app, notification, options, faked=self.fake is not None)

    def _begin(self, selector: Selector, recipients: Sequence[Any], twin: str) -> str:
        """The send's id. Its time comes after the flush that may delete the former owner of a model's key."""
        self._refuse_unawaited(recipients, twin)
        for recipient in recipients:
            if self._app.orm.is_model_class(type(recipient)):
                self._app.orm.key_of(recipient)
        selector.now = self._app.clock.now()
        return new_id(selector.now)

    def _refuse_unawaited(self, recipients: Sequence[Any], twin: str) -> None:
        orm = self._app.orm
        orm.refuse_unawaited([recipient for recipient in recipients if orm.is_model_class(type(recipient))], twin)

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

    def _queue(
        self,
        fanout: Fanout,
        selections: Iterable[Selected],
        find: Callable[[Sequence[Any]], Transaction | None],
        send_id: str = "",
    ) -> int:
        jobs: list[NewJob] = []
        models = list(fanout.models)
        to_load: dict[int, Any] = {}
        faked = 0
        for selected in selections:  # one at a time, while the notification is as that recipient's `via` left it
            own_jobs, own_models, loaded = fanout.jobs_for(selected)
            if self.fake is not None:
                faked += self.fake.record(fanout.selector, selected, find([*fanout.models, *own_models]))
            jobs += own_jobs
            models += own_models
            to_load.update((id(model), model) for model in loaded)
        transaction = find(models)
        if self.fake is not None:
            return faked
        self._app.orm.check_loadable(to_load.values(), transaction)
        label, batch_id = fanout.selector.name, fanout.batch
        if batch_id is None:
            return self._dispatcher.submit(jobs, transaction, label)
        queued = self._dispatcher.follow(FillBatch(jobs, batch_id, label, send_id), transaction, label)
        return self._dispatcher.count_free(jobs, transaction) if queued is None else len(queued)

    def _batch_id(self, notification: Notification, options: Mapping[str, Any], send_id: str) -> str:
        """Calls with one idempotency key share a batch, also one that began under an alias of the class."""
        key = {**notification.__notify_options__, **options}.get("idempotency_key")
        if key is None:
            return send_id
        ids = [keys.digest(name, str(key)) for name in key_names(type(notification))]

        def last_used(connection: Connection) -> str:
            return max(ids, key=lambda id: group.state.sends[-1:] if (group := groups.read(connection, id)) else [])

        with suppress(StoreError):  # the send itself may be written later, and its keys still stop repeats
            return self._app.store.query(last_used) if len(ids) > 1 else ids[0]
        return ids[0]


@contextmanager
def _sending() -> Iterator[None]:
    token = inside_send.set(True)
    try:
        yield
    finally:
        inside_send.reset(token)


def _distinct(recipients: Collection[Any]) -> Iterator[Any]:
    """Someone in both halves of `owners + admins` is notified once. A stream is not remembered, to keep memory flat."""
    seen: dict[object, object] = {}  # holds each, so that no other is given its id()
    for recipient in map(resolved, recipients):
        key = type(recipient), (key_of(recipient) if isinstance(recipient, Notifiable) else None) or id(recipient)
        if key not in seen:
            seen[key] = recipient
            yield recipient
