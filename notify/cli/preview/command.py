"""The preview command runs the pipeline as far as rendering, and writes the messages to files."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notify.cli import output
from notify.cli.loading import load_app, open_app
from notify.cli.options import AppOption, JsonOption, names_in
from notify.errors import UsageError

if TYPE_CHECKING:
    from notify.cli.preview.rendering import Rendered


def preview(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="NOTIFICATION",
            help="A class's name or path, or a function that returns a notification or (recipient, notification).",
        ),
    ] = None,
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
    serve: Annotated[
        bool, typer.Option("--serve", help="Show every notification in a browser. NOTIFICATION may be a module.")
    ] = False,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="For --serve. 0 picks a free one.")] = 8766,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Write a notification's messages to files, or serve them, to look at.

    Sends nothing and stores nothing.

    \b
      notify preview Welcome
      notify preview InvoicePaid invoice=7 --to users:42 --locale ru
      notify preview previews.py:overdue_invoice
      notify preview --serve
    """
    if serve:
        if fields or to or locale or channel or out or as_json:
            raise UsageError("With --serve, choose the fields, recipient, locale and channel on the page.")
        _serve(app, target, port)
        return
    if target is None:
        raise UsageError("Name a notification, as in `notify preview Welcome`, or see them all with --serve.")
    from notify.cli.preview.rendering import previewing, render
    from notify.cli.preview.samples import find, subject_of

    with redirect_stdout(sys.stderr):
        loaded = load_app(app)
        made = find(target.strip())
        with previewing(loaded) as job_session:
            recipient, notification = subject_of(loaded, job_session, target, made, fields or [], to)
            results = render(loaded, recipient, notification, locale, names_in(channel))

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


def _serve(app: str | None, target: str | None, port: int) -> None:
    from notify.cli.dashboard import listen, serve
    from notify.cli.preview.samples import targets_with
    from notify.cli.preview.server import PreviewSite

    loaded = open_app(app)
    site, listener = PreviewSite(loaded, targets_with(target)), listen("127.0.0.1", port)
    print(f"Previews: http://127.0.0.1:{listener.getsockname()[1]}/?token={site.token}", flush=True)
    serve(site.asgi, listener)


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
