"""Every dashboard page and search with a million log rows: python -m benchmarks.pages [--rows N]."""

import argparse
import logging
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

import httpx
from sqlalchemy import insert, select, text, update

from benchmarks.scale import median_ms
from notify import Fail, Recipient, Tenancy, Topic, batch, configure, send_to_many
from notify._util.clock import moment, new_id
from notify.jobs.envelope import ErrorNote, History, dump
from notify.monitoring import totals
from notify.notifications.addresses import addressee
from notify.store import tables
from notify.store.dialects import chunks
from notify.store.rows import insert_rows
from notify.web import dashboard
from tests.support.databases import Postgres
from tests.support.forum import CATEGORIES
from tests.support.shop import Customer, Note, Push
from tests.support.smtp_server import SmtpServer
from tests.support.web import serving
from tests.worker.site import Step

DAYS, WAITING, FAILED, PEOPLE, TENANTS = 7, 100_000, 10_000, 50_021, 200
LIMIT_MS = 300
CHANNELS = ("mail", "database", "slack", "sms")
MEMBER = UUID(int=400 << 100)
ARCHIVE = "archive@example.com"
"""Every mail has this Bcc, and one in ten has a Cc too."""


def fill_queue(app, push):
    push.script += [Fail(f"The device {n} is gone.") for n in range(FAILED)]
    send_to_many(map(Customer, range(FAILED)), Note(), tenant="t0")
    Customer().notify(Note("hello", "mail"), tenant="t0")
    app.drain()
    for n in range(TENANTS):
        send_to_many(map(Customer, range(WAITING // TENANTS)), Note(), tenant=f"t{n}")
    Customer(MEMBER).notify(Note("hello", "mail"), tenant="t0")
    Recipient(mail="Two@example.com", sms="+14155550100").notify(Note("hello", "mail", "sms"), tenant="t0")
    for n in range(50):
        batch([Step()] * 20, name=f"Import {n}").dispatch(tenant=f"t{n}")
    with app.tenants.entered("t0"):
        Customer(400).notification_preferences.disable("news", "mail")
        Customer(400).devices.add("fcm", "0123456789" * 15)
        Topic("releases").subscribe(Customer(400))


def fill_log(connection, rows, now):
    """A real row is the pattern for the log's."""
    log = tables.deliveries
    pattern = connection.execute(select(log).where(log.c.channel == "mail").limit(1)).one()._asdict()
    for numbers in chunks(range(rows), 10_000):
        made, copies, parts = [], [], []
        for n in numbers:
            at, who, channel = now - DAYS * 86400 * (1 - n / rows), n % PEOPLE, CHANNELS[n % 4]
            id, tenant = f"{new_id(at)}.{channel}", f"t{who % TENANTS}"
            route = {"mail": f"user{who}@example.com", "sms": f"+1415{5550000 + who}"}.get(channel)
            own = {"id": id, "channel": channel, "recipient": f"tenant:{tenant}/Customer:{who}", "tenant": tenant}
            made.append(pattern | own | {"route": route, "address": route, "updated_at": moment(at)})
            if channel == "mail":
                further = [ARCHIVE, *[f"copy{who}@example.com"] * (n % 40 == 0)]
                own = {"delivery_id": id, "tenant": tenant}
                copies += [{"addressee": addressee("mail", each), "address": each, **own} for each in further]
                parts.append(
                    {"id": f"mail:{id}", "delivery_id": id, "noted_at": at, "reports": '[{"state":"delivered"}]'}
                )
        connection.execute(insert(log), made)
        insert_rows(connection, tables.addresses, copies)
        insert_rows(connection, tables.parts, parts)


def fill_totals(connection, now):
    providers = list(totals.by_provider(connection, totals.EVER))
    assert providers, "The mail that went through the SMTP server was not counted."
    for minutes in chunks(range(int(now) // 60 - DAYS * 1440, int(now) // 60), 60):
        periods = [totals.Period(m * 60, q, c) for m in minutes for q in ("high", "default", "low") for c in CHANNELS]
        totals.add(connection, dict.fromkeys(periods, totals.Totals(8, 1, 0, 0, 0.5, 0.5)))
        periods = [totals.Period(m * 60, *provider) for m in minutes for provider in providers]
        totals.add(connection, dict.fromkeys(periods, totals.ProviderTotals(8, 1, 7, 1, 0)))


@contextmanager
def filled(url, folder, rows):
    """Yields the app, and the id of a row in the middle of its log."""
    with SmtpServer() as smtp:
        push, now, log = Push(), time.time(), tables.deliveries
        settings = {"database": url, "channels": {"push": push}, "tenancy": Tenancy(), "categories": CATEGORIES}
        settings |= {"mail_url": smtp.url, "mail_from": "shop@example.com", "sandbox_folder": folder}
        app = configure(**settings)
        app.migrate()
        Customer().notify_now(Note("hello", "mail"))
        app.close()
        app = configure(**settings, sandbox=True)
        fill_queue(app, push)
        with app.store.write() as connection:
            fill_log(connection, rows, now)
            fill_totals(connection, now)
            connection.execute(text("ANALYZE"))
            middle = connection.scalar(select(log.c.id).order_by(log.c.id).offset(rows // 2).limit(1))
        yield app, middle
        app.close()


def paths(app, id):
    """Before the last few paths, this makes every job a retrying one."""
    [failure] = app.failed.list(limit=1)
    yield from (f"/?range={period}" for period in ("1h", "6h", "24h", "7d"))
    logged = ("user400@example.com", "mailto:copy400@example.com", ARCHIVE, "(415) 555-0403", "14155550403", id)
    others = ("Customer:400", "tenant:t0/Customer:400", MEMBER, "two@example.com", "nobody@example.com", "nothing", "")
    filters = ("state=delivered", "channel=sms", "tag=none", "notification=none", f"before={id}")
    for query in (*(f"q={typed}" for typed in (*logged, *others)), *filters):
        yield from (f"/deliveries?{query}", f"/deliveries?{query}&tenant=t0")
    yield from (f"/recipient?key={key}" for key in ("tenant:t0/Customer:400", "nobody:1"))
    for path in ("/jobs?state=waiting", "/jobs?state=delayed", "/jobs?state=running", f"/failed?cause={failure.cause}"):
        yield from (path, f"{path}&tenant=t0")
    for path in ("/failed", "/batches", "/sandbox"):
        yield from (path, f"{path}?tenant=t0")
    [kept] = app.deliveries(channel="mail", limit=1)
    yield from (f"/sandbox/{kept.id}", f"/sandbox/{kept.id}/html", f"/failed/job/{failure.id}")
    yield from (f"/deliveries/{id}", "/schedule", "/metrics", "/health")
    now = time.time()
    history = dump(History(attempts=1, errors=[ErrorNote(now, "451 4.3.0 Try again later")]))
    app.store.transact(lambda c: c.execute(update(tables.jobs).values(due_at=now + 3600, history=history)))
    yield from (f"{path}#retrying" for path in ("/", "/health", "/metrics", "/jobs?state=delayed"))


def ask(client, url):
    answer = client.get(url)
    if not ("/health" in url and answer.status_code == 503):  # no worker is running
        answer.raise_for_status()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    logging.getLogger("notify").setLevel(logging.CRITICAL)  # the failures are made on purpose
    rows, slowest = parser.parse_args().rows, 0
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        urls = {"SQLite": f"sqlite:///{Path(folder) / 'a.db'}", "PostgreSQL": postgres.new_database()}
        for name, url in urls.items():
            with (
                filled(url, f"{folder}/{name}", rows) as (app, id),
                serving(dashboard(authorize=lambda _: True)) as base,
                httpx.Client(trust_env=False, timeout=60) as client,
            ):
                print(f"{name}: {rows:,} log rows of {TENANTS} tenants, {WAITING:,} waiting jobs, {FAILED:,} failed")
                for path in paths(app, id):
                    ms = median_ms(lambda page=base + path: ask(client, page), runs=5)
                    slowest = max(slowest, ms)
                    print(f"  {ms:5.0f} ms  {path}", flush=True)
    raise SystemExit(slowest >= LIMIT_MS)


if __name__ == "__main__":
    main()
