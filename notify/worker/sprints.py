"""Runs several quick jobs one after another in one slot, which saves each its own trips between threads."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence

from notify.jobs.attempt import Attempt
from notify.jobs.runner import Runner
from notify.jobs.verdicts import Outcome
from notify.threads import resolve

SECONDS = 0.05
"""After this long it is halted, and the job that is running goes on as any other, under its timeout."""
_TASKS_AT_ONCE = 25


class Sprint:
    def __init__(self, runner: Runner, attempts: Sequence[Attempt], report: Callable[[Outcome], None]) -> None:
        """`report` is called from another thread, as each job ends."""
        self._runner = runner
        self._waiting = deque(attempts)
        self._report = report
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._running: Attempt | None = None
        self._handover: asyncio.Future[Outcome] | None = None
        self._unstarted_tasks = 0
        self._has_waited = False

    def start(self) -> None:
        if self._waiting[0].quick_place == "thread":
            self._runner.app.threads.start(self._run_in_thread)
        else:
            self._runner.app.user_loop.loop.call_soon_threadsafe(self._start_tasks, 1)

    def halt(self) -> tuple[list[Attempt], "tuple[Attempt, asyncio.Future[Outcome]] | None"]:
        """The jobs that have not started, and the one that is running with its outcome to come."""
        with self._lock:
            rest = list(self._waiting)
            self._waiting.clear()
            if self._running is None:
                return rest, None
            self._handover = self._loop.create_future()
            return rest, (self._running, self._handover)

    def _next(self) -> Attempt | None:
        with self._lock:
            self._running = attempt = self._waiting.popleft() if self._waiting else None
            if attempt is not None:
                attempt.move_to_quick_place(self._loop)
            return attempt

    def _end(self, outcome: Outcome) -> None:
        with self._lock:
            self._running = None
            if self._handover is None:
                self._report(outcome)
            else:
                resolve(self._handover, outcome, None)

    def _run_in_thread(self) -> None:
        while (attempt := self._next()) is not None:
            self._end(self._context.copy().run(self._runner.perform_in_thread, attempt))

    def _start_tasks(self, count: int) -> None:
        """A task each, since a job may cancel its own, and sessions belong to the task that uses them.

        Several are made at once, so that jobs which never wait do not each cost a turn of the loop.
        """
        loop = asyncio.get_running_loop()
        self._unstarted_tasks, self._has_waited = min(count, len(self._waiting)), False
        self._tasks = [
            loop.create_task(self._run_in_task(), context=self._context.copy()) for _ in range(self._unstarted_tasks)
        ]

    async def _run_in_task(self) -> None:
        self._unstarted_tasks -= 1
        if self._running is not None:
            self._has_waited = True
        elif (attempt := self._next()) is not None:
            self._end(await self._runner.perform_on_user_loop(attempt))
            if not self._unstarted_tasks:
                self._start_tasks(1 if self._has_waited else _TASKS_AT_ONCE)
