"""The renderer turns a `MailMessage` into HTML and text."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from notify.channels.mail.attachments import read_files
from notify.channels.mail.message import EmbeddedImage, MailMessage, TemplateUse, default_subject
from notify.channels.mail.outgoing import Attachment, OutgoingMail
from notify.channels.mail.render import fragments
from notify.channels.mail.render.brand import Brand
from notify.channels.mail.render.compiled import CacheInfo, CompiledCache, CompiledMail
from notify.channels.mail.render.fragments import Fragment
from notify.channels.mail.render.links import content_ids
from notify.channels.text import has_personal_link, without_personal_links
from notify.errors import RenderError
from notify.i18n.catalogs import Translator
from notify.tenancy import Tenant

if TYPE_CHECKING:
    from notify.channels.mail.render.localized import LocalizedRenderer
    from notify.channels.mail.render.shapes import CompiledShape
    from notify.channels.mail.render.standalone import StandaloneRenderer

_END = re.compile(r"</(?i:body)\s*>")
_STYLE = "margin:24px 0;text-align:center;font:13px sans-serif"


def add_unsubscribe(mail: OutgoingMail, url: str, label: str) -> None:
    # A footer that has the link is found soonest from the end.
    if mail.html is not None and mail.html.rfind(url) < 0 and escape(url) not in mail.html:
        link = f'<p style="{_STYLE}"><a href="{escape(url)}" style="color:#636a7a">{escape(label)}</a></p>'
        place = end.start() if (end := _END.search(mail.html)) else len(mail.html)
        mail.html = mail.html[:place] + link + mail.html[place:]
    if mail.text.rfind(url) < 0:
        mail.text = f"{mail.text.rstrip()}\n\n{label}: {url}\n"


def add_one_click_headers(mail: OutgoingMail, url: str) -> None:
    if not (mail.headers and any(name.lower() == "list-unsubscribe" for name, _ in mail.headers)):
        mail.headers += [("List-Unsubscribe", f"<{url}>"), ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click")]


def fit_to_share(mail: OutgoingMail) -> OutgoingMail:
    """Remove every personal link from a mail that goes to several addresses. A stored snapshot may hold one."""
    if len(mail.to) + len(mail.cc) + len(mail.bcc) == 1 or len(mail.recipients) == 1:
        return mail
    return without_unsubscribe_token(mail)


def without_unsubscribe_token(mail: OutgoingMail) -> OutgoingMail:
    headers = [(name, value) for name, value in mail.headers if not has_personal_link(value)]
    if all(name.lower() != "list-unsubscribe" for name, _ in headers):
        headers = [(name, value) for name, value in headers if name.lower() != "list-unsubscribe-post"]
    html = mail.html and without_personal_links(mail.html)
    return replace(mail, html=html, text=without_personal_links(mail.text), headers=headers)


THEME_FOLDER = (Path(__file__).parents[3] / "templates" / "mail").resolve()

MAX_VALUES = 10_000
MAX_SOURCE_CHARACTERS = 200_000


class MailRenderer:
    """All threads share the renderer. Each template and catalog is read once, on first use."""

    def __init__(
        self,
        *,
        templates: Path | None,
        translator: Translator,
        app_name: str | None,
        url: str | None,
        link_schemes: Collection[str],
    ) -> None:
        self._templates = templates
        self._translator = translator
        self._shared = {"app_name": app_name, "app_url": url, "logo": None, "color": None}
        self._link_schemes = tuple(scheme.lower() for scheme in link_schemes)
        self._cache = CompiledCache[CompiledMail]()
        self._shapes: CompiledCache[CompiledShape] = CompiledCache()
        self._in_locale = lru_cache(maxsize=128)(self._localize)
        self._standalone_in_locale = lru_cache(maxsize=128)(self._standalone)

    def render(
        self,
        message: MailMessage,
        *,
        name: str = "Notification",
        unsubscribe: str | None = None,
        unfollow: str | None = None,
        brand: Brand | None = None,
    ) -> OutgoingMail:
        """Render in the current locale. `name` is the notification's class name, for the default subject."""
        attachments = read_files(message.files) if message.files else []
        locale = self._translator.locale
        subject = message.subject_text or " ".join(self._translator.gettext(default_subject(name)).split())
        template = message.template_use
        html: str | None
        if template and not template.name.lower().endswith(".md"):
            _require_alone(template, message)
            links = {"unsubscribe_url": unsubscribe, "unfollow_url": unfollow}
            values = {"subject": subject, "preheader": message.preheader_text, **links, **template.values}
            html, text = self._standalone_in_locale(locale).render(template.name, values, brand and brand.shown)
            shown = content_ids(html) if html else set()
        else:
            html, text, shown = _themed(message, subject, self._in_locale(locale), unsubscribe, unfollow, brand)
        if attachments or shown:
            attachments = _match_images(attachments, shown)
        mail = OutgoingMail(
            subject=subject,
            html=html,
            text=text,
            sender=message.sender,
            to=[*message.recipients],
            cc=[*message.copies],
            bcc=[*message.blind_copies],
            reply_to=[*message.reply_addresses],
            headers=[*message.headers],
            attachments=attachments,
            mailer=message.mailer_name,
            return_path=message.bounce_address,
            tags=[*message.tags],
            metadata=message.metadata_values.copy(),
        )
        if unsubscribe:
            add_unsubscribe(mail, unsubscribe, self._translator.gettext("Unsubscribe"))
        if unfollow:
            add_unsubscribe(mail, unfollow, self._translator.gettext("Stop following this"))
        return mail

    def brand_of(self, own: Tenant) -> Brand:
        name, url = own.name or self._shared["app_name"], own.url or self._shared["app_url"]
        return Brand.of(name, url, own.logo, own.color)

    def cache_info(self) -> CacheInfo:
        """Return the compiled-mail cache's `hits`, `misses`, `maxsize` and `currsize`."""
        return self._cache.info()

    def _localize(self, locale: str) -> "LocalizedRenderer":
        from notify.channels.mail.render.localized import LocalizedRenderer

        return LocalizedRenderer(
            self._templates, THEME_FOLDER, self._translator, self._shared, self._link_schemes, self._cache
        )

    def _standalone(self, locale: str) -> "StandaloneRenderer":
        from notify.channels.mail.render.loader import TemplateFiles
        from notify.channels.mail.render.standalone import StandaloneRenderer

        files = TemplateFiles(self._templates, THEME_FOLDER, locale)
        return StandaloneRenderer(files, self._translator, self._shared, self._link_schemes, self._cache, self._shapes)


def _themed(
    message: MailMessage,
    subject: str,
    localized: "LocalizedRenderer",
    unsubscribe: str | None,
    unfollow: str | None,
    brand: Brand | None,
) -> tuple[str, str, set[str]]:
    """Return the HTML, the text, and the embedded images that are shown."""
    blocks = [localized.fragment(block, brand) if isinstance(block, TemplateUse) else block for block in message.blocks]
    html, text, shown = _fill(message, blocks, subject, localized, unsubscribe, unfollow, brand)
    # Only now is it known which images neither the body nor the theme shows.
    if message.files and any(isinstance(block, EmbeddedImage) and block.content_id not in shown for block in blocks):
        for place, block in enumerate(blocks):
            if isinstance(block, EmbeddedImage) and block.content_id not in shown:
                blocks[place] = fragments.image(f"cid:{block.content_id}", block.alt)
        return _fill(message, blocks, subject, localized, unsubscribe, unfollow, brand)
    return html, text, shown


def _fill(
    message: MailMessage,
    blocks: list[Fragment | EmbeddedImage],
    subject: str,
    localized: "LocalizedRenderer",
    unsubscribe: str | None,
    unfollow: str | None,
    brand: Brand | None,
) -> tuple[str, str, set[str]]:
    sources: list[str] = []
    values: list[str] = []
    for block in (message.opening, *blocks, message.closing):
        if isinstance(block, Fragment):
            sources.append(block.source)
            values += block.values
    source = "\n\n".join(sources)
    if len(values) > MAX_VALUES or len(source) > MAX_SOURCE_CHARACTERS:
        raise RenderError(
            f"A mail may have {MAX_VALUES:,} values (lines, table cells) and {MAX_SOURCE_CHARACTERS:,} characters of "
            f"Markdown, but this has {len(values):,} and {len(source):,}. Attach the data as a file."
        )
    values += subject, message.preheader_text or "", unsubscribe or "", unfollow or ""
    if brand:
        values += brand.values
    html, text, may_show_images = localized.themed(source, message, brand, values, (bool(unsubscribe), bool(unfollow)))
    return html, text, content_ids(html) if may_show_images else set()


def _require_alone(template: TemplateUse, message: MailMessage) -> None:
    if any(isinstance(block, Fragment) for block in (message.opening, *message.blocks, message.closing)):
        raise RenderError(
            f"{template.name} is the whole mail, so its greeting, lines and buttons would be lost. "
            "Move them into the template, or use a .md template."
        )


def _match_images(attachments: list[Attachment], shown: set[str]) -> list[Attachment]:
    """Refuse an image that is shown but not embedded. One that is embedded but not shown is attached."""
    if missing := sorted(shown - {file.content_id for file in attachments}):
        raise RenderError(f"The mail shows cid:{missing[0][:100]}, but no embed() has that name.")
    return [file if file.content_id in shown else replace(file, content_id=None) for file in attachments]
