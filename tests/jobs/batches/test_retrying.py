"""Retrying the failed jobs of chains and batches."""

from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import delete

from notify import Fail, NotFound, UsageError, batch, chain, current_job, send_to_many
from notify._util.clock import moment
from notify.store import tables
from tests.jobs.batches.test_batches import Later, counts, watched
from tests.jobs.batches.test_chains import leftovers
from tests.jobs.samples import Callback, Task, everything_stored, ran, rows, script, seen
from tests.support.shop import Customer, Note


def failing(name, times=1, kind=Task):
    script[name] = [Fail(name)] * times
    return kind(name)


def retry(app, name=None):
    """Returns what ran."""
    ran.clear()
    for job in app.failed.list():
        if name in (None, job.error):
            app.failed.retry(job.id)
    app.drain()
    return ran


@pytest.mark.databases
def test_the_chain_goes_on_and_calls_catch_once(app):
    inner = chain([failing("b", 2), Task("c")], catch=Task("inner catch"))
    last = batch([failing("d")], then=Task("then"))
    chain([Task("a"), inner, last, Task("e")], catch=Task("catch")).dispatch()
    app.drain()
    assert sorted(ran) == ["a", "b", "catch", "inner catch"]
    assert retry(app) == ["b"]
    assert retry(app) == ["b", "c", "d"]
    assert sorted(retry(app)) == ["d", "e", "then"]
    app.drain(advance=timedelta(days=31))
    assert leftovers(app) == []


def test_the_chain_goes_on_through_a_broker(make_app, redis):
    app = make_app(queue_url=redis.url())
    chain([failing("a", 2), Task("b")]).dispatch()
    app.drain()
    assert (list(retry(app)), retry(app), leftovers(app)) == (["a"], ["a", "b"], [])


def test_a_retried_step_gets_a_new_retry_until(app):
    chain([failing("a"), Task("b")]).dispatch(retry_until=moment(app.clock.now() + 600))
    app.drain()
    app.clock.advance(3600)
    assert (list(retry(app)), retry(app)) == (["a"], ["b"])


@pytest.mark.databases
def test_a_batch_counts_retries_and_calls_then_once_all_have_succeeded(app):
    handle = watched([[failing("a"), Task("after")], failing("b"), Task("c")], allow_failures=True).dispatch()
    app.drain()
    assert counts(handle) == (4, 0, 2, 1)
    app.failed.retry(next(job.id for job in app.failed.list() if job.error == "a"))
    assert (counts(handle), handle.finished) == ((4, 2, 1, 0), False)
    assert (list(retry(app, "none")), counts(handle), handle.finished) == (["a", "after"], (4, 0, 1, 0), True)
    assert (retry(app), counts(handle), seen["then"][0]) == (["b", "then"], (4, 0, 0, 0), None)


def test_a_retry_lifts_the_cancellation_that_a_failure_caused(app):
    script["a"] = [Fail("a"), lambda _: seen.update(cancelled=current_job().batch.cancelled)]
    handle = batch([[Task("a"), Task("b")]]).dispatch()
    app.drain()
    assert handle.cancelled
    assert (retry(app), seen["cancelled"], handle.cancelled) == (["a", "b"], False, False)


def test_nothing_builds_on_a_batch_that_has_lost_jobs(app):
    chain([watched([[failing("a"), Task("b")], Later("lost")]), Task("never")]).dispatch()
    app.drain()
    assert retry(app) == ["a", "b"]
    status = app.batch(seen["finally"][1].id).status()
    assert (status.succeeded, status.cancelled_jobs, status.cancelled, rows(app, tables.steps)) == (2, 1, True, [])


def test_a_retry_does_not_let_a_cancelled_job_run_before_its_delay(app):
    batch([failing("a"), Later("later")]).dispatch()
    [line], runner = app.queue.heads(), app.runner()
    [job] = app.queue.claim(line, 1, app.clock.now(), "token", 30)
    runner.settle([runner.conclude(runner.open(job), Fail("a"))])
    with pytest.raises(UsageError, match="still being cancelled"):
        app.failed.retry(job.id)
    app.drain()
    assert retry(app) == ["a"]


@pytest.mark.databases
def test_a_chain_that_went_past_a_failure_does_not_go_on_twice(app):
    lenient = batch([[failing("a"), Task("b")]], allow_failures=True, then=Task("inner then"))
    handle = watched([[lenient, Task("next")]]).dispatch()
    app.drain()
    assert Counter(ran) == dict.fromkeys(["a", "next", "then", "finally"], 1)
    assert (retry(app), counts(handle)) == (["a", "b", "inner then"], (3, 0, 0, 0))


@pytest.mark.parametrize("allow_failures", [True, False])
def test_after_a_cancel_the_job_runs_alone(app, allow_failures):
    handle = watched([[failing("a"), Task("never")]], allow_failures=allow_failures).dispatch()
    app.drain()
    handle.cancel()
    assert (retry(app), counts(handle), rows(app, tables.steps)) == (["a"], (2, 0, 1, 1), [])


def test_what_a_retried_job_adds_is_counted(app):
    script["task"] = [Fail("no"), lambda _: current_job().batch.add([Task("added")])]
    handle = watched([Task()]).dispatch()
    app.drain()
    assert (retry(app), counts(handle)) == (["task", "added", "then"], (2, 0, 0, 0))


def test_a_retried_delivery_counts_for_its_send(app, push):
    push.script = [Fail("no")]
    handle = send_to_many([Customer(1), Customer(2)], Note(), batch=True)
    app.drain()
    retry(app)
    assert (len(push.sent), counts(handle)) == (2, (2, 0, 0, 0))


ENDS = {
    "forget": lambda app: app.failed.forget(app.failed.list()[0].id),
    "flush": lambda app: app.failed.flush(),
    "expire": lambda app: app.drain(advance=601),
}


class Expiring(Task, expires=600):
    pass


@pytest.mark.databases
@pytest.mark.parametrize("end", ENDS)
def test_the_later_steps_go_with_the_failed_job(app, end):
    chain([batch([[failing("a", kind=Expiring), Task("b", "secret")]]), Task("c", "secret")]).dispatch()
    app.drain()
    assert "secret" in everything_stored(app)
    ENDS[end](app)
    assert ("secret" in everything_stored(app), retry(app)) == (False, [])


def test_forgetting_one_failure_keeps_then_back_but_not_the_other_chains(app):
    steps = [[failing("a"), Task("never")], [failing("b"), Task("after")]]
    batch(steps, allow_failures=True, then=Callback("then")).dispatch()
    app.drain()
    app.failed.forget(next(job.id for job in app.failed.list() if job.error == "a"))
    assert retry(app) == ["b", "after"]


@pytest.mark.databases
def test_a_group_outlasts_keep_days_only_while_its_job_is_in_the_failed_list(app):
    kept = batch([[failing("a"), Task("b")]]).dispatch()
    lost = batch([[failing("x"), Task("y", "secret")]]).dispatch()
    app.drain()
    app.store.transact(lambda c: c.execute(delete(tables.failed_jobs).where(tables.failed_jobs.c.error == "x")))
    app.drain(advance=timedelta(days=90))
    with pytest.raises(NotFound):
        lost.status()
    assert ("secret" in everything_stored(app), retry(app), kept.failed) == (False, ["a", "b"], 0)


def test_a_step_whose_chain_was_not_kept_is_still_retried(app):
    chain([failing("a"), Task("b")]).dispatch()
    app.drain()
    for table in (tables.steps, tables.groups):  # as release 0.1.0 leaves them
        app.store.transact(lambda connection, table=table: connection.execute(delete(table)))
    assert (retry(app), app.failed.count()) == (["a"], 0)
