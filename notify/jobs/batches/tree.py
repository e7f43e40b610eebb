"""This module locks, reads and saves the rows of chains and batches."""

import sys
from collections.abc import Sequence

import msgspec
from sqlalchemy import BigInteger, Connection, Executable, bindparam, insert, select

from notify.jobs.batches import state
from notify.jobs.batches.state import Group, GroupPlan, Step
from notify.jobs.envelope import NewJob, dump
from notify.store import tables
from notify.store.dialects import Statement, delete_listed, upsert

Path = list[Group]
"""A path is a group with those around it, outermost first."""
_steps = tables.steps
_step_decoder = msgspec.json.Decoder(Step)


@Statement
def _first_steps(_dialect: str) -> Executable:
    own = select(_steps.c.position, _steps.c.plan).where(_steps.c.chain_id == bindparam("chain"))
    return own.order_by(_steps.c.position).limit(bindparam("limit", type_=BigInteger))


class Tree:
    """A tree holds the groups that one transaction has locked, and the steps that their chains have yet to start."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._groups: dict[str, Group | None] = {}
        self._new_callbacks: dict[str, dict[str, NewJob]] = {}

    def path(self, ids: Sequence[str]) -> Path:
        """Lock these groups. The result is empty if the last is gone. Around a retried job, others may be gone too."""
        for id in ids:
            if id not in self._groups:
                self._groups[id] = state.read(self._connection, id, lock=True)
        found = [group for id in ids if (group := self._groups[id]) is not None]
        return found if found and found[-1].id == ids[-1] else []

    def add(self, group: Group, plan: GroupPlan) -> None:
        self._groups[group.id], self._new_callbacks[group.id] = group, plan.callbacks
        if not plan.is_batch and (later := plan.steps[1:]):
            rows = [{"chain_id": plan.id, "position": place, "plan": dump(step)} for place, step in enumerate(later)]
            self._connection.execute(insert(_steps), rows)

    def later_steps(self, chain: Group, limit: int = sys.maxsize, *, remove: bool) -> list[Step]:
        rows = _first_steps.run(self._connection, chain=chain.id, limit=limit)
        if remove:
            state.delete_steps(self._connection, chain.id, [position for position, _ in rows])
        return [_step_decoder.decode(plan) for _, plan in rows]

    def callback(self, group: Group, name: str) -> NewJob | None:
        callbacks = self._new_callbacks.get(group.id)
        if callbacks is None:
            stored = self._connection.scalar(select(tables.groups.c.callbacks).where(tables.groups.c.id == group.id))
            callbacks = msgspec.json.decode(stored or "{}", type=dict[str, NewJob])
        return callbacks.get(name)

    def save(self) -> None:
        known = [group for group in self._groups.values() if group is not None]
        over = {g.id for g in known if not g.is_batch and g.finished_at is not None and not g.state.awaits_retry}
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
            for group in known
            if group.id not in over
        ]
        upsert(self._connection, tables.groups, rows, replace=["state", "cancelled_at", "finished_at"])


def is_cancelled(path: Sequence[Group]) -> bool:
    return any(group.cancelled_at for group in path)


def is_cancelled_by_user(path: Sequence[Group]) -> bool:
    return any(group.cancelled_at and not group.state.cancelled_by_failure for group in path)


def reached_by_failure(path: Path) -> Path:
    """Return the groups that a failure in the last one counts for: up to the first that allows failures."""
    return path[max((place for place, group in enumerate(path) if group.state.allow_failures), default=0) :]


def count_ended(path: Path, jobs: int, *, failed: bool = False, dropped: bool = False) -> None:
    """Count jobs as ended in each group of the path. A negative number makes them pending again."""
    for group in path:
        group.state.pending -= jobs
        group.state.failed += jobs * failed
        group.state.dropped += jobs * dropped
