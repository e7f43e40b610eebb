"""This module renders a themed mail in one locale. Importing it brings in Jinja, Markdown and css-inline."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from notify.channels.mail.message import MailMessage, TemplateUse
from notify.channels.mail.render.brand import Brand
from notify.channels.mail.render.compiled import CompiledCache, CompiledMail
from notify.channels.mail.render.fragments import BRACKETED, Fragment, with_addresses_marked
from notify.channels.mail.render.jinja import MarkdownEngine, StringEngine
from notify.channels.mail.render.loader import TemplateFiles
from notify.channels.mail.render.theme import compile_themed, only_shows_brand
from notify.errors import RenderError
from notify.i18n.catalogs import Translator


class LocalizedRenderer:
    """This renderer is bound to the locale that is current when it is built."""

    def __init__(
        self,
        templates: Path | None,
        theme_folder: Path,
        translator: Translator,
        shared: dict[str, Any],
        link_schemes: Collection[str],
        cache: CompiledCache[CompiledMail],
    ) -> None:
        self._locale = translator.locale
        self._link_schemes = link_schemes
        self._cache = cache
        files = TemplateFiles(templates, theme_folder, self._locale)
        self._markdown = MarkdownEngine(files, translator, shared)
        # These run the theme's files, which are given no `Link` or `Markdown` to show.
        self._html = StringEngine(files, translator, shared, html=True, show=str)
        self._text = StringEngine(files, translator, shared, html=False, show=str)

    def fragment(self, template: TemplateUse, brand: Brand | None) -> Fragment:
        fragment: Fragment = self._markdown.run(template.name, template.values, brand and brand.shown)
        return fragment

    @cached_property
    def _brands_share(self) -> bool:
        return only_shows_brand(self._html)

    def themed(
        self, source: str, message: MailMessage, brand: Brand | None, values: list[str], links: tuple[bool, bool]
    ) -> tuple[str, str, bool]:
        """Return the HTML, the text, and whether it may show embedded images. `links` says which links it has."""
        if BRACKETED in source:
            source = with_addresses_marked(source, values, self._link_schemes)
        if brand and self._brands_share:
            try:
                compiled = self._compiled(source, message, brand, True, *links)
                return *compiled.fill(values.copy()), compiled.may_show_embedded(values)
            except RenderError:
                pass  # The theme may have put a brand's value where no placeholder can go.
        compiled = self._compiled(source, message, brand, False, *links)
        html, text = compiled.fill(values)
        if brand:
            self._brands_share = False
        return html, text, compiled.may_show_embedded(values)

    def _compiled(
        self,
        source: str,
        message: MailMessage,
        brand: Brand | None,
        is_shared: bool,
        has_unsubscribe: bool,
        has_unfollow: bool,
    ) -> CompiledMail:
        has_preheader = bool(message.preheader_text)
        key = (
            source,
            brand and (brand.shape if is_shared else tuple(brand.values)),
            self._locale,
            message.theme_name,
            message.level,
            has_preheader,
            has_unsubscribe,
            has_unfollow,
        )
        compiled = self._cache.get(key)
        if compiled is None:
            compiled = compile_themed(
                source,
                html_engine=self._html,
                text_engine=self._text,
                theme=message.theme_name,
                level=message.level,
                has_preheader=has_preheader,
                has_unsubscribe=has_unsubscribe,
                has_unfollow=has_unfollow,
                brand=brand,
                is_shared=is_shared,
                link_schemes=self._link_schemes,
            )
            self._cache.put(key, compiled)
        return compiled
