"""What one recipient has chosen. It is stored, so fields may only be added."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from notify.wall_clock import first_moment_from, is_between, local, moments_of


class Rule(NamedTuple):
    """None stands for every category, or every channel."""

    category: str | None
    channel: str | None
    allowed: bool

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
        for rule in rules:
            self.rules = [*(old for old in self.rules if not rule.covers(old.category, old.channel)), rule]

    def allows(self, category: str | None, channel: str | None) -> bool:
        if category is None:
            return True
        return next((rule.allowed for rule in reversed(self.rules) if rule.covers(category, channel)), True)
