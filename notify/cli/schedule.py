"""`notify schedule`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from notify._util.text import span
from notify.cli import output
from notify.cli.loading import open_app
from notify.cli.options import AppOption, JsonOption, group
from notify.cli.times import ago, local
from notify.cli.work import GraceOption, LogJsonOption, ReloadOption, supervise
from notify.cli.worker_logs import keep_logging, start_logging
from notify.supervisor.messages import Arguments
from notify.worker.options import GRACE

if TYPE_CHECKING:
    from notify.scheduler.ticks import TaskRun

commands = group("Run, list or test scheduled tasks.")
_NONE = "No task is scheduled. Define them in the module that --app names, or import them from it."
_STYLES = {"done": "green", "failed": "red", "interrupted": "red", "skipped": "yellow"}


@commands.command()
def run(as_json: LogJsonOption = False, app: AppOption = None) -> None:
    """Run this minute's tasks. For one crontab line: * * * * *

    It prints only what fails, exits with 1 then, and stays until the minute ends if a task runs every few seconds.
    """
    start_logging(as_json=as_json, quiet=True, level="WARNING")
    loaded = open_app(app)
    keep_logging(loaded.secrets)
    ticker, minute_ends = loaded.scheduler.ticker(from_cron=True), (loaded.clock.now() // 60 + 1) * 60
    try:
        ticker.start_due(before=minute_ends)
        while ticker.next_at < minute_ends and loaded.clock.now() < minute_ends:
            time.sleep(max(ticker.next_at - loaded.clock.now(), 0.05))
            ticker.start_due(before=minute_ends)
        loaded.alerts.check_in_turn()
    finally:
        ticker.wait()
    if ticker.trouble or any(each.state == "failed" for each in ticker.runs):
        raise typer.Exit(1)


@commands.command()
def work(
    grace: GraceOption = GRACE, reload: ReloadOption = False, as_json: LogJsonOption = False, app: AppOption = None
) -> None:
    """Run the tasks as they fall due, until stopped. `notify work --schedule` does so beside its workers."""
    supervise(Arguments(app=app, grace=grace, as_json=as_json), processes=0, schedule=True, reload=reload)


@commands.command("list")
def list_tasks(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Show each task's next run, and how its last one ended."""
    loaded = open_app(app)
    tasks, now = loaded.scheduler.status(), loaded.clock.now()
    if as_json:
        output.print_json(tasks)
    elif not tasks:
        output.say(_NONE)
    else:
        rows: list[list[output.Cell]] = [
            [
                task.name,
                task.timing,
                f"{local(task.next_at)} (in {span(task.next_at.timestamp() - now)})"
                if task.next_at
                else ("never", "red"),
                ago(task.last.due_at, now) if task.last else "-",
                _ending(task.last) if task.last else "",
            ]
            for task in tasks
        ]
        reasons = [(task.last and task.last.reason) or "" for task in tasks]
        output.table(("Task", "When", "Next run", "Last run", "Ended"), rows, details=reasons)


@commands.command()
def test(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `list` shows it.")], app: AppOption = None
) -> None:
    """Run one task here and now, with its hooks, whatever its timing and conditions."""
    ended = open_app(app).scheduler.test(name)
    if ended.output.strip():
        output.block(ended.output)
    output.say(f"{ended.name}: ", _ending(ended), f". {ended.reason or ''}")
    if ended.state == "failed":
        raise typer.Exit(1)


def _ending(ended: "TaskRun") -> output.Cell:
    took = "" if ended.seconds is None else f" in {ended.seconds:.1f} s"
    return (ended.state + took, _STYLES.get(ended.state, ""))
