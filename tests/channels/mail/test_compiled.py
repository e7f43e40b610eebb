"""Values stay literal, whatever carries them, and one compiled_mail serves them all."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.compiled import MARK, CompiledCache, placeholder
from notify.channels.mail.render.fragments import Markdown
from notify.channels.mail.render.renderer import MAX_VALUES
from notify.channels.text import Link
from notify.errors import RenderError
from tests.support.mail_rendering import Page, Project

AWKWARD = f'**b** [l](https://e.test) <i x="1">&amp; `c` | \\_ {{{{ 1 }}}} %s %(v)s \' {placeholder(0)}'

EITHER_KIND = [
    "{{ v }}",
    "{% macro m(a) %}<b>{{ a }}</b>{% endmacro %}{{ m(v) }}{{ m(m(v)) }}",
    "{% macro m() %}<b>{{ caller(v) }}</b>{% endmacro %}{% call(a) m() %}{{ a }}{% endcall %}",
    "{% call echo(v) %}{% endcall %}",
    "{% set a %}<b>{{ v }}</b>{% endset %}{{ a }} {{ a | safe }} {{ a | trim }}",
    "{% set unused %}{{ v }}{% endset %}{{ v }}",
    "{% set a | default('') %}{{ v }}{% endset %}{{ a }}",
    "{% filter trim %} {{ v }} {% endfilter %}",
    "{% filter first | default(v) %}{% endfilter %}",
    "{{ v }} {% set a | first | default(v) %}{% endset %}{{ a }}",
    "{{ v | e }} {{ v | escape | e }}",
    "{{ 'a' ~ v ~ 1 }}",
    "{% macro m() %}<b>a</b>{% endmacro %}{{ m() ~ v }} {{ m() + v }} {{ [m(), v] | join(' ') }}",
    "{{ '%s' | format(v) }} {{ '{}'.format(v) }} {{ 'a' | replace('a', v) }}",
    "{% trans %}Hi <b>{{ v }}</b>{% endtrans %}",
    "{% trans n=2 %}{{ v }}{% pluralize %}{{ n }} of {{ v }}{% endtrans %}",
    "{{ _('Hi %(a)s', a=v) }} {{ pgettext('c', '%(a)s', a=v) }} {{ ngettext('a', '%(a)s', 2, a=v) }}",
    "{{ _(v) }} {{ gettext(v) }}",
    "{% set alias = _ %}{{ alias(v) }}",
    "{{ _('Hi %s') % v }} {{ _('Hi {}').format(v) }} {{ _('Hi %s') | format(v) }}",
    "{% for a in [v, v] %}{{ a }} {{ loop.index }}{% endfor %}",
    "{% for a in [[v]] recursive %}{{ a if a is string else loop(a) }}{% endfor %}",
    "{% include 'part.KIND' %}",
    "{% from 'macros.KIND' import bold %}{{ bold(v) }}",
    "{% extends 'base.KIND' %}lost{% block b %}{{ super() }} {{ v }}{% endblock %}",
    "{% if v %}{% extends 'base.KIND' %}{% endif %}lost",
    "{% block b %}{{ v }}{% endblock %} {{ self.b() }}",
    "{% autoescape true %}{% set a %}{{ v }}{% endset %}{{ a ~ v }}{% endautoescape %}",
]
MARKDOWN_ONLY = [
    "{{ v | safe }} {{ v | forceescape }} {{ markup(v) }} {{ markup('') ~ v }}",
    "{% autoescape false %}{{ v }}{% endautoescape %}",
    "{% set a %}{{ v }}{% endset %}{{ a | replace('#', '') | safe }} {{ a[0:] }}",
    "# {{ v }}\n\n> {{ v }}\n\n- {{ v }}\n\n**{{ v }}** _{{ v }}_",
    "`{{ v }}`",
    "```\n{{ v }}\n```",
    "[{{ v }}](https://a.test)",
    "<{{ v }}>",
    "<div>{{ v }}</div>",
    "| a | b |\n|---|---|\n| {{ v }} | c |",
    "{{ table([[v, 1]], [v, 'b']) }}",
    "{{ button(v, 'https://a.test') }}",
    "{{ panel(v) }}",
    "{% call panel() %}**{{ v }}**{% endcall %}",
    "{{ markdown(v) }}",
]
HELPERS = {"echo": lambda value, caller: value, "markup": Markup, "markdown": Markdown("*{}*").format}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"), link_schemes=["Shop"])
    for kind in ("md", "html"):
        project.write(f"part.{kind}", "<b>{{ v }}</b>")
        project.write(f"macros.{kind}", "{% macro bold(a) %}<b>{{ a }}</b>{% endmacro %}")
        project.write(f"base.{kind}", "Top {% block b %}{{ v }}{% endblock %}")
    return project


@pytest.mark.parametrize(
    ("kind", "source"),
    [*(("md", source) for source in EITHER_KIND + MARKDOWN_ONLY), *(("html", source) for source in EITHER_KIND)],
)
def test_a_value_stays_literal_in_each_construct(project, kind, source):
    source = source.replace("KIND", kind)
    plain = project.show(source, kind, v="VALUE", **HELPERS)
    misses = project.renderer.cache_info().misses
    awkward = project.show(source, kind, v=AWKWARD, **HELPERS)

    assert "VALUE" in Page(plain.html).text
    assert "lost" not in plain.text
    assert MARK not in plain.html + plain.text
    assert Page(awkward.html).text == Page(plain.html).text.replace("VALUE", AWKWARD)
    assert Page(awkward.html).shape == Page(plain.html).shape
    assert AWKWARD in awkward.text
    assert project.renderer.cache_info().misses == misses


SPECIALS = [*"*_`[]()<>&#|\\\"'!{}%-+= \n", "&lt;", "<script>", "](javascript:x)", "\n\n# ", placeholder(1)]
texts = st.lists(st.sampled_from(SPECIALS) | st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).map("".join)


@given(texts)
def test_any_text_stays_literal_in_the_builder(project, text):
    def build(value):
        message = MailMessage().greeting(value).line(value).line(Markdown("**{0}** `{0}`").format(value)).panel(value)
        return project.render(
            message.line(Markdown("> {}").format(Link("https://a.test", f"a{value}"))).salutation(value)
        )

    plain, mail = build("VALUE"), build(text)
    assert Page(mail.html).text == Page(plain.html).text.replace("VALUE", text)
    assert Page(mail.html).shape == Page(plain.html).shape
    assert mail.text == plain.text.replace("VALUE", text)


@given(texts)
def test_any_text_stays_literal_in_cells_and_attributes(project, text):
    source = "| a |\n|---|\n| {{ v }} |\n\n![{{ v }}](https://a.test/i.png \"{{ v }}\") <span title='{{ v }}'>a</span>"
    page = Page(project.show(source, v=text).html)
    assert page.inside["td"][-1].startswith(text)
    assert page.values_of("alt") + page.values_of("title") == [text] * 3
    assert page.shape == Page(project.show(source, v="a").html).shape


def test_characters_that_no_mail_can_carry(project):
    mail = project.render(MailMessage().subject("s\ud800").line("a\0\x1a\x0e\x1f\x0fb\r\nc\ud800").line("next"))
    assert (mail.subject, mail.text) == ("s\ufffd", "ab\nc\ufffd\n\nnext\n")
    assert Page(mail.html).inside["p"] == ["ab\nc\ufffd", "next"]


LINK_PLACES = [
    ("md", "[a]({{ v }})"),
    ("md", "[a][r]\n\n[r]: {{ v }}"),
    ("md", "<A HREF={{ v }}>a</A>"),
    ("md", "[a]({{ v[:4] }}{{ v[4:] }})"),
    ("md", "{{ button('a', v) }}"),
    ("md", "{{ link(v) }}"),
    ("html", "<a href='{{ v }}'>a</a>"),
    ("html", "{{ link(v) }}"),
]


@pytest.mark.parametrize(("kind", "source"), LINK_PLACES)
def test_a_link_target_is_checked(project, kind, source):
    for address in ['https://a.test/?a=1&copy=(2)"', "shop://open"]:
        mail = project.show(source, kind, v=address, link=Link)
        assert set(Page(mail.html).values_of("href")) == {address}
        assert address in mail.text
    for address in [
        "javascript:secret",
        " JaVaScript:secret",
        "java\nscript:secret",
        "data:text/html,secret",
        "/secret",
    ]:
        with pytest.raises(RenderError, match="link") as raised:
            project.show(source, kind, v=address, link=Link)
        assert "secret" not in str(raised.value)


def test_written_links_and_image_addresses_are_checked_too(project):
    for source in ["[a](javascript:x)", "![a]({{ 'file:///x' }})"]:
        with pytest.raises(RenderError, match="scheme"):
            project.show(source)


def test_a_value_cannot_add_parameters_to_a_link(project):
    source = "[a]({{ base }}/{{ path }}?q={{ v }}&r={{ v | urlencode }}&{{ {'s': v} | urlencode }})"
    mail = project.show(source, base="https://a.test", path="a b/c", v="a+b&c=#")
    address = "https://a.test/a%20b/c?q=a%2Bb%26c%3D%23&r=a%2Bb%26c%3D%23&s=a%2Bb%26c%3D%23"
    assert (Page(mail.html).values_of("href"), mail.text) == ([address], f"a ({address})\n")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("<p {{ v }}>a</p>", "name of an HTML tag or attribute"),
        ("<p onclick='{{ v }}'>a</p>", "onclick"),
        ("<script>{{ v }}</script>", "<script>"),
        ("<p style='color: {{ v }}'>a</p>", "colour"),
        ("| a |\n|---|\n| b | {{ v }} |", "lost"),
        ("{% filter upper %}**{{ v }}**{% endfilter %}", "values inside it"),
        ("{{ button(v, 'https://a.test') | upper }}", "values inside it"),
    ],
)
def test_a_value_with_no_safe_place_fails_the_render(project, source, cause):
    with pytest.raises(RenderError, match=cause):
        project.show(source, v="red; background: url(//e.test)")


def test_a_colour_may_go_in_a_style(project):
    assert "color: #f00" in project.show("<span style='color: {{ v }}'>a</span>", v="#f00").html


def test_a_filter_sees_values_and_never_placeholders(project):
    source = "{% set a %}Hi {{ v }}{% endset %}{{ a | upper }} {{ a | length }} {{ a == 'Hi ada' }} {{ a | reverse }}"
    assert project.show(source, v="ada").text == "HI ADA 6 True ada iH\n"


def test_a_reference_link_does_not_reach_the_next_mail(project):
    project.render(MailMessage().line(Markdown("[a][r]\n\n[r]: https://private.test")))
    assert project.render(MailMessage().line(Markdown("[b][r]"))).text == "[b][r]\n"


def test_one_conversion_serves_a_shape(tmp_path):
    project = Project(tmp_path)
    for n in range(5):
        project.render(MailMessage().subject(f"s{n}").line(f"l{n}").action(f"a{n}", f"https://a.test/{n}"))
    assert project.renderer.cache_info()[:2] == (4, 1)


def test_threads_never_get_each_others_text(tmp_path):
    project = Project(tmp_path)

    def render(n):
        return project.render(MailMessage().line(Markdown(f"*shape {n % 40}* {{}}").format(n))).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(render, range(400))) == [f"shape {n % 40} {n}\n" for n in range(400)]


def test_the_cache_drops_the_least_recently_used_by_number_and_size():
    cache = CompiledCache(max_entries=2, max_size=10)
    for key in "ab":
        cache.put(key, SimpleNamespace(size=1))
    cache.get("a")
    cache.put("c", SimpleNamespace(size=1))
    cache.put("too big", SimpleNamespace(size=11))
    assert [key for key in ("a", "b", "c", "too big") if cache.get(key)] == ["a", "c"]
    cache.put("d", SimpleNamespace(size=10))
    assert [key for key in "acd" if cache.get(key)] == ["d"]


def test_an_oversized_body_is_refused(project):
    with pytest.raises(RenderError, match="Attach the data"):
        project.render(MailMessage().table([[n] for n in range(MAX_VALUES + 1)]))
