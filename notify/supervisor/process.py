"""This module is the supervisor's end of one child process."""

import logging
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection

from notify.supervisor.messages import STOP_SIGNALS, Command, Status, UnreadableMessage, decode, encode

log = logging.getLogger("notify")
EntryPoint = Callable[[Connection, bytes], None]
"""An entry point is the function that a child runs. It takes its end of the pipe and the encoded `start` command."""

_SILENT_SHARE_OF_LEASE = 0.7
_SHORTEST_SILENCE = 1.5
_EXIT_SECONDS = 5.0
_RECOVERY_SECONDS = 10.0


class ChildProcess:
    """A child process starts one child, sends it commands, and keeps what its statuses have said."""

    def __init__(self, entry_point: EntryPoint, command: Command) -> None:
        self.command = command
        self.pool = command.pool
        self.waits: dict[str, float] = {}
        self._preferred: str | None = None
        self.ready = False
        self.replaced = False
        self.handled = 0
        self.ending: str | None = None
        self.needs_recovery = True
        self.is_unreadable = False
        self.pending_outcomes: dict[str, str] = {}
        self.heard_at = time.monotonic()
        self._silence_limit = self._kill_at = math.inf
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=entry_point, args=(theirs, encode(command)), name=f"notify-{command.role}"
        )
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
        """This many jobs are left of the child's share of `--max-jobs`."""
        return None if self.command.max_jobs is None else max(self.command.max_jobs - self.handled, 0)

    @property
    def cause_of_death(self) -> str:
        code = self.process.exitcode or 0
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    def is_overdue(self, now: float) -> bool:
        return now - self.heard_at > self._silence_limit or now > self._kill_at

    def statuses(self) -> Iterator[Status]:
        """Yield the statuses that have arrived. A child that sends an unreadable one is asked to stop."""
        while data := self._receive():
            self.heard_at = time.monotonic()
            try:
                status = decode(data, Status)
            except UnreadableMessage as error:
                if not self.is_unreadable:
                    log.error("%s", error)
                    self.is_unreadable = True
                    self.ask_to_stop(self.command.arguments.grace)
                continue
            if status.kind == "ready":
                self.ready = True
                self._silence_limit = max((status.lease or math.inf) * _SILENT_SHARE_OF_LEASE, _SHORTEST_SILENCE)
            elif status.kind == "alive":
                self.handled = status.handled
            elif status.kind == "waits":
                self.waits = status.waits
            elif status.kind == "pools":
                self.pool = status.pool
            elif status.kind == "outcomes":
                self.pending_outcomes.update(status.outcomes)
            elif status.kind == "ending":
                self.ending, self.handled, self.needs_recovery = status.ending, status.handled, status.needs_recovery
                self._silence_limit = _EXIT_SECONDS
            yield status

    def _receive(self) -> bytes | None:
        try:
            return self.pipe.recv_bytes() if self.pipe.poll() else None
        except (EOFError, OSError):
            return None

    def _send(self, command: Command) -> None:
        with suppress(OSError):
            self.pipe.send_bytes(encode(command))

    def prefer(self, queue: str | None) -> None:
        if queue != self._preferred:
            self._preferred = queue
            self._send(Command("prefer", queue=queue))

    def ask_to_stop(self, grace: float) -> None:
        self._send(Command("stop", grace=None if grace == math.inf else grace))
        allowed = _RECOVERY_SECONDS if self.command.role == "recovery" else grace + _EXIT_SECONDS
        self._kill_at = min(self._kill_at, time.monotonic() + allowed)

    def kill(self) -> None:
        """Kill the child and the programs that its jobs started, which must not run beside their next attempts."""
        self.process.kill()
        assert self.process.pid is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
