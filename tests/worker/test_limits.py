"""Real workers keep to what a provider will take, and single sends stay ahead."""

import re

import pytest

from notify import Recipient, send_to_many
from tests.support.postfix import Postfix
from tests.support.resend_server import ResendServer
from tests.support.smtp_server import SmtpServer
from tests.support.workers import wait_until
from tests.worker.site import Letter

THROTTLED = "454 Throttling failure: Maximum sending rate exceeded."
RESET = "reset@example.com"


@pytest.fixture
def app(make_app):
    return make_app(sandbox=False)


def newsletters(count, mailer="default"):
    send_to_many([Recipient(mail=f"{mailer}{n}@example.com") for n in range(count)], Letter(mailer), tries=1)


def use(workers, server, **settings):
    workers.settings.update(mail_url=server.url, mail_from="shop@example.com", **settings)


def test_resets_overtake_newsletters_through_three_connections(workers):
    def accepted():
        return re.findall(r"message-id=<([^.]*)", server.log)

    with Postfix(smtpd_client_connection_count_limit=3) as server:
        use(workers, server)
        newsletters(600)
        command, resets = workers.start(), {}
        for count in (50, 150, 250):
            wait_until(lambda count=count: len(accepted()) >= count)
            resets[Recipient(mail=RESET).notify(Letter("default"), tries=1).id] = len(accepted())
        assert len({*server.wait_for(603)}) == 601
        assert max(accepted().index(id) - before for id, before in resets.items()) < 100
        assert 0 < server.refused_connections < 50
    assert command.output.count("released") < 50


def test_two_processes_share_a_postfix_that_limits_connections_and_mail(workers, app):
    limits = {"smtpd_client_connection_count_limit": 3, "smtpd_client_message_rate_limit": 40}
    with Postfix(**limits, anvil_rate_time_unit="2s") as server:
        use(workers, server)
        newsletters(60)
        workers.start("--processes", 2)
        wait_until(lambda: len(app.deliveries(state="sent", limit=None)) == 60)
        assert len(delivered := server.wait_for(60)) == len({*delivered})
        assert server.log.count("limit exceeded") < 100


def test_a_backlog_stays_in_the_queue_during_a_pause_and_a_throttled_reset_keeps_its_place(workers, app):
    with SmtpServer() as server:
        use(workers, server)
        server.reply("body", THROTTLED, times=None)
        reset = Recipient(mail=RESET).notify(Letter("default"), tries=1)
        for n in range(5):
            Recipient(mail=f"single{n}@example.com").notify(Letter("default"), tries=1)
        newsletters(200)
        command = workers.start()
        wait_until(lambda: sum(reset.id in line and "released" in line for line in command.lines) >= 2)
        assert len(app.deliveries(limit=None)) <= 20
        server.behave()
        assert server.wait_for(1)[0].recipients == [RESET]
    assert command.output.count("released") < 25
    assert not app.failed.list()


def test_a_throttled_mailer_holds_up_no_other(workers, app):
    with SmtpServer() as server, SmtpServer() as other:
        use(workers, server, mailers={"other": other.url})
        server.reply("MAIL", THROTTLED, times=None)
        newsletters(100)
        newsletters(20, "other")
        command = workers.start()
        other.wait_for(20)
        assert server.stages.count("MAIL") < 40
    assert command.output.count("released") < 250
    assert not app.failed.list()


def test_a_mail_that_is_throttled_for_minutes_lets_the_others_pass(workers, app, tmp_path):
    with (tmp_path / "shop_app.py").open("a") as module:
        module.write("from notify.channels import failover\nfailover.PATIENT_FOR = 0\n")
    with SmtpServer() as server:
        use(workers, server)
        server.reply("RCPT", "450 4.7.1 Rate limit exceeded", address=RESET, times=None)
        Recipient(mail=RESET).notify(Letter("default"), tries=1)
        command = workers.start().wait_for("released")
        newsletters(2)
        server.wait_for(2)
    assert "failed" not in command.output


def test_a_mail_that_only_the_paused_provider_would_take_is_not_offered_to_the_other_again_and_again(workers, app):
    with ResendServer() as first, SmtpServer() as second:
        workers.settings.update(mail_url=f"{first.url} {second.url}", mail_from="shop@example.com")
        first.reply(429, {"name": "daily_quota_exceeded"})
        second.reply("body", "552 5.3.4 Message too big")
        Recipient(mail=RESET).notify(Letter("default"), tries=1)
        workers.start().wait_for("released")
        newsletters(1)
        assert second.wait_for(1)[0].recipients == ["default0@example.com"]
        assert second.stages.count("body") == 2
    assert not app.failed.list()


def test_a_provider_that_answers_only_502_is_down_and_the_next_takes_the_backlog(workers, app):
    with ResendServer() as first, SmtpServer() as second:
        workers.settings.update(mail_url=f"{first.url} {second.url}", mail_from="shop@example.com")
        for _ in range(100):
            first.reply(502, "Bad Gateway")
        newsletters(60)
        workers.start()
        wait_until(lambda: sum(row.state in ("sent", "failed") for row in app.deliveries(limit=None)) == 60)
    assert len(second.messages) >= 40  # the 16 slots were in doubt, and two more before the breaker opened
