"""Renders the dashboard's pages."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from notify._util.clock import moment
from notify._util.text import counted, span
from notify.context import current_app
from notify.web.dashboard_app.mrkdwn import emoji, mrkdwn
from notify.web.dashboard_app.outcomes import outcome_in
from notify.web.security import base_of

Form = Sequence[tuple[str, str]]
_OF_AN_OUTCOME = ("did", "count", "left")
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
    "retried": "It was retried by hand, and waits for a worker.",
    "unfollowed": "The recipient no longer follows its topic.",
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
    **dict.fromkeys(("retrying", "paused", "cancelling", "cancelled"), "warn"),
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
    "emoji": emoji,
}


def link(request: Request, *path: str, **query: object) -> str:
    return _with_query(f"{base_of(request)}/{'/'.join(quote(part, safe='') for part in path)}", query)


def _with_query(path: str, query: dict[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value or (name == "count" and value == 0)})
    return f"{path}?{given}" if given else path


def back(request: Request, form: Form, *otherwise: str, **outcome: object) -> str:
    """Return the address of the page that the form was on, or else of the path `otherwise`, with the outcome."""
    if "back" not in (fields := dict(form)):
        return link(request, *otherwise, **outcome)
    path, _, query = fields["back"].partition("?")
    # Built again from its parts, so that it cannot lead out of the dashboard.
    parts = [unquote(part) for part in path.split("/") if unquote(part).strip(".")]
    return _with_query(link(request, *parts), {**dict(parse_qsl(query)), **outcome})


def tenant_of(request: Request) -> str | None:
    """Return the tenant that a list is filtered by."""
    return request.query_params.get("tenant", "").strip() or None


class _Links:
    """A template's `url` makes links, and knows the page that it is on."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.query = {name: value for name, value in request.query_params.items() if name not in _OF_AN_OUTCOME}
        self.here = _with_query(quote(request.scope["path"].removeprefix(base_of(request))), {**self.query})

    def __call__(self, *path: str, **query: object) -> str:
        return link(self._request, *path, **query)


def page(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    app = current_app()
    frame = {
        "app_name": app.settings.app_name,
        "in_sandbox": app.sandbox.enabled or app.sandbox.folder.is_dir(),
        "outcome": outcome_in(request.query_params),
        "has_tenants": app.tenants.tenancy is not None,
        "tenant": tenant_of(request) or "",
        "url": _Links(request),
    }
    return HTMLResponse(_pages.get_template(f"{name}.html").render(frame | values), status)
