"""The committer writes outcomes as soon as the last write ends. A write that fails is retried; the job never is."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context

from notify._util.text import report_outage
from notify.jobs.envelope import NewJob
from notify.jobs.execution.outcome import Outcome, describe
from notify.jobs.execution.runner import Runner

OnWritten = Callable[[Sequence[Outcome], Sequence[Outcome], Sequence[NewJob]], None]
"""This callback takes the written outcomes, those whose claim was lost, and the jobs that followed."""

_MOST_AT_ONCE = 2000
_LONGEST_WAIT = 2.0
_LONGEST_LINGER = 0.003


class Committer:
    def __init__(self, runner: Runner, on_written: OnWritten, expects_more: Callable[[], bool]) -> None:
        self._expects_more = expects_more
        self._lingering: asyncio.Future[None] | None = None
        self._runner = runner
        self._on_written = on_written
        self._waiting: deque[Outcome] = deque()
        self._task: asyncio.Task[None] | None = None
        self._is_called = False
        self.failing_since: float | None = None

    def write(self, outcome: Outcome, loop: asyncio.AbstractEventLoop) -> None:
        """Queue an outcome for the next commit, from any thread. `loop` is the worker's."""
        self._waiting.append(outcome)
        if not self._is_called:
            self._is_called = True
            # Not in the caller's context, which may be a job's: the jobs that start after the write would inherit it.
            loop.call_soon_threadsafe(self._start, context=Context())

    def _start(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._run(), name="notify-committer")

    async def _linger(self) -> None:
        """Wait a moment for the attempts that are about to end, since a commit costs the same for few as for many."""
        loop = asyncio.get_running_loop()
        self._lingering = loop.create_future()
        timer = loop.call_later(_LONGEST_LINGER, self.hurry)
        await self._lingering
        timer.cancel()

    def hurry(self) -> None:
        """Commit now, since no more outcomes are expected."""
        if (lingering := self._lingering) is not None:
            self._lingering = None
            lingering.set_result(None)

    def _has_more(self) -> bool:
        if not self._waiting:
            self._is_called = False  # before the last look, so that whoever comes after it calls again
        return bool(self._waiting)

    async def _run(self) -> None:
        app, most, wait = self._runner.app, _MOST_AT_ONCE, 0.05
        while self._has_more():
            if self._expects_more():
                await self._linger()
            outcomes = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            try:
                held, followers = await app.threads.run(self._runner.settle, outcomes)
            except Exception as error:
                report_outage("Outcomes could not be written", describe(error, app.secrets))
                self.failing_since = self.failing_since or time.monotonic()
                # One at a time and from the back, so that an outcome which cannot be written blocks no other.
                self._waiting.extend(outcomes)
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
        self._task = None
