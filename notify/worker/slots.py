"""Slots take attempts from their start to their committed outcome, and deal with those that will not stop."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from notify._util.threads import CallBatch
from notify.errors import Fail
from notify.jobs.current import running
from notify.jobs.envelope import NewJob
from notify.jobs.execution.attempt import Attempt, Interrupted
from notify.jobs.execution.commit import is_poison
from notify.jobs.execution.executors import finished, timeout_error
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.worker import logs
from notify.worker.committer import Committer
from notify.worker.heartbeat import Heartbeat
from notify.worker.lane import Lane

_BATCH_SECONDS = 0.05
"""A batch is halted after this long, and its running job goes on as any other, under its timeout."""
T = TypeVar("T")
log = logging.getLogger("notify")
CANCEL_SECONDS = 1.0
"""The time that cancelled async code may take to clean up."""
_STOPPED = "the worker was stopped"


@dataclass(eq=False, slots=True)
class _Step:
    """A step is one timed stretch of user code: the job itself, or its hook."""

    is_hook: bool


@dataclass(eq=False, slots=True)
class _Slot:
    """A slot is kept until the outcomes of its attempts are committed, which bounds what a crash can repeat."""

    lane: Lane
    open: int
    ended: int = 0
    hook_turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Slots:
    def __init__(
        self,
        runner: Runner,
        heartbeat: Heartbeat,
        on_written: Callable[[Sequence[Outcome], Sequence[NewJob]], None],
        on_idle: Callable[[], None],
        on_stuck: Callable[[Outcome], None] | None,
    ) -> None:
        """Without `on_stuck` nobody can end this process, so a job that will not stop is failed and left behind."""
        self._runner = runner
        self._heartbeat = heartbeat
        self._on_idle = on_idle
        self._on_stuck = on_stuck
        self._on_written = on_written
        self.committer = Committer(runner, self._after_write)
        self._open: dict[Attempt, _Slot | None] = {}
        self._tasks: dict[asyncio.Task[None], Attempt] = {}
        self._batches: dict[CallBatch[Attempt, Outcome], Lane] = {}
        self._steps: dict[Attempt, _Step] = {}
        self._unwritten: dict[Attempt, Outcome] = {}
        self.stuck: dict[Attempt, Outcome] = {}

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    @property
    def active(self) -> int:
        """The number of attempts that will end by themselves."""
        return len(self._open) - len(self.stuck)

    @property
    def is_empty(self) -> bool:
        return not self._open

    @property
    def only_writing(self) -> bool:
        return self.active == len(self._unwritten)

    def begin(self, attempts: Sequence[Attempt], lane: Lane) -> None:
        """Start attempts in one slot. Several must have the same `quick_place`."""
        self._open.update(dict.fromkeys(attempts, _Slot(lane, len(attempts))))
        if len(attempts) > 1:
            self._start_batch(attempts, lane)
            return
        [attempt] = attempts
        if is_poison(attempt):
            attempt.problem = Interrupted("it was present at repeated crashes, and is to run alone")
        self._spawn(attempt, self._run(attempt, self._runner.perform(attempt, self._loop, "worker")))

    def _start_batch(self, attempts: Sequence[Attempt], lane: Lane) -> None:
        batch, context, app = CallBatch(attempts, self._submit), contextvars.copy_context(), self._runner.app
        self._batches[batch] = lane
        self._loop.call_later(_BATCH_SECONDS, self._halt, batch)
        perform, loop = self._runner.perform, self._loop
        if attempts[0].quick_place == "thread":
            app.threads.start(lambda: batch.run(lambda one: context.copy().run(finished, perform(one, loop, "thread"))))
        else:
            app.user_loop.loop.call_soon_threadsafe(batch.start_tasks, lambda one: perform(one, loop, "user_loop"))

    def conclude(self, outcome: Outcome) -> None:
        self._open[outcome.attempt] = None
        self._submit(outcome)

    def halt_batches(self) -> None:
        for batch in list(self._batches):
            self._halt(batch)

    def _halt(self, batch: CallBatch[Attempt, Outcome]) -> None:
        if (lane := self._batches.pop(batch, None)) is None:
            return
        waiting, running = batch.halt()
        if running is not None:
            self._spawn(running[0], self._run(*running))
        slots = [self._open.pop(attempt) for attempt in waiting]
        lane.take_back(waiting)
        for slot in slots:
            self._leave(slot, ended=False)

    def interrupt(self) -> None:
        for attempt in list(self._steps):
            if self._on_stuck is None:
                attempt.stop(Interrupted(_STOPPED))  # a thread keeps its lease, and its time until the timeout
            else:
                self._stop(attempt, Interrupted(_STOPPED))

    def leftovers(self) -> list[Outcome]:
        """The pending outcomes are those that another process must write once this one is dead."""
        interrupted = {attempt: self._runner.conclude(attempt, Interrupted(_STOPPED)) for attempt in self._steps}
        return list({**interrupted, **self.stuck, **self._unwritten}.values())

    def _spawn(self, attempt: Attempt, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(coroutine, loop=self._loop)
        self._tasks[task] = attempt
        task.add_done_callback(self._after_task)

    def _after_task(self, task: asyncio.Task[None]) -> None:
        attempt = self._tasks.pop(task)
        if task.cancelled() or task.exception():
            message = "The job %s was dropped, and will be taken back when its lease ends."
            log.error(message, attempt.job.id, exc_info=not task.cancelled() and task.exception())
            self._forget(attempt)

    def _forget(self, attempt: Attempt) -> None:
        self._heartbeat.release([attempt])
        self._leave(self._open.pop(attempt, None), ended=True)

    def _leave(self, slot: _Slot | None, *, ended: bool) -> None:
        if slot is not None:
            slot.open -= 1
            slot.ended += ended
            if not slot.open:
                slot.lane.free_slot(slot.ended)
        if len(self._open) == len(self.stuck):
            self._on_idle()

    async def _run(self, attempt: Attempt, performance: Awaitable[Outcome]) -> None:
        outcome = await self._timed(attempt, performance, is_hook=False)
        if attempt in self._open:  # else it was left behind, and has its outcome already
            self._submit(outcome)

    def _submit(self, outcome: Outcome) -> None:
        self._unwritten[outcome.attempt] = outcome
        self.committer.write(outcome, self._loop)

    def _after_write(self, written: Sequence[Outcome], lost: Sequence[Outcome], followers: Sequence[NewJob]) -> None:
        runner = self._runner
        self._heartbeat.release(outcome.attempt for outcome in (*written, *lost))
        self._on_written(written, followers)
        with suppress(Exception):  # a user's broken log handler must not stop outcomes from being written
            logs.note(written, runner)
        for outcome in lost:
            if outcome.state != "returned":
                log.warning("The lease on %s was lost while it ran, so its outcome is dropped.", outcome.attempt.job.id)
            del self._unwritten[outcome.attempt]
            self._forget(outcome.attempt)
        for outcome in written:
            attempt = outcome.attempt
            del self._unwritten[attempt]
            if slot := self._open[attempt]:
                slot.lane.note(outcome)
            if hook := runner.after(outcome):
                self._spawn(attempt, self._run_hook(outcome, hook))
            else:
                self._leave(self._open.pop(attempt), ended=True)

    async def _run_hook(self, outcome: Outcome, hook: Callable[[], Awaitable[None]]) -> None:
        slot = self._open.get(outcome.attempt)
        async with slot.hook_turn if slot else nullcontext():
            await self._timed(outcome.attempt, hook(), is_hook=True)
        self._forget(outcome.attempt)

    async def _timed(self, attempt: Attempt, work: Awaitable[T], *, is_hook: bool) -> T:
        timer = self._loop.call_later(attempt.current.timeout, self._time_out, attempt)
        self._steps[attempt] = _Step(is_hook)
        try:
            return await work
        finally:
            timer.cancel()
            self._steps.pop(attempt, None)
            self.stuck.pop(attempt, None)

    def _time_out(self, attempt: Attempt) -> None:
        if attempt in self._steps:
            self._stop(attempt, timeout_error(attempt.current.timeout))

    def _stop(self, attempt: Attempt, reason: Exception) -> None:
        loop_answered = threading.Event()
        if attempt.place == "user_loop":
            self._runner.app.user_loop.loop.call_soon_threadsafe(loop_answered.set)
        else:
            loop_answered.set()
        attempt.stop(reason)
        wait = 0 if attempt.place == "thread" else CANCEL_SECONDS
        check = (attempt, self._steps[attempt], reason, loop_answered)
        asyncio.get_running_loop().call_later(wait, self._check_stopped, *check)

    def _check_stopped(self, attempt: Attempt, step: _Step, reason: Exception, loop_answered: threading.Event) -> None:
        if self._steps.get(attempt) is not step or attempt in self.stuck:
            return
        if not loop_answered.is_set():
            # Only the job whose code is blocking the loop pays for it.
            context = self._runner.app.user_loop.running_context()
            blocker = (context.get(running) if context else None) or attempt.current
            blocked = Interrupted("another job blocked the event loop")
            if blocker is not attempt.current:
                attempt.stopped = reason = blocked
            else:
                for other in [other for other in self._steps if other.place == "user_loop" and other is not attempt]:
                    other.stop(blocked)
                    other.stopped = blocked
                    self._give_up_on(other, blocked)
        self._give_up_on(attempt, reason)

    def _give_up_on(self, attempt: Attempt, reason: Exception) -> None:
        if attempt in self.stuck:
            return
        if self._on_stuck is not None:
            outcome = self.stuck[attempt] = self._runner.conclude(attempt, reason)
            self._on_stuck(outcome)
            return
        if not self._steps.pop(attempt).is_hook:
            # A retry could run beside it, so there is none. Its hook must not share the stuck code's session.
            failure = Fail(f"{str(reason).rstrip('.')}, and it cannot be stopped outside `notify work`.")
            reopened = self._runner.open(attempt.job)
            reopened.started_at = attempt.started_at
            self._heartbeat.hold([reopened], time.monotonic())
            self.conclude(replace(self._runner.conclude(attempt, failure), attempt=reopened))
        self._forget(attempt)
