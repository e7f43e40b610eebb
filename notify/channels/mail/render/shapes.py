"""A designed mail's shape is its markup without words and addresses. MJML, CSS and text are done once for each."""

import itertools
import re
from collections.abc import Callable
from html import unescape

from notify.channels.mail.render import mjml
from notify.channels.mail.render.compiled import (
    MARK,
    PLACEHOLDER,
    CompiledCache,
    Derived,
    Pattern,
    PatternWriter,
    placeholder,
)
from notify.channels.mail.render.css import inline_css
from notify.channels.mail.render.plain_text import SPACE, TextWriter

# The layout depends on whether a value is blank or has space at an edge, so those parts stay in the shape.
_GAP = r"(?:\s++|&[#\w]*+;?)*+"
_TEXT = re.compile(rf"(>(?<!%>){_GAP})([^<>&\s]++(?:{_GAP}[^<>&\s]++)*+)(?={_GAP}<)")
_ATTRIBUTE = re.compile(
    r'(="(?:(?<=href=")|(?<=src=")|(?<=alt=")|(?<=title=")))([^"<>&#\s][^"<>\s]*+(?: [^"<>\s]++)*+)(?<!;)(?=")'
)
_STYLE = re.compile(r"(<(?:mj-style|style|STYLE|Style)\b[^<]*+)")
_PRE = re.compile(r"<pre\b.*?(?:</pre|\Z)", re.DOTALL | re.IGNORECASE)
_IN_TEXT, _IN_ATTRIBUTE, _BETWEEN = "\x01", "\x02", "\0"
_STYLE_PLACE = "<\x03>"


class _IndentingWriter(PatternWriter):
    """This writer indents at each render, since only then are the lines of a link or a table known."""

    def indented(self, text: str, indent: Callable[[str], str]) -> str:
        filled = Pattern(text).fill
        return self._derived.add(lambda values: indent(filled(values)))


class CompiledShape:
    """`html` is None where the mail goes out as it was rendered."""

    def __init__(self, shape: str, styles: list[str], is_mjml: bool, with_text: bool) -> None:
        in_text = shape.count(_IN_TEXT)
        count = in_text + shape.count(_IN_ATTRIBUTE)
        numbers = {_IN_TEXT: itertools.count(), _IN_ATTRIBUTE: itertools.count(in_text)}
        html = re.sub(f"[{_IN_TEXT}{_IN_ATTRIBUTE}]", lambda found: placeholder(next(numbers[found[0]])), shape)
        stylesheets = iter(styles)
        html = re.sub(_STYLE_PLACE, lambda _: next(stylesheets), html)
        html, inlined = _built(html, is_mjml, bool(styles))
        self.html = Pattern(html) if is_mjml or styles else None

        # A <pre> takes a second copy of the values, with their spaces as they are.
        inlined, self._keeps_spaces = _PRE.subn(
            lambda pre: PLACEHOLDER.sub(lambda found: placeholder(int(found[1]) + count), pre[0]), inlined
        )
        derived = Derived(count * (2 if self._keeps_spaces else 1))
        self._text = Pattern(_IndentingWriter(derived, lambda address: address).write(inlined) if with_text else "")
        self._steps = derived.steps
        self.size = len(shape) + 2 * len(html) + 50 * derived.start + 200 * len(derived.steps)

    def text(self, escaped: list[str]) -> str:
        written = text = unescape(_BETWEEN.join(escaped))
        if "  " in text or "\n" in text or "\t" in text:
            text = SPACE.sub(" ", text)
        if self._keeps_spaces:
            text += _BETWEEN + written
        values = text.split(_BETWEEN) if escaped else []
        for step in self._steps:
            values.append(step(values))
        return self._text.fill(values)


def finish(
    source: str, cache: CompiledCache[CompiledShape], *, is_mjml: bool = False, with_text: bool = True
) -> tuple[str, str]:
    """Return the HTML and the text of a rendered template, which has been cleaned."""
    parts = _STYLE.split(source)
    styles = parts[1::2]
    if not (styles or is_mjml or with_text):
        return source, ""
    shape, words = _taken_out(_TEXT, _STYLE_PLACE.join(parts[::2]), _IN_TEXT)
    shape, attributes = _taken_out(_ATTRIBUTE, shape, _IN_ATTRIBUTE)
    key = (shape, is_mjml, with_text, *styles)
    compiled = cache.get(key)
    if compiled is None:
        if MARK in unescape(shape + "".join(styles)).lower():  # it would be taken for a placeholder
            html, inlined = _built(source, is_mjml, bool(styles))
            return html, TextWriter().write(inlined)
        compiled = CompiledShape(shape, styles, is_mjml, with_text)
        cache.put(key, compiled)
    if is_mjml and words:  # MJML copies the title into an attribute
        words = _BETWEEN.join(words).replace('"', "&quot;").split(_BETWEEN)
    values = words + attributes
    return compiled.html.fill(values) if compiled.html else source, compiled.text(values) if with_text else ""


def _built(source: str, is_mjml: bool, has_styles: bool) -> tuple[str, str]:
    """Return the HTML to send, and the HTML with every rule inlined, which shows what the text must leave out."""
    html = mjml.to_html(source) if is_mjml else source
    inlined = inline_css(html, keep_unused=True) if has_styles else html
    # MJML's own inlining takes only the rules that it is told to.
    return html if is_mjml else inlined, inlined


def _taken_out(pattern: re.Pattern[str], html: str, mark: str) -> tuple[str, list[str]]:
    parts = pattern.split(html)
    values = parts[2::3]
    parts[2::3] = [mark] * len(values)
    return "".join(parts), values
