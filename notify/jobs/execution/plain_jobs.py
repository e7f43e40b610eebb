"""A plain job runs its `handle` inside its middleware and session, in a worker or inline."""

from collections.abc import Coroutine, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial

from notify._util.aio import finished, is_async
from notify._util.clock import new_id
from notify.errors import PayloadError, Release, StoreError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Place
from notify.jobs.execution.executors import Executor, WorkerExecutor, checked_stack, is_sync
from notify.jobs.execution.handler import Handler, Hook, class_overrides
from notify.jobs.execution.inline import inline
from notify.jobs.execution.outcome import Outcome
from notify.jobs.job import Job, Middleware
from notify.jobs.options import DEFAULT_TIMEOUT, overrides
from notify.jobs.planning import unique_names
from notify.jobs.renewing import holding
from notify.jobs.runtime import Runtime
from notify.payload.codec import Encoder


class JobHandler(Handler[None, None]):
    def prepare(self, attempts: Sequence[Attempt[None]]) -> None:
        super().prepare(attempts)
        for attempt in attempts:
            attempt.perishable = bool(attempt.models)  # a job may change its models, so they must be fresh
            attempt.quick_place = None if attempt.envelope.policy.at_most_once else _quick_place(attempt.cls)

    async def run(self, attempt: Attempt[None], executor: WorkerExecutor) -> None:
        # A quick job has no middleware or models, so it can be opened wherever it is.
        if executor.home != "worker":
            await _run(*_open(attempt), executor, attempt)
        elif async_job := await executor.on_one_thread(partial(_run_if_sync, attempt)):
            await _run(*async_job, executor, attempt)

    def after(self, outcome: Outcome[None, None]) -> Hook | None:
        has_hook = outcome.state == "failed" and class_overrides(outcome.attempt, Job, "on_failure")
        return partial(_on_failure, outcome) if has_hook else None


def run_now(app: Runtime, job: Job) -> object:
    """Run a job for `dispatch_now`, and return what its `handle` returns."""
    options = job.__notify_options__
    id, timeout = new_id(app.clock.now()), options.get("timeout", DEFAULT_TIMEOUT)
    with inline(app, id, timeout, "adispatch_now") as executor, ExitStack() as renewals:
        current = executor.current
        if options.get("unique"):
            # No worker will clean up after this process, so the key lapses unless it is renewed.
            name, *aliases = unique_names(job, Encoder(app.orm, "adispatch_now"))
            key = Key(name, id, timeout, aliases)
            if not app.store.transact(lambda connection: keys.take(connection, key, app.clock.now())):
                return None
            current.held_keys += keys.held_as(key)
            renewals.enter_context(holding(app, key))
        try:
            return finished(_run(job, checked_stack(job.middleware()), executor))
        except Release:
            raise
        except Exception as error:
            current.job_session.close()
            with suppress(StoreError):  # tried again on leaving
                executor.free_keys()
            current.error = error
            executor.run_hook(job.on_failure, error)
            current.job_session.commit()
            raise


def _run(
    job: Job, stack: list[Middleware], executor: Executor, attempt: Attempt[None] | None = None
) -> Coroutine[object, None, object]:
    """Run `handle` inside its middleware and its session. Every job goes through here."""

    async def handle() -> object:
        if attempt is not None:
            if attempt.envelope.policy.at_most_once:
                await executor.in_thread(attempt.mark_start)
            attempt.begin()
        return await executor.in_session(job.handle)

    return executor.closing(executor.through(stack, handle) if stack else handle())


def _open(attempt: Attempt[None]) -> tuple[Job, list[Middleware]]:
    job = loading.decode(attempt, "job")
    if not isinstance(job, Job):
        attempt.problem = PayloadError(f"{attempt.envelope.name} is not a Job.")
        raise attempt.problem
    return job, checked_stack(job.middleware()) if overrides(job, Job, "middleware") else []


async def _run_if_sync(attempt: Attempt[None], executor: Executor) -> tuple[Job, list[Middleware]] | None:
    """A job with no async part runs here from start to end. Any other is returned, so that it holds no thread."""
    try:
        job, stack = _open(attempt)
        if is_async(job.handle) or not is_sync(stack):
            attempt.current.job_session.commit()
            return job, stack
    except BaseException:
        attempt.current.job_session.close()
        raise
    await _run(job, stack, executor, attempt)
    return None


async def _on_failure(outcome: Outcome[None, None], executor: Executor) -> None:
    def reloaded() -> Job:
        loading.reload(outcome.attempt)
        job: Job = loading.decode(outcome.attempt, "job", missing_as_none=True)
        return job

    job = await executor.in_thread(reloaded)
    await executor.closing(executor.in_session(job.on_failure, outcome.error))


@cache
def _quick_place(cls: type | None) -> Place | None:
    if cls is None or not issubclass(cls, Job) or cls.middleware is not Job.middleware:
        return None
    return "user_loop" if is_async(cls.handle) else "thread"
