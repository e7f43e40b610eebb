"""The recipients and notifications of the push tests."""

from dataclasses import dataclass, field

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from notify import Notifiable, Notification, PushMessage, Via

ANDROID, TABLET, IPHONE = "android:APA91b" + "a" * 30, "tablet:APA91b" + "b" * 30, "ab" * 32


class Base(DeclarativeBase):
    pass


class Account(Notifiable, Base):
    __tablename__ = "push_accounts"

    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class Member(Notifiable):
    id: int | None


@dataclass
class Alert(Notification):
    body: str = "We received $12.00"
    extras: dict = field(default_factory=dict)
    """These methods of the message are called, each with its value."""
    options: dict = field(default_factory=dict)

    def via(self, user):
        return [Via("push", **self.options)]

    def to_push(self, user):
        message = PushMessage("Invoice paid", self.body)
        for name, value in self.extras.items():
            getattr(message, name)(value)
        return message

    def to_database(self, user):
        return {"text": self.body}

    @classmethod
    def summarize(cls, items):
        return cls(f"{len(items)} invoices")


def send(app, user, alert=None, **options):
    sent = user.notify(alert or Alert(), **{"backoff": 0, "tries": 3, **options})
    app.drain()
    return app.deliveries(notification_id=sent.id, channel="push")[0]
