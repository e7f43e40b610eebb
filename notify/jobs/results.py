"""A result keeps a job's attempts and return value for its caller, also after the job has left the queue.

Its row is written with the job, when an attempt starts, and in the commit of an outcome. Whether the job is running is
read from its lease, so a worker that dies leaves no result running for ever.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection, Executable, bindparam, case, exists, select

from notify.errors import Fail, Release, StoreError
from notify.jobs import cancelling
from notify.jobs.batches.state import CANCELLED
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Envelope, NewJob, dump, read_envelope
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.handler import Handler
from notify.jobs.execution.outcome import Outcome, first_and_latest, traceback_of
from notify.jobs.runtime import Runtime
from notify.jobs.tombstones import FORGOTTEN
from notify.jobs.writes import Enqueue
from notify.store.database import Store
from notify.store.dialects import ServerNow, Statement, by_primary_key, chunks, is_listed
from notify.store.rows import delete_listed, delete_some, insert_rows, upsert
from notify.store.tables import failed_jobs, jobs
from notify.store.tables import results as table
from notify.tenancy import tenant_text

_ID = re.compile(r"[0-9A-Za-z]{1,100}")
_c = table.c


class Error(NamedTuple):
    class_path: str
    traceback: str


class Attempts(Struct, omit_defaults=True):
    """These are all of a job's attempts, also those from before a retry by hand."""

    workers: list[str] = []
    """Each attempt that started adds its worker's id."""
    started_at: float | None = None
    last_started_at: float | None = None
    token: str = ""
    """The token names the claim of the last attempt."""
    errors: list[Error] = []
    value: str | None = None
    """The value is the JSON that the job returned, once it has succeeded."""


class Result(Struct):
    id: str
    envelope: Envelope
    attempts: Attempts
    finished_at: float | None = None
    is_running: bool = False


class Ending(Struct):
    """An ending is what one attempt adds to the result."""

    value: str | None
    error: Error | None


_read_attempts = msgspec.json.Decoder(Attempts).decode


class EnqueueWithResults(Enqueue, tag="enqueue_with_results", kw_only=True):
    def enqueue(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        queued = enqueuer.enqueue(connection, self.jobs)
        insert_rows(connection, table, [_row(_new(job), job.envelope) for job in queued])
        return queued


def _new(job: NewJob) -> Result:
    return Result(job.id, read_envelope(job.envelope), Attempts())


def _row(result: Result, envelope: str) -> dict[str, object]:
    return {
        "id": result.id,
        "tenant": tenant_text(result.envelope.tenant),
        "envelope": envelope,
        "attempts": dump(result.attempts),
        "finished_at": result.finished_at,
    }


def submit(app: Runtime, job: NewJob, label: str) -> None:
    """Queue the job with its result, if and only if the caller's transaction commits."""
    write = app.enqueuer.defer if job.connection == "deferred" else app.enqueuer.follow
    write(EnqueueWithResults(jobs=[job]), app.orm.transaction([], None, "aenqueue", tentative=True), label)


def find(app: Runtime, id: object) -> Result | None:
    """Return a result of the current tenant. The caller also finds those that wait for its own transaction."""
    if not (isinstance(id, str) and _ID.fullmatch(id)):
        return None
    result = app.store.query(lambda connection: _read(connection, id)) or _uncommitted(app, id)
    return result if result and tenant_text(result.envelope.tenant) == tenant_text(app.tenants.current()) else None


def _uncommitted(app: Runtime, id: str) -> Result | None:
    if (callers := app.framework.callers_writer(app.store)) is not None:
        return app.store.inside(callers, lambda connection: _read(connection, id))
    held = (write for write in app.enqueuer.held.waiting() if isinstance(write, EnqueueWithResults))
    return next((_new(job) for write in held for job in write.jobs if job.id == id), None)


def _read(connection: Connection, id: str) -> Result | None:
    for envelope, attempts, finished_at, token in _with_lease.run(connection, job_id=id):
        result = Result(id, read_envelope(envelope), _read_attempts(attempts), finished_at)
        result.is_running = finished_at is None and token == result.attempts.token
        # A cancelled job stays in the queue until it is due, which may be days away.
        if finished_at is None and token is None and (at := cancelling.stopped_at(connection, [result.envelope])[0]):
            result.finished_at = at
            result.attempts.errors.append(_skipped(CANCELLED))
        return result
    return None


@Statement
def _with_lease(_dialect: str) -> Executable:
    """One statement, or a job that ends between two would seem to be waiting again."""
    token = case((jobs.c.leased_until > ServerNow(), jobs.c.token))
    both = table.outerjoin(jobs, jobs.c.id == _c.id)
    return select(_c.envelope, _c.attempts, _c.finished_at, token).select_from(both).where(_c.id == bindparam("job_id"))


@Statement
def _listed_attempts(dialect: str) -> Executable:
    return select(_c.id, _c.attempts).where(is_listed(_c.id, dialect))


@Statement
def _locked_attempts(dialect: str) -> Executable:
    token = select(jobs.c.token).where(jobs.c.id == _c.id).scalar_subquery()
    listed = select(_c.id, _c.attempts, token).where(is_listed(_c.id, dialect))
    return by_primary_key(listed, table).order_by(_c.id).with_for_update()


def _rows_of(statement: Statement, connection: Connection, ids: Iterable[str]) -> list[Any]:
    return [row for some in chunks(sorted(ids)) for row in statement.run(connection, ids=some)]


def _update(connection: Connection, results: Iterable[Result]) -> None:
    """The rows must be locked. An upsert is one statement on every database, and with the lock it inserts nothing."""
    upsert(connection, table, [_row(result, envelope="") for result in results], replace=("attempts", "finished_at"))


def _store_starts(store: Store, started: Sequence[Result]) -> Sequence[Result]:
    """A worker that has lost its claim must not overwrite a later attempt."""

    def write(connection: Connection) -> None:
        tokens = {id: token for id, _, token in _rows_of(_locked_attempts, connection, {each.id for each in started})}
        _update(connection, (each for each in started if tokens.get(each.id) == each.attempts.token))

    store.transact(write)
    return started


def _path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _skipped(reason: str | None) -> Error:
    return Error(_path_of(Fail), f"{_path_of(Fail)}: It was taken from the queue: {reason}.\n")


def prune(connection: Connection, before: float) -> int:
    """A job in the failed list keeps its result, since it may be retried."""
    return delete_some(connection, table, _c.finished_at < before, ~exists().where(failed_jobs.c.id == _c.id))


class ResultHandler(Handler[Result, Ending]):
    """This handler keeps its jobs' results. `run` calls `note_start`, and puts the return value in the result."""

    result_type = Ending

    def prepare(self, attempts: Sequence[Attempt[Result]]) -> None:
        with self._runtime.store.read() as connection:
            found = dict(_rows_of(_listed_attempts, connection, (attempt.job.id for attempt in attempts)))
        for attempt in attempts:
            attempt.state = Result(attempt.job.id, attempt.envelope, _read_attempts(found.get(attempt.job.id, "{}")))

    def note_start(self, attempt: Attempt[Result]) -> Result:
        """Store that the attempt has started, and return the result as it now is. It blocks."""
        job, result, now = attempt.job, attempt.state, self._runtime.clock.now()
        assert result is not None
        before, worker = result.attempts, job.token.rpartition("-")[0]
        result.attempts = Attempts([*before.workers, worker], before.started_at or now, now, job.token, before.errors)
        result.is_running = True
        try:
            return self._runtime.store.together(_store_starts, result)
        except StoreError as error:
            raise Release(str(error)) from None

    def result(self, attempt: Attempt[Result]) -> Ending:
        if (error := attempt.error) is not None:
            return Ending(None, Error(_path_of(type(error)), traceback_of(error, attempt.all_secrets())))
        return Ending(attempt.state.attempts.value if attempt.state else None, None)

    def record(self, connection: Connection, outcomes: Sequence[Outcome[Result, Ending]]) -> Sequence[NewJob]:
        ended = {outcome.attempt.job.id: outcome for outcome in outcomes if outcome.state != "released"}
        forgotten = [id for id, outcome in ended.items() if outcome.state == "skipped" and outcome.reason == FORGOTTEN]
        delete_listed(connection, table, forgotten)
        results, now = [], self._runtime.clock.now()
        # A row that is missing has been erased with its tenant, and stays so.
        for id, stored, _ in _rows_of(_locked_attempts, connection, ended):
            outcome, before = ended[id], _read_attempts(stored)
            assert outcome.result is not None
            error = _skipped(outcome.reason) if outcome.state == "skipped" else outcome.result.error
            errors = first_and_latest([*before.errors, error]) if error else before.errors
            attempts = structs.replace(before, errors=errors, value=outcome.result.value)
            outcome.attempt.state = Result(id, outcome.attempt.envelope, attempts, now if outcome.is_final else None)
            results.append(outcome.attempt.state)
        _update(connection, results)
        return ()
