"""The library's threads are daemons, so that a stuck job cannot keep the process from ending."""

import asyncio
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from notify._util import gevent_support

T = TypeVar("T")
Item = TypeVar("Item")
_TASKS_AT_ONCE = 25
_IDLE_SECONDS = 30


class _PoolThread(threading.Thread):
    pass


def is_pool_thread() -> bool:
    return isinstance(threading.current_thread(), _PoolThread)


class ThreadPool:
    """The pool grows on demand. The lanes bound how much runs at once."""

    def __init__(self) -> None:
        # By way of its module, where gevent replaces it.
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()

    def run(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.start(partial(_call, future, function, args))
        return future

    def start(self, call: Callable[[], None]) -> None:
        """Run `call`, which must not raise, on a free thread."""
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                _PoolThread(target=self._serve, name="notify-thread", daemon=True).start()
            self._calls.put(call)

    def _serve(self) -> None:
        while True:
            try:
                self._calls.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._idle:
                        self._idle -= 1
                        return
            else:
                with self._lock:
                    self._idle += 1


def _call(future: "asyncio.Future[Any]", function: Callable[..., object], args: tuple[object, ...]) -> None:
    try:
        result = function(*args)
    except BaseException as error:
        resolve(future, None, error)
    else:
        resolve(future, result, None)


class CallBatch(Generic[Item, T]):
    """A batch runs short calls one after another, since waking a thread for each costs more than the calls do.

    Its owner halts it after a moment, so that nothing waits long behind a call that blocks.
    """

    def __init__(self, items: Sequence[Item], report: Callable[[T], None]) -> None:
        """`report` takes each result, on the thread that made it."""
        self._waiting = deque(items)
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._running: Item | None = None
        self._late: asyncio.Future[T] | None = None
        self._unstarted_tasks = 0
        self._has_waited = False

    def run(self, function: Callable[[Item], T], has_room: Callable[[], bool] = lambda: True) -> None:
        """Call `function`, which must not raise, for each item on this thread."""
        while has_room() and (item := self._next()) is not None:
            self._end(function(item))

    def start_tasks(self, function: Callable[[Item], Awaitable[T]], count: int = 1) -> None:
        """Await `function` for each item on this loop, in a task of its own, since a job may cancel its task.

        Several tasks are made at once, so that calls which never wait do not each cost a turn of the loop.
        """
        loop, context = asyncio.get_running_loop(), copy_context()

        async def run() -> None:
            self._unstarted_tasks -= 1
            if self._running is not None:
                self._has_waited = True
            elif (item := self._next()) is not None:
                self._end(await function(item))
                if not self._unstarted_tasks:
                    context.run(self.start_tasks, function, 1 if self._has_waited else _TASKS_AT_ONCE)

        self._unstarted_tasks, self._has_waited = min(count, len(self._waiting)), False
        self._tasks = [_new_task(loop, run(), name="job", context=context.copy()) for _ in range(self._unstarted_tasks)]

    def halt(self) -> "tuple[list[Item], tuple[Item, asyncio.Future[T]] | None]":
        """Start no more. Return the items that have not started, and the running one with its result to come."""
        with self._lock:
            waiting = list(self._waiting)
            self._waiting.clear()
            if self._running is None:
                return waiting, None
            self._late = self._loop.create_future()
            return waiting, (self._running, self._late)

    def _next(self) -> Item | None:
        with self._lock:
            self._running = self._waiting.popleft() if self._waiting else None
            return self._running

    def _end(self, result: T) -> None:
        with self._lock:
            self._running = None
            if self._late is None:
                self._report(result)
            else:
                resolve(self._late, result, None)


class GroupCommit(Generic[Item, T]):
    """A group commit writes the items of all threads that came during the last write, since each write is costly."""

    def __init__(self, write: Callable[[list[Item]], Sequence[T]]) -> None:
        """`write` returns a result for each item."""
        self._write = write
        self._items: list[Item] = []
        self._written = Future[Sequence[T]]()
        self._lock, self._turn = threading.Lock(), threading.Lock()

    def write(self, item: Item) -> T:
        """Return the item's result, or raise the error of the write that has taken it."""
        with self._lock:
            items, written, place = self._items, self._written, len(self._items)
            items.append(item)
        if place == 0:
            with self._turn:
                with self._lock:
                    self._items, self._written = [], Future()
                try:
                    written.set_result(self._write(items))
                except BaseException as error:
                    written.set_exception(error)
        return written.result()[place]


def side_by_side(function: Callable[[Any], T], items: Sequence[Any], at_once: int) -> list[T]:
    """Call `function` for each item in parallel, and wait for all."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(at_once, "notify-call") as pool:
        return list(pool.map(function, items))


def as_failure(error: BaseException) -> Exception:
    """sys.exit() in a job is that job's failure; passed on as it is, it would stop the event loop."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    failure = RuntimeError(f"The code raised {error!r}.")
    failure.__cause__ = error
    return failure


def resolve(future: "asyncio.Future[Any]", result: object, error: BaseException | None) -> None:
    """Finish `future` from another thread."""
    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_finish, future, result, error)


def _finish(future: "asyncio.Future[Any]", result: object, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(as_failure(error))


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
    """Make a task that shows its context, which Python 3.11's tasks do not."""
    if options.get("context") is None:
        options["context"] = copy_context()
    task = asyncio.Task(coroutine, loop=loop, **options)
    task.context = options["context"]  # type: ignore[attr-defined]
    return task


class _LoopExecutor(ThreadPoolExecutor):
    """The stock executor refuses work once the main thread has ended, though other threads may still be sending."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(function, *args, **kwargs)
        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, name="notify-thread", daemon=True).start()
        return future


class LoopThread:
    """A loop thread runs an event loop, and starts on first use."""

    def __init__(self, name: str) -> None:
        self.factory: Callable[[], asyncio.AbstractEventLoop] | None = None
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    @property
    def started(self) -> bool:
        return self._loop is not None

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = loop = gevent_support.new_event_loop(self.factory)
                loop.set_task_factory(_new_task)
                loop.set_default_executor(_LoopExecutor())
                self._thread = threading.Thread(target=self._serve, args=(loop,), name=self._name, daemon=True)
                self._thread.start()
            return self._loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def running_context(self) -> Context | None:
        """The context variables of the task that the loop is inside at this moment, if any."""
        return getattr(asyncio.current_task(self.loop), "context", None)

    def stop(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            # sys.exit() in any task breaks out of the loop, which other jobs still need.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
                loop.close()
