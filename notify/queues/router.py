"""The router, `app.queue`, presents the store's queue and every broker as one driver."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import takewhile
from threading import Event
from typing import Any

from sqlalchemy import Connection

from notify._util.clock import Clock
from notify._util.text import report_outage
from notify.errors import BrokerError, ConfigurationError
from notify.queues import outbox
from notify.queues.base import DEFAULT, Claims, Partition, PartitionStats, QueuedJob
from notify.queues.broker import Broker
from notify.queues.broker_client import BrokerClient, pack
from notify.queues.database import DatabaseQueue
from notify.queues.outbox import Relay
from notify.queues.turns import Turns
from notify.store.database import Store

_RELAY_SECONDS = 0.1
_MOST_AHEAD_OF_A_TURN = 1000


class QueueRouter:
    """The queue router sends each operation to the store or to the broker of the job's connection."""

    def __init__(
        self,
        store: Store,
        brokers: Mapping[str, Broker],
        clock: Clock,
        lease: float,
        is_plain: Callable[[str], bool],
        stays_in_store: Callable[[str], bool],
    ) -> None:
        """`is_plain` says of an envelope that its job, if it succeeds, leaves nothing in the store."""
        self.database = DatabaseQueue(store)
        self._store = store
        self._clock = clock
        self._lease = lease
        self._is_plain = is_plain
        self._relay = Relay(store, self.database, clock, lease, stays_in_store)
        clients: dict[int, BrokerClient] = {}
        self._client_of = {name: clients.setdefault(id(b), BrokerClient(name, b, lease)) for name, b in brokers.items()}
        self.clients = list(clients.values())
        self._serves_store = True
        self._turns = Turns()
        self._outage: BrokerError | None = None

    def only(self, name: str) -> "QueueRouter":
        """Return a view for a worker that serves one connection."""
        view, client = copy(self), self._client_of.get(name)
        view.clients, view._serves_store = ([client], False) if client else ([], True)
        return view

    def broker_of(self, name: str) -> Broker | None:
        """Return the broker, or None for the store, which also runs the jobs of a name that is no longer configured."""
        client = self._client_of.get(name)
        return client.broker if client else None

    def is_run_by(self, name: str, workers_connection: str | None) -> bool:
        """Return whether a worker for that connection, or with None for all, runs the jobs of `name`."""
        client = self._client_of.get(name)
        if workers_connection is None:
            return client is None or not client.broker.runs_jobs
        return client is self._client_of.get(workers_connection)

    def refuse_unfit_brokers(self) -> None:
        for client in self.clients:
            with suppress(BrokerError):  # a worker waits for a broker that is down
                for level, message in client.examine():
                    if level == "fail":
                        raise ConfigurationError(message)

    # Sending

    def push_direct(self, jobs: Sequence[QueuedJob]) -> None:
        """Push due jobs straight to their brokers. What a broker does not take goes to the outbox."""
        by_client: defaultdict[BrokerClient, list[QueuedJob]] = defaultdict(list)
        for job in jobs:
            by_client[self._client_of[job.partition.connection]].append(job)
        left: list[QueuedJob] = []
        for client, own in by_client.items():
            fitting = [message for message in map(pack, own) if len(message.body) <= client.broker.most_bytes]
            refused, error = client.push(fitting) if fitting else (set(), None)
            if error is not None:
                report_outage("Jobs could not be pushed and wait in the database", error)
            pushed = {message.ticket for message in fitting} - refused
            left += [job for job in own if job.dedup_id not in pushed]
        if left:
            # A push that timed out may have arrived, and its job may be in the store by now.
            self._store.write_alone(lambda connection: self.database.push_missing(connection, left))

    # Working

    def heads(self, *, thorough: bool = True) -> dict[Partition, float]:
        if not self._client_of:
            return self.database.heads(thorough=thorough)
        stored, now = self.relay(thorough=thorough), self._clock.now()
        heads = {partition: due_at for partition, due_at in stored.items() if self._is_claimable(partition)}
        for client in self.clients:
            try:
                heads.update({} if client.broker.runs_jobs else client.heads(now))
            except BrokerError as error:
                self._outage = error
        return heads

    def _is_claimable(self, partition: Partition) -> bool:
        client = self._client_of.get(partition.connection)
        if client is None:
            return self._serves_store
        return client in self.clients and (client.pushing.error is None or self._carrier_of(partition) is None)

    def _carrier_of(self, partition: Partition) -> BrokerClient | None:
        """Workers claim a tenant's own partition from the store, unless the broker has workers of its own."""
        client = self._client_of.get(partition.connection)
        return None if client is None or (partition.is_own and not client.broker.runs_jobs) else client

    def relay(self, held_back: Collection[str] = (), *, thorough: bool = True) -> dict[Partition, float]:
        """Relay due jobs for a moment, except in the queues `held_back`. Return the store's heads afterwards."""
        heads, now, outage = self.database.heads(thorough=thorough), self._clock.now(), None
        due = [partition for partition, due_at in heads.items() if due_at <= now and partition.queue not in held_back]
        due = [partition for partition in due if self._carrier_of(partition) in self.clients]
        until = time.monotonic() + _RELAY_SECONDS
        for partition in self._relay.ordered([each for each in due if not each.is_own]):
            try:
                self._relay.move(partition, self._client_of[partition.connection], until)
            except BrokerError as error:
                outage = error
        served_at = self._turns.among(due)
        for client in self.clients if served_at else ():
            own = [each for each in served_at if each.is_own and self._carrier_of(each) is client]
            try:
                self._relay_in_turn(client, sorted(own, key=served_at.__getitem__))
            except BrokerError as error:
                outage = error
        self._outage = outage
        return self.database.heads(thorough=thorough) if due else heads

    def _relay_in_turn(self, client: BrokerClient, partitions: Sequence[Partition]) -> None:
        """The broker is kept short of jobs, since what it has can no longer be overtaken."""
        if partitions:
            client.pushing.raise_if_active()
            depths = {each.line.queue: each.due for each in client.stats()}
            for partition in partitions:
                queue = partition.queue if partition.queue in depths else DEFAULT
                if depths.get(queue, 0) < _MOST_AHEAD_OF_A_TURN:
                    self._turns.note([partition])
                    depths[queue] = depths.get(queue, 0) + self._relay.step(partition, client)

    def expect(self, partition: Partition, due_at: float, id: str) -> None:
        self.database.expect(partition, due_at, id)

    def outage(self) -> BrokerError | None:
        return self._outage

    def marks(self) -> Iterator[object]:
        return self.database.marks()

    def listen(self, wake: Callable[[], object], stop: Event) -> None:
        for client in self.clients:
            client.listen(wake, stop)

    def claim_from(
        self, partitions: Sequence[Partition], limit: int, due_by: float, token: str, lease: float
    ) -> tuple[list[QueuedJob], int]:
        if stored := list(takewhile(lambda each: self._carrier_of(each) is None, partitions[:limit])):
            return self.database.claim_from(stored, limit, due_by, token, lease)
        jobs = self.claim(partitions[0], limit, due_by, token, lease)
        return jobs, len(jobs) < self._client_of[partitions[0].connection].capped(limit)

    def claim(self, partition: Partition, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]:
        client = self._carrier_of(partition)
        if client is None:
            return self.database.claim(partition, limit, due_by, token, lease)
        if client.broker.runs_jobs:
            return []
        claimed = client.claim(partition, limit, self._clock.now(), token, lease)
        has_duplicates = len({job.id for job, _ in claimed}) < len(claimed)
        plain: list[QueuedJob] = []
        others: list[QueuedJob] = []
        for job, redelivered in claimed:
            needs_store = has_duplicates or redelivered or job.crashes or not self._is_plain(job.envelope)
            (others if needs_store else plain).append(job)
        return sorted([*plain, *self._take_over(others, lease)], key=lambda job: job.due_at) if others else plain

    def _take_over(self, jobs: Sequence[QueuedJob], lease: float) -> list[QueuedJob]:
        adopted = self._store.write_alone(lambda connection: self.adopt(connection, jobs, lease))
        self.acknowledge(jobs)
        return adopted

    def adopt(self, connection: Connection, jobs: Sequence[QueuedJob], lease: float | None = None) -> list[QueuedJob]:
        """Move these claims to the store. The caller acknowledges them once this has committed."""
        return outbox.adopt(connection, self.database, jobs, lease or self._lease)

    def secure(self, jobs: Sequence[QueuedJob]) -> None:
        """Make these claims the store's, so that other processes can see them."""
        if in_broker := [job for job in jobs if job.receipt is not None]:
            self._take_over(in_broker, self._lease)
            for job in in_broker:
                job.receipt = None

    def acknowledge(self, jobs: Sequence[QueuedJob]) -> Claims:
        """Remove the jobs from their brokers, and return the claims for which that worked."""
        done: Claims = {}
        for partition, own in _by_receipt(jobs).items():
            try:
                self._client_of[partition.connection].acknowledge(partition, list(own))
            except BrokerError as error:
                report_outage("Finished jobs could not be removed from the broker", error)
            else:
                done.update((job.id, job.token) for job in own.values())
        return done

    def renew(self, jobs: Sequence[QueuedJob], lease: float) -> Claims:
        kept: Claims = {}
        silent: set[str] = set()
        for partition, own in _by_receipt(jobs).items():
            try:
                if partition.connection not in silent:
                    standing = self._client_of[partition.connection].renew(partition, list(own), lease)
                    kept.update((own[receipt].id, own[receipt].token) for receipt in standing)
            except BrokerError as error:
                silent.add(partition.connection)
                report_outage("Leases could not be renewed", error)
        stored = [job for job in jobs if job.receipt is None]
        return kept | self.database.renew(stored, lease) if stored else kept

    def lapsed(self) -> list[str]:
        return self.database.lapsed()

    def reclaim(self, ids: Sequence[str]) -> int:
        return self.database.reclaim(ids)

    def stats(self, now: float, outages: dict[str, str] | None = None) -> list[PartitionStats]:
        """Count the jobs. A partition may be listed twice: as it stands in the store, and in its broker.

        A broker that is down raises, unless there is `outages` to note it in.
        """
        stats = self.database.stats(now)
        for client in self.clients:
            try:
                stats += client.stats()
            except BrokerError as error:
                if outages is None:
                    raise
                outages[client.name] = str(error)
        return stats


def _by_receipt(jobs: Sequence[QueuedJob]) -> dict[Partition, dict[Any, QueuedJob]]:
    """Group the jobs that a broker holds by the partition that they were claimed from, and by their receipt."""
    partitions: defaultdict[Partition, dict[Any, QueuedJob]] = defaultdict(dict)
    for job in jobs:
        if (held := job.receipt) is not None:
            partitions[held[0]][held[1]] = job
    return partitions
