import asyncio
from enum import Enum

import pytest
from babel import Locale

from notify.errors import UsageError
from notify.i18n.locales import current_locale, fallbacks, normalize_locale, text_direction, use_locale


class Language(Enum):
    GERMAN = "de"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("pt-BR", "pt_BR"),
        ("PT_br", "pt_BR"),
        (" ru_RU.UTF-8\n", "ru_RU"),
        ("de_DE@euro", "de_DE"),
        ("sr_RS@latin", "sr_Latn_RS"),
        ("zh-hant-tw", "zh_Hant_TW"),
        ("es-419", "es_419"),
        ("C.UTF-8", "en"),
        ("xx", "xx"),
        (Locale("pt", "BR"), "pt_BR"),
        (Language.GERMAN, "de"),
    ],
)
def test_spellings_of_a_locale(given, expected):
    assert normalize_locale(given) == expected
    assert normalize_locale(expected) == expected


@pytest.mark.parametrize(
    "given", ["", "../en", "en/US", "en\\x", "English", "en US", "ру", "en" * 9999, None, 5, ["en"]]
)
def test_what_is_not_a_locale_is_refused(given):
    with pytest.raises(UsageError, match="'pt-BR'"):
        normalize_locale(given)


def test_the_locale_is_restored_after_an_error():
    with use_locale("pt-br"):
        with pytest.raises(KeyError), use_locale("ar"):
            raise KeyError
        assert current_locale() == "pt_BR"
    assert current_locale() is None


def test_each_task_has_its_own_locale():
    async def work(locale):
        with use_locale(locale):
            await asyncio.sleep(0)
            return current_locale()

    async def both():
        return await asyncio.gather(work("ru"), work("ar"))

    assert asyncio.run(both()) == ["ru", "ar"]


def test_fallbacks():
    assert fallbacks("pt_BR") == ["pt_BR", "pt"]
    assert fallbacks("zh_Hant_TW") == ["zh_Hant_TW", "zh_Hant", "zh_TW", "zh"]


def test_direction():
    assert {text_direction(name) for name in ["ar", "ar_ZZ", "he_IL", "fa", "ur"]} == {"rtl"}
    assert {text_direction(name) for name in ["en", "ru", "xx", "en_A_B_C"]} == {"ltr"}


@pytest.mark.parametrize(
    ("locale", "folders", "found"),
    [
        ("zh-CN", "zh_Hant zh_Hans", "zh_Hans"),
        ("zh-TW", "zh zh_Hans zh_Hant", "zh_Hant"),
        ("zh-hans", "zh_TW zh_CN", "zh_CN"),
        ("zh-Hant", "zh zh_CN zh_TW", "zh_TW"),
        ("zh-HK", "zh_CN zh_TW", "zh_TW"),
        ("zh-HK", "zh_Hant zh_HK", "zh_HK"),
        ("zh-Hans-HK", "zh_HK zh_CN", "zh_CN"),
        ("zh-Hans-TW", "zh_TW zh", "zh"),
        ("zh-Hant-CN", "zh_CN zh", "zh_CN"),
        ("pt-Latn-PT", "pt_BR pt", "pt"),
        ("zh", "zh_Hant zh_Hans", "zh_Hans"),
        ("zh-TW", "zh_Hans zh_CN", None),
        ("sr-ME", "sr sr_Latn", "sr_Latn"),
        ("sr-RS", "sr sr_Latn", "sr"),
        ("sr@latin", "sr_RS sr_Latn_RS", "sr_Latn_RS"),
        ("no-NO", "nb nn", "nb"),
        ("he", "iw", "iw"),
        ("pt", "pt_BR", None),
    ],
)
def test_a_name_finds_others_for_its_script_and_language(locale, folders, found):
    assert next((name for name in fallbacks(normalize_locale(locale)) if name in folders.split()), None) == found
