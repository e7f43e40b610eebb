"""This module holds the stored form of chains and batches. Both are groups: trees whose leaves are jobs."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, Union

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Executable, Select, or_, select, update

from notify._util.clock import new_id
from notify.jobs import keys
from notify.jobs.envelope import Key, NewJob, dump, read_envelope
from notify.store import tables
from notify.store.dialects import Statement, by_primary_key, chunks, has_text, is_listed, starts_with
from notify.store.rows import PRUNE_STEP, delete_listed, delete_rows
from notify.store.tables import groups as table
from notify.tenancy import tenant_text

CANCELLED = "cancelled"
CLEARED = "cleared"
_MARK_SECONDS = 2 * 365 * 86400
CANCELS_NOTE = "notify:cancels"
"""Under this key a job's progress has the paths of the batches that it cancelled, for the settling write to repeat."""
READING_VALID_SECONDS = 0.02
"""A worker trusts a reading of the cancellations for this long, and `Batch.cancel` takes as long to return."""
_LOOK_AGAIN_SECONDS = 86400
Ending = Literal["done", "skipped", "retryable", "failed", "cancelled"]
"""An ending says how a step went. A `retryable` one has failed, but would succeed if its failed jobs did.

A batch does not mind a skipped step, and `allow_failures` forgives a failed or retryable one.
"""


class GroupPlan(Struct, tag="group", omit_defaults=True):
    """A group plan is a chain or batch that has not started."""

    id: str
    is_batch: bool
    steps: list[Union[NewJob, "GroupPlan"]]
    callbacks: dict[str, NewJob] = {}
    allow_failures: bool = False
    name: str | None = None
    options: dict[str, Any] = {}


Step = NewJob | GroupPlan


def size_of(step: Step) -> int:
    return 1 if isinstance(step, NewJob) else sum(map(size_of, step.steps))


class GroupState(Struct, omit_defaults=True):
    """A group's state is what is stored of its progress. The counts are of jobs, however deep they lie."""

    path: list[str]
    """The path lists the group's ancestors, outermost first, and the group itself."""
    total: int
    pending: int
    open_steps: int
    """This counts the group's own steps that have not ended."""
    failed: int = 0
    dropped: int = 0
    allow_failures: bool = False
    caught: bool = False
    cause: str | None = None
    """The cause is the first failure."""
    ending: Ending = "done"
    """This is the worst ending so far, among a batch's own steps, that no retry can change."""
    name: str | None = None
    options: dict[str, Any] = {}
    """The options of a batch's dispatch call apply to the jobs that are added later too."""
    sends: list[str] = []
    """These `send_to_many` calls have filled the batch. Their jobs' ids start with theirs."""
    failures: int = 0
    """This counts the failed jobs that no inner batch allows."""
    awaits_retry: bool = False
    """This is true if the group has ended as retryable. A chain then keeps its later steps."""
    cancelled_by_failure: bool = False
    """This is true if the latest cancellation came from a failure, which a retry lifts, and not from `cancel()`."""
    hastened: bool = False
    """This is true if the cancellation has made delayed jobs due."""
    detached: bool = False
    """This is true if a retry has reopened the group after the chain around it had gone on or ended."""
    spent: list[str] = []
    """These callbacks were already run or passed over when a retry reopened the group."""
    tenant_digest: str | None = None
    """A batch is listed by its tenant. It keeps a digest, so that no forgotten tenant's id stays behind."""

    @property
    def job_prefixes(self) -> tuple[str, ...]:
        """The id of each of its jobs starts with one of these."""
        return tuple(self.sends or self.path[:1])


class Group(Struct):
    """A group is a chain or batch that has started."""

    id: str
    is_batch: bool
    state: GroupState
    cancelled_at: float | None = None
    finished_at: float | None = None


def _listed(dialect: str) -> Select[*tuple[Any, ...]]:
    columns = select(table.c.id, table.c.is_batch, table.c.state, table.c.cancelled_at, table.c.finished_at)
    return by_primary_key(columns, table).where(is_listed(table.c.id, dialect)).order_by(table.c.id)


_read_listed, _lock_listed = Statement(_listed), Statement(lambda dialect: _listed(dialect).with_for_update())


def read(connection: Connection, id: str, *, lock: bool = False) -> Group | None:
    return read_many(connection, [id], lock=lock).get(id)


def read_many(connection: Connection, ids: Collection[str], *, lock: bool) -> dict[str, Group]:
    """Groups are locked in the order of their ids, so that two workers cannot deadlock."""
    return {
        id: Group(id, bool(is_batch), msgspec.json.decode(stored, type=GroupState), *times)
        for chunk in chunks(sorted(ids))
        for id, is_batch, stored, *times in (_lock_listed if lock else _read_listed).run(connection, ids=chunk)
    }


def starting_jobs(step: Step, *, in_chain: bool = False, followed: bool = False) -> Iterator[tuple[NewJob, bool]]:
    """Yield the jobs queued as the step starts, each with whether it would wait for a duplicate, not be left out."""
    if isinstance(step, NewJob):
        yield step, in_chain and followed
        return
    followed = followed or (not step.is_batch and len(step.steps) > 1)
    for child in step.steps if step.is_batch else step.steps[:1]:
        yield from starting_jobs(child, in_chain=not step.is_batch, followed=followed)


def tenant_digest_of(steps: Sequence[Step]) -> str | None:
    """Return the digest of the tenant of one call's steps, which all have the same."""
    first = next((job for step in steps for job, _ in starting_jobs(step)), None)
    tenant = tenant_text(read_envelope(first.envelope).tenant) if first else None
    return None if tenant is None else keys.digest(tenant)


def member_id(root: str) -> str:
    """Make a job's id. It starts with that of the outermost group, so that a group's waiting jobs can be found.

    It goes on with the time, since jobs that are due together are claimed in the order of their ids.
    """
    return f"{root}-{new_id(time.time())}"


def cancel(connection: Connection, path: Sequence[str], now: float) -> None:
    group = read(connection, path[-1], lock=True)
    if group is None or (group.cancelled_at and not group.state.cancelled_by_failure):
        return
    state = group.state
    # A finished batch may still have jobs to retry or, if it is a send's, digests and fallbacks that it does not count.
    if group.finished_at and not (state.sends or state.failed or state.pending):
        return
    state.cancelled_by_failure = False
    connection.execute(update(table).where(table.c.id == group.id).values(cancelled_at=now, state=dump(state)))
    if group.id not in group.state.sends:
        hasten(connection, path, now)
    for send in group.state.sends:
        cancel_send(connection, send, now)


def cancel_send(connection: Connection, id: str, now: float) -> None:
    """Leave a mark that the send's deliveries will find, since no broker can search its queue."""
    keys.acquire(connection, [Key(keys.cancel_mark(id), CANCELLED, _MARK_SECONDS)], now)
    hasten(connection, [id], now)


def hasten(connection: Connection, path: Sequence[str], now: float, ids: Sequence[str] = ()) -> bool:
    """Make a cancelled group's delayed jobs due, or just `ids`, and say whether there were any.

    So they end now, free their keys and let it finish.
    """
    job = tables.jobs.c
    own = job.id.in_(ids) if ids else starts_with(job.id, path[0])
    delayed = by_primary_key(select(job.id), tables.jobs).where(own, job.leased_until == 0, job.due_at > now)
    if len(path) > 1:
        delayed = delayed.where(has_text(job.envelope, f'"groups":{dump(path).removesuffix("]")}'))
    # Workers lock jobs before groups, so waiting for one here could deadlock.
    found = connection.scalars(delayed.with_for_update(skip_locked=True)).all()
    for chunk in chunks(found):
        connection.execute(by_primary_key(update(tables.jobs), tables.jobs).where(job.id.in_(chunk)).values(due_at=now))
    return bool(found)


def cancelled_among(connection: Connection, ids: Collection[str]) -> set[str]:
    return {id for chunk in chunks(ids) for (id,) in _cancelled.run(connection, ids=chunk)}


@Statement
def _cancelled(dialect: str) -> Executable:
    return select(table.c.id).where(table.c.cancelled_at.is_not(None), is_listed(table.c.id, dialect))


def delete_steps(connection: Connection, steps: Iterable[tuple[str, int]]) -> None:
    """Not by a range, with which MySQL also waits for the row after it: perhaps of an uncommitted chain."""
    delete_rows(connection, tables.steps, [{"chain_id": id, "position": position} for id, position in steps])


def prune(connection: Connection, before: float) -> int:
    """Delete finished groups with their kept steps, except those whose job can still be retried."""
    is_old = table.c.finished_at < before
    ids = connection.scalars(select(table.c.id).where(is_old).limit(PRUNE_STEP)).all()
    # Locked, since a retry may be reopening one.
    listed = by_primary_key(select(table.c.id, table.c.is_batch, table.c.state), table).where(
        table.c.id.in_(ids), is_old
    )
    rows = connection.execute(listed.with_for_update(skip_locked=True)).all() if ids else []
    kept = {row.id for row in rows if _has_failed_job(connection, row.state)}
    for id in sorted(kept):
        connection.execute(update(table).where(table.c.id == id).values(finished_at=before + _LOOK_AGAIN_SECONDS))
    of_chains = tables.steps.c.chain_id.in_([row.id for row in rows if not row.is_batch and row.id not in kept])
    delete_steps(connection, map(tuple, connection.execute(select(*tables.steps.primary_key).where(of_chains))))
    delete_listed(connection, table, [row.id for row in rows if row.id not in kept])
    return len(rows)


def _has_failed_job(connection: Connection, stored_state: str) -> bool:
    try:
        state = msgspec.json.decode(stored_state, type=GroupState)
    except msgspec.DecodeError:
        return False
    own = (starts_with(tables.failed_jobs.c.id, prefix) for prefix in state.job_prefixes)
    return state.failed > 0 and connection.scalar(select(tables.failed_jobs.c.id).where(or_(*own)).limit(1)) is not None
