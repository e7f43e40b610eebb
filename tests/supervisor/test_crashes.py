"""Processes that die with jobs in hand."""

import os
import signal
from collections import Counter

import pytest

from notify import batch, chain
from notify.jobs.execution.handler import QUARANTINE_LANE
from tests.support.shop import Customer, Note
from tests.support.workers import wait_until
from tests.worker.site import Crashes, Locked, Step, Unique, events, names, open_gate, queued, seen


@pytest.fixture
def app(make_app):
    return make_app(sandbox=False)


def test_a_job_that_kills_its_process_fails_in_quarantine_and_frees_what_it_held(workers, app):
    group = batch([Crashes("poison"), Step("neighbour", "gate")], catch=Step("catch"), allow_failures=True)
    id = group.dispatch(tries=1).id
    command = workers.start("--stop-when-empty").wait_for("died", times=2)
    open_gate()
    assert command.wait(100) == 0
    [failure] = app.failed.list()
    assert (failure.name, seen("on_failure", "poison").error) == ("Crashes", "WorkerCrashed")
    assert len(events("start", "poison")) == 5  # twice beside others, three times in quarantine
    assert sorted(names("end")) == ["catch", "neighbour"]
    assert {event.attempt for event in events("start")} == {1}
    assert (app.batch(id).finished, app.batch(id).failed) == (True, 1)
    app.failed.retry(failure.id)
    assert [partition.lane for partition in app.queue.heads()] == ["jobs"]


@pytest.mark.databases
def test_at_most_once_is_not_repeated_after_a_crash_and_the_rest_is(workers, app):
    Step("once", "gate").dispatch(at_most_once=True)
    Customer().notify(Note("held once"), at_most_once=True)
    Customer().notify(Note("held"), tries=1)
    command = workers.start("--stop-when-empty", lease=1000)
    seen("push", times=2)
    os.kill(seen("start").pid, signal.SIGKILL)
    command.wait_for("died (signal 9")
    open_gate()
    assert command.wait() == 0
    assert names("start") == ["once"]
    assert Counter(names("push")) == {"held once": 1, "held": 2}
    assert ["at_most_once" in failure.error for failure in app.failed.list()] == [True, True]
    assert not queued(app)


@pytest.mark.databases
def test_locks_and_unique_keys_outlive_no_lost_host(workers, app):
    Locked("holder", "gate").dispatch()
    Unique("only", "gate").dispatch()
    lost = workers.start(lease=3)
    seen("start", times=2)
    lost.kill()
    Locked("next").dispatch()
    assert Unique("only", "gate").dispatch().queued == 0
    open_gate()
    workers.start(lease=3).wait_for("Took back 2 jobs")
    wait_until(lambda: not queued(app))
    assert sorted(names("end")) == ["holder", "next", "only"]
    assert Unique("only", "gate").dispatch().queued == 1


@pytest.mark.databases("sqlite", "postgres")
def test_each_callback_of_a_batch_is_queued_once_under_kills(workers, app):
    gates = {10: "first", 40: "second", 59: "last"}
    steps = [[Step(number, gates.get(number)), Step(f"after {number}")] for number in range(60)]
    callbacks = {"then": Step("then"), "catch": Step("catch"), "finally_": Step("finally")}
    chain([batch(steps, **callbacks), Step("next")]).dispatch()
    command = workers.start("--processes", 2, "--concurrency", 1)
    for kills, (number, gate) in enumerate(gates.items(), 1):
        pid = wait_until(lambda n=number: [e.pid for e in events("start", n) if e.pid in command.children])[-1]
        os.kill(pid, signal.SIGKILL)
        command.wait_for("died", times=kills)
        open_gate(gate)
    wait_until(lambda: not queued(app))
    ended = Counter(names("end"))
    assert (ended["then"], ended["finally"], ended["next"], ended["catch"]) == (1, 1, 1, 0)
    assert all(ended[f"after {number}"] == 1 for number in range(60))


def test_a_poison_job_keeps_to_the_rate_limit_of_its_own_lane(workers, app):
    for text in "abc":
        Customer().notify(Note(text))
    for _ in range(2):
        [line] = app.queue.heads()
        app.queue.claim(line, 3, app.clock.now(), "a dead worker's", -1)
        assert app.queue.reclaim(app.queue.lapsed()) == 3
    command = workers.start(rate_limits={"push": "4/hour"})  # three go on moving them out of the lane
    command.wait_for("rate limited", times=2)
    assert len(events("push")) == 1
    assert QUARANTINE_LANE not in {line.lane for line in app.queue.heads()}
