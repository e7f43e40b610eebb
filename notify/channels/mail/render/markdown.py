"""This module converts a fragment's source to HTML, with placeholders where its values go."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import dedent
from typing import Protocol

import markdown
from markdown.extensions.fenced_code import FencedCodeExtension
from markdown.extensions.sane_lists import SaneListExtension
from markdown.extensions.tables import TableExtension
from markdown.preprocessors import Preprocessor

from notify.channels.mail.render.compiled import MARK, PLACEHOLDER, TAG, placeholder
from notify.channels.mail.render.fragments import CLOSE, LINK, NEXT, OPEN
from notify.channels.text import SLOT

_INNERMOST = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
_COMPONENT = re.compile(rf"<p>{MARK}b(\d+)x</p>|{MARK}[bi](\d+)x")
_LINK = re.compile(rf"{MARK}l(\d+)x")
_LESS_THAN = f"{MARK}ltx"
_ONE_PARAGRAPH = re.compile(r"<p>((?:(?!<p>).)*)</p>", re.DOTALL)
_ITEM = re.compile(r"([-*+]|\d+\.) +\S")
_TABLE_RULE = re.compile(r"(?=.*\|)[ |:]*-[ |:-]*")


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: Sequence[str]


class Components(Protocol):
    """Each component takes HTML and gives HTML."""

    def button(self, label: str, url: str, color: str) -> str: ...
    def panel(self, content: str) -> str: ...
    def table(self, table: Table) -> str: ...


class BareComponents:
    """These components have no theme. The text part is made from them."""

    def button(self, label: str, url: str, color: str) -> str:
        return f'<p><a class="button" href="{url}">{label}</a></p>'

    def panel(self, content: str) -> str:
        return f"<div>{content}</div>"

    def table(self, table: Table) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = zip(cells, table.align, strict=True)
            return "<tr>" + "".join(f'<{tag} align="{side}">{cell}</{tag}>' for cell, side in sides) + "</tr>"

        heading = row("th", table.headers) if table.headers else ""
        return f'<table role="table">{heading}{"".join(row("td", cells) for cells in table.rows)}</table>'


class _BlankLines(Preprocessor):
    """This step lets a list or table start right under a line of text, as most other Markdown does."""

    def run(self, lines: list[str]) -> list[str]:
        spaced: list[str] = []
        in_list = False
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            starts_list = not in_list and _ITEM.match(line) and not re.match(r"(?!1\.)\d", line)
            if spaced and spaced[-1].strip() and (starts_list or ("|" in line and _TABLE_RULE.fullmatch(following))):
                spaced.append("")
            if _ITEM.match(line.lstrip()):
                in_list = True
            elif line[:1].strip() and not (spaced and spaced[-1].strip()):
                in_list = False
            spaced.append(line)
        return spaced


class Conversion:
    """A conversion runs once; `html` then gives the result with one set of components or another."""

    def __init__(self, source: str) -> None:
        # One parser to a conversion: it keeps state, and threads must not share it.
        # Extensions given by name would be sought in the metadata of every installed package.
        extensions = [TableExtension(), FencedCodeExtension(), SaneListExtension()]
        self._parser = markdown.Markdown(extensions=extensions, output_format="html")
        # Templates are indented for their own sake, which must not turn their text into code.
        self._parser.parser.blockprocessors.deregister("code")
        self._parser.preprocessors.register(_BlankLines(self._parser), "blank_lines", 10)
        self._components: list[tuple[str, list[str]]] = []
        self.value_count = source.count(SLOT)
        self.required: set[int] = set()
        """These values must show up in the mail."""

        source = self._number(source)
        while OPEN in source:
            source = _INNERMOST.sub(self._set_aside, source)
        self._body = self._blocks(source)

    def html(self, components: Components) -> str:
        def expand(html: str) -> str:
            return _COMPONENT.sub(lambda found: build(*self._components[int(found[1] or found[2])]), html)

        def build(name: str, parts: list[str]) -> str:
            parts = [expand(part) for part in parts]
            if name == "button":
                color, label, url = parts
                return components.button(label, url, color)
            if name == "panel":
                return components.panel(parts[0])
            if name == "table":
                headed, sides, *cells = parts
                align = sides.split(",")
                rows = [cells[start : start + len(align)] for start in range(0, len(cells), len(align))]
                return components.table(Table(rows.pop(0) if headed else [], rows, align))
            return parts[0]

        return _write_links(expand(self._body)).replace(_LESS_THAN, "&lt;")

    def _number(self, source: str) -> str:
        counter = itertools.count()

        def name(found: re.Match[str]) -> str:
            index = next(counter)
            if found[0] == SLOT:
                self.required.add(index)
                return placeholder(index)
            next(counter)
            return f"{MARK}l{index}x"

        # "<{{ address }}>" is text in angle brackets, never a tag.
        return re.sub(f"{LINK}{SLOT}{SLOT}|{SLOT}", name, re.sub(f"<(?=[{SLOT}{LINK}])", _LESS_THAN, source))

    def _set_aside(self, found: re.Match[str]) -> str:
        name, *parts = found[1].split(NEXT)
        before = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.start()]
        after = found.string[found.end() : found.end() + 200].partition("\n")[0]
        starts_line = not before.strip() or (name != "markdown" and before.rstrip().endswith(CLOSE))
        is_block = starts_line and (name != "markdown" or not after.strip())
        if name == "button":
            parts[1] = self._inline(parts[1])
        elif name == "table":
            parts[2:] = map(self._inline, parts[2:])
        elif name == "panel" or is_block:
            parts = [self._blocks(parts[0])]
        else:
            parts = [self._inline(parts[0])]
        self._components.append((name, parts))
        index = len(self._components) - 1
        return f"\n\n{MARK}b{index}x\n\n" if is_block else f"{MARK}i{index}x"

    def _blocks(self, source: str) -> str:
        # A component that begins a line has left it unindented, which would stop the rest from being dedented.
        pieces = re.split(rf"(?m)^({MARK}b\d+x)$", source)
        pieces[::2] = map(dedent, pieces[::2])
        return self._parser.reset().convert("".join(pieces))

    def _inline(self, source: str) -> str:
        if PLACEHOLDER.fullmatch(source):
            return source
        html = self._blocks(source)
        paragraph = _ONE_PARAGRAPH.fullmatch(html)
        return paragraph[1] if paragraph else html


def _write_links(html: str) -> str:
    """A `Link` is its address inside a tag, its label inside another link, and both anywhere else."""
    if not _LINK.search(html):
        return html
    inside_link = False

    def write(found: re.Match[str]) -> str:
        nonlocal inside_link
        if found[1] is None:
            if anchor := re.match(r"<(/?)a[\s>]", found[0], re.IGNORECASE):
                inside_link = not anchor[1]
            return _LINK.sub(lambda link: placeholder(int(link[1])), found[0])
        address, label = placeholder(int(found[1])), placeholder(int(found[1]) + 1)
        return label if inside_link else f'<a href="{address}">{label}</a>'

    return re.sub(f"{_LINK.pattern}|{TAG.pattern}", write, html)
