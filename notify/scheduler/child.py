"""This module runs the ticker in a supervised process."""

import logging
import math
import threading
import time
from typing import TYPE_CHECKING

from notify._util.text import report_outage
from notify.errors import StoreError
from notify.scheduler.scheduler import Ticker
from notify.supervisor.bootstrap import Bootstrap
from notify.supervisor.messages import Status
from notify.worker import controls

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
_POLL_SECONDS = 0.2
_CLOSE_SECONDS = 2.0
_LONGEST_SLEEP = 0.5


class SchedulerChild:
    def __init__(self, bootstrap: Bootstrap, app: "App", ticker: Ticker) -> None:
        self._bootstrap = bootstrap
        self._app = app
        self._ticker = ticker
        self._stop_by = math.inf
        self._stopped = threading.Event()
        self._retires = False

    def work(self) -> None:
        """Tick until stopped. Tasks that still run afterwards are ended by the supervisor, with this process."""
        bootstrap = self._bootstrap
        with self._app.store.read() as connection:
            mark = controls.restart_before(connection, time.monotonic() - bootstrap.started_at)
        # The store may stall the ticker's thread for long, and that is no reason to be killed.
        ticking = threading.Thread(target=self._tick, args=[mark], name="notify-ticker", daemon=True)
        bootstrap.on_stop = self._stop
        bootstrap.send(Status("ready"))
        ticking.start()
        while ticking.is_alive() and time.monotonic() < self._stop_by:
            ticking.join(_POLL_SECONDS)
        if self._retires:
            bootstrap.send(Status("retiring"))
        while self._ticker.is_busy and time.monotonic() < self._stop_by:
            time.sleep(_POLL_SECONDS / 4)
        bootstrap.send(Status("ending", needs_recovery=self._ticker.is_busy))
        if not self._ticker.is_busy:
            # In a thread, since the store may stall it.
            closing = threading.Thread(target=self._app.close, daemon=True)
            closing.start()
            closing.join(_CLOSE_SECONDS)

    def _stop(self, grace: float) -> None:
        self._stop_by = min(self._stop_by, time.monotonic() + grace)
        self._stopped.set()

    def _tick(self, mark: str | None) -> None:
        wait = 0.0
        while not self._stopped.wait(wait):
            try:
                self._ticker.start_due()
                if self._app.store.read_alone(controls.read).restart != mark:
                    log.warning("The scheduler finishes its tasks and is replaced: a restart was asked for.")
                    self._retires = True
                    return
                wait = min(max(self._ticker.next_at - self._app.clock.now(), 0.01), _LONGEST_SLEEP)
            except StoreError as error:
                report_outage("The schedule could not be run", error)
                wait = 1.0
