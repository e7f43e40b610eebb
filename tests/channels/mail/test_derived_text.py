import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notify.channels.mail.render import css, plain_text
from notify.channels.mail.render.compiled import CompiledCache
from notify.channels.mail.render.plain_text import TextWriter
from notify.channels.mail.render.shapes import finish


def text_of(html, cache):
    return finish(html, cache)[1]


WORDS = [
    "Ada",
    "Ада",
    "日本",
    "it's",
    '"so"',
    " ",
    "  ",
    "\n",
    "\t",
    "\xa0",
    "&nbsp;",
    "&amp;",
    "&#39;",
    "AT&T",
    "1 > 0",
]
WORDS += ["&lt;b&gt;", "&#10;", "https://example.com/a", "%s", 'href="x"']
ADDRESSES = [
    "https://example.com/a",
    "https://example.com/?a=1&amp;b=2",
    " https://example.com/a b ",
    "#top",
    "",
    "tel:Ada",
]
words = st.lists(st.sampled_from(WORDS), max_size=4).map("".join)
descriptions = words.map(lambda text: re.sub('["\n]|&#10;', "", text))
atoms = st.one_of(
    words,
    descriptions.map('<img src="https://example.com/a.png" alt="{}">'.format),
    words.map("<!--{}-->".format),
    words.map("<style>a > b {{ color: red }}{}</style>".format),
)
line = st.lists(atoms | atoms.map("<b>{}</b>".format), max_size=3).map("".join)
links = st.builds(
    '<a href="{}" class="{}">{}</a>'.format, st.sampled_from(ADDRESSES), st.sampled_from(["a", "button"]), line
)
inline = st.lists(line | links, max_size=3).map("".join)
blocks = st.one_of(
    inline,
    st.builds("<{0}>{1}<br>{2}</{0}>".format, st.sampled_from(["p", "h1", "blockquote"]), inline, inline),
    inline.map('<div style="display: none">{}</div>'.format),
    words.map("<pre>{}</pre>".format),
    st.builds('<ol start="3"><li>{}<li>{}</ol>'.format, inline, inline),
    st.builds('<table><tr><th>A<th align="right">{}<tr><td>{}<td>{}</table>'.format, inline, inline, inline),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(blocks, max_size=4).map("".join))
def test_the_text_is_what_parsing_the_whole_mail_gives(body):
    html = f"<html><body>{body}</body></html>"
    assert text_of(html, CompiledCache()) == TextWriter().write(html)


@pytest.mark.parametrize("name", ["Bob", "O&#39;Brien &amp; Sons", "Bob\n   of Leeds"])
def test_a_shape_is_parsed_once_and_keeps_nothing_of_an_earlier_mail(name):
    html = '<p>Hello, {0}!</p> <a href="https://example.com/{1}"><img src="cid:{1}" alt="Order {1}"></a>'.format
    cache = CompiledCache()
    assert text_of(html("Ada", 1), cache) == "Hello, Ada!\n\n[Order 1] (https://example.com/1)"
    assert text_of(html(name, 2), cache) == TextWriter().write(html(name, 2))
    assert cache.info()[:2] == (1, 1)


TABLE = "<table><tr><th>Item<th>Price<tr><td>Tea<td>3</table>"
LINK = '<a href="https://example.com/a">Ada<br>Leeds</a>'


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (f"<blockquote>{TABLE}</blockquote>", "> Item  Price\n> ----  -----\n> Tea   3"),
        (f"<ol><li>{TABLE}</ol>", "1. Item  Price\n   ----  -----\n   Tea   3"),
        (f"<blockquote><ul><li>{LINK}</ul></blockquote>", "> - Ada\n>   Leeds (https://example.com/a)"),
    ],
)
def test_each_line_of_a_table_or_link_is_indented_in_a_quote_or_list(html, text):
    assert text_of(html, CompiledCache()) == text


def test_new_shapes_of_one_design_share_the_work_on_its_css():
    cache, caches = CompiledCache(), (css._kept_rules, plain_text._hides)

    def misses_after(rows):
        finish("<style>p{color:red} a:hover{color:blue}</style>" + "<p>Tea</p>" * rows, cache)
        return [each.cache_info().misses for each in caches]

    assert misses_after(1) == misses_after(2)
    assert cache.info().misses == 2
