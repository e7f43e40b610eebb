"""Errors and logs use these helpers to hide credentials, suggest names and report an outage only once."""

import logging
import re
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.machinery import SourceFileLoader
from linecache import getline
from types import CodeType
from urllib.parse import quote

from notify.errors import NotifyError

_AFTER_NAME = "(?i:(?<=token=)|(?<=secret=)|(?<=password=)|(?<=api_key=)|(?<=apikey=)|(?<=signature=))"
_SECRET_SHAPES = re.compile(
    r"(?<=://)[^\s/:@]{0,200}:[^\s/]{1,500}(?=@)"  # a URL's user and password
    r"|(?:(?<=hooks\.slack\.com/)|(?<=hooks\.slack-gov\.com/)|(?<=/api/webhooks/))[\w/.-]+"
    r"|\b(?:xox[a-z]|xapp)-[\w-]{8,}"
    r"|(?:(?<=\bBearer )|(?<=\bBasic ))(?=[\w.~+/-]{0,100}[\d=A-Z])[\w.~+/=-]{12,}"
    rf"|{_AFTER_NAME}[^\s&'\"]+"
    r"|(?<=\[parameters: ).*(?=\])"  # SQLAlchemy's, from an engine that is not ours
)
_MAY_HAVE_SHAPE = re.compile(rf"://|\.slack|/webhooks/|xox|xapp|Bearer |Basic |={_AFTER_NAME}|\[parameters: ")
"""Each of the shapes has one of these, which are far quicker to search for."""
# Blanking anything shorter would shred the message, and show what the secret is.
_SHORTEST_SECRET = 4


def redact(text: str, secrets: Iterable[str] = (), limit: int = 2000, *, error: BaseException | None = None) -> str:
    """Given the `error` that the text tells of, a secret that is also a word of the library's own wording stays."""
    if secrets and (found := sorted(span for form in _forms(secrets) for span in _spans(text, form))):
        own = [span for phrase in _wording(error) if phrase in text for span in _spans(text, phrase)] if error else []
        text = _blanked(
            text, [(a, b) for a, b in found if not any(c <= a and b <= d and b - a < d - c for c, d in own)]
        )
    if _MAY_HAVE_SHAPE.search(text):
        text = _SECRET_SHAPES.sub("***", text)
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[3 - limit // 2 :]}"
    return storable_text(text)


def _forms(secrets: Iterable[str]) -> set[str]:
    """An error may quote a secret as a repr or inside a URL."""
    long_enough = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    return {form for s in long_enough for form in (s, repr(s)[1:-1], quote(s, safe="", errors="replace"))}


def _spans(text: str, part: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        yield start, (end := start + len(part))


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in spans:
        if start >= done:
            parts += [text[done:start], "***"]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _wording(error: BaseException) -> set[str]:
    """The fixed parts of the library's messages, and its lines of a traceback. No value is in these."""
    phrases = {"Traceback (most recent call last):"}
    module = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_ours(module := frame.f_globals.get("__name__", "")):
            file, name = frame.f_code.co_filename, frame.f_code.co_name
            phrases.update(filter(None, [f'File "{file}", line {line}, in {name}', getline(file, line or 0).strip()]))
    if isinstance(error, NotifyError) and (module is None or is_ours(module)):
        phrases.add(f"{NotifyError.__module__}.{type(error).__name__}: ")
        phrases.update(_phrases_of(module) if module else (), _long_phrases(len(sys.modules)))
    return phrases


@lru_cache(maxsize=1)
def _long_phrases(_modules: int) -> frozenset[str]:
    """An error may be worded elsewhere than it is raised. Short phrases from anywhere could match by chance."""
    modules = filter(is_ours, list(sys.modules))
    return frozenset(phrase for module in modules for phrase in _phrases_of(module) if phrase.count(" ") >= 3)


def is_ours(module: str) -> bool:
    return module.startswith("notify.")


@cache
def _phrases_of(module: str) -> list[str]:
    """The strings of a module's code that have a space. Those of an f-string end where a value goes."""
    waiting, phrases = list[object](), []
    with suppress(Exception):  # an upgrade may have removed the file; more is then blanked
        waiting.append(SourceFileLoader(module, str(sys.modules[module].__file__)).get_code(module))
    while waiting:
        if isinstance(constant := waiting.pop(), CodeType):
            waiting += constant.co_consts
        elif isinstance(constant, str) and " " in constant and len(constant) > _SHORTEST_SECRET:
            phrases.append(constant)
    return phrases


def storable_text(text: str) -> str:
    return text.replace("\x00", "\\0").encode(errors="backslashreplace").decode()


def suggestion(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


_REPEAT_AFTER = 30.0
_warned_at: dict[str, float] = {}


def report_outage(what: str, cause: object) -> None:
    warn_now_and_then(f"{what}, and it will be tried again", cause)


def warn_now_and_then(what: str, detail: object) -> None:
    if time.monotonic() - _warned_at.get(what, -_REPEAT_AFTER) >= _REPEAT_AFTER:
        _warned_at[what] = time.monotonic()
        logging.getLogger("notify").warning("%s: %s", what, detail)


_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float, *, units: int = 2) -> str:
    """Write a duration as `45s` or `2h 5m`."""
    rest = max(int(seconds), 0)
    parts: list[tuple[int, str]] = []
    for unit, size in _UNITS:
        number, rest = divmod(rest, size)
        if number or parts:
            parts.append((number, unit))
    return " ".join(f"{number}{unit}" for number, unit in parts[:units] if number) or "0s"
