"""Celery's own traps. What every driver must do is in test_conformance.py."""

import os
import signal

import pytest
from celery.exceptions import Reject, SoftTimeLimitExceeded

from notify import CeleryQueue, Recipient, Tenancy, send_to_many
from notify.queues import outbox, router, turns
from notify.testing.conformance.samples import Notice, Writes, lines_of
from tests.support.brokers import new_prefix
from tests.support.celery_apps import Fleet, celery_queue
from tests.support.shop import Note
from tests.worker import site


@pytest.fixture(params=["rabbitmq", "redis"])
def broker_url(request):
    return request.getfixturevalue(request.param).url()


def test_a_fleet_outlives_a_killed_process_obeys_restart_and_keeps_a_rate(
    broker_url, make_app, database_url, tmp_path, eventually
):
    settings = {"database": database_url, "lease": 2, "rate_limits": {"mail": "2/3s"}}
    with Fleet(tmp_path, broker_url, f"{site.__name__} {Notice.__module__}", sandbox="1", **settings) as fleet:
        app = make_app(queue_url=fleet.queue(), **settings)
        command = fleet.start("--concurrency", 2)
        site.Step("long", gate="gate").dispatch(tries=1)
        os.kill(site.seen("start", "long").pid, signal.SIGKILL)
        assert site.seen("start", "long", times=2).attempt == 1
        began = app.clock.now()
        for _ in range(4):
            Recipient(mail="a@example.com").notify(Notice("journal"))
        eventually(lambda: len(app.deliveries(state="sent")) == 4)
        times = sorted(row.updated_at.timestamp() for row in app.deliveries())
        assert times[2] - began > 2.9
        app.queues.restart_workers()
        command.wait_for("A restart was asked for")
        site.open_gate()
        command.wait_for("ready.", times=2)
        Writes("journal", "secret words").dispatch()
        eventually(lambda: "secret words" in lines_of("journal"))
        assert (site.names("start"), site.names("end"), app.failed.count()) == (["long"] * 2, ["long"], 0)
        assert (command.terminate().wait(), app.queues.workers()) == (0, [])
        assert "secret words" not in command.output


def test_queues_are_mapped_and_no_message_has_an_eta(broker_url, make_app):
    _, celery = celery_queue(broker_url, usual := new_prefix())
    app = make_app(queue_url=CeleryQueue(celery, queues={"high": f"{usual}-urgent"}))
    for queue in ("high", "low", "default"):
        Writes("journal", queue).dispatch(queue=queue)
    Writes("journal", "later").dispatch(delay=7200)
    assert [(q.name, q.waiting, q.delayed) for q in app.queues.status()] == [("default", 2, 1), ("high", 1, 0)]
    app.drain(advance=7200)
    with celery.connection_for_read() as connection:
        messages = [connection.default_channel.basic_get(usual, no_ack=True) for _ in range(3)]
    assert [message.headers["eta"] for message in messages] == [None] * 3


def test_with_the_broker_down_the_job_waits_in_the_store(make_app):
    app = make_app(queue_url=celery_queue("amqp://guest:hunter22@127.0.0.1:1//", "q")[0])
    assert Writes("journal", "a").dispatch().queued == 1
    assert (len(app.queue.relay()), "hunter22" in str(app.queue.outage())) == (1, False)


def test_a_sender_uses_the_failover_url(make_app, redis):
    app = make_app(queue_url=celery_queue(f"redis://127.0.0.1:1/0;{redis.url()}", new_prefix())[0])
    Writes("journal", "a").dispatch()
    assert (app.queue.database.heads(), app.queues.status()[0].waiting) == ({}, 1)


def test_a_sender_does_not_queue_up_behind_a_connection_that_hangs(make_app, redis, monkeypatch):
    app = make_app(queue_url=(queue := celery_queue(redis.url(), new_prefix())[0]))
    monkeypatch.setattr("notify.integrations.celery.queue._TIMEOUT", 0.01)
    with queue._lock:
        Writes("journal", "a").dispatch()
    assert len(app.queue.database.heads()) == 1


def test_whatever_keeps_a_job_out_of_the_store_gives_its_message_back(make_app, monkeypatch):
    queue, celery = celery_queue("memory://", "q")
    app = make_app(queue_url=queue)

    def interrupted(*_):
        raise SoftTimeLimitExceeded

    monkeypatch.setattr(app.queue, "adopt", interrupted)
    with pytest.raises(Reject) as raised:
        celery.tasks["notify.run"]("{}")
    assert raised.value.requeue


def test_a_worker_that_is_stopped_during_a_restart_stays_stopped(make_app, redis, database_url, tmp_path):
    with Fleet(tmp_path, redis.url(), site.__name__, database=database_url) as fleet:
        app = make_app(queue_url=fleet.queue())
        command = fleet.start("--concurrency", 1)
        site.Step("long", gate="gate").dispatch()
        site.seen("start", "long")
        app.queues.restart_workers()
        command.wait_for("A restart was asked for").terminate().wait_for("Warm shutdown")
        site.open_gate()
        assert (command.wait(), command.output.count("ready."), site.names("end")) == (0, 1, ["long"])


def test_the_apps_own_settings_cannot_make_celery_drop_a_message(make_app):
    queue, celery = celery_queue("memory://", "q")
    celery.conf.update(task_acks_on_timeout=True, task_retry_on_worker_lost=True)
    make_app(queue_url=queue)
    task = celery.tasks["notify.run"]
    assert (task.acks_on_timeout, task.retry_on_worker_lost) == (False, False)


def test_a_queue_that_is_deleted_under_a_sender_swallows_no_job(rabbitmq, make_app, eventually):
    queue, celery = celery_queue(rabbitmq.url(), name := new_prefix())
    app = make_app(queue_url=queue)
    Writes("journal", "before").dispatch()
    with celery.connection_for_write() as connection:
        connection.default_channel.queue_delete(name)
    Writes("journal", "after").dispatch()
    eventually(lambda: not app.queue.relay())
    assert [stats.due for stats in app.queue.stats(0)] == [1]


def test_large_sends_are_handed_over_in_turn_and_only_while_celery_is_short_of_jobs(redis, make_app, monkeypatch):
    monkeypatch.setattr(turns, "IN_COMMON", 0)
    monkeypatch.setattr(outbox, "_STEP", 5)
    monkeypatch.setattr(router, "_MOST_AHEAD_OF_A_TURN", 10)
    app = make_app(queue_url=celery_queue(redis.url(), new_prefix())[0], tenancy=Tenancy())
    for tenant, count in (("large", 40), ("small", 7)):
        send_to_many([Recipient(push=str(number)) for number in range(count)], Note(), tenant=tenant)
    for _ in range(3):
        app.queue.relay()
    assert sorted(stats.due for stats in app.queue.stats(app.clock.now())) == [2, 10, 35]
