import os

import pytest
from jinja2 import Environment

from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.fragments import Markdown
from notify.channels.text import Link
from notify.errors import RenderError
from notify.i18n.locales import use_locale
from tests.support.mail_rendering import Page, Project

INVOICE = """\
# Счёт {{ id }}

{# One row an item. #}
| Item | Price |
|---|--:|
{% for item in items %}
  {% if item.price %}
| {{ item.name }} | {% if true %}{{ item.price }}{% endif %}
  {% endif %}
{% endfor %}

{% call panel() %}
    Soon:
    - one
    - two

    {{ button("Pay", "https://a.test/pay") }}
    Thanks.
{% endcall %}
{% trans %}Goodbye{% endtrans %}

{% if id %}
    Indented **text**.
{% endif %}
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("source", [INVOICE, "\ufeff" + INVOICE.replace("\n", "\r\n")], ids=["plain", "bom-crlf"])
def test_a_markdown_template(project, source):
    items = [{"name": "Lamp", "price": 96}, {"name": "Gift", "price": 0}, {"name": "Pen", "price": 2}]
    mail = project.show(source, id=7, items=items)
    assert mail.text == (
        "Счёт 7\n\nItem  Price\n----  -----\nLamp     96\nPen       2\n\n"
        "Soon:\n\n- one\n- two\n\nPay: https://a.test/pay\n\nThanks.\n\nGoodbye\n\nIndented text.\n"
    )
    page = Page(mail.html)
    assert (page.inside["h1"], page.inside["li"], page.inside["strong"]) == (["Счёт 7"], ["one", "two"], ["text"])
    assert "" not in page.inside["p"]


def test_markdown_as_text(project):
    source = (
        "> a\n>\n> b\n\n3. c\n    - d\n4. e\n\n---\n\n```\n x  <y>\n```\n\nf  \ng\nh &amp; <a@a.test> <https://a.test>"
    )
    assert project.show(source).text == (
        f"> a\n>\n> b\n\n3. c\n   - d\n4. e\n\n{'-' * 20}\n\n x  <y>\n\nf\ng h & a@a.test https://a.test\n"
    )


def test_raw_blocks_and_whitespace_control_are_left_alone(project):
    assert project.show("{% raw %}\n{% if a %}\n{% endraw %}", "txt").text == "\n{% if a %}\n"
    assert project.show("a\n{%- if true -%}\n   b\n{% endif %}\n", "txt").text == "ab\n"


def test_a_markdown_template_takes_its_place_among_lines(project):
    project.write("a.md", "{{ name }} {{ values }}")
    message = MailMessage().line("one").template("a.md", name="two", values=3).line("four").greeting("Hi")
    assert project.render(message).text == "Hi\n\none\n\ntwo 3\n\nfour\n"


def test_a_component_may_sit_in_a_cell(project):
    mail = project.show("| a | b |\n|---|---|\n| c | {{ button('Go', 'https://a.test') }} |")
    assert mail.text.splitlines()[-1] == "c  Go: https://a.test"


def test_an_html_template_stands_alone_and_its_text_is_derived(project):
    source = """<html><head><title>T</title><body>
        <div style="display: none">hidden</div>
        <table><tr><td><h1>{{ subject }}</h1><td><p>Hi   {{ name }}<p>{{ note }}, {{ link }}</table>
        <table><tr><th>A<th>B<tr><td>1<td>2<tr><td colspan=2>3</table>{{ "<hr>" | safe }}"""
    mail = project.show(
        source, "html", name="<Ada>", note=Markdown("**{}**").format("<"), link=Link("https://a.test", "L")
    )
    assert mail.html.startswith("<html><head><title>T</title>")
    assert 'Hi   &lt;Ada&gt;<p><strong>&lt;</strong>, <a href="https://a.test">L</a></table>' in mail.html
    assert mail.text == f"Notification\n\nHi <Ada>\n\n<, L (https://a.test)\n\nA  B\n-  -\n1  2\n3\n\n{'-' * 20}\n"


@pytest.mark.parametrize("source", ["a\n\nb", "a\n\n- b", "- a\n- b"])
def test_markdown_of_several_blocks_in_an_html_template_is_well_formed(project, source):
    html = project.show("{{ v }}", "html", v=Markdown(source)).html
    assert html.count("<p>") == html.count("</p>")
    assert "<p><" not in html


def test_a_sibling_gives_the_text_part(project):
    project.write("a.html", "{% for n in numbers %}<b>{{ n }}</b>{% endfor %}")
    project.write("a.txt", "{% for n in numbers %}<{{ n }}>{% endfor %}")
    project.write("a.ru.html", "<b>Привет</b>")
    mail = project.render(MailMessage().template("a.html", numbers=iter("1&")))
    assert (mail.html, mail.text) == ("<b>1</b><b>&amp;</b>", "<1><&>")
    with use_locale("ru"):
        assert project.render(MailMessage().template("a.html")).text == "Привет\n"


def test_a_text_template_has_no_html(project):
    mail = project.show("{{ a }} {{ b }} {{ c }}", "txt", a="<&>", b=Link("https://a.test", "L"), c=Markdown("**c**"))
    assert (mail.html, mail.text) == (None, "<&> L (https://a.test) c")


def test_lines_are_not_silently_dropped_for_a_standalone_template(project):
    project.write("a.html", "a")
    with pytest.raises(RenderError, match="would be lost"):
        project.render(MailMessage().line("b").template("a.html"))


@pytest.mark.parametrize("kind", ["md", "html", "txt"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if true %}\n{% endif %}\n{{ 1 }} {{ nmae }}", "line 3: 'nmae' is undefined"),
        ("a\n{{ user.nmae }}", "line 2: .* no attribute 'nmae'"),
        ("{{ _('%(a)s', a=nmae) }}", "'nmae' is undefined"),
        ("{{ _('%(a)s') }}", r"uses %\(a\)s"),
        ("a\n{% if %}", "line 2: Expected an expression"),
        ("a\n{{ 1 / user.zero }}", "line 2: ZeroDivisionError"),
        ("{% include 'gone.md' %}", "line 1: There is no gone.md in .*templates"),
        ("é".encode("latin-1"), "save it as UTF-8"),
        ("a".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_mistake_names_its_file_and_cause(project, kind, source, cause):
    with pytest.raises(RenderError, match=rf"t0\.{kind}.*{cause}"):
        project.show(source, kind, user={"zero": 0})


@pytest.mark.parametrize(
    "call", ["button(x, 'https://a.test')", "button('a', x)", "table(x)", "table([[x]])", "panel(x)"]
)
def test_an_undefined_value_fails_in_a_component(project, call):
    with pytest.raises(RenderError, match="'x' is undefined"):
        project.show(f"{{{{ {call} }}}}")


def test_a_template_must_exist_inside_the_folder(project):
    project.write("outside.md", "a", ".")
    project.write("inside.md", "a")
    for name, cause in [("../outside.md", "must stay inside"), ("gone.md", "There is no gone.md")]:
        with pytest.raises(RenderError, match=cause):
            project.render(MailMessage().template(name))


def test_the_most_specific_language_wins_also_in_includes(project):
    for name in ["a.md", "a.pt.md", "a.pt-BR.md"]:
        project.write(name, name + " {% include 'end.md' %}")
    project.write("end.md", "bye")
    project.write("end.pt.md", "tchau")

    def text(locale):
        with use_locale(locale):
            return project.render(MailMessage().template("a.md")).text.strip()

    assert [text("pt_BR"), text("pt_PT"), text("de")] == ["a.pt-BR.md tchau", "a.pt.md tchau", "a.md bye"]


def test_a_translation_may_extend_its_original(project):
    project.write("a.md", "{% block hi %}Hi{% endblock %}!")
    project.write("a.ru.md", "{% extends 'a.md' %}{% block hi %}Привет{% endblock %}")
    with use_locale("ru"):
        assert project.render(MailMessage().template("a.md")).text == "Привет!\n"


def test_catalog_text_is_markdown_and_may_reorder_values(project):
    project.catalog(
        "ru",
        'msgid "%(a)s paid %(b)s"\nmsgstr "**%(b)s** от %(a)s, 100%"\n\n'
        'msgid "%(num)d day"\nmsgid_plural "%(num)d days"\n'
        'msgstr[0] "%(num)d день"\nmsgstr[1] "%(num)d дня"\nmsgstr[2] "%(num)d дней"\n\n'
        'msgid "Invoice Paid"\nmsgstr "Счёт оплачен"\n',
    )
    source = "{% trans %}{{ a }} paid {{ b }}{% endtrans %} {{ ngettext('%(num)d day', '%(num)d days', 3) }}"
    assert project.show(source, a="*A*", b=5).text == "*A* paid 5 3 days\n"
    with use_locale("ru"):
        mail = project.show(source, a="*A*", b=5)
        assert project.render(MailMessage(), name="InvoicePaid").subject == "Счёт оплачен"
    assert (mail.text, Page(mail.html).inside["strong"]) == ("5 от *A*, 100% 3 дня\n", ["5"])


def test_an_imported_translation_does_not_stick_to_the_first_locale(project):
    project.catalog("ru", 'msgid "Hi"\nmsgstr "Привет"\n')
    project.write("words.md", "{% set hi = _('Hi') %}")
    source = "{% from 'words.md' import hi %}{{ hi }}"
    assert project.show(source).text == "Hi\n"
    with use_locale("ru"):
        assert project.show(source).text == "Привет\n"


def test_a_file_is_compiled_once_for_all_locales_and_again_when_it_changes(tmp_path, monkeypatch):
    compiled, compile = [], Environment.compile
    monkeypatch.setattr(Environment, "compile", lambda *given: compiled.append(given[2]) or compile(*given))
    for word in ("One", "Two"):
        project = Project(tmp_path / os.fsdecode(b"caf\xe9"))
        project.write("own.txt", word + " {{ locale }}")
        for locale in ("en", "ru"):
            with use_locale(locale):
                assert project.render(MailMessage().template("own.txt")).text.strip() == f"{word} {locale}"
    assert compiled == ["own.txt", "own.txt"]


def test_a_file_that_text_has_included_is_still_escaped_in_html(project):
    project.write("shared.txt", "{{ name }}")
    source = "<p>{% include 'shared.txt' %}</p>"
    assert "<b>" in project.show(source, "txt", name="<b>").text
    assert "&lt;b&gt;" in project.show(source, "html", name="<b>").html
