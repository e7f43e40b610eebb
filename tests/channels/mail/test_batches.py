"""Postmark and Resend gather mails into batches, and share how a mail is split, encoded and settled."""

import asyncio
import json
import socket
import threading
from base64 import b64decode
from email import policy
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from notify import Notification, Recipient, send_to_many
from notify.channels import http_batches
from notify.channels.http import HttpReply, deadline_in
from notify.channels.http_batches import Batcher, Member
from notify.channels.mail.outgoing import Mailbox, one_line
from notify.channels.mail.providers.json_api import written
from notify.errors import Fail, NotifyError, ProviderDown, Release, UnknownOutcome
from tests.channels.mail.json_apis import bodies, json_with, outcome, provider_at
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, attempt, channel_for, run, until
from tests.support.postmark_server import PostmarkServer
from tests.support.resend_server import ResendServer


@pytest.fixture(params=[PostmarkServer, ResendServer])
def server(request):
    with request.param() as server:
        yield server


@pytest.fixture(autouse=True)
def short_seconds(monkeypatch):
    monkeypatch.setattr(http_batches, "_WINDOW", 0.01)


def address(number):
    return f"user{number}@example.com"


def send_together(server, messages, deliveries=None):
    channel = channel_for(server.url)
    deliveries = deliveries or [a_delivery(id=f"d{number}") for number in range(len(messages))]

    async def together():
        pairs = enumerate(zip(messages, deliveries, strict=True))
        return await asyncio.gather(*(attempt(channel, address(number), *pair) for number, pair in pairs))

    return run(channel, together()), deliveries


def ids_by_recipient(server):
    return {server.recipients(mail)[0]: mail.get("id") or mail["MessageID"] for mail in server.messages}


def sizes(server):
    return [len(body) if isinstance(body, list) else 1 for body in bodies(server)]


def test_mails_share_a_request_and_each_gets_its_own_result(server):
    messages = [a_message().subject("Invalid" if number in (0, 2) else "Hi") for number in range(5)]
    results, deliveries = send_together(server, messages)
    assert sizes(server) == [5]
    assert [type(results[number]) for number in (0, 2)] == [Fail, Fail]
    assert {address(number): results[number].provider_id for number in (1, 3, 4)} == ids_by_recipient(server)
    assert [delivery.may_have_sent for delivery in deliveries] == [False, True, False, True, True]


def test_a_mail_that_gets_its_whole_batch_refused_fails_alone():
    messages = [a_message() for _ in range(8)]
    messages[5].from_("me@unverified.example.org")
    with ResendServer() as server:
        results, _ = send_together(server, messages)
    assert type(results.pop(5)) is Fail
    assert sorted(result.provider_id for result in results) == sorted(ids_by_recipient(server).values())
    assert (len(server.messages), len(server.requests)) == (7, 7)


def test_a_batch_that_is_too_long_goes_in_halves(server):
    server.reply(413, "<html>Too large</html>")
    results, _ = send_together(server, [a_message()] * 4)
    assert ({result.provider_id for result in results}, sizes(server)) == (
        {*ids_by_recipient(server).values()},
        [4, 2, 2],
    )


def test_resend_takes_no_file_in_a_batch_and_no_more_than_a_hundred_mails():
    with ResendServer() as server:
        send_together(server, [a_message().attach_data(b"1", "a.txt"), *[a_message()] * 102])
    assert (sorted(sizes(server)), len(server.messages)) == ([1, 2, 100], 103)


@pytest.mark.parametrize(
    "body",
    [
        None,
        {"ErrorCode": 0, "MessageID": "1", "id": "1"},
        [{"ErrorCode": 0, "MessageID": "1"}],
        {"data": [{"id": "1"}], "errors": [{"index": 7}]},
    ],
)
def test_without_a_result_for_each_mail_all_are_unknown_and_are_repeated_alone(server, body):
    server.reply(200, body) if body else server.hang_up(accepted=False)
    errors, deliveries = send_together(server, [a_message()] * 2)
    assert [(type(e), d.may_have_sent) for e, d in zip(errors, deliveries, strict=True)] == [(UnknownOutcome, True)] * 2
    send_together(server, [a_message()] * 2, deliveries)
    assert (sizes(server), len(server.messages)) == ([2, 1, 1], 2)


def test_with_nothing_listening_none_was_sent(server):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        nowhere = SimpleNamespace(url=server.url.replace(f":{server.port}", f":{held.getsockname()[1]}"))
        errors, deliveries = send_together(nowhere, [a_message()] * 2)
    assert [(type(e), d.may_have_sent) for e, d in zip(errors, deliveries, strict=True)] == [(ProviderDown, False)] * 2


class Wire:
    """A test says when each request of a batcher is written, and when it is answered."""

    def __init__(self):
        self.batcher, self.started, self.written = Batcher(self._request, None), [], []
        self.connected, self.answered = asyncio.Event(), asyncio.Event()

    async def _request(self, batch):
        names = [member.body for member in batch.members]
        self.started.append(names)
        await self.connected.wait()
        batch.may_have_sent = True
        self.written.append(names)
        await self.answered.wait()
        return [(HttpReply(200, b""), {"id": name}) for name in names]

    def send(self, name, seconds=60):
        member = Member(name, {}, a_delivery(), deadline_in(seconds), 100)
        return SimpleNamespace(task=asyncio.create_task(self.batcher.send(member)), member=member)


@given(st.lists(st.sampled_from(["send", "turn", "connect", "answer", 0, 1, 2, 3]), max_size=20))
@example(["send", "send", "turn", "turn", "turn", 0, "turn", "connect"])
@example(["send", "send", "connect", "turn", "turn", "turn", 0])
def test_whenever_a_send_is_cancelled_it_knows_whether_it_went_and_the_others_go_once(steps):
    async def scenario():
        wire, sends, believed = Wire(), [], {}
        for step in [*steps, "connect", "answer"]:
            if step == "send":
                sends.append(one := wire.send(b"%d" % len(sends)))
                one.member.delivery.may_have_sent = False
                one.task.add_done_callback(lambda _, m=one.member: believed.update({m.body: m.delivery.may_have_sent}))
            elif step == "turn":
                await asyncio.sleep(0)
            elif step in ("connect", "answer"):
                (wire.connected if step == "connect" else wire.answered).set()
            elif step < len(sends):
                sends[step].task.cancel()
        await asyncio.gather(*(one.task for one in sends), return_exceptions=True)
        for _ in range(5):
            await asyncio.sleep(0)
        went = [name for names in wire.written for name in names]
        assert sorted(went) == sorted(name for name, may_have_sent in believed.items() if may_have_sent)
        assert all(one.task.cancelled() or one.task.result()[1] == {"id": one.member.body} for one in sends)

    asyncio.run(scenario())


def test_one_mails_timeout_does_not_end_its_batch():
    async def scenario():
        wire = Wire()
        hasty, patient = wire.send(b"hasty", 0.01), wire.send(b"patient")
        with pytest.raises(TimeoutError):
            await hasty.task
        wire.connected.set()
        wire.answered.set()
        await patient.task
        assert (wire.written, hasty.member.delivery.may_have_sent) == ([[b"patient"]], False)

    asyncio.run(scenario())


def test_a_lone_mail_waits_for_no_timer_and_mails_past_the_rate_gather(monkeypatch):
    monkeypatch.setattr(http_batches, "_WINDOW", 3600)

    async def scenario():
        wire, sends = Wire(), []
        wire.batcher.rate = 2
        for name in (b"a", b"b", b"c", b"d"):
            sends.append(wire.send(name))
            for _ in range(4):
                await asyncio.sleep(0)
        assert wire.started == [[b"a"], [b"b"]]
        monkeypatch.setattr(http_batches, "_WINDOW", 0)
        wire.batcher._start()
        await until(lambda: wire.started[2:] == [[b"c", b"d"]])

    asyncio.run(scenario())


def test_under_a_rate_the_first_mail_after_a_batch_waits_for_the_others(monkeypatch):
    monkeypatch.setattr(http_batches, "_WINDOW", 3600)

    async def scenario():
        wire, sends = Wire(), []
        wire.batcher.rate = 10
        for names in ([b"a", b"b"], [b"c"]):
            sends += map(wire.send, names)
            for _ in range(4):
                await asyncio.sleep(0)
        assert wire.started == [[b"a", b"b"]]

    asyncio.run(scenario())


def test_resend_keeps_to_the_rate_that_its_replies_name(monkeypatch):
    monkeypatch.setattr(http_batches, "_WINDOW", 3600)

    async def scenario():
        await attempt(channel)
        return await attempt(channel, delivery=late)

    with ResendServer() as server:
        server.rate, channel, late = 1, channel_for(server.url), a_delivery(id="late", timeout=0.05)
        error = run(channel, scenario())
    assert (type(error), late.may_have_sent, len(server.requests)) == (Release, False, 1)


class News(Notification):
    def via(self, reader):
        return ["mail"]

    def to_mail(self, reader):
        return a_message()


@pytest.mark.parametrize("at_most_once", [False, True])
def test_a_worker_repeats_no_more_than_its_slots_after_a_lost_reply(server, make_app, at_most_once):
    app = make_app(mail_url=server.url, mail_from="shop@example.com", sandbox=False)
    server.hang_up()
    send_to_many([Recipient(mail=address(number)) for number in range(40)], News(), at_most_once=at_most_once)
    app.drain()
    app.drain(advance=3600)
    lost, states = sizes(server)[0], [row.state for row in app.deliveries(limit=100)]
    assert max(sizes(server)) <= 16
    assert len(ids_by_recipient(server)) == 40
    if at_most_once:
        assert (len(server.messages), states.count("failed"), states.count("sent")) == (40, lost, 40 - lost)
    else:
        assert (len(server.messages) <= 40 + lost, states) == (True, ["sent"] * 40)


@pytest.mark.parametrize("progress", [{"accepted": [ADA]}, {"refused": {ADA: "suppressed"}}])
def test_an_address_that_is_left_out_is_nowhere_in_the_request(server, progress):
    outcome(
        server, message=a_message().cc(BOB).bcc(EVE), delivery=a_delivery(progress=json.loads(json.dumps(progress)))
    )
    assert [server.recipients(mail) for mail in server.messages] == [[BOB, EVE]]
    assert b"ada@" not in server.requests[0].body


def test_over_fifty_recipients_each_get_it_once_though_a_later_request_fails(server):
    copies = [address(number) for number in range(51)]
    message, delivery = a_message().cc(copies).bcc(ADA.upper()), a_delivery()
    server.accept().hang_up(accepted=False)
    first, second = (outcome(server, message=message, delivery=delivery)[0] for _ in range(2))
    assert (type(first), second.note) == (UnknownOutcome, None)
    assert [each for mail in server.messages for each in server.recipients(mail)] == [ADA, *copies]


def test_an_address_that_is_not_ascii_is_left_to_the_next_provider(server):
    error, delivery = outcome(server, "ада@example.com")
    assert (type(error), delivery.may_have_sent, server.requests) == (Fail, False, [])


def test_a_large_file_is_encoded_off_the_loop_and_arrives_whole(server, monkeypatch):
    kind, threads, data = type(provider_at(server.url)), [], bytes(range(256)) * 5000 + b"!"
    original = kind.fields_of_file
    monkeypatch.setattr(
        kind, "fields_of_file", lambda *given: threads.append(threading.get_ident()) or original(*given)
    )
    outcome(server, message=a_message().attach_data(data, "a.bin").attach_data(b"", "b.bin"))
    files = server.messages[0].get("attachments") or server.messages[0]["Attachments"]
    assert [b64decode(file.get("content", file.get("Content"))) for file in files] == [data, b""]
    assert threading.get_ident() not in threads


def test_odd_text_stays_text(server):
    channel, delivery, subject = channel_for(server.url), a_delivery(), "=?utf-8?q?Hello?="
    mail = channel.compose(ADA, a_message().subject(subject), delivery)
    mail.text = "half \ud83d of it"
    run(channel, channel.send(ADA, mail, delivery))
    sent = {name.lower(): value for name, value in server.messages[0].items()}
    assert sent.get("text", sent.get("textbody")) == "half ? of it"
    assert policy.default.header_factory("Subject", sent["subject"]) == subject


@given(st.lists(st.sampled_from([*'"\\<>@,;:()[]. я', "=?utf-8?q?a?=", EVE, "Ada"]), max_size=8).map("".join))
def test_no_name_becomes_an_address(name):
    name = " ".join(one_line(name).split())
    [text] = written([Mailbox(ADA, name)])
    [found] = policy.default.header_factory("To", text).addresses
    assert (found.display_name, found.addr_spec, text.count("@")) == (name, ADA, 1)


_NAMES = ["ErrorCode", "Message", "MessageID", "id", "name", "message", "data", "errors", "index"]
_SAID = json_with(_NAMES, ["x1", "Found inactive addresses: eve@example.com.", "daily_quota_exceeded"])


@pytest.mark.parametrize("kind", [PostmarkServer, ResendServer])
@given(status=st.sampled_from([200, 200, 204, 302, 400, 403, 409, 422, 429, 500]), said=_SAID | st.lists(_SAID))
def test_any_reply_is_an_id_that_it_holds_or_an_error_of_ours(kind, status, said):
    provider, reply = provider_at(kind().url), HttpReply(status, json.dumps(said).encode())
    mail = SimpleNamespace(recipients=[ADA], sender=Mailbox(BOB), has_own_sender=False)
    for result in [(reply, reply.json()), *provider.results(reply, 2)]:
        delivery = a_delivery()
        try:
            accepted = provider.settle(mail, delivery, *result)
        except NotifyError:
            assert EVE not in delivery.dead_addresses
        else:
            assert status < 300
            assert json.dumps(accepted.id).encode() in reply.body
