"""The job planner turns the jobs, chains and batches of one call into their stored form."""

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from notify._util.clock import new_id
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs import keys
from notify.jobs.batches.builders import Flow, PendingBatch
from notify.jobs.batches.state import GroupPlan, Step, member_id
from notify.jobs.enqueue import Enqueuer, JobTemplate
from notify.jobs.envelope import VERSION, Envelope, Key, NewJob
from notify.jobs.execution.handler import JOBS_LANE
from notify.jobs.job import HOOKS, Job
from notify.jobs.options import overrides, refuse_shadowed_hooks
from notify.jobs.runtime import Runtime
from notify.payload.classes import key_names, name_combinations, path_of
from notify.payload.codec import Encoder
from notify.queues.base import NUMBERED

KIND = "job"


class JobPlanner:
    def __init__(self, app: Runtime, enqueuer: Enqueuer, async_name: str) -> None:
        self._enqueuer = enqueuer
        self._clock = app.clock
        self._queue = app.queue
        self._now = app.clock.now()
        self._tagged_at: float | None = None
        self.encoder = Encoder(app.orm, async_name)

    def plan(
        self, item: Job | Flow, options: Mapping[str, Any], path: Sequence[str] = (), batch: str | None = None
    ) -> Step:
        if isinstance(item, Job):
            return self.plan_job(item, options, path, batch)
        id = self._new_id()
        is_batch = isinstance(item, PendingBatch)
        batch = id if is_batch else batch
        later = {name: value for name, value in options.items() if name != "delay"}
        steps = [
            self.plan(step, options if is_batch or place == 0 else later, [*path, id], batch)
            for place, step in enumerate(item.steps)
        ]
        placement = {name: options[name] for name in ("queue", "connection", "encrypted", "tags") if name in options}
        callbacks = {name: self.plan_job(job, placement, (), batch) for name, job in item.callbacks.items()}
        return GroupPlan(id, is_batch, steps, callbacks, item.allow_failures, item.name, later if is_batch else {})

    def _new_id(self) -> str:
        # All those of one call share its time, and a batch may hold a great many chains.
        return new_id(self._now) + os.urandom(3).hex()

    def plan_job(
        self, job: Job, given: Mapping[str, Any], path: Sequence[str] = (), batch: str | None = None
    ) -> NewJob:
        check_job(job)
        options = {**job.__notify_options__, **given}
        id, name = member_id(path[0]) if path else self._new_id(), path_of(type(job))
        envelope, template = self._wrap(KIND, name, msgspec.json.encode({"job": self.encoder.json(job)}), options)
        envelope.groups, envelope.batch = list(path), batch
        needed = []
        if options.get("unique"):
            envelope.unique, *envelope.unique_aliases = unique_names(job, self.encoder)
            needed.append(Key(envelope.unique, id, keys.UNTIL_RELEASED, envelope.unique_aliases or ()))
        if (key := options.get("idempotency_key")) is not None:
            needed += [
                keys.idempotency_key(None, id, each, key, *current_app().tenants.key_parts())
                for each in key_names(type(job))
            ]
        return self._enqueuer.new_job(id, envelope, template, needed)

    def plan_call(self, kind: str, name: str, body: bytes, options: Mapping[str, Any], priority: int) -> NewJob:
        """Plan a job of a framework's own kind. Its priority is from -100 to 100, where other jobs have 0."""
        envelope, template = self._wrap(kind, name, body, options)
        broker = self._queue.broker_of(template.partition.connection)
        # A numbered partition stays in the store, where a broker's own workers would get to it last.
        if priority and not (broker and broker.runs_jobs):
            template.partition = template.partition._replace(priority=NUMBERED - priority)
        return self._enqueuer.new_job(self._new_id(), envelope, template, [])

    def _wrap(self, kind: str, name: str, body: bytes, options: Mapping[str, Any]) -> tuple[Envelope, JobTemplate]:
        now = self._clock.now()  # after encoding, whose flush may delete the former owner of a model's id
        template = self._enqueuer.template(JOBS_LANE, options, now, [options.get("delay")])
        if template.policy.tags:
            template.policy.tagged_at = self._tagged_at = self._tagged_at or self._clock.exact()
        return Envelope(VERSION, kind, name, now, template.policy, msgspec.Raw(body)), template


def check_job(job: Job) -> None:
    refuse_shadowed_hooks(job, HOOKS)
    if not overrides(job, Job, "handle"):
        raise UsageError(f"{type(job).__name__} has no handle(self) method. Write one.")
    if inspect.isgeneratorfunction(job.handle) or inspect.isasyncgenfunction(job.handle):
        raise UsageError(f"{type(job).__name__}.handle has a `yield`, so calling it would run nothing. Remove it.")


def unique_names(job: Job, encoder: Encoder) -> list[str]:
    """Return the name of a unique job's key, then that key's aliases."""
    identities = encoder.identities(job.unique_id(), f"{type(job).__name__}.unique_id()", type(job))
    return [keys.unique_name(name, identity) for name, identity in identities]


def flow_key(flow: Flow, owner: str, key: str) -> Key:
    """A flow's idempotency key belongs to its name or, if it has none, to the classes in it."""
    classes = {type(job) for job in flow.jobs()}
    scopes = [flow.name] if flow.name else [sorted(names.values()) for names in name_combinations(classes)]
    is_batch = isinstance(flow, PendingBatch)
    own, *former = (
        keys.idempotency_key(None, owner, is_batch, scope, key, *current_app().tenants.key_parts()) for scope in scopes
    )
    return Key(own.name, owner, own.lifetime, [each.name for each in former])
