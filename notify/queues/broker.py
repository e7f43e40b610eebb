"""What a driver for a broker implements. It carries bytes that are due now, and knows no delays or retries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any, Literal, NamedTuple

from notify.errors import BrokerError
from notify.queues.base import Partition, PartitionStats

Line, LineStats = Partition, PartitionStats  # the names under which drivers import them
Note = tuple[Literal["ok", "note", "warn", "fail"], str]
"""For `notify doctor`. A worker refuses to start on a `fail`."""


class Message(NamedTuple):
    line: Partition
    ticket: str
    """A push that is repeated has the same one, so a broker may drop it."""
    due_at: float
    body: bytes
    """JSON in UTF-8, on one line."""


class Received(NamedTuple):
    body: bytes
    receipt: Any
    """Anything hashable but None. It comes back in `renew` and `acknowledge`."""
    redelivered: bool


class PartlyPushed(BrokerError):
    """The broker took all but `refused`."""

    def __init__(self, reason: str, refused: Sequence[Message] = ()) -> None:
        super().__init__(reason)
        self.refused = refused


@contextmanager
def turn_at(lock: Lock, patience: float) -> Iterator[None]:
    """For a connection that threads share. If it hangs, senders must not sit out their timeouts one after another."""
    if not lock.acquire(timeout=patience):
        raise BrokerError("its connection is waiting for an answer")
    try:
        yield
    finally:
        lock.release()


class Broker:
    """Building one opens no connection. Methods are called from several threads, and raise whatever they meet."""

    name = "the broker"
    """For messages, so without credentials."""
    secrets: Sequence[str] = ()
    """Blanked out of errors and logs."""
    most_bytes: float = float("inf")
    """A larger body stays in the store, and a small one that points to it is pushed."""
    runs_jobs = False
    """Whether workers of its own run the jobs, so that nothing is ever claimed from it."""
    redelivery_is_crash = True

    def attach(self, app: Any) -> None:
        """Called once, by the app that uses it."""

    def check_line(self, line: Partition) -> None:
        """Called at the send call. Raise `OptionError` for a queue name that the broker cannot have."""

    def prepare(self, lines: Sequence[Partition]) -> None:
        """Called by `notify migrate`."""

    def examine(self) -> list[Note]:
        raise NotImplementedError

    def push(self, messages: Sequence[Message], lease: float) -> None:
        """Return only once the broker has them all."""
        raise NotImplementedError

    def heads(self) -> dict[Partition, float | None]:
        """The lines worth a claim, each with the due time of its first message if that is known."""
        raise NotImplementedError

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        """Block until `stop`, and call `ring` when a message has likely come. Without it, idle workers poll."""
        stop.wait()

    def claim(self, line: Partition, limit: int, lease: float) -> list[Received]:
        """Hide up to `limit` from others. What is not renewed or acknowledged within the lease must come back."""
        raise NotImplementedError

    def renew(self, line: Partition, receipts: Sequence[Any], lease: float) -> Sequence[Any]:
        """Returns the receipts that still stand."""
        raise NotImplementedError

    def acknowledge(self, line: Partition, receipts: Sequence[Any]) -> None:
        """Remove them. One that is gone already is no error."""
        raise NotImplementedError

    def stats(self) -> list[PartitionStats]:
        raise NotImplementedError

    def peek(self, line: Partition, limit: int, *, running: bool) -> list[bytes]:
        """For the dashboard, where the broker can tell: the first bodies that wait, or some that are claimed."""
        return []

    def close(self) -> None:
        """Drop connections. It may be used again afterwards."""

    def after_fork(self) -> None:
        """In the child: forget the parent's connections, locks and threads, without closing them."""
