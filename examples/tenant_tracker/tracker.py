"""An issue tracker whose tenants share one PostgreSQL database. README.md says how to run it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import ForeignKey, create_engine, delete, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from notify import (
    Category,
    LocalTime,
    MailMessage,
    Notifiable,
    Notification,
    Recipient,
    Tenancy,
    Tenant,
    Topic,
    Via,
    configure,
    send_to_many,
)

URL = f"http://{os.environ.get('SERVER_NAME', '127.0.0.1:8000')}"
SECRET_KEY = os.environ.get("SECRET_KEY", "only for trying this example")

engine = create_engine(os.environ.get("DATABASE_URL", "postgresql+psycopg:///tracker"))
sessions = sessionmaker(engine)
org_id: ContextVar[str] = ContextVar("org_id")
Model = TypeVar("Model", "User", "Issue")


class Base(DeclarativeBase):
    pass


class Org(Base):
    __tablename__ = "orgs"
    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    color: Mapped[str]
    logo: Mapped[str | None]
    mail_url: Mapped[str | None]
    slack_token: Mapped[str | None]


class User(Notifiable, Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[str] = mapped_column(ForeignKey(Org.id, ondelete="CASCADE"))
    email: Mapped[str]
    timezone: Mapped[str] = mapped_column(default="UTC")


class Issue(Base):
    __tablename__ = "issues"
    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[str] = mapped_column(ForeignKey(Org.id, ondelete="CASCADE"))
    title: Mapped[str]


@contextmanager
def use_org(id: str) -> Iterator[None]:
    token = org_id.set(id)
    try:
        yield
    finally:
        org_id.reset(token)


def profile_of(id: str) -> Tenant | None:
    with sessions() as session:
        if (org := session.get(Org, id)) is None:
            return None
        return Tenant(
            name=org.name,
            logo=org.logo,
            color=org.color,
            mail_from=f"{org.name} <issues@{org.id}.example>",
            mail_url=org.mail_url,
            slack_token=org.slack_token,
        )


app = configure(
    database=engine,
    app_name="Tracker",
    url=URL,
    secret_key=SECRET_KEY,
    mail_url=os.environ.get("MAIL_URL"),
    mail_from="Tracker <hello@tracker.example>",
    sandbox="MAIL_URL" not in os.environ,
    tenancy=Tenancy(current=org_id.get, enter=use_org, profile=profile_of),
    categories={
        "comments": Category("Comments"),
        "assignments": Category("Assignments", channels=["mail"]),
        "builds": Category("Failed builds", channels=["mail"]),
        "news": Category("Newsletter", channels=["mail"]),
        "offers": Category("Offers and news", default=False, channels=["mail"]),
        "incidents": Category("Incidents", required=True),
    },
)


@dataclass
class Commented(Notification, type="comment", category="comments"):
    issue: Issue
    text: str

    @property
    def url(self) -> str:
        return f"{URL}/#issue-{self.issue.id}"

    def via(self, user: User) -> list[str]:
        return ["database", "mail"]

    def digest_key(self) -> int:
        return self.issue.id

    @classmethod
    def summarize(cls, items: list["Commented"]) -> "Commented":
        return Commented(items[0].issue, f"{len(items)} new comments")

    def to_database(self, user: User) -> dict[str, str]:
        return {"title": self.issue.title, "body": self.text, "url": self.url}

    def to_mail(self, user: User) -> MailMessage:
        mail = MailMessage().subject(f"{self.issue.title}: {self.text}").line(self.text)
        return mail.action("Open the issue", self.url)


@dataclass
class Assigned(Notification, category="assignments"):
    issues: list[Issue]

    def via(self, user: User) -> list[Via]:
        return [Via("mail", digest=LocalTime("09:00"))]

    @classmethod
    def summarize(cls, items: list["Assigned"]) -> "Assigned":
        return Assigned([issue for item in items for issue in item.issues])

    def to_mail(self, user: User) -> MailMessage:
        titles = ", ".join(issue.title for issue in self.issues)
        return MailMessage().subject(f"Assigned to you: {len(self.issues)}").line(titles)


class BuildFailed(Notification, category="builds"):
    def via(self, user: User) -> list[Via]:
        return [Via("mail", cap="3/hour")]

    def to_mail(self, user: User) -> MailMessage:
        return MailMessage().line("The build of main has failed.")


class Offer(Notification, category="offers"):
    def via(self, user: User) -> list[str]:
        return ["mail"]

    def to_mail(self, user: User) -> MailMessage:
        return MailMessage().line("The yearly plan is a fifth off this week.")


class Newsletter(Notification, category="news"):
    def via(self, user: User | Recipient) -> list[str]:
        return ["mail"]

    def to_mail(self, user: User | Recipient) -> MailMessage:
        return MailMessage().line("Issues can now be exported.")


@dataclass
class Paged(Notification, category="incidents"):
    issue: Issue

    def via(self, user: User) -> list[str]:
        return ["mail"]

    def to_mail(self, user: User) -> MailMessage:
        return MailMessage().subject(f"Incident: {self.issue.title}").line("Acknowledge it to stop the escalation.")


@dataclass
class IncidentOpened(Notification):
    issue: Issue

    def via(self, room: Recipient) -> list[str]:
        return ["slack"]

    def to_slack(self, room: Recipient) -> str:
        return f"Incident: {self.issue.title}"


def create_orgs() -> None:
    Base.metadata.create_all(engine)
    app.migrate()
    acme = Org(id="acme", name="Acme", color="#7a1fa2", logo="https://acme.example/logo.png")
    globex = Org(id="globex", name="Globex", color="#00695c", mail_url=os.environ.get("GLOBEX_MAIL_URL"))
    with sessions.begin() as session:
        for org in (acme, globex):
            org.slack_token = os.environ.get(f"{org.id.upper()}_SLACK_TOKEN")
            session.merge(org)
    app.tenant_preferences("globex").disable(category="offers", locked=True)


def add(session: Session, model: Model) -> Model:
    model.org = org_id.get()
    session.add(model)
    session.flush()
    return model


def comment(issue: Issue, author: User, text: str) -> None:
    watchers = Topic(issue)
    watchers.subscribe(author)
    watchers.notify(Commented(issue, text), exclude=author)


def escalate(issue: Issue, rota: list[User]) -> None:
    for level, user in enumerate(rota):
        user.notify(Paged(issue), delay=300 * level, tags=[f"incident:{issue.id}"])


def announce(session: Session, issue: Issue) -> None:
    if session.get_one(Org, issue.org).slack_token:
        Recipient(slack="#incidents").notify(IncidentOpened(issue))


def acknowledge(session: Session, issue: Issue) -> None:
    app.cancel(tag=f"incident:{issue.id}", session=session)


def send_newsletter(session: Session) -> None:
    send_to_many(session.scalars(select(User).filter_by(org=org_id.get())), Newsletter())


def close_account(session: Session, user: User) -> None:
    app.forget(user)
    session.delete(user)


def close_org(id: str) -> None:
    app.forget_tenant(id)
    with sessions.begin() as session:
        session.execute(delete(Org).where(Org.id == id))
