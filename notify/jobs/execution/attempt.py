"""One run of one claimed job: where its user code runs, and how it is stopped."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, TypeVar

from notify._util.threads import resolve
from notify.errors import NotifyError
from notify.jobs.current import CurrentJob
from notify.jobs.envelope import Envelope, History
from notify.payload.codec import texts_in
from notify.queues.base import QueuedJob
from notify.tenancy import load_tenant

T = TypeVar("T")
Place = Literal["worker", "thread", "user_loop"]


class Skip(NotifyError):
    """Ends a job that should not run. The message is the reason."""


class Interrupted(NotifyError):
    """The worker gives the job back, through no fault of the job's."""


def _never() -> bool:
    return False


class Attempt:
    unwinds_on_interrupt = False

    def __init__(self, job: QueuedJob, envelope: Envelope, history: History, current: CurrentJob) -> None:
        self.job = job
        self.envelope = envelope
        self.history = history
        self.current = current
        self.cls: type | None = None
        """The job's or notification's, if this process has it."""
        self.body: Any = None
        """The payload's JSON."""
        self.models: dict[Any, Any] = {}
        self.hidden: set[Any] = set()
        """Those of its models that were not found, and are not known to be gone."""
        self.shares_models = False
        self.problem: Exception | None = None
        """Found before it started; it ends with this in place of running."""
        self.prepared: Any = None
        self.work: Any = None
        """The kind's own: what it has read for the claim, and what it makes as it runs."""
        self.secrets: list[str] = []
        self.in_doubt: Callable[[], bool] = _never
        """Whether its effect may have happened, were it cut off now."""
        self.lease_ends = float("inf")
        """By `time.monotonic()`; the worker's heartbeat moves it."""
        self.started_at = 0.0
        self.span: Any = None
        self.stopped: Exception | None = None
        self.left_behind = False
        """It has been failed while its code runs on. What that still writes is rolled back."""
        self.perishable = False
        """What its claim read would be out of date after a wait for a slot."""
        self.waited = False
        self.quick_place: Place | None = None
        """Where it can run from start to end, if it needs nothing else of the worker."""
        self.place: Place = "worker"
        self.user_task: asyncio.Task[None] | None = None
        self.task: asyncio.Task[Any] | None = None
        self._context: contextvars.Context | None = None
        self._cancelled_task: asyncio.Task[Any] | None = None

    @property
    def lane(self) -> str:
        """Its own, also while it runs alone."""
        return self.history.lane or self.job.partition.lane

    def all_secrets(self) -> list[str]:
        """What its errors must not show. That includes the values of an encrypted payload."""
        values = texts_in(self.body) if self.envelope.policy.encrypted else ()
        return [*self.current.app.secrets, *self.secrets, *values]

    def stop(self, reason: Exception) -> None:
        """Cancel what can be cancelled. A thread runs on, and the attempt goes no further when it returns."""
        self.stopped = self.stopped or reason
        if self.place == "user_loop":
            self.current.app.user_loop.loop.call_soon_threadsafe(lambda: self.user_task and self.user_task.cancel())
        elif self.place == "worker" and self.task is not None and self._cancelled_task is None:
            self._cancelled_task = self.task
            self.task.cancel()

    async def stoppable(self, awaitable: Awaitable[T]) -> T:
        """Raises the reason for a `stop` in place of the cancellation that it caused."""
        try:
            return await awaitable
        except asyncio.CancelledError:
            task, self._cancelled_task = self._cancelled_task, None
            if task is None or self.stopped is None or task.uncancel():
                raise
            raise self.stopped from None

    def checkpoint(self) -> None:
        """Call before any step with an effect."""
        if self.stopped is not None:
            raise self.stopped
        if time.monotonic() > self.lease_ends:
            raise Interrupted("its lease ran out before it started")

    def move_to_quick_place(self, worker_loop: asyncio.AbstractEventLoop) -> None:
        self.place, self._loop = self.quick_place or "worker", worker_loop

    def renew_context(self) -> None:
        """Let the next step see the context variables as they are then."""
        self._context = None

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        step: Awaitable[T] = self.current.app.threads.run(self._step, self._shared_context(), function, args)
        return await self._away("thread", step)

    async def in_shared_thread(self, function: Callable[..., T], *args: Any) -> T:
        """As `in_thread`, for a step that is usually short."""
        step: Awaitable[T] = self.current.app.threads.run_together(self._step, self._shared_context(), function, args)
        return await self._away("thread", step)

    def _step(self, context: contextvars.Context, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        return context.run(self._surrounded, function, args)

    def _surrounded(self, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        with self.surroundings():
            return function(*args)

    def surroundings(self) -> AbstractContextManager[object]:
        app = self.current.app
        return app.framework.around(self.current.job_session, app.tenants.entered(load_tenant(self.envelope.tenant)))

    async def in_thread_after_user_loop(self, function: Callable[..., T], *args: Any) -> T:
        """From the task of an async job that has ended. It cannot be cancelled from here on, since a thread cannot."""
        self.user_task = None
        return await self._away("thread", self.current.app.threads.run(contextvars.copy_context().run, function, *args))

    async def on_user_loop(self, awaitable: Awaitable[T], context: contextvars.Context | None = None) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        loop, stopped_before = self.current.app.user_loop.loop, self.stopped
        context = self._shared_context() if context is None else context

        async def run() -> tuple[T | None, BaseException | None]:
            try:
                self.user_task = asyncio.current_task()
                if self.stopped is not stopped_before and self.stopped is not None:
                    getattr(awaitable, "close", lambda: None)()
                    raise self.stopped
                with self.surroundings():
                    return await awaitable, None
            except BaseException as error:
                return None, self.stopped if self.stopped and isinstance(error, asyncio.CancelledError) else error
            finally:
                self.user_task = None

        def start() -> None:
            # From a callback, since the next step cannot enter the context until this task has left it.
            loop.create_task(run(), context=context).add_done_callback(lambda task: resolve(done, *task.result()))

        loop.call_soon_threadsafe(start)
        return await self._away("user_loop", done)

    def wait_in_thread(self, awaitable: Awaitable[T]) -> T:
        """`on_user_loop`, for code that `in_thread` is running."""
        step = self.on_user_loop(awaitable, contextvars.copy_context())
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Run a function of the user's, sync or async."""
        if self.stopped is not None:
            raise self.stopped
        return await self.clean_up(function, *args)

    async def clean_up(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """As `call`, even after a `stop`."""
        result = function(*args) if inspect.iscoroutinefunction(function) else await self.in_thread(function, *args)
        return await self.on_user_loop(result) if inspect.isawaitable(result) else result

    def _shared_context(self) -> contextvars.Context:
        """One for all the steps, so that what a middleware sets on entering is there for the job and on leaving."""
        if self._context is None:
            self._context, self._loop = contextvars.copy_context(), asyncio.get_running_loop()
        return self._context

    async def _away(self, place: Place, step: Awaitable[T]) -> T:
        before, self.place = self.place, place
        try:
            return await step
        finally:
            self.place = before
