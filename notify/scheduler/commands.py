"""Runs a task's program."""

import os
import subprocess
import threading
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import cast

import psutil

from notify.scheduler.tasks import Command

KEPT_BYTES = 64 * 1024


def run_command(command: Command, root: Path) -> tuple[str | None, str]:
    """Why it failed, if it did, and the end of its output."""
    try:
        process = subprocess.Popen(
            command.arguments,
            cwd=root / (command.cwd or ""),
            env={**os.environ, **command.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        return f"{error.filename or command.arguments[0]} could not be started: {error.strerror}.", ""
    except ValueError as error:  # such as a null byte
        return f"It could not be started: {error}.", ""
    tail = bytearray()

    def keep_tail() -> None:
        with cast(BufferedReader, process.stdout) as stream:
            while chunk := stream.read1():
                tail[:] = (tail + chunk)[-KEPT_BYTES:]

    reader = threading.Thread(target=keep_tail, name="notify-output", daemon=True)
    reader.start()
    try:
        code = process.wait(command.timeout)
        failure = f"It ended with {f'exit code {code}' if code > 0 else f'signal {-code}'}." if code else None
    except subprocess.TimeoutExpired:
        _kill_with_children(process.pid)
        process.wait()
        failure = f"It ran past its timeout of {command.timeout:g} s, and was killed."
    reader.join(2)  # a program that it has left running may keep the pipe open
    return failure, tail.decode(errors="replace")


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for each in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()
