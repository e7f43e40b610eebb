"""Leases under strain: a frozen worker, a locked store, and jobs that are long, endless or deadly."""

import signal
import time

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from benchmarks.chaos import shop
from notify.store import tables
from notify.store.engines import LOCK_WAIT

_NEIGHBOURS = 3
_FREEZE_TRIES = 50


def freeze(stage):
    """A worker and its supervisor get SIGSTOP, and SIGCONT once another has done their jobs."""
    size, outcomes = stage.size, (tables.jobs, tables.deliveries, tables.inbox, tables.failed_jobs)

    def state():
        return {(table.name, *row) for table in outcomes for row in stage.rows(select(table))}

    with stage.open(lease=size.lease):
        [frozen] = stage.start_workers(1)
        [pid] = frozen.children
        for _ in range(_FREEZE_TRIES):
            stage.smtp.answer(stage.random.randrange(100, 200))
            stage.notify(ids := stage.add_users(400))
            stage.wait(lambda: stage.smtp.unanswered()[pid] == size.concurrency, "every slot to be in mid-send")
            frozen.signal_all(signal.SIGSTOP)
            if (unstarted := stage.claimed_by(pid)["mail"] - size.concurrency) > 0 and _can_write(stage):
                break
            frozen.signal_all(signal.SIGCONT)
        else:
            raise AssertionError("The worker was never caught with claimed mails that waited for a slot.")
        stage.smtp.answer()
        successor = stage.start_worker()
        stage.wait_until_empty()
        successor.terminate().wait()
        before, mails = state(), stage.smtp.total
        frozen.signal_all(signal.SIGCONT)
        frozen.wait_for("its outcome is dropped", times=size.concurrency)
        time.sleep(1)
        stage.exactly("exit code after resuming and SIGTERM", frozen.terminate().wait(), 0)
        stage.at_least("claimed mails that waited for a slot", unstarted, 1)
        stage.exactly("mails sent after resuming", stage.smtp.total - mails, 0)
        stage.exactly("rows changed after resuming", len(state() ^ before), 0)
        stage.audit(range(ids.stop), most_repeats=size.concurrency)


def _can_write(stage):
    """A process frozen with SQLite's write lock stops all others, which is the next scenario."""
    if stage.postgres:
        return True
    with stage.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout=0")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except OperationalError:
            return False
        finally:
            connection.invalidate()
    return True


def write_lock(stage):
    """A caller holds SQLite's write lock, or locks PostgreSQL's queue table, for over two leases."""
    size = stage.size
    seconds = 2 * size.lease + 2
    with stage.open(lease=size.lease):
        stage.start_workers(size.workers)
        shop.Sleeps("long", seconds + 2 * size.lease).dispatch()
        stage.smtp.answer(size.backlog // 10)
        stage.notify(ids := stage.add_users(size.backlog // 2))
        stage.wait(lambda: stage.smtp.unanswered() and stage.journal(), "sends and a job to be running")
        with stage.engine.connect() as caller:
            caller.exec_driver_sql("LOCK notify_jobs IN EXCLUSIVE MODE" if stage.postgres else "BEGIN IMMEDIATE")
            stage.at_least("sends in flight when it was locked", stage.smtp.unanswered().total(), 1)
            stage.smtp.answer()
            time.sleep(seconds)
        stage.note("seconds locked", f"{seconds} (lease {size.lease}, a write waits {LOCK_WAIT})")
        stage.audit(ids)
        stage.exactly("runs of a job that spanned it", stage.journal()["start long"], 1)


def long_job(stage):
    """A job runs for three leases, with another worker looking on."""
    with stage.open(lease=stage.size.lease):
        stage.start_workers(2)
        shop.Sleeps("long", 3 * stage.size.lease).dispatch()
        stage.wait_until_empty()
        stage.exactly("starts", stage.journal()["start long"], 1)
        stage.exactly("ends", stage.journal()["end long"], 1)


def endless_job(stage):
    """A sync job never returns."""
    with stage.open():
        shop.Sleeps("endless", 1e6).dispatch(timeout=1, tries=2, backoff=0)
        _run_with_neighbours(stage, "Sleeps")
        stage.exactly("its attempts", stage.journal()["start endless"], 2)
        stage.exactly("starts of neighbours", stage.journal()["start neighbour"], _NEIGHBOURS)


def deadly_job(stage):
    """A job kills its process."""
    with stage.open(lease=stage.size.lease):
        shop.KillsItsProcess().dispatch()
        _run_with_neighbours(stage, "KillsItsProcess")
        stage.exactly("crashes, two in company and three alone", stage.journal()["start poison"], 5)


def _run_with_neighbours(stage, culprit):
    for _ in range(_NEIGHBOURS):
        shop.Sleeps("neighbour", 2).dispatch(tries=1)
    stage.start_worker()
    stage.wait_until_empty()
    stage.exactly("the failed list", ", ".join(failure.name for failure in stage.app.failed.list()), culprit)
    stage.exactly("neighbours that finished on their one try", stage.journal()["end neighbour"], _NEIGHBOURS)
