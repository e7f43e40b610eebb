"""Runs user code in the caller's own thread or task, for `dispatch_now` and `notify_now`."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import msgspec

from notify._util.aio import awaited, can_await, off_loop, result_of
from notify._util.clock import new_id
from notify.errors import AttemptTimeout, Release, StoreError, UsageError
from notify.jobs import keys
from notify.jobs.current import CurrentJob, current_job, running
from notify.jobs.envelope import Key
from notify.jobs.execution.outcome import Defaults, describe
from notify.jobs.execution.stack import Middleware, checked_stack, is_sync, through
from notify.jobs.job import Job
from notify.jobs.planning import unique_names
from notify.jobs.renewing import holding
from notify.jobs.runtime import Parts
from notify.orm.callbacks import ForwardedTransaction
from notify.payload.codec import Encoder, texts_in

log = logging.getLogger("notify")
T = TypeVar("T")


async def within(timeout: float, awaitable: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(timeout) as limit:
            return await awaitable
    except TimeoutError:
        if not limit.expired():
            raise
        raise AttemptTimeout(f"The attempt ran past its timeout of {timeout:g} s.") from None


class Here:
    """Calls sync or async user code from sync code or from an async variant, and waits for it."""

    unwinds_on_interrupt = True

    def __init__(self, app: Parts, timeout: float, async_name: str) -> None:
        self._app = app
        self._timeout = timeout
        self._async_name = async_name
        self.secrets = list(app.secrets)
        self._shared: contextvars.Context | None = None

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._wait(function(*args), None)

    def _wait(self, result: Any, context: contextvars.Context | None) -> Any:
        if not inspect.isawaitable(result):
            return result
        if can_await():
            return awaited(within(self._timeout, result))
        if self._app.user_loop.is_current:
            getattr(result, "close", lambda: None)()
            raise UsageError(
                f"An async job would wait here for its own event loop. Write `await {self._async_name}(...)`."
            )
        with ForwardedTransaction(
            lambda: self._app.orm.transaction([], None, self._async_name, tentative=True)
        ) as forwarded:
            return _wait_on(self._app.user_loop.loop, forwarded.during(within(self._timeout, result)), context)

    def run_as_worker(self, function: Callable[..., Any], *args: Any) -> Any:
        """As `run`, but the caller's loop runs none of it: async code goes to the loop that a worker would use."""
        result = function(*args) if inspect.iscoroutinefunction(function) else off_loop(function, *args)
        if not (inspect.isawaitable(result) and can_await()) or self._app.user_loop.is_current:
            return self._wait(result, None)
        with ForwardedTransaction(lambda: self._app.orm.transaction([], None, self._async_name)) as forwarded:
            return result_of(self._app.user_loop.submit(forwarded.during(within(self._timeout, result))))

    def run_hook(self, function: Callable[..., Any], *args: Any) -> None:
        try:
            self.run(function, *args)
        except Exception as error:
            current_job().job_session.close()
            log.error("%s raised: %s", function.__qualname__, self._describe(error, function))

    def _describe(self, error: Exception, hook: Callable[..., Any]) -> str:
        """Without the values of the hook's job or notification, if that is encrypted."""
        owner = getattr(hook, "__self__", None)
        if not getattr(owner, "__notify_options__", {}).get("encrypted"):
            return describe(error, self.secrets)
        try:
            stored = msgspec.json.decode(Encoder(self._app.orm, self._async_name).json(owner))
        except Exception:
            return type(error).__name__  # its values cannot be listed, so the message cannot be made safe
        return describe(error, [*self.secrets, *texts_in([stored])])

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        shared = self._shared
        return self._wait(function(*args) if shared is None else shared.run(function, *args), shared)

    clean_up = call

    async def stoppable(self, awaitable: Awaitable[T]) -> T:
        return await awaitable

    def inside(self, stack: list[Middleware], inner: Callable[[], Any]) -> Any:
        # Async layers run on another thread, and what they set on entering must be there for the job and on leaving.
        self._shared = None if can_await() or is_sync(stack) else contextvars.copy_context()
        return _finished(through(stack, self, lambda: self.call(inner)))


def _wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T], context: contextvars.Context | None) -> T:
    done = threading.Event()
    outcome: Future[T] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await awaitable)
        except BaseException as error:  # sys.exit() is for the caller; here it would stop the loop
            outcome.set_exception(error)

    def start() -> None:
        # From a callback, since the next step cannot enter the context until this task has left it.
        loop.create_task(run(), context=context).add_done_callback(lambda _: done.set())

    loop.call_soon_threadsafe(start)
    done.wait()
    return outcome.result()


def _finished(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("the coroutine suspended")


@contextmanager
def as_job(app: Parts, id: str, timeout: float) -> Iterator[CurrentJob]:
    current = CurrentJob(id, 1, timeout, app, app.orm.job_session())
    token = running.set(current)
    try:
        yield current
    finally:
        running.reset(token)
        current.job_session.close()
        _free_keys(current)


def _free_keys(current: CurrentJob) -> None:
    if current.held_keys:
        current.app.store.transact(lambda connection: keys.release(connection, current.held_keys))
        current.held_keys.clear()


def run_now(app: Parts, job: Job) -> Any:
    options = job.__notify_options__
    timeout = options.get("timeout", Defaults().timeout)
    here = Here(app, timeout, "adispatch_now")
    with as_job(app, new_id(app.clock.now()), timeout) as current, ExitStack() as renewals:
        if options.get("unique"):
            # No worker will clean up after this process, so the key lapses unless it is renewed.
            name, *aliases = unique_names(job, Encoder(app.orm, "adispatch_now"))
            key = Key(name, current.id, timeout, aliases)
            if not app.store.transact(lambda connection: keys.take(connection, key, app.clock.now())):
                return None
            current.held_keys += keys.held_as(key)
            renewals.enter_context(holding(app, key))

        def handle() -> Any:
            try:
                result = here.run(job.handle)
                current.job_session.commit()
                return result
            except BaseException:
                current.job_session.rollback()
                raise

        try:
            result = here.inside(checked_stack(job.middleware()), handle)
            current.job_session.commit()
            return result
        except Release:
            raise
        except Exception as error:
            current.job_session.close()
            with suppress(StoreError):  # tried again on leaving
                _free_keys(current)
            current.error = error
            here.run_hook(job.on_failure, error)
            current.job_session.commit()
            raise
