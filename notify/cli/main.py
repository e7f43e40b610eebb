"""The `notify` command's entry point. Commands import the app only when they run, so that --help stays quick."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from notify.cli import events, failed, make, output, queue, schedule, suppressions
from notify.cli.dashboard import alerts, dashboard
from notify.cli.doctor import doctor
from notify.cli.log import log
from notify.cli.migrate import migrate
from notify.cli.options import AppOption
from notify.cli.preview.command import preview
from notify.cli.publish import publish
from notify.cli.status import restart, status
from notify.cli.test import send_test
from notify.cli.work import work
from notify.errors import NotifyError, UsageError

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (work, dashboard, alerts, status, log, restart, migrate, doctor, preview, publish):
    cli.command()(command)
cli.command("test")(send_test)
cli.add_typer(failed.commands, name="failed")
cli.add_typer(queue.commands, name="queue")
cli.add_typer(schedule.commands, name="schedule")
cli.add_typer(events.commands, name="events")
cli.add_typer(suppressions.commands, name="suppressions")
cli.add_typer(make.commands, name="make")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"notify {version('notify-via')}")
        raise typer.Exit


@cli.callback()
def root(
    app: AppOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Notifications and jobs, through a durable queue."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not end a listing.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _refuse_stray_bytes(sys.argv[1:] if arguments is None else arguments)
        cli(arguments, prog_name="notify")
    except NotifyError as error:
        output.complain(str(error))
        sys.exit(1)


def _refuse_stray_bytes(arguments: Sequence[str]) -> None:
    """Some terminals leave half of a letter behind on backspace, and no database takes that."""
    for argument in arguments:
        if any("\udc80" <= character <= "\udcff" for character in argument):
            raise UsageError(f"{argument[:80]!r} holds a byte that is not text in this terminal. Type it again.")
