"""A feed is what a recipient's open browser tabs follow: a counter, and the recent broadcasts.

The counter moves under its row's lock, so a recipient's events commit in the order of their numbers, and a stream that
resumes after one of them misses none.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Executable, select

from notify.jobs.envelope import dump
from notify.jobs.keys import digest
from notify.store.dialects import ServerNow, chunks, is_listed
from notify.store.rows import delete_some, upsert
from notify.store.tables import broadcasts
from notify.store.tables import feeds as table

KEPT_SECONDS = 3600
_PAGE = 100


class Broadcast(NamedTuple):
    id: str
    """The id is the notification's."""
    type: str
    data: Any
    tenant: str | None = None


def open_feed(connection: Connection, recipient: str) -> None:
    upsert(connection, table, [{"recipient": recipient, "position": 0}], replace=())


def positions(connection: Connection, recipients: Collection[str], *, lock: bool = False) -> dict[str, int]:
    query = _positions(connection.dialect.name, lock)
    return {
        key: at for chunk in chunks(sorted(recipients), 5000) for key, at in connection.execute(query, {"ids": chunk})
    }


@cache
def _positions(dialect: str, lock: bool) -> Executable:
    query = select(table).where(is_listed(table.c.recipient, dialect))
    return query.order_by(table.c.recipient).with_for_update() if lock else query


def publish(connection: Connection, changed: Collection[str], sent: Sequence[tuple[str, Broadcast]] = ()) -> None:
    """Advance the feeds of the recipients whose inbox has `changed`, and add the broadcasts that were `sent`."""
    at = Counter(positions(connection, {*changed, *(key for key, _ in sent)}, lock=True))
    if not at:
        return
    at.update(key for key in set(changed) if key in at)
    rows, now = [], connection.scalar(select(ServerNow())) if sent else None
    for key, broadcast in sent:
        if key in at:
            at[key] += 1
            row = {"id": _id(key, at[key]), "recipient": key, "body": dump(broadcast[:3]), "sent_at": now}
            rows.append({**row, "tenant": broadcast.tenant})
    upsert(connection, broadcasts, rows)
    upsert(connection, table, [{"recipient": key, "position": position} for key, position in at.items()])


def after(connection: Connection, recipient: str, position: int, up_to: int) -> list[tuple[int, Broadcast]]:
    """Return a page of broadcasts, each with its position."""
    own = (broadcasts.c.id > _id(recipient, position), broadcasts.c.id <= _id(recipient, up_to))
    rows = connection.execute(
        select(broadcasts.c.id, broadcasts.c.body, broadcasts.c.tenant)
        .where(*own)
        .order_by(broadcasts.c.id)
        .limit(_PAGE)
    )
    return [
        (int(id.rpartition(":")[2]), msgspec.json.decode(body, type=Broadcast)._replace(tenant=tenant))
        for id, body, tenant in rows
    ]


def _id(recipient: str, position: int) -> str:
    return f"{digest(recipient)}:{position:012d}"


def prune(connection: Connection, _now: float) -> int:
    return delete_some(connection, broadcasts, broadcasts.c.sent_at < ServerNow() - KEPT_SECONDS)
