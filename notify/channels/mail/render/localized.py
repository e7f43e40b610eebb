"""This module renders a mail's body in one locale. Importing it brings in Jinja, Markdown and css-inline."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from markupsafe import Markup

from notify.channels.mail.message import MailMessage, TemplateUse
from notify.channels.mail.render.brand import Brand
from notify.channels.mail.render.compiled import CompiledCache, CompiledMail, check_links, clean
from notify.channels.mail.render.derived_text import CompiledText, text_of
from notify.channels.mail.render.fragments import BRACKETED, Fragment, Markdown, fragment_of, with_addresses_marked
from notify.channels.mail.render.jinja import MarkdownEngine, StringEngine
from notify.channels.mail.render.loader import TemplateFiles
from notify.channels.mail.render.theme import compile_bare, compile_themed, only_shows_brand
from notify.channels.text import Link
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
        texts: CompiledCache[CompiledText],
    ) -> None:
        self._locale = translator.locale
        self._link_schemes = link_schemes
        self._cache = cache
        self._texts = texts
        self._files = files = TemplateFiles(templates, theme_folder, self._locale)
        self._markdown = MarkdownEngine(files, translator, shared)
        self._html = StringEngine(files, translator, shared, html=True, show=lambda value: Markup(self._bare(value)[0]))
        self._text = StringEngine(files, translator, shared, html=False, show=lambda value: self._bare(value)[1])

    def fragment(self, template: TemplateUse, brand: Brand | None) -> Fragment:
        fragment: Fragment = self._markdown.run(template.name, template.values, brand and brand.shown)
        return fragment

    @cached_property
    def _brands_share(self) -> bool:
        return only_shows_brand(self._html)

    def themed(
        self, source: str, message: MailMessage, brand: Brand | None, values: list[str], links: tuple[bool, bool]
    ) -> tuple[str, str, bool]:
        """Return the HTML, the text, and whether it may show images. `links` says which of the two links it has."""
        if BRACKETED in source:
            source = with_addresses_marked(source, values, self._link_schemes)
        if brand and self._brands_share:
            # The theme may have put a brand's value where no placeholder can go.
            with suppress(RenderError):
                compiled = self._compiled(source, message, brand, True, *links)
                return *compiled.fill(values.copy()), compiled.may_show_images
        compiled = self._compiled(source, message, brand, False, *links)
        html, text = compiled.fill(values)
        if brand:
            self._brands_share = False
        return html, text, compiled.may_show_images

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

    def standalone(
        self,
        template: TemplateUse,
        subject: str,
        preheader: str | None,
        unsubscribe: str | None,
        unfollow: str | None,
        brand: Brand | None,
    ) -> tuple[str | None, str]:
        """Return the HTML and text of a `.html` or `.txt` template."""
        links = {"unsubscribe_url": unsubscribe, "unfollow_url": unfollow}
        values = {"subject": subject, "preheader": preheader, **links, **template.values}
        shown = brand and brand.shown
        if template.name.endswith(".txt"):
            return None, clean(self._text.run(template.name, values, shown))
        sibling = self._files.text_sibling(template.name)
        if sibling:
            # Both templates will want to loop over it.
            values = {name: list(value) if isinstance(value, Iterator) else value for name, value in values.items()}
        html = clean(self._html.run(template.name, values, shown))
        check_links(html, self._link_schemes)
        return html, clean(self._text.run(sibling, values, shown)) if sibling else text_of(html, self._texts) + "\n"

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
