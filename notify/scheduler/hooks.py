"""This module runs what follows a task's run: its hooks, and the mail about a failure."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from notify._util.threads import as_failure
from notify.channels.mail.message import MailMessage
from notify.context import current_app
from notify.jobs.execution.outcome import describe
from notify.notifications.mailable import Mailable
from notify.scheduler.tasks import Task, takes
from notify.scheduler.ticks import TaskRun

log = logging.getLogger("notify")
_LINES_SHOWN = 30


@dataclass
class TaskFailedMail(Mailable):
    task: str
    host: str
    due_at: str
    reason: str
    output: str

    def build(self) -> MailMessage:
        mail = MailMessage().error().subject(f"Scheduled task failed: {self.task}")
        mail.line(f"{self.task}, due at {self.due_at}, failed on {self.host}.").line(self.reason)
        if self.output.strip():
            mail.panel("\n".join(self.output.strip().splitlines()[-_LINES_SHOWN:]))
            mail.attach_data(self.output.encode(), "output.txt", "text/plain; charset=utf-8")
        return mail


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function from a thread, and return its result."""
    framework = current_app().framework
    with framework.around():
        result = function(*args, **kwargs)
    if not inspect.isawaitable(result):
        return result

    async def finish() -> Any:
        try:
            with framework.around():
                return await result
        except SystemExit as error:  # it would stop the loop
            raise as_failure(error) from error

    return current_app().user_loop.submit(finish()).result()


def follow_up(task: Task, run: TaskRun) -> None:
    hooks = {"done": task.success_hooks, "failed": task.failure_hooks}.get(run.state, [])
    if run.state == "failed" and task.failure_addresses:
        mail = TaskFailedMail(task.label, run.host, f"{run.due_at:%Y-%m-%d %H:%M:%S} UTC", run.reason or "", run.output)
        hooks = [lambda: mail.send(task.failure_addresses, session=False), *hooks]
    for hook in hooks:
        try:
            call(hook, *([] if takes(hook) else [run]))
        except (Exception, SystemExit) as error:
            log.error(
                "A hook of the task %r raised: %s", task.label, describe(as_failure(error), current_app().secrets)
            )
