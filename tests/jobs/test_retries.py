import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from notify import Fail, MissingModel, Release, Retry, UnknownOutcome, current_job
from notify.jobs.envelope import Key
from notify.jobs.execution.attempt import Attempt
from notify.jobs.keys import take
from notify.store import tables
from tests.jobs.samples import AsyncTask, Task, everything_stored, failures, ran, rows, script, seen, waits


def run_out(app, step=86400):
    while app.drain(advance=step):
        pass


def test_by_default_ten_tries_span_about_fifteen_hours(app):
    script["task"] = [ValueError(number) for number in range(20)]
    Task().dispatch()
    gaps = []
    while app.drain(advance=gaps[-1] if gaps else 0) and (queued := rows(app)):
        gaps.append(queued[0].due_at - app.clock.now())
    assert gaps == sorted(gaps)
    assert 13 < sum(gaps) / 3600 < 18
    [failed] = app.failed.list()
    assert (failed.attempts, failed.errors) == (10, [f"ValueError: {number}" for number in range(10)])
    assert "in handle" in failed.traceback


def test_a_backoff_list_repeats_its_last_value(app, task):
    script["task"] = [ValueError()] * 4
    task().dispatch(backoff=[100, timedelta(minutes=10)])
    gaps = []
    for _ in range(4):
        app.drain(advance=600)
        gaps += waits(app)
    assert gaps == [100, 600, 600, 600]


def test_tries_none_is_unlimited_and_the_errors_kept_are_bounded(app):
    script["task"] = [*(ValueError(number) for number in range(110)), Fail("enough")]
    Task().dispatch(tries=None, backoff=0)
    app.drain()
    [failed] = app.failed.list()
    assert (failed.attempts, len(failed.errors)) == (111, 100)
    assert (failed.errors[0], failed.errors[-1]) == ("ValueError: 0", "enough")


def test_retry_uses_a_try_and_release_does_not(app, task):
    script["task"] = [Release(after=500), Release(), Retry(after=900), lambda _: seen.update(n=current_job().attempt)]
    task().dispatch(tries=2)
    app.drain()
    assert waits(app) == [500]
    app.drain(advance=500)
    app.drain(advance=1)
    assert waits(app) == [900]
    app.drain(advance=900)
    assert (len(ran), seen["n"], rows(app), app.failed.list()) == (4, 2, [], [])


def test_fail_is_final_and_on_failure_hears_of_it_once(app, task):
    script["task"] = [ValueError(), error := Fail("no such account")]
    task().dispatch()
    app.drain()
    assert failures == []
    run_out(app)
    assert failures == [("task", error)]
    assert [(failed.error, failed.attempts) for failed in app.failed.list()] == [("no such account", 2)]


def test_max_exceptions_counts_only_the_unexpected(app):
    script["task"] = [Retry(), ValueError(), Retry(), Release(), KeyError()]
    Task().dispatch(max_exceptions=2)
    run_out(app)
    [failed] = app.failed.list()
    assert (len(ran), failed.attempts) == (5, 4)
    assert "max_exceptions" in failed.error


def test_retry_until_counts_from_the_due_time_and_lifts_the_limit_on_tries(app):
    script["task"] = [ValueError("down")] * 50
    Task().dispatch(delay=1000, retry_until=1450, backoff=100)
    app.drain(advance=900)
    run_out(app, 100)
    [failed] = app.failed.list()
    assert failed.attempts == len(ran) == 15
    assert failed.error == "retry_until has passed. The last error: ValueError: down"


def test_retry_until_keeps_given_tries_and_ends_endless_releases(app):
    script.update(tried=[ValueError()] * 9, released=[Release(after=9999)] * 9)
    Task("tried").dispatch(retry_until=9999, tries=2, backoff=0)
    Task("released").dispatch(retry_until=datetime.now(UTC) + timedelta(seconds=500))
    app.drain()
    assert (ran.count("tried"), waits(app)) == (2, [500])
    app.drain(advance=500)
    assert (ran.count("released"), app.failed.count()) == (1, 2)


def test_an_expired_job_is_skipped_and_erased(app):
    script["task"] = [Retry(after=9999)]
    Task(value="code-4711").dispatch(expires=300)
    Task("late", "code-4711").dispatch(expires=300, delay=9999)
    app.drain()
    app.drain(advance=300)
    assert (ran, failures) == (["task"], [])
    assert "code-4711" not in everything_stored(app)


def test_expiry_reaches_into_the_failed_list_and_a_retry_does_not_reset_it(app):
    script["task"] = [Fail("no")]
    id = Task(value="code-4711").dispatch(expires=300).id
    app.drain()
    assert "code-4711" in everything_stored(app)
    app.drain(advance=300)
    assert "code-4711" not in everything_stored(app)
    app.failed.retry(id)
    app.drain()
    assert (ran, rows(app), app.failed.list()) == (["task"], [], [])


def test_a_deleted_model_fails_the_job_or_skips_it(app, user, session, task):
    task("strict", user).dispatch()
    task("lenient", [user]).dispatch(delete_when_missing=True)
    session.delete(user)
    session.commit()
    app.drain()
    [failed] = app.failed.list()
    assert "User 1 has been deleted" in failed.error
    assert [(name, type(error)) for name, error in failures] == [("strict", MissingModel)]
    assert (ran, rows(app)) == ([], [])


def test_at_most_once_repeats_a_known_failure_but_no_unknown_outcome(app, task):
    script["task"] = [ValueError(), UnknownOutcome("no reply")]
    task().dispatch(at_most_once=True)
    run_out(app)
    [failed] = app.failed.list()
    assert (len(ran), rows(app, tables.keys)) == (2, [])
    assert "at_most_once" in failed.error


def test_at_most_once_does_not_repeat_a_timeout(app):
    script["task"] = [lambda _: asyncio.Event().wait()]
    AsyncTask().dispatch(at_most_once=True, timeout=1)
    run_out(app)
    assert "at_most_once" in app.failed.list()[0].error
    assert ran == ["task"]


def test_at_most_once_commits_its_mark_first_and_heeds_a_dead_workers(app, task):
    script["first"] = [lambda _: seen.update(marks=[row.name for row in rows(app, tables.keys)])]
    first = task("first").dispatch(at_most_once=True).id
    app.drain()
    assert seen["marks"] == [f"started:{first}"]

    id = task("cut off").dispatch(at_most_once=True).id
    app.store.transact(lambda connection: take(connection, Key(f"started:{id}", "dead", 1e9), app.clock.now()))
    app.drain()
    assert (ran, app.failed.count()) == (["first"], 1)
    app.failed.retry(id)
    app.drain()
    assert ran == ["first", "cut off"]


@pytest.mark.databases
def test_a_dead_workers_mark_fails_only_its_own_job_among_those_that_start_together(app):
    ids = [Task(str(number)).dispatch(at_most_once=True).id for number in range(20)]
    app.store.transact(lambda connection: take(connection, Key(f"started:{ids[3]}", "dead", 1e9), app.clock.now()))
    app.drain()
    assert sorted(map(int, ran)) == [number for number in range(20) if number != 3]
    assert ([job.id for job in app.failed.list()], rows(app, tables.keys)) == ([ids[3]], [])


def test_a_traceback_starts_at_the_jobs_caller_unless_the_library_is_at_fault(app, monkeypatch):
    def functions_in(id):
        return re.findall(r", in (\w+)", app.failed.get(id).traceback)

    script["task"] = [ValueError()]
    own = Task().dispatch(tries=1).id
    app.drain()
    assert functions_in(own) == ["in_thread", "handle"]

    monkeypatch.setattr(Attempt, "begin", None)
    ours = Task().dispatch(tries=1).id
    app.drain()
    assert {"run", "closing"} < set(functions_in(ours))


def test_a_jobs_session_is_committed_even_if_it_ran_no_statement(app):
    commits = []
    script["task"] = [lambda _: event.listen(current_job().session, "after_commit", commits.append)]
    Task().dispatch()
    app.drain()
    assert commits


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [SystemExit(3), asyncio.CancelledError(), StopIteration(), Unprintable(), ValueError("\0\ud800")],
    ids=lambda e: type(e).__name__,
)
def test_any_exception_fails_only_its_own_job(app, task, error):
    script["odd"] = [error]
    task("odd").dispatch(tries=1)
    task("next").dispatch()
    app.drain()
    assert (sorted(ran), app.failed.count(), rows(app)) == (["next", "odd"], 1, [])
