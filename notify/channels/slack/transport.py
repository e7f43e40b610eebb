"""The transport has slack-sdk address each request, and sends it with the shared HTTP client."""

import json
import logging
from collections.abc import Coroutine, Sequence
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
        raise _Written(url, options["headers"])


# The SDK's DEBUG lines show message bodies and the proxy's password. This logger is outside the logging tree.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)
_OPTIONS: dict[str, Any] = {"session": _Session(), "retry_handlers": [], "logger": _SILENT}


@lru_cache(maxsize=256)
def _api_request(token: str, api_url: str, method: str) -> tuple[str, dict[str, str]]:
    return _written_by(AsyncWebClient(token, api_url, **_OPTIONS).api_call(method, json={"text": ""}))


@lru_cache(maxsize=256)
def _webhook_request(url: str) -> tuple[str, dict[str, str]]:
    return _written_by(AsyncWebhookClient(url, **_OPTIONS).send_dict({"text": ""}))


class Transport:
    def __init__(self, allowed: Sequence[Network] = ()) -> None:
        self._client = HttpClient(proxies=("https", "http"))
        self._guarded = HttpClient(allowed=allowed)

    async def call(
        self, api_url: str, token: str, method: str, body: dict[str, Any], deadline: float, delivery: Delivery | None
    ) -> HttpReply | NoReply:
        url, headers = _api_request(token, api_url, method)
        return await self._client.post(url, json.dumps(body).encode(), headers, deadline, delivery)

    async def post(self, url: str, body: dict[str, Any], deadline: float, delivery: Delivery) -> HttpReply | NoReply:
        url, headers = _webhook_request(url)
        is_exempt = is_loopback(urlsplit(url).hostname or "") or self._client.proxy_for(url)
        client = self._client if is_exempt else self._guarded
        return await client.post(url, json.dumps(body).encode(), headers, deadline, delivery)

    async def close(self) -> None:
        await self._client.close()
        await self._guarded.close()


def _written_by(call: Coroutine[Any, Any, object]) -> tuple[str, dict[str, str]]:
    """Return the URL and headers of the SDK's request, which do not depend on the message."""
    try:
        call.send(None)
    except _Written as written:
        return written.args
    raise AssertionError("slack-sdk did not use the session that it was given.")
