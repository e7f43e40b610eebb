"""No tenant's provider, profile or bulk send holds up another's."""

import asyncio
import gc
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from notify import Provider, ProviderDown, Recipient, Release, Tenant, send_to_many
from notify._util.limit import Limit
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.runner import Runner
from notify.jobs.options import Rate
from notify.queues import turns
from notify.queues.base import BULK, Partition
from notify.worker import shares
from notify.worker.lane import SharedRate
from notify.worker.shares import Share
from tests.support.shop import Note
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.workers import wait_until


class Gated(Provider):
    """It takes nothing until it is opened."""

    def __init__(self, is_open=False):
        self.is_open, self.asked, self.sent = is_open, 0, []

    async def send(self, mail, delivery):
        self.asked += 1
        while not self.is_open:
            await asyncio.sleep(0.02)
        self.sent.append(mail.subject)


def through(provider):
    return Tenant(mail_url=provider, mail_from="tenant@example.com")


def singles(tenant, count=1):
    for number in range(count):
        Recipient(mail=f"{number}@example.com").notify(Note(str(tenant), "mail"), tenant=tenant)


def bulk(tenant, count):
    send_to_many([Recipient(mail=f"{n}@example.com") for n in range(count)], Note(str(tenant), "mail"), tenant=tenant)


@pytest.mark.parametrize("send", [singles, bulk])
def test_a_provider_that_hangs_holds_no_slot_of_the_lane(with_profiles, profiles, work, apps_server, monkeypatch, send):
    monkeypatch.setattr(turns, "IN_COMMON", 5)
    slow, quick = Gated(), Gated(is_open=True)
    profiles.update(slow=through(slow), quick=through(quick))
    app = with_profiles()
    send("slow", 60)
    bulk("quick", 20)
    bulk(None, 3)
    work(app)
    wait_until(lambda: len(quick.sent) == 20 and len(apps_server.messages) == 3, "the others' mail", 30)
    assert (slow.sent, slow.asked <= 4) == ([], True)
    slow.is_open = True
    wait_until(lambda: app.clock.advance(0.2) or len(app.deliveries(state="sent")) == 83, "the slow tenant's mail")
    assert slow.sent == ["slow"] * 60


@pytest.mark.parametrize("send", [singles, bulk])
def test_tenants_that_hang_in_all_their_slots_leave_the_apps(
    with_profiles, profiles, work, apps_server, monkeypatch, send
):
    monkeypatch.setattr(shares, "MOST_SLOTS", 4)
    monkeypatch.setattr(turns, "IN_COMMON", 2)
    hanging = Gated()
    profiles.update(dict.fromkeys(range(12), through(hanging)))
    app = with_profiles()
    for tenant in profiles:
        send(tenant, 4)
    work(app)
    wait_until(lambda: hanging.asked == 4, "the tenants' slots to fill")
    bulk(None, 1)
    bulk("without a provider", 1)
    apps_server.wait_for(2, 30)
    assert hanging.asked == 4
    hanging.is_open = True
    wait_until(lambda: app.clock.advance(0.2) or len(app.deliveries(state="sent")) == 50, "the tenants' mail")
    assert (len(hanging.sent), {row.attempts for row in app.deliveries()}) == (48, {1})


@pytest.mark.parametrize("dead", ["acme", None])
def test_a_dead_provider_stops_nobody_else(with_profiles, profiles, work, started, dead):
    down, up = SmtpServer(), started(SmtpServer())
    profiles["acme"] = through((down if dead else up).url)
    app = with_profiles(mail_url=(up if dead else down).url)
    singles(dead, 60)
    singles(None if dead else "acme", 20)
    wait_until(lambda: work(app, stop_when_empty=True).result(60) and len(up.messages) == 20)
    waiting = app.deliveries(state="retrying")
    assert (len(up.messages), len(waiting)) == (20, 60)
    assert sum(row.attempts for row in waiting) < 60
    started(down)
    app.drain(advance=400)
    assert len(down.messages) == 60


def test_the_apps_provider_may_hang(with_profiles, profiles, work):
    own = Gated(is_open=True)
    profiles["acme"] = through(own)
    app = with_profiles(mail_url=[Gated()])
    singles(None, 40)
    singles("acme")
    work(app)
    assert wait_until(lambda: own.sent, "the tenant's mail", 30) == ["acme"]


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_store_that_stalls_is_not_taken_for_a_slow_provider(with_profiles, profiles, work, monkeypatch, tenant):
    clock, put_back, settle = SimpleNamespace(now=0.0), [], Runner.settle

    def stalling(runner, outcomes):
        if not clock.now:
            clock.now = 60.0
            time.sleep(0.3)  # the worker looks at the queue meanwhile
        return settle(runner, outcomes)

    monkeypatch.setattr(shares, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(shares, "_MOST_READY", 0)
    monkeypatch.setattr(Share, "later", lambda _share, attempt, _now: put_back.append(attempt) or Release(after=0))
    monkeypatch.setattr(Runner, "settle", stalling)
    profiles["acme"] = through(provider := Gated(is_open=True))
    app = with_profiles(mail_url=[provider])
    singles(tenant, 20)
    work(app, concurrency=1)
    wait_until(lambda: len(provider.sent) == 20, "the mail")
    assert put_back == []


def test_a_worker_that_was_frozen_puts_nothing_off(with_profiles):
    worker = Mock(runner=with_profiles().runner())
    lane, share = shares.SharedLane(worker, "mail", 1, None), Share("mail", "acme", [], 1)
    share._seconds_a_send, lane._with_ready[share] = 60.0, None
    partition, history = Partition("default", "mail", BULK), SimpleNamespace(first_due=None)
    for since in (99.9, 40.0):
        share.ready.append(Mock(waiting_since=since, history=history, job=Mock(partition=partition)))
    on_time, overslept = share.ready
    lane._give_back_older(100.0)
    assert [call.args[0] for call in worker.slots.put_off.mock_calls] == [on_time]
    assert [call.args[0] for call in worker.slots.give_back.mock_calls] == [overslept]


def test_what_is_put_back_is_freed_without_a_collection(with_profiles, profiles, work, monkeypatch):
    monkeypatch.setattr(Share, "is_down", True)
    monkeypatch.setattr(Share, "usable", 0)
    profiles["acme"] = through(Gated())
    app = with_profiles()
    singles("acme", 20)
    gc.disable()
    try:
        work(app, stop_when_empty=True).result(60)
        wait_until(lambda: not any(type(each) is Attempt and each.current.app is app for each in gc.get_objects()))
    finally:
        gc.enable()
    assert len(app.deliveries(state="retrying")) == 20


def test_the_large_send_of_a_dead_provider_stays_in_the_queue(with_profiles, profiles, work, monkeypatch):
    monkeypatch.setattr(turns, "IN_COMMON", 0)
    profiles["acme"] = through(SmtpServer().url)
    app = with_profiles()
    bulk("acme", 1000)
    work(app, stop_when_empty=True).result(60)
    assert sum(stats.due for stats in app.queue.stats(app.clock.now())) > 500


@pytest.mark.parametrize("revoked", ["acme", None])
def test_a_revoked_slack_token_stops_no_other_workspace(with_profiles, profiles, work, started, revoked):
    slack, bad = started(SlackServer()), "xoxb-revoked-0123456789"
    profiles["acme"] = Tenant(slack_token=bad if revoked else slack.token)
    app = with_profiles(slack_token=slack.token if revoked else bad, slack_api_url=slack.api_url)
    for number, tenant in enumerate([revoked] * 30 + [None if revoked else "acme"] * 10):
        Recipient(slack=f"#c{number}").notify(Note("Hello", "slack"), tenant=tenant)
    wait_until(lambda: work(app, stop_when_empty=True).result(60) and len(slack.messages) == 10)
    assert (len(slack.messages), len(app.deliveries(state="retrying"))) == (10, 30)


def test_a_slow_profile_holds_up_nobody_else(with_profiles, profiles, work, apps_server):
    answers = threading.Event()
    profiles["slow"] = lambda: answers.wait(50) and None
    app = with_profiles()
    singles("slow", 40)
    singles("quick")
    work(app)
    try:
        assert [each.parsed["Subject"] for each in apps_server.wait_for(1, 40)] == ["quick"]
    finally:
        answers.set()
    apps_server.wait_for(41, 40)


def test_an_outage_has_an_end(monkeypatch):
    limit = Limit("mail_url", None)
    for _ in range(3):
        limit.breaker.note_failure()
    share = Share("mail", "acme", [limit], 16)
    attempt = SimpleNamespace(history=SimpleNamespace(first_due=1.0), current=SimpleNamespace(progress={}))
    now, rounds = 1.0, 0
    while isinstance(later := share.later(attempt, now), Release):
        now, rounds, limit.breaker.opened_at = now + later.after, rounds + 1, limit.breaker.opened_at - later.after
    assert (type(later), now > 15 * 3600, rounds < 45) == (ProviderDown, True, True)


@pytest.mark.databases
@pytest.mark.parametrize("large", ["large", None])
def test_bulk_sends_take_turns(with_profiles, work, monkeypatch, large):
    class Steady(Gated):
        async def send(self, mail, delivery):
            await asyncio.sleep(0.02)
            self.sent.append(mail.subject)

    monkeypatch.setattr(turns, "IN_COMMON", 5)
    app = with_profiles(mail_url=[provider := Steady()])
    bulk(large, 1500)
    bulk("small", 30)
    work(app, concurrency=4)
    wait_until(lambda: provider.sent.count("small") == 30, "the newsletter")
    assert len(provider.sent) < 1000


def test_small_sends_of_many_tenants_share_one_partition():
    placing, common = turns.Placing(), Partition("default", "mail", BULK)
    assert {placing.partition_for(tenant, common) for tenant in range(5000) for _ in range(3)} == {common}
    assert len({placing.partition_for("large", common) for _ in range(5000)}) == 2


def test_a_dead_providers_backlog_does_not_use_up_the_rate_limit(with_profiles, profiles, work, apps_server):
    profiles["acme"] = through(SmtpServer().url)
    app = with_profiles(rate_limits={"mail": "100/hour"})
    singles("acme", 150)
    singles(None, 5)
    work(app)
    assert len(apps_server.wait_for(5, 40)) == 5


@pytest.mark.parametrize(("later", "free"), [(0, 1), (7200, 0)])
def test_only_a_place_that_still_counts_is_given_back(with_profiles, later, free):
    app = with_profiles()
    rate = SharedRate(app, "mail", Rate(3, 3600))
    assert rate.take(5) == 3
    attempt = SimpleNamespace(counted_at=rate.taken_at)
    app.clock.advance(later)
    rate.take(5)
    rate.note_unsent(attempt)
    assert (rate.take(5), rate.take(5)) == (free, 0)
