"""Translations: the user's gettext catalogs, over the built-in ones, over the source text."""

import io
import struct
from collections.abc import Callable
from functools import lru_cache
from gettext import GNUTranslations, NullTranslations
from pathlib import Path

from notify import context
from notify.errors import ConfigurationError, UsageError
from notify.i18n.locales import current_locale, fallbacks, normalize_locale

_BUILT_IN = Path(__file__).parent / "builtin"


class Borrowed(NullTranslations):
    """A framework's catalog. Others use it too, so it cannot be given a fallback itself."""

    def __init__(self, catalog: NullTranslations) -> None:
        super().__init__()
        self._own = catalog

    def gettext(self, message: str) -> str:
        return text if (text := self._own.gettext(message)) != message else super().gettext(message)

    def ngettext(self, one: str, many: str, n: int) -> str:
        return text if (text := self._own.ngettext(one, many, n)) not in (one, many) else super().ngettext(one, many, n)

    def pgettext(self, context: str, message: str) -> str:
        return self._own.pgettext(context, message)

    def npgettext(self, context: str, one: str, many: str, n: int) -> str:
        return self._own.npgettext(context, one, many, n)


class Translator:
    """Reads `<folder>/<locale>/LC_MESSAGES/messages.po` or `.mo`, each once, on first use."""

    def __init__(
        self,
        folder: Path | None,
        default_locale: str,
        framework: Callable[[str], NullTranslations | None] = lambda _: None,
    ) -> None:
        self._framework = framework
        self.folder = folder
        self.default_locale = normalize_locale(default_locale)
        self._catalog = lru_cache(maxsize=256)(self._load)

    @property
    def locale(self) -> str:
        """The current locale, else the default."""
        return current_locale() or self.default_locale

    def gettext(self, message: str) -> str:
        # A catalog keeps its header under the empty message.
        return message and self._catalog(self.locale).gettext(message)

    def ngettext(self, singular: str, plural: str, count: int) -> str:
        return self._catalog(self.locale).ngettext(singular, plural, _whole(count))

    def pgettext(self, context: str, message: str) -> str:
        return self._catalog(self.locale).pgettext(context, message)

    def npgettext(self, context: str, singular: str, plural: str, count: int) -> str:
        return self._catalog(self.locale).npgettext(context, singular, plural, _whole(count))

    def _load(self, locale: str) -> NullTranslations:
        chain = NullTranslations()
        for folder in filter(None, (self.folder, _BUILT_IN)):
            if folder is _BUILT_IN and (borrowed := self._framework(locale)):
                chain.add_fallback(borrowed)
            files = catalog_files(Path(folder))
            for name in fallbacks(locale):
                if name in files:
                    chain.add_fallback(_read(files[name], name))
        return chain


def gettext(message: str) -> str:
    """`message` in the current locale."""
    return _translator().gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    """The form of a message that goes with `count` in the current locale."""
    return _translator().ngettext(singular, plural, count)


def pgettext(context: str, message: str) -> str:
    """`message` in the current locale, in the sense that `context` names."""
    return _translator().pgettext(context, message)


def npgettext(context: str, singular: str, plural: str, count: int) -> str:
    """`ngettext`, in the sense that `context` names."""
    return _translator().npgettext(context, singular, plural, count)


def _translator() -> Translator:
    translator: Translator = context.current_app().translator
    return translator


def _whole(count: int) -> int:
    try:
        if not isinstance(count, str) and count == int(count):
            return abs(int(count))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"A plural form is chosen by a whole number, not by {count!r:.40}.")


def catalog_files(folder: Path) -> dict[str, Path]:
    files = {}
    # The .po is read last and wins, since a .mo beside it may be stale.
    for suffix in ("[mM][oO]", "[pP][oO]"):
        for path in sorted(folder.glob(f"*/LC_MESSAGES/messages.{suffix}")):
            try:
                files[normalize_locale(path.parent.parent.name)] = path
            except UsageError:
                continue
    return files


def _read(path: Path, locale: str) -> GNUTranslations:
    from notify.i18n.po import compile_po

    try:
        return GNUTranslations(
            io.BytesIO(compile_po(path, locale) if path.suffix.lower() == ".po" else path.read_bytes())
        )
    except UnicodeError:
        raise ConfigurationError(f"The catalog {path} is not UTF-8; save it as UTF-8.") from None
    except (OSError, ValueError, LookupError, struct.error) as error:
        raise ConfigurationError(f"The catalog {path} cannot be read: {error}") from None
