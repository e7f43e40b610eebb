"""Quick jobs that share a slot, and jobs that were claimed ahead of theirs, keep every promise."""

import asyncio
import logging
import threading
import time
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from sqlalchemy import event

from notify import Fail, Job, Retry, Tenancy, batch, current_job, job
from notify.worker.lane import Throughput
from notify.worker.slots import Slots
from tests.support.shop import Invoice, User
from tests.support.workers import wait_until
from tests.worker.site import AsyncStep, BlocksTheLoop, Crashes, Step, events, names, open_gate, queued, seen

ran = []
leak = ContextVar("leak", default=None)
ALWAYS_QUICK = "from notify.worker.lane import Throughput\nThroughput.ahead = lambda self: 500\n"


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    """However busy this machine is, lanes take their jobs for quick ones. Lists the batches of this process."""
    started, start = [], Slots._new_batch
    monkeypatch.setattr(Throughput, "ahead", lambda self: 500)
    monkeypatch.setattr(Slots, "_new_batch", lambda self, *args: started.append(args) or start(self, *args))
    ran.clear()
    return started


@pytest.fixture
def workers(workers, tmp_path):
    with (tmp_path / "shop_app.py").open("a") as module:
        module.write(ALWAYS_QUICK)
    return workers


@dataclass
class Quick(Job, backoff=0):
    number: int

    def handle(self):
        ran.append((self.number, current_job().attempt, leak.get()))
        leak.set(self.number)
        if self.number == 7 and current_job().attempt == 1:
            raise Retry("again")
        if self.number == 8:
            raise Fail("never")
        if self.number == 9 and current_job().attempt == 1:
            raise SystemExit
        if self.number in (10, 11):
            current_job().session.add(User(name=f"from {self.number}"))
        if self.number == 11:
            raise Fail("rolled back")

    def on_failure(self, error):
        ran.append((self.number, "on_failure", None))


class AsyncQuick(Quick):
    async def handle(self):
        await asyncio.sleep(0)
        super().handle()


@pytest.mark.parametrize("cls", [Quick, AsyncQuick])
def test_each_has_its_own_outcome_context_and_session(app, session, batches, cls):
    for number in range(60):
        cls(number).dispatch()
    assert app.drain() == 62
    assert batches
    again = [(7, 2), (9, 2), (8, "on_failure"), (11, "on_failure")]
    assert sorted(ran, key=str) == sorted([(*run, None) for run in (*((n, 1) for n in range(60)), *again)], key=str)
    assert [user.name for user in session.query(User)] == ["from 10"]
    assert sorted(failure.error for failure in app.failed.list()) == ["never", "rolled back"]


@job
async def bind(number):
    leak.set(number)


@job
def look(number):
    ran.append(leak.get())


def test_an_async_job_commits_inside_a_tenant_that_is_bound_to_a_thread(make_app, session, batches):
    local, committed_in = threading.local(), []

    @contextmanager
    def enter(tenant):
        before, local.tenant = getattr(local, "tenant", None), tenant
        yield
        local.tenant = before

    def note(*_):
        committed_in.append(getattr(local, "tenant", None))

    app = make_app(tenancy=Tenancy(enter=enter))
    for _ in range(60):
        AsyncQuick(10).dispatch(tenant="acme")
    event.listen(User, "before_insert", note)
    try:
        app.drain()
    finally:
        event.remove(User, "before_insert", note)
    assert batches
    assert committed_in == ["acme"] * 60


def test_what_an_async_job_binds_reaches_no_job_that_starts_later(app, batches, monkeypatch):
    monkeypatch.setattr(Throughput, "ahead", lambda self: 40)
    for number in range(150):
        (bind if number < 60 else look).dispatch(number)
    app.drain()
    assert (ran, bool(batches)) == ([None] * 90, True)


@dataclass
class Doomed(Job):
    number: int

    def handle(self):
        current_job().progress["loop"] = current_job().progress
        raise Fail("never")

    def on_failure(self, error):
        ran.append("enter")
        time.sleep(0.005)
        ran.append("leave")


def test_hooks_keep_to_the_slots_even_with_unstorable_progress_and_a_broken_log(app, batches, one_slot, monkeypatch):
    monkeypatch.setattr(logging.getLogger("notify.jobs"), "filters", [lambda record: 1 / 0])
    for number in range(12):
        Doomed(number).dispatch()
    assert (app.drain(), len(app.failed.list()), bool(batches)) == (12, 12, True)
    assert ran == ["enter", "leave"] * 12


@job
def meet(number):
    barrier.wait(30)


barrier = threading.Barrier(10)


def test_jobs_that_turn_out_slow_still_get_all_the_slots(app, batches):
    for number in range(40):
        meet.job(number).dispatch(tries=1)
    assert (app.drain(), app.failed.list()) == (40, [])
    assert batches


@pytest.mark.parametrize("culprit", [Step, AsyncStep, BlocksTheLoop])
def test_one_that_hangs_times_out_and_those_around_it_run_once(workers, app, culprit):
    ordinary = Step if culprit is Step else AsyncStep
    for number in range(20):
        ordinary(number).dispatch(tries=1)
        if number == 2:
            culprit("stuck", "never").dispatch(timeout=1, tries=1)
    workers.run("--concurrency", "1")
    assert seen("on_failure", "stuck").error == "AttemptTimeout"
    assert sorted(names("end")) == list(range(20))
    assert len(events("start")) == 21


def test_a_stop_finishes_the_running_one_and_hands_back_the_rest(workers, app):
    for number in range(20):
        Step(number, "gate" if number == 5 else None).dispatch(tries=1)
    command = workers.start("--concurrency", "1")
    seen("start", 5)
    command.terminate().wait_for("Stopping")
    wait_until(lambda: app.queues.status()[0].waiting == 14)
    open_gate()
    assert (command.wait(), names("end")) == (0, list(range(6)))
    workers.run("--concurrency", "1")
    assert (names("start"), queued(app)) == (list(range(20)), 0)


def test_one_that_kills_its_process_fails_alone(workers, app):
    for number in range(6):
        (Crashes if number == 3 else Step)(number).dispatch(tries=1)
    workers.run("--concurrency", "1")
    assert [failure.name for failure in app.failed.list()] == ["Crashes"]
    assert set(names("end")) == {0, 1, 2, 4, 5}


@job
def count_up(invoice):
    invoice.total = str(int(invoice.total) + 1)


@job
def maybe_cancel(number):
    ran.append(number)
    if len(ran) == 6:  # a batch's jobs run in no fixed order
        current_job().batch.cancel()


@pytest.fixture
def one_slot(monkeypatch):
    monkeypatch.setattr("notify.app._JOBS_CONCURRENCY", 1)


def test_a_job_that_waited_for_its_slot_sees_what_the_one_before_it_wrote(app, save, session, one_slot):
    invoice = save(Invoice(total="0"))
    for _ in range(30):
        count_up.dispatch(invoice)
    app.drain()
    session.expire_all()
    assert invoice.total == "30"


def test_a_job_that_waited_for_its_slot_does_not_start_once_its_batch_is_cancelled(app, one_slot):
    watched = batch([maybe_cancel.job(number) for number in range(30)]).dispatch()
    app.drain()
    assert (len(ran), watched.cancelled_jobs) == (6, 24)


@job(tries=1)
def maybe_fail(number):
    ran.append(number)
    if number == 5:
        raise Fail("no")


def test_a_job_that_shares_a_slot_with_a_failure_of_its_batch_does_not_start(app, one_slot, batches):
    watched = batch([maybe_fail.job(number) for number in range(30)]).dispatch()
    app.drain()
    assert batches
    assert (ran, watched.failed, watched.cancelled_jobs) == ([0, 1, 2, 3, 4, 5], 1, 24)


@job
def note_start():
    ran.append(time.monotonic())
    time.sleep(0.001)


def test_no_job_starts_once_a_cancel_from_elsewhere_has_returned(app, one_slot):
    watched = batch([note_start.job() for _ in range(1500)]).dispatch()
    draining = threading.Thread(target=app.drain)
    draining.start()
    wait_until(lambda: len(ran) > 20)
    watched.cancel()
    started = len(ran)
    draining.join()
    assert len(ran) - started <= 1  # one may have been between its start and its first line
    assert watched.cancelled_jobs == 1500 - len(ran) > 0
