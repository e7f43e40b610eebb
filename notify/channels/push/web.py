"""This provider sends to browsers by Web Push (RFC 8030), encrypted (RFC 8291) and signed with VAPID (RFC 8292)."""

import os
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from msgspec.json import encode

from notify.channels.base import Delivery
from notify.channels.http import (
    MALFORMED,
    NOT_ALLOWED,
    REFUSED,
    HttpClient,
    HttpReply,
    Network,
    NoReply,
    deadline_in,
    time_allowed,
)
from notify.channels.http_provider import checked_options
from notify.channels.mail.outgoing import checked_mailbox
from notify.channels.providers import Provider
from notify.channels.push import vapid
from notify.channels.push.device import Device, from_base64url, origin_of
from notify.channels.push.message import ComposedPush
from notify.channels.push.provider import DeviceGone, LostReply, OutgoingPush
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotConfigured, NotifyError, Retry

_UNCOMPRESSED = Encoding.X962, PublicFormat.UncompressedPoint
_RECORD_SIZE, _LAST_RECORD = 4096, b"\x02"
_TOKEN_PERIOD = 6 * 3600
_LONGEST_WAIT = 15.0
"""An endpoint is chosen by a user, and must not hold a slot for the whole timeout."""


class WebPushProvider(Provider):
    """Each browser names its own service, so no failure here is taken for an outage of all."""

    name, platform = "webpush", "web"

    def __init__(self, url: str, *, mail_from: str | None, allowed: Sequence[Network], resolver: Any = None) -> None:
        secret, _, query = url.partition("://")[2].partition("?")
        self._secret = secret
        self._key = vapid.private_key(secret)
        self.public_key = vapid.public_key(self._key)
        self._contact = _contact(checked_options(query, ["contact"]).get("contact"), mail_from)
        self._allowed = tuple(allowed)
        self._client = HttpClient(allowed=allowed, reads_bodies=False, resolver=resolver)
        self._authorization = lru_cache(maxsize=256)(self._signed)

    def secrets(self) -> list[str]:
        return [self._secret]

    async def send(self, push: OutgoingPush, delivery: Delivery, /) -> None:
        delivery.may_have_sent = False
        device, message = push.device, push.message
        origin = origin_of(device, self._allowed)
        headers = {
            "Authorization": self._authorization(origin, int(time.time() // _TOKEN_PERIOD)),
            "Content-Encoding": "aes128gcm",
            "Content-Type": "application/octet-stream",
            "TTL": str(message.ttl),
            "Urgency": "high",
        }
        if message.collapse:
            headers["Topic"] = message.tag
        body = encrypted(_payload(message), device, vapid.generate(), os.urandom(16))
        deadline = deadline_in(min(time_allowed(delivery.timeout), _LONGEST_WAIT))
        reply = await self._client.post(device.token, body, headers, deadline, delivery)
        if isinstance(reply, NoReply):
            raise _no_reply(reply, origin)
        if reply.status // 100 != 2:
            delivery.may_have_sent = reply.may_have_acted
            raise _refusal(reply, origin)

    def check(self) -> str:
        self._signed("https://example.com", 0)
        return f"The VAPID key is valid. Its public key is {self.public_key}, and its contact {self._contact}."

    async def close(self) -> None:
        await self._client.close()

    def _signed(self, origin: str, period: int) -> str:
        if self._contact is None:
            raise NotConfigured("Web Push needs a contact. Set mail_from, or add ?contact=you@example.com to its URL.")
        import jwt

        claims = {"aud": origin, "exp": (period + 2) * _TOKEN_PERIOD, "sub": self._contact}
        return f"vapid t={jwt.encode(claims, self._key, 'ES256')}, k={self.public_key}"


def _contact(given: str | None, mail_from: str | None) -> str | None:
    if given and given.startswith("https://"):
        return given
    try:
        return f"mailto:{checked_mailbox((given or mail_from or '').removeprefix('mailto:')).address}"
    except InvalidRoute:
        if given:
            raise ConfigurationError("needs a mail address or an https URL as ?contact=.") from None
        return None


def encrypted(text: bytes, device: Device, own_key: ec.EllipticCurvePrivateKey, salt: bytes) -> bytes:
    """Return the body of RFC 8291, which is one record. `own_key` and `salt` must be new for each message."""
    point, own_point = from_base64url(device.p256dh), own_key.public_key().public_bytes(*_UNCOMPRESSED)
    shared = own_key.exchange(ec.ECDH(), ec.EllipticCurvePublicKey.from_encoded_point(own_key.curve, point))
    secret = HKDF(SHA256(), 32, from_base64url(device.auth), b"WebPush: info\0" + point + own_point).derive(shared)
    key = HKDF(SHA256(), 16, salt, b"Content-Encoding: aes128gcm\0").derive(secret)
    nonce = HKDF(SHA256(), 12, salt, b"Content-Encoding: nonce\0").derive(secret)
    header = salt + _RECORD_SIZE.to_bytes(4) + len(own_point).to_bytes(1) + own_point
    return header + AESGCM(key).encrypt(nonce, text + _LAST_RECORD, None)


def _payload(push: ComposedPush) -> bytes:
    own = {"url": push.url, "image": push.image, "badge": push.badge, "tag": push.collapse, "data": push.data or None}
    given = {name: value for name, value in own.items() if value is not None}
    return encode({"id": push.id, "title": push.title, "body": push.body, **given})


def _no_reply(reply: NoReply, origin: str) -> NotifyError:
    if reply.cause in (REFUSED, MALFORMED):
        return InvalidRoute(f"{origin} is {NOT_ALLOWED if reply.cause == REFUSED else MALFORMED}")
    if reply.request_left:
        return LostReply(f"The reply of {origin} was lost ({reply.cause}), so the message may have gone.")
    return Retry(f"Cannot connect to {origin}: {reply.cause}.")


def _refusal(reply: HttpReply, origin: str) -> NotifyError:
    status = reply.status
    if status in (404, 410):
        return DeviceGone(f"{origin} says that it is gone.")
    if status in (401, 403):
        return Fail(f"{origin} refused the VAPID key (HTTP {status}). The browser may have subscribed with another.")
    if status in (406, 408, 429) or status >= 500:  # Windows' service throttles with 406
        return Retry(f"{origin} cannot take the message now (HTTP {status}).", after=reply.wait(0) or None)
    return Fail(f"{origin} refused the message (HTTP {status}).")
