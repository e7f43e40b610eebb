"""One sync implementation also serves its async variant.

The variant runs it in a greenlet, as `AsyncSession.run_sync` does. So expired attributes load, and whatever would
block is awaited in its place.
"""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextvars import Context, copy_context
from functools import cache
from types import FunctionType, coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _greenlets() -> Any:
    """SQLAlchemy's greenlet functions, imported late so that `notify --help` stays quick."""
    from sqlalchemy.util import concurrency

    return concurrency


async def as_async(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    result: T = await _greenlets().greenlet_spawn(lambda: function(*args, **kwargs))
    return result


def is_async(function: Callable[..., object]) -> bool:
    """This is `inspect.iscoroutinefunction`, with a short cut for the methods that every job calls."""
    plain = getattr(function, "__func__", function)
    if type(plain) is FunctionType and not plain.__dict__:
        return bool(plain.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function)


def can_await() -> bool:
    is_inside: bool = _greenlets().in_greenlet()
    return is_inside


def awaited(awaitable: Awaitable[T]) -> T:
    # SQLAlchemy 2.0 has only the second name, which 2.1 means to retire.
    result: T = (getattr(_greenlets(), "await_", None) or _greenlets().await_only)(awaitable)
    return result


def off_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a blocking call; in a thread, if the caller is an async variant."""
    if can_await():
        return awaited(asyncio.to_thread(function, *args, **kwargs))
    return function(*args, **kwargs)


def off_loop_to_the_end(function: Callable[[], T]) -> T:
    """Make a blocking call as `off_loop` does, even if the caller is cancelled."""
    if not can_await():
        return function()
    call = asyncio.get_running_loop().run_in_executor(None, copy_context().run, function)
    try:
        return awaited(asyncio.shield(call))
    except asyncio.CancelledError:
        call.add_done_callback(_log_failure)
        raise


def _log_failure(call: "asyncio.Future[T]") -> None:
    if not call.cancelled() and (error := call.exception()):
        logging.getLogger("notify").error("A write that outlived its cancelled caller failed: %s", error)


def result_of(future: Future[T]) -> T:
    return awaited(asyncio.wrap_future(future)) if can_await() else future.result()


def iterate(items: AsyncIterable[T]) -> Iterator[T]:
    iterator = aiter(items)
    while True:
        try:
            yield awaited(anext(iterator))
        except StopAsyncIteration:
            return


def finished(steps: Coroutine[object, None, T]) -> T:
    """Run a coroutine that never suspends, and return its result."""
    try:
        steps.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("the coroutine suspended")


@coroutine
def suspend() -> Generator[None, None, None]:
    yield


@coroutine
def resumed(steps: Coroutine[Any, None, T]) -> Generator[Any, None, T]:
    """Go on with a coroutine that was started elsewhere, which a plain `await` refuses."""
    return (yield from steps.__await__())


class SharedTimer:
    """A shared timer serves many deadlines, since a timer for each costs more than the step that it guards.

    It fires no later than asked, and often earlier. Its callback checks what is due, and asks again for the rest.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._due_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def fire_by(self, deadline: float) -> None:
        """The deadline is a time of `time.monotonic()`."""
        if deadline < self._due_at:
            self.cancel()
            loop, self._due_at = asyncio.get_running_loop(), deadline
            self._timer = loop.call_later(deadline - time.monotonic(), self._fire, context=Context())

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._due_at, self._timer = math.inf, None

    def _fire(self) -> None:
        self.cancel()
        self._callback()
