"""Slack's Web API and webhooks, and what their replies mean."""

import asyncio
import logging
import re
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

from notify.channels.http import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    MAYBE_ACCEPTED,
    NOT_ALLOWED,
    REFUSED,
    HttpReply,
    Network,
    NoReply,
    cause_of,
    guarded_socket,
    temporary_failure,
)
from notify.channels.slack.routes import Conversation, Target, Webhook, is_loopback
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry, UnknownOutcome

_DEFAULT_WAIT = 30.0
_ERROR_NAME = re.compile("[a-z]+(?:_[a-z]+){0,9}")
_RATE_LIMITS = {"ratelimited", "rate_limited", "message_limit_exceeded"}
_TEMPORARY = {"service_unavailable", "request_timeout", "rollup_error", "team_added_to_org", "org_login_required"}
_MAYBE_POSTED = {"internal_error", "fatal_error"}
_BAD_TOKEN = {
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "missing_scope",
    "not_allowed_token_type",
}
_BAD_ROUTE = {
    "channel_not_found": "Check the name or id; a private channel must invite the bot first.",
    "not_in_channel": "Invite the bot to the channel, or give it the chat:write.public scope.",
    "is_archived": "The channel is archived.",
    "channel_is_archived": "The channel is archived.",
    "user_not_found": "Check the user's id.",
}


def outcome_of(reply: HttpReply | NoReply, target: Target) -> dict[str, Any] | NotifyError:
    """What Slack said of a request that it accepted, or else the error to raise."""
    if isinstance(reply, NoReply):
        if reply.request_left:
            return UnknownOutcome(f"Slack's reply was lost ({reply.cause}), so the message may have been posted.")
        if reply.cause == REFUSED:
            return InvalidRoute(f"The host of {target.name} is {NOT_ALLOWED}")
        if isinstance(target, Webhook):
            # Other deliveries may have other hosts.
            return Retry(f"Cannot connect to {target.name}: {reply.cause}.")
        return ProviderDown(f"Cannot connect to Slack: {reply.cause}. Check the network and slack_api_url.")

    data = reply.json()
    said = reply.body[:100].decode(errors="replace").strip() if isinstance(target, Webhook) else ""
    if reply.status == 200 and (data.get("ok") is True or said == "ok"):
        return data
    # Only a name is ever quoted: an error page may repeat the URL that was asked for.
    name = str(data.get("error", "" if reply.status == 200 else said))
    if not _ERROR_NAME.fullmatch(name) or (isinstance(target, Webhook) and name in target.url):
        name = ""
    return _by_name(name, reply, target) or _by_status(name, reply, target, _details(data))


def _by_name(name: str, reply: HttpReply, target: Target) -> NotifyError | None:
    if reply.status == 429 or name in _RATE_LIMITS:
        return Release("Slack's rate limit was reached.", after=reply.wait(_DEFAULT_WAIT))
    if name in _TEMPORARY:
        return temporary_failure(f"Slack cannot take the message now ({name}).", reply)
    if name in _MAYBE_POSTED:
        return UnknownOutcome(f"Slack failed part-way ({name}), so the message may have been posted.")
    if name in _BAD_ROUTE:
        return InvalidRoute(f"Slack cannot post to {target.name} ({name}). {_BAD_ROUTE[name]}")
    if name in _BAD_TOKEN and isinstance(target, Conversation):
        if target.token:
            return InvalidRoute(f"Slack refused the token of the SlackRoute to {target.name} ({name}); renew it.")
        return ProviderDown(f"Slack refused slack_token ({name}). Set it to a bot token with the chat:write scope.")
    return None


def _by_status(name: str, reply: HttpReply, target: Target, details: str) -> NotifyError:
    status = reply.status
    answer = f"HTTP {status}, {name}" if name and status != 200 else name or f"HTTP {status}"
    if status in MAYBE_ACCEPTED or (status < 300 and not name):
        return UnknownOutcome(f"Slack's reply ({answer}) does not say whether the message was posted.")
    if status >= 500 or status == 408:
        return temporary_failure(f"Slack cannot take the message now ({answer}).", reply)
    if isinstance(target, Webhook) and (300 <= status < 400 or status in (401, 404, 410) or name == "invalid_token"):
        return InvalidRoute(f"Slack's {target.name} is revoked, moved or mistyped ({answer}); replace its URL.")
    if isinstance(target, Conversation) and not name and status not in (400, 413):
        return ProviderDown(f"The reply ({answer}) is not from Slack's API. Check slack_api_url and any proxy.")
    return Fail(f"Slack refused the message to {target.name} ({answer}).{details}")


def _details(data: dict[str, Any]) -> str:
    """Which blocks Slack found fault with."""
    places = re.findall(r"json-pointer:(/blocks[\w/]{0,80})", str(data.get("response_metadata", "")))
    return f" See {', '.join(list(dict.fromkeys(places))[:5])}." if places else ""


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
