"""Writes down how attempts ended, and what follows from that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import structs
from sqlalchemy import Connection

from notify.jobs import failed, keys, rate_limits
from notify.jobs.batches.progress import GroupProgress
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob, dump
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.handler import ALONE_LANE, Kind
from notify.jobs.execution.marks import mark_name
from notify.jobs.execution.outcome import Outcome
from notify.jobs.runtime import Parts
from notify.queues.base import Claims, QueuedJob

OWN_NOTES = "notify:"
"""How the library's own entries in a job's progress begin."""
CRASHES_TO_SUSPECT = 2
_NO_KIND = Kind()


class Commit:
    def __init__(self, app: Parts, enqueuer: Enqueuer, kinds: Mapping[str, Kind]) -> None:
        self._app = app
        self._enqueuer = enqueuer
        self._kinds = kinds

    def settle(self, outcomes: Sequence[Outcome]) -> tuple[Claims, list[NewJob]]:
        """Returns the claims that still stood, and the jobs that followed from them."""
        queue = self._app.queue
        lent = [outcome for outcome in outcomes if outcome.attempt.job.receipt is not None]
        if not lent:
            return self._write(outcomes, [])
        # One that its broker does not remove is written like the others, so that its dedup id stops a repeat.
        done = queue.acknowledge([outcome.attempt.job for outcome in lent if _is_plain_success(outcome)])
        rest = [outcome for outcome in outcomes if done.get(outcome.attempt.job.id) != outcome.attempt.job.token]
        to_adopt = [outcome.attempt.job for outcome in rest if outcome.attempt.job.receipt is not None]
        held, followers = self._write(rest, to_adopt) if rest else ({}, [])
        queue.acknowledge(to_adopt)
        return done | held, followers

    def _write(self, outcomes: Sequence[Outcome], to_adopt: Sequence[QueuedJob]) -> tuple[Claims, list[NewJob]]:
        """One transaction for them all."""
        app = self._app
        ended: list[QueuedJob] = []
        again: list[QueuedJob] = []
        timed_out: list[rate_limits.Throttle] = []
        for outcome in outcomes:
            timed_out += outcome.verdict.history.progress.pop(rate_limits.TIMED_OUT_NOTE, ())
            if outcome.verdict.is_final:
                ended.append(outcome.attempt.job)
            else:
                again.append(self._put_back(outcome))
        with app.store.write() as connection:
            app.queue.adopt(connection, to_adopt)
            held = app.queue.database.settle(connection, ended, again)
            now = app.clock.now()
            kept = [outcome for outcome in outcomes if held.get(outcome.attempt.job.id) == outcome.attempt.job.token]
            involved = [outcome for outcome in kept if not _is_plain_success(outcome)]
            if involved:
                self._release_and_fail(connection, involved, now)
            for throttle in sorted(timed_out):
                rate_limits.count_error(connection, throttle, now)
            by_kind: defaultdict[str, list[Outcome]] = defaultdict(list)
            for outcome in kept:
                if outcome.verdict.state != "returned":
                    by_kind[outcome.attempt.envelope.kind].append(outcome)
            followers = [
                job for name, own in by_kind.items() for job in self._kinds.get(name, _NO_KIND).record(connection, own)
            ]
            if not involved:
                return held, followers
            progress = GroupProgress(connection, self._enqueuer, now, reserve=False)
            progress.count_endings(involved)
            return held, followers + progress.save()

    def _release_and_fail(self, connection: Connection, outcomes: Sequence[Outcome], now: float) -> None:
        final = [outcome for outcome in outcomes if outcome.verdict.is_final]
        freed = [key for outcome in outcomes for key in outcome.verdict.freed_keys]
        for attempt in (outcome.attempt for outcome in final):
            if name := attempt.envelope.unique:
                freed += keys.held_as(Key(name, attempt.job.id, keys.UNTIL_RELEASED, attempt.envelope.unique_aliases))
        keys.release(connection, freed)
        keys.remove(connection, (mark_name(o.attempt) for o in final if o.attempt.envelope.policy.at_most_once))
        rate_limits.give_back_turns(connection, (outcome.verdict.history.progress for outcome in final), now)
        failed.add(connection, [outcome for outcome in final if outcome.verdict.state == "failed"], now)

    def _put_back(self, outcome: Outcome) -> QueuedJob:
        job, verdict = outcome.attempt.job, outcome.verdict
        history, partition, crashes = structs.replace(verdict.history), job.partition, job.crashes
        if verdict.state != "returned":
            partition, history.lane, crashes = partition._replace(lane=history.lane or partition.lane), None, 0
        elif is_suspect(outcome.attempt):
            partition, history.lane, crashes = partition._replace(lane=ALONE_LANE), partition.lane, 0
        return QueuedJob(job.id, partition, verdict.due_at, job.envelope, dump(history), crashes, job.token)


def is_suspect(attempt: Attempt) -> bool:
    return attempt.job.crashes >= CRASHES_TO_SUSPECT and attempt.job.partition.lane != ALONE_LANE


def _is_plain_success(outcome: Outcome) -> bool:
    """Whether it holds no key, turn or place in a group, and so needs nothing but its kind's record."""
    envelope, verdict = outcome.attempt.envelope, outcome.verdict
    holds = verdict.freed_keys or envelope.unique or envelope.groups or envelope.policy.at_most_once
    progress = verdict.history.progress
    has_notes = progress and any(str(name).startswith(OWN_NOTES) for name in progress)
    return verdict.state == "done" and not (holds or has_notes)
