"""What a worker asks of the queue. Every operation takes many jobs; none holds any retry policy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Protocol

import msgspec

from notify.errors import BrokerError

SINGLE, BULK = 0, 1
DEFAULT = "default"
Claims = dict[str, str]
"""Tokens by job id. A worker that lost a job may have claimed it again, so the id alone does not tell."""


class Partition(NamedTuple):
    """Where a job waits: first in, first out by due time."""

    queue: str
    lane: str
    priority: int = SINGLE
    connection: str = DEFAULT
    """A name, so that waiting jobs follow when it is given another URL."""

    @property
    def rank(self) -> int:
        """The priority, as the interface for brokers' drivers calls it."""
        return self.priority


class QueuedJob(msgspec.Struct):
    id: str
    partition: Partition
    due_at: float
    envelope: str
    """What to run. Never changes."""
    history: str | None = None
    """What has happened to it so far."""
    crashes: int = 0
    token: str = ""
    """Names the claim that holds it. Starts with the worker's id."""
    hop: int = 0
    """Differs for each of its trips through a broker."""
    receipt: Any = None
    """The broker's handle, while the claim is the broker's and not the store's."""

    @property
    def dedup_id(self) -> str:
        """The same for every copy of one trip."""
        return f"{self.id}/{self.hop}"


@dataclass(frozen=True, slots=True)
class PartitionStats:
    line: Partition
    due: int
    delayed: int
    running: int
    oldest_due_at: float | None


class Driver(Protocol):
    def heads(self) -> dict[Partition, float]:
        """When the first waiting job of each partition is due."""

    def outage(self) -> BrokerError | None:
        """Why `heads` may have left out some partitions."""

    def marks(self) -> Iterator[object]:
        """Endless. Each is read when asked for, cheaply, and differs from the last if a job has likely been stored."""

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        """Have `ring` called, from other threads, when a broker has likely got a job."""

    def claim(self, partition: Partition, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]: ...

    def renew(self, jobs: Sequence[QueuedJob], lease: float) -> Claims:
        """Extend the leases, and return the claims that still stand."""

    def lapsed(self) -> list[str]:
        """The ids of jobs whose lease in the store has run out."""

    def reclaim(self, ids: Sequence[str]) -> int:
        """Put back those whose lease is still lapsed, counting a crash for each."""
