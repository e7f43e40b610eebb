"""The transport has slack-sdk write each request, and sends it with the shared HTTP client."""

import json
import logging
from collections.abc import Awaitable, Sequence
from functools import lru_cache
from typing import Any, NoReturn
from urllib.parse import urlsplit

from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.webhook.async_client import AsyncWebhookClient

from notify.channels.base import Delivery
from notify.channels.http import HttpClient, HttpReply, Network, NoReply, is_loopback


class _Written(BaseException):
    """This carries a request out of the SDK, past its handlers for errors."""


class _Session:
    """The SDK takes this for its session.

    The SDK has no setting for redirects or NO_PROXY, reads replies of any size, and trips over those that are not
    Slack's JSON. So it gets no further than writing the request.
    """

    closed = False

    def request(self, method: str, url: str, **options: Any) -> NoReturn:
        body = options["data"] if options.get("json") is None else json.dumps(options["json"])
        raise _Written(url, body.encode(), options["headers"])


# The SDK's DEBUG lines show message bodies and the proxy's password. This logger is outside the logging tree.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)
_OPTIONS: dict[str, Any] = {"session": _Session(), "retry_handlers": [], "logger": _SILENT}


@lru_cache(maxsize=256)
def _web_client(token: str, api_url: str) -> AsyncWebClient:
    return AsyncWebClient(token, api_url, **_OPTIONS)


class Transport:
    def __init__(self, allowed: Sequence[Network] = ()) -> None:
        self._client = HttpClient(proxies=("https", "http"))
        self._guarded = HttpClient(allowed=allowed)

    async def call(
        self, api_url: str, token: str, method: str, body: dict[str, Any], deadline: float, delivery: Delivery | None
    ) -> HttpReply | NoReply:
        request = await _written_by(_web_client(token, api_url).api_call(method, json=body))
        return await self._client.post(*request, deadline, delivery)

    async def post(self, url: str, body: dict[str, Any], deadline: float, delivery: Delivery) -> HttpReply | NoReply:
        request = await _written_by(AsyncWebhookClient(url, **_OPTIONS).send_dict(body))
        is_exempt = is_loopback(urlsplit(url).hostname or "") or self._client.proxy_for(url)
        return await (self._client if is_exempt else self._guarded).post(*request, deadline, delivery)

    async def close(self) -> None:
        await self._client.close()
        await self._guarded.close()


async def _written_by(call: Awaitable[object]) -> tuple[str, bytes, dict[str, str]]:
    try:
        await call
    except _Written as written:
        return written.args
    raise AssertionError("slack-sdk did not use the session that it was given.")
