"""The kind of plain jobs: run `handle`."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from notify.errors import PayloadError
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Interrupted, Place
from notify.jobs.execution.handler import JOBS_LANE, Kind
from notify.jobs.execution.marks import mark_start
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.stack import Middleware, checked_stack, is_sync, through
from notify.jobs.job import Job
from notify.jobs.options import overrides

_CONCURRENCY = 10


class HandlerKind(Kind):
    def concurrency(self, lane: str) -> int | None:
        return _CONCURRENCY if lane == JOBS_LANE else None

    async def perform(self, attempt: Attempt) -> None:
        waiting = await attempt.in_thread(_run_sync_part, attempt)
        if waiting is None:
            return
        job, stack = waiting

        async def handle() -> None:
            if attempt.envelope.policy.at_most_once:
                await attempt.in_thread(mark_start, attempt)
            attempt.checkpoint()
            attempt.in_doubt = _always
            await _call(attempt, job.handle)

        await _closing(attempt, through(stack, attempt, handle))

    def minds_stale_models(self) -> bool:
        return True

    def quick_place(self, attempt: Attempt) -> Place | None:
        return None if attempt.envelope.policy.at_most_once else _quick_place(attempt.cls)

    def perform_in_thread(self, attempt: Attempt) -> None:
        job = loading.decode(attempt, "job")
        attempt.in_doubt = _always
        try:
            _call_here(attempt, job.handle)
        finally:
            attempt.current.job_session.close()

    async def perform_on_user_loop(self, attempt: Attempt) -> None:
        job, job_session = loading.decode(attempt, "job"), attempt.current.job_session
        attempt.in_doubt = _always
        try:
            await job.handle()
            if job_session.is_open:
                await attempt.in_thread_after_user_loop(_commit, attempt)
        finally:
            if job_session.is_open:
                await attempt.in_thread_after_user_loop(job_session.close)

    def has_hook(self, outcome: Outcome) -> bool:
        return outcome.verdict.state == "failed" and class_overrides(outcome.attempt, Job, "on_failure")

    async def run_hook(self, outcome: Outcome) -> None:
        attempt = outcome.attempt

        def fresh() -> Job:
            loading.reload(attempt)
            job: Job = loading.decode(attempt, "job", missing_as_none=True)
            return job

        await call_in_session(attempt, (await attempt.in_thread(fresh)).on_failure, outcome.error)


def _always() -> bool:
    return True


@cache
def _quick_place(cls: type | None) -> Place | None:
    if cls is None or not issubclass(cls, Job) or cls.middleware is not Job.middleware:
        return None
    return "user_loop" if inspect.iscoroutinefunction(cls.handle) else "thread"


def _run_sync_part(attempt: Attempt) -> tuple[Job, list[Middleware]] | None:
    """A wholly sync job runs here from start to end, on one thread. Any other is returned to the loop."""
    job_session = attempt.current.job_session
    try:
        job = loading.decode(attempt, "job")
        if not isinstance(job, Job):
            attempt.problem = PayloadError(f"{attempt.envelope.name} is not a Job.")
            raise attempt.problem
        stack = checked_stack(job.middleware()) if overrides(job, Job, "middleware") else []
        if inspect.iscoroutinefunction(job.handle) or not is_sync(stack):
            job_session.commit()
            return job, stack
        with ExitStack() as layers:
            for layer in stack:
                layers.enter_context(layer)  # type: ignore[arg-type]
            mark_start(attempt)
            attempt.in_doubt = _always
            _call_here(attempt, job.handle)
        _commit(attempt)  # what a middleware wrote on leaving
    except BaseException:
        job_session.close()
        raise
    job_session.close()
    return None


def _call_here(attempt: Attempt, function: Callable[..., Any], *args: Any) -> None:
    job_session = attempt.current.job_session
    try:
        result = function(*args)
        if result is not None and inspect.isawaitable(result):  # an async function behind a sync decorator
            job_session.detach()
            attempt.wait_in_thread(result)
        _commit(attempt)
    except BaseException:
        job_session.rollback()
        raise


def _commit(attempt: Attempt) -> None:
    if attempt.left_behind:
        raise Interrupted("it was given up on")
    attempt.current.job_session.commit()


async def _call(attempt: Attempt, function: Callable[..., Any], *args: Any) -> None:
    job_session = attempt.current.job_session
    if not inspect.iscoroutinefunction(function):
        await attempt.in_thread(_call_here, attempt, function, *args)
        return
    if job_session.is_open:
        await attempt.in_thread(job_session.detach)
    try:
        await attempt.call(function, *args)
        if job_session.is_open:
            await attempt.in_thread(_commit, attempt)
    except Exception:
        if job_session.is_open:
            await attempt.in_thread(job_session.rollback)
        raise


async def _closing(attempt: Attempt, work: Awaitable[object]) -> None:
    try:
        await work
        if attempt.current.job_session.is_open:
            await attempt.in_thread(_commit, attempt)
    finally:
        if attempt.current.job_session.is_open:
            await attempt.in_thread(attempt.current.job_session.close)


async def call_in_session(attempt: Attempt, function: Callable[..., Any], *args: Any) -> None:
    """Sync code has its models in the job's session, which then commits or rolls back. Async code, detached."""
    await _closing(attempt, _call(attempt, function, *args))


def class_overrides(attempt: Attempt, base: type, hook: str) -> bool:
    cls = attempt.cls
    return cls is not None and issubclass(cls, base) and getattr(cls, hook) is not getattr(base, hook)
