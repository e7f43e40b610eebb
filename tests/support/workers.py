"""Real `notify work` processes, and what they print."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def wait_until(check, what="it", timeout=60):
    """Waits until `check` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain for {what}.")
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def environment(**settings):
    """With these as NOTIFY_ variables, and with none of the developer's own."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NOTIFY_")}
    own = {f"NOTIFY_{name.upper()}": v if isinstance(v, str) else json.dumps(v) for name, v in settings.items()}
    return {**inherited, **own, "PYTHONPATH": str(ROOT)}


class WorkCommand:
    """One `notify work`, in a process group of its own, as a shell would start it."""

    program = ("notify", "work")

    def __init__(self, arguments, folder, settings, variables=()):
        self.lines = []
        self.process = subprocess.Popen(
            [sys.executable, "-m", *self.program, *map(str, arguments)],
            cwd=folder,
            env=environment(**settings) | dict(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.pid = self.process.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as stream:
            for line in stream:
                self.lines.append(line.rstrip("\n"))

    @property
    def output(self):
        return "\n".join(self.lines)

    @property
    def children(self):
        """The pids of its worker processes."""
        pids = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if "--multiprocessing-fork" in child.cmdline():
                        pids.append(child.pid)
        return pids

    def wait_for(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or not self._reader.is_alive(), f"{text!r} in the output")
        assert self.output.count(text) >= times, self.output
        return self

    def wait(self, timeout=60):
        """Its exit code."""
        code = self.process.wait(timeout)
        self._reader.join(10)
        return code

    def terminate(self):
        self.process.terminate()
        return self

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)
        return self

    def signal_all(self, number):
        for pid in (self.pid, *self.children):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()


class Workers:
    """Starts commands in one folder with the same settings, and ends those that are left."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.settings = settings
        self.commands = []

    def start(self, *arguments, **settings):
        self.commands.append(WorkCommand(arguments, self.folder, {**self.settings, **settings}))
        return self.commands[-1]

    def run(self, *arguments, **settings):
        """Until nothing is due."""
        command = self.start("--stop-when-empty", *arguments, **settings)
        assert command.wait() == 0, command.output
        return command

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self.commands:
            command.kill()
