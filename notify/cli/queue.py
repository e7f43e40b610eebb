"""`notify queue`."""

from contextlib import suppress
from typing import Annotated

import typer

from notify._util.text import counted, span
from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption, YesOption, group, names_in
from notify.cli.status import print_queues
from notify.cli.times import parse_seconds
from notify.errors import BrokerError, UsageError

commands = group("Pause, resume, clear or monitor queues.")

_Names = Annotated[list[str], typer.Argument(metavar="QUEUE", help="Such as default, or high,low.")]


@commands.command()
def pause(queues: _Names, app: AppOption = None) -> None:
    """Stop workers from taking a queue's jobs. Sends are still accepted."""
    names, loaded = _checked(queues), open_stored_app(app)
    known = names
    with suppress(BrokerError):  # an outage is a likely reason to pause
        known = [queue.name for queue in loaded.queues.status()]
    for name in names:
        loaded.queues.pause(name)
        note = "" if name in known else f" It has no jobs; the queues in use are: {', '.join(known)}."
        output.say(f"Paused {name}.{note}")


@commands.command()
def resume(queues: _Names, app: AppOption = None) -> None:
    """Let workers take a paused queue's jobs again."""
    names, loaded = _checked(queues), open_stored_app(app)
    for name in names:
        output.say(f"Resumed {name}." if loaded.queues.resume(name) else f"{name} was not paused.")
    if paused := loaded.queues.paused():
        output.say(f"Still paused: {', '.join(paused)}.")


@commands.command()
def clear(queues: _Names, yes: YesOption = False, app: AppOption = None) -> None:
    """Drop a queue's waiting and delayed jobs."""
    names, loaded = _checked(queues), open_stored_app(app)
    statuses = loaded.queues.status_of(names)
    waiting, delayed = sum(queue.waiting for queue in statuses), sum(queue.delayed for queue in statuses)
    if not waiting + delayed:
        output.say(f"Nothing waits in {', '.join(names)}.")
        return
    output.confirm(f"Drop {waiting:,} waiting and {delayed:,} delayed jobs from {', '.join(names)} for good?", yes=yes)
    for name in names:
        output.say(f"Cleared {counted(loaded.queues.clear(name), 'job')} from {name}.")


@commands.command()
def monitor(
    queues: Annotated[list[str] | None, typer.Argument(metavar="QUEUE", help="Default: all.")] = None,
    most: Annotated[
        int | None, typer.Option("--max", min=0, metavar="N", help="The most jobs that may wait in a queue.")
    ] = None,
    max_wait: Annotated[
        str | None, typer.Option(metavar="TIME", help="The longest that a due job may have waited: 90s, 5m.")
    ] = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Exit with 1 if a queue is too deep or too slow.

    For cron and health checks. Jobs that are delayed or running do not count. It dispatches QueueBusy and LongWait.
    """
    from notify.monitoring.events import LongWait, QueueBusy

    if most is None and max_wait is None:
        raise UsageError("Give a limit to check: --max 1000, --max-wait 5m, or both.")
    longest = None if max_wait is None else parse_seconds(max_wait, "--max-wait")
    names, loaded = _checked(queues), open_stored_app(app)
    statuses = loaded.queues.status_of(names) if names else loaded.queues.status()
    problems = []
    for queue in statuses:
        if most is not None and queue.waiting > most:
            problems.append(f"{queue.name} has {counted(queue.waiting, 'job')} waiting; the limit is {most:,}.")
            loaded.events.announce(QueueBusy(queue.name, queue.waiting))
        if longest is not None and (wait := queue.oldest_wait or 0) > longest:
            problems.append(f"A job has waited {span(wait)} in {queue.name}; the limit is {span(longest)}.")
            loaded.events.announce(LongWait(queue.name, wait))
    if as_json:
        output.print_json({"ok": not problems, "problems": problems, "queues": statuses})
    else:
        print_queues(statuses)
        for problem in problems:
            output.say((problem, "red"), stderr=True)
    if problems:
        raise typer.Exit(1)


def _checked(queues: list[str] | None) -> list[str]:
    from notify.jobs.options import checked_value, queue_name

    return [checked_value(queue_name, name, "QUEUE", "notify queue") for name in names_in(queues)]
