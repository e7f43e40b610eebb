"""The transport makes Slack's requests. Importing it brings in slack-sdk and aiohttp."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.webhook.async_client import AsyncWebhookClient

from notify.channels.http import CONNECT_SECONDS, IDLE_SECONDS, HttpReply, Network, NoReply, cause_of, guarded_socket
from notify.channels.slack.routes import is_loopback

_LONGEST_REPLY = 1024 * 1024
# The SDK's DEBUG lines show message bodies and the proxy's password. This logger is outside the logging tree.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)


class Transport:
    """Belongs to the event loop that it was made on."""

    def __init__(self, allowed: Sequence[Network] = ()) -> None:
        self.loop = asyncio.get_running_loop()
        self._session = _new_session(None)
        self._guarded = _new_session(partial(guarded_socket, allowed))

    async def call(
        self, api_url: str, token: str, method: str, body: dict[str, Any], deadline: float, on_write: Callable[[], None]
    ) -> HttpReply | NoReply:
        exchange = _Exchange(self._session, self._session, on_write)
        client = AsyncWebClient(token, api_url, **exchange.client_options())
        return await exchange.run(lambda: client.api_call(method, json=dict(body)), deadline)

    async def post(
        self, webhook_url: str, body: dict[str, Any], deadline: float, on_write: Callable[[], None]
    ) -> HttpReply | NoReply:
        is_local = is_loopback(urlsplit(webhook_url).hostname or "")
        exchange = _Exchange(self._session if is_local else self._guarded, self._session, on_write)
        client = AsyncWebhookClient(webhook_url, **exchange.client_options())
        return await exchange.run(lambda: client.send_dict(body), deadline)

    async def close(self) -> None:
        await self._session.close()
        await self._guarded.close()


def _new_session(socket_factory: Callable[[Any], socket.socket] | None) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_request_headers_sent.append(_on_write)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=socket_factory),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        trace_configs=[tracing],
    )


class _Answered(Exception):
    def __init__(self, reply: HttpReply) -> None:
        self.reply = reply


class _Exchange:
    """What the SDK takes for its session during one request.

    The SDK has no setting for redirects or NO_PROXY, reads replies of any size, and trips over those that are not
    Slack's JSON. So it writes the request, and the reply is taken from it unread.
    """

    closed = False

    def __init__(
        self, direct: aiohttp.ClientSession, proxied: aiohttp.ClientSession, on_write: Callable[[], None]
    ) -> None:
        self._direct = direct
        self._proxied = proxied
        self._on_write = on_write
        self._written = False

    def client_options(self) -> dict[str, Any]:
        return {"session": self, "retry_handlers": [], "logger": _SILENT}

    async def run(self, call: Callable[[], Awaitable[object]], deadline: float) -> HttpReply | NoReply:
        try:
            async with asyncio.timeout_at(deadline):
                # Lets the loop notice kept connections that the server has closed while it was busy.
                await asyncio.sleep(0.001)
                await call()
        except _Answered as answered:
            return answered.reply
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return NoReply(cause_of(error), self._written)
        raise AssertionError("slack-sdk did not use the session that it was given.")

    def writing(self) -> None:
        self._written = True
        self._on_write()

    def request(self, method: str, url: str, **options: Any) -> "_Exchange":
        host = urlsplit(url).hostname or ""
        if options.get("proxy") and (is_loopback(host) or proxy_bypass(host)):
            options["proxy"] = None
        options["ssl"] = True
        session = self._proxied if options.get("proxy") else self._direct
        self._request = session.request(method, url, **options, allow_redirects=False, trace_request_ctx=self)
        return self

    async def __aenter__(self) -> None:
        async with self._request as response:
            try:
                body = await response.content.readexactly(_LONGEST_REPLY)
            except asyncio.IncompleteReadError as shorter:
                body = shorter.partial
        raise _Answered(HttpReply(response.status, body, response.headers.get("Retry-After")))

    async def __aexit__(self, *error: object) -> None:
        pass


async def _on_write(session: aiohttp.ClientSession, context: SimpleNamespace, sent: object) -> None:
    cast(_Exchange, context.trace_request_ctx).writing()
