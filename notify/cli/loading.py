"""Imports the user's module, which configures the app."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from notify._util.project import app_name, project_root
from notify.errors import ConfigurationError, NotifyError

if TYPE_CHECKING:
    from notify.app import App


def load_app(given: str | None) -> "App":
    """`given` is `module`, `module:attribute` or a script's path. With none, the environment has the settings."""
    from notify import context
    from notify.app import App
    from notify.payload.classes import trust_app_module

    name = app_name(given)
    extend_path()
    if name is not None:
        place, attribute = split_attribute(name)
        module_name = module_name_of(place)
        trust_app_module(module_name)
        module = import_users_module(module_name)
        apps = {key: value for key, value in vars(module).items() if issubclass(type(value), App)}
        if attribute:
            if not isinstance(named := getattr(module, attribute, None), App):
                raise ConfigurationError(f"{name} is not what configure(...) returned. Leave out ':{attribute}'.")
            context.set_default(named)
        elif apps and context.current_app() not in apps.values():
            raise ConfigurationError(
                f"{place} has an App that is not the default one. Write --app {place}:{min(apps)}, or use configure()."
            )
    app: App = context.current_app()
    with refusing_sends("A module of listeners sends while it is imported. Move that code into a function."):
        app.events.discover()
    return app


def open_app(given: str | None) -> "App":
    """For a command whose output is its own: what the user's module prints goes to stderr."""
    with redirect_stdout(sys.stderr):
        return load_app(given)


def open_stored_app(given: str | None) -> "App":
    """For a command that looks at stored jobs."""
    app = open_app(given)
    refuse_stray_database(app, given)
    return app


def refuse_stray_database(app: "App", given: str | None) -> None:
    """Run in the wrong folder or without its framework, a command must not report on, or serve, an empty new one."""
    if app.settings.database is None and app_name(given) is None and not app.store.has_tables():
        raise ConfigurationError(
            f"There is no notify database in {app.root}. Run this in your project's folder, or name the module that "
            "calls configure(...) with --app. Under Django or Flask, write `manage.py notify` or `flask notify`. "
            "`notify migrate` starts a new one."
        )


def extend_path() -> None:
    for folder in (project_root() / "src", project_root(), Path.cwd()):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


def split_attribute(name: str) -> tuple[str, str]:
    # From the right, since a Windows path has a colon too.
    place, colon, attribute = name.rpartition(":")
    return (place, attribute) if colon and attribute.replace(".", "_").isidentifier() else (name, "")


def module_name_of(place: str) -> str:
    """The name to import a module or a file by. A file's folder joins the Python path."""
    if place.endswith(".py") or "/" in place or os.sep in place:
        return _module_of_file(Path(place))
    if not all(part.replace("-", "_").isidentifier() for part in place.split(".")):
        raise ConfigurationError(f"{place!r} is neither a module, such as shop.app, nor a file, such as shop/app.py.")
    return place


def _module_of_file(given: Path) -> str:
    # .env and pyproject.toml name it from the project's root, wherever the command runs.
    paths = [given.expanduser().absolute(), project_root() / given]
    files = [path / "__init__.py" if path.is_dir() else path for path in paths]
    file = next((file for file in files if file.is_file()), None)
    if file is None:
        raise ConfigurationError(f"There is no file {files[0]}.")
    if file.suffix != ".py" or "." in file.stem:
        raise ConfigurationError(f"Python cannot import {given}. Its name must end in .py, and have no other dot.")
    folder, parts = file.parent.resolve(), [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").is_file():
        folder, parts = folder.parent, [folder.name, *parts]
    sys.path.insert(0, str(folder))
    return ".".join(parts)


def import_users_module(name: str) -> ModuleType:
    _refuse_taken_name(name.partition(".")[0])
    try:
        with refusing_sends(
            f"{name} sends while it is imported, so every `notify` command would send again. "
            'Move that code under `if __name__ == "__main__":`.'
        ):
            return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigurationError(
            f"There is no module {name!r} in {Path.cwd()} or on the Python path. Give its dotted name, or its file."
        ) from None
    except NotifyError as error:
        # No traceback is shown, so the message says where.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        if frames:
            error.args = (f"{error} ({frames[-1].filename}, line {frames[-1].lineno})",)
        raise


def _refuse_taken_name(name: str) -> None:
    """Importing the user's queue.py or email.py would give Python's own, and with it the wrong app."""
    loaded = sys.modules.get(name)
    for folder in sys.path if loaded else ():
        for file in (Path(folder, name, "__init__.py"), Path(folder, f"{name}.py")):
            if file.is_file():
                if file.resolve() != Path(getattr(loaded, "__file__", None) or "").resolve():
                    raise ConfigurationError(f"{file} has the name of another module, {name!r}. Rename it.")
                return


@contextmanager
def refusing_sends(why: str) -> Iterator[None]:
    from notify.jobs.enqueue import Enqueuer

    before, Enqueuer.refusal = Enqueuer.refusal, why
    try:
        yield
    finally:
        Enqueuer.refusal = before
