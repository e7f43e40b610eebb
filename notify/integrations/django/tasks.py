"""The task backend runs `django.tasks`, or before Django 6 its backport `django-tasks`, as jobs with results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Self, TypedDict
from weakref import ReferenceType

import django
import msgspec
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.utils import timezone
from django.utils.module_loading import import_string

from notify.context import current_app
from notify.errors import Fail, NotifyError, OptionError, PayloadError, UnknownClass
from notify.jobs import results
from notify.jobs.envelope import Envelope, read_envelope
from notify.jobs.execution.attempt import Attempt, Place
from notify.jobs.execution.executors import Executor, WorkerExecutor
from notify.jobs.execution.handler import Hook
from notify.jobs.execution.outcome import Outcome
from notify.jobs.options import Duration, checked, checked_value, queue_name
from notify.jobs.planning import JobPlanner
from notify.jobs.results import Attempts, Ending, Result, ResultHandler
from notify.jobs.runtime import Runtime
from notify.payload.classes import trusted_module
from notify.payload.codec import MAX_BYTES
from notify.tenancy import tenant_text

if TYPE_CHECKING or django.VERSION < (6,):
    from django_tasks import base, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.exceptions import TaskResultDoesNotExist
    from django_tasks.utils import normalize_json
else:
    from django.tasks import base, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json

if TYPE_CHECKING:
    AnyTask = base.Task[..., Any]
    AnyResult = base.TaskResult[Any]
else:  # Django's own are not generic
    AnyTask, AnyResult = base.Task, base.TaskResult

KIND = "task"
_APP = "notify.integrations.django"


class TaskOptions(TypedDict, total=False):
    tries: int | None
    backoff: Duration | Sequence[Duration]
    timeout: Duration
    at_most_once: bool
    tags: Sequence[str]
    connection: str


@dataclass(frozen=True, kw_only=True)
class Task(AnyTask):
    """A task takes these job options in `@task(...)` and `using(...)`. The backend's OPTIONS fill in the rest."""

    tries: int | None = None
    backoff: Duration | Sequence[Duration] | None = None
    timeout: Duration | None = None
    at_most_once: bool | None = None
    tags: Sequence[str] | None = None
    connection: str | None = None

    def using(self, **changes: Any) -> Self:
        own = {name: changes.pop(name) for name in TaskOptions.__optional_keys__ & changes.keys()}
        task = super().using(**changes)
        return replace(task, **own) if own else task


class _Call(msgspec.Struct):
    """A call is the payload of a task's job."""

    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue_name: str
    priority: int
    run_after: float | None


_read_call = msgspec.json.Decoder(_Call).decode
# Unlike msgspec, the standard library takes subclasses of str and can refuse NaN.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class TaskBackend(BaseTaskBackend):
    """The backend for `TASKS`. Its tasks follow the transaction, and `manage.py notify work` runs them."""

    task_class: Any = Task
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        try:
            _options_of(task)
        except OptionError as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: AnyTask, args: Any, kwargs: Any) -> AnyResult:
        super().validate_task(task)
        app, name = current_app(), f"{task.func.__module__}:{task.func.__qualname__}"
        if getattr(_named(name), "func", None) is not task.func:
            raise InvalidTask(f"A worker could not find this task as {task.module_path}. Put @task on that function.")
        run_after = task.run_after and task.run_after.astimezone(UTC)  # a naive one is in Django's time zone
        not_before = run_after.timestamp() if run_after else None
        call = _Call(args, kwargs, self.alias, task.queue_name, int(task.priority), not_before)
        options = {"tries": 1, **self._defaults(), **_options_of(task), "delay": run_after}
        planner = JobPlanner(app, app.enqueuer, "aenqueue")
        job = planner.plan_call(KIND, name, _json(msgspec.structs.asdict(call)), options, call.priority)
        result = _shown(Result(job.id, read_envelope(job.envelope), Attempts()), task)
        announce = partial(signals.task_enqueued.send, type(self), task_result=result)
        if runs_here := job.connection != "database":
            announce()  # before task_started
        results.submit(app, job, task.name)
        if not runs_here:
            announce()
        return result

    def get_result(self, result_id: str) -> AnyResult:
        if (result := results.find(current_app(), result_id)) is None:
            raise TaskResultDoesNotExist(result_id)
        return _shown(result)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if not apps.is_installed(_APP):
            return [checks.Error(f'TASKS[{self.alias!r}] needs "{_APP}" in INSTALLED_APPS.', id="notify.E010")]
        try:
            for name in self.queues:
                checked_value(queue_name, name, "QUEUES", f"TASKS[{self.alias!r}]")
            if connection := self._defaults().get("connection"):
                current_app().driver_of(connection)
        except NotifyError as error:
            return [checks.Error(str(error), id="notify.E011")]
        return []

    def _defaults(self) -> dict[str, Any]:
        return checked(self.options, TaskOptions, f'TASKS[{self.alias!r}]["OPTIONS"]')


class TaskHandler(ResultHandler):
    def __init__(self, app: Runtime) -> None:
        super().__init__(app)
        self._unannounced: dict[str | None, list[Result]] = {}

    def prepare(self, attempts: Sequence[Attempt[Result]]) -> None:
        super().prepare(attempts)
        for attempt in (each for each in attempts if each.problem is None):
            try:
                place: Place = "user_loop" if iscoroutinefunction(_task_of(attempt.envelope).func) else "thread"
            except Exception as error:
                attempt.problem = error
            else:
                attempt.quick_place = None if attempt.envelope.policy.at_most_once else place

    async def run(self, attempt: Attempt[Result], executor: WorkerExecutor) -> None:
        is_async = iscoroutinefunction(_task_of(attempt.envelope).func)
        steps = partial(self._run, attempt, is_async)
        await (steps(executor) if is_async else executor.on_one_thread(steps))

    async def _run(self, attempt: Attempt[Result], is_async: bool, executor: Executor) -> None:
        result, shown = await executor.in_thread(self._start, attempt)
        attempt.begin()
        task = shown.task
        args = [base.TaskContext(task_result=shown), *shown.args] if task.takes_context else shown.args
        value = await executor.call(partial(task.acall if is_async else task.call, *args, **shown.kwargs))
        # It has done its work, so these are no reasons to try again.
        try:
            stored = _json(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise Fail(f"{task.name} returned what is not JSON: {error}.") from error
        if len(stored) > MAX_BYTES:
            raise Fail(f"{task.name} returned more than {MAX_BYTES:,} bytes. Store the data, and return its key.")
        result.attempts.value = stored.decode()

    def _start(self, attempt: Attempt[Result]) -> tuple[Result, AnyResult]:
        attempt.mark_start()  # first, so that a repeat which it forbids is not shown as an attempt
        shown = _shown(result := self.note_start(attempt))
        signals.task_started.send_robust(_sender(shown), task_result=shown)
        return result, shown

    def after(self, outcome: Outcome[Result, Ending]) -> Hook | None:
        if (result := outcome.attempt.state) is None or result.finished_at is None:
            return None
        if outcome.state != "done" or _has_users_receivers(signals.task_finished):
            error = outcome.error if outcome.state == "failed" else None
            return lambda executor: executor.in_thread(_announce_ends, [result], error)
        # Django's own receiver only logs, which needs no thread and timeout for each task.
        waiting = self._unannounced.setdefault(tenant := tenant_text(result.envelope.tenant), [])
        waiting.append(result)
        if len(waiting) > 1:
            return None
        return lambda executor: executor.in_thread(_announce_ends, self._unannounced.pop(tenant), None)


def _has_users_receivers(signal: Any) -> bool:
    receivers = (each() if isinstance(each, ReferenceType) else each for _, each, *_ in signal.receivers)
    return any(getattr(each, "__module__", None) != signals.__name__ for each in receivers)


def _announce_ends(ended: Sequence[Result], error: Exception | None) -> None:
    if error is None:
        for shown in map(_shown, ended):
            signals.task_finished.send_robust(_sender(shown), task_result=shown)
        return
    try:
        raise error
    except Exception:  # Django's log and error trackers read it from sys.exc_info()
        _announce_ends(ended, None)


def _sender(result: AnyResult) -> type:
    """The alias may have left the settings. `task_backends[alias]` would make a backend anew for each task."""
    backend = task_backends.settings.get(result.backend)
    return import_string(backend["BACKEND"]) if backend else TaskBackend


def _options_of(task: AnyTask) -> Mapping[str, Any]:
    """A task that was defined for another backend has only its queue."""
    given = {name: value for name in TaskOptions.__optional_keys__ if (value := getattr(task, name, None)) is not None}
    queue = checked_value(queue_name, task.queue_name, "queue_name", task.name)
    return {"queue": queue, **checked(given, TaskOptions, task.name)}


def _json(value: object) -> bytes:
    return _encode(normalize_json(value)).encode()


def _named(name: str) -> object:
    module, _, path = name.partition(":")
    found: object = trusted_module(module, True)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _task_of(envelope: Envelope) -> AnyTask:
    if (found := _named(envelope.name)) is None:
        raise UnknownClass(
            f"This process has no task {envelope.name}. Define it in the package of an installed app. "
            "If it has moved, import it into its old module."
        )
    if not issubclass(type(found), base.Task):
        raise PayloadError(f"A payload names {envelope.name}, which is not a task.")
    return found  # type: ignore[return-value]


def _as_called(envelope: Envelope, call: _Call) -> AnyTask:
    """`using` would refuse a queue or a backend that has left the settings since the call."""
    defined = _task_of(envelope)
    changes = {"backend": call.backend, "queue_name": call.queue_name, "priority": call.priority}
    changes["run_after"] = _moment(call.run_after)
    if all(getattr(defined, name) == value for name, value in changes.items()):
        return defined
    task = object.__new__(type(defined))
    for field in fields(defined):
        object.__setattr__(task, field.name, changes.get(field.name, getattr(defined, field.name)))
    return task


def _shown(result: Result, task: AnyTask | None = None) -> AnyResult:
    attempts, call = result.attempts, _read_call(result.envelope.body)
    if result.finished_at is None:
        status = "RUNNING" if result.is_running else "READY"
    else:
        status = "FAILED" if attempts.value is None else "SUCCESSFUL"
    shown: AnyResult = base.TaskResult(
        task=task or _as_called(result.envelope, call),
        id=result.id,
        status=base.TaskResultStatus(status),
        enqueued_at=_moment(result.envelope.created_at),
        started_at=_moment(attempts.started_at),
        last_attempted_at=_moment(attempts.last_started_at),
        finished_at=_moment(result.finished_at),
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        errors=[base.TaskError(exception_class_path=path, traceback=text) for path, text in attempts.errors],
        worker_ids=list(attempts.workers),
    )
    object.__setattr__(shown, "_return_value", attempts.value and json.loads(attempts.value))
    return shown


def _moment(timestamp: float | None) -> datetime | None:
    if timestamp is None:
        return None
    moment = datetime.fromtimestamp(timestamp, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
