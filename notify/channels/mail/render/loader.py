"""The loader finds and reads mail templates."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import BaseLoader, Environment, TemplateNotFound, TemplateSyntaxError
from jinja2.loaders import split_template_path

from notify.channels.mail.render.fragments import CONTROL
from notify.channels.mail.render.jinja_source import VERBATIM, without_statement_lines
from notify.channels.text import SLOT
from notify.errors import RenderError
from notify.i18n.catalogs import Translator
from notify.i18n.locales import fallbacks

_FIELD = re.compile(r"%%|%\((\w+)\)([-+ #0]*\d*(?:\.\d+)?[sdifeg])")

Assemble = Callable[[str, list[Any]], object]
"""This makes a result of a translation with slots in it, and their values."""


def gettext_functions(translator: Translator, assemble: Assemble) -> dict[str, Callable[..., object]]:
    """Return the functions that templates and `{% trans %}` call, which take `%(name)s` values by keyword."""

    def fill(translation: str, original: str, values: dict[str, Any]) -> object:
        source, fields = _parse(translation)
        try:
            return assemble(
                source, [values[name] if spec == "s" else f"%{spec}" % values[name] for name, spec in fields]
            )
        except KeyError as error:
            raise RenderError(
                f"The {translator.locale} text for {original[:60]!r} uses %({error.args[0]})s, which is not given. "
                "Pass it by keyword, or correct the catalog."
            ) from None

    def gettext(message: str, /, **values: Any) -> object:
        return fill(translator.gettext(str(message)), str(message), values)

    def pgettext(context: str, message: str, /, **values: Any) -> object:
        return fill(translator.pgettext(context, str(message)), str(message), values)

    def ngettext(singular: str, plural: str, count: int, /, **values: Any) -> object:
        return fill(translator.ngettext(singular, plural, count), singular, {"num": count, **values})

    def npgettext(context: str, singular: str, plural: str, count: int, /, **values: Any) -> object:
        return fill(translator.npgettext(context, singular, plural, count), singular, {"num": count, **values})

    return {"_": gettext, "gettext": gettext, "pgettext": pgettext, "ngettext": ngettext, "npgettext": npgettext}


def value_functions(translator: Translator, assemble: Assemble) -> dict[str, Callable[..., object]]:
    """Return those for a message that is itself a value. With nothing to fill in, its percent signs are text."""
    functions = gettext_functions(translator, assemble)
    formatted = functions["gettext"]

    def gettext(message: object, /, **values: Any) -> object:
        return formatted(message, **values) if values else translator.gettext(str(message))

    return {**functions, "_": gettext, "gettext": gettext}


@lru_cache(maxsize=2048)
def _parse(translation: str) -> tuple[str, list[tuple[str, str]]]:
    translation = CONTROL.sub("", translation)
    fields = [(name, spec) for name, spec in _FIELD.findall(translation) if name]
    return _FIELD.sub(lambda found: SLOT if found[1] else "%", translation), fields


# Minified CSS, as in "@media print{#main{…}}", where Jinja would see a comment and drop all up to the next "#}".
_ID_IN_AT_RULE = re.compile(
    rf"{VERBATIM}|\{{#.*?#\}}"
    r"|@(?:media|supports|container|layer|scope)\b(?:\{\{.*?\}\}|[^{};<])*+(\{#[\w-]++)(?=(?:(?!#\})[^{}])*+\{(?![{%]))",
    re.DOTALL,
)


class TemplateFiles(BaseLoader):
    """This loader finds the templates as one locale sees them."""

    def __init__(self, folder: Path | None, theme_folder: Path, locale: str) -> None:
        self._theme_folder = theme_folder
        self._folder = folder
        spellings = [tag for name in fallbacks(locale) for tag in dict.fromkeys([name, name.replace("_", "-")])]
        self._endings = [*(f".{tag}" for tag in spellings), ""]
        self._chosen: dict[tuple[str, str | None], str] = {}
        self._siblings: dict[str, str | None] = {}
        self._texts: dict[str, str] = {}

    def choose(self, name: str, parent: str | None = None) -> str:
        """Return the best translation of `name`. One that extends or includes its own original gets that."""
        if (name, parent) not in self._chosen:
            variants = self._variants(name)
            if parent in variants[:-1]:
                variants = variants[variants.index(parent) + 1 :]
            found = self._first(variants)
            if found is None:
                return name
            self._chosen[name, parent] = found
        return self._chosen[name, parent]

    def text_sibling(self, html_name: str) -> str | None:
        """Return the `.txt` that goes with a `.html` or `.mjml`; never one in a more general language."""
        if html_name not in self._siblings:
            chosen = self.choose(html_name)
            names = self._variants(html_name.rpartition(".")[0] + ".txt")
            sibling = self._first(names[: self._variants(html_name).index(chosen) + 1])
            if (html_name, None) not in self._chosen:  # it does not exist yet
                return sibling
            self._siblings[html_name] = sibling
        return self._siblings[html_name]

    def read(self, name: str) -> str:
        if name not in self._texts:
            self._texts[name] = _read(self._existing(name))
        return self._texts[name]

    def get_source(self, environment: Environment, template: str) -> tuple[str, str, None]:
        path = self._existing(template)
        _refuse_css_comment(source := _read(path), template, path)
        return without_statement_lines(source), str(path), None

    def _variants(self, name: str) -> list[str]:
        stem, dot, suffix = name.rpartition(".")
        return [f"{stem}{ending}.{suffix}" for ending in self._endings] if dot else [name]

    def _first(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if self._path(name)), None)

    def _path(self, name: str) -> Path | None:
        try:
            parts = split_template_path(name)
        except TemplateNotFound:
            raise RenderError(f"The template name {name!r} must stay inside the templates folder.") from None
        paths = [Path(self._folder, *parts)] if self._folder else []
        if parts[:1] == ["mail"]:
            paths.append(self._theme_folder.joinpath(*parts[1:]))
        return next((path for path in paths if path.is_file()), None)

    def _existing(self, name: str) -> Path:
        if path := self._path(name):
            return path
        where = f" in {self._folder}" if self._folder else ", as the `templates` setting names no folder"
        raise TemplateNotFound(name, f"There is no {name}{where}")


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise RenderError(f"The template {path} is not UTF-8 text, or holds a NUL; save it as UTF-8.") from None
    return CONTROL.sub("", text)


def _refuse_css_comment(source: str, name: str, path: Path) -> None:
    for found in _ID_IN_AT_RULE.finditer(source):
        if start := found[1]:
            message = (
                f"Jinja takes {start!r} in the CSS for the start of a comment; write '{{ {start[1:]}', with a space."
            )
            raise TemplateSyntaxError(message, source.count("\n", 0, found.start(1)) + 1, name, str(path))
