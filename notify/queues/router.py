"""`app.queue`: the store's queue and every broker, as one driver."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from threading import Event
from typing import Any

from sqlalchemy import Connection

from notify._util.clock import Clock
from notify._util.text import report_outage
from notify.errors import BrokerError, ConfigurationError
from notify.queues import outbox
from notify.queues.base import Claims, Line, LineStats, QueuedJob
from notify.queues.broker import Broker
from notify.queues.broker_client import Link, pack
from notify.queues.database import SqlQueue
from notify.queues.outbox import Relay
from notify.store.database import Store

_RELAY_SECONDS = 0.1


class Connections:
    def __init__(
        self, store: Store, brokers: Mapping[str, Broker], clock: Clock, lease: float, is_plain: Callable[[str], bool]
    ) -> None:
        """`is_plain` says of an envelope that its job, if it succeeds, leaves nothing in the store."""
        self.sql = SqlQueue(store)
        self._store = store
        self._clock = clock
        self._lease = lease
        self._is_plain = is_plain
        self._relay = Relay(store, self.sql, clock, lease)
        links: dict[int, Link] = {}
        self._link_of = {name: links.setdefault(id(b), Link(name, b, lease)) for name, b in brokers.items()}
        self.links = list(links.values())
        self._serves_store = True
        self._outage: BrokerError | None = None

    def only(self, name: str) -> "Connections":
        """A view for a worker that serves one connection."""
        view, link = copy(self), self._link_of.get(name)
        view.links, view._serves_store = ([link], False) if link else ([], True)
        return view

    def broker_of(self, name: str) -> Broker | None:
        """None for the store, which also runs the jobs of a name that is no longer configured."""
        link = self._link_of.get(name)
        return link.broker if link else None

    def is_run_by(self, name: str, workers_connection: str | None) -> bool:
        """Whether a worker for that connection, or with None for all, runs the jobs of `name`."""
        link = self._link_of.get(name)
        if workers_connection is None:
            return link is None or not link.broker.runs_jobs
        return link is self._link_of.get(workers_connection)

    def refuse_unfit_brokers(self) -> None:
        for link in self.links:
            with suppress(BrokerError):  # a worker waits for a broker that is down
                for level, message in link.examine():
                    if level == "fail":
                        raise ConfigurationError(message)

    # Sending

    def push_past_store(self, jobs: Sequence[QueuedJob]) -> None:
        """For due jobs that all have a broker. What it does not take goes to the waiting room."""
        by_link: defaultdict[Link, list[QueuedJob]] = defaultdict(list)
        for job in jobs:
            by_link[self._link_of[job.line.connection]].append(job)
        left: list[QueuedJob] = []
        for link, own in by_link.items():
            fitting = [message for message in map(pack, own) if len(message.body) <= link.broker.most_bytes]
            refused, error = link.push(fitting) if fitting else (set(), None)
            if error is not None:
                report_outage("Jobs could not be pushed and wait in the database", error)
            pushed = {message.ticket for message in fitting} - refused
            left += [job for job in own if job.ticket not in pushed]
        if left:
            # A push that timed out may have arrived, and its job may be in the store by now.
            self._store.write_alone(lambda connection: self.sql.push_missing(connection, left))

    # Working

    def heads(self) -> dict[Line, float]:
        if not self._link_of:
            return self.sql.heads()
        stored, now = self.relay(), self._clock.now()
        heads = {line: due_at for line, due_at in stored.items() if self._is_worth_a_look(line)}
        for link in self.links:
            try:
                heads.update({} if link.broker.runs_jobs else link.heads(now))
            except BrokerError as error:
                self._outage = error
        return heads

    def _is_worth_a_look(self, line: Line) -> bool:
        link = self._link_of.get(line.connection)
        return self._serves_store if link is None else link in self.links and link.pushing.trouble is None

    def relay(self, held_back: Collection[str] = ()) -> dict[Line, float]:
        """Push what is due, for a moment, but for the queues `held_back`. Returns the store's heads afterwards."""
        heads, now, outage = self.sql.heads(), self._clock.now(), None
        due = [line for line, due_at in heads.items() if due_at <= now and line.queue not in held_back]
        due = [line for line in due if self._link_of.get(line.connection) in self.links]
        until = time.monotonic() + _RELAY_SECONDS
        for line in self._relay.in_turn(due):
            try:
                self._relay.move(line, self._link_of[line.connection], until)
            except BrokerError as error:
                outage = error
        self._outage = outage
        return self.sql.heads() if due else heads

    def outage(self) -> BrokerError | None:
        return self._outage

    def marks(self) -> Iterator[object]:
        return self.sql.marks()

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        for link in self.links:
            link.listen(ring, stop)

    def claim(self, line: Line, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]:
        link = self._link_of.get(line.connection)
        if link is None:
            return self.sql.claim(line, limit, due_by, token, lease)
        if link.broker.runs_jobs:
            return []
        claimed = link.claim(line, limit, self._clock.now(), token, lease)
        has_twins = len({job.id for job, _ in claimed}) < len(claimed)
        plain: list[QueuedJob] = []
        others: list[QueuedJob] = []
        for job, redelivered in claimed:
            needs_store = has_twins or redelivered or job.crashes or not self._is_plain(job.envelope)
            (others if needs_store else plain).append(job)
        return sorted([*plain, *self._take_over(others, lease)], key=lambda job: job.due_at) if others else plain

    def _take_over(self, jobs: Sequence[QueuedJob], lease: float) -> list[QueuedJob]:
        adopted = self._store.write_alone(lambda connection: self.adopt(connection, jobs, lease))
        self.acknowledge(jobs)
        return adopted

    def adopt(self, connection: Connection, jobs: Sequence[QueuedJob], lease: float | None = None) -> list[QueuedJob]:
        """Acknowledge them once this has committed."""
        return outbox.adopt(connection, self.sql, jobs, lease or self._lease)

    def secure(self, jobs: Sequence[QueuedJob]) -> None:
        """Make these claims the store's, so that other processes can see them."""
        if lent := [job for job in jobs if job.receipt is not None]:
            self._take_over(lent, self._lease)
            for job in lent:
                job.receipt = None

    def acknowledge(self, jobs: Sequence[QueuedJob]) -> Claims:
        """Remove them from their brokers. Returns those for which that worked."""
        done: Claims = {}
        for line, own in _lent(jobs).items():
            try:
                self._link_of[line.connection].acknowledge(line, list(own))
            except BrokerError as error:
                report_outage("Finished jobs could not be removed from the broker", error)
            else:
                done.update((job.id, job.token) for job in own.values())
        return done

    def renew(self, jobs: Sequence[QueuedJob], lease: float) -> Claims:
        kept: Claims = {}
        silent: set[str] = set()
        for line, own in _lent(jobs).items():
            try:
                if line.connection not in silent:
                    standing = self._link_of[line.connection].renew(line, list(own), lease)
                    kept.update((own[receipt].id, own[receipt].token) for receipt in standing)
            except BrokerError as error:
                silent.add(line.connection)
                report_outage("Leases could not be renewed", error)
        stored = [job for job in jobs if job.receipt is None]
        return kept | self.sql.renew(stored, lease) if stored else kept

    def lapsed(self) -> list[str]:
        return self.sql.lapsed()

    def reclaim(self, ids: Sequence[str]) -> int:
        return self.sql.reclaim(ids)

    def stats(self, now: float, outages: dict[str, str] | None = None) -> list[LineStats]:
        """A line may be listed twice: as it stands in the store, and in its broker.

        A broker that is down raises, unless there is `outages` to note it in.
        """
        stats = self.sql.stats(now)
        for link in self.links:
            try:
                stats += link.stats()
            except BrokerError as error:
                if outages is None:
                    raise
                outages[link.name] = str(error)
        return stats


def _lent(jobs: Sequence[QueuedJob]) -> dict[Line, dict[Any, QueuedJob]]:
    """Those that a broker holds, by the line that they were claimed from and their receipt."""
    lines: defaultdict[Line, dict[Any, QueuedJob]] = defaultdict(dict)
    for job in jobs:
        if (held := job.receipt) is not None:
            lines[held[0]][held[1]] = job
    return lines
