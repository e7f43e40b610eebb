"""Runs claimed jobs, from their bulk reads to their verdicts and hooks."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from notify import context
from notify._util.threads import as_failure
from notify.errors import (
    AttemptTimeout,
    Fail,
    NotifyError,
    OptionError,
    Release,
    Retry,
    StepFailed,
    StoreError,
    UnknownClass,
    WorkerCrashed,
)
from notify.jobs import keys, rate_limits
from notify.jobs.batches import state
from notify.jobs.batches.handle import Batch
from notify.jobs.current import CurrentJob, running
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NO_BODY, UNREADABLE, Envelope, Key, Policy, dump, read_envelope, read_history
from notify.jobs.events import JobEvent, JobFailed, JobFinished, JobStarted, facts_of, is_told
from notify.jobs.execution import loading, tracing
from notify.jobs.execution.attempt import Attempt, Interrupted, Skip
from notify.jobs.execution.commit import Commit
from notify.jobs.execution.handler import ALONE_LANE, Kind
from notify.jobs.execution.job_handler import call_in_session
from notify.jobs.execution.outcome import Defaults, Outcome, deadline, describe, judge
from notify.jobs.middleware import unexited_throttles
from notify.jobs.options import checked_value, seconds
from notify.jobs.runtime import Parts
from notify.payload.classes import find, short_name
from notify.queues.base import QueuedJob

log = logging.getLogger("notify")
CRASHES_TO_FAIL = 3
_LONGEST_TWIN_WAIT = 60.0
_NO_KIND = Kind()


class Runner:
    def __init__(
        self,
        app: Parts,
        enqueuer: Enqueuer,
        kinds: Mapping[str, Kind],
        defaults: Defaults,
        count: Callable[[Sequence[Outcome]], None],
    ) -> None:
        """`count` is told of the outcomes that have been written."""
        self.app = app
        self.count = count
        self.kinds = kinds
        self.settle = Commit(app, enqueuer, kinds).settle
        self._defaults = defaults
        self._classes: dict[str, type] = {}

    def kind_of(self, attempt: Attempt) -> Kind:
        return self.kinds.get(attempt.envelope.kind, _NO_KIND)

    def open(self, job: QueuedJob) -> Attempt:
        app, problem = self.app, None
        try:
            envelope = read_envelope(job.envelope)
        except NotifyError as error:
            envelope, problem = Envelope(0, "", UNREADABLE, job.due_at, Policy(), NO_BODY), error
        if problem is None and envelope.kind not in self.kinds:
            problem = UnknownClass(
                f"This release cannot run jobs of the kind {envelope.kind!r}. Upgrade notify-via here."
            )
        history = read_history(job.history)
        if history.first_due is None:
            history.first_due = min(job.due_at, app.clock.now())
        timeout = envelope.policy.timeout or self._defaults.timeout
        current = CurrentJob(job.id, history.attempts + 1, timeout, app, app.orm.job_session())
        current.claim, current.progress = job, history.progress
        current.batch = Batch(app, envelope.batch) if envelope.batch else None
        current.error = StepFailed(history.cause) if history.cause else None
        attempt = Attempt(job, envelope, history, current)
        attempt.problem = problem
        attempt.cls = self._classes.get(envelope.name)
        if attempt.cls is None:
            with suppress(Exception):  # reported when the payload is read
                attempt.cls = self._classes[envelope.name] = find(envelope.name)
        return attempt

    def prepare(self, attempts: Sequence[Attempt]) -> None:
        """The bulk reads of one claim. Blocks."""
        with context.activate(self.app), self.app.framework.around():
            if members := [a for a in attempts if a.envelope.groups and not a.history.retried]:
                with self.app.store.read() as connection:
                    cancelled = state.cancelled_among(connection, {id for a in members for id in a.envelope.groups})
                for attempt in members:
                    if cancelled.intersection(attempt.envelope.groups):
                        attempt.problem = Skip(state.CANCELLED)
            for attempt in attempts:
                attempt.problem = attempt.problem or self._overdue(attempt) or _crashed(attempt) or self._twin(attempt)
            for kind, own in self._by_kind(attempts):
                kind.prepare(own)
            loading.load_models(self.app, [attempt for attempt in attempts if attempt.problem is None])
            for kind, own in self._by_kind(attempts):
                kind.prepare_loaded(own)
        announces_starts = self.app.events.hears(JobStarted)
        for attempt in attempts:
            kind = self.kind_of(attempt)
            attempt.perishable = bool(attempt.envelope.groups or (attempt.models and kind.minds_stale_models()))
            is_simple = not (attempt.perishable or attempt.problem or attempt.job.crashes or announces_starts)
            if is_simple and attempt.current.timeout >= 1:
                attempt.quick_place = kind.quick_place(attempt)

    def _by_kind(self, attempts: Sequence[Attempt]) -> Iterator[tuple[Kind, list[Attempt]]]:
        """Those that are still to run."""
        for name, kind in self.kinds.items():
            if own := [a for a in attempts if a.envelope.kind == name and a.problem is None]:
                yield kind, own

    def _overdue(self, attempt: Attempt) -> Exception | None:
        expires_at, ends = attempt.envelope.policy.expires_at, deadline(attempt)
        if expires_at is None and ends is None:
            return None
        now = self.app.clock.now()
        if expires_at is not None and now >= expires_at:
            return Skip("expired")
        if ends is not None and now >= ends:
            errors = attempt.history.errors
            return Fail("retry_until has passed." + (f" The last error: {errors[-1].message}" if errors else ""))
        return None

    def _twin(self, attempt: Attempt) -> Release | None:
        app, job, name = self.app, attempt.job, attempt.envelope.unique
        if name is None or not attempt.history.awaits_duplicate:
            return None
        now = app.clock.now()
        with app.store.write() as connection:
            key = Key(name, job.id, keys.UNTIL_RELEASED, attempt.envelope.unique_aliases)
            if app.queue.database.holds(connection, job.id, job.token) and keys.take(connection, key, now):
                return None
        waited = now - (attempt.history.first_due or now)
        return Release("its unique twin has not ended", after=min(1 + waited / 4, _LONGEST_TWIN_WAIT))

    async def perform(self, attempt: Attempt) -> Outcome:
        """Run it, in a task of its own: the app and the current job are set for that task."""
        attempt.task = asyncio.current_task()
        try:
            if attempt.waited and attempt.perishable and attempt.problem is None:
                await attempt.in_thread(self._prepare_again, attempt)
                attempt.renew_context()
            self._enter(attempt)
            if is_told(attempt, JobStarted):
                await attempt.in_thread(self.app.events.announce, JobStarted(*facts_of(attempt)))
                attempt.checkpoint()
            await attempt.stoppable(self.kind_of(attempt).perform(attempt))
        except Exception as error:
            return self.conclude(attempt, error)
        finally:
            attempt.task = None
        return self.conclude(attempt, None)

    def perform_in_thread(self, attempt: Attempt) -> Outcome:
        """For one whose `quick_place` that is. Call it in a context of its own."""
        try:
            self._enter(attempt)
            with attempt.surroundings():
                self.kind_of(attempt).perform_in_thread(attempt)
        except BaseException as error:
            return self._conclude_quick(attempt, as_failure(error))
        return self._conclude_quick(attempt, None)

    async def perform_on_user_loop(self, attempt: Attempt) -> Outcome:
        attempt.user_task = asyncio.current_task()
        try:
            self._enter(attempt)
            with attempt.surroundings():
                await self.kind_of(attempt).perform_on_user_loop(attempt)
        except BaseException as error:
            was_stopped = isinstance(error, asyncio.CancelledError)
            return self._conclude_quick(attempt, (attempt.stopped if was_stopped else None) or as_failure(error))
        return self._conclude_quick(attempt, None)

    def _conclude_quick(self, attempt: Attempt, error: Exception | None) -> Outcome:
        attempt.place, attempt.user_task = "worker", None
        return self.conclude(attempt, error)

    def _enter(self, attempt: Attempt) -> None:
        context.enter(self.app)
        running.set(attempt.current)
        if attempt.problem is None or not isinstance(attempt.problem, Skip | Fail | WorkerCrashed):
            attempt.started_at = time.monotonic()
        tracing.begin(attempt)
        if problem := attempt.problem or self._overdue(attempt):
            raise problem
        attempt.checkpoint()

    def _prepare_again(self, attempt: Attempt) -> None:
        try:
            self.prepare([attempt])
        except StoreError as error:
            raise Interrupted(str(error)) from None

    def conclude(self, attempt: Attempt, error: Exception | None) -> Outcome:
        kind = self.kind_of(attempt)
        attempt.left_behind = isinstance(error, Fail) and attempt.place != "worker"
        if isinstance(error, Retry | Release) and error.after is not None:
            try:
                checked_value(seconds, error.after, "after", type(error).__name__)
            except OptionError as problem:
                error = problem.with_traceback(error.__traceback__)
        attempt.history.progress = attempt.current.progress
        if attempt.history.progress:
            try:
                dump(attempt.history.progress)
            except Exception as problem:
                attempt.history.progress.clear()
                error = error and Fail(f"`progress` must hold only JSON: {problem}.")
        verdict = judge(attempt, error, self.app.clock.now(), self._defaults, sends=kind.sends)
        if (throttles := unexited_throttles(attempt.current)) and isinstance(attempt.stopped, AttemptTimeout):
            verdict.history.progress = {**verdict.history.progress, rate_limits.TIMED_OUT_NOTE: throttles}
        verdict.result, verdict.freed_keys = kind.result(attempt), attempt.current.held_keys
        verdict.seconds = time.monotonic() - attempt.started_at if attempt.started_at else 0.0
        if attempt.span is not None:
            tracing.end(attempt, verdict)
        return Outcome(attempt, verdict, error)

    def timeout_error(self, attempt: Attempt) -> AttemptTimeout:
        return AttemptTimeout(f"The attempt ran past its timeout of {attempt.current.timeout:g} s.")

    def has_hook(self, outcome: Outcome) -> bool:
        return self.kind_of(outcome.attempt).has_hook(outcome) or _event_after(outcome) is not None

    async def run_hook(self, outcome: Outcome) -> None:
        attempt, kind, event = outcome.attempt, self.kind_of(outcome.attempt), _event_after(outcome)
        context.enter(self.app)
        running.set(attempt.current)
        attempt.stopped, attempt.current.error = None, outcome.error
        try:
            if kind.has_hook(outcome):
                await kind.run_hook(outcome)
        except Exception as error:
            problem = describe(error, attempt.all_secrets())
            log.error("A hook of %s (%s) raised: %s", short_name(attempt.envelope.name), attempt.job.id, problem)
        if event is not None:
            await call_in_session(attempt, self.app.events.announce, event)


def _event_after(outcome: Outcome) -> JobEvent | None:
    attempt, verdict = outcome.attempt, outcome.verdict
    if verdict.state == "done" and is_told(attempt, JobFinished):
        return JobFinished(*facts_of(attempt), seconds=verdict.seconds)
    if verdict.state == "failed" and is_told(attempt, JobFailed):
        return JobFailed(*facts_of(attempt), error=verdict.reason or "")
    return None


def _crashed(attempt: Attempt) -> Exception | None:
    if attempt.job.partition.lane == ALONE_LANE and attempt.job.crashes >= CRASHES_TO_FAIL:
        return WorkerCrashed(f"Its process died {attempt.job.crashes} times while running this job alone.")
    return None
