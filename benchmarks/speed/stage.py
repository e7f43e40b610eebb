"""What a whole run shares, and what one trial gets: a folder, a database, a receiver and an environment."""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import redis
from sqlalchemy import NullPool, create_engine, text

from benchmarks.speed import shop
from benchmarks.speed.arrivals import Arrivals
from benchmarks.speed.processes import BenchmarkFailed, running
from tests.support.databases import MariaDB, Postgres, free_port

ROOT = Path(__file__).parents[2]
_PATIENCE = 60


class Stage(ExitStack):
    """Servers start on first use."""

    def __init__(self, scale, profiler=()):
        super().__init__()
        self._scale = scale
        self.profiler = list(profiler)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="notify-bench-")))
        self.backlogs = {}

    def scaled(self, count):
        return max(round(count * self._scale), 5)

    @cached_property
    def postgres(self):
        return self.enter_context(Postgres(durable=True))

    @cached_property
    def mariadb(self):
        return self.enter_context(MariaDB(durable=True))

    @cached_property
    def redis_url(self):
        if not shutil.which("redis-server"):
            raise BenchmarkFailed("redis-server is not installed (on Debian: apt-get install redis-server).")
        port = free_port()
        # Nothing is written to disk, which is Redis at its fastest.
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "no"]
        self.enter_context(running(command, self.folder / "redis.log")).wait_for_port(port)
        return f"redis://127.0.0.1:{port}/0"

    def new_database(self, kind, users, folder):
        if kind != "sqlite":
            return shop.create(getattr(self, kind).new_database(), users)
        original = self.folder / f"{users}-users.db"
        if not original.exists():
            shop.create(f"sqlite:///{original}", users)
        return f"sqlite:///{shutil.copy(original, folder / 'shop.db')}"


class Trial(ExitStack):
    """One measurement of one contestant."""

    def __init__(self, stage):
        super().__init__()
        self.stage = stage
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=stage.folder)))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NOTIFY_")}
        self.environment = {**inherited, "PYTHONPATH": str(ROOT)}
        self.expect(1)

    def expect(self, count):
        path = self.folder / f"{count}.arrivals"
        self.arrivals = Arrivals.expect(path, count)
        self.environment["BENCH_ARRIVALS"] = str(path)

    def new_database(self, kind, users=0):
        self.use_database(self.stage.new_database(kind, users, self.folder))
        if kind == "postgres":
            # Or its autovacuum would run during the next contestant's turn.
            self.callback(self.stage.postgres.drop_database, self.environment["BENCH_DATABASE"])

    def use_database(self, url):
        self.environment["BENCH_DATABASE"] = url

    def use_redis(self):
        self.environment["BENCH_REDIS"] = self.stage.redis_url
        client = self.enter_context(redis.Redis.from_url(self.stage.redis_url))
        client.flushall()
        return client

    def start_sink(self, delay):
        port = free_port()
        self.environment["BENCH_SMTP_PORT"] = str(port)
        self.start([sys.executable, "-m", "benchmarks.speed.sink", str(port), str(delay)], "sink").wait_for_port(port)

    def start(self, command, name="worker"):
        return self.enter_context(running(command, self.folder / f"{name}.log", self.environment))

    def step(self, app, function, *arguments, prefix=()):
        command = [*prefix, sys.executable, "-m", "benchmarks.speed.step", app, function, json.dumps(arguments)]
        self.start(command, function).finish()
        return json.loads((self.folder / "step.json").read_text())

    @contextmanager
    def connection(self):
        url = self.environment["BENCH_DATABASE"]
        with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
            yield connection

    def come_to_rest(self):
        """Filling a queue leaves writes and statistics to catch up on, which are no part of draining it."""
        if self.environment["BENCH_DATABASE"].startswith("postgresql"):
            with self.connection() as connection:
                connection.execute(text("VACUUM ANALYZE"))
                connection.execute(text("CHECKPOINT"))
        os.sync()

    def require_rows(self, table, expected):
        with self.connection() as connection:
            require(connection.scalar(text(f"SELECT count(*) FROM {table}")), expected, f"rows in {table}")

    def wait_for(self, worker, count):
        """Returns how many have arrived, once that is `count` or more."""
        seen, deadline = 0, time.monotonic() + _PATIENCE
        while (arrived := self.arrivals.arrived()) < count:
            worker.require_running()
            if arrived > seen:
                seen, deadline = arrived, time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:
                raise worker.failure(f"Only {arrived:,} of {self.arrivals.expected:,} arrived.")
            time.sleep(0.05)
        return arrived

    def watch(self, worker):
        """Waits until everything has arrived, exactly once."""
        early, cpu = self.wait_for(worker, 1), worker.cpu_seconds()
        later = self.wait_for(worker, self.arrivals.expected) - early
        cpu = worker.cpu_seconds() - cpu
        require(self.arrivals.repeated(), 0, "repeated arrivals")
        figures = {"per_second": self.arrivals.per_second(), "count": self.arrivals.expected}
        # On a busy machine this is steadier than the rate.
        return figures | ({"cpu_us": cpu / later * 1e6} if later else {})


def require(found, expected, what):
    if found != expected:
        raise BenchmarkFailed(f"Expected {expected:,} {what}, but found {found:,}.")
