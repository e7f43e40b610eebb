"""The health check rests on each provider's last success and the failures since."""

import asyncio

import pytest
from sqlalchemy import delete, func, select, update

from notify import (
    Alerts,
    DeliveryError,
    Fail,
    Provider,
    Receipt,
    Recipient,
    Report,
    Retry,
    Tenancy,
    Tenant,
    Throttled,
    send_to_many,
)
from notify.monitoring import activity, health, totals
from notify.monitoring.activity import Activity, Source
from notify.store import tables
from tests.monitoring.test_metrics import scrape
from tests.support.shop import Customer, Note
from tests.support.smtp_server import SmtpServer

LATER, NEVER = "451 4.3.0 Try again later", "554 5.7.1 Message refused"
MAIL = Note("hello", "mail")


@pytest.fixture
def server():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def mailing(make_app, server):
    def make(**settings):
        usual = {"mail_url": server.url, "mail_from": "shop@example.com", "alerts": Alerts(no_worker=False)}
        return make_app(sandbox=False, **usual | settings)

    return make


def send(app, count, **options):
    """Queue mails to so many people, run them, and let a minute pass."""
    send_to_many([Recipient(mail=f"user{n}@example.com") for n in range(count)], MAIL, **options)
    app.drain()
    app.clock.advance(59)


def colour(app):
    state = health.check(app)
    return "red" if state.problems else "amber" if state.warnings else "green"


def counts(app):
    found = app.store.query(lambda connection: totals.by_provider(connection, totals.EVER))
    return [found[each.channel, each.key] for each in health.check(app).providers]


@pytest.mark.databases
def test_it_stays_red_across_a_restart_and_any_backoff_until_a_mail_goes(mailing, server):
    server.reply("MAIL", LATER, times=None)
    send(app := mailing(), 6, backoff=86400)
    app.close()
    app = mailing()
    app.clock.advance(80_000)
    [problem] = health.check(app).problems
    assert (problem.subject, problem.providers, problem.figure) == ("mail", ("smtp",), 6)
    server.behave()
    Customer().notify(MAIL)
    app.drain()
    assert colour(app) == "green"


def test_failures_that_the_first_retry_ends_are_never_red(mailing, server):
    app = mailing()
    server.reply("MAIL", LATER, times=4)
    send_to_many(map(Customer, range(4)), MAIL, backoff=25)
    app.drain()
    app.clock.advance(health.check(app).providers[0].failed_at - app.clock.now())  # however long that took
    assert colour(app) == "amber"
    app.drain(advance=60)
    app.clock.advance(60)
    assert colour(app) == "green"


def test_one_mail_is_enough_when_the_provider_is_down(mailing, server):
    app = mailing()
    server.stop()
    send(app, 1, backoff=3600)
    assert colour(app) == "red"


@pytest.mark.parametrize("reply", ["550 5.7.1 No such user here", "452 4.2.2 Mailbox full"])
def test_one_bad_address_is_no_trouble_however_often_it_fails(mailing, server, reply):
    app = mailing()
    server.reply("RCPT", reply, times=None)
    for _ in range(6):
        Recipient(mail="typo@example.com").notify(MAIL)
        app.drain(advance=600)
    assert (colour(app), counts(app)[0].refused >= 6) == ("green", True)
    send(app, 5)
    assert colour(app) == "red"


def test_a_dead_provider_is_a_warning_while_the_next_takes_its_mail(mailing, server):
    with SmtpServer() as second:
        app = mailing(mail_url=[server.url, second.url])
        server.reply("MAIL", LATER, times=None)
        send(app, 4)
        [warning] = health.check(app).warnings
        assert (colour(app), "(URL 1 of mail_url) is failing, and another" in warning) == ("amber", True)
        assert [(each.accepted, each.refused) for each in counts(app)] == [(0, 4), (4, 0)]
        second.reply("MAIL", LATER, times=None)
        send(app, 4)
        assert [problem.providers for problem in health.check(app).problems] == [("smtp", "smtp")]
        second.behave()
        app.drain()
        assert colour(app) == "amber"
        app = mailing(mail_url=second.url)
        assert (colour(app), [each.accepted for each in counts(app)]) == ("green", [8])


def test_a_mailer_that_works_does_not_hide_one_that_does_not(mailing, server):
    class Newsletter(Note):
        def to_mail(self, user):
            return super().to_mail(user).mailer("news")

    with SmtpServer() as news:
        app = mailing(mailers={"news": news.url})
        news.reply("body", NEVER, times=None)
        for _ in range(3):
            with pytest.raises(DeliveryError):
                Customer().notify_now(Newsletter("hello", "mail"))
        send(app, 1)
        [problem] = health.check(app).problems
        assert "smtp (mailers['news'])" in problem.message


def test_a_replaced_provider_is_forgotten_at_the_first_success(mailing, server):
    server.reply("MAIL", LATER, times=None)
    send(mailing(), 3, backoff=3600)
    with SmtpServer() as successor:
        app = mailing(mail_url=successor.url)
        app.clock.advance(600)
        assert colour(app) == "red"
        send(app, 1)
        assert (colour(app), len(health.check(app).providers)) == ("green", 1)


@pytest.mark.parametrize("reply", [LATER, NEVER])
def test_deleting_the_jobs_leaves_a_warning_for_a_day(mailing, server, reply):
    app = mailing()
    server.reply("body", reply, times=None)
    send(app, 3, backoff=3600)
    assert colour(app) == "red"
    app.queues.clear("default")
    app.failed.flush()
    assert colour(app) == "amber"
    app.clock.advance(86400)
    assert (colour(app), health.check(app).providers[0].state) == ("green", "failing")


def test_mail_that_expires_while_it_is_stuck_leaves_it_red(mailing, server):
    app = mailing()
    server.reply("MAIL", LATER, times=None)
    send(app, 3, expires=300)
    app.drain(advance=3600)
    assert (len(app.deliveries(state="skipped")), colour(app)) == (3, "red")


def test_deliveries_that_the_worker_cannot_load_count_against_their_channel(mailing):
    app = mailing()
    send_to_many(map(Customer, range(5)), MAIL)
    renamed = func.replace(tables.jobs.c.envelope, "Note", "Unknown")
    app.store.transact(lambda connection: connection.execute(update(tables.jobs).values(envelope=renamed)))
    app.drain()
    app.clock.advance(59)
    [problem] = health.check(app).problems
    assert (problem.subject, problem.providers, "Unknown" in problem.message) == ("mail", (), True)


class Scripted(Provider):
    def __init__(self, *errors):
        self.errors = list(errors)

    def secrets(self):
        return ["key-of-the-account"]

    async def send(self, message, delivery):
        if self.errors:
            raise self.errors.pop(0)
        return Receipt(delivery.id, parts=(delivery.id,))


def test_tenants_own_providers_are_trouble_only_when_many_fail_at_once(mailing):
    own = {f"t{n}": Scripted(*[Retry("No.")] * 100) for n in range(10)} | {"fine": Scripted()}
    app = mailing(tenancy=Tenancy(profile=lambda tenant: Tenant(mail_url=own[tenant], mail_from="a@example.com")))
    for tenant in ("t0", "t1", "t2", "t3", "fine", "t4", "t5", "t6", "t7"):
        send(app, 3, tenant=tenant)
        assert colour(app) == "green"
    send(app, 3, tenant="t8")
    assert (colour(app), len(health.check(app).failing_tenants)) == ("red", 9)
    own["t0"].errors.clear()
    send(app, 1, tenant="t0")
    app.forget_tenant("t1")
    assert (colour(app), len(health.check(app).failing_tenants)) == ("green", 7)


def test_a_wrong_profile_is_its_tenants_trouble_until_it_is_mended(mailing):
    profiles = {"acme": "wrong"}
    app = mailing(tenancy=Tenancy(profile=profiles.get))
    send(app, 6, tenant="acme")
    assert (colour(app), [each.tenant for each in health.check(app).failing_tenants]) == ("green", ["acme"])
    profiles.clear()
    app.drain()
    assert health.check(app).failing_tenants == []


def test_an_alert_names_the_provider_and_does_not_count_as_a_success(mailing, server):
    app = mailing(alerts=Alerts(to={"mail": "ops@example.com"}, no_worker=False))
    server.reply("body", NEVER, times=9)
    send(app, 9)
    for _ in range(2):
        app.alerts.check()
        app.drain(advance=3600)
    [alert] = server.messages
    assert "mail through smtp (mail_url) has been failing" in alert.parsed["subject"]
    found = scrape()
    assert (
        found["notify_problems", "failures", "mail"]
        == found["notify_provider_failing", "mail", "smtp", "mail_url"]
        == 1
    )
    assert found["notify_provider_messages_total", "mail", "refused", "smtp", "mail_url"] == 9


def test_a_provider_that_hangs_is_failing(mailing):
    class Silent(Provider):
        async def send(self, message, delivery):
            if delivery.timeout <= 1:
                await asyncio.Event().wait()

    app = mailing(mail_url=Silent())
    send(app, 1)  # the first render may take longer than the timeout
    send(app, 3, timeout=1, backoff=3600)
    [seen] = [each for each in app.store.query(activity.read) if each.name]
    assert (colour(app), seen.failed_at - seen.stalled.since > 0.9) == ("red", True)  # since the attempts began


@pytest.mark.parametrize("channel", ["mail", "push"])
def test_throttling_is_trouble_once_it_has_lasted_for_90_seconds(mailing, push, channel):
    provider = Scripted()
    app, errors = mailing(mail_url=provider), provider.errors if channel == "mail" else push.script
    errors += [Throttled("Slow down.", after=5)] * 100
    Customer().notify(Note("hello", channel))
    app.drain()
    app.drain(advance=35)
    assert (colour(app), health.check(app).queues[0].retrying) == ("green", 1)
    app.drain(advance=60)
    [problem] = health.check(app).problems
    assert (problem.subject, problem.figure, "Slow down." in problem.message) == (channel, 1, True)
    errors.clear()
    app.drain(advance=600)
    assert colour(app) == "green"


def test_one_throttle_is_enough_when_it_asks_for_a_long_wait(mailing, push):
    app = mailing()
    push.script.append(Throttled("The daily quota is used up.", after=3600))
    Customer().notify(Note(), expires=300)
    app.drain()
    for _ in range(2):  # the second time, it has expired
        app.clock.advance(59)
        assert colour(app) == "red"
        app.drain(advance=3600)


def test_a_channel_without_providers_has_a_row_though_nothing_ever_went(mailing, push):
    app = mailing()
    push.script += [Fail("The account is closed.")] * 5
    send_to_many(map(Customer, range(5)), Note())
    app.drain()
    app.clock.advance(59)
    row = health.check(app).providers[-1]
    assert (colour(app), row.channel, row.state, row.error) == ("red", "push", "failing", "The account is closed.")


def test_mail_that_was_retrying_before_anything_was_recorded_is_red_until_one_goes(mailing, server):
    app = mailing()
    server.reply("MAIL", LATER, times=None)
    send(app, 6, backoff=86400)
    app.store.transact(lambda connection: connection.execute(delete(tables.providers)))  # as release 0.1 leaves it
    for _ in range(2):
        [problem] = health.check(app).problems
        assert (problem.subject, LATER in problem.message) == ("mail", True)
        send(app, 1, backoff=86400)
    server.behave()
    send(app, 1)
    assert colour(app) == "green"


def test_the_last_error_holds_no_key_and_no_address(mailing):
    app = mailing(mail_url=Scripted(Fail("key-of-the-account may not mail <user0@example.com>.")))
    send(app, 1)
    assert health.check(app).providers[0].error == "*** may not mail <***>."


def test_a_lowered_limit_is_shown_and_is_no_trouble(mailing):
    app = mailing(mail_url=Scripted(Throttled("Slow down.", after=0.01)))
    send(app, 1)
    assert (colour(app), health.check(app).providers[0].limit.endswith(" a second")) == ("green", True)


def test_each_report_counts_once_whether_it_comes_before_or_after_the_send(mailing):
    app = mailing(mail_url=[Scripted(), Scripted()])
    early, late, bounced = (f"{Customer().notify(MAIL).id}.mail" for _ in range(3))
    app.report("mail", [Report(early, "delivered")])
    app.drain()
    for _ in range(2):
        app.report("mail", [Report(late, "delivered"), Report(bounced, "failed"), Report("another app's", "failed")])
        app.report("mail", [Report(late, "complained")])
    app.tally.write()
    assert counts(app) == [totals.ProviderTotals(3, 0, 2, 1, 1), totals.ProviderTotals()]


def test_a_web_process_writes_what_notify_now_has_seen(mailing, monkeypatch, eventually):
    monkeypatch.setattr("notify.monitoring.tally._WRITE_EVERY", 0.01)
    app = mailing()
    Customer().notify_now(MAIL)
    eventually(lambda: app.store.query(lambda connection: connection.execute(select(tables.providers)).all()))
    assert counts(app)[0].accepted == 1


def test_a_forked_child_does_not_write_its_parents_figures(mailing, monkeypatch):
    monkeypatch.setattr("notify.monitoring.tally._WRITE_EVERY", 600)
    app = mailing()
    Customer().notify_now(MAIL)
    with monkeypatch.context() as child:
        child.setattr("os.getpid", lambda: 0)
        app.tally.write()
    assert counts(app)[0].accepted == 0
    app.tally.write()
    assert counts(app)[0].accepted == 1


@pytest.mark.parametrize(("accepted_at", "is_long"), [(5, True), (11.5, False), (20, False)])
def test_the_order_in_which_processes_write_does_not_matter(accepted_at, is_long):
    for step in (1, -1):
        stored, failing, working = (Activity(Source("mail")) for _ in range(3))
        working.accepted_at = accepted_at
        for at in (10, 11, 12):
            failing.note_failure(at, "No.", 1, "one")
        for each in [failing, working][::step]:
            stored.add(each)
        assert stored.failing.is_long == is_long
