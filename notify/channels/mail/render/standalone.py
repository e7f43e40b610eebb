"""This module renders the templates that are a whole mail, outside the theme: `.html`, `.mjml` and `.txt`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from jinja2 import nodes
from jinja2.compiler import Frame
from markupsafe import Markup

from notify.channels.mail.render.compiled import CompiledCache, CompiledMail, clean
from notify.channels.mail.render.direction import LTR, RTL, direction_of
from notify.channels.mail.render.escaping import escape_by_place, escaped_for
from notify.channels.mail.render.fragments import BRACKETED, Markdown, filled, fragment_of, with_addresses_marked
from notify.channels.mail.render.jinja import GuardedCode, StringEngine
from notify.channels.mail.render.links import mark_checked, mark_written, with_checked_links
from notify.channels.mail.render.loader import TemplateFiles, gettext_functions
from notify.channels.mail.render.mjml import with_jinja_includes
from notify.channels.mail.render.shapes import CompiledShape, finish
from notify.channels.mail.render.theme import compile_bare
from notify.channels.text import Link
from notify.errors import RenderError
from notify.i18n.catalogs import Translator


class _DesignCode(GuardedCode):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        escape_by_place(node, self.name or "")
        super().visit_Template(node, frame)


class _DesignEngine(StringEngine):
    """This engine marks the addresses that templates and catalogs hold, which tells them from values."""

    code_generator_class = _DesignCode

    def __init__(
        self,
        files: TemplateFiles,
        translator: Translator,
        shared: dict[str, Any],
        show: Callable[[Link | Markdown], str],
    ) -> None:
        super().__init__(files, translator, shared, html=True, show=show)
        self.filters["escaped_for"] = escaped_for
        self.trusted_gettext = gettext_functions(
            translator, lambda source, values: Markup(filled(mark_written(source), map(self.block_result, values)))
        )

    def preprocess(self, source: str, name: str | None = None, filename: str | None = None) -> str:
        if name and name.lower().endswith(".mjml"):
            source = with_jinja_includes(source, name)
        return mark_written(super().preprocess(source, name, filename))


class StandaloneRenderer:
    """This renderer is bound to the locale that is current when it is built."""

    def __init__(
        self,
        files: TemplateFiles,
        translator: Translator,
        shared: dict[str, Any],
        link_schemes: Collection[str],
        cache: CompiledCache[CompiledMail],
        shapes: CompiledCache[CompiledShape],
    ) -> None:
        self._files = files
        self._link_schemes = link_schemes
        self._cache = cache
        self._shapes = shapes
        self._html = _DesignEngine(files, translator, shared, self._bare_html)
        self._text = StringEngine(files, translator, shared, html=False, show=lambda value: self._bare(value)[1])
        self._may_mirror = self._html.globals["direction"] == RTL
        self._directions: dict[str, str] = {}

    def render(self, name: str, values: dict[str, Any], brand: Mapping[str, object] | None) -> tuple[str | None, str]:
        """Return the HTML and the text."""
        if name.lower().endswith(".txt"):
            return None, clean(self._text.run(name, values, brand))
        sibling = self._files.text_sibling(name)
        if sibling or self._may_mirror:
            # They may be looped over twice.
            values = {key: list(value) if isinstance(value, Iterator) else value for key, value in values.items()}
        if not self._may_mirror:
            return self._designed(name, sibling, values, brand)
        # Only the result shows whether the template is translated. It most likely is as it was the last time.
        expected = self._directions.get(name, RTL)
        html, text = self._designed(name, sibling, values, _in_direction(brand, expected))
        self._directions[name] = found = direction_of(text[:400]) or RTL
        return (html, text) if found == expected else self._designed(name, sibling, values, _in_direction(brand, found))

    def _designed(
        self, name: str, sibling: str | None, values: dict[str, Any], brand: Mapping[str, object] | None
    ) -> tuple[str, str]:
        source = clean(self._html.run(name, values, brand))
        try:
            source = with_checked_links(source, self._link_schemes)
            html, text = finish(source, self._shapes, is_mjml=name.lower().endswith(".mjml"), with_text=not sibling)
        except RenderError as error:
            raise RenderError(f"Template {self._files.choose(name)}: {error}") from None
        return html, clean(self._text.run(sibling, values, brand)) if sibling else text + "\n"

    def _bare_html(self, value: Link | Markdown) -> str:
        return Markup(mark_checked(self._bare(value)[0]))

    def _bare(self, value: Link | Markdown) -> tuple[str, str]:
        fragment = fragment_of(value)
        source = fragment.source
        if BRACKETED in source:
            source = with_addresses_marked(source, fragment.values, self._link_schemes)
        compiled = self._cache.get(source)
        if compiled is None:
            compiled = compile_bare(source, self._link_schemes)
            self._cache.put(source, compiled)
        return compiled.fill(list(fragment.values))


def _in_direction(brand: Mapping[str, object] | None, direction: str) -> Mapping[str, object] | None:
    return {**(brand or {}), "direction": LTR} if direction == LTR else brand
