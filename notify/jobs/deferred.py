"""The `deferred` connection is web middleware that holds work until the response has gone."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

log = logging.getLogger("notify")
_MOST_THREADS = 40


class _Request:
    def __init__(self) -> None:
        self.work: list[Callable[[], object]] = []
        self.waiting_keys: dict[str, str] = {}
        self._answered = False
        self._lock = threading.Lock()  # a thread that the request started may outlive it

    def hold(self, work: Callable[[], object]) -> bool:
        with self._lock:
            if not self._answered:
                self.work.append(work)
            return not self._answered

    @property
    def answered(self) -> bool:
        return self._answered

    def answer(self) -> None:
        with self._lock:
            self._answered = True

    def finish(self) -> None:
        self.answer()
        while self.work:
            try:
                self.work.pop(0)()
            except Exception:
                log.exception("A deferred job could not be run.")


_request: ContextVar[_Request | None] = ContextVar("notify_request", default=None)


def after_response(work: Callable[[], object]) -> None:
    """Run `work` once the response has gone, or at once outside a request."""
    request = _request.get()
    if request is None or not request.hold(work):
        work()


def keys_awaiting_response() -> dict[str, str] | None:
    """Return the keys of the jobs that wait in memory for this request's response, or None if none is to come."""
    request = _request.get()
    return None if request is None or request.answered else request.waiting_keys


class DeferredASGIMiddleware:
    """This middleware runs a request's deferred jobs after an ASGI app has responded."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app
        # Not the loop's own few threads, which the next requests need.
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "notify-deferred")

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = _Request()
        token = _request.set(request)
        try:
            await self._app(scope, receive, send)
        finally:
            _request.reset(token)
            request.answer()
            if request.work:
                await asyncio.shield(asyncio.wrap_future(self._threads.submit(copy_context().run, request.finish)))


class DeferredWSGIMiddleware:
    """This middleware runs a request's deferred jobs after a WSGI app has responded."""

    def __init__(self, app: Callable[..., Iterable[bytes]]) -> None:
        self._app = app

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = _Request()
        _request.set(request)  # it stays set while the body is streamed
        try:
            body = self._app(environ, start_response)
        except BaseException:
            request.finish()
            raise
        return (_SizedBody if isinstance(body, Sized) else _Body)(body, request)


class _Body:
    """This body runs the deferred jobs in `close`, which a WSGI server calls once it has written the last byte."""

    def __init__(self, body: Iterable[bytes], request: _Request) -> None:
        self._body = body
        self._request = request

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)

    def close(self) -> None:
        try:
            getattr(self._body, "close", lambda: None)()
        finally:
            self._request.finish()


class _SizedBody(_Body):
    """This body lets servers work out Content-Length. Without that, a client reads on until the jobs have run."""

    def __len__(self) -> int:
        return len(self._body)  # type: ignore[arg-type]
