"""The worker's loop finds the partitions with due jobs, offers them to the lanes, and knows when to stop."""

import asyncio
import logging
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from operator import itemgetter
from typing import Literal

from notify._util.text import report_outage
from notify.errors import Release, StoreError
from notify.jobs.envelope import NewJob
from notify.jobs.execution.attempt import Attempt, Interrupted
from notify.jobs.execution.handler import QUARANTINE_LANE
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.queues.base import Driver, Partition
from notify.queues.heads import RECENT
from notify.queues.turns import Turns
from notify.worker import controls
from notify.worker.heartbeat import Heartbeat
from notify.worker.lane import Lane, SharedRate
from notify.worker.options import WorkerOptions
from notify.worker.shares import SharedLane
from notify.worker.slots import CANCEL_SECONDS, Slots

_EVERY = 0.04
_AFTER_ERROR = 2.0


class Wakeup:
    """A wakeup tells an idle worker of new jobs. It is only a hint: the worker still polls, and that finds outages."""

    def __init__(self, queue: Driver, wake: Callable[[], object]) -> None:
        self._queue = queue
        self._wake = wake
        self._stop = threading.Event()
        self.wanted = threading.Event()
        """This is set while the worker is idle."""

    def start(self, loop: asyncio.AbstractEventLoop, *, listens: bool) -> None:
        """Start watching. With `listens`, a broker that announces nothing is taken to be empty."""
        if listens:
            self._queue.listen(lambda: loop.call_soon_threadsafe(self._wake), self._stop)
        threading.Thread(target=self._run, args=[loop], name="notify-wakeup", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self.wanted.set()

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        last: object = None
        while not self._stop.is_set():
            try:
                for mark in self._queue.marks():
                    if mark != last:
                        last = mark
                        loop.call_soon_threadsafe(self._wake)
                    self.wanted.wait()
                    if self._stop.wait(_EVERY):
                        break
            except StoreError:
                self._stop.wait(_AFTER_ERROR)


log = logging.getLogger("notify")
Ending = Literal["finished", "replace"]
"""`finished`: it has done what it was asked to. `replace`: another process should take over."""

_POLL, _IDLE_POLL = 0.05, 0.5
_IDLE_AFTER = 1.0
_CONTROLS_EVERY = 0.5
_WORTH_WAITING = 2.0
_BLOCKED_WRITE_SECONDS = 5.0
_MOST_EMPTIED = 200
_MOST_WAITS = 256  # a pool has no more processes


class Watcher:
    """A watcher is told of a worker's events by that worker."""

    def on_stuck(self, outcome: Outcome) -> None: ...

    def on_retiring(self) -> None: ...

    def on_poison_jobs(self) -> None: ...

    def on_written(self, outcomes: Sequence[Outcome], followers: Sequence[NewJob]) -> None: ...


class Worker:
    def __init__(
        self,
        runner: Runner,
        queue: Driver,
        options: WorkerOptions,
        watcher: Watcher,
        *,
        id: str | None = None,
        reclaims: bool = True,
    ) -> None:
        self.id = id or os.urandom(8).hex()
        self.runner = runner
        self.handled = 0
        self.restart_mark: str | None = None
        self.preferred: str | None = None
        """The queue that its pool wants served first."""
        self._behind_since: dict[Partition, float] = {}
        self._app = runner.app
        self._queue = queue
        self._options = options
        self._watcher = watcher
        self._reclaims = reclaims
        self._budget = options.max_jobs
        self._claims = count()
        self._turns = Turns()
        self._lanes: dict[str, Lane] = {}
        self._controls, self._controls_at = controls.Controls(), 0.0
        self._wake = asyncio.Event()
        self._ending: Ending | None = None
        self._interrupt_at: float | None = None
        self._has_returned = False
        self._busy_at = time.monotonic()
        self._wakeup = Wakeup(queue, self._wake.set)
        self.heartbeat = Heartbeat(queue, self._app.lease, self.announce if reclaims else None)
        on_stuck = self._on_stuck if options.supervised else None
        self.slots = Slots(runner, self.heartbeat, self._on_written, self._on_idle, on_stuck)

    async def run(self) -> Ending:
        """Run until nothing is left that will end by itself. The heartbeat goes on for what is left."""
        self.heartbeat.thread.start()
        if self._options.supervised:
            self._wakeup.start(asyncio.get_running_loop(), listens=not self._options.stop_when_empty)
        try:
            while self._ending is None:
                await self._look()
            await self._wind_down()
        finally:
            # After an error too, what has been sent is still recorded, or it would be sent again.
            self.stop(None)
            self._wakeup.stop()
            self._has_returned = True
            self._on_idle()
        return self._ending

    def _on_idle(self) -> None:
        if not any(lane.has_waiting for lane in self._lanes.values()):  # else its slots are about to be filled
            self._wake.set()
        if self._has_returned and self.slots.is_empty:
            self.heartbeat.stop()

    def stop(self, grace: float | None, ending: Ending = "replace") -> None:
        """Claim no more. What is running gets `grace` seconds, or with None its own timeout."""
        self._ending = self._ending or ending
        if grace is not None:
            self._interrupt_at = min(self._interrupt_at or float("inf"), time.monotonic() + grace)
        for lane in self._lanes.values():
            lane.close()
        self.slots.halt_batches()
        self._wake.set()

    def retire(self, why: str) -> None:
        """Finish what is running while a replacement starts."""
        if self._ending is None:
            log.warning("Worker %s finishes its jobs and is replaced: %s.", os.getpid(), why)
            self._watcher.on_retiring()
            self.stop(None)

    def waits(self) -> dict[str, float]:
        """Return for how long the queues furthest behind have had a backlog. Not every broker knows a job's age."""
        longest = sorted(self._behind_since.copy().items(), key=itemgetter(1))[:_MOST_WAITS]
        return {partition.queue: time.monotonic() - since for partition, since in reversed(longest)}

    def look_again(self) -> None:
        self._wake.set()

    async def _look(self) -> None:
        self._wake.clear()
        was_idle, handled = self._is_idle(), self.handled
        try:
            heads, awaits_more = await self._app.threads.run(self._read, was_idle)
        except StoreError as error:
            if not self._options.supervised:
                raise
            report_outage("The queue could not be read", error)
            await self._sleep(1.0)
            return
        if self._options.supervised and self._controls.restart != self.restart_mark:
            self.retire("a restart was asked for")
        if self._ending is not None:
            return
        now = self._app.clock.now()
        due = self._due_partitions(heads, now)
        for name in due.keys() - self._lanes.keys():
            self._lanes[name] = self._new_lane(name)
        behind, at = self._behind_since, time.monotonic()
        workable = {name: [each for each in own if not self._lanes[name].is_blocked(each)] for name, own in due.items()}
        self._behind_since = {
            each: behind.get(each, at) for name, own in workable.items() if self._lanes[name].wants_help for each in own
        }
        # A lane that was about to claim may have done so during the read, which then missed those jobs.
        was_idle = was_idle and self._is_idle() and handled == self.handled
        finished = was_idle and self._options.stop_when_empty and not awaits_more
        if (finished and not any(own and self._expects_work(name) for name, own in workable.items())) or (
            self._budget == 0 and self._is_idle()
        ):
            self.stop(None, "finished")
            return
        # In order of priority, which decides who gets the last of `--max-jobs`.
        for name in dict.fromkeys([*due, *self._lanes]):
            self._lanes[name].offer(due.get(name, []))
        if due or not was_idle:
            self._busy_at = time.monotonic()
        is_sleeping = self._options.supervised and time.monotonic() - self._busy_at > _IDLE_AFTER
        (self._wakeup.wanted.set if is_sleeping else self._wakeup.wanted.clear)()
        poll = _IDLE_POLL if is_sleeping else _POLL
        waits = [*(at - now for at in heads.values()), *(lane.opens_in for lane in self._lanes.values())]
        await self._sleep(min([poll, *(wait for wait in waits if wait > 0)]))

    def _read(self, was_idle: bool) -> tuple[dict[Partition, float], bool]:
        if self._reclaims and time.monotonic() - self._controls_at > _CONTROLS_EVERY:
            with self._app.store.read() as connection:
                self._controls, self._controls_at = controls.read(connection), time.monotonic()
        awaits_more = was_idle and self._options.stop_when_empty and self._reclaims and bool(self._queue.lapsed())
        thorough = not self._options.supervised or (was_idle and self._options.stop_when_empty)
        heads, outage = self._queue.heads(thorough=thorough), self._queue.outage()
        if outage is not None and self._options.supervised:
            report_outage("A broker could not be used", outage)
        elif outage is not None and was_idle and min(heads.values(), default=math.inf) > self._app.clock.now():
            raise outage
        return heads, awaits_more or outage is not None

    def _due_partitions(self, heads: dict[Partition, float], now: float) -> dict[str, list[Partition]]:
        options, paused = self._options, self._controls.paused
        wanted = {partition: at for partition, at in heads.items() if at <= now and partition.queue not in paused}
        due: defaultdict[str, list[Partition]] = defaultdict(list)
        for partition in options.in_order(wanted | self._turns.among(wanted), self.preferred):
            due[partition.lane].append(partition)
        if options.quarantine:
            return {QUARANTINE_LANE: due[QUARANTINE_LANE]} if QUARANTINE_LANE in due else {}
        if options.supervised and QUARANTINE_LANE in due:
            del due[QUARANTINE_LANE]
            self._watcher.on_poison_jobs()
        return due

    def _new_lane(self, name: str) -> Lane:
        own, rate, _ = self._app.lane_limits(name)
        if name == QUARANTINE_LANE:
            return Lane(self, name, 1, None, waits_for_provider=False, claims_ahead=False)
        concurrency = self._options.concurrency or own
        if self._options.supervised and self._app.has_accounts(name):
            return SharedLane(self, name, concurrency, rate)
        return Lane(self, name, concurrency, rate, waits_for_provider=self._options.supervised)

    def _expects_work(self, name: str) -> bool:
        lane = self._lanes[name]
        if lane.provider_is_down or lane.provider_is_exhausted:
            return False
        return self._options.supervised or lane.opens_in < _WORTH_WAITING

    def _is_idle(self) -> bool:
        return not self.slots.active and all(lane.is_idle for lane in self._lanes.values())

    async def _sleep(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    async def _wind_down(self) -> None:
        slots, interrupted, blocked_since = self.slots, False, None
        while slots.active or any(lane.is_claiming for lane in self._lanes.values()):
            now = time.monotonic()
            if self._interrupt_at is not None and now >= self._interrupt_at:
                if not interrupted:
                    interrupted = True
                    slots.interrupt()
                if now >= self._interrupt_at + CANCEL_SECONDS * 2:
                    return
            # A stuck job may hold SQLite's write lock, which only this process's death frees.
            blocked_since = (blocked_since or now) if slots.stuck and slots.only_writing else None
            if blocked_since and now - blocked_since > _BLOCKED_WRITE_SECONDS:
                return
            self._wake.clear()
            await self._sleep(_POLL)

    def announce(self, lapsed: Sequence[str] | None = None) -> float:
        """Record that this worker is alive, and return for how long workers have been seeing the `lapsed` jobs."""
        with self._app.store.write() as connection:
            if self._options.supervised and not self._options.quarantine and self._ending is None:
                controls.announce(connection, self.id, self._options, self._app.lease)
            else:
                controls.withdraw(connection, self.id)
            return 0.0 if lapsed is None else controls.note_lapsed(connection, lapsed)

    def _on_stuck(self, outcome: Outcome) -> None:
        self._watcher.on_stuck(outcome)
        self.retire(f"the job {outcome.attempt.job.id} cannot be stopped")
        self._wake.set()

    def _on_written(self, outcomes: Sequence[Outcome], followers: Sequence[NewJob]) -> None:
        requeued = [outcome for outcome in outcomes if not outcome.is_final]
        returned = sum(outcome.state == "returned" for outcome in requeued)
        self.handled += len(outcomes) - returned
        self.reserve(-returned)
        self.runner.count(outcomes)
        self._watcher.on_written(outcomes, followers)
        for outcome in requeued:
            self._queue.expect(outcome.attempt.job.partition, outcome.due_at, outcome.attempt.job.id)
        for job in followers:
            self._queue.expect(job.partition, job.due_at(self._app.clock.now() - RECENT), job.id)
        if followers:
            self._wake.set()

    def reserve(self, wanted: int) -> int:
        """Return how many of `wanted` jobs may be claimed. A negative number gives some back."""
        if self._budget is None:
            return wanted
        granted = min(wanted, self._budget)
        self._budget -= granted
        return granted

    def claim(self, partitions: Sequence[Partition], limit: int) -> tuple[list[Attempt], set[Partition]]:
        """Return prepared attempts, and the partitions that are now empty. It blocks."""
        attempts: list[Attempt] = []
        emptied = 0
        try:
            while len(attempts) < limit and emptied < min(len(partitions), _MOST_EMPTIED):
                asked_at, token = time.monotonic(), f"{self.id}-{next(self._claims):x}"
                now, lease = self._app.clock.now(), self._app.lease
                jobs, more = self._queue.claim_from(partitions[emptied:], limit - len(attempts), now, token, lease)
                self._turns.note(job.partition for job in (*jobs[:1], *jobs[-1:]))
                opened = [self.runner.open(job, now) for job in jobs]
                self.heartbeat.hold(opened, asked_at)
                attempts += opened
                emptied += more
            for partition in partitions[:emptied]:
                self._behind_since.pop(partition, None)
            self.runner.prepare(attempts)
            for attempt in attempts:
                if attempt.history.lane and attempt.problem is None:
                    self._keep_own_rate(attempt, attempt.history.lane)
        except Exception as error:
            if not attempts:
                raise
            for attempt in attempts:
                attempt.problem = Interrupted(str(error)) if isinstance(error, StoreError) else error
        return attempts, set(partitions[:emptied])

    def _keep_own_rate(self, attempt: Attempt, lane: str) -> None:
        """A poison job runs outside its lane, but still counts against that lane's limit."""
        if rate := self._app.lane_limits(lane)[1]:
            shared = SharedRate(self._app, lane, rate)
            if not shared.take(1):
                attempt.problem = Release("rate limited", after=max(shared.opens_in, 0))
