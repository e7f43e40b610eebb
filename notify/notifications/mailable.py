"""A mailable is a mail that can be reused."""

from collections.abc import Iterable
from typing import Any, Unpack

from notify._util.aio import as_async
from notify.channels.mail.message import MailMessage, default_subject
from notify.channels.mail.outgoing import OutgoingMail
from notify.errors import UsageError
from notify.notifications.notification import Notification, Via
from notify.notifications.recipients import Notifiable, Recipient, SendOptions, Sent


class Mailable(Notification):
    """A mailable has a `build()`. Return one from a notification's `to_mail`, or queue it with `send`."""

    __slots__ = ()

    def build(self) -> MailMessage:
        raise UsageError(f"{type(self).__name__} has no build(self). Write one that returns a MailMessage.")

    def via(self, recipient: Any, /) -> Iterable[str | Via]:
        return ["mail"]

    def to_mail(self, recipient: Any, /) -> MailMessage:
        message = self.build()
        if not isinstance(message, MailMessage):
            raise UsageError(f"{type(self).__name__}.build must return a MailMessage, not a {type(message).__name__}.")
        if message.subject_text is None:
            message.subject(default_subject(type(self).__name__))
        return message

    def render(self) -> OutgoingMail:
        return self.to_mail(None).render()

    def send(self, to: Any, *, session: Any = None, **options: Unpack[SendOptions]) -> Sent:
        """Queue one mail to a recipient, an address or a list of addresses."""
        if isinstance(to, list) and any(isinstance(item, Notifiable) for item in to):
            raise UsageError("To give each of several recipients a mail, call send_to_many(recipients, mailable).")
        recipient = to if isinstance(to, Notifiable) else Recipient(mail=to)
        return recipient.notify(self, session=session, **options)

    async def asend(self, to: Any, *, session: Any = None, **options: Unpack[SendOptions]) -> Sent:
        return await as_async(self.send, to, session=session, **options)
