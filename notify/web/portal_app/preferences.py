"""The preference page, and unsubscribing by a link."""

from collections.abc import Mapping, Sequence
from datetime import time
from functools import cache, lru_cache
from html import escape
from typing import Any
from zoneinfo import available_timezones

from markupsafe import Markup
from msgspec.structs import asdict
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from notify.context import current_app
from notify.errors import UsageError
from notify.jobs import tombstones
from notify.notifications.preferences import Preferences, QuietHours, Rule, Subscription
from notify.web.portal_app.visitors import Portal, Visitor, page
from notify.web.security import base_of, form_of

_REGIONS = (
    "Africa/",
    "America/",
    "Antarctica/",
    "Asia/",
    "Atlantic/",
    "Australia/",
    "Europe/",
    "Indian/",
    "Pacific/",
    "UTC",
)


def routes(portal: Portal) -> list[Route]:
    async def preferences(request: Request) -> Response:
        visitor, is_posted = await portal.visitor(request), request.method == "POST"
        if is_posted:
            form = await form_of(request)
            if dict(form).get("visitor") != visitor.id:
                return await run_in_threadpool(page, request, "other_account", visitor.locale, dict, 409)
            if await run_in_threadpool(_save, portal, visitor, form):
                return RedirectResponse(f"{base_of(request)}/preferences?saved", 303)
        return await run_in_threadpool(_preference_page, portal, request, visitor, has_bad_hours=is_posted)

    def by_link(allowed: bool) -> Any:
        # The token is the whole authority, so there is no login, no check of the origin and no redirect (RFC 8058).
        def endpoint(request: Request) -> Response:
            token = request.path_params["token"]
            subscription = _subscription(token)
            _, category, channel, _, locale, _ = subscription
            with current_app().tenants.entered(None):  # the link's key is whole, whichever tenant's host it is on
                chosen = current_app().notifier.preferences_of(subscription.preference_key)
            if request.method == "POST":
                chosen.change([Rule(category, channel, allowed)])

            def values() -> dict[str, Any]:
                labels = {
                    "category": portal.category_labels([category])[category],
                    "channel": portal.channel_label(channel),
                }
                return {"token": token, "is_subscribed": chosen.allows(category, channel), **labels}

            return page(request, "unsubscribe", locale, values)

        return endpoint

    return [
        Route("/preferences", preferences, methods=["GET", "POST"]),
        Route("/unsubscribe/{token}", by_link(False), methods=["GET", "POST"]),
        Route("/resubscribe/{token}", by_link(True), methods=["GET", "POST"]),
    ]


def _subscription(token: str) -> Subscription:
    app = current_app()
    subscription: Subscription | None = app.unsubscribe_links.read(token)
    if subscription is not None:
        key = subscription.preference_key
        gone = app.store.query(lambda connection: tombstones.find(connection, [key])).get(key)
        if gone is None or gone.deleted_at < subscription.sent_at:
            return subscription
    raise HTTPException(404, "This link is not valid. It may have been cut short, or its account may be gone.")


def _preference_page(portal: Portal, request: Request, visitor: Visitor, *, has_bad_hours: bool) -> Response:
    choices = visitor.preferences.choices()
    quiet = choices.quiet or QuietHours(time(22), time(7), current_app().timezone.key)

    def values() -> dict[str, Any]:
        return {
            "categories": portal.category_labels([rule.category for rule in choices.rules]),
            "channels": portal.channel_labels(),
            "choices": choices,
            "visitor": visitor.id,
            "hours": {"start": f"{quiet.start:%H:%M}", "end": f"{quiet.end:%H:%M}", "timezone": quiet.timezone},
            "zone_options": _zone_options(quiet.timezone),
            "is_saved": "saved" in request.query_params,
            "has_bad_hours": has_bad_hours,
        }

    return page(request, "preferences", visitor.locale, values, 400 if has_bad_hours else 200)


@lru_cache(maxsize=64)  # the list is most of the page
def _zone_options(chosen: str) -> Markup:
    options = (
        f'<option value="{escape(zone)}"{" selected" * (zone == chosen)}>{escape(zone.replace("_", " "))}</option>'
        for zone in sorted({*_zones(), chosen})
    )
    return Markup("".join(options))


@cache
def _zones() -> list[str]:
    return [zone for zone in available_timezones() if zone.startswith(_REGIONS)]


def _save(portal: Portal, visitor: Visitor, form: Sequence[tuple[str, str]]) -> bool:
    """Only changes are saved, so that a page left open undoes no later choice. False means bad quiet hours."""
    preferences, fields, ticked = visitor.preferences, dict(form), {value for name, value in form if name == "on"}
    offered = portal.category_labels([rule.category for rule in preferences.choices().rules])
    rules = []
    for name, value in form:
        channel, _, category = value.partition(":")
        if name == ("was_off" if value in ticked else "was_on") and category in offered:
            rules.append(Rule(category, channel, value in ticked))
    preferences.change(rules)
    try:
        _save_quiet_hours(preferences, fields)
    except UsageError:  # its words are for programmers, and in no catalog
        return False
    return True


def _save_quiet_hours(preferences: Preferences, fields: Mapping[str, str]) -> None:
    was_on = "was_quiet" in fields
    if "quiet" not in fields:
        if was_on:
            preferences.clear_quiet_hours()
        return
    typed = {name: fields.get(name, "") for name in ("start", "end", "timezone")}
    changed = {name: value for name, value in typed.items() if not was_on or value != fields.get(f"was_{name}")}
    if changed:
        stored = preferences.choices().quiet
        preferences.quiet_hours(**((asdict(stored) if stored else typed) | changed))
