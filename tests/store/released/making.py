"""Writes this version's stores, for SQLite, PostgreSQL and Django: python -m tests.store.released.making.

`0.1.0.sql` is an earlier, smaller store. It names the classes below and those of tests.support, so these keep their
paths and fields.
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from unittest.mock import patch
from uuid import UUID

import notify
from notify import Event, Job, configure, listen, schedule
from tests.store.released.filling import filled
from tests.support.databases import Postgres, require_program

ROOT = Path(__file__).parents[3]
MADE_AT = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
VALUES = {"when": datetime(2026, 5, 4, tzinfo=UTC), "sum": Decimal("1.10"), "id": UUID(int=7), "raw": b"\xff", 3: {"é"}}
ran = []


@dataclass
class Remember(Job):
    value: object

    def handle(self):
        ran.append(self.value)


class Sole(Remember, unique=True):
    pass


@dataclass
class Shipped(Event):
    number: int


@listen(queued=True)
def remember_shipping(event: Shipped):
    ran.append(event.number)


def open_app(path, push):
    import_module("tests.support.forum")  # a worker builds only classes that are imported
    app = configure(database=f"sqlite:///{path}", sandbox=True, channels={"push": push}, secret_key="k" * 32)
    app.clock.advance(MADE_AT - app.clock.now())
    return app


# What differs between versions of pg_dump, or only psql understands: comments, settings and backslash commands.
NOT_PORTABLE = re.compile(
    r"^(--\n-- .*\n--|-- Dumped .*|SET \w+ = .*;|SELECT pg_catalog.set_config.*;|\\(un)?restrict .*)\n+", re.MULTILINE
)


def dump_sqlite(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        return "\n".join(connection.iterdump())


def dump_postgres(url):
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    program = require_program("initdb", "postgresql", *folders).with_name("pg_dump")  # of the server's version
    command = [program, "--inserts", "--no-owner", "--no-privileges", "--encoding=UTF8", url.replace("+psycopg", "")]
    return NOT_PORTABLE.sub("", subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout)


def make(url):
    """Fills the empty database, and returns it as SQL that names no path, port or host of this machine."""
    with patch("socket.gethostname", return_value="host"), filled(url) as addresses:
        dump = dump_sqlite(url) if url.startswith("sqlite") else dump_postgres(url)
    schedule.clear()
    for placeholder, address in addresses.items():
        dump = re.sub(rf"{re.escape(address)}\b", placeholder, dump)
    return without_paths(dump)


def without_paths(dump):
    for folder in (sys.prefix, sys.base_prefix, Path(notify.__file__).parents[1], ROOT):
        dump = dump.replace(f"{folder}/", "")  # in tracebacks
    return dump.strip() + "\n"


def run_django(call, folder, **variables):
    command = [sys.executable, "-c", f"from tests.store.released.django_project import *; {call}"]
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    return subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_django():
    with tempfile.TemporaryDirectory() as folder:
        run_django("fill()", folder)
        return without_paths(dump_sqlite(f"sqlite:///{folder}/store.db"))


def main():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    paths = {kind: Path(__file__).with_name(f"{version}-{kind}.sql") for kind in ("sqlite", "postgres", "django")}
    for path in filter(Path.exists, paths.values()):
        sys.exit(f"{path.name} exists, and a released store is never rewritten. Raise the version first.")
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        dumps = {"sqlite": make(f"sqlite:///{folder}/store.db"), "postgres": make(server.new_database())}
    dumps["django"] = make_django()
    for kind, dump in dumps.items():
        paths[kind].write_text(dump, "utf-8")


if __name__ == "__main__":
    main()
