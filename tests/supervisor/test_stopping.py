"""SIGTERM and Ctrl-C."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.workers import is_running, wait_until
from tests.worker.site import (
    APP_MODULE,
    AsyncStep,
    Forks,
    HoldsTheGil,
    RunsProgram,
    Step,
    events,
    names,
    open_gate,
    queued,
    seen,
)


def stop_like_systemd(command):
    command.signal_all(signal.SIGTERM)
    command.wait_for("Stopping").terminate()


@pytest.mark.parametrize("stop", [lambda c: c.terminate(), lambda c: c.press_ctrl_c(), stop_like_systemd])
def test_what_runs_is_finished_and_nothing_more_is_started(workers, app, stop):
    for job in (Step("sync", "gate"), AsyncStep("async", "gate"), RunsProgram("program", "gate"), Step("waiting")):
        job.dispatch()
    command = workers.start("--concurrency", 3, lease=8)
    seen("start", times=3)
    seen("program")
    wait_until(app.queues.workers)
    stop(command)
    wait_until(lambda: not app.queues.workers())
    open_gate()
    assert command.wait() == 0
    assert sorted(names("start")) == sorted(names("end")) == ["async", "program", "sync"]
    assert queued(app) == 1
    assert "Traceback" not in command.output


@pytest.mark.databases
def test_when_the_grace_runs_out_jobs_are_handed_back_and_use_no_try(workers, app):
    Step("sync", "gate").dispatch(tries=1)
    AsyncStep("async", "gate").dispatch(tries=1)
    command = workers.start("--grace", 0.2)
    pid = seen("start", times=2).pid
    assert command.terminate().wait() == 0
    assert not is_running(pid)
    assert names("cancelled") == ["async"]
    [status] = app.queues.status()
    assert (status.waiting, status.running, status.workers) == (2, 0, 0)
    open_gate()
    assert app.drain() == 2
    assert [event.attempt for event in events("start")] == [1, 1, 1, 1]


def test_a_second_ctrl_c_ends_the_grace(workers, app):
    Step("sync", "gate").dispatch()
    command = workers.start("--grace", 1000)
    seen("start")
    assert command.press_ctrl_c().wait_for("Ctrl-C again").press_ctrl_c().wait() == 0
    assert app.queues.status()[0].waiting == 1


def test_an_at_most_once_job_that_is_cut_off_fails(workers, app):
    Step("sync", "gate").dispatch(at_most_once=True)
    command = workers.start("--grace", 0)
    seen("start")
    assert command.terminate().wait() == 0
    [failure] = app.failed.list()
    assert "at_most_once" in failure.error
    assert not queued(app)


def test_leases_are_renewed_while_it_shuts_down(workers, app):
    Step("long", "gate").dispatch()
    stopping = workers.start(lease=3)
    seen("start")
    stopping.terminate().wait_for("Stopping")
    workers.start(lease=3).wait_for("Working")
    Step("two leases later").dispatch(delay=6)
    seen("end", "two leases later")
    open_gate()
    assert stopping.wait() == 0
    assert len(events("start", "long")) == 1
    wait_until(lambda: not queued(app))


def test_it_stops_at_once_while_the_app_is_still_being_imported(workers):
    Path("shop_app.py").write_text(APP_MODULE + "site.note('importing', '')\nimport time; time.sleep(1000)")
    command = workers.start("--grace", 1000)
    seen("importing")
    assert command.press_ctrl_c().wait() == 0
    assert len(command.lines) == 1


def test_ctrl_c_just_as_a_child_starts_prints_no_traceback(workers):
    command = workers.start()
    wait_until(lambda: command.children)
    assert command.press_ctrl_c().wait() == 0
    assert "Traceback" not in command.output


def test_no_child_outlives_a_killed_supervisor_not_even_one_that_holds_the_gil(workers, app):
    command = workers.start("--processes", 2)
    wait_until(lambda: len(app.queues.workers()) == 2)
    HoldsTheGil().dispatch()
    seen("start")
    children = command.children
    assert len(children) == 2
    os.kill(command.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, children)))


def test_a_process_that_a_job_forks_can_be_terminated(workers):
    Forks().dispatch(tries=1)
    workers.run()
    assert names("forked") == [-signal.SIGTERM]


def test_a_child_that_is_told_to_stop_is_replaced(workers):
    Step("first").dispatch()
    command = workers.start()
    os.kill(pid := seen("end", "first").pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid))
    Step("second").dispatch()
    seen("end", "second")
    assert "died" not in command.output
