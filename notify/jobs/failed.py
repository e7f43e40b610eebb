"""The failed list keeps the jobs that have failed for good, until they are retried or forgotten."""

import builtins
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Text, delete, func, literal, select, update

from notify._util.clock import moment
from notify._util.text import suggestion
from notify.errors import NotFound, NotifyError, PayloadError, UnknownClass, UsageError
from notify.jobs import blobs, held, keys, tombstones
from notify.jobs.batches import resuming
from notify.jobs.batches.tree import Path, Tree
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NO_BODY, UNREADABLE, Envelope, History, Key, NewJob, dump, read_envelope, read_history
from notify.jobs.execution.outcome import Outcome
from notify.jobs.options import checked_value, count
from notify.jobs.runtime import Runtime
from notify.payload.classes import short_name
from notify.queues.base import Partition
from notify.store.dialects import AnyRow, by_primary_key, chunks, has_item, has_text, with_prefixes
from notify.store.rows import PRUNE_STEP, delete_listed, upsert
from notify.store.tables import deliveries, digest_items, results
from notify.store.tables import failed_jobs as table
from notify.tenancy import TenantId, tenant_filter, tenant_text

# Addresses, quoted values, ids and numbers, but not the status codes of HTTP and SMTP.
_PARTICULARS = re.compile(r"[^\s@]{0,100}@\S+|'[^']{0,200}'|\b(?![45]\d\d\b|[45]\.\d+\.\d)(?<!\.)[\w-]*\d[\w-]*")
RETRIED = "retried"
"""This is the log's reason from a retry by hand until the next attempt."""
_ITEM_IDS = select(digest_items.c.id)
_LEFT_TO_NEWER_RELEASE = 3600
_LISTED = select(*(c for c in table.c if c.name != "envelope")).order_by(table.c.failed_at.desc(), table.c.id.desc())
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])


@dataclass(frozen=True, slots=True)
class FailedJob:
    """A failed job is one entry of the failed list."""

    id: str
    name: str
    """The name is the `type` of the job's class, or else the class's own."""
    queue: str
    lane: str
    """The lane is the channel, or `jobs`."""
    recipient: str | None
    error: str
    errors: list[str]
    """The errors are those of every attempt, oldest first."""
    attempts: int
    failed_at: datetime
    traceback: str | None = field(repr=False)
    tags: list[str] = field(default_factory=list)
    cause: str = field(default="", repr=False)
    """The cause is the same for jobs of one class that failed in the same way."""
    tenant: str | None = None


class Filters(TypedDict, total=False):
    queue: str | None
    name: str | None
    """The name is a class's name, path or type."""
    tag: str | None
    tenant: TenantId | None
    cause: str | None
    since: datetime | None
    until: datetime | None


def add(connection: Connection, outcomes: Sequence[Outcome], now: float) -> None:
    rows, are_gone = [], tombstones.are_forgotten(connection, [each.attempt.envelope for each in outcomes])
    for outcome in (each for each, is_gone in zip(outcomes, are_gone, strict=True) if not is_gone):
        job, envelope = outcome.attempt.job, outcome.attempt.envelope
        rows.append(
            {
                "id": job.id,
                "queue": job.partition.queue,
                "lane": outcome.history.lane or job.partition.lane,
                "connection": job.partition.connection,
                "ranking": job.partition.priority,
                "name": envelope.name[-255:],
                "recipient": envelope.recipient,
                "tenant": tenant_text(envelope.tenant),
                "envelope": job.envelope,
                "history": dump(outcome.history),
                "error": outcome.reason,
                "cause": keys.digest(
                    envelope.name, job.partition.lane, _PARTICULARS.sub("", outcome.reason or "")[:300]
                ),
                "traceback": outcome.traceback,
                "failed_at": moment(now),
                "tags": dump(envelope.policy.tags) if envelope.policy.tags else None,
                "erase_at": envelope.policy.expires_at,
            }
        )
    upsert(connection, table, rows)


def erase_expired(connection: Connection, now: float) -> int:
    """Erase the payloads of expired jobs, so that a one-time code does not stay readable in the failed list."""
    is_due = table.c.erase_at <= now
    rows = _locked(connection, connection.scalars(select(table.c.id).where(is_due).limit(PRUNE_STEP)).all(), is_due)
    _abandon_groups(connection, rows)
    for row in rows:
        changes: dict[str, Any] = {"envelope": _without_payload(row.envelope), "erase_at": None}
        try:
            read_envelope(row.envelope)
        except UnknownClass:
            changes["erase_at"] = now + _LEFT_TO_NEWER_RELEASE  # which may keep more of it elsewhere
        except NotifyError:
            pass
        else:  # no group waits for it any more
            changes["history"] = dump(structs.replace(read_history(row.history), retried=True))
        connection.execute(update(table).where(table.c.id == row.id).values(changes))
    return len(rows)


def _without_payload(envelope: str) -> str:
    """Remove the payload by the names of its fields, so that the fields of another format stay as they are."""
    try:
        fields = _fields.decode(envelope)
        if "details" in fields:
            details = _fields.decode(fields["details"])
            details.pop("fallback", None)  # it holds the payload too
            fields["details"] = msgspec.Raw(dump(details))
    except msgspec.DecodeError:
        return "null"
    fields.pop("blobs", None)
    return dump({**fields, "body": NO_BODY})


def _locked(connection: Connection, ids: Sequence[str], *conditions: ColumnElement[bool]) -> Sequence[AnyRow]:
    listed = by_primary_key(select(table), table).where(table.c.id.in_(ids), *conditions).order_by(table.c.id)
    return connection.execute(listed.with_for_update()).all() if ids else []


def _envelope_of(row: AnyRow) -> Envelope | None:
    try:
        return read_envelope(row.envelope)
    except NotifyError:
        return None


def _groups_of(tree: Tree, row: AnyRow) -> Path:
    """Return the chains and batches that have counted this failure."""
    envelope = _envelope_of(row)
    if envelope is None or row.name == UNREADABLE or read_history(row.history).retried:
        return []
    return tree.path(envelope.groups)


def _abandon_groups(connection: Connection, rows: Sequence[AnyRow]) -> None:
    tree = Tree(connection)
    for row in rows:
        resuming.abandon(tree, _groups_of(tree, row))
    tree.save()


def discard(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    """Delete one small step of the matching jobs, with the chain steps that wait for them."""
    ids = connection.scalars(select(table.c.id).where(*conditions).limit(PRUNE_STEP)).all()
    _abandon_groups(connection, _locked(connection, ids, *conditions, has_text(table.c.envelope, '"groups":')))
    return delete_listed(connection, table, ids, *conditions)


def erase_recipient(connection: Connection, recipient: str) -> None:
    connection.execute(delete(table).where(table.c.recipient == recipient))


class FailedJobs:
    """The failed list, `app.failed`, lists, retries and forgets failed jobs."""

    def __init__(self, app: Runtime, enqueuer: Enqueuer) -> None:
        self._app = app
        self._enqueuer = enqueuer

    def list(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> builtins.list[FailedJob]:
        """Return the matching jobs, newest first."""
        limit = None if limit is None else checked_value(count, limit, "limit", "failed.list()")
        query = _LISTED.where(*_conditions(filters))
        return self._app.store.query(lambda connection: [_read(row) for row in connection.execute(query.limit(limit))])

    def count(self, **filters: Unpack[Filters]) -> int:
        query = select(func.count()).select_from(table).where(*_conditions(filters))
        return self._app.store.query(lambda connection: connection.execute(query).scalar_one())

    def groups(self, limit: int, tenant: TenantId | None = None) -> builtins.list[tuple[FailedJob, int]]:
        """Return each cause's latest job and its count, the latest first."""
        at, own = func.max(table.c.failed_at).label("at"), _conditions({"tenant": tenant})
        counted = select(table.c.cause, at, func.count().label("jobs")).where(*own).group_by(table.c.cause)
        causes = counted.order_by(at.desc()).limit(limit).subquery()
        of_cause = table.c.cause == causes.c.cause, table.c.failed_at == causes.c.at
        latest = select(select(func.max(table.c.id)).where(*of_cause, *own).scalar_subquery(), causes.c.jobs)

        def read(connection: Connection) -> builtins.list[tuple[FailedJob, int]]:
            counts = {row[0]: row.jobs for row in connection.execute(latest)}
            return [(_read(row), counts[row.id]) for row in connection.execute(_LISTED.where(table.c.id.in_(counts)))]

        return self._app.store.query(read)

    def get(self, id: str) -> FailedJob:
        return _read(self._row(id))

    def payload(self, id: str) -> Any:
        """Return the stored JSON, or None if it is encrypted, erased or unreadable."""
        envelope = _envelope_of(self._row(id))
        if envelope is None or envelope.policy.encrypted or envelope.kind == held.KIND:
            return None
        body = msgspec.json.decode(envelope.body)
        try:
            for part, ref in blobs.shared_parts(envelope):
                body[part] = msgspec.json.decode(self._app.store.query(partial(blobs.read, id=ref.id)))
        except (PayloadError, msgspec.DecodeError):
            return None
        return body

    def retry(self, id: str) -> None:
        """Queue the job again with fresh tries. Its chain goes on after it."""
        if not self._retry([id]):
            envelope = _envelope_of(self._row(id))
            whys = ["is a unique job and its duplicate is waiting or running"] if envelope and envelope.unique else []
            whys += ["is in a batch that is still being cancelled"] if envelope and envelope.batch else []
            raise UsageError(f"{id} {', or '.join(whys)}; it stays in the failed list. Retry it once that has ended.")

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retry every job that matches, and return how many."""
        query = select(table.c.id).where(*_conditions(filters)).order_by(table.c.id)
        return sum(map(self._retry, chunks(self._app.store.query(lambda connection: connection.scalars(query).all()))))

    def forget(self, id: str) -> None:
        if not self._app.store.transact(lambda c: discard(c, table.c.id == id)):
            raise _not_found(id)

    def flush(self, **filters: Unpack[Filters]) -> int:
        """Forget every job that matches, and return how many."""
        total, conditions = 0, _conditions(filters)
        while deleted := self._app.store.transact(lambda connection: discard(connection, *conditions)):
            total += deleted
        return total

    def _row(self, id: str) -> AnyRow:
        row = self._app.store.query(
            lambda connection: connection.execute(select(table).where(table.c.id == id)).first()
        )
        if row is None:
            raise _not_found(id)
        return row

    def _retry(self, ids: Sequence[str]) -> int:
        def move(connection: Connection) -> int:
            tree, jobs, paths = Tree(connection), [], {}
            for row in _locked(connection, ids):
                path = paths[row.id] = _groups_of(tree, row)
                resumes = resuming.can_resume(path, row.id)
                if not (resumes and resuming.is_being_cancelled(path)):
                    jobs.append(_job_to_retry(row, resumes=resumes))
            queued = self._enqueuer.enqueue(connection, jobs)
            for job in queued:
                path = paths[job.id]
                (resuming.resume if resuming.can_resume(path, job.id) else resuming.abandon)(tree, path)
            tree.save()
            delete_listed(connection, table, [job.id for job in queued])
            _reopen(connection, queued, self._app.clock.now())
            return len(queued)

        return self._app.store.transact(move)


def _reopen(connection: Connection, jobs: Sequence[NewJob], now: float) -> None:
    """The results and the log rows of retried jobs stop saying that they have failed."""
    ids = [job.id for job in jobs]
    connection.execute(by_primary_key(update(results), results).where(results.c.id.in_(ids)).values(finished_at=None))
    digests = (f"{job.id}/" for job in jobs if '"sends_digest":' in job.envelope)  # logged in their items' rows
    ids += [item.partition("/")[2] for (item,) in with_prefixes(connection, _ITEM_IDS, digests)]
    waiting = by_primary_key(update(deliveries), deliveries).values(
        state="retrying", reason=RETRIED, updated_at=moment(now)
    )
    for chunk in chunks(sorted(ids)):
        connection.execute(waiting.where(deliveries.c.id.in_(chunk), deliveries.c.state == "failed"))


def _conditions(filters: Mapping[str, Any]) -> list[ColumnElement[bool]]:
    for given in filters.keys() - Filters.__optional_keys__:
        raise UsageError(f"The failed list has no filter {given!r}. {suggestion(given, Filters.__optional_keys__)}")
    queue, name, tag, since, until = map(filters.get, ("queue", "name", "tag", "since", "until"))
    if not all(text is None or isinstance(text, str) for text in (queue, name, tag)):
        raise UsageError("queue, name and tag take a string, such as name='BuildReport'.")
    if not all(at is None or (isinstance(at, datetime) and at.utcoffset() is not None) for at in (since, until)):
        raise UsageError("since and until need a time zone; use an aware datetime, such as datetime.now(UTC).")
    conditions = []
    if queue is not None:
        conditions.append(table.c.queue == queue)
    if name is not None:
        # Not LIKE, which ignores case on SQLite: these filters also choose what is deleted.
        path, ending = literal(".") + func.replace(table.c.name, ":", ".", type_=Text), "." + name.replace(":", ".")
        untyped = ~has_text(path, "#") & _ends_with(path, ending)
        conditions.append(untyped | has_text(path, f"{ending}#") | _ends_with(path, f"#{name}"))
    if filters.get("tenant") is not None:
        conditions.append(table.c.tenant == tenant_filter(filters["tenant"]))
    if tag is not None:
        conditions.append(has_item(table.c.tags, tag))
    if filters.get("cause") is not None:
        conditions.append(table.c.cause == filters["cause"])
    if since is not None:
        conditions.append(table.c.failed_at >= since)
    if until is not None:
        conditions.append(table.c.failed_at <= until)
    return conditions


def _ends_with(text: ColumnElement[str], ending: str) -> ColumnElement[bool]:
    return func.substr(text, func.char_length(text) - len(ending) + 1) == ending


def _job_to_retry(row: AnyRow, *, resumes: bool) -> NewJob:
    """Rebuild a failed job for its retry. `resumes` says that its chains and batches count it again."""
    old, envelope = read_history(row.history), _envelope_of(row)
    # The progress stays, so that what had already gone out does not go again.
    history = History(errors=old.errors, progress=old.progress, cause=old.cause)
    # A worker that could not read the job could not tell its batch either.
    history.retried = not resumes and (old.retried or row.name != UNREADABLE)
    partition = Partition(row.queue, row.lane, row.ranking, row.connection)
    # Its earlier hops through a broker have used up their dedup ids.
    job = NewJob(row.id, partition, row.envelope, history=dump(history), hop=time.time_ns() // 1000)
    if envelope is not None and envelope.unique:
        job.keys = [Key(envelope.unique, row.id, keys.UNTIL_RELEASED, envelope.unique_aliases)]
    if envelope is not None and resumes and (policy := envelope.policy).retry_by is not None:
        policy.retry_for, policy.retry_by = max(policy.retry_by - envelope.created_at, 60), None
        job.envelope = dump(envelope)
    return job


def _read(row: AnyRow) -> FailedJob:
    history = read_history(row.history)
    return FailedJob(
        id=row.id,
        name=short_name(row.name),
        queue=row.queue,
        lane=row.lane,
        recipient=row.recipient,
        error=row.error,
        errors=[note.message for note in history.errors],
        attempts=history.attempts,
        failed_at=row.failed_at,
        traceback=row.traceback,
        cause=row.cause,
        tenant=row.tenant,
        tags=msgspec.json.decode(row.tags or "[]"),
    )


def _not_found(id: str) -> NotFound:
    return NotFound(f"No failed job has the id {id!r}. `notify failed list` shows the ids.")
