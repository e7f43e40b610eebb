"""Slots take attempts from their start to their committed outcome, and deal with those that will not stop."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context, copy_context
from functools import cached_property
from typing import Any, cast

from msgspec import Struct, structs

from notify._util.aio import SharedTimer, finished, resumed
from notify._util.threads import CallBatch
from notify.errors import Fail, Release
from notify.jobs.current import running
from notify.jobs.envelope import NewJob
from notify.jobs.execution.attempt import Attempt, Interrupted, timeout_error
from notify.jobs.execution.commit import is_poison
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.worker import logs
from notify.worker.committer import Committer
from notify.worker.heartbeat import Heartbeat
from notify.worker.lane import Slot

_BATCH_SECONDS = 0.05
"""A batch is halted after this long, and its running job goes on as any other, under its timeout."""
log = logging.getLogger("notify")
_QUICK_SECONDS = 0.02
CANCEL_SECONDS = 1.0
"""The time that cancelled async code may take to clean up."""
_STOPPED = "the worker was stopped"


class _Step(Struct):
    """A step is one timed stretch of user code: the job itself, or its hook."""

    is_hook: bool
    deadline: float


_Batch = CallBatch[Attempt, Outcome | None]
"""A batch's call gives no outcome if its delivery has become ready for a slot."""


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
        self._open: dict[Attempt, Slot | None] = {}
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._batches: dict[_Batch, Callable[[], object]] = {}
        """Each running batch has the function that halts it."""
        self._suspended: dict[Attempt, tuple[Coroutine[Any, None, Outcome], Context]] = {}
        self._steps: dict[Attempt, _Step] = {}
        self._timer = SharedTimer(self._time_out)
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

    def begin(self, attempts: Sequence[Attempt], slot: Slot) -> None:
        """Start attempts in one slot. Several must have the same `quick_place`."""
        self._admit(attempts, slot)
        perform, loop, app = self._runner.perform, self._loop, self._runner.app
        if len(attempts) == 1:
            self._run(attempts[0], perform(attempts[0], loop, "worker"))
            return
        batch, context = self._new_batch(attempts, lambda: self._halt(batch, slot)), copy_context()
        if attempts[0].quick_place == "thread":
            app.threads.start(lambda: batch.run(lambda one: context.copy().run(finished, perform(one, loop, "thread"))))
        else:
            app.user_loop.loop.call_soon_threadsafe(batch.start_tasks, lambda one: perform(one, loop, "user_loop"))

    def open_ahead(self, attempts: Sequence[Attempt], slot: Slot, free_bytes: int) -> None:
        """Run deliveries on one thread, each until it has ended or needs a slot to send in."""
        self._admit(attempts, slot)
        loop, context, began = self._loop, copy_context(), time.monotonic()

        def start(attempt: Attempt) -> Outcome | None:
            nonlocal free_bytes
            own, performance = context.copy(), self._runner.perform(attempt, loop, "worker")
            try:
                own.run(performance.send, None)
            except StopIteration as end:
                return cast(Outcome, end.value)
            self._suspended[attempt], free_bytes = (performance, own), free_bytes - attempt.size
            return None

        def halt() -> None:
            unopened = self._halt(batch, slot)
            if opened := [each for each in attempts if each not in unopened]:
                slot.lane.note_size(max(each.size for each in opened))
            slot.lane.note_pace(len(opened), time.monotonic() - began)
            self._pass_on([each for each in opened if each in self._suspended], slot)

        def run() -> None:
            batch.run(start, lambda: free_bytes > 0)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._end_batch, batch)

        batch = self._new_batch(attempts, halt)
        self._runner.app.threads.start(run)

    def resume(self, attempt: Attempt, slot: Slot | None) -> None:
        """Go on with a delivery that is ready. Its timeout leaves out the time that it has waited."""
        self._open[attempt] = slot
        attempt.started_at += time.monotonic() - attempt.waiting_since
        attempt.stopped = attempt.stopped or self._runner.overdue(attempt)
        performance, context = self._suspended.pop(attempt)
        self._run(attempt, resumed(performance), context)

    def give_back(self, attempt: Attempt, why: str) -> None:
        """Requeue an attempt that has no slot."""
        if attempt in self._suspended:
            self.put_off(attempt, Interrupted(why))
        else:
            self.conclude(self._runner.conclude(attempt, Interrupted(why)))

    def put_off(self, attempt: Attempt, reason: Exception) -> None:
        """End a delivery that is ready, without sending it."""
        attempt.stop(reason)
        self.resume(attempt, None)

    def conclude(self, outcome: Outcome) -> None:
        self._open[outcome.attempt] = None
        self._submit(outcome)

    def _admit(self, attempts: Sequence[Attempt], slot: Slot) -> None:
        self._open.update(dict.fromkeys(attempts, slot))
        for attempt in attempts:
            if attempt.job.crashes and is_poison(attempt):
                attempt.problem = Interrupted("it was present at repeated crashes, and is to run alone")

    def _new_batch(self, attempts: Sequence[Attempt], halt: Callable[[], object]) -> _Batch:
        batch = _Batch(attempts, self._submit_threadsafe)
        self._batches[batch] = halt
        self._loop.call_later(_BATCH_SECONDS, self._end_batch, batch)
        return batch

    def halt_batches(self) -> None:
        for batch in list(self._batches):
            self._end_batch(batch)

    def _end_batch(self, batch: _Batch) -> None:
        if halt := self._batches.pop(batch, None):
            halt()

    def _halt(self, batch: _Batch, slot: Slot) -> set[Attempt]:
        """Return the attempts that the batch did not get through."""
        waiting, running = batch.halt()
        if running is not None:
            self._run(*running)
        slot.lane.take_back(waiting)
        for attempt in waiting:
            self._leave(self._open.pop(attempt), ended=False)
        return {*waiting, *(running or ())[:1]}

    def _pass_on(self, ready: Sequence[Attempt], slot: Slot) -> None:
        slot.lane.take_ready(ready)
        for attempt in ready:
            self._leave(self._open.pop(attempt), ended=False)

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

    def _run(self, attempt: Attempt, work: Awaitable[Outcome | None], context: Context | None = None) -> None:
        self._time(attempt, attempt.started_at or time.monotonic(), is_hook=False)
        self._tasks[attempt] = asyncio.Task(self._follow(attempt, work), loop=self._loop, context=context)

    async def _follow(self, attempt: Attempt, work: Awaitable[Outcome | None]) -> None:
        """The work is a job, the rest of its opening, or its hook."""
        try:
            outcome = await work
        except (Exception, asyncio.CancelledError):
            log.exception("The job %s was dropped, and will be taken back when its lease ends.", attempt.job.id)
            outcome = None
        del self._tasks[attempt]
        self._steps.pop(attempt, None)
        self.stuck.pop(attempt, None)
        if attempt not in self._open:  # it was left behind, and has its outcome already
            self._suspended.pop(attempt, None)
        elif outcome is not None:
            self._submit(outcome)
        elif attempt in self._suspended and (slot := self._open[attempt]):
            slot.lane.note_size(attempt.size)
            self._pass_on([attempt], slot)
        else:
            self._forget(attempt)

    def _forget(self, attempt: Attempt) -> None:
        self._heartbeat.release([attempt])
        self._leave(self._open.pop(attempt, None), ended=True)

    def _leave(self, slot: Slot | None, *, ended: bool) -> None:
        if slot is not None:
            slot.open -= 1
            slot.ended += ended
            if not slot.open:
                slot.lane.free(slot)
        if len(self._open) == len(self.stuck):
            self._timer.cancel()
            self._on_idle()

    def _submit(self, outcome: Outcome) -> None:
        if slot := self._open.get(outcome.attempt):
            slot.lane.note_answer(slot)
        if isinstance(outcome.error, Release | Interrupted):
            # Its frames hold the attempt, which holds it. That cycle would keep the message until a full collection.
            outcome.error.__traceback__ = None
        self._unwritten[outcome.attempt] = outcome
        # Another outcome is likely to come soon if this attempt was quick, and another has only just started.
        latest = next(reversed(self._steps), None) if outcome.seconds < _QUICK_SECONDS else None
        expects_more = latest is not None and time.monotonic() - latest.started_at < _QUICK_SECONDS
        self.committer.write(outcome, expects_more=expects_more)

    def _submit_threadsafe(self, outcome: Outcome | None) -> None:
        if outcome is not None:
            self._unwritten[outcome.attempt] = outcome
            self.committer.write_threadsafe(outcome, self._loop)

    def _after_write(self, written: Sequence[Outcome], lost: Sequence[Outcome], followers: Sequence[NewJob]) -> None:
        runner = self._runner
        self._heartbeat.release(outcome.attempt for outcome in (*written, *lost))
        self._on_written(written, followers)
        with suppress(Exception):  # a user's broken log handler must not stop outcomes from being written
            logs.note(written, runner.app.clock.now())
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
                self._tasks[attempt] = asyncio.create_task(self._follow(attempt, self._run_hook(attempt, hook)))
            else:
                self._leave(self._open.pop(attempt), ended=True)

    async def _run_hook(self, attempt: Attempt, hook: Callable[[], Awaitable[None]]) -> None:
        slot = self._open.get(attempt)
        async with slot.lane.hook_turns if slot else nullcontext():
            self._time(attempt, time.monotonic(), is_hook=True)
            await hook()

    def _time(self, attempt: Attempt, since: float, *, is_hook: bool) -> None:
        step = self._steps[attempt] = _Step(is_hook, since + attempt.current.timeout)
        self._timer.fire_by(step.deadline)

    def _time_out(self) -> None:
        now = time.monotonic()
        for attempt, step in list(self._steps.items()):
            waited = 0 if step.is_hook else attempt.current.time_waited()
            if step.deadline + waited <= now:
                step.deadline = math.inf
                self._stop(attempt, timeout_error(attempt.current.timeout))
            self._timer.fire_by(step.deadline + waited)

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
            self.conclude(structs.replace(self._runner.conclude(attempt, failure), attempt=reopened))
        self._forget(attempt)
