"""A device is where a push goes. Its token is checked here, and no error repeats it."""

import hashlib
import json
import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, cast, get_args
from urllib.parse import urlsplit

from notify._util.text import suggestion
from notify.channels.http import NOT_ALLOWED, Network, is_address, is_permitted
from notify.errors import InvalidRoute

Platform = Literal["fcm", "apns", "web"]
PLATFORMS: tuple[Platform, ...] = get_args(Platform)
SHORTEST_TOKEN, _LONGEST = 16, 4096
_FCM_TOKEN = re.compile(rf"[A-Za-z0-9_:.-]{{{SHORTEST_TOKEN},{_LONGEST}}}")
_APNS_TOKEN = re.compile(r"(?:[0-9a-fA-F]{2}){32,200}")
_ENDPOINT = re.compile(r"(?i)(https?://(?:\[[0-9a-f:.]+\]|(?:[a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63})(?::\d{1,5})?)(?:/.*)?")
_URL_TEXT = re.compile(r"[\w!$%&'()*+,./:;=?@\[\]~-]+", re.ASCII)
_SUBSCRIPTION = "A web device is the browser's subscription as JSON, with `endpoint`, `keys.p256dh` and `keys.auth`"


@dataclass(frozen=True, slots=True)
class Device:
    platform: Platform
    token: str = field(repr=False)
    """A browser's token is the endpoint of its subscription."""
    p256dh: str = field(default="", repr=False)
    auth: str = field(default="", repr=False)
    """These two are a browser's keys, in base64url."""
    registered_at: datetime | None = field(default=None, compare=False)
    """This is when a stored device was last added."""
    owner: str | None = field(default=None, compare=False)
    """This is the key of the recipient who had a stored device when it was read."""

    @property
    def id(self) -> str:
        """The id is a digest of the token, and so may be shown."""
        return id_of(self.token)

    @property
    def label(self) -> str:
        return f"{self.platform}:{self.id[:8]}"


class StoredDevices(list[Device]):
    """This is the route of a recipient who names none. The pipeline fills it in just before the send."""


def devices_in(route: object) -> list[Device]:
    """Return the distinct devices of a route, or raise `InvalidRoute`."""
    if isinstance(route, StoredDevices):
        return route
    is_several = isinstance(route, list | tuple | set) and not _is_pair(route)
    given = cast("Iterable[object]", route) if is_several else [route]
    return list({device.token: device for device in map(_device_in, given)}.values())


def _is_pair(given: object) -> bool:
    return isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], str)


def _device_in(given: Any) -> Device:
    if isinstance(given, Device):
        subscription = {"endpoint": given.token, "keys": {"p256dh": given.p256dh, "auth": given.auth}}
        checked = checked_device(given.platform, subscription if given.platform == "web" else given.token)
        return replace(checked, registered_at=given.registered_at, owner=given.owner)
    if _is_pair(given):
        return checked_device(*given)
    raise InvalidRoute('A push route is a platform and a token, such as ("fcm", token), or a list of those.')


def id_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()[:32]


def to_base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    """Plain base64 is read too, with or without padding."""
    bare = text.rstrip("=")
    return b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)


def checked_device(platform: object, token: object) -> Device:
    """Return the device in one spelling, or raise `InvalidRoute`."""
    if platform == "web":
        return _browser(token)
    text = token_in(token)
    if platform == "apns":
        if not _APNS_TOKEN.fullmatch(text):
            raise InvalidRoute("An apns token is the device token's bytes in hexadecimal, 64 digits or more.")
        return Device("apns", text)
    if platform == "fcm":
        if text.startswith(("ExponentPushToken[", "ExpoPushToken[")):
            raise InvalidRoute("That is an Expo token. Register the one from getDevicePushTokenAsync().")
        if not _FCM_TOKEN.fullmatch(text):
            raise InvalidRoute("An fcm token is the registration token or installation id that Firebase gave the app.")
        return Device("fcm", text)
    hint = suggestion(platform, PLATFORMS) if isinstance(platform, str) and len(platform) < 16 else ""
    raise InvalidRoute(f"A device's platform is 'fcm', 'apns' or 'web'. {hint}".strip())


def token_in(given: object) -> str:
    """Return the token of a device, a subscription or a token, in the stored spelling. It is empty if there is none."""
    if isinstance(given, Device):
        return given.token
    if isinstance(given, bytes):
        return given.hex()
    found = _parsed(given)
    token = found.get("endpoint") if isinstance(found, Mapping) else found
    text = token.strip() if isinstance(token, str) else ""
    return text.lower() if _APNS_TOKEN.fullmatch(text) else text


def _parsed(given: object) -> Any:
    if isinstance(given, str) and len(given) <= 2 * _LONGEST and given.lstrip().startswith("{"):
        try:
            return json.loads(given)
        except (ValueError, RecursionError):
            return None
    return given


def _browser(given: object) -> Device:
    from cryptography.hazmat.primitives.asymmetric import ec

    subscription = _parsed(given)
    keys = subscription.get("keys") if isinstance(subscription, Mapping) else None
    if not isinstance(keys, Mapping):
        raise InvalidRoute(f"{_SUBSCRIPTION}.")
    endpoint = token_in(subscription)
    if not (len(endpoint) <= _LONGEST and _URL_TEXT.fullmatch(endpoint) and _ENDPOINT.fullmatch(endpoint)):
        raise InvalidRoute(f"{_SUBSCRIPTION}. Its endpoint is not an https URL of up to {_LONGEST:,} characters.")
    try:
        point, secret = (from_base64url(keys[name]) for name in ("p256dh", "auth"))
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    except (KeyError, AttributeError, TypeError, ValueError):
        point = secret = b""
    if len(point) != 65 or len(secret) != 16:
        raise InvalidRoute(f"{_SUBSCRIPTION}. Its keys are not a P-256 public key and 16 bytes, in base64url.")
    return Device("web", endpoint, to_base64url(point), to_base64url(secret))


def origin_of(device: Device, allowed: Sequence[Network]) -> str:
    """Return the origin of a browser's endpoint, or raise `InvalidRoute`. A host name is checked on connecting."""
    found = _ENDPOINT.fullmatch(device.token)
    return _checked_origin(found[1].lower() if found else "", tuple(allowed))


@lru_cache(maxsize=256)
def _checked_origin(origin: str, allowed: tuple[Network, ...]) -> str:
    try:
        parts = urlsplit(origin)
        host = parts.port != 0 and parts.hostname
    except ValueError:
        host = None
    if not host:
        raise InvalidRoute("The subscription's endpoint has no valid host and port.")
    address = "127.0.0.1" if host == "localhost" else host
    if is_address(address) and not is_permitted(address, allowed):
        raise InvalidRoute(f"The subscription's endpoint is {NOT_ALLOWED}")
    if parts.scheme == "https":
        return origin.removesuffix(":443")
    if not is_address(address) or is_permitted(address, ()):
        raise InvalidRoute("The subscription's endpoint must be https.")
    return origin.removesuffix(":80")
