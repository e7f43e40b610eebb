"""`Notification.fake()` records sends in place of queueing them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from notify._util.text import suggestion
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs.batches.handle import Batch
from notify.jobs.keys import prefixes_of, recipients_prefix
from notify.jobs.tombstones import FORGOTTEN
from notify.notifications.delivery.now import raise_failures
from notify.notifications.fanout import idempotency_keys
from notify.notifications.keying import key_of, unsaved_key
from notify.notifications.mailable import Mailable
from notify.notifications.notification import Notification
from notify.notifications.plan import DryRunPlanner, Plan, PlannedDelivery, Planner
from notify.notifications.send import Notifier, SendCall
from notify.notifications.subscriptions import FollowedTopic, TopicKey
from notify.notifications.topics import Topic, TopicCall
from notify.orm.callbacks import CommitCallback, Transaction
from notify.payload.classes import path_of
from notify.testing.fake_pipeline import (
    FakeCaps,
    FakeSend,
    MemoryStore,
    N,
    SendIndex,
    Skipped,
    deliver_into,
    digests_of,
    label_of,
)
from notify.testing.fake_topics import FakeSubscriptions, FakeTopicCall
from notify.testing.fakes import Copies, Fake, FakeBatch, FakeEnqueuer, how_often

if TYPE_CHECKING:
    from notify.app import App


class _FakeNotifier(Notifier):
    uses_store = False
    planner_class = DryRunPlanner

    def __init__(self, app: "App", fake: "NotificationFake") -> None:
        super().__init__(app)
        self.store, self._fake = fake.store, fake

    def call_of(self, planner: Planner, async_name: str, priority: int, session: Any) -> SendCall:
        call = _FakeCall(self._app, FakeEnqueuer(self._app), planner, async_name, priority, session)
        call.fake = self._fake
        return call

    def _deliver_now(self, planner: Planner, plan: Plan) -> None:
        self._fake.record_now(self._app, planner, plan)

    def _batch_id(self, notification: Notification, options: Mapping[str, Any], send_id: str) -> str:
        return send_id

    def _batch(self, id: str, queued: int, name: str) -> Batch:
        return FakeBatch(self._app, id, queued, name)

    def _cancel(self, id: str) -> None:
        self._fake.cancel(id)

    def _cancel_tag(self, tenant: str | None, tag: str, recipient: str | None, transaction: Transaction | None) -> None:
        self._fake.cancel_tag(() if tenant is None else (tenant,), tag, recipient, transaction)
        if recipient is None and self._app.store.is_checked:  # jobs are not faked, and may have been queued
            super()._cancel_tag(tenant, tag, recipient, transaction)

    def forgotten(self, keys: Collection[str], tenant: str | None = None) -> None:
        self._fake.forget(keys, tenant)

    def topics_of(self, key: str) -> list[FollowedTopic]:
        return self._fake.subscriptions.topics_of(self._app.orm, key)

    def topic_call(self, subject: Any, session: Any, async_name: str) -> TopicCall:
        call = FakeTopicCall(self._app, self, subject, session, async_name)
        call.fake = self._fake
        return call

    def _preference_key(self, recipient: Any, what: str = "notification_preferences") -> str:
        return unsaved_key(recipient) if key_of(recipient) is None else super()._preference_key(recipient, what)


class _FakeCall(SendCall):
    fake: "NotificationFake"

    def prepare(self, recipient: Any, notification_id: str) -> Plan:
        """The send is recorded at once, while the notification is as this recipient's `via` left it."""
        plan = super().prepare(recipient, notification_id)
        ids = self.fake.record(self._app, self.planner, plan, self._find(plan.models))
        plan.jobs = [job for job in plan.jobs if job.id in ids]
        return plan

    def queue(self, chunk: Sequence[Plan], *, leaves_out: bool = False) -> int:
        return sum(len(plan.jobs) for plan in chunk)

    def _own_route(self, recipient: Any, planned: PlannedDelivery) -> None:
        """No route is stored, since reading it may need the database."""


class NotificationFake(Fake[FakeSend[Any]]):
    """This fake counts pairs of a recipient and a notification. One with every channel skipped was not sent."""

    def __init__(self) -> None:
        self.store = MemoryStore()
        self.subscriptions = FakeSubscriptions()
        self._index = SendIndex()
        super().__init__(Notifier, lambda app: _FakeNotifier(app, self))
        self._caps = FakeCaps(self._keys)

    def _keep(self, record: FakeSend[Any], keys: Sequence[str], transaction: Transaction | None, label: str) -> None:
        self._index.add(record)
        super()._keep(record, keys, transaction, label)

    def _drop(self, record: FakeSend[Any]) -> None:
        self._index.remove(record)
        super()._drop(record)

    def record(self, app: "App", planner: Planner, plan: Plan, transaction: Transaction | None) -> list[str]:
        """Record a queued send, and return the ids of its deliveries that are no duplicates."""
        copies, keys = Copies(app.orm), _keys_of(planner, plan)
        notification, recipient = copies.of(planner.notification), copies.of(plan.recipient)
        send = FakeSend(notification, plan.recipient, plan.notification_id, plan.key, copies)
        send.tenant, send.topic = app.tenants.key_parts(), (named := planner.shared.get("topic")) and TopicKey(*named)
        if ids := [id for id in plan.deliveries if keys.get(id) not in self._keys]:
            deliver_into(send, app, planner, plan, ids, recipient, self._caps, queued=True)
            self._keep(send, [keys[id] for id in ids if id in keys] + send.places, transaction, planner.name)
        return ids

    def record_now(self, app: "App", planner: Planner, plan: Plan) -> None:
        """Record a `notify_now`. Its idempotency key stays free for the channels that fail."""
        send = FakeSend(planner.notification, plan.recipient, plan.notification_id, plan.key, Copies(app.orm))
        keys = {id: (key, f"{key} now", f"{key} {id.partition('.')[2]}") for id, key in _keys_of(planner, plan).items()}

        def is_free(shared: str, taken_by_now: str, own: str) -> bool:
            return own not in self._keys and (shared not in self._keys or taken_by_now in self._keys)

        if ids := [id for id in plan.deliveries if id not in keys or is_free(*keys[id])]:
            failed = deliver_into(send, app, planner, plan, ids, plan.recipient, self._caps, queued=False)
            self._keep(send, [key for id in ids if id not in failed for key in keys.get(id, ())], None, planner.name)
            raise_failures(planner.name, failed)

    def cancel(self, id: str) -> None:
        """Nothing has gone under the fake, so all of it is skipped."""
        for send in (*self._committed, *self._uncommitted.values()):
            if id in (send.id, send.id.partition("-")[0]):
                self._cancel(send, send.channels)

    def cancel_tag(self, tenant: tuple[str, ...], tag: str, key: str | None, transaction: Transaction | None) -> None:
        """What was queued before the call is skipped once its transaction has committed."""
        earlier = (*self._committed, *self._uncommitted.values())
        own = [s for s in earlier if s.tenant == tenant and key in (None, s.key or unsaved_key(s.recipient))]

        def cancel() -> None:
            for send in own:
                channels = send.channels if key is None else send.own_channels()
                self._cancel(send, [name for name in channels if tag in send.options[name].get("tags", ())])

        if transaction is None or transaction.tentative_until is not None:
            cancel()
        else:
            transaction.hold(CommitCallback(None, cancel, outermost=False))

    def forget(self, keys: Collection[str], tenant: str | None) -> None:
        """What was queued for these recipients or in this tenant is skipped, as a cancelled send is."""
        self.store.forget(keys, tenant)
        self.subscriptions.forget(keys, tenant)
        self._free_keys([*map(recipients_prefix, keys), *(() if tenant is None else prefixes_of(tenant))])
        for send in (*self._committed, *self._uncommitted.values()):
            if send.tenant == (tenant,):
                self._cancel(send, send.channels, FORGOTTEN)
            elif send.tenant is not None and send.key in keys:
                self._cancel(send, send.own_channels(), FORGOTTEN)

    def _cancel(self, send: FakeSend[Any], channels: Sequence[str], reason: str = "cancelled") -> None:
        send.skipped += [Skipped(send.notification, send.recipient, name, reason) for name in channels]
        send.channels[:] = [name for name in send.channels if name not in channels]
        if not send.channels:
            self._keys.difference_update(send.places)

    def record_for_topic(self, send: FakeSend[Any], keys: Sequence[str], transaction: Transaction | None) -> bool:
        """Record the call itself, which has no recipient or channel, unless it is a duplicate."""
        if is_new := self._keys.isdisjoint(keys):
            self._keep(send, keys, transaction, type(send.notification).__name__)
        return is_new

    def assert_sent_to_topic(
        self, topic: Topic, cls: type[N], *, times: int | None = None, where: Callable[[N], object] | None = None
    ) -> None:
        """This counts the calls of `topic.notify`, whoever subscribes."""
        __tracebackhide__ = True
        if not (isinstance(topic, Topic) and isinstance(cls, type) and issubclass(cls, Notification)):
            raise UsageError("Pass a Topic and a Notification class; to look at its fields, use where=.")
        app = current_app()
        with app.tenants.if_given(topic.tenant):
            key = FakeTopicCall(app, app.notifier, topic.subject, None, "anotify").key

        def fits(send: FakeSend[Any]) -> bool:
            is_own = send.recipient is None and send.topic == key and isinstance(send.notification, cls)
            return is_own and (not where or bool(where(send.notification)))

        found, undecided = (sum(map(fits, sends)) for sends in (self._committed, self._uncommitted.values()))
        self._expect(found, undecided, times, f"{cls.__name__} to be sent {how_often(times)} to the topic {key.name}")

    def digests(self, *, to: Any = None) -> list[FakeSend[Any]]:
        """Return what would go if every open digest fell due now. Each has its `items`."""
        return digests_of(self.sent(to=to))

    @property
    def skipped(self) -> list[Skipped]:
        return [skip for send in self._committed for skip in send.skipped]

    @overload
    def sent(self, *, to: Any = None, where: Callable[[Any], object] | None = None) -> list[FakeSend[Any]]: ...
    @overload
    def sent(
        self, cls: type[N], *, to: Any = None, where: Callable[[N], object] | None = None
    ) -> list[FakeSend[N]]: ...
    def sent(self, cls: Any = Notification, *, to: Any = None, where: Any = None) -> list[FakeSend[Any]]:
        """Return the sends, oldest first. A `Mailable` class also finds those whose `to_mail` returned one."""
        [sends] = self._index.to([to])
        return _matching([send for send in sends if id(send) not in self._uncommitted], cls, where)

    def assert_sent_to(
        self,
        recipient: Any,
        cls: type[N],
        *,
        channels: Collection[str] | None = None,
        times: int | None = None,
        where: Callable[[N], object] | None = None,
    ) -> None:
        """`recipient` may be a list of them. `channels` is the exact set."""
        __tracebackhide__ = True
        each = _each(recipient)
        for one, sends in zip(each, self._index.to(each), strict=True):
            self._assert(sends, cls, one, channels, where, times)

    def assert_not_sent_to(
        self,
        recipient: Any,
        cls: type[N],
        *,
        channels: Collection[str] | None = None,
        where: Callable[[N], object] | None = None,
    ) -> None:
        """With `channels`, it passes if the notification went by none of them."""
        __tracebackhide__ = True
        self.assert_sent_to(recipient, cls, channels=channels, times=0, where=where)

    def assert_nothing_sent(self) -> None:
        __tracebackhide__ = True
        self.assert_count(0)

    def assert_nothing_sent_to(self, recipient: Any) -> None:
        __tracebackhide__ = True
        self.assert_sent_to(recipient, Notification, times=0)

    def assert_sent_times(self, cls: type[Notification], times: int) -> None:
        __tracebackhide__ = True
        [sends] = self._index.to([None])
        self._assert(sends, cls, None, None, None, times)

    def assert_count(self, count: int) -> None:
        __tracebackhide__ = True
        self.assert_sent_times(Notification, count)

    def _assert(
        self,
        sends: list[FakeSend[Any]],
        cls: type[N],
        to: Any,
        channels: Collection[str] | None,
        where: Any,
        times: int | None,
    ) -> None:
        __tracebackhide__ = True
        channels = [channels] if isinstance(channels, str) else channels
        for name in set(channels or ()) - current_app().channels.keys():
            raise UsageError(f"There is no channel {name!r}. {suggestion(name, current_app().channels)}")

        def fits(send: FakeSend[Any]) -> bool:
            if channels is None:
                return True
            return not set(channels).isdisjoint(send.channels) if times == 0 else set(channels) == set(send.channels)

        waits = [id(send) in self._uncommitted for send in _matching(sends, cls, where) if fits(send)]
        what = f"{'a notification' if cls is Notification else cls.__name__} to be sent {how_often(times)}"
        if to is not None:
            what += f" to {to if isinstance(to, str) else label_of(to, key_of(to))}"
        if channels is not None:
            what += f" by {'any of' if times == 0 else 'exactly'} {', '.join(channels)}"
        self._expect(waits.count(False), waits.count(True), times, what + (" matching `where`" if where else ""))

    def _sections(self) -> dict[str, Any]:
        skipped = [
            f"{type(send.notification).__name__} to {label_of(send.recipient, send.key)} "
            f"by {skip.channel}: {skip.reason}"
            for send in self._committed
            for skip in send.skipped
        ]
        return {"Sent": self.sent(), "Skipped": skipped}


def _keys_of(planner: Planner, plan: Plan) -> dict[str, str]:
    path = path_of(type(planner.notification))
    return {id: key.name for id, planned in plan.deliveries.items() for key in idempotency_keys(plan, planned, path)}


def _matching(sends: Sequence[FakeSend[Any]], cls: Any, where: Any) -> list[Any]:
    # A mistaken argument must not let a negative assertion pass.
    if not (isinstance(cls, type) and issubclass(cls, Notification)):
        raise UsageError(f"Pass a Notification class, not a {type(cls).__name__}; to look at its fields, use where=.")
    found = []
    for send in sends:
        mail = send.messages.get("mail")
        subject = mail if isinstance(mail, cls) and issubclass(cls, Mailable) else send.notification
        if send.channels and isinstance(subject, cls) and (not where or where(subject)):
            found.append(send)
    return found


def _each(recipients: Any) -> list[Any]:
    if recipients is None or (isinstance(recipients, list | tuple | set) and not recipients):
        raise UsageError("This assertion was given no recipient, so it would check nothing.")
    return list(recipients) if isinstance(recipients, list | tuple | set) else [recipients]
