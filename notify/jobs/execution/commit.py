"""A commit writes the outcomes of many attempts, and all that follows from them, in one transaction."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import structs
from sqlalchemy import Connection

from notify.jobs import failed, keys, rate_limits
from notify.jobs.batches.progress import GroupProgress
from notify.jobs.envelope import Key, NewJob, dump
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.handler import QUARANTINE_LANE, Handler
from notify.jobs.execution.outcome import Outcome
from notify.jobs.runtime import Runtime
from notify.queues.base import Claims, QueuedJob

OWN_NOTES = "notify:"
"""The prefix of the library's own entries in a job's progress."""
CRASHES_TO_QUARANTINE = 2


class Commit:
    def __init__(self, app: Runtime) -> None:
        self._app = app

    def settle(self, outcomes: Sequence[Outcome]) -> tuple[Claims, list[NewJob]]:
        """Write the outcomes. Return the claims that were still valid, and the jobs that followed from them."""
        queue = self._app.queue
        from_brokers = [outcome for outcome in outcomes if outcome.attempt.job.receipt is not None]
        if not from_brokers:
            return self._write(outcomes, [])
        # One that its broker does not remove is written like the others, so that its dedup id stops a repeat.
        done = queue.acknowledge([outcome.attempt.job for outcome in from_brokers if _is_plain_success(outcome)])
        rest = [outcome for outcome in outcomes if done.get(outcome.attempt.job.id) != outcome.attempt.job.token]
        to_adopt = [outcome.attempt.job for outcome in rest if outcome.attempt.job.receipt is not None]
        held, followers = self._write(rest, to_adopt) if rest else ({}, [])
        queue.acknowledge(to_adopt)
        return done | held, followers

    def _write(self, outcomes: Sequence[Outcome], to_adopt: Sequence[QueuedJob]) -> tuple[Claims, list[NewJob]]:
        app = self._app
        ended: list[QueuedJob] = []
        again: list[QueuedJob] = []
        for outcome in outcomes:
            if outcome.is_final:
                ended.append(outcome.attempt.job)
            else:
                again.append(self._requeued(outcome))
        with app.store.write() as connection:
            if to_adopt:
                app.queue.adopt(connection, to_adopt)
            held = app.queue.database.settle(connection, ended, again)
            now = app.clock.now()
            kept = [outcome for outcome in outcomes if held.get(outcome.attempt.job.id) == outcome.attempt.job.token]
            involved = [outcome for outcome in kept if not _is_plain_success(outcome)]
            if involved:
                self._release_and_fail(connection, involved, now)
            for throttle in sorted(throttle for outcome in outcomes for throttle in outcome.timed_out):
                rate_limits.count_error(connection, throttle, now)
            by_handler: defaultdict[Handler, list[Outcome]] = defaultdict(list)
            for outcome in kept:
                if outcome.state != "returned":
                    by_handler[outcome.attempt.handler].append(outcome)
            followers = [job for handler, own in by_handler.items() for job in handler.record(connection, own)]
            if not involved:
                return held, followers
            progress = GroupProgress(connection, app.enqueuer, now, reserve=False)
            progress.count_endings(involved)
            return held, followers + progress.save()

    def _release_and_fail(self, connection: Connection, outcomes: Sequence[Outcome], now: float) -> None:
        final = [outcome for outcome in outcomes if outcome.is_final]
        freed = [key for outcome in outcomes for key in outcome.freed_keys]
        for attempt in (outcome.attempt for outcome in final):
            if name := attempt.envelope.unique:
                freed += keys.held_as(Key(name, attempt.job.id, keys.UNTIL_RELEASED, attempt.envelope.unique_aliases))
        keys.release(connection, freed)
        keys.remove(connection, (o.attempt.start_mark for o in final if o.attempt.envelope.policy.at_most_once))
        rate_limits.give_back_turns(connection, (outcome.history.progress for outcome in final), now)
        failed.add(connection, [outcome for outcome in final if outcome.state == "failed"], now)

    def _requeued(self, outcome: Outcome) -> QueuedJob:
        job = outcome.attempt.job
        history, partition, crashes = structs.replace(outcome.history), job.partition, job.crashes
        if outcome.state != "returned":
            partition, history.lane, crashes = partition._replace(lane=history.lane or partition.lane), None, 0
        elif is_poison(outcome.attempt):
            partition, history.lane, crashes = partition._replace(lane=QUARANTINE_LANE), partition.lane, 0
        return QueuedJob(job.id, partition, outcome.due_at, job.envelope, dump(history), crashes, job.token)


def is_poison(attempt: Attempt) -> bool:
    """A poison job was running at repeated crashes, and is yet to be moved to quarantine."""
    return attempt.job.crashes >= CRASHES_TO_QUARANTINE and attempt.job.partition.lane != QUARANTINE_LANE


def _is_plain_success(outcome: Outcome) -> bool:
    """A plain success holds no key, turn or place in a group, so it needs only its handler's record."""
    envelope = outcome.attempt.envelope
    holds = outcome.freed_keys or envelope.unique or envelope.groups or envelope.policy.at_most_once
    for name in outcome.history.progress:
        holds = holds or str(name).startswith(OWN_NOTES)
    return outcome.state == "done" and not holds
