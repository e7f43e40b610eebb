"""The preview command runs the pipeline as far as rendering, and writes the messages to files."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from notify._util.clock import new_id
from notify._util.text import suggestion
from notify.app import App
from notify.cli import output
from notify.cli.loading import load_app, refusing_sends
from notify.cli.options import AppOption, JsonOption, names_in
from notify.cli.output import shown_path
from notify.cli.preview.samples import SampleLacks
from notify.errors import NotifyError, UsageError
from notify.jobs.execution.attempt import Skip
from notify.jobs.execution.outcome import describe
from notify.notifications.delivery.pipeline import Pipeline
from notify.notifications.notification import Notification
from notify.notifications.plan import DryRunPlanner
from notify.notifications.recipients import Notifiable

_NOT_THE_USERS = (f"{Path(__file__).parents[2]}{os.sep}", *map(sysconfig.get_path, ("stdlib", "purelib")), "<")


@dataclass(slots=True)
class Rendered:
    name: str
    """The name is the channel's, with a number if `via` names it more than once."""
    channel: str
    locale: str
    files: dict[str, bytes] = field(default_factory=dict)
    skipped: str | None = None
    error: str | None = None


def render(
    app: App, recipient: Notifiable, notification: Notification, locale: str | None, only: Sequence[str]
) -> list[Rendered]:
    planner = DryRunPlanner(app, notification, {"locale": locale} if locale else {})
    plan = planner.plan(recipient, new_id(planner.now))
    chosen = {planned.name for planned in plan.deliveries.values()}
    for name in only:
        if chosen and name not in chosen:
            raise UsageError(f"{planner.name} does not go by {name!r} to this recipient. {suggestion(name, chosen)}")
    results = []
    for id, planned in plan.deliveries.items():
        if only and planned.name not in only:
            continue
        state = planner.state_of(plan, id)
        result = Rendered(id.partition(".")[2], planned.name, state.delivery.locale)
        try:
            Pipeline(app, state).render()
            result.files = state.channel.preview(state.route, state.message, state.delivery)
        except Skip as skip:
            result.skipped = str(skip)
        except SampleLacks as error:
            result.error = str(error)
        except Exception as error:
            result.error = describe(error, [*app.secrets, *state.secrets()]) + _place(error)
        results.append(result)
    return results


def _place(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    if not frames or isinstance(error, NotifyError):
        return ""
    return f" ({shown_path(Path(frames[-1].filename))}, line {frames[-1].lineno})"


def preview(
    target: Annotated[
        str,
        typer.Argument(
            metavar="NOTIFICATION",
            help="A class's name or path, or a function that returns a notification or (recipient, notification).",
        ),
    ],
    fields: Annotated[
        list[str] | None,
        typer.Argument(metavar="FIELD=VALUE", help="Its arguments, read by their types. A model is given by key."),
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="KEY", help="A stored recipient, such as users:42. Default: a sample.")
    ] = None,
    locale: Annotated[str | None, typer.Option(metavar="NAME", help="Such as ru. Default: as for a send.")] = None,
    channel: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Only these channels.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="The folder. Default: .notify/preview.")] = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Write a notification's messages to files, to look at.

    Sends nothing and stores nothing.

    \b
      notify preview Welcome
      notify preview InvoicePaid invoice=7 --to users:42 --locale ru
      notify preview previews.py:overdue_invoice
    """
    from notify.cli.preview.samples import subject_of

    with redirect_stdout(sys.stderr):
        loaded = load_app(app)
        job_session = loaded.orm.job_session()
        try:
            refusal = "A preview sends nothing. Return the notification in place of sending it."
            with loaded.framework.around(job_session), refusing_sends(refusal):
                recipient, notification = subject_of(loaded, job_session, target, fields or [], to)
                results = render(loaded, recipient, notification, locale, names_in(channel))
        finally:
            job_session.close()

    name = type(notification).__name__
    folder = out.absolute() if out else loaded.root / ".notify" / "preview"
    paths = [_write(result, folder, f"{name}.{result.locale}" if locale else name) for result in results]
    if as_json:
        output.print_json(
            [
                {"channel": r.channel, "locale": r.locale, "skipped": r.skipped, "error": r.error, "files": files}
                for r, files in zip(results, paths, strict=True)
            ]
        )
    elif results:
        _report(results, paths)
    else:
        output.say(f"{name}.via gives no channel for this recipient.")
    if any(result.error for result in results):
        raise typer.Exit(1)


def _write(result: "Rendered", folder: Path, stem: str) -> dict[str, Path]:
    """The files have the same names each time, so that a browser's reload shows the new version."""
    paths = {suffix: folder / f"{stem}.{result.name}.{suffix}" for suffix in result.files}
    with output.writing_files():
        for suffix, path in paths.items():
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(result.files[suffix])
    return paths


def _report(results: "list[Rendered]", paths: list[dict[str, Path]]) -> None:
    width = max(len(result.name) for result in results) + 2
    for result, files in zip(results, paths, strict=True):
        label = (result.name.ljust(width), "bold")
        for number, path in enumerate(files.values()):
            output.say(" " * width if number else label, output.shown_path(path))
        if result.error:
            output.paragraph([label], result.error, style="red")
        elif result.skipped:
            output.say(label, (f"skipped ({result.skipped})", "dim"))
