"""This module runs a worker in a supervised process."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

import psutil

from notify._util.threads import LoopThread
from notify.errors import StoreError
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.supervisor.bootstrap import Bootstrap
from notify.supervisor.messages import Status, claim_key
from notify.worker import controls
from notify.worker.options import WorkerOptions
from notify.worker.worker import Ending, Watcher, Worker

_TICK = 0.2
_SHUTDOWN_SECONDS = 2.0
_UNTIL_RECOVERY = 30.0


class Child(Watcher):
    """A child runs the worker and sends its statuses to the supervisor."""

    def __init__(self, bootstrap: Bootstrap, runner: Runner, loop: LoopThread, options: WorkerOptions, id: str) -> None:
        self._bootstrap = bootstrap
        self._loop = loop
        self._options = options
        self._app = runner.app
        queue = runner.app.queue.only(options.connection) if options.connection else runner.app.queue
        self._worker = Worker(runner, queue, options, self, id=id)
        self._statuses: SimpleQueue[Status | None] = SimpleQueue()
        self._poison_reported_at = 0.0

    def on_stuck(self, outcome: Outcome) -> None:
        self._statuses.put(_pending_outcomes(self._worker.runner, [outcome]))

    def on_retiring(self) -> None:
        self._statuses.put(Status("retiring"))

    def on_poison_jobs(self) -> None:
        if time.monotonic() - self._poison_reported_at > _TICK:
            self._poison_reported_at = time.monotonic()
            self._statuses.put(Status("poison_jobs"))

    def work(self, close: Callable[[], None]) -> None:
        """Run the worker to its end. Threads may still be running afterwards, so end the process at once."""
        worker, bootstrap, loop = self._worker, self._bootstrap, self._loop.loop
        with self._app.store.read() as connection:
            worker.restart_mark = controls.restart_before(connection, time.monotonic() - bootstrap.started_at)
        bootstrap.send(Status("ready", lease=self._app.lease))
        bootstrap.on_stop = lambda grace: loop.call_soon_threadsafe(worker.stop, grace)
        running = self._loop.submit(self._run())
        self._send_statuses(running)
        bootstrap.on_stop = lambda _: None  # the loop is about to close
        ending, handled, left = running.result()
        bootstrap.send(_pending_outcomes(worker.runner, left))
        handled += sum(outcome.state != "returned" for outcome in left)
        bootstrap.send(Status("ending", ending=ending, handled=handled, needs_recovery=bool(left)))
        shutdown = threading.Thread(target=self._shut_down, args=(close, left), daemon=True)
        shutdown.start()
        shutdown.join(_SHUTDOWN_SECONDS)

    async def _run(self) -> tuple[Ending, int, list[Outcome]]:
        ending = await self._worker.run()
        return ending, self._worker.handled, self._worker.slots.leftovers()

    def _send_statuses(self, running: Future[tuple[Ending, int, list[Outcome]]]) -> None:
        running.add_done_callback(lambda _: self._statuses.put(None))
        process, tick_at = psutil.Process(), 0.0
        while not (running.done() and self._statuses.empty()):
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + _TICK
                # Asked on the worker's loop, so that silence there is silence to the supervisor.
                self._loop.loop.call_soon_threadsafe(self._report_health, process.memory_info().rss >> 20)
            with suppress(Empty):
                if status := self._statuses.get(timeout=_TICK):
                    self._bootstrap.send(status)

    def _report_health(self, megabytes: int) -> None:
        worker, limit = self._worker, self._options.memory
        if worker.heartbeat.thread.is_alive():
            self._statuses.put(Status("alive", handled=worker.handled))
        if self._options.pool is not None:
            worker.preferred = self._bootstrap.preferred
            self._statuses.put(Status("waits", waits=worker.waits()))
        # Not before its first job, or too low a limit would replace processes for ever and run nothing.
        if limit and worker.handled and megabytes > limit:
            worker.retire(f"it uses {megabytes} MB, over --memory {limit}")

    def _shut_down(self, close: Callable[[], None], left: list[Outcome]) -> None:
        with suppress(StoreError):
            self._worker.heartbeat.stop()
            if left:
                self._app.queue.secure([outcome.attempt.job for outcome in left])  # where recovery can find them
                self._worker.heartbeat.renew(_UNTIL_RECOVERY)  # so that they are still this worker's by then
            else:
                self._worker.announce()
                close()


def _pending_outcomes(runner: Runner, outcomes: Iterable[Outcome]) -> Status:
    dumped = {claim_key(o.attempt.job.id, o.attempt.job.token): runner.dump_outcome(o) for o in outcomes}
    return Status("outcomes", outcomes=dumped)
