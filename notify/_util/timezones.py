"""Times of day and zones as people type them, and local times across clock changes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import count
from zoneinfo import ZoneInfo, available_timezones

from notify._util.text import suggestion
from notify.errors import UsageError

_TIME = re.compile(r"([0-9]{1,2})(?:[:.]([0-9]{2})(?::00)?)? *(?:([ap])\.?m\.?)?", re.IGNORECASE)
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def time_of_day(given: str | time) -> time:
    """Read a time of day such as `3:00`, `03:00`, `3pm` or `15:30`."""
    if isinstance(given, time) and given.tzinfo is None and not (given.second or given.microsecond):
        return given
    if isinstance(given, str) and (found := _TIME.fullmatch(given.strip())) and (found[2] or found[3]):
        hour, minute, half = int(found[1]), int(found[2] or 0), (found[3] or "").lower()
        if minute < 60 and (1 <= hour <= 12 if half else hour < 24 or (hour, minute) == (24, 0)):
            return time(hour % 12 + 12 * (half == "p") if half else hour % 24, minute)
    raise UsageError(f"{given!r} is not a time of day. Write one like '3:00', '15:30' or '3pm'.")


def zone_named(given: str | ZoneInfo) -> ZoneInfo:
    if isinstance(given, ZoneInfo):
        return given
    name = str(given).strip().replace(" ", "_")
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() in known:
        return ZoneInfo(known[name.lower()])
    cities = [zone for lower, zone in known.items() if lower.endswith(f"/{name.lower()}")]
    hint = f"Did you mean {min(cities)!r}?" if cities else suggestion(name, known.values())
    raise UsageError(
        f"{name[:60]!r} is not a time zone, such as 'Europe/Berlin'. {hint if len(hint) < 80 else ''}".strip()
    )


def zone_of(recipient: object, default: ZoneInfo) -> ZoneInfo:
    """Return the zone in a recipient's `timezone`. A garbled one must not cost them the notification."""
    given = getattr(recipient, "timezone", None)
    return (given and _known_zone(given if isinstance(given, ZoneInfo) else str(given))) or default


@lru_cache(maxsize=1024)
def _known_zone(given: str | ZoneInfo) -> ZoneInfo | None:
    with suppress(UsageError):
        return zone_named(given)
    return None


def local(timestamp: float, zone: tzinfo) -> datetime:
    """Return the local time that a clock in the zone shows."""
    return datetime.fromtimestamp(timestamp, zone).replace(tzinfo=None, fold=0)


def moments_of(shown: datetime, zone: tzinfo) -> list[float]:
    """Return the moments with this local time: one, two if clocks are put back, or none if they skip it."""
    candidates = {shown.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(moment for moment in candidates if local(moment, zone) == shown)


def first_moment_from(shown: datetime, zone: tzinfo) -> float:
    """Return the first moment with this local time, or the moment of the change if clocks skip it."""
    if moments := moments_of(shown, zone):
        return moments[0]
    before = int(shown.replace(tzinfo=zone, fold=1).timestamp())
    return next(moment for moment in range(before, before + 2 * 86400, 60) if local(moment, zone) >= shown)


def is_between(now: time, start: time, end: time) -> bool:
    """A period runs from `start` up to but not including `end`, over midnight too."""
    return start <= now < end if start <= end else now >= start or now < end


@dataclass(frozen=True, slots=True, init=False)
class LocalTime:
    """A local time is a time of day in the recipient's zone, on every day or on some: `LocalTime("9:00", ["mon"])`."""

    at: str
    days: tuple[str, ...]

    def __init__(self, at: str | time, days: str | Iterable[str] | None = None) -> None:
        given = _DAYS if days is None else days if isinstance(days, Iterable) and not isinstance(days, str) else [days]
        if not (named := set(map(_day_named, given))):
            raise UsageError("LocalTime needs at least one day. For every day, leave out days=.")
        object.__setattr__(self, "at", f"{time_of_day(at):%H:%M}")
        object.__setattr__(self, "days", tuple(day[:3] for day in _DAYS if day in named))

    def next_after(self, timestamp: float, zone: tzinfo) -> float:
        """Return its next moment. A time that clocks repeat counts once, and one that they skip comes as they do."""
        today = datetime.combine(local(timestamp, zone), time.fromisoformat(self.at))
        shown = (today + timedelta(days=number) for number in count())
        moments = (first_moment_from(each, zone) for each in shown if _DAYS[each.weekday()][:3] in self.days)
        return next(each for each in moments if each > timestamp)


def _day_named(given: object) -> str:
    name = given.strip().lower() if isinstance(given, str) else ""
    if day := len(name) >= 3 and next((day for day in _DAYS if day.startswith(name)), None):
        return day
    raise UsageError(f"{given!r} is not a day of the week. Write days=['mon', 'thu'] or the like.")
