"""The preference page, and unsubscribing by a link."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from html import escape
from typing import Any
from zoneinfo import available_timezones

from markupsafe import Markup
from msgspec import UNSET
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from notify.context import current_app
from notify.errors import UsageError
from notify.jobs import tombstones
from notify.notifications.preferences import Frequency, QuietHours, Rule
from notify.notifications.unsubscribe_links import Subscription
from notify.tenancy import load_tenant
from notify.web.portal_app.links import address_of, redirect_after_button
from notify.web.portal_app.offers import Changes, Offer, offer_for, save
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
_FREQUENCIES: dict[str, tuple[Frequency | None, str]] = {
    "": (None, "As usual"),
    "now": ("now", "At once"),
    "daily": ("daily", "Daily"),
    "weekly": ("weekly", "Weekly"),
}


def routes(portal: Portal) -> list[Route]:
    async def preferences(request: Request) -> Response:
        visitor, form = await portal.visitor(request), None
        if request.method == "POST":
            form = await form_of(request, "Send JSON to PATCH /preferences.json.")
            if dict(form).get("visitor") != visitor.id:
                return await run_in_threadpool(
                    page, request, "other_account", visitor.locale, dict, 409, visitor.tenant
                )
            if await run_in_threadpool(_save, portal, visitor, form):
                return RedirectResponse(f"{base_of(request)}/preferences?saved", 303)
        return await run_in_threadpool(_preference_page, portal, request, visitor, dict(form or ()))

    def by_link(allowed: bool) -> Any:
        # The token is the whole authority, so there is no login, no check of the origin and no redirect (RFC 8058).
        def endpoint(request: Request) -> Response:
            app, token = current_app(), request.path_params["token"]
            subscription = _subscription(token)
            pair = category, channel = subscription.category, subscription.channel
            tenant = load_tenant(subscription.tenant) if app.tenants.tenancy else None
            with app.tenants.entered(None):  # the link's key is whole, whichever tenant's host it is on
                chosen = app.notifier.preferences_of(subscription.preference_key, tenant)
            decision, is_posted = chosen.decisions([pair])[pair], request.method == "POST"
            is_refused = is_posted and decision.is_locked and decision.allowed != allowed
            # An opt-out is kept under a lock that agrees with it, since the lock may end.
            if is_posted and not (decision.is_locked and (allowed or is_refused)):
                chosen.store_rules([Rule(category, channel, allowed)])
                decision = chosen.decisions([pair])[pair]
            if redirect := redirect_after_button(request, "resubscribe" if allowed else "unsubscribe"):
                return redirect
            facts = {"token": token, "decision": decision, "is_undo": allowed, "address": address_of(subscription)}

            def values() -> dict[str, Any]:
                return {**facts, "category": portal.category_label(category), "channel": portal.channel_label(channel)}

            return page(request, "unsubscribe", subscription.locale, values, 409 if is_refused else 200, tenant)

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
        subjects = tombstones.subjects_of(subscription.preference_key)
        gone = app.store.query(lambda connection: tombstones.find(connection, subjects))
        if all(tombstone.deleted_at < subscription.sent_at for tombstone in gone.values()):
            return subscription
    raise HTTPException(404, "This link is not valid. It may have been cut short, or its account may be gone.")


def _preference_page(portal: Portal, request: Request, visitor: Visitor, refused: Mapping[str, str]) -> Response:
    """`refused` has the fields of a form whose quiet hours could not be saved. They are shown as they were typed."""
    offer = offer_for(portal, visitor)
    quiet, used = offer.choices.quiet, {channel for _, channel in offer.decisions}
    hours = _hours(quiet)
    was = {f"was_{name}": value for name, value in {"quiet": "", **hours}.items()} if quiet else {}
    if refused:
        was = {name: refused[name] for name in (f"was_{each}" for each in ("quiet", *hours)) if name in refused}
        hours = {name: refused.get(name, value)[:60] for name, value in hours.items()}

    def values() -> dict[str, Any]:
        return {
            "categories": {name: portal.category_label(name) for name, _ in offer.decisions},
            "channels": {name: label for name, label in portal.channel_labels(visitor.tenant).items() if name in used},
            "decisions": offer.decisions,
            "frequencies": offer.frequencies,
            "frequency_labels": {value: label for value, (_, label) in _FREQUENCIES.items()},
            "has_push": "push" in used and bool(current_app().settings.push_url),
            "visitor": visitor.id,
            "hours": hours,
            "was": was,
            "is_quiet": bool(quiet or refused),
            "zone_options": _zone_options(hours["timezone"]),
            "is_saved": "saved" in request.query_params,
            "has_bad_hours": bool(refused),
        }

    return page(request, "preferences", visitor.locale, values, 400 if refused else 200, visitor.tenant)


def _hours(quiet: QuietHours | None) -> dict[str, str]:
    if quiet is None:
        return {"start": "22:00", "end": "07:00", "timezone": current_app().timezone.key}
    return {"start": f"{quiet.start:%H:%M}", "end": f"{quiet.end:%H:%M}", "timezone": quiet.timezone}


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
    """What is no longer offered is left out. False means that all was saved but the quiet hours."""
    fields, ticked = dict(form), {value for name, value in form if name == "on"}
    offer, allowed, frequencies = offer_for(portal, visitor), {}, {}
    for name, value in form:
        channel, _, category = value.partition(":")
        if name == ("was_off" if value in ticked else "was_on") and offer.can_switch((category, channel)):
            allowed[category, channel] = value in ticked
    for category, channel in offer.frequencies:
        chosen = fields.get(name := f"frequency:{channel}:{category}")
        if chosen in _FREQUENCIES and chosen != fields.get(f"was_{name}"):
            frequencies[category, channel] = _FREQUENCIES[chosen][0]
    save(visitor, offer, Changes(allowed, frequencies))
    try:
        save(visitor, offer, _quiet_changes(offer, fields))
    except UsageError:  # its words are for programmers, and in no catalog
        return False
    return True


def _quiet_changes(offer: Offer, fields: Mapping[str, str]) -> Changes:
    was_on, suggested = "was_quiet" in fields, _hours(None)
    typed = {name: fields.get(name, "") for name in suggested}
    # Typing hours turns them on. Where the page's script has ticked the box for that, an empty box is meant.
    is_implied = not (was_on or "has_script" in fields) and any(typed[n] not in ("", suggested[n]) for n in typed)
    if not ("quiet" in fields or is_implied):
        return Changes(quiet=None if was_on else UNSET)
    changed = {name: value for name, value in typed.items() if not was_on or value != fields.get(f"was_{name}")}
    return Changes(quiet=typed if changed and not offer.choices.quiet else changed)
