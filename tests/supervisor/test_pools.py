import os
import random
import signal
from itertools import groupby

import pytest

from notify import ConfigurationError, Pool
from notify.supervisor.pools import Balancer
from tests.support.workers import wait_until
from tests.worker.site import APP_MODULE, Step, events, names, open_gate, seen


def plans(pool, waits_at, seconds):
    balancer = Balancer(pool)
    return [balancer.plan(waits_at(second), second, is_settled=True) for second in range(seconds)]


def changes(values):
    return [value for value, _ in groupby(values)]


def test_simple_shares_the_most_processes_evenly():
    pool = Pool(queues=["a", "b"], max_processes=4, balance="simple")
    assert changes(plans(pool, lambda _: {"a": 100}, 60)) == [["a", "b", "a", "b"]]


def test_auto_grows_towards_the_longest_wait_and_shrinks_after_it():
    pool = Pool(queues=["high", "low"], max_processes=3)
    made = plans(pool, lambda second: {"high": 0, "low": 20 if 5 <= second < 40 else 0}, 200)
    assert changes(made) == [[None], [None, "low"], [None, "low", "low"], [None, "low"], [None]]
    assert len(made[40 + 28]) == 3


def test_a_full_pool_moves_its_processes_when_the_wait_moves():
    pool = Pool(queues=["a", "b"], max_processes=3)
    made = plans(pool, lambda second: {"a": 9, "b": 0} if second < 30 else {"a": 0, "b": 9}, 60)
    assert (made[29], made[-1]) == ([None, "a", "a"], [None, "b", "b"])


def test_queues_that_wait_alike_do_not_trade_processes():
    noise = random.Random(1)
    made = plans(Pool(max_processes=4), lambda _: {"a": noise.uniform(8, 12), "b": noise.uniform(8, 12)}, 600)
    assert len(changes(made[20:])) == 1


def test_bursts_just_further_apart_than_the_cooldown_do_not_make_it_flap():
    made = plans(Pool(max_processes=2), lambda second: {"a": 5 if second % 45 < 3 else 0}, 1800)
    assert changes(map(len, made)) == [2, 1, 2]


def test_it_does_not_grow_while_a_process_is_still_starting():
    balancer = Balancer(Pool(max_processes=8))
    assert {len(balancer.plan({"a": 60}, second, is_settled=False)) for second in range(60)} == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_processes": 3, "max_processes": 2}, "max_processes only 2"),
        ({"min_processes": 0}, "from 1 up"),
        ({"balance": "fair"}, "'simple' or 'auto'"),
        ({"queues": "a,b"}, r"\['a', 'b'\]"),
    ],
)
def test_a_bad_pool_is_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Pool(**options)


POOLS = {
    "production": {
        "reports": {"queues": ["reports"], "max_processes": 3, "cooldown": 1, "concurrency": 1},
        "rest": {"queues": ["default"]},
    },
    "staging": {"all": {}},
}


def test_a_burst_on_one_queue_grows_its_pool_and_lets_it_shrink_again(workers, app):
    def sizes():
        return sorted(worker.pool for worker in app.queues.workers())

    command = workers.start(pools=POOLS, environment="production")
    wait_until(lambda: sizes() == ["reports", "rest"])
    for n in range(12):
        Step(n, "gate").dispatch(queue="reports")
    wait_until(lambda: len({event.pid for event in events("start")}) == 3, "three processes at work")
    assert sizes() == ["reports", "reports", "reports", "rest"]
    open_gate()
    wait_until(lambda: sizes() == ["reports", "rest"] and len(command.children) == 2, "the pool to shrink")
    assert sorted(names("start")) == sorted(names("end")) == list(range(12))
    Step("later").dispatch(queue="reports")
    seen("end", "later")
    assert command.terminate().wait() == 0


def test_a_killed_process_is_replaced_in_its_own_pool(workers, app):
    workers.start(pools=POOLS, environment="production")
    wait_until(lambda: len(app.queues.workers()) == 2)
    [killed] = [worker.pid for worker in app.queues.workers() if worker.pool == "rest"]
    os.kill(killed, signal.SIGKILL)
    Step().dispatch()
    assert seen("end").pid != killed


def test_a_restart_loads_changed_pools_and_sigterm_reaches_the_old_processes_too(workers, app):
    def define(**pools):
        (workers.folder / "shop_app.py").write_text(APP_MODULE.replace("configure(", f"configure(pools={pools}, "))

    define(old={"queues": ["default"]})
    command = workers.start("--grace", 0.5)
    Step("long", "gate").dispatch()
    seen("start", "long")
    define(renamed={"queues": ["reports"]}, added={"queues": ["low"]})
    app.queues.restart_workers()
    wait_until(lambda: {worker.pool for worker in app.queues.workers()} - {"old"} == {"renamed", "added"})
    Step("report").dispatch(queue="reports")
    seen("end", "report")
    assert command.terminate().wait() == 0
    assert (names("start"), app.queues.status_of(["default"])[0].waiting) == (["long", "report"], 1)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ((), "prod", "pools has nothing for the environment 'prod'"),
        (("--pool", "report"), "production", "There is no pool 'report'. Did you mean 'reports'?"),
        (("--pool", "all", "--processes", 2), "staging", "Leave out the other options"),
    ],
)
def test_a_wrong_name_stops_the_command(workers, arguments, environment, message):
    command = workers.start(*arguments, pools=POOLS, environment=environment)
    assert command.wait() != 0
    assert message in command.output
