"""A page's `lang` and `dir` follow the words that it shows, which are English where no catalog has them."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Template

from notify.i18n.catalogs import gettext
from notify.i18n.locales import normalize_locale, text_direction


def render(template: Template, locale: str, values: Mapping[str, Any]) -> str:
    """Render in the current locale, which is `locale`. A page that is mostly untranslated is an English page."""
    shown: dict[str, str] = {}

    def translate(message: str) -> str:
        return shown.setdefault(message, gettext(message))

    name = normalize_locale(locale)
    html = template.render(values, _=translate, locale=name, direction=text_direction(name))
    # By length, since the mail theme's catalogs have a few of the portal's short labels.
    english = sum(len(message) for message, text in shown.items() if text == message)
    if name.partition("_")[0] != "en" and 2 * english > sum(map(len, shown)):
        return template.render(values, _=translate, locale="en", direction="ltr")
    return html
