"""This module finds the blocks of GitHub's Markdown, which no extension of the `markdown` package does.

That package splits at blank lines and nests by four spaces. GitHub goes line by line, and nests by where an item's text
starts. One rule is left out: templates are indented for their own sake, so indenting never makes code.
"""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from markdown import Markdown
from markdown.blockprocessors import BlockProcessor, ParagraphProcessor, ReferenceProcessor
from markdown.treeprocessors import Treeprocessor
from markdown.util import AtomicString, code_escape

from notify.channels.mail.render.compiled import MARK
from notify.channels.mail.render.fragments import COUNTER
from notify.errors import RenderError

MAX_DEPTH = 32
MAX_CELLS = 50_000

_QUOTE = re.compile(r" *> ?")
_ITEM = re.compile(rf" *(?:[-*+]|(?P<counter>{COUNTER})?(?P<number>[0-9]{{1,9}})[.)])(?= |$)")
_TASK = re.compile(r"\[([ xX])\] +(?=\S)")
_HEADING = re.compile(r"(#{1,6})(?: +|$)")
_UNDERLINE = re.compile(r"=+|-+")
_RULE = re.compile(r"([-*_])(?: *+\1){2,}+")
_FENCE = re.compile(r"(`{3,}+(?!.*`)|~{3,}+) *(\S*)")
_HTML = re.compile(r"(?i)<(?:(?P<comment>!--)|(?:(?P<verbatim>pre|script|style|textarea)|/?(?P<tag>\w+))(?=[ />]|$))")
_COMPONENT = re.compile(rf"({MARK}b\d+x|{MARK}i\d+x(?= *$)) *")
_DELIMITER = re.compile(r"(:?)-+(:?)")
_ALIGNMENTS = {(":", ""): "left", ("", ":"): "right", (":", ":"): "center"}
_PIPE = re.compile(r"(?<!\\)\|")
_PIPE_OR_CODE = re.compile(r"`[^`]*`|(?<!\\)(\|)")
_UNWRAPPED = "unwrapped"


def add_blocks(parser: Markdown) -> None:
    parser.preprocessors.deregister("html_block")
    parser.parser.blockprocessors = type(parser.parser.blockprocessors)()
    parser.parser.blockprocessors.register(_Document(parser.parser), "document", 30)
    parser.parser.blockprocessors.register(_Reference(parser.parser), "reference", 20)
    parser.parser.blockprocessors.register(ParagraphProcessor(parser.parser), "paragraph", 10)
    parser.treeprocessors.register(_Unwrap(parser), _UNWRAPPED, 15)


class _Document(BlockProcessor):
    """This processor takes the whole document, and hands only its paragraphs on to the others."""

    def test(self, parent: Element, block: str) -> bool:
        return not self.parser.state

    def run(self, parent: Element, blocks: list[str]) -> None:
        self.parser.state.set("document")
        _Reader(self.parser.md, parent).read("\n\n".join(blocks).rstrip("\n").split("\n"))
        self.parser.state.reset()
        blocks.clear()


class _Reference(ReferenceProcessor):
    # Nothing can refer to a label that holds a value, so that line is text. So is a footnote.
    RE = re.compile(rf"^(?!\[(?:\^|[^\[\]]*{MARK})){ReferenceProcessor.RE.pattern}", re.MULTILINE)


class _Unwrap(Treeprocessor):
    """This step drops the <p> around raw HTML and around the text of a tight list's items."""

    def run(self, root: Element) -> None:
        for parent in root.iter():
            for child in parent:
                if child.attrib.pop(_UNWRAPPED, None):
                    child.tag = None  # type: ignore[assignment]
                    child.tail = None if child is parent[-1] else "\n"


@dataclass
class _List:
    element: Element
    marker: str
    next_number: int
    is_loose: bool = False


@dataclass
class _Container:
    """A container is the document, a quote, or an item of `list` whose text starts at `indent`."""

    element: Element
    list: _List | None = None
    indent: int = 0


@dataclass
class _Verbatim:
    """This is a fence, or raw HTML. It lasts until a line matches `end`."""

    end: re.Pattern[str]
    lines: list[str]
    code: Element | None = None
    indent: int = 0


class _Reader:
    def __init__(self, parser: Markdown, root: Element) -> None:
        self._parser = parser
        self._open = [_Container(root)]
        self._lists: dict[Element, _List] = {}
        # At most one of these three is being read.
        self._paragraph: list[str] = []
        self._verbatim: _Verbatim | None = None
        self._table: tuple[Element, list[str | None]] | None = None
        self._cell_count = 0
        self._blank_from: int | None = None
        """After a blank line, the depth from which it was blank. Further out it had a quote's mark."""

    def read(self, lines: list[str]) -> None:
        for line in lines:
            self._read_line(line)
        self._close(1)
        for found in self._lists.values():
            if not found.is_loose:
                for paragraph in found.element.iterfind("li/p"):
                    paragraph.set(_UNWRAPPED, "yes")

    def _read_line(self, line: str) -> None:
        depth, line = self._continue_containers(line)
        if self._verbatim and depth == len(self._open) and self._continue_verbatim(self._verbatim, line):
            return
        if not line.strip(" "):
            self._close(depth)
            self._blank_from = max(place for place, each in enumerate(self._open) if not each.list)
            return
        if self._underline(line.strip(" "), depth):
            return
        while (rest := self._start_container(line, depth)) is not None:
            depth, line = len(self._open), rest
        self._read_leaf(line, depth)
        self._blank_from = None

    def _continue_containers(self, line: str) -> tuple[int, str]:
        """Return how many of the open containers `line` is in, and what is left of it."""
        for depth, container in enumerate(self._open[1:], 1):
            if container.list:
                if line[: container.indent].strip(" "):
                    return depth, line
                line = line[container.indent :]
            elif quote := _QUOTE.match(line):
                line = line[quote.end() :]
            else:
                return depth, line
        return len(self._open), line

    def _start_container(self, line: str, depth: int) -> str | None:
        """Open the quote or item that `line` starts, and return the rest of the line."""
        if quote := _QUOTE.match(line):
            self._enter(_Container(SubElement(self._parent(depth), "blockquote")))
            return line[quote.end() :]
        item = _ITEM.match(line)
        if not item or _RULE.fullmatch(line.strip(" ")):
            return None
        rest = line[item.end() :]
        text = rest.lstrip(" ")
        number = int(item["number"] or 1)
        # A wrapped sentence may have "2024." at the start of a line.
        if self._paragraph and depth == len(self._open) and not (text and (number == 1 or item["counter"])):
            return None
        found = self._list(item, number, depth)
        element = SubElement(found.element, "li")
        if item["counter"] and number != found.next_number:
            element.set("value", str(number))
            found.next_number = number
        found.next_number += 1
        gap = len(rest) - len(text)
        # A counter counts as one digit, so that what is nested under item 9 is still nested under item 10.
        width = item.start("counter") + 2 if item["counter"] else item.end()
        self._enter(_Container(element, found, width + (gap if text and gap <= 4 else 1)))
        if task := _TASK.match(text):
            return f"{'☐' if task[1] == ' ' else '☑'} {text[task.end() :]}"
        return text if gap <= 4 else rest[1:]

    def _list(self, item: re.Match[str], number: int, depth: int) -> _List:
        """Return the list that `item` continues or starts."""
        self._close(depth)
        siblings, marker = self._open[-1].element, item[0][-1]
        if len(siblings) and (found := self._lists.get(siblings[-1])) and found.marker == marker:
            found.is_loose |= self._follows_blank(depth)
            return found
        element = SubElement(self._parent(depth), "ol" if item["number"] else "ul")
        if number != 1:
            element.set("start", str(number))
        found = self._lists[element] = _List(element, marker, number)
        return found

    def _enter(self, container: _Container) -> None:
        if len(self._open) > MAX_DEPTH:
            raise RenderError(f"A mail's lists and quotes may be nested {MAX_DEPTH} deep. Indent them less.")
        self._open.append(container)
        self._blank_from = None

    def _read_leaf(self, line: str, depth: int) -> None:
        while component := _COMPONENT.match(line, _indent(line)):
            SubElement(self._parent(depth), "p").text = AtomicString(component[1])
            line = line[component.end() :]
        text = line.strip(" ")
        if not text:
            return
        if heading := _HEADING.match(text):
            title = text[heading.end() :]
            if (unclosed := title.rstrip("#"))[-1:] in ("", " "):
                title = unclosed.rstrip(" ")
            SubElement(self._parent(depth), f"h{len(heading[1])}").text = title
        elif _RULE.fullmatch(text):
            SubElement(self._parent(depth), "hr")
        elif fence := _FENCE.match(text):
            code = SubElement(SubElement(self._parent(depth), "pre"), "code")
            if fence[2]:
                code.set("class", f"language-{fence[2]}")
            end = re.compile(rf"^ {{0,{_indent(line) + 3}}}{fence[1]}+ *$")
            self._verbatim = _Verbatim(end, [], code, _indent(line))
        elif (html := _HTML.match(text)) and (not html["tag"] or self._parser.is_block_level(html["tag"])):
            self._parent(depth)
            ending = "-->" if html["comment"] else f"</{html['verbatim']}>" if html["verbatim"] else "^ *$"
            self._verbatim = _Verbatim(re.compile(ending, re.IGNORECASE), [])
            self._continue_verbatim(self._verbatim, text)
        elif self._table and depth == len(self._open):
            table, alignments = self._table
            self._add_row(table[1] if len(table) > 1 else SubElement(table, "tbody"), "td", text, alignments)
        else:
            # Text goes on with a paragraph even without the marks of the containers that it is in.
            if not self._paragraph:
                self._parent(depth)
            self._paragraph.append(line.lstrip(" "))

    def _continue_verbatim(self, block: _Verbatim, line: str) -> bool:
        """Return whether the line is used up. The blank line that ends HTML is not."""
        ends = block.end.search(line)
        if ends and not line.strip(" "):
            return False
        if not ends or block.code is None:
            block.lines.append(line[min(block.indent, _indent(line)) :])
        if ends:
            self._close(len(self._open))
        return True

    def _underline(self, text: str, depth: int) -> bool:
        """Return whether `text` has made a heading of the paragraph above it, or a table's header of its last line."""
        if not self._paragraph or depth < len(self._open):
            return False
        if _UNDERLINE.fullmatch(text):
            title, self._paragraph = "\n".join(self._paragraph).rstrip(" "), []
            SubElement(self._open[-1].element, "h1" if text[0] == "=" else "h2").text = title
            return True
        if "|" not in text or text.strip("|:- ") or text.startswith("- "):
            return False
        delimiters = [found for cell in _cells(text) if (found := _DELIMITER.fullmatch(cell))]
        if not len(delimiters) == len(_cells(text)) == len(_cells(self._paragraph[-1], len(delimiters))):
            return False
        header = self._paragraph.pop()
        alignments = [_ALIGNMENTS.get((found[1], found[2])) for found in delimiters]
        table = SubElement(self._parent(depth), "table")
        self._add_row(SubElement(table, "thead"), "th", header, alignments)
        self._table = table, alignments
        return True

    def _add_row(self, section: Element, tag: str, text: str, alignments: list[str | None]) -> None:
        self._cell_count += len(alignments)
        if self._cell_count > MAX_CELLS:
            raise RenderError(f"A mail's tables may have {MAX_CELLS:,} cells. Attach the data as a file.")
        row = SubElement(section, "tr")
        cells = _cells(text, len(alignments)) + [""] * len(alignments)
        for cell, side in zip(cells, alignments, strict=False):
            SubElement(row, tag, {"style": f"text-align: {side};"} if side else {}).text = cell

    def _follows_blank(self, depth: int) -> bool:
        return self._blank_from is not None and self._blank_from < depth

    def _parent(self, depth: int) -> Element:
        """Return the element that takes a new block at `depth`, having closed what the block ends."""
        self._close(depth)
        container = self._open[-1]
        if container.list and len(container.element) and self._follows_blank(depth):
            container.list.is_loose = True
        return container.element

    def _close(self, depth: int) -> None:
        parent = self._open[-1].element
        if self._paragraph:
            self._parser.parser.parseBlocks(parent, ["\n".join(self._paragraph).rstrip(" ")])
        elif block := self._verbatim:
            text = "\n".join(block.lines)
            if block.end.pattern == "-->" and "-->" not in text:
                raise RenderError("A <!-- comment would hide the rest of the mail. Close it with -->.")
            if block.code is None:
                SubElement(parent, "p", {_UNWRAPPED: "yes"}).text = AtomicString(self._parser.htmlStash.store(text))
            else:
                block.code.text = AtomicString(code_escape(text))
        self._paragraph, self._verbatim, self._table = [], None, None
        del self._open[depth:]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _cells(row: str, width: int | None = None) -> list[str]:
    row = row.strip(" ").removeprefix("|")
    if not row.endswith("\\|"):
        row = row.removesuffix("|")
    cells = _PIPE.split(row)
    if width and len(cells) > width:
        # GitHub would cut code at its "|", and lose the last cell.
        cells = _PIPE_OR_CODE.sub(lambda found: "\n" if found[1] else found[0], row).split("\n")
    return [cell.strip(" ").replace("\\|", "|") for cell in cells]
