"""This module locks, reads and saves the rows of chains and batches."""

import sys
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

import msgspec
from sqlalchemy import BigInteger, Connection, Executable, bindparam, func, select

from notify.jobs.batches import state
from notify.jobs.batches.state import Group, GroupPlan, Step
from notify.jobs.envelope import NewJob, dump
from notify.store import tables
from notify.store.dialects import Statement, chunks, is_listed
from notify.store.rows import delete_listed, insert_rows, upsert

Path = list[Group]
"""A path is a group with those around it, outermost first."""
_steps = tables.steps
_step_decoder = msgspec.json.Decoder(Step)


@Statement
def _first_steps(_dialect: str) -> Executable:
    own = select(_steps.c.position, _steps.c.plan).where(_steps.c.chain_id == bindparam("chain"))
    return own.order_by(_steps.c.position).limit(bindparam("limit", type_=BigInteger))


@Statement
def _next_steps(dialect: str) -> Executable:
    chain, other = tables.groups.c.id, _steps.alias("other").c
    first = select(func.min(other.position)).where(other.chain_id == chain).scalar_subquery()
    is_next = (_steps.c.chain_id == chain) & (_steps.c.position == first)
    return select(_steps).select_from(tables.groups.join(_steps, is_next)).where(is_listed(chain, dialect))


_callbacks = Statement(lambda _: select(tables.groups.c.callbacks).where(tables.groups.c.id == bindparam("id")))


class Tree:
    """A tree holds the groups that one transaction has locked, and the steps that their chains have yet to start."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._groups: dict[str, Group | None] = {}
        self._callbacks: dict[str, dict[str, NewJob]] = {}
        self._next_steps: dict[str, tuple[int, str]] = {}
        self._removed_steps: list[tuple[str, int]] = []

    def read_ahead(self, paths: Collection[Sequence[str]]) -> None:
        """Lock many paths, outermost groups first, and read the next step of the chains at their ends."""
        for level in zip_longest(*paths):
            self._lock(filter(None, level))
        chains = {group.id for ids in paths if (group := self._groups[ids[-1]]) and not group.is_batch}
        for chunk in chunks(chains):
            self._next_steps |= {id: (at, plan) for id, at, plan in _next_steps.run(self._connection, ids=chunk)}

    def _lock(self, ids: Iterable[str]) -> None:
        if new := {id for id in ids if id not in self._groups}:
            self._groups |= dict.fromkeys(new) | state.read_many(self._connection, new, lock=True)

    def path(self, ids: Sequence[str]) -> Path:
        """Lock these groups. The result is empty if the last is gone. Around a retried job, others may be gone too."""
        for id in ids:
            self._lock([id])
        found = [group for id in ids if (group := self._groups[id]) is not None]
        return found if found and found[-1].id == ids[-1] else []

    def add(self, group: Group, plan: GroupPlan) -> None:
        self._groups[group.id], self._callbacks[group.id] = group, plan.callbacks
        later = [] if plan.is_batch else plan.steps[1:]
        rows = [{"chain_id": plan.id, "position": place, "plan": dump(step)} for place, step in enumerate(later)]
        insert_rows(self._connection, _steps, rows)

    def later_steps(self, chain: Group, limit: int = sys.maxsize, *, remove: bool) -> list[Step]:
        if (known := self._next_steps.pop(chain.id, None)) and limit == 1:
            rows: Sequence[tuple[int, str]] = [known]
        else:
            self._delete_removed_steps()
            rows = _first_steps.run(self._connection, chain=chain.id, limit=limit)
        if remove:
            self._removed_steps += [(chain.id, position) for position, _ in rows]
        return [_step_decoder.decode(plan) for _, plan in rows]

    def _delete_removed_steps(self) -> None:
        state.delete_steps(self._connection, self._removed_steps)
        self._removed_steps = []

    def callback(self, group: Group, name: str) -> NewJob | None:
        if group.id not in self._callbacks:
            [(stored,)] = _callbacks.run(self._connection, id=group.id)
            self._callbacks[group.id] = msgspec.json.decode(stored or "{}", type=dict[str, NewJob])
        return self._callbacks[group.id].get(name)

    def save(self) -> None:
        self._delete_removed_steps()
        known = [group for group in self._groups.values() if group is not None]
        over = {g.id for g in known if not g.is_batch and g.finished_at is not None and not g.state.awaits_retry}
        delete_listed(self._connection, tables.groups, sorted(over))
        rows = [
            {
                "id": group.id,
                "is_batch": int(group.is_batch),
                "state": dump(group.state),
                "callbacks": dump(self._callbacks.get(group.id, {})),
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
