"""A fragment is a piece of a mail's Markdown, with its values kept apart."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from notify.channels.text import SLOT, Link, checked_link, formatted
from notify.errors import RenderError, UsageError

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
"""These characters have no place in a mail, which leaves them free to mark its structure."""


@dataclass(frozen=True, slots=True)
class Markdown:
    """This is formatted text for a mail. Write the source yourself and pass everything else through `format`."""

    source: str
    values: tuple[str | Link, ...] = ()
    """`format` sets these."""

    def __post_init__(self) -> None:
        if not isinstance(self.source, str):
            raise UsageError(f"Markdown takes a str, not a {type(self.source).__name__}.")
        if not isinstance(self.values, tuple | list) or CONTROL.findall(self.source) != [SLOT] * len(self.values):
            raise UsageError(
                "Markdown takes one string, without control characters. "
                'Pass values as in Markdown("Paid **{}**").format(value).'
            )

    def format(self, /, *args: object, **kwargs: object) -> "Markdown":
        """Fill the fields as `str.format` does. Values stay literal; a `Link` or another `Markdown` stays live."""
        return Markdown(*formatted(self, (Link,), args, kwargs))

    def __str__(self) -> str:
        raise UsageError('Markdown cannot go inside a plain string; use Markdown("… {}").format(markdown).')


# A component is written OPEN name NEXT part NEXT part … CLOSE. A link is LINK, then slots for address and label.
OPEN, NEXT, CLOSE, LINK = "\x0e", "\x1f", "\x0f", "\x19"
COUNTER = "\x18"
"""This precedes the digits of a loop's counter where it numbers a list."""
ADDRESS = "\x17"
"""This precedes a slot in angle brackets whose value is an address."""
BRACKETED = f"<{SLOT}>"

LEVELS = ("primary", "success", "error")
_ALIGNMENTS = ("start", "end", "left", "center", "right")
_ONLY_TEXT = frozenset([str])
_FORMATTING = re.compile(
    rf"[{OPEN}{LINK}`]|~~\S|\*\S[^*]*\*|(?<![\w{SLOT}])_\S.*_(?![\w{SLOT}])"
    r"|\][(\[]|<[A-Za-z/]|&#?\w+;|\\\W|^ *(#|[-*+>|] )",
    re.MULTILINE,
)


class Fragment:
    """`source` is Markdown from a template, a catalog or a `Markdown`. It never holds a value."""

    __slots__ = ("source", "values")

    def __init__(self, source: str, values: Sequence[str] = ()) -> None:
        self.source = source
        self.values = values

    # A filter gets the text with its values filled in, so it never sees a slot, and its result is a value.
    def __str__(self) -> str:
        if _FORMATTING.search(self.source):
            raise UsageError("Formatted text cannot be used as a string; apply the filter to the values inside it.")
        return filled(self.source.replace(COUNTER, ""), self.values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        return getattr(str(self), name)

    def __bool__(self) -> bool:
        return bool(self.source.strip(SLOT)) or any(self.values)

    def __len__(self) -> int:
        return len(str(self))

    def __getitem__(self, index: int | slice) -> str:
        return str(self)[index]

    def __contains__(self, text: object) -> bool:
        return str(text) in str(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | Fragment) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return repr(str(self)) if not _FORMATTING.search(self.source) else "<formatted text>"

    def __add__(self, other: object) -> "Fragment":
        return splice(SLOT + SLOT, (self, other))

    def __radd__(self, other: object) -> "Fragment":
        return splice(SLOT + SLOT, (other, self))

    def __mod__(self, values: object) -> str:
        return str(self) % values


def filled(source: str, values: Iterable[object]) -> str:
    """Return `source` with its values in place, as plain text that must not be converted."""
    return source.replace("%", "%%").replace(SLOT, "%s") % tuple(values)


def with_addresses_marked(source: str, values: Sequence[str], link_schemes: Collection[str]) -> str:
    """Mark each `<{{ value }}>` that is to be a link. Any other value, such as a name, is text in angle brackets."""
    pieces = source.split(SLOT)
    for place, (before, after) in enumerate(pairwise(pieces)):
        if before[-1:] == "<" and after[:1] == ">" and ":" in values[place] and len(values[place].split()) == 1:
            with suppress(RenderError):
                checked_link(values[place], link_schemes)
                pieces[place] += ADDRESS
    return SLOT.join(pieces)


def fragment_of(value: object) -> Fragment:
    if type(value) is str:
        return Fragment(SLOT, (value,))
    if isinstance(value, Fragment):
        return value
    if isinstance(value, Link):
        return Fragment(LINK + SLOT + SLOT, (str(value.url), str(value.label or value.url)))
    if isinstance(value, Markdown):
        inner = splice(value.source, value.values)
        return Fragment(f"{OPEN}markdown{NEXT}{inner.source}{CLOSE}", inner.values)
    return Fragment(SLOT, (str(value),))


def splice(source: str, values: Sequence[Any]) -> Fragment:
    """Put one value of any kind in each slot of `source`."""
    if _ONLY_TEXT.issuperset(map(type, values)):
        return Fragment(source, values)
    first, *literals = source.split(SLOT)
    pieces = [first]
    texts: list[str] = []
    for value, literal in zip(values, literals, strict=True):
        if type(value) is str:
            pieces.append(SLOT + literal)
            texts.append(value)
        else:
            inner = fragment_of(value)
            pieces.append(inner.source + literal)
            texts += inner.values
    return Fragment("".join(pieces), texts)


def button(label: object, url: object, color: str | None = None) -> Fragment:
    if color is not None and color not in LEVELS:
        raise UsageError(f"A button's color is one of {', '.join(LEVELS)}.")
    address = url.url if isinstance(url, Link) else url
    return splice(f"{OPEN}button{NEXT}{color or ''}{NEXT}{SLOT}{NEXT}{SLOT}{CLOSE}", (label, str(address)))


def panel(content: object) -> Fragment:
    return splice(f"{OPEN}panel{NEXT}{SLOT}{CLOSE}", (content,))


def image(address: str, alt: str) -> Fragment:
    return Fragment(f"![{SLOT}]({SLOT})", (alt, address))


def table(
    rows: Iterable[Any] | Mapping[Any, Any],
    headers: Iterable[object] | None = None,
    align: Sequence[str] | None = None,
) -> Fragment:
    """Rows are sequences or dicts. A single dict makes a row of each key and its value."""
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable) or isinstance(headers, str):
        raise UsageError("A table takes a list of rows, and a list of headers.")
    body: list[Any] = list(rows.items() if isinstance(rows, Mapping) else rows)
    heading = list(headers or ())
    if not {list, tuple}.issuperset(map(type, body)):
        body, heading = _as_lists(body, heading)
    if heading:
        body.insert(0, heading)
    widths = set(map(len, body))
    if len(widths) > 1:
        raise UsageError(f"A table's rows and headers must be equally long, but have {sorted(widths)} cells.")
    if not any(widths):
        return Fragment("")
    [width] = widths
    if align is not None and (len(align) != width or not all(side in _ALIGNMENTS for side in align)):
        raise UsageError(f"align needs one of {', '.join(_ALIGNMENTS)} for each of the table's {width} columns.")
    cells = [cell if type(cell) is str else _cell(cell) for row in body for cell in row]
    layout = f"{'headed' if heading else ''}{NEXT}{','.join(align or ['start'] * width)}"
    return splice(f"{OPEN}table{NEXT}{layout}{(NEXT + SLOT) * len(cells)}{CLOSE}", cells)


def _cell(value: object) -> object:
    if value is None:
        return ""
    return value if isinstance(value, (Fragment, Link, Markdown)) else str(value)


def _as_lists(rows: list[Any], heading: list[object]) -> tuple[list[Any], list[object]]:
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        # Headers that are all keys choose the columns; others rename them.
        if heading and all(header in keys for header in heading):
            keys = heading
        elif any(header in keys and keys.index(header) != place for place, header in enumerate(heading)):
            raise UsageError("A table's headers must all be keys of its rows, or else name its columns in order.")
        return [[row.get(key) for key in keys] for row in rows], heading or keys
    if any(isinstance(row, str | bytes | Mapping) or not isinstance(row, Iterable) for row in rows):
        raise UsageError("A table's rows must all be lists of cells, or all be dicts.")
    return [list(row) for row in rows], heading
