"""The preference page, and unsubscribing by a link."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

from notify._util.objects import subclasses_of
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs import tombstones
from notify.notifications.categories import REQUIRED, UNLISTED, Decision
from notify.notifications.notification import Notification
from notify.notifications.preferences import Frequency, PreferenceRules, Preferences, QuietHours, Rule, Subscription
from notify.tenancy import load_tenant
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


@dataclass(frozen=True, slots=True)
class Offer:
    """An offer is all that the page shows to one visitor, and so all that its form may change."""

    choices: PreferenceRules
    decisions: dict[tuple[str, str], Decision]
    """These are by category and channel, for the channels that each category uses."""
    frequencies: dict[tuple[str, str], Frequency | None]


def routes(portal: Portal) -> list[Route]:
    async def preferences(request: Request) -> Response:
        visitor, is_posted = await portal.visitor(request), request.method == "POST"
        if is_posted:
            form = await form_of(request)
            if dict(form).get("visitor") != visitor.id:
                return await run_in_threadpool(
                    page, request, "other_account", visitor.locale, dict, 409, visitor.tenant
                )
            if await run_in_threadpool(_save, portal, visitor, form):
                return RedirectResponse(f"{base_of(request)}/preferences?saved", 303)
        return await run_in_threadpool(_preference_page, portal, request, visitor, has_bad_hours=is_posted)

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

            def values() -> dict[str, Any]:
                labels = {"category": portal.category_label(category), "channel": portal.channel_label(channel)}
                return {"token": token, "decision": decision, **labels}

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


def _offer(portal: Portal, visitor: Visitor) -> Offer:
    preferences = visitor.preferences
    choices, channels = preferences.choices(), portal.channel_labels(visitor.tenant)
    categories = portal.category_labels([rule[0] for rule in (*choices.rules, *choices.frequencies)])
    decided = preferences.decisions((category, channel) for category in categories for channel in channels)
    listed = current_app().categories
    decisions = {pair: each for pair, each in decided.items() if listed.get(pair[0], UNLISTED).uses(pair[1])}
    summarized = _summarized() | {(category, channel) for category, channel, chosen in choices.frequencies if chosen}
    frequencies = {
        pair: choices.frequency_of(*pair)
        for pair, decision in decisions.items()
        if pair in summarized and decision.reason != REQUIRED and (decision.allowed or not decision.is_locked)
    }
    return Offer(choices, decisions, frequencies)


def _summarized() -> set[tuple[str | None, str | None]]:
    """Return the categories and channels of the classes that can be sent as a digest."""
    channels = [name for name, channel in current_app().channels.items() if not channel.stored_in]
    return {
        (cls.__notify_options__.get("category"), channel)
        for cls in subclasses_of(Notification)
        if next(base for base in cls.__mro__ if "summarize" in vars(base)) is not Notification
        for channel in channels
        if hasattr(cls, f"to_{channel}")
    }


def _preference_page(portal: Portal, request: Request, visitor: Visitor, *, has_bad_hours: bool) -> Response:
    offer = _offer(portal, visitor)
    choices, used = offer.choices, {channel for _, channel in offer.decisions}
    quiet = choices.quiet or QuietHours(time(22), time(7), current_app().timezone.key)

    def values() -> dict[str, Any]:
        return {
            "categories": {name: portal.category_label(name) for name, _ in offer.decisions},
            "channels": {name: label for name, label in portal.channel_labels(visitor.tenant).items() if name in used},
            "choices": choices,
            "decisions": offer.decisions,
            "frequencies": offer.frequencies,
            "frequency_labels": {value: label for value, (_, label) in _FREQUENCIES.items()},
            "visitor": visitor.id,
            "hours": {"start": f"{quiet.start:%H:%M}", "end": f"{quiet.end:%H:%M}", "timezone": quiet.timezone},
            "zone_options": _zone_options(quiet.timezone),
            "is_saved": "saved" in request.query_params,
            "has_bad_hours": has_bad_hours,
        }

    return page(request, "preferences", visitor.locale, values, 400 if has_bad_hours else 200, visitor.tenant)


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
    offer, rules = _offer(portal, visitor), []
    for name, value in form:
        channel, _, category = value.partition(":")
        decision = offer.decisions.get((category, channel))
        if name == ("was_off" if value in ticked else "was_on") and decision and not decision.is_locked:
            rules.append(Rule(category, channel, value in ticked))
    preferences.change(rules)
    for category, channel in offer.frequencies:
        chosen = fields.get(name := f"frequency:{channel}:{category}")
        if chosen in _FREQUENCIES and chosen != fields.get(f"was_{name}"):
            preferences.frequency(_FREQUENCIES[chosen][0], category, channel)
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
