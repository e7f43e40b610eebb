"""Listings show the current jobs and batches, a page of each."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from sqlalchemy import ColumnElement, Connection, or_, select

from notify.errors import NotifyError
from notify.jobs.envelope import UNREADABLE, dump, read_envelope, read_history
from notify.payload.classes import short_name
from notify.queues.base import Partition, QueuedJob
from notify.queues.broker import Broker
from notify.queues.router import QueueRouter
from notify.store import tables
from notify.store.database import Store

State = Literal["waiting", "delayed", "running"]
PAGE = 50
_JOBS_SEARCHED = 20_000
_BROKER_JOBS_SEARCHED = 2000


@dataclass(frozen=True, slots=True)
class ListedJob:
    id: str
    name: str
    partition: Partition
    recipient: str | None
    due_at: float
    attempts: int
    last_error: str | None


@dataclass(slots=True)
class Queued:
    jobs: list[ListedJob] = field(default_factory=list)
    older: str | None = None
    """The search of the store's jobs goes on from this id."""
    unsearched: list[str] = field(default_factory=list)
    """These brokers may hold more: they cannot list their jobs, have too many, or are down."""


def jobs(queue: QueueRouter, state: State, now: float, name: str | None) -> list[ListedJob]:
    """Return the jobs that are first in their partition, of the queue called `name` or of all."""
    found = queue.database.listed(state, now, PAGE, name)
    for client in queue.clients if state != "delayed" else ():
        with suppress(NotifyError):  # the page says that a broker is down
            found += client.listed(name, PAGE, running=state == "running")
    return list(map(_shown, sorted(found, key=lambda job: job.due_at)[:PAGE]))


def queued_for(store: Store, queue: QueueRouter, recipients: Collection[str], id: str | None, before: str) -> Queued:
    """Find these recipients' jobs, and those of the notification `id`. The log has none before its first attempt."""
    table, found = tables.jobs, Queued()
    marks = [f'"recipient":{dump(key)}' for key in recipients]
    wanted: list[ColumnElement[bool]] = [table.c.recipient.in_(list(recipients))]
    wanted += [table.c.id.startswith(id)] if id else []
    newest = select(table.c.id).where(table.c.id < (before or "~")).order_by(table.c.id.desc())
    with store.read() as connection:
        # The last that is searched, if there is one after it.
        edge = connection.scalars(newest.offset(_JOBS_SEARCHED - 1).limit(2)).all()
        found.older = edge[0] if len(edge) == 2 else None
        ids = connection.scalars(newest.where(table.c.id >= (found.older or ""), or_(*wanted)).limit(PAGE + 1)).all()
        if len(ids) > PAGE:
            found.older = ids[PAGE - 1]
        candidates = queue.database.matching(connection, table.c.id.in_(ids[:PAGE]), limit=PAGE)
    for client in queue.clients:
        try:
            held = [client.listed(None, _BROKER_JOBS_SEARCHED, running=running) for running in (False, True)]
        except NotifyError:
            found.unsearched.append(client.broker.name)
            continue
        if type(client.broker).peek is Broker.peek or max(map(len, held)) >= _BROKER_JOBS_SEARCHED:
            found.unsearched.append(client.broker.name)
        if not before:
            candidates += chain(*held)
    for job in {job.id: job for job in candidates}.values():
        is_theirs = any(mark in job.envelope for mark in marks) and _shown(job).recipient in recipients
        if is_theirs or (id and job.id.startswith(id)):
            found.jobs.append(_shown(job))
    return found


def batch_ids(connection: Connection) -> Iterator[str]:
    """Yield the ids of unfinished batches, then of the latest to finish."""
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
    return ListedJob(job.id, name, job.partition, recipient, job.due_at, history.attempts, error)
