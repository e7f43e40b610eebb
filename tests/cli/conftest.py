import io
import json
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from notify.cli.main import main
from notify.payload.classes import trust_app_module


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line of a command that refused."""
        [line] = self.err.splitlines()
        assert (self.code, self.out, line[:7]) == (1, "", "Error: ")
        return line[7:]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def notify(monkeypatch, tmp_path):
    """Runs a command in this process, on the default app unless the test's folder names another.

    `typed` is what a user at a terminal answers, or a stream; `screen=True` makes stdout an 80-column terminal.
    """
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, typed=None, screen=False):
        out, err = Terminal() if screen else io.StringIO(), io.StringIO()
        monkeypatch.setattr(sys, "stdin", Terminal(typed) if isinstance(typed, str) else typed or io.StringIO("y\n"))
        sys.path_importer_cache.clear()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, out.getvalue(), err.getvalue())

    yield run
    trust_app_module(None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def notify_program(starts_processes):
    """Runs the installed program."""

    def run(*arguments, **options):
        command = [Path(sys.executable).with_name("notify"), *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", **options)
        return Ran(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def write_file(tmp_path):
    def write(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return path

    return write


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
