"""Where a Slack message goes. A route may be or hold a secret, so no error repeats one."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import urlsplit

from notify.channels.http import is_loopback
from notify.errors import InvalidRoute

_CHANNEL = re.compile(r"(?![#@]?(?:xox[a-z]|xapp)[.-])[#@]?[^\s\x00-\x1f\x7f\ud800-\udfff#@/:,;<>|]{1,80}")
_ID = re.compile("[CDGUW][A-Z0-9]+")
_PRINTABLE = re.compile("[!-~]{1,2000}")
_EDGES = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$")
_KINDS = "a channel ('#ops' or 'C0123ABC'), a user id ('U0123ABC'), a webhook URL or SlackRoute(channel, token)"


@dataclass(frozen=True, slots=True, repr=False)
class SlackRoute:
    """A channel or user in another workspace, with that workspace's bot token."""

    channel: str
    token: str

    def __repr__(self) -> str:
        # The two may have been swapped.
        channel = _trimmed(self.channel)
        return f"SlackRoute({channel if _CHANNEL.fullmatch(channel) else '***'!r}, token=***)"


@dataclass(frozen=True, slots=True)
class Conversation:
    channel: str
    token: str | None = field(default=None, repr=False)
    """None for the app's own."""

    @property
    def name(self) -> str:
        return self.channel

    @property
    def key(self) -> str:
        channel = self.channel if _ID.fullmatch(self.channel) else self.channel.removeprefix("#").lower()
        return f"{_digest(self.token) if self.token else 'app'}:{channel}"


@dataclass(frozen=True, slots=True)
class Webhook:
    url: str = field(repr=False)

    @property
    def name(self) -> str:
        return f"webhook {_digest(self.url)[:8]}"

    @property
    def key(self) -> str:
        return f"webhook:{_digest(self.url)}"


Target = Conversation | Webhook


def target_of(route: object) -> Target:
    if isinstance(route, SlackRoute):
        channel, token = _trimmed(route.channel), _trimmed(route.token)
        if not _CHANNEL.fullmatch(channel):
            raise InvalidRoute("A SlackRoute takes a channel or user id first, such as '#ops', and then the token.")
        if not is_token(token):
            raise InvalidRoute(f"The SlackRoute to {channel} has no usable token; give the workspace's bot token.")
        return Conversation(channel, token)
    if not isinstance(route, str):
        raise InvalidRoute(f"A Slack route is {_KINDS}, not a {type(route).__name__}.")
    text = _trimmed(route)
    if _CHANNEL.fullmatch(text):
        return Conversation(text)
    if "/" not in text:
        raise InvalidRoute(
            f"The Slack route is not {_KINDS}. Names with spaces, mail addresses and tokens will not do."
        )
    if not is_safe_url(text):
        raise InvalidRoute("A Slack webhook URL must be whole, have no spaces, and start with https://.")
    return Webhook(text)


def secrets_in(route: object) -> list[str]:
    if isinstance(route, SlackRoute):
        return [secret for secret in (_trimmed(route.token), *secrets_in(route.channel)) if secret]
    text = _trimmed(route)
    if not text or _CHANNEL.fullmatch(text):
        return []
    path = text.split("://")[-1].partition("/")[2]
    return [secret for secret in (text, path, path.rstrip("/").rpartition("/")[2]) if secret]


def is_token(text: str) -> bool:
    return bool(_PRINTABLE.fullmatch(text))


def is_safe_url(url: str) -> bool:
    """Whether a secret may be sent there: over TLS, or without leaving the machine."""
    try:
        parts = urlsplit(url)
        if not (_PRINTABLE.fullmatch(url) and "\\" not in url and parts.hostname and parts.port != 0):
            return False
        parts.hostname.encode("idna")
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))


def _trimmed(value: object) -> str:
    return _EDGES.sub("", value[:4000].strip()) if isinstance(value, str) else ""


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()[:20]
