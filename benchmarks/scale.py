"""A send to 100,000 users, and an inbox among a million rows: python -m benchmarks.scale [--users N] [--rows N]."""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import create_engine, insert, select

from benchmarks.speed.processes import peak_megabytes
from notify import App, configure, send_to_many
from notify.notifications.inbox import Inbox
from notify.store import tables
from notify.store.dialects import chunks
from tests.support.databases import Postgres
from tests.support.shop import Base, Customer, Note, User
from tests.support.smtp_server import SmtpServer


def send(url):
    """In a process of its own, so that the peak is the send's."""
    configure(database=url)
    started = time.perf_counter()
    queued = send_to_many(select(User), Note("news", "mail", "database")).queued
    seconds = time.perf_counter() - started
    Customer().notify(Note("reset", "mail"))
    return queued, seconds, peak_megabytes()


def bulk_send(url, users):
    engine = create_engine(url)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        for ids in chunks(range(users), 10_000):
            connection.execute(insert(User), [{"email": f"user{id}@example.com"} for id in ids])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        queued, seconds, peak = pool.apply(send, [url])
    print(f"  send_to_many: {queued:,} jobs in {seconds:.1f} s, peak memory {peak:.0f} MB")

    with SmtpServer() as smtp:
        settings = {"NOTIFY_DATABASE": url, "NOTIFY_MAIL_URL": smtp.url, "NOTIFY_MAIL_FROM": "shop@example.com"}
        work = [sys.executable, "-m", "notify", "work", "--app", "tests.support.shop", "--concurrency", "1"]
        subprocess.run([*work, "--max-jobs", "200", "--quiet"], env=settings, check=True, capture_output=True)
    subjects = [mail.parsed["Subject"] for mail in smtp.messages]
    print(f"  a single send made after it arrived as mail number {subjects.index('reset') + 1}")


def inbox(app, rows):
    """One reader owns a tenth of the rows, and has a tenth of those unread."""
    start = datetime.now(UTC)
    for numbers in chunks(range(rows), 10_000):
        items = [
            {
                "recipient": "heavy" if number % 10 == 0 else f"users:{number % 9973}",
                "id": f"{number:026x}",
                "type": "Note",
                "data": '{"text":"hello"}',
                "created_at": start + timedelta(seconds=number),
                "unread": int(number % 100 == 0 or number % 10 == 1),
            }
            for number in numbers
        ]
        with app.store.write() as connection:
            connection.execute(insert(tables.inbox), items)
    middle = f"{rows // 200 * 100:026x}"
    for reader in ("users:77", "heavy"):
        box = Inbox(app, reader)
        calls = {
            "page": box.all,
            "unread page": box.unread,
            "deep page": lambda box=box: box.all(before=middle),
            "unread count": box.unread_count,
            "archived page": lambda box=box: box.all(archived=True),
            "page of an absent type": lambda box=box: box.all(type="Absent"),
            "count of a type": lambda box=box: box.counts(type="Note"),
        }
        times = ", ".join(f"{name} {median_ms(call):.1f} ms" for name, call in calls.items())
        print(f"  inbox of {len(box.all(limit=None)):,} items, {box.unread_count():,} unread: {times}")


def median_ms(call, runs=21):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        for name, url in {
            "SQLite": f"sqlite:///{Path(folder) / 'shop.db'}",
            "PostgreSQL": postgres.new_database(),
        }.items():
            print(name)
            app = App(database=url)
            app.migrate()
            bulk_send(url, sizes.users)
            inbox(app, sizes.rows)
            app.close()


if __name__ == "__main__":
    main()
