"""`notify test` sends this notification, by `notify_now`."""

from dataclasses import dataclass

from notify.channels.base import Receipt
from notify.channels.mail.message import MailMessage
from notify.notifications.notification import Notification


@dataclass
class TrialMessage(Notification):
    channel: str
    app_name: str
    mailer: str | None = None
    receipt: Receipt | None = None

    def via(self, recipient: object) -> list[str]:
        return [self.channel]

    def to_sms(self, recipient: object) -> str:
        return f"This is a test message from {self.app_name}."

    def to_mail(self, recipient: object) -> MailMessage:
        mail = MailMessage().subject(f"Test message from {self.app_name}").line(self.to_sms(recipient))
        return mail.mailer(self.mailer) if self.mailer else mail

    def after_sending(self, recipient: object, channel: str, receipt: Receipt) -> None:
        self.receipt = receipt
