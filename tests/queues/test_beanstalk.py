import pytest

from notify.queues.base import Partition
from notify.testing.conformance.samples import Writes, lines_of
from tests.queues.test_redis import broker_findings
from tests.support.brokers import Beanstalkd

pytestmark = pytest.mark.processes


def test_the_doctor_reports_a_missing_binlog(make_app, beanstalkd):
    [(level, message)] = broker_findings(make_app(queue_url=beanstalkd.url()))
    assert (level, "-b FOLDER" in message) == ("warn", True)


def test_jobs_outlive_a_restart_with_a_binlog(make_app, eventually):
    with Beanstalkd(durable=True) as server:
        app = make_app(queue_url=server.url())
        Writes("journal", "before").dispatch()
        with server.down():
            Writes("journal", "during" * 20_000).dispatch()
        eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
        assert (app.drain(), broker_findings(app)[0][0]) == (2, "ok")


def test_a_receipt_from_before_a_restart_deletes_nobody_elses_job(make_app, eventually):
    with Beanstalkd() as server:
        app = make_app(queue_url=server.url())
        Writes("journal", "old").dispatch()
        [old] = app.queue.claim(Partition("default", "jobs"), 1, 1e18, "worker", 30)
        with server.down():
            pass
        Writes("journal", "same number").dispatch()
        eventually(lambda: not app.queue.relay())
        assert (app.queue.renew([old], 30), app.queue.acknowledge([old])) == ({}, {})
        eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
        app.drain()
    assert lines_of("journal") == ["same number"]


def test_a_sender_does_not_queue_up_behind_a_connection_that_hangs(make_app, beanstalkd, monkeypatch):
    app = make_app(queue_url=beanstalkd.url())
    monkeypatch.setattr("notify.queues.drivers.beanstalk._TIMEOUT", 0.01)
    with app.queue.broker_of("default")._lock:
        Writes("journal", "a").dispatch()
    assert list(app.queue.database.heads()) == [Partition("default", "jobs")]
