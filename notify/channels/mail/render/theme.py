"""This module applies the theme's files to converted Markdown."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NoReturn

from jinja2 import TemplateError, TemplateNotFound, meta, nodes
from markupsafe import Markup

from notify.channels.mail.render.brand import COLORS, NAMES, Brand
from notify.channels.mail.render.compiled import CompiledMail, Directions, placeholder
from notify.channels.mail.render.css import inline_css
from notify.channels.mail.render.direction import LTR, RTL, RTL_LETTER
from notify.channels.mail.render.jinja import MESSAGE_ARGUMENTS, StringEngine
from notify.channels.mail.render.markdown import BareComponents, Conversion, Table
from notify.errors import RenderError


class _Unfilled:
    """This is a value as a theme file sees it: a placeholder that can be shown, but not read."""

    def __init__(self, html: str) -> None:
        self._html = html

    def __html__(self) -> str:
        return self._html

    def __bool__(self) -> bool:
        return True

    def _refuse(self, *_: object) -> NoReturn:
        raise RenderError("A theme file can show a mail's values, but not filter or compare them; use CSS.")

    __str__ = __len__ = __eq__ = __contains__ = _refuse


class _ThemedComponents:
    def __init__(self, engine: StringEngine, level: str, brand: Mapping[str, object]) -> None:
        self._brand = brand
        self._engine = engine
        self._level = level

    def button(self, label: str, url: str, color: str) -> str:
        return self._run("button", label=_Unfilled(label), url=_Unfilled(url), color=color or self._level)

    def panel(self, content: str) -> str:
        return self._run("panel", content=Markup(content))

    def table(self, table: Table) -> str:
        start, end = ("right", "left") if self._brand["direction"] == RTL else ("left", "right")
        return self._run(
            "table",
            headers=list(map(_Unfilled, table.headers)),
            rows=[list(map(_Unfilled, row)) for row in table.rows],
            align=[{"start": start, "end": end}.get(side, side) for side in table.align],
        )

    def _run(self, component: str, **values: object) -> str:
        return str(self._engine.run(f"mail/{component}.html", {"level": self._level, **values}, self._brand))


def compile_themed(
    source: str,
    *,
    html_engine: StringEngine,
    text_engine: StringEngine,
    theme: str,
    level: str,
    has_preheader: bool,
    has_unsubscribe: bool,
    has_unfollow: bool,
    brand: Brand | None,
    is_shared: bool,
    link_schemes: Collection[str],
) -> CompiledMail:
    """Compile a whole mail. It is filled with the values of `source`, then the subject, the preheader and the links.

    A brand's values come last. With `is_shared`, it serves every brand of that shape.
    """
    conversion = Conversion(source)
    count = conversion.value_count
    end = count + 4
    own = [placeholder(end + place) for place in range(len(NAMES) + len(COLORS) - 1)] if brand else []
    in_text = brand.shown if brand else {}
    in_html: Mapping[str, object] = in_text
    if brand and is_shared:
        in_text = {name: own[place] if brand.shape[place] else None for place, name in enumerate(NAMES)}
        in_html = {name: value and _Unfilled(value) for name, value in in_text.items()}
    css, colors = _stylesheet(html_engine, "default", theme), {}
    if in_text.get("color"):
        css += _stylesheet(html_engine, "tenant")
        colors = {f"var(--tenant-{name})": value for name, value in zip(COLORS, own[-len(COLORS) :], strict=True)}
    # The links are the portal's, and a brand's addresses are the app's own or have been checked by `Tenant`.
    addresses = [placeholder(count + 2), placeholder(count + 3)]
    addresses += (own[NAMES.index(name)] for name in ("app_url", "logo") if brand)
    frame = {
        "level": level,
        "subject": _Unfilled(placeholder(count)),
        "preheader": _Unfilled(placeholder(count + 1)) if has_preheader else None,
        "unsubscribe_url": _Unfilled(placeholder(count + 2)) if has_unsubscribe else None,
        "unfollow_url": _Unfilled(placeholder(count + 3)) if has_unfollow else None,
        "css": Markup(css),
    }
    text_frame = {"level": level, "content": CompiledMail.TEXT_BODY}
    bare_html = conversion.html(BareComponents())

    def laid_out(direction: str) -> CompiledMail:
        shared = {**in_html, "direction": direction}
        content = Markup(conversion.html(_ThemedComponents(html_engine, level, shared)))
        html = html_engine.run("mail/layout.html", {**frame, "content": content}, shared)
        text = text_engine.run("mail/layout.txt", text_frame, {**in_text, "direction": direction})
        return CompiledMail(
            html=_with_entities(inline_css(html, keep_unused=False)),
            bare_html=bare_html,
            text_frame=text.rstrip() + "\n",
            value_count=end + len(own),
            colors=colors,
            addresses=addresses,
            required=conversion.required,
            link_schemes=link_schemes,
        )

    # Whether a mail in a right-to-left locale is translated shows only in its values.
    frames = {name: laid_out(name) for name in {LTR, str(html_engine.globals["direction"])}}
    compiled = frames[LTR]
    compiled.directions = Directions(frames, bare_html)
    compiled.has_rtl = RTL in frames or RTL_LETTER.search(compiled.html) is not None
    compiled.size *= 4 if compiled.has_rtl else 1
    return compiled


def _with_entities(html: str) -> str:
    """The theme's own punctuation would have every mail sent in base64, which spam filters score."""
    return re.sub(
        r"(?is)<style\b.*?</style|([“”·])", lambda found: f"&#{ord(found[1])};" if found[1] else found[0], html
    )


def only_shows_brand(engine: StringEngine) -> bool:
    """Return whether the theme's files just show a brand's values or ask if they are set, as placeholders allow."""
    files = engine.files
    names = [files.choose(f"mail/{name}") for name in ("layout.html", "layout.txt", "panel.html", "table.html")]
    names.append(button := files.choose("mail/button.html"))
    for name in names:
        try:
            tree = engine.parse(files.get_source(engine, name)[0])
            for other in meta.find_referenced_templates(tree):
                if other is None:
                    return False
                if (chosen := files.choose(other, name)) not in names:
                    names.append(chosen)
        except (TemplateError, RenderError):
            return False
        own = set(NAMES) - ({"color"} if name == button else set())
        if any(each.name in own for each in _names_read(tree)):
            return False
    return True


def _names_read(node: nodes.Node, *, is_shown: bool = False) -> Iterator[nodes.Name]:
    """Yield the variables whose text may matter to the template. What a block captures may be filtered later."""
    if isinstance(node, nodes.Name) and not is_shown:
        yield node
    elif isinstance(node, nodes.Macro | nodes.CallBlock | nodes.AssignBlock | nodes.FilterBlock):
        yield from node.find_all(nodes.Name)
    else:
        translates = isinstance(node, nodes.Call) and getattr(node.node, "name", None) in MESSAGE_ARGUMENTS
        passes_on = translates or isinstance(node, nodes.And | nodes.Or | nodes.Not | nodes.CondExpr | nodes.Keyword)
        for child in node.iter_child_nodes():
            yield from _names_read(
                child, is_shown=isinstance(node, nodes.Output | nodes.If) or (is_shown and passes_on)
            )


def compile_bare(source: str, link_schemes: Collection[str]) -> CompiledMail:
    """Compile a `Markdown` or `Link` alone, for a template that stands outside the theme."""
    # The space keeps a lone paragraph from being wrapped in <p>.
    conversion = Conversion(f"{source}&#32;")
    html = conversion.html(BareComponents()).removeprefix("<p>").removesuffix("&#32;</p>")
    return CompiledMail(
        html=html,
        bare_html=html,
        text_frame=CompiledMail.TEXT_BODY,
        value_count=conversion.value_count,
        required=conversion.required,
        link_schemes=link_schemes,
    )


def _stylesheet(engine: StringEngine, *themes: str) -> str:
    files = engine.files
    try:
        return "\n".join(files.read(files.choose(f"mail/themes/{name}.css")) for name in dict.fromkeys(themes))
    except TemplateNotFound as error:
        raise RenderError(f"The theme {themes[-1]!r} is unknown. {error}.") from None
