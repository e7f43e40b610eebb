"""Under the fake, a topic's subscribers are kept in memory, and a send to it is fanned out at the call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from notify._util.clock import moment
from notify.jobs.keys import idempotency_key
from notify.notifications.keying import key_of, model_name, unsaved_key
from notify.notifications.notification import Notification
from notify.notifications.recipients import Notifiable, Sent
from notify.notifications.subscriptions import FollowedTopic, TopicKey
from notify.notifications.topics import TopicCall
from notify.orm.base import Orm
from notify.orm.callbacks import CommitCallback, Transaction
from notify.payload.classes import path_of
from notify.queues.base import BULK
from notify.testing.fake_pipeline import FakeSend
from notify.testing.fakes import Copies

if TYPE_CHECKING:
    from notify.testing.notifications import NotificationFake


@dataclass(slots=True, eq=False)
class _Change:
    recipients: Mapping[str, Any]
    subscribes: bool
    named_by: list[Any]
    at: float = 0.0


class FakeSubscriptions(dict[TopicKey, list[_Change]]):
    """Each topic has its changes, oldest first, so that a rollback can take out its own."""

    def forget(self, keys: Collection[str], tenant: str | None) -> None:
        for topic in [*self]:
            if topic.tenant == tenant:
                del self[topic]
            else:
                self[topic].append(_Change(dict.fromkeys(keys), False, []))

    def subscribers(self, orm: Orm, topic: TopicKey, only: str | None = None) -> dict[str, tuple[Any, float]]:
        """Return each subscriber by its key, with the time since when it is one."""
        found: dict[str, tuple[Any, float]] = {}
        for change in self.get(topic, ()):
            if not any(map(orm.is_deleted, change.named_by)):
                for key in change.recipients if only is None else change.recipients.keys() & {only}:
                    if change.subscribes:
                        found[key] = change.recipients[key], found[key][1] if key in found else change.at
                    else:
                        found.pop(key, None)
        return {key: each for key, each in found.items() if not _is_deleted(orm, each[0])}

    def topics_of(self, orm: Orm, key: str) -> list[FollowedTopic]:
        own = ((since, topic) for topic in self for _, since in self.subscribers(orm, topic, key).values())
        return [FollowedTopic(topic.name, topic.tenant or None, moment(since)) for since, topic in sorted(own)]


def _is_deleted(orm: Orm, recipient: Any) -> bool:
    return orm.is_model_class(type(recipient)) and orm.is_deleted(recipient)


class FakeTopicCall(TopicCall):
    fake: "NotificationFake"

    def _name_of(self, model: Any) -> str:
        return model_name(self._app, model) or unsaved_key(model)

    def _key_of(self, recipient: Any) -> str:
        is_model = isinstance(recipient, Notifiable) and self._app.orm.is_model_class(type(recipient))
        return unsaved_key(recipient) if is_model and key_of(recipient) is None else super()._key_of(recipient)

    def _change_page(self, by_key: Mapping[str, Any], transaction: Transaction | None, *, subscribes: bool) -> None:
        changes = self.fake.subscriptions.setdefault(self.key, [])
        changes.append(change := _Change(by_key, subscribes, self._models, self._app.clock.now()))
        if transaction is not None:
            transaction.hold(CommitCallback(None, on_discard=lambda: changes.remove(change), outermost=False))

    def _subscribers(self, only: str | None = None) -> dict[str, tuple[Any, float]]:
        return self.fake.subscriptions.subscribers(self._app.orm, self.key, only)

    def has(self, recipient: Any) -> bool:
        return bool(self._subscribers(self._key_of(recipient)))

    def count(self) -> int:
        return len(self._subscribers())

    def notify(self, notification: Notification, exclude: Any, given: Mapping[str, Any]) -> Sent:
        planner = self._notifier.planner_of(notification, given)
        planner.notification = Copies(self._app.orm).of(notification)  # `via` sees only what a worker would
        excluded, some = self._excluded(exclude)
        planner.shared = {"topic": list(self.key)}
        call = self._notifier.call_of(planner, self._async_name, BULK, self._session)
        call.id = planner.begin([], self._async_name)
        call.models = [*call.models, *self._models, *some]
        transaction, copies = call.fix_transaction(), Copies(self._app.orm)
        send = FakeSend(copies.of(notification), None, call.id, None, copies, topic=self.key)
        key = {**notification.__notify_options__, **planner.given}.get("idempotency_key")
        names = [] if key is None else [idempotency_key(None, "", self.key, path_of(type(notification)), key).name]
        if not self.fake.record_for_topic(send, names, transaction):
            return Sent(call.id, 0)
        subscribers = self._subscribers()
        call.queue_all([[subscribers[key][0] for key in subscribers if key not in excluded]])
        return Sent(call.id, 1)
