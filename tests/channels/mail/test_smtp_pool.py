import asyncio

import pytest

from notify.channels.base import Receipt
from notify.channels.mail.smtp import provider
from notify.errors import InvalidRoute, Throttled, UnknownOutcome
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, attempt, channel_for, run, send, until
from tests.support.smtp_server import SmtpServer


@pytest.fixture(params=[None, "starttls", "implicit"])
def server(request):
    with SmtpServer(tls=request.param) as server:
        yield server


def received(server):
    return [address for mail in server.messages for address in mail.recipients]


def test_there_are_as_many_connections_as_run_at_once(server):
    channel = channel_for(server.url)
    addresses = [f"user{n}@example.com" for n in range(12)]

    async def in_fours():
        for start in range(0, 12, 4):
            await asyncio.gather(*(attempt(channel, address) for address in addresses[start : start + 4]))

    run(channel, in_fours())
    assert sorted(received(server)) == sorted(addresses)
    assert (server.connections, server.stages.count("QUIT")) == (4, 4)


@pytest.mark.parametrize(
    "go_stale",
    [
        lambda server: server.drop_connections(),
        lambda server: server.hang_up("MAIL"),
        lambda server: server.hang_up("RCPT"),
        lambda server: server.hang_up("DATA"),
        lambda server: server.hang("MAIL"),
        lambda server: server.reply("MAIL", "421 4.4.2 Idle for too long"),
        lambda server: server.reply("MAIL", "554 Too many messages in this session"),
    ],
)
def test_a_stale_connection_is_replaced_within_the_attempt(go_stale, monkeypatch):
    monkeypatch.setattr(provider, "_STALE_SECONDS", 0.2)

    async def scenario():
        await attempt(channel, ADA)
        go_stale(server)
        return await attempt(channel, BOB)

    with SmtpServer() as server:
        channel = channel_for(server.url)
        assert type(run(channel, scenario())) is Receipt
    assert (received(server), server.connections) == ([ADA, BOB], 2)


def test_a_drop_after_the_body_is_not_taken_for_a_stale_connection(server):
    channel = channel_for(server.url)

    async def scenario():
        await attempt(channel, ADA)
        server.hang_up("body")
        return await attempt(channel, BOB)

    assert type(run(channel, scenario())) is UnknownOutcome
    assert (received(server), server.connections) == ([ADA, BOB], 1)


@pytest.mark.parametrize("stage", ["greeting", "RCPT", "DATA", "body"])
def test_a_cancelled_send_drops_its_connection_and_says_how_far_it_got(server, stage):
    channel, delivery = channel_for(server.url), a_delivery()
    server.hang(stage)

    async def scenario():
        task = asyncio.create_task(attempt(channel, ADA, delivery=delivery))
        await until(lambda: stage in server.stages)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: server.open_connections == 0)
        await attempt(channel, BOB)

    run(channel, scenario())
    assert delivery.may_have_sent == (stage == "body")
    assert received(server) == ([ADA, BOB] if stage == "body" else [BOB])


def test_a_refused_recipient_does_not_cost_the_connection(server):
    channel = channel_for(server.url)
    server.reply("RCPT", "550 5.1.1 Unknown")

    async def scenario():
        return [type(await attempt(channel, address)) for address in (ADA, BOB)]

    assert run(channel, scenario()) == [InvalidRoute, Receipt]
    assert (received(server), server.connections) == ([BOB], 1)


def test_an_unused_connection_is_closed(server, monkeypatch):
    monkeypatch.setattr(provider, "IDLE_SECONDS", 0.01)
    channel = channel_for(server.url)

    async def scenario():
        await attempt(channel)
        await until(lambda: server.open_connections == 0)

    run(channel, scenario())
    assert server.stages[-1] == "QUIT"


def test_the_channel_moves_to_another_loop_with_or_without_a_close(server):
    channel = channel_for(server.url)
    send(channel, ADA)
    asyncio.run(attempt(channel, BOB))
    send(channel, EVE)
    assert received(server) == [ADA, BOB, EVE]
    asyncio.run(until(lambda: server.open_connections == 0))


def test_a_limit_on_connections_is_waited_out_while_others_of_ours_work_and_never_uses_a_try():
    async def scenario():
        await attempt(channel)
        server.reply("greeting", "421 4.7.0 Error: too many connections from you", times=None)
        return await asyncio.gather(attempt(channel), attempt(channel))

    with SmtpServer() as server:
        channel = channel_for(server.url)
        assert [type(outcome) for outcome in run(channel, scenario())] == [Receipt, Receipt]
        assert type(send(channel)) is Throttled
