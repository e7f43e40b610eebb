"""The application that fills a store under one release and finishes it under a later one.

The released stores name these classes and functions, so they keep their paths and fields. It uses only the public API.
"""

import json
import os
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, auto
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch
from uuid import UUID
from zlib import crc32
from zoneinfo import ZoneInfo

import httpx
from pydantic import BaseModel, HttpUrl, SecretStr
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from starlette.applications import Starlette
from starlette.routing import Mount

import notify
from notify import (
    AppriseMessage,
    Category,
    Channel,
    EmitsEvents,
    Job,
    LocalTime,
    MailMessage,
    Notifiable,
    Notification,
    Provider,
    PushMessage,
    SlackMessage,
    SmsMessage,
    Tenancy,
    Tenant,
    Via,
    configure,
    current_job,
    job,
    listen,
    schedule,
)
from notify.web import portal
from tests.support.http_stand_in import HttpStandIn, Reply
from tests.support.postmark_server import PostmarkServer
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer
from tests.support.web import serving

MADE_AT = datetime(2026, 1, 5, 12, tzinfo=UTC)
HOUR = 3600
SHOP_URL = "https://shop.example.com"
RECEIPT_SECRET = "the secret of receipts"
WEBHOOK_SECRET = "whsec_" + "A" * 32
ROUTE_SECRET = "whsec_" + "B" * 32
OTHER_SLACK_TOKEN = "xoxb-0000-anotherWorkspace"
ATTACHED = bytes(range(256))
LONG_TEXT = "a" * 3000 + "\n" + "b" * 3000
LARGE_FILE = b"0123456789" * 27_000
"""It is too large for a job's envelope."""
DEVICES = {
    "fcm": "the-token-from-firebase",
    "apns": "ab" * 32,
    "web": {
        "endpoint": "https://push.example.com/send/1",
        "keys": {
            "p256dh": "BI5TO2-gv3tGJbswZnwB-2B--fi4qA_vWzAGKHAxh7Kjc-sdveAzGDZtBp-DpvWQAFPHNjPLBBshxV4ahsH0ALQ",
            "auth": "A" * 22,
        },
    },
}

ran = []
"""What the jobs, listeners and hooks were given."""
tenant = ContextVar("tenant", default=None)
errors = {}
"""The exception that a job or a push with this text raises."""


def raise_error_of(text):
    if isinstance(text, str) and text in errors:
        raise errors[text]


class Base(DeclarativeBase):
    pass


class Member(Notifiable, Base):
    __tablename__ = "members"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    email: Mapped[str]
    phone: Mapped[str | None]
    slack: Mapped[str | None]

    def route_for_push(self, notification):
        return self.name


class Order(EmitsEvents, Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str]


class Saved(Base):
    """An id or link that the old release gave out."""

    __tablename__ = "saved"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


@dataclass
class Guest(Notifiable):
    id: int
    email: str


def guest(name):
    return Guest(crc32(name.encode()), f"{name}@example.com")


@dataclass
class Say(Notification):
    text: str
    channel: str = "mail"
    via_options: dict = field(default_factory=dict)

    def via(self, member):
        return [Via(self.channel, **self.via_options)]

    def to_mail(self, member):
        return MailMessage().subject(self.text).line(self.text)

    def to_database(self, member):
        return {"text": self.text}

    def to_push(self, member):
        return self.text

    to_webhook = to_database
    to_slack = to_sms = to_apprise = to_push


class News(Say, category="news"):
    pass


class Offer(Say, category="offers"):
    pass


class Watched(Say):
    """The notification whose events `remember` keeps."""


class Comment(Say):
    def via(self, member):
        return [Via(self.channel, digest=HOUR)]

    @classmethod
    def summarize(cls, items):
        return Say(" + ".join(item.text for item in items))


class SlackOrLaterSms(Say):
    def via(self, member):
        return [Via("slack", fallback=Via("sms", delay=HOUR))]


class Reminder(Say):
    def via(self, member):
        return ["database", Via("mail", delay=HOUR, unless_read=True)]


class Paid(Say, snapshot=True):
    """A snapshot with all that each channel's message can hold."""

    def to_mail(self, member):
        mail = super().to_mail(member).from_("billing@example.com", "Billing").reply_to("help@example.com")
        mail.cc("copy@example.com", "Zoë").bcc("blind@example.com").header("X-Order", "7")
        return mail.attach_data(ATTACHED, "receipt.bin", "application/octet-stream")

    def to_slack(self, member):
        return SlackMessage(self.text).header("Paid").thread("1700000000.000001")

    def to_sms(self, member):
        return SmsMessage(self.text).from_("14155550198").client_ref("order-7")

    def to_apprise(self, member):
        return AppriseMessage(self.text, title="Paid", kind="success")


class Contract(Say, snapshot=True):
    def to_mail(self, member):
        mail = super().to_mail(member).return_path("bounces@example.com").tag("contracts").metadata(number=7)
        return mail.attach_data(LARGE_FILE, "contract.bin", "application/octet-stream")


class Ping(Say):
    def to_push(self, member):
        return PushMessage(self.text, "Body").url("https://example.com/7").badge(3).ttl(HOUR).data(order=7)


class Security(Say, category="security"):
    pass


class Mentioned(Say, type="mention"):
    pass


class Answer(Comment, category="news"):
    pass


class LongComment(Comment):
    pass


class Morning(Comment):
    def via(self, member):
        return [Via("mail", digest=LocalTime("09:00"))]


@dataclass
class Work(Job):
    value: object

    def handle(self):
        raise_error_of(self.value)
        ran.append(self.value)


class UniqueWork(Work, unique=True):
    pass


class WatchedWork(Work):
    """The job whose events `remember` keeps."""


class NameTenant(Job):
    def handle(self):
        ran.append(tenant.get())


class Poll(Job):
    def handle(self):
        progress = current_job().progress
        progress["polls"] = progress.get("polls", 0) + 1
        raise_error_of("poll")
        ran.append(("poll", progress["polls"], current_job().attempt))


@dataclass
class Ship(Job):
    order: Order

    def handle(self):
        ran.append(f"shipped {self.order.item}")


class PlainWork(Job):
    def __init__(self, name, size=3):
        self.name, self.area = name, size * size

    def handle(self):
        ran.append((self.name, self.area))


@job
def copy(source, target, mode="fast", *, verify=False):
    ran.append(("copy", source, target, mode, verify))


@job
def collect(first, /, *others, **named):
    ran.append(("collect", first, others, named))


@job(unique=True)
def reindex(product, depth=1):
    ran.append(("reindex", product, depth))


@job
def report_failure():
    raise_error_of("report")
    ran.append(f"caught {current_job().error}")


class Span(NamedTuple):
    start: int
    end: int


class Color(Enum):
    RED = auto()
    GREEN = auto()


class Access(Flag):
    READ = auto()
    WRITE = auto()


class Account(BaseModel):
    site: HttpUrl
    password: SecretStr
    span: Span
    plan: str = "free"


def user_values():
    return [
        Span(1, 2),
        Color.GREEN,
        Access.READ | Access.WRITE,
        Account(site="https://example.com/a", password="hunter22", span=Span(3, 4)),
        Guest(7, "guest@example.com"),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        [date(2026, 5, 4), time(7, 30), timedelta(days=1, microseconds=5), ZoneInfo("Asia/Tokyo")],
        [Decimal("1.10"), UUID(int=7), b"\xff", Path("a/b"), ip_address("192.0.2.1"), float("inf"), 2**70],
        {"$": (1, "é"), 3: {4}, (5, 6): frozenset([7])},
    ]


def library_values():
    """The exported classes that can be a field of a user's job, and that nothing else here stores."""
    link, mention = notify.Link("https://example.com/7", "order 7"), notify.Mention("U0123ABC")
    return [
        link,
        mention,
        notify.Markdown("**{}**").format(link),
        notify.Mrkdwn("*{}*").format(mention),
        notify.Mailbox("ada@example.com", "Ada"),
        notify.Alerts(to={"mail": "ops@example.com"}, wait=5),
        notify.Pool(queues=["high"], max_processes=2),
        notify.Report(part="p1", state="failed", reason="Barred", address_is_dead=True),
        notify.Sent(id="n1", queued=2),
        notify.Dispatched(id="j1", queued=1),
        notify.Suppression(address="ada@example.com", channel="mail", reason="Bounced", created_at=MADE_AT),
        notify.InboxItem(id="n1", type="Say", data={"text": "hi"}, created_at=MADE_AT, read_at=None),
        notify.TaskRun(name="backup", due_at=MADE_AT, state="failed", reason="No room", output="df"),
        notify.ModelEvent(model=None),
        notify.JobEvent(id="j1", name="Work", queue="low", lane="jobs", attempt=2, tags=["a"]),
        notify.NotificationEvent(
            notification=None, recipient=None, channel="sms", id="d1", name="Say", recipient_key="members:1"
        ),
        notify.DeliveryRecord(
            id="d1", notification="Say", recipient="members:1", channel="sms", state="sent", updated_at=MADE_AT
        ),
        notify.BatchStatus(
            id="b1", name="Import", total=4, pending=3, failed=1, cancelled_jobs=0, cancelled=False, finished=False
        ),
        notify.Delivery(
            id="d1",
            notification_id="n1",
            notification="Say",
            channel="sms",
            recipient_key="members:1",
            locale="de",
            attempt=2,
            created_at=1.5,
            timeout=60.0,
        ),
        notify.FailedJob(
            id="j1",
            name="Work",
            queue="low",
            lane="jobs",
            recipient=None,
            error="No.",
            errors=["No."],
            attempts=1,
            failed_at=MADE_AT,
            traceback=None,
            tags=["a"],
            cause="c1",
        ),
    ]


def newer_values():
    """As `library_values`, for the classes and fields that came with 0.2."""
    return [
        LocalTime("17:30", days=["mon", "thu"]),
        Category("Offers", default=False),
        notify.Device("fcm", DEVICES["fcm"]),
        notify.Recipient(mail="ada@example.com", timezone="Asia/Tokyo"),
        notify.Report("", "stopped", address="+14155550100", sender="Shop", id="SM1", at=1.5),
    ]


def remember(event):
    kind = type(event).__name__
    match event:
        case notify.NotificationEvent(name="Watched"):
            receipt = getattr(event, "receipt", None)
            result = receipt.provider_id if receipt else getattr(event, "error", None)
            ran.append((kind, event.notification.text, event.recipient.name, event.channel, result))
        case notify.NotificationSent(name="QueueAlert"):
            ran.append((kind, event.notification.kind, event.notification.subject))
        case notify.JobEvent(name="WatchedWork"):
            ran.append((kind, event.tags, event.attempt, getattr(event, "error", None)))
        case notify.ModelCreated():
            ran.append((kind, event.model.item))
        case notify.ModelUpdated():
            ran.append((kind, event.model.item, event.changes["item"].old, event.changes["item"].new))
        case notify.ModelDeleted():
            ran.append((kind, event.model, event.values["item"]))
        case notify.QueueBusy():
            ran.append((kind, event.queue, event.waiting))
        case notify.LongWait():
            ran.append((kind, event.queue, event.seconds > 60))


def listen_to_the_library():
    """The listener is defined at each call, or it would hear the events of every other test."""
    global remember_event  # a worker finds it by name
    bases = (notify.NotificationEvent, notify.JobEvent, notify.ModelEvent, notify.QueueBusy, notify.LongWait)

    @listen(*bases, queued=True, queue="listeners")
    def remember_event(event):
        remember(event)

    return remember_event


def back_up():
    raise OSError("The disk is full.")


def define_tasks():
    readers = select(Member).where(Member.name.in_(["ada", "bob"]))
    schedule.notify(readers, Say("daily"), queue="scheduled").name("daily").daily_at("12:00")
    cleanup = schedule.job(Work("cleanup"), queue="scheduled").name("cleanup").every_five_minutes()
    cleanup.without_overlapping().on_success(lambda run: ran.append((run.name, run.due_at, run.state)))
    schedule.call(back_up).name("backup").daily_at("12:00").email_output_on_failure("ops@example.com")


class Push(Channel):
    def __init__(self):
        self.messages = []

    def send(self, route, message, delivery):
        raise_error_of(message)
        self.messages.append((route, message))
        return f"id of {message}"


class Endpoint(HttpStandIn):
    """The receiver of webhooks and of Apprise's `json://`."""

    def answer(self, request):
        self._keep(request)
        return Reply(200, {})


class Shop:
    """The app on a database, with a loopback stand-in for each provider. Use it in a `with`."""

    def __init__(self, database_url, **settings):
        self.database_url, self._settings = database_url, settings
        self.smtp, self.slack, self.vonage = SmtpServer(), SlackServer(), VonageServer()
        self.endpoint, self.push = Endpoint(), Push()
        self.slack.tokens.add(OTHER_SLACK_TOKEN)
        self._servers = [self.smtp, self.slack, self.vonage, self.endpoint]

    def __enter__(self):
        ran.clear()
        errors.clear()
        with ExitStack() as stack:
            for server in self._servers:
                stack.enter_context(server)
            stack.enter_context(patch.dict(os.environ, REQUESTS_CA_BUNDLE=self.vonage.ca_path))
            self.engine = create_engine(self.database_url)
            stack.callback(self.engine.dispose)
            self.session = stack.enter_context(Session(self.engine, expire_on_commit=False))
            self.app = self._configure()
            stack.callback(self.app.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _configure(self):
        return configure(
            database=self.database_url,
            url=SHOP_URL,
            secret_key="k" * 32,
            mail_url=self.smtp.url,
            mail_from="Shop <shop@example.com>",
            slack_token=self.slack.token,
            slack_api_url=self.slack.api_url,
            vonage_key=self.vonage.key,
            vonage_secret=self.vonage.secret,
            vonage_host=self.vonage.host,
            vonage_signature_secret=RECEIPT_SECRET,
            sms_from="14155550199",
            webhook_secret=WEBHOOK_SECRET,
            webhook_allow=["127.0.0.1/32"],
            **self._own_settings(),
            **self._settings,
        )

    def _own_settings(self):
        return {"channels": {"push": self.push}}

    @property
    def addresses(self):
        """The stand-ins that stored routes name, by the placeholder that a dump has for each."""
        return {"<slack>": f"127.0.0.1:{self.slack.port}", "<endpoint>": f"127.0.0.1:{self.endpoint.port}"}

    def start(self, seconds):
        """Migrate, and set the clock to so long after `MADE_AT`, whatever today's date is."""
        self.app.migrate()
        self.app.clock.advance(MADE_AT.timestamp() + seconds - self.app.clock.now())

    def member(self, name):
        with self.session.begin():
            return self.session.scalars(select(Member).where(Member.name == name)).one()

    def saved(self, name):
        with self.session.begin():
            return self.session.get(Saved, name).value

    @contextmanager
    def browser(self, member=None):
        """A client of the portal, signed in as this member."""
        key = member and member.notifiable_key()
        site = Starlette(routes=[Mount("/notify", portal(authenticate=lambda request: key))])
        with serving(site) as url, httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
            yield client

    def received(self):
        """All that the providers have accepted, as sorted (channel, address, text)."""
        found = [("mail", " ".join(mail.recipients), str(mail.parsed["Subject"])) for mail in self.smtp.messages]
        found += [("slack", post.get("channel", "webhook"), post["text"]) for post in self.slack.messages]
        found += [("sms", sms["to"], sms["text"]) for sms in self.vonage.messages]
        found += [("push", *push) for push in self.push.messages]
        for request in self.endpoint.messages:
            body = json.loads(request.body)
            is_webhook = "webhook-signature" in request.headers
            channel, text = ("webhook", body["data"]["text"]) if is_webhook else ("apprise", body["message"])
            found.append((channel, request.path, text))
        return sorted(found)


@contextmanager
def inside(name):
    token = tenant.set(name)
    try:
        yield
    finally:
        tenant.reset(token)


class PushService(Provider):
    def __init__(self, platform, pushes):
        self.platform, self.name, self._pushes = platform, platform, pushes

    def send(self, push, delivery):
        self._pushes.append(push)


class TenantShop(Shop):
    """The app with the settings that came with 0.2. The tenant "acme" has its own mail provider."""

    def __init__(self, database_url):
        super().__init__(database_url)
        self.postmark, self.pushes = PostmarkServer(), []
        self._servers.append(self.postmark)

    def _own_settings(self):
        profiles = {"acme": Tenant(name="Acme", mail_from="hello@acme.example", mail_url=self.postmark.url)}
        return {
            "tenancy": Tenancy(current=tenant.get, enter=inside, profile=profiles.get),
            "categories": {"news": "News", "offers": Category(default=False), "security": Category(required=True)},
            "push_url": [PushService(platform, self.pushes) for platform in DEVICES],
        }

    def post_event(self, record, id, address, **fields):
        body, headers = self.postmark.event(record, id, address, **fields)
        with self.browser() as browser:
            browser.post("/notify/receipts/postmark/str/acme", content=body, headers=headers).raise_for_status()

    def received(self):
        by_acme = [("acme's mail", mail["To"], mail["Subject"]) for mail in self.postmark.messages]
        pushes = [("push", push.device.platform, push.message.title) for push in self.pushes]
        return sorted([*super().received(), *by_acme, *pushes])
