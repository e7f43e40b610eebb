"""What one scenario plays on: a database, an SMTP server, workers, and the figures that it finds."""

import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sqlalchemy import create_engine, func, insert, select

from benchmarks.chaos import shop
from benchmarks.chaos.counting_smtp import CountingSmtp
from benchmarks.chaos.findings import Findings
from notify import App, send_to_many
from notify.settings import load
from notify.store import tables
from tests.support.workers import Workers, wait_until


@dataclass(frozen=True)
class Size:
    notifications: int
    workers: int
    faults: int
    concurrency: int
    lease: int
    """For the scenarios that have to wait for one to end."""
    backlog: int
    memory_jobs: int
    crowd_jobs: int
    sender_kills: int
    patience: int
    """Seconds after which a wait is in vain."""


SIZES = {
    "full": Size(
        20_000,
        workers=4,
        faults=50,
        concurrency=16,
        lease=8,
        backlog=10_000,
        memory_jobs=200_000,
        crowd_jobs=100_000,
        sender_kills=132,
        patience=300,
    ),
    "short": Size(
        400,
        workers=2,
        faults=4,
        concurrency=4,
        lease=3,
        backlog=200,
        memory_jobs=4_000,
        crowd_jobs=2000,
        sender_kills=11,
        patience=60,
    ),
}


class Stage(Findings):
    sizes = SIZES
    stop_message = "Stopping"
    quiet_seconds = 0.3
    """For how long nothing must be seen in a broker, since a job may be on its way from one place to another."""

    def __init__(self, folder, postgres, broker, size, random, *, may_mount):
        super().__init__()
        self.broker = broker
        self.folder, self.postgres, self.size, self.random, self.may_mount = folder, postgres, size, random, may_mount
        self.workers = Workers(folder)
        self._users = 0

    @contextmanager
    def open(self, *, sqlite_folder=None, models_url=None, **settings):
        with ExitStack() as stack:
            if self.postgres:
                url = self.postgres.new_database()
                stack.callback(self.postgres.drop_database, url)
            else:
                url = f"sqlite:///{(sqlite_folder or self.folder) / 'shop.db'}"
            self.smtp = stack.enter_context(CountingSmtp())
            settings = {"database": url, "mail_url": self.smtp.url, "mail_from": "shop@example.com", **settings}
            self.workers, queue_url = self._workers_and_queue(settings)
            self.app = App(load({**settings, "queue_url": queue_url}, self.folder, from_environment=False))
            stack.callback(self.app.close)
            stack.enter_context(self.app.activate())
            self.app.migrate()
            if models_url:
                (self.folder / shop.MODELS_URL).write_text(models_url)
            connect_args = {} if self.postgres else {"timeout": 60}
            self.engine = create_engine(models_url or url, pool_pre_ping=True, connect_args=connect_args)
            stack.callback(self.engine.dispose)
            shop.Base.metadata.create_all(self.engine)
            stack.enter_context(self.workers)
            yield

    def _workers_and_queue(self, settings):
        queue_url = self.broker.url() if self.broker else "database"
        return Workers(self.folder, app=shop.__name__, queue_url=queue_url, **settings), queue_url

    def restart_workers(self, command, pid):
        """Returns the pids that are on their way out, once `pid` of `command` has heard."""
        leaving = [worker.pid for worker in self.app.queues.workers()]
        self.app.queues.restart_workers()
        command.wait_for(f"Worker {pid} finishes its jobs and is replaced: a restart")
        return leaving

    def start_worker(self):
        return self.workers.start("--quiet", "--concurrency", self.size.concurrency)

    def start_workers(self, count):
        commands = [self.start_worker() for _ in range(count)]
        self.wait(lambda: len(self.app.queues.workers()) >= count, "the workers to start")
        return commands

    def add_users(self, count):
        ids = range(self._users, self._users + count)
        self._users += count
        with self.engine.begin() as connection:
            connection.execute(insert(shop.User), [{"id": id, "email": address_of(id)} for id in ids])
        return ids

    def notify(self, ids, notification=None):
        users = select(shop.User).where(shop.User.id >= ids.start, shop.User.id < ids.stop)
        send_to_many(users, notification or shop.Receipt(), session=False)

    def wait(self, check, what):
        return wait_until(check, what, self.size.patience)

    def wait_until_empty(self):
        busy_at = time.monotonic()

        def is_empty():
            nonlocal busy_at
            if self.rows(select(tables.jobs.c.id).limit(1)) or any(link.stats() for link in self.app.queue.clients):
                busy_at = time.monotonic()
                return False
            return not self.broker or time.monotonic() - busy_at > self.quiet_seconds

        self.wait(is_empty, "the queue to empty")

    def rows(self, query):
        with self.app.store.read() as connection:
            return connection.execute(query).all()

    def claimed_by(self, pid):
        """By lane, how many jobs that process holds."""
        ids = self.rows(select(tables.workers.c.id).where(tables.workers.c.pid == pid))
        return Counter(job.partition.lane for (id,) in ids for job in self.app.queue.database.held_by(id))

    def inbox_counts(self):
        return dict(self.rows(select(tables.inbox.c.recipient, func.count()).group_by(tables.inbox.c.recipient)))

    def journal(self):
        path = self.folder / "journal"
        return Counter(path.read_text().splitlines() if path.exists() else ())

    def audit(self, ids, *, most_repeats=0):
        """Once the queue is empty: what became of the mail and the inbox item of each of these users."""
        self.wait_until_empty()
        mails = [self.smtp.message_ids.get(address_of(id), []) for id in ids]
        items = self.inbox_counts()
        self.note("notifications", len(ids))
        self.exactly("mails lost", sum(not copies for copies in mails), 0)
        self.exactly("failed", len(self.rows(select(tables.failed_jobs.c.id))), 0)
        self.exactly("inbox items missing or doubled", sum(items.get(f"users:{id}") != 1 for id in ids), 0)
        self.at_most("mails repeated", sum(len(copies) - 1 for copies in mails if copies), most_repeats)
        if most_repeats:
            self.exactly("repeats with a new Message-ID", sum(len(set(copies)) > 1 for copies in mails), 0)


def address_of(id):
    return f"user{id}@example.com"
