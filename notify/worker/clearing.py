"""Clearing empties a queue through the runner, which frees its jobs' keys and counts them in their batches."""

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
    claims = [(app.queue.database.claim, partition) for partition in app.queue.database.heads()]
    for client in app.queue.clients:
        claims += [
            (app.queue.claim, partition) for partition in (() if client.broker.runs_jobs else client.heads(_ANY_TIME))
        ]
    try:
        for claim, partition in claims:
            while partition.queue == queue and (
                jobs := claim(partition, _STEP, _ANY_TIME, os.urandom(8).hex(), app.lease)
            ):
                spared += [job for job in jobs if job.id in callbacks]
                ending = [runner.open(job) for job in jobs if job.id not in callbacks]
                held, followers = runner.settle([runner.conclude(attempt, Skip(CLEARED)) for attempt in ending])
                callbacks.update(job.id for job in followers)
                cleared += len(held)
    finally:
        if spared:
            app.store.write_alone(lambda connection: app.queue.database.settle(connection, [], spared))
    return cleared
