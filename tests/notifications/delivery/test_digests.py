import re
import subprocess
import sys
import time

import pytest
from sqlalchemy import func, select

from notify import Fail, OptionError, UsageError, Via, send_to_many
from notify.i18n.locales import current_locale
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.notifications import digests, forget
from notify.store import tables
from tests.notifications.delivery.test_preferences import set_clock
from tests.support.forum import Commented, CommentedInApp, Comments
from tests.support.shop import Customer, Invoice, Note, User
from tests.support.smtp_server import SmtpServer
from tests.support.workers import Workers, environment

SENDER = """
import sys, time
from tests.support.forum import Commented
from tests.support.shop import Customer

for number in range(250):
    Customer(number % 3).notify(Commented(f"{sys.argv[1]}-{number}", window=0.5))
    time.sleep(0.02)
"""


def comment(user, text, **fields):
    return user.notify(Commented(text, channel="push", **fields)).id


def left(app):
    return app.store.query(lambda c: [len(c.execute(select(t)).all()) for t in (tables.digests, tables.digest_items)])


def log(app):
    return [(row.state, row.reason) for row in reversed(app.deliveries())]


@pytest.mark.databases
def test_one_digest_for_each_recipient_and_key_and_a_lone_item_as_itself(app, user, push):
    comment(user, "a"), comment(user, "other post", post=2), comment(Customer(7), "other reader")
    app.drain()
    app.drain(advance=600)
    comment(user, "b")
    app.drain()
    assert (push.sent, log(app)) == ([], [("retrying", "digest")] * 4)
    app.drain(advance=301)
    assert sorted(push.messages, key=str) == [["a", "b"], "other post", "other reader"]
    assert log(app) == [("sent", "in a digest of 2"), ("sent", None), ("sent", None), ("sent", "in a digest of 2")]
    comment(user, "c")
    assert (app.drain(), app.drain(advance=899), app.drain(advance=2), push.messages[3:], left(app)) == (
        1,
        0,
        1,
        ["c"],
        [0, 0],
    )


def test_what_is_no_longer_wanted_is_left_out(app, user, push, save, session):
    kept, doomed = save(Invoice(), Invoice())
    cancelled = comment(user, "cancelled")
    comment(user, "spam"), comment(user, "deleted", invoice=doomed), comment(user, "kept ", invoice=kept)
    user.notify(Commented("expired", channel="push"), expires=60)
    read, _ = (user.notify(CommentedInApp(text)).id for text in ("read", "unread"))
    app.drain()
    app.cancel(cancelled), user.inbox.mark_read(read), session.delete(doomed)
    kept.total = "fresh"
    session.commit()
    app.drain(advance=900)
    assert push.messages == [["kept fresh", "unread"]]
    reasons = [row.reason for row in reversed(app.deliveries(state="skipped"))]
    assert reasons == ["cancelled", "should_send", "missing_model", "expired", "read"]


def test_with_nothing_left_nothing_goes(app, user, push):
    comment(user, "spam")
    app.drain(), app.drain(advance=900)
    assert (push.calls, log(app), left(app)) == (0, [("skipped", "should_send")], [0, 0])


def test_every_attempt_has_the_same_items_also_from_the_failed_list(app, user, push):
    push.script = [ValueError("again"), Fail("never")]
    comment(user, "a"), comment(user, "b")
    app.drain(), app.drain(advance=900)
    comment(user, "late")
    app.drain(advance=60)
    assert log(app) == [("failed", "never")] * 2 + [("retrying", "digest")]
    app.drain(advance=40 * 86400)
    app.failed.retry(app.failed.list()[0].id)
    app.drain()
    assert (push.messages, left(app)) == (["late", ["a", "b"]], [0, 0])


def spoil(app, old, new):
    """Replace text wherever the digests have stored it."""
    for table in (tables.digest_items, tables.jobs):
        statement = table.update().values(envelope=func.replace(table.c.envelope, old, new))
        app.store.transact(lambda connection, statement=statement: connection.execute(statement))


@pytest.mark.databases
def test_unreadable_items_fail_by_themselves_and_can_be_retried(app, user, push, save):
    invoice = save(Invoice(total=""))
    for text, model in (("a", invoice), ("b", None), ("c", invoice), ("d", None)):
        user.notify(Commented(text, channel="push", invoice=model), tries=1)
    app.drain()
    spoil(app, "shop:Invoice", "shop:Renamed")
    app.drain(advance=900)
    [failed] = app.failed.list()
    assert (push.messages, "shop:Renamed" in failed.error) == ([["b", "d"]], True)
    assert log(app) == [("failed", failed.error), ("sent", "in a digest of 2")] * 2
    assert {row.job_id for row in app.deliveries(state="failed")} == {failed.id}
    spoil(app, "shop:Renamed", "shop:Invoice")
    app.failed.retry(failed.id)
    app.drain()
    assert (push.messages, left(app)) == ([["b", "d"], ["a", "c"]], [0, 0])


def test_a_damaged_item_holds_up_no_other(app, user, push):
    for text in ("a", "damaged"):
        user.notify(Commented(text, channel="push"), tries=1)
    app.drain()
    spoil(app, '"damaged"', "?")
    app.drain(advance=900)
    assert (push.messages, [state for state, _ in log(app)]) == (["a"], ["sent", "failed"])


def test_no_item_leaves_an_at_most_once_digest_that_may_have_gone(app, user, push):
    for text in ("a", "damaged"):
        user.notify(Commented(text, channel="push"), tries=1, at_most_once=True)
    app.drain()
    mark = Key(f"started:{app.deliveries()[0].job_id}", "a dead worker", 1e9)
    app.store.transact(lambda connection: keys.take(connection, mark, app.clock.now()))
    spoil(app, '"damaged"', "?")
    app.drain(advance=900)
    assert (push.messages, app.failed.count(), [state for state, _ in log(app)]) == ([], 1, ["failed"] * 2)


def test_a_failed_digest_keeps_nothing_of_an_expired_item(app, user, push):
    def stored():
        both = (tables.digest_items, tables.failed_jobs)
        return str(app.store.query(lambda c: [c.scalars(select(table.c.envelope)).all() for table in both]))

    push.script = [Fail("never")]
    user.notify(Commented("code 4711", channel="push"), expires=3600), comment(user, "lasting")
    app.drain(), app.drain(advance=900), app.drain(advance=2600)
    assert "code 4711" in stored()
    app.drain(advance=200)
    assert "code 4711" not in stored()
    app.drain(advance=20 * 86400)
    app.failed.retry_all()
    app.drain()
    assert (push.messages, log(app)) == (["lasting"], [("failed", "never"), ("sent", None)])


@pytest.mark.parametrize("key", [None, "spring"])
def test_cancelling_a_batch_reaches_its_digests_and_fallbacks(app, push, key):
    push.script, options = [Fail("never")], {"idempotency_key": key} if key else {}
    notes = (Commented("cancelled", channel="push"), Note("a", Via("push", fallback=Via("mail", delay=5000))))
    batches = [send_to_many([Customer(1)], note, batch=True, **options) for note in notes]
    comment(Customer(1), "kept")
    app.drain()
    for batch in batches:
        batch.cancel()
    app.drain(advance=900)
    assert (push.messages, [batch.cancelled for batch in batches]) == (["kept"], [True, True])
    assert {(row.channel, row.reason) for row in app.deliveries(state="skipped")} == {
        ("push", "cancelled"),
        ("mail", "cancelled"),
    }


def test_where_no_summary_can_be_made_the_first_item_hears_of_it(app, user, monkeypatch):
    heard = []
    monkeypatch.setattr(Commented, "summarize", classmethod(lambda cls, items: None))
    monkeypatch.setattr(Commented, "on_failure", lambda self, *_: heard.append(self.text))
    comment(user, "a"), comment(user, "b")
    app.drain(), app.drain(advance=900)
    assert heard == ["a"]


def test_an_item_whose_should_send_raises_fails_alone_and_hears_of_it(app, user, push, monkeypatch):
    heard = []
    monkeypatch.setattr(Commented, "should_send", lambda self, *_: 1 / int(self.text))
    monkeypatch.setattr(Commented, "on_failure", lambda self, *details: heard.append((self.text, type(details[-1]))))
    for text in ("1", "0", "2"):
        user.notify(Commented(text, channel="push"), tries=1)
    app.drain(), app.drain(advance=900)
    assert (push.messages, heard) == ([["1", "2"]], [("0", ZeroDivisionError)])


@pytest.mark.parametrize("options", [{}, {"expires": 400 * 86400}])
def test_the_items_of_a_forgotten_failure_are_pruned(app, user, push, options):
    push.script = [Fail("never")]
    user.notify(Commented("a", channel="push"), **options)
    app.drain(), app.drain(advance=900)
    app.failed.flush()
    app.drain(advance=31 * 86400)
    assert left(app) == [0, 1]  # as it must be while a retry is in a broker
    app.drain(advance=15 * 86400)
    assert left(app) == [0, 0]


def test_later_items_do_not_wait_for_a_digest_whose_job_is_lost(app, user, push):
    comment(user, "a")
    app.drain()
    app.store.transact(lambda connection: connection.execute(tables.jobs.delete()))
    app.clock.advance(2 * 86400)
    comment(user, "b")
    app.drain(), app.drain(advance=900)
    assert push.messages == ["b"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_ITEMS", 3), ("MOST_BYTES", 33_000)])
def test_a_full_digest_gives_way_to_another(app, user, push, monkeypatch, limit, value):
    monkeypatch.setattr(digests, limit, value)
    for number in range(8):
        comment(user, f"{number}" * 10_000)
    app.drain(), app.drain(advance=900)
    assert sorted(map(len, push.messages)) == [2, 3, 3]


def test_it_gathers_all_night_and_heeds_an_opt_out(app, user):
    set_clock(app, "2099-06-01 23:00")
    user.notification_preferences.quiet_hours("22:00", "07:00", "Europe/Berlin")
    for text in "abc":
        user.notify(Commented(text), category="comments")
        app.drain(), app.drain(advance=3600)
    assert (app.sandbox.messages(), app.drain(advance=5 * 3600 + 5)) == ([], 1)
    assert re.findall(r"\[(.)\]", app.sandbox.messages()[0].text) == ["a", "b", "c"]
    user.notify(Commented("d"), category="comments")
    app.drain()
    user.notification_preferences.disable("comments")
    app.drain(advance=900)
    assert (log(app)[-1], left(app)) == (("skipped", "opted_out"), [0, 0])


def test_the_next_owner_of_an_id_gets_only_their_own(app, user, push, session, save):
    comment(user, "old")
    app.drain()
    session.delete(user)
    session.commit()
    comment(save(User()), "new")
    app.drain(), app.drain(advance=900)
    assert push.messages == ["new"]


def test_an_encrypted_item_stays_so(make_app, push):
    app = make_app(secret_key="k" * 20)
    for text in ("4711", "0815"):
        Customer().notify(Commented(f"code {text}", channel="push"), encrypted=True)
    app.drain()
    assert "code 4711" not in str(app.store.query(lambda c: c.execute(select(tables.digest_items)).all()))
    app.drain(advance=900)
    assert push.messages == [["code 4711", "code 0815"]]


def test_no_error_shows_a_value_of_any_encrypted_item(make_app, push):
    app = make_app(secret_key="k" * 20)
    push.script = [Fail("refused: code 4711, code 0815")]
    for text in ("4711", "0815"):
        Customer().notify(Commented(f"code {text}", channel="push"), encrypted=True)
    app.drain(), app.drain(advance=900)
    [failed] = app.failed.list()
    assert "refused" in failed.error
    assert not re.search("code (4711|0815)", f"{failed.error} {failed.traceback} {log(app)}")


def test_it_goes_to_the_latest_address(app):
    for address in ("old@example.com", "new@example.com"):
        Customer(1, email=address).notify(Commented("a"))
    app.drain(), app.drain(advance=900)
    assert [row.route for row in app.deliveries()] == ["new@example.com"] * 2


def test_summarize_runs_in_the_locale_of_the_delivery(app, user, push, monkeypatch):
    monkeypatch.setattr(Commented, "summarize", classmethod(lambda cls, items: Comments([current_locale()])))
    for text in "ab":
        user.notify(Commented(text, channel="push"), locale="de")
    app.drain(), app.drain(advance=900)
    assert push.messages == [["de"]]


def test_the_summary_hears_of_its_failure(app, user, push, monkeypatch):
    heard, push.script = [], [Fail("never")]
    monkeypatch.setattr(Comments, "on_failure", lambda self, *_: heard.append(self.texts))
    comment(user, "a"), comment(user, "b")
    app.drain(), app.drain(advance=900)
    assert heard == [["a", "b"]]


def test_an_at_most_once_item_joins_no_digest_that_may_be_repeated(app, user, push):
    comment(user, "a"), user.notify(Commented("b", channel="push"), at_most_once=True)
    app.drain(), app.drain(advance=900)
    assert sorted(push.messages) == ["a", "b"]


def test_no_item_joins_a_digest_that_was_opened_as_its_recipient_was_forgotten(app, user, push):
    comment(user, "old")
    app.drain()
    key = user.notifiable_key()
    # The erasure has missed the digest, whose write had not committed.
    app.store.transact(lambda connection: forget._forget(connection, [key], app.clock.now(), on_request=True))
    comment(user, "new")
    app.drain(), app.drain(advance=900)
    assert (push.messages, left(app)) == (["new"], [0, 0])


def test_mistakes(user):
    with pytest.raises(UsageError, match="summarize"):
        user.notify(Note("a", Via("push", digest=60)))
    with pytest.raises(UsageError, match="snapshot"):
        user.notify(Commented("a"), snapshot=True)
    with pytest.raises(OptionError, match="fallback"):
        Via("mail", digest=60, fallback="sms")


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.processes
def test_a_thousand_comments_from_four_processes_with_workers_killed(app, database_url, tmp_path, eventually):
    with SmtpServer() as smtp, Workers(tmp_path, database=database_url, app=Commented.__module__) as workers:
        workers.settings |= {"mail_url": smtp.url, "mail_from": "forum@example.com", "lease": 2}
        commands = [workers.start("--quiet") for _ in range(2)]
        eventually(lambda: len(app.queues.workers()) == 2)
        senders = [
            subprocess.Popen([sys.executable, "-c", SENDER, name], env=environment(database=database_url))
            for name in "abcd"
        ]
        for kill in range(3):
            count = len(smtp.messages)
            smtp.hang("body")  # it has the digest, and the worker dies before it hears so
            eventually(
                lambda count=count: len(smtp.messages) > count or len(app.deliveries(state="sent", limit=None)) == 1000
            )
            time.sleep(0.1)
            for command in commands:
                command.kill()
            commands = [workers.start("--quiet") for _ in range(1 + (kill == 2))]
        smtp.behave()
        assert [sender.wait(100) for sender in senders] == [0] * 4
        eventually(lambda: len(app.deliveries(state="sent", limit=None)) == 1000, timeout=90)
    mails = {}
    for mail in smtp.messages:
        texts = re.findall(r"\[(.+?)\]", mail.parsed.get_body(["plain"]).get_content())
        assert mails.setdefault(mail.parsed["Message-ID"], texts) == texts
    assert sorted(text for texts in mails.values() for text in texts) == sorted(
        f"{n}-{i}" for n in "abcd" for i in range(250)
    )
    assert len(mails) < len(smtp.messages) < 500


@pytest.mark.parametrize("are_large", [False, True])
def test_a_claims_digests_load_together_unless_they_are_large(app, save, push, monkeypatch, are_large):
    users = save(*(User() for _ in range(10)))
    for text in "ab":
        send_to_many(users, Commented(text, channel="push"))
    app.drain()
    if are_large:
        monkeypatch.setattr(digests, "MOST_BYTES", 1)
    loads, load = [], app.orm.load
    monkeypatch.setattr(app.orm, "load", lambda cls, keys: loads.append(cls) or load(cls, keys))
    app.drain(advance=901)
    assert sorted(push.sent) == sorted((f"device-{id}", ["a", "b"]) for id in range(1, 11))
    assert len(loads) > 10 if are_large else len(loads) < 10


@pytest.mark.databases
def test_digests_that_end_together_each_record_their_own_items(app, push):
    """They are more than one query's ranges, and one is too large to repeat its ending for each item."""
    sizes = {number: number % 3 + 1 for number in range(1, 120)} | {120: 25}
    for number, size in sizes.items():
        for place in range(size):
            comment(Customer(number), f"{number}-{place}")
    app.drain()
    app.drain(advance=901)
    expected = [[f"{n}-{place}" for place in range(size)] if size > 1 else f"{n}-0" for n, size in sizes.items()]
    assert sorted(push.messages, key=str) == sorted(expected, key=str)
    for number in (1, 2, 3, 119, 120):
        reason = f"in a digest of {sizes[number]}" if sizes[number] > 1 else None
        rows = app.deliveries(recipient=Customer(number))
        assert [(row.state, row.reason) for row in rows] == [("sent", reason)] * sizes[number]
    assert left(app) == [0, 0]
