"""Recovery settles the jobs of a dead child, without waiting for their leases to end."""

import asyncio
import logging
import time

import msgspec

from notify._util.threads import LoopThread
from notify.errors import StoreError
from notify.jobs.execution.attempt import Interrupted
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.queues.base import QueuedJob
from notify.supervisor.messages import Command, claim_key
from notify.worker.options import WorkerOptions
from notify.worker.worker import Watcher, Worker

log = logging.getLogger("notify")
_RETRY_SECONDS = 30.0


def recover(runner: Runner, loop: LoopThread, command: Command) -> None:
    give_up_at = time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            return loop.submit(_settle_all(runner, command)).result()
        except StoreError as error:
            if time.monotonic() > give_up_at:
                log.warning("A dead worker's jobs will be taken back when their leases end: %s", error)
                return None
            time.sleep(0.5)


async def _settle_all(runner: Runner, command: Command) -> None:
    app = runner.app
    worker = Worker(runner, app.queue, WorkerOptions(), Watcher(), id=command.worker_id)
    for job in await app.threads.run(app.queue.database.held_by, command.worker_id):
        worker.slots.conclude(_outcome_of(runner, job, command.outcomes.get(claim_key(job.id, job.token))))
    while worker.slots.active:
        await asyncio.sleep(0.02)
    await app.threads.run(worker.announce)


def _outcome_of(runner: Runner, job: QueuedJob, pending: str | None) -> Outcome:
    if pending is not None:
        try:
            return runner.load_outcome(job, pending)
        except (ValueError, msgspec.ValidationError) as error:  # another release may have written it
            log.warning("The pending outcome of %s cannot be read, so the job counts as interrupted: %s", job.id, error)
    job.crashes += 1
    return runner.conclude(runner.open(job), Interrupted("its process died"))
