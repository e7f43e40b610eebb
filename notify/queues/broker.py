"""This module defines what a broker's driver implements. A broker carries due jobs, and knows no delays or retries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any, Literal, NamedTuple

from notify.errors import BrokerError
from notify.queues.base import Partition, PartitionStats

Line, LineStats = Partition, PartitionStats  # the names under which drivers import them
Note = tuple[Literal["ok", "note", "warn", "fail"], str]
"""A note is a finding for `notify doctor`. A worker refuses to start on a `fail`."""


class Message(NamedTuple):
    """A message is one due job on its way to a broker. Its `line` is the job's partition."""

    line: Partition
    ticket: str
    """The ticket is the dedup id. A repeated push has the same one, so a broker may drop it."""
    due_at: float
    body: bytes
    """The body is JSON in UTF-8, on one line."""


class Received(NamedTuple):
    """A received message is one that a claim has returned."""

    body: bytes
    receipt: Any
    """The receipt is anything hashable but None. It comes back in `renew` and `acknowledge`."""
    redelivered: bool


class PartlyPushed(BrokerError):
    """This error says that the broker took all messages but `refused`."""

    def __init__(self, reason: str, refused: Sequence[Message] = ()) -> None:
        super().__init__(reason)
        self.refused = refused


@contextmanager
def turn_at(lock: Lock, patience: float) -> Iterator[None]:
    """Lock a shared connection, or raise. If it hangs, senders must not sit out their timeouts one after another."""
    if not lock.acquire(timeout=patience):
        raise BrokerError("its connection is waiting for an answer")
    try:
        yield
    finally:
        lock.release()


class Broker:
    """A broker is the driver for one message server.

    Building one opens no connection. Its methods are called from several threads, and raise whatever they meet.
    """

    name = "the broker"
    """The name appears in messages, so it holds no credentials."""
    secrets: Sequence[str] = ()
    """The secrets are redacted from errors and logs."""
    most_bytes: float = float("inf")
    """A body over this size stays in the store, and a small one that points to it is pushed."""
    most_claimed: int | None = None
    """One `claim` is asked for no more messages. Getting fewer than it asked for means that the partition is empty."""
    runs_jobs = False
    """A broker that runs jobs has workers of its own, so nothing is ever claimed from it."""
    redelivery_is_crash = True

    def attach(self, app: Any) -> None:
        """The app that uses the broker calls this once."""

    def check_line(self, line: Partition) -> None:
        """Raise `OptionError`, at the send call, for a queue name that the broker cannot have."""

    def prepare(self, lines: Sequence[Partition]) -> None:
        """Create what these partitions need. `notify migrate` calls this."""

    def examine(self) -> list[Note]:
        raise NotImplementedError

    def push(self, messages: Sequence[Message], lease: float) -> None:
        """Return only once the broker has them all."""
        raise NotImplementedError

    def heads(self) -> dict[Partition, float | None]:
        """Return the partitions worth a claim, each with the due time of its first message if that is known."""
        raise NotImplementedError

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        """Block until `stop`, and call `ring` when a message has likely come. Without it, idle workers poll."""
        stop.wait()

    def claim(self, line: Partition, limit: int, lease: float) -> list[Received]:
        """Hide up to `limit` messages from others. One not renewed or acknowledged within the lease must come back."""
        raise NotImplementedError

    def renew(self, line: Partition, receipts: Sequence[Any], lease: float) -> Sequence[Any]:
        """Extend the leases, and return the receipts that still stand."""
        raise NotImplementedError

    def acknowledge(self, line: Partition, receipts: Sequence[Any]) -> None:
        """Remove the messages. One that is gone already is no error."""
        raise NotImplementedError

    def stats(self) -> list[PartitionStats]:
        raise NotImplementedError

    @property
    def can_peek(self) -> bool:
        return type(self).peek is not Broker.peek

    def peek(self, line: Partition, limit: int, *, running: bool) -> list[bytes]:
        """Return the first bodies that wait, or some that are claimed, if the broker can. The dashboard shows them."""
        return []

    def close(self) -> None:
        """Drop connections. The broker may be used again afterwards."""

    def after_fork(self) -> None:
        """Forget the parent's connections, locks and threads in a forked child, without closing them."""
