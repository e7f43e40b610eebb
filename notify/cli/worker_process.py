"""What `notify work` runs in each child process."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from notify._util.text import counted, suggestion
from notify.cli.loading import load_app, refuse_stray_database
from notify.cli.worker_logs import keep_logging, start_logging
from notify.errors import NotifyError, UsageError
from notify.supervisor.bootstrap import Tether, exit_now
from notify.supervisor.messages import Orders, Report
from notify.worker.maintenance import collect_by_the_clock
from notify.worker.options import WorkerOptions

if TYPE_CHECKING:
    from notify.app import App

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
    pools: Sequence[str] | None = None
    """The configured pools to run; empty for all of them, and None for none."""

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
        from notify.jobs.execution.outcome import Defaults
        from notify.scheduler.child import SchedulerChild
        from notify.scheduler.tasks import schedule
        from notify.supervisor.child import Child
        from notify.supervisor.recovery import bury
        from notify.worker.maintenance import limit_idle_transactions

        try:
            app = load_app(self.app)
        finally:
            keep_logging()
        keep_logging(app.secrets)
        refuse_stray_database(app, self.app)
        options = self._join_pool(app, tether, orders) if orders.role == "work" else self.options
        if options is None:
            tether.report(Report("ending", ("finished", 0, False)))
            return
        name = options.connection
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
            app.alerts.keep_checking()
            SchedulerChild(tether, app, app.scheduler.ticker()).work()
            return
        if self.with_schedule:
            schedule.tasks()  # its mistakes stop the command, not only the scheduler
        served = app.queue.only(name) if name and not options.pool else app.queue
        if orders.announces:
            served.refuse_unfit_brokers()
            brokers = "".join(f"  Broker: {link.broker.name}" for link in served.clients)
            queues = ", ".join(self.options.queues) or "all (high first, low last)"
            sandbox = f"  Sandbox: {app.sandbox.folder}" if app.sandbox.enabled else ""
            work = (
                f"Pools: {', '.join(self.pools or app.settings.own_pools())}" if options.pool else f"Queues: {queues}"
            )
            log.info("Working. Database: %s%s  %s%s", app.store.name, brokers, work, sandbox)
        options = replace(options, supervised=True, max_jobs=orders.max_jobs)
        if orders.role == "alone":
            options = replace(options, alone=True, stop_when_empty=True)
            if orders.suspects_of and (pool := app.settings.own_pools().get(orders.suspects_of)):
                options = replace(options, queues=pool.queues, connection=pool.connection)
        else:
            app.maintenance.start()
            app.alerts.keep_checking()
        app.tally.keep_writing()
        collect_by_the_clock()
        Child(tether, runner, app.loop, options, orders.worker_id).work(app.close)

    def _join_pool(self, app: "App", tether: Tether, orders: Orders) -> WorkerOptions | None:
        """Tells the supervisor which pools there are. None if this child's own is no longer among them."""
        if self.pools is None:
            return self.options
        pools = app.settings.own_pools()
        for name in set(self.pools) - pools.keys():
            hint = suggestion(name, pools) if pools else "Define it in configure(pools=...)."
            raise UsageError(f"There is no pool {name!r}. {hint}")
        pools = {name: pools[name] for name in self.pools or pools}
        for pool in pools.values():
            if pool.connection and app.driver_of(pool.connection) != "database":
                raise UsageError(f"A pool names the connection {pool.connection!r}, which has no queue to work on.")
        own = (orders.pool or next(iter(pools))) if pools else None
        tether.report(Report("pools", (own, pools)))
        if own is None:
            return self.options
        if (chosen := pools.get(own)) is None:
            return None
        sizes = {name: getattr(self.options, name) or getattr(chosen, name) for name in ("concurrency", "memory")}
        return replace(self.options, queues=chosen.queues, connection=chosen.connection, pool=own, **sizes)
