"""The job service serves the dispatch calls of jobs, chains and batches."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from notify.errors import NotFound
from notify.jobs import tombstones
from notify.jobs.batches import state
from notify.jobs.batches.builders import Flow, PendingBatch, steps_of
from notify.jobs.batches.changes import AddSteps, StartFlow
from notify.jobs.batches.handle import Batch
from notify.jobs.batches.progress import already_finished
from notify.jobs.batches.state import Step, size_of
from notify.jobs.current import running
from notify.jobs.envelope import Key, NewJob
from notify.jobs.execution.plain_jobs import run_now
from notify.jobs.job import Dispatched, Job
from notify.jobs.options import JobOptions, checked
from notify.jobs.planning import JobPlanner, check_job, flow_key
from notify.jobs.runtime import Runtime
from notify.orm.callbacks import Transaction
from notify.tenancy import without_tenant


class JobService:
    """The job service, `app.jobs`, is the one way in for jobs, and the part that their fake replaces."""

    def __init__(self, app: Runtime) -> None:
        self._app = app
        self._enqueuer = app.enqueuer

    def uses_store(self, item: Job | Flow) -> bool:
        """Return whether dispatching `item` writes it to the store, so that a caller may write it there itself."""
        return True

    def tag_cancelled(self, tag: str, transaction: Transaction | None) -> None:
        """The fake drops its jobs here. A queued job is checked by its worker."""

    def tenant_forgotten(self, tenant: str) -> None:
        """The fake drops the tenant's jobs here."""

    def dispatch(self, item: Job | Flow, session: Any, given: Mapping[str, Any]) -> Dispatched:
        with self._app.tenants.of_call(given):
            return self._dispatch(item, session, without_tenant(given))

    def _plan(self, planner: JobPlanner, item: Job | Flow, given: Mapping[str, Any]) -> tuple[Step, Key | None]:
        """Return the stored form of `item`, and the idempotency key of a whole chain or batch."""
        options = checked(given, JobOptions, "dispatch()")
        whole_key = options.pop("idempotency_key", None) if isinstance(item, Flow) else None
        plan = planner.plan(item, options)
        return plan, flow_key(item, plan.id, whole_key) if isinstance(item, Flow) and whole_key is not None else None

    def _dispatch(self, item: Job | Flow, session: Any, given: Mapping[str, Any]) -> Dispatched:
        planner = JobPlanner(self._app, self._enqueuer, "adispatch")
        plan, key = self._plan(planner, item, given)
        transaction = self._transaction(planner, session, "adispatch")
        if isinstance(plan, NewJob):
            return Dispatched(plan.id, self._enqueuer.submit([plan], transaction, type(item).__name__))
        write, label = StartFlow(plan, key), "a batch" if plan.is_batch else "a chain"
        if (jobs := write.all_jobs()) and all(job.connection == "deferred" for job in jobs):
            expected = self._foresee(plan, key, transaction, deferred=True)
            self._enqueuer.defer(write, transaction, label)
            return expected
        self._enqueuer.follow(write, transaction, label)
        return Dispatched(*write.result) if write.result else self._foresee(plan, key, transaction, deferred=False)

    def _foresee(self, plan: Step, key: Key | None, transaction: Transaction | None, *, deferred: bool) -> Dispatched:
        """Predict the result of a write that is postponed."""
        if key is not None and (owner := self._enqueuer.likely_owner(key, transaction, deferred=deferred)) != plan.id:
            return Dispatched(owner, 0)
        jobs = [job for job, waits in state.starting_jobs(plan) if not waits]
        duplicates = len(jobs) - self._enqueuer.count_free(jobs, transaction, deferred=deferred)
        return Dispatched(plan.id, size_of(plan) - duplicates)

    def dispatch_batch(self, batch: PendingBatch, session: Any, given: Mapping[str, Any]) -> Batch:
        dispatched = self.dispatch(batch, session, given)
        return Batch(self._app, dispatched.id, dispatched.queued)

    def dispatch_now(self, job: Job) -> Any:
        check_job(job)
        self._enqueuer.refuse_if_closed()
        return run_now(self._app, job)

    def add_to_batch(self, path: Sequence[str], items: Iterable[Any], session: Any) -> None:
        group = self._app.store.query(lambda connection: state.read(connection, path[-1]))
        if group is None:
            raise NotFound(f"No batch has the id {path[-1]!r}.")
        # Only a retry from the failed list runs a job of a finished batch. What it adds runs alone, as it does.
        alone = group.finished_at is not None
        if alone and not _runs_inside(path):  # now, since the write may wait for a commit, when nobody hears it
            raise already_finished()
        options = dict(group.state.options)
        for name in ("retry_until", "expires"):
            if isinstance(options.get(name), str):
                options[name] = datetime.fromisoformat(options[name])
        planner = JobPlanner(self._app, self._enqueuer, "aadd")
        within, batch = ((), None) if alone else (path, path[-1])
        steps = [planner.plan(item, options, within, batch) for item in steps_of(items)]
        write = AddSteps(list(within), steps)
        self._enqueuer.follow(write, self._transaction(planner, session, "aadd"), "jobs added to a batch")

    def _transaction(self, planner: JobPlanner, session: Any, async_name: str) -> Transaction | None:
        transaction = self._app.orm.transaction(planner.encoder.models, session, async_name, tentative=True)
        self._app.orm.check_loadable(planner.encoder.models, transaction)
        tombstones.note_use(self._app, self._enqueuer, planner.encoder.models, transaction)
        return transaction


def _runs_inside(path: Sequence[str]) -> bool:
    """Return whether the running job is one of that batch's own, and no callback."""
    job = running.get()
    return job is not None and job.batch is not None and job.batch.id == path[-1] and job.id.startswith(path[0])
