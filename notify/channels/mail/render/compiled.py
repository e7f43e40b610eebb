"""A compiled mail is a shape of mail rendered once, with places where each mail's values are filled in."""

import copy
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from html import escape, unescape
from operator import itemgetter
from typing import Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import quote

from notify.channels.mail.render import direction, links
from notify.channels.mail.render.direction import LTR, RTL, RTL_LETTER, direction_of
from notify.channels.mail.render.fragments import CONTROL
from notify.channels.mail.render.links import ADDRESS_ATTRIBUTES, ATTRIBUTE, IMAGE_ATTRIBUTES
from notify.channels.mail.render.plain_text import TextWriter, caption, lay_out_table
from notify.errors import RenderError

# Lower-case letters and digits mean nothing to Markdown, HTML or CSS, so all three pass them through.
MARK = f"zq{secrets.token_hex(5)}"
PLACEHOLDER = re.compile(rf"{MARK}v(\d+)x")

Derivation = Callable[[list[str]], str]


def placeholder(index: int) -> str:
    return f"{MARK}v{index}x"


def picker(indices: Sequence[int]) -> Callable[[list[str]], Sequence[str]]:
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Pattern:
    """A pattern is text with placeholders, ready to be filled from a list."""

    __slots__ = ("_parts", "_pick")

    def __init__(self, text: str) -> None:
        self._parts = PLACEHOLDER.split(text)
        if any(MARK in literal.lower() for literal in self._parts[::2]):
            raise RenderError(
                "A value's placeholder was altered. A theme file must not filter the content it is given."
            )
        self._pick = picker([int(index) for index in self._parts[1::2]])

    def fill(self, values: list[str]) -> str:
        parts = self._parts.copy()
        parts[1::2] = self._pick(values)
        return "".join(parts)

    def __str__(self) -> str:
        return "".join(placeholder(int(part)) if place % 2 else part for place, part in enumerate(self._parts))


def filler(text: str) -> Derivation:
    """Return what fills `text`. Most addresses and labels are one value, which needs no joining."""
    return itemgetter(int(lone[1])) if (lone := PLACEHOLDER.fullmatch(text)) else Pattern(text).fill


class Derived:
    """Derived values, such as a checked link, are worked out on each render. They are numbered on from `start`."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.steps: list[Derivation] = []

    def add(self, step: Derivation) -> str:
        self.steps.append(step)
        return placeholder(self.start + len(self.steps) - 1)


TAG = links.TAG
_PRE = re.compile(r"<pre\b.*?</pre\s*>", re.DOTALL | re.IGNORECASE)
_TAG_OR_VALUE = re.compile(f"{TAG.pattern}|{PLACEHOLDER.pattern}")
_CODE = re.compile(r"<(script|style)\b.*?</\1\s*>", re.DOTALL | re.IGNORECASE)
_TEXT_ATTRIBUTE = re.compile(
    r"alt|title|class|id|name|lang|dir|width|height|v?align|(col|row)span|(bg)?color|start|datetime|(aria|data)-[\w-]+"
)
_CSS_WORDS = re.compile(r"(?:[\w#%., -]|(?<=rgb)\(|(?<=rgba)\(|(?<=hsl)\(|\))*")
_ENDS_IN_PARAMETER = re.compile(r"\?(.*&)?[^&=]*=[^&]*$")


class UrlEncoded(str):
    """This is the result of a template's `urlencode`, which must not be encoded again."""


class Places:
    """This swaps each placeholder inside a tag for one whose value is checked and escaped for that place."""

    def __init__(self, derived: Derived, link_schemes: Collection[str], checked: Collection[str] = ()) -> None:
        """The `checked` placeholders are web addresses, which need only the escaping that every value gets."""
        self._derived = derived
        self._checked = checked
        self._schemes = link_schemes
        self._targets: dict[tuple[str, bool], str] = {}
        self._escaped: dict[str, str] = {}

    def secure(self, html: str) -> str:
        if any(MARK in code[0] for code in _CODE.finditer(html)):
            raise RenderError("A value cannot go inside <script> or <style>.")
        html = TAG.sub(self._secure_tag, html)
        return _PRE.sub(lambda pre: _TAG_OR_VALUE.sub(self._preformatted, pre[0]), html)

    def _preformatted(self, found: re.Match[str]) -> str:
        """Keep a value's line breaks as they are, where a `<br>` would double them."""
        if found[1] is None:
            return found[0]
        index = int(found[1])
        return self._derived.add(lambda values: escape(values[index]))

    def target(self, address: str, *, image: bool = False, tag: re.Match[str] | None = None) -> str:
        """Return what stands for a link's checked address, not yet escaped. An error names `tag`."""
        if MARK not in address and not links.RUNS_CODE.match(address):
            return address
        if image and MARK not in address and address.startswith("data:image/"):
            return address
        if (address, image) not in self._targets:
            fill, schemes = filler(self._encode_parameters(address)), self._schemes
            # The author's own scheme or merge tag stands, whatever value follows it.
            start = links.HARMLESS_START.match(address)
            own = start[0].lower() if start and MARK not in start[0] else ""
            if own.endswith(":"):
                schemes, own = [*schemes, own[:-1]], ""
            source = (tag[0], links.label_after(tag.string, tag.end())) if tag else ("<a>", "")

            def check(values: list[str]) -> str:
                filled = fill(values)
                if own or (filled.startswith("https://") and filled.isprintable() and " " not in filled):
                    return filled
                try:
                    return links.checked_address(filled, schemes, image=image)
                except RenderError as error:
                    element, label = (PLACEHOLDER.sub(lambda at: escape(values[int(at[1])]), each) for each in source)
                    raise links.named(error, element, label, filled) from None

            self._targets[address, image] = self._derived.add(check)
        return self._targets[address, image]

    def _encode_parameters(self, address: str) -> str:
        def encode(found: re.Match[str]) -> str:
            if not _ENDS_IN_PARAMETER.search(address[: found.start()]):
                return found[0]
            index = int(found[1])
            return self._derived.add(lambda values: _parameter(values[index]))

        return PLACEHOLDER.sub(encode, address)

    def _secure_tag(self, tag: re.Match[str]) -> str:
        if MARK in tag[0] and MARK in ATTRIBUTE.sub(lambda found: found[1] + (found[4] or ""), tag[0]):
            raise RenderError("A value cannot be the name of an HTML tag or attribute, nor go outside its quotes.")
        return ATTRIBUTE.sub(lambda found: self._secure_attribute(found, tag), tag[0])

    def _secure_attribute(self, found: re.Match[str], tag: re.Match[str]) -> str:
        name, text = found[1].lower(), unescape(found[2] or found[3] or found[4] or "")
        is_address = name in ADDRESS_ATTRIBUTES
        if is_address and text in self._checked:
            return f'{name}="{text}"'
        if is_address:
            text = self.target(text, image=name in IMAGE_ATTRIBUTES, tag=tag)
        if MARK not in text:
            return found[0]
        if name == "style":
            text = PLACEHOLDER.sub(self._css_value, text)
        elif not is_address and not _TEXT_ATTRIBUTE.fullmatch(name):
            raise RenderError(f"A value cannot go in the HTML attribute {name!r}.")
        if text not in self._escaped:
            fill = filler(text)
            self._escaped[text] = self._derived.add(lambda values: escape(fill(values)))
        return f'{name}="{self._escaped[text]}"'

    def _css_value(self, found: re.Match[str]) -> str:
        index = int(found[1])
        return self._derived.add(lambda values: _css(values[index]))


def _parameter(value: str) -> str:
    return value if type(value) is UrlEncoded else quote(value, safe="")


def _css(value: str) -> str:
    if not _CSS_WORDS.fullmatch(value):
        raise RenderError("A value in a style attribute must be a colour, a size or a keyword.")
    return value


_SURROGATE = re.compile("[\ud800-\udfff]")
_BETWEEN = "\0"
_LINE_BREAKS = bytes.maketrans(b"\r\v\f", b"\n\n\n")
_DROPPED = bytes(code for code in range(128) if CONTROL.match(chr(_LINE_BREAKS[code])))


class CompiledMail:
    """A compiled mail serves every mail of one shape. `text_frame` has `TEXT_BODY` where the text goes."""

    TEXT_BODY = f"{MARK}bodyx"

    def __init__(
        self,
        *,
        html: str,
        bare_html: str,
        text_frame: str,
        value_count: int,
        required: set[int],
        link_schemes: Collection[str],
        colors: Mapping[str, str] | None = None,
        addresses: Collection[str] = (),
    ) -> None:
        """`colors` gives the placeholder of each CSS variable. Those and `addresses` are checked, and need no step."""
        if self.TEXT_BODY not in text_frame or not required <= set(map(int, PLACEHOLDER.findall(html))):
            raise RenderError(
                "Part of the mail was lost in rendering. Theme files must show all they are given, unfiltered, "
                "a table's rows may have no more cells than its header, and a link reference must be used."
            )
        derived = Derived(value_count)
        places = Places(derived, link_schemes, addresses)
        secured = places.secure(html)
        for variable, color in (colors or {}).items():
            secured = secured.replace(variable, color)
        self._html = Pattern(secured)
        self._text = Pattern(text_frame.replace(self.TEXT_BODY, PatternWriter(derived, places.target).write(bare_html)))
        self._steps = derived.steps
        self.size = len(html) + len(bare_html) + 200 * (value_count + len(derived.steps))
        self._names_embedded = "cid:" in html
        self._has_images = re.search("src=|background=", html, re.IGNORECASE) is not None
        self.directions: Directions | None = None
        """A themed mail has these, to turn its lines."""
        self.has_rtl = False
        """If not, only a mail with right-to-left values needs `directions`."""

    @property
    def html(self) -> str:
        return str(self._html)

    def may_show_embedded(self, values: list[str]) -> bool:
        """Return whether the HTML needs a search for `cid:` images. The values are far shorter than it."""
        return self._names_embedded or (self._has_images and "cid:" in "".join(values))

    def fill(self, values: list[str]) -> tuple[str, str]:
        """Return the HTML and the text. This extends `values`."""
        joined = "".join(values)
        frame, html = self, self._html
        if self.directions and (self.has_rtl or (not joined.isascii() and RTL_LETTER.search(joined))):
            frame, html = self.directions.choose(values)
        if not joined.isprintable():
            values = list(map(clean, values))
        # One pass over all the values costs far less than one over each.
        escaped = (
            _BETWEEN.join(values)
            .replace("&", "&amp;")
            .replace("<", "&lt;")
            .replace(">", "&gt;")
            .replace('"', "&quot;")
            .replace("\n", "<br>\n")
            .split(_BETWEEN)
            if values
            else []
        )
        for step in frame._steps:
            values.append(step(values))
        # The HTML picks only those derived values that were escaped as they were made.
        return html.fill(escaped + values[len(escaped) :]), frame._text.fill(values)


_Pick = Callable[[list[str]], Sequence[str]]
_Turned = tuple[CompiledMail, Pattern]


class Directions:
    """This makes a compiled mail's HTML anew for each way in which its values turn its lines, and keeps the last few.

    `frames` has the mail as the theme lays it out for `LTR` and, in a right-to-left locale, for `RTL`.
    """

    def __init__(self, frames: Mapping[str, CompiledMail], bare_html: str) -> None:
        # Copies, so that a mail that leaves the cache is freed at once and not as part of a cycle.
        self._frames = {name: copy.copy(frame) for name, frame in frames.items()}
        self._bare_html = bare_html if RTL in frames else ""
        self._prepared: tuple[_Pick, Callable[..., _Turned]] | None = None

    def choose(self, values: list[str]) -> _Turned:
        """Return the frame for these values, and its HTML with their directions."""
        pick, turned = self._prepared or self._prepare()
        return turned(*map(direction_of, pick(values)))

    def _prepare(self) -> tuple[_Pick, Callable[..., _Turned]]:
        frames = self._frames
        body = direction.lines_of(self._bare_html, PLACEHOLDER)
        htmls = {name: frame.html for name, frame in frames.items()}
        lines = {name: direction.lines_of(html, PLACEHOLDER) for name, html in htmls.items()}
        indices = sorted({index for some in (body, *lines.values()) for line in some for index in line.values})

        @lru_cache(maxsize=8)
        def turned(*directions: str | None) -> _Turned:
            of_values = dict(zip(indices, directions, strict=True))
            name = direction.direction_of_mail(body, of_values) or (RTL if RTL in frames else LTR)
            return frames[name], Pattern(direction.with_directions(htmls[name], lines[name], of_values, name))

        self._prepared = picker(indices), turned
        return self._prepared


def clean(text: str) -> str:
    """Return `text` with one kind of line break, and without what no mail can carry."""
    if text.isprintable():
        return text
    # As bytes, since a regular expression takes ten times as long over a whole mail.
    try:
        data = text.encode()
    except UnicodeEncodeError:
        data = _SURROGATE.sub("\ufffd", text).encode()
    return data.replace(b"\r\n", b"\n").translate(_LINE_BREAKS, _DROPPED).decode()


class PatternWriter(TextWriter):
    """This writer puts off until each render what depends on the values."""

    def __init__(self, derived: Derived, target: Callable[[str], str]) -> None:
        self._derived = derived
        self._target = target
        self._tables: set[str] = set()

    def link(self, label: str, address: str, is_button: bool) -> str:
        if MARK not in label + address:
            return caption(label, self._target(address), is_button)
        label_of, address_of = filler(label), filler(self._target(address))
        return self._derived.add(lambda values: caption(label_of(values), address_of(values), is_button))

    def table(self, cells: Sequence[str], right_aligned: Sequence[bool], headed: bool) -> str:
        lone_values = [found for cell in cells if (found := PLACEHOLDER.fullmatch(cell))]
        if len(lone_values) == len(cells):
            pick = picker([int(found[1]) for found in lone_values])
            return self._table_step(lambda values: lay_out_table(pick(values), right_aligned, headed))
        joined = Pattern(_BETWEEN.join(cells)).fill
        return self._table_step(lambda values: lay_out_table(joined(values).split(_BETWEEN), right_aligned, headed))

    def indented(self, text: str, indent: Callable[[str], str]) -> str:
        if self._tables.isdisjoint(found[0] for found in PLACEHOLDER.finditer(text)):
            return indent(text)
        filled = Pattern(text).fill
        return self._table_step(lambda values: indent(filled(values)))

    def _table_step(self, step: Derivation) -> str:
        """Add a step that gives a table's lines, which cannot be indented before it has run."""
        self._tables.add(block := self._derived.add(step))
        return block


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class _Sized(Protocol):
    size: int


T = TypeVar("T", bound=_Sized)


class CompiledCache(Generic[T]):
    """The cache keeps the most recently used compiled mails, bounded in number and in total size."""

    def __init__(self, max_entries: int = 512, max_size: int = 16_000_000) -> None:
        self._max_entries = max_entries
        self._max_size = max_size
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._size = self._hits = self._misses = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        try:
            self._entries.move_to_end(key)
            compiled = self._entries[key]
        except KeyError:
            self._misses += 1
            return None
        self._hits += 1
        return compiled

    def put(self, key: Hashable, compiled: T) -> None:
        # Never waits, so a lock inherited over a fork cannot hang a render.
        if compiled.size > self._max_size or not self._lock.acquire(blocking=False):
            return
        try:
            if self._entries.setdefault(key, compiled) is compiled:
                self._size += compiled.size
            while len(self._entries) > self._max_entries or self._size > self._max_size:
                self._size -= self._entries.popitem(last=False)[1].size
        finally:
            self._lock.release()

    def info(self) -> CacheInfo:
        return CacheInfo(self._hits, self._misses, self._max_entries, len(self._entries))
