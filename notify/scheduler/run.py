"""This module runs one tick of a scheduled task."""

import logging
import os
import socket
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import psutil
from sqlalchemy import Connection

from notify import context
from notify._util.clock import moment, new_id
from notify._util.text import redact
from notify._util.threads import as_failure
from notify.errors import SchemaError, StoreError
from notify.jobs import keys
from notify.jobs.envelope import Key, NewJob
from notify.jobs.execution.outcome import describe
from notify.jobs.renewing import renewing
from notify.scheduler import hooks, queued, ticks
from notify.scheduler.tasks import Call, Command, QueueJob, Task
from notify.scheduler.ticks import State, TaskRun

if TYPE_CHECKING:
    from notify.app import App

KEPT_BYTES = 64 * 1024


def run_command(command: Command, root: Path) -> tuple[str | None, str]:
    """Run the command. Return why it failed, if it did, and the end of its output."""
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


T = TypeVar("T")
log = logging.getLogger("notify")
OVERLAP = "the last run has not ended"


class TickRun:
    """A tick run claims one tick and runs or queues its task. It blocks, so it gets a thread of its own."""

    def __init__(self, app: "App", task: Task, tick: int) -> None:
        self._app = app
        self._task = task
        self._tick = tick
        self._id = ticks.id_of(task, tick)
        self._lock = Key(ticks.lock_of(task), self._id, app.lease)
        self._began = time.monotonic()

    def run(self) -> TaskRun | None:
        """Run the tick, or return None if another scheduler has it. This raises only before the tick is claimed."""
        with context.activate(self._app):
            if self._app.store.read_alone(lambda connection: ticks.exists(connection, self._id)):
                return None
            run = self._decide()
            if run is not None:
                reason = f": {run.reason}" if run.reason else ""
                level = logging.ERROR if run.state == "failed" else logging.INFO
                log.log(level, "Task %s: %s%s", run.name, run.state, reason)
                hooks.follow_up(self._task, run)
            return run

    def run_now(self) -> TaskRun:
        """Run the task here and now, whatever its conditions, and record no tick."""
        with context.activate(self._app):
            action = self._task.action
            if isinstance(action, Call | Command):
                run = self._perform(action)
            else:
                run = self._attempt(queued.job_of(self._task, new_id(self._tick)).job.dispatch_now)
            hooks.follow_up(self._task, run)
            return run

    def _decide(self) -> TaskRun | None:
        task, action = self._task, self._task.action
        try:
            if not all(bool(hooks.call(condition)) is wanted for condition, wanted in task.conditions):
                return self._claim_as(self._ended("skipped", "when() or skip()"))
            job = None
            if not isinstance(action, Call | Command):
                wanted_job = queued.job_of(task, str(self._tick))
                if not self._app.jobs.uses_store(wanted_job.job):
                    return self._dispatch(wanted_job)
                job = queued.plan(self._app, self._app.enqueuer, task, self._tick)
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            return self._claim_as(self._failed(error))
        if job is not None:
            return self._queue(job)
        assert isinstance(action, Call | Command)
        return self._run_here(action)

    def _claim_as(self, run: TaskRun) -> TaskRun | None:
        def write(connection: Connection) -> bool:
            if won := ticks.claim(connection, self._task, self._tick, run.state):
                ticks.end(connection, self._id, run.state, run.reason)
            return won

        return run if self._app.store.write_alone(write) else None

    def _dispatch(self, action: QueueJob) -> TaskRun | None:
        if (run := self._claim_as(self._ended("queued"))) is not None:
            action.job.dispatch(session=False, **action.options)
        return run

    def _queue(self, job: NewJob) -> TaskRun | None:
        run: TaskRun | None = None

        def write(connection: Connection) -> Sequence[NewJob]:
            nonlocal run
            if not ticks.claim(connection, self._task, self._tick, "queued"):
                run = None
                return []
            if jobs := self._app.enqueuer.enqueue(connection, [job]):
                run = self._ended("queued")
            else:
                run = self._ended("skipped", "it is a duplicate" if self._task.may_overlap else OVERLAP)
                ticks.end(connection, self._id, run.state, run.reason)
            return jobs

        self._app.enqueuer.write_now(write)
        return run

    def _run_here(self, action: Call | Command) -> TaskRun | None:
        def begin(connection: Connection) -> State | None:
            if not ticks.claim(connection, self._task, self._tick, "running", self._app.lease):
                return None
            if self._task.may_overlap or keys.take(connection, self._lock, ticks.server_now(connection)):
                return "running"
            ticks.end(connection, self._id, "skipped", OVERLAP)
            return "skipped"

        def finish(connection: Connection) -> None:
            ticks.end(connection, self._id, run.state, run.reason)
            keys.release(connection, [(self._lock.name, self._lock.owner)])

        if (state := self._app.store.write_alone(begin)) != "running":
            return state and self._ended(state, OVERLAP)
        with renewing(self._app.store, self._app.lease, self._extend):
            run = self._perform(action)
        self._write_with_retries(finish)
        return run

    def _extend(self, connection: Connection) -> None:
        ticks.renew(connection, self._id, self._app.lease)
        keys.extend(connection, self._lock, ticks.server_now(connection))

    def _write_with_retries(self, write: Callable[[Connection], None]) -> None:
        give_up_at = time.monotonic() + self._app.lease
        while True:
            try:
                return self._app.store.write_alone(write)
            except StoreError as error:
                if time.monotonic() > give_up_at or isinstance(error, SchemaError):
                    return log.error("How the task %s ended could not be recorded: %s", self._task.label, error)
                time.sleep(1)

    def _perform(self, action: Call | Command) -> TaskRun:
        if isinstance(action, Call):
            return self._attempt(lambda: hooks.call(action.function, *action.args, **action.kwargs))
        failure, output = run_command(action, self._app.root)
        secrets = [*self._app.secrets, *action.secrets]
        return replace(
            self._ended("failed" if failure else "done", failure), output=redact(output, secrets, KEPT_BYTES)
        )

    def _attempt(self, work: Callable[[], object]) -> TaskRun:
        try:
            work()
        except (Exception, SystemExit) as error:
            if not (isinstance(error, SystemExit) and not error.code):
                return self._failed(error)
        return self._ended("done")

    def _failed(self, raised: BaseException) -> TaskRun:
        error, secrets = as_failure(raised), self._app.secrets
        trace = redact("".join(traceback.format_exception(error)), secrets, 20_000)
        return replace(self._ended("failed", describe(error, secrets)), output=trace)

    def _ended(self, state: State, reason: str | None = None) -> TaskRun:
        seconds = time.monotonic() - self._began if state in ("done", "failed") else None
        return TaskRun(self._task.label, moment(self._tick), state, reason, seconds, socket.gethostname())
