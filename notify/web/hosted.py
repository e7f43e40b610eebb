"""Serves the portal and the dashboard from a sync view of another framework, which has said who is asking."""

import io
import string
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

from a2wsgi import ASGIMiddleware
from starlette.requests import Request

from notify._util.objects import resolved
from notify.errors import ConfigurationError
from notify.web.dashboard_app.site import dashboard as dashboard_site
from notify.web.portal_app.site import WITHOUT_LOGIN
from notify.web.portal_app.site import portal as portal_site
from notify.web.security import LARGEST_BODY, LARGEST_CALLBACK

_ACCESS = "notify.access"


class Hosted:
    def __init__(
        self,
        site: Any,
        function: Callable[[Any], Any],
        name: str,
        public: tuple[str, ...] = (),
        origins: Collection[str] = (),
    ) -> None:
        if not callable(function):
            raise ConfigurationError(f"{name} must be a function that takes the request.")
        self._wsgi: Any = ASGIMiddleware(site)
        self._function = function
        self._public = public
        self._origins = origins

    def ask(self, request: Any, rest: str) -> Any:
        """The function is skipped on `public` paths and for a preflight, which come without credentials."""
        is_public = rest.startswith(self._public) or request.method == "OPTIONS"
        return None if is_public else resolved(self._function(request))

    def share(self, request: Any, response: Any) -> None:
        """Let an allowed origin read a refusal that the framework made, which it would take for a network error."""
        origin, headers = request.headers.get("Origin"), response.headers
        if origin in self._origins and "Access-Control-Allow-Origin" not in headers:
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Allow-Credentials"] = "true"
            headers["Vary"] = ", ".join(filter(None, [headers.get("Vary"), "Origin"]))

    def answer(
        self, environ: Mapping[str, Any], path: str, rest: str, read: Callable[[int], bytes], access: Any
    ) -> tuple[int, list[tuple[str, str]], bytes]:
        """`rest` is the end of `path`, from where the site is mounted."""
        body, head = read((LARGEST_CALLBACK if rest.startswith("receipts/") else LARGEST_BODY) + 1), []
        own = {
            "SCRIPT_NAME": path.removesuffix(rest).rstrip("/").encode().decode("latin-1"),
            "PATH_INFO": f"/{rest}".encode().decode("latin-1"),
            "QUERY_STRING": quote(
                environ.get("QUERY_STRING", ""), string.punctuation.replace("#", ""), "latin-1", "replace"
            ),
            "CONTENT_LENGTH": str(len(body)),
            "SERVER_PORT": "0",  # the Host header has it, and a unix socket has none
            "wsgi.input": io.BytesIO(body),
            "wsgi.errors": io.StringIO(),
            _ACCESS: access,
        }
        content = b"".join(self._wsgi({**environ, **own}, lambda *started: head.extend(started)))
        if len(head) > 2 and head[-1]:
            raise head[-1][1]
        return int(head[0][:3]), head[1], content


def _access(request: Request) -> Any:
    return request.scope["wsgi_environ"][_ACCESS]


def portal(authenticate: Callable[[Any], Any], options: Mapping[str, Any]) -> Hosted:
    site = portal_site(authenticate=_access, **options)
    return Hosted(site, authenticate, "authenticate", WITHOUT_LOGIN, list(options.get("origins", ())))


def dashboard(authorize: Callable[[Any], Any], options: Mapping[str, Any]) -> Hosted:
    return Hosted(dashboard_site(authorize=_access, **options), authorize, "authorize")
