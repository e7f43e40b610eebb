"""WithoutOverlapping and ThrottleExceptions."""

import threading
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import select

from notify import Fail, OptionError, Release, Retry, current_job
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.middleware import _take_locks
from notify.middleware import RateLimited, ThrottleExceptions, WithoutOverlapping
from notify.store import tables
from tests.jobs.samples import AsyncTask, Task, drain_together, layers, ran, rows, script, seen, waits
from tests.support.shop import Invoice


@pytest.mark.databases
def test_jobs_under_one_lock_lose_no_update_across_apps(make_app, save, session):
    def add_one(job):
        total = int(job.value.total)
        time.sleep(0.005)
        job.value.total = str(total + 1)

    apps = [make_app() for _ in range(3)]
    invoice = save(Invoice(total="0"))
    layers["task"] = lambda job: [WithoutOverlapping(job.value, release_after=0.02)]
    script["task"] = [add_one] * 12
    for _ in range(12):
        Task(value=invoice).dispatch(tries=1)
    while rows(apps[0]):
        drain_together(apps)
    session.rollback()
    assert session.scalar(select(Invoice.total)) == "12"
    locks = [row for row in rows(apps[0], tables.keys) if row.name.startswith("lock:")]
    assert (apps[0].failed.list(), locks) == ([], [])


def test_models_are_read_again_once_the_lock_is_held(app, save, session, task):
    invoice = save(Invoice(total="old"))

    def middleware(_):
        invoice.total = "new"  # as the last holder would, after this job was claimed
        session.commit()
        return [WithoutOverlapping("invoice")]

    layers["task"] = middleware
    script["task"] = [lambda job: seen.update(total=job.value.total)]
    task(value=invoice).dispatch()
    app.drain()
    assert seen["total"] == "new"


def test_a_lock_spans_classes_and_dispatch_now_but_not_keys(app):
    def meanwhile(_):
        Task("other key").dispatch_now()
        with pytest.raises(Release):
            AsyncTask("same key").dispatch_now()

    layers.update({name: lambda _: [WithoutOverlapping(("account", 1))] for name in ("task", "same key")})
    layers["other key"] = lambda _: [WithoutOverlapping(("account", 2))]
    script["task"] = [meanwhile]
    Task().dispatch()
    app.drain()
    assert (ran, rows(app), rows(app, tables.keys)) == (["task", "other key"], [], [])


@pytest.mark.databases
def test_a_lock_is_freed_by_an_error_and_does_not_outlive_its_claim(app, task):
    def note_lock(_):
        [seen["lock"]] = rows(app, tables.keys)
        raise ValueError

    layers["task"] = lambda _: [WithoutOverlapping("x")]
    script["task"] = [note_lock]
    task().dispatch(backoff=100)
    app.drain()
    assert rows(app, tables.keys) == []
    left_by_a_crash = Key(seen["lock"].name, seen["lock"].owner, 1e6)
    app.store.transact(lambda connection: keys.take(connection, left_by_a_crash, app.clock.now()))
    app.drain(advance=100)
    assert (len(ran), rows(app), rows(app, tables.keys)) == (2, [], [])


@pytest.mark.databases
def test_repeated_errors_pause_the_key_in_every_app_and_waiting_uses_no_try(make_app, task):
    other, app = make_app(), make_app()
    layers["task"] = layers["waiting"] = lambda _: [ThrottleExceptions("api", 2, 60, pause=300)]
    script["task"] = [ValueError(), Retry(after=0)]
    task().dispatch(backoff=0, tries=3)
    app.drain()
    task("waiting").dispatch(tries=1)
    other.drain()
    assert (ran, waits(app)) == (["task", "task"], [300, 300])
    app.drain(advance=300)
    assert (len(ran), rows(app), app.failed.list()) == (4, [], [])


def test_old_final_and_unlisted_errors_do_not_throttle(app):
    layers["task"] = lambda _: [ThrottleExceptions("api", 2, 60, on=(OSError, Fail))]
    for error, advance in ((OSError(), 0), (Fail("no"), 0), (KeyError(), 0), (OSError(), 61), (None, 0)):
        script["task"] = [error]
        Task().dispatch(tries=1)
        app.drain(advance=advance)
    assert (len(ran), rows(app)) == (5, [])


def test_a_key_that_would_differ_between_processes_is_refused(app):
    layers["task"] = lambda _: [WithoutOverlapping(object())]
    Task().dispatch(tries=1)
    app.drain()
    assert "The key of WithoutOverlapping is a object" in app.failed.list()[0].error


@pytest.mark.parametrize(
    "make",
    [
        lambda: RateLimited("k", 0, 1),
        lambda: RateLimited("k", 1, "1s"),
        lambda: WithoutOverlapping("k", 0),
        lambda: ThrottleExceptions("k", on=[OSError]),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(OptionError):
        make()


class Short(Task, timeout=0.3):
    pass


class ShortUnique(Short, unique=True):
    pass


@pytest.mark.parametrize("kind", ["lock", "unique"])
def test_dispatch_now_keeps_its_key_past_its_timeout(app, kind, eventually):
    def outlast(_):
        [taken] = rows(app, tables.keys)
        eventually(lambda: rows(app, tables.keys)[0].expires_at > max(app.clock.now(), taken.expires_at + 0.3), 10)

    layers["task"] = lambda _: [WithoutOverlapping("account")] * (kind == "lock")
    script["task"] = [outlast]
    (ShortUnique if kind == "unique" else Short)().dispatch_now()
    assert rows(app, tables.keys) == []


@pytest.mark.parametrize(("on", "expected"), [(Exception, ["task"]), (KeyError, ["task", "next"])])
def test_a_sync_job_that_hangs_counts_for_the_throttle(app, on, expected):
    hang = threading.Event()
    layers.update(dict.fromkeys(("task", "next"), lambda _: [ThrottleExceptions("crm", limit=1, on=on)]))
    script["task"] = [lambda _: hang.wait(60)]
    Task().dispatch(timeout=0.5)
    app.drain()
    Task("next").dispatch()
    app.drain()
    hang.set()
    assert ran == expected


@pytest.mark.databases
def test_of_jobs_that_ask_together_one_gets_each_lock_that_is_free_or_abandoned(app):
    held = [Key("abandoned", "job lost-claim", 600), Key("inline", "job ", 600)]
    app.store.transact(lambda connection: keys.acquire(connection, held, app.clock.now()))
    names = ["free", "abandoned", "inline"] * 2
    wanted = [Key(name, f"job{number} claim", 600) for number, name in enumerate(names)]
    assert _take_locks(app.store, wanted) == [True, True, False, False, False, False]
    owners = {row.name: row.owner for row in rows(app, tables.keys)}
    assert owners == {"free": "job0 claim", "abandoned": "job1 claim", "inline": "job "}


@pytest.mark.databases
def test_jobs_that_start_together_each_get_their_own_answer(app):
    script["broken"] = [ValueError()]
    layers["broken"] = lambda _: [ThrottleExceptions("broken", limit=1)]
    Task("broken").dispatch(tries=1)
    app.drain()
    start = threading.Barrier(9)

    def middleware(job):
        start.wait(10)
        limit = 3 if job.value == "free" else 1
        return [ThrottleExceptions(job.value), RateLimited(job.value, limit, 600)]

    for key in ("broken", "limited", "free"):
        layers[key] = middleware
        for _ in range(3):
            Task(key, key).dispatch()
    app.drain()
    assert sorted(ran[1:]) == ["free", "free", "free", "limited"]


def test_a_job_that_holds_the_write_lock_does_not_wait_behind_one_that_waits_for_it(app, session, eventually):
    has_lock = threading.Event()

    @contextmanager
    def writing():
        current_job().session.add(Invoice())
        current_job().session.flush()
        has_lock.set()
        eventually(lambda: any(group._turn.locked() for group in app.store._groups.values()))
        yield

    layers["writer"] = lambda _: [writing(), RateLimited("api", 10, 1)]
    layers["waiter"] = lambda _: has_lock.wait(10) and [RateLimited("api", 10, 1)]
    Task("writer").dispatch()
    Task("waiter").dispatch()
    app.drain()
    assert ran == ["writer", "waiter"]
