"""Each provider has its own circuit breaker, and a lane waits only when all of its providers are down."""

import pytest

from notify import send_to_many
from tests.support.shop import Customer
from tests.support.smtp_server import SmtpServer
from tests.support.workers import wait_until
from tests.worker.site import Letter, SendNow, names


@pytest.fixture
def app(make_app):
    return make_app(sandbox=False)


@pytest.fixture
def locked():
    """It refuses the password in the workers' URL until `login` is set to it."""
    with SmtpServer(login=("shop", "another")) as server:
        yield server


@pytest.fixture
def other(workers, locked):
    with SmtpServer() as server:
        url = locked.url.replace("another", "secret")
        workers.settings.update(mail_url=url, mailers={"other": server.url}, mail_from="shop@example.com")
        yield server


def queue(count, mailer, **options):
    send_to_many([Customer(id) for id in range(count)], Letter(mailer), **options)


def tries(app):
    return sum(row.attempts for row in app.deliveries(limit=1000) if row.state != "sent")


def test_a_wrong_password_costs_few_tries_and_holds_up_no_other_mailer(workers, app, locked, other):
    queue(300, "default")
    queue(20, "other")
    command = workers.run()
    assert len(other.messages) == 20
    assert 3 <= tries(app) <= 25
    assert locked.stages.count("AUTH") <= 50
    assert command.output.count("released") <= 300


def test_the_mail_that_waited_goes_when_its_provider_is_back(workers, app, locked, other):
    queue(30, "default", backoff=0.5)
    command = workers.start("--concurrency", 2).wait_for("released")
    locked.login = ("shop", "secret")
    wait_until(lambda: len(app.deliveries(state="sent")) == 30)
    command.wait_for("mail_url is back")
    assert len(locked.messages) == 30
    assert sum(row.attempts == 1 for row in app.deliveries()) >= 20


def test_the_lane_stops_claiming_when_every_provider_is_down(workers, app, other):
    other.stop()
    queue(20, "other")
    queue(300, "default")
    workers.run()
    assert len(app.deliveries(limit=1000)) < 100
    app.clock.advance(30)
    assert [(each.subject, each.providers) for each in app.alerts.check() if each.kind == "failures"] == [
        ("mail", ("smtp", "smtp"))
    ]


def test_notify_now_in_a_worker_tries_a_provider_whose_breaker_is_open(workers, other):
    SendNow().dispatch()
    assert "mail_url is down" in workers.run().output
    assert ["did not accept the login" in error for error in names("not sent")] == [True] * 6
