"""The committer writes outcomes in groups, one write at a time. A write that fails is retried; the job never is."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context

from notify._util.aio import SharedTimer
from notify._util.text import report_outage
from notify.jobs.envelope import NewJob
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.execution.runner import Runner

OnWritten = Callable[[Sequence[Outcome], Sequence[Outcome], Sequence[NewJob]], None]
"""This callback takes the written outcomes, those whose claim was lost, and the jobs that followed."""

_MOST_AT_ONCE = 2000
_LONGEST_WAIT = 2.0
_LONGEST_LINGER = 0.005


class Committer:
    def __init__(self, runner: Runner, on_written: OnWritten) -> None:
        self._runner = runner
        self._on_written = on_written
        self._waiting: deque[Outcome] = deque()
        self._task: asyncio.Task[None] | None = None
        self._is_called = False
        self._is_due = False
        self._timer = SharedTimer(self._flush)
        self.failing_since: float | None = None

    def write(self, outcome: Outcome, *, expects_more: bool = False) -> None:
        """Queue an outcome. It waits a moment for others that are expected, since many cost little more than one."""
        self._waiting.append(outcome)
        if expects_more:
            self._timer.fire_by(time.monotonic() + _LONGEST_LINGER)
        else:
            self._flush()

    def write_threadsafe(self, outcome: Outcome, loop: asyncio.AbstractEventLoop) -> None:
        """Queue an outcome from another thread. `loop` is the worker's."""
        self._waiting.append(outcome)
        if not self._is_called:
            self._is_called = True
            loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        self._is_due = True
        if self._task is None:
            # Not in the caller's context, which may be a job's: the hooks that start after the write would inherit it.
            self._task = asyncio.create_task(self._run(), name="notify-committer", context=Context())

    async def _run(self) -> None:
        app, most, wait = self._runner.app, _MOST_AT_ONCE, 0.05
        while self._is_due:
            self._timer.cancel()
            self._is_called = False  # before the last look, so that whoever comes after it calls again
            outcomes = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._is_due = bool(self._waiting)
            if not outcomes:
                continue
            try:
                held, followers = await app.threads.run(self._runner.settle, outcomes)
            except Exception as error:
                report_outage("Outcomes could not be written", describe(error, app.secrets))
                self.failing_since = self.failing_since or time.monotonic()
                # One at a time and from the back, so that an outcome which cannot be written blocks no other.
                self._waiting.extend(outcomes)
                self._is_due = True
                await asyncio.sleep(wait)
                most, wait = 1, min(wait * 2, _LONGEST_WAIT)
                continue
            self.failing_since, most, wait = None, min(most * 8, _MOST_AT_ONCE), 0.05
            written: list[Outcome] = []
            lost: list[Outcome] = []
            for outcome in outcomes:
                # By token: this worker may have lost a job and claimed it again while the old attempt lived.
                job = outcome.attempt.job
                (written if held.get(job.id) == job.token else lost).append(outcome)
            self._on_written(written, lost, followers)
            # Or the freed slots and those that wait would go on taking turns, with a commit for each half.
            if self._waiting and not self._is_called and self._waiting[-1].seconds < _LONGEST_LINGER:
                self._is_due = False
                self._timer.fire_by(time.monotonic() + _LONGEST_LINGER)
        self._task = None
