"""The heartbeat is a thread that renews this worker's leases and takes back those of dead workers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from notify._util.text import report_outage
from notify.errors import StoreError
from notify.jobs.execution.attempt import Attempt
from notify.queues.base import Driver

log = logging.getLogger("notify")
_BEATS_PER_LEASE = 4


class Heartbeat:
    def __init__(self, queue: Driver, lease: float, announce: Callable[[list[str]], float] | None) -> None:
        """`announce` is a write that shows the store to be healthy. Without it, no one else's jobs are taken."""
        self._queue = queue
        self._lease = lease
        self._announce = announce
        self._held: set[Attempt] = set()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._last_beat = time.monotonic()
        self._has_seen_stall = False
        self._healthy_since = float("inf")
        self._broker_thread: threading.Thread | None = None
        self.thread = threading.Thread(target=self._run, name="notify-heartbeat", daemon=True)

    def hold(self, attempts: Iterable[Attempt], asked_at: float) -> None:
        with self._lock:
            for attempt in attempts:
                attempt.lease_ends = asked_at + self._lease
                self._held.add(attempt)
                if attempt.job.receipt is not None and self._broker_thread is None:
                    # One of their own, so that a stalled store costs no lease in a broker, nor the other way round.
                    self._broker_thread = threading.Thread(
                        target=self._run_for_brokers, name="notify-heartbeat", daemon=True
                    )
                    self._broker_thread.start()

    def release(self, attempts: Iterable[Attempt]) -> None:
        with self._lock:
            self._held.difference_update(attempts)

    def stop(self) -> None:
        self._stop.set()

    def renew(self, extra: float = 0.0, *, in_brokers: bool = False) -> None:
        with self._lock:
            attempts = [attempt for attempt in self._held if (attempt.job.receipt is not None) == in_brokers]
        if attempts:
            asked_at = time.monotonic()
            kept = self._queue.renew([attempt.job for attempt in attempts], self._lease + extra)
            for attempt in attempts:
                if kept.get(attempt.job.id) == attempt.job.token:
                    attempt.lease_ends = asked_at + self._lease
                elif (attempt.job.receipt is not None) == in_brokers:  # else it has moved to the store meanwhile
                    attempt.lease_ends = 0.0

    def _run_for_brokers(self) -> None:
        while not self._stop.wait(self._lease / _BEATS_PER_LEASE):
            with suppress(StoreError):  # of a job that has just moved, and is the other thread's now
                self.renew(in_brokers=True)

    def _run(self) -> None:
        wait = 0.0
        while not self._stop.wait(wait):
            try:
                self.beat()
                wait = self._lease / _BEATS_PER_LEASE
            except StoreError as error:
                report_outage("Leases could not be renewed", error)
                self.note_stall()
                wait = min(self._lease / 10, 1.0)

    def note_stall(self) -> None:
        self._has_seen_stall, self._healthy_since = True, float("inf")

    def beat(self) -> None:
        self.renew()
        if self._announce is None:
            return
        # Read before the write that proves health, so that a stall in between cannot pass for others' deaths.
        lapsed = self._queue.lapsed()
        if lapsed:
            self._queue.reclaim([])  # waits, as their owners do, if only the queue's own table is locked
        seen_for = self._announce(lapsed)
        now = time.monotonic()
        if now - self._last_beat > self._lease / 2:
            self._has_seen_stall, self._healthy_since = True, now
        self._healthy_since, self._last_beat = min(self._healthy_since, now), now
        # After a stall, or at the start, living owners get one whole lease to renew. The wait of earlier workers
        # counts, or those that each live for less than a lease would never take anything back.
        waited = max(now - self._healthy_since, 0.0 if self._has_seen_stall else seen_for)
        if lapsed and waited >= self._lease and (count := self._queue.reclaim(lapsed)):
            log.warning("Took back %d jobs from a worker that has stopped renewing them.", count)
