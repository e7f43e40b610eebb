"""Notifications that use the policies."""

from dataclasses import dataclass

from notify import Category, MailMessage, Notification, Via
from tests.support.shop import Invoice, Note

CATEGORIES = {
    "news": Category("Product news"),
    "offers": Category("Offers", default=False, channels=["mail"]),
    "security": Category("Security", required=True, channels=["mail", "sms"]),
}


class News(Note, category="news"):
    pass


@dataclass
class Commented(Notification):
    text: str
    post: int = 1
    channel: str = "mail"
    window: float = 900
    invoice: Invoice | None = None

    def via(self, user):
        return [Via(self.channel, digest=self.window)]

    def should_send(self, user, channel):
        return self.text != "spam"

    def digest_key(self):
        return self.post

    @classmethod
    def summarize(cls, items):
        return Comments([item.text + (item.invoice.total if item.invoice else "") for item in items])

    def to_mail(self, user):
        return MailMessage().line(f"[{self.text}]")

    def to_push(self, user):
        return self.text

    to_sms = to_push


@dataclass
class Comments(Notification):
    texts: list[str]

    def to_mail(self, user):
        return MailMessage().lines(f"[{text}]" for text in self.texts)

    def to_push(self, user):
        return self.texts

    def to_sms(self, user):
        return " ".join(self.texts)


class CommentedInApp(Commented):
    def via(self, user):
        return ["database", Via("push", digest=self.window, unless_read=True)]

    def to_database(self, user):
        return {"text": self.text}


def states(app, **filters):
    """By channel."""
    return {row.channel: (row.state, row.reason) for row in app.deliveries(**filters)}
