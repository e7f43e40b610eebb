import asyncio
import threading
from contextlib import contextmanager
from functools import wraps

import pytest
from sqlalchemy import inspect, select

from notify import AttemptTimeout, Fail, Tenancy, UsageError, current_job
from tests.jobs.samples import AsyncTask, Task, failures, ran, rows, script, seen, waits
from tests.support.shop import Invoice, User


def names(session):
    session.rollback()
    return session.scalars(select(User.name).order_by(User.id)).all()


def rename(job):
    job.value.name = "Changed"
    current_job().session.flush()


def rename_and_fail(job):
    rename(job)
    Task("follow-up").dispatch()
    raise Fail("no")


class Marking(Task):
    def on_failure(self, error):
        seen["hook"] = (self.value.name, current_job().error is error)
        self.value.name = "Marked"


class BrokenHook(Marking):
    def on_failure(self, error):
        super().on_failure(error)
        raise KeyError("in the hook")


def plain_decorator(function):
    return wraps(function)(lambda *args: function(*args))


class Decorated(Task):
    @plain_decorator
    async def handle(self):
        await asyncio.sleep(0)
        self.value and seen.update(name=self.value.name)


@pytest.mark.databases
def test_a_sync_job_has_fresh_models_in_a_session_that_commits(app, user, session):
    script["task"] = [lambda job: (seen.update(name=job.value.name), rename(job))]
    Task(value=user).dispatch()
    user.name = "Fresh"
    session.commit()
    app.drain()
    assert (seen["name"], names(session)) == ("Fresh", ["Changed"])


@pytest.mark.databases
def test_an_error_rolls_back_the_session_and_what_was_dispatched_in_it(app, user, session):
    script["task"] = [rename_and_fail]
    Marking(value=user).dispatch()
    app.drain()
    assert (ran, seen["hook"], names(session)) == (["task"], ("Ada", True), ["Marked"])


def test_a_hook_that_raises_is_logged_and_rolled_back(app, user, session, caplog):
    script["task"] = [Fail("no")]
    BrokenHook(value=user).dispatch()
    app.drain()
    assert (names(session), app.failed.list()[0].error) == (["Ada"], "no")
    assert "in the hook" in caplog.text


def test_jobs_of_one_claim_have_their_own_models_and_ids(app, user):
    ids = {}
    for name in "ab":
        script[name] = [lambda job: seen.update({f"id {job.name}": current_job().id})]
        ids[name] = Task(name, user).dispatch().id
    app.drain()
    assert seen["a"] is not seen["b"]
    assert {name: seen[f"id {name}"] for name in "ab"} == ids


def test_an_async_job_has_detached_models_with_their_columns(app, save):
    script["task"] = [lambda job: seen.update(state=(inspect(job.value).detached, job.value.total))]
    AsyncTask(value=save(Invoice(total="9.99"))).dispatch()
    app.drain()
    assert seen["state"] == (True, "9.99")


def test_an_async_job_may_write_through_the_session_and_dispatch(app, engine, session):
    async def work(_):
        current_job().session.add(User(name="New"))
        await Task("follow-up").adispatch()

    script["task"] = [work]
    AsyncTask().dispatch()
    app.drain()
    assert (ran, names(session)) == (["task", "follow-up"], ["New"])


def test_an_async_handler_behind_a_sync_decorator_is_awaited(app, user):
    Decorated(value=user).dispatch()
    app.drain()
    assert seen == {"name": "Ada"}


def test_an_async_job_is_cancelled_at_its_timeout(app):
    async def hang(_):
        try:
            await asyncio.Event().wait()
        finally:
            ran.append("cleaned up")

    script["task"] = [hang, hang]
    AsyncTask().dispatch(timeout=0.5, tries=2, backoff=100)
    app.drain()
    assert (ran, waits(app)) == (["task", "cleaned up"], [100])
    app.drain(advance=100)
    assert [type(error) for _, error in failures] == [AttemptTimeout]


def test_a_sync_job_that_drain_gave_up_on_commits_nothing(app, user, session, eventually):
    go_on = threading.Event()

    def overrun(job):
        seen["job_session"] = current_job().job_session
        job.value.name = "Late"
        go_on.wait(60)

    script["task"] = [overrun]
    Task(value=user).dispatch(timeout=1)
    app.drain()
    assert (len(failures), rows(app)) == (1, [])
    assert "timeout" in app.failed.list()[0].error
    go_on.set()
    eventually(lambda: not seen["job_session"].is_open)
    assert names(session) == ["Ada"]


def test_an_async_job_that_was_given_up_on_just_before_its_commit_commits_nothing(
    make_app, engine, session, eventually
):
    go_on = threading.Event()

    @contextmanager
    def enter(tenant):
        if seen.pop("is_slow", False):
            go_on.wait(60)
        yield

    def write(_):
        seen.update(job_session=current_job().job_session, is_slow=True)
        current_job().session.add(User(name="Late"))

    app = make_app(database=engine, tenancy=Tenancy(enter=enter))
    script["task"] = [write]
    AsyncTask().dispatch(tenant="acme", timeout=1)
    app.drain()
    assert "cannot be stopped" in app.failed.list()[0].error
    go_on.set()
    eventually(lambda: not seen["job_session"].is_open)
    assert names(session) == []


def test_progress_is_kept_between_attempts(app):
    def first(_):
        current_job().progress["page"] = 3
        raise ValueError

    script["task"] = [first, lambda _: seen.update(current_job().progress)]
    Task().dispatch(backoff=0)
    app.drain()
    assert seen["page"] == 3


def test_there_is_no_current_job_outside_one(app):
    Task().dispatch_now()
    with pytest.raises(UsageError, match="only while a job"):
        current_job()


def test_dispatch_now_returns_the_result_and_queues_nothing(app, task):
    script["task"] = [lambda _: current_job().attempt + 41] * 2
    assert task().dispatch_now() == 42
    assert asyncio.run(task().adispatch_now()) == 42
    assert rows(app) == []


def test_dispatch_now_raises_after_on_failure(app, task):
    script["task"] = [error := ValueError("no")]
    with pytest.raises(ValueError, match="no"):
        task().dispatch_now()
    assert (failures, rows(app), app.failed.list()) == ([("task", error)], [], [])


def test_dispatch_now_rolls_back_a_hook_that_raises(app, engine, session):
    class Local(Task):
        def on_failure(self, error):
            current_job().session.add(User())
            raise KeyError

    script["task"] = [ValueError()]
    with pytest.raises(ValueError):
        Local().dispatch_now()
    assert names(session) == []


def test_sys_exit_in_an_async_dispatch_now_reaches_the_caller_and_spares_the_loop(app):
    script["task"] = [SystemExit(2), lambda _: "alive"]
    with pytest.raises(SystemExit):
        AsyncTask().dispatch_now()
    assert AsyncTask().dispatch_now() == "alive"


def test_an_async_job_is_told_to_await_adispatch_now(app):
    script["outer"] = [lambda _: AsyncTask("inner").dispatch_now()]
    AsyncTask("outer").dispatch(tries=1)
    app.drain()
    assert "await adispatch_now" in app.failed.list()[0].error
