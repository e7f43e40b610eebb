"""This module makes a mail's text part from its HTML."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from html.parser import HTMLParser
from unicodedata import category, east_asian_width

_MAX_WIDTH = 76
_GAP = "  "


def lay_out_table(cells: Sequence[str], right_aligned: Sequence[bool], headed: bool) -> str:
    """Lay `cells` out in columns, row after row, or as labelled lines where columns would be wrapped out of shape."""
    count = len(right_aligned)
    everything = "".join(cells)
    if "\n" in everything or "\t" in everything:
        cells = [" ".join(cell.split()) for cell in cells]
    is_even = everything.isascii() or set(map(_columns, set(everything))) == {1}
    lengths = list(map(len if is_even else _width, cells))
    widths = [max(lengths[column::count]) for column in range(count)]
    if sum(widths) + len(_GAP) * (count - 1) > _MAX_WIDTH:
        return _as_records(cells, count, headed)

    signed = [width if right else -width for width, right in zip(widths, right_aligned, strict=True)]
    rows = len(cells) // count
    if not is_even:
        # The % operator pads by characters, which are not all one column wide.
        spaces = [" " * (width - length) for width, length in zip(widths * rows, lengths, strict=True)]
        cells = [
            space + cell if width > 0 else cell + space
            for cell, space, width in zip(cells, spaces, signed * rows, strict=True)
        ]
        signed = [0] * count
    row = _GAP.join([f"%{width}s" for width in signed])
    lines = ("\n".join([row] * rows) % tuple(cells)).split("\n")
    if headed:
        lines.insert(1, _GAP.join(["-" * width for width in widths]))
    return "\n".join(map(str.rstrip, lines))


def _as_records(cells: Sequence[str], count: int, headed: bool) -> str:
    rows = [cells[start : start + count] for start in range(0, len(cells), count)]
    if not headed or len(rows) == 1:
        return "\n".join((": " if count == 2 else " | ").join(filter(None, row)) for row in rows)
    return "\n\n".join(
        "\n".join(f"{header}: {cell}" if header else cell for header, cell in zip(rows[0], row, strict=True) if cell)
        for row in rows[1:]
    )


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_columns, text))


@lru_cache(maxsize=8192)
def _columns(char: str) -> int:
    return 0 if category(char) in ("Mn", "Me", "Cf") else 1 + (east_asian_width(char) in "WF")


_MAX_DEPTH = 100
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_UNSEEN = {"head", "title", "style", "script", "template"}
_BLOCKS = {
    *("p", "div", "center", "section", "article", "header", "footer", "main", "aside", "nav", "address", "figure"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li", "dl", "dt", "dd", "blockquote", "pre", "hr"),
    *("html", "body", "table", "caption", "thead", "tbody", "tfoot", "tr"),
}
_ENDS_OPEN: dict[str, tuple[str, ...]] = dict.fromkeys(_BLOCKS, ("p", "head"))
_ENDS_OPEN |= {"li": ("p", "li"), "td": ("p", "td", "th"), "th": ("p", "td", "th"), "tr": ("p", "td", "th", "tr")}
SPACE = re.compile(r"[ \t\r\n\f]+")
# `mso-hide` and `font-size: 0` are no sign: buttons and columns that readers see have them.
_HIDDEN = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?![.\d]*[1-9]))"
    r"|^(?=.*overflow(?:-y)?\s*:\s*hidden).*(?<![\w-])(?:max-)?(?:height|width)\s*:\s*0(?![.\d]*[1-9])",
    re.IGNORECASE | re.DOTALL,
)
_hides = lru_cache(maxsize=256)(_HIDDEN.search)  # a design repeats its long styles in every row
_BLANK = re.compile(r"[\s\xad\u034f\u200b-\u200d\u2060\ufeff]*")
_COLUMN = re.compile(r"display\s*:\s*(?:inline-block|table-cell)", re.IGNORECASE)
_RIGHT = re.compile(r"\b(right|end)\b")


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["_Element | str"] = field(default_factory=list)
    is_seen: bool = True

    def find(self, *tags: str) -> Iterator["_Element"]:
        for child in self.children:
            if isinstance(child, _Element):
                yield from [child] if child.tag in tags else child.find(*tags)

    def without(self, *tags: str) -> "_Element":
        kept = [child for child in self.children if isinstance(child, str) or child.tag not in tags]
        return replace(self, children=[child if isinstance(child, str) else child.without(*tags) for child in kept])


class _Tree(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.root = _Element("html")
        self._open = [self.root]
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        while self._open[-1].tag in _ENDS_OPEN.get(tag, ()):
            self._open.pop()
        # Tags left open in a loop nest without end. As in a browser, those past a depth follow each other.
        if len(self._open) > _MAX_DEPTH and self._open[-1].is_seen and tag not in VOID:
            self._open.pop()
        element = _Element(tag, {name: value or "" for name, value in attrs})
        is_hidden = "hidden" in element.attributes or _hides(element.attributes.get("style", ""))
        element.is_seen = tag not in _UNSEEN and not is_hidden
        if element.is_seen:
            self._open[-1].children.append(element)
        if tag not in VOID:
            self._open.append(element)

    def handle_endtag(self, tag: str) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag == tag:
                del self._open[depth:]
                return

    def handle_data(self, data: str) -> None:
        self._open[-1].children.append(data)


def caption(label: str, address: str, is_button: bool) -> str:
    """Return a link as text: its label and its address, or just one where they say the same."""
    if not label or label.strip().replace(" ", "%20") == address:
        return address
    if address in (f"mailto:{label}", f"tel:{label}") or (label[:4] == "www." and address == f"http://{label}"):
        return label
    return f"{label}: {address}" if is_button else f"{label} ({address})"


class TextWriter:
    """This writer turns HTML into readable text. A compiled mail overrides the steps that need values."""

    def write(self, html: str) -> str:
        return "\n\n".join(self._paragraphs(_Tree(html).root))

    def link(self, label: str, address: str, is_button: bool) -> str:
        return caption(label, address, is_button)

    def table(self, cells: Sequence[str], right_aligned: Sequence[bool], headed: bool) -> str:
        return lay_out_table(cells, right_aligned, headed)

    def indented(self, text: str, indent: Callable[[str], str]) -> str:
        return indent(text)

    def _paragraphs(self, parent: _Element) -> list[str]:
        if cells := _side_by_side(parent):
            return self._row(cells)
        paragraphs: list[str] = []
        run: list[str] = []

        def end_run() -> None:
            if (text := "".join(run)).strip():
                paragraphs.append(_tidied(text))
            run.clear()

        for child in parent.children:
            if isinstance(child, str):
                run.append(SPACE.sub(" ", child))
            elif child.tag in _BLOCKS or (child.tag != "a" and any(child.find(*_BLOCKS))):
                end_run()
                paragraphs += self._block(child)
            else:
                run.append(self._inline(child))
        end_run()
        return [paragraph for paragraph in paragraphs if not _BLANK.fullmatch(paragraph)]

    def _row(self, cells: list[_Element]) -> list[str]:
        """Put cells on one line. One may have a few more lines, which go below; longer columns follow each other."""
        columns = [paragraphs for cell in cells if (paragraphs := self._paragraphs(cell))]
        lines = ["\n".join(paragraphs).split("\n") for paragraphs in columns]
        tall = [len(column) for column in lines if len(column) > 1]
        is_article = tall and any(any(cell.find("h1", "h2", "ul", "ol", "pre", "th")) for cell in cells)
        if len(columns) < 2 or len(tall) > 1 or sum(tall) > 3 or is_article:
            return [paragraph for paragraphs in columns for paragraph in paragraphs]
        return ["\n".join([_GAP.join(column[0] for column in lines), *(rest for each in lines for rest in each[1:])])]

    def _inline(self, element: _Element) -> str:
        if element.tag == "br":
            return "\n"
        if element.tag == "img":
            alt = element.attributes.get("alt")
            return f"[{alt}]" if alt and alt.strip() else ""
        inner = "".join(
            SPACE.sub(" ", child) if isinstance(child, str) else self._inline(child) for child in element.children
        )
        address = element.attributes.get("href", "").strip()
        if element.tag == "a" and address and not address.startswith("#"):
            # A bare address is shown once, also when a value in it is encoded.
            label = "" if inner == address else _tidied(inner.strip())
            link = self.link(label, address, "button" in element.attributes.get("class", "").split())
            return " " * inner.startswith(" ") + link + " " * inner.endswith(" ")
        if element.tag in ("del", "s", "strike") and inner.strip():
            # Without the marks, an old price would read as the price.
            return f"~~{inner}~~"
        return f" {inner} " if element.tag in _BLOCKS or element.tag in ("td", "th") else inner

    def _block(self, element: _Element) -> list[str]:
        match element.tag:
            case "hr":
                return ["-" * 20]
            case "pre":
                return [self._preformatted(element).strip("\n")]
            case "blockquote":
                return [self.indented("\n\n".join(self._paragraphs(element)), _quoted)]
            case "ul" | "ol":
                return [*self._paragraphs(element.without("li")), self._list(element)]
            case "table" if _holds_data(element):
                return [*self._paragraphs(element.without("td", "th")), self._table(element)]
        return self._paragraphs(element)

    def _preformatted(self, node: _Element | str) -> str:
        if isinstance(node, str):
            return node
        return self._inline(node) if node.tag in ("a", "br", "img") else "".join(map(self._preformatted, node.children))

    def _list(self, element: _Element) -> str:
        number = _number(element, "start", 1)
        items = []
        between = "\n"
        for item in element.find("li"):
            number = _number(item, "value", number)
            bullet = f"{number}. " if element.tag == "ol" else "- "
            number += 1
            blocks = [child.tag for child in item.children if isinstance(child, _Element) and child.tag in _BLOCKS]
            gap = "\n"
            if "p" in blocks and sum(tag not in ("ul", "ol") for tag in blocks) > 1:
                gap = between = "\n\n"
            items.append(self.indented(gap.join(self._paragraphs(item)), partial(_bulleted, bullet)))
        return between.join(items)

    def _table(self, element: _Element) -> str:
        rows: list[list[_Element]] = []
        for row in element.find("tr"):
            rows.append([])
            for cell in row.find("td", "th"):
                span = cell.attributes.get("colspan", "")
                rows[-1] += [cell, *[_Element(cell.tag)] * (min(int(span), 50) - 1 if span.isdecimal() else 0)]
        count = max(map(len, rows))
        rows = [row + [_Element("td")] * (count - len(row)) for row in rows]
        right_aligned = [
            bool(
                _RIGHT.search(cell.attributes.get("align", ""))
                or "text-align: right" in cell.attributes.get("style", "")
            )
            for cell in rows[0]
        ]
        cells = [" ".join(self._paragraphs(cell)) for row in rows for cell in row]
        headed = all(cell.tag == "th" for cell in rows[0])
        if headed and len(rows) > 1 and not any(cells[:count]):
            # Markdown has no table without a header, so people leave it empty.
            return self.table(cells[count:], right_aligned, False)
        return self.table(cells, right_aligned, headed)


def _number(element: _Element, attribute: str, default: int) -> int:
    text = element.attributes.get(attribute, "")
    return int(text) if text.isdecimal() else default


def _side_by_side(parent: _Element) -> list[_Element]:
    """Return the cells of a layout table's row, or the columns that stand in for them, if it holds nothing else."""
    children = [child for child in parent.children if not isinstance(child, str) or child.strip()]
    cells = [
        child
        for child in children
        if isinstance(child, _Element)
        and (child.tag in ("td", "th") or (child.tag == "div" and _COLUMN.search(child.attributes.get("style", ""))))
    ]
    return cells if len(cells) == len(children) else []


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))


def _bulleted(bullet: str, text: str) -> str:
    return bullet + re.sub(r"\n(?!\n)", "\n" + " " * len(bullet), text) if text else bullet.rstrip()


def _tidied(text: str) -> str:
    return "\n".join(line.strip(" \xa0") for line in re.sub(" +", " ", text).split("\n")).strip("\n")


def _holds_data(table: _Element) -> bool:
    """Return whether a table is more than a means of layout."""
    cells = [cell for row in table.find("tr") for cell in row.find("td", "th")]
    if not cells or any(table.find("table")) or table.attributes.get("role") in ("presentation", "none"):
        return False
    return any(cell.tag == "th" for cell in cells) or table.attributes.get("role") == "table"
