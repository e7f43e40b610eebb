"""This module gives each line of a themed mail the direction of its text.

Outlook ignores `dir="auto"` and `text-align: start`, so the direction and the side are written out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import unescape

from notify.channels.mail.render.links import ATTRIBUTE, TAG

LTR, RTL = "ltr", "rtl"
_SIDES = {LTR: "left", RTL: "right"}

# These are the blocks that Unicode sets aside for right-to-left scripts.
_RTL = r"\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
RTL_LETTER = re.compile(f"[{_RTL}]")
_LTR_LETTER = re.compile(rf"[^{_RTL}\W\d_]")
_NEUTRAL = r"\n -@\[-`{-~\xa0-\xa9\xab\xbb\u2000-\u206f"
_ONLY_RTL = re.compile(rf"[{_NEUTRAL}]*+[{_RTL}][{_RTL}{_NEUTRAL}]*+")
_WORD = re.compile(rf"\S*?(?:://|\w@\w)\S*|[^\w\s]*([{_RTL}])\S*|[^\w\s]*({_LTR_LETTER.pattern})\S*|\S+")

_LINES = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "li", "dt", "dd", "div", "blockquote", "summary", "caption"}
_LISTS = {"ul", "ol"}
_CELLS = {"td", "th"}
_TURNED = _LINES | _LISTS | _CELLS
_BLOCKS = _TURNED | {"table", "center", "pre", "head"}
_TOKEN = re.compile(rf"<!--.*?-->|{TAG.pattern}", re.DOTALL)
_NAME = re.compile(r"<(/?)([^\s/>]+)")
_ALIGNED = re.compile(r"text-align\s*:\s*(\w+)")


def direction_of(text: str) -> str | None:
    """Return the direction of most of the words, or None without any.

    The first letter would mislead where a line starts with a name. Right-to-left text often quotes Latin names, and
    seldom the reverse, so two words in five are enough for it.
    """
    if _ONLY_RTL.fullmatch(text):
        return RTL
    if text.isascii() or not RTL_LETTER.search(text):
        return LTR if _LTR_LETTER.search(text) else None
    words = _WORD.findall(text[:1000])
    rtl, ltr = (len(words) - letters.count("") for letters in zip(*words, strict=True)) if words else (0, 0)
    return RTL if 3 * rtl >= 2 * ltr and (rtl or not _LTR_LETTER.search(text)) else LTR


@dataclass
class Line:
    """A line is a block of HTML with text of its own. `start` and `end` are those of its opening tag."""

    tag: str
    start: int
    end: int
    parent: "Line | None"
    attributes: dict[str, str]
    texts: list[str] = field(default_factory=list)
    written: str | None = None
    """The template's own words have this direction. They decide, whatever names are filled in between them."""
    values: Sequence[int] = ()
    parts: list["Line"] = field(default_factory=list)
    """A list has its items here, and an item its paragraphs."""

    def direction(self, of_values: dict[int, str | None]) -> str | None:
        own = self.written or next(filter(None, map(of_values.get, self.values)), None)
        return own or _most(self.parts, of_values)

    def inherited(self, name: str) -> str | None:
        return self.attributes.get(name) or (self.parent.inherited(name) if self.parent else None)


def lines_of(html: str, placeholder: re.Pattern[str]) -> list[Line]:
    """Return the lines of `html`, whose blocks are all closed. A list counts as one too."""
    lines: list[Line] = []
    current: Line | None = None
    position = 0
    for found in _TOKEN.finditer(html):
        if current:
            current.texts.append(html[position : found.start()])
        position = found.end()
        closes, name = tag.groups() if (tag := _NAME.match(found[0])) else ("", "")
        if name in _BLOCKS and closes:
            current = current and current.parent
        elif name in _BLOCKS:
            attributes = {key: "".join(spellings) for key, *spellings in ATTRIBUTE.findall(found[0])}
            sides = _ALIGNED.findall(attributes.get("style", ""))
            # On a table or a cell around others, `align` places blocks, and the text's own style overrides it.
            attributes["side"] = sides[-1] if sides else "center" if name == "center" else attributes.get("align", "")
            lines.append(current := Line(name, found.start(), found.end(), current, attributes))
    for line in lines:
        parts = placeholder.split("".join(line.texts))
        line.written = direction_of(unescape(" ".join(parts[::2])))
        line.values = () if line.written else [int(index) for index in parts[1::2]]
        line.texts = []
        if line.parent and line.parent.tag in (*_LISTS, "li"):
            line.parent.parts.append(line)
    return [line for line in lines if (line.written or line.values or line.parts) and line.tag in _TURNED]


def direction_of_mail(lines: list[Line], of_values: dict[int, str | None]) -> str | None:
    """Return the direction of most lines. Tables count only when they are alone."""
    prose = [line for line in lines if line.tag in _LINES and (line.written or line.values)]
    return _most(prose, of_values) or _most(lines, of_values)


def _most(lines: list[Line], of_values: dict[int, str | None]) -> str | None:
    """Return the most common direction, or the first line's when they are even."""
    found = [direction for line in lines if (direction := line.direction(of_values))]
    return max(dict.fromkeys(found), key=found.count, default=None)


def with_directions(html: str, lines: list[Line], of_values: dict[int, str | None], frame: str) -> str:
    """Return `html` with `dir` on each line that runs against what is around it. A cell keeps its column's side."""
    pieces: list[str] = []
    position = 0
    turned: dict[int, str] = {}
    for line in lines:
        around, outer = None, line.parent
        while outer and not around:
            around, outer = turned.get(outer.start) or outer.attributes.get("dir"), outer.parent
        direction = line.direction(of_values)
        is_authors = "dir" in line.attributes or (around not in (None, frame) and not _is_inside(line, turned))
        if direction is None or direction == (around or frame) or is_authors:
            continue
        turned[line.start] = direction
        tag = html[line.start : line.end - 1]
        if line.tag not in _CELLS and not line.attributes["side"] and line.inherited("side") in (None, _SIDES[frame]):
            side = f"text-align: {_SIDES[direction]};"
            tag = tag.replace(' style="', f' style="{side}', 1) if ' style="' in tag else f'{tag} style="{side}"'
        pieces += html[position : line.start], f'{tag} dir="{direction}">'
        position = line.end
    return "".join(pieces) + html[position:]


def _is_inside(line: Line, turned: dict[int, str]) -> bool:
    return line.parent is not None and (line.parent.start in turned or _is_inside(line.parent, turned))
