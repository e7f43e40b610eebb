"""Maintenance is a worker's other work: pruning rows, collecting garbage, and limiting idle transactions."""

import ctypes
import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from sqlalchemy import Connection, event

from notify._util.aio import off_loop
from notify.errors import StoreError
from notify.store.database import Store

log = logging.getLogger("notify")
MaintenanceTask = Callable[[], int]
"""A task does one small step, and returns how many rows it dealt with."""

_EVERY = 60.0
_PAUSE = 0.05


class Maintenance:
    def __init__(self, tasks: Sequence[MaintenanceTask], now: Callable[[], float] = time.time) -> None:
        self._tasks = tasks
        self._now = now
        self._first = 0
        self._next_step_at = 0.0

    def step(self) -> bool:
        """Run one step of each task, and return whether there may be more to do."""
        rows = refusals = 0
        for place in (*range(self._first, len(self._tasks)), *range(self._first)):
            try:
                rows += self._tasks[place]()
            except (StoreError, OSError) as error:
                log.warning("Old rows could not be pruned, and it will be tried again: %s", error)
                refusals += 1
            except Exception:
                log.exception("Old rows could not be pruned, and it will be tried again.")
            if refusals == 2:
                # It looks like an outage, which each task would wait out. The next step starts with the others.
                self._first = place + 1
                return False
        self._first = 0
        return rows > 0

    def step_now_and_then(self) -> None:
        """Run a step if one is due. It serves a process that runs its own jobs, where there may be no worker at all."""
        if self._now() >= self._next_step_at and not off_loop(self.step):
            self.put_off()

    def put_off(self) -> None:
        """Nothing is left to prune, as in a new store, so the next step can wait."""
        self._next_step_at = self._now() + _EVERY

    def start(self) -> None:
        threading.Thread(target=self._run, name="notify-maintenance", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_PAUSE if self.step() else _EVERY)


_THRESHOLD = 100_000
_COLLECT_EVERY = 1.0
_TURNS_TO_FULL = 60


def collect_by_the_clock() -> None:
    gc.collect()
    gc.freeze()  # the imported modules
    gc.set_threshold(_THRESHOLD, 1, 10)
    threading.Thread(target=_collect, name="notify-garbage", daemon=True).start()


def _collect() -> None:
    # glibc gives freed memory back only from the top of its heap, unless it is asked.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    for turn in count(1):
        time.sleep(_COLLECT_EVERY)
        gc.collect(1 if turn % _TURNS_TO_FULL else 2)
        if trim is not None:
            trim(0)


_SHORTEST = 5


def limit_idle_transactions(store: Store, lease: float) -> None:
    """Have the server end a transaction of this process that has been silent for a lease."""
    seconds = max(math.ceil(lease), _SHORTEST)
    # LOCAL, since behind PgBouncer the session is someone else's next.
    limit = f"SET LOCAL idle_in_transaction_session_timeout = {seconds * 1000}"
    begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {limit}".encode()

    def for_transaction(connection: Connection) -> None:
        own: Any = connection.connection.driver_connection
        # psycopg would spend a round trip on its own BEGIN. If this fails, the usual way raises the error.
        if not getattr(own, "autocommit", False) and not (hasattr(own, "pgconn") and _succeeds(own.pgconn, begin)):
            connection.exec_driver_sql(limit)

    def for_session(connection: Any, _record: object) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"SET SESSION wait_timeout = {seconds}")

    if store.url.get_backend_name() == "postgresql":
        event.listen(store.engine, "begin", for_transaction)
        event.listen(store.engine, "do_executemany", _one_by_one)
    elif not store.is_sqlite:
        store.engine.dispose()  # of connections that the user's module has opened
        event.listen(store.engine, "connect", for_session)


def _succeeds(libpq: Any, command: bytes) -> bool:
    from psycopg import OperationalError, pq

    try:
        return bool(libpq.exec_(command).status == pq.ExecStatus.COMMAND_OK)
    except OperationalError:
        return False


def _one_by_one(cursor: Any, statement: str, rows: Any, _context: object) -> bool:
    """psycopg would send them as a pipeline, and PostgreSQL does not count silence in the middle of one as idle."""
    for row in rows:
        cursor.execute(statement, row)
    return True
