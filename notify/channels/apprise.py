"""Telegram, Discord, Teams, ntfy and the rest, through the Apprise library."""

import hashlib
import re
import sys
from dataclasses import dataclass
from typing import Any, Literal, get_args

from notify.channels.base import Channel, Delivery, wrong_result
from notify.channels.http_replies import time_allowed
from notify.errors import InvalidRoute, NotConfigured, NotifyError, Retry, UnknownOutcome, UsageError
from notify.extras import require

Kind = Literal["info", "success", "warning", "failure"]
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]{0,30})://\S")
_STATUS = re.compile(r"error=(\d{3})\b")
_REPLY_LOST = re.compile("ReadTimeout|Connection aborted|ChunkedEncodingError")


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

    def compose(self, route: object, message: object, delivery: Delivery, /) -> AppriseMessage:
        _urls(route)
        if not isinstance(message, str | AppriseMessage):
            raise wrong_result(message, delivery, "an AppriseMessage or a str")
        return AppriseMessage(message) if isinstance(message, str) else message

    def send(self, route: object, message: AppriseMessage, delivery: Delivery, /) -> None:
        """Each URL that has had it is noted, so that a retry goes only to the others."""
        delivery.may_have_sent = False
        require("apprise", "apprise", "The apprise channel", NotConfigured)
        done: list[str] = delivery.progress.setdefault("accepted", [])
        waiting = {
            mark: url for url in _urls(route) if (mark := hashlib.sha256(url.encode()).hexdigest()[:16]) not in done
        }
        errors = []
        for mark, url in waiting.items():
            try:
                _send(url, message, delivery, time_allowed(delivery.timeout) / len(waiting))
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

    def secrets(self, route: object, /) -> list[str]:
        return [url for url in (route if isinstance(route, list | tuple) else [route]) if isinstance(url, str)]


def _urls(route: object) -> list[str]:
    urls: Any = route if isinstance(route, list | tuple) else [route]
    if not all(isinstance(url, str) and _URL.match(url) for url in urls):
        raise InvalidRoute("An Apprise route is a URL such as tgram://token/chat, or a list of them.")
    return [url.strip() for url in urls]


def _service(url: str) -> str:
    return url.partition("://")[0] + "://"


def _send(url: str, message: AppriseMessage, delivery: Delivery, seconds: float) -> None:
    import apprise

    sender: Any = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not sender.add(url):
        raise InvalidRoute(f"Apprise cannot use this {_service(url)} URL. Check its form in Apprise's manual.")
    delivery.may_have_sent = True
    said: list[str] = []

    def listen(entry: Any, _service: object) -> None:
        # It reports a failure only by logging, from inside its `except`. The words quote credentials, and stay here.
        said.append(f"{entry.message} {sys.exception()!r}")

    options = {"body_format": apprise.NotifyFormat.TEXT, "timeout": seconds, "log_callback": listen}
    with sender.notify(message.body, message.title, message.kind, **options) as result:
        if result:
            return
        timed_out, words = result.timeout_count, " ".join(said)
    if status := _STATUS.search(words):
        raise Retry(f"{_service(url)} answered HTTP {status[1]}.")
    if timed_out or _REPLY_LOST.search(words):
        raise UnknownOutcome(f"The reply of {_service(url)} was lost.")
    raise Retry(f"Apprise could not send to {_service(url)}; its logger `apprise` says why.")
