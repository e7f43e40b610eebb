import json

import pytest

from notify.channels import failover
from notify.channels.base import Receipt
from notify.errors import Fail, InvalidRoute, ProviderDown, Retry, UnknownOutcome
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, send
from tests.support.smtp_server import SmtpServer

HANG_UP = "hang up"
REPLIES = [
    # stage, reply, outcome with one server, whether a second server is asked
    ("greeting", "421 Busy", ProviderDown, True),
    ("greeting", "554 Go away", ProviderDown, True),
    ("greeting", "nonsense", ProviderDown, True),
    ("greeting", HANG_UP, ProviderDown, True),
    ("EHLO", "451 Later", ProviderDown, True),
    ("MAIL", "451 4.3.0 Later", Retry, True),
    ("MAIL", "421 Closing", ProviderDown, True),
    ("MAIL", "553 5.7.1 Not your address", ProviderDown, True),
    ("MAIL", "552 5.3.4 Too big", Fail, True),
    ("MAIL", HANG_UP, Retry, True),
    ("RCPT", "450 4.2.0 Greylisted", Retry, False),
    ("RCPT", "452 4.2.2 Mailbox full", Retry, False),
    ("RCPT", "452 Too many recipients", Retry, False),
    ("RCPT", "550 5.1.1 <ada@example.com>: User unknown in relay recipient table", InvalidRoute, False),
    ("RCPT", "550 No such user", InvalidRoute, False),
    ("RCPT", "554 5.7.1 <ada@example.com>: Relay access denied", Retry, True),
    ("RCPT", "553 5.7.1 <shop@example.com>: Sender address rejected: not owned", Retry, True),
    ("RCPT", "530 5.7.0 Authentication required", ProviderDown, True),
    ("RCPT", "421 Closing", Retry, True),
    ("RCPT", HANG_UP, Retry, True),
    ("DATA", "451 Later", Retry, True),
    ("DATA", "250 Out of step", Retry, True),
    ("DATA", "554 No", Fail, True),
    ("DATA", HANG_UP, Retry, True),
    ("body", "451 4.3.0 Queue full", Retry, True),
    ("body", "421 Closing", Retry, True),
    ("body", "554 5.7.1 Looks like spam", Fail, True),
    ("body", "550 5.4.5 Daily user sending quota exceeded", ProviderDown, True),
    ("body", "550 5.1.1 No such user", InvalidRoute, False),
    ("body", "nonsense", UnknownOutcome, False),
    ("body", "354 Out of step", UnknownOutcome, False),
    ("body", HANG_UP, UnknownOutcome, False),
]


@pytest.fixture
def server():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def backup():
    with SmtpServer() as server:
        yield server


def envelopes(server):
    return [mail.recipients for mail in server.messages]


def next_attempt(delivery):
    return a_delivery(attempt=delivery.attempt + 1, progress=json.loads(json.dumps(delivery.progress)))


@pytest.mark.parametrize(("stage", "reply", "outcome", "fails_over"), REPLIES)
def test_replies_are_sorted_by_stage(server, backup, stage, reply, outcome, fails_over):
    if reply == HANG_UP:
        server.hang_up(stage, times=None)
    else:
        server.reply(stage, reply, times=None)
    delivery = a_delivery()

    error = send(channel_for(server.url), delivery=delivery)
    assert type(error) is outcome
    assert reply == HANG_UP or reply in str(error)
    assert delivery.may_have_sent == (outcome is UnknownOutcome)

    assert type(send(channel_for(server.url, backup.url))) is (Receipt if fails_over else outcome)
    assert envelopes(backup) == ([[ADA]] if fails_over else [])


def test_a_mail_arrives_once_when_the_server_is_back(server):
    channel = channel_for(server.url)
    server.stop()
    error = send(channel)
    server.start()
    assert type(error) is ProviderDown
    assert "mail_url" in str(error)
    assert type(send(channel)) is Receipt
    assert envelopes(server) == [[ADA]]


def test_the_error_names_the_mailer_that_is_down(server):
    down = SmtpServer()
    error = send(channel_for(server.url, bulk=[down.url]), message=a_message().mailer("bulk"))
    assert type(error) is ProviderDown
    assert "mailers['bulk']" in str(error)


def test_a_messages_own_refused_sender_fails_that_mail_alone(server):
    server.reply("MAIL", "553 Not yours")
    assert type(send(channel_for(server.url), message=a_message().from_(EVE))) is Fail


def test_a_mail_is_permanently_refused_only_when_every_server_says_so(server, backup):
    server.reply("body", "451 Later")
    backup.reply("body", "554 Never")
    error = send(channel_for(server.url, backup.url))
    assert type(error) is Retry
    assert "451 Later" in str(error)
    assert "554 Never" in str(error)


def test_a_mail_over_the_servers_size_is_not_uploaded():
    with SmtpServer(max_size=1000) as server:
        error = send(channel_for(server.url))
    assert type(error) is Fail
    assert "up to 1,000 bytes" in str(error)
    assert "MAIL" not in server.stages


def test_a_silent_server_leaves_time_for_the_next_and_then_goes_last(server, backup):
    server.hang("greeting", times=None)
    channel = channel_for(server.url, backup.url)
    assert type(send(channel, delivery=a_delivery(timeout=2))) is Receipt
    send(channel)
    assert (server.connections, len(backup.messages)) == (1, 2)


def test_the_first_server_is_used_again_after_its_rest(server, backup, monkeypatch):
    monkeypatch.setattr(failover, "LAST_FOR_SECONDS", 0)
    server.login = ("shop", "secret")
    server.reply("AUTH", "454 Not now", times=2)
    channel = channel_for(server.url, backup.url)
    send(channel, ADA)
    send(channel, BOB)
    assert (envelopes(backup), envelopes(server)) == ([[ADA]], [[BOB]])


def test_a_repeated_mail_keeps_its_message_id(server):
    server.hang_up("body")
    channel, first = channel_for(server.url), a_delivery()
    send(channel, delivery=first)
    receipt = send(channel, delivery=next_attempt(first))
    assert [mail.parsed["Message-ID"] for mail in server.messages] == [receipt.provider_id] * 2


def test_only_deferred_addresses_are_tried_again_and_a_refused_copy_is_noted(server):
    server.reply("RCPT", "450 4.2.0 Greylisted", address=BOB)
    server.reply("RCPT", "550 5.1.1 Unknown", address=EVE)
    channel, message, first = channel_for(server.url), a_message().cc(BOB).bcc(EVE), a_delivery()

    error = send(channel, ADA, message, first)
    assert type(error) is Retry
    assert all(part in str(error) for part in (f"deferred {BOB}", f"refused {EVE}", f"accepted for {ADA}"))

    receipt = send(channel, ADA, message, next_attempt(first))
    assert envelopes(server) == [[ADA], [BOB]]
    assert f"refused {EVE} (550 5.1.1 Unknown)" in receipt.note


def test_the_id_of_an_earlier_attempt_is_kept_when_a_deferred_copy_follows(server):
    server.reply("RCPT", "450 4.2.0 Greylisted", address=BOB)
    server.reply("body", "250 2.0.0 Ok: queued as FIRST")
    channel, message, first = channel_for(server.url), a_message().cc(BOB), a_delivery()
    assert type(send(channel, ADA, message, first)) is Retry
    assert send(channel, ADA, message, next_attempt(first)).provider_id == "FIRST"


def test_a_refused_main_recipient_fails_and_a_retry_by_hand_repeats_no_copy(server):
    server.reply("RCPT", "550 5.1.1 Unknown", address=ADA)
    channel, message, first = channel_for(server.url), a_message().cc(BOB), a_delivery()

    error = send(channel, ADA, message, first)
    assert type(error) is InvalidRoute
    assert str(error).startswith(f"Not sent to {ADA}.")
    assert f"accepted for {BOB}" in str(error)

    assert send(channel, ADA, message, next_attempt(first)).note is None
    assert envelopes(server) == [[BOB], [ADA]]


def test_a_refused_main_recipient_is_remembered_while_a_copy_waits(server):
    server.reply("RCPT", "550 5.1.1 Unknown", address=ADA)
    server.reply("RCPT", "450 Later", address=BOB)
    channel, message, first = channel_for(server.url), a_message().cc(BOB), a_delivery()
    assert type(send(channel, ADA, message, first)) is Retry
    assert type(send(channel, ADA, message, next_attempt(first))) is InvalidRoute
    assert envelopes(server) == [[BOB]]


def test_nothing_is_sent_when_everyone_has_it(server):
    channel, first = channel_for(server.url), a_delivery()
    receipt = send(channel, delivery=first)
    assert send(channel, delivery=next_attempt(first)).provider_id == receipt.provider_id
    assert server.connections == 1


def test_a_421_after_an_accepted_recipient_has_sent_to_nobody(server, backup):
    server.reply("RCPT", "421 Closing", address=BOB)
    send(channel_for(server.url, backup.url), [ADA, BOB])
    assert (envelopes(server), envelopes(backup)) == ([], [[ADA, BOB]])


def test_only_what_a_server_will_not_relay_goes_to_the_next(server, backup):
    server.reply("RCPT", "554 5.7.1 Relay access denied", address=BOB)
    assert send(channel_for(server.url, backup.url), [ADA, BOB]).note is None
    assert (envelopes(server), envelopes(backup)) == ([[ADA]], [[BOB]])


def test_recipients_past_a_servers_limit_follow_at_once(server):
    server.reply("RCPT", "452 4.5.3 Too many recipients", address=EVE)
    assert send(channel_for(server.url), [ADA, BOB, EVE]).note is None
    assert envelopes(server) == [[ADA, BOB], [EVE]]
