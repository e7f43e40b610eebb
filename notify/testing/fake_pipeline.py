"""Under the fake, the pipeline reads preferences and suppressions from memory, and a `FakeSend` gets the message."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import structs
from sqlalchemy import Connection, Engine, StaticPool, create_engine, delete, false

from notify._util.clock import moment
from notify.channels.mail.outgoing import OutgoingMail, checked_mailbox
from notify.context import current_app
from notify.errors import UsageError
from notify.i18n.locales import use_locale
from notify.jobs.envelope import policy_of
from notify.jobs.execution.attempt import Skip
from notify.notifications import fallback
from notify.notifications.caps import CAPPED, Cap
from notify.notifications.delivery.details import follow_frequency, joins_digest
from notify.notifications.delivery.now import Failure, deliver_each
from notify.notifications.delivery.pipeline import DeliveryState, Pipeline, quiet_until
from notify.notifications.delivery.summary import NoSummary, merged
from notify.notifications.forget_tenant import has_key_under
from notify.notifications.keying import key_of
from notify.notifications.notification import Notification
from notify.notifications.plan import Plan, Planner
from notify.notifications.recipients import Notifiable, Recipient
from notify.notifications.subscriptions import TopicKey
from notify.payload.classes import shown_name
from notify.store import tables
from notify.store.database import Store
from notify.tenancy import prefix_of
from notify.testing.fakes import Copies

if TYPE_CHECKING:
    from notify.app import App

T = TypeVar("T")
N = TypeVar("N", bound=Notification)


@dataclass(frozen=True, slots=True)
class Skipped:
    notification: Notification
    recipient: Any
    channel: str
    reason: str


@dataclass(slots=True, eq=False)
class FakeSend(Generic[N]):
    """A fake send is one notification to one recipient."""

    notification: N
    recipient: Any
    id: str
    key: str | None
    copies: Copies = field(repr=False)
    locale: str = ""
    channels: list[str] = field(default_factory=list)
    """These channels were not skipped."""
    messages: dict[str, Any] = field(default_factory=dict)
    """This is what each renderer returned."""
    routes: dict[str, Any] = field(default_factory=dict, repr=False)
    options: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    skipped: list[Skipped] = field(default_factory=list)
    composed: dict[str, Any] = field(default_factory=dict, repr=False)
    """This is what each channel would have sent."""
    addresses: set[str] = field(default_factory=set, repr=False)
    """This holds every mail address that it went to, in lower case."""
    held: dict[str, datetime] = field(default_factory=dict)
    """This says, by channel, when the recipient's quiet hours would let it go."""
    fallbacks: dict[str, "FakeSend[N]"] = field(default_factory=dict, repr=False)
    """This says, by channel, what would go if that failed."""
    items: list[Notification] = field(default_factory=list, repr=False)
    """A digest merges these notifications."""
    in_digests: dict[str, DeliveryState] = field(default_factory=dict, repr=False)
    places: list[str] = field(default_factory=list, repr=False)
    """These keys stand for its places under caps."""
    topic: TopicKey | None = None
    """It was sent to this topic, which has a `name` and a `tenant`."""
    tenant: tuple[str, ...] | None = field(default=None, repr=False)
    """This is None for `notify_now`, which nothing can cancel."""

    def add(self, state: DeliveryState, options: dict[str, Any]) -> None:
        name, message = state.delivery.channel, state.message
        if isinstance(message, OutgoingMail):
            self.addresses.update(mailbox.address.lower() for mailbox in (*message.to, *message.cc, *message.bcc))
        if name not in self.channels:
            self.channels.append(name)
            self.messages[name], self.composed[name] = state.rendered, message
            self.routes[name], self.options[name] = state.route, options

    def own_channels(self) -> list[str]:
        """A `once` delivery is listed with its first recipient, but is not theirs."""
        return [name for name in self.channels if not self.options[name].get("once")]

    def blank(self) -> "FakeSend[N]":
        """Return an entry for the same send that has no channels yet."""
        return FakeSend(self.notification, self.recipient, self.id, self.key, self.copies, self.locale)

    @property
    def mail(self) -> Any:
        """The mail is rendered: `.subject`, `.html`, `.text`."""
        return self._composed("mail")

    @property
    def slack(self) -> Any:
        return self._composed("slack")

    @property
    def sms(self) -> Any:
        return self._composed("sms")

    @property
    def push(self) -> Any:
        return self._composed("push")

    def _composed(self, channel: str) -> Any:
        if channel not in self.composed:
            raise AssertionError(f"Nothing went by {channel}: {self}.")
        return self.composed[channel]

    def __str__(self) -> str:
        return (
            f"{type(self.notification).__name__} to {label_of(self.recipient, self.key)} by {', '.join(self.channels)}"
        )


class SendIndex:
    """An index finds sends by their recipients, so that an assertion reads only those that it is about."""

    def __init__(self) -> None:
        self._places: dict[FakeSend[Any], int] = {}
        self._count = count()
        self._named: defaultdict[tuple[str, object], list[FakeSend[Any]]] = defaultdict(list)

    def add(self, send: FakeSend[Any]) -> None:
        self._places[send] = next(self._count)
        for name in [("object", id(send.recipient)), ("key", send.key), *(("address", a) for a in send.addresses)]:
            self._named[name].append(send)

    def remove(self, send: FakeSend[Any]) -> None:
        self._places.pop(send, None)

    def to(self, recipients: Sequence[Any]) -> Iterator[list[FakeSend[Any]]]:
        """Yield the sends to each recipient or mail address, oldest first. None stands for anyone."""
        saved_since: dict[str | None, list[FakeSend[Any]]] | None = None
        for recipient in recipients:
            if not (recipient is None or isinstance(recipient, Notifiable) or _is_address(recipient)):
                raise UsageError(f"Pass a recipient or a mail address, not a {type(recipient).__name__}.")
            if recipient is None or not self._places:
                found = _revived(self._places)
            elif isinstance(recipient, str):
                found = self._under("address", checked_mailbox(recipient).address.lower())
            else:
                found = self._under("object", id(recipient))
                if (key := key_of(recipient)) is not None:
                    saved_since = self._keyless_by_key() if saved_since is None else saved_since
                    found += [*self._under("key", key), *saved_since.get(key, ())]
            yield sorted(set(found), key=self._places.__getitem__)

    def _under(self, kind: str, name: object) -> list[FakeSend[Any]]:
        return _revived(send for send in self._named.get((kind, name), ()) if send in self._places)

    def _keyless_by_key(self) -> dict[str | None, list[FakeSend[Any]]]:
        """A model that was unsaved at the send may have a key by now."""
        by_key: defaultdict[str | None, list[FakeSend[Any]]] = defaultdict(list)
        for send in self._under("key", None):
            if send.channels:
                by_key[key_of(send.recipient)].append(send)
        return by_key


def _is_address(given: object) -> bool:
    return isinstance(given, str) and "@" in given


def _revived(sends: Iterable[FakeSend[Any]]) -> list[FakeSend[Any]]:
    for send in (listed := list(sends)):
        send.copies.revive()
    return listed


def label_of(recipient: Any, key: str | None) -> str:
    if isinstance(recipient, Recipient):
        return repr(recipient)
    return key or f"a {type(recipient).__name__} with no key"


class MemoryStore(Store):
    """The memory store holds the preferences, suppressions and devices that a test sets, with no database."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    @cached_property
    def _memory(self) -> Engine:
        engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
        weakref.finalize(self, engine.dispose)
        held = [tables.preferences, tables.suppressions, tables.keys, tables.devices]
        tables.metadata.create_all(engine, held, checkfirst=False)
        return engine

    def transact(self, work: Callable[[Connection], T]) -> T:
        with self._lock, self._memory.begin() as connection:
            return work(connection)

    def query(self, work: Callable[[Connection], T]) -> T:
        """Making the tables costs several sends, so the stores that are still empty all read the same ones."""
        return (self if "_memory" in vars(self) else _EMPTY).transact(work)

    def forget(self, keys: Collection[str], tenant: str | None) -> None:
        def erase(connection: Connection) -> None:
            for rows in (tables.preferences, tables.devices):
                in_tenant = false() if tenant is None else has_key_under(rows, prefix_of(tenant))
                connection.execute(delete(rows).where(rows.c.recipient.in_(keys) | in_tenant))

        self.transact(erase)


_EMPTY = MemoryStore()


class FakeCaps:
    """The fake's caps count what it has recorded. A place is one of the fake's keys, so a rollback frees it."""

    def __init__(self, keys: set[str]) -> None:
        self._keys = keys
        self._places: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)

    def is_full(self, cap: Cap, now: float) -> bool:
        places = self._places[cap["keys"][0]]
        return sum(id in self._keys and at + cap["per"] > now for id, at in places) >= cap["limit"]

    def count(self, cap: Cap, id: str, now: float) -> None:
        self._keys.add(id)
        self._places[cap["keys"][0]].append((id, now))


class FakePipeline(Pipeline):
    """The fake's pipeline enters no middleware, and ends where the message would leave."""

    is_called_for = True
    """A fallback that is not called for is rendered for the test to look at, but no listener hears of it."""

    def open(self) -> None:
        self.render()
        self.check()
        if self.is_called_for:
            self.ask_listeners()


def deliver_into(
    send: FakeSend[Any],
    app: "App",
    planner: Planner,
    plan: Plan,
    ids: Sequence[str],
    recipient: Any,
    caps: FakeCaps,
    *,
    queued: bool,
) -> dict[str, list[Failure]]:
    """Run these deliveries and their fallbacks. A queued one raises its error, and the others' are returned."""
    sent = set()

    def deliver(id: str, into: FakeSend[Any] = send) -> Skip | Failure | None:
        planned, state = plan.planned(id), planner.state_of(plan, id)
        state.notification, state.recipient = send.notification, recipient
        if planned.channel.uses_devices and not isinstance(plan.recipient, Recipient):
            state.devices = app.devices(plan.recipient).all()  # also of a model that is not saved
        into.locale = into.locale or state.delivery.locale
        pipeline, expires_at = FakePipeline(app, state), policy_of(planned.options, planner.now).expires_at
        pipeline.is_called_for = into is send
        details, cap = state.details, state.details.get("cap")
        try:
            if queued and expires_at is not None and expires_at <= planner.now:
                raise Skip("expired")
            pipeline.load()
            if queued:
                planner.add_digest(plan, planned, details)
                if state.case and state.resolver:
                    follow_frequency(details, state.resolver.frequency_of(state.case))
            if cap and not joins_digest(details) and caps.is_full(cap, planner.now):
                if "has_digest" not in cap:
                    raise Skip(CAPPED)
                if queued:
                    details["digest"]["is_certain"] = True
            pipeline.open()
        except Skip as skip:
            into.skipped.append(Skipped(send.notification, send.recipient, planned.name, str(skip)))
            return skip
        except Exception as error:
            if queued:
                raise
            return planned.name, error, str(error)
        into.add(state, planned.options)
        if into is send:
            sent.add(id)
        case, resolver = state.case, state.resolver
        if queued and case and resolver and (end := quiet_until(resolver, case, planned.channel, planner.now)):
            into.held[planned.name] = moment(end)
        if joins_digest(details):
            into.in_digests[details["digest"]["key"]] = state
        elif cap and into is send:
            caps.count(cap, id, planner.now)
            send.places.append(id)
        return None

    failed = deliver_each(plan, ids, deliver)
    for first in ids:
        into, before = send, None  # `before` is the delivery whose failure would call for the next one
        for id in (first, *plan.fallbacks.get(first, ())):
            if before is not None:
                into = into.fallbacks.setdefault(plan.planned(before).name, send.blank())
            if into is send:
                before = id if id in sent else None
                continue
            end = deliver(id, into)
            if isinstance(end, Skip) and not fallback.is_called_for("skipped", str(end)):
                break
            before = id if end is None else None
    return failed


def digests_of(sends: Iterable[FakeSend[Any]]) -> list[FakeSend[Any]]:
    by_key: defaultdict[str, list[FakeSend[Any]]] = defaultdict(list)
    for send in sends:
        for key, state in send.in_digests.items():
            if state.delivery.channel in send.channels:
                by_key[key].append(send)
    digests = []
    for key, members in by_key.items():
        first, digest = members[0].in_digests[key], members[0].blank()
        name, digest.items = first.delivery.channel, [member.notification for member in members]
        try:
            with use_locale(first.delivery.locale):
                digest.notification = merged(digest.items, name, first.channel)
        except NoSummary:
            if "may_digest" in first.details:
                continue  # its items go one by one
            raise
        recipient = members[-1].in_digests[key].recipient
        state = structs.replace(first, notification=digest.notification, recipient=recipient)
        cls = type(digest.notification)
        state.delivery = replace(first.delivery, notification=shown_name(cls), class_name=cls.__name__)
        if any(member.topic != members[0].topic for member in members):
            state.delivery.unfollow_url = None
        try:
            pipeline = Pipeline(current_app(), state)
            pipeline.render()
            if state.channel.uses_devices:
                pipeline.find_devices()
            pipeline.apply_guard()
        except Skip:
            continue
        digest.add(state, members[0].options[name])
        digests.append(digest)
    return digests
