"""The preferences that the portal offers a visitor, and how changes to them are checked and saved."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from notify._util.objects import subclasses_of
from notify._util.text import suggestion
from notify.context import current_app, when_configured
from notify.errors import ConfigurationError, UsageError
from notify.notifications.categories import REQUIRED, UNLISTED, Decision
from notify.notifications.notification import Notification
from notify.notifications.preferences import Frequency, PreferenceRules, QuietHours, Rule
from notify.web.portal_app.visitors import Portal, Visitor

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
Pair = tuple[str, str]
"""A pair is a category and a channel."""


@dataclass(frozen=True, slots=True)
class Offer:
    """An offer is all that one visitor is shown, and so all that they may change."""

    choices: PreferenceRules
    decisions: dict[Pair, Decision]
    """These are for the channels that each category uses."""
    frequencies: dict[Pair, Frequency | None]

    def can_switch(self, pair: Pair) -> bool:
        return pair in self.decisions and not self.decisions[pair].is_locked


@dataclass(frozen=True, slots=True)
class Changes:
    """Changes hold only what the visitor has changed, so that a page left open undoes no later choice."""

    allowed: Mapping[Pair, bool] = field(default_factory=dict)
    frequencies: Mapping[Pair, Frequency | None] = field(default_factory=dict)
    quiet: Mapping[str, str] | UnsetType | None = UNSET
    """These are any of `start`, `end` and `timezone`, to lay over the stored hours. None ends the quiet hours."""


def check_labels(app: "App | None", categories: Collection[str] | None, channels: Collection[str] | None) -> None:
    """Refuse a name that the app does not have, as soon as there is an app."""

    def check(app: "App") -> None:
        for name in channels or ():
            if name not in app.channels:
                raise ConfigurationError(_unknown("channel", name, app.channels))
        for name in categories or ():
            if app.categories and name not in app.categories:
                raise ConfigurationError(_unknown("category", name, app.categories))

    if app is not None:
        check(app)
    elif categories or channels:
        when_configured(check)


def _unknown(kind: str, name: str, known: Collection[str]) -> str:
    return f"portal(...) has a label for the unknown {kind} {name!r}. {suggestion(str(name), known)}"


def offer_for(portal: Portal, visitor: Visitor) -> Offer:
    preferences = visitor.preferences
    choices, channels = preferences.choices(), portal.channel_labels(visitor.tenant)
    # An app that only the environment configures has had no start at which to check.
    for name in channels.keys() - current_app().channels.keys():
        log.error("%s", _unknown("channel", name, current_app().channels))
        del channels[name]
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


def save(visitor: Visitor, offer: Offer, changes: Changes) -> None:
    """Save the changes. If one is not valid, raise a `UsageError` that names it, and save none."""
    preferences = visitor.preferences
    for pair in changes.allowed:
        if not offer.can_switch(pair):
            raise UsageError(f"{_named(pair)} is {'locked' if pair in offer.decisions else 'not offered'}.")
    for pair, frequency in changes.frequencies.items():
        if pair not in offer.frequencies:
            raise UsageError(f"{_named(pair)} has no choice of frequency.")
        if frequency not in (None, *get_args(Frequency)):
            raise UsageError(f"The frequency of {_named(pair)} must be 'now', 'daily', 'weekly' or none.")
    if changes.quiet is None:
        preferences.clear_quiet_hours()
    elif changes.quiet:  # first, since this is also their check
        preferences.quiet_hours(**_laid_over(offer.choices.quiet, changes.quiet))
    if changes.allowed:
        preferences.change([Rule(*pair, allowed) for pair, allowed in changes.allowed.items()])
    for pair, frequency in changes.frequencies.items():
        preferences.frequency(frequency, *pair)


def _named(pair: Pair) -> str:
    return "{!r:.60} by {!r:.60}".format(*pair)


def _laid_over(stored: QuietHours | None, given: Mapping[str, str]) -> dict[str, str]:
    hours = {**(asdict(stored) if stored else {}), **given}
    if not {"start", "end"} <= hours.keys():
        raise UsageError("Quiet hours need a start and an end, such as '22:00' and '07:00'.")
    return hours
