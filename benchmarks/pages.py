"""Every dashboard page with a million log rows: python -m benchmarks.pages [--rows N]."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import httpx
from sqlalchemy import insert, select, text

from benchmarks.scale import median_ms
from notify import Fail, batch, configure, send_to_many
from notify._util.clock import moment, new_id
from notify.monitoring import totals
from notify.store import tables
from notify.store.dialects import chunks
from notify.web import dashboard
from tests.support.databases import Postgres
from tests.support.shop import Customer, Note, Push
from tests.support.web import serving
from tests.worker.site import Step

DAYS, WAITING, FAILED = 7, 100_000, 10_000
LIMIT_MS = 300
CHANNELS = ("mail", "database", "slack", "sms")


def fill(app, push, rows):
    """A real row is the pattern for the log's. Returns the id of one in the middle."""
    push.script += [Fail(f"The device {n} is gone.") for n in range(FAILED)]
    send_to_many(map(Customer, range(FAILED)), Note())
    Customer().notify(Note("hello", "mail"))
    app.drain()
    send_to_many(map(Customer, range(WAITING)), Note())
    for n in range(50):
        batch([Step()] * 20, name=f"Import {n}").dispatch()
    now, log = time.time(), tables.deliveries
    with app.store.write() as connection:
        pattern = connection.execute(select(log).where(log.c.channel == "mail")).one()._asdict()
        for numbers in chunks(range(rows), 10_000):
            made = []
            for n in numbers:
                at, who, channel = now - DAYS * 86400 * (1 - n / rows), n % 50_021, CHANNELS[n % 4]
                route = f"user{who}@example.com" if channel == "mail" else None
                own = {"id": f"{new_id(at)}.{channel}", "channel": channel, "recipient": f"users:{who}"}
                made.append(pattern | own | {"route": route, "address": route, "updated_at": moment(at)})
            connection.execute(insert(log), made)
        for minutes in chunks(range(int(now) // 60 - DAYS * 1440, int(now) // 60), 60):
            periods = [
                totals.Period(m * 60, q, c) for m in minutes for q in ("high", "default", "low") for c in CHANNELS
            ]
            totals.add(connection, dict.fromkeys(periods, totals.Totals(8, 1, 0, 0, 0.5, 0.5)))
        connection.execute(text("ANALYZE"))
        return connection.scalar(select(log.c.id).order_by(log.c.id).offset(rows // 2).limit(1))


def paths(app, id):
    [failure] = app.failed.list(limit=1)
    yield from (f"/?range={period}" for period in ("1h", "6h", "24h", "7d"))
    searches = ("", "q=user400@example.com", "q=users:400", f"q={id}", "q=nobody@example.com", "q=nothing")
    filters = ("state=delivered", "channel=sms", "tag=none", "notification=none", f"before={id}")
    yield from (f"/deliveries?{query}" for query in (*searches, *filters))
    yield from (f"/deliveries/{id}", "/jobs", "/jobs?state=delayed", "/jobs?state=running", "/failed")
    yield from (f"/failed?cause={failure.cause}", f"/failed/job/{failure.id}", "/batches", "/schedule", "/sandbox")
    yield "/metrics"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    logging.getLogger("notify").setLevel(logging.CRITICAL)  # the failures are made on purpose
    rows, slowest = parser.parse_args().rows, 0
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        for name, url in {
            "SQLite": f"sqlite:///{Path(folder) / 'a.db'}",
            "PostgreSQL": postgres.new_database(),
        }.items():
            push = Push()
            app = configure(database=url, sandbox=True, sandbox_folder=f"{folder}/{name}", channels={"push": push})
            app.migrate()
            id = fill(app, push, rows)
            print(f"{name}: {rows:,} log rows, {WAITING:,} waiting jobs and {FAILED:,} failed ones")
            with serving(dashboard(authorize=lambda _: True)) as base, httpx.Client(trust_env=False) as client:
                for path in paths(app, id):
                    ms = median_ms(lambda page=base + path: client.get(page).raise_for_status(), runs=5)
                    slowest = max(slowest, ms)
                    print(f"  {ms:5.0f} ms  {path}", flush=True)
            app.close()
    raise SystemExit(slowest >= LIMIT_MS)


if __name__ == "__main__":
    main()
