"""`notify failed`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from notify._util.clock import moment
from notify._util.text import counted
from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption, LimitOption, TenantOption, YesOption, group, names_in
from notify.cli.times import ago, local, parse_moment
from notify.errors import NotFound, UsageError

if TYPE_CHECKING:
    from notify.app import App
    from notify.jobs.failed import FailedJob

commands = group("Look at, retry or delete the jobs that failed for good.")

_Queue = Annotated[str | None, typer.Option("--queue", metavar="NAME", help="Only from this queue.")]
_Class = Annotated[
    str | None, typer.Option("--class", metavar="NAME", help="Only of this class, by name, path or type.")
]
_Tag = Annotated[str | None, typer.Option("--tag", metavar="TEXT", help="Only with this tag.")]
_Since = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="Only those that failed since: 2h, 2026-01-31, ISO.")
]
_Until = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Only those that failed by then. A day counts whole.")
]


@commands.command("list")
def list_(
    queue: _Queue = None,
    name: _Class = None,
    tag: _Tag = None,
    tenant: TenantOption = None,
    since: _Since = None,
    until: _Until = None,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """List failed jobs, newest first."""
    loaded = open_stored_app(app)
    filters = _filters(loaded, queue, name, tag, tenant, since, until)
    jobs, now = loaded.failed.list(limit=limit or None, **filters), loaded.clock.now()
    if as_json:
        output.print_json([_summary(job) for job in jobs])
    elif jobs:
        rows = [(job.id, job.name, job.queue, ago(job.failed_at, now)) for job in jobs]
        output.table(("Id", "Class", "Queue", "Failed"), rows, details=[job.error for job in jobs])
    else:
        output.say(_none(filters))
    if limit and len(jobs) == limit and (total := loaded.failed.count(**filters)) > limit:
        output.say(f"These are the newest {limit:,} of {total:,}. --limit 0 lists all.", stderr=True)


@commands.command()
def show(
    id: Annotated[str, typer.Argument(metavar="ID", help="From `notify failed list`.")],
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Show the payload's values, but for credentials and secret routes.")
    ] = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Show one job's errors, payload and traceback."""
    from notify.monitoring.payloads import PayloadView

    loaded = open_stored_app(app)
    job = loaded.failed.get(id.strip())
    payload = PayloadView(loaded.channels, loaded.secrets, job.lane, reveal=reveal).of(loaded.failed.payload(job.id))
    if as_json:
        output.print_json({**asdict(job), "payload": payload})
        return
    output.facts(
        {
            "Id": job.id,
            "Class": job.name,
            "Queue": job.queue,
            "Lane": job.lane,
            "Recipient": job.recipient,
            "Tenant": job.tenant,
            "Tags": ", ".join(job.tags),
            "Attempts": str(job.attempts),
            "Failed": f"{local(job.failed_at)} ({ago(job.failed_at, loaded.clock.now())})",
            "Error": (job.error, "red"),
        }
    )
    if len(job.errors) > 1:
        output.heading("Errors, oldest first")
        for error in job.errors:
            output.paragraph(["  - "], error)
    output.heading("Payload" if reveal or not payload else "Payload (--reveal shows the values)")
    output.block(json.dumps(payload, indent=2, ensure_ascii=False) if payload else "Encrypted, erased or unreadable.")
    if job.traceback:
        output.heading("Traceback")
        output.block(job.traceback)


@commands.command()
def retry(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="From `notify failed list`.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failed job.")] = False,
    queue: _Queue = None,
    name: _Class = None,
    tag: _Tag = None,
    tenant: TenantOption = None,
    since: _Since = None,
    until: _Until = None,
    app: AppOption = None,
) -> None:
    """Queue failed jobs again, with fresh tries."""
    if bool(ids) == (everything or any(value is not None for value in (queue, name, tag, tenant, since, until))):
        raise UsageError(
            "Say which jobs to retry: either by their ids, or by --all or filters such as --queue and --since."
        )
    loaded = open_stored_app(app)
    if ids:
        _for_each(names_in(ids), loaded.failed.retry, "Queued {} again.")
        return
    filters = _filters(loaded, queue, name, tag, tenant, since, until)
    matching = loaded.failed.count(**filters)
    retried = loaded.failed.retry_all(**filters)
    output.say(f"Queued {counted(retried, 'job')} again." if matching or retried else _none(filters))
    if retried < matching:
        why = "a duplicate is waiting or running, or the batch is still being cancelled"
        output.say(f"{counted(matching - retried, 'job')} stayed in the list: {why}.")


@commands.command()
def forget(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="From `notify failed list`.")],
    yes: YesOption = False,
    app: AppOption = None,
) -> None:
    """Delete failed jobs by id."""
    loaded = open_stored_app(app)
    jobs = [loaded.failed.get(id) for id in names_in(ids)]
    which = f"the failed {jobs[0].name}" if len(jobs) == 1 else counted(len(jobs), "failed job")
    output.confirm(f"Delete {which} for good?", yes=yes)
    _for_each([job.id for job in jobs], loaded.failed.forget, "Deleted {}.")


@commands.command()
def flush(
    queue: _Queue = None,
    name: _Class = None,
    tag: _Tag = None,
    tenant: TenantOption = None,
    since: _Since = None,
    until: _Until = None,
    yes: YesOption = False,
    app: AppOption = None,
) -> None:
    """Delete all failed jobs, or those that match."""
    loaded = open_stored_app(app)
    _delete(loaded, _filters(loaded, queue, name, tag, tenant, since, until), "", yes=yes)


@commands.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="TIME", help="An age, such as 48h, or a day.")] = "30d",
    queue: _Queue = None,
    name: _Class = None,
    tag: _Tag = None,
    tenant: TenantOption = None,
    yes: YesOption = False,
    app: AppOption = None,
) -> None:
    """Delete the jobs that failed long ago."""
    loaded = open_stored_app(app)
    before = parse_moment(older_than, "--older-than", loaded.clock.now())
    _delete(
        loaded,
        {**_filters(loaded, queue, name, tag, tenant), "until": before},
        f" from before {local(before)}",
        yes=yes,
    )


def _filters(
    app: "App",
    queue: str | None,
    name: str | None,
    tag: str | None,
    tenant: str | None,
    since: str | None = None,
    until: str | None = None,
) -> dict[str, Any]:
    now = app.clock.now()
    start = None if since is None else parse_moment(since, "--since", now)
    end = None if until is None else parse_moment(until, "--until", now, end_of_day=True)
    if start and end and start > end:
        raise UsageError(f"--since ({local(start)}) is later than --until ({local(end)}). Swap them.")
    filters = {"queue": queue, "name": name, "tag": tag, "tenant": tenant, "since": start, "until": end}
    return {key: value for key, value in filters.items() if value is not None}


def _delete(app: "App", filters: dict[str, Any], which: str, *, yes: bool) -> None:
    # What fails while the question is open was not asked about.
    now = moment(app.clock.now())
    asked = {**filters, "until": min(filters.get("until", now), now)}
    if not (count := app.failed.count(**asked)):
        output.say(_none(filters))
        return
    output.confirm(f"Delete {counted(count, 'failed job')}{which} for good?", yes=yes)
    output.say(f"Deleted {counted(app.failed.flush(**asked), 'failed job')}{which}.")


def _for_each(ids: list[str], action: Callable[[str], None], done: str) -> None:
    """One wrong id does not stop the rest."""
    wrong = 0
    for id in ids:
        try:
            action(id)
        except (NotFound, UsageError) as error:
            output.complain(str(error))
            wrong += 1
        else:
            output.say(done.format(id))
    if wrong:
        raise typer.Exit(1)


def _summary(job: "FailedJob") -> dict[str, Any]:
    return {name: value for name, value in asdict(job).items() if name != "traceback"}


def _none(filters: dict[str, Any]) -> str:
    return "No failed job matches." if filters else "There are no failed jobs."
