"""A `.po` file is compiled in memory. This module is apart because Babel's parser is slow to import."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import PoFileError, PoFileParser

_LINE = re.compile(r'#.*|(?:(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)\s*)?(".*(?<!\\)(?:\\\\)*")|')
_MOST_FORMS = 10


class _Catalog(Catalog):
    """This catalog reads a header as gettext does, for which only the plural rule matters."""

    @property
    def num_plurals(self) -> int:
        """Babel would refuse a form that the rule never picks."""
        return _MOST_FORMS

    @property
    def forms_in_use(self) -> int:
        return super().num_plurals

    @property
    def mime_headers(self) -> list[tuple[str, str]]:
        """Babel would leave out the rule of a language that it does not know."""
        rule = f"nplurals={self.forms_in_use}; plural={self.plural_expr};"
        return [("Content-Type", "text/plain; charset=utf-8"), ("Plural-Forms", rule)]

    @mime_headers.setter
    def mime_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        # A template has `nplurals=INTEGER` until a translator fills it in.
        self._set_mime_headers(
            (name, value)
            for name, value in headers
            if name.lower() in ("language", "plural-forms") and value.strip() and "INTEGER" not in value
        )


def compile_po(path: Path, locale: str) -> bytes:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise UnicodeError
    # The language gives the plural rule to a catalog whose header has none.
    catalog = _Catalog(locale=locale.partition("_")[0])
    try:
        PoFileParser(catalog, abort_invalid=True).parse(map(_checked, enumerate(text.split("\n"), 1)))
    except PoFileError as error:
        cause = str(error).rpartition(" on ")[0]
        raise ValueError(f"line {error.lineno + 1} is not valid in a .po file: {cause:.100}.") from None
    # Babel would fill empty plural forms with the source text. That hides the next catalog in line, and puts
    # English into French or Portuguese, for which it counts three forms where translators write two.
    for message in [message for message in catalog if message.pluralizable]:
        forms = (message.string or ())[: catalog.forms_in_use]
        if written := [form for form in forms if form]:
            message.string = tuple(form or written[-1] for form in forms)
        else:
            catalog.delete(message.id[0], message.context)
    compiled = io.BytesIO()
    write_mo(compiled, catalog, use_fuzzy=False)
    return compiled.getvalue()


def _checked(numbered: tuple[int, str]) -> str:
    """Babel would read a string with a missing or curly quote a character short, and say nothing."""
    number, line = numbered
    if not (found := _LINE.fullmatch(line.strip())):
        raise ValueError(f"line {number}, {line[:60]!r}, is not valid in a .po file; check its keyword and quotes.")
    return f"{found[1]} {found[2]}" if found[1] else line
