"""Totals count and time attempts by queue and lane, for each minute, each hour, and ever. Charts and metrics read them.

Each process adds its own up in memory and writes them now and then, so a crash loses a moment's totals only.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import NamedTuple

from sqlalchemy import Connection, select

from notify._util.clock import Clock
from notify._util.text import report_outage
from notify.errors import StoreError
from notify.jobs.execution.outcome import Outcome
from notify.notifications.delivery.checks import IN_DIGEST
from notify.store.database import Store
from notify.store.dialects import delete_some, is_listed, upsert
from notify.store.tables import totals as table

EVER, MINUTE, HOUR = 0, 60, 3600
_WRITE_EVERY = 2.0
_MINUTES_KEPT = 2 * 86400


@dataclass(slots=True)
class Totals:
    done: int = 0
    retried: int = 0
    failed: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    run_seconds: float = 0.0
    """Both times are sums over the attempts that ran."""

    @property
    def ran(self) -> int:
        return self.done + self.retried + self.failed

    def add(self, other: "Totals") -> None:
        for name in _COLUMNS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_COLUMNS = [field.name for field in fields(Totals)]


class Period(NamedTuple):
    start: int
    queue: str
    lane: str


class Tally:
    """A tally holds the totals that this process has not yet written."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._lock = threading.Lock()
        self._unwritten: defaultdict[Period, Totals] = defaultdict(Totals)
        self._thread: threading.Thread | None = None

    def note(self, outcomes: Sequence[Outcome]) -> None:
        now = self._clock.now()
        minute, to_wall_clock = int(now) // MINUTE * MINUTE, now - time.monotonic()
        with self._lock:
            partition, totals = None, Totals()
            for outcome in outcomes:
                attempt = outcome.attempt
                state = outcome.state
                if state in ("returned", "released") or outcome.reason == IN_DIGEST:
                    continue
                if attempt.job.partition != partition or attempt.history.lane:
                    partition = attempt.job.partition
                    totals = self._unwritten[Period(minute, partition.queue, attempt.lane)]
                if state == "done":
                    totals.done += 1
                elif state == "skipped":
                    totals.skipped += 1
                    continue
                elif state == "failed":
                    totals.failed += 1
                else:
                    totals.retried += 1
                if attempt.started_at:
                    totals.wait_seconds += max(attempt.started_at + to_wall_clock - attempt.job.due_at, 0.0)
                    totals.run_seconds += outcome.seconds

    def write(self) -> None:
        with self._lock:
            unwritten, self._unwritten = self._unwritten, defaultdict(Totals)
        try:
            if unwritten:
                self._store.write_alone(lambda connection: add(connection, unwritten))
        except StoreError as error:
            report_outage("Totals could not be written", error)
            with self._lock:
                for period, totals in unwritten.items():
                    self._unwritten[period].add(totals)

    def keep_writing(self) -> None:
        """Start a thread that writes the totals, for a process that does nothing but run jobs."""

        def run() -> None:
            while True:
                time.sleep(_WRITE_EVERY)
                self.write()

        if self._thread is None:
            self._thread = threading.Thread(target=run, name="notify-totals", daemon=True)
            self._thread.start()


def add(connection: Connection, by_minute: dict[Period, Totals]) -> None:
    rows: defaultdict[str, Totals] = defaultdict(Totals)
    for (start, queue, lane), totals in by_minute.items():
        for span in (EVER, MINUTE, HOUR):
            rows[f"{_id_prefix(span, span and start // span * span)}:{queue}:{lane}"].add(totals)
    ids = sorted(rows)
    upsert(connection, table, [_row(id, Totals()) for id in ids], replace=())
    stored = select(table).where(is_listed(table.c.id, connection.dialect.name)).order_by(table.c.id).with_for_update()
    for id, *values in connection.execute(stored, {"ids": ids}).all():
        rows[id].add(Totals(*values))
    upsert(connection, table, [_row(id, rows[id]) for id in ids])


def read(connection: Connection, span: int, since: float = 0) -> dict[Period, Totals]:
    found = {}
    for id, *values in connection.execute(
        select(table).where(table.c.id >= _id_prefix(span, since), table.c.id < _id_prefix(span + 1, 0))
    ):
        _, start, queue, lane = id.split(":")
        found[Period(int(start), queue, lane)] = Totals(*values)
    return found


def prune(connection: Connection, before: float, now: float) -> int:
    limits = ((MINUTE, now - _MINUTES_KEPT), (HOUR, before))
    return sum(
        delete_some(connection, table, table.c.id >= _id_prefix(span, 0), table.c.id < _id_prefix(span, at))
        for span, at in limits
    )


def _id_prefix(span: int, start: float) -> str:
    return f"{span:04d}:{max(int(start), 0):011d}"


def _row(id: str, totals: Totals) -> dict[str, object]:
    return {"id": id, **dict(zip(_COLUMNS, astuple(totals), strict=True))}
