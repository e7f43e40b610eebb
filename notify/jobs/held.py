"""A held job is a write that is stored at the call, and waits for a transaction that it cannot be a row of.

A held job is a row of the queue that the sending process keeps leased. That process releases or deletes it when the
transaction ends. If the process vanishes the lease lapses, and a worker runs the job (`HeldHandler`). It makes the
write, or fails if it is marked as in doubt, since then the outcome of the commit is unknown. A sender that was only cut
off stores that outcome when it is back.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Literal

import msgspec
from sqlalchemy import Connection, select

from notify import context
from notify._util.aio import off_loop_to_the_end
from notify._util.clock import new_id
from notify._util.text import report_outage
from notify.errors import Fail, NotifyError, Release, StoreError
from notify.jobs import keys, writes
from notify.jobs.envelope import VERSION, Envelope, History, Key, NewJob, Policy, dump, read_envelope
from notify.jobs.execution.attempt import Attempt, Skip
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.handler import JOBS_LANE, Handler
from notify.jobs.runtime import Runtime
from notify.jobs.writes import Write
from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback, Transaction
from notify.queues.base import Partition, QueuedJob
from notify.queues.database import HELD_TOKEN
from notify.store import tables
from notify.store.dialects import by_primary_key, chunks, starts_with
from notify.store.rows import delete_listed

if TYPE_CHECKING:
    from notify.jobs.enqueue import Enqueuer

log = logging.getLogger("notify")
KIND = "held"
UNKNOWN_COMMIT = (
    "This waited for a transaction, and the outcome of its commit is unknown: the sender ended or lost its connection. "
    "Retry it if the transaction's data is there, and forget it if not."
)
_IN_DOUBT = dump(History(in_doubt=True))
_COMMITTED, _ROLLED_BACK = "committed", "rolled_back"
_TICK = 0.2
_RETRY_AFTER = 0.5
_BYTES_A_WRITE = 100_000
_REMEMBERED = 90 * 86400

Step = Literal["mark", "withdraw", "release", "delete", "hand_over"]


class _Held(msgspec.Struct, eq=False):
    row: QueuedJob
    packed: str
    release_at: float
    batch: str | None
    is_stored: bool | None = False
    """This is None if it is not known, as for a row that went into the transaction which holds SQLite's lock."""
    is_marked: bool = False
    """The stored row is known to be marked as in doubt."""
    step: Step | None = None
    """The step is what is still to be done to the row."""
    retry_at: float = 0.0
    is_writing: bool = False
    error: str | None = None
    """The error is why its last write failed."""


class HeldJobs:
    """A process tracks its held jobs here. A thread renews their leases, ends their wait, and repeats failed writes."""

    def __init__(self, app: Runtime, enqueuer: "Enqueuer") -> None:
        self._app = app
        self._enqueuer = enqueuer
        self.after_fork()

    def after_fork(self) -> None:
        self._token = HELD_TOKEN + os.urandom(8).hex()
        self._open: dict[CommitCallback, _Held] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, write: Write, transaction: Transaction, label: str | None, *, raises: bool = True) -> None:
        """`write` is held until `transaction` ends. An outage raises, or without `raises` keeps it in memory."""
        callback, held = self._new(write, label, transaction.tentative_until)
        held.row.history = None if transaction.tentative_until else _IN_DOUBT
        if not transaction.is_busy:
            try:
                self._store(held)
            except StoreError:
                if raises:
                    raise
                held.is_stored, held.step = None, "mark"
        waiting = transaction.waiting_keys
        names = [key.name for job in write.all_jobs() for key in job.keys if key.name not in waiting]
        names += write.own_keys()

        def release() -> None:
            for name in names:  # a transaction that has only read may stay open long after
                waiting.pop(name, None)
            self._plan(held, "release")

        def note_change() -> None:
            held.row.history = _IN_DOUBT
            self._plan(held, held.step or "mark")

        def note_write(connection: Connection | None) -> None:
            held.row.history = _IN_DOUBT
            is_ours = connection is not None and self._app.store.is_behind(connection)
            self._plan(held, "withdraw" if is_ours and held.is_stored is not None else "mark")

        def join(transaction: Transaction) -> None:
            if held.is_stored is False:
                self._enqueuer.record(writes.unpack(held.packed), transaction, label)
                callbacks.end(callback)
                self._open.pop(callback, None)

        callback.on_commit, callback.on_write, callback.before_commit = release, note_write, join
        callback.on_discard, callback.on_doubt = (
            partial(self._plan, held, "delete"),
            partial(self._plan, held, "hand_over"),
        )
        if transaction.tentative_until:
            callback.on_change, callback.before_write = note_change, self._require_marks
        self._track(callback, held)
        try:
            transaction.hold(callback)
        except BaseException:
            callback.tentative = False
            callbacks.discard([callback])
            raise

    def write_late(self, write: Write, label: str | None) -> None:
        """A late write is repeated until it succeeds, since its caller can no longer be told of a failure."""
        callback, held = self._new(write, label, None)
        self._plan(held, "release")
        self._track(callback, held)
        self._write([callback])

    def waiting(self) -> Iterator[Write]:
        """Yield the writes that this process holds, and that have not been rolled back."""
        return (writes.unpack(held.packed) for held in list(self._open.values()) if held.step != "delete")

    def release_waiting(self, batch: str | None = None) -> None:
        """Jobs whose transaction has only read are released, and failed writes repeated: all, or a batch's."""
        if waiting := [callback for callback, held in list(self._open.items()) if batch in (None, held.batch)]:
            callbacks.stop_waiting(waiting)
            self._write(waiting)
            self._wait_for_thread(waiting)

    def _require_marks(self, told: list[CommitCallback]) -> None:
        """This raises unless the jobs are marked or withdrawn, since a crash would then send them."""
        self._wait_for_thread(told)
        self._write(told)
        self._wait_for_thread(told)
        for held in filter(None, map(self._open.get, told)):
            if held.error and held.is_stored is not False and not held.is_marked:
                raise StoreError(f"{held.error} A send follows this transaction, so roll back and try again.")

    def _wait_for_thread(self, told: list[CommitCallback]) -> None:
        while any(held.is_writing for held in filter(None, map(self._open.get, told))):
            off_loop_to_the_end(partial(time.sleep, 0.005))

    def close(self) -> None:
        """What still cannot be written is left to the workers, which find it once its lease has lapsed."""
        self.release_waiting()
        for callback, held in list(self._open.items()):
            if held.step in ("release", "delete", "hand_over"):
                self._open.pop(callback, None)
                what = callback.label or writes.unpack(held.packed)
                if held.is_stored and not held.is_marked and held.step == "delete":
                    log.error("The store is out of reach, so this will be sent although it was rolled back: %s", what)
                elif held.is_stored:
                    log.error("The store is out of reach. Look for this in the failed list later: %s", what)
                elif held.step != "delete":
                    log.error("The store is out of reach, so this was not done: %s", what)

    def _new(self, write: Write, label: str | None, release_at: float | None) -> tuple[CommitCallback, _Held]:
        packed = writes.pack(write)
        row = _row_of(write, packed, self._app.clock.now())
        row.token = self._token
        return CommitCallback(label, then=self._write), _Held(row, packed, release_at or math.inf, write.batch_id())

    def _store(self, held: _Held) -> None:
        store = self._app.store

        def write(connection: Connection) -> None:
            self._app.queue.database.hold(connection, held.row, self._app.lease)
            held.is_marked = held.row.history is not None
            held.is_stored = True if connection.engine is store.engine else None

        store.transact(write)

    def _plan(self, held: _Held, step: Step) -> None:
        """Planning is safe during a garbage collection. The thread takes the step if the caller does not."""
        held.step, held.retry_at = step, time.monotonic() + _RETRY_AFTER

    def _track(self, callback: CommitCallback, held: _Held) -> None:
        with self._lock:
            self._open[callback] = held
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="notify-held-jobs", daemon=True)
                with suppress(RuntimeError):  # no thread can start while the interpreter exits
                    thread.start()
                    self._thread = thread

    def _run(self) -> None:
        context.enter(self._app)
        renewed_at = time.monotonic()
        while True:
            time.sleep(_TICK)
            with self._lock:
                if not self._open:
                    self._thread = None
                    return
                now, all_open = time.monotonic(), list(self._open.items())
            try:
                callbacks.note_changes(callback for callback, _ in all_open)
                callbacks.stop_waiting(callback for callback, held in all_open if held.release_at <= now)
                self._write([callback for callback, held in all_open if held.step and held.retry_at <= now])
                if now - renewed_at > self._app.lease / 4:
                    if stored := [held.row for _, held in all_open if held.is_stored is not False]:
                        self._app.queue.database.renew(stored, self._app.lease)
                    renewed_at = now
            except Exception as error:
                report_outage("The leases of held jobs could not be renewed", error)

    def _write(self, told: list[CommitCallback]) -> None:
        """The planned steps are taken. A forked child finds none of its parent's."""
        app = self._app
        if not any(callback in self._open for callback in told):
            return
        if app.orm.after_callers_write(None, partial(self._write, told)):
            return
        try:
            app.store.refuse_if_caller_holds_lock()
            queued = off_loop_to_the_end(partial(self._write_now, told))
        except StoreError as error:
            report_outage("Held jobs could not be written", error)
        else:
            if threading.current_thread() is not self._thread:
                self._enqueuer.run_inline(queued)
            elif inline := [job for job in queued if job.connection != "database"]:
                # Not here, where leases are renewed. No daemon, so that the process does not end in the middle of it.
                run = partial(copy_context().run, self._enqueuer.run_inline, inline)
                threading.Thread(target=run, name="notify-released-jobs", daemon=False).start()

    def _write_now(self, told: list[CommitCallback]) -> list[NewJob]:
        with self._lock:
            planned = [(callback, held) for callback in told if (held := self._open.get(callback)) and held.step]
            planned = [(callback, held) for callback, held in planned if not held.is_writing]
            for _, held in planned:
                held.is_writing = True
        try:
            return [job for chunk in _by_size(planned) for job in self._write_together(chunk)]
        finally:
            for _, held in planned:
                held.is_writing, held.retry_at = False, time.monotonic() + _RETRY_AFTER

    def _write_together(self, planned: list[tuple[CommitCallback, _Held]]) -> list[NewJob]:
        steps = [(callback, held, held.step) for callback, held in planned]
        marked = {callback for callback, held in planned if held.row.history}
        try:
            done = self._app.store.write_alone(lambda c: [self._do(c, held, step) for _, held, step in steps])
        except NotifyError as error:
            for _, held, step in steps:
                held.error = str(error)
                if step == "release":  # a worker retries it, and shows in the failed list what is wrong with it
                    held.step, held.row.history = "hand_over", None
                elif step == "withdraw":
                    held.is_stored, held.step = None, "mark" if held.step == step else held.step
            report_outage("Held jobs could not be written", error)
            return []
        for (callback, held, step), result in zip(steps, done, strict=True):
            held.error, held.is_marked = None, callback in marked
            if step in ("mark", "withdraw"):
                held.is_stored = step == "mark" or result is None
                if held.row.history and not held.is_marked:
                    continue  # the session changed during this write
            elif result is None:
                continue
            else:
                callbacks.end(callback)
                self._open.pop(callback, None)
            if held.step == step:
                held.step = None
        return [job for result in done for job in result or ()]

    def _do(self, connection: Connection, held: _Held, step: Step | None) -> Sequence[NewJob] | None:
        """A step returns the jobs that it has queued, or None if a worker has the held job."""
        queue, row, now = self._app.queue.database, held.row, self._app.clock.now()
        is_stored = _was_stored(connection, row.id, now) if held.is_stored is None else held.is_stored
        if step in ("mark", "hand_over") and not is_stored:
            queue.hold(connection, row, self._app.lease)
        if step == "mark":
            queue.note(connection, row)
            return ()
        if step == "hand_over":
            if queue.settle(connection, [], [row]) or row.history:
                return ()
        elif not is_stored or queue.settle(connection, [row], []):
            # With no row to delete, only a key can tell a later try that this one has committed.
            if step == "release" and (is_stored or _is_first_release(connection, row.id, now)):
                return writes.unpack(held.packed).apply(connection, self._enqueuer, now)
            return ()
        if step == "withdraw":
            return None
        return () if self._store_outcome(connection, row.id, step != "delete", now) else None

    def _store_outcome(self, connection: Connection, id: str, committed: bool, now: float) -> bool:
        """Workers that have taken the job over learn the outcome from a key. False means that one is running it."""
        keys.take(connection, Key(_outcome_key(id), _COMMITTED if committed else _ROLLED_BACK, _REMEMBERED), now)
        job, failed = tables.jobs.c, tables.failed_jobs
        hop = time.time_ns() // 1000  # a broker would drop an earlier hop as a duplicate
        running = connection.scalar(select(job.id).where(starts_with(job.id, id), job.leased_until > 0).limit(1))
        for ids in chunks(connection.scalars(select(failed.c.id).where(starts_with(failed.c.id, id))).all()):
            listed = by_primary_key(select(failed), failed).where(failed.c.id.in_(ids)).order_by(failed.c.id)
            again = [
                QueuedJob(r.id, Partition(r.queue, r.lane, r.ranking, r.connection), now, r.envelope, hop=hop)
                for r in connection.execute(listed.with_for_update())
            ]
            self._app.queue.database.push_missing(connection, again if committed else [])
            delete_listed(connection, failed, ids)
        return running is None


def _outcome_key(id: str) -> str:
    """The parts of a held job share its key, since their ids begin with its own."""
    return f"outcome:{id.partition('.')[0]}"


def _is_first_release(connection: Connection, id: str, now: float, lifetime: float = keys.IDEMPOTENCY_SECONDS) -> bool:
    return keys.take(connection, Key(f"released:{id}", os.urandom(8).hex(), lifetime), now)


def _was_stored(connection: Connection, id: str, now: float) -> bool:
    rows = (connection.scalar(select(each.c.id).where(each.c.id == id)) for each in (tables.jobs, tables.failed_jobs))
    return any(rows) or bool(keys.holders(connection, [f"released:{id}"], now))


def _by_size(planned: Iterable[tuple[CommitCallback, _Held]]) -> Iterator[list[tuple[CommitCallback, _Held]]]:
    """Each group is small enough for no other writer to wait long."""
    chunk, size = [], 0
    for callback, held in planned:
        chunk.append((callback, held))
        size += len(held.packed)
        if size >= _BYTES_A_WRITE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _row_of(write: Write, packed: str, now: float) -> QueuedJob:
    """The row goes by its first job's name and queue, and is erased as its jobs would be."""
    jobs, body = write.all_jobs(), msgspec.Raw(msgspec.json.encode({"write": packed}))
    envelope = Envelope(VERSION, KIND, type(write).__name__, now, Policy(), body)
    queue, _, priority, connection = jobs[0].partition if jobs else Partition("default", JOBS_LANE)
    if jobs:
        first, last = read_envelope(jobs[0].envelope), read_envelope(jobs[-1].envelope)
        envelope.name, envelope.policy.tags = first.name, first.policy.tags
        if len(jobs) == 1:
            envelope.policy.expires_at = first.policy.expires_at
        if first.recipient == last.recipient and len({job.id.partition(".")[0] for job in jobs}) == 1:
            envelope.recipient = first.recipient
    return QueuedJob(new_id(now), Partition(queue, JOBS_LANE, priority, connection), now, dump(envelope))


class HeldHandler(Handler[None, None]):
    """The handler runs a held job whose sender has vanished or has handed it over."""

    def skip_cancelled(self, connection: Connection, attempts: Sequence[Attempt[None]]) -> None:
        """A held job has the tags of its first job, but each of its jobs answers for itself."""

    async def run(self, attempt: Attempt[None], executor: WorkerExecutor) -> None:
        await executor.in_thread(self._perform, attempt)

    def _perform(self, attempt: Attempt) -> None:
        if not attempt.body:
            raise Skip("forgotten")
        write, now, job = writes.unpack(attempt.body["write"]), self._runtime.clock.now(), attempt.job
        name = _outcome_key(job.id)
        try:
            outcome = self._runtime.store.read_alone(lambda connection: keys.holders(connection, [name], now)).get(name)
        except StoreError as error:
            raise Release(str(error)) from None
        if outcome == _ROLLED_BACK:
            raise Skip(_ROLLED_BACK)
        parts = write.split() if attempt.history.in_doubt and outcome is None else []
        if len(parts) == 1:
            raise Fail(UNKNOWN_COMMIT)

        def once(connection: Connection) -> None:
            if not _is_first_release(connection, job.id, now, _REMEMBERED):
                return
            if not parts:
                write.apply(connection, self._runtime.enqueuer, now)
            rows = [_row_of(part, writes.pack(part), now) for part in parts]
            for number, row in enumerate(rows):
                row.id = f"{job.id}.{number:06}"
            self._runtime.queue.database.push(
                connection, [msgspec.structs.replace(row, history=_IN_DOUBT) for row in rows]
            )

        try:
            self._runtime.store.write_alone(once)
        except StoreError as error:
            raise Release(str(error)) from None
