"""The preferences as JSON. What is offered, and what may be saved, is the same as on the page."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from notify.i18n.locales import use_locale
from notify.notifications.preferences import Frequency
from notify.web.portal_app import offers
from notify.web.portal_app.operations import Operation, VisitorId
from notify.web.portal_app.visitors import Portal, Visitor

TimeOfDay = Annotated[str, Meta(examples=["22:00"])]
Zone = Annotated[str, Meta(examples=["Europe/Berlin"])]


class Label(Struct):
    name: str
    label: str


class Choice(Struct):
    """A choice says whether a category would go by a channel now. `reason` names the layer that decides."""

    category: str
    channel: str
    enabled: bool
    locked: bool
    reason: str | None
    has_frequency: bool
    frequency: Frequency | None


class QuietHours(Struct):
    start: TimeOfDay
    end: TimeOfDay
    timezone: Zone


class Preferences(Struct):
    categories: list[Label]
    channels: list[Label]
    choices: list[Choice]
    quiet_hours: QuietHours | None
    visitor: VisitorId


class ChoiceChange(Struct, forbid_unknown_fields=True):
    category: str
    channel: str
    enabled: bool | UnsetType = UNSET
    frequency: Frequency | UnsetType | None = UNSET


class QuietHoursChange(Struct, forbid_unknown_fields=True):
    start: TimeOfDay | UnsetType = UNSET
    end: TimeOfDay | UnsetType = UNSET
    timezone: Zone | UnsetType = UNSET


class PreferencesChange(Struct, forbid_unknown_fields=True):
    """What is left out stays as it is. Null ends the quiet hours."""

    choices: list[ChoiceChange] = []
    quiet_hours: QuietHoursChange | UnsetType | None = UNSET


def operations(portal: Portal) -> list[Operation]:
    def show(visitor: Visitor) -> Preferences:
        offer = offers.offer_for(portal, visitor)
        choices = [
            Choice(
                *pair, each.allowed, each.is_locked, each.reason, pair in offer.frequencies, offer.frequencies.get(pair)
            )
            for pair, each in offer.decisions.items()
        ]
        with use_locale(visitor.locale):
            categories = [Label(name, portal.category_label(name)) for name in dict(offer.decisions.keys())]
            used = {choice.channel for choice in choices}
            channels = [Label(*each) for each in portal.channel_labels(visitor.tenant).items() if each[0] in used]
        quiet = offer.choices.quiet
        hours = QuietHours(f"{quiet.start:%H:%M}", f"{quiet.end:%H:%M}", quiet.timezone) if quiet else None
        return Preferences(categories, channels, choices, hours, visitor.id)

    def change(visitor: Visitor, body: PreferencesChange) -> Preferences:
        changes = offers.Changes(
            {(each.category, each.channel): each.enabled for each in body.choices if each.enabled is not UNSET},
            {(each.category, each.channel): each.frequency for each in body.choices if each.frequency is not UNSET},
            UNSET if body.quiet_hours is UNSET else msgspec.to_builtins(body.quiet_hours),
        )
        offers.save(visitor, offers.offer_for(portal, visitor), changes)
        return show(visitor)

    return [
        Operation("GET", "/preferences.json", "getPreferences", "Show the preferences", show),
        Operation("PATCH", "/preferences.json", "changePreferences", "Save all of these changes, or none", change),
    ]
