"""Restarting, reloading and pausing."""

from pathlib import Path

import pytest

from tests.support.workers import is_running, wait_until
from tests.worker.site import APP_MODULE, Step, TellsVersion, events, names, open_gate, queued, seen


def deploy(more):
    Path("next.tmp").write_text(APP_MODULE + more)
    Path("next.tmp").replace("shop_app.py")


@pytest.mark.databases
def test_a_restart_loads_new_code_everywhere_while_running_jobs_finish(workers, app):
    Step("long", "gate").dispatch()
    commands = [workers.start(), workers.start()]
    wait_until(lambda: len(app.queues.workers()) == 2)
    old = {worker.pid for worker in app.queues.workers()}
    seen("start", "long")
    deploy("VERSION = 2")
    app.queues.restart_workers()
    wait_until(lambda: len({worker.pid for worker in app.queues.workers()} - old) == 2)
    TellsVersion().dispatch()
    assert seen("version").name == 2
    open_gate()
    wait_until(lambda: not any(map(is_running, old)))
    assert len(events("start", "long")) == len(events("end", "long")) == 1
    assert [command.output.count("a restart was asked for") for command in commands] == [1, 1]


def test_a_restart_that_comes_while_the_old_code_is_being_imported_is_obeyed(workers, app):
    deploy("site.note('importing', '')\nsite.wait_until(lambda: not site.is_shut('gate'))")
    TellsVersion().dispatch()
    command = workers.start("--stop-when-empty")
    seen("importing")
    deploy("VERSION = 2")
    app.queues.restart_workers()
    open_gate()
    assert command.wait() == 0
    assert names("version") == [2]


def test_a_module_that_is_broken_at_the_start_ends_the_command_with_its_traceback(workers):
    deploy("1 / 0")
    command = workers.start("--processes", 3)
    assert command.wait() == 1
    assert command.output.count("ZeroDivisionError") == 1
    assert "shop_app.py" in command.output


def test_a_module_that_exits_or_sends_when_imported_is_named(workers):
    deploy("raise SystemExit(0)")
    assert (command := workers.start()).wait() == 1
    assert "SystemExit" in command.output
    deploy("site.Step().dispatch()")
    assert (command := workers.start()).wait() == 1
    assert '__name__ == "__main__"' in command.output


def test_a_module_that_is_broken_after_a_restart_is_tried_until_it_is_mended(workers, app):
    command = workers.start()
    wait_until(app.queues.workers)
    deploy("1 / 0")
    app.queues.restart_workers()
    command.wait_for("tried again")
    TellsVersion().dispatch(tries=1)
    deploy("VERSION = 'mended'")
    assert seen("version").name == "mended"


def test_reload_follows_the_code_and_survives_a_mistake_in_it(workers):
    deploy("def broken(")
    command = workers.start("--reload").wait_for("SyntaxError")
    deploy("VERSION = 'first'")
    TellsVersion().dispatch()
    first = seen("version")
    assert first.name == "first"
    reloads = command.output.count("reloading")
    deploy("VERSION = 'the second'")
    command.wait_for("reloading", times=reloads + 1)
    wait_until(lambda: not is_running(first.pid))
    TellsVersion().dispatch()
    assert seen("version", times=2).name == "the second"


@pytest.mark.databases
def test_a_paused_queue_keeps_its_jobs_until_it_is_resumed(workers, app):
    app.queues.pause("reports")
    Step("report").dispatch(queue="reports")
    Step("other").dispatch()
    workers.start("--concurrency", 1)
    seen("end", "other")
    assert names("start") == ["other"]
    app.queues.resume("reports")
    seen("end", "report")
    app.queues.pause("reports")
    Step("second report").dispatch(queue="reports", delay=1.5)
    Step("later").dispatch(delay=1.6)
    seen("end", "later")
    wait_until(lambda: queued(app) == 1)
    assert not events("start", "second report")
