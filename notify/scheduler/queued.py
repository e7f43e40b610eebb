"""A worker runs the queued tasks, a job or a `send_to_many`. Their outcome is written to their tick as they settle."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from notify._util.clock import moment
from notify.errors import UnknownClass
from notify.jobs import keys, tombstones
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob, dump, read_envelope
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.handler import Hook
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.plain_jobs import JobHandler
from notify.jobs.job import Job
from notify.jobs.planning import JobPlanner
from notify.jobs.runtime import Runtime
from notify.notifications.notification import Notification
from notify.notifications.send import send_to_many
from notify.scheduler import hooks, ticks
from notify.scheduler.tasks import QueueJob, Send, Task, schedule
from notify.scheduler.ticks import State, TaskRun

KIND = "scheduled"
_STATES: dict[str, State] = {"done": "done", "failed": "failed", "skipped": "skipped"}


@dataclass
class ScheduledSend(Job, timeout=3600):
    task: str
    occasion: str

    def handle(self) -> None:
        task = schedule.named(self.task)
        if task is None or not isinstance(action := task.action, Send):
            raise UnknownClass(f"This process has no scheduled task {self.task!r}. Import it from the app's module.")
        given = action.notification
        notification = given if isinstance(given, Notification) else hooks.call(given)
        recipients = hooks.call(action.recipients) if callable(action.recipients) else action.recipients
        # With a key, an attempt that follows a crash queues only the rest.
        own_key = notification.__notify_options__.get("idempotency_key")
        options = {"idempotency_key": own_key or f"{self.task} {self.occasion}", **action.options}
        send_to_many(recipients, notification, session=False, **options)


def job_of(task: Task, occasion: str) -> QueueJob:
    if isinstance(task.action, QueueJob):
        return task.action
    assert isinstance(task.action, Send)
    placement = {name: value for name, value in task.action.options.items() if name in ("queue", "connection")}
    return QueueJob(ScheduledSend(task.label, occasion), placement)


def plan(app: Runtime, enqueuer: Enqueuer, task: Task, tick: int) -> NewJob:
    action = job_of(task, str(tick))
    planner = JobPlanner(app, enqueuer, "adispatch")
    job = planner.plan_job(action.job, action.options)
    tombstones.note_use(app, enqueuer, planner.encoder.models, None)
    envelope = read_envelope(job.envelope)
    envelope.kind, envelope.details = KIND, {"task": task.label, "tick": ticks.id_of(task, tick), "due_at": tick}
    if not task.may_overlap and envelope.unique is None:
        envelope.unique, *envelope.unique_aliases = (ticks.lock_of(task, label) for label in task.labels)
        job.keys.append(Key(envelope.unique, job.id, keys.UNTIL_RELEASED, envelope.unique_aliases))
    job.envelope = dump(envelope)
    return job


class ScheduledHandler(JobHandler):
    def record(self, connection: Connection, outcomes: Sequence[Outcome]) -> Sequence[NewJob]:
        for outcome in sorted(outcomes, key=lambda outcome: str(outcome.attempt.envelope.details["tick"])):
            if state := _STATES.get(outcome.state):
                ticks.end(connection, outcome.attempt.envelope.details["tick"], state, outcome.reason)
        return ()

    def after(self, outcome: Outcome[None, None]) -> Hook | None:
        return partial(self._follow_up, outcome, super().after(outcome)) if outcome.is_final else None

    async def _follow_up(self, outcome: Outcome[None, None], own_hook: Hook | None, executor: WorkerExecutor) -> None:
        details = outcome.attempt.envelope.details
        if (task := schedule.named(details["task"])) is not None:
            facts = (outcome.reason, outcome.seconds, socket.gethostname(), outcome.traceback or "")
            run = TaskRun(task.label, moment(details["due_at"]), _STATES[outcome.state], *facts)
            await executor.in_thread(hooks.follow_up, task, run)
        if own_hook is not None:
            await own_hook(executor)
