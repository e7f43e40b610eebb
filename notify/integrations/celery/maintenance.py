"""What `notify work` does besides running jobs, as a thread of each Celery worker's main process."""

import atexit
import logging
import os
import sys
import threading
import time
from typing import TYPE_CHECKING

from notify._util.text import report_outage
from notify.errors import StoreError
from notify.monitoring.alerts import CHECK_EVERY
from notify.worker import controls
from notify.worker.heartbeat import Heartbeat
from notify.worker.options import WorkerOptions

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
_POLL = 0.1
_AFTER_ERROR = 1.0
_PRUNE_EVERY = 60.0

# The pool forks at any time, and neither a held lock nor an open SQLite connection may cross.
_no_fork = threading.Lock()
os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release)


class CeleryMaintenance:
    """Relays the outbox, takes back the jobs of dead workers, prunes, and obeys `notify restart`."""

    def __init__(self, app: "App", connection: str) -> None:
        self._app = app
        self._connection = connection
        self._born_at = time.monotonic()

    def start(self) -> None:
        app = self._app
        self._id = os.urandom(8).hex()
        self._queue = app.queue.only(self._connection)
        self._heartbeat = Heartbeat(self._queue, app.lease, self._announce)
        self._beat_at = self._prune_at = self._alert_at = 0.0
        self._restart_marks: list[str | None] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="notify-maintenance", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(self._app.lease)

    terminate = stop

    def _run(self) -> None:
        wait = 0.0
        while not self._stop.wait(wait):
            try:
                with _no_fork:
                    wait = self._step()
                    if self._app.settings.alerts and time.monotonic() >= self._alert_at:
                        self._check_alerts()
            except Exception as error:
                report_outage("The outbox could not be relayed", error)
                self._heartbeat.note_stall()
                wait = _AFTER_ERROR
        try:
            with _no_fork:
                self._app.store.write_alone(lambda connection: controls.withdraw(connection, self._id))
        except StoreError as error:
            log.warning("This worker stays listed until its lease ends: %s", error)

    def _check_alerts(self) -> None:
        """Leases are renewed and jobs relayed meanwhile, since an alert's provider may hang."""
        checking = threading.Thread(target=self._app.alerts.check_in_turn, name="notify-alerts", daemon=True)
        checking.start()
        try:
            while checking.is_alive():
                checking.join(self._step())
        finally:
            checking.join()
            self._alert_at = time.monotonic() + CHECK_EVERY

    def _step(self) -> float:
        app, now = self._app, time.monotonic()
        with app.store.read() as connection:
            told = controls.read(connection)
            self._restart_marks = self._restart_marks or [controls.restart_before(connection, now - self._born_at)]
        if told.restart not in self._restart_marks:
            self._restart_marks = [told.restart]
            _restart_celery()
        if now >= self._beat_at:
            self._heartbeat.beat()
            self._beat_at = now + app.lease / 4
        if now >= self._prune_at:
            self._prune_at = now + (0 if app.maintenance.step() else _PRUNE_EVERY)
        heads = self._queue.relay(held_back=told.paused, thorough=False)
        if (outage := self._queue.outage()) is not None:
            report_outage("Jobs could not be pushed to Celery", outage)
            return _AFTER_ERROR
        own = (
            partition
            for partition in heads
            if partition.connection == self._connection and partition.queue not in told.paused and not partition.is_own
        )
        return 0.001 if any(heads[partition] <= app.clock.now() for partition in own) else _POLL

    def _announce(self, lapsed: list[str]) -> float:
        with self._app.store.write() as connection:
            controls.announce(connection, self._id, WorkerOptions(connection=self._connection), self._app.lease)
            return controls.note_lapsed(connection, lapsed)


class _Restarting(int):
    """An exit code that can be told from the one that Celery's signal handlers put in its place."""


def _restart_celery() -> None:
    """A warm shutdown and the same command again, as Celery does on SIGHUP where it has no terminal."""
    from celery.worker import state

    def start_again() -> None:
        if isinstance(state.should_stop, _Restarting) and state.should_terminate is None:
            os.execv(sys.executable, sys.orig_argv)

    if state.should_stop is not None or state.should_terminate is not None:
        return
    log.warning("A restart was asked for. This Celery worker finishes its tasks and starts again.")
    atexit.register(start_again)
    state.should_stop = _Restarting(0)  # type: ignore[assignment,unused-ignore]
