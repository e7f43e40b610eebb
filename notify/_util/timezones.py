"""Times of day and zones as people type them, and local times across clock changes."""

import re
from datetime import datetime, time, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from notify._util.text import suggestion
from notify.errors import UsageError

_TIME = re.compile(r"([0-9]{1,2})(?:[:.]([0-9]{2})(?::00)?)? *(?:([ap])\.?m\.?)?", re.IGNORECASE)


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
