"""This module moves chains and batches forward, inside one transaction.

The outermost group's row is the lock of its whole tree. A job's ending, the next step and the callbacks are one write,
so each is queued exactly once.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from sqlalchemy import Connection

from notify._util.clock import time_of
from notify.errors import NotFound, UsageError
from notify.jobs import keys
from notify.jobs.batches.state import (
    CANCELLED,
    CANCELS_NOTE,
    CLEARED,
    Ending,
    Group,
    GroupState,
    Step,
    cancel,
    cancelled_among,
    hasten,
    size_of,
    tenant_digest_of,
)
from notify.jobs.batches.tree import Path, Tree, count_ended, is_cancelled, is_cancelled_by_user, reached_by_failure
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import History, NewJob, dump, read_envelope
from notify.jobs.execution.outcome import Outcome
from notify.store import tables
from notify.store.rows import upsert


class GroupProgress:
    """Group progress collects what one transaction starts and ends in chains and batches. `save` writes it."""

    def __init__(self, connection: Connection, enqueuer: Enqueuer, now: float, *, reserve: bool = True) -> None:
        self._connection = connection
        self._enqueuer = enqueuer
        self._now = now
        self._reserve = reserve
        self._tree = Tree(connection)
        self._starting: list[tuple[NewJob, Path]] = []
        self.duplicates = 0

    def start(self, step: Step, path: Sequence[Group] = ()) -> None:
        """Start a step that the groups of `path` have counted already."""
        if isinstance(step, NewJob):
            if is_cancelled(path) and (step.wait or step.not_before):
                step.wait = step.not_before = 0.0
                for outer in path:
                    outer.state.hastened = outer.cancelled_at is not None
            self._starting.append((step, list(path)))
            return
        size = size_of(step)
        state = GroupState([*(path[-1].state.path if path else ()), step.id], size, size, len(step.steps))
        state.allow_failures, state.name, state.options = step.allow_failures, step.name, step.options
        state.tenant_digest = tenant_digest_of(step.steps) if step.is_batch else None
        group = Group(step.id, step.is_batch, state)
        self._tree.add(group, step)
        now = step.steps if step.is_batch else step.steps[:1]
        if not now:
            self._finish([*path, group], "done")
        for child in now:
            self.start(child, [*path, group])

    def add(self, ids: Sequence[str], steps: Sequence[Step]) -> None:
        """Add steps to the batch at the end of the path `ids`."""
        path = self._tree.path(ids)
        if not path:
            raise NotFound(f"No batch has the id {ids[-1]!r}.")
        if path[-1].finished_at is not None:
            raise already_finished()
        path[-1].state.open_steps += len(steps)
        size = sum(map(size_of, steps))
        for group in path:
            group.state.total += size
            group.state.pending += size
        for step in steps:
            self.start(step, path)

    def fill(self, id: str, name: str, send: str, jobs: Sequence[NewJob]) -> list[NewJob]:
        """Queue a chunk of the `send_to_many` call `send`, and save. Duplicates are not counted.

        Its batch may have finished meanwhile, but has no callbacks to repeat.
        """
        empty = GroupState([id], 0, 0, 0, allow_failures=True, name=name, tenant_digest=tenant_digest_of(jobs))
        # A row to lock, since a repeat of the call may be running too.
        row = {"id": id, "is_batch": 1, "state": dump(empty), "finished_at": self._now}
        upsert(self._connection, tables.groups, [row], ())
        [group] = self._tree.path([id])
        sends = group.state.sends
        if group.finished_at and sends and time_of(sends[0]) + keys.IDEMPOTENCY_SECONDS <= self._now:
            group.state, group.cancelled_at = empty, None  # the key has lapsed, so this is no repeat
        for job in jobs if group.cancelled_at else ():
            job.wait = job.not_before = 0.0
        if queued := self._enqueuer.enqueue(self._connection, jobs):
            state, group.finished_at = group.state, None
            state.total += len(queued)
            state.pending += len(queued)
            state.open_steps += len(queued)
            if send not in state.sends:
                state.sends.append(send)
        self.save()
        return queued

    def count_endings(self, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            for ids in outcome.history.progress.get(CANCELS_NOTE, {}).values():
                cancel(self._connection, ids, self._now)
        members = [o for o in outcomes if o.attempt.envelope.groups and not o.history.retried]
        endings = [outcome for outcome in members if outcome.is_final]
        self._tree.read_ahead({tuple(outcome.attempt.envelope.groups) for outcome in endings})
        for outcome in endings:
            if not (path := self._tree.path(outcome.attempt.envelope.groups)):
                continue
            ending = _ending_of(outcome)
            count_ended(path, 1, failed=ending == "retryable", dropped=ending == "cancelled")
            if ending == "retryable":
                self._catch(path, outcome.reason)
            self._step_ended(path, ending)
        self._hasten_cancelled([outcome for outcome in members if outcome.due_at > self._now])

    def _hasten_cancelled(self, put_back: Sequence[Outcome]) -> None:
        """Make requeued jobs due if their batch was cancelled while they ran."""
        within: defaultdict[str, list[str]] = defaultdict(list)
        for outcome in put_back:
            for id in outcome.attempt.envelope.groups:
                within[id].append(outcome.attempt.job.id)
        for id in cancelled_among(self._connection, within):
            hasten(self._connection, [id], self._now, within[id])

    def save(self) -> list[NewJob]:
        """Write it all, and return the jobs that were queued."""
        queued: list[NewJob] = []
        while self._starting:
            starting, self._starting = self._starting, []
            accepted = self._enqueuer.enqueue(self._connection, [job for job, _ in starting], reserve=self._reserve)
            queued += accepted
            ids = {job.id for job in accepted}
            for job, path in starting:
                if path and job.id not in ids:
                    self._duplicate(job, path)
        self._tree.save()
        return queued

    def _duplicate(self, job: NewJob, path: Path) -> None:
        """Count a duplicate as done. If later steps depend on it, queue it to run after the original instead."""
        unique = read_envelope(job.envelope).unique
        others = [key for key in job.keys if key.name != unique]
        leads = not path[-1].is_batch and any(not group.is_batch and group.state.open_steps > 1 for group in path)
        if leads and others != job.keys:
            job.keys, job.history = others, dump(History(awaits_duplicate=True))
            self._starting.append((job, path))
            return
        self.duplicates += 1
        count_ended(path, 1)
        self._step_ended(path, "done")

    def _catch(self, path: Path, error: str | None) -> None:
        for group in reversed(reached_by_failure(path)):
            state = group.state
            state.failures += 1
            if not state.caught:
                state.caught, state.cause = True, error
                self._call_back(group, "catch")
            if group.is_batch and not state.allow_failures and group.cancelled_at is None:
                group.cancelled_at, state.cancelled_by_failure = self._now, True
                state.hastened = hasten(self._connection, state.path, self._now)

    def _step_ended(self, path: Path, ending: Ending) -> None:
        group = path[-1]
        state = group.state
        state.open_steps -= 1
        if group.is_batch:
            if ending in ("failed", "cancelled"):
                state.ending = max(state.ending, ending, key=get_args(Ending).index)
            if not state.open_steps:
                self._finish(path, "retryable" if state.ending == "done" and state.failures else state.ending)
        elif not state.open_steps:
            self._finish(path, ending)
        elif ending == "done" and not is_cancelled(path):
            self.start(self._tree.later_steps(group, 1, remove=True)[0], path)
        else:
            # Also after a step that was skipped: the later ones build on it.
            later = self._tree.later_steps(group, remove=not _can_be_retried(path, ending))
            count_ended(path, sum(map(size_of, later)), dropped=True)
            self._finish(path, "failed" if ending == "skipped" else "cancelled" if ending == "done" else ending)

    def _finish(self, path: Path, ending: Ending) -> None:
        group, state = path[-1], path[-1].state
        group.finished_at = self._now
        if is_cancelled(path) and group.cancelled_at is None:
            group.cancelled_at, state.cancelled_by_failure = self._now, not is_cancelled_by_user(path)
        can_be_retried = _can_be_retried(path, ending)
        state.awaits_retry = can_be_retried and not state.allow_failures
        # A chain that has run to its end has lost nothing to a failure beside it.
        is_whole = can_be_retried or (ending == "done" and not group.is_batch and not is_cancelled_by_user(path))
        if (group.cancelled_at and not is_whole) or ending == "cancelled":
            ending = "failed" if state.caught and not state.allow_failures else "cancelled"
        if group.is_batch:
            if ending == "done":
                self._call_back(group, "then")
            self._call_back(group, "finally")
        if len(path) > 1 and not state.detached:
            self._step_ended(
                path[:-1], "done" if ending in ("failed", "retryable") and state.allow_failures else ending
            )

    def _call_back(self, group: Group, name: str) -> None:
        if name not in group.state.spent and (job := self._tree.callback(group, name)) is not None:
            job.history = dump(History(cause=group.state.cause)) if group.state.cause and name != "then" else None
            self._starting.append((job, []))


def already_finished() -> UsageError:
    return UsageError("This batch has finished, so nothing can be added. Add jobs from inside one of its jobs.")


def _can_be_retried(path: Path, ending: Ending) -> bool:
    return ending == "retryable" and not is_cancelled_by_user(path)


def _ending_of(outcome: Outcome) -> Ending:
    if outcome.state == "skipped":
        return "cancelled" if outcome.reason in (CANCELLED, CLEARED) else "skipped"
    return "retryable" if outcome.state == "failed" else "done"
