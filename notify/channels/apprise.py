"""Telegram, Discord, Teams, ntfy and the rest, through the Apprise library."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from notify._util.project import require
from notify.channels.base import Channel, Delivery, wrong_result
from notify.channels.http import HttpReply, Network, NoReply, is_address, temporary_failure, time_allowed, unconfirmed
from notify.errors import InvalidRoute, NotConfigured, NotifyError, Retry, UnknownOutcome, UsageError

if TYPE_CHECKING:
    from notify.channels.apprise_guard import Guard

Kind = Literal["info", "success", "warning", "failure"]
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]{0,30})://\S*")
_LOCAL = re.compile("(?:blink1|cupss?|dbus|gio|glib|gnome|kde|macosx|qt|syslog|windows)://", re.IGNORECASE)
# These connect, or connect again, from a thread of their own, which the guard does not see.
_XMPP = re.compile("xmpps?://", re.IGNORECASE)
_MQTT = re.compile("mqtts?://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class AppriseMessage:
    body: str
    """Plain text."""
    title: str = ""
    kind: Kind = "info"

    def __post_init__(self) -> None:
        if not (isinstance(self.body, str) and self.body.strip() and isinstance(self.title, str)):
            raise UsageError("An AppriseMessage needs a body, and its body and title are text.")
        if self.kind not in get_args(Kind):
            raise UsageError(f"kind={self.kind!r} must be one of: {', '.join(get_args(Kind))}.")


class AppriseChannel(Channel):
    route_attribute = "apprise_url"
    disturbs = True

    def __init__(self, *, allowed: Sequence[Network] = ()) -> None:
        self._allowed = allowed

    def compose(self, route: object, message: object, delivery: Delivery, /) -> AppriseMessage:
        for url in _urls(route):
            _check_service(url)
        if not isinstance(message, str | AppriseMessage):
            raise wrong_result(message, delivery, "an AppriseMessage or a str")
        return AppriseMessage(message) if isinstance(message, str) else message

    def send(self, route: object, message: AppriseMessage, delivery: Delivery, /) -> None:
        """Each URL that has had it is noted, so that a retry goes only to the others."""
        delivery.may_have_sent = False
        require("apprise", "apprise", "The apprise channel", NotConfigured)
        done: list[str] = delivery.progress.setdefault("accepted", [])
        urls = [url for text in _urls(route) if _mark(text) not in done for url in _split(text)]
        waiting = {mark: url for url in urls if (mark := _mark(url)) not in done}
        errors = []
        for mark, url in waiting.items():
            try:
                _send(url, message, delivery, self._allowed, time_allowed(delivery.timeout) / len(waiting))
                done.append(mark)
            except NotifyError as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: (UnknownOutcome, Retry, InvalidRoute).index(type(error)))

    def preview(self, route: object, message: AppriseMessage, delivery: Delivery, /) -> dict[str, bytes]:
        lines = [f"To: {self.describe(route)}", f"Title: {message.title}", "", message.body, ""]
        return {"txt": "\n".join(lines).encode(errors="replace")}

    def describe(self, route: object, /) -> str:
        """The services alone: the rest of such a URL is its credentials."""
        try:
            return ", ".join(map(_service, _urls(route)))
        except InvalidRoute:
            return "an invalid URL"

    def destinations(self, route: object, message: object, /) -> list[str]:
        require("apprise", "apprise", "The apprise channel", NotConfigured)
        return [url for text in _urls(route) for url in _split(text)]

    def secrets(self, route: object, /) -> list[str]:
        return [url for url in (route if isinstance(route, list | tuple) else [route]) if isinstance(url, str)]


def _urls(route: object) -> list[str]:
    urls: Any = route if isinstance(route, list | tuple) else [route]
    if not all(isinstance(url, str) and _URL.match(url) for url in urls):
        raise InvalidRoute("An Apprise route is a URL such as tgram://token/chat, or a list of them.")
    return [url.strip() for url in urls]


def _service(url: str) -> str:
    return url.partition("://")[0] + "://"


def _split(text: str) -> list[str]:
    """Apprise reads several URLs out of one string."""
    from apprise.utils.parse import parse_urls

    return parse_urls(text) or [text]  # type: ignore[no-untyped-call]


def _mark(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]


def _check_service(url: str) -> None:
    if _LOCAL.match(url):
        raise InvalidRoute(f"{_service(url)} acts on this machine, which is not allowed. Write a Channel for it.")
    if _XMPP.match(url):
        raise InvalidRoute(f"The connections of {_service(url)} cannot be checked. Write a Channel for it.")


def _send(url: str, message: AppriseMessage, delivery: Delivery, allowed: Sequence[Network], seconds: float) -> None:
    import apprise

    from notify.channels.apprise_guard import NEEDS_ADDRESS, Guard

    _check_service(url)
    name, guard = _service(url), Guard(allowed)
    if _MQTT.match(url) and not is_address(str((apprise.NotifyBase.parse_url(url) or {}).get("host")).strip("[]")):
        raise InvalidRoute(f"This {name} URL {NEEDS_ADDRESS}")
    asset = apprise.AppriseAsset(async_mode=False)
    with guard.applied():
        service: Any = apprise.Apprise.instantiate(url, asset=asset)
        if guard.refusal:
            raise InvalidRoute(f"This {name} URL {guard.refusal}")
        if service is None:
            raise InvalidRoute(f"Apprise cannot use this {name} URL. Check its form in Apprise's manual.")
        # With these options a URL would repeat a send, or report a failure as a success.
        service.retry, service.optional = 0, False
        sender: Any = apprise.Apprise(service, asset=asset)
        delivery.may_have_sent = True
        options = {"body_format": apprise.NotifyFormat.TEXT, "timeout": seconds}
        with sender.notify(message.body, message.title, message.kind, **options) as result:
            if result:
                return
            timed_out = bool(result.timeout_count)
    raise _failure(name, guard, timed_out=timed_out)


def _failure(name: str, guard: "Guard", *, timed_out: bool) -> NotifyError:
    """One URL may make several requests, such as one for each chat, and a retry would repeat them all."""
    replies = [reply for reply in guard.replies if isinstance(reply, HttpReply)]
    refused = [reply for reply in replies if reply.status >= 300]
    unanswered = [reply for reply in guard.replies if isinstance(reply, NoReply)]
    if (timed_out and guard.may_have_sent) or any(reply.request_left for reply in unanswered):
        return UnknownOutcome(f"The reply of {name} was lost.")
    if guard.refusal:
        return InvalidRoute(f"This {name} URL {guard.refusal}")
    if not refused:
        text = f"Apprise could not send to {name}; its logger `apprise` says why."
        return unconfirmed(text) if guard.may_have_sent else Retry(text)
    if all(reply.status < 400 for reply in refused):
        return InvalidRoute(f"{name} answered with a redirect, which is not followed. Use the final URL.")
    errors = [temporary_failure(f"{name} answered HTTP {reply.status}.", reply) for reply in refused]
    error = next((error for error in errors if isinstance(error, UnknownOutcome)), errors[0])
    return unconfirmed(str(error), refused[0].wait(0) or None) if len(refused) < len(replies) else error
