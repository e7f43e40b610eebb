"""The jobs and batches that there are just now, a page of each."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, or_, select

from notify.errors import NotifyError
from notify.jobs.envelope import UNREADABLE, dump, read_envelope, read_history
from notify.jobs.payload.classes import short_name
from notify.queues.connections import Connections
from notify.queues.driver import Line, QueuedJob
from notify.store import tables

State = Literal["waiting", "delayed", "running"]
PAGE = 50
_JOBS_SEARCHED = 20_000


@dataclass(frozen=True, slots=True)
class ListedJob:
    id: str
    name: str
    line: Line
    recipient: str | None
    due_at: float
    attempts: int
    last_error: str | None


def jobs(queue: Connections, state: State, now: float, name: str | None) -> list[ListedJob]:
    """Those that are first in line, of the queue called `name` or of all."""
    found = queue.sql.listed(state, now, PAGE, name)
    for link in queue.links if state != "delayed" else ():
        with suppress(NotifyError):  # the page says that a broker is down
            found += link.listed(name, PAGE, running=state == "running")
    return list(map(_shown, sorted(found, key=lambda job: job.due_at)[:PAGE]))


def queued_for(connection: Connection, queue: Connections, recipients: Collection[str]) -> list[ListedJob]:
    """Among the newest jobs in the store. A delivery is in the log only from its first attempt on."""
    table = tables.jobs
    oldest = connection.scalar(select(table.c.id).order_by(table.c.id.desc()).offset(_JOBS_SEARCHED).limit(1)) or ""
    theirs = [table.c.envelope.contains(f'"recipient":{dump(key)}', autoescape=True) for key in recipients]
    found = queue.sql.matching(connection, table.c.id > oldest, or_(*theirs), limit=PAGE) if theirs else []
    return [job for job in map(_shown, found) if job.recipient in recipients]


def batch_ids(connection: Connection) -> Iterator[str]:
    """The unfinished, then the latest to finish."""
    group = tables.groups.c
    batches = select(group.id).where(group.is_batch == 1).limit(PAGE // 2)
    yield from connection.scalars(batches.where(group.finished_at.is_(None)).order_by(group.id.desc())).all()
    yield from connection.scalars(
        batches.where(group.finished_at.is_not(None)).order_by(group.finished_at.desc())
    ).all()


def _shown(job: QueuedJob) -> ListedJob:
    history, name, recipient = read_history(job.history), UNREADABLE, None
    with suppress(NotifyError):
        envelope = read_envelope(job.envelope)
        name, recipient = short_name(envelope.name), envelope.recipient
    error = history.errors[-1].message if history.errors else None
    return ListedJob(job.id, name, job.line, recipient, job.due_at, history.attempts, error)
