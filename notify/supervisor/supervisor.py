"""The supervisor keeps child processes running. It imports none of the user's code, so a restart loads it anew."""

import atexit
import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from notify.supervisor.messages import STOP_SIGNALS, Arguments, Command, Role
from notify.supervisor.pools import Autoscaler
from notify.supervisor.process import ChildProcess, EntryPoint

log = logging.getLogger("notify")
_TICK = 0.25
_FROZEN_AFTER = 1.0
_LONGEST_RESPAWN_WAIT = 10.0
_NEVER = float("inf")


class _Start(NamedTuple):
    """A start is a child that is to be started, no sooner than `at`."""

    at: float
    max_jobs: int | None
    role: Role = "work"
    pool: str | None = None


class Supervisor:
    """A supervisor starts children, replaces those that end, and has a dead child's jobs recovered."""

    def __init__(
        self,
        entry_point: EntryPoint,
        arguments: Arguments,
        *,
        processes: int,
        schedule: bool = False,
        max_jobs: int | None = None,
        max_time: float | None = None,
        code_changed: Callable[[], bool] | None = None,
    ) -> None:
        """`entry_point` is what a spawned child runs. `code_changed` is asked now and then, for `--reload`."""
        self._entry_point = entry_point
        self._arguments = arguments
        self._grace = arguments.grace
        self._stop_at = time.monotonic() + (max_time or _NEVER)
        self._code_changed = code_changed
        shares = (None if max_jobs is None else (max_jobs + place) // processes for place in range(processes))
        self._starts = [_Start(0.0, share) for share in shares if share != 0]
        self._starts += [_Start(0.0, None, "schedule")] if schedule else []
        self._children: list[ChildProcess] = []
        # The unspent shares of children that stopped because nothing was due.
        self._unspent_shares: list[int | None] = []
        self._autoscaler = Autoscaler()
        self._jobs_came_back = False
        self._signals: deque[int] = deque()
        self._signalled = False
        self._stopping = False
        self._has_started = False
        self._failed_starts = 0
        self._quarantine_after = 0.0
        self._exit_code = 0

    def run(self) -> int:
        hangup = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)  # as under nohup
        for number in (*STOP_SIGNALS, *hangup):
            signal.signal(number, lambda number, _: self._signals.append(number))
            # Python puts the default handlers back as it exits, and a repeated signal would spoil a clean stop.
            atexit.register(signal.signal, number, signal.SIG_IGN)
        try:
            ticked_at = time.monotonic()
            while self._children or self._starts:
                self._start_due()
                wait([handle for c in self._children for handle in (c.pipe, c.process.sentinel)], _TICK)
                now, last = time.monotonic(), ticked_at
                ticked_at = now
                self._obey(now)
                for child in list(self._children):
                    if now - last > _FROZEN_AFTER:  # the supervisor itself was frozen, and so heard nothing
                        child.heard_at = now
                    self._watch(child, now)
                self._look_once_more()
                self._scale_pools(now)
        finally:
            for child in self._children:
                child.kill()
        if self._has_started:
            log.info("Stopped.")
        return self._exit_code

    def _obey(self, now: float) -> None:
        if self._signals:
            self._obey_signal(self._signals.popleft())
        elif now >= self._stop_at and not self._stopping:
            log.info("--max-time has passed. Running jobs will finish.")
            self._stop(_NEVER)
        elif self._code_changed and not self._stopping and self._code_changed():
            log.info("Code has changed; reloading.")
            self._starts = [start._replace(at=now) for start in self._starts]
            for child in self._children:
                if child.command.role != "recovery":
                    child.ask_to_stop(self._grace)
                    self._replace_early(child)

    def _obey_signal(self, number: int) -> None:
        # Only Ctrl-C hurries: wrappers and process managers often deliver one SIGTERM twice.
        if not self._signalled:
            hint = " Press Ctrl-C again to hand them back now." if number == signal.SIGINT else ""
            log.info("Stopping. Running jobs have %g s to finish.%s", self._grace, hint)
            self._stop(self._grace)
        elif number == signal.SIGINT:
            log.info("Stopping now. Running jobs are handed back.")
            self._stop(0)
        self._signalled = True

    def _stop(self, grace: float) -> None:
        self._stopping = True
        self._starts.clear()
        for child in self._children:
            child.ask_to_stop(grace)

    def _spawn(self, role: Role, worker_id: str | None = None, **fields: Any) -> None:
        command = Command("start", role, worker_id or os.urandom(8).hex(), self._arguments, **fields)
        self._children.append(child := ChildProcess(self._entry_point, command))
        if self._stopping:
            child.ask_to_stop(0)

    def _start_due(self) -> None:
        for start in [start for start in self._starts if start.at <= time.monotonic()]:
            # The first child goes ahead, so that the start line, or a broken module's error, is printed once.
            if self._has_started or not self._children:
                self._starts.remove(start)
                self._jobs_came_back = False
                self._spawn(start.role, max_jobs=start.max_jobs, announces=not self._has_started, pool=start.pool)

    def _scale_pools(self, now: float) -> None:
        if not self._stopping:
            names = self._autoscaler.balance(self._children, [start.pool for start in self._starts], now)
            self._starts += [_Start(0.0, None, "work", name) for name in names]

    def _look_once_more(self) -> None:
        """With `--stop-when-empty`, jobs may have come back after the last child found none."""
        if self._jobs_came_back and self._unspent_shares and not (self._children or self._starts or self._stopping):
            self._starts.append(_Start(0.0, self._unspent_shares.pop()))

    def _watch(self, child: ChildProcess, now: float) -> None:
        alive = child.process.is_alive()
        for status in child.statuses():
            if status.kind == "ready" and not child.is_unreadable:
                self._has_started, self._failed_starts = True, 0
            elif status.kind == "pools":
                self._autoscaler.update(status.pools)
            elif status.kind == "retiring":
                self._replace_early(child)
            elif status.kind == "poison_jobs" and not self._stopping and now > self._quarantine_after:
                self._start_quarantine(child.pool)
        if not alive:
            self._children.remove(child)
            self._after_exit(child)
        elif child.is_overdue(now):
            log.error("Worker %s has stopped answering, and is killed.", child.process.pid)
            child.kill()

    def _start_quarantine(self, pool: str | None) -> None:
        if all(child.command.role != "quarantine" for child in self._children):
            self._spawn("quarantine", quarantine_pool=pool)

    def _replace_early(self, child: ChildProcess) -> None:
        """Replace a child while it drains, unless it has a share of `--max-jobs`, whose rest is not yet known."""
        if child.command.max_jobs is None:
            self._replace(child)

    def _replace(self, child: ChildProcess, wait: float = 0.0) -> None:
        role = child.command.role
        if role in ("work", "schedule") and not (child.replaced or self._stopping) and child.jobs_left != 0:
            child.replaced = True
            self._starts.append(_Start(time.monotonic() + wait, child.jobs_left, role, child.pool))

    def _after_exit(self, child: ChildProcess) -> None:
        child.pipe.close()
        role = child.command.role
        self._jobs_came_back |= role == "recovery" or (role == "quarantine" and child.ready)
        if role == "recovery":
            return
        if child.ready and child.ending is None:
            log.error(
                "%s %s died (%s).",
                "Scheduler" if role == "schedule" else "Worker",
                child.process.pid,
                child.cause_of_death,
            )
        if child.ready and child.needs_recovery:
            child.kill()
            if role != "schedule":
                self._spawn("recovery", child.command.worker_id, outcomes=child.pending_outcomes)
        if child.is_unreadable or (not child.ready and child.process.exitcode != 0):
            self._after_failed_start(child)
        elif child.ending != "finished":
            self._replace(child)
        elif role == "work" and child.jobs_left != 0:
            self._unspent_shares.append(child.jobs_left)

    def _after_failed_start(self, child: ChildProcess) -> None:
        if self._stopping:
            return
        if not self._has_started and self._code_changed is None:
            log.error("The worker could not start (%s).", child.cause_of_death)
            self._exit_code = 1
            self._stop(0)
            return
        self._failed_starts += 1
        wait = min(0.25 * 2 ** min(self._failed_starts, 10), _LONGEST_RESPAWN_WAIT)
        log.error("A worker could not start (%s). It is tried again in %g s.", child.cause_of_death, wait)
        self._quarantine_after = time.monotonic() + wait
        self._jobs_came_back |= child.command.role == "quarantine"
        self._replace(child, wait)
