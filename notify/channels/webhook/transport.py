"""One POST at a time, over kept connections, with no proxy, redirect or cookie."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import aiohttp

from notify.channels.base import Delivery
from notify.channels.http_replies import CONNECT_SECONDS, IDLE_SECONDS, HttpReply, NoReply, cause_of
from notify.channels.webhook.guard import MALFORMED, Network, guarded_socket


class Transport:
    """Belongs to the event loop that it was made on."""

    def __init__(self, allowed: Sequence[Network], resolver: Any) -> None:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(_on_write)
        guard = partial(guarded_socket, allowed)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=IDLE_SECONDS, resolver=resolver, socket_factory=guard
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            trace_configs=[tracing],
            auto_decompress=False,
        )

    async def post(
        self, url: str, body: bytes, headers: Mapping[str, str], seconds: float, delivery: Delivery
    ) -> HttpReply | NoReply:
        """The reply's body is not read: it is a stranger's, and the status says all."""
        try:
            request = self._session.post(
                url, data=body, headers=headers, allow_redirects=False, trace_request_ctx=delivery
            )
            async with asyncio.timeout(seconds), request as response:
                return HttpReply(response.status, b"", response.headers.get("Retry-After"))
        except aiohttp.ClientConnectorError as error:
            return NoReply(cause_of(error), False)
        except aiohttp.InvalidURL:
            return NoReply(MALFORMED, False)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return NoReply(cause_of(error), delivery.may_have_sent)

    async def close(self) -> None:
        await self._session.close()


async def _on_write(session: aiohttp.ClientSession, context: SimpleNamespace, sent: object) -> None:
    context.trace_request_ctx.may_have_sent = True
