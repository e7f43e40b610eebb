"""`notify publish`."""

from typing import Annotated

import typer

from notify._util.text import suggestion
from notify.cli import output
from notify.cli.loading import open_app
from notify.cli.options import AppOption
from notify.errors import UsageError


def publish(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Such as footer.html. Default: all.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the files that you have changed.")] = False,
    app: AppOption = None,
) -> None:
    """Copy the mail theme into your templates, to edit."""
    from notify.channels.mail.render.renderer import THEME_FOLDER

    theme = sorted(path.relative_to(THEME_FOLDER).as_posix() for path in THEME_FOLDER.rglob("*.*") if path.is_file())
    for name in files or ():
        if name not in theme:
            raise UsageError(f"The theme has no file {name!r}. {suggestion(name, theme)}")
    folder, kept = open_app(app).templates / "mail", False
    for name in files or theme:
        content, target = (THEME_FOLDER / name).read_bytes(), folder / name
        with output.writing_files():
            present = target.read_bytes() if target.exists() else None
            if present == content:
                done = ("same", "dim")
            elif present is not None and not force:
                done, kept = ("kept", "yellow"), True
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                done = ("copied" if present is None else "replaced", "green")
        output.say((done[0].ljust(10), done[1]), output.shown_path(target))
    if kept:
        output.say("The kept files differ from the packaged theme. --force overwrites them.")
