"""`fallback`, `unless_read` and `cancel`. The conformance suite has them on every driver."""

import pytest
from sqlalchemy import select

from notify import DeliveryError, Fail, OptionError, Recipient, UsageError, Via, send_to_many
from notify.store import tables
from tests.support.forum import News, states
from tests.support.shop import Customer, Note, User

SENT = ("sent", None)


@pytest.mark.parametrize("how", ["notify", "notify_now"])
def test_a_chain_goes_on_past_no_route_an_opt_out_a_suppression_and_a_failure(app, save, push, how):
    user = save(User(slack=""))
    user.notification_preferences.disable(channel="sms")
    app.suppressions.add(user.email)
    push.script = [Fail("never")]
    chain = Via("slack", fallback=Via("sms", fallback=Via("mail", fallback=Via("push", fallback="database"))))
    getattr(user, how)(News("a", chain))
    app.drain()
    skips = {"slack": "no_route", "sms": "opted_out", "mail": "suppressed"}
    assert states(app) == {
        **{c: ("skipped", why) for c, why in skips.items()},
        "push": ("failed", "never"),
        "database": SENT,
    }


def test_it_waits_out_the_retries_has_its_own_delay_and_starts_once(app, user, push):
    push.script = [ValueError("again"), Fail("never"), Fail("never")]
    assert user.notify(Note("a", Via("push", fallback=Via("sms", delay=600)))).queued == 1
    assert [app.drain(), app.drain(advance=60), app.drain(advance=590), app.drain(advance=20)] == [1, 1, 0, 1]
    app.failed.retry_all()
    assert (app.drain(), app.drain(advance=700), len(app.sandbox.messages("sms"))) == (1, 0, 1)


def test_it_does_not_wait_out_the_delay_of_the_call_again(app, user, push):
    push.script = [Fail("never")]
    user.notify(Note("a", Via("push", fallback="sms")), delay=600)
    app.drain(advance=600)
    assert states(app) == {"push": ("failed", "never"), "sms": SENT}


def test_it_is_no_way_round_an_opt_out_of_the_category(app, user):
    user.notification_preferences.disable("news")
    user.notify(Note("a", Via("push", category="news", fallback=Via("sms", fallback="mail"))))
    app.drain()
    assert states(app) == dict.fromkeys(("push", "sms", "mail"), ("skipped", "opted_out"))


def test_it_is_encrypted_and_expires_as_its_first_choice(make_app, push):
    app, push.script = make_app(secret_key="k" * 20), [Fail("never")]
    Customer().notify(Note("code 4711", Via("push", encrypted=True, expires=60, fallback=Via("mail", delay=90))))
    assert "code 4711" not in app.store.query(lambda connection: connection.scalar(select(tables.jobs.c.envelope)))
    app.drain(), app.drain(advance=90)
    assert states(app)["mail"] == ("skipped", "expired")


def test_no_fallback_after_a_success_an_expiry_or_a_cancel(app, user):
    note = Note("a", Via("push", fallback="sms"))
    user.notify(note), user.notify(note, expires=0), app.cancel(user.notify(note))
    app.drain()
    assert (app.deliveries(channel="sms"), len(app.deliveries())) == ([], 3)


@pytest.mark.parametrize("how", ["notify", "notify_now"])
@pytest.mark.parametrize("others", [["sms"], [Via("mail", fallback="sms")]])
def test_nobody_gets_the_same_sms_twice(app, how, others):
    getattr(Recipient(sms="+14155550100"), how)(Note("a", Via("slack", fallback="sms"), *others))
    app.drain()
    assert len(app.sandbox.messages("sms")) == 1


def test_notify_now_raises_if_the_fallback_does_not_go_either(app, push):
    push.script = [Fail("never")]
    with pytest.raises(DeliveryError, match="push: never"):
        Recipient(push="device").notify_now(Note("a", Via("push", fallback="sms")))


def test_on_the_sync_connection_and_in_a_batch(app, push):
    push.script = [Fail("never")] * 2
    note = Note("a", Via("push", fallback="mail"))
    Customer().notify(note, connection="sync")
    assert states(app)["mail"] == SENT
    sent = send_to_many([Customer(2)], note, batch=True)
    app.drain()
    assert (len(app.sandbox.messages()), app.batch(sent.id).pending, app.batch(sent.id).total) == (2, 0, 1)


def test_an_expired_code_is_erased_from_its_fallback_too(app, user, push):
    push.script = [Fail("never")]
    user.notify(Note("code 4711", Via("push", fallback="sms")), expires=60)
    app.drain(), app.drain(advance=61)
    assert "code 4711" not in app.failed._row(app.failed.list()[0].id).envelope


def test_a_bad_fallback_raises_at_the_call(user):
    with pytest.raises(UsageError, match="'sms'"):
        user.notify(Note("a", Via("push", fallback="smss")))
    with pytest.raises(OptionError, match="nest"):
        Via("push", fallback=["sms", "mail"])


@pytest.mark.databases
@pytest.mark.parametrize(
    ("actions", "goes"),
    [("", True), ("mark_read", False), ("mark_read mark_unread", True), ("mark_read delete", False)],
)
def test_unless_read(app, user, actions, goes):
    id = user.notify(Note("a", "database", Via("mail", delay=600, unless_read=True))).id
    app.drain()
    for action in actions.split():
        getattr(user.inbox, action)(id)
    app.drain(advance=600)
    assert states(app)["mail"] == (SENT if goes else ("skipped", "read"))


def test_unless_read_goes_while_the_item_has_not_arrived(app, user):
    user.notify(Note("a", Via("database", delay=60), Via("mail", unless_read=True)))
    app.drain()
    assert states(app) == {"mail": SENT}


@pytest.mark.databases
def test_cancel_stops_what_waits_is_delayed_or_is_retrying(app, user, push):
    push.script = [ValueError("again")]
    sent, other = (
        user.notify(Note("a", "push", "database", Via("mail", delay=1e8))),
        user.notify(Note("b", "sms"), delay=5),
    )
    app.drain()
    app.cancel(sent.id), app.cancel(sent.id)
    app.drain(advance=5)
    assert states(app, notification_id=sent.id) == {
        "database": SENT,
        **dict.fromkeys(("push", "mail"), ("skipped", "cancelled")),
    }
    assert states(app, notification_id=other.id) == {"sms": SENT}


def test_cancel_takes_a_whole_send_or_one_recipient_of_it(app, push):
    whole, partly = (send_to_many([Customer(1), Customer(2)], Note(text)) for text in ("whole", "partly"))
    app.cancel(whole), app.cancel(f"{partly.id}-00000000")
    app.drain()
    assert push.sent == [("device-2", "partly")]
    with pytest.raises(UsageError, match="returned"):
        app.cancel("42")
