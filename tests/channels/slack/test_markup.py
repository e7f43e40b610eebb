import html
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.channels.slack.message import SlackMessage
from notify.channels.slack.text import Mrkdwn
from notify.channels.text import Link, Mention
from notify.errors import RenderError, UsageError
from tests.channels.slack.helpers import compose

SHY = "\u00ad"
tricky = st.lists(
    st.sampled_from([*"<>&|*_~`@#!{} \nab", "&amp;", "<!channel>", "<@U1>", "<https://a.example|b>", "```", "😀"])
).map("".join)


def shown(text, **settings):
    [block] = compose(SlackMessage().section(text), **settings).blocks
    assert block["text"]["verbatim"] is True
    return block["text"]["text"]


@given(tricky)
def test_a_value_adds_no_live_markup(value):
    text = shown(Mrkdwn("*x{}x*").format(value))[2:-2]
    assert not set(text) & set("<>`")
    assert not re.search(rf"(?<![{SHY}\w])[*_~]|[*_~](?![{SHY}\w])|^ *&gt;", text, re.MULTILINE)
    assert html.unescape(text).replace(SHY, "").replace("ˋ", "`") == value


@given(tricky)
def test_a_plain_string_is_plain_in_every_place(value):
    text = f"x{value}"
    message = SlackMessage(text).header(text).section(text).fields(text).context(text).button(text, "https://a.example")
    composed = compose(message)
    assert not set(str(composed.posts)) & set("<>")
    assert "'type': 'mrkdwn'" not in str(composed.blocks)
    assert html.unescape(composed.text) == html.unescape(composed.blocks[1]["text"]["text"]) == text
    assert (composed.posts[0]["mrkdwn"], composed.posts[0]["link_names"]) == (False, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (Mrkdwn("*{}* {n:.2f}").format("Ada", n=Decimal(3)), "*Ada* 3.00"),
        (Mrkdwn("{:>{}}|{{}}").format("a", 3), "  a|{}"),
        (Mrkdwn("{}").format("first_name"), "first_name"),
        (Mrkdwn("{}").format("*a*"), f"{SHY}*{SHY}a{SHY}*{SHY}"),
        (Mrkdwn("`{}` ```{}```").format("__init__", "a * `b`"), "`__init__` ```a * ˋbˋ```"),
        (Mrkdwn("` {}").format("*"), f"` {SHY}*{SHY}"),
        (Mrkdwn("_{}_").format(Mrkdwn("*{}*").format("<")), "_*&lt;*_"),
        (Mrkdwn("a < b & c &amp; d"), "a &lt; b &amp; c &amp; d"),
        (Link("https://a.example/?a=1&b=|>", "A <b>"), "<https://a.example/?a=1&amp;b=%7C&gt;|A &lt;b&gt;>"),
        (Mrkdwn("{} {}").format(Mention("U12"), Mention("C12")), "<@U12> <#C12>"),
        (Mrkdwn("{} {}").format(Mention("S12"), Mention("here")), "<!subteam^S12> <!here>"),
        (Mrkdwn("<!here> <https://a.example?a&amp;b|*b*>"), "<!here> <https://a.example?a&amp;b|*b*>"),
        (Mrkdwn("<{}|{}>").format("https://a.example/a_?b|c", "d>"), "<https://a.example/a_?b%7Cc|d&gt;>"),
        (Mrkdwn("<@{}> {}").format("U12", "hi"), "<@U12> hi"),
        (Mrkdwn("<!date^{}^{{date}}|{}>").format(1700000000, "today"), "<!date^1700000000^{date}|today>"),
        (Mrkdwn("<{}>").format("!channel"), "&lt;!channel&gt;"),
        (Mrkdwn("{} <{}>").format("Ada", "ada@example.com"), "Ada &lt;ada@example.com&gt;"),
    ],
)
def test_rendering(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        Link("javascript:alert(1)"),
        Link("!channel"),
        Mrkdwn("<{}|open>").format("javascript:alert(1)"),
        Mrkdwn("<{}|open>").format("!channel"),
        Mrkdwn("<file:///etc/hosts|open>"),
        Mrkdwn("<@{}>").format("U1> <!channel"),
        Mention("U1><!channel"),
        Mention("ada"),
    ],
)
def test_bad_links_and_mentions_are_refused(text):
    with pytest.raises(RenderError):
        shown(text)


def test_link_schemes_admit_more():
    assert shown(Link("shop://order/1"), link_schemes=["shop"]) == "<shop://order/1>"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: f"a {Mrkdwn('*b*')}", "inside a plain string"),
        (lambda: Mrkdwn("{} {}").format(1), "no value for a field"),
        (lambda: Mrkdwn("{}").format(1).format(2), "formatted already"),
        (lambda: Mrkdwn("{}", "value"), "Pass values"),
        (lambda: Mrkdwn(None), "takes a str"),
    ],
)
def test_mistakes_name_the_fix(mistake, advice):
    with pytest.raises(UsageError, match=advice):
        mistake()
