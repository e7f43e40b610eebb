import re

import pytest

from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.direction import direction_of
from notify.i18n.locales import use_locale
from tests.support.mail_rendering import Page, Project

ARABIC, HEBREW = "تم شحن طلبك!", "ההזמנה נשלחה."


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, app_name="Acme")


def sides(html, tag):
    """Return each element's own `dir` and `text-align`."""
    return [
        (found.get("dir"), *re.findall(r"text-align: (\w+)", found.get("style", "")))
        for name, found in Page(html).tags
        if name == tag
    ]


@pytest.mark.parametrize(
    ("text", "direction"),
    [
        (ARABIC, "rtl"),
        (f"“{HEBREW}”", "rtl"),
        ("محمد commented on your post", "ltr"),
        ("iPhone 15 Pro الخاص بك في الطريق", "rtl"),
        ("افتح https://a.test/a/b ada@a.test", "rtl"),
        ("Привет", "ltr"),
        ("$9.00 – 10 ✓", None),
    ],
)
def test_most_words_decide(text, direction):
    assert direction_of(text) == direction


def test_each_line_takes_its_own_direction_from_one_compiled_mail(project):
    def render(*lines):
        return project.render(MailMessage().lines(lines)).html

    assert sides(render("Hi", ARABIC, "42"), "p") == [(None,), ("rtl", "right"), (None,)]
    assert sides(render(HEBREW, "Hi", "42"), "p") == [("rtl", "right"), (None,), (None,)]
    assert sides(render("Hi", "Привет", "42"), "p") == [(None,)] * 3
    assert project.renderer.cache_info().misses == 1


def test_an_english_line_in_a_mirrored_mail(project):
    with use_locale("he"):
        html = project.render(MailMessage().greeting(HEBREW).line("Nice work!").line(HEBREW)).html
    assert Page(html).values_of("dir", "html") == ["rtl"]
    assert sides(html, "p") == [("ltr", "left"), (None,)]
    # There is no Hebrew catalog, so the footer is in English.
    assert sides(html, "td")[-1] == ("ltr", "right")


def test_an_untranslated_mail_is_not_mirrored(project):
    def render(*lines):
        with use_locale("ar"):
            return project.render(MailMessage().lines(lines).table([["a", 1]], align=["start", "end"])).html

    english, arabic = render("Hello محمد, welcome", "Omar wrote:", ARABIC), render(ARABIC, ARABIC, "Hi")
    assert Page(english).values_of("dir", "html") == Page(english).values_of("dir", "table") == ["ltr"]
    assert Page(english).values_of("align")[-2:] == Page(arabic).values_of("align")[:-3:-1] == ["left", "right"]
    assert sides(english, "p") == [(None,), (None,), ("rtl", "right")]
    assert sides(english, "td")[-1] == ("rtl", "left")
    assert Page(arabic).values_of("dir", "html") == ["rtl"]


def test_a_templates_own_words_decide_over_a_name(project):
    html = project.show(f"{{{{ a }}}} wrote:\n\n{{{{ b }}}} {ARABIC}", a="محمد بن علي", b="Ada King").html
    assert sides(html, "p") == [(None,), ("rtl", "right")]


def test_lists_turn_whole_and_cells_keep_their_side(project):
    html = project.show("- {{ a }}\n- {{ a }}\n- Hi\n\n{{ table([[a, 'b']]) }}", a=ARABIC).html
    assert sides(html, "ul") == [("rtl", "right")]
    assert sides(html, "li") == [(None,), (None,), ("ltr", "left")]
    assert ("rtl",) in sides(html, "td")


def test_the_authors_direction_and_centring_stand(project):
    source = '<div align="center"><p>{{ a }}</p></div>\n\n<p dir="ltr">{{ a }}</p>'
    assert sides(project.show(source, a=ARABIC).html, "p") == [("rtl",), ("ltr",)]


def test_a_designed_mail_is_told_the_direction_of_its_text(project):
    source = '<p dir="{{ direction }}">{% for word in words %}{{ word }}{% endfor %}</p>'
    with use_locale("ar"):
        for text, direction in [("Hi", "ltr"), ("Hi", "ltr"), (ARABIC, "rtl")]:
            assert project.show(source, "html", words=iter([text])).html == f'<p dir="{direction}">{text}</p>'
