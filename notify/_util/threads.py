"""Daemon threads to run things on. A stuck job must not keep the process from ending, as an executor's thread would."""

import asyncio
import queue
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar

from notify._util import gevent_support

T = TypeVar("T")
_IDLE_SECONDS = 30
_BLOCKED_SECONDS = 0.008


class ThreadPool:
    """Grows on demand; the lanes bound how much runs at once."""

    def __init__(self) -> None:
        # By way of its module, where gevent replaces it.
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()
        self._boarding: _Convoy | None = None

    def run_together(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        """As `run`, for one event loop. Calls from the same turn of it share a thread, unless one of them blocks."""
        loop = asyncio.get_running_loop()
        if self._boarding is None or self._boarding.loop is not loop:
            self._boarding = _Convoy(self, loop)
            loop.call_soon(self._depart, self._boarding)
        future: asyncio.Future[T] = loop.create_future()
        self._boarding.waiting.append((future, function, args))
        return future

    def _depart(self, convoy: "_Convoy") -> None:
        self._boarding = None
        convoy.depart()

    def run(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def call() -> None:
            try:
                result = function(*args)
            except BaseException as error:
                resolve(future, None, error)
            else:
                resolve(future, result, None)

        self.start(call)
        return future

    def start(self, call: Callable[[], None]) -> None:
        """`call` must not raise."""
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._serve, name="notify-thread", daemon=True).start()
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


class _Convoy:
    """Threads that wake for a short call each spend more on passing the GIL around than on the calls."""

    def __init__(self, pool: ThreadPool, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: deque[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._pool = pool
        self._ended: deque[tuple[asyncio.Future[Any], object, BaseException | None]] = deque()
        self._is_split = False

    def depart(self) -> None:
        if len(self.waiting) > 1:
            self.loop.call_later(_BLOCKED_SECONDS, self._check)
        self._pool.start(self._serve)

    def _serve(self) -> None:
        while True:
            try:
                future, function, args = self.waiting.popleft()
            except IndexError:
                break
            try:
                self._ended.append((future, function(*args), None))
            except BaseException as error:
                self._ended.append((future, None, error))
            if self._is_split:
                break
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        while self._ended:
            _finish(*self._ended.popleft())

    def _check(self) -> None:
        """Nothing that has ended, or has yet to start, waits long behind a call that blocks."""
        self._is_split = True
        self._deliver()
        for _ in range(len(self.waiting)):
            self._pool.start(self._serve)


def side_by_side(function: Callable[[Any], T], items: Sequence[Any], at_once: int) -> list[T]:
    """Blocks until all have ended."""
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
    """It shows its context, which Python 3.11's tasks do not."""
    if options.get("context") is None:
        options["context"] = copy_context()
    task = asyncio.Task(coroutine, loop=loop, **options)
    task.context = options["context"]  # type: ignore[attr-defined]
    return task


class LoopThread:
    """An event loop on a thread of its own, started on first use."""

    def __init__(self, name: str) -> None:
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
                self._loop = loop = gevent_support.new_event_loop()
                loop.set_task_factory(_new_task)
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
