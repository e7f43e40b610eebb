"""Each tick has one row. Whoever inserts it runs the tick, so no server has to lead."""

import os
import socket
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, select, update

from notify._util.clock import moment
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.scheduler.tasks import Task
from notify.store.dialects import AnyRow, ServerNow, starts_with
from notify.store.rows import delete_listed, delete_some, upsert
from notify.store.tables import ticks as table

State = Literal["queued", "running", "done", "failed", "skipped", "interrupted"]
"""A run is `interrupted` if its scheduler died while it ran."""
_HISTORY = 86400
_FORGET_AFTER = 800 * 86400


@dataclass(frozen=True, slots=True)
class TaskRun:
    """A task run records how one tick of a task went."""

    name: str
    due_at: datetime
    state: State
    reason: str | None = None
    """The reason says why the run failed or was skipped."""
    seconds: float | None = None
    host: str = ""
    output: str = field(default="", repr=False)
    """The output, for hooks, is the end of what a command printed, or a failure's traceback. It is not stored."""


def scope_of(task: Task, label: str | None = None) -> str:
    return keys.digest(label or task.label, socket.gethostname() if task.is_per_server else None)


def id_of(task: Task, tick: int, label: str | None = None) -> str:
    return f"{scope_of(task, label)}:{tick:012d}"


def lock_of(task: Task, label: str | None = None) -> str:
    return f"task:{scope_of(task, label)}"


def known_since(connection: Connection, task: Task, timing: str, now: float, default: float) -> float:
    """Return since when schedulers have known the task with this timing. No tick before that counts as missed."""
    names = [f"task-since:{keys.digest(scope_of(task, label), timing)}" for label in task.labels]
    owners = keys.acquire(connection, [Key(name, repr(default), keys.UNTIL_RELEASED) for name in names], now)
    return min(map(float, owners.values()))


def last_taken(connection: Connection, task: Task, now: float) -> float:
    """Return the last claimed tick, or 0. Ticks past `now` are ignored, since another server's clock may be ahead."""
    latest = select(table.c.due_at).order_by(table.c.id.desc()).limit(1)
    ranges = (table.c.id.between(id_of(task, 0, label), id_of(task, int(now), label)) for label in task.labels)
    return max(connection.scalar(latest.where(own)) or 0.0 for own in ranges)


def exists(connection: Connection, id: str) -> bool:
    return connection.scalar(select(table.c.id).where(table.c.id == id)) is not None


def claim(connection: Connection, task: Task, tick: int, state: State, lease: float = 0.0) -> bool:
    """Claim the tick, under the task's former labels too, so that a scheduler from before a rename cannot take it."""
    owner, now = os.urandom(8).hex(), server_now(connection)
    row = {"due_at": tick, "owner": owner, "host": socket.gethostname(), "started_at": now, "alive_until": now + lease}
    labels = dict(sorted((id_of(task, tick, label), label) for label in task.labels))
    states = {id: state if label == task.label else "skipped" for id, label in labels.items()}
    upsert(connection, table, [{**row, "id": id, "name": labels[id], "state": states[id]} for id in labels], replace=())
    won = connection.scalars(select(table.c.id).where(table.c.id.in_(labels), table.c.owner == owner)).all()
    if len(won) < len(labels):
        delete_listed(connection, table, won)
        return False
    for label in task.labels:
        # Not those that a scheduler which starts now could still take for missed.
        first, oldest = (id_of(task, at, label) for at in (0, max(int(tick - task.grace_seconds - _HISTORY), 0)))
        delete_some(connection, table, table.c.id >= first, table.c.id < oldest, table.c.state != "queued")
    return True


def renew(connection: Connection, id: str, lease: float) -> None:
    connection.execute(update(table).where(table.c.id == id).values(alive_until=ServerNow() + lease))


def end(connection: Connection, id: str, state: State, reason: str | None) -> None:
    connection.execute(update(table).where(table.c.id == id).values(state=state, reason=reason, ended_at=ServerNow()))


def last_run(connection: Connection, task: Task) -> TaskRun | None:
    own = (table.c.name == task.label) if task.is_per_server else starts_with(table.c.id, f"{scope_of(task)}:")
    order = table.c.due_at if task.is_per_server else table.c.id
    row = connection.execute(select(table).where(own).order_by(order.desc()).limit(1)).first()
    return _read(row, server_now(connection)) if row else None


def _read(row: AnyRow, now: float) -> TaskRun:
    state: State = "interrupted" if row.state == "running" and row.alive_until < now else row.state
    seconds = row.ended_at - row.started_at if row.ended_at and state != "skipped" else None
    return TaskRun(row.name, moment(row.due_at), state, row.reason, seconds, row.host)


def server_now(connection: Connection) -> float:
    return connection.execute(select(ServerNow())).scalar_one()


def prune(connection: Connection, now: float) -> int:
    """Delete the ticks of tasks that are gone. A task prunes its own as it runs."""
    return delete_some(connection, table, table.c.due_at < now - _FORGET_AFTER)
