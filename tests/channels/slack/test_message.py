import copy
import itertools
import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from slack_sdk.models.blocks import ButtonElement, DividerBlock, HeaderBlock, SectionBlock

from notify.channels.slack.channel import ComposedSlack
from notify.channels.slack.message import SlackMessage
from notify.channels.slack.text import Mrkdwn, length, shortened, split
from notify.channels.text import Link, Mention
from notify.errors import RenderError, UsageError
from tests.channels.slack.helpers import channel_for, compose, new_delivery

URL = "https://example.com/a"
WORDS = " ".join(f"w{number}" for number in range(6000))


def plain(text):
    return {"type": "plain_text", "text": text, "emoji": False}


def texts(composed):
    return [block["text"]["text"] for block in composed.blocks]


def test_every_builder_method():
    composed = compose(
        SlackMessage("Paid")
        .header("Invoice\n7")
        .section("Thanks")
        .fields({"Total": 12}, "loose")
        .divider()
        .image(URL, "chart", title="Sales")
        .button("View", URL, style="primary")
        .button("Pay", URL)
        .context("a", ["b"])
        .thread("1.2", broadcast=True)
    )
    total = {"type": "mrkdwn", "text": "*Total*\n12", "verbatim": True}
    view = {"type": "button", "text": plain("View"), "url": URL, "style": "primary"}
    assert composed.blocks == [
        {"type": "header", "text": plain("Invoice 7")},
        {"type": "section", "text": plain("Thanks")},
        {"type": "section", "fields": [total, plain("loose")]},
        {"type": "divider"},
        {"type": "image", "image_url": URL, "alt_text": "chart", "title": plain("Sales")},
        {"type": "actions", "elements": [view, {"type": "button", "text": plain("Pay"), "url": URL}]},
        {"type": "context", "elements": [plain("a"), plain("b")]},
    ]
    [post] = composed.posts
    assert (composed.text, post["text"], post["thread_ts"], post["reply_broadcast"]) == ("Paid", "Paid", "1.2", True)
    assert msgspec.json.decode(msgspec.json.encode(composed), type=ComposedSlack) == composed


def test_labelled_fields_in_any_spelling():
    pairs = (("*a", None), ("b", 2))
    for spelling in ([dict(pairs)], [pairs], [list(pairs)], pairs):
        [block] = compose(SlackMessage().fields(*spelling)).blocks
        assert [field["text"] for field in block["fields"]] == ["*\u00ad*\u00ada*\n", "*b*\n2"]


def test_text_is_not_hidden_by_blocks_that_are_no_body():
    composed = compose(SlackMessage("Ada paid").header("Invoice").section(" ").button("View", URL))
    assert [block["type"] for block in composed.blocks] == ["header", "section", "actions"]
    assert composed.blocks[1]["text"] == plain("Ada paid")
    assert texts(compose(SlackMessage("Invoice").header("Invoice"))) == ["Invoice"]


def test_the_fallback_comes_from_the_blocks_when_there_is_no_text():
    composed = compose(SlackMessage().header("<!here>").section(Mrkdwn("Hi {}").format(Mention("U12"))))
    assert composed.text == composed.posts[0]["text"] == "&lt;!here&gt;\nHi <@U12>"


def test_empty_pieces_are_left_out_and_an_empty_message_is_an_error():
    assert compose(SlackMessage("a").header(" ").section("").fields().context("")).blocks == []
    with pytest.raises(RenderError, match="empty"):
        compose(SlackMessage(" ").section(""))


def test_characters_that_json_cannot_carry_are_replaced():
    assert compose("a\ud800\x00\r\nb").text == "a\ufffd\ufffd\nb"


def test_own_blocks_pass_through_and_are_not_changed():
    own = {"type": "section", "block_id": "b", "text": {"type": "mrkdwn", "text": f"*<{URL}|a>*"}}
    before = copy.deepcopy(own)
    with_markup = {"type": "context", "elements": [Mrkdwn("_{}_").format("<")]}
    composed = compose(SlackMessage("a").blocks([own, DividerBlock()], {"blocks": [with_markup]}))
    assert composed.blocks[:2] == [before, {"type": "divider"}]
    assert composed.blocks[2]["elements"][0]["text"] == "_&lt;_"
    assert own == before


def test_rich_text_stays_literal_in_the_fallback():
    line = {"type": "rich_text_section", "elements": [{"type": "text", "text": "<!channel>"}]}
    assert compose(SlackMessage().blocks({"type": "rich_text", "elements": [line]})).text == "&lt;!channel&gt;"


@pytest.mark.parametrize(
    "message",
    [
        SlackMessage().button("a", "javascript:alert(1)"),
        SlackMessage().button("a", "/relative"),
        SlackMessage().image("file:///a.png"),
        SlackMessage().image("mailto:a@example.com"),
        SlackMessage().blocks(SectionBlock(text="a", accessory=ButtonElement(text="b", url="javascript:alert(1)"))),
        SlackMessage().blocks({"type": "section", "text": "not an object"}),
        SlackMessage().blocks({"type": "context"}),
    ],
)
def test_bad_targets_and_shapes_are_refused(message):
    with pytest.raises(RenderError):
        compose(message)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda message: message.section(None),
        lambda message: message.header(Mrkdwn("*a*")),
        lambda message: message.button(" ", URL),
        lambda message: message.button("a", URL, style="green"),
        lambda message: message.thread(1700000000.0001),
        lambda message: message.blocks("[]"),
        lambda message: message.blocks({"type": "divider", "at": object()}),
        lambda message: message.blocks(SectionBlock()),
        lambda message: compose(None),
    ],
)
def test_mistakes_are_usage_errors(mistake):
    with pytest.raises(UsageError):
        mistake(SlackMessage())


def test_long_text_becomes_several_posts():
    composed = compose(WORDS)
    assert composed.text == "".join(post["text"] for post in composed.posts) == WORDS
    assert all(post["text"].endswith(" ") for post in composed.posts[:-1])


@pytest.mark.parametrize("text", [WORDS, "😀" * 9000, "語" * 9000, '"' * 9000], ids=["words", "emoji", "han", "quotes"])
def test_long_sections_fields_and_context_lose_nothing(text):
    assert "".join(texts(compose(SlackMessage().section(text)))) == text
    for message, key in [(SlackMessage().fields(text), "fields"), (SlackMessage().context(text), "elements")]:
        assert "".join(item["text"] for block in compose(message).blocks for item in block[key]) == text


def test_many_items_spill_into_more_blocks_and_posts():
    message = SlackMessage().fields(map(str, range(25))).context(map(str, range(11)))
    for number in range(26):
        message.button(str(number), URL)
    for _ in range(50):
        message.divider()
    composed = compose(message.thread("1.2", broadcast=True))
    sizes = [len(block.get("fields") or block["elements"]) for block in composed.blocks[:7]]
    assert sizes == [10, 10, 5, 10, 1, 25, 1]
    assert [len(post["blocks"]) for post in composed.posts] == [50, 7]
    assert [(post["thread_ts"], "reply_broadcast" in post) for post in composed.posts] == [
        ("1.2", True),
        ("1.2", False),
    ]


def test_what_must_stay_in_one_piece_is_shortened_visibly():
    long = "&" * 5000
    composed = compose(SlackMessage(long).header(long).section("a").button(long, URL).image(URL, long, title=long))
    header, _, actions, image = composed.blocks
    for cut in (composed.posts[0], header["text"], actions["elements"][0]["text"], image["title"]):
        assert re.fullmatch("(&amp;)+…", cut["text"])
    assert image["alt_text"].endswith("…")


def test_an_address_too_long_for_slack_is_spelt_out_whole():
    url = URL + "b" * 3500
    for message in (SlackMessage().button("Go", url), SlackMessage().image(url), SlackMessage(Link(url, "Go"))):
        assert url in "".join(texts(compose(message)))


def test_own_blocks_are_fitted_too():
    section = SectionBlock(block_id="b", text=WORDS, accessory=ButtonElement(text="c" * 99, url=URL))
    header, *sections = compose(SlackMessage().blocks(HeaderBlock(text="h" * 200), section)).blocks
    assert header["text"]["text"] == "h" * 149 + "…"
    assert "".join(block["text"]["text"] for block in sections) == WORDS
    assert [index for index, block in enumerate(sections) if {"block_id", "accessory"} & block.keys()] == [0]

    line = {"type": "rich_text_section", "elements": [{"type": "text", "text": WORDS}]}
    assert "".join(texts(compose(SlackMessage().blocks({"type": "rich_text", "elements": [line]})))) == WORDS
    markdown = compose(SlackMessage().blocks({"type": "markdown", "text": WORDS}))
    assert "".join(block["text"] for block in markdown.blocks) == WORDS


def test_a_split_code_block_is_closed_and_reopened():
    pieces = texts(compose(Mrkdwn("Log:\n```{}```\nEnd").format(WORDS.replace(" ", "\n"))))
    assert len(pieces) > 2
    assert {piece.count("```") for piece in pieces} == {2}
    assert re.findall(r"w\d+", "".join(pieces)) == WORDS.split()


ATOMS = ["a", " ", "\n", "&amp;", "&lt;", "😀", "e\u0301", "<@U1>", "<https://a.b|c d>"]


@given(st.lists(st.sampled_from(ATOMS), min_size=10, max_size=80).map("".join), st.integers(20, 40))
def test_cuts_fall_between_whole_things(text, limit):
    pieces = split(text, limit)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    for piece in [*pieces, shortened(text, limit).removesuffix("…")]:
        assert length(piece) <= limit
        assert re.fullmatch(f"({'|'.join(map(re.escape, ATOMS))})*", piece)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("aaaaaaaaaaa\nbb cc dddddddd", "aaaaaaaaaaa\n"),
        ("aa\nbbbbbbbb <a:b|c d\ne>ff", "aa\nbbbbbbbb "),
        ("aa<a:bbbbbbbbbbb|c d>e", "aa"),
        ("a" * 19 + "<bbb", "a" * 19 + "<"),
    ],
)
def test_a_cut_prefers_a_late_line_then_a_word_and_spares_links(text, first):
    assert split(text, 20)[0] == first


def test_the_overall_limit():
    assert len(compose("a" * 100_000).posts) == 25
    for too_much in (
        lambda: SlackMessage("a" * 100_001),
        lambda: SlackMessage(Mrkdwn("{}").format("a" * 100_001)),
        lambda: SlackMessage().fields(itertools.repeat("")),
        lambda: SlackMessage().blocks(itertools.repeat({"type": "divider"})),
    ):
        with pytest.raises(RenderError, match="100,000 characters and 1,000 blocks"):
            too_much()


def test_the_preview_is_readable_json():
    content = channel_for().preview("#ops", compose("Привет"), new_delivery())["json"].decode()
    assert "Привет" in content
    assert json.loads(content)["channel"] == "#ops"
