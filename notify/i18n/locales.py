"""Locale names, and the locale of the delivery in hand."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache

from notify.errors import UsageError

_current: ContextVar[str | None] = ContextVar("notify_locale", default=None)
followers: set[Callable[[str], AbstractContextManager[object]]] = set()
"""Each switches a web framework's own language."""
_NAME = re.compile(r"([A-Za-z]{2,3})((?:[-_][A-Za-z0-9]{1,8}){0,6})(?:\.[A-Za-z0-9-]{1,20})?(?:@([A-Za-z]{1,20}))?")
_SCRIPT_MODIFIERS = {"latin": "Latn", "cyrillic": "Cyrl"}


@contextmanager
def use_locale(locale: str) -> Iterator[None]:
    """Translate and render in `locale` for the length of a block, in this thread or task alone."""
    token = _current.set(name := normalize_locale(locale))
    try:
        if followers:
            with ExitStack() as stack:
                for follow in followers:
                    stack.enter_context(follow(name))
                yield
        else:
            yield
    finally:
        _current.reset(token)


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
    """The names to look under for a normalised locale, best first: `pt_BR`, then `pt`."""
    tags = locale.split("_")
    names = ["_".join(tags[:length]) for length in range(len(tags), 0, -1)]
    if len(tags) > 2 and len(tags[1]) == 4:
        names.insert(-1, f"{tags[0]}_{tags[2]}")
    return names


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
