"""Locale names, and the locale of the delivery in hand."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import cache, lru_cache

from notify.errors import UsageError

_current: ContextVar[str | None] = ContextVar("notify_locale", default=None)
followers: set[Callable[[str], AbstractContextManager[object]]] = set()
"""Each switches a web framework's own language."""
_NAME = re.compile(r"([A-Za-z]{2,3})((?:[-_][A-Za-z0-9]{1,8}){0,6})(?:\.[A-Za-z0-9-]{1,20})?(?:@([A-Za-z]{1,20}))?")
_SCRIPT_MODIFIERS = {"latin": "Latn", "cyrillic": "Cyrl"}


def use_locale(locale: str) -> AbstractContextManager[None]:
    """Translate and render in `locale` for the length of a block, in this thread or task alone."""
    name = normalize_locale(locale)
    return _followed(name) if followers else _InLocale(name)


class _InLocale:
    """Each delivery has this block, and a generator would cost three times as much."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._token = _current.set(self._name)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


@contextmanager
def _followed(name: str) -> Iterator[None]:
    with _InLocale(name), ExitStack() as stack:
        for follow in followers:
            stack.enter_context(follow(name))
        yield


def current_locale() -> str | None:
    return _current.get()


def normalize_locale(value: object) -> str:
    """`value` spelt as `pt_BR` or `zh_Hant_TW`. The result is safe as part of a path."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return _normalize(value)
    # Whoever holds a Locale has imported Babel already.
    babel = sys.modules.get("babel.core")
    if babel and isinstance(value, babel.Locale):
        return _normalize(str(value))
    raise UsageError(f"A locale is a name such as 'en' or 'pt-BR', not a {type(value).__name__}.")


@lru_cache(maxsize=1024)
def _normalize(name: str) -> str:
    name = name.strip()
    if name.partition(".")[0] in ("C", "POSIX"):
        return "en"
    found = _NAME.fullmatch(name)
    if not found:
        raise UsageError(f"{name[:40]!r} is not a locale; use a name such as 'en' or 'pt-BR'.")
    language, rest, modifier = found.groups()
    tags = [tag.title() if len(tag) == 4 else tag.upper() for tag in re.split("[-_]", rest)[1:]]
    if script := _SCRIPT_MODIFIERS.get((modifier or "").lower()):
        tags.insert(0, script)
    return "_".join([language.lower(), *tags])


def fallbacks(locale: str) -> list[str]:
    """The names to look under for a normalised locale, best first: `pt_BR`, `pt`, or `zh_TW`, `zh_Hant`, `zh`."""
    return list(_fallbacks(locale))


@lru_cache(maxsize=1024)
def _fallbacks(locale: str) -> tuple[str, ...]:
    language, *tags = locale.split("_")
    names = _names_in(language, tags)
    if other := _other_codes().get(language):
        names += _names_in(other, tags)
    return tuple(dict.fromkeys(names))


def _names_in(language: str, tags: list[str]) -> list[str]:
    names = ["_".join([language, *tags[:length]]) for length in range(len(tags), 0, -1)]
    script = tags[0] if tags and len(tags[0]) == 4 and tags[0].isalpha() else None
    region = next(iter(tags[1:] if script else tags), None)
    if language in _languages_with_several_scripts():
        script = script or _likely(language, region)[0]
        usual = _likely(language, script)[1]
        names += [] if tags else [language]
        for place in (region or usual, usual):
            names += [f"{language}_{script}_{place}", f"{language}_{script}"]
            # A name without a script stands for its region's usual one.
            if _likely(language, place)[0] == script:
                names.append(f"{language}_{place}")
        if _likely(language, None)[0] == script:  # ahead of a region that has another script
            names.append(language)
    return [*names, *([f"{language}_{region}"] if region else []), language]


def _likely(language: str, tag: str | None) -> list[str]:
    """Return the usual script and region of a language, given one of the two."""
    from babel.core import get_global

    likely = get_global("likely_subtags")
    return str(likely.get(f"{language}_{tag}") or likely.get(language) or likely["und"]).split("_")[1:]


@cache
def _languages_with_several_scripts() -> set[str]:
    """These are written in another script in some region. For the rest, one region never stands in for another."""
    from babel.core import get_global

    pairs = (name.split("_") for name in get_global("likely_subtags") if name.count("_") == 1)
    return {language for language, tag in pairs if len(tag) == 2}


@cache
def _other_codes() -> dict[str, str]:
    """Some languages have two codes in use, such as `iw` and `he`."""
    from babel.core import get_global

    codes = {old: new for old, new in get_global("language_aliases").items() if len(old) == 2 and new.isalpha()}
    codes["no"] = "nb"
    return codes | {new: old for old, new in codes.items()}


@lru_cache(maxsize=1024)
def text_direction(locale: str) -> str:
    """`rtl` or `ltr`, for a normalised locale."""
    from babel import Locale, UnknownLocaleError

    for name in fallbacks(locale):
        try:
            return Locale.parse(name).text_direction
        except (UnknownLocaleError, ValueError):
            continue
    return "ltr"
