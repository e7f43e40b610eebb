"""The bootstrap connects a child to its supervisor. It imports little, so that it runs before anything slow loads."""

import ctypes
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from notify.supervisor.messages import STOP_SIGNALS, Command, Status, UnreadableMessage, decode, encode

log = logging.getLogger("notify")
_PR_SET_PDEATHSIG = 1


class Bootstrap:
    """A bootstrap obeys commands and signals, sends statuses, and ends the child if the supervisor dies."""

    def __init__(self, pipe: Connection, grace: float, on_stop: Callable[[float], object]) -> None:
        """Build it first, in the main thread. `on_stop` gets the grace, in any thread or a signal handler."""
        self.started_at = time.monotonic()
        self.on_stop = on_stop
        self.preferred: str | None = None
        self._pipe = pipe
        self._grace = grace
        # A group of its own: Ctrl-C does not break the programs that jobs run, and the supervisor can end them.
        os.setsid()
        if sys.platform == "linux":
            # The kernel's own kill reaches a process that is stuck holding the GIL.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self.on_stop(grace))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        # Being spawned has fixed it, and the user's code must find it as in any other process.
        multiprocessing.set_start_method(None, force=True)
        os.register_at_fork(after_in_child=_restore_signals)
        threading.Thread(target=self._listen, name="notify-commands", daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._obey(self._pipe.recv_bytes())
        os.killpg(0, signal.SIGKILL)

    def _obey(self, data: bytes) -> None:
        try:
            command = decode(data, Command)
        except UnreadableMessage as error:
            log.error("%s", error)
            command = Command("stop", grace=self._grace)
        if command.kind == "prefer":
            self.preferred = command.queue
        elif command.kind == "stop":
            self.on_stop(math.inf if command.grace is None else command.grace)

    def send(self, status: Status) -> None:
        """Send a status. This blocks while the supervisor is frozen, so only the main thread calls it."""
        with suppress(OSError):
            self._pipe.send_bytes(encode(status))


def _restore_signals() -> None:
    """A process that a job forks must still end on `terminate()`."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def exit_now(code: int) -> NoReturn:
    """Exit without waiting for threads that will never end."""
    logging.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
