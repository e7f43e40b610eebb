"""What one recipient has chosen. It is stored, so fields may only be added."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from notify.wall_clock import first_moment_from, is_between, local, moments_of

_EVERYTHING = (None, None)


class Rule(NamedTuple):
    """None stands for every category, or every channel."""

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
        """None outside them."""
        zone = ZoneInfo(self.timezone)
        shown = local(now, zone)
        if not is_between(shown.time(), self.start, self.end):
            return None
        end = datetime.combine(shown.date() + timedelta(days=shown.time() >= self.end), self.end)
        return next(each for each in (first_moment_from(end, zone), *moments_of(end, zone)) if each > now)


class Choices(Struct, omit_defaults=True):
    rules: list[Rule] = []
    """The last one that covers a case decides it."""
    quiet: QuietHours | None = None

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
