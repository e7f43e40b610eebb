"""The server-sent event stream. One query a process watches all its open tabs, whichever process wrote the news.

A request's credentials are those of the moment when it was made, so an open stream cannot see a sign-out. A browser's
stream therefore ends when there is news, and the request with which it reconnects gets that news.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify._util.text import report_outage
from notify.context import current_app
from notify.errors import StoreError
from notify.jobs.envelope import dump
from notify.notifications import feeds
from notify.notifications.inbox import Inbox
from notify.web.portal_app.visitors import Portal, Visitor
from notify.web.security import NO_CACHING

if TYPE_CHECKING:
    from notify.app import App

_POLL = 0.2
_RECOUNT = 20.0
_LIFETIME = 300.0
_BROWSER_LIFETIME = 5.0
"""An idle tab learns of a sign-out after at most this many seconds."""
_RECONNECT_MS = 1000
_RENEW_MS = 100
_POLL_MS = 3000


class _Tab:
    def __init__(self, visitor: Visitor, position: int) -> None:
        self.key = visitor.key
        self._visitor_id = visitor.id
        self.position: int | None = position
        """None once its recipient has been forgotten."""
        self.moved = asyncio.Event()

    def event_id(self, position: int) -> str:
        return f"{self._visitor_id}.{position}"


class _Watcher:
    def __init__(self, app: "App") -> None:
        self._app = app
        self._tabs: set[_Tab] = set()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, tab: _Tab) -> Iterator[None]:
        self._tabs.add(tab)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), name="notify-feeds")
        try:
            yield
        finally:
            self._tabs.discard(tab)

    async def _run(self) -> None:
        while tabs := list(self._tabs):
            try:
                positions = await asyncio.to_thread(self._read, {tab.key for tab in tabs})
            except StoreError as error:
                report_outage("Open inboxes could not be followed", error)
            else:
                for tab in tabs:
                    if positions.get(tab.key) != tab.position:
                        tab.position = positions.get(tab.key)
                        tab.moved.set()
            await asyncio.sleep(_POLL)

    def _read(self, keys: set[str]) -> dict[str, int]:
        return self._app.store.read_alone(lambda connection: feeds.positions(connection, keys))


def routes(portal: Portal) -> list[Route]:
    watchers: dict[tuple[App, asyncio.AbstractEventLoop], _Watcher] = {}

    async def stream(request: Request) -> Response:
        app, visitor = current_app(), await portal.visitor(request)
        position = await run_in_threadpool(_open, app, visitor.key)
        tab, seen = _Tab(visitor, position), _last_seen(request, visitor, position)
        if "wsgi_environ" in request.scope:
            return await _at_once(app, tab, seen)

        async def is_still_signed_in() -> bool:
            with suppress(HTTPException):
                return (await portal.visitor(request)).id == visitor.id
            return False

        is_browser = "text/event-stream" in request.headers.get("accept", "")
        watcher = watchers.setdefault((app, asyncio.get_running_loop()), _Watcher(app))
        events = _events(app, watcher, tab, seen, None if is_browser else is_still_signed_in)
        return EventSourceResponse(events, headers=NO_CACHING)

    return [Route("/stream", stream)]


def _last_seen(request: Request, visitor: Visitor, position: int) -> int:
    """An id from someone else's stream says nothing about this one, which then starts at its end."""
    owner, _, asked = (request.headers.get("last-event-id") or request.query_params.get("after", "")).rpartition(".")
    is_valid = owner in ("", visitor.id) and asked.isdecimal() and len(asked) < 13
    return min(int(asked), position) if is_valid else position


async def _at_once(app: "App", tab: _Tab, seen: int) -> Response:
    """An open stream would hold one of a WSGI server's few workers, so there the browser comes back for more."""
    events = []
    async with aclosing(_events(app, None, tab, seen, None)) as stream:
        async for event in stream:
            events.append(event)
            if event.event == "inbox":
                event.retry = _POLL_MS
                break
    return Response(b"".join(event.encode() for event in events), media_type="text/event-stream")


def _open(app: "App", key: str) -> int:
    while key not in (found := app.store.read_alone(lambda connection: feeds.positions(connection, [key]))):
        app.store.write_alone(lambda connection: feeds.open_feed(connection, key))
    return found[key]


async def _events(
    app: "App", watcher: _Watcher | None, tab: _Tab, seen: int, may_go_on: Callable[[], Awaitable[bool]] | None
) -> AsyncGenerator[ServerSentEvent]:
    """The stream asks `may_go_on` before each later piece of news. Without that, it ends there."""
    ends_at, told = time.monotonic() + _LIFETIME, None

    def read(after: int, up_to: int) -> list[tuple[int, feeds.Broadcast]]:
        return app.store.read_alone(lambda connection: feeds.after(connection, tab.key, after, up_to))

    with watcher.watching(tab) if watcher else nullcontext(), suppress(StoreError):  # the browser resumes where it was
        while (position := tab.position) is not None and time.monotonic() < ends_at:
            tab.moved.clear()
            while seen < position and (page := await run_in_threadpool(read, seen, position)):
                for seen, broadcast in page:
                    fields = {name: value for name, value in broadcast._asdict().items() if value is not None}
                    yield ServerSentEvent(dump(fields), event="notification", id=tab.event_id(seen))
            seen, counts = position, await run_in_threadpool(Inbox(app, tab.key).counts)
            if told != (told := (position, counts)):
                yield ServerSentEvent(
                    dump(counts._asdict()), event="inbox", id=tab.event_id(position), retry=_RECONNECT_MS
                )
            # An item that was being written as the feed was first opened has not moved it.
            patience = 1 if time.monotonic() < ends_at - _LIFETIME + 2 else _RECOUNT
            with suppress(TimeoutError):
                await asyncio.wait_for(tab.moved.wait(), patience if may_go_on else _BROWSER_LIFETIME)
            if not (may_go_on and await may_go_on()):
                yield ServerSentEvent(retry=_RENEW_MS)
                return
