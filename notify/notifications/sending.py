"""`app.notifier`: what the send calls do."""

from collections.abc import AsyncIterable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from sqlalchemy import Connection

from notify.bridge import can_await, iterate
from notify.clock import new_id
from notify.errors import StoreError, UsageError
from notify.jobs import keys
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.flows import groups
from notify.jobs.flows.handle import Batch
from notify.jobs.flows.stand_in import StandInBatch
from notify.jobs.payload.classes import key_names
from notify.notifications.base import Notification
from notify.notifications.fanout import Fanout
from notify.notifications.immediate import deliver_now, refuse_queue_options
from notify.notifications.keying import key_of, required_key, unsaved_key
from notify.notifications.parts import Parts
from notify.notifications.policies import cancellation
from notify.notifications.preferences import Preferences, StoredChoices
from notify.notifications.queueing import Interceptor, SendCall, refuse_unawaited
from notify.notifications.recipients import Notifiable, Sent, choosers_of
from notify.notifications.selection import Selector
from notify.orm.holds import inside_send
from notify.proxies import resolved
from notify.queues.driver import BULK
from notify.store.sql import chunks
from notify.tenancy import without_tenant

_CHUNK = 500


class Notifier:
    fake: ClassVar[Interceptor | None] = None

    def __init__(self, app: Parts, dispatcher: Dispatcher) -> None:
        self._app = app
        self._dispatcher = dispatcher

    def notify(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with self._sending(options):
            fanout = Fanout(self._app, self._dispatcher, self._selector(notification, options), "anotify")
            id = self._begin(fanout.selector, [recipient], "anotify")
            call = SendCall(self._app, self._dispatcher, fanout, self.fake, session, "anotify")
            return Sent(id, call.queue([call.prepare(recipient, id)]))

    def notify_now(
        self, recipient: Notifiable, notification: Notification, session: Any, options: Mapping[str, Any]
    ) -> Sent:
        with self._app.tenants.of_call(options):
            selector = self._selector(notification, options)
            refuse_queue_options(without_tenant(options), session)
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
        with self._sending(options):
            orm, twin = self._app.orm, "asend_to_many"
            selector = self._selector(notification, options)
            fanout = Fanout(self._app, self._dispatcher, selector, twin, BULK)
            id = self._begin(selector, recipients if isinstance(recipients, list) else [], twin)
            fanout.batch = self._batch_id(notification, options, id) if batch and self.fake is None else None
            call = SendCall(self._app, self._dispatcher, fanout, self.fake, session, twin, id)
            if orm.is_query(recipients):
                pages = orm.pages(recipients, _CHUNK, call.fix_transaction(), fanout.models)
            else:
                pages = chunks(self._each(resolved(recipients)), _CHUNK)
            queued = call.queue_all(pages)
        if not batch:
            return Sent(id, queued)
        if fanout.batch is None:
            return StandInBatch(self._app, id, queued, selector.name)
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
        return Selector(self._app, notification, without_tenant(options), faked=self.fake is not None)

    def _begin(self, selector: Selector, recipients: Sequence[Any], twin: str) -> str:
        """The send's id. Its time comes after the flush that may delete the former owner of a model's key."""
        refuse_unawaited(self._app.orm, recipients, twin)
        for recipient in recipients:
            if self._app.orm.is_model_class(type(recipient)):
                self._app.orm.key_of(recipient)
        selector.now = self._app.clock.now()
        return new_id(selector.now)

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
            return max(ids, key=lambda id: group.state.sends[-1:] if (group := groups.read(connection, id)) else [])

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
