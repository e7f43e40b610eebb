"""Controls are operators' commands to all workers, kept in the store beside the list of live workers."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, delete, insert, select, update

from notify.jobs.keys import digest
from notify.store.dialects import ServerNow, Statement
from notify.store.rows import delete_some, upsert
from notify.store.tables import controls, workers
from notify.worker.options import WorkerOptions

_RESTART = "restart"
_LAPSED = "lapsed"
_PAUSED = "paused:"


@dataclass(frozen=True, slots=True)
class Controls:
    restart: str | None = None
    """The time at which `notify restart` was last run, by the database's clock."""
    paused: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class LiveWorker:
    id: str
    host: str
    pid: int
    queues: list[str]
    """The queues that it serves. An empty list means all."""
    started_at: datetime
    pool: str | None = None
    connection: str | None = None
    """The connection that it serves. None means all."""

    def serves(self, queue: str) -> bool:
        return not self.queues or queue in self.queues


_ALL = Statement(lambda _: select(controls.c.name, controls.c.value))


def read(connection: Connection) -> Controls:
    values = dict(_ALL.run(connection))
    paused = frozenset(name.removeprefix(_PAUSED) for name in values if name.startswith(_PAUSED))
    return Controls(values.get(_RESTART), paused)


def ask_restart(connection: Connection) -> None:
    upsert(connection, controls, [{"name": _RESTART, "value": repr(_now(connection))}])


def restart_before(connection: Connection, age: float) -> str | None:
    """The restart that a process of this age has obeyed. One asked for while it loaded its code does not count."""
    restart, now = read(connection).restart, _now(connection)
    return None if restart and now - age < float(restart) <= now else restart


def _now(connection: Connection) -> float:
    return connection.execute(select(ServerNow())).scalar_one()


def note_lapsed(connection: Connection, ids: Sequence[str]) -> float:
    """Return how many seconds ago some worker first saw that these very jobs had lapsed."""
    noted = connection.scalar(select(controls.c.value).where(controls.c.name == _LAPSED))
    if not ids:
        if noted:
            connection.execute(delete(controls).where(controls.c.name == _LAPSED))
        return 0.0
    which, now = digest(*sorted(ids)), _now(connection)
    if noted and noted.startswith(which):
        return now - float(noted.removeprefix(which))
    upsert(connection, controls, [{"name": _LAPSED, "value": f"{which} {now}"}])
    return 0.0


def pause(connection: Connection, queue: str) -> None:
    upsert(connection, controls, [{"name": _PAUSED + queue, "value": "yes"}])


def resume(connection: Connection, queue: str) -> bool:
    return bool(connection.execute(delete(controls).where(controls.c.name == _PAUSED + queue)).rowcount)


def announce(connection: Connection, id: str, options: WorkerOptions, lease: float) -> None:
    if not connection.execute(
        update(workers).where(workers.c.id == id).values(alive_until=ServerNow() + lease)
    ).rowcount:
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "queues": ",".join(options.queues)}
        facts |= {"pool": options.pool, "connection": options.connection}
        connection.execute(
            insert(workers).values(id=id, started_at=datetime.now(UTC), alive_until=ServerNow() + lease, **facts)
        )


def withdraw(connection: Connection, id: str) -> None:
    connection.execute(delete(workers).where(workers.c.id == id))


def live_workers(connection: Connection) -> list[LiveWorker]:
    rows = connection.execute(select(workers).where(workers.c.alive_until > ServerNow()).order_by(workers.c.started_at))
    return [
        LiveWorker(r.id, r.host, r.pid, r.queues.split(",") if r.queues else [], r.started_at, r.pool, r.connection)
        for r in rows
    ]


def prune_workers(connection: Connection) -> int:
    return delete_some(connection, workers, workers.c.alive_until < ServerNow() - 3600)
