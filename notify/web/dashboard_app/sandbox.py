"""The dashboard's pages on the sandbox."""

import json
from collections.abc import Iterator, Mapping
from email import policy
from email.parser import BytesParser
from itertools import islice
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from notify._util.clock import time_of
from notify.errors import NotFound
from notify.notifications import log
from notify.notifications.sandbox import KeptMessage
from notify.store.tables import deliveries as table
from notify.web.dashboard_app.templating import link, page, tenant_of

if TYPE_CHECKING:
    from notify.app import App

_PAGE = 50
_LOOKED_UP_AT_ONCE = 500
# In an origin of its own and with no scripts, also when it is opened outside its frame.
_MAIL_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data: https:; frame-ancestors 'self'"


def sandbox(app: "App", request: Request) -> Response:
    channel, before, tenant = (
        request.query_params.get("channel"),
        request.query_params.get("before"),
        tenant_of(request),
    )
    kept = app.sandbox.older_than(before, channel if channel in app.channels else None)
    found = list(islice(_with_records(app, kept, tenant), _PAGE + 1))
    return page(
        request,
        "sandbox",
        rows=[(each, record, time_of(each.id)) for each, record in found[:_PAGE]],
        older=len(found) > _PAGE and link(request, "sandbox", channel=channel, tenant=tenant, before=found[-2][0].id),
        is_later_page=bool(before),
        channel=channel,
        channels=[name for name, each in app.channels.items() if each.outbound],
    )


def _with_records(
    app: "App", kept: Iterator[KeptMessage], tenant: str | None
) -> Iterator[tuple[KeptMessage, log.DeliveryRecord | None]]:
    """Yield the tenant's messages, or all, each with its row of the log. Only the log knows a message's tenant."""
    while some := list(islice(kept, _LOOKED_UP_AT_ONCE if tenant else _PAGE + 1)):
        ids = {each.id for each in some}
        with app.store.read() as connection:
            logged = {record.id: record for record in log.newest(connection, [table.c.id.in_(ids)], None)}
            if tenant and (unlogged := ids - logged.keys()):  # a digest is logged as its items
                items = log.newest(connection, [table.c.tenant == tenant, table.c.job_id.in_(unlogged)], None)
                logged |= {record.job_id: record for record in items if record.job_id}
        for each in some:
            record = logged.get(each.id)
            if not tenant or (record and record.tenant == tenant):
                yield each, record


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
