"""Moves claimed jobs from a broker into the store, once each.

A broker may hand out one message twice, and cannot acknowledge it in the transaction that records its outcome. So a
job that leaves anything in the store first becomes a leased row there. Its ticket is noted in the same transaction,
which turns away every later copy.
"""

import os
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, select

from notify.clock import id_floor
from notify.queues.driver import QueuedJob
from notify.queues.messages import IN_STORE
from notify.queues.sql import SqlQueue
from notify.store.inserts import upsert
from notify.store.sql import ServerNow, delete_some, is_listed
from notify.store.tables import tickets as table


def adopt(connection: Connection, queue: SqlQueue, jobs: Sequence[QueuedJob], lease: float) -> list[QueuedJob]:
    """Returns the first copies, as they now stand in the store."""
    if not jobs:
        return []
    by_ticket, taker = {job.ticket: job for job in jobs}, os.urandom(8).hex()
    now = connection.execute(select(ServerNow())).scalar_one()
    upsert(connection, table, [{"id": id, "taker": taker, "taken_at": now} for id in sorted(by_ticket)], replace=())
    own = select(table.c.id).where(is_listed(table.c.id, connection.dialect.name), table.c.taker == taker)
    taken = set(connection.scalars(own, {"ids": list(by_ticket)}))
    first = [job for ticket, job in by_ticket.items() if ticket in taken]
    whole = [job if job.envelope != IN_STORE else queue.filled_in(connection, job) for job in first]
    adopted = [replace(job, leg=job.leg + 1, receipt=None) for job in whole if job is not None]
    queue.push_leased(connection, adopted, now + lease)
    return adopted


def prune(connection: Connection, before: float) -> int:
    return delete_some(connection, table, table.c.id < id_floor(before), table.c.taken_at < before)
