"""This module derives the text part of a finished HTML mail, and parses each shape of HTML only once."""

import itertools
import re
from collections.abc import Callable
from html import unescape

from notify.channels.mail.render.compiled import MARK, CompiledCache, Derived, Pattern, PatternWriter, placeholder
from notify.channels.mail.render.plain_text import SPACE, TextWriter

# The layout depends on whether a value is blank or has space at an edge, so those parts stay in the shape.
_GAP = r"(?:\s++|&[#\w]*+;?)*+"
_TEXT = re.compile(rf"(>{_GAP})([^<>&\s]++(?:{_GAP}[^<>&\s]++)*+)(?={_GAP}<)")
_ATTRIBUTE = re.compile(
    r'(="(?:(?<=href=")|(?<=src=")|(?<=alt=")|(?<=title=")))([^"<>&#\s][^"<>\s]*+(?: [^"<>\s]++)*+)(?<!;)(?=")'
)
_IN_TEXT, _IN_ATTRIBUTE, _BETWEEN = "\x01", "\x02", "\0"


class _IndentingWriter(PatternWriter):
    """This writer indents at each render, since only then are the lines of a link or a table known."""

    def indented(self, text: str, indent: Callable[[str], str]) -> str:
        filled = Pattern(text).fill
        return self._derived.add(lambda values: indent(filled(values)))


class CompiledText:
    def __init__(self, shape: str) -> None:
        in_text = shape.count(_IN_TEXT)
        numbers = {_IN_TEXT: itertools.count(), _IN_ATTRIBUTE: itertools.count(in_text)}
        html = re.sub(f"[{_IN_TEXT}{_IN_ATTRIBUTE}]", lambda found: placeholder(next(numbers[found[0]])), shape)
        derived = Derived(in_text + shape.count(_IN_ATTRIBUTE))
        self._text = Pattern(_IndentingWriter(derived, lambda address: address).write(html))
        self._steps = derived.steps
        self.size = 2 * len(shape) + 50 * derived.start + 200 * len(derived.steps)

    def fill(self, values: list[str]) -> str:
        for step in self._steps:
            values.append(step(values))
        return self._text.fill(values)


def text_of(html: str, cache: CompiledCache[CompiledText]) -> str:
    """`html` has been cleaned. Its shape is what is left without its words, addresses and descriptions."""
    keeps_spaces = "<pre" in html or "<PRE" in html
    shape, words = (html, []) if keeps_spaces else _taken_out(_TEXT, html, _IN_TEXT)
    shape, attributes = _taken_out(_ATTRIBUTE, shape, _IN_ATTRIBUTE)
    compiled = cache.get(shape)
    if compiled is None:
        if MARK in unescape(shape).lower():  # it would be taken for a placeholder
            return TextWriter().write(html)
        cache.put(shape, compiled := CompiledText(shape))
    values = words + attributes
    text = unescape(_BETWEEN.join(values))
    if any(space in text for space in ("  ", "\n", "\t")):
        text = SPACE.sub(" ", text)
    return compiled.fill(text.split(_BETWEEN) if values else [])


def _taken_out(pattern: re.Pattern[str], html: str, mark: str) -> tuple[str, list[str]]:
    parts = pattern.split(html)
    values = parts[2::3]
    parts[2::3] = [mark] * len(values)
    return "".join(parts), values
