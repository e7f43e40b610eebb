"""Who may see the dashboard."""

from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from notify.channels.callbacks import is_same
from notify.errors import ConfigurationError
from notify.web.security import ask, base_of, refuse_cross_site

Authorize = Callable[[Request], Any]


class Gate:
    """In front of every route, so that none can be forgotten."""

    def __init__(self, app: ASGIApp, authorize: Authorize) -> None:
        self._inner = app
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._inner)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        try:
            refuse_cross_site(request)
            answer = await ask(self._authorize, request)
        except HTTPException as error:
            return PlainTextResponse(error.detail, error.status_code, error.headers)
        if isinstance(answer, Response):  # such as a redirect to the login page
            return answer
        if answer is True:
            return None
        hint = f" authorize must return True, not a {type(answer).__name__}." if answer else ""
        return PlainTextResponse(f"You may not see this.{hint}", 403)


def checked(authorize: Authorize) -> Authorize:
    if not callable(authorize):
        raise ConfigurationError("authorize must be a function that takes the request and returns True to let it in.")
    return authorize


def by_token(token: str, command: str = "dashboard") -> Authorize:
    """For a command's server. The URL's token is traded for a cookie; a monitor sends it as a bearer token."""

    async def authorize(request: Request) -> bool | Response:
        cookie = f"notify_{request.url.port}"  # cookies do not tell ports apart
        offers = (request.cookies.get(cookie), request.headers.get("authorization", "").removeprefix("Bearer "))
        if _is(request.query_params.get("token"), token):
            response = RedirectResponse(f"{base_of(request)}/", 303)
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response
        if any(_is(offer, token) for offer in offers):
            return True
        return PlainTextResponse(f"Open the address that `notify {command}` printed, with its token.", 403)

    return authorize


def _is(offer: str | None, token: str) -> bool:
    return is_same(offer or "", token)
