"""`notify doctor`."""

import sys
from contextlib import redirect_stdout

import typer

from notify._util.project import app_name
from notify._util.text import counted
from notify.cli import output
from notify.cli.loading import load_app
from notify.cli.options import AppOption, JsonOption
from notify.errors import NotifyError

_STYLES = {"ok": "green", "note": "dim", "warn": "yellow", "fail": "bold red"}


def doctor(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Check the settings, tables, providers and queues.

    Sends and stores nothing. Exits with 1 if a check fails; a warning does not count.
    """
    from notify.monitoring.doctor import Finding, examine

    try:
        with redirect_stdout(sys.stderr):
            findings = examine(load_app(app))
        if app_name(app) is None:
            unnamed = "No module is named by --app, NOTIFY_APP or [tool.notify], so workers will not find your classes."
            findings.insert(0, Finding("app", "warn", unnamed))
    except NotifyError as error:
        findings = [Finding("settings", "fail", str(error))]
    failures, warnings = (sum(finding.level == level for finding in findings) for level in ("fail", "warn"))
    if as_json:
        output.print_json({"ok": not failures, "findings": findings})
    else:
        width = max(len(finding.check) for finding in findings) + 2
        for finding in findings:
            label = [(finding.level.ljust(6), _STYLES[finding.level]), (finding.check.ljust(width), "bold")]
            output.paragraph(label, finding.message)
        output.say()
        output.say(f"{counted(failures, 'problem')}, {counted(warnings, 'warning')}.")
    if failures:
        raise typer.Exit(1)
