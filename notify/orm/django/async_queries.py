"""Django runs the queries of async code on another thread, so that is where a tenant has to be entered."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections

from notify._util.aio import awaited, can_await, off_loop, result_of
from notify.context import current_app
from notify.orm.callbacks import ForwardedTransaction
from notify.orm.django import compat, transactions

T = TypeVar("T")


@dataclass(slots=True)
class _QueryThread:
    executor: ThreadPoolExecutor
    transaction: ForwardedTransaction | None = None
    """The tenant's block has opened this transaction there, as it must for `SET LOCAL`."""


_current: ContextVar[_QueryThread | None] = ContextVar("notify_query_thread", default=None)


def entering(enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The returned function's block has, on an event loop, a query thread of its own inside the tenant."""
    return lambda tenant: _on_own_thread(enter, tenant) if asyncio._get_running_loop() else enter(tenant)


@contextmanager
def _on_own_thread(enter: Callable[[Any], AbstractContextManager[object]], tenant: Any) -> Iterator[None]:
    thread, there, blocks = _QueryThread(ThreadPoolExecutor(1, "notify-queries")), copy_context(), ExitStack()

    def begin() -> None:
        blocks.callback(connections.close_all)
        blocks.enter_context(enter(tenant))
        if (opened := transactions.find((), None, current_app().store)) is not None:
            thread.transaction = blocks.enter_context(ForwardedTransaction(lambda: opened))

    def end(*error: Any) -> bool:
        thread.transaction = None
        return bool(result_of(thread.executor.submit(there.run, blocks.__exit__, *error)))

    with ExitStack() as here:
        here.callback(thread.executor.shutdown, wait=False)
        here.push(end)
        result_of(thread.executor.submit(there.run, begin))
        here.callback(_current.reset, _current.set(thread))
        here.enter_context(compat.querying_on(thread.executor, there))
        yield


def forwarded_transaction() -> ForwardedTransaction | None:
    thread = _current.get()
    return thread.transaction if thread is not None and asyncio._get_running_loop() else None


def query(function: Callable[[], T]) -> T:
    """The function is called where the caller's own queries run, whose connection may be set up for a tenant."""
    if not can_await():
        return function()
    if (thread := _current.get()) is not None:
        return result_of(thread.executor.submit(copy_context().run, function))
    app = current_app()
    if not app.user_loop.is_current:
        return awaited(sync_to_async(function)())
    tenant = app.tenants.current()

    def apart() -> T:  # that thread may be the one that waits for this code, as under a sync dispatch()
        try:
            with app.tenants.entered(tenant):
                return function()
        finally:
            connections.close_all()

    return off_loop(apart)
