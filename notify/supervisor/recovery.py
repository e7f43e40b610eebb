"""Settles the jobs of a child that is dead, without waiting for their leases to end."""

import asyncio
import logging
import time

from notify._util.threads import LoopThread
from notify.errors import StoreError
from notify.jobs.execution.attempt import Interrupted
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.queues.base import QueuedJob
from notify.supervisor.messages import Orders
from notify.worker.options import WorkerOptions
from notify.worker.worker import Watcher, Worker

log = logging.getLogger("notify")
_PATIENCE = 30.0


def bury(runner: Runner, loop: LoopThread, orders: Orders) -> None:
    give_up_at = time.monotonic() + _PATIENCE
    while True:
        try:
            return loop.submit(_settle_all(runner, orders)).result()
        except StoreError as error:
            if time.monotonic() > give_up_at:
                log.warning("A dead worker's jobs will be taken back when their leases end: %s", error)
                return None
            time.sleep(0.5)


async def _settle_all(runner: Runner, orders: Orders) -> None:
    app = runner.app
    worker = Worker(runner, app.queue, WorkerOptions(), Watcher(), id=orders.worker_id)
    for job in await app.threads.run(app.queue.database.held_by, orders.worker_id):
        worker.execution.conclude(_outcome_of(runner, job, orders.verdicts.get((job.id, job.token))))
    while worker.execution.active:
        await asyncio.sleep(0.02)
    await app.threads.run(worker.announce)


def _outcome_of(runner: Runner, job: QueuedJob, bequest: bytes | None) -> Outcome:
    if bequest is not None:
        return runner.load_outcome(job, bequest.decode())
    job.crashes += 1
    return runner.conclude(runner.open(job), Interrupted("its process died"))
