"""`drain()` and the `sync` connection."""

import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest

from notify import Job, chain, current_locale, send_to_many, use_locale
from notify.worker.lane import Lane
from tests.support.shop import Customer, Note
from tests.support.workers import environment, wait_until
from tests.worker.site import AsyncStep, Raises, Step, events, names, note, open_gate, queued, seen


class TellsLocale(Job):
    def handle(self):
        note("locale", current_locale())


@pytest.mark.databases
def test_drain_runs_what_is_due_and_what_follows_from_it(app):
    chain([Step(1), AsyncStep(2), Step(3)]).dispatch()
    Step("later").dispatch(delay=600)
    Step("elsewhere").dispatch(queue="low")
    assert app.drain(queues=["default"]) == 3
    assert app.drain() == 1
    assert app.drain(advance=600) == 1
    assert names("end") == [1, 2, 3, "elsewhere", "later"]


def test_drain_goes_on_when_a_lane_claims_the_last_jobs_during_a_look_that_began_idle(app, monkeypatch):
    heads, claim, looking = app.queue.heads, app.queue.claim_from, threading.Event()

    def advance_during_a_look(lane):
        looking.clear()
        waited = asyncio.get_running_loop().run_in_executor(None, looking.wait, 0.5)
        waited.add_done_callback(lambda _: lane._advance())

    def heads_after_the_claim(**options):
        looking.set()
        time.sleep(0.1)
        return heads(**options)

    def slow_claim(*arguments):
        claimed = claim(*arguments)
        time.sleep(0.25)
        return claimed

    monkeypatch.setattr(app.queue, "claim_from", slow_claim)
    monkeypatch.setattr("notify.worker.worker._POLL", 1)
    monkeypatch.setattr(Lane, "_advance_soon", advance_during_a_look)
    monkeypatch.setattr(Lane, "_room", lambda lane: int(lane.is_idle))
    monkeypatch.setattr(app.queue, "heads", heads_after_the_claim)
    for number in range(2):
        Step(str(number)).dispatch()
    assert app.drain() == 2


def test_drain_leaves_a_paused_queue_and_a_rate_limited_backlog(make_app, push):
    app = make_app(rate_limits={"push": "2/min"})
    app.queues.pause("low")
    Step().dispatch(queue="low")
    send_to_many([Customer(id) for id in range(5)], Note())
    assert [app.drain(), app.drain(), app.drain(advance=61), app.drain(advance=61)] == [2, 0, 2, 1]
    assert (len(push.sent), queued(app)) == (5, 1)


def test_jobs_do_not_see_the_context_of_the_caller(app):
    with use_locale("ru"):
        TellsLocale().dispatch(connection="sync")
        TellsLocale().dispatch()
        app.drain()
    assert names("locale") == [None, None]


def test_a_stuck_job_fails_once_in_drain_and_its_late_return_changes_nothing(app, caplog):
    Step("stuck", "gate").dispatch(timeout=0.3)
    Step("next").dispatch()
    assert app.drain() == 2
    [failure] = app.failed.list()
    assert "cannot be stopped outside `notify work`" in failure.error
    assert names("on_failure") == ["stuck"]
    open_gate()
    seen("end", "stuck")
    assert app.drain(advance=86400) == 0
    assert app.failed.list() == [failure]
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_stuck_send_fails_once_in_drain(app, push):
    gate = threading.Event()
    push.script = [lambda _: gate.wait(60)]
    Customer().notify(Note(), timeout=0.5)
    app.drain()
    gate.set()
    assert [row.state for row in app.deliveries()] == ["failed"]
    assert (len(app.failed.list()), queued(app)) == (1, 0)


@pytest.mark.databases
def test_the_sync_connection_runs_its_own_jobs_and_leaves_a_retry_to_workers(app):
    Step("queued").dispatch()
    chain([Step(1), AsyncStep(2)]).dispatch(connection="sync")
    Raises("raises").dispatch(connection="sync")
    assert names("start") == [1, 2, "raises"]
    assert queued(app) == 2


def test_no_thread_is_left_for_each_drain(app):
    before = set(threading.enumerate())
    for _ in range(5):
        Step().dispatch()
        app.drain()
    wait_until(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "notify-heartbeat"])


def test_a_cancelled_adrain_hands_its_jobs_back(app):
    async def main():
        draining = asyncio.create_task(app.adrain())
        await asyncio.to_thread(seen, "start")
        draining.cancel()
        with pytest.raises(asyncio.CancelledError):
            await draining

    AsyncStep("slow", "gate").dispatch(tries=1)
    asyncio.run(main())
    assert app.queues.status()[0].waiting == 1


def test_ctrl_c_in_drain_fails_nothing_and_hands_back_what_can_be_stopped(workers, app):
    AsyncStep("async", "never").dispatch(tries=1)
    Step("quick", "gate").dispatch(tries=1)
    Step("thread", "never").dispatch(tries=1)
    script = "import shop_app; from notify.context import current_app; current_app().drain()"
    settings = environment(**workers.settings)
    with subprocess.Popen([sys.executable, "-c", script], env=settings, stderr=subprocess.PIPE, text=True) as process:
        try:
            seen("start", times=3)
            process.send_signal(signal.SIGINT)
            open_gate()
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert errors.splitlines()[-1] == "KeyboardInterrupt", errors
    assert (names("end"), names("cancelled"), events("on_failure")) == (["quick"], ["async"], [])
    [status] = app.queues.status()
    assert (status.waiting, status.running, app.failed.list()) == (1, 1, [])  # the thread's lease has yet to end
