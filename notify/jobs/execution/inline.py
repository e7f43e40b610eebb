"""A job that runs inline uses the thread or task of its caller, and no queue."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import TypeVar

import msgspec

from notify._util.aio import awaited, can_await, finished, is_async, off_loop, result_of
from notify.errors import UsageError
from notify.jobs import keys
from notify.jobs.current import CurrentJob, running
from notify.jobs.execution.attempt import timeout_error
from notify.jobs.execution.executors import Executor, is_sync
from notify.jobs.execution.outcome import describe
from notify.jobs.job import Middleware
from notify.jobs.runtime import Runtime
from notify.orm.callbacks import ForwardedTransaction
from notify.payload.codec import Encoder
from notify.payload.texts import texts_in

log = logging.getLogger("notify")
T = TypeVar("T")


class InlineExecutor(Executor):
    """The inline executor runs a job in the caller's own thread or task, for `dispatch_now` and `notify_now`."""

    def __init__(self, current: CurrentJob, async_name: str) -> None:
        self.current = current
        self.secrets = list(current.app.secrets)
        self._app = current.app
        self._async_name = async_name
        self._context: Context | None = None

    async def in_thread(self, function: Callable[..., T], *args: object) -> T:
        return function(*args) if self._context is None else self._context.run(function, *args)

    async def wait_for(self, awaitable: Awaitable[T]) -> T:
        return self._wait(awaitable, self._context)

    async def through(self, stack: list[Middleware], inner: Callable[[], Awaitable[T]]) -> T | None:
        if self._context is not None or is_sync(stack) or can_await():
            return await super().through(stack, inner)
        # Async layers run on another thread, and what they set on entering must be there for the job and on leaving.
        self._context = copy_context()
        try:
            return await super().through(stack, inner)
        finally:
            self._context = None

    def _wait(self, awaitable: Awaitable[T], context: Context | None) -> T:
        app, timeout = self._app, self.current.timeout
        if can_await():
            return awaited(within(timeout, awaitable))
        if app.user_loop.is_current:
            getattr(awaitable, "close", lambda: None)()
            raise UsageError(
                f"An async job would wait here for its own event loop. Write `await {self._async_name}(...)`."
            )
        with ForwardedTransaction(lambda: app.orm.transaction([], None, self._async_name, tentative=True)) as forwarded:
            return _wait_on(app.user_loop.loop, forwarded.during(within(timeout, awaitable)), context)

    def run_as_worker(self, function: Callable[..., object], *args: object) -> object:
        """Call a function of the user's away from the caller's loop. Async code goes to the loop of a worker's jobs."""
        app = self._app
        result = function(*args) if is_async(function) else off_loop(function, *args)
        if not inspect.isawaitable(result):
            return result
        if not can_await() or app.user_loop.is_current:
            return self._wait(result, None)
        with ForwardedTransaction(lambda: app.orm.transaction([], None, self._async_name)) as forwarded:
            return result_of(app.user_loop.submit(forwarded.during(within(self.current.timeout, result))))

    def run_hook(self, hook: Callable[..., object], *args: object) -> None:
        """Call a hook of a job or notification, and log what it raises."""
        try:
            finished(self.call(hook, *args))
        except Exception as error:
            self.current.job_session.close()
            log.error("%s raised: %s", hook.__qualname__, self._describe(error, getattr(hook, "__self__", None)))

    def _describe(self, error: Exception, owner: object) -> str:
        """The description leaves out the values of an encrypted job or notification."""
        if not getattr(owner, "__notify_options__", {}).get("encrypted"):
            return describe(error, self.secrets)
        try:
            stored = msgspec.json.decode(Encoder(self._app.orm, self._async_name).json(owner))
        except Exception:
            return type(error).__name__  # its values cannot be listed, so the message cannot be made safe
        return describe(error, [*self.secrets, *texts_in([stored])])

    def free_keys(self) -> None:
        """Release the keys that the job holds, as a worker's commit would."""
        if held := self.current.held_keys:
            self._app.store.transact(lambda connection: keys.release(connection, held))
            held.clear()


@contextmanager
def inline(app: Runtime, id: str, timeout: float, async_name: str) -> Iterator[InlineExecutor]:
    """Run a block as the current job. `async_name` is the async variant of the call, for errors to name."""
    executor = InlineExecutor(CurrentJob(id, 1, timeout, app, app.orm.job_session()), async_name)
    token = running.set(executor.current)
    try:
        yield executor
    finally:
        running.reset(token)
        executor.current.job_session.close()
        executor.free_keys()


async def within(timeout: float, awaitable: Awaitable[T], not_counted: Callable[[], float] = float) -> T:
    """Await it for `timeout` seconds, besides those that `not_counted` has added up."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    timer: asyncio.TimerHandle

    def expire() -> None:
        nonlocal timer
        if (left := deadline + not_counted() - loop.time()) > 0:
            timer = loop.call_later(left, expire)
        else:
            limit.reschedule(loop.time())

    timer = loop.call_later(timeout, expire)
    try:
        async with asyncio.timeout(None) as limit:
            return await awaitable
    except TimeoutError:
        if not limit.expired():
            raise
        raise timeout_error(timeout) from None
    finally:
        timer.cancel()


def _wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T], context: Context | None) -> T:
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
