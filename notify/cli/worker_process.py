"""What `notify work` runs in each child process."""

import gc
import logging
import os
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from notify.cli.loading import load_app
from notify.cli.worker_logs import keep_logging, start_logging
from notify.errors import NotifyError, UsageError
from notify.monitoring.wording import counted
from notify.worker.messages import Orders
from notify.worker.settings import WorkerOptions
from notify.worker.tether import Tether, exit_now

log = logging.getLogger("notify")


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerProcess:
    app: str | None
    options: WorkerOptions
    grace: float
    as_json: bool
    tries: int | None = None
    timeout: float | None = None
    quiet: bool = False
    with_schedule: bool = False

    def __call__(self, pipe: Connection, orders: Orders) -> None:
        # Until it works it holds no job, so there is nothing to wait for. A burial is what stopping waits for.
        tether = Tether(pipe, self.grace, lambda _: None if orders.role == "bury" else os._exit(0))
        start_logging(as_json=self.as_json, quiet=self.quiet)
        try:
            self._serve(tether, orders)
            exit_now(0)
        except NotifyError as error:
            log.error("%s", error)
        except (Exception, SystemExit):
            log.exception("The worker met an error that it cannot go on from.")
        exit_now(1)

    def _serve(self, tether: Tether, orders: Orders) -> None:
        # Imported here, so that the supervisor stays small.
        from notify.jobs.verdicts import Defaults
        from notify.scheduler.child import SchedulerChild
        from notify.scheduler.tasks import schedule
        from notify.worker.burial import bury
        from notify.worker.child import Child
        from notify.worker.lost_hosts import limit_idle_transactions

        try:
            app = load_app(self.app)
        finally:
            keep_logging()
        keep_logging(app.secrets)
        name = self.options.connection
        if name and (driver := app.driver_of(name)) != "database":
            raise UsageError(f"The {driver} connection has no queue of its own to work on. Leave out --connection.")
        limit_idle_transactions(app.store, app.lease)
        runner = app.runner(Defaults(self.tries or Defaults().tries, self.timeout or Defaults().timeout))
        if orders.role == "bury":
            bury(runner, app.loop, orders)
            return
        app.store.check_schema()
        if orders.role == "schedule":
            log.info("Running the schedule: %s.", counted(len(schedule.tasks()), "task"))
            SchedulerChild(tether, app, app.scheduler.ticker()).work()
            return
        if self.with_schedule:
            schedule.tasks()  # its mistakes stop the command, not only the scheduler
        served = app.queue.only(name) if name else app.queue
        if orders.announces:
            served.refuse_unfit_brokers()
            brokers = "".join(f"  Broker: {link.broker.name}" for link in served.links)
            queues = ", ".join(self.options.queues) or "all (high first, low last)"
            sandbox = f"  Sandbox: {app.sandbox.folder}" if app.sandbox.enabled else ""
            log.info("Working. Database: %s%s  Queues: %s%s", app.store.name, brokers, queues, sandbox)
        options = replace(self.options, supervised=True, max_jobs=orders.max_jobs)
        if orders.role == "alone":
            options = replace(options, alone=True, stop_when_empty=True)
        else:
            app.housekeeping.start()
        _spare_the_collector()
        Child(tether, runner, app.loop, options, orders.worker_id).work(app.close)


def _spare_the_collector() -> None:
    """By default it would walk every imported module, and each claim's jobs several times over, while jobs wait."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 5, 10)
