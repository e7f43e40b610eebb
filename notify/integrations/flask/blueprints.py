"""`app.register_blueprint(portal(authenticate=...), url_prefix="/notify")`, and the dashboard likewise."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, Request, request
from flask.blueprints import BlueprintSetupState
from werkzeug import Response

from notify.web import hosted
from notify.web.hosted import Hosted

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def portal(*, authenticate: Callable[[Request], Any], **options: Any) -> Blueprint:
    """As `notify.web.portal`, but `authenticate` is given Flask's request."""
    return _blueprint("notify_portal", hosted.portal(authenticate, options))


def dashboard(*, authorize: Callable[[Request], Any], **options: Any) -> Blueprint:
    """As `notify.web.dashboard`, but `authorize` is given Flask's request."""
    return _blueprint("notify_dashboard", hosted.dashboard(authorize, options))


def _blueprint(name: str, site: Hosted) -> Blueprint:
    blueprint = Blueprint(name, __name__)

    @blueprint.route("/", defaults={"rest": ""}, methods=_METHODS)
    @blueprint.route("/<path:rest>", methods=_METHODS)
    def view(rest: str) -> Response:
        access = site.ask(request, rest)
        if isinstance(access, Response):
            return access
        path = request.script_root + request.path
        status, headers, body = site.answer(request.environ, path, rest, _read, access)
        return Response(body, status, headers)

    @blueprint.after_request
    def share(response: Any) -> Any:
        site.share(request, response)
        return response

    @blueprint.record_once
    def exempt(state: BlueprintSetupState) -> None:
        # The site has a guard of its own, and unsubscribing and receipts come without Flask-WTF's token.
        if "csrf" in state.app.extensions:
            state.app.extensions["csrf"].exempt(blueprint)

    return blueprint


def _read(most: int) -> bytes:
    request.max_content_length = most
    # A hook that has read the form has used up the body.
    return request.get_data() or urlencode(list(request.form.items(multi=True))).encode()
