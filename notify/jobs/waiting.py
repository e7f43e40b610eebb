"""A job that is released until something changes is noted under that cause, so that the change can make it due.

A released job waits in the store whatever its driver. Its note is a key whose owner is the time when it is due, which
tells a job that still waits for this cause from one that has since been put off for another.
"""

from collections.abc import Iterable

from sqlalchemy import Connection, select, update

from notify.jobs import keys
from notify.store import tables
from notify.store.dialects import by_primary_key, chunks
from notify.store.rows import upsert

_jobs = tables.jobs.c


def note(connection: Connection, waiting: Iterable[tuple[str, str, float]]) -> None:
    """Note jobs, each given as its cause, its id and the time when it is due."""
    rows = [
        {"name": _prefix(cause) + id, "owner": repr(due_at), "expires_at": due_at}
        for cause, id, due_at in sorted(waiting)
    ]
    upsert(connection, tables.keys, rows)


def wake(connection: Connection, cause: str, now: float, most: int | None = None) -> int:
    """Make the jobs that wait for `cause` due, the oldest first. Return how many notes that has used."""
    prefix = _prefix(cause)
    listed = keys.listed(connection, prefix, now, most)
    for notes in chunks(listed):
        due = {each.name.removeprefix(prefix): float(each.owner) for each in notes}
        found = by_primary_key(select(_jobs.id, _jobs.due_at), tables.jobs)
        found = found.where(_jobs.id.in_(due), _jobs.leased_until == 0).order_by(_jobs.id).with_for_update()
        if ids := [id for id, due_at in connection.execute(found).all() if abs(due_at - due[id]) < 0.001]:
            connection.execute(
                by_primary_key(update(tables.jobs), tables.jobs).where(_jobs.id.in_(ids)).values(due_at=now)
            )
        keys.remove(connection, [each.name for each in notes])
    return len(listed)


def _prefix(cause: str) -> str:
    return f"waits:{keys.digest(cause)}:"
