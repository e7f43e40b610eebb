"""Runs a worker in a supervised process, and tells the supervisor how it stands."""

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
from notify.supervisor.bootstrap import Tether
from notify.supervisor.messages import Report
from notify.worker import controls
from notify.worker.options import WorkerOptions
from notify.worker.worker import Ending, Watcher, Worker

_TICK = 0.2
_SIGN_OFF_SECONDS = 2.0
_UNTIL_BURIAL = 30.0


class Child(Watcher):
    def __init__(self, tether: Tether, runner: Runner, loop: LoopThread, options: WorkerOptions, id: str) -> None:
        self._tether = tether
        self._loop = loop
        self._options = options
        self._app = runner.app
        queue = runner.app.queue.only(options.connection) if options.connection else runner.app.queue
        self._worker = Worker(runner, queue, options, self, id=id)
        self._outbox: SimpleQueue[Report | None] = SimpleQueue()
        self._suspects_reported_at = 0.0

    def on_stuck(self, outcome: Outcome) -> None:
        self._outbox.put(_bequest(self._worker.runner, [outcome]))

    def on_retiring(self) -> None:
        self._outbox.put(Report("retiring"))

    def on_suspects(self) -> None:
        if time.monotonic() - self._suspects_reported_at > _TICK:
            self._suspects_reported_at = time.monotonic()
            self._outbox.put(Report("suspects"))

    def work(self, close: Callable[[], None]) -> None:
        """Threads may still be running when it returns, so end the process at once."""
        worker, tether, loop = self._worker, self._tether, self._loop.loop
        with self._app.store.read() as connection:
            worker.restart_mark = controls.restart_before(connection, time.monotonic() - tether.born_at)
        tether.report(Report("ready", self._app.lease))
        tether.on_stop = lambda grace: loop.call_soon_threadsafe(worker.stop, grace)
        running = self._loop.submit(self._run())
        self._relay(running)
        tether.on_stop = lambda _: None  # the loop is about to close
        ending, handled, left = running.result()
        tether.report(_bequest(worker.runner, left))
        handled += sum(outcome.state != "returned" for outcome in left)
        tether.report(Report("ending", (ending, handled, bool(left))))
        signing_off = threading.Thread(target=self._sign_off, args=(close, left), daemon=True)
        signing_off.start()
        signing_off.join(_SIGN_OFF_SECONDS)

    async def _run(self) -> tuple[Ending, int, list[Outcome]]:
        ending = await self._worker.run()
        return ending, self._worker.handled, self._worker.execution.leftovers()

    def _relay(self, running: Future[tuple[Ending, int, list[Outcome]]]) -> None:
        running.add_done_callback(lambda _: self._outbox.put(None))
        process, tick_at = psutil.Process(), 0.0
        while not (running.done() and self._outbox.empty()):
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + _TICK
                # Asked on the worker's loop, so that silence there is silence to the supervisor.
                self._loop.loop.call_soon_threadsafe(self._take_pulse, process.memory_info().rss >> 20)
            with suppress(Empty):
                if report := self._outbox.get(timeout=_TICK):
                    self._tether.report(report)

    def _take_pulse(self, megabytes: int) -> None:
        worker, limit = self._worker, self._options.memory
        if worker.heartbeat.thread.is_alive():
            self._outbox.put(Report("alive", worker.handled))
        if self._options.pool is not None:
            worker.preferred = self._tether.preferred
            self._outbox.put(Report("waits", worker.waits()))
        # Not before its first job, or too low a limit would replace processes for ever and run nothing.
        if limit and worker.handled and megabytes > limit:
            worker.retire(f"it uses {megabytes} MB, over --memory {limit}")

    def _sign_off(self, close: Callable[[], None], left: list[Outcome]) -> None:
        with suppress(StoreError):
            self._worker.heartbeat.stop()
            if left:
                self._app.queue.secure([outcome.attempt.job for outcome in left])  # where a burial can find them
                self._worker.heartbeat.renew(_UNTIL_BURIAL)  # so that they are still this worker's by then
            else:
                self._worker.announce()
                close()


def _bequest(runner: Runner, outcomes: Iterable[Outcome]) -> Report:
    return Report(
        "verdicts", {(o.attempt.job.id, o.attempt.job.token): runner.dump_outcome(o).encode() for o in outcomes}
    )
