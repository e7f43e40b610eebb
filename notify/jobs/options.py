"""This module defines all options, their checks, and the base class that takes options as class keywords."""

import inspect
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, ClassVar, NamedTuple, TypedDict
from uuid import UUID

from notify._util.objects import Storable, fields_of
from notify._util.text import suggestion
from notify._util.timezones import LocalTime
from notify.errors import OptionError, UsageError
from notify.payload.classes import add_aliases, set_type, type_of

DEFAULT_TRIES = 10
DEFAULT_TIMEOUT = 60.0

Duration = float | timedelta
When = float | timedelta | datetime
Delay = float | datetime | LocalTime | None
"""This is the plain form of `delay`."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_RATE = re.compile(r"\s*(\d+)\s*/\s*(\d*)\s*(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?\s*", re.IGNORECASE)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_YEAR = 365 * 86400
_LONGEST = 100 * _YEAR
_TIMESTAMPS = (1e9, 1e19)  # from 2001 in seconds to centuries ahead in nanoseconds


class Options(TypedDict, total=False):
    connection: str
    queue: str
    delay: When | LocalTime | None
    tries: int | None
    backoff: Duration | Sequence[Duration]
    max_exceptions: int | None
    retry_until: When | None
    expires: When | None
    timeout: Duration
    delete_when_missing: bool
    at_most_once: bool
    idempotency_key: str | int | UUID | None
    encrypted: bool
    tags: Sequence[str]


class JobOptions(Options, total=False):
    unique: bool


class NotificationOptions(Options, total=False):
    locale: str | None
    snapshot: bool
    category: str | None


class ViaOptions(NotificationOptions, total=False):
    route: Any
    once: bool
    fallback: Any
    """The fallback is a channel's name, or a `Via`."""
    unless_read: bool
    digest: Duration | LocalTime | None
    cap: str | None


def seconds(value: object) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError("must be a number of seconds or a timedelta")
    if _is_timestamp(value, number):
        raise ValueError(
            "looks like a timestamp, but is a duration. Give the number of seconds, such as 60, or a timedelta; "
            "delay, expires and retry_until also take datetime.fromtimestamp(seconds, UTC)"
        )
    if not 0 <= number <= _LONGEST:
        raise ValueError("must be between 0 seconds and 100 years")
    return float(number)


def _is_timestamp(value: object, number: float) -> bool:
    if isinstance(value, timedelta):  # decades are meant, unless they reach from the epoch to about today
        return abs(number - time.time()) < 2 * _YEAR
    return _TIMESTAMPS[0] <= number < _TIMESTAMPS[1]


def positive_seconds(value: object) -> float:
    if (number := seconds(value)) == 0:
        raise ValueError("must be more than 0 seconds")
    return number


def _when(value: object) -> float | datetime:
    if not isinstance(value, datetime):
        return seconds(value)
    if value.utcoffset() is None:
        raise ValueError("has no time zone; use an aware datetime, such as datetime.now(UTC)")
    return value


def count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError("must be a whole number, 1 or more")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be True or False")
    return value


def queue_name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise ValueError("must be a name of up to 64 letters, digits, '_', '.' or '-'")
    return "".join(value)  # a plain str, also from a StrEnum


def category_name(value: object) -> str:
    if not isinstance(value, str) or not (value.isprintable() and value == value.strip() and 0 < len(value) <= 64):
        raise ValueError("must be a name of up to 64 characters, such as 'news'")
    return "".join(value)


def _backoff(value: object) -> list[float]:
    waits = [seconds(wait) for wait in (value if isinstance(value, list | tuple) else [value])]
    if not waits:
        raise ValueError("must hold at least one wait")
    return waits


def _key(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID) or not str(value).strip():
        raise ValueError("must be a string that is not blank, a number or a UUID")
    return str(value)


def _texts(value: object) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple | set | frozenset) or not all(isinstance(text, str) for text in texts):
        raise ValueError("must be a list of strings")
    if not all(text and text.isprintable() for text in texts):
        raise ValueError("must hold only printable text, and none that is empty")
    return list(texts)


class Rate(NamedTuple):
    limit: int
    per: float


def read_rate(text: str) -> Rate | None:
    """Read a rate such as `30/s`, `5/10min` or `3/hour`."""
    found = _RATE.fullmatch(text)
    if not found or not int(found[1]) or not int(found[2] or 1) or text.strip().lower().endswith("ms"):
        return None
    return Rate(int(found[1]), int(found[2] or 1) * _UNITS[found[3][0].lower()])


def _cap(value: object) -> Rate:
    if (rate := read_rate(value) if isinstance(value, str) else None) is None or rate.per > _LONGEST:
        raise ValueError("must be a number of messages in a period, such as '3/hour', '1/10min' or '2/week'")
    return rate


def _or_local_time(check: Callable[[object], object]) -> Callable[[object], object]:
    return lambda value: value if isinstance(value, LocalTime) else check(value)


def _optional(check: Callable[[object], object]) -> Callable[[object], object]:
    return lambda value: None if value is None else check(value)


_CHECKS: dict[str, Callable[[object], object]] = {
    "connection": queue_name,
    "queue": queue_name,
    "delay": _optional(_or_local_time(_when)),
    "tries": _optional(count),
    "backoff": _backoff,
    "max_exceptions": _optional(count),
    "retry_until": _optional(_when),
    "expires": _optional(_when),
    "timeout": positive_seconds,
    "delete_when_missing": _flag,
    "at_most_once": _flag,
    "idempotency_key": _optional(_key),
    "encrypted": _flag,
    "tags": _texts,
    "aliases": _texts,
    "type": lambda value: value,
    "unique": _flag,
    "locale": lambda value: value,
    "snapshot": _flag,
    "route": lambda value: value,
    "once": _flag,
    "category": _optional(category_name),
    "fallback": lambda value: value,
    "unless_read": _flag,
    "digest": _optional(_or_local_time(positive_seconds)),
    "cap": _optional(_cap),
}
_WHERE_VALID = {
    **dict.fromkeys(("aliases", "type"), "a class keyword"),
    "unique": "for jobs (for a notification, use idempotency_key)",
    "locale": "for notifications",
    "snapshot": "for notifications",
    "category": "for notifications",
    **dict.fromkeys(("route", "once", "fallback", "unless_read", "digest", "cap"), "for Via(...)"),
    "session": "for the send or dispatch call",
}
OPTION_NAMES = frozenset(_CHECKS) - {"type"}  # a class may have an attribute of its own by that name


def checked(given: Mapping[str, object], vocabulary: type, place: str) -> dict[str, Any]:
    """Return `given` with each value in its plain form. `vocabulary` is the TypedDict of what `place` takes."""
    allowed: frozenset[str] = vocabulary.__optional_keys__  # type: ignore[attr-defined]
    options = {}
    for name, value in given.items():
        if name not in allowed:
            hint = f"It is only {_WHERE_VALID[name]}." if name in _WHERE_VALID else suggestion(name, allowed)
            raise OptionError(f"{place} takes no option {name!r}. {hint}")
        options[name] = checked_value(_CHECKS[name], value, name, place)
    return options


def checked_value(check: Callable[[object], Any], value: object, name: str, place: str) -> Any:
    try:
        return check(value)
    except ValueError as error:
        raise OptionError(f"{place}: {name}={value!r} {error}.") from None


# A property by one of these names is likely the user's own; by another, an option that would be ignored.
_EVERYDAY_WORDS = {"queue", "locale", "category", "tags", "route", "connection", "digest", "snapshot", "aliases"}


class Declared(Storable):
    __slots__ = ()
    __notify_own__: ClassVar[dict[str, Any]] = {}
    __notify_options__: ClassVar[dict[str, Any]] = {}


def declare(cls: type[Declared], given: Mapping[str, object], vocabulary: type) -> None:
    # @dataclass(slots=True) builds the class a second time, from its __dict__ and without its keywords.
    if given or "__notify_own__" not in vars(cls):
        cls.__notify_own__ = checked(given, vocabulary, f"class {cls.__name__}")
    add_aliases(cls, cls.__notify_own__.get("aliases", ()))
    if "type" in given or type_of(cls):
        set_type(cls, cls.__notify_own__["type"])
    cls.__notify_options__ = {
        name: value
        for base in reversed(cls.__mro__)
        for name, value in vars(base).get("__notify_own__", {}).items()
        if name not in ("aliases", "type")
    }
    for name in OPTION_NAMES:
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner is not None and _looks_like_option(cls, owner, name):
            raise OptionError(
                f"{owner.__name__}.{name} in the class body would be ignored. Options are class keywords or arguments "
                f"of the call: class {cls.__name__}(..., {name}=...). "
                "If it is a field of your own, annotate it; if a method, rename it."
            )


def _looks_like_option(cls: type, owner: type, name: str) -> bool:
    member = vars(owner)[name]
    if isinstance(member, MemberDescriptorType) or _is_field(cls, name):
        return False
    if name == "cap":  # an everyday word, unless it is given a rate
        return isinstance(member, str) and read_rate(member) is not None
    if isinstance(member, property | cached_property):
        return owner is cls and name not in _EVERYDAY_WORDS
    return owner is cls or not hasattr(member, "__get__")  # a mixin's methods are its own business


def _is_field(cls: type, name: str) -> bool:
    annotations = (inspect.get_annotations(base).get(name) for base in cls.__mro__)
    return any(found is not None and "ClassVar" not in str(found) for found in annotations)


def refuse_shadowed_hooks(instance: Declared, hooks: Collection[str]) -> None:
    for name in fields_of(instance):
        if name in hooks:
            raise UsageError(
                f"The field {name!r} of {type(instance).__name__} hides the method {name}(). Rename the field."
            )


def overrides(instance: object, base: type, hook: str) -> bool:
    return getattr(type(instance), hook) is not getattr(base, hook)
