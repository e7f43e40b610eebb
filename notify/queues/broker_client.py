"""A broker's client packs jobs into messages, and backs off while the broker is down."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from notify._util.clock import new_id
from notify._util.text import redact
from notify.errors import BrokerError
from notify.queues.base import DEFAULT, Partition, PartitionStats, QueuedJob
from notify.queues.broker import Broker, Message, Note, PartlyPushed

IN_STORE = ""
"""This value stands for an envelope that is too large for the broker."""


class _Body(msgspec.Struct, omit_defaults=True):
    """A body is the stored form of a broker's message. `line` is the partition and `leg` the hop."""

    id: str
    line: tuple[str, str, int]
    due_at: float
    envelope: str
    history: str | None = None
    crashes: int = 0
    leg: int = 0


_decode = msgspec.json.Decoder(_Body).decode


def pack(job: QueuedJob, *, whole: bool = True) -> Message:
    envelope, history = (job.envelope, job.history) if whole else (IN_STORE, None)
    body = _Body(job.id, job.partition[:3], job.due_at, envelope, history, job.crashes, job.hop)
    return Message(job.partition._replace(connection=DEFAULT), job.dedup_id, job.due_at, msgspec.json.encode(body))


def unpack(data: bytes, partition: Partition, token: str) -> QueuedJob:
    """Decode a message. A foreign one becomes a job that fails as unreadable, so that it is kept and blocks nothing."""
    try:
        body = _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return QueuedJob(new_id(time.time()), partition, time.time(), repr(data), token=token)
    if body.line != partition[:3]:
        partition = Partition(*body.line, partition.connection)
    return QueuedJob(body.id, partition, body.due_at, body.envelope, body.history, body.crashes, token, body.leg)


T = TypeVar("T")
_SHORTEST_BACKOFF = 0.5
_HANG = 1.0
_PROBE_PATIENCE = 0.1
_AFTER_LISTENING_FAILED = 1.0


class Backoff:
    """A backoff fails calls at once for a while after a failure, so that callers do not each wait for a timeout."""

    def __init__(self, probe: Callable[[], object] | None = None) -> None:
        """With a `probe`, the backoff after a hang lasts until the probe, in its own thread, gets any answer."""
        self.error: str | None = None
        self._until = 0.0
        self._probe = probe
        self._hangs = False
        self._prober: threading.Thread | None = None

    def begin(self, error: str, took: float) -> None:
        self.error, self._until = error, time.monotonic() + _SHORTEST_BACKOFF + 2 * took
        self._hangs = took >= _HANG

    def raise_if_active(self) -> None:
        if (error := self.error) is not None and (time.monotonic() < self._until or self._still_hangs()):
            raise BrokerError(error)

    def _still_hangs(self) -> bool:
        if self._probe is None:
            return False
        if self._hangs and not (self._prober and self._prober.is_alive()):
            self._prober = prober = threading.Thread(
                target=self._ask, args=[self._probe], name="notify-probe", daemon=True
            )
            prober.start()
            prober.join(_PROBE_PATIENCE)
        return self._hangs

    def _ask(self, probe: Callable[[], object]) -> None:
        began = time.monotonic()
        try:
            probe()
        except Exception:
            if time.monotonic() - began >= _HANG:
                self._until = time.monotonic() + _HANG
                return
        self._hangs = False


class BrokerClient:
    """A broker client calls one broker for one connection, and turns its failures into `BrokerError`."""

    def __init__(self, name: str, broker: Broker, lease: float) -> None:
        self.name = name
        self.broker = broker
        # A process whose own workers run the jobs forks at any time, which a stray thread must not be caught in.
        probe = None if broker.runs_jobs else lambda: broker.stats()
        # Two backoffs, since a broker that is full must still be drained.
        self.pushing, self.claiming = Backoff(probe), Backoff(probe)
        self._lease = lease
        self._served_at: dict[Partition, float] = {}

    def call(self, operation: Callable[..., T], *arguments: Any, backoff: Backoff | None = None) -> T:
        began, backoff = time.monotonic(), backoff or Backoff()
        backoff.raise_if_active()
        try:
            result = operation(*arguments)
        except PartlyPushed as error:
            backoff.error = None
            raise PartlyPushed(self._explain(error), error.refused) from None
        except Exception as error:
            backoff.begin(self._explain(error), time.monotonic() - began)
            raise BrokerError(self._explain(error)) from None
        backoff.error = None
        return result

    def _explain(self, error: Exception) -> str:
        return redact(f"{self.broker.name}: {(str(error) or type(error).__name__).rstrip('.')}.", self.broker.secrets)

    def push(self, messages: Sequence[Message]) -> tuple[set[str], BrokerError | None]:
        """Push the messages. Return the dedup ids of those that the broker may not have, and the error."""
        try:
            self.call(self.broker.push, messages, self._lease, backoff=self.pushing)
        except BrokerError as error:
            refused = error.refused if isinstance(error, PartlyPushed) else messages
            return {message.ticket for message in refused}, error
        return set(), None

    def heads(self, now: float) -> dict[Partition, float]:
        # Where the age of a partition is unknown, partitions take turns.
        return {
            self._own(partition): min(now, self._served_at.get(partition, 0.0) if due_at is None else due_at)
            for partition, due_at in self.call(self.broker.heads, backoff=self.claiming).items()
        }

    def claim(
        self, partition: Partition, limit: int, now: float, token: str, lease: float
    ) -> list[tuple[QueuedJob, bool]]:
        """Claim jobs, and say of each whether the broker has delivered it before."""
        self._served_at[_bare(partition)] = now
        claimed, limit = [], self.capped(limit)
        for received in self.call(self.broker.claim, _bare(partition), limit, lease, backoff=self.claiming):
            job = unpack(received.body, partition, token)
            job.receipt = (partition, received.receipt)
            job.crashes += received.redelivered and self.broker.redelivery_is_crash
            claimed.append((job, received.redelivered))
        return claimed

    def capped(self, limit: int) -> int:
        return min(limit, self.broker.most_claimed or limit)

    def renew(self, partition: Partition, receipts: Sequence[Any], lease: float) -> set[Any]:
        return set(self.call(self.broker.renew, _bare(partition), receipts, lease))

    def acknowledge(self, partition: Partition, receipts: Sequence[Any]) -> None:
        self.call(self.broker.acknowledge, _bare(partition), receipts, backoff=self.claiming)

    def stats(self) -> list[PartitionStats]:
        return [replace(stats, line=self._own(stats.line)) for stats in self.call(self.broker.stats)]

    def listed(self, queue: str | None, limit: int, *, running: bool) -> list[QueuedJob]:
        if not self.broker.can_peek:
            return []
        having = [stats for stats in self.stats() if (stats.running if running else stats.due)]
        having.sort(key=lambda stats: stats.oldest_due_at or 0)
        partitions = [stats.line for stats in having if queue in (None, stats.line.queue)][:limit]
        peek = partial(self.broker.peek, running=running)
        return [
            unpack(body, partition, "") for partition in partitions for body in self.call(peek, _bare(partition), limit)
        ]

    def examine(self) -> list[Note]:
        return self.call(self.broker.examine)

    def listen(self, wake: Callable[[], object], stop: threading.Event) -> None:
        def run() -> None:
            while not stop.is_set():
                try:
                    self.broker.listen(wake, stop)
                except Exception:  # only a hint: the worker's next look reports the outage
                    stop.wait(_AFTER_LISTENING_FAILED)

        threading.Thread(target=run, name=f"notify-listener-{self.name}", daemon=True).start()

    def _own(self, partition: Partition) -> Partition:
        return partition if partition.connection == self.name else Partition(*partition[:3], self.name)


def _bare(partition: Partition) -> Partition:
    return partition._replace(connection=DEFAULT)
