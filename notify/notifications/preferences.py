"""Preferences hold a recipient's opt-outs and quiet hours, and signed links change them."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

import msgspec
from itsdangerous import BadData, URLSafeSerializer
from msgspec import Struct
from sqlalchemy import Connection, Executable, bindparam, select, update

from notify._util.aio import as_async
from notify._util.text import suggestion
from notify._util.timezones import first_moment_from, is_between, local, moments_of, time_of_day, zone_named
from notify.channels.base import Channel
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs import waiting
from notify.jobs.envelope import dump
from notify.jobs.options import category_name, checked_value
from notify.store.database import Store
from notify.store.dialects import Statement, is_listed, upsert
from notify.store.tables import preferences as table

_EVERYTHING = (None, None)
Frequency = Literal["now", "daily", "weekly"]


class Rule(NamedTuple):
    """A rule allows or forbids a category on a channel. None stands for every category, or every channel."""

    category: str | None
    channel: str | None
    allowed: bool

    @property
    def scope(self) -> tuple[str | None, str | None]:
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


class PreferenceRules(Struct, omit_defaults=True):
    rules: list[Rule] = []
    """The last rule that covers a case decides it."""
    quiet: QuietHours | None = None
    frequencies: list[tuple[str | None, str | None, Frequency | None]] = []
    """Each has a category and a channel, as a rule does. The last that covers a case decides it."""

    def set_frequency(self, frequency: Frequency | None, category: str | None, channel: str | None) -> None:
        kept = [old for old in self.frequencies if not Rule(category, channel, True).covers(*old[:2])]
        self.frequencies = [*kept, (category, channel, frequency)] if frequency or kept else []

    def frequency_of(self, category: str | None, channel: str | None) -> Frequency | None:
        """Return the recipient's choice, or None if each class decides."""
        covering = (own for c, by, own in reversed(self.frequencies) if Rule(c, by, True).covers(category, channel))
        return None if category is None else next(covering, None)

    def add(self, rules: Iterable[Rule]) -> None:
        """Each rule is placed so that it lifts no opt-out that it does not name."""
        for rule in rules:
            self.rules = _with_enable(self.rules, rule) if rule.allowed else _with_disable(self.rules, rule)

    def allows(self, category: str | None, channel: str | None) -> bool:
        if category is None:
            return True
        return next((rule.allowed for rule in reversed(self.rules) if rule.covers(category, channel)), True)


def _with_disable(rules: list[Rule], new: Rule) -> list[Rule]:
    """Narrower opt-outs are kept, since they must outlast this one."""
    others = [old for old in rules if old.scope != new.scope]
    return [new, *(old for old in others if not old.allowed)] if new.scope == _EVERYTHING else [*others, new]


def _with_enable(rules: list[Rule], new: Rule) -> list[Rule]:
    if new.scope == _EVERYTHING:
        return []
    if None not in new.scope:
        return [*(old for old in rules if old.scope != new.scope), new]
    kept = [old for old in rules if old.allowed or not (old.category == new.category and new.covers(*old.scope))]
    if new in kept:
        return kept
    # It overrides the rule for everything, which is always first, and yields to all others.
    place = sum(old.scope == _EVERYTHING for old in kept)
    return [*kept[:place], new, *kept[place:]]


_decode = msgspec.json.Decoder(PreferenceRules).decode


@Statement
def _among(dialect: str) -> Executable:
    return select(table).where(is_listed(table.c.recipient, dialect))


_OWN = table.c.recipient == bindparam("key")
_locked = Statement(lambda _dialect: select(table.c.choices).where(_OWN).with_for_update())
_save = Statement(lambda _dialect: update(table).where(_OWN).values(choices=bindparam("text")))


def read_many(connection: Connection, keys: Collection[str]) -> dict[str, PreferenceRules]:
    return {key: _decode(text) for key, text in _among.run(connection, ids=list(keys))} if keys else {}


def read(store: Store, key: str) -> PreferenceRules:
    return store.query(lambda connection: read_many(connection, [key])).get(key) or PreferenceRules()


class Preferences:
    """Preferences apply to notifications with a `category`. Any other is transactional, and always goes."""

    def __init__(
        self,
        store: Store,
        keys: Mapping[str | None, str],
        channels: Mapping[str, Channel],
        zone: Callable[[], str | ZoneInfo],
    ) -> None:
        """`keys` has one entry under None or, for a `Recipient`, one for each channel's address."""
        self._store = store
        self._keys = keys
        self._channels = channels
        self._zone = zone

    def disable(self, category: str | None = None, channel: str | None = None) -> None:
        """An argument that is left out means all."""
        self.change([Rule(category, channel, False)])

    def enable(self, category: str | None = None, channel: str | None = None) -> None:
        """An opt-out is lifted only by naming its category or, if it has none, its channel. No arguments lift all."""
        self.change([Rule(category, channel, True)])

    def change(self, rules: Sequence[Rule]) -> None:
        checked = [Rule(self._category(rule.category), self._channel(rule.channel), rule.allowed) for rule in rules]
        self._edit(lambda choices: choices.add(checked))

    def allows(self, category: str | None, channel: str) -> bool:
        return self.choices(self._channel(channel)).allows(self._category(category), channel)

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
        scope = self._category(category), self._channel(channel)
        if channel is not None and self._channels[channel].stored_in:
            raise UsageError(f"The {channel} channel has no frequency: it always fills the inbox at once.")
        self._edit(lambda choices: choices.set_frequency(frequency, *scope))

    def choices(self, channel: str | None = None) -> PreferenceRules:
        """Return all that is stored: `.rules`, `.quiet` and `.frequency_of(category, channel)`."""
        return read(self._store, self._keys.get(channel) or next(iter(self._keys.values())))

    async def adisable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.disable, category, channel)

    async def aenable(self, category: str | None = None, channel: str | None = None) -> None:
        await as_async(self.enable, category, channel)

    async def aallows(self, category: str | None, channel: str) -> bool:
        return await as_async(self.allows, category, channel)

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

    def _edit(self, edit: Callable[[PreferenceRules], object]) -> None:
        def write(connection: Connection) -> None:
            for key in sorted(self._keys.values()):
                upsert(connection, table, [{"recipient": key, "choices": "{}"}], replace=())
                rules = _decode(next((text for (text,) in _locked.run(connection, key=key)), "{}"))
                quiet = rules.quiet
                edit(rules)
                _save.run(connection, key=key, text=dump(rules))
                if quiet is not None and rules.quiet != quiet:  # what the new hours cover is held again
                    waiting.wake(connection, key, current_app().clock.now())

        self._store.transact(write)

    def _category(self, name: str | None) -> str | None:
        return None if name is None else checked_value(category_name, name, "category", "preferences")

    def _channel(self, name: str | None) -> str | None:
        if name is not None and name not in self._channels:
            raise UsageError(f"There is no channel {name!r}. {suggestion(str(name), self._channels)}")
        return name and "".join(name)


class Subscription(NamedTuple):
    """An unsubscribe link names a subscription. Old mail keeps its links, so only append fields, with defaults."""

    preference_key: str
    category: str
    channel: str
    sent_at: float
    """A key that has since passed to someone else is no longer this link's."""
    locale: str


class UnsubscribeLinks:
    def __init__(self, portal_url: str | None, secret_key: str | None, old_keys: Sequence[str]) -> None:
        self._portal_url = portal_url and portal_url.rstrip("/")
        options = {"digest_method": hashlib.sha256}
        keys = [*old_keys, secret_key or ""]
        self._signer = URLSafeSerializer(keys, "notify.unsubscribe", signer_kwargs=options) if secret_key else None

    def url_for(self, subscription: Subscription) -> str | None:
        if self._signer is None or not self._portal_url:
            return None
        return f"{self._portal_url}/unsubscribe/{self._signer.dumps(subscription)}"

    def read(self, token: str) -> Subscription | None:
        try:
            return Subscription(*self._signer.loads(token)) if self._signer else None
        except (BadData, UnicodeError):
            return None
