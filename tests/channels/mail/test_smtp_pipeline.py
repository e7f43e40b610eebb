import asyncio
from types import SimpleNamespace

from notify.channels.base import Receipt
from notify.channels.mail.smtp.connection import Replies
from notify.errors import Fail
from tests.channels.mail.sending import ADA, BOB, attempt, channel_for, run, send
from tests.support.smtp_server import SmtpServer


def test_commands_go_together_only_to_a_server_that_offers_it(pipelining, monkeypatch):
    counts, start = [], Replies.__init__
    monkeypatch.setattr(
        Replies, "__init__", lambda self, wire, count: (counts.append(count), start(self, wire, count))[1]
    )
    with SmtpServer(tls="starttls") as server:
        assert isinstance(send(channel_for(server.url), [ADA, BOB]), Receipt)
    assert (counts, server.messages[0].recipients) == ([4] if pipelining else [], [ADA, BOB])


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


def test_replies_are_put_together_however_they_are_cut():
    wire = b"250-one\r\n250 two\r\n550 5.1.1 no\n354\r\n"

    async def read(size):
        protocols = ["usual"]
        replies = Replies(SimpleNamespace(get_protocol=lambda: "usual", set_protocol=protocols.append), 3)
        for start in range(0, len(wire), size):
            replies.data_received(wire[start : start + size])
        await replies.ended
        return [(reply.code, reply.message) for reply in replies.received], protocols[-1]

    for size in range(1, len(wire) + 1):
        assert asyncio.run(read(size)) == ([(250, "one\ntwo"), (550, "5.1.1 no"), (354, "")], "usual")
