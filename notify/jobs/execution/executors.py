"""An executor runs users' code for one job: on a worker's threads and loops, or inline in the caller.

A job's steps are written once, as a coroutine over an `Executor`. Where the executor may block, that coroutine never
suspends, and `finished` drives it without an event loop.
"""

import asyncio
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from notify._util.aio import finished, is_async, suspend
from notify._util.threads import as_failure, resolve
from notify.errors import UsageError
from notify.jobs.current import CurrentJob
from notify.jobs.execution.attempt import Attempt, Interrupted, Place
from notify.jobs.job import Middleware
from notify.tenancy import load_tenant

if TYPE_CHECKING:
    from notify.jobs.batches.cancellations import Cancellations

T = TypeVar("T")


class Executor(ABC):
    """The base class builds middleware and session handling on two steps: `in_thread` and `wait_for`."""

    current: CurrentJob
    may_block = True
    """Whether the steps have a thread to themselves, so that `in_thread` is a plain call."""

    @abstractmethod
    async def in_thread(self, function: Callable[..., T], *args: object) -> T:
        """Call a function that may block."""

    @abstractmethod
    async def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Await users' async code."""

    async def on_one_thread(self, steps: "Callable[[Executor], Coroutine[object, None, T]]") -> T:
        """Run several steps on the same thread, as a sync middleware and its job need."""
        return await steps(self)

    async def stoppable(self, awaitable: Awaitable[T]) -> T:
        """Await it, and raise the reason for a stop in place of the cancellation that the stop caused."""
        return await awaitable

    @property
    def stopped(self) -> Exception | None:
        """The reason for which the job is to go no further."""
        return None

    async def call(self, function: Callable[..., object], /, *args: object) -> object:
        """Call a function of the user's, sync or async."""
        self._raise_if_stopped()
        return await self._call(function, *args)

    def _raise_if_stopped(self) -> None:
        if (reason := self.stopped) is not None:
            raise reason

    async def _call(self, function: Callable[..., object], /, *args: object) -> object:
        result = function(*args) if is_async(function) else await self.in_thread(function, *args)
        return await self.wait_for(result) if inspect.isawaitable(result) else result

    async def through(self, stack: list[Middleware], inner: Callable[[], Awaitable[T]]) -> T | None:
        """Await `inner()` inside each middleware. The result is None if one of them suppressed an error."""
        if not stack:
            return await inner()
        layer, *rest = stack
        enter: Callable[..., object]
        leave: Callable[..., object]
        if isinstance(layer, AbstractContextManager):
            enter, leave = layer.__enter__, layer.__exit__
        else:
            enter, leave = layer.__aenter__, layer.__aexit__
        await self.call(enter)
        try:
            result = await self.stoppable(self.through(rest, inner))
        except BaseException as error:
            # A cancelled task may leave the job running in its thread, still inside the layers.
            if not (isinstance(error, Exception) or self.may_block):
                raise
            if not await self._call(leave, type(error), error, error.__traceback__):
                raise
            return None
        await self._call(leave, None, None, None)
        return result

    async def in_session(self, function: Callable[..., object], *args: object) -> object:
        """Call a function of the user's, then commit the job's session or roll it back.

        Sync code has its models in that session. Async code gets them detached.
        """
        session, awaits = self.current.job_session, is_async(function)
        if not (awaits or self.may_block):
            return await self.on_one_thread(lambda executor: executor.in_session(function, *args))
        try:
            result: Any = None if awaits else await self.in_thread(function, *args)
            # A sync decorator may hide an async function.
            if awaits or (result is not None and inspect.isawaitable(result)):
                if session.is_open:
                    await self.in_thread(session.detach)
                if awaits:
                    self._raise_if_stopped()
                    result = function(*args)
                result = await self.wait_for(result)
            if session.is_open or self.current.left_behind:
                await self.in_thread(self._commit)
        except BaseException:
            if session.is_open:
                await self.in_thread(session.rollback)
            raise
        return result

    async def closing(self, work: Awaitable[T]) -> T:
        """Await `work`, commit what is left in the job's session, and close it."""
        session = self.current.job_session
        try:
            result = await work
            if session.is_open or self.current.left_behind:
                await self.in_thread(self._commit)
            return result
        finally:
            if session.is_open:
                await self.in_thread(session.close)

    def _commit(self) -> None:
        """The check is made on the thread, since the timeout may come while the thread enters the job's tenant."""
        if self.current.left_behind:
            raise Interrupted("it was given up on")
        self.current.job_session.commit()


class WorkerExecutor(Executor):
    """The worker's executor moves each step from `home`, where the job's coroutine runs, to a thread or the user loop.

    A job whose home is a thread or the user loop needs no such moves, which makes it much cheaper.
    """

    def __init__(self, attempt: Attempt, worker_loop: asyncio.AbstractEventLoop, home: Place = "worker") -> None:
        self.current = attempt.current
        self.home = home
        self.may_block = home == "thread"
        self.is_ahead = False
        """Whether the job runs on a thread ahead of its slot, so that its steps are plain calls."""
        self._attempt = attempt
        self._worker_loop = worker_loop
        self._context: Context | None = None

    async def run(self, job: "Callable[[Attempt, WorkerExecutor], Awaitable[None]]") -> Exception | None:
        """Run a whole job, and return the error that ended it."""
        attempt = self._attempt
        try:
            if self.home == "worker":
                attempt.task = None if self.is_ahead else asyncio.current_task()
                await job(attempt, self)
                return None
            attempt.place = self.home
            attempt.checkpoint()  # a stop until now found nothing to cancel
            with self._surroundings():
                await job(attempt, self)
            return None
        except BaseException as error:
            if self.home != "worker" or isinstance(error, Exception):
                return self._reason_for(error)
            if (stop := self._stop_behind(error)) is None:
                raise
            return stop
        finally:
            attempt.place, attempt.task, attempt.user_task = "worker", None, None

    @property
    def stopped(self) -> Exception | None:
        return self._attempt.stopped

    def renew_context(self) -> None:
        """Let the next step see the context variables as they are then."""
        self._context = None

    async def in_thread(self, function: Callable[..., T], *args: object) -> T:
        if self.may_block:
            return function(*args)
        if self.is_ahead:
            try:
                return self._surrounded(function, args)
            except BaseException as error:
                if (failure := as_failure(error)) is error:
                    raise
                raise failure from error
        if self.home == "user_loop":
            self._attempt.user_task = None  # a thread cannot be cancelled, so the task must wait for it
        context = copy_context() if self.home == "user_loop" else self._shared_context()
        return await self._at("thread", self.current.app.threads.run(context.run, self._surrounded, function, args))

    async def take_slot(self, size: int) -> None:
        """Wait for a slot, with a message of `size` bytes. The job goes on as a task of the worker's loop."""
        attempt, ready_at = self._attempt, time.monotonic()
        attempt.size, attempt.waiting_since, attempt.place = size, ready_at, "worker"
        await suspend()
        self.is_ahead, attempt.task = False, asyncio.current_task(self._worker_loop)
        attempt.checkpoint()
        if attempt.cancellations is not None:
            await self.check_cancellations(attempt.cancellations)

    async def check_cancellations(self, cancellations: "Cancellations") -> None:
        if cancellations.is_stale:
            await self.in_thread(cancellations.read)
        cancellations.check(self._attempt.envelope.groups)

    async def on_one_thread(self, steps: Callable[[Executor], Coroutine[object, None, T]]) -> T:
        if self.may_block:
            return await steps(self)
        return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, "thread"))))

    async def wait_for(self, awaitable: Awaitable[T]) -> T:
        if self.home == "user_loop":
            self._attempt.user_task = asyncio.current_task()
            return await awaitable
        if self.home == "thread":
            step = self._on_user_loop(awaitable, copy_context())
            return asyncio.run_coroutine_threadsafe(step, self._worker_loop).result()
        return await self._on_user_loop(awaitable, self._shared_context())

    async def stoppable(self, awaitable: Awaitable[T]) -> T:
        try:
            return await awaitable
        except asyncio.CancelledError as error:
            if (stop := self._stop_behind(error)) is None:
                raise
            raise stop from None

    def _stop_behind(self, error: BaseException) -> Exception | None:
        """Return the reason for the attempt's stop, if that alone has cancelled its task."""
        if not isinstance(error, asyncio.CancelledError):
            return None
        attempt = self._attempt
        task, attempt.cancelled_task = attempt.cancelled_task, None
        return None if task is None or attempt.stopped is None or task.uncancel() else attempt.stopped

    async def _on_user_loop(self, awaitable: Awaitable[T], context: Context) -> T:
        attempt, stopped_before = self._attempt, self.stopped
        done: asyncio.Future[T] = self._worker_loop.create_future()
        loop = self.current.app.user_loop.loop

        async def run() -> tuple[T | None, Exception | None]:
            try:
                attempt.user_task = asyncio.current_task()
                if attempt.stopped is not stopped_before and attempt.stopped is not None:
                    getattr(awaitable, "close", lambda: None)()
                    raise attempt.stopped
                with self._surroundings():
                    return await awaitable, None
            except BaseException as error:
                return None, self._reason_for(error)
            finally:
                attempt.user_task = None

        def start() -> None:
            # From a callback, since the next step cannot enter the context until this task has left it.
            loop.create_task(run(), context=context).add_done_callback(lambda task: resolve(done, *task.result()))

        loop.call_soon_threadsafe(start)
        return await self._at("user_loop", done)

    def _reason_for(self, error: BaseException) -> Exception:
        return (self.stopped if isinstance(error, asyncio.CancelledError) else None) or as_failure(error)

    def _surroundings(self) -> AbstractContextManager[object]:
        app, tenant = self.current.app, load_tenant(self._attempt.envelope.tenant)
        return app.framework.around(self.current.job_session, app.tenants.entered(tenant))

    def _surrounded(self, function: Callable[..., T], args: tuple[object, ...]) -> T:
        with self._surroundings():
            return function(*args)

    def _shared_context(self) -> Context:
        """All steps share one context, so that what a middleware sets on entering is there for the job."""
        if self._context is None:
            self._context = copy_context()
        return self._context

    async def _at(self, place: Place, step: Awaitable[T]) -> T:
        attempt = self._attempt
        before, attempt.place = attempt.place, place
        try:
            return await step
        finally:
            attempt.place = before


def is_sync(stack: list[Middleware]) -> bool:
    return not stack or all(isinstance(layer, AbstractContextManager) for layer in stack)


def checked_stack(given: Iterable[object] | None) -> list[Middleware]:
    stack: list[Middleware] = []
    for layer in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(layer, AbstractContextManager | AbstractAsyncContextManager):
            raise UsageError(f"middleware() must return a list of context managers, but gave a {type(layer).__name__}.")
        stack.append(layer)
    return stack
