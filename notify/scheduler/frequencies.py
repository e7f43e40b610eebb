"""A frequency says when a task's ticks fall."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import takewhile

from cronsim import CronSim, CronSimError

from notify._util.timezones import first_moment_from, local, moments_of
from notify.errors import UsageError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_RANGE = re.compile(r"(?<![^,])(\w+)-(\w+)(?:/([1-9][0-9]?))?(?![^,])")
_WIDEST_CHANGE = timedelta(hours=3)
_SOME_DAY = datetime(2030, 1, 1)  # noqa: DTZ001


@dataclass(frozen=True, slots=True)
class Interval:
    """An interval counts from the epoch, so that every server agrees and no clock change matters."""

    seconds: int

    def after(self, moment: float, zone: tzinfo) -> int:
        return (math.floor(moment) // self.seconds + 1) * self.seconds

    def times_meant(self, tick: int, zone: tzinfo) -> list[datetime]:
        return [local(tick, zone)]

    def __str__(self) -> str:
        return f"every {self.seconds} s"


class Cron:
    """A cron expression gives local times. One that matches every hour follows the clock; any other runs once a day."""

    def __init__(self, expression: str) -> None:
        text = " ".join(str(expression).split())
        self._written = _SHORTHANDS.get(text.lower(), text)
        try:
            if len(fields := self._written.split()) != 5:
                raise CronSimError("it needs five fields: minute, hour, day, month and weekday")
            fields[3:] = _unwrapped(fields[3], _MONTHS, 1), _unwrapped(fields[4], _WEEKDAYS, 0)
            self._expression = " ".join(fields)
            times = CronSim(self._expression, _SOME_DAY)
            next(times)
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "no day matches it"
            raise UsageError(f"{text[:80]!r} is not a cron expression such as '0 2 * * *': {cause}.") from None
        self._is_hourly = len(times.hours) == 24

    def after(self, moment: float, zone: tzinfo) -> int:
        # Around a change, a later local time may come first.
        best = math.inf
        for shown in CronSim(self._expression, local(math.floor(moment), zone) - _margin(moment, zone)):
            if best < math.inf and shown > local(best, zone) + _margin(best, zone):
                break
            moments = moments_of(shown, zone) if self._is_hourly else [first_moment_from(shown, zone)]
            best = min([best, *(each for each in moments if each > moment)])
        return int(best)

    def times_meant(self, tick: int, zone: tzinfo) -> list[datetime]:
        """Return the local times that a tick stands for. At a jump, those are the ones that the clock has skipped."""
        before, shown = local(tick - 1, zone), local(tick, zone)
        if self._is_hourly or shown - before <= timedelta(seconds=1):
            return [shown]
        return list(takewhile(lambda meant: meant <= shown, CronSim(self._expression, before)))

    def __str__(self) -> str:
        return self._written


def _unwrapped(field: str, names: tuple[str, ...], first: int) -> str:
    """Return the field with each range that passes the end of the week or year as a list, since cronsim takes none."""
    places = {name: place for place, name in enumerate(names)}
    places |= {str(number): (number - first) % len(names) for number in range(first, len(names) + 1)}

    def as_list(found: re.Match[str]) -> str:
        start, end = (places.get(each.upper().lstrip("0") or "0") for each in found.group(1, 2))
        if start is None or end is None or (start <= end and (first, found[1]) != (0, "7")):
            return found[0]
        return ",".join((names * 2)[start : start + (end - start) % len(names) + 1 : int(found[3] or 1)])

    return _RANGE.sub(as_list, field)


def _margin(moment: float, zone: tzinfo) -> timedelta:
    offsets = {datetime.fromtimestamp(moment + shift, zone).utcoffset() for shift in (-86400, 86400)}
    return _WIDEST_CHANGE if len(offsets) > 1 else timedelta()
