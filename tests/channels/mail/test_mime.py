import email
import email.policy
import re
from email.header import Header, decode_header, make_header

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from notify.channels.mail import mime
from notify.channels.mail.outgoing import Attachment, Mailbox, OutgoingMail, address_mail, one_line
from notify.errors import InvalidRoute, RenderError
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run
from tests.support.smtp_server import SmtpServer

SHOP = Mailbox("shop@example.com", "Shop")
LOOK_ALIKE = "=?utf-8?q?a=0D=0AX-Evil:_y?="
TRICKY = [LOOK_ALIKE, "=?", "?=", "\r\nBcc: x@y.z", "\r\n.\r\n", "\r\n--=_mixed--", '"', "\\", " ", "  ", "\0", ",;<>("]
texts = st.lists(st.text(max_size=12) | st.sampled_from([*TRICKY, "word ", "x" * 90, "Привет " * 4]), max_size=5).map(
    "".join
)
files = st.builds(Attachment, texts, st.just("application/pdf"), st.binary(max_size=200), st.sampled_from([None, "a"]))


def built(route=ADA, **fields):
    mail = address_mail(
        OutgoingMail(**{"sender": None, "to": [], "subject": "Hi", "html": "<p>Hi</p>", "text": "Hi", **fields}),
        route,
        SHOP,
    )
    raw = mime.to_bytes(mail, mail.sender, "<id@example.com>")
    return raw, email.message_from_bytes(raw, policy=email.policy.default)


def with_crlf(text):
    return re.sub(r"\r\n|\r|\n", "\r\n", text)


@given(texts, texts, texts, texts, st.none() | texts, st.lists(files, max_size=3))
@example("x" * 2000, "a", "a" + " " * 1500 + "b", "", None, [Attachment("я" * 300, "application/pdf", b"")])
@example(LOOK_ALIKE, LOOK_ALIKE, LOOK_ALIKE, "", "", [Attachment(LOOK_ALIKE, "application/pdf", b"")])
def test_the_standard_parser_reads_back_what_was_put_in(subject, name, header, text, html, attachments):
    name = name[:160]
    raw, parsed = built(
        Mailbox(ADA, name), subject=subject, headers=[("X-Note", header)], text=text, html=html, attachments=attachments
    )

    assert raw.isascii()
    assert raw.endswith(b"\r\n")
    assert all(len(line) <= 998 and not re.search(b"[\r\n\0]", line) for line in raw.split(b"\r\n"))
    assert [key for key in parsed if not key.startswith("Content-")] == (
        ["Date", "From", "To", "Subject", "Message-ID", "X-Note", "MIME-Version"]
    )
    assert not any(part.defects for part in parsed.walk())
    assert parsed["Subject"] == one_line(subject)
    assert parsed["X-Note"] == one_line(header)
    [to] = parsed["To"].addresses
    assert (to.addr_spec, to.display_name.split()) == (ADA, one_line(name).split())
    assert parsed.get_body(["plain"]).get_content() == with_crlf(text)
    html_part = parsed.get_body(["html"])
    assert (None if html_part is None else html_part.get_content()) == (html and with_crlf(html))
    found = [part for part in parsed.walk() if part.get_content_type() == "application/pdf"]
    assert sorted((part["Content-Disposition"].params["filename"], part.get_content()) for part in found) == sorted(
        (one_line(file.filename) or "attachment", file.data) for file in attachments
    )


ascii_texts = st.lists(
    st.text(st.characters(codec="ascii"), max_size=6)
    | st.sampled_from(["\n", "\r", ".", "\n.\n", " \n", "\t", "=", "=\n", "--=_alternative", "x" * 74, "y " * 500]),
    max_size=8,
).map("".join)


@given(ascii_texts, st.none() | ascii_texts)
def test_ascii_is_never_base64_and_reads_back_the_same(text, html):
    raw, parsed = built(text=text, html=html)
    assert (b"base64" in raw, raw[-2:]) == (False, b"\r\n")
    assert all(len(line) <= 998 and not re.search(b"[\r\n\0]", line) for line in raw.split(b"\r\n"))
    parts = [part.get_content() for part in parsed.walk() if not part.is_multipart()]
    assert parts == [with_crlf(each) for each in (text, html) if each is not None]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a=b \n.\n" + "x" * 998, "7bit"),
        ("a\n" + "x" * 999 + "\n", "quoted-printable"),
        ("--=_alternative--\n", "quoted-printable"),
        ("é", "base64"),
    ],
)
def test_each_part_has_the_plainest_encoding_that_is_safe(text, encoding):
    _, parsed = built(text=text)
    assert [part["Content-Transfer-Encoding"] for part in parsed.iter_parts()] == [encoding, "7bit"]


@pytest.mark.parametrize("size", [10, 200_000])
def test_lines_that_start_with_a_dot_arrive_whole(size):
    text = ".\n..a\nQUIT\r.\r" + ".b\n" * 100 + "."
    with SmtpServer() as server:
        channel, delivery = channel_for(server.url), a_delivery()
        mail = channel.compose(ADA, a_message().attach_data(b"x" * size, "a.bin"), delivery)
        mail.text = text
        run(channel, channel.send(ADA, mail, delivery))
    assert server.messages[0].parsed.get_body(["plain"]).get_content() == with_crlf(text)


def test_images_are_related_to_the_html_and_files_are_mixed_in():
    _, parsed = built(
        attachments=[Attachment("счёт.pdf", "application/pdf", b"%PDF"), Attachment("a.png", "image/png", b"P", "a")]
    )
    parts = list(parsed.walk())
    assert " ".join(part.get_content_subtype() for part in parts) == "mixed alternative plain related html png pdf"
    assert (parts[5]["Content-ID"], parts[5].get_content_disposition()) == ("<a>", "inline")
    assert [part.get_filename() for part in parsed.iter_attachments()] == ["счёт.pdf"]


def test_an_attached_mail_and_a_content_types_parameters_survive():
    _, parsed = built(
        attachments=[
            Attachment("old.eml", "message/rfc822", b"Subject: old\n\n\xff"),
            Attachment("a.ics", "text/calendar; method=REQUEST", b"BEGIN"),
        ]
    )
    old, invitation = parsed.iter_attachments()
    assert old.get_content() == b"Subject: old\n\n\xff"
    assert invitation.get_param("method") == "REQUEST"


def test_a_blind_copy_is_not_in_the_bytes():
    raw, parsed = built(cc=[Mailbox(BOB)], bcc=[Mailbox(EVE)], reply_to=[Mailbox("help@example.com", "Помощь")])
    assert (parsed["Cc"], parsed["Reply-To"]) == (BOB, "Помощь <help@example.com>")
    assert b"eve@" not in raw
    assert b"bcc:" not in raw.lower()


@pytest.mark.parametrize("name", ["😀" * 900, "a" * 1500, '"' * 400])
def test_a_very_long_name_keeps_within_the_line_limit(name):
    raw, _ = built(Mailbox(ADA, name))
    assert max(map(len, raw.split(b"\r\n"))) <= 998
    phrase = str(make_header(decode_header(email.message_from_bytes(raw)["To"]))).rpartition("<")[0].strip()
    assert phrase in (name, '"' + name.replace('"', '\\"') + '"')


@pytest.mark.parametrize("name", ["List-Unsubscribe", "In-Reply-To", "References"])
def test_a_long_token_stays_whole_and_unencoded(name):
    token = f"<{'a' * 700}@example.com>"
    raw, _ = built(headers=[(name, f"{token} {token}")])
    assert f"\r\n{name}: {token}\r\n {token}\r\n".encode() in raw


@given(st.text("a =?_8ü請😀", max_size=80), st.sampled_from(["", "a" * 300]), st.integers(1, 50))
def test_encoded_words_are_those_of_the_standard_library(text, padding, name_length):
    name, value = "X" * name_length, f"é{text}{padding}é"
    expected = Header(value, "utf-8", header_name=name[:40]).encode(linesep="\r\n", maxlinelen=76)
    assert mime._encoded_words(name, value) == expected


def test_long_subjects_are_folded():
    for subject in ("word " * 60, "слово " * 60):
        raw, parsed = built(subject=subject)
        assert max(map(len, raw.split(b"\r\n"))) <= 78
        assert parsed["Subject"] == subject.strip()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"headers": [("bcc", EVE)]}, r"use bcc\(\)"),
        ({"headers": [("FROM", EVE)]}, r"use from_\(\)"),
        ({"headers": [("Content-Type", "text/html")]}, "structure"),
        ({"headers": [("Message-Id", "<a@b>")]}, "structure"),
        ({"headers": [("Resent-Bcc", EVE)]}, "structure"),
        ({"headers": [("X\r\nBcc", EVE)]}, "not a header name"),
        ({"headers": [("List-Unsubscribe", f"<https://example.com/{'a' * 1000}>")]}, "no word over"),
        ({"headers": [("References", LOOK_ALIKE)]}, "encoded"),
        ({"subject": "a" * 8001}, "limit of 8,000"),
        ({"attachments": [Attachment("a", "text/plain\r\nX: y", b"")]}, "content type"),
        ({"attachments": [Attachment("a", "image/png", b"", "a>\r\nX: y")]}, "image name"),
    ],
)
def test_what_would_break_the_mail_is_refused(fields, cause):
    with pytest.raises(RenderError, match=cause):
        built(**fields)


def test_an_invalid_copy_is_named():
    with pytest.raises(InvalidRoute, match=r"In cc\(\): 'bob'"):
        built(cc=[Mailbox("bob")])


def test_any_delivery_id_gives_a_valid_and_distinct_message_id():
    ids = {mime.message_id_for(text, SHOP) for text in ("1.почта", "2.почта", "1.my mail")}
    assert len(ids) == 3
    assert all(re.fullmatch(r"<[0-9a-f]+@example\.com>", found) for found in ids)
