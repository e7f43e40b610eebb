"""What every request to the portal and the dashboard passes through."""

import inspect
import logging
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from notify.errors import NotFound, UsageError

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
LARGEST_BODY = 256 * 1024
LARGEST_CALLBACK = 4 * 1024 * 1024  # SendGrid posts arrays of about 768 KB
NO_CACHING = {"cache-control": "private, no-store"}  # some shared caches heed only the first
CONTENT_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
_HEADERS = {
    **NO_CACHING,
    "content-security-policy": CONTENT_POLICY,
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Surroundings:
    """Activates the app, if one was given, and adds the headers that a response has not set itself."""

    def __init__(self, app: ASGIApp, notify_app: "App | None") -> None:
        self._inner = app
        self._app = notify_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, "no-cache" if name == "cache-control" and "etag" in headers else value)
            await send(message)

        with self._app.activate() if self._app else nullcontext():
            await self._inner(scope, receive, send_guarded)


def refuse_cross_site(request: Request, trusted_origins: Collection[str] = ()) -> None:
    """By what the browser says of a change's origin. A client that says nothing is no browser, and has no cookies."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if request.method in ("GET", "HEAD") or origin in trusted_origins:
        return
    if site is not None:
        is_own = site in ("same-origin", "none")
    else:
        is_own = origin is None or urlsplit(origin).netloc == request.headers.get("host")
    if not is_own:
        raise HTTPException(403, "This change was asked for by another site, and is refused.")


async def ask(function: Callable[[Request], Any], request: Request) -> Any:
    """A function of the user's, sync or async."""
    result = function(request) if inspect.iscoroutinefunction(function) else await run_in_threadpool(function, request)
    return await result if inspect.isawaitable(result) else result


async def body_of(request: Request, most: int = LARGEST_BODY) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise HTTPException(413, "The request is too large.")
    return bytes(body)


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def form_of(request: Request, instead: str = "") -> list[tuple[str, str]]:
    """`instead` tells the sender of another kind of body where it goes."""
    if media_type_of(request) not in ("", "application/x-www-form-urlencoded"):
        raise HTTPException(415, f"Nothing was saved. This address takes a URL-encoded form. {instead}".strip())
    return parse_qsl((await body_of(request)).decode(errors="replace"), keep_blank_values=True)


def base_of(request: Request) -> str:
    """The path under which the site is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def status_of(error: Exception) -> tuple[int, str]:
    """What a visitor may be told. A store's error names its host, so that goes to the log alone."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, NotFound):
        return 404, str(error)
    if isinstance(error, UsageError):
        return 400, str(error)
    log.error("A request could not be answered: %s", error)
    return 503, "This is not available just now. Try again in a moment."
