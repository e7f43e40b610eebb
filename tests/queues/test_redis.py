import threading

import pytest
import trustme

from notify import BrokerError
from notify.monitoring.doctor import examine
from notify.queues.base import Partition
from notify.queues.drivers import redis as broker
from notify.testing.conformance.samples import Writes, lines_of
from tests.support.brokers import Redis, Sentinel, redis_cluster
from tests.support.workers import Workers

pytestmark = pytest.mark.processes


def broker_findings(app):
    return [(finding.level, finding.message) for finding in examine(app) if finding.check == "broker"]


def test_a_server_that_evicts_gets_no_job_and_no_worker(make_app, database_url, tmp_path):
    with Redis("--maxmemory-policy", "allkeys-lru") as server, Workers(tmp_path, database=database_url) as workers:
        app = make_app(queue_url=(url := server.url()))
        Writes("journal", "a").dispatch()
        assert (server.ask("DBSIZE"), len(app.queue.database.heads())) == (0, 1)
        command = workers.start(queue_url=url)
        assert command.wait() == 1
        assert "maxmemory-policy is allkeys-lru" in command.output
        assert broker_findings(app)[0][0] == "fail"


@pytest.mark.parametrize(
    ("options", "level", "words"),
    [
        ((), "warn", "appendonly yes"),
        (("--appendonly", "yes", "--maxmemory-policy", "volatile-lru"), "ok", "appendfsync is everysec"),
        (("--appendonly", "yes", "--appendfsync", "always"), "ok", "Every write is synced"),
        (("--appendonly", "yes", "--rename-command", "CONFIG", ""), "ok", "appendfsync is hidden"),
    ],
)
def test_the_doctor_reports_persistence(make_app, options, level, words):
    with Redis(*options) as server:
        [found] = broker_findings(make_app(queue_url=server.url()))
    assert (found[0], words in found[1]) == (level, True)


def test_a_full_server_loses_nothing_and_can_be_drained(make_app, eventually):
    with Redis() as server:
        app = make_app(queue_url=server.url())
        Writes("journal", "held").dispatch()
        Writes("journal", "before").dispatch()
        server.ask("CONFIG", "SET", "maxmemory", 1)
        Writes("journal", "while full").dispatch()
        [held] = app.queue.claim(Partition("default", "jobs"), 1, 1e18, "other", 30)
        assert app.queue.renew([held], 30)
        with pytest.raises(BrokerError, match="maxmemory"):
            app.drain()
        assert lines_of("journal") == ["before"]
        server.ask("CONFIG", "SET", "maxmemory", 0)
        eventually(lambda: not app.queue.relay())
        assert (app.drain(), lines_of("journal")) == (1, ["before", "while full"])


def test_a_listening_worker_is_rung_and_does_not_poll(make_app, eventually):
    with Redis() as server:
        app = make_app(queue_url=server.url())
        rings, stop = [], threading.Event()
        app.queue.listen(lambda: rings.append(1), stop)
        eventually(lambda: rings)
        assert [app.queue.heads() for _ in range(20)] == [{}] * 20
        assert server.ask("INFO", "commandstats")["cmdstat_smembers"]["calls"] < 5
        Writes("journal", "a").dispatch()
        eventually(lambda: len(rings) == 2)
        assert (list(app.queue.heads()), app.drain()) == ([Partition("default", "jobs")], 1)
        stop.set()
        assert not {"cmdstat_keys", "cmdstat_scan"} & server.ask("INFO", "commandstats").keys()


def test_an_empty_partition_is_forgotten_but_not_under_a_sender(make_app, redis, monkeypatch):
    monkeypatch.setattr(broker, "_PRUNE_EVERY", 0)
    app = make_app(queue_url=redis.url())
    driver = app.queue.broker_of("default")
    run = driver._run

    def prune_before_the_push(script, *arguments):
        if script == broker.redis_scripts.PUSH:
            driver.heads(), driver.heads()
        return run(script, *arguments)

    monkeypatch.setattr(driver, "_run", prune_before_the_push)
    Writes("journal", "a").dispatch()
    monkeypatch.setattr(broker, "_IDLE_KEPT", 0)
    assert (list(driver.heads()), app.drain()) == ([Partition("default", "jobs")], 1)
    assert (driver.heads(), redis.ask("KEYS", f"{driver._prefix}:*")) == ({}, [])


def test_a_partition_is_not_taken_for_empty_at_the_most_that_one_claim_gets(make_app, redis, monkeypatch):
    monkeypatch.setattr(broker.RedisBroker, "most_claimed", 2)
    app = make_app(queue_url=redis.url())
    for number in range(3):
        Writes("journal", str(number)).dispatch()
    claims = [app.queue.claim_from([Partition("default", "jobs")], 10, 1e18, "worker", 30) for _ in range(2)]
    assert [(len(jobs), emptied) for jobs, emptied in claims] == [(2, 0), (1, 1)]


def test_leases_go_by_the_servers_clock(make_app, redis):
    app = make_app(queue_url=redis.url())
    Writes("journal", "a").dispatch()
    assert len(app.queue.claim(Partition("default", "jobs"), 1, 1e18, "other", 30)) == 1
    assert app.drain(advance=86400) == 0


def test_tls_is_verified_and_the_password_is_never_shown(make_app, tmp_path):
    authority, password = trustme.CA(), "p@ss/w#rd?"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    files = ["--tls-cert-file", tmp_path / "own.pem", "--tls-key-file", tmp_path / "own.pem"]
    with Redis(
        "--port", 0, "--tls-port", "{port}", *files, "--tls-auth-clients", "no", "--requirepass", password
    ) as server:
        url = f"rediss://:{password}@127.0.0.1:{server.port}"
        app = make_app(queue_url=f"{url}?ca={tmp_path / 'ca.pem'}")
        Writes("journal", "a").dispatch()
        assert (app.queue.database.heads(), app.drain()) == ({}, 1)
        [(level, message)] = broker_findings(app := make_app(queue_url=url))
        assert (level, "certificate verify failed" in message) == ("fail", True)
        assert password not in message + repr(app.settings)


def test_sentinel_leads_to_the_new_master(make_app, eventually):
    with Redis("--repl-diskless-sync-delay", 0) as master, Redis("--replicaof", "127.0.0.1", master.port) as replica:
        eventually(lambda: replica.ask("INFO")["master_link_status"] == "up")
        with Sentinel(master) as sentinel:
            app = make_app(queue_url=f"redis+sentinel://127.0.0.1:{sentinel.port}/main/0")
            Writes("journal", "before").dispatch()
            eventually(lambda: replica.ask("DBSIZE") == 3 and sentinel.ask("SENTINEL", "REPLICAS", "main"))
            master.kill()
            Writes("journal", "during").dispatch()
            # Not the replica, whose clients are all disconnected as it is promoted.
            eventually(lambda: int(sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1]) == replica.port)
            eventually(lambda: (app.queue.heads(), not app.queue.outage())[1])
            app.drain()
    assert sorted(lines_of("journal")) == ["before", "during"]


def test_a_cluster_spreads_the_partitions_and_wakes_workers(make_app, eventually):
    with redis_cluster() as (nodes, url):
        app = make_app(queue_url=url)
        rings, stop = [], threading.Event()
        app.queue.listen(lambda: rings.append(1), stop)
        eventually(lambda: rings)
        for number in range(12):
            Writes("journal", "a").dispatch(queue=f"q{number}")
        eventually(lambda: len(rings) == 13)
        stop.set()
        assert all(node.ask("DBSIZE") > 1 for node in nodes)
        assert (app.drain(), broker_findings(app)[0][0]) == (12, "warn")


def test_an_account_without_channels_pushes_a_job_once(make_app):
    with Redis() as server:
        server.ask("ACL", "SETUSER", "shop", "on", ">secret", "~*", "resetchannels", "+@all")
        app = make_app(queue_url=f"redis://shop:secret@127.0.0.1:{server.port}")
        Writes("journal", "a").dispatch()
        assert app.queue.database.heads() == {}
        assert (app.drain(), lines_of("journal")) == (1, ["a"])


def test_a_listening_worker_asks_only_about_the_partitions_that_have_changed(make_app, eventually, monkeypatch):
    with Redis() as server:
        app = make_app(queue_url=server.url())
        for number in range(20):
            Writes("journal", "a").dispatch(queue=f"q{number}")
        rings, stop = [], threading.Event()
        app.queue.listen(lambda: rings.append(1), stop)
        eventually(lambda: rings)
        assert len(app.queue.heads()) == 20
        monkeypatch.setattr(broker.Pace, "is_due", False)
        Writes("journal", "a").dispatch(queue="new")
        app.queue.claim(Partition("q0", "jobs"), 1, 1e18, "worker", 30)
        eventually(lambda: len(rings) == 2)
        server.ask("CONFIG", "RESETSTAT")
        assert {line.queue for line in app.queue.heads()} == {"new", *(f"q{n}" for n in range(1, 20))}
        assert server.ask("INFO", "commandstats")["cmdstat_evalsha"]["calls"] == 2
        # Release 0.1 does not say which partition it has pushed to.
        server.ask("PUBLISH", app.queue.broker_of("default")._wakeup_channel, "")
        eventually(lambda: len(rings) == 3)
        app.queue.heads()
        assert server.ask("INFO", "commandstats")["cmdstat_evalsha"]["calls"] == 2 + 21
        stop.set()
