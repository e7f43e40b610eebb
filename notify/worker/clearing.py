"""Empties a queue. Going through the runner frees its jobs' keys and settles their batches."""

import os

from notify.jobs.batches.state import CLEARED
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.runner import Runner
from notify.queues.base import QueuedJob

_STEP = 500
_ANY_TIME = 1e18


def clear(runner: Runner, queue: str) -> int:
    """End every waiting job as skipped, and return how many."""
    app, cleared = runner.app, 0
    callbacks: set[str] = set()
    spared: list[QueuedJob] = []  # callbacks that this clear queued stay claimed, so that it gets past them
    claims = [(app.queue.sql.claim, line) for line in app.queue.sql.heads()]
    for link in app.queue.links:
        claims += [(app.queue.claim, line) for line in (() if link.broker.runs_jobs else link.heads(_ANY_TIME))]
    try:
        for claim, line in claims:
            while line.queue == queue and (jobs := claim(line, _STEP, _ANY_TIME, os.urandom(8).hex(), app.lease)):
                spared += [job for job in jobs if job.id in callbacks]
                ending = [runner.open(job) for job in jobs if job.id not in callbacks]
                held, followers = runner.settle([runner.conclude(attempt, Skip(CLEARED)) for attempt in ending])
                callbacks.update(job.id for job in followers)
                cleared += len(held)
    finally:
        if spared:
            app.store.write_alone(lambda connection: app.queue.sql.settle(connection, [], spared))
    return cleared
