import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from notify import Fail, Release, Retry, batch, chain
from notify.store import tables
from tests.jobs.samples import Task, Unique, ran, rows, script, seen
from tests.support.shop import User


class ByName(Unique):
    def unique_id(self):
        return self.name


def test_jobs_with_equal_fields_are_duplicates(app, user, save):
    values = [
        {"a": 1, "b": {2: 0, 3: 0}},
        {"b": {3: 0, 2: 0}, "a": 1},
        {"x", "y"},
        {"y", "x"},
        user,
        user,
        save(User()),
    ]
    assert [Unique(value=value).dispatch().queued for value in values] == [1, 0, 1, 0, 1, 0, 1]


def test_unique_id_decides_within_a_class(app):
    assert [made.dispatch().queued for made in (ByName("a", 1), ByName("a", 2), ByName("b"), Unique("a"))] == [
        1,
        0,
        1,
        1,
    ]


@pytest.mark.databases
def test_every_dispatch_path_sees_the_waiting_duplicate(app):
    Unique().dispatch(delay=600)
    assert asyncio.run(Unique().adispatch()).queued == 0
    Unique().dispatch(connection="sync", queue="other")
    Unique().dispatch(connection="deferred")
    Unique().dispatch_now()
    assert chain([Unique()]).dispatch().queued == 0
    handle = batch([Unique(), Task("member")], then=Unique()).dispatch()
    handle.add([Unique()])
    app.drain()
    assert (ran, len(rows(app)), handle.queued, handle.finished) == (["member"], 1, 1, True)


@pytest.mark.parametrize("how", ["dispatch", "dispatch_now"])
def test_a_running_job_holds_its_key(app, how):
    script["task"] = [lambda job: seen.update(queued=job.dispatch().queued)]
    getattr(Unique(), how)()
    app.drain()
    assert (seen["queued"], Unique().dispatch().queued) == (0, 1)


@pytest.mark.parametrize("signal", [Retry(after=9e6), Release(after=9e6)])
def test_a_job_that_waits_to_run_again_holds_it(app, signal):
    script["task"] = [signal]
    Unique().dispatch()
    app.drain()
    app.drain(advance=8e6)
    assert Unique().dispatch().queued == 0


@pytest.mark.databases
def test_of_racing_dispatches_one_wins(app):
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda n: Unique(value=n // 6).dispatch().queued, range(30))) == 5
    assert len(rows(app)) == 5


@pytest.mark.databases
def test_every_ending_frees_the_key(app, session, user):
    script.update(failed=[Fail("no")], sibling=[Fail("no")], now=[ValueError()])
    names = ["done", "failed", "expired", "cleared", "cancelled", "beside a failure", "rolled back", "now"]
    Unique("done").dispatch()
    Unique("failed").dispatch()
    Unique("expired").dispatch(delay=9999, expires=5)
    Unique("cleared").dispatch(queue="doomed")
    app.queues.clear("doomed")
    batch([Unique("cancelled")]).dispatch(delay=9999).cancel()
    batch([Task("sibling")]).dispatch().add([ByName("beside a failure")])
    Unique("deleted model", user).dispatch()
    session.delete(user)
    session.commit()
    with pytest.raises(KeyError), session.begin():
        Unique("rolled back").dispatch()
        raise KeyError
    with pytest.raises(ValueError):
        Unique("now").dispatch_now()
    app.drain(advance=5)
    assert [row.name for row in rows(app, tables.keys) if row.name.startswith("unique:")] == []
    assert all(Unique(name).dispatch().queued for name in names)


def test_a_job_refused_by_its_idempotency_key_keeps_no_unique_key(app):
    Unique("a").dispatch(idempotency_key=1)
    assert [Unique("b").dispatch(idempotency_key=1).queued, Unique("b").dispatch().queued] == [0, 1]


@pytest.mark.databases
def test_a_chain_does_not_pass_a_step_whose_duplicate_has_yet_to_run(app):
    Unique("encode").dispatch(delay=600)
    chain([Unique("encode"), Task("publish")]).dispatch(tries=1)
    app.drain()
    assert ran == []
    app.drain(advance=600)
    app.drain(advance=60)
    assert (ran, rows(app, tables.keys)) == (["encode", "encode", "publish"], [])


def test_a_chain_may_repeat_a_unique_step(app):
    chain([Unique(), Unique()]).dispatch()
    assert app.drain() == len(ran) == 2


class Requeues(Task, unique=True):
    def on_failure(self, error):
        self.dispatch()


def test_dispatch_now_frees_the_key_before_on_failure(app):
    script["task"] = [KeyError()]
    with pytest.raises(KeyError):
        Requeues().dispatch_now()
    assert (Requeues().dispatch().queued, app.drain()) == (0, 1)
