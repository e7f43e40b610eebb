"""Run by test_django_tasks.py in a process of its own, on a real database."""

# ruff: noqa: E402

import asyncio
import pickle
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import django
import pytest

django.setup()

from chores.api import InvalidTask, exceptions, signals, tasks
from chores.tasks import calls, echo, fail_until, hang, renamed, tenant, unstorable
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings
from django.utils import timezone
from django.utils.safestring import mark_safe
from sqlalchemy import func, update
from tasks_settings import BACKEND, enter, org

from notify import PayloadError, errors, job
from notify.context import current_app
from notify.integrations.django import TaskBackend
from notify.store import tables

call_command("migrate", verbosity=0)
app, DAY = current_app(), 86400
SIGNALS = signals.task_enqueued, signals.task_started, signals.task_finished
Missing = exceptions.TaskResultDoesNotExist


@job
def plain_job():
    calls.append(("job",))


@pytest.fixture(autouse=True)
def _empty():
    app.queues.clear("default")
    app.failed.flush()
    calls.clear()


@pytest.fixture
def heard():
    heard = []

    def hear(signal, sender, task_result, **_):
        [name] = (name for name, value in vars(signals).items() if value is signal)
        heard.append((name, sender, task_result.status, sys.exc_info()[0]))

    for signal in SIGNALS:
        signal.connect(hear)
    yield heard
    for signal in SIGNALS:
        signal.disconnect(hear)


def fresh(result):
    result.refresh()
    return result


def ran(result, advance=0):
    app.drain(advance=advance)
    return fresh(result)


def test_a_result_goes_from_ready_to_successful(heard):
    like_a_model = {"$": "model", "model": "auth:User"}
    result = echo.using(queue_name="high", priority=7).enqueue(mark_safe("é\0"), (1, 2**70), key=like_a_model)
    assert (result.status, fresh(result).status, result.attempts, result.started_at) == ("READY", "READY", 0, None)
    app.drain()
    stored = tasks.default_task_backend.get_result(result.id)
    assert stored.return_value == [["é\0", [1, 2**70]], {"key": like_a_model}] == [stored.args, stored.kwargs]
    assert (stored.status, stored.attempts, stored.errors, stored.task) == ("SUCCESSFUL", 1, [], result.task)
    assert result.enqueued_at == stored.enqueued_at <= stored.started_at <= stored.finished_at
    assert heard == [
        ("task_enqueued", TaskBackend, "READY", None),
        ("task_started", TaskBackend, "RUNNING", None),
        ("task_finished", TaskBackend, "SUCCESSFUL", None),
    ]
    with pytest.raises(exceptions.TaskResultMismatch):
        hang.get_result(result.id)


def test_a_task_is_tried_once_and_can_be_retried_by_hand(heard):
    result = ran(fail_until.enqueue(2))
    [error], [failed] = result.errors, app.failed.list(name="fail_until")
    assert (result.status, error.exception_class, failed.id, failed.name) == (
        "FAILED",
        KeyError,
        result.id,
        "fail_until",
    )
    assert 'raise KeyError(f"attempt' in error.traceback
    assert heard[-1] == ("task_finished", TaskBackend, "FAILED", KeyError)
    app.failed.retry(result.id)
    assert (fresh(result).status, result.finished_at) == ("READY", None)
    assert ran(result).return_value == ["RUNNING", "RUNNING", 2, 1]
    assert (len(set(result.worker_ids)), result.errors) == (2, [error])


def test_between_its_tries_a_task_is_ready(heard):
    result = ran(fail_until.using(tries=3, backoff=60).enqueue(3))
    assert (result.status, result.attempts, len(result.errors), result.finished_at) == ("READY", 1, 1, None)
    first = result.started_at
    assert ran(ran(result, 60), 60).return_value == ["RUNNING", "RUNNING", 3, 2]
    assert first == result.started_at <= result.last_attempted_at - timedelta(seconds=120)
    assert [name for name, *_ in heard] == ["task_enqueued", *["task_started"] * 3, "task_finished"]


def test_each_of_many_tasks_is_stored_as_running_and_logged_in_its_own_tenant(caplog):
    def note_tenant(record):
        record.tenant = org.get()
        return True

    caplog.set_level("INFO", tasks.__name__)
    caplog.handler.addFilter(note_tenant)
    queued = []
    for name in ["north", "south"] * 20:
        with enter(name):
            queued.append((fail_until.enqueue(1), name))
    app.drain()
    caplog.handler.removeFilter(note_tenant)
    ended = [(each.args[0], each.tenant) for each in caplog.records if "SUCCESSFUL" in each.getMessage()]
    assert sorted(ended) == sorted((result.id, name) for result, name in queued)
    for result, name in queued:
        with enter(name):
            assert fresh(result).return_value == ["RUNNING", "RUNNING", 1, 0]


def test_a_repeat_that_at_most_once_forbids_is_no_attempt(heard):
    result = echo.using(at_most_once=True).enqueue()
    [partition], runner = app.queue.heads(), app.runner()
    [attempt] = map(runner.open, app.queue.claim(partition, 1, app.clock.now(), "gone-1", 60))
    attempt.mark_start()
    app.store.transact(lambda c: c.execute(update(tables.jobs).values(leased_until=1)))
    app.queue.reclaim([result.id])
    assert (ran(result).status, result.attempts, calls) == ("FAILED", 0, [])
    assert [name for name, *_ in heard] == ["task_enqueued", "task_finished"]


def test_a_timeout_fails_it():
    assert [error.exception_class for error in ran(hang.enqueue()).errors] == [errors.AttemptTimeout]


@pytest.mark.parametrize("kind", ["set", "nan", "large"])
def test_a_value_that_cannot_be_stored_fails_it_with_no_repeat(kind):
    result = ran(unstorable.enqueue(kind))
    assert (result.status, calls) == ("FAILED", [kind])
    assert "unstorable returned" in result.errors[0].traceback


def test_a_receiver_that_raises_does_not_fail_it():
    def broken(**_):
        raise ZeroDivisionError

    signals.task_started.connect(broken)
    try:
        assert ran(echo.enqueue()).status == "SUCCESSFUL"
    finally:
        signals.task_started.disconnect(broken)


def test_higher_priorities_start_first_and_a_job_has_zero(monkeypatch):
    for priority in (-100, -1, 0, 100, 1, 37, -2, 37):
        echo.using(priority=priority, queue_name="high" if priority < 0 else "default").enqueue(priority)
    plain_job.dispatch()
    monkeypatch.setattr("notify.app._JOBS_CONCURRENCY", 1)
    app.drain()
    assert [each for (each,) in calls] == [100, 37, 37, 1, 0, "job", -1, -2, -100]


@pytest.mark.parametrize("use_tz", [True, False])
def test_run_after(use_tz):
    with override_settings(USE_TZ=use_tz):
        zone = timezone.get_default_timezone() if use_tz else None
        at = datetime.fromtimestamp(int(app.clock.now()) + 600, zone)
        result = ran(echo.using(run_after=at).enqueue(), 500)
        assert (result.status, echo.get_result(result.id).task.run_after) == ("READY", at)
        assert ran(result, 100).started_at >= at


@pytest.mark.parametrize("alias", ["default", "other"])
def test_it_follows_the_transaction(alias):
    with suppress(ZeroDivisionError), transaction.atomic(alias):
        dropped = fresh(echo.enqueue("dropped"))
        raise ZeroDivisionError
    with transaction.atomic(alias):
        kept = fresh(echo.enqueue("kept"))
    assert (ran(kept).status, calls) == ("SUCCESSFUL", [("kept",)])
    with pytest.raises(Missing):
        dropped.refresh()


def test_a_cancelled_or_cleared_task_has_failed():
    later = echo.using(run_after=timezone.now() + timedelta(days=9999))
    due, delayed = echo.using(tags=["a"]).enqueue(), later.using(tags=["a"]).enqueue()
    other = later.using(tags=["b"]).enqueue()
    app.cancel(tag="a")
    assert [fresh(each).status for each in (due, delayed, other)] == ["FAILED", "FAILED", "READY"]
    app.drain()
    app.queues.clear("default")
    for result, reason in ((due, "cancelled"), (other, "cleared")):
        [error] = fresh(result).errors
        assert (result.status, result.attempts, error.exception_class) == ("FAILED", 0, errors.Fail)
        assert reason in error.traceback
    assert calls == []


def test_a_result_belongs_to_its_tenant_and_is_erased_with_it():
    async def enqueue():
        return await tenant.aenqueue()

    with enter("acme"):
        result = ran(asyncio.run(enqueue()))
        assert asyncio.run(tenant.aget_result(result.id)).return_value == "acme"
        waiting = echo.enqueue()
    with pytest.raises(Missing):
        result.refresh()
    with enter("globex"), pytest.raises(Missing):
        result.refresh()
    app.forget_tenant("acme")
    for each in (result, waiting):
        with enter("acme"), pytest.raises(Missing):
            ran(each)
    assert calls == []


@pytest.mark.parametrize("name", ["chores.tasks:plain", "os:getcwd", "this:s", "chores.tasks:echo.func"])
def test_a_payload_names_only_tasks(name):
    id = echo.enqueue().id
    forged = func.replace(tables.jobs.c.envelope, "chores.tasks:echo", name)
    app.store.transact(lambda c: c.execute(update(tables.jobs).values(envelope=forged)))
    app.drain()
    [error] = echo.get_result(id).errors
    assert error.exception_class in (PayloadError, errors.UnknownClass)
    assert (calls, "this" in sys.modules) == ([], False)


def test_mistakes_are_refused_at_the_call():
    for options in ({"tries": 0}, {"timeout": "soon"}, {"priority": 101}, {"queue_name": "other"}):
        with pytest.raises(InvalidTask):
            echo.using(**options)
    with pytest.raises(InvalidTask, match="could not find this task"):
        renamed.enqueue()
    for argument, error in (({1}, TypeError), (float("inf"), ValueError), ("x" * 2**20, PayloadError)):
        with pytest.raises(error):
            echo.enqueue(argument)
    for id in ("", "unknown", "\0", "\ud800", "x" * 999, None):
        with pytest.raises(Missing):
            echo.get_result(id)
    assert app.drain() == 0


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"OPTIONS": {"trys": 3}}, "tries"),
        ({"OPTIONS": {"connection": "rabbit"}}, "no connection 'rabbit'"),
        ({"QUEUES": ["a:b"]}, "QUEUES='a:b'"),
    ],
)
def test_the_checks(setting, words):
    assert tasks.default_task_backend.check() == []
    [error] = TaskBackend("default", setting).check()
    assert words in error.msg


def test_the_backends_options_are_defaults(heard):
    with override_settings(TASKS={"default": {"BACKEND": BACKEND, "OPTIONS": {"tries": 2, "connection": "sync"}}}):
        assert fresh(echo.enqueue()).status == "SUCCESSFUL"
        assert [name for name, *_ in heard] == ["task_enqueued", "task_started", "task_finished"]
        twice, once = fail_until.enqueue(9), fail_until.using(tries=1).enqueue(9)
    assert (fresh(twice).status, fresh(once).status) == ("READY", "FAILED")


def test_a_task_of_another_backend_runs_after_its_alias_has_gone():
    with override_settings(TASKS={alias: {"BACKEND": BACKEND, "QUEUES": []} for alias in ("default", "old")}):
        id = tasks.base.Task(func=echo.func, backend="old", queue_name="gone").enqueue().id
    app.drain()
    assert (echo.get_result(id).status, echo.get_result(id).backend) == ("SUCCESSFUL", "old")


@pytest.mark.skipif(django.VERSION < (6, 1), reason="earlier tasks cannot be pickled")
def test_a_result_can_be_cached():
    result = ran(echo.using(tries=2).enqueue(1))
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_result_is_running_only_while_its_lease_lasts():
    result = echo.enqueue()
    [partition] = app.queue.heads()
    runner = app.runner()
    [attempt] = map(runner.open, app.queue.claim(partition, 1, app.clock.now(), "gone-1", 60))
    runner.prepare([attempt])
    assert fresh(result).status == "READY"
    attempt.handler.note_start(attempt)
    assert (fresh(result).status, result.worker_ids) == ("RUNNING", ["gone"])
    app.store.transact(lambda c: c.execute(update(tables.jobs).values(leased_until=1)))
    assert fresh(result).status == "READY"
    app.queue.reclaim([result.id])
    assert ran(result).attempts == 2
    attempt.handler.note_start(attempt)  # the first worker was only frozen
    assert (fresh(result).status, result.attempts) == ("SUCCESSFUL", 2)


def test_a_task_that_keeps_crashing_has_failed():
    result = echo.enqueue()
    app.store.transact(lambda c: c.execute(update(tables.jobs).values(line="default:_alone:0", crashes=3)))
    assert (ran(result).status, [error.exception_class for error in result.errors]) == (
        "FAILED",
        [errors.WorkerCrashed],
    )


def test_results_are_pruned_unless_their_job_can_still_run():
    done, failed = echo.enqueue(), fail_until.enqueue(9)
    delayed = echo.using(run_after=timezone.now() + timedelta(days=9999)).enqueue()
    app.drain()
    assert ran(done, (app.settings.keep_days - 1) * DAY).status == "SUCCESSFUL"
    with pytest.raises(Missing):
        ran(done, 2 * DAY)
    assert (fresh(failed).status, fresh(delayed).status) == ("FAILED", "READY")
    app.failed.forget(failed.id)
    with pytest.raises(Missing):
        ran(failed)
