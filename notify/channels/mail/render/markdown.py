"""This module converts a fragment's source to HTML, with placeholders where its values go."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import dedent
from typing import Protocol

import markdown

from notify.channels.mail.render.compiled import MARK, PLACEHOLDER, TAG, placeholder
from notify.channels.mail.render.fragments import ADDRESS, CLOSE, COUNTER, LINK, NEXT, OPEN
from notify.channels.mail.render.markdown_blocks import add_blocks
from notify.channels.mail.render.markdown_inline import BARE_LINK, PUNCTUATION, add_inline, with_stars_apart
from notify.channels.text import SLOT

_INNERMOST = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
_COMPONENT = re.compile(rf"<p>{MARK}[bi](\d+)x</p>|^ *{MARK}[bi](\d+)x$|{MARK}[bi](?P<inline>\d+)x", re.MULTILINE)
_LINK = re.compile(rf"{MARK}l(\d+)x")
_ONE_PARAGRAPH = re.compile(r"<p>((?:(?!<p>).)*)</p>", re.DOTALL)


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


class Conversion:
    """A conversion runs once; `html` then gives the result with one set of components or another."""

    def __init__(self, source: str) -> None:
        # One parser to a conversion: it keeps state, and threads must not share it.
        self._parser = markdown.Markdown(output_format="html")
        add_blocks(self._parser)
        add_inline(self._parser)
        self._components: list[tuple[str, list[str]]] = []
        self.value_count = source.count(SLOT)
        self.required: set[int] = set()
        """These values must show up in the mail."""

        source = self._number(with_stars_apart(source))
        while OPEN in source:
            source = _INNERMOST.sub(self._set_aside, source)
        self._body = self._blocks(source)

    def html(self, components: Components) -> str:
        def expand(html: str) -> str:
            return _COMPONENT.sub(place, html)

        def place(found: re.Match[str]) -> str:
            name, parts = self._components[int(found[1] or found[2] or found["inline"])]
            return build(name, [_unwrapped(parts[0])] if name == "markdown" and found["inline"] else parts)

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

        return _write_links(expand(self._body))

    def _number(self, source: str) -> str:
        counter = itertools.count()

        def name(found: re.Match[str]) -> str:
            index = next(counter)
            if found[0] == SLOT:
                self.required.add(index)
                return placeholder(index)
            next(counter)
            return f"{MARK}l{index}x"

        return re.sub(f"{LINK}{SLOT}{SLOT}|{SLOT}", name, source)

    def _set_aside(self, found: re.Match[str]) -> str:
        name, *parts = found[1].split(NEXT)
        if name == "button":
            parts[1] = self._inline(parts[1])
        elif name == "table":
            parts[2:] = map(self._inline, parts[2:])
        else:
            parts = [self._blocks(parts[0])]
        self._components.append((name, parts))
        # A `Markdown` is a block only when it is alone on its line. The others are whenever they start one.
        return f"{MARK}{'i' if name == 'markdown' else 'b'}{len(self._components) - 1}x"

    def _blocks(self, source: str) -> str:
        html = self._parser.reset().convert(dedent(source))
        for mark in (PUNCTUATION, COUNTER, ADDRESS):
            html = html.replace(mark, "")
        # A value never completes a tag or an entity.
        return html.replace(f"<{MARK}", f"&lt;{MARK}").replace(f"&{MARK}", f"&amp;{MARK}")

    def _inline(self, source: str) -> str:
        return source if PLACEHOLDER.fullmatch(source) else _unwrapped(self._blocks(source))


def _unwrapped(html: str) -> str:
    paragraph = _ONE_PARAGRAPH.fullmatch(html)
    return paragraph[1] if paragraph else html


def _write_links(html: str) -> str:
    """A `Link` is its address inside a tag. It and a bare address are a label inside another link, and else a link."""
    if not _LINK.search(html) and not BARE_LINK.search(html):
        return html
    inside_link = False

    def write(found: re.Match[str]) -> str:
        nonlocal inside_link
        if found[1]:
            address, label = placeholder(int(found[1])), placeholder(int(found[1]) + 1)
        elif found["address"]:
            address, label = _with_addresses(found["address"]), _with_addresses(found["label"])
        else:
            if anchor := re.match(r"<(?:/a\s*>|(a)\s[^>]*href)", found[0], re.IGNORECASE):
                inside_link = bool(anchor[1])
            return _with_addresses(found[0])
        return label if inside_link else f'<a href="{address}">{label}</a>'

    return re.sub(f"{_LINK.pattern}|{BARE_LINK.pattern}|{TAG.pattern}", write, html)


def _with_addresses(html: str) -> str:
    return _LINK.sub(lambda link: placeholder(int(link[1])), html)
