"""The user's code that the workers run. Its settings come from the environment."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import String, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from notify import Job, MailMessage, Notifiable, Notification, configure

MODELS_URL = Path("models-url")
"""This file is in the workers' folder if the models are in another database than the store."""
if MODELS_URL.exists():
    configure(session_factory=sessionmaker(create_engine(MODELS_URL.read_text())))


class Base(DeclarativeBase):
    pass


class User(Notifiable, Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    email: Mapped[str] = mapped_column(String(100))


class Order(Base):
    __tablename__ = "orders"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)


@dataclass
class Receipt(Notification):
    channels: tuple[str, ...] = ("mail", "database")

    def via(self, user):
        return list(self.channels)

    def to_mail(self, user):
        return MailMessage().line(f"Thank you, {user.email}.").header("X-Worker", str(os.getpid()))

    def to_database(self, user):
        return {"user": user.id}

    def to_slack(self, user):
        return "The mail server hangs."


@dataclass
class Sleeps(Job):
    name: str
    seconds: float

    def handle(self):
        _note(f"start {self.name}")
        time.sleep(self.seconds)
        _note(f"end {self.name}")


class KillsItsProcess(Job):
    def handle(self):
        _note("start poison")
        time.sleep(0.2)  # so that its neighbours have started
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Adds(Job):
    numbers: list[int]

    def handle(self):
        sum(self.numbers)


@dataclass
class Signs(Job):
    number: int

    def handle(self):
        _note(f"{self.number} {os.getpid()}")


def _note(line):
    with Path("journal").open("a") as journal:
        journal.write(f"{line}\n")
