import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command

from notify import configure
from notify.cli.main import cli
from tests.cli.jobs import Broken, fail


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return [path]
    return [leaf for name, child in command.commands.items() for leaf in leaves(child, (*path, name))]


def test_every_command_has_help_and_takes_app(notify):
    for path in leaves(get_command(cli)):
        ran = notify(*path, "--help")
        assert (ran.code, "--app" in ran.out) == (0, True), path


def test_version(notify):
    assert notify("--version").out == f"notify {version('notify-via')}\n"


@pytest.mark.processes
def test_help_imports_nothing_heavy():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from notify.cli.main import main; main(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(done.stderr.split())
    assert "notify.cli.failed" in loaded
    assert not loaded & {"notify.app", "sqlalchemy", "pydantic_settings", "jinja2", "rich", "aiohttp", "alembic"}


@pytest.mark.databases
def test_migrate(notify, database_url):
    app = configure(database=database_url)
    if not app.store.is_sqlite:
        assert "Run `notify migrate`" in notify("status").error
    assert notify("migrate").out == f"Made the tables in {app.store.name}.\n"
    assert notify("migrate").out == f"The tables in {app.store.name} are up to date.\n"
    assert notify("status").code == 0


def test_a_database_that_cannot_be_opened_is_one_line(notify, tmp_path):
    configure(database=f"sqlite:///{tmp_path}/no/such/folder.db")
    for command in ("migrate", "status", "log"):
        assert "folder" in notify(command).error


def test_an_argument_that_is_not_text(notify, app):
    assert "Type it again" in notify("failed", "show", os.fsdecode(b"\xd0id")).error


def test_in_the_wrong_folder_no_empty_database_is_reported_as_healthy(notify, tmp_path):
    for command in (["status"], ["queue", "monitor", "--max", 1], ["failed", "list"], ["restart"], ["log"]):
        assert "There is no notify database in" in notify(*command).error
    assert not list(tmp_path.iterdir())
    notify("migrate")
    assert notify("status").code == 0


def test_in_the_wrong_folder_no_empty_database_is_served(notify_program, tmp_path):
    ran = notify_program("work", "--stop-when-empty")
    assert (ran.code, "`manage.py notify`" in ran.out, list(tmp_path.iterdir())) == (1, True, [])


def test_the_program_refuses_without_a_terminal_and_survives_an_ascii_one(notify_program, app, database_url):
    fail(app, Broken("счёт"))
    environment = {**os.environ, "NOTIFY_DATABASE": database_url, "PYTHONIOENCODING": "ascii"}
    assert "add --yes" in notify_program("failed", "flush", env=environment).error
    assert r"\u0441\u0447\u0451\u0442" in notify_program("failed", "list", env=environment).out
