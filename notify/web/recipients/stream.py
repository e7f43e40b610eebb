"""The server-sent event stream. One query a process watches all its open tabs, whichever process wrote the news."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from notify.context import current_app
from notify.errors import StoreError
from notify.jobs.envelope import dump
from notify.notifications import feeds
from notify.notifications.inbox import Inbox
from notify.outages import report_outage
from notify.web.recipients.visitors import Portal

if TYPE_CHECKING:
    from notify.app import App

_POLL = 0.2
_RECOUNT = 20.0
_LIFETIME = 300.0
"""After this the browser connects again, and so is authenticated again."""
_RECONNECT_MS = 1000
_POLL_MS = 3000


class _Tab:
    def __init__(self, key: str, position: int) -> None:
        self.key = key
        self.position: int | None = position
        """None once its recipient has been forgotten."""
        self.moved = asyncio.Event()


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
        app, key = current_app(), (await portal.visitor(request)).key
        position = await run_in_threadpool(_open, app, key)
        asked = request.headers.get("last-event-id") or request.query_params.get("after", "")
        seen = min(int(asked), position) if asked.isdecimal() and len(asked) < 13 else position
        if "wsgi_environ" in request.scope:
            return await _at_once(app, _Tab(key, position), seen)
        watcher = watchers.setdefault((app, asyncio.get_running_loop()), _Watcher(app))
        return EventSourceResponse(_events(app, watcher, _Tab(key, position), seen))

    return [Route("/stream", stream)]


async def _at_once(app: "App", tab: _Tab, seen: int) -> Response:
    """An open stream would hold one of a WSGI server's few workers, so there the browser comes back for more."""
    events = []
    async with aclosing(_events(app, None, tab, seen)) as stream:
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


async def _events(app: "App", watcher: _Watcher | None, tab: _Tab, seen: int) -> AsyncGenerator[ServerSentEvent]:
    ends_at, told = time.monotonic() + _LIFETIME, None

    def read(after: int, up_to: int) -> list[tuple[int, feeds.Broadcast]]:
        return app.store.read_alone(lambda connection: feeds.after(connection, tab.key, after, up_to))

    with watcher.watching(tab) if watcher else nullcontext(), suppress(StoreError):  # the browser resumes where it was
        while (position := tab.position) is not None and time.monotonic() < ends_at:
            tab.moved.clear()
            while seen < position and (page := await run_in_threadpool(read, seen, position)):
                for seen, broadcast in page:
                    yield ServerSentEvent(dump(broadcast._asdict()), event="notification", id=str(seen))
            seen, unread = position, await run_in_threadpool(Inbox(app, tab.key).unread_count)
            if told != (told := (position, unread)):
                yield ServerSentEvent(dump({"unread": unread}), event="inbox", id=str(position), retry=_RECONNECT_MS)
            # An item that was being written as the feed was first opened has not moved it.
            with suppress(TimeoutError):
                await asyncio.wait_for(tab.moved.wait(), 1 if time.monotonic() < ends_at - _LIFETIME + 2 else _RECOUNT)
