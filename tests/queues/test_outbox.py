"""Transactions, outages and several connections. Redis stands for any broker."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from sqlalchemy import select

from notify import BrokerError, OptionError, Recipient, Via
from notify.queues import broker_client
from notify.store import tables
from notify.testing.conformance.samples import Notice, Writes, lines_of
from tests.support.brokers import Redis
from tests.support.shop import User
from tests.support.workers import Workers, environment
from tests.worker import site

DIES_AFTER_COMMIT = """
import os, signal
from sqlalchemy import create_engine
from sqlalchemy.orm import Session
from notify.testing.conformance.samples import Writes

with Session(create_engine(os.environ["NOTIFY_DATABASE"])) as session:
    with session.begin():
        Writes("journal", "committed").dispatch()
    with session.begin():
        Writes("journal", "open").dispatch()
        os.kill(os.getpid(), signal.SIGKILL)
"""


class Routed(Notice, connection="safe"):
    def via(self, user):
        return ["database", Via("mail", connection="tubes")]


class RoutedJob(Writes, connection="tubes"):
    pass


def places(app):
    """How many jobs are in the store, and in each broker by its connection's name."""
    counts = {
        "store": app.queue.database.stats(app.clock.now()),
        **{client.name: client.stats() for client in app.queue.clients},
    }
    return {name: sum(s.due + s.delayed + s.running for s in stats) for name, stats in counts.items() if stats}


@pytest.fixture
def own_redis():
    with Redis(durable=True) as server:
        yield server


def test_a_send_outside_a_transaction_does_not_touch_the_store(make_app, redis):
    app = make_app(queue_url=redis.url())
    Writes("journal", "a").dispatch()
    assert places(app) == {"default": 1}


@pytest.mark.databases
def test_a_committed_job_reaches_the_broker_though_its_sender_dies(make_app, redis, database_url):
    app = make_app(queue_url=(url := redis.url()))
    sender = subprocess.run(
        [sys.executable, "-c", DIES_AFTER_COMMIT], env=environment(database=database_url, queue_url=url)
    )
    assert (sender.returncode, places(app)) == (-signal.SIGKILL, {"store": 1})
    app.queue.relay()
    assert places(app) == {"default": 1}
    assert (app.drain(), lines_of("journal")) == (1, ["committed"])


@pytest.mark.processes
def test_with_the_broker_down_the_send_succeeds_and_goes_later(make_app, own_redis, eventually):
    app = make_app(queue_url=own_redis.url())
    with own_redis.down():
        assert Recipient(mail="a@example.com").notify(Notice("journal")).queued == 1
        Writes("journal", "own").dispatch(connection="database")
        with pytest.raises(BrokerError, match=f"redis://127.0.0.1:{own_redis.port}/0"):
            app.drain()
        assert lines_of("journal") == ["own"], "another connection is not held up"
    eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
    assert places(app) == {"default": 1}
    app.drain()
    assert [row.state for row in app.deliveries()] == ["sent"]


def test_a_broker_that_has_hung_is_not_waited_for_again(make_app, redis, monkeypatch, eventually):
    monkeypatch.setattr(broker_client, "_HANG", 0)
    monkeypatch.setattr(broker_client, "_SHORTEST_BACKOFF", -60)
    app = make_app(queue_url=redis.url())
    broker, is_back, waits = app.queue.broker_of("default"), threading.Event(), []

    def hang(*_):
        if threading.current_thread().name != "notify-probe":
            waits.append(1)
            raise TimeoutError
        is_back.wait()

    with monkeypatch.context() as hanging:
        for operation in ("push", "heads", "stats"):
            hanging.setattr(broker, operation, hang)
        Writes("journal", "held up").dispatch()
        Writes("journal", "own").dispatch(connection="database")
        with pytest.raises(BrokerError, match="TimeoutError"):
            app.drain()
        assert (lines_of("journal"), len(waits)) == (["own"], 2), "one push and one look"
    is_back.set()
    eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
    assert (app.drain(), lines_of("journal")) == (1, ["own", "held up"])


@pytest.mark.processes
def test_a_job_that_ends_while_the_broker_is_down_does_not_run_again(make_app, own_redis, eventually):
    app = make_app(queue_url=own_redis.url(), lease=1)
    Writes("journal", "a").dispatch()
    runner, [line] = app.runner(), app.queue.heads()
    [job] = app.queue.claim(line, 1, 1e18, "worker", 1)
    with own_redis.down():
        assert runner.settle([runner.conclude(runner.open(job), None)])[0] == {job.id: "worker"}
    eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
    eventually(lambda: (app.drain(), not places(app))[1])
    assert not Path("journal").exists()


def test_a_dead_relay_costs_its_jobs_no_crash(make_app, redis):
    app = make_app(queue_url=redis.url())
    Writes("journal", "a").dispatch(idempotency_key="k")
    [line] = app.queue.database.heads()
    app.queue.database.claim(line, 1, 1e18, "relay-dead", -1)
    assert app.queue.reclaim(app.queue.lapsed()) == 1
    assert [job.crashes for job in app.queue.database.claim(line, 1, 1e18, "look", 1)] == [0]


def test_waiting_jobs_follow_a_change_of_url(make_app, redis):
    make_app()
    Writes("journal", "before").dispatch(delay=60)
    app = make_app(queue_url=redis.url())
    Writes("journal", "after").dispatch(delay=120)
    app.clock.advance(90)
    app.queue.relay()
    assert (places(app), app.drain()) == ({"store": 1, "default": 1}, 1)
    assert (make_app().drain(advance=120), lines_of("journal")) == (1, ["before", "after"])


def test_connections_are_chosen_by_class_channel_or_call(make_app, redis, beanstalkd, user):
    app = make_app(queue_url=redis.url(), connections={"tubes": beanstalkd.url(), "safe": "database"})
    user.notify(Routed("journal"))
    RoutedJob("journal", "class").dispatch()
    RoutedJob("journal", "call").dispatch(connection="default")
    app.queue.relay()
    assert places(app) == {"store": 1, "default": 1, "tubes": 2}
    assert (app.queues.status()[0].waiting, app.drain(), places(app)) == (4, 4, {})
    with pytest.raises(OptionError, match="tubes"):
        RoutedJob("journal", "call").dispatch(connection="tube")


def test_a_failed_job_is_retried_on_its_own_connection(make_app, redis):
    app = make_app(connections={"fast": redis.url()})
    id = Writes("journal", "a", failures=1).dispatch(connection="fast", tries=1).id
    app.drain()
    app.failed.retry(id)
    app.queue.relay()
    assert places(app) == {"fast": 1}


def test_a_worker_serves_every_connection_or_the_one_it_is_given(make_app, redis, database_url, tmp_path):
    settings = {"connections": {"fast": redis.url()}}
    make_app(**settings)
    for connection in ("default", "fast"):
        Writes("journal", connection).dispatch(connection=connection, idempotency_key=connection)
    with Workers(tmp_path, database=database_url, app=Writes.__module__, **settings) as workers:
        assert "Broker: redis://" in workers.run("--connection", "fast").output
        assert lines_of("journal") == ["fast"]
        Writes("journal", "fast").dispatch(connection="fast")
        workers.run()
    assert sorted(lines_of("journal")) == ["default", "fast", "fast"]


@pytest.mark.parametrize("server", ["redis", "beanstalkd", "moto"])
def test_a_real_worker_wakes_outlasts_a_timeout_and_restarts(
    server, request, make_app, database_url, tmp_path, eventually
):
    app = make_app(queue_url=(url := request.getfixturevalue(server).url()))
    with site.workers_on(database_url, tmp_path) as workers:
        command = workers.start(queue_url=url)
        eventually(app.queues.workers)
        site.Step("stuck", gate="never").dispatch(timeout=0.3, tries=1)
        site.seen("on_failure", "stuck")
        assert "timeout" in app.failed.list()[0].error
        app.queues.restart_workers()
        command.wait_for("a restart was asked for")
        site.Step("next").dispatch(queue="new")
        site.seen("end", "next")
        assert (command.terminate().wait(), site.names("start"), site.queued(app)) == (0, ["stuck", "next"], 0)


def test_a_deleted_models_successor_is_not_handed_to_a_job_in_the_broker(make_app, redis, user, session, save):
    app = make_app(queue_url=redis.url())
    user.notify(Notice("journal"))
    session.delete(user)
    session.commit()
    save(User())
    app.drain()
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "recipient_deleted")]


def test_dedup_ids_are_pruned_with_the_log(make_app, redis):
    app = make_app(queue_url=redis.url())
    Recipient(mail="a@example.com").notify(Notice("journal"))
    counts = []
    for days in (0, 29, 2):
        app.drain(advance=days * 86400)
        counts.append(len(app.store.query(lambda connection: connection.execute(select(tables.tickets)).all())))
    assert counts == [1, 1, 0]
