"""Two servers behind one address, as a managed Redis has them. A failover closes no connection."""

import threading

import pytest

from notify import BrokerError
from notify.queues.base import Partition
from notify.queues.drivers import redis
from notify.testing.conformance.samples import Writes, lines_of
from tests.support.brokers import Forwarder, Redis
from tests.support.databases import free_port
from tests.support.workers import Workers, wait_until

pytestmark = pytest.mark.processes

LINE = Partition("default", "jobs")


class Pair:
    def __init__(self, old, new, address):
        self.old, self.new, self.address = old, new, address
        self.url = f"redis://127.0.0.1:{address.port}"

    def fail_over(self, *, old_follows):
        self.old.ask("SET", "replicated", 1)
        wait_until(lambda: self.new.ask("GET", "replicated"))
        self.new.ask("REPLICAOF", "NO", "ONE")
        self.old.ask("REPLICAOF", "127.0.0.1", self.new.port if old_follows else free_port())
        self.address.target = self.new


@pytest.fixture
def pair():
    quick = ("--repl-diskless-sync-delay", 0)
    with Redis(*quick) as old, Redis(*quick, "--replicaof", "127.0.0.1", old.port) as new, Forwarder(old) as address:
        yield Pair(old, new, address)


@pytest.fixture
def rings(make_app, pair):
    """An app that listens, and its wake-ups."""
    app, rings, stop = make_app(queue_url=pair.url), [], threading.Event()
    app.queue.listen(lambda: rings.append(1), stop)
    wait_until(lambda: rings)
    yield app, rings
    stop.set()


def has_listener(server):
    return server.ask("CLIENT", "LIST", "TYPE", "pubsub")


def test_a_senders_next_push_reaches_the_new_primary(make_app, pair):
    app = make_app(queue_url=pair.url)
    Writes("journal", "before").dispatch()
    pair.fail_over(old_follows=True)
    Writes("journal", "after").dispatch()
    assert app.queue.database.heads() == {}
    assert (app.drain(), sorted(lines_of("journal"))) == (2, ["after", "before"])


def test_a_running_job_keeps_its_lease(make_app, pair):
    app = make_app(queue_url=pair.url)
    Writes("journal", "a").dispatch()
    [job] = app.queue.claim(LINE, 1, 1e18, "token", 30)
    pair.fail_over(old_follows=True)
    assert app.queue.renew([job], 30) == {job.id: "token"}


@pytest.mark.parametrize("old_follows", [True, False])
def test_a_worker_goes_on(make_app, pair, database_url, tmp_path, old_follows):
    """A former primary that is cut off shows an empty queue, so an idle worker meets no READONLY."""
    make_app(queue_url=pair.url)
    with Workers(tmp_path, database=database_url, queue_url=pair.url) as workers:
        (tmp_path / "journal").touch()
        workers.start()
        Writes("journal", "before").dispatch()
        wait_until(lambda: lines_of("journal") and has_listener(pair.old) and not pair.old.ask("KEYS", "*:bodies"))
        pair.fail_over(old_follows=old_follows)
        make_app(queue_url=pair.url)
        Writes("journal", "after").dispatch()
        wait_until(lambda: lines_of("journal") == ["before", "after"] and has_listener(pair.new), timeout=25)


def test_a_listener_that_is_left_behind_alone_moves_too(pair, monkeypatch, rings):
    monkeypatch.setattr(redis, "_RESUBSCRIBE_EVERY", 1, raising=False)
    app, rung = rings
    pair.fail_over(old_follows=False)
    wait_until(lambda: has_listener(pair.new), timeout=25)
    assert not has_listener(pair.old)
    rung.clear()
    Writes("journal", "a").dispatch()
    wait_until(lambda: rung)
    assert app.drain() == 1


def test_an_address_that_stays_on_a_replica_loses_nothing_and_says_so(make_app, pair):
    pair.address.target = pair.new
    app = make_app(queue_url=pair.url)
    Writes("journal", "a").dispatch()
    with pytest.raises(BrokerError, match="replica"):
        app.drain()
    pair.address.target = pair.old
    wait_until(lambda: (app.queue.heads(), not app.queue.outage())[1])
    assert (app.drain(), lines_of("journal")) == (1, ["a"])
