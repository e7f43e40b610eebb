"""Renders the dashboard's pages."""

import html
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse

from notify._util.clock import moment
from notify._util.text import counted, span
from notify.context import current_app
from notify.web.security import base_of

_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_STYLES = {"*": "b", "_": "i", "~": "s", "`": "code"}
_STYLED = re.compile(r"(?<![^\s(])([*_~`])(?=\S)([^\n]{1,500}?)(?<=\S)\1(?![^\s.,:;!?)])")


def mrkdwn(text: Mapping[str, Any]) -> Markup:
    """Links are shown and do not lead anywhere."""
    source = str(text.get("text", ""))
    if text.get("type") != "mrkdwn":
        return escape(html.unescape(source))
    pieces, shown = _REFERENCE.split(source), Markup()
    for place in range(0, len(pieces), 3):
        shown += _styled(html.unescape(pieces[place]))
        if reference := pieces[place + 1 : place + 3]:
            target, label = (html.unescape(part or "") for part in reference)
            shown += Markup('<span class="reference" title="{}">{}</span>').format(target, label or target)
    return shown


def _styled(text: str) -> Markup:
    return Markup(
        _STYLED.sub(lambda found: f"<{_STYLES[found[1]]}>{found[2]}</{_STYLES[found[1]]}>", str(escape(text)))
    )


# What an action did comes back as one of these and a count, so that a link cannot put words on the page.
_OUTCOMES = {
    "retried": "Queued {} again.",
    "forgotten": "Deleted {} from the failed list.",
    "paused": "The queue is paused. Sends are still accepted.",
    "resumed": "The queue is running again.",
    "cancelled": "The batch is cancelled. Its jobs that have not started never will.",
    "unsuppressed": "The suppression is lifted.",
}
_REASONS = {
    "no_route": "The recipient has no address for this channel.",
    "no_inbox": "The recipient is not stored, so it has no inbox.",
    "should_send": "The notification's should_send said no.",
    "opted_out": "The recipient has opted out of this category.",
    "required": "Its category is required.",
    "tenant_lock": "The tenant's lock decided.",
    "tenant_default": "The tenant's default decided, since the recipient has not chosen.",
    "category_default": "The recipient has not opted in to this category.",
    "not_in_category": "Its category does not use this channel.",
    "suppressed": "The address is suppressed.",
    "quiet_hours": "Held until the recipient's quiet hours end.",
    "digest": "Waiting in a digest.",
    "capped": "The recipient has had as many of these as its cap allows.",
    "awaiting_cap": "Waiting to see whether the last messages that its cap allows go.",
    "read": "It had been read in the inbox.",
    "cancelled": "It was cancelled.",
    "cleared": "Its queue was cleared.",
    "expired": "It expired before it could go.",
    "recipient_deleted": "The recipient had been deleted.",
    "forgotten": "The recipient had been forgotten.",
    "missing_model": "A model in it had been deleted.",
    "middleware": "Its middleware did not let it run.",
}
_TONES = {
    **dict.fromkeys(("sent", "delivered", "done", "finished", "working", "running"), "good"),
    **dict.fromkeys(("retrying", "paused", "cancelled"), "warn"),
    **dict.fromkeys(("failed", "interrupted", "no worker"), "bad"),
}


def _when(at: datetime | float) -> Markup:
    at = at if isinstance(at, datetime) else moment(at)
    seconds = current_app().clock.now() - at.timestamp()
    words = (
        "just now" if abs(seconds) < 1 else f"{span(seconds, units=1)} ago" if seconds > 0 else f"in {span(-seconds)}"
    )
    return Markup('<time datetime="{}" title="{}">{}</time>').format(at.isoformat(), _exactly(at), words)


def _exactly(at: datetime | float) -> str:
    at = at if isinstance(at, datetime) else moment(at)
    return f"{at.astimezone(current_app().timezone):%Y-%m-%d %H:%M:%S %Z}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s" if seconds < 60 else span(seconds)


_pages = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("pages")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_pages.filters |= {
    "when": _when,
    "exactly": _exactly,
    "duration": _duration,
    "number": "{:,}".format,
    "counted": counted,
    "explained": lambda reason: _REASONS.get(reason, reason or ""),
    "tone": lambda state: _TONES.get(state, ""),
    "mrkdwn": mrkdwn,
}


def link(request: Request, *path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{base_of(request)}/{'/'.join(quote(part, safe='') for part in path)}" + (f"?{given}" if given else "")


def page(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    app, asked = current_app(), request.query_params
    count = asked.get("count", "")
    outcome = _OUTCOMES.get(asked.get("did", ""), "").format(
        counted(int(count[:12]) if count.isdecimal() else 0, "job")
    )
    frame = {
        "app_name": app.settings.app_name,
        "in_sandbox": app.sandbox.enabled or app.sandbox.folder.is_dir(),
        "outcome": outcome,
    }

    def url(*path: str, **query: object) -> str:
        return link(request, *path, **query)

    return HTMLResponse(_pages.get_template(f"{name}.html").render(url=url, **frame, **values), status)
