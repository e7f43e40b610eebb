"""Times as people type and read them. One that names no zone is local."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from notify._util.clock import moment
from notify._util.text import span
from notify.errors import UsageError

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_UNITS = {name: size for size, names in _SPELLINGS.items() for name in names.split()}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER}) *([A-Za-z]+) *")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_seconds(text: str, option: str) -> float:
    """A length of time: `90` (seconds), `5m`, `1h30m`."""
    text = text.strip()
    seconds = float(text) if re.fullmatch(_NUMBER, text) else _length(text)
    if seconds is None:
        raise UsageError(f"{option} {text!r} is not a length of time. Write one like 90s, 5m, 2h or 1d.")
    return seconds


def parse_moment(text: str, option: str, now: float, *, end_of_day: bool = False) -> datetime:
    """That long ago, a day, a time of today, or an ISO time. `end_of_day` says which end of a day is meant."""
    text = text.strip()
    with suppress(ValueError, OverflowError, OSError):
        if (seconds := _length(re.sub(r"(?i) +ago$", "", text))) is not None:
            return moment(now - seconds)
        today = moment(now).astimezone().date()
        if (day := _day(text, today)) is not None:
            return datetime.combine(day, time.max if end_of_day else time.min).astimezone()
        iso = re.sub(r"(?<![0-9:+-])([0-9]:)", r"0\1", re.sub(r" ?(UTC|GMT)$", "Z", text.upper()), count=1)
        return datetime.fromisoformat(f"{today} {iso}" if iso[2:3] == ":" else iso).astimezone()
    raise UsageError(
        f"{option} {text!r} is not a time. Write how long ago (30m, 2h, 7d), a day (yesterday, 2026-01-31), "
        "or a time (14:30, 2026-01-31T14:30Z)."
    )


def _length(text: str) -> float | None:
    parts = _PART.findall(text)
    # "6M" may mean months.
    if not parts or _PART.sub("", text) or any(unit == "M" or unit.lower() not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in parts)


def _day(text: str, today: date) -> date | None:
    if text.lower() in _DAYS_BACK:
        return today - timedelta(_DAYS_BACK[text.lower()])
    found = re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})", text) or re.fullmatch(
        r"([0-9]{4})([0-9]{2})([0-9]{2})", text
    )
    return date(*map(int, found.groups())) if found else None


def local(when: datetime) -> str:
    """In a form that --since and --until read back."""
    return when.astimezone().isoformat(" ", "seconds")


def ago(when: datetime, now: float) -> str:
    return f"{span(now - when.timestamp(), units=1)} ago"
