"""The supervisor's end of one child process."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection

from notify.supervisor.messages import STOP_SIGNALS, Claim, Orders, Prefer, Report

Target = Callable[[Connection, Orders], None]

_SILENT_SHARE_OF_LEASE = 0.7
_SHORTEST_SILENCE = 1.5
_EXIT_SECONDS = 5.0
_BURIAL_SECONDS = 10.0


class ChildProcess:
    def __init__(self, target: Target, orders: Orders) -> None:
        self.orders = orders
        self.pool = orders.pool
        self.waits: dict[str, float] = {}
        self._preferred: str | None = None
        self.ready = False
        self.replaced = False
        self.handled = 0
        self.ending: str | None = None
        self.needs_burial = True
        self.verdicts: dict[Claim, bytes] = {}
        self.heard_at = time.monotonic()
        self._silence_limit = self._kill_at = float("inf")
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=target, args=(theirs, orders), name=f"notify-{orders.role}")
        # The child inherits the mask, so a Ctrl-C waits until it has its handlers. Starting the tracker resets it.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        theirs.close()

    @property
    def jobs_left(self) -> int | None:
        """Of its share of `--max-jobs`."""
        return None if self.orders.max_jobs is None else max(self.orders.max_jobs - self.handled, 0)

    @property
    def cause_of_death(self) -> str:
        code = self.process.exitcode or 0
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    def is_overdue(self, now: float) -> bool:
        return now - self.heard_at > self._silence_limit or now > self._kill_at

    def hear(self) -> Iterator[Report]:
        while report := self._receive():
            self.heard_at = time.monotonic()
            if report.kind == "ready":
                self.ready = True
                self._silence_limit = max(report.value * _SILENT_SHARE_OF_LEASE, _SHORTEST_SILENCE)
            elif report.kind == "alive":
                self.handled = report.value
            elif report.kind == "waits":
                self.waits = report.value
            elif report.kind == "pools":
                self.pool = report.value[0]
            elif report.kind == "verdicts":
                self.verdicts.update(report.value)
            elif report.kind == "ending":
                self.ending, self.handled, self.needs_burial = report.value
                self._silence_limit = _EXIT_SECONDS
            yield report

    def _receive(self) -> Report | None:
        try:
            return self.pipe.recv() if self.pipe.poll() else None
        except (EOFError, OSError):
            return None

    def prefer(self, queue: str | None) -> None:
        if queue != self._preferred:
            self._preferred = queue
            with suppress(OSError):
                self.pipe.send(Prefer(queue))

    def ask_to_stop(self, grace: float) -> None:
        with suppress(OSError):
            self.pipe.send(grace)
        allowed = _BURIAL_SECONDS if self.orders.role == "bury" else grace + _EXIT_SECONDS
        self._kill_at = min(self._kill_at, time.monotonic() + allowed)

    def kill(self) -> None:
        """With the programs that its jobs have started, which must not run beside those jobs' next attempts."""
        self.process.kill()
        assert self.process.pid is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
