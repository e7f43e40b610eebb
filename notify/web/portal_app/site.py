"""`portal(...)`."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from notify.context import current_app
from notify.errors import ConfigurationError, NotifyError
from notify.web.portal_app import (
    devices,
    following,
    inbox,
    offers,
    openapi,
    preferences,
    preferences_json,
    receipts,
    stream,
)
from notify.web.portal_app.visitors import Portal, page
from notify.web.security import CONTENT_POLICY, Surroundings, status_of

if TYPE_CHECKING:
    from notify.app import App

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*?#\s]+")  # an app in a web view has one such as capacitor://localhost
_SCRIPTS = ("inbox.js", "push.js", "push-worker.js")
WITHOUT_LOGIN = ("unsubscribe/", "resubscribe/", "unfollow/", "receipts/", "static/", "openapi.json", *_SCRIPTS)
"""How the paths begin that never ask `authenticate`."""


def portal(
    *,
    authenticate: Callable[[Request], Any],
    categories: Mapping[str, str] | None = None,
    channels: Mapping[str, str] | None = None,
    origins: Collection[str] = (),
    app: "App | None" = None,
) -> Starlette:
    """The inbox and its stream, preferences, devices, unsubscribing and receipts.

    `authenticate` is sync or async, and returns the signed-in recipient, its key, or None. `categories` and `channels`
    give the preference page its rows and columns, with their labels. `origins` are other sites that may use the API.
    """
    if not callable(authenticate):
        raise ConfigurationError("authenticate must be a function that takes the request and returns its recipient.")
    if isinstance(origins, str) or not all(map(_ORIGIN.fullmatch, origins)):
        raise ConfigurationError('origins is a list of exact origins, such as ["https://app.example.com"].')
    if not all(isinstance(labels, Mapping | None) for labels in (categories, channels)):
        raise ConfigurationError('categories and channels give each name a label, as in {"news": "Product news"}.')
    offers.check_labels(app, categories, channels)
    settings, files = (
        Portal(authenticate, categories, channels, list(origins)),
        StaticFiles(directory=Path(__file__).parents[1] / "static"),
    )

    def script(name: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await files.get_response(name, request.scope)
            # A service worker is held to its script's policy, and a push's image may be on any host.
            response.headers["content-security-policy"] = f"{CONTENT_POLICY}; img-src *"
            return response

        return Route(f"/{name}", endpoint)

    operations = [*inbox.operations, *preferences_json.operations(settings), *devices.operations]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(origins),
        allow_credentials=True,
        allow_methods=["*"],
        allow_headers=["*"],  # `authenticate` may read any, such as an API key or a tenant
    )
    return Starlette(
        routes=[
            *(operation.route(settings) for operation in operations),
            openapi.route(operations),
            *stream.routes(settings),
            *preferences.routes(settings),
            *following.routes,
            *receipts.routes,
            *map(script, _SCRIPTS),
            Mount("/static", files),
        ],
        middleware=[Middleware(Surroundings, notify_app=app), *([cors] if origins else [])],
        exception_handlers={HTTPException: _explain, NotifyError: _explain},
    )


def _explain(request: Request, error: Exception) -> Response:
    status, message = status_of(error)
    response: Response
    if "text/html" in request.headers.get("accept", ""):
        response = page(request, "problem", current_app().locale, lambda: {"message": message}, status)
    else:
        response = JSONResponse({"error": message}, status)
    if isinstance(error, HTTPException):  # `authenticate` may raise a challenge or a redirect
        response.headers.update(error.headers or {})
    return response
