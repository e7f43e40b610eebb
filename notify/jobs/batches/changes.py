"""These writes start a chain or batch, or add to one."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from notify.jobs import keys
from notify.jobs.batches.progress import GroupProgress
from notify.jobs.batches.state import GroupPlan, Step, size_of
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import Key, NewJob
from notify.jobs.writes import Enqueue, Write


class StartFlow(Write, tag="start_flow"):
    """This write starts a chain or batch."""

    plan: GroupPlan
    key: Key | None = None
    """The key is the idempotency key of the whole group."""
    result: tuple[str, int] | None = None
    """Once applied, the result is the group's id, or that of the one which it duplicates, and its number of jobs."""

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        plan, key = self.plan, self.key
        if key is not None and (owner := keys.acquire(connection, [key], now).get(key.name)) != plan.id:
            self.result = (owner or plan.id, 0)
            return []
        progress = GroupProgress(connection, enqueuer, now)
        progress.start(plan)
        queued = progress.save()
        self.result = (plan.id, size_of(plan) - progress.duplicates)
        return queued

    def all_jobs(self) -> Sequence[NewJob]:
        return list(_leaves(self.plan))

    def batch_id(self) -> str | None:
        return self.plan.id

    def own_keys(self) -> Sequence[str]:
        return [self.key.name] if self.key else []


class AddSteps(Write, tag="add_steps"):
    """This write adds steps to a running batch."""

    path: list[str]
    """The path is that of the batch. It is empty if the steps belong to none."""
    steps: list[Step]

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        progress = GroupProgress(connection, enqueuer, now)
        if self.path:
            progress.add(self.path, self.steps)
        else:
            for step in self.steps:
                progress.start(step)
        return progress.save()

    def all_jobs(self) -> Sequence[NewJob]:
        return [job for step in self.steps for job in _leaves(step)]

    def batch_id(self) -> str | None:
        return self.path[-1] if self.path else None


class FillBatch(Enqueue, tag="fill_batch"):
    """This write queues a chunk of `send_to_many(batch=True)`."""

    batch: str
    name: str
    send: str

    def enqueue(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        return GroupProgress(connection, enqueuer, now).fill(self.batch, self.name, self.send, self.jobs)

    def batch_id(self) -> str | None:
        return self.batch


def _leaves(step: Step) -> Iterator[NewJob]:
    if isinstance(step, NewJob):
        yield step
    else:
        for child in step.steps:
            yield from _leaves(child)
