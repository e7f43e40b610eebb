"""notify sends to many in several ways, and runs deliveries and jobs that only count, in this process."""

import os
import time
from dataclasses import dataclass
from functools import partial

import psutil
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Session

from benchmarks.speed.shop import UserColumns
from notify import Channel, Job, Notifiable, Notification, Recipient, Via, chain, configure, job, send_to_many
from notify.middleware import RateLimited, ThrottleExceptions, WithoutOverlapping
from notify.store.dialects import chunks

_HOUR = 3600
received = []


class Counting(Channel):
    route_attribute = "email"

    async def send(self, route, message, delivery):
        received.append(message)


engine = create_engine(os.environ["BENCH_DATABASE"])
app = configure(
    database=os.environ["BENCH_DATABASE"],
    secret_key="only for the benchmark, so no secret",
    channels={name: Counting() for name in ("first", "second", "third")},
)


class Base(DeclarativeBase):
    pass


class User(Notifiable, UserColumns, Base):
    pass


@dataclass
class News(Notification):
    text: str = "x"

    def via(self, user):
        return ["first"]

    def to_first(self, user):
        return len(self.text)

    to_second = to_third = to_first


class NewsThreeWays(News):
    def via(self, user):
        return ["first", "second", "third"]


class DigestedNews(News):
    def via(self, user):
        return [Via("first", digest=_HOUR)]

    @classmethod
    def summarize(cls, items):
        return News("".join(item.text for item in items))


@job
def count(_argument, fails=False):
    received.append(1)
    if fails:
        raise ValueError("It was asked to fail.")


@dataclass
class Guarded(Job):
    number: int
    kind: str

    def middleware(self):
        return [_GUARDS[self.kind](self.number)]

    def handle(self):
        received.append(1)


_GUARDS = {
    "rate_limit": partial(RateLimited, limit=5, per=60),
    "lock": WithoutOverlapping,
    "throttle": ThrottleExceptions,
}


def _users():
    with Session(engine) as session:
        return session.scalars(select(User)).all()


def time_sending(way):
    app.migrate()
    recipients = _users() if way in ("list", "recipients") else select(User)
    if way == "recipients":
        recipients = [Recipient(first=user.email) for user in recipients]
    notification = NewsThreeWays() if way == "three" else News()
    started = time.perf_counter()
    send_to_many(recipients, notification, **({"category": "news"} if way == "category" else {}))
    return time.perf_counter() - started


def count_bytes(size):
    """The bytes that the call hands to the system, and the characters that are then delivered."""
    app.migrate()
    before = psutil.Process().io_counters().write_chars
    send_to_many(select(User), News("x" * size))
    written = psutil.Process().io_counters().write_chars - before
    app.drain()
    return written, sum(received)


def _cpu_of_draining(advance=0):
    started = time.process_time()
    app.drain(advance=advance)
    return time.process_time() - started


def _warm_up():
    app.migrate()
    send_to_many(select(User).limit(5), News(""), encrypted=True)
    app.drain()


def time_deliveries(options, has_rules):
    """CPU seconds, and the deliveries that arrived. The rules concern another category."""
    _warm_up()
    with Session(engine) as session, session.begin():
        session.get_one(User, 0).name = "Ada"
        session.flush()  # so that the changes join one transaction
        for user in _users() if has_rules else ():
            user.notification_preferences.disable("offers")
    send_to_many(select(User), News(), **options)
    return _cpu_of_draining(), sum(received)


def time_digests(items, recipients):
    """CPU seconds to collect the items and send the digests, and the items that arrived."""
    _warm_up()
    users = _users()[:recipients]
    send_to_many((users[number % len(users)] for number in range(items)), DigestedNews())
    return _cpu_of_draining() + _cpu_of_draining(_HOUR), sum(received)


def time_jobs(kind):
    """CPU seconds to run one job for each user, and the jobs that ran."""
    _warm_up()
    if kind in _GUARDS:
        jobs = [Guarded(user.id, kind) for user in _users()]
    else:
        jobs = [count.job(user if kind == "model" else user.id, kind in ("failing", "retrying")) for user in _users()]
    options = {"tries": 2 if kind == "retrying" else 1, "backoff": _HOUR, "at_most_once": kind == "at_most_once"}
    for step in map(chain, chunks(jobs, 5)) if kind == "chains" else jobs:
        step.dispatch(**({} if kind == "chains" else options))
    return _cpu_of_draining(), sum(received)
