"""Writes this version's store, with a job of every kind queued: python -m tests.store.released.making.

The stores name the classes below and those of tests.support, so these keep their paths and fields.
"""

import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from uuid import UUID

from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from notify import Event, Fail, Job, Recipient, Via, batch, chain, configure, listen
from tests.support.forum import Commented, News
from tests.support.shop import Base, Customer, Invoice, InvoicePaid, Note, Push, User

MADE_AT = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
VALUES = {"when": datetime(2026, 5, 4, tzinfo=UTC), "sum": Decimal("1.10"), "id": UUID(int=7), "raw": b"\xff", 3: {"é"}}
ran = []


@dataclass
class Remember(Job):
    value: object

    def handle(self):
        ran.append(self.value)


class Sole(Remember, unique=True):
    pass


@dataclass
class Shipped(Event):
    number: int


@listen(queued=True)
def remember_shipping(event: Shipped):
    ran.append(event.number)


def open_app(path, push):
    app = configure(database=f"sqlite:///{path}", sandbox=True, channels={"push": push}, secret_key="k" * 32)
    app.clock.advance(MADE_AT - app.clock.now())
    return app


def fill(app, push, session):
    session.add_all([user := User(), invoice := Invoice()])
    session.commit()
    user.notification_preferences.disable("news")
    app.suppressions.add("gone@example.com", channel="mail")
    user.notify(Note("read before", "database"))
    for text in ("one", "two"):
        user.notify(Commented(text, channel="push"))
    for text, error in (("failed", Fail("No.")), ("retried", TimeoutError())):
        push.script = [error]
        user.notify(Note(text))
        app.drain()
    user.notify(InvoicePaid(invoice))
    user.notify(News("opted out"))
    user.notify(Note("secret"), encrypted=True, delay=3600, idempotency_key="once")
    user.notify(Note("snapshot"), snapshot=True)
    Customer(email=None).notify(Note("fallback", Via("mail", fallback="push")))
    Recipient(mail="gone@example.com").notify(Note("suppressed", "mail"))
    Sole("sole").dispatch()
    Shipped(42).dispatch()
    chain([Remember(VALUES), batch([Remember("a"), Remember("b")], then=Remember("then"))]).dispatch()


def main():
    with tempfile.TemporaryDirectory() as folder:
        path, push = Path(folder, "store.db"), Push()
        app, engine = open_app(path, push), create_engine(f"sqlite:///{path}")
        Base.metadata.create_all(engine)
        with Session(engine) as session:
            fill(app, push, session)
        app.close()
        with closing(sqlite3.connect(path)) as connection:
            dump = "\n".join(connection.iterdump()).replace(f"{Path(__file__).parents[3]}/", "")  # in tracebacks
    Path(__file__).with_name(f"{version('notify-via')}.sql").write_text(f"{dump}\n", "utf-8")


if __name__ == "__main__":
    main()
