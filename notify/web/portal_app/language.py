"""A page is in its reader's language if the catalogs have most of its words, and else wholly in English."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Template

from notify.i18n.catalogs import gettext
from notify.i18n.locales import normalize_locale, text_direction, use_locale


def render(template: Template, locale: str, values: Callable[[], Mapping[str, Any]]) -> str:
    """`values` is called in each locale that is tried."""
    shown: dict[str, str] = {}

    def translate(message: str) -> str:
        return shown.setdefault(message, gettext(message))

    name = normalize_locale(locale)
    with use_locale(name):
        html = template.render(values(), _=translate, locale=name, direction=text_direction(name))
    # By length, since the mail theme's catalogs have a few of the portal's short labels.
    english = sum(len(message) for message, text in shown.items() if text == message)
    if name.partition("_")[0] != "en" and 2 * english > sum(map(len, shown)):
        return render(template, "en", values)
    return html
