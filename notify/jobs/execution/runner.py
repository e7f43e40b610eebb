"""The runner takes claimed jobs from their bulk reads to their outcomes and hooks."""

import asyncio
import json
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import structs
from sqlalchemy import Connection

from notify import context, errors
from notify.errors import (
    AttemptTimeout,
    Fail,
    NotifyError,
    OptionError,
    Release,
    Retry,
    StepFailed,
    StoreError,
    Throttled,
    UnknownClass,
    WorkerCrashed,
)
from notify.jobs import keys, tombstones
from notify.jobs.batches import state
from notify.jobs.batches.cancellations import Cancellations, Failures
from notify.jobs.batches.handle import Batch
from notify.jobs.current import CurrentJob, running
from notify.jobs.envelope import (
    NO_BODY,
    UNREADABLE,
    Envelope,
    Key,
    NewJob,
    Policy,
    dump,
    read_envelope,
    read_history,
)
from notify.jobs.events import SILENT, JobEvent, JobFailed, JobFinished, JobStarted
from notify.jobs.execution import tracing
from notify.jobs.execution.attempt import Attempt, Interrupted, Place, Skip
from notify.jobs.execution.commit import Commit
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.handler import QUARANTINE_LANE, Handler, Hook
from notify.jobs.execution.outcome import Outcome, deadline, describe, judge
from notify.jobs.options import checked_value, seconds
from notify.jobs.runtime import Runtime
from notify.payload.classes import find, short_name
from notify.queues.base import PUT_OFF, Claims, QueuedJob

log = logging.getLogger("notify")
CRASHES_TO_FAIL = 3
_LONGEST_DUPLICATE_WAIT = 60.0
_StoredOutcome = msgspec.defstruct(
    "_StoredOutcome",
    [(f.name, f.type, f.default) for f in structs.fields(Outcome) if f.name not in ("attempt", "error")],
)


class Runner:
    def __init__(
        self,
        app: Runtime,
        handlers: Mapping[str, Handler],
        count: Callable[[Sequence[Outcome]], None],
        tries: int,
        timeout: float,
    ) -> None:
        """`handlers` are by envelope kind. `count` is told of the outcomes that have been written.

        `tries` and `timeout` are for jobs that set none.
        """
        self.app = app
        self.count = count
        self._commit = Commit(app)
        self._failures = Failures()
        self._handlers = handlers
        self._unknown: Handler = Handler(app)
        self._tries = tries
        self._timeout = timeout
        self._classes: dict[str, type] = {}

    def open(self, job: QueuedJob, now: float | None = None) -> Attempt:
        app, problem = self.app, None
        try:
            envelope = read_envelope(job.envelope)
        except NotifyError as error:
            envelope, problem = Envelope(0, "", UNREADABLE, job.due_at, Policy(), NO_BODY), error
        handler = self._handlers.get(envelope.kind, self._unknown)
        if problem is None and handler is self._unknown:
            problem = UnknownClass(
                f"This release cannot run jobs of the kind {envelope.kind!r}. Upgrade notify-via here."
            )
        history, now = read_history(job.history), now or app.clock.now()
        if history.first_due is None or history.first_due > now:  # it was woken before that time
            history.first_due = min(job.due_at, now)
        timeout = envelope.policy.timeout or self._timeout
        batch = Batch(app, envelope.batch) if envelope.batch else None
        cause = StepFailed(history.cause) if history.cause else None
        current = CurrentJob(
            job.id, history.attempts + 1, timeout, app, app.orm.job_session(), batch, cause, job, history.progress
        )
        attempt = Attempt(job, envelope, history, current, handler, self._classes.get(envelope.name), problem)
        if attempt.cls is None:
            with suppress(Exception):  # reported when the payload is read
                attempt.cls = self._classes[envelope.name] = find(envelope.name)
        return attempt

    def prepare(self, attempts: Sequence[Attempt]) -> None:
        """Do the bulk reads of one claim. It blocks."""
        with context.activate(self.app), self.app.framework.around():
            if members := [a for a in attempts if a.envelope.groups and not a.history.retried]:
                self._read_cancellations(members)
            if stoppable := [a for a in attempts if _may_be_stopped(a)]:
                with self.app.store.read() as connection:
                    _read_tombstones(connection, stoppable)
                    for handler, own in _going_by_handler(stoppable).items():
                        handler.skip_cancelled(connection, own)
            for attempt in attempts:  # only now, since what is no longer wanted must not fail
                attempt.problem = attempt.problem or self.overdue(attempt) or self._hindrance(attempt)
            for handler, own in _going_by_handler(attempts).items():
                handler.prepare(own)
        announces_starts = self.app.events.hears(JobStarted)
        for attempt in attempts:
            needs_worker = attempt.perishable or attempt.problem or attempt.job.crashes or announces_starts
            if needs_worker or attempt.current.timeout < 1:
                attempt.quick_place = None

    def _read_cancellations(self, members: Sequence[Attempt]) -> None:
        groups = {id for attempt in members for id in attempt.envelope.groups}
        cancellations = Cancellations(self.app.store, groups, self._failures)
        cancellations.read()
        for attempt in members:
            attempt.cancellations = cancellations
            if cancellations.any_of(attempt.envelope.groups):
                attempt.problem = Skip(state.CANCELLED)

    def settle(self, outcomes: Sequence[Outcome]) -> tuple[Claims, list[NewJob]]:
        """Commit the outcomes. Return the claims that were still valid, and the jobs that followed from them."""
        settled = self._commit.settle(outcomes)
        self._failures.note_committed(outcomes)
        return settled

    def overdue(self, attempt: Attempt) -> Exception | None:
        """Return the error that ends a job whose `expires` or `retry_until` has passed."""
        policy = attempt.envelope.policy
        if policy.expires_at is None and policy.retry_by is None and policy.retry_for is None:
            return None
        expires_at, ends, now = policy.expires_at, deadline(attempt), self.app.clock.now()
        if expires_at is not None and now >= expires_at:
            return Skip("expired")
        if ends is not None and now >= ends:
            notes = attempt.history.errors
            return Fail("retry_until has passed." + (f" The last error: {notes[-1].message}" if notes else ""))
        return None

    def _hindrance(self, attempt: Attempt) -> Exception | None:
        """A poison job that keeps crashing fails. A unique job that was retried waits until its duplicate has ended."""
        job = attempt.job
        if job.crashes >= CRASHES_TO_FAIL and job.partition.lane == QUARANTINE_LANE:
            return WorkerCrashed(f"Its process died {job.crashes} times while running this job alone.")
        if not attempt.history.awaits_duplicate or (name := attempt.envelope.unique) is None:
            return None
        app, now = self.app, self.app.clock.now()
        with app.store.write() as connection:
            key = Key(name, job.id, keys.UNTIL_RELEASED, attempt.envelope.unique_aliases)
            if app.queue.database.holds(connection, job.id, job.token) and keys.take(connection, key, now):
                return None
        waited = now - (attempt.history.first_due or now)
        return Release("its duplicate has not ended", after=min(1 + waited / 4, _LONGEST_DUPLICATE_WAIT))

    async def perform(self, attempt: Attempt, worker_loop: asyncio.AbstractEventLoop, home: Place) -> Outcome:
        """Run an attempt at `home`, in a context of its own, where this sets the app and the current job."""
        executor = WorkerExecutor(attempt, worker_loop, home)
        if attempt.handler.opens_ahead:
            executor.is_ahead, attempt.place = True, "thread"
        try:
            if attempt.cancellations is not None and attempt.problem is None:
                await executor.check_cancellations(attempt.cancellations)
            if attempt.waited and attempt.perishable and attempt.problem is None:
                await executor.in_thread(self._prepare_again, attempt)
            executor.renew_context()
            self._enter(attempt)
            if home == "worker" and _is_heard(attempt, JobStarted):
                await executor.in_thread(self.app.events.announce, JobStarted(*_facts_of(attempt)))
                attempt.checkpoint()
        except Exception as error:
            attempt.place = "worker"
            return self.conclude(attempt, error)
        return self.conclude(attempt, await executor.run(attempt.handler.run))

    def _enter(self, attempt: Attempt) -> None:
        context.enter(self.app)
        running.set(attempt.current)
        if attempt.problem is None or not isinstance(attempt.problem, Skip | Fail | WorkerCrashed):
            attempt.started_at = time.monotonic()
        tracing.begin(attempt)
        if problem := attempt.problem or self.overdue(attempt):
            raise problem
        attempt.checkpoint()

    def _prepare_again(self, attempt: Attempt) -> None:
        try:
            self.prepare([attempt])
        except StoreError as error:
            raise Interrupted(str(error)) from None

    def conclude(self, attempt: Attempt, error: Exception | None) -> Outcome:
        handler = attempt.handler
        attempt.current.left_behind = isinstance(error, Fail) and attempt.place != "worker"
        if error is not None and isinstance(error, Retry | Release) and error.after is not None:
            try:
                checked_value(seconds, error.after, "after", type(error).__name__)
            except OptionError as problem:
                error = problem.with_traceback(error.__traceback__)
        if isinstance(error, Throttled):  # so that it counts as retrying
            attempt.current.progress[PUT_OFF] = True
        attempt.history.progress = attempt.current.progress
        if attempt.history.progress:
            try:
                dump(attempt.history.progress)
            except Exception as problem:
                attempt.history.progress.clear()
                error = error and Fail(f"`progress` must hold only JSON: {problem}.")
        outcome = judge(attempt, error, self._tries, sends=handler.sends)
        # A thread that hangs never leaves its throttles, so the commit counts its timeout for it.
        throttles, attempt.current.throttles = attempt.current.throttles, []
        if isinstance(attempt.stopped, AttemptTimeout):
            outcome.timed_out = throttles
        outcome.error = attempt.error = error
        outcome.result, outcome.freed_keys = handler.result(attempt), attempt.current.held_keys
        outcome.seconds = time.monotonic() - attempt.started_at if attempt.started_at else 0.0
        # The batch of a delivery allows failures.
        if outcome.state == "failed" and attempt.cancellations is not None and not handler.sends:
            self._failures.note(attempt)
        if attempt.span is not None:
            tracing.end(outcome)
        return outcome

    def dump_outcome(self, outcome: Outcome) -> str:
        """Write an outcome as JSON, so that a dying process can leave it for another to commit."""
        stored = {name: getattr(outcome, name) for name in _StoredOutcome.__struct_fields__}
        return json.dumps(msgspec.to_builtins(stored))

    def load_outcome(self, job: QueuedJob, text: str) -> Outcome:
        """Read what `dump_outcome` wrote of an attempt at `job`."""
        attempt, stored = self.open(job), json.loads(text)
        outcome = Outcome(attempt, **structs.asdict(msgspec.convert(stored, _StoredOutcome)))
        if outcome.result is not None:
            outcome.result = msgspec.convert(outcome.result, attempt.handler.result_type)
        if outcome.state == "failed":
            outcome.error = getattr(errors, outcome.error_type, NotifyError)(outcome.reason)
        return outcome

    def after(self, outcome: Outcome) -> Callable[[], Awaitable[None]] | None:
        """The returned step tells hooks and listeners of a committed outcome. It is None if there are none."""
        hook, event = outcome.attempt.handler.after(outcome), _event_after(outcome)
        return None if hook is None and event is None else partial(self._tell, outcome, hook, event)

    async def _tell(self, outcome: Outcome, hook: Hook | None, event: JobEvent | None) -> None:
        attempt = outcome.attempt
        executor = WorkerExecutor(attempt, asyncio.get_running_loop())
        context.enter(self.app)
        running.set(attempt.current)
        attempt.stopped, attempt.current.error = None, outcome.error
        try:
            if hook is not None:
                await hook(executor)
        except Exception as error:
            problem = describe(error, attempt.all_secrets())
            log.error("A hook of %s (%s) raised: %s", short_name(attempt.envelope.name), attempt.job.id, problem)
        if event is not None:
            await executor.closing(executor.in_session(self.app.events.announce, event))


def _may_be_stopped(attempt: Attempt) -> bool:
    """No tombstone or cancelled tag concerns any other job, which so runs from a broker while the store is away."""
    return attempt.handler.sends or attempt.envelope.tenant is not None or bool(attempt.envelope.policy.tags)


def _read_tombstones(connection: Connection, attempts: Sequence[Attempt]) -> None:
    """Any job ends with its tenant. What a recipient's tombstone means is for the handler to say."""
    found = tombstones.of_jobs(connection, [attempt.envelope for attempt in attempts])
    for attempt in attempts if found else ():
        attempt.tombstone = tombstones.of_job(found, attempt.envelope)
        if attempt.tombstone is tombstones.WITH_TENANT:
            attempt.problem = Skip(tombstones.FORGOTTEN)


def _going_by_handler(attempts: Sequence[Attempt]) -> Mapping[Handler, list[Attempt]]:
    by_handler: defaultdict[Handler, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.problem is None:
            by_handler[attempt.handler].append(attempt)
    return by_handler


def _event_after(outcome: Outcome) -> JobEvent | None:
    attempt = outcome.attempt
    if outcome.state == "done" and _is_heard(attempt, JobFinished):
        return JobFinished(*_facts_of(attempt), seconds=outcome.seconds)
    if outcome.state == "failed" and _is_heard(attempt, JobFailed):
        return JobFailed(*_facts_of(attempt), error=outcome.reason or "")
    return None


def _facts_of(attempt: Attempt) -> tuple[str, str, str, str, int, list[str]]:
    job, envelope, tags = attempt.job, attempt.envelope, attempt.envelope.policy.tags
    return job.id, short_name(envelope.name), job.partition.queue, attempt.lane, attempt.current.attempt, tags


def _is_heard(attempt: Attempt, event: type[JobEvent]) -> bool:
    """A queued listener of job events raises none itself, or it would trigger itself for ever."""
    return attempt.current.app.events.hears(event) and SILENT not in attempt.envelope.policy.tags
