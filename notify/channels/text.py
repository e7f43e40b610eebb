"""The values that users put into messages: formatted text, links, mentions and JSON data."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from string import Formatter
from typing import Any

import msgspec
from pydantic import BaseModel

from notify._util.objects import resolved
from notify.channels.base import Delivery
from notify.errors import RenderError, UsageError
from notify.payload.codec import MAX_BYTES

SLOT = "\x1a"
"""Stands in source where a value goes."""

_formatter = Formatter()


def formatted(
    markup: Any, live: tuple[type, ...], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[str, tuple[Any, ...]]:
    """The source with a slot for each field, and the values. Those of a `live` type stay as they are."""
    name = type(markup).__name__
    if markup.values:
        raise UsageError(f"This {name} is formatted already; give all its values in one format() call.")
    source: list[str] = []
    values: list[object] = []
    position = 0

    def look_up(field: str) -> object:
        nonlocal position
        if not field or field[0] in ".[":
            field, position = f"{position}{field}", position + 1
        return _formatter.get_field(field, args, kwargs)[0]

    try:
        for literal, field, spec, conversion in _formatter.parse(markup.source):
            source.append(literal)
            if field is None:
                continue
            value = _formatter.convert_field(look_up(field), conversion)
            if spec and "{" in spec:
                spec = re.sub(r"\{([^{}]*)\}", lambda inner: str(look_up(inner[1])), spec)
            if isinstance(value, type(markup)):
                source.append(value.source)
                values += value.values
            else:
                source.append(SLOT)
                values.append(value if isinstance(value, live) else format(value, spec or ""))
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        cause = f"no value for a field ({error})" if isinstance(error, LookupError) else error
        raise UsageError(f"{name}({markup.source[:60]!r}) cannot be formatted: {cause}.") from None
    return "".join(source), tuple(values)


_SAFE_SCHEMES = ("http", "https", "mailto", "tel")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
# The token is a signed JSON list, plain or compressed, which tells it from an app's own unsubscribe links.
_UNSUBSCRIBE = re.compile(r"/un(?:subscribe|follow)/(?:WyJ|\.eJ)[A-Za-z0-9_-]+\.[A-Za-z0-9_-]{43}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class Link:
    """A link, shown as its label or else as its address."""

    url: str
    label: str | None = None

    def __str__(self) -> str:
        return f"{self.label} ({self.url})" if self.label else self.url


@dataclass(frozen=True, slots=True)
class Mention:
    """A Slack user (`U…`), channel (`C…`) or group (`S…`) by id, or `here`, `channel` or `everyone`."""

    id: str

    def __str__(self) -> str:
        return f"@{self.id}"


def has_personal_link(text: str) -> bool:
    return bool(_UNSUBSCRIBE.search(text))


def without_personal_links(text: str) -> str:
    """The text with each unsubscribe link replaced by the preference page, which asks who its reader is."""
    return _UNSUBSCRIBE.sub("/preferences", text)


def drop_personal_links(delivery: Delivery) -> None:
    """Take out the links that act for the recipient, since the message goes to someone else."""
    link = delivery.unsubscribe_url
    delivery.unsubscribe_url, delivery.unfollow_url = link and without_personal_links(link), None


def checked_link(url: object, extra_schemes: Collection[str] = ()) -> str:
    """`url` as a link target. The error leaves the address out, since links often carry tokens."""
    target = str(url).strip()
    if _CONTROL.search(target):
        raise RenderError("A link's address holds a line break or control character; remove it.")
    found = _SCHEME.match(target)
    if not found:
        raise RenderError("A link needs a whole address, such as https://example.com/page.")
    scheme = found[1].lower()
    if scheme not in _SAFE_SCHEMES and scheme not in extra_schemes:
        raise RenderError(f"A link may not use the scheme {scheme[:20]!r}; if you trust it, add it to link_schemes.")
    return target


def json_data(message: Any, delivery: Delivery) -> Any:
    return msgspec.json.decode(json_bytes(message, delivery))


def json_bytes(message: Any, delivery: Delivery) -> bytes:
    source = f"{delivery.class_name or delivery.notification}.to_{delivery.channel}"
    if not (isinstance(message, Mapping | BaseModel) or is_dataclass(message)):
        raise RenderError(f"{source} must return a dict, not a {type(message).__name__}.")
    try:
        data = msgspec.json.encode(message, enc_hook=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise RenderError(f"{source} must return JSON values: {error}.") from None
    if len(data) > MAX_BYTES:
        raise RenderError(f"{source} returned over 1 MiB. Send ids, and keep the data elsewhere.")
    return data


def _plain(value: object) -> object:
    if (plain := resolved(value)) is not value:
        return plain
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return "".join(value)
    raise TypeError(f"a {type(value).__name__} is not one")
