"""Cancelling a tag leaves a mark, which stops the jobs that got the tag earlier, since no broker can search its queue.

A job and a mark both have the time of their call by `Clock.exact`, so their order does not depend on any host's clock,
nor on which transaction commits first.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import Connection, Executable, func, select, update

from notify._util.clock import new_id, time_of
from notify.errors import BrokerError, NotifyError
from notify.jobs import keys
from notify.jobs.envelope import Envelope, NewJob, read_envelope
from notify.jobs.runtime import Runtime
from notify.jobs.writes import Write
from notify.store import tables
from notify.store.dialects import Statement, by_primary_key, chunks, is_listed
from notify.store.rows import PRUNE_STEP, delete_listed, insert_rows
from notify.store.tables import cancellations as table
from notify.tenancy import load_tenant

if TYPE_CHECKING:
    from notify.jobs.enqueue import Enqueuer

_DAY = 86400
OUT_OF_SIGHT = 14 * _DAY
"""A job may be in an open transaction, or in a broker that cannot say how old it is, for so long."""


class CancelTag(Write, tag="cancel_tag"):
    """Each call adds a row, so two transactions that cancel one tag never wait for each other."""

    subject: str
    tenant: str | None
    at: float

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        mark = {"id": new_id(self.at), "subject": self.subject, "tenant": self.tenant, "cancelled_at": self.at}
        insert_rows(connection, table, [{**mark, "check_at": _days_later(now, _DAY)}])
        return ()

    def __str__(self) -> str:
        return "cancelling a tag. Call app.cancel(tag=...) again"


def subject_of(tenant: object, tag: str, recipient: str | None) -> str:
    return keys.digest(None if tenant is None else str(tenant), tag, recipient)


def stopped(connection: Connection, envelopes: Sequence[Envelope]) -> list[bool]:
    """Say of each job whether one of its tags was cancelled after its call. Jobs without tags cost no query."""
    return [at is not None for at in stopped_at(connection, envelopes)]


def stopped_at(connection: Connection, envelopes: Sequence[Envelope]) -> list[float | None]:
    """Return when each job was cancelled, if it was."""
    subjects = [_subjects_of(each) if each.policy.tags else () for each in envelopes]
    if not (marks := latest_marks(connection, {subject for own in subjects for subject in own})):
        return [None] * len(envelopes)
    latest = (max((marks.get(subject, 0) for subject in own), default=0) for own in subjects)
    return [
        at if at > (each.policy.tagged_at or each.created_at) else None
        for each, at in zip(envelopes, latest, strict=True)
    ]


def latest_marks(connection: Connection, subjects: Iterable[str]) -> dict[str, float]:
    return {subject: at for chunk in chunks(subjects) for subject, at in _latest.run(connection, ids=chunk)}


def _subjects_of(envelope: Envelope) -> list[str]:
    tenant = load_tenant(envelope.tenant)
    return [subject_of(tenant, tag, who) for tag in envelope.policy.tags for who in {None, envelope.recipient}]


@Statement
def _latest(dialect: str) -> Executable:
    latest = select(table.c.subject, func.max(table.c.cancelled_at))
    return latest.where(is_listed(table.c.subject, dialect)).group_by(table.c.subject)


def free_unique_keys(connection: Connection, jobs: Sequence[NewJob], owners: Mapping[str, str]) -> bool:
    """A cancelled job keeps its unique key until its turn, and must not stop a later one. Say whether any did."""
    wanted = {
        owners[key.name]: (job, key)
        for job in jobs
        for key in job.keys
        if key.lifetime == keys.UNTIL_RELEASED and owners.get(key.name, key.owner) != key.owner
    }
    if not wanted:
        return False
    job, holders = tables.jobs.c, dict[str, Envelope]()
    for ids in chunks(wanted):
        rows = connection.execute(select(job.id, job.envelope, job.leased_until).where(job.id.in_(ids)))
        stored = {row.id: row for row in rows}
        for id in ids:
            with suppress(NotifyError, ValueError):
                if id not in stored:  # it waits in a broker, and is taken to have its duplicate's tags
                    holders[id] = like = read_envelope(wanted[id][0].envelope)
                    like.policy.tagged_at = time_of(id.rpartition("-")[2])
                elif not stored[id].leased_until:
                    holders[id] = read_envelope(stored[id].envelope)
    cancelled = [id for id, is_so in zip(holders, stopped(connection, list(holders.values())), strict=True) if is_so]
    keys.release(connection, [row for id in cancelled for row in keys.held_as(replace(wanted[id][1], owner=id))])
    return bool(cancelled)


def prune(app: Runtime) -> int:
    """Delete the marks than which nothing has been older, in the store or in a broker, for `OUT_OF_SIGHT`."""
    now = app.clock.now()
    due = select(table.c.id, table.c.cancelled_at, table.c.clear_since).where(table.c.check_at <= now)
    if not (marks := app.store.query(lambda connection: connection.execute(due.limit(PRUNE_STEP)).all())):
        return 0
    in_brokers, oldest = _oldest_due_in_brokers(app, now), app.store.query(_oldest_call)
    # The rest of a long call, and a write that was held, have later ids than their call.
    clear = [mark for mark in marks if mark.cancelled_at + _DAY < oldest]
    spent = {m.id for m in clear if m.clear_since and m.clear_since < min(now - OUT_OF_SIGHT, in_brokers)}
    listed = by_primary_key(update(table), table)

    def write(connection: Connection) -> None:
        delete_listed(connection, table, sorted(spent))
        needed = listed.where(table.c.id.in_({mark.id for mark in marks} - {mark.id for mark in clear}))
        connection.execute(needed.values(check_at=_days_later(now, _DAY), clear_since=None))
        waiting = listed.where(table.c.id.in_({mark.id for mark in clear} - spent))
        since = func.coalesce(table.c.clear_since, now)
        connection.execute(waiting.values(check_at=_days_later(now, OUT_OF_SIGHT), clear_since=since))

    app.store.transact(write)
    return len(marks)


def _days_later(now: float, wait: float) -> float:
    """Checks fall on the start of a day, so that many share one search."""
    return ((now + wait) // _DAY + 1) * _DAY


def _oldest_call(connection: Connection) -> float:
    """The ids of jobs start with the time of their call. One statement, since jobs move between these tables."""
    item, groups, parts = tables.digest_items.c.id, tables.groups.c, tables.parts.c
    find = func.strpos if connection.dialect.name == "postgresql" else func.instr
    firsts = [
        select(func.min(tables.jobs.c.id)),
        select(func.min(tables.failed_jobs.c.id)),
        select(func.min(groups.id)).where(groups.finished_at.is_(None)),
        select(func.min(parts.delivery_id)).where(parts.context.contains('"fallback":{')),
        select(func.min(func.substr(item, find(item, "/") + 1))),
    ]
    ids = connection.execute(select(*(each.scalar_subquery() for each in firsts))).one()
    return min(map(time_of, filter(None, ids)), default=float("inf"))


def _oldest_due_in_brokers(app: Runtime, now: float) -> float:
    try:
        stats = [each for client in app.queue.clients for each in client.stats() if each.due]
    except BrokerError:
        return 0.0
    return min((each.oldest_due_at or 0.0 for each in stats), default=now)
