"""`.html` and `.mjml` templates as designers write them."""

import re

import mrml
import pytest

from notify._util import project as project_module
from notify.channels.mail.message import MailMessage
from notify.channels.mail.render import shapes
from notify.channels.mail.render.fragments import Markdown
from notify.channels.text import Link
from notify.errors import RenderError
from notify.i18n.locales import use_locale
from tests.support.mail_rendering import Page, Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    return calls


def mjml(column, head=""):
    body = f"<mj-body><mj-section><mj-column>{column}</mj-column></mj-section></mj-body>"
    return f"<mjml><mj-head>{head}</mj-head>{body}</mjml>"


@pytest.mark.parametrize("rest", ["", "{# note #}<p>b</p>"])
@pytest.mark.parametrize("rule", ["@media(max-width:600px)", "@media print", "@supports (a:{{ 1 }})"])
def test_minified_css_that_opens_a_comment_is_named(project, rule, rest):
    with pytest.raises(RenderError, match=r"t0\.html, line 2: .*'\{#main'.*write '\{ #main'"):
        project.show(f"<style>\n{rule}{{#main .a{{top:0}}}}</style><p>a</p>{rest}", "html")


@pytest.mark.parametrize(
    "css",
    [
        "@media print{ #main{top:0}}",
        "{% raw %}@media print{#main{top:0}}{% endraw %}",
        "{# @media print{#main{top:0}} #}",
        "@media print {#note#}{p{top:0}}",
    ],
)
def test_other_css_and_comments_are_no_error(project, css):
    assert project.show(f"<style>{css}</style><p>a</p>", "html").text == "a\n"


def test_an_unclosed_comment_names_its_file(project):
    project.write("part.html", "a {# b")
    with pytest.raises(RenderError, match=r"part\.html, line 1: Missing end of comment"):
        project.show("{% include 'part.html' %}", "html")


WRITTEN = ["%unsubscribe_url%", "*|UNSUB|*", "sms:+15550100", "webcal://a.test/1.ics", "[unsubscribe]", "<%asm_url%>"]


@pytest.mark.parametrize("address", WRITTEN)
@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("html", '<a href="ADDRESS">a</a>'),
        ("html", "<style>a { top: 0 }</style><A HREF = 'ADDRESS'>a</A>"),
        ("html", '{% macro m() %}<a href="ADDRESS">a</a>{% endmacro %}{{ m() }}'),
        ("html", '{% raw %}<a href="ADDRESS">a</a>{% endraw %}'),
        ("html", '<a href="{% if false %}{{ v }}{% else %}ADDRESS{% endif %}">a</a>'),
        ("html", """<a href="{{ "ADDRESS" }}">a</a>"""),
        ("html", '{% trans %}<a href="ADDRESS">a</a>{% endtrans %}'),
        ("md", 'A <a href="ADDRESS">a</a>'),
    ],
)
def test_the_authors_own_address_is_kept(project, kind, source, address):
    if kind == "md" and address.startswith("<"):
        address = "-unsubscribe-"
    mail = project.show(source.replace("ADDRESS", address), kind)
    assert Page(mail.html).values_of("href") == [address]
    assert f"a ({address})" in mail.text


def test_a_merge_tag_in_braces_is_kept(project):
    mail = project.show('<style>a{top:0}</style><a href="{% raw %}{{{ pm:unsubscribe }}}{% endraw %}">a</a>', "html")
    assert 'href="{{{ pm:unsubscribe }}}"' in mail.html


def test_the_authors_address_in_markdown_or_a_translation_is_kept(project):
    project.catalog("ru", 'msgid "Text us"\nmsgstr "<a href=\\"sms:1\\">СМС</a>"\n')
    with use_locale("ru"):
        mail = project.show("{{ _('Text us') }} {{ v }}", "html", v=Markdown("[b](sms:2)"))
    assert mail.html == '<a href="sms:1">СМС</a> <a href="sms:2">b</a>'


@pytest.mark.parametrize("kind", ["html", "md"])
@pytest.mark.parametrize("start", ["sms:", "webcal://a.test/", "%base%/"])
def test_a_value_may_follow_the_authors_scheme_or_merge_tag(project, kind, start):
    mail = project.show(f'A <a href="{start}{{{{ v }}}}">a</a>', kind, v="15")
    assert Page(mail.html).values_of("href") == [f"{start}15"]


@pytest.mark.parametrize("kind", ["html", "mjml"])
@pytest.mark.parametrize(
    ("address", "value"),
    [
        ("{{ v }}", "javascript:alert(1)"),
        ("{{ v }}", " JavaScript:alert(1)"),
        ("{{ v }}", "java\tscript:alert(1)"),
        ("{{ v }}", "data:text/html,a"),
        ("{{ v }}", "sms:1"),
        ("{{ v }}", "%unsubscribe_url%"),
        ("{{ v }}", "https://a.test/\nb"),
        (" {{ v }}", "javascript:alert(1)"),
        ("java{{ v }}", "script:alert(1)"),
        ("{{ v }}:alert(1)", "javascript"),
        ("{{ 'java' }}{{ v }}", "script:alert(1)"),
        ("{{ 'java' ~ v ~ '' }}", "script:alert(1)"),
        ("javascript:{{ v }}", "alert(1)"),
        ("&#106;avascript:{{ v }}", "alert(1)"),
        ("data:text/html,{{ v }}", "a"),
        ("{% if false %}sms:{% endif %}{{ v }}", "javascript:alert(1)"),
        ("{% if true %}{{ v }}{% else %}sms:1{% endif %}", "javascript:alert(1)"),
        ("{{ v }}{% if true %}a:1{% endif %}", "javascript:"),
        ("{% include 'value.html' %}", "javascript:alert(1)"),
        ("{% block b %}{{ v }}{% endblock %}", "javascript:alert(1)"),
        ("{# sms: #}{{ v }}", "javascript:alert(1)"),
    ],
)
def test_a_value_cannot_decide_on_a_scheme_and_the_error_names_the_link(project, kind, address, value):
    project.write("value.html", "{{ v }}")
    links = f'<a href="sms:1">a</a><a href="%unsubscribe_url%">b</a><a href="{address}"><b>Pay</b> now</a>'
    source = links if kind == "html" else mjml(re.sub("<(/?)a", r"<\1mj-button", links))
    with pytest.raises(RenderError, match=rf"t0\.{kind}: The link 'Pay now' cannot be used") as raised:
        project.show(source, kind, v=value)
    assert "alert" not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        '<a href="{% if false %}sms:1"{% else %}{{ v }}"{% endif %}>',
        "<a href={% if true %} {{ v }}{% endif %}>",
        '{% raw %}<a href="{% endraw %}{{ v }}">',
        '{% include "start.html" %}{{ v }}">',
        """{{ _('<a href="%s">') % v }}""",
        """{{ _('<a href="%s:alert(1)">') % v[:10] }}""",
        """{{ _('<a href="{}">').format(' ' ~ v) }}""",
        """{% filter replace("[url]", v) %}<a href="[url]">{% endfilter %}""",
    ],
)
def test_an_address_that_is_written_in_pieces_is_checked(project, source):
    project.write("start.html", '<a href="')
    with pytest.raises(RenderError, match="scheme 'javascript'"):
        project.show(source, "html", v="javascript:alert(1)")


@pytest.mark.parametrize("suffix", ["html", "md", "txt"])
def test_an_empty_file_is_not_sent(project, suffix):
    with pytest.raises(RenderError, match=rf"t0\.{suffix}: The file is empty"):
        project.show("\n", suffix)


@pytest.mark.parametrize(
    ("kind", "source", "name"),
    [
        ("html", '<img alt="Logo" src="{{ v }}">', "The <img> 'Logo'"),
        ("html", '<a href="{{ v }}"><img alt="Logo" src="cid:a"></a>', "The link 'Logo'"),
        ("html", '<a href="{{ v }}">{{ v }}</a>', "The link that shows its own address"),
        ("html", "<form ACTION = '{{ v }}'>", "The <form>"),
        ("html", '<!--[if mso]><v:roundrect href="{{ v }}"><![endif]-->', "The <v:roundrect>"),
        ("mjml", '<mjml><mj-body><mj-section background-url="{{ v }}" /></mj-body></mjml>', "The <mj-section>"),
        ("md", "[Pay {{ 1 }}]({{ v }})", "The link 'Pay 1'"),
        ("md", "{{ button('Pay', v) }}", "The link 'Pay'"),
    ],
)
def test_each_kind_of_address_is_named_without_showing_it(project, kind, source, name):
    with pytest.raises(RenderError, match=f"{name} cannot be used. A link needs a whole address") as raised:
        project.show(source, kind, v="/pay?token=secret")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="DISPLAY: NONE">Soon</div>',
        '<span style="visibility:hidden">Soon</span>',
        '<div style="max-height:0px;overflow:hidden">Soon</div>',
        '<div style="opacity:0;">Soon</div>',
        "<div hidden>Soon</div>",
        '<style>.preheader { display: none !important }</style><span class="preheader">Soon</span>',
        "<div>&#847;&zwnj;&nbsp; &#8199;&shy;</div>",
    ],
)
def test_hidden_text_is_not_in_the_text_part(project, hidden):
    shown = '<p style="opacity:0.9;mso-hide:all;font-size:0;line-height:0;overflow:hidden">Hi</p>'
    assert project.show(hidden + shown, "html").text == "Hi\n"


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ("<td><p>Lamp</p></td><td><p>$9</p></td>", "Lamp  $9"),
        ("<td>Lamp<td>&nbsp;<td><div><b>$9</b></div>", "Lamp  $9"),
        ("<td><table><tr><td>Lamp</table><td><table><tr><td>$9</table>", "Lamp  $9"),
        ("<td><p>Lamp</p><p>Brass</p><td><p>$9</p>", "Lamp  $9\nBrass"),
        ("<td>Ada<br>Leeds<td>Bob<br>York", "Ada\nLeeds\n\nBob\nYork"),
        ("<td><h2>News</h2><p>Long</p><td>Aside", "News\n\nLong\n\nAside"),
    ],
)
def test_a_row_is_on_a_line_unless_its_cells_are_columns_of_text(project, cells, text):
    assert project.show(f"<table><tr>{cells}</tr></table>", "html").text == f"{text}\n"


DOCTYPE = '<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.0 Transitional//EN" "http://www.w3.org/TR/xhtml1/DTD/a.dtd">'
STYLED = """<html><head><style>
td { color: red } .paid { color: green } tr:nth-child(even) td { top: 0 } .ExternalClass { width: 100% }
a:hover { color: blue }
@media (max-width: 600px) { td { color: black; background: url(data:a;b) } }
@font-face { font-family: A; src: url("a{b") }
</style><style data-css-inline="ignore">a:focus { left: 0 }</style>
<!--[if !mso]><!--><style>td { right: 0 }</style><!--<![endif]--></head>
<body><!--[if mso]><p>Outlook</p><![endif]-->{% block body %}{% endblock %}</body></html>"""


@pytest.mark.parametrize("has_sibling", [False, True])
def test_a_style_block_is_inlined_once_for_all_mails_of_a_shape(project, monkeypatch, has_sibling):
    calls = counted(monkeypatch, shapes, "inline_css")
    project.write("base.html", DOCTYPE + STYLED)
    project.write(
        "a.html",
        """{% extends "base.html" %}{% block body %}<table>*|IF:A|*{% for n in [1, 2] %}
        <tr><td class="{{ 'paid' if n < 2 }}"><a href="https://a.test/{{ id }}">{{ name }}</a></td></tr>
        {% endfor %}</table><pre>{{ id }}  {{ id }}</pre>{% endblock %}""",
    )
    if has_sibling:
        project.write("a.txt", "{{ id }}  {{ id }}\n")
    for id, name in enumerate(["Ada", "O'Brien <b> & {{ sons }}"]):
        mail = project.render(MailMessage().template("a.html", id=id, name=name))
        page = Page(mail.html)
        assert page.values_of("style", "td") == ["color: green;", "color: red;top: 0;"]
        assert (page.inside["a"], page.values_of("href")) == ([name] * 2, [f"https://a.test/{id}"] * 2)
        assert mail.text.endswith(f"{id}  {id}\n")
    assert len(calls) == 1
    assert mail.html.startswith(DOCTYPE)
    for kept in [
        "a:hover { color: blue !important; }",
        "td { color: black !important; background: url(data:a;b) !important}",
        '@font-face { font-family: A; src: url("a{b") }',
        ".ExternalClass { width: 100%; }",
        "a:focus { left: 0 }",
        "<!--[if !mso]><!--><style>td { right: 0 }</style><!--<![endif]-->",
        "<!--[if mso]><p>Outlook</p><![endif]-->",
        "<table>*|IF:A|*",
    ]:
        assert kept in mail.html


def test_html_without_a_style_block_goes_out_as_written(project):
    source = "<TABLE><tr><td class=a>&nbsp;<br/></TABLE>"
    assert project.show(source, "html").html == source


def test_a_themes_states_and_media_rules_stay_and_win(project):
    project.write("mail/themes/a.css", ".button a:hover { color: pink } @media print { p { top: 0 } } .none { top: 0 }")
    html = project.render(MailMessage().action("Go", "https://a.test").theme("a")).html
    assert ".button a:hover { color: pink !important; }" in html
    assert "@media print { p { top: 0 !important} }" in html
    assert ".none" not in html
    assert ".panel {" not in html


ORDER = """<mjml><mj-head><mj-title>"{{ subject }}"</mj-title><mj-preview>Soon</mj-preview></mj-head><mj-body>
{% include "parts/top.mjml" %}
{% for item in items if item.price < 100 %}
<mj-section>
  <mj-column><mj-text>{{ item.name }}</mj-text></mj-column>
  <mj-column><mj-text>${{ item.price }}</mj-text></mj-column>
</mj-section>
{% endfor %}
<mj-section>{% for n in range(3) %}<mj-column><mj-divider /></mj-column>{% endfor %}</mj-section>
<mj-section><mj-column>
  <mj-table>{% for item in items %}<tr><td>{{ loop.index }}</td><td>{{ item.price }}</td></tr>{% endfor %}</mj-table>
  <mj-button href="{{ url }}" background-color="{{ shade }}">Pay</mj-button>
  <mj-text>1 < 2, {{ note }}, <a href="*|UNSUB|*">leave</a></mj-text>
</mj-column></mj-section>
</mj-body></mjml>"""


def test_mjml_takes_loops_and_includes_and_is_compiled_once_for_a_shape(project, monkeypatch):
    calls = counted(monkeypatch, mrml, "to_html")
    project.write("parts/top.mjml", "<mj-section><mj-column><mj-text>Hi {{ name }}</mj-text></mj-column></mj-section>")
    for name in ["Ada", 'x<mj-include path="a" /> & {{ 1 }} "</mj-text>x']:
        items = [{"name": name, "price": 9}, {"name": "Sofa", "price": 900}]
        values = {"name": name, "items": items, "shade": "red", "note": Link("https://a.test/n", "note")}
        mail = project.show(ORDER, "mjml", url=f"https://a.test/?a={len(name)}&b=1", **values)
        assert mail.text == (
            f"Hi {name}\n\n{name}  $9\n\n1  9\n\n2  900\n\nPay (https://a.test/?a={len(name)}&b=1)\n\n"
            "1 < 2, note (https://a.test/n), leave (*|UNSUB|*)\n"
        )
        page = Page(mail.html)
        assert f"Hi {name}" in page.text
        assert page.values_of("aria-label") == ['"Notification"']
        assert sum("mj-column-per-33" in name for name in page.values_of("class")) == 3
    assert len(calls) == 1


def test_mj_include_reads_templates_beside_the_file(project):
    project.write("shop/a.mjml", mjml('<mj-include path="./whole" /><mj-include path="../b.html" type="html" />',
                                      '<mj-include path="a.css" type="css" css-inline="inline" />'))  # fmt: skip
    project.write("shop/a.css", "b { top: 0 }")
    project.write("b.html", "<i>{{ v }}</i>")
    head = '<mj-head><mj-attributes><mj-text color="pink" /></mj-attributes></mj-head>'
    project.write("shop/whole.mjml", f"<mjml>{head}<mj-body><mj-text><b>{{{{ v }}}}</b></mj-text></mj-body></mjml>")
    html = project.render(MailMessage().template("shop/a.mjml", v="<")).html
    page = Page(html)
    assert (page.inside["b"], page.inside["i"], page.values_of("style", "b")) == (["<"], ["<"], ["top: 0;"])
    assert "color:pink" in html


def test_mjml_has_translations_and_a_text_sibling(project):
    project.write("a.mjml", mjml("<mj-text>Hi</mj-text>"))
    project.write("a.txt", "Own text")
    project.write("a.ru.mjml", mjml("<mj-text>Привет</mj-text>"))
    assert project.render(MailMessage().template("a.mjml")).text == "Own text"
    with use_locale("ru"):
        assert project.render(MailMessage().template("a.mjml")).text == "Привет\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (mjml("<mj-text>a"), "<mj-text> is not closed before </mj-column>"),
        (mjml("<mj-txet>a</mj-txet>"), "<mj-txet> is not an MJML tag"),
        (mjml("<mj-text color=“red”>a</mj-text>"), "straight quotes"),
        (mjml("", "<mj-text>a</mj-text>"), "near .*<mj-text"),
        (mjml('<mj-include path="gone" />'), "There is no gone.mjml"),
        (mjml('<mj-include path="../a" />'), "must stay inside the templates folder"),
        ("<p>a</p>", "must be inside <mjml>"),
    ],
)
def test_a_mistake_in_mjml_names_its_file_and_cause(project, source, cause):
    with pytest.raises(RenderError, match=rf"t0\.mjml.*{cause}"):
        project.show(source, "mjml")


def test_mjml_without_the_extra_says_what_to_install(project, monkeypatch):
    monkeypatch.setattr(project_module, "find_spec", lambda _: None)
    with pytest.raises(RenderError, match=r"t0\.mjml.*pip install 'notify-via\[mjml\]'"):
        project.show(mjml(""), "mjml")


@pytest.mark.parametrize(
    "value", ["red;display:none", "red}p{display:none", "URL(https://a.test/x)", "a'b", 'a" id="b', "red/*"]
)
@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ('<p style="margin:0;color:{{ value }}">a</p>', "html"),
        ("<style>p { color: {{ value }} }</style><p>a</p>", "html"),
        ('<style>{% include "colors.css" %}</style><p>a</p>', "html"),
        (mjml('<mj-text color="{{ value }}">a</mj-text>'), "mjml"),
    ],
)
def test_a_value_cannot_add_css(project, source, suffix, value):
    project.write("colors.css", "p { color: {{ value }} }")
    assert "rgb(1, 2, 3)" in project.show(source, suffix, value="rgb(1, 2, 3)").html
    with pytest.raises(RenderError, match="line 1: A value in CSS must be one property's value"):
        project.show(source, suffix, value=value)


def test_css_takes_fonts_addresses_and_the_authors_own_declarations(project):
    source = (
        "<style>p { font-family: {{ font }}; background: url({{ image }}) }</style><p>a</p>"
        '<i style="{{ own }}">b</i><b style="color:{{ own|safe }}">c</b>'
    )
    mail = project.show(source, "html", font="'Segoe UI', serif", image="https://a.test/a (1).png?a&b", own="a:b;c:d")
    assert Page(mail.html).values_of("style") == [
        "font-family: 'Segoe UI', serif;background: url(https://a.test/a%20%281%29.png?a&b);",
        "a:b;c:d",
        "color:a:b;c:d",
    ]


def test_an_mjml_background_stays_one_address(project):
    source = '<mjml><mj-body><mj-section background-url="{{ image }}"></mj-section></mj-body></mjml>'
    html = project.show(source, "mjml", image="https://a.test/a');color:red").html
    assert Page(html).values_of("background") == ["https://a.test/a%27%29;color:red"]


def test_a_value_starts_no_tag_or_attribute(project):
    source = "<{{ tag }} class={{ name }}>Ada <{{ email }}> <{{ name }}></{{ tag }}>"
    mail = project.show(source, "html", tag="p", name="img onerror=a", email="ada@a.test")
    assert Page(mail.html).tags == [("p", {"class": "img onerror=a"})]
    assert mail.text == "Ada <ada@a.test> <img onerror=a>\n"


def test_what_outlook_must_not_show_stays_hidden_from_it(project):
    html = project.show("<style>p { color: red }</style><p>a</p><![if !mso]><b>b</b><![endif]>", "html").html
    assert "<![if !mso]><b>b</b><![endif]>" in html


def test_a_rule_that_reads_an_address_wins_over_the_inlined_ones(project):
    source = '<style>a { color: red } a[href^="tel"] { color: blue }</style><a href="tel:1">a</a>'
    assert 'a[href^="tel"] { color: blue !important; }' in project.show(source, "html").html


@pytest.mark.parametrize("suffix", ["md", "html"])
@pytest.mark.parametrize("tag", ["b", "div", "blockquote", "ul", "table"])
def test_tags_left_open_in_a_loop_lose_no_text(project, tag, suffix):
    source = f"{{% for n in range(1500) %}}<{tag}>w {{% endfor %}}<i hidden><b>w</b></i>"
    assert project.show(source, suffix).text.count("w") == 1500


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("<html><head><title>T</title><p>a</p></html>", "a"),
        ("<p hidden>a<div>b</div><embed hidden>c", "b\n\nc"),
        ("<ul>Bring:<li>a</li></ul>", "Bring:\n\n- a"),
        ("<table><tr><th>h</th></tr><p>None yet</p></table>", "None yet\n\nh\n-"),
        ('<pre>a  b<br><a href="https://a.test">c</a></pre>', "a  b\nc (https://a.test)"),
    ],
)
def test_the_text_has_all_that_a_browser_shows(project, source, text):
    assert project.show(source, "html").text == text + "\n"


def test_a_design_with_a_loop_has_a_shape_for_each_number_of_rows(project, monkeypatch):
    inlined = counted(monkeypatch, shapes, "inline_css")
    source = (
        "<style>.odd { color: red }</style><p>Hi {{ name }},</p><table>{% for n in range(rows) %}"
        '<tr class="{{ loop.cycle("odd", "even") }}"><td><img src="{{ url }}.png" alt="{{ name }}">{{ name }}</td></tr>'
        '{% endfor %}</table><!--[if mso]><v:roundrect href="{{ url }}">{{ name }}</v:roundrect><![endif]-->'
    )
    for n in range(30):
        html = project.show(source, "html", name=f"O'Hara & <{n}> Co", url=f"https://a.test/?a&b={n}", rows=n % 3).html
        assert set(re.findall(r"(?:&lt;|b=)(\d+)", html)) == {str(n)}
    assert len(inlined) == 3
