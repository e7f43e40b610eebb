"""This module is the entry point of each child process of `notify work`."""

import ctypes
import logging
import os
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from notify._util.text import counted, suggestion
from notify.cli.loading import load_app, refuse_stray_database
from notify.cli.worker_logs import keep_logging, start_logging
from notify.errors import NotifyError, UsageError
from notify.supervisor.bootstrap import Bootstrap, exit_now
from notify.supervisor.messages import Command, Status, UnreadableMessage, decode
from notify.worker.options import WorkerOptions

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
_M_ARENA_MAX = -8


def main(pipe: Connection, start: bytes) -> None:
    """Run one child. Supervisors of earlier releases call this by its path, so it never moves or changes signature."""
    try:
        command = decode(start, Command)
    except UnreadableMessage as error:
        sys.exit(str(error))
    _use_one_heap()
    arguments = command.arguments
    # Until it works it holds no job, so there is nothing to wait for. Recovery is what stopping waits for.
    bootstrap = Bootstrap(pipe, arguments.grace, lambda _: None if command.role == "recovery" else os._exit(0))
    start_logging(as_json=arguments.as_json, quiet=arguments.quiet)
    try:
        _serve(bootstrap, command)
        exit_now(0)
    except NotifyError as error:
        log.error("%s", error)
    except (Exception, SystemExit):
        log.exception("The worker met an error that it cannot go on from.")
    exit_now(1)


def _use_one_heap() -> None:
    """glibc would give the threads many heaps, each of which grows to the most that it has ever held."""
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        with suppress(AttributeError):  # musl has one anyway
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _serve(bootstrap: Bootstrap, command: Command) -> None:
    # Imported here, so that the supervisor stays small.
    from notify.scheduler.child import SchedulerChild
    from notify.scheduler.tasks import schedule
    from notify.supervisor.child import Child
    from notify.supervisor.recovery import recover
    from notify.worker.maintenance import collect_by_the_clock, limit_idle_transactions

    arguments = command.arguments
    try:
        app = load_app(arguments.app)
    finally:
        keep_logging()
    keep_logging(app.secrets)
    refuse_stray_database(app, arguments.app)
    given = WorkerOptions(
        queues=arguments.queues,
        concurrency=arguments.concurrency,
        stop_when_empty=arguments.stop_when_empty,
        memory=arguments.memory,
        connection=arguments.connection,
    )
    options = _join_pool(app, bootstrap, command, given) if command.role == "work" else given
    if options is None:
        bootstrap.send(Status("ending", ending="finished"))
        return
    name = options.connection
    if name and (driver := app.driver_of(name)) != "database":
        raise UsageError(f"The {driver} connection has no queue of its own to work on. Leave out --connection.")
    limit_idle_transactions(app.store, app.lease)
    runner = app.runner(arguments.tries, arguments.timeout)
    if command.role == "recovery":
        recover(runner, app.loop, command)
        return
    app.store.check_schema()
    if command.role == "schedule":
        log.info("Running the schedule: %s.", counted(len(schedule.tasks()), "task"))
        app.alerts.keep_checking()
        SchedulerChild(bootstrap, app, app.scheduler.ticker()).work()
        return
    if arguments.with_schedule:
        schedule.tasks()  # its mistakes stop the command, not only the scheduler
    served = app.queue.only(name) if name and not options.pool else app.queue
    if command.announces:
        served.refuse_unfit_brokers()
        brokers = "".join(f"  Broker: {client.broker.name}" for client in served.clients)
        queues = ", ".join(arguments.queues) or "all (high first, low last)"
        sandbox = f"  Sandbox: {app.sandbox.folder}" if app.sandbox.enabled else ""
        work = (
            f"Pools: {', '.join(arguments.pools or app.settings.own_pools())}" if options.pool else f"Queues: {queues}"
        )
        log.info("Working. Database: %s%s  %s%s", app.store.name, brokers, work, sandbox)
    options = replace(options, supervised=True, max_jobs=command.max_jobs)
    if command.role == "quarantine":
        options = replace(options, quarantine=True, stop_when_empty=True)
        if command.quarantine_pool and (pool := app.settings.own_pools().get(command.quarantine_pool)):
            options = replace(options, queues=pool.queues, connection=pool.connection)
    else:
        app.maintenance.start()
        app.alerts.keep_checking()
    app.tally.keep_writing()
    collect_by_the_clock()
    # Not in the app's own processes, where tools that patch sockets, such as a test's network block, would miss it.
    with suppress(ImportError):  # there is no uvloop for Windows
        app.loop.factory = import_module("notify.worker.event_loop").EventLoop
    Child(bootstrap, runner, app.loop, options, command.worker_id).work(app.close)


def _join_pool(app: "App", bootstrap: Bootstrap, command: Command, options: WorkerOptions) -> WorkerOptions | None:
    """Tell the supervisor which pools there are. Return this child's options, or None if its pool is gone."""
    if (wanted := command.arguments.pools) is None:
        return options
    pools = app.settings.own_pools()
    for name in set(wanted) - pools.keys():
        hint = suggestion(name, pools) if pools else "Define it in configure(pools=...)."
        raise UsageError(f"There is no pool {name!r}. {hint}")
    pools = {name: pools[name] for name in wanted or pools}
    for pool in pools.values():
        if pool.connection and app.driver_of(pool.connection) != "database":
            raise UsageError(f"A pool names the connection {pool.connection!r}, which has no queue to work on.")
    own = (command.pool or next(iter(pools))) if pools else None
    bootstrap.send(Status("pools", pool=own, pools=pools))
    if own is None:
        return options
    if (chosen := pools.get(own)) is None:
        return None
    sizes = {name: getattr(options, name) or getattr(chosen, name) for name in ("concurrency", "memory")}
    return replace(options, queues=chosen.queues, connection=chosen.connection, pool=own, **sizes)
