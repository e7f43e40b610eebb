"""The enqueuer puts jobs in the queue if and only if the caller's transaction commits."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Connection

from notify._util.aio import can_await, off_loop
from notify._util.timezones import LocalTime
from notify.errors import NotifyError, StoreError, UsageError
from notify.jobs import cancelling, keys
from notify.jobs.blobs import Blob, check_fit_one_row, pieces_of
from notify.jobs.blobs import add as add_blobs
from notify.jobs.deferred import after_response, keys_awaiting_response
from notify.jobs.envelope import WITH_BLOBS, WITH_TENANT, Envelope, Key, NewJob, Policy, dump, has_blobs, policy_of
from notify.jobs.execution import tracing
from notify.jobs.held import HeldJobs
from notify.jobs.options import Delay
from notify.jobs.runtime import Runtime
from notify.jobs.writes import Enqueue, Write
from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback, Transaction
from notify.payload.classes import short_name
from notify.payload.codec import MAX_BYTES, too_large
from notify.queues.base import BULK, DEFAULT, SINGLE, Partition
from notify.queues.turns import Placing
from notify.tenancy import dump_tenant

log = logging.getLogger("notify")


class JobTemplate(msgspec.Struct):
    """A template holds what follows from a job's options, so that the jobs of one call work it out once."""

    policy: Policy
    partition: Partition
    connection: str
    trace: dict[str, str]
    wait: float = 0.0
    not_before: float = 0.0


class Enqueuer:
    refusal: ClassVar[str | None] = None
    """The refusal says why nothing may be sent just now."""
    _placing: Placing | None = None

    def __init__(self, app: Runtime) -> None:
        self._app = app
        self.held = HeldJobs(app, self)
        self._placing = Placing() if app.tenants.tenancy else None

    def template(
        self,
        lane: str,
        options: Mapping[str, Any],
        now: float,
        delays: Sequence[Delay],
        priority: int = SINGLE,
        zone: ZoneInfo | None = None,
    ) -> JobTemplate:
        name = options.get("connection", DEFAULT)
        connection = self._app.driver_of(name)
        if connection != "database" and self._app.user_loop.is_current and not can_await():
            raise UsageError(f"On the {connection} connection, an async job must await adispatch() or anotify().")
        # What a job that runs here leaves for later, such as a retry, goes where the workers are.
        partition = Partition(
            options.get("queue", "default"), lane, priority, name if connection == "database" else DEFAULT
        )
        if broker := self._app.queue.broker_of(partition.connection):
            broker.check_line(partition)
        template = JobTemplate(policy_of(options, now), partition, connection, tracing.current_trace())
        for delay in delays:
            if isinstance(delay, datetime):
                template.not_before = max(template.not_before, delay.timestamp())
            elif isinstance(delay, LocalTime):
                after = max(now, template.not_before) + template.wait
                template.not_before, template.wait = delay.next_after(after, zone or self._app.timezone), 0.0
            elif delay:
                template.wait += delay
        return template

    def new_job(
        self, id: str, envelope: Envelope, template: JobTemplate, keys: list[Key], overflow: bytes = b""
    ) -> NewJob:
        if len(envelope.body) > MAX_BYTES:
            raise too_large(short_name(envelope.name))
        if envelope.policy.encrypted:
            envelope.body = self._encrypted(envelope.body)
        pieces = self._pieces(id, overflow, encrypted=envelope.policy.encrypted) if overflow else None
        if pieces:
            envelope.v = WITH_BLOBS
            envelope.blobs = (envelope.blobs or {}) | {name: blob.ref for name, blob in pieces.items()}
        envelope.trace = template.trace
        if (tenant := self._app.tenants.current()) is not None:
            envelope.v, envelope.tenant = max(envelope.v, WITH_TENANT), dump_tenant(tenant)
        timing = template.wait, template.not_before, envelope.policy.expires_at
        partition = template.partition
        if self._placing and partition.priority == BULK:
            partition = self._placing.partition_for(tenant, partition)
        job = NewJob(id, partition, dump(envelope), *timing, keys, template.connection)
        if pieces:
            job.blobs += pieces.values()
        return job

    def new_blob(self, id: str, part: msgspec.Raw, *, encrypted: bool) -> Blob:
        return Blob(id, bytes(self._encrypted(part) if encrypted else part).decode())

    def _pieces(self, id: str, overflow: bytes, *, encrypted: bool) -> dict[str, Blob]:
        return pieces_of(id, overflow, self._app.cipher if encrypted else None)

    def _encrypted(self, body: msgspec.Raw) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self._app.cipher.encrypt(bytes(body))))

    def submit(
        self, jobs: Sequence[NewJob], transaction: Transaction | None, label: str, blobs: Sequence[Blob] = ()
    ) -> int:
        """Queue `jobs` with the blobs that they name, and return how many were not duplicates."""
        deferred = [job for job in jobs if job.connection == "deferred"]
        stored = [job for job in jobs if job.connection != "deferred"] if deferred else jobs
        queued = self._submit_stored(stored, transaction, label, blobs) if stored else 0
        if deferred:
            queued += self.count_free(deferred, transaction, deferred=True)
            self.defer(Enqueue(jobs=deferred, blobs=blobs), transaction, label)
        return queued

    def _submit_stored(
        self, jobs: Sequence[NewJob], transaction: Transaction | None, label: str, blobs: Sequence[Blob]
    ) -> int:
        now = self._app.clock.now()
        if transaction is None and all(self._needs_no_store(job, now) for job in jobs):
            self.refuse_if_closed()
            self._app.store.refuse_if_caller_holds_lock()
            off_loop(self._app.queue.push_direct, [job.queued(now) for job in jobs])
            return len(jobs)
        if transaction is not None and (waiting := transaction.waiting_keys):
            # Or a row of the transaction would take the key from an earlier send that is still held.
            jobs = [job for job in jobs if not any(key.name in waiting for key in job.keys)]
        queued = self.follow(Enqueue(jobs=jobs, blobs=blobs), transaction, label) if jobs else ()
        return self.count_free(jobs, transaction) if queued is None else len(queued)

    def _needs_no_store(self, job: NewJob, now: float) -> bool:
        has_broker = self._app.queue.broker_of(job.partition.connection) is not None
        is_whole = not (job.keys or job.partition.is_own or has_blobs(job.envelope))
        return has_broker and job.connection == "database" and is_whole and job.due_at(now) <= now

    def count_free(self, jobs: Sequence[NewJob], transaction: Transaction | None, *, deferred: bool = False) -> int:
        """Count how many of the jobs whose write is postponed will get their keys, as far as can be told now."""
        names = [name for job in jobs for key in job.keys for name in (key.name, *key.aliases)]
        if not names:
            return len(jobs)
        held, waiting = self._holders(names), _waiting_keys(transaction, deferred)
        taken, count = dict[str, str](), 0
        for job in jobs:
            if any(alias in held for key in job.keys for alias in key.aliases):
                continue
            if not any(k.name in held or k.name in waiting or taken.get(k.name, k.owner) != k.owner for k in job.keys):
                taken.update((key.name, key.owner) for key in job.keys)
                count += 1
        _note(waiting, taken, transaction)
        return count

    def likely_owner(self, key: Key, transaction: Transaction | None, *, deferred: bool = False) -> str:
        """Predict who will have a key whose write is postponed, as far as can be told now."""
        waiting = _waiting_keys(transaction, deferred)
        if owner := waiting.get(key.name) or next(iter(self._holders([key.name, *key.aliases]).values()), None):
            return owner
        _note(waiting, {key.name: key.owner}, transaction)
        return key.owner

    def _holders(self, names: Sequence[str]) -> dict[str, str]:
        try:
            return self._app.store.query(lambda connection: keys.holders(connection, names, self._app.clock.now()))
        except StoreError:
            return {}  # the postponed write decides, and is retried

    def follow(self, write: Write, transaction: Transaction | None, label: str | None) -> Sequence[NewJob] | None:
        """Make `write` if and only if `transaction` commits. Returns None if it is held until then."""

        def apply(connection: Connection) -> Sequence[NewJob]:
            return write.apply(connection, self, self._app.clock.now())

        if transaction is None:
            return self.write_now(apply)
        self.refuse_if_closed()
        if (connection := transaction.connection_to(self._app.store)) is None:
            check_fit_one_row(self._app.store, write.all_jobs())
            self.held.add(write, transaction, label)
            return None
        queued = self._app.store.inside(connection, apply)
        self._after_commit(queued, transaction, label)
        return queued

    def record(self, write: Write, transaction: Transaction | None, label: str | None = None) -> None:
        """Make a write as `follow` does, but never let it fail the user's own flush or commit."""
        store, queued = self._app.store, list[NewJob]()

        def apply(connection: Connection) -> None:
            queued[:] = write.apply(connection, self, self._app.clock.now())

        if transaction is None:
            try:
                store.transact(apply)
            except NotifyError:
                self.held.write_late(write, label)
        elif (connection := transaction.connection_to(store)) is None or not store.try_inside(connection, apply):
            self.held.add(write, transaction, label, raises=False)
        elif queued:
            self._after_commit(queued, transaction, label)

    def _after_commit(self, queued: Sequence[NewJob], transaction: Transaction, label: str | None) -> None:
        inline = [job for job in queued if job.connection != "database"]
        transaction.hold(
            CommitCallback(label if queued else None, (lambda: self.run_inline(inline)) if inline else None)
        )

    def write_now(self, write: Callable[[Connection], Sequence[NewJob]]) -> Sequence[NewJob]:
        """Run `write`, which returns the jobs that it has queued, in a transaction of its own."""
        self.refuse_if_closed()
        self._app.store.refuse_if_caller_holds_lock()
        queued = off_loop(self._app.store.write_alone, write)
        self.run_inline(queued)
        return queued

    def defer(self, write: Write, transaction: Transaction | None, label: str) -> None:
        """Make `write` once the transaction has committed and the response has gone."""
        self.refuse_if_closed()
        hold = CommitCallback(label, lambda: after_response(lambda: self.held.write_late(write, label)))
        if transaction is None:
            callbacks.commit([hold])
        elif transaction.tentative_until is None:
            transaction.hold(hold)
        elif keys_awaiting_response() is None:
            self.held.add(write, transaction, label)
        else:
            transaction.hold(hold)
            after_response(lambda: callbacks.stop_waiting([hold]))

    def enqueue(self, connection: Connection, jobs: Sequence[NewJob], *, reserve: bool = True) -> list[NewJob]:
        """Write the jobs that get their keys. `reserve` keeps workers off those that this process is about to run."""
        now = self._app.clock.now()
        if wanted := [key for job in jobs for key in job.keys]:
            acquire = partial(keys.acquire, connection, wanted, now, lambda n: self._still_held(connection, n, now))
            owners = acquire()
            if cancelling.free_unique_keys(connection, jobs, owners):
                owners = acquire()
            won = [job for job in jobs if all(owners.get(key.name) == key.owner for key in job.keys)]
            needed = {row for job in won for key in job.keys for row in keys.held_as(key)}
            taken = {row for key in wanted if owners.get(key.name) == key.owner for row in keys.held_as(key)}
            keys.release(connection, taken - needed)
            jobs = won
        rows = []
        for job in jobs:
            due_at = job.due_at(now)
            if due_at > now:
                job.connection = "database"  # whatever has to wait needs a worker
            elif reserve and job.connection != "database":
                due_at += self._app.lease
            rows.append(job.queued(due_at))
            if job.blobs:
                add_blobs(connection, job.blobs, now)
        self._app.queue.database.push(connection, rows)
        return list(jobs)

    def _still_held(self, connection: Connection, names: list[str], now: float) -> set[str]:
        """The user's transaction may read a snapshot from before a job ended and freed its key."""
        store = self._app.store
        if store.is_sqlite or connection.engine is store.engine:
            return set(names)
        return off_loop(store.read_alone, lambda fresh: set(keys.holders(fresh, names, now)))

    def refuse_if_closed(self) -> None:
        if self.refusal:
            raise UsageError(self.refusal)

    def run_inline(self, queued: Sequence[NewJob]) -> None:
        if at_once := [job for job in queued if job.connection == "sync"]:
            self._run_here(at_once)
        if deferred := [job for job in queued if job.connection == "deferred"]:
            after_response(lambda: self._run_here(deferred))

    def _run_here(self, jobs: Sequence[NewJob]) -> None:
        try:
            self._app.run_here(jobs)
        except StoreError as error:
            log.error("%s The jobs are stored, and wait for a worker.", error)


def _waiting_keys(transaction: Transaction | None, deferred: bool) -> dict[str, str]:
    if deferred and (waiting := keys_awaiting_response()) is not None:
        return waiting
    return {} if transaction is None else transaction.waiting_keys


def _note(waiting: dict[str, str], owners: Mapping[str, str], transaction: Transaction | None) -> None:
    def forget() -> None:
        for name in owners:
            waiting.pop(name, None)

    waiting.update(owners)
    if transaction is not None and owners:
        transaction.hold(CommitCallback(None, on_discard=forget))
