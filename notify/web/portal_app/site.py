"""`portal(...)`."""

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
from notify.web.portal_app import following, inbox, preferences, receipts, stream
from notify.web.portal_app.visitors import Portal, page
from notify.web.security import Surroundings, status_of

if TYPE_CHECKING:
    from notify.app import App

WITHOUT_LOGIN = ("unsubscribe/", "resubscribe/", "unfollow/", "receipts/", "static/", "inbox.js")
"""How the paths begin that never ask `authenticate`."""


def portal(
    *,
    authenticate: Callable[[Request], Any],
    categories: Mapping[str, str] | None = None,
    channels: Mapping[str, str] | None = None,
    origins: Collection[str] = (),
    app: "App | None" = None,
) -> Starlette:
    """The inbox and its stream, the preference page, unsubscribing and receipts.

    `authenticate` is sync or async, and returns the signed-in recipient, its key, or None. `categories` and `channels`
    give the preference page its rows and columns, with their labels. `origins` are other sites that may use the inbox.
    """
    if not callable(authenticate):
        raise ConfigurationError("authenticate must be a function that takes the request and returns its recipient.")
    if isinstance(origins, str) or not all(
        each.startswith(("http://", "https://")) and each.count("/") == 2 and "*" not in each for each in origins
    ):
        raise ConfigurationError('origins is a list of exact origins, such as ["https://app.example.com"].')
    if not all(isinstance(labels, Mapping | None) for labels in (categories, channels)):
        raise ConfigurationError('categories and channels give each name a label, as in {"news": "Product news"}.')
    settings, files = (
        Portal(authenticate, categories, channels, list(origins)),
        StaticFiles(directory=Path(__file__).parents[1] / "static"),
    )

    async def component(request: Request) -> Response:
        return await files.get_response("inbox.js", request.scope)

    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(origins),
        allow_credentials=True,
        allow_methods=["*"],
        allow_headers=["last-event-id"],
    )
    return Starlette(
        routes=[
            *inbox.routes(settings),
            *stream.routes(settings),
            *preferences.routes(settings),
            *following.routes,
            *receipts.routes,
            Route("/inbox.js", component),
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
