"""Preferences hold a recipient's opt-outs and quiet hours."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from functools import cached_property, lru_cache
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Executable, bindparam, select, update

from notify._util.aio import as_async
from notify._util.text import suggestion
from notify._util.timezones import first_moment_from, is_between, local, moments_of, time_of_day, zone_named
from notify.errors import UsageError
from notify.jobs import waiting
from notify.jobs.envelope import dump
from notify.jobs.keys import digest
from notify.jobs.options import category_name, checked_value
from notify.notifications.categories import ALLOWED, UNLISTED, Category, Decision, check_listed, decide
from notify.store.database import Store
from notify.store.dialects import Statement, by_primary_key, chunks, is_listed
from notify.store.rows import upsert
from notify.store.tables import preferences as table
from notify.tenancy import TenantId, prefix_in, prefix_of

if TYPE_CHECKING:
    from notify.app import App

Scope = tuple[str | None, str | None]
AddressKeys = Mapping[str, Sequence[str] | None]
"""These are the preference keys of a recipient's addresses, by channel. None means that they are not known."""
_EVERYTHING = (None, None)
_ANY_ADDRESS = "*"
Frequency = Literal["now", "daily", "weekly"]


class Rule(NamedTuple):
    """A rule allows or forbids a category on a channel. None stands for every category, or every channel."""

    category: str | None
    channel: str | None
    allowed: bool

    @property
    def scope(self) -> Scope:
        return self.category, self.channel

    def covers(self, category: str | None, channel: str | None) -> bool:
        return self.category in (None, category) and self.channel in (None, channel)


class QuietHours(Struct, frozen=True):
    start: time
    end: time
    timezone: str

    def end_after(self, now: float) -> float | None:
        """Return the end of the quiet hours, or None outside them."""
        zone = ZoneInfo(self.timezone)
        shown = local(now, zone)
        if not is_between(shown.time(), self.start, self.end):
            return None
        end = datetime.combine(shown.date() + timedelta(days=shown.time() >= self.end), self.end)
        return next(each for each in (first_moment_from(end, zone), *moments_of(end, zone)) if each > now)


class PreferenceRules(Struct, omit_defaults=True, dict=True):
    rules: list[Rule] = []
    """The last rule that covers a case decides it."""
    quiet: QuietHours | None = None
    frequencies: list[tuple[str | None, str | None, Frequency | None]] = []
    """Each has a category and a channel, as a rule does. The last that covers a case decides it."""
    locked: "PreferenceRules | None" = None
    """These are a tenant's locks."""
    opted_out_at: dict[str, float] = {}
    """An address's row says when each scope was last disabled."""
    lifted: dict[str, dict[str, float]] = {}
    """This says, by an address's key and a scope, up to when the recipient has lifted that address's opt-outs."""

    @cached_property
    def _places(self) -> dict[Scope, int]:
        return {rule.scope: place for place, rule in enumerate(self.rules)}

    def set_frequency(self, frequency: Frequency | None, category: str | None, channel: str | None) -> None:
        kept = [old for old in self.frequencies if not Rule(category, channel, True).covers(*old[:2])]
        self.frequencies = [*kept, (category, channel, frequency)] if frequency or kept else []

    def frequency_of(self, category: str | None, channel: str | None) -> Frequency | None:
        """Return the recipient's choice, or None if each class decides."""
        covering = (own for c, by, own in reversed(self.frequencies) if Rule(c, by, True).covers(category, channel))
        return None if category is None else next(covering, None)

    def add(self, rules: Iterable[Rule]) -> None:
        """Each rule is placed so that it lifts no opt-out that it does not name."""
        order = _Order(self.rules)
        for rule in rules:
            order.add(rule)
        self.rules = order.rules()
        vars(self).pop("_places", None)

    def covering(self, category: str, channel: str | None) -> list[Rule]:
        places = self._places
        return [self.rules[place] for place in sorted(places[s] for s in _scopes(category, channel) if s in places)]

    def rule_for(self, category: str, channel: str | None, without: Scope | None = None) -> Rule | None:
        """Return the rule that decides a case. Of those that allow it, one that names the category comes first."""
        if not self.rules:
            return None
        rules = [rule for rule in reversed(self.covering(category, channel)) if rule.scope != without]
        if rules and rules[0].allowed:
            return next((rule for rule in rules if rule.allowed and rule.category), rules[0])
        return rules[0] if rules else None

    def allows(self, category: str | None, channel: str | None) -> bool:
        """Return whether these rules alone allow it. `Preferences.allows` knows defaults and locks too."""
        rule = None if category is None else self.rule_for(category, channel)
        return rule is None or rule.allowed


NO_RULES = PreferenceRules()


class _Order:
    """An order ranks rules by scope, so that adding one does not walk the others."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._first, self._last = count(-1, -1), count()
        self._ranks: dict[bool, dict[str | None, dict[str | None, float]]] = {True: {}, False: {}}
        """The ranks are listed by whether the rule allows, then by category, then by channel."""
        for rule in rules:
            self._put(rule, -inf if rule.scope == _EVERYTHING else next(self._last))

    def add(self, rule: Rule) -> None:
        enabled, disabled = self._ranks[True], self._ranks[False]
        if rule.scope == _EVERYTHING:
            enabled.clear()
            if rule.allowed:
                disabled.clear()
            else:  # narrower opt-outs are kept, since they must outlast this one
                self._put(rule, -inf)
        elif not rule.allowed or None not in rule.scope:
            self._put(rule, next(self._last))
        else:
            if rule.category is not None:
                disabled.pop(rule.category, None)
            if rule.channel not in enabled.get(rule.category, ()):
                self._put(rule, next(self._first))  # it overrides the rule for everything, and yields to all others

    def _put(self, rule: Rule, rank: float) -> None:
        self._ranks[not rule.allowed].get(rule.category, {}).pop(rule.channel, None)
        self._ranks[rule.allowed].setdefault(rule.category, {})[rule.channel] = rank

    def rules(self) -> list[Rule]:
        ranked = {
            rank: Rule(category, channel, allowed)
            for allowed, categories in self._ranks.items()
            for category, channels in categories.items()
            for channel, rank in channels.items()
        }
        return [ranked[rank] for rank in sorted(ranked)]


def _scopes(category: str, channel: str | None) -> set[Scope]:
    return {(category, channel), (category, None), (None, channel), _EVERYTHING}


def _stored_name(scope: Scope) -> str:
    return f"{scope[1] or ''}:{scope[0] or ''}"


_decode = msgspec.json.Decoder(PreferenceRules).decode


@Statement
def _among(dialect: str) -> Executable:
    return select(table).where(is_listed(table.c.recipient, dialect))


_OWN = table.c.recipient == bindparam("key")
_locked = Statement(lambda _dialect: select(table.c.choices).where(_OWN).with_for_update())
_save = Statement(lambda _dialect: update(table).where(_OWN).values(choices=bindparam("text")))


def read_many(connection: Connection, keys: Collection[str]) -> dict[str, PreferenceRules]:
    return {key: _decode(text) for key, text in _among.run(connection, ids=list(keys))} if keys else {}


def lock_quiet_hours(connection: Connection, keys: Collection[str]) -> dict[str, QuietHours]:
    """Read quiet hours, and keep them from changing until the transaction ends."""
    locking = by_primary_key(select(table.c.recipient, table.c.choices), table).order_by(table.c.recipient)
    rows = (connection.execute(locking.where(table.c.recipient.in_(c)).with_for_update()) for c in chunks(sorted(keys)))
    return {key: quiet for chunk in rows for key, text in chunk if (quiet := _decode(text).quiet)}


def read(store: Store, key: str) -> PreferenceRules:
    return store.query(lambda connection: read_many(connection, [key])).get(key) or PreferenceRules()


@contextmanager
def edited(connection: Connection, key: str) -> Iterator[PreferenceRules]:
    """Lock a row, which is added if need be, and save what the block does to it."""
    upsert(connection, table, [{"recipient": key, "choices": "{}"}], replace=())
    rules = _decode(next((text for (text,) in _locked.run(connection, key=key)), "{}"))
    yield rules
    _save.run(connection, key=key, text=dump(rules))


@lru_cache(maxsize=1024)
def tenant_key(tenant: TenantId) -> str:
    """A tenant's own row has the prefix of its recipients' keys as its whole key."""
    return prefix if len(prefix := prefix_of(tenant)) <= 255 else prefix_of(digest(str(tenant)))


def address_keys(chooser: str, channel: str, addresses: Iterable[str]) -> list[str]:
    """Return the keys under which a `Recipient` of each address has its preferences, in the chooser's tenant."""
    prefix = f"{prefix_in(chooser)}address:"
    return [key for address in addresses if (key := prefix + digest(channel, [address])) != chooser]


def checked_rule(app: "App", rule: Rule) -> Rule:
    category = None if rule.category is None else checked_value(category_name, rule.category, "category", "preferences")
    check_listed(app.categories, category, "Preferences name")
    if rule.channel is not None and rule.channel not in app.channels:
        raise UsageError(f"There is no channel {rule.channel!r}. {suggestion(str(rule.channel), app.channels)}")
    return Rule(category, rule.channel and "".join(rule.channel), rule.allowed)


class Case(Struct, frozen=True):
    """A case is what preferences decide about: a category by a channel, for a preference key in a tenant."""

    category: str
    channel: str
    chooser: str
    """The chooser is empty for a `once` delivery, which nobody chooses about."""
    tenant: TenantId | None = None
    addresses: Sequence[str] = ()
    """These are the keys of the addresses that it goes to, once they are known."""
    listed: Category = UNLISTED
    """This is the category as its sender had it, for a worker that does not list it, as during a deploy."""

    def rows(self) -> list[str]:
        return [self.chooser, *self.addresses, *(() if self.tenant is None else [tenant_key(self.tenant)])]


class Resolver:
    """A resolver decides the cases of one claim or call, and reads each row that they need once."""

    def __init__(self, categories: Mapping[str, Category]) -> None:
        self._categories = categories
        self._rows: dict[str, PreferenceRules] = {}

    def read(self, connection: Connection, keys: Iterable[str]) -> None:
        missing = set(keys).difference(self._rows)
        self._rows.update(dict.fromkeys(missing, NO_RULES) | read_many(connection, missing))

    def fetch(self, store: Store, cases: Collection[Case]) -> None:
        if keys := [key for case in cases for key in case.rows() if key not in self._rows]:
            store.query(lambda connection: self.read(connection, keys))

    def rules_of(self, key: str) -> PreferenceRules:
        return self._rows[key]

    def frequency_of(self, case: Case) -> Frequency | None:
        """Return the recipient's choice, which does not hold for a required category."""
        rules = self.rules_of(case.chooser)
        if not rules.frequencies or self._categories.get(case.category, case.listed).required:
            return None
        return rules.frequency_of(case.category, case.channel)

    def decide(self, case: Case) -> Decision:
        own, category = self._rows[case.chooser], self._categories.get(case.category, case.listed)
        tenant = NO_RULES if case.tenant is None else self._rows[tenant_key(case.tenant)]
        by_address = bool(case.addresses) and any(self._is_stopped_at(key, case, own) for key in case.addresses)
        decision = decide(case.category, category, case.channel, own, tenant, by_address)
        return decision if case.chooser or decision.is_locked else ALLOWED

    def _is_stopped_at(self, key: str, case: Case, own: PreferenceRules) -> bool:
        """An address's opt-out holds until the recipient lifts it, which changes nothing for anyone else."""
        address = self._rows[key]
        if not address.rules or address.allows(case.category, case.channel):
            return False
        names = {_stored_name(scope): scope for scope in _scopes(case.category, case.channel)}
        since = max(address.opted_out_at.get(name, 0) for name in names)
        left = PreferenceRules(address.covering(case.category, case.channel))
        for lifted in (own.lifted.get(key, {}), own.lifted.get(_ANY_ADDRESS, {})):
            left.add(Rule(*scope, True) for name, scope in names.items() if lifted.get(name, -1) >= since)
        return not left.allows(case.category, case.channel)


class Preferences:
    """Preferences apply to notifications with a `category`. Any other is transactional, and always goes."""

    def __init__(
        self,
        app: "App",
        keys: Mapping[str | None, str],
        tenant: TenantId | None,
        addresses: Callable[[], AddressKeys],
        zone: Callable[[], str | ZoneInfo],
    ) -> None:
        """`keys` has one entry under None or, for a `Recipient`, one for each channel's address."""
        self._app = app
        self._store = app.notifier.store
        self._keys = keys
        self._tenant = tenant
        self._addresses = addresses
        self._zone = zone

    def disable(self, category: str | None = None, channel: str | None = None) -> None:
        """An argument that is left out means all."""
        self.change([Rule(category, channel, False)])

    def enable(self, category: str | None = None, channel: str | None = None) -> None:
        """Only naming a category opts in to it or lifts its opt-out. No arguments restore the defaults."""
        self.change([Rule(category, channel, True)])

    def change(self, rules: Sequence[Rule]) -> None:
        self.store_rules([checked_rule(self._app, rule) for rule in rules])

    def store_rules(self, rules: Sequence[Rule]) -> None:
        """The rules are not checked, since an old link may name a category or a channel that is gone."""
        now, lifts = self._app.clock.now(), self._lifts([rule for rule in rules if rule.allowed])
        is_address = any(key.removeprefix(prefix_in(key)).startswith("address:") for key in self._keys.values())

        def edit(choices: PreferenceRules) -> None:
            choices.add(rules)
            if is_address:
                at = max(now, _last_opt_out(choices) + 0.001)
                choices.opted_out_at |= {_stored_name(rule.scope): at for rule in rules if not rule.allowed}
            for key, lifted in lifts.items():
                choices.lifted.setdefault(key, {}).update(lifted)

        self._edit(edit)

    def _lifts(self, enables: Sequence[Rule]) -> dict[str, dict[str, float]]:
        """Return what these rules lift of the opt-outs that the recipient's addresses have now."""
        addresses = self._addresses() if enables else {}
        known = [key for keys in addresses.values() for key in keys or ()]
        rows = self._store.query(lambda connection: read_many(connection, known)) if known else {}
        up_to = {key: _last_opt_out(row) for key, row in rows.items()} | {_ANY_ADDRESS: self._app.clock.now()}
        lifts: dict[str, dict[str, float]] = {}
        for channel, keys in addresses.items():
            names = [_stored_name(rule.scope) for rule in enables if rule.channel in (None, channel)]
            for key in [_ANY_ADDRESS] if keys is None else keys:
                if names and key in up_to:
                    lifts.setdefault(key, {}).update(dict.fromkeys(names, up_to[key]))
        return lifts

    def allows(self, category: str | None, channel: str) -> bool:
        """Return whether it would go, by the recipient's choices and by all defaults and locks."""
        return self.decision(category, channel).allowed

    def decision(self, category: str | None, channel: str) -> Decision:
        """Return `.allowed`, `.is_locked`, and as `.reason` the layer that decides."""
        name = checked_rule(self._app, Rule(category, channel, True)).category
        return ALLOWED if name is None else self.decisions([(name, channel)])[name, channel]

    def decisions(self, pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Decision]:
        """Decide pairs of a category and a channel, with one read."""
        addresses, resolver = self._addresses(), Resolver(self._app.categories)
        cases = [
            Case(category, channel, self._key_for(channel), self._tenant, addresses.get(channel) or ())
            for category, channel in pairs
        ]
        resolver.fetch(self._store, cases)
        return {(case.category, case.channel): resolver.decide(case) for case in cases}

    def quiet_hours(self, start: str | time, end: str | time, timezone: str | ZoneInfo | None = None) -> None:
        """Hold mail, SMS and Slack from `start` to `end`. The zone defaults to the recipient's, then the app's."""
        quiet = QuietHours(time_of_day(start), time_of_day(end), zone_named(timezone or self._zone()).key)
        if quiet.start == quiet.end:
            raise UsageError("Quiet hours must end at another time than they start. To stop everything, use disable().")
        self._edit(lambda choices: setattr(choices, "quiet", quiet))

    def clear_quiet_hours(self) -> None:
        self._edit(lambda choices: setattr(choices, "quiet", None))

    def frequency(self, frequency: Frequency | None, category: str | None = None, channel: str | None = None) -> None:
        """Send classes that have `summarize` at once, or as a daily or weekly digest. None leaves it to each class."""
        if frequency is not None and frequency not in get_args(Frequency):
            raise UsageError(f"{frequency!r} is not a frequency. Give 'now', 'daily', 'weekly' or None.")
        scope = checked_rule(self._app, Rule(category, channel, True)).scope
        if channel is not None and self._app.channels[channel].stored_in:
            raise UsageError(f"The {channel} channel has no frequency: it always fills the inbox at once.")
        self._edit(lambda choices: choices.set_frequency(frequency, *scope))

    def choices(self, channel: str | None = None) -> PreferenceRules:
        """Return all that is stored: `.rules`, `.quiet` and `.frequency_of(category, channel)`."""
        return read(self._store, self._key_for(channel))

    async def adisable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.disable, category, channel)

    async def aenable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.enable, category, channel)

    async def aallows(self, category: str | None, channel: str) -> bool:
        return await as_async(self.allows, category, channel)

    async def adecision(self, category: str | None, channel: str) -> Decision:
        return await as_async(self.decision, category, channel)

    async def aquiet_hours(self, start: str | time, end: str | time, timezone: str | ZoneInfo | None = None) -> None:
        await as_async(self.quiet_hours, start, end, timezone)

    async def aclear_quiet_hours(self) -> None:
        await as_async(self.clear_quiet_hours)

    async def afrequency(
        self, frequency: Frequency | None, category: str | None = None, channel: str | None = None
    ) -> None:
        await as_async(self.frequency, frequency, category, channel)

    async def achoices(self, channel: str | None = None) -> PreferenceRules:
        return await as_async(self.choices, channel)

    def _key_for(self, channel: str | None) -> str:
        return self._keys.get(channel) or next(iter(self._keys.values()))

    def _edit(self, edit: Callable[[PreferenceRules], object]) -> None:
        def write(connection: Connection) -> None:
            for key in sorted(self._keys.values()):
                with edited(connection, key) as rules:
                    quiet = rules.quiet
                    edit(rules)
                if quiet is not None and rules.quiet != quiet:  # what the new hours cover is held again
                    waiting.wake(connection, key, self._app.clock.now())

        self._store.transact(write)


def _last_opt_out(address: PreferenceRules) -> float:
    return max(address.opted_out_at.values(), default=0)
