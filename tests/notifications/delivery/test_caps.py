import asyncio
import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest
from sqlalchemy import event, select

from notify import (
    DeliveryError,
    Fail,
    Job,
    Notification,
    NotificationSending,
    OptionError,
    Recipient,
    Release,
    Tenancy,
    UnknownOutcome,
    UsageError,
    Via,
    listen,
    send_to_many,
)
from notify.jobs import rate_limits
from notify.notifications import caps
from notify.store import tables
from tests.notifications.delivery.test_preferences import set_clock
from tests.support.forum import Commented, News
from tests.support.releases import deployed
from tests.support.shop import Customer, Invoice, Note, User
from tests.support.smtp_server import SmtpServer
from tests.support.workers import Workers, environment

ONE = Via("push", cap="1/hour")
SENDER = """
import sys
from notify import Via
from tests.support.shop import Customer, Note

for number in range(int(sys.argv[1])):
    Customer().notify(Note("hi", Via("mail", cap="3/hour")))
"""
ALERT = """
class {}(Notification, aliases={}):
    def via(self, user): return [Via("push", cap="2/hour")]
    def to_push(self, user): return "alert"
"""


class Busy(Commented):
    def via(self, user):
        return [Via(self.channel, cap="1/hour", digest=3600)]


class Picky(Note):
    def should_send(self, user, channel):
        return self.text != "spam"


def ends(app):
    return [row.reason if row.state != "sent" else "sent" for row in reversed(app.deliveries(limit=None))]


def windows(app):
    return app.store.query(lambda c: c.execute(select(tables.rates)).all())


def claim(app):
    """Take the due jobs as a worker does that then dies."""
    [partition] = app.queue.heads()
    attempts = [app.runner().open(job) for job in app.queue.claim(partition, 1, app.clock.now(), "dead", 0.001)]
    app.runner().prepare(attempts)


@pytest.mark.databases
def test_the_window_slides_and_is_kept_by_recipient_class_and_channel(app, user, push):
    via = Via("push", cap="2/hour")
    for advance, count in ((0, 1), (1800, 3), (1790, 1), (20, 2)):
        app.clock.advance(advance)
        for _ in range(count):
            user.notify(Note("a", via))
        app.drain()
    assert ends(app) == ["sent", "sent", "capped", "capped", "capped", "sent", "capped"]
    Customer().notify(Note("b", via)), user.notify(Picky("c", via)), user.notify(Note("d", Via("mail", cap="2/hour")))
    app.drain()
    assert ends(app)[7:] == ["sent"] * 3


@pytest.mark.parametrize("how", ["notify", "notify_now", "fake"])
def test_what_does_not_go_does_not_count(app, how):
    fake = Notification.fake() if how == "fake" else None
    listen(NotificationSending)(lambda event: event.notification.text != "veto")
    app.suppressions.add("dead@example.com")
    Customer().notification_preferences.disable("news")
    for text, email, category in (
        ("a", "a@example.com", "news"),
        ("veto", "a@example.com", None),
        ("spam", "a@example.com", None),
        ("a", "dead@example.com", None),
        ("a", None, None),
        *[("a", "a@example.com", None)] * 2,
    ):
        send = getattr(Customer(email=email), "notify" if fake else how)
        send(Picky(text, Via("mail", cap="1/hour")), category=category)
    app.drain()
    found = [*(skip.reason for skip in fake.skipped), *["sent"] * len(fake.sent())] if fake else ends(app)
    expected = ["opted_out", "vetoed", "should_send", "suppressed", "no_route", "sent", "capped"]
    assert sorted(end.split()[0] for end in found) == sorted(expected)


@pytest.mark.databases
def test_none_is_skipped_for_a_place_whose_holder_fails(app, push):
    push.script = [Fail("never"), Fail("never"), ValueError("later"), Release("wait", after=30)]
    for text in "abcdefg":
        Customer().notify(Note(text, ONE))
    app.drain()
    app.drain(advance=60)
    assert (len(push.sent), Counter(ends(app))) == (1, {"never": 2, "sent": 1, "capped": 4})


def test_a_retry_counts_once(app, push):
    push.script = [ValueError("later"), Release("wait", after=30)]
    via = Via("push", cap="2/hour")
    Customer().notify(Note("a", via))
    app.drain(), app.drain(advance=60), app.drain(advance=60)
    Customer().notify(Note("b", via)), Customer().notify(Note("c", via))
    app.drain()
    assert push.messages == ["a", "b"]


@pytest.mark.parametrize(("then", "sent"), [([], ["a"]), ([Fail("never")], [])])
def test_one_that_may_have_gone_keeps_its_place_for_its_retry(app, push, then, sent):
    push.script = [UnknownOutcome("lost"), *then]
    Customer().notify(Note("a", ONE), backoff=600), Customer().notify(Note("b", ONE))
    app.drain(), app.drain(advance=300)
    assert ends(app) == ["lost", "awaiting_cap"]
    app.drain(advance=301)
    assert push.messages == sent


@pytest.mark.parametrize(("how", "options"), [("notify", {"at_most_once": True}), ("notify_now", {})])
def test_one_that_fails_with_an_unknown_outcome_counts(app, push, how, options):
    push.script = [UnknownOutcome("lost")]
    with suppress(DeliveryError):
        getattr(Customer(), how)(Note("a", ONE), **options)
    for advance in (0, 0, 3601):
        app.drain(advance=advance)
        Customer().notify(Note("b", ONE))
        app.drain()
    assert ends(app)[1:] == ["capped", "capped", "sent"]


def test_one_that_has_partly_gone_counts_and_may_still_be_completed(app, push):
    def fail_part_way(delivery):
        delivery.progress["accepted"] = ["one of two"]
        raise Fail("never")

    push.script = [fail_part_way]
    for text in "ab":
        Customer().notify(Note(text, ONE))
        app.drain()
    assert ends(app) == ["never", "capped"]
    app.failed.retry_all()
    app.drain()
    assert push.messages == ["a"]


@pytest.mark.parametrize(("is_cancelled", "sent"), [(False, ["a"]), (True, ["b"])])
def test_a_crash_neither_counts_twice_nor_leaks_a_place(app, push, eventually, is_cancelled, sent):
    first = Customer().notify(Note("a", ONE))
    claim(app)
    Customer().notify(Note("b", ONE))
    if is_cancelled:
        app.cancel(first)
    app.queue.reclaim(eventually(app.queue.lapsed))
    app.drain()
    assert (push.messages, "awaiting_cap" in ends(app)) == (sent, False)


def test_what_quiet_hours_hold_does_not_count(app):
    set_clock(app, "2031-03-03 23:00")
    Customer().notification_preferences.quiet_hours("22:00", "7:00", "Europe/Berlin")
    for category in ("news", None):
        Customer().notify(News("a", Via("mail", cap="1/hour")), category=category)
    app.drain()
    assert ends(app) == ["quiet_hours", "sent"]


def test_the_first_goes_at_once_and_the_rest_as_a_digest_which_counts(app, push):
    for text in "abc":
        Customer().notify(Busy(text, channel="push"))
    app.drain()
    assert push.messages == ["a"]
    app.drain(advance=3601)
    Customer().notify(Busy("d", channel="push"))
    app.drain()
    assert push.messages == ["a", ["b", "c"]]
    app.drain(advance=3601), app.clock.advance(3601)
    Customer().notify(Busy("e", channel="push")), Customer().notify_now(Busy("now", channel="push"))
    app.drain(), app.drain(advance=3601)
    assert push.messages[2:] == ["d", "now", "e"]


def test_the_fake_puts_the_rest_into_a_digest_and_frees_what_is_rolled_back(app, session):
    with Notification.fake() as fake:
        session.add(Invoice()), session.flush()
        Customer().notify(Busy("gone"), session=session)
        session.rollback()
        for text in "abc":
            Customer().notify(Busy(text))
    assert [[item.text for item in digest.items] for digest in fake.digests()] == [["b", "c"]]


def test_notify_now_shares_the_count_and_reports_a_place_that_stays_held(app, push):
    push.script = [Fail("never")]
    with pytest.raises(DeliveryError, match="never"):
        Customer().notify_now(Note("a", ONE))
    asyncio.run(Customer().anotify_now(Note("b", ONE)))
    Customer().notify(Note("c", ONE))
    app.drain()
    assert ends(app) == ["never", "sent", "capped"]
    Customer(2).notify(Note("d", ONE))
    claim(app)
    with pytest.raises(DeliveryError, match="Try again"):
        Customer(2).notify_now(Note("e", ONE), timeout=0.01)


def test_an_address_has_one_cap_however_it_is_given(app):
    note = Note("a", Via("mail", cap="1/day"))
    Recipient(mail="Ada <ADA@example.com>", sms="+14155550100").notify(note)
    Recipient(mail="ada@example.com").notify(note), Recipient(mail="bob@example.com").notify(note)
    app.drain()
    assert ends(app) == ["sent", "capped", "sent"]
    app.forget(Recipient(mail="ada@example.com"))
    assert len(windows(app)) == 1


@pytest.mark.parametrize("shared_users", [False, True])
def test_each_tenant_has_its_own_count(make_app, shared_users):
    app = make_app(tenancy=Tenancy(shared_users=shared_users))
    for tenant in ("a", "b", "a"):
        Customer().notify(Note("a", ONE), tenant=tenant)
    app.drain()
    assert ends(app) == ["sent", "sent", "capped"]
    assert sum(row.name.startswith(caps.key_prefix(["a"])) for row in windows(app)) == 1


def test_the_count_holds_across_a_rename_in_both_directions(app, push):
    for name, aliases in (("Old", []), ("New", ["billing.Old"]), ("Old", []), ("New", ["billing.Old"])):
        with deployed(ALERT.format(name, aliases)) as code:
            Customer().notify(getattr(code, name)())
            app.drain()
    assert ends(app) == ["sent", "sent", "capped", "capped"]


def test_a_fallback_a_shared_route_and_the_inbox_take_caps(app):
    shared = Via("mail", route="all@example.com", once=True, cap="1/hour")
    for number in (1, 2):
        send_to_many([Customer(number)], Note("a", shared))
        Customer(email=None).notify(Note("a", Via("mail", fallback=ONE), Via("database", cap="1/hour")))
        app.drain()
    assert Counter(ends(app)) == {"sent": 3, "capped": 3, "no_route": 2}


def test_a_count_is_erased_with_its_recipient_and_pruned_when_spent(app, save, session):
    forgotten, deleted, kept = save(User(), User(), User())
    send_to_many([forgotten, deleted, kept], Note("a", ONE))
    app.drain()
    app.forget(forgotten), session.delete(deleted), session.commit()
    assert [row.recipient for row in windows(app)] == [kept.notifiable_key()]
    app.store.transact(lambda c: rate_limits.prune(c, app.clock.now() + 3700))
    assert windows(app) == []


def test_a_claim_asks_once_for_all_its_places(app):
    send_to_many([Customer(number) for number in range(50)], Note("a", ONE))
    [partition], runner = app.queue.heads(), app.runner()
    attempts = [runner.open(job) for job in app.queue.claim(partition, 50, app.clock.now(), "token", 60)]
    commits = []
    event.listen(app.store.engine, "commit", commits.append)
    runner.prepare(attempts)
    assert (len(commits), len(windows(app))) == (1, 50)


def test_mistakes(app):
    for cap in (3, "3", "0/hour", "3/month", "3/0s", "1/5ms", "1/99999999day"):
        with pytest.raises(OptionError, match="3/hour"):
            Via("mail", cap=cap)
    with pytest.raises(OptionError, match="only for Via"):
        Customer().notify(Note(), cap="3/hour")
    with pytest.raises(UsageError, match="cap needs to know who"):
        Customer(None).notify(Note("a", ONE))
    with pytest.raises(OptionError, match="would be ignored"):
        type("Capped", (Note,), {"cap": "3/hour"})
    assert type("Export", (Job,), {"cap": 100, "handle": lambda self: None}).cap == 100


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.processes
def test_sends_from_several_processes_to_several_workers(app, database_url, tmp_path, eventually):
    """With CAP_SENDS=1000 in the environment, it has four senders and four workers."""
    processes, each = (4, int(sends) // 4) if (sends := os.environ.get("CAP_SENDS")) else (2, 30)
    with SmtpServer() as smtp, Workers(tmp_path, database=database_url, app=Note.__module__) as workers:
        workers.settings |= {"mail_url": smtp.url, "mail_from": "shop@example.com"}
        for _ in range(processes):
            workers.start("--quiet")
        eventually(lambda: len(app.queues.workers()) == processes, 100)
        command = [sys.executable, "-c", SENDER, str(each)]
        senders = [subprocess.Popen(command, env=environment(database=database_url)) for _ in range(processes)]
        assert [sender.wait(100) for sender in senders] == [0] * processes
        eventually(lambda: Counter(ends(app)) == {"sent": 3, "capped": processes * each - 3})
    assert len(smtp.messages) == 3
