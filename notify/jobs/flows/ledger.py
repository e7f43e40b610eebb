"""Moves chains and batches forward, inside one transaction.

The outermost group's row is the lock of its whole tree. A job's ending, the next step and the callbacks are one write,
so each is queued exactly once.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, select

from notify.clock import time_of
from notify.errors import NotFound, UsageError
from notify.jobs import keys
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.envelope import History, NewJob, dump, read_envelope
from notify.jobs.flows import groups
from notify.jobs.flows.groups import Ending, Group, GroupState, Step, size_of
from notify.jobs.verdicts import Outcome, Verdict
from notify.store import tables
from notify.store.inserts import upsert
from notify.store.sql import delete_listed

Path = list[Group]
_steps = tables.steps
_step_decoder = msgspec.json.Decoder(Step)


class Ledger:
    def __init__(self, connection: Connection, dispatcher: Dispatcher, now: float, *, reserve: bool = True) -> None:
        self._connection = connection
        self._dispatcher = dispatcher
        self._now = now
        self._reserve = reserve
        self._groups: dict[str, Group] = {}
        self._new_callbacks: dict[str, dict[str, NewJob]] = {}
        self._starting: list[tuple[NewJob, Path]] = []
        self.duplicates = 0

    def start(self, step: Step, path: Sequence[Group] = ()) -> None:
        """Start a step that the groups of `path` have counted already."""
        if isinstance(step, NewJob):
            if _is_cancelled(path):
                step.wait = step.not_before = 0.0
            self._starting.append((step, list(path)))
            return
        size = size_of(step)
        state = GroupState([*(group.id for group in path), step.id], size, size, len(step.steps))
        state.allow_failures, state.name, state.options = step.allow_failures, step.name, step.options
        group = self._groups[step.id] = Group(step.id, step.is_batch, state)
        self._new_callbacks[step.id] = step.callbacks
        now, later = (step.steps, []) if step.is_batch else (step.steps[:1], step.steps[1:])
        if later:
            rows = [{"chain_id": step.id, "position": place, "plan": dump(plan)} for place, plan in enumerate(later)]
            self._connection.execute(insert(_steps), rows)
        if not now:
            self._finish([*path, group], "done")
        for child in now:
            self.start(child, [*path, group])

    def add(self, ids: Sequence[str], steps: Sequence[Step]) -> None:
        """Add steps to the batch at the end of the path `ids`."""
        path = self._path(ids)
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
        empty = GroupState([id], 0, 0, 0, allow_failures=True, name=name)
        # A row to lock, since a repeat of the call may be running too.
        row = {"id": id, "is_batch": 1, "state": dump(empty), "finished_at": self._now}
        upsert(self._connection, tables.groups, [row], ())
        [group] = self._path([id])
        sends = group.state.sends
        if group.finished_at and sends and time_of(sends[0]) + keys.IDEMPOTENCY_SECONDS <= self._now:
            group.state, group.cancelled_at = empty, None  # the key has lapsed, so this is no repeat
        for job in jobs if group.cancelled_at else ():
            job.wait = job.not_before = 0.0
        if queued := self._dispatcher.enqueue(self._connection, jobs):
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
            for ids in outcome.verdict.history.progress.get(groups.CANCELS_NOTE, {}).values():
                groups.cancel(self._connection, ids, self._now)
        members = [o for o in outcomes if o.attempt.envelope.groups and not o.verdict.history.retried]
        endings = [outcome for outcome in members if outcome.verdict.is_final]
        # In the order of their outermost groups, so that two workers cannot deadlock.
        for outcome in sorted(endings, key=lambda outcome: outcome.attempt.envelope.groups[0]):
            if not (path := self._path(outcome.attempt.envelope.groups)):
                continue
            ending = _ending_of(outcome.verdict)
            _count(path, 1, failed=ending == "failed", dropped=ending == "cancelled")
            if ending == "failed":
                self._catch(path, outcome.verdict.reason)
            self._step_ended(path, ending)
        self._hasten_cancelled([outcome for outcome in members if outcome.verdict.due_at > self._now])

    def _hasten_cancelled(self, put_back: Sequence[Outcome]) -> None:
        """These were running when their batch was cancelled, if it was."""
        within: defaultdict[str, list[str]] = defaultdict(list)
        for outcome in put_back:
            for id in outcome.attempt.envelope.groups:
                within[id].append(outcome.attempt.job.id)
        for id in groups.cancelled_among(self._connection, within):
            groups.hasten(self._connection, [id], self._now, within[id])

    def save(self) -> list[NewJob]:
        """Write it all, and return the jobs that were queued."""
        queued: list[NewJob] = []
        while self._starting:
            starting, self._starting = self._starting, []
            accepted = self._dispatcher.enqueue(self._connection, [job for job, _ in starting], reserve=self._reserve)
            queued += accepted
            ids = {job.id for job in accepted}
            for job, path in starting:
                if path and job.id not in ids:
                    self._duplicate(job, path)
        over = {group.id for group in self._groups.values() if not group.is_batch and group.finished_at is not None}
        delete_listed(self._connection, tables.groups, sorted(over))
        rows = [
            {
                "id": group.id,
                "is_batch": int(group.is_batch),
                "state": dump(group.state),
                "callbacks": dump(self._new_callbacks.get(group.id, {})),
                "cancelled_at": group.cancelled_at,
                "finished_at": group.finished_at,
            }
            for group in self._groups.values()
            if group.id not in over
        ]
        upsert(self._connection, tables.groups, rows, replace=["state", "cancelled_at", "finished_at"])
        return queued

    def _duplicate(self, job: NewJob, path: Path) -> None:
        """Its twin does the work. But later steps must not start before that is done, so then it waits its turn."""
        unique = read_envelope(job.envelope).unique
        others = [key for key in job.keys if key.name != unique]
        leads = not path[-1].is_batch and any(not group.is_batch and group.state.open_steps > 1 for group in path)
        if leads and others != job.keys:
            job.keys, job.history = others, dump(History(awaits_twin=True))
            self._starting.append((job, path))
            return
        self.duplicates += 1
        _count(path, 1)
        self._step_ended(path, "done")

    def _path(self, ids: Sequence[str]) -> Path:
        for id in ids:
            if id not in self._groups:
                if (group := groups.read(self._connection, id, lock=True)) is None:
                    return []
                self._groups[id] = group
        return [self._groups[id] for id in ids]

    def _catch(self, path: Path, error: str | None) -> None:
        for group in reversed(path):
            if not group.state.caught:
                group.state.caught, group.state.cause = True, error
                self._call_back(group, "catch")
            if group.state.allow_failures:
                return
            if group.is_batch and group.cancelled_at is None:
                group.cancelled_at = self._now
                groups.hasten(self._connection, group.state.path, self._now)

    def _step_ended(self, path: Path, ending: Ending) -> None:
        group = path[-1]
        state = group.state
        state.open_steps -= 1
        if group.is_batch:
            state.ending = max(state.ending, "done" if ending == "skipped" else ending, key=get_args(Ending).index)
            if not state.open_steps:
                self._finish(path, state.ending)
        elif not state.open_steps:
            self._finish(path, ending)
        elif ending == "done" and not _is_cancelled(path):
            self.start(self._take_steps(group, 1)[0], path)
        else:
            # Also after a step that was skipped: the later ones build on it.
            _count(path, sum(map(size_of, self._take_steps(group, None))), dropped=True)
            self._finish(path, "failed" if ending == "skipped" else ending)

    def _finish(self, path: Path, ending: Ending) -> None:
        group = path[-1]
        group.finished_at = self._now
        if _is_cancelled(path):
            group.cancelled_at = group.cancelled_at or self._now
            ending = "failed" if group.state.caught and not group.state.allow_failures else "cancelled"
        if group.is_batch:
            if ending == "done":
                self._call_back(group, "then")
            self._call_back(group, "finally")
        if len(path) > 1:
            self._step_ended(path[:-1], "done" if ending == "failed" and group.state.allow_failures else ending)

    def _take_steps(self, chain: Group, limit: int | None) -> list[Step]:
        own = _steps.c.chain_id == chain.id
        query = select(_steps.c.position, _steps.c.plan).where(own).order_by(_steps.c.position).limit(limit)
        rows = self._connection.execute(query).all()
        # Not by a range, with which MySQL also waits for the row after it: perhaps of an uncommitted chain.
        taken = delete(_steps).where(own, _steps.c.position == bindparam("taken"))
        self._connection.execute(taken, [{"taken": row.position} for row in rows])
        return [_step_decoder.decode(row.plan) for row in rows]

    def _call_back(self, group: Group, name: str) -> None:
        callbacks = self._new_callbacks.get(group.id)
        if callbacks is None:
            stored = self._connection.scalar(select(tables.groups.c.callbacks).where(tables.groups.c.id == group.id))
            callbacks = msgspec.json.decode(stored or "{}", type=dict[str, NewJob])
        if (job := callbacks.get(name)) is not None:
            job.history = dump(History(cause=group.state.cause)) if group.state.cause else None
            self._starting.append((job, []))


def already_finished() -> UsageError:
    return UsageError("This batch has finished, so nothing can be added. Add jobs from inside one of its jobs.")


def _is_cancelled(path: Sequence[Group]) -> bool:
    return any(group.cancelled_at for group in path)


def _ending_of(verdict: Verdict) -> Ending:
    if verdict.state == "skipped":
        return "cancelled" if verdict.reason in (groups.CANCELLED, groups.CLEARED) else "skipped"
    return "failed" if verdict.state == "failed" else "done"


def _count(path: Path, jobs: int, *, failed: bool = False, dropped: bool = False) -> None:
    for group in path:
        group.state.pending -= jobs
        group.state.failed += jobs * failed
        group.state.dropped += jobs * dropped
