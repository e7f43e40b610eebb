"""The dashboard's pages on the sandbox."""

import json
from collections.abc import Mapping
from email import policy
from email.parser import BytesParser
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from notify._util.clock import time_of
from notify.errors import NotFound
from notify.notifications import log
from notify.notifications.sandbox import KeptMessage
from notify.store.tables import deliveries as table
from notify.web.dashboard_app.templating import page

if TYPE_CHECKING:
    from notify.app import App

_PAGE = 50
# In an origin of its own and with no scripts, also when it is opened outside its frame.
_MAIL_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data: https:; frame-ancestors 'self'"


def sandbox(app: "App", request: Request) -> Response:
    channel = request.query_params.get("channel")
    kept = app.sandbox.messages(channel if channel in app.channels else None, limit=_PAGE)
    ids = [each.id for each in kept]
    logged = {record.id: record for record in app.store.query(lambda c: log.newest(c, [table.c.id.in_(ids)], _PAGE))}
    rows = [(each, logged.get(each.id), time_of(each.id)) for each in kept]
    return page(
        request, "sandbox", rows=rows, channel=channel, channels=[n for n, c in app.channels.items() if c.outbound]
    )


def message(app: "App", request: Request) -> Response:
    kept = _kept(app, request)
    files = {suffix: path.read_bytes() for suffix, path in kept.files.items()}
    return page(request, "message", kept=kept, shown=shown_parts(kept.channel, files))


def shown_parts(channel: str, files: Mapping[str, bytes]) -> dict[str, Any]:
    """Return what the `preview` macro draws, from the files of a channel's `preview`."""
    text = (files.get("txt") or files.get("json") or next(iter(files.values()), b"")).decode(errors="replace")
    shown: dict[str, Any] = {
        "text": text,
        "has_html": "html" in files,
        **dict.fromkeys(("mail", "posts", "sms", "push")),
    }
    if "eml" in files:
        mail = shown["mail"] = BytesParser(policy=policy.default).parsebytes(files["eml"])
        shown["files"] = [name for part in mail.walk() if (name := part.get_filename())]
    elif channel == "slack" and "json" in files:
        posts = json.loads(files["json"])
        shown["posts"] = posts if isinstance(posts, list) else [posts]
    elif channel == "sms" and text.startswith("To: "):
        head, _, text = text.partition("\n\n")
        shown["sms"] = {"text": text.rstrip("\n"), **dict(line.split(": ", 1) for line in head.splitlines())}
    elif channel == "push" and "json" in files:
        push = json.loads(files["json"])
        shown["push"] = push if isinstance(push, dict) and "title" in push else None
    return shown


def mail_body(app: "App", request: Request) -> Response:
    if (file := _kept(app, request).files.get("html")) is None:
        raise NotFound("This message has no HTML.")
    return mail_response(file.read_bytes())


def mail_response(html: bytes) -> Response:
    return HTMLResponse(html, headers={"content-security-policy": _MAIL_POLICY, "referrer-policy": "no-referrer"})


def _kept(app: "App", request: Request) -> KeptMessage:
    if (kept := app.sandbox.message(request.path_params["id"])) is None:
        raise NotFound("The sandbox has no such message.")
    return kept
