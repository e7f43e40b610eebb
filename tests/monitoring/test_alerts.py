import re
import threading

import pytest

from notify import Alerts, ConfigurationError, DeliveryError, Fail, Job, LongWait, QueueBusy, Recipient, listen
from notify.monitoring import health
from notify.monitoring.alerts import LINGER, QueueAlert
from notify.worker.controls import LiveWorker
from tests.support.shop import Customer, Note
from tests.support.smtp_server import SmtpServer
from tests.support.workers import Workers

TO = {"mail": "ops@example.com"}


class Fine(Job):
    def handle(self):
        pass


class Broken(Job):
    def handle(self):
        raise Fail("No.")


@pytest.fixture
def server():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def alerting(make_app, server):
    def make(**limits):
        alerts = Alerts(**{"to": TO, "no_worker": False, **limits})
        return make_app(sandbox=False, mail_url=server.url, mail_from="shop@example.com", alerts=alerts)

    return make


def subjects(server):
    return [mail.parsed["subject"].removeprefix("notify: ") for mail in server.messages]


def check(app, after=0, times=3):
    app.clock.advance(after)
    for _ in range(times):
        app.alerts.check()


@pytest.mark.databases
def test_an_incident_is_told_once_without_the_queue_and_the_next_one_again(alerting, server):
    app, events = alerting(wait=60), []
    listen(LongWait)(events.append)
    Fine().dispatch()
    check(app, 50)
    assert server.messages == []
    check(app, 11)
    check(app, 3600)
    [subject] = subjects(server)
    assert re.fullmatch(r"A job has waited 1m \d+s in default; the limit is 1m\.", subject)
    assert [event.queue for event in events] == ["default"]
    assert app.drain() == 1
    check(app)
    check(app, LINGER + 1)
    Fine().dispatch()
    check(app, 61)
    assert len(server.messages) == 2


def test_trouble_that_comes_and_goes_is_one_incident(alerting, server):
    app, events = alerting(depth={"default": 2, "*": None}), []
    listen(QueueBusy)(events.append)
    for _ in range(4):
        for queue in ("default", "low") * 3:
            Fine().dispatch(queue=queue)
        check(app, 30)
        app.drain()
        check(app, 30)
    assert subjects(server) == ["default has 3 jobs waiting; the limit is 2."]
    assert len(events) == 1


def test_a_growing_failed_list(alerting, server):
    app = alerting(failures=3)
    for pause in (400, 1, 1, 1):
        assert server.messages == []
        Broken().dispatch()
        app.drain()
        check(app, pause)
    assert subjects(server) == ["3 jobs failed in the last five minutes."]


def test_no_worker_is_told_only_after_longer_than_a_deploy(alerting, server):
    app = alerting(no_worker=True)
    check(app)
    check(app, 50)
    assert server.messages == []
    check(app, 11)
    assert subjects(server) == ["No worker is running."]


def test_a_paused_queue_is_no_trouble(alerting):
    app = alerting(wait=1)
    Fine().dispatch()
    app.queues.pause("default")
    app.clock.advance(60)
    assert app.alerts.check() == []


def test_an_alert_that_could_not_be_sent_goes_at_the_next_check(alerting, server):
    app = alerting(wait=1)
    Fine().dispatch()
    server.reply("MAIL", "451 4.3.0 Try later")
    check(app, 5, times=1)
    assert server.messages == []
    check(app, 15)
    assert len(server.messages) == 1


def test_an_alert_to_a_suppressed_address_goes_once_that_is_lifted(alerting, server, caplog):
    app = alerting(wait=1)
    Fine().dispatch()
    app.suppressions.add(TO["mail"])
    check(app, 5)
    assert (server.messages, "its address is suppressed" in caplog.text) == ([], True)
    app.suppressions.remove(TO["mail"])
    check(app, 15)
    assert len(server.messages) == 1


def test_an_alert_whose_sender_dies_is_sent_by_another(alerting, server, monkeypatch):
    def die(*_):
        raise SystemExit

    app = alerting(wait=1)
    Fine().dispatch()
    with monkeypatch.context() as patch:
        patch.setattr(QueueAlert, "to_mail", die)
        with pytest.raises(SystemExit):
            check(app, 5)
    check(app, 61)
    assert len(server.messages) == 1


def test_a_provider_that_hangs_holds_up_no_other_channel(alerting, server, monkeypatch):
    app, in_time = alerting(wait=1, depth=1, to={"slack": "#ops", **TO}), []
    notify_now, mailed = Recipient.notify_now, threading.Event()

    def send(operator, alert, **options):
        if "slack" in operator.routes:
            in_time.append(mailed.wait(5))
            raise DeliveryError("It timed out.")
        sent = notify_now(operator, alert, **options)
        if len(server.messages) == 2:
            mailed.set()
        return sent

    monkeypatch.setattr(Recipient, "notify_now", send)
    Fine().dispatch()
    Fine().dispatch()
    check(app, 5, times=1)
    assert in_time == [True, True]


def test_an_incident_of_weeks_is_still_told_once(alerting, server):
    app = alerting(wait=1)
    Fine().dispatch()
    for _ in range(5):
        check(app, 3 * 86400, times=1)
    assert len(server.messages) == 1


def test_two_short_deploys_are_no_incident(alerting, server, monkeypatch):
    app = alerting(no_worker=True)
    check(app)
    with monkeypatch.context() as patch:
        patch.setattr(app.queues, "workers", lambda: [LiveWorker("id", "host", 1, [], None)])
        check(app, 61)
    check(app, 61)
    assert server.messages == []


@pytest.mark.processes
def test_workers_check_by_themselves(alerting, server, database_url, tmp_path):
    alerting()
    for _ in range(3):
        Fine().dispatch(queue="unserved")
    settings = {"mail_url": server.url, "mail_from": "shop@example.com", "alerts": {"to": TO, "depth": 2}}
    with Workers(tmp_path, database=database_url, **settings) as workers:
        workers.start("--queue", "default", "--processes", 2)
        server.wait_for(1, timeout=60)
    assert subjects(server) == ["unserved has 3 jobs waiting; the limit is 2."]


@pytest.mark.parametrize("options", [{"to": "ops@example.com"}, {"to": {"database": 1}}, {"wait": 0}, {"depth": "9"}])
def test_bad_alerts_are_refused(options):
    with pytest.raises(ConfigurationError, match="Alerts"):
        Alerts(**options)


def test_a_channel_that_only_retries_is_trouble_until_something_goes(alerting, push):
    app = alerting()
    push.script += [TimeoutError() for _ in range(5)]
    for _ in range(5):
        Customer().notify(Note())
    app.drain()
    app.clock.advance(30)
    assert [(problem.kind, problem.subject) for problem in app.alerts.check()] == [("failures", "push")]
    assert [(each.channel, each.state) for each in health.check(app).providers][-1] == ("push", "failing")
    app.drain(advance=20)
    assert app.alerts.check() == []
