"""`notify make`."""

import keyword
import re
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated

import typer

from notify._util.project import app_name, project_root
from notify._util.text import suggestion
from notify.cli import output, templates
from notify.cli.loading import extend_path, module_name_of, split_attribute
from notify.cli.options import AppOption, group, names_in
from notify.errors import UsageError

commands = group("Write a new notification, mail, job, event or listener, or make a VAPID key.")

_LONGEST_NAME = 50
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The class's name, such as InvoicePaid.")]
_Folder = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Where to write it. Default: a folder in the app's package.")
]


@commands.command()
def notification(
    name: _Name,
    channel: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Any of mail,database,slack,sms,push. Default: mail.")
    ] = None,
    folder: _Folder = None,
    app: AppOption = None,
) -> None:
    """Write a Notification, with a renderer for each channel."""
    name, channels = _class_name(name), names_in(channel) or ["mail"]
    for unknown in (channel for channel in channels if channel not in templates.RENDERERS):
        raise UsageError(f"{unknown!r} is not a built-in channel. {suggestion(unknown, templates.RENDERERS)}")
    file = _write(name, templates.notification(name, channels), folder, "notifications", app)
    output.say(f"Look at it: notify preview {file}:{name}")


@commands.command()
def mail(name: _Name, folder: _Folder = None, app: AppOption = None) -> None:
    """Write a Mailable: a mail that can be reused."""
    name = _class_name(name)
    file = _write(name, templates.mail(name), folder, "mail", app)
    output.say(f"Look at it: notify preview {file}:{name}")


@commands.command()
def job(name: _Name, folder: _Folder = None, app: AppOption = None) -> None:
    """Write a Job."""
    name = _class_name(name)
    _write(name, templates.job(name), folder, "jobs", app)


@commands.command()
def event(name: _Name, folder: _Folder = None, app: AppOption = None) -> None:
    """Write an Event."""
    name = _class_name(name)
    _write(name, templates.event(name), folder, "events", app)


@commands.command()
def listener(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The function's name, such as tell_customer.")],
    event: Annotated[
        str, typer.Option("--event", metavar="CLASS", help="Such as OrderShipped or shop.events:OrderShipped.")
    ],
    queued: Annotated[bool, typer.Option("--queued", help="Run it as a job.")] = False,
    folder: _Folder = None,
    app: AppOption = None,
) -> None:
    """Write a listener, where the app finds it automatically."""
    name, (module, _, cls) = _class_name(name), event.replace(":", ".").rpartition(".")
    if not all(part.isidentifier() for part in event.replace(":", ".").split(".")):
        raise UsageError(f"--event {event[:80]!r} is not a class, such as OrderShipped or shop.events:OrderShipped.")
    source = templates.listener(name, module or _home_of_event(cls, app), cls, queued=queued)
    _write(name, source, folder, "listeners", app)


@commands.command()
def vapid(app: AppOption = None) -> None:
    """Print a new key for Web Push, as a line for .env."""
    from notify.channels.push.vapid import new_key, private_key, public_key

    key = new_key()
    typer.echo(f"NOTIFY_PUSH_URL=webpush://{key}")
    typer.echo(f"Its public key is {public_key(private_key(key))}", err=True)
    typer.echo("If push_url is set already, add the URL to it after a space.", err=True)
    typer.echo("Keep the line secret, and keep it: with another key, every browser must subscribe again.", err=True)


def _home_of_event(cls: str, app: str | None) -> str:
    """Found without running any of the project."""
    if cls in import_module("notify").__all__:
        return "notify"
    module = _app_module(app)
    package = _package_folder(module) if module else None
    top = package or _usual_folder(None, "events").parent
    definition = re.compile(rf"^class {cls}\b".encode(), re.MULTILINE)
    for file in sorted(top.rglob("*.py") if package else [*top.glob("*.py"), *top.glob("events/*.py")]):
        if definition.search(file.read_bytes()):
            parts = file.with_suffix("").relative_to(top.parent if package else top).parts
            return ".".join(parts).removesuffix(".__init__")
    raise UsageError(f"No class {cls} was found in {top}. Run `notify make event {cls}`, or give module:{cls}.")


def _class_name(given: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in templates.words_in(given.strip().removesuffix(".py")))
    if not name.isidentifier() or len(name) > _LONGEST_NAME:
        raise UsageError(
            f"{given[:80]!r} cannot name a class. Use up to {_LONGEST_NAME} letters and digits, such as InvoicePaid; "
            "--folder says where it goes."
        )
    if name in templates.IMPORTED or keyword.iskeyword(name) or keyword.iskeyword(name.lower()):
        raise UsageError(f"The name {name} is taken by Python or by notify. Add a word to it.")
    return name


def _write(name: str, source: str, chosen: Path | None, usual: str, app: str | None) -> str:
    module = _app_module(app)
    package = _package_folder(module) if module else None
    folder = chosen.resolve() if chosen else _usual_folder(package, usual)
    file = folder / f"{'_'.join(templates.words_in(name)).lower()}.py"
    if file.exists() or file.with_suffix("").is_dir():
        taken = output.shown_path(file if file.exists() else file.with_suffix(""))
        raise UsageError(f"{taken} exists already, and was left as it is. Choose another name.")
    if file.stem in sys.stdlib_module_names and str(folder) in sys.path:
        raise UsageError(f"{file.name} would hide Python's own {file.stem} module. Add a word to the name.")
    with output.writing_files():
        for new in [path for path in (folder, *folder.parents) if not path.exists()][::-1]:
            new.mkdir()
            (new / "__init__.py").touch()
        with file.open("x", encoding="utf-8") as stream:
            stream.write(source)
    output.say(("Wrote ", "green"), output.shown_path(file))
    is_found = (
        folder.name == "listeners" if usual == "listeners" else package is not None and file.is_relative_to(package)
    )
    is_hosted = module is None and app_name(app) is not None and chosen is None and folder.name == usual
    if not (is_found or is_hosted):
        output.say(f"Import it in {module or 'the module that calls configure()'}, so that workers find it.")
    return output.shown_path(file)


def _app_module(app: str | None) -> str | None:
    extend_path()
    name = app_name(app)
    if name and name.startswith("notify.integrations."):
        return None
    return name and module_name_of(split_attribute(name)[0])


def _package_folder(module: str) -> Path | None:
    """The app's package, from which workers import classes automatically. Found without running any of it."""
    spec = PathFinder.find_spec(module.partition(".")[0])
    folders = [Path(folder).resolve() for folder in (spec and spec.submodule_search_locations) or ()]
    return next((folder for folder in folders if folder.is_relative_to(project_root().resolve())), None)


def _usual_folder(package: Path | None, name: str) -> Path:
    root = project_root().resolve()
    parent = package or (root / "src" if (root / "src").is_dir() else root)
    # A new jobs/ would hide the jobs.py beside it.
    return parent if (parent / f"{name}.py").exists() else parent / name
