"""This module sets aiohttp up for `HttpClient`, which imports it late because aiohttp is slow to load."""

import asyncio
import select
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from notify._util.aio import SharedTimer
from notify.channels.http import IDLE_SECONDS, MALFORMED, HttpReply, NoReply, Sending, cause_of

_CONNECT_SECONDS = 10.0
_LONGEST_REPLY = 1024 * 1024
_CHUNK = 256 * 1024
_MOST_KEPT_HOSTS = 100
_before_write: ContextVar[Callable[[], None]] = ContextVar("notify_before_write")


class _Connector(aiohttp.TCPConnector):
    """The connector hands out no connection that the server has closed, and tells when a request is to be written."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._last_used: dict[object, float] = {}

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        while _was_dropped(connection := await super().connect(req, *args, **options)):
            connection.close()
        if not self._keeps(req.connection_key) and connection.protocol is not None:
            connection.protocol.force_close()
        _before_write.get()()
        return connection

    def _keeps(self, host: object) -> bool:
        """aiohttp has no limit on idle connections, so webhooks to many hosts would use up the process's files."""
        now = time.monotonic()
        if host not in self._last_used:
            self._last_used = {other: at for other, at in self._last_used.items() if now - at < IDLE_SECONDS}
            if len(self._last_used) >= _MOST_KEPT_HOSTS:
                return False
        self._last_used[host] = now
        return True


def _was_dropped(connection: Connection) -> bool:
    """A kept connection has nothing to read but its end, which a busy loop may not have noticed yet."""
    protocol, transport = connection.protocol, connection.transport
    is_kept = hasattr(protocol, "notify_used")
    protocol.notify_used = True  # type: ignore[union-attr]
    if not is_kept:
        return False
    if transport is None or (kept := transport.get_extra_info("socket")) is None or kept.fileno() < 0:
        return True
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([kept], [], [], 0)[0])
    poll = select.poll()
    poll.register(kept, select.POLLIN)
    return bool(poll.poll(0))


async def _in_chunks(body: bytes) -> AsyncIterator[bytes]:
    """Encrypting a large body in one step would hold up the loop."""
    for start in range(0, len(body), _CHUNK):
        yield body[start : start + _CHUNK]
        await asyncio.sleep(0)


class Session:
    """A session keeps connections, and belongs to the event loop that it was made on."""

    def __init__(
        self,
        tls: ssl.SSLContext | None,
        socket_factory: Callable[[Any], socket.socket] | None,
        resolver: Any,
        reads_bodies: bool,
    ) -> None:
        self._reads_bodies = reads_bodies
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._timer = SharedTimer(self._time_out)
        self._session = aiohttp.ClientSession(
            connector=_Connector(
                ssl=tls or True,
                limit=0,
                keepalive_timeout=IDLE_SECONDS,
                resolver=resolver,
                socket_factory=socket_factory,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
            auto_decompress=reads_bodies,
        )

    async def request(
        self, method: str, url: str, deadline: float, delivery: Sending | None, **options: Any
    ) -> HttpReply | NoReply:
        written = False

        def before_write() -> None:
            nonlocal written
            written = True
            if delivery is not None:
                delivery.may_have_sent = True

        if (body := options.get("data")) and len(body) > _CHUNK:
            options.update(data=_in_chunks(body), headers={**options["headers"], "Content-Length": str(len(body))})
        token, limit = _before_write.set(before_write), asyncio.timeout(None)
        self._deadlines[limit] = due = deadline - asyncio.get_running_loop().time() + time.monotonic()
        self._timer.fire_by(due)
        try:
            request = self._session.request(method, url, allow_redirects=False, **options)
            async with limit, request as response:
                content = bytearray()
                while self._reads_bodies and len(content) < _LONGEST_REPLY and not response.content.at_eof():
                    content += await response.content.read(_LONGEST_REPLY - len(content))
                headers = response.headers
                return HttpReply(response.status, bytes(content), headers.get("Retry-After"), headers)
        except aiohttp.InvalidURL:
            return NoReply(MALFORMED, False)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return NoReply(cause_of(error), written)
        finally:
            _before_write.reset(token)
            self._deadlines.pop(limit, None)

    def _time_out(self) -> None:
        for limit, due in list(self._deadlines.items()):
            if due > time.monotonic():
                self._timer.fire_by(due)
            else:
                del self._deadlines[limit]
                limit.reschedule(asyncio.get_running_loop().time())

    async def close(self) -> None:
        await self._session.close()
        self._timer.cancel()
