"""The suite queues these samples. Each writes to a file, so that it may run in any process."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from notify.channels.mail.message import MailMessage
from notify.jobs.job import Job, Middleware
from notify.jobs.middleware import WithoutOverlapping
from notify.notifications.notification import Notification, Via
from notify.notifications.recipients import Notifiable


def lines_of(journal: str) -> list[str]:
    return Path(journal).read_text("utf-8").split("\n")[:-1]


def _write(journal: str, line: str) -> None:
    with Path(journal).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")


@dataclass
class Writes(Job):
    journal: str
    line: str
    failures: int = 0
    """It raises on so many of its first runs."""

    def handle(self) -> None:
        _write(self.journal, self.line)
        if self.failures and lines_of(self.journal).count(self.line) <= self.failures:
            raise ValueError("not yet")


@dataclass
class WritesAlone(Job):
    journal: str

    def middleware(self) -> list[Middleware]:
        return [WithoutOverlapping(self.journal, release_after=0.1)]

    def handle(self) -> None:
        _write(self.journal, "in")
        time.sleep(0.1)
        _write(self.journal, "out")


@dataclass
class Reader(Notifiable):
    id: str
    email: str = "reader@example.com"
    phone: str | None = None


@dataclass
class Notice(Notification):
    journal: str
    channels: tuple[str, ...] = ("mail",)

    def via(self, reader: Reader) -> list[str]:
        return list(self.channels)

    def to_mail(self, reader: Reader) -> MailMessage:
        _write(self.journal, "mail")
        return MailMessage().line("Hello.")

    def to_sms(self, reader: Reader) -> str:
        return "Hello."

    def to_database(self, reader: Reader) -> dict[str, int]:
        return {"unread": 1}


@dataclass
class Considerate(Notice):
    policy: str = ""

    def via(self, reader: Reader) -> list[Any]:
        if self.policy == "cap":
            return [Via("mail", cap="2/hour")]
        if self.policy == "unless_read":
            return ["database", Via("mail", delay=600, unless_read=True)]
        return [Via("mail", digest=600) if self.policy == "digest" else Via("sms", fallback="mail")]

    @classmethod
    def summarize(cls, items: list[Self], /) -> Notification:
        _write(items[0].journal, f"{len(items)} items")
        return items[0]


@dataclass
class Hello(Notification):
    channel: str

    def via(self, recipient: object) -> list[str]:
        return [self.channel]

    def to_mail(self, recipient: object) -> MailMessage:
        return MailMessage().subject("Hello").line("Hello.")

    def to_sms(self, recipient: object) -> str:
        return "Hello."
