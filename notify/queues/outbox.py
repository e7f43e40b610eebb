"""The outbox is the store's own queue. Due jobs are relayed from it to their broker, and adopted back once each."""

import os
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, select

from notify._util.clock import Clock, id_floor
from notify.errors import BrokerError
from notify.queues.base import Partition, QueuedJob
from notify.queues.broker import PartlyPushed
from notify.queues.broker_client import IN_STORE, BrokerClient, pack
from notify.queues.database import RELAY_TOKEN, DatabaseQueue
from notify.store.database import Store
from notify.store.dialects import ServerNow, is_listed
from notify.store.rows import delete_some, upsert
from notify.store.tables import tickets as table

_STEP = 200
_REFUSED_WAIT = 5.0
_LARGE_WAIT = 3600.0


class Relay:
    """The relay leases, pushes and deletes outbox rows. After a crash they are pushed again with the same dedup ids."""

    def __init__(
        self, store: Store, outbox: DatabaseQueue, clock: Clock, lease: float, stays: Callable[[str], bool]
    ) -> None:
        """`stays` says of an envelope that its job stays in the store, as one does that is too large for the broker."""
        self._store = store
        self._outbox = outbox
        self._clock = clock
        self._lease = lease
        self._stays = stays
        self._failed_at: dict[Partition, float] = {}

    def ordered(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Put failing partitions last: a failure backs off the whole broker, and would block the others."""
        return sorted(partitions, key=lambda partition: (self._failed_at.get(partition, 0.0), partition.rank))

    def move(self, partition: Partition, client: BrokerClient, until: float) -> None:
        """Relay at least one step, and more until `until` by `time.monotonic()`. Raise the broker's error."""
        client.pushing.raise_if_active()
        while self.step(partition, client) == _STEP and time.monotonic() < until:
            pass

    def step(self, partition: Partition, client: BrokerClient) -> int:
        """Relay some jobs, and return how many."""
        now = self._clock.now()
        jobs, _ = self._outbox.claim_from([partition], _STEP, now, RELAY_TOKEN + os.urandom(8).hex(), self._lease)
        if not jobs:
            return 0
        messages = {job.id: pack(job) for job in jobs}
        most = client.broker.most_bytes
        large = {job.id: job for job in jobs if len(messages[job.id].body) > most or self._stays(job.envelope)}
        messages.update((id, pack(job, whole=False)) for id, job in large.items())
        refused, error = client.push(list(messages.values()))
        pushed: list[QueuedJob] = []
        kept: list[QueuedJob] = []
        for job in jobs:
            if job.dedup_id in refused:
                # One that the broker will never take must not stay at the head of its partition.
                kept.append(replace(job, due_at=now + _REFUSED_WAIT) if isinstance(error, PartlyPushed) else job)
            elif job.id in large:
                kept.append(replace(job, due_at=now + _LARGE_WAIT))  # until a worker follows the pointer
            else:
                pushed.append(job)
        self._settle(pushed, kept)
        if error is not None:
            self._failed_at[partition] = time.monotonic()
            raise BrokerError(f"{error} The jobs wait in {self._store.name}.")
        self._failed_at.pop(partition, None)
        return len(jobs)

    def _settle(self, pushed: Sequence[QueuedJob], kept: Sequence[QueuedJob]) -> None:
        self._store.write_alone(lambda connection: self._outbox.settle(connection, pushed, kept))
        for job in kept:
            self._outbox.expect(job.partition, job.due_at, job.id)


def adopt(connection: Connection, queue: DatabaseQueue, jobs: Sequence[QueuedJob], lease: float) -> list[QueuedJob]:
    """Move claims from a broker to the store. Drop duplicates, and return the other jobs as they are now stored."""
    if not jobs:
        return []
    by_dedup_id, taker = {job.dedup_id: job for job in jobs}, os.urandom(8).hex()
    now = connection.execute(select(ServerNow())).scalar_one()
    upsert(connection, table, [{"id": id, "taker": taker, "taken_at": now} for id in sorted(by_dedup_id)], replace=())
    own = select(table.c.id).where(is_listed(table.c.id, connection.dialect.name), table.c.taker == taker)
    taken = set(connection.scalars(own, {"ids": list(by_dedup_id)}))
    first = [job for dedup_id, job in by_dedup_id.items() if dedup_id in taken]
    whole = [job if job.envelope != IN_STORE else queue.filled_in(connection, job) for job in first]
    adopted = [replace(job, hop=job.hop + 1, receipt=None) for job in whole if job is not None]
    queue.push_leased(connection, adopted, now + lease)
    return adopted


def prune(connection: Connection, before: float) -> int:
    return delete_some(connection, table, table.c.id < id_floor(before), table.c.taken_at < before)
