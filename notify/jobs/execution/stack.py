"""Runs a job's middleware around it. A middleware is any context manager, sync or async."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol

from notify.errors import UsageError

Middleware = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]


class Caller(Protocol):
    unwinds_on_interrupt: bool
    """Whether the layers can be left after a cancellation or Ctrl-C, which may leave the job running."""

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any: ...

    async def clean_up(self, function: Callable[..., Any], /, *args: Any) -> Any: ...

    async def stoppable(self, awaitable: Awaitable[Any]) -> Any: ...


def is_sync(stack: list[Middleware]) -> bool:
    return all(isinstance(layer, AbstractContextManager) for layer in stack)


def checked_stack(given: Iterable[object] | None) -> list[Middleware]:
    stack: list[Middleware] = []
    for layer in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(layer, AbstractContextManager | AbstractAsyncContextManager):
            raise UsageError(f"middleware() must return a list of context managers, but gave a {type(layer).__name__}.")
        stack.append(layer)
    return stack


async def through(stack: list[Middleware], caller: Caller, inner: Callable[[], Awaitable[Any]]) -> Any:
    """`with` for each layer in turn, each step run where `caller` runs user code."""
    if not stack:
        return await inner()
    layer, *rest = stack
    enter: Callable[..., Any]
    leave: Callable[..., Any]
    if isinstance(layer, AbstractContextManager):
        enter, leave = layer.__enter__, layer.__exit__
    else:
        enter, leave = layer.__aenter__, layer.__aexit__
    await caller.call(enter)
    try:
        result = await caller.stoppable(through(rest, caller, inner))
    except BaseException as error:
        if not isinstance(error, Exception) and not caller.unwinds_on_interrupt:
            raise
        if not await caller.clean_up(leave, type(error), error, error.__traceback__):
            raise
        return None
    await caller.clean_up(leave, None, None, None)
    return result
