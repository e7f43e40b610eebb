"""`notify work`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from notify._util.project import project_root, require
from notify.cli import worker_process
from notify.cli.options import AppOption, names_in
from notify.cli.worker_logs import start_logging
from notify.errors import UsageError
from notify.jobs.options import checked_value, queue_name, seconds
from notify.supervisor.messages import Arguments
from notify.supervisor.supervisor import Supervisor
from notify.worker.options import GRACE

_RELOADED_SUFFIXES = (".py", ".md", ".html", ".mjml", ".txt", ".css", ".po", ".mo")
GraceOption = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long running work gets after SIGTERM.")]
LogJsonOption = Annotated[bool, typer.Option("--json", help="Log one JSON object a line.")]
ReloadOption = Annotated[bool, typer.Option("--reload", help="Load code anew when files change. For development.")]


def work(
    app: AppOption = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Queues in order of priority, as high,default. Default: all."),
    ] = None,
    connection: Annotated[str | None, typer.Option(metavar="NAME", help="Work on this connection alone.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1000, help="Jobs at once, per lane and process.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=256, help="Worker processes. Default: 1.")
    ] = None,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Run these pools. Default: all that are configured.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Run one job, if one is due, and stop.")] = False,
    stop_when_empty: Annotated[bool, typer.Option("--stop-when-empty", help="Stop when nothing is due.")] = False,
    max_jobs: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many attempts.")] = None,
    max_time: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.001, help="After this long, finish running jobs and stop.")
    ] = None,
    memory: Annotated[
        int | None, typer.Option(metavar="MB", min=1, help="Replace a process that uses over this many MB.")
    ] = None,
    schedule: Annotated[bool, typer.Option("--schedule", help="Run the scheduler too.")] = False,
    reload: ReloadOption = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.001, help="For jobs that set none. Default: 60.")
    ] = None,
    tries: Annotated[int | None, typer.Option(metavar="N", min=1, help="For jobs that set none. Default: 10.")] = None,
    grace: GraceOption = GRACE,
    as_json: LogJsonOption = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only the jobs that retry or fail.")] = False,
) -> None:
    """Run queued deliveries and jobs."""
    queues = [checked_value(queue_name, name, "--queue", "notify work") for name in names_in(queue)]
    for name, duration in {"--max-time": max_time, "--timeout": timeout, "--grace": grace}.items():
        checked_value(seconds, duration or 0, name, "notify work")
    if once and max_jobs:
        raise UsageError("--once runs one job, so it cannot go with --max-jobs. Leave out one of them.")
    if schedule and (once or max_jobs or stop_when_empty):
        raise UsageError(
            "The scheduler never ends, so --schedule cannot go with --once, --max-jobs or --stop-when-empty."
        )
    is_by_hand = bool(queues or connection or processes or once or max_jobs or stop_when_empty)
    if pool and is_by_hand:
        raise UsageError(
            "A pool has its own queues, connection and processes, and never ends. Leave out the other options."
        )
    arguments = Arguments(
        app=app,
        queues=queues,
        connection=connection,
        concurrency=concurrency,
        memory=memory,
        stop_when_empty=stop_when_empty or once,
        grace=grace,
        tries=tries,
        timeout=timeout,
        as_json=as_json,
        quiet=quiet,
        with_schedule=schedule,
        pools=None if is_by_hand else names_in(pool),
    )
    supervise(
        arguments,
        processes=processes or 1,
        schedule=schedule,
        max_jobs=1 if once else max_jobs,
        max_time=max_time,
        reload=reload,
    )


def supervise(arguments: Arguments, *, reload: bool, **limits: Any) -> None:
    start_logging(as_json=arguments.as_json, quiet=arguments.quiet)
    code_changed = _watch(project_root()) if reload else None
    raise typer.Exit(Supervisor(worker_process.main, arguments, code_changed=code_changed, **limits).run())


def _watch(root: Path) -> Callable[[], bool]:
    require("watchfiles", "reload", "--reload")
    import watchfiles

    ordinary = watchfiles.DefaultFilter(ignore_dirs=[*watchfiles.DefaultFilter.ignore_dirs, ".notify"])

    def is_code(change: watchfiles.Change, path: str) -> bool:
        relative = Path(path).relative_to(root)
        # A job that writes a report into the project must not restart its own worker.
        is_asset = relative.suffix in _RELOADED_SUFFIXES and bool({"templates", "translations"} & set(relative.parts))
        return ordinary(change, str(relative)) and (relative.suffix == ".py" or relative.name == ".env" or is_asset)

    changes = watchfiles.watch(
        root, watch_filter=is_code, rust_timeout=1, yield_on_timeout=True, ignore_permission_denied=True
    )
    next(changes)
    return lambda: bool(next(changes, None))
