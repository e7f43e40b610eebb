"""A recipient's summary is what decides whether, when and where its notifications go."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection, select

from notify.monitoring.spellings import Address, addresses_in
from notify.notifications import devices, preferences, subscriptions, suppressions
from notify.notifications.addresses import IS_OWN_ROUTE
from notify.notifications.categories import CATEGORY_DEFAULT, OPTED_OUT, Decision
from notify.notifications.own_addresses import addresses_of
from notify.notifications.preferences import Case, PreferenceRules, QuietHours, Resolver, address_keys, tenant_key
from notify.store import tables
from notify.store.dialects import chunks
from notify.tenancy import prefix_in

if TYPE_CHECKING:
    from notify.app import App

OTHER_CATEGORY = ""
"""This stands for the categories that neither the settings nor any rule name."""
_ROWS_FOR_ADDRESSES = 200


class Suppressed(NamedTuple):
    entry: suppressions.Entry
    reason: str
    created_at: datetime


class Verdict(NamedTuple):
    allowed: bool
    layer: str
    """This is a reason of the log, or `own_choice` or `address`."""
    frequency: str | None


class ListedDevice(NamedTuple):
    """It has no token, since whoever has that can register it as theirs."""

    id: str
    platform: str
    registered_at: datetime | None


@dataclass(frozen=True, slots=True)
class Summary:
    addresses: list[Address]
    are_current: bool
    """Whether the addresses were read from the recipient's model, and not from the log."""
    verdicts: dict[str, dict[Verdict, list[str]]]
    """The channels are listed by category, and then by what holds for them, the exceptions first."""
    quiet_hours: QuietHours | None
    suppressed: list[Suppressed]
    topics: list[subscriptions.FollowedTopic]
    devices: list[ListedDevice]


def is_stored(key: str) -> bool:
    return not key.removeprefix(prefix_in(key)).startswith("recipient:")


def summary_of(app: "App", key: str, tenant: str | None, known: Sequence[Address]) -> Summary:
    """`known` are addresses of the recipient's that the log may lack."""
    read = addresses_of(app, key, key, tenant)
    current = [Address(channel, address) for channel, own in read.items() for address in own or ()]
    with app.store.read() as connection:
        logged = [each for each in _last_used(app, connection, key) if read.get(each.channel) is None]
        addresses = list(dict.fromkeys([*current, *logged, *known]))
        choosers = _choosers(app, key, addresses)
        by_address = {name: address_keys(key, name, [a for c, a in addresses if c == name]) for name in choosers}
        owners = {*choosers.values(), *(each for keys in by_address.values() for each in keys)}
        stored = preferences.read_many(connection, owners | ({tenant_key(tenant)} if tenant else set()))
        cases = [
            Case(category, channel, chooser, tenant, by_address[channel] if is_stored(key) else ())
            for category in _categories(app, stored)
            for channel, chooser in choosers.items()
        ]
        return Summary(
            addresses,
            not (logged or known),
            _verdicts(app, connection, cases),
            next((stored[each].quiet for each in choosers.values() if each in stored), None),
            suppressed_among(connection, addresses, tenant),
            [each for each in subscriptions.topics_of(connection, key) if tenant in (None, each.tenant)],
            [ListedDevice(d.id, d.platform, d.registered_at) for d in devices.read_many(connection, [key])[key]],
        )


def suppressed_among(connection: Connection, addresses: Sequence[Address], tenant: str | None) -> list[Suppressed]:
    """Return the suppressions that hold for this tenant, or for any."""
    ids = [suppressions.id_of(*each) for each in addresses]
    found = (entry for chunk in chunks(ids) for own in suppressions.among(connection, chunk).values() for entry in own)
    entries, row = {each.id: each for each in found if tenant is None or each.holds_for(tenant)}, tables.suppressions.c
    listed = select(row.id, row.reason, row.created_at).where(row.id.in_(entries)).order_by(row.id)
    return [Suppressed(entries[id], reason, at) for id, reason, at in connection.execute(listed)] if entries else []


def _last_used(app: "App", connection: Connection, key: str) -> list[Address]:
    row = tables.deliveries.c
    latest = select(row.channel, row.route, IS_OWN_ROUTE).where(row.recipient == key).order_by(row.id.desc())
    rows = reversed(connection.execute(latest.limit(_ROWS_FOR_ADDRESSES)).all())
    # Of a mail with several To, the log cannot say which is a stored recipient's own.
    routes = {
        name: route for name, route, is_own in rows if route and is_own and not (is_stored(key) and ", " in route)
    }
    return [
        address
        for name, route in routes.items()
        if name in app.channels and app.channels[name].has_choices_by_address and not route.startswith(("'", '"'))
        for each in route.split(", ")
        for address in addresses_in(each, {name: app.channels[name]})
    ]


def _choosers(app: "App", key: str, addresses: Sequence[Address]) -> dict[str, str]:
    """Return each channel's preference key. A `Recipient` has its preferences by address."""
    if is_stored(key):
        return dict.fromkeys(app.channels, key)
    return {channel: address_keys(key, channel, [address])[0] for channel, address in reversed(addresses)}


def _categories(app: "App", stored: Mapping[str, PreferenceRules]) -> list[str]:
    if app.categories:
        return list(app.categories)
    layers = [*stored.values(), *(each.locked for each in stored.values() if each.locked)]
    named = {rule[0] for each in layers for rule in (*each.rules, *each.frequencies)}
    return [*sorted(filter(None, named)), OTHER_CATEGORY]


def _verdicts(app: "App", connection: Connection, cases: Sequence[Case]) -> dict[str, dict[Verdict, list[str]]]:
    resolver, verdicts = Resolver(app.categories), dict[str, dict[Verdict, list[str]]]()
    resolver.read(connection, [key for case in cases for key in case.rows()])
    for case in cases:
        decision = resolver.decide(case)
        is_timed = decision.allowed and not app.channels[case.channel].stored_in
        layer = _layer(decision, case, resolver.rules_of(case.chooser))
        verdict = Verdict(decision.allowed, layer, resolver.frequency_of(case) if is_timed else None)
        verdicts.setdefault(case.category, defaultdict(list))[verdict].append(case.channel)
    return {name: dict(sorted(own.items(), key=lambda each: len(each[1]))) for name, own in verdicts.items()}


def _layer(decision: Decision, case: Case, own: PreferenceRules) -> str:
    """A decision gives one reason for both kinds of opt-out, and none for a delivery that goes."""
    choice = own.rule_for(case.category, case.channel)
    if decision.reason == OPTED_OUT:
        return "own_choice" if choice and not choice.allowed else "address"
    return decision.reason or ("own_choice" if choice and choice.category else CATEGORY_DEFAULT)
