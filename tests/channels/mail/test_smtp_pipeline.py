import asyncio
import math
import random

import pytest
import uvloop

from notify import MailMessage
from notify.channels.base import Receipt
from notify.channels.mail.mime import Mime
from notify.channels.mail.outgoing import Attachment, Mailbox, OutgoingMail
from notify.channels.mail.smtp.protocol import SmtpProtocol
from notify.errors import Fail, UnknownOutcome
from tests.channels.mail.sending import ADA, BOB, attempt, channel_for, run, send
from tests.support.smtp_server import SmtpServer


def test_commands_go_together_only_to_a_server_that_offers_it(pipelining, monkeypatch):
    counts, exchange = [], SmtpProtocol.exchange
    monkeypatch.setattr(SmtpProtocol, "exchange", lambda self, *args: counts.append(args[1]) or exchange(self, *args))
    with SmtpServer(tls="starttls") as server:
        assert isinstance(send(channel_for(server.url), [ADA, BOB]), Receipt)
    assert (max(counts), server.messages[0].recipients) == (4 if pipelining else 1, [ADA, BOB])


def test_a_server_that_asks_for_a_body_with_every_recipient_refused_gets_none(pipelining):
    with SmtpServer() as server:
        server.reply("RCPT", "550 5.1.1 No such user")
        if pipelining:
            server.reply("DATA", "354 Go on")
        channel = channel_for(server.url)

        async def twice():
            return await attempt(channel, ADA), await attempt(channel, BOB)

        refused, sent = run(channel, twice())
    assert (isinstance(refused, Fail), isinstance(sent, Receipt)) == (True, True)
    assert [mail.recipients for mail in server.messages] == [[BOB]]
    assert server.connections == (2 if pipelining else 1)


class Wire(asyncio.Transport):
    def __init__(self):
        self.written, self.aborted = [], False

    def get_protocol(self):
        return asyncio.Protocol()

    def set_protocol(self, protocol):
        self.protocol = protocol

    def write(self, data):
        self.written.append(data)

    def is_closing(self):
        return self.aborted

    def abort(self):
        self.aborted = True
        self.protocol.connection_lost(None)


async def exchange(chunks, count, pieces, *, is_written=True):
    protocol = SmtpProtocol(wire := Wire())
    replies = protocol.exchange(chunks, count, math.inf)
    if is_written:
        await asyncio.sleep(0)
    for piece in pieces:
        protocol.data_received(piece)
    return [(reply.code, reply.message) for reply in await replies], wire.aborted


def test_replies_are_put_together_however_they_are_cut():
    said = b"250-one\r\n250 two\r\n550 5.1.1 no\n354\r\n"
    for size in range(1, len(said) + 1):
        pieces = [said[start : start + size] for start in range(0, len(said), size)]
        assert asyncio.run(exchange([b""], 3, pieces)) == ([(250, "one\ntwo"), (550, "5.1.1 no"), (354, "")], False)


@pytest.mark.parametrize(
    ("chunks", "said", "heard"),
    [
        ([b"body"], [b"250 ok\r\n250 again\r\n"], [(250, "ok")]),
        ([b"body"], [b"250 ok\r\n", b"421 idle\r\n"], [(250, "ok")]),
        ([b"body"], [b"HTTP/1.1 400\r\n"], []),
        ([bytes(100_000), b"rest"], [b"250 too soon\r\n"], []),
        ([bytes(100_000), b"rest"], [b"552 too big\r\n"], [(552, "too big")]),
    ],
    ids=["one too many", "unasked", "no SMTP", "early success", "early refusal"],
)
def test_a_reply_out_of_turn_ends_the_connection_and_is_never_taken_for_success(chunks, said, heard):
    assert asyncio.run(exchange(chunks, 1, said)) == (heard, True)


def test_a_success_that_comes_before_the_body_is_written_is_not_taken():
    assert asyncio.run(exchange([b"body"], 1, [b"250 ok\r\n"], is_written=False)) == ([], True)


@pytest.mark.parametrize("size", [57 * 2048, 57 * 2048 + 1, 57 * 4096, 3_000_001])
def test_a_large_file_is_streamed_whole_and_its_size_is_announced_exactly(size):
    data = random.Random(size).randbytes(size)
    mail = OutgoingMail("Hi", None, "Hi", None, [Mailbox(ADA)], attachments=[Attachment("a.bin", "a/b", data)])
    content = Mime(mail, Mailbox(BOB), "<1@example.com>")
    assert content.size == len(b"".join(content))
    assert max(map(len, content)) < 200_000
    with SmtpServer(tls="starttls") as server:
        send(channel_for(server.url), ADA, MailMessage().line("Hi").attach_data(data, "a.bin"))
    assert [part.get_content() for part in server.messages[0].parsed.iter_attachments()] == [data]


@pytest.mark.parametrize("tls", [None, "starttls", "implicit"])
def test_a_workers_event_loop_sends_large_mail_keeps_connections_and_notices_a_lost_reply(tls):
    data = random.Random(1).randbytes(3_000_000)

    async def three():
        large = await attempt(channel, ADA, MailMessage().line("Hi").attach_data(data, "a.bin"))
        small = await attempt(channel, BOB)
        server.hang_up("body")
        lost = await attempt(channel, ADA)
        await channel.close()
        return [type(each) for each in (large, small, lost)]

    with SmtpServer(tls=tls) as server:
        channel = channel_for(server.url)
        assert uvloop.run(three()) == [Receipt, Receipt, UnknownOutcome]
    assert [part.get_content() for part in server.messages[0].parsed.iter_attachments()] == [data]
    assert server.connections == 1
