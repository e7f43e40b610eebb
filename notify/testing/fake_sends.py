"""A `FakeSend` is what `Notification.fake()` keeps of a send."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from notify.channels.mail.outgoing import OutgoingMail, checked_mailbox
from notify.notifications.delivery.pipeline import DeliveryState
from notify.notifications.keying import key_of
from notify.notifications.notification import Notification
from notify.notifications.recipients import Recipient
from notify.testing.copies import Copies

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

    def add(self, state: DeliveryState, options: dict[str, Any]) -> None:
        name, message = state.delivery.channel, state.message
        if isinstance(message, OutgoingMail):
            self.addresses.update(mailbox.address.lower() for mailbox in (*message.to, *message.cc, *message.bcc))
        if name not in self.channels:
            self.channels.append(name)
            self.messages[name], self.composed[name] = state.rendered, message
            self.routes[name], self.options[name] = state.route, options

    def blank(self) -> "FakeSend[N]":
        """Return an entry for the same send that has no channels yet."""
        return FakeSend(self.notification, self.recipient, self.id, self.key, self.copies, self.locale)

    def is_to(self, recipient: Any) -> bool:
        if isinstance(recipient, str):
            return checked_mailbox(recipient).address.lower() in self.addresses
        # A model that was unsaved at the send may have a key by now.
        key = self.key or key_of(self.recipient)
        return recipient is self.recipient or (key is not None and key == key_of(recipient))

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

    def _composed(self, channel: str) -> Any:
        if channel not in self.composed:
            raise AssertionError(f"Nothing went by {channel}: {self}.")
        return self.composed[channel]

    def __str__(self) -> str:
        return (
            f"{type(self.notification).__name__} to {label_of(self.recipient, self.key)} by {', '.join(self.channels)}"
        )


def label_of(recipient: Any, key: str | None) -> str:
    if isinstance(recipient, Recipient):
        return repr(recipient)
    return key or f"a {type(recipient).__name__} with no key"
