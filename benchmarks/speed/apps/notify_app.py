"""notify, with default settings."""

import json
import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Session

from benchmarks.speed.arrivals import Arrivals
from benchmarks.speed.mail.content import APP_NAME, APP_URL, SENDER, TEMPLATES
from benchmarks.speed.mail.ours import message_for
from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.shop import UserColumns
from notify import (
    Category,
    Channel,
    Notifiable,
    Notification,
    Tenancy,
    Tenant,
    Via,
    batch,
    configure,
    job,
    send_to_many,
)
from notify._util.clock import new_id
from notify.jobs.planning import JobPlanner
from notify.queues.base import QueuedJob
from notify.store.dialects import chunks

arrivals = Arrivals.of_this_trial()
_CLAIM = 100


class Tally(Channel):
    """Counts the first deliveries out of a backlog."""

    route_attribute = "email"

    def __init__(self):
        self._numbers = {}

    async def send(self, route, message, delivery):
        if (number := self._numbers.setdefault(delivery.id, len(self._numbers))) < arrivals.expected:
            arrivals.note(number)


def profile_of(tenant):
    return Tenant(name=tenant.title(), logo=f"{APP_URL}/logo.png", color="#7a1fa2", mail_from=f"Billing <{SENDER}>")


_TENANT = os.environ.get("BENCH_TENANT")
_WITH_TENANT = {
    "secret_key": "so that each mail has its signed link to unsubscribe",
    "tenancy": Tenancy(profile=profile_of),
    "categories": {"billing": Category("Billing")},
}
engine = create_engine(os.environ["BENCH_DATABASE"])
app = configure(
    database=os.environ["BENCH_DATABASE"],
    mail_url=f"smtp://127.0.0.1:{port}" if (port := os.environ.get("BENCH_SMTP_PORT")) else None,
    mail_from=f"{APP_NAME} <{SENDER}>",
    app_name=APP_NAME,
    url=APP_URL,
    templates=TEMPLATES,
    channels={"tally": Tally()},
    **(_WITH_TENANT if _TENANT else {}),
)


class Base(DeclarativeBase):
    pass


class User(Notifiable, UserColumns, Base):
    pass


@dataclass
class InvoicePaid(Notification):
    mix: str

    def via(self, user):
        return ["mail"]

    def to_mail(self, user):
        return message_for(user, self.mix)


class CappedInvoicePaid(InvoicePaid, category="billing"):
    def via(self, user):
        return [Via("mail", cap="3/hour")]


class InvoicePaidThreeWays(InvoicePaid):
    def via(self, user):
        return ["mail", "database", "sms"]

    def to_database(self, user):
        return {"paid": True}

    def to_sms(self, user):
        return "Your invoice is paid."


class Ping(Notification):
    def via(self, user):
        return ["tally"]

    def to_tally(self, user):
        return "ping"


@job
def sync_noop(number):
    arrivals.note(number)


@job
async def async_noop(number):
    arrivals.note(number)


@job
def write_cache_misses():
    Path("misses.part").write_text(json.dumps(app.mail_renderer.cache_info().misses))
    Path("misses.part").rename("misses.json")


def ask_for_cache_misses():
    write_cache_misses.dispatch()


def queue_mail(count, mix):
    app.migrate()
    send_to_many(
        select(User).where(User.id < count), (CappedInvoicePaid if _TENANT else InvoicePaid)(mix), tenant=_TENANT
    )


def queue_noops(count, style):
    write_noops(range(count), style)


def write_noops(numbers, style="sync", delay=0, queue_at=lambda place: "default"):
    """Stores what a dispatch of each would, by copying one job, which is far quicker."""
    app.migrate()
    noop, mark = {"sync": sync_noop, "async": async_noop}[style], 123454321012345
    model = JobPlanner(app, app.enqueuer, "adispatch").plan_job(noop.job(mark), {})
    for chunk in chunks(enumerate(numbers), 5000):
        jobs = []
        for place, number in chunk:
            now, partition = app.clock.now(), model.partition._replace(queue=queue_at(place))
            envelope = model.envelope.replace(str(mark), str(number))
            jobs.append(QueuedJob(new_id(now) + model.id[-6:], partition, now + delay, envelope))
        with app.store.write() as connection:
            app.queue.database.push(connection, jobs)
    while app.queue.clients and any(due_at <= app.clock.now() for due_at in app.queue.relay().values()):
        pass


def queue_batch(count):
    app.migrate()
    batch([sync_noop.job(number) for number in range(count)]).dispatch()


@dataclass
class Catalogue(Notification):
    def via(self, user):
        return ["mail"]

    def to_mail(self, user):
        return message_for(user, "lines").attach(f"catalogue-{user.id}.pdf")


def queue_large_mail(count, megabytes):
    app.migrate()
    for id in range(count):
        with Path(f"catalogue-{id}.pdf").open("wb") as file:
            file.truncate(megabytes << 20)
    send_to_many(select(User), Catalogue())


def queue_pings(count, delay):
    app.migrate()
    send_to_many(select(User).where(User.id < count), Ping(), delay=delay)


def time_bulk():
    app.migrate()
    started = time.perf_counter()
    send_to_many(select(User), InvoicePaid("mixed"))
    return {"seconds": time.perf_counter() - started, "peak_mb": peak_megabytes()}


def time_three_channels():
    """Each call commits by itself. The first, which connects, is not timed."""
    app.migrate()
    with Session(engine) as session:
        first, *users = session.scalars(select(User))
        first.notify(InvoicePaidThreeWays("mixed"))
        started = time.perf_counter()
        for user in users:
            user.notify(InvoicePaidThreeWays("mixed"))
        return time.perf_counter() - started


def send_now_and_then(count, rest):
    """When each send began. Each gap is longer than the last, so that they cannot fall in step with polling."""
    moments = []
    app.migrate()
    for number in range(1, count + 1):
        if moments:
            time.sleep(rest + 0.6 * number / count)
        moments.append(time.monotonic())
        sync_noop.dispatch(number)
    return moments


def time_claims(count):
    """The driver alone: median seconds a job to find the partition and claim from it."""
    times = []
    while count:
        started = time.perf_counter()
        [line] = app.queue.heads()
        jobs = app.queue.claim(line, min(count, _CLAIM), app.clock.now(), "benchmark", app.lease)
        times.append((time.perf_counter() - started) / len(jobs))
        count -= len(jobs)
        with app.store.write() as connection:
            app.queue.database.settle(connection, jobs, [])
    return statistics.median(times)
