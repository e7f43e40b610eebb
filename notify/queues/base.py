"""This module defines what a worker asks of the queue. Operations take many jobs, and hold no retry policy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Event
from typing import Any, NamedTuple, Protocol

import msgspec

from notify.errors import BrokerError

SINGLE, BULK = 0, 1
NUMBERED = 32_500
"""A job with a priority of its own, from -100 to 100, waits in the partition of this number less that priority."""
DEFAULT = "default"
PUT_OFF = "put_off_by_provider"
"""A delivery that its provider has put off without using a try has this in its progress."""
Claims = dict[str, str]
"""Claims are tokens by job id. The id is not enough, since a worker that lost a job may have claimed it again."""


class Partition(NamedTuple):
    """A partition is where a job waits. Its jobs are claimed in order of due time."""

    queue: str
    lane: str
    priority: int = SINGLE
    connection: str = DEFAULT
    """The connection is held by name, so that waiting jobs follow when it is given another URL."""

    @property
    def rank(self) -> int:
        """The rank orders claims, lowest first. It is the same for all bulk sends."""
        if self.priority < NUMBERED - 100:
            return min(self.priority, BULK)
        return self.priority - NUMBERED + (BULK if self.priority > NUMBERED else 0)

    @property
    def is_own(self) -> bool:
        """A partition of one tenant's large sends, or of a numbered priority, stays in the store."""
        return self.priority > BULK


@lru_cache(maxsize=50_000)
def line_of(partition: Partition) -> str:
    """Return the name under which the store keeps the partition."""
    return ":".join(map(str, partition[:3] if partition.connection == DEFAULT else partition))


@lru_cache(maxsize=50_000)
def partition_of(line: str) -> Partition:
    queue, lane, priority, *connection = line.split(":")
    return Partition(queue, lane, int(priority), *connection)


class QueuedJob(msgspec.Struct):
    """A queued job is a job as the queue sees it: where it waits, when it is due, and who has claimed it."""

    id: str
    partition: Partition
    due_at: float
    envelope: str
    """The envelope says what to run, and never changes."""
    history: str | None = None
    """The history says what has happened to the job so far."""
    crashes: int = 0
    token: str = ""
    """The token names the claim that holds the job. It starts with the worker's id."""
    hop: int = 0
    """The hop differs for each of the job's trips through a broker."""
    receipt: Any = None
    """The receipt is the broker's handle, while the broker holds the claim and the store does not."""

    @property
    def dedup_id(self) -> str:
        """The dedup id is the same for every copy of one hop."""
        return f"{self.id}/{self.hop}"


@dataclass(frozen=True, slots=True)
class PartitionStats:
    """These statistics count the jobs of one partition, which `line` names."""

    line: Partition
    due: int
    delayed: int
    running: int
    oldest_due_at: float | None
    retrying: int = 0
    """These of the delayed jobs have failed an attempt, or were put off by their provider."""


class Driver(Protocol):
    """A driver is the queue as a worker uses it."""

    def heads(self, *, thorough: bool = True) -> dict[Partition, float]:
        """Return when the first waiting job of each partition is due.

        Unless it is `thorough`, a time may be too early, and a job that is old or not due soon may be overlooked.
        """

    def expect(self, partition: Partition, due_at: float, id: str) -> None:
        """Have the next `heads` see a job that this process has just stored."""

    def outage(self) -> BrokerError | None:
        """Return the error for which `heads` may have left out some partitions."""

    def marks(self) -> Iterator[object]:
        """Yield cheap readings without end. One differs from the last if a job has likely been stored."""

    def listen(self, wake: Callable[[], object], stop: Event) -> None:
        """Have `wake` called, from other threads, when a broker has likely got a job."""

    def claim_from(
        self, partitions: Sequence[Partition], limit: int, due_by: float, token: str, lease: float
    ) -> tuple[list[QueuedJob], int]:
        """Claim from the first of the partitions that `heads` has shown, and perhaps from those that follow.

        Return the jobs, and how many partitions are now empty. A broker may have more although it gave fewer.
        """

    def renew(self, jobs: Sequence[QueuedJob], lease: float) -> Claims:
        """Extend the leases, and return the claims that still stand."""

    def lapsed(self) -> list[str]:
        """Return the ids of the jobs whose lease in the store has run out."""

    def reclaim(self, ids: Sequence[str]) -> int:
        """Requeue the jobs whose lease is still lapsed, and count a crash for each."""
