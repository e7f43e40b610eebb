"""A provider that pushes back gets fewer messages, and one that fails leaves a trace."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from notify import DeliveryError, Provider, ProviderDown, Recipient, Throttled, UnknownOutcome, send_to_many
from notify._util import limit as limit_module
from notify._util import text
from notify._util.limit import Limit
from tests.channels.test_providers import NUMBER, Own
from tests.support.resend_server import ResendServer
from tests.support.shop import Note


class Sends:
    """A limit on a clock that only the test moves."""

    def __init__(self):
        self.now, self.limit = 1000.0, Limit("mail_url", None)

    def start(self, most=16):
        self.now += 0.001
        began, count = self.now, sum(self.limit.enter() for _ in range(most))
        self.now += 0.001
        return [began] * count

    def accepted(self, most=16):
        for began in (started := self.start(most)):
            self.limit.leave(began)
        return len(started)

    def refused(self, after=None):
        for began in (started := self.start()):
            self.limit.push_back(began, after)
        return len(started)


@pytest.fixture
def sends(monkeypatch):
    sends = Sends()
    monkeypatch.setattr(limit_module, "time", SimpleNamespace(monotonic=lambda: sends.now))
    return sends


def test_one_refusal_of_many_sends_halves_the_rate_once_and_it_rises_slowly(sends):
    limit = sends.limit
    assert (sends.accepted(), sends.refused(after=2), limit.rate, sends.accepted()) == (16, 16, 16, 0)
    sends.now += 2
    assert (limit.capacity, sends.accepted(), sends.accepted(), sends.accepted()) == (1, 1, 15, 0)
    rates = []
    for _ in range(4):
        sends.now += 1
        rates.append(sends.accepted(100))
    assert rates == [17, 19, 21, 23]
    sends.now += 120
    assert (sends.accepted(100), limit.rate, limit.concurrency, limit.is_lowered) == (100, math.inf, math.inf, False)


def test_a_provider_that_takes_nothing_is_probed_ever_more_rarely_and_keeps_its_rate(sends):
    sends.refused()
    pauses = []
    for _ in range(6):
        pauses.append(round(sends.limit.opens_in))
        sends.now += pauses[-1]
        assert sends.refused() == 1
    assert (pauses, sends.limit.rate) == ([1, 2, 4, 8, 15, 15], 8)


def test_the_concurrency_falls_to_what_the_provider_takes_and_is_rarely_probed(sends):
    refusals = []
    for _ in range(300):
        started = sends.start()
        for began in started[3:]:
            sends.limit.push_back(began, None)
        for began in started[:3]:
            sends.limit.leave(began)
        refusals.append(len(started) - 3)
        sends.now += 1
    assert (refusals[0], min(refusals), sends.limit.rate) == (13, 0, math.inf)
    assert 4 <= sum(refusals[1:]) <= 10


def test_a_single_send_passes_the_bulk_ones_in_line_and_a_cancelled_one_frees_its_turn():
    async def scenario():
        limit, order = Limit("mail_url", 1), []

        async def one(name, priority):
            assert await limit.wait((priority, 0), math.inf)
            order.append(name)
            limit.leave(0)

        limit.enter()
        tasks = [asyncio.create_task(one(*each)) for each in [("bulk", 1), ("cancelled", 0), ("single", 0)]]
        await asyncio.sleep(0)
        limit.leave(0)
        tasks[1].cancel()
        await asyncio.wait(tasks)
        return order, limit.in_flight

    assert asyncio.run(scenario()) == (["single", "bulk"], 0)


class Narrow(Provider):
    """It pushes back when it has more than two messages at once, or while `waits` has an entry."""

    def __init__(self, *waits):
        self.waits, self.running, self.sent, self.refused = [*waits], 0, [], 0

    async def send(self, sms, delivery):
        if self.waits or self.running == 2:
            self.refused += 1
            raise Throttled("Slow down.", after=self.waits.pop() if self.waits else None)
        self.running += 1
        await asyncio.sleep(0.005)
        self.running -= 1
        self.sent.append(sms.to)


def people(count):
    return [Recipient(sms=f"+1415555{n:04}") for n in range(count)]


def test_drain_sends_a_backlog_within_the_limit_and_the_limit_can_be_read(make_app):
    app = make_app(sandbox=False, sms_url=(narrow := Narrow()))
    send_to_many(people(100), Note("Hello", "sms"), tries=1, at_most_once=True)
    app.drain()
    assert len(narrow.sent) == len({*narrow.sent}) == 100
    assert narrow.refused < 25
    assert {(row.state, row.attempts, *row.errors) for row in app.deliveries(limit=None)} == {("sent", 1)}
    [limit] = app.channels["sms"].limits()
    assert (limit.name, limit.in_flight, limit.concurrency <= 3) == ("sms_url", 0, True)


def test_calls_of_notify_now_wait_for_each_other(make_app):
    make_app(sandbox=False, sms_url=(narrow := Narrow()))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda person: person.notify_now(Note("Hello", "sms")), people(24)))
    assert len({*narrow.sent}) == 24


@pytest.mark.parametrize("call", ["notify", "notify_now"])
def test_a_wait_for_the_provider_is_not_counted_in_the_timeout(make_app, call):
    app = make_app(sandbox=False, sms_url=(narrow := Narrow()))
    Recipient(sms=NUMBER).notify_now(Note("Hello", "sms"))  # a first SMS spends time on imports
    narrow.waits.append(1.4)
    getattr(Recipient(sms=NUMBER), call)(Note("Hello", "sms"), timeout=1.3)
    app.drain()
    assert [(row.state, row.attempts, row.errors) for row in app.deliveries()] == [("sent", 1, [])] * 2


def test_a_long_pause_puts_a_backlog_back_once_and_notify_now_still_tries(make_app):
    app = make_app(sandbox=False, sms_url=(narrow := Narrow(200, 200)))
    for _ in range(2):
        with pytest.raises(DeliveryError, match="Slow down"):
            Recipient(sms=NUMBER).notify_now(Note("Hello", "sms"))
    send_to_many(people(10), Note("Hello", "sms"), tries=1)
    assert (app.drain(), app.drain(advance=60), narrow.refused) == (10, 0, 2)
    app.drain(advance=3600)
    assert len(narrow.sent) == 10


def test_the_next_provider_takes_the_messages_while_the_first_is_paused(make_app):
    first, second = Narrow(200), Own()
    app = make_app(sandbox=False, sms_url=[first, second])
    for person in people(3):
        person.notify(Note("Hello", "sms"), tries=1)
        app.drain()
    assert (first.refused, first.sent, len(second.messages)) == (1, [], 3)
    assert sorted(row.errors for row in app.deliveries()) == [[], [], ["URL 1 of sms_url: Slow down."]]


def test_a_used_up_quota_does_not_hold_a_message_once_the_other_provider_is_back(make_app):
    app = make_app(sandbox=False, sms_url=[Narrow(3600), second := Own(ProviderDown("No."))])
    Recipient(sms=NUMBER).notify(Note("Hello", "sms"), tries=1)
    app.drain()
    second.error = None
    app.drain(advance=31)
    assert [row.state for row in app.deliveries()] == ["sent"]


def test_a_429_for_a_whole_batch_lowers_the_limit_once_and_uses_no_try(make_app):
    with ResendServer() as server:
        server.reply(429, {"name": "rate_limit_exceeded", "message": "Too many requests."})
        app = make_app(sandbox=False, mail_url=server.url, mail_from="shop@example.com")
        send_to_many([Recipient(mail=f"u{n}@example.com") for n in range(8)], Note("Hello", "mail"), tries=1)
        app.drain()
        app.drain(advance=60)
    assert sorted(mail["to"] for mail in server.messages) == [[f"u{n}@example.com"] for n in range(8)]
    assert 8 <= app.channels["mail"].limits()[0].rate < 16


class Keyed(Own):
    def secrets(self):
        return ["hunter2"]


@pytest.mark.parametrize("call", ["notify", "notify_now"])
@pytest.mark.parametrize("ending", [None, UnknownOutcome("Lost.")])
def test_a_provider_that_failed_before_another_was_asked_shows_in_the_row(make_app, call, ending):
    app = make_app(sandbox=False, sms_url=[Keyed(ProviderDown("Bad key hunter2.")), Own(ending)])
    try:
        getattr(Recipient(sms=NUMBER), call)(Note("Hello", "sms"))
    except DeliveryError:
        assert ending
    app.drain()
    [row] = app.deliveries()
    assert (row.attempts, row.errors) == (1, ["URL 1 of sms_url: Bad key ***.", *["Lost."] * bool(ending)])


def test_a_provider_that_fails_again_and_again_is_logged_once(make_app, caplog, monkeypatch):
    monkeypatch.setattr(text, "_warned_at", {})
    first = Own(ProviderDown("No."))
    monkeypatch.setattr("notify.channels.failover.LAST_FOR_SECONDS", 0)
    app = make_app(sandbox=False, sms_url=[first, Own()])
    send_to_many(people(20), Note("Hello", "sms"))
    app.drain()
    assert (len(first.messages), caplog.text.count("URL 1 of sms_url did not take a message")) == (20, 1)
