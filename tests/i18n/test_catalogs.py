import io
import re
from decimal import Decimal
from pathlib import Path

import django
import pytest
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from notify.channels.mail.render.renderer import THEME_FOLDER
from notify.errors import ConfigurationError, UsageError
from notify.i18n.catalogs import Translator, _read, gettext, ngettext, npgettext, pgettext
from notify.i18n.locales import normalize_locale, use_locale
from tests.support.mail_rendering import Project

RUSSIAN = """\
msgid "Hello"
msgstr "Привет"

#, fuzzy
msgid "Guess"
msgstr "Догадка"

msgctxt "month"
msgid "May"
msgstr "Май"

msgid "file"
msgid_plural "files"
msgstr[0] "файл"
msgstr[1] "файла"
msgstr[2] "файлов"

msgctxt "tool"
msgid "file"
msgid_plural "files"
msgstr[0] "напильник"
msgstr[1] "напильника"
msgstr[2] "напильников"
"""
HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset={}\\n"\n\n'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, locale="ru")
    with project.activate():
        yield project


@pytest.mark.parametrize(
    "content",
    [
        RUSSIAN,
        "\ufeff" + RUSSIAN.replace("\n", "\r\n"),
        "#, fuzzy\n" + HEADER.format("UTF-8") + RUSSIAN,
        HEADER.format("CHARSET") + RUSSIAN,
        HEADER.format("ISO-8859-1") + RUSSIAN,
    ],
    ids=["plain", "bom-crlf", "fuzzy-header", "unset-charset", "stale-charset"],
)
def test_an_uncompiled_catalog(project, content):
    project.catalog("ru", content)
    assert [gettext("Hello"), gettext("Guess"), gettext("Other"), gettext("")] == ["Привет", "Guess", "Other", ""]
    assert [pgettext("month", "May"), gettext("May")] == ["Май", "May"]
    assert [ngettext("file", "files", count) for count in (21, 3, 11)] == ["файл", "файла", "файлов"]
    assert npgettext("tool", "file", "files", 2) == "напильника"
    with use_locale("xx"):
        assert [gettext("Hello"), ngettext("file", "files", 21)] == ["Hello", "files"]


def test_a_compiled_catalog_serves_unless_its_source_is_there(project):
    compiled = io.BytesIO()
    write_mo(compiled, read_po(io.StringIO(RUSSIAN), locale="ru"))
    project.write("ru/LC_MESSAGES/messages.mo", compiled.getvalue(), "translations")
    assert gettext("Hello") == "Привет"
    project.catalog("ru", RUSSIAN.replace("Привет", "Здравствуйте"))
    assert Translator(project.root / "translations", "ru").gettext("Hello") == "Здравствуйте"


def test_a_region_falls_back_to_its_language_entry_by_entry(project):
    plural = 'msgid "day"\nmsgid_plural "days"\nmsgstr[0] "{}"\nmsgstr[1] "{}"\n\n'
    project.catalog("pt-BR", 'msgid "Bus"\nmsgstr "Ônibus"\n\nmsgid "Yes"\nmsgstr ""\n\n' + plural.format("", ""))
    project.catalog(
        "pt", 'msgid "Bus"\nmsgstr "Autocarro"\n\nmsgid "Yes"\nmsgstr "Sim"\n\n' + plural.format("dia", "dias")
    )
    with use_locale("pt_BR"):
        assert [gettext("Bus"), gettext("Yes"), gettext("No")] == ["Ônibus", "Sim", "No"]
        assert ngettext("day", "days", 2) == "dias"


@pytest.mark.parametrize("locale", ["ru", "xx"])
def test_the_plural_rule_in_the_header_wins(project, locale):
    header = 'msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=(n > 5);\\n"\n\n'
    project.catalog(locale, header + 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] "few"\nmsgstr[1] "many"\n')
    with use_locale(locale):
        assert [ngettext("a", "b", count) for count in (3, 21)] == ["few", "many"]


def test_a_catalog_for_a_language_unknown_to_babel(project):
    project.catalog("tlh", 'msgid "Hello"\nmsgstr "nuqneH"\n')
    with use_locale("tlh"):
        assert gettext("Hello") == "nuqneH"


def test_the_users_catalog_overrides_built_in_words(project):
    project.catalog("ru", 'msgid "Sent by %(app)s"\nmsgstr "От %(app)s"\n')
    assert gettext("Sent by %(app)s") == "От %(app)s"


@pytest.mark.parametrize("locale", ["ru", "ar"])
def test_every_word_of_the_theme_is_translated(locale):
    sources = "".join(path.read_text(encoding="utf-8") for path in THEME_FOLDER.glob("*.*"))
    messages = set(re.findall(r'_\("(.*?)"', sources))
    assert messages
    for message in messages:
        translation = Translator(None, locale).gettext(message)
        assert translation != message
        assert re.findall(r"%\(\w+\)s", translation) == re.findall(r"%\(\w+\)s", message)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("messages.po", RUSSIAN.encode("cp1251"), "save it as UTF-8"),
        ("messages.po", RUSSIAN.encode("utf-16"), "save it as UTF-8"),
        ("messages.po", 'msgid "a"\nmsgstring "b"\n', "line 2"),
        ("messages.po", 'msgid "Hello"\nmsgstr "Привет\n', "line 2"),
        ("messages.po", 'msgid "Hello"\nmsgstr “Привет”\n', "line 2"),
        ("messages.mo", b"not a catalog", "cannot be read"),
        ("messages.mo", b"", "cannot be read"),
    ],
)
def test_a_broken_catalog_is_named(project, name, content, cause):
    project.write(f"ru/LC_MESSAGES/{name}", content, "translations")
    with pytest.raises(ConfigurationError, match=f"{name}.*{cause}"):
        gettext("Hello")


def test_a_count_must_be_whole(project):
    project.catalog("ru", RUSSIAN)
    assert [ngettext("file", "files", count) for count in (Decimal(2), -1)] == ["файла", "файл"]
    for count in (1.5, "2", None):
        with pytest.raises(UsageError, match="whole number"):
            ngettext("file", "files", count)


def translator_of(folder, name, text, locale=None):
    (folder / name / "LC_MESSAGES").mkdir(parents=True)
    (folder / name / "LC_MESSAGES/messages.po").write_text(text, encoding="utf-8")
    return Translator(folder, locale or name)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Plural-Forms: nplurals=2; plural=(n > 1);", "aabb"),
        ("Plural-Forms: nplurals=1; plural=0;", "aaaa"),
        ("Language: \\nPlural-Forms: nplurals=2; plural=(n > 2);", "aaab"),
        ("Language: french\\nPlural-Forms: nplurals=2; plural=(n > 2);", "aaab"),
        ("PO-Revision-Date: last week\\nPlural-Forms: nplurals=INTEGER; plural=EXPRESSION;", "aacc"),
    ],
)
def test_a_spare_plural_form_is_ignored_and_only_the_rule_matters_in_a_header(tmp_path, header, expected):
    entry = 'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "a"\nmsgstr[1]\t"b"\nmsgstr[2]"c"\nmsgstr[3] "d"\n'
    translator = translator_of(tmp_path, "fr", f'msgid ""\nmsgstr "{header}\\n"\n\n{entry}')
    assert "".join(translator.ngettext("file", "files", count) for count in range(4)) == expected


def test_a_folder_named_by_script_serves_a_locale_named_by_region(tmp_path):
    assert translator_of(tmp_path, "zh_Hans", 'msgid "Hello"\nmsgstr "你好"', "zh-CN").gettext("Hello") == "你好"


def test_every_catalog_of_django_is_read():
    root = Path(django.__file__).parent
    read = {path: _read(path, normalize_locale(path.parts[-3])) for path in root.rglob("*.po")}
    assert len(read) > 1000
    french = read[root / "conf/locale/fr/LC_MESSAGES/django.po"]
    assert [french.ngettext("%(num)d day", "%(num)d days", count).split()[1] for count in (1, 2)] == ["jour", "jours"]


def test_the_extension_may_be_in_capitals(tmp_path):
    translator = translator_of(tmp_path, "ru", RUSSIAN)
    (tmp_path / "ru/LC_MESSAGES/messages.po").rename(tmp_path / "ru/LC_MESSAGES/messages.PO")
    assert translator.gettext("Hello") == "Привет"
