"""What both sites do in a request."""

import asyncio
from dataclasses import dataclass

from notify import Job, MailMessage, Notification
from notify._util.aio import can_await


@dataclass
class Hello(Notification):
    subject: str

    def via(self, user):
        return ["mail", "database"]

    def to_mail(self, user):
        return MailMessage().subject(f"{self.subject} of {user.count()}").line("Hello.")

    def to_database(self, user):
        return {"subject": self.subject}


@dataclass
class Greet(Job):
    """It runs on a second event loop, beside the one that sends."""

    user: object
    subject: str

    async def handle(self):
        await asyncio.sleep(0.01)
        await self.user.anotify(Hello(self.subject), connection="sync")


def send(user, how, subject):
    if how == "now":
        user.notify_now(Hello(subject))
    elif how == "async":
        Greet(user, subject).dispatch(connection="sync", session=False)
    else:
        user.notify(Hello(subject), connection=how, session=False)
    assert not can_await()
    return str(user.count())
