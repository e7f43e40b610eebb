"""What a server's reply is taken to mean, and how replies are read from the wire."""

import asyncio
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.channels.mail.smtp.replies import Meaning, id_in, is_no_such_mailbox, meaning_of
from notify.errors import ProviderDown, Retry
from tests.channels.mail.sending import ADA, EVE, a_delivery, a_message, channel_for, send
from tests.channels.mail.test_smtp_pipeline import exchange
from tests.support import smtp_server

STAGES = ("sender", "recipient", "message")
OUR_ACCOUNT = [
    "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException; Failed to process message",
    "554 5.2.0 STOREDRV.Submission.Exception:OutboundSpamException; Failed to process message",
    "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException.MapiExceptionShutoffQuotaExceeded",
    "550 5.2.251 Sender throttled due to continuous mailbox full errors.",
    "550 5.2.252 Sender throttled due to continuous send as denied errors.",
    "550 5.1.8 Access denied, bad outbound sender AS(42004)",
    "550 5.7.705 Access denied, tenant has exceeded threshold",
    "550 5.7.1 Daily SMTP relay limit exceeded for user.",
    "550 5.7.1 Invalid credentials for relay [192.0.2.1].",
    "550 5.4.5 Daily user sending quota exceeded.",
    "554 5.7.1 Service unavailable; Client host [192.0.2.1] blocked using rbl.example.com",
    "554 5.7.1 <unknown[192.0.2.1]>: Client host rejected: Access denied",
    "554 5.7.1 <ada@example.com>: Recipient address rejected: Rate limit reached, retry later",
    "550 5.7.0 Too many emails per second.",
    "554 Message rejected: Sending paused for this account.",
    "554 Access denied: User arn:aws:iam::1:user/shop is not authorized to perform ses:SendRawEmail",
]
PUSHING_BACK = {
    "421 4.7.0 mx.example.com Error: too many connections from 192.0.2.1": Meaning.CROWDED,
    "432 4.3.2 Concurrent connections limit exceeded.": Meaning.CROWDED,
    "432 4.3.2 STOREDRV.ClientSubmit; sender thread limit exceeded": Meaning.CROWDED,
    "450 4.7.1 Error: too much mail from 192.0.2.1": Meaning.TOO_FAST,
    "450 4.7.1 Error: too many recipients from 192.0.2.1": Meaning.TOO_FAST,
    "454 Throttling failure: Maximum sending rate exceeded.": Meaning.TOO_FAST,
    "454 Throttling failure: Daily message quota exceeded.": Meaning.TOO_FAST,
    "421 4.4.2 Message submission rate for this client has exceeded the configured limit": Meaning.TOO_FAST,
}
OTHERS = [
    ("recipient", "554 5.7.1 <ada@example.com>: Recipient address rejected: Access denied", Meaning.SERVER_LATER),
    ("recipient", "550 5.4.1 Recipient address rejected: Access denied. AS(201806281)", Meaning.RECIPIENT_NEVER),
    ("recipient", "552 5.2.2 Mailbox full", Meaning.RECIPIENT_NEVER),
    ("recipient", "450 4.2.1 The user is receiving mail too quickly", Meaning.RECIPIENT_LATER),
    ("recipient", "450 4.7.1 <ada@example.com>: Recipient address rejected: Rate limit exceeded", Meaning.SERVER_LATER),
    ("sender", "421 Too many messages in this connection", Meaning.DOWN),
    ("message", "554 Message rejected: Email address is not verified.", Meaning.SERVER_LATER),
    ("message", "554 5.2.0 STOREDRV.Submission.Exception:MessageSubmissionExceededException", Meaning.SERVER_NEVER),
]


def meaning(stage, reply, **options):
    return meaning_of(stage, int(reply[:3]), reply[4:], **options)


@pytest.mark.parametrize("reply", OUR_ACCOUNT)
def test_a_refusal_of_our_account_is_temporary_at_every_stage_and_from_any_sender(reply):
    meanings = {meaning(stage, reply, has_own_sender=own) for stage in STAGES for own in (False, True)}
    assert meanings <= {Meaning.DOWN, Meaning.SERVER_LATER}


@pytest.mark.parametrize("stage", ["MAIL", "RCPT", "body"])
def test_a_refusal_of_our_account_goes_to_the_next_server_and_blames_no_address(stage):
    with smtp_server.SmtpServer() as first, smtp_server.SmtpServer() as second:
        for reply in OUR_ACCOUNT:
            first.reply(stage, reply, times=2)
            delivery = a_delivery()
            assert type(send(channel_for(first.url), ADA, a_message().from_(EVE), delivery)) in (Retry, ProviderDown)
            send(channel_for(first.url, second.url), delivery=delivery)
            assert not delivery.dead_addresses
    assert (len(first.messages), len(second.messages)) == (0, len(OUR_ACCOUNT))


@pytest.mark.parametrize("reply", PUSHING_BACK)
def test_pushing_back_is_known_at_every_stage(reply):
    assert {meaning(stage, reply) for stage in ("connect", "login", *STAGES)} == {PUSHING_BACK[reply]}


@pytest.mark.parametrize(("stage", "reply", "expected"), OTHERS)
def test_replies_that_look_alike_are_told_apart(stage, reply, expected):
    assert meaning(stage, reply) is expected


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("550 5.7.30 Basic authentication is not supported for Client Submission.", "?oauth=microsoft"),
        ("535 5.7.139 Authentication unsuccessful, basic authentication is disabled.", "?oauth=microsoft"),
        ("534 5.7.9 Application-specific password required.", "?oauth=google"),
        ("535 5.7.8 Wrong password", "%25"),
    ],
)
def test_a_refused_password_gets_the_advice_that_fits(reply, advice):
    with smtp_server.SmtpServer(login=("shop", "secret")) as server:
        server.reply("AUTH", reply, times=None)
        error = send(channel_for(server.url))
    assert type(error) is ProviderDown
    assert [each for each in ("?oauth=microsoft", "?oauth=google", "%25") if each in str(error)] == [advice]


@pytest.mark.parametrize(
    ("reply", "id"),
    [
        ("250 2.0.0 Ok: queued as 4F2A81C0B3", "4F2A81C0B3"),
        ("250 Ok 0107018c2b7d-5e6f4a1b-77aa-000000", "0107018c2b7d-5e6f4a1b-77aa-000000"),
        ("250 OK id=1rB7Xk-0003Zq-1N", "1rB7Xk-0003Zq-1N"),
        ("250 2.0.0 OK  1798761600 a640c23a62f3a-ab12si345.67 - gsmtp", "a640c23a62f3a-ab12si345.67"),
        ("250 2.0.0 OK <1f@AM0PR01.example.com> [Hostname=AM0PR01]", "<1f@AM0PR01.example.com>"),
        ("250 2.6.0 <1f.mail@example.com> [InternalId=21474836, Hostname=AM0] Queued mail for delivery", "21474836"),
        ("250 2.0.0 3B1Ab2c9012345 Message accepted for delivery", "3B1Ab2c9012345"),
        ("250 Ok", None),
        ("250 Great success", None),
    ],
)
def test_the_servers_id_is_kept(reply, id):
    assert id_in(f"{reply}\r\n".encode()) == id


KNOWN = [*OUR_ACCOUNT, *PUSHING_BACK, *(reply for _, reply, _ in OTHERS), "550 5.1.1 Unknown", "452 4.5.3 Too many"]
words = st.sampled_from(sorted({word for reply in KNOWN for word in reply[4:].split()}))
texts = st.lists(words | st.text(max_size=5), max_size=8).map(" ".join) | st.sampled_from([each[4:] for each in KNOWN])
stages = st.sampled_from(["connect", "login", *STAGES])


@given(stages, st.integers(0, 999) | st.sampled_from([421, 450, 452, 550, 554]), texts, st.booleans())
def test_only_a_5xx_is_for_good_and_only_a_4xx_is_free_of_tries(stage, code, text, own):
    found = meaning_of(stage, code, text, has_own_sender=own)
    assert code // 100 == 5 or found not in (Meaning.RECIPIENT_NEVER, Meaning.SERVER_NEVER)
    assert code // 100 == 4 or found not in (Meaning.CROWDED, Meaning.TOO_FAST)
    assert stage in ("recipient", "message") or found not in (Meaning.RECIPIENT_NEVER, Meaning.RECIPIENT_LATER)
    assert found is Meaning.RECIPIENT_NEVER or not is_no_such_mailbox(stage, code, text)


@given(stages, st.sampled_from(KNOWN), st.lists(words, min_size=1, max_size=4).map(".".join))
def test_an_address_that_the_server_repeats_changes_no_meaning(stage, reply, name):
    code, status, rest = reply.split(" ", 2)
    assert meaning(stage, f"{code} {status} <{name}@example.com>: {rest}") is meaning(stage, reply)


@given(st.lists(st.sampled_from([b"250 Ok ", b"queued as ", b"id=", b" - gsmtp"]) | st.binary(max_size=30)))
def test_an_id_is_a_printable_part_of_the_reply(pieces):
    id = id_in(reply := b"".join(pieces))
    assert id is None or (id.isprintable() and id.encode() in reply)


lines = st.text(st.characters(min_codepoint=33, max_codepoint=0x24F, exclude_categories=["Cc", "Zs"]), max_size=12)
replies = st.lists(st.tuples(st.integers(200, 599), st.lists(lines, min_size=1, max_size=3)), min_size=1, max_size=4)


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


@given(replies, st.lists(st.integers(0, 200)), st.sampled_from(["\r\n", "\n"]))
def test_any_replies_are_read_back_however_they_are_cut(said, places, end):
    wire = "".join(
        f"{code}{'-' if n < len(text) else ' '}{line}{end}" for code, text in said for n, line in enumerate(text, 1)
    )
    heard = asyncio.run(exchange([b""], len(said), cut(wire.encode(), places)))
    assert heard == ([(code, "\n".join(text)) for code, text in said], False)


@given(st.binary(max_size=40).filter(lambda junk: not junk[:3].isdigit()), st.lists(st.integers(0, 60)))
def test_what_is_no_reply_is_never_taken_for_one_nor_is_what_follows_it(junk, places):
    assert asyncio.run(exchange([b""], 1, cut(junk + b"\r\n250 Ok\r\n", places))) == ([], True)
