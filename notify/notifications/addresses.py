"""The address index finds a delivery by an address that neither its recipient's key nor its row in the log gives.

Such are a mail's copies and further To, a `Via`'s route, and a `Recipient`'s that is spelled otherwise or is one of
several. The queue adds the rows of a waiting job, and the commit those of a rendered message.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from notify._util.clock import id_floor
from notify.jobs.keys import digest
from notify.store import tables
from notify.store.dialects import chunks, has_text
from notify.store.rows import delete_rows, delete_step, upsert
from notify.store.tables import addresses as table

IS_OWN_ROUTE = has_text(tables.deliveries.c.recipient, "recipient:") | ~exists().where(
    table.c.delivery_id == tables.deliveries.c.id, table.c.address.is_(None)
)
"""This is false of a row of the log whose stored recipient may not own its address, since a `Via` gave that."""


class Entry(NamedTuple):
    addressee: str
    delivery_id: str
    address: str | None
    tenant: str | None


def addressee(channel: str, address: str) -> str:
    """Return the key of a `Recipient` that has only this address, without a tenant."""
    return f"recipient:{digest([(channel, address)])}"


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    rows = [entry._asdict() for entry in sorted(entries, key=lambda entry: entry[:2])]
    upsert(connection, table, [row for row in rows if row["address"]], replace=["address"])
    upsert(connection, table, [row for row in rows if not row["address"]], replace=())


def of_deliveries(connection: Connection, ids: Collection[str]) -> dict[str, list[str]]:
    """Return the addresses that may be shown, by delivery."""
    found = defaultdict[str, list[str]](list)
    shown = select(table.c.delivery_id, table.c.address).where(table.c.address.is_not(None)).order_by(table.c.address)
    for chunk in chunks(ids):
        for id, address in connection.execute(shown.where(table.c.delivery_id.in_(chunk))):
            found[id].append(address)
    return dict(found)


def erase(connection: Connection, delivery_ids: Iterable[str], *, only_shown: bool = False) -> None:
    """The rows go by their primary keys, which locks no others."""
    keys = select(table.c.addressee, table.c.delivery_id).where(*([table.c.address.is_not(None)] if only_shown else []))
    for chunk in chunks(delivery_ids):
        found = connection.execute(keys.where(table.c.delivery_id.in_(chunk)))
        delete_rows(connection, table, [row._asdict() for row in found])


def prune(connection: Connection, before: float) -> int:
    """Delete old rows whose delivery is neither in the log nor in the queue."""
    logged, queued = (exists().where(rows.c.id == table.c.delivery_id) for rows in (tables.deliveries, tables.jobs))
    return len(delete_step(connection, table, (table.c.delivery_id < id_floor(before)) & ~logged & ~queued))
