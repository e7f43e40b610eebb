"""Posts JSON, signed as the Standard Webhooks specification says."""

import base64
import binascii
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec
from yarl import URL

from notify._util.clock import moment
from notify._util.project import require
from notify.channels.base import Channel, Delivery, Receipt
from notify.channels.http import (
    MALFORMED,
    NOT_ALLOWED,
    REFUSED,
    HttpClient,
    Network,
    NoReply,
    deadline_in,
    temporary_failure,
    time_allowed,
    unconfirmed,
)
from notify.channels.text import json_bytes
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotConfigured, Retry

if TYPE_CHECKING:
    from standardwebhooks import Webhook

_HOST = re.compile(r"(?:[^.]{1,63}\.)*[^.]{1,63}\.?")
_NOT_IN_URL = re.compile(r"[\x00-\x20\x7f\\]")
_LISTED = re.compile(r"[^/#\s]+#[0-9a-f]{16}")
_MAKE_ONE = "whsec_ and 24 to 64 random bytes in base64, such as from `openssl rand -base64 32`"


@dataclass(frozen=True, slots=True)
class WebhookRoute:
    """A URL with the secret that its owner verifies with."""

    url: str = field(repr=False)
    secret: str | Sequence[str] | None = field(default=None, repr=False)
    """While a secret rotates, give the new one and the old one. Each signs every request."""


@dataclass(frozen=True, slots=True, repr=False)
class _Endpoint:
    """An endpoint is a route that has been checked."""

    url: str
    host: str
    secrets: Sequence[str] = ()


class WebhookChannel(Channel):
    route_attribute = "webhook_url"
    keeps_connections = True
    keyed_by_address = False

    def __init__(self, *, secret: str | None, allowed: Sequence[Network], resolver: Any = None) -> None:
        if secret is not None and not _are_secrets(secret.split()):
            raise ConfigurationError(f"webhook_secret must be {_MAKE_ONE}.")
        self._secrets = (secret or "").split()
        # The reply's body is a stranger's, and its status says all.
        self._client = HttpClient(allowed=allowed, reads_bodies=False, resolver=resolver)

    def compose(self, route: object, message: object, delivery: Delivery, /) -> str:
        _checked(route)
        sent_at, data = moment(delivery.created_at), msgspec.Raw(json_bytes(message, delivery))
        return msgspec.json.encode({"type": delivery.notification, "timestamp": sent_at, "data": data}).decode()

    async def send(self, route: object, body: str, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        endpoint, id = _checked(route), f"msg_{hashlib.sha256(delivery.id.encode()).hexdigest()[:32]}"
        headers = {"content-type": "application/json", **self._signed(endpoint.secrets or self._secrets, id, body)}
        deadline = deadline_in(time_allowed(delivery.timeout))
        reply = await self._client.post(endpoint.url, body.encode(), headers, deadline, delivery)
        if not isinstance(reply, NoReply) and reply.status // 100 == 2:
            return Receipt(id)
        where = self.describe(route)
        if isinstance(reply, NoReply):
            if reply.cause == REFUSED:
                raise InvalidRoute(f"{where} is {NOT_ALLOWED}")
            if reply.cause == MALFORMED:
                raise InvalidRoute(f"The webhook's URL is invalid: {where} is {MALFORMED}.")
            if reply.request_left:
                raise unconfirmed(f"The reply of {where} was lost ({reply.cause}).")
            raise Retry(f"Cannot connect to {where}: {reply.cause}.")
        delivery.may_have_sent = reply.status >= 500
        if reply.status // 100 == 3:
            raise Fail(
                f"{where} answered with a redirect (HTTP {reply.status}), which is not followed. Use the final URL."
            )
        if reply.status == 410:
            reason = delivery.dead_addresses[self.addresses(route)[0]] = f"{where} is gone for good (HTTP 410)."
            raise InvalidRoute(reason)
        raise temporary_failure(f"{where} answered HTTP {reply.status}.", reply)

    def _signed(self, secrets: Sequence[str], id: str, body: str) -> dict[str, str]:
        if not secrets:
            raise NotConfigured(
                f"Webhooks are signed. Set webhook_secret, or use WebhookRoute(url, secret): {_MAKE_ONE}."
            )
        now = datetime.now(UTC)
        signature = " ".join(_signer(secret).sign(id, now, body) for secret in secrets)
        return {"webhook-id": id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}

    def preview(self, route: object, body: str, delivery: Delivery, /) -> dict[str, bytes]:
        return {"json": msgspec.json.format(body.encode())}

    def describe(self, route: object, /) -> str:
        """Its host alone, since a path often holds a token."""
        try:
            return _checked(route).host
        except InvalidRoute:
            return "an invalid URL"

    def addresses(self, route: object, body: str | None = None, /) -> list[str]:
        """An endpoint is listed as its host and a digest of its URL, which tells it from the host's others."""
        if isinstance(route, str) and _LISTED.fullmatch(route):
            return [route]
        endpoint = _checked(route)
        return [f"{endpoint.host[-150:]}#{hashlib.sha256(endpoint.url.encode(errors='replace')).hexdigest()[:16]}"]

    def destinations(self, route: object, body: str, /) -> list[str]:
        return [_checked(route).url]

    def secrets(self, route: object, /) -> list[str]:
        own = (route.url, *_listed(route.secret)) if isinstance(route, WebhookRoute) else (route,)
        return [secret for secret in (*own, *self._secrets) if isinstance(secret, str)]

    async def close(self) -> None:
        await self._client.close()


@lru_cache(maxsize=1024)
def _signer(secret: str) -> "Webhook":
    require("standardwebhooks", "webhook", "The webhook channel", NotConfigured)
    from standardwebhooks import Webhook

    return Webhook(secret)


def _checked(route: object) -> _Endpoint:
    url, secret = (route.url, route.secret) if isinstance(route, WebhookRoute) else (route, None)
    endpoint = _endpoint_at(url if isinstance(url, str) else "")
    if secret is None:
        return endpoint
    if not _are_secrets(secrets := _listed(secret)):
        raise InvalidRoute(f"A WebhookRoute's secret must be {_MAKE_ONE}.")
    return _Endpoint(endpoint.url, endpoint.host, secrets)


def _listed(secret: Any) -> list[Any]:
    return list(secret) if isinstance(secret, list | tuple) else [secret]


@lru_cache(maxsize=1024)  # a delivery asks at each of its steps
def _endpoint_at(url: str) -> _Endpoint:
    try:
        parts = URL(url := url.strip())  # as aiohttp will read it
        host = parts.scheme in ("http", "https") and parts.explicit_port != 0 and parts.raw_host
    except (ValueError, IndexError):
        raise InvalidRoute("The webhook's URL is invalid: its host or its port is malformed.") from None
    if not host or _NOT_IN_URL.search(url):
        raise InvalidRoute("A webhook's route is an http or https URL, or a WebhookRoute(url, secret).")
    if not _HOST.fullmatch(host):
        raise InvalidRoute("The webhook's URL is invalid: a part of its host name is empty or over 63 characters.")
    return _Endpoint(url, host)


def _are_secrets(secrets: Sequence[object]) -> bool:
    return bool(secrets) and all(map(_is_secret, secrets))


def _is_secret(secret: object) -> bool:
    try:
        return isinstance(secret, str) and len(base64.b64decode(secret.removeprefix("whsec_"), validate=True)) >= 24
    except (binascii.Error, ValueError):
        return False
