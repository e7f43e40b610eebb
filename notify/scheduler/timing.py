"""A task's timing says when it runs: its frequency, zone and calendar filters."""

from collections.abc import Sequence
from datetime import datetime, time
from typing import Self
from zoneinfo import ZoneInfo

from notify._util.timezones import is_between, time_of_day, zone_named
from notify.errors import UsageError
from notify.jobs.options import Duration, checked_value, count, seconds
from notify.scheduler.frequencies import Cron, Interval

DEFAULT_GRACE = 3600.0
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WORKDAYS, _WEEKEND = frozenset(range(5)), frozenset((5, 6))
_HORIZON = 30 * 366 * 86400
_MOST_STEPS = 50_000
TimeOfDay = str | time


class Timing:
    def __init__(self) -> None:
        self.frequency: Interval | Cron | None = None
        self.zone: ZoneInfo | None = None
        self.grace_seconds = DEFAULT_GRACE
        self._days = frozenset(range(7))
        self._hours: tuple[time, time] | None = None

    def _set(self, frequency: Interval | Cron) -> Self:
        if self.frequency is not None:
            raise UsageError(f"This task has the frequency '{self.frequency}' already. Give it one, or use cron(...).")
        self.frequency = frequency
        return self

    def cron(self, expression: str) -> Self:
        return self._set(Cron(expression))

    def every_seconds(self, number: int) -> Self:
        return self._set(Interval(checked_value(count, number, "seconds", "every_seconds()")))

    def every_minutes(self, number: int) -> Self:
        number = checked_value(count, number, "minutes", "every_minutes()")
        return self.cron(f"*/{number} * * * *") if number < 60 and 60 % number == 0 else self.every_seconds(60 * number)

    def every_minute(self) -> Self:
        return self.cron("* * * * *")

    def every_five_minutes(self) -> Self:
        return self.every_minutes(5)

    def every_ten_minutes(self) -> Self:
        return self.every_minutes(10)

    def every_fifteen_minutes(self) -> Self:
        return self.every_minutes(15)

    def every_thirty_minutes(self) -> Self:
        return self.every_minutes(30)

    def hourly(self) -> Self:
        return self.hourly_at(0)

    def hourly_at(self, minute: int) -> Self:
        if type(minute) is not int or not 0 <= minute < 60:
            raise UsageError(f"hourly_at({minute!r}) takes a minute from 0 to 59.")
        return self.cron(f"{minute} * * * *")

    def daily(self) -> Self:
        return self.daily_at("00:00")

    def daily_at(self, at: TimeOfDay) -> Self:
        return self.cron(f"{_fields(at)} * * *")

    def weekly(self) -> Self:
        """Run on Sundays at midnight, as in cron."""
        return self.weekly_on("sun")

    def weekly_on(self, days: str | Sequence[str], at: TimeOfDay = "00:00") -> Self:
        """Run on the named `days`: `"mon"`, `"Monday"`, `["mon", "thu"]`."""
        names = days.split(",") if isinstance(days, str) else days if isinstance(days, list | tuple) else [days]
        return self.cron(f"{_fields(at)} * * {','.join(map(_day, names or ['']))}")

    def monthly(self) -> Self:
        return self.monthly_on(1)

    def monthly_on(self, day: int, at: TimeOfDay = "00:00") -> Self:
        if type(day) is not int or not 1 <= day <= 28:
            raise UsageError(f"monthly_on({day!r}) takes a day that every month has, 1 to 28. See last_day_of_month().")
        return self.cron(f"{_fields(at)} {day} * *")

    def last_day_of_month(self, at: TimeOfDay = "00:00") -> Self:
        return self.cron(f"{_fields(at)} L * *")

    def yearly(self) -> Self:
        return self.cron("0 0 1 1 *")

    def weekdays(self) -> Self:
        return self._only_on(_WORKDAYS)

    def weekends(self) -> Self:
        return self._only_on(_WEEKEND)

    def _only_on(self, days: frozenset[int]) -> Self:
        if not self._days & days:
            raise UsageError("With both weekdays() and weekends() a task would never run. For every day, use neither.")
        self._days = days
        return self

    def between(self, start: TimeOfDay, end: TimeOfDay) -> Self:
        """Run only the ticks from `start` to `end`, both included. The range may span midnight."""
        self._hours = time_of_day(start), time_of_day(end)
        return self

    def timezone(self, zone: str | ZoneInfo) -> Self:
        self.zone = zone_named(zone)
        return self

    def grace(self, duration: Duration) -> Self:
        """Set for how long after downtime the latest missed tick still runs."""
        self.grace_seconds = checked_value(seconds, duration, "duration", "grace()")
        return self

    def describe(self, default_zone: ZoneInfo) -> str:
        days = {_WORKDAYS: "weekdays", _WEEKEND: "weekends"}.get(self._days)
        hours = self._hours and f"{self._hours[0]:%H:%M}-{self._hours[1]:%H:%M}"
        is_local = isinstance(self.frequency, Cron) or days or hours
        return ", ".join(filter(None, (str(self.frequency), days, hours, is_local and str(self.zone or default_zone))))

    def tick_after(self, moment: float, default_zone: ZoneInfo) -> int | None:
        """Return the next tick, or None if the filters leave none."""
        assert self.frequency is not None
        zone, horizon = self.zone or default_zone, moment + _HORIZON
        for _ in range(_MOST_STEPS):
            tick = self.frequency.after(moment, zone)
            if any(map(self._passes_filters, self.frequency.times_meant(tick, zone))):
                return tick
            if tick > horizon:
                break
            # The filters change on whole minutes.
            moment = max(tick, tick // 60 * 60 + 59)
        return None

    def _passes_filters(self, meant: datetime) -> bool:
        at, hours = meant.time(), self._hours
        return meant.weekday() in self._days and (hours is None or is_between(at, *hours) or at == hours[1])


def _fields(at: TimeOfDay) -> str:
    parsed = time_of_day(at)
    return f"{parsed.minute} {parsed.hour}"


def _day(name: object) -> str:
    typed = str(name).strip().lower()
    for day in _DAYS:
        if len(typed) >= 3 and (day.startswith(typed) or typed == f"{day}s"):
            return day[:3]
    raise UsageError(f"{name!r} is not a day of the week. Write its name, such as 'mon' or 'Monday'.")
