"""The user's code: a schema for each tenant, and a notification for each kind of send in the plan.

Every message names its sends and the row that it was rendered for, as in `ref-7-acme-42`.
"""

import json
import os
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.soak.plan import APP, TENANTS
from notify import MailMessage, Notifiable, Notification, Tenancy, Tenant, Via, configure

SETTINGS = Path("soak-settings.json")
"""This file in the workers' folder has the arguments of `settings_for`."""
_tenant = ContextVar("tenant")


class Base(DeclarativeBase):
    __table_args__ = ({"schema": "tenant"},)


class User(Notifiable, Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str]
    email: Mapped[str]
    phone = None


class Order(Base):
    """An order is written in the transaction of a send, so it tells whether a commit without a reply took place."""

    __tablename__ = "orders"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)


@dataclass
class Message(Notification, backoff=2):
    sends: list[int]

    def via(self, user):
        return ["mail", "database"]

    def to_mail(self, user):
        return MailMessage().line(self._references(user)).header("X-Worker", str(os.getpid()))

    def to_database(self, user):
        return {"text": self._references(user)}

    def _references(self, user):
        return " ".join(f"ref-{number}-{user.name}" for number in self.sends)


class News(Message):
    def via(self, user):
        return ["mail"]


class Comment(Message):
    def via(self, user):
        return ["database", Via("mail", digest=2)]

    @classmethod
    def summarize(cls, items):
        return Comment([number for item in items for number in item.sends])


class Alert(Message):
    """Nobody has a phone, so an alert falls back to mail, and to the inbox if that bounces."""

    def via(self, user):
        return [Via("sms", fallback=Via("mail", fallback="database"))]

    def to_sms(self, user):
        return self._references(user)


@contextmanager
def inside(tenant):
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


def settings_for(database, mail_urls, lease):
    """`mail_urls` has the providers of each account."""
    engine = create_engine(database, pool_pre_ping=True)
    engines = {name: engine.execution_options(schema_translate_map={"tenant": name}) for name in TENANTS}
    profiles = {
        name: Tenant(name=f"brand-{name}", mail_from=f"shop@{name}.example", mail_url=mail_urls.get(name))
        for name in TENANTS
    }
    return {
        "database": database,
        "session_factory": lambda: Session(engines[_tenant.get()]),
        "tenancy": Tenancy(current=_tenant.get, enter=inside, profile=profiles.get),
        "mail_url": mail_urls[APP],
        "mail_from": "shop@app.example",
        "webhook_allow": ["127.0.0.1/32"],
        "lease": lease,
    }


def portal():
    from notify.web import portal  # here, so that a worker starts without it

    return portal(authenticate=lambda request: None)


if SETTINGS.exists():
    configure(**settings_for(**json.loads(SETTINGS.read_text())))
