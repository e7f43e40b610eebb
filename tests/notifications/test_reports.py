"""What a provider's reports do to the log, the fallback and the suppression list."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, permutations

import pytest
from sqlalchemy import event, select

from notify import MailMessage, NotificationFailed, Provider, Receipt, Recipient, Report, Via, listen
from notify.store import tables
from tests.support.forum import states
from tests.support.shop import Note

ADA, COPY, NUMBER = "ada@example.com", "copy@example.com", "+14155550100"
DELIVERED = Report("m1", "delivered", address=ADA)
BOUNCED = Report("m1", "failed", f"No mailbox {ADA}.", address_is_dead=True, address="Ada@Example.com")
COMPLAINED = Report("m1", "complained", "Spam.", address=ADA)


class Acme(Provider):
    def __init__(self):
        self.sent = []
        self.numbers = count(1)  # sends run side by side
        self.meanwhile = lambda: None

    def send(self, message, delivery):
        self.sent.append(message)
        self.meanwhile()
        return Receipt(id := f"m{next(self.numbers)}", parts=(id,))


class WithCopy(Note):
    def to_mail(self, user):
        return MailMessage().line("a").bcc(COPY)


@pytest.fixture
def acme():
    return Acme()


@pytest.fixture
def app(make_app, acme):
    return make_app(sandbox=False, mail_url=acme, sms_url=acme, mail_from="shop@example.com", sms_from="Shop")


def listed(app):
    return sorted((each.address, each.sender or each.scope) for each in app.suppressions.list())


@pytest.fixture
def in_order(app, acme):
    """None stands for recording the send. Each report is made a second time at the end."""

    def run(steps):
        recorded = steps.index(None)
        acme.meanwhile = lambda: [app.report("mail", step) for step in steps[:recorded]]
        app.drain()
        for step in filter(None, [*steps[recorded:], *steps]):
            app.report("mail", step)
        app.drain()

    return run


@pytest.mark.parametrize("order", list(permutations([None, DELIVERED, BOUNCED])))
def test_a_bounce_wins_over_a_delivery_in_any_order(app, in_order, user, push, order):
    listen(NotificationFailed)((heard := []).append)
    user.notify(Note("a", Via("mail", fallback="push")))
    in_order(order)
    assert (states(app)["mail"], push.messages, len(heard)) == (("failed", BOUNCED.reason), ["a"], 1)
    assert (listed(app), app.deliveries(channel="mail")[0].provider) == ([(ADA, "all")], "acme")


@pytest.mark.parametrize("order", list(permutations([None, DELIVERED, replace(BOUNCED, address=COPY, reason="Gone")])))
def test_a_copys_bounce_is_only_a_note(app, in_order, user, push, order):
    user.notify(WithCopy("a", Via("mail", fallback="push")))
    in_order(order)
    assert (states(app), listed(app)) == ({"mail": ("delivered", "A copy was not delivered: Gone.")}, [(COPY, "all")])


def test_a_bounce_from_where_a_mail_was_forwarded_fails_it_if_it_has_no_copies(app, in_order, user, push):
    user.notify(Note("a", Via("mail", fallback="push")))
    in_order([None, DELIVERED, replace(BOUNCED, address="ada@former.example", reason="Gone.")])
    assert (states(app)["mail"], push.messages) == (("failed", "Gone."), ["a"])
    assert listed(app) == [("ada@former.example", "all")]


def test_a_copys_delivery_says_nothing_of_the_mail(app, in_order, user, push):
    user.notify(WithCopy("a", Via("mail", fallback="push")))
    in_order([None, replace(DELIVERED, address=COPY)])
    assert states(app) == {"mail": ("sent", None)}
    in_order([None, BOUNCED])
    assert (states(app)["mail"][0], push.messages, listed(app)) == ("failed", ["a"], [(ADA, "all")])


def test_a_mail_to_several_is_delivered_once_it_is_to_each(app):
    Recipient(mail=[ADA, COPY]).notify_now(Note("a", "mail"))
    app.report("mail", DELIVERED)
    assert states(app)["mail"][0] == "sent"
    app.report("mail", replace(DELIVERED, address=COPY))
    assert states(app)["mail"][0] == "delivered"


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(
    ("kind", "report", "state", "scopes"),
    [
        (Note, BOUNCED, "failed", ["all"]),
        (Note, COMPLAINED, "delivered", ["categories"]),
        (WithCopy, BOUNCED, "sent", []),
        (WithCopy, replace(BOUNCED, address_is_dead=False), "sent", []),
    ],
)
def test_a_report_that_names_no_address_counts_only_without_copies(
    app, in_order, user, kind, report, state, scopes, is_early
):
    user.notify(kind("a", "mail"))
    in_order([replace(report, address=None), None][:: 1 if is_early else -1])
    assert (states(app)["mail"][0], listed(app)) == (state, [(ADA, scope) for scope in scopes])
    assert report.reason in states(app)["mail"][1]


def test_a_complaint_starts_no_fallback_and_a_repeat_does_not_undo_its_removal(app, in_order, user):
    user.notify(Note("a", Via("mail", fallback="push")))
    in_order([None, COMPLAINED, DELIVERED])
    assert (states(app), listed(app)) == ({"mail": ("delivered", "Spam.")}, [(ADA, "categories")])
    app.suppressions.remove(ADA)
    asyncio.run(app.areport("mail", COMPLAINED))
    assert listed(app) == []


def test_a_dead_address_is_suppressed_without_a_send_or_after_its_rows_are_pruned(app, user):
    user.notify_now(Note("a", "mail"))
    app.drain(advance=31 * 86400), app.drain()
    odd = [replace(BOUNCED, part="\0" * 300, address=address) for address in (COPY, "not an address", "a@b.c, d@e.f")]
    app.report("mail", [BOUNCED, *odd])
    assert (app.deliveries(), listed(app)) == ([], [(ADA, "all"), (COPY, "all")])


@pytest.mark.parametrize(("hours", "sent"), [(14, ["a"]), (16, []), (72, [])])
@pytest.mark.parametrize("channel", ["mail", "sms"])
def test_a_late_failure_starts_no_fallback(app, user, push, channel, hours, sent):
    user.notify(Note("a", Via(channel, fallback="push")))
    app.drain()
    app.clock.advance(hours * 3600)
    app.report(channel, Report("m1", "failed", "Expired."))
    app.drain()
    assert (states(app)[channel], push.messages) == (("failed", "Expired."), sent)


@pytest.mark.databases
@pytest.mark.parametrize("when", ["after the send", "during it"])
def test_no_report_brings_back_what_was_forgotten(app, user, acme, when):
    key = user.notifiable_key()
    user.notify(Note("a private matter", Via("mail", fallback="push")))
    if when == "during it":
        acme.meanwhile = lambda: app.forget(key)
    app.drain()
    if when == "after the send":
        app.forget(key)
    app.report("mail", [DELIVERED, BOUNCED, COMPLAINED])
    assert app.drain() == 0
    stored = str(app.store.query(lambda c: [c.execute(select(each)).all() for each in tables.metadata.sorted_tables]))
    assert (ADA in stored.lower(), "private" in stored) == (False, False)


def keyword(state, sender="+1 415 555 0199", **facts):
    return Report("", state, address=NUMBER, sender=sender, **facts)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("words", [("stopped", "started", "stopped"), ("started", "stopped", "started")])
def test_the_latest_of_stop_and_start_holds_in_any_order(app, order, words):
    app.report("sms", [keyword(words[n], at=1_700_000_000.5 + n) for n in order * 2])
    assert listed(app) == [(NUMBER, "14155550199")] * (words[-1] == "stopped")


@pytest.mark.databases
def test_start_lifts_only_its_senders_stop_and_a_repeat_of_that_changes_nothing(app):
    for scope in ("all", "categories"):
        app.suppressions.add(NUMBER, scope=scope)
    for report in (keyword("stopped", id="1"), keyword("stopped", "My Shop", id="2"), keyword("started", id="3")):
        app.report("sms", report)
    app.report("sms", [keyword("stopped", id="1"), keyword("started", None)])
    assert [scope for _, scope in listed(app)] == ["MyShop", "all", "categories"]
    app.report("sms", [keyword("stopped", id="4"), keyword("started", id="3")])
    assert app.suppressions.has(NUMBER, sender="14155550199")


def test_a_refusal_of_a_message_from_before_a_start_does_not_undo_it(app, user):
    user.notify_now(Note("a", "sms"))
    app.clock.advance(60)
    app.report("sms", keyword("started", "Shop", id="1"))
    app.report("sms", [Report("m1", "failed", "STOP"), replace(keyword("stopped", "Shop"), part="m1")])
    assert (states(app)["sms"][0], listed(app)) == ("failed", [])


@pytest.mark.databases
def test_many_reports_take_one_transaction_and_few_statements_also_side_by_side(app, user, push):
    for n in range(30):
        user.notify(Note(str(n), Via("mail", fallback="push")))
    app.drain()
    reports = [replace(BOUNCED if n % 3 == 0 else DELIVERED, part=f"m{n + 1}") for n in range(30)]
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda _c, _k, text, *_: statements.append(text))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(app.report, ["mail"] * 3, [reports, reports[::-1], reports[10:]]))
    assert len(statements) < 90
    app.drain()
    assert sorted(row.state for row in app.deliveries(channel="mail")) == ["delivered"] * 20 + ["failed"] * 10
    assert len(push.messages) == len(set(push.messages)) == 10
