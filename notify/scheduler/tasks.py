"""This module defines `schedule`, and the tasks that are put on it."""

import inspect
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, Unpack

from notify._util.text import redact
from notify.channels.mail.outgoing import checked_mailbox
from notify.errors import InvalidRoute, UsageError
from notify.jobs.job import Job, JobFunction
from notify.jobs.options import Duration, JobOptions, NotificationOptions, checked, checked_value, positive_seconds
from notify.jobs.planning import check_job
from notify.notifications.notification import Notification
from notify.payload.classes import aliases_of, short_name
from notify.scheduler.timing import Timing

_LONGEST_NAME = 200
_SECRET_VARIABLE = re.compile("PASS|SECRET|TOKEN|KEY|PWD", re.IGNORECASE)
_SECRET_OPTION = re.compile(
    r"(?!--no-)--?(?:[\w-]*[-_])?(?:pass(?:word|wd|phrase)?|secret|token|(?:api|secret|access)[-_]?key)"
)
Hook = Callable[..., object]


@dataclass(frozen=True, slots=True)
class QueueJob:
    job: Job
    options: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    function: Callable[..., object]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Command:
    arguments: Sequence[str]
    cwd: str | os.PathLike[str] | None
    env: Mapping[str, str]
    timeout: float | None

    @property
    def secrets(self) -> list[str]:
        """The secrets are the values of the variables and options that are named like a password."""
        found = [value for name, value in self.env.items() if _SECRET_VARIABLE.search(name)]
        is_mysql = Path(self.arguments[0]).name.startswith(("mysql", "mariadb"))
        for word, following in zip(self.arguments, [*self.arguments[1:], ""], strict=True):
            name, equals, value = word.partition("=")
            if _SECRET_OPTION.fullmatch(name) and (equals or not following.startswith("-")):
                found.append(value if equals else following)
            elif is_mysql and word.startswith("-p"):
                found.append(word[2:])
        return found


@dataclass(frozen=True, slots=True)
class Send:
    recipients: Any
    notification: Notification | Callable[[], Notification]
    options: Mapping[str, Any]


Action = QueueJob | Call | Command | Send


class Task(Timing):
    """A task is an action with its timing, conditions and hooks."""

    def __init__(self, action: Action, label: str) -> None:
        super().__init__()
        self.action = action
        self.label = redact(" ".join(label.split()), limit=_LONGEST_NAME)
        self.former_labels: list[str] = []
        """These are its labels under the aliases of the class that it is named after."""
        self.conditions: list[tuple[Callable[[], object], bool]] = []
        """Each condition comes with the result that lets the task run."""
        self.may_overlap = True
        self.is_per_server = False
        self.success_hooks: list[Hook] = []
        self.failure_hooks: list[Hook] = []
        self.failure_addresses: list[str] = []

    @property
    def labels(self) -> list[str]:
        return [self.label, *self.former_labels]

    def __repr__(self) -> str:
        return f"<scheduled task {self.label!r}>"

    def name(self, name: str) -> Self:
        """Set the name of the task's ticks, lock and history. By default it is named after what it runs."""
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise UsageError(f"A task's name is one line of up to {_LONGEST_NAME} characters.")
        self.label, self.former_labels = name.strip(), []
        return self

    def when(self, condition: Callable[[], object]) -> Self:
        self.conditions.append((_function(condition, "when", 0), True))
        return self

    def skip(self, condition: Callable[[], object]) -> Self:
        self.conditions.append((_function(condition, "skip", 0), False))
        return self

    def without_overlapping(self) -> Self:
        """Skip a tick while the last one's work is waiting or running."""
        self.may_overlap = False
        return self

    def on_every_server(self) -> Self:
        self.is_per_server = True
        return self

    def on_success(self, hook: Hook) -> Self:
        """Call `hook` after a successful run. It takes nothing, or the `TaskRun`."""
        self.success_hooks.append(_function(hook, "on_success", 0, 1))
        return self

    def on_failure(self, hook: Hook) -> Self:
        self.failure_hooks.append(_function(hook, "on_failure", 0, 1))
        return self

    def email_output_on_failure(self, address: str | Sequence[str], *more: str) -> Self:
        try:
            given = [address, *more] if isinstance(address, str) else [*address, *more]
            self.failure_addresses += [checked_mailbox(each).address for each in given]
        except InvalidRoute as error:
            raise UsageError(f"email_output_on_failure(): {error}") from None
        return self


class Schedule:
    def __init__(self) -> None:
        self._tasks: list[Task] = []

    def job(self, job: Job | JobFunction[[], Any], **options: Unpack[JobOptions]) -> Task:
        """Queue a job at each tick."""
        job = job.job() if isinstance(job, JobFunction) else job
        if not isinstance(job, Job):
            hint = f"Write {job.__name__}()." if isinstance(job, type) else "For anything else, use schedule.call."
            raise UsageError(f"schedule.job takes a job or an @job function. {hint}")
        check_job(job)
        return self._add(QueueJob(job, checked(options, JobOptions, "schedule.job")), type(job).__name__, type(job))

    def call(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Task:
        """Call a function, sync or async, in the scheduler's own process."""
        if isinstance(function, Job) or (isinstance(function, type) and issubclass(function, Job)):
            raise UsageError("schedule.call would not run a job. Write schedule.job(YourJob()).")
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError("schedule.call takes a function without `yield`: write call(f, 1), not call(f(1)).")
        name = getattr(getattr(function, "func", function), "__qualname__", type(function).__name__)
        if not takes(function, *args, **kwargs):
            raise UsageError(f"schedule.call: {name} cannot be called with these arguments.")
        return self._add(Call(function, args, kwargs), name)

    def command(
        self,
        arguments: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Duration | None = None,
    ) -> Task:
        """Run a program, with no shell. `env` is added to the scheduler's own."""
        if not (
            isinstance(arguments, list | tuple)
            and arguments
            and all(isinstance(a, str | os.PathLike) for a in arguments)
        ):
            raise UsageError('schedule.command takes a list of strings, such as ["pg_dump", "app"]. It uses no shell.')
        for name, value in (env or {}).items():
            if not (isinstance(name, str) and isinstance(value, str)):
                raise UsageError(f"schedule.command: env takes strings, but {name!r} is {type(value).__name__}.")
        words = list(map(os.fspath, arguments))
        limit = None if timeout is None else checked_value(positive_seconds, timeout, "timeout", "schedule.command")
        command = Command(words, cwd, env or {}, limit)
        # By whole values, so that a variable that only occurs inside an argument does not change the name.
        hidden = set(filter(None, command.secrets))
        return self._add(command, shlex.join(_without(hidden, word) for word in words))

    def notify(
        self,
        recipients: Any,
        notification: Notification | Callable[[], Notification],
        **options: Unpack[NotificationOptions],
    ) -> Task:
        """Have a worker call `send_to_many` at each tick. Either argument may be a function that gives it afresh."""
        if isinstance(recipients, Iterator | str):
            raise UsageError(
                "schedule.notify needs its recipients at every tick. Give a function, a select() or a list."
            )
        if not (isinstance(notification, Notification) or (callable(notification) and takes(notification))):
            raise UsageError("schedule.notify takes a notification, or a function with no arguments that makes one.")
        name = getattr(notification, "__qualname__", type(notification).__name__)
        # The send checks them again, and would take the seconds of a very long timedelta for a timestamp.
        spans = {option: value for option, value in options.items() if isinstance(value, timedelta)}
        plain = checked(options, NotificationOptions, "schedule.notify")
        return self._add(Send(recipients, notification, plain | spans), name, type(notification))

    def _add(self, action: Action, label: str, named_after: type = object) -> Task:
        self._tasks.append(task := Task(action, label))
        task.former_labels = sorted(set(map(short_name, aliases_of(named_after))) - {label})
        return task

    def tasks(self) -> list[Task]:
        """Return the tasks, and raise for the mistakes that show only once all are defined."""
        for task in self._tasks:
            if task.frequency is None:
                raise UsageError(f"The scheduled task {task.label!r} has no frequency. Add one, such as .daily().")
        for label, number in Counter(label for task in self._tasks for label in task.labels).items():
            if number > 1:
                raise UsageError(f"{number} scheduled tasks are called {label!r}. Tell them apart with .name(...).")
        return list(self._tasks)

    def named(self, label: str) -> Task | None:
        return next((task for task in self._tasks if label in task.labels), None)

    def clear(self) -> None:
        """Forget every task, as tests need to."""
        self._tasks.clear()


def _without(secrets: set[str], word: str) -> str:
    for start in ("", "-p", word.partition("=")[0] + "="):
        if word.startswith(start) and word.removeprefix(start) in secrets:
            return f"{start}***"
    return word


def takes(function: Callable[..., object], *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # some built-in functions have no signature
        pass
    return True


def _function(given: Any, method: str, *counts: int) -> Hook:
    if not (callable(given) and any(takes(given, *[None] * number) for number in counts)):
        raise UsageError(f"{method}() takes a function with no arguments{', or one' if 1 in counts else ''}.")
    function: Hook = given
    return function


schedule = Schedule()
