"""The list of batches has the unfinished ones first, then the latest to finish."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from notify.jobs import keys
from notify.store.dialects import has_text
from notify.store.tables import groups


class Place(NamedTuple):
    """A place is where a batch stands in the list."""

    id: str
    finished_at: float | None


def places(connection: Connection, limit: int, after: Place | None, tenant: str | None) -> list[Place]:
    id, finished_at = groups.c.id, groups.c.finished_at
    batches = select(id, finished_at).where(groups.c.is_batch == 1).limit(limit)
    if tenant is not None:
        batches = batches.where(has_text(groups.c.state, f'"tenant_digest":"{keys.digest(tenant)}"'))
    unfinished = batches.where(finished_at.is_(None)).order_by(id.desc())
    finished = batches.where(finished_at.is_not(None)).order_by(finished_at.desc(), id.desc())
    if after is None:
        queries = [unfinished, finished]
    elif after.finished_at is None:
        queries = [unfinished.where(id < after.id), finished]
    else:
        queries = [
            finished.where(finished_at <= after.finished_at, (finished_at < after.finished_at) | (id < after.id))
        ]
    # One may finish between the two queries.
    found = {row.id: Place(*row) for query in queries for row in connection.execute(query)}
    return list(found.values())[:limit]
