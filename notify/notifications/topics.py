"""A topic is a list of subscribers that the store keeps, and that one row is enough to notify."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import msgspec
from sqlalchemy import Connection

from notify._util.aio import as_async
from notify._util.objects import resolved
from notify.context import current_app
from notify.errors import PayloadError, UsageError
from notify.jobs import keys, tombstones
from notify.jobs.envelope import VERSION, Envelope, dump
from notify.jobs.execution.handler import JOBS_LANE
from notify.jobs.writes import Write
from notify.notifications import subscriptions
from notify.notifications.fanout import has_constant_via
from notify.notifications.keying import model_name, required_key
from notify.notifications.notification import Notification
from notify.notifications.recipients import Notifiable, Recipient, SendOptions, Sent
from notify.notifications.subscriptions import JOB_SUFFIX, Subscribe, Unsubscribe, end_topics
from notify.orm.callbacks import CommitCallback, InsideSend, Transaction
from notify.payload.codec import Encoder
from notify.queues.base import BULK
from notify.store.dialects import chunks
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.app import App
    from notify.notifications.send import Notifier

T = TypeVar("T")
KIND = "topic"
_LONGEST = 255
_CHUNK = 500
# Not `expires`: a `Via` may outlast it, so each delivery is judged by its own.
_OF_THE_FANOUT = ("connection", "queue", "encrypted", "tags", "delete_when_missing")


class Topic:
    """A topic is named by text, such as `"issue:7"`, or by a model. Without `tenant`, it is the current tenant's."""

    __slots__ = ("subject", "tenant")

    def __init__(self, subject: Any, /, *, tenant: TenantId | None = None) -> None:
        subject = resolved(subject)
        if isinstance(subject, str):
            subject = _checked("".join(subject))
        elif not current_app().orm.is_model_class(type(subject)):
            raise UsageError(
                f'A topic is named by text, such as "issue:7", or a model; not a {type(subject).__name__}.'
            )
        self.subject, self.tenant = subject, tenant

    def __repr__(self) -> str:
        return f"Topic({self.subject!r})" if isinstance(self.subject, str) else f"Topic({type(self.subject).__name__})"

    def subscribe(self, recipients: Any, *, session: Any = None) -> None:
        """Add one recipient, an iterable of them, or those of a query. Nobody is added twice."""
        with InsideSend(), current_app().tenants.if_given(self.tenant):
            self._calls(session, "asubscribe").change(recipients, subscribes=True)

    def unsubscribe(self, recipients: Any, *, session: Any = None) -> None:
        """Remove one recipient, an iterable of them, or those of a query. They still get what was sent before."""
        with InsideSend(), current_app().tenants.if_given(self.tenant):
            self._calls(session, "aunsubscribe").change(recipients, subscribes=False)

    def has(self, recipient: Notifiable, *, session: Any = None) -> bool:
        with InsideSend(), current_app().tenants.if_given(self.tenant):
            return self._calls(session, "ahas").has(resolved(recipient))

    def count(self, *, session: Any = None) -> int:
        with InsideSend(), current_app().tenants.if_given(self.tenant):
            return self._calls(session, "acount").count()

    def notify(
        self, notification: Notification, *, exclude: Any = None, session: Any = None, **options: Unpack[SendOptions]
    ) -> Sent:
        """Queue one job, from which a worker notifies those who are subscribed now, but for those in `exclude`."""
        tenants = current_app().tenants
        with InsideSend(), tenants.of_call(options) if "tenant" in options else tenants.if_given(self.tenant):
            return self._calls(session, "anotify").notify(notification, () if exclude is None else exclude, options)

    async def asubscribe(self, recipients: Any, *, session: Any = None) -> None:
        await as_async(self.subscribe, recipients, session=session)

    async def aunsubscribe(self, recipients: Any, *, session: Any = None) -> None:
        await as_async(self.unsubscribe, recipients, session=session)

    async def ahas(self, recipient: Notifiable, *, session: Any = None) -> bool:
        return await as_async(self.has, recipient, session=session)

    async def acount(self, *, session: Any = None) -> int:
        return await as_async(self.count, session=session)

    async def anotify(
        self, notification: Notification, *, exclude: Any = None, session: Any = None, **options: Unpack[SendOptions]
    ) -> Sent:
        return await as_async(self.notify, notification, exclude=exclude, session=session, **options)

    def _calls(self, session: Any, async_name: str) -> "TopicCall":
        return current_app().notifier.topic_call(self.subject, session, async_name)


def _checked(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST):
        raise UsageError(f"A topic's name is printable text of 1 to {_LONGEST} characters, not {name!r:.40}.")
    return name


class TopicCall:
    """A topic call serves one call of a `Topic`, in the caller's transaction."""

    def __init__(self, app: "App", notifier: "Notifier", subject: Any, session: Any, async_name: str) -> None:
        self._app = app
        self._notifier = notifier
        self._session = session
        self._async_name = async_name
        self._tentative_until: float | None = None
        self._models = [] if isinstance(subject, str) else [subject]
        """This holds the model that names the topic."""
        app.orm.refuse_unawaited(self._models, async_name)
        if self._models and app.orm.is_deleted(subject):
            raise UsageError(f"This {type(subject).__name__} is deleted, and its topic with it. Notify it first.")
        self.key = subscriptions.key_in_tenant(app, _checked(self._name_of(subject)) if self._models else subject)
        self._prefix = f"{self.key.subject}:"

    def _name_of(self, model: Any) -> str:
        if (name := model_name(self._app, model)) is None:
            raise UsageError(f"This {type(model).__name__} has no key to name a topic by. Save it first.")
        return name

    def _key_of(self, recipient: Any) -> str:
        if not isinstance(recipient, Notifiable):
            raise UsageError(
                f"A {type(recipient).__name__} is not a recipient. Mix Notifiable into it, or use Recipient(...)."
            )
        return required_key(recipient, "A topic")

    def _models_among(self, recipients: Sequence[Any]) -> list[Any]:
        models = [each for each in recipients if self._app.orm.is_model_class(type(each))]
        self._app.orm.refuse_unawaited(models, self._async_name)
        return models

    def _transaction(self, models: Sequence[Any] = ()) -> Transaction | None:
        return self._app.orm.transaction([*self._models, *models], self._session, self._async_name, tentative=True)

    def _pages(self, recipients: Any, transaction: Transaction | None) -> Iterable[list[Any]]:
        if self._app.orm.is_query(recipients):
            return self._app.orm.pages(recipients, _CHUNK, transaction, self._models)
        return chunks(self._notifier.each_of(resolved(recipients), self._async_name), _CHUNK)

    def change(self, recipients: Any, *, subscribes: bool) -> None:
        # A query's models may come from a session of ours, so its transaction is found first.
        is_query = self._app.orm.is_query(recipients)
        found = self._transaction() if is_query else None
        for page in self._pages(recipients, found):
            models = self._models_among(page)
            by_key = {self._key_of(recipient): recipient for recipient in page}
            transaction = found if is_query else self._transaction(models)
            if transaction is not None and transaction.tentative_until is not None:
                # One wait for the whole call, as in a send.
                transaction.tentative_until = self._tentative_until = until = (
                    self._tentative_until or transaction.tentative_until
                )
                transaction = transaction if time.monotonic() < until else None
            self._change_page(by_key, transaction, subscribes=subscribes)

    def _change_page(self, by_key: Mapping[str, Any], transaction: Transaction | None, *, subscribes: bool) -> None:
        app, write = self._app, self._subscription(by_key, transaction) if subscribes else None
        write = write or Unsubscribe(self.key, sorted(by_key), app.clock.exact())
        label = f"a change to the subscribers of {self.key.name}"
        if transaction is not None and self._prefix in transaction.waiting_keys:
            app.enqueuer.held.add(write, transaction, label)  # or it would overtake an earlier one that is held
        elif app.enqueuer.follow(write, transaction, label) is not None or transaction is None:
            return
        self._note_held(transaction, dict.fromkeys(["", *by_key], "yes" if subscribes else ""))

    def _subscription(self, by_key: Mapping[str, Any], transaction: Transaction | None) -> Write:
        app, encoder = self._app, Encoder(self._app.orm, self._async_name)
        payloads = {key: self._payload_of(recipient, encoder) for key, recipient in by_key.items()}
        app.orm.check_loadable(encoder.models, transaction)
        tombstones.note_use(app, app.enqueuer, encoder.models, transaction)
        write = Subscribe(self.key, payloads, app.clock.exact(), app.clock.now())
        for model in self._models:
            write.model_table, write.row = end_topics.note_use(app, type(model)), subscriptions.row_name(app, model)
        if subscriptions.may_outlive_rows(app):
            samples = {type(model): model for model in encoder.models}
            write.recipient_tables = sorted(app.orm.table_of(c) for c, m in samples.items() if app.orm.may_reuse_key(m))
        return write

    def _payload_of(self, recipient: Any, encoder: Encoder) -> str:
        app, plain = self._app, bytes(encoder.recipient_json(recipient))
        if app.settings.secret_key and not app.orm.is_model_class(type(recipient)) and self._may_hold_secret(recipient):
            return dump(app.cipher.encrypt(plain))
        return plain.decode()

    def _may_hold_secret(self, recipient: Any) -> bool:
        """Any route but a mail address or a phone number may be one. Those two need not hang on a key's lifetime."""
        routes = recipient.routes if isinstance(recipient, Recipient) else {}
        return any(
            routes.get(name) or hasattr(recipient, f"route_for_{name}") or getattr(recipient, attribute, None)
            for name, attribute in self._secret_routes
        )

    @cached_property
    def _secret_routes(self) -> list[tuple[str, str]]:
        channels = self._app.channels.items()
        return [(name, each.route_attribute or "") for name, each in channels if not each.has_choices_by_address]

    def _note_held(self, transaction: Transaction, changes: Mapping[str, str]) -> None:
        """The transaction's own `has` and `count` see the changes that wait for its commit."""
        waiting = transaction.waiting_keys
        before = {(name := self._prefix + key): waiting.get(name) for key in changes}
        waiting.update((self._prefix + key, value) for key, value in changes.items())
        note = CommitCallback(None)

        def end() -> None:
            for name, value in before.items():
                if note.discarded and value is not None and name in waiting:
                    waiting[name] = value
                else:
                    waiting.pop(name, None)

        note.on_commit = note.on_discard = end
        transaction.hold(note)

    def _read(self, transaction: Transaction | None, work: Callable[[Connection], T]) -> T:
        store = self._app.store
        connection = None if transaction is None else transaction.connection_to(store)
        return store.query(work) if connection is None else store.inside(connection, work)

    def has(self, recipient: Any) -> bool:
        models, key = self._models_among([recipient]), self._key_of(recipient)
        transaction = self._transaction(models)
        if transaction is not None and (held := transaction.waiting_keys.get(self._prefix + key)) is not None:
            return bool(held)
        return bool(self._read(transaction, lambda connection: subscriptions.among(connection, self.key, [key])))

    def count(self) -> int:
        transaction = self._transaction()
        waiting = dict(transaction.waiting_keys) if transaction else {}
        held = {name.removeprefix(self._prefix): v for name, v in waiting.items() if name.startswith(self._prefix)}
        held.pop("", None)

        def stored_without_held(connection: Connection) -> int:
            return subscriptions.count(connection, self.key) - len(subscriptions.among(connection, self.key, [*held]))

        return self._read(transaction, stored_without_held) + sum(map(bool, held.values()))

    def _excluded(self, exclude: Any) -> tuple[list[str], list[Any]]:
        """Return the keys, and one of the models, which may help to find the transaction."""
        excluded, some = set[str](), list[Any]()
        is_query = self._app.orm.is_query(exclude)
        for page in self._pages(exclude, self._transaction() if is_query else None):
            page = [each for each in page if each is not None]
            models = self._models_among(page)
            excluded.update(map(self._key_of, page))
            some = some or ([] if is_query else models[:1])
        return sorted(excluded), some

    def notify(self, notification: Notification, exclude: Any, given: Mapping[str, Any]) -> Sent:
        app, planner = self._app, self._notifier.planner_of(notification, given)
        excluded, some = self._excluded(exclude)
        encoder = Encoder(app.orm, self._async_name)
        body = {"notification": encoder.json(notification), "options": encoder.json(planner.given), "exclude": excluded}
        transaction = self._transaction([*encoder.models, *some])
        app.orm.check_loadable(encoder.models, transaction)
        tombstones.note_use(app, app.enqueuer, encoder.models, transaction)
        id, options = planner.begin([], self._async_name), {**notification.__notify_options__, **planner.given}
        own = {name: options[name] for name in _OF_THE_FANOUT if name in options}
        if app.settings.secret_key and not has_constant_via(notification):
            own["encrypted"] = True  # a `Via` may ask for it, and `via` has yet to run
        template = app.enqueuer.template(JOBS_LANE, own, planner.now, [], BULK)
        template.policy.tagged_at = at = app.clock.exact()
        details = {"at": at, "after": "", "number": 0, "driver": template.connection, "shared": self._shared()}
        payload, path = msgspec.Raw(msgspec.json.encode(body)), encoder.path_of(type(notification))
        envelope = Envelope(VERSION, KIND, path, planner.now, template.policy, payload, None, details)
        needed = [
            keys.idempotency_key(None, id, KIND, *self.key, name, options["idempotency_key"])
            for name in (planner.key_names if options.get("idempotency_key") is not None else ())
        ]
        try:
            job = app.enqueuer.new_job(id + JOB_SUFFIX, envelope, template, needed)
        except PayloadError as error:
            error.add_note(f"The {len(excluded)} keys of exclude= count towards that.")
            raise
        return Sent(id, app.enqueuer.submit([job], transaction, planner.name))

    def _shared(self) -> dict[str, Any]:
        """These details go into each delivery, since the worker that makes them may be set up otherwise."""
        flags = {"sandbox": self._app.sandbox.enabled, "guarded": self._app.guard is not None}
        return {"topic": list(self.key), **{name: True for name, is_set in flags.items() if is_set}}
