"""`Notification.fake()`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, overload

from notify._util.text import suggestion
from notify.context import current_app
from notify.errors import DeliveryError, UsageError
from notify.notifications.fanout import idempotency_keys
from notify.notifications.keying import key_of
from notify.notifications.mailable import Mailable
from notify.notifications.notification import Notification
from notify.notifications.plan import Plan, Planner
from notify.notifications.recipients import Notifiable
from notify.notifications.send import Notifier
from notify.orm.callbacks import Transaction
from notify.payload.classes import path_of
from notify.testing.copies import Copies
from notify.testing.fake_sends import FakeSend, N, Skipped, label_of
from notify.testing.fakes import Fake, how_often
from notify.testing.rehearsal import FakePreferenceStore, Rehearsal, digests_of


class NotificationFake(Fake[FakeSend[Any]]):
    """Counts pairs of a recipient and a notification. One with every channel skipped was not sent."""

    def __init__(self) -> None:
        super().__init__(Notifier)
        self.preference_store = FakePreferenceStore()

    def record(self, planner: Planner, plan: Plan, transaction: Transaction | None, *, at_once: bool = False) -> int:
        copies = Copies(current_app().orm)
        notification, recipient = planner.notification, plan.recipient
        if not at_once:
            notification, recipient = copies.of(notification), copies.of(recipient)
        send = FakeSend(notification, plan.recipient, plan.notification_id, plan.key, copies)
        taken, queued, errors = [], 0, dict[str, Exception]()
        for id, planned in plan.choices.items():
            keys = [key.name for key in idempotency_keys(plan, planned, path_of(type(notification)))]
            if self._keys.intersection(keys):
                continue
            taken += keys
            queued += 1
            errors |= Rehearsal(self.preference_store, planner, plan, send, recipient, at_once=at_once).run(id)
        if queued:
            self._keep(send, taken, transaction, planner.name)
        if errors:
            reasons = "; ".join(f"{channel}: {error}" for channel, error in errors.items())
            raise DeliveryError(f"{planner.name} was not delivered by {reasons}", errors) from next(
                iter(errors.values())
            )
        return queued

    def cancel(self, id: str) -> None:
        """Nothing has gone under the fake, so all of it is skipped."""
        for send in (*self._committed, *self._uncommitted.values()):
            if id in (send.id, send.id.partition("-")[0]):
                send.skipped += [
                    Skipped(send.notification, send.recipient, name, "cancelled") for name in send.channels
                ]
                send.channels.clear()

    def digests(self, *, to: Any = None) -> list[FakeSend[Any]]:
        """What would go if every open digest fell due now. Each has its `items`."""
        return digests_of(_matching(self._committed, Notification, to, None))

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
        """Oldest first. A `Mailable` class also finds the notifications whose `to_mail` returned one."""
        return _matching(self._committed, cls, to, where)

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
        for one in _each(recipient):
            self._assert(cls, one, channels, where, times)

    def assert_not_sent_to(
        self,
        recipient: Any,
        cls: type[N],
        *,
        channels: Collection[str] | None = None,
        where: Callable[[N], object] | None = None,
    ) -> None:
        """With `channels`: by none of them."""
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
        self._assert(cls, None, None, None, times)

    def assert_count(self, count: int) -> None:
        __tracebackhide__ = True
        self.assert_sent_times(Notification, count)

    def _assert(self, cls: type[N], to: Any, channels: Collection[str] | None, where: Any, times: int | None) -> None:
        __tracebackhide__ = True
        channels = [channels] if isinstance(channels, str) else channels
        for name in set(channels or ()) - current_app().channels.keys():
            raise UsageError(f"There is no channel {name!r}. {suggestion(name, current_app().channels)}")

        def fits(send: FakeSend[Any]) -> bool:
            if channels is None:
                return True
            return not set(channels).isdisjoint(send.channels) if times == 0 else set(channels) == set(send.channels)

        found, undecided = (
            [*filter(fits, _matching(sends, cls, to, where))] for sends in (self._committed, self._uncommitted.values())
        )
        what = f"{'a notification' if cls is Notification else cls.__name__} to be sent {how_often(times)}"
        if to is not None:
            what += f" to {to if isinstance(to, str) else label_of(to, key_of(to))}"
        if channels is not None:
            what += f" by {'any of' if times == 0 else 'exactly'} {', '.join(channels)}"
        self._expect(len(found), len(undecided), times, what + (" matching `where`" if where else ""))

    def _sections(self) -> dict[str, Any]:
        skipped = [
            f"{type(send.notification).__name__} to {label_of(send.recipient, send.key)} "
            f"by {skip.channel}: {skip.reason}"
            for send in self._committed
            for skip in send.skipped
        ]
        return {"Sent": self.sent(), "Skipped": skipped}


def _matching(sends: Iterable[FakeSend[Any]], cls: Any, to: Any, where: Any) -> list[Any]:
    # A mistaken argument must not let a negative assertion pass.
    if not (isinstance(cls, type) and issubclass(cls, Notification)):
        raise UsageError(f"Pass a Notification class, not a {type(cls).__name__}; to look at its fields, use where=.")
    if not (to is None or isinstance(to, Notifiable) or (isinstance(to, str) and "@" in to)):
        raise UsageError(f"Pass a recipient or a mail address, not a {type(to).__name__}.")
    found = []
    for send in list(sends):
        send.copies.revive()
        mail = send.messages.get("mail")
        subject = mail if isinstance(mail, cls) and issubclass(cls, Mailable) else send.notification
        if (
            send.channels
            and isinstance(subject, cls)
            and (to is None or send.is_to(to))
            and (not where or where(subject))
        ):
            found.append(send)
    return found


def _each(recipients: Any) -> list[Any]:
    if recipients is None or (isinstance(recipients, list | tuple | set) and not recipients):
        raise UsageError("This assertion was given no recipient, so it would check nothing.")
    return list(recipients) if isinstance(recipients, list | tuple | set) else [recipients]
