"""The webhook guard, applied to Apprise.

Apprise's services open their own connections and it has no setting that limits them. So an audit hook checks each
address as it is connected to, and two functions are wrapped. All three act only inside `Guard.applied()`.
"""

import errno
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import requests
from apprise import AppriseAttachment

from notify.channels.http import NOT_ALLOWED, HttpReply, Network, NoReply, cause_of, is_address, is_permitted

NEEDS_ADDRESS = "can be checked only if its host is an IP address. Write the address in place of the name."
_EVENTS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg", "http.client.send"})
_current: "ContextVar[Guard | None]" = ContextVar("notify_apprise_guard", default=None)


class Guard:
    """A guard serves one Apprise URL, and records what was sent under it."""

    def __init__(self, allowed: Sequence[Network]) -> None:
        self.refusal: str | None = None
        """The reason for a refusal, as the rest of a sentence about the URL."""
        self.replies: list[HttpReply | NoReply] = []
        """The outcome of each HTTP request."""
        self.may_have_sent = False
        """Whether any HTTP request was written, or any other connection was attempted."""
        self._allowed = allowed
        self._has_ended = False
        self._in_request = self._request_left = self._found_permitted = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            self._has_ended = True
            _current.reset(token)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise OSError(errno.EACCES, f"The URL {reason}")

    def audit(self, event: str, target: object) -> None:
        # Apprise abandons a thread that runs late, and it must not send beside the retry.
        if self._has_ended:
            raise TimeoutError
        if event == "http.client.send":
            self.may_have_sent = self._request_left = True
        elif target is not None:  # None is a send on a socket that was checked as it connected
            self._check_address(target)

    def request(self, session: requests.Session, method: str, url: str, options: dict[str, Any]) -> requests.Response:
        # The environment's proxy would connect in our place, and its .netrc would lend the app's passwords.
        session.trust_env = False
        if options.get("verify", True) is True:
            options["verify"] = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
        # A redirect would turn a POST into a GET without the message. A lookup, such as Matrix's, may follow one.
        if method.upper() != "GET" or options.get("data") or options.get("params"):
            options["allow_redirects"] = False
        self._in_request, self._request_left, self._found_permitted = True, False, False
        try:
            response = _plain_request(session, method, url, **options)
        except Exception as error:
            self.replies.append(NoReply(cause_of(error), self._request_left))
            raise
        finally:
            self._in_request = False
        self.replies.append(HttpReply(response.status_code, b"", response.headers.get("Retry-After")))
        return response

    def _check_address(self, target: object) -> None:
        if not (isinstance(target, tuple) and isinstance(host := target[0], str)):
            self.refuse("acts on this machine, which is not allowed.")
        if not is_address(host):
            self.refuse(NEEDS_ADDRESS)
        if is_permitted(host, self._allowed):
            self.refusal, self._found_permitted = None, True
            self.may_have_sent |= not self._in_request
        elif self._found_permitted:
            # The name has a permitted address too, so the failure may pass.
            raise OSError(errno.EACCES, NOT_ALLOWED)
        else:
            self.refuse(f"leads to what is {NOT_ALLOWED}")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (guard := _current.get()) and not _is_logging():
        guard.audit(event, arguments[1])


def _is_logging() -> bool:
    """Apprise's log records reach the app's handlers, whose connections are the app's own."""
    return any(frame.f_code is _HANDLE for frame, _ in traceback.walk_stack(sys._getframe()))


def _request(session: requests.Session, method: str, url: str, *more: Any, **options: Any) -> requests.Response:
    if (guard := _current.get()) and not _is_logging():
        return guard.request(session, method, url, options | dict(zip(("params", "data"), more, strict=False)))
    return _plain_request(session, method, url, *more, **options)


def _load_file(*arguments: Any, **options: Any) -> Any:
    """Every template, key file and attachment that a URL names is loaded through this."""
    if guard := _current.get():
        guard.refuse("names a file, such as a template or a key, which is not allowed. Remove that option.")
    return _plain_load_file(*arguments, **options)


_HANDLE = logging.Handler.handle.__code__
_plain_request, _plain_load_file = requests.Session.request, AppriseAttachment.instantiate
requests.Session.request = _request  # type: ignore[assignment,method-assign]
AppriseAttachment.instantiate = staticmethod(_load_file)  # type: ignore[method-assign]
sys.addaudithook(_audit)
