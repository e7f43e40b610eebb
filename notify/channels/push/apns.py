"""This provider sends through the Apple Push Notification service."""

import asyncio
import re
import time
from types import SimpleNamespace
from typing import Any, ClassVar

from msgspec.json import encode

from notify._util.project import require
from notify.channels.base import Delivery, Receipt
from notify.channels.http import Http2Client, HttpReply, Sending, deadline_in, time_allowed
from notify.channels.http_provider import HttpProvider
from notify.channels.push.message import ComposedPush
from notify.channels.push.provider import DeviceGone, OutgoingPush, key_file
from notify.errors import ConfigurationError, Fail, NotConfigured, NotifyError, ProviderDown, Retry

_ENVIRONMENTS = {"production": "https://api.push.apple.com", "sandbox": "https://api.sandbox.push.apple.com"}
_ACCOUNT = re.compile(r"([A-Za-z0-9]+):([A-Za-z0-9]+)@([\w.-]+)", re.ASCII)
_RENEW_AFTER = 40 * 60
"""Apple refuses a token that is an hour old, and new ones that come under 20 minutes apart."""
_WRONG_APP = ("BadDeviceToken", "DeviceTokenNotForTopic")
_WRONG_TOPIC = ("BadTopic", "TopicDisallowed")


class ApnsProvider(HttpProvider):
    name = platform = "apns"
    title = "APNs"
    endpoints: ClassVar = {"global": _ENVIRONMENTS["production"]}
    own_options = ("key", "environment")
    key_setting = "the team, the key's id, the file in ?key= and this machine's clock"

    def __init__(self, url: str) -> None:
        super().__init__(url, Http2Client())
        if not (account := _ACCOUNT.fullmatch(f"{self.login}@{self.host}")):
            raise ConfigurationError("must be apns://TEAM:KEY_ID@com.example.app?key=AuthKey.p8.")
        self._team, self._key_id, self._topic = account.groups()
        self._key_file = key_file(self.options, "the .p8 file")
        self._token, self._renew_at = "", 0.0

    def default_endpoint(self) -> str:
        if (endpoint := _ENVIRONMENTS.get(self.options.get("environment", "production"))) is None:
            raise ConfigurationError("needs ?environment=production, or sandbox for development builds.")
        return endpoint

    def secrets(self) -> list[str]:
        return [*super().secrets(), self._token]

    async def send(self, push: OutgoingPush, delivery: Delivery, /) -> Receipt:
        reply = await self._post(push.device.token, push.message, delivery)
        if reply.status == 200:
            return Receipt(reply.headers.get("apns-id"))
        raise self._refusal(reply)

    async def check(self) -> str:
        """APNs has no dry run, so this names a device that does not exist."""
        reply = await self._post("0" * 64, ComposedPush("check", "Check"), SimpleNamespace(timeout=20.0))
        if reply.json().get("reason") not in _WRONG_APP and reply.status not in (200, 410):
            raise self._refusal(reply)
        return f"APNs answers, and does not refuse the key {self._key_id}."

    async def _post(self, device: str, push: ComposedPush, delivery: Sending) -> HttpReply:
        body, deadline, refused = encode(_payload(push)), deadline_in(time_allowed(delivery.timeout)), None
        while True:
            delivery.may_have_sent = False
            if time.time() >= self._renew_at or self._token == refused:
                await self._renew()
            token = self._token
            own = {"authorization": f"bearer {token}", "apns-topic": self._topic, "apns-push-type": "alert"}
            reply = await self.post(f"/3/device/{device}", body, own | headers_of(push), delivery, deadline)
            if reply.status != 403 or refused or reply.json().get("reason") != "ExpiredProviderToken":
                return reply
            refused = token

    async def _renew(self) -> None:
        old, token = self._token, await asyncio.to_thread(self._signed)
        if self._token == old:  # or another send has renewed it meanwhile
            self._token, self._renew_at = token, time.time() + _RENEW_AFTER

    def _signed(self) -> str:
        require("h2", "push", "APNs", NotConfigured)
        import jwt

        try:
            claims = {"iss": self._team, "iat": int(time.time())}
            return jwt.encode(claims, self._key_file.read_bytes(), "ES256", {"kid": self._key_id})
        except OSError as error:
            cause = str(error.strerror)
        except (ValueError, TypeError, AttributeError, jwt.PyJWTError):
            cause = "it is not a .p8 key"
        # Its name is left out, since the key itself may have been given in its place.
        raise ProviderDown(f"The file in ?key= of APNs cannot be used ({cause}).")

    def _refusal(self, reply: HttpReply) -> NotifyError:
        said = reply.json()
        reason, at = said.get("reason"), said.get("timestamp")
        if reply.status == 410 and reason in ("Unregistered", "ExpiredToken"):
            return DeviceGone("APNs says that it is gone.", since=at / 1000 if isinstance(at, int | float) else None)
        if reason in _WRONG_APP:
            return Fail(f"APNs does not know the token ({reason}). Check the bundle id and ?environment=.")
        if reason in _WRONG_TOPIC:
            return ProviderDown(f"APNs refused the bundle id ({reason}).")
        if reason == "TooManyRequests":
            return Retry("APNs has had too many pushes for this device.")
        return self.failure(reply, reason)


def headers_of(push: ComposedPush) -> dict[str, str]:
    return {"apns-expiration": str(push.ttl and int(time.time()) + push.ttl), "apns-collapse-id": push.tag}


def effects_of(push: ComposedPush) -> dict[str, object]:
    """Return what `aps` holds besides the alert. An image needs the app's notification service extension."""
    effects: dict[str, object] = {"sound": "default"}
    if push.badge is not None:
        effects["badge"] = push.badge
    if push.image:
        effects["mutable-content"] = 1
    return effects


def _payload(push: ComposedPush) -> dict[str, Any]:
    aps = {"alert": {"title": push.title, "body": push.body}, **effects_of(push)}
    links = {name: link for name, link in (("url", push.url), ("image", push.image)) if link}
    return {**push.data, **links, "notification_id": push.id, "aps": aps}
