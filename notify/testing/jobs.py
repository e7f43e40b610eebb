"""`Job.fake()` records jobs in place of queueing them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from notify._util.objects import fields_of
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs.batches.builders import Flow, PendingBatch, PendingChain
from notify.jobs.batches.handle import Batch
from notify.jobs.batches.state import Step, starting_jobs
from notify.jobs.dispatch import JobService
from notify.jobs.envelope import Key, NewJob, read_envelope
from notify.jobs.job import Dispatched, Job
from notify.jobs.keys import prefixes_of
from notify.jobs.options import DEFAULT_TIMEOUT, DEFAULT_TRIES, JobOptions, checked
from notify.jobs.planning import JobPlanner, check_job
from notify.jobs.runtime import Runtime
from notify.orm.callbacks import CommitCallback, Transaction
from notify.testing.fakes import Copies, Fake, FakeBatch, FakeEnqueuer, how_often


def classes_in(wanted: Any) -> list[type[Job]]:
    if isinstance(wanted, Flow | list | tuple):
        return [cls for step in (wanted.steps if isinstance(wanted, Flow) else wanted) for cls in classes_in(step)]
    return [type(wanted) if isinstance(wanted, Job) else job_class_of(wanted)]


def job_class_of(given: Any) -> type[Job]:
    cls = getattr(given, "job_class", given)
    if not (isinstance(cls, type) and issubclass(cls, Job)):
        raise UsageError(f"Pass a Job class, an @job function or a job, not a {type(given).__name__}.")
    return cls


def fits(item: Job | Flow, wanted: Any) -> bool:
    if isinstance(wanted, Flow):
        return (
            isinstance(item, type(wanted))
            and (item.allow_failures, item.name) == (wanted.allow_failures, wanted.name)
            and item.callbacks.keys() == wanted.callbacks.keys()
            and all(fits(item.callbacks[name], job) for name, job in wanted.callbacks.items())
            and fits(item, wanted.steps)
        )
    if isinstance(wanted, Job):
        return type(item) is type(wanted) and fields_of(item) == fields_of(wanted)
    if not isinstance(wanted, list | tuple):
        return isinstance(item, job_class_of(wanted))
    if not isinstance(item, Flow) or len(item.steps) != len(wanted):
        return False
    if isinstance(item, PendingChain):
        return all(map(fits, item.steps, wanted))
    return _pair_up([[place for place, step in enumerate(item.steps) if fits(step, one)] for one in wanted])


def _pair_up(choices: list[list[int]]) -> bool:
    """Return whether each can have one of its choices to itself. Taking the first may use up one that another needs."""
    takers: dict[int, int] = {}

    def seat(who: int, tried: set[int]) -> bool:
        for place in sorted(choices[who], key=takers.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in takers or seat(takers[place], tried):
                    takers[place] = who
                    return True
        return False

    return all(seat(who, set()) for who in range(len(choices)))


def jobs_in(item: Job | Flow) -> list[Job]:
    return [item] if isinstance(item, Job) else item.jobs()


def flows_in(item: Job | Flow) -> list[Flow]:
    return [] if isinstance(item, Job) else [item, *(flow for step in item.steps for flow in flows_in(step))]


def describe(item: Any) -> str:
    if isinstance(item, Flow):
        return f"{'batch' if isinstance(item, PendingBatch) else 'chain'}({describe(item.steps)})"
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(describe, item))}]"
    return (type(item) if isinstance(item, Job) else job_class_of(item)).__name__


Where = Callable[[Any], object] | None
_DEFAULTS = {
    "queue": "default",
    "connection": "default",
    "tags": [],
    "timeout": DEFAULT_TIMEOUT,
    **dict.fromkeys(("unique", "encrypted", "at_most_once", "delete_when_missing"), False),
}


@dataclass(slots=True, eq=False)
class _Dispatch:
    item: Job | Flow
    options: Mapping[str, Any]
    driver_of: Callable[[str], str]
    copies: list[Copies]
    immediate: bool = False
    tenant: tuple[str, ...] = ()
    unique_keys: Sequence[tuple[str, Sequence[str]]] = ()
    """Each comes with the tags of the job that holds it."""

    def __str__(self) -> str:
        return describe(self.item) + (" (dispatch_now)" if self.immediate else "")


class _FakeJobService(JobService):
    """This service gives the fake the jobs that it covers, and queues any others."""

    def __init__(self, app: Runtime, fake: "JobFake") -> None:
        super().__init__(app)
        self._fake = fake

    def uses_store(self, item: Job | Flow) -> bool:
        return not self._fake.covers(item)

    def _dispatch(self, item: Job | Flow, session: Any, given: Mapping[str, Any]) -> Dispatched:
        if self.uses_store(item):
            return super()._dispatch(item, session, given)
        planner = JobPlanner(self._app, FakeEnqueuer(self._app), "adispatch")
        plan, key = self._plan(planner, item, given)
        transaction = self._app.orm.transaction(planner.encoder.models, session, "adispatch", tentative=True)
        return Dispatched(plan.id, self._fake.record(item, plan, checked(given, JobOptions, ""), key, transaction))

    def dispatch_batch(self, batch: PendingBatch, session: Any, given: Mapping[str, Any]) -> Batch:
        handle = super().dispatch_batch(batch, session, given)
        return handle if self.uses_store(batch) else FakeBatch(self._app, handle.id, handle.queued, batch.name, given)

    def tag_cancelled(self, tag: str, transaction: Transaction | None) -> None:
        self._fake.cancel_tag(self._app.tenants.key_parts(), tag, transaction)

    def tenant_forgotten(self, tenant: str) -> None:
        self._fake.forget_tenant(tenant)

    def dispatch_now(self, job: Job) -> Any:
        if self.uses_store(job):
            return super().dispatch_now(job)
        check_job(job)
        return self._fake.record_now(job)


class JobFake(Fake[_Dispatch]):
    """No job runs under this fake. Jobs inside chains and batches count as dispatched; callbacks do not."""

    def __init__(self, only: Sequence[Any] = ()) -> None:
        self._only = tuple(map(job_class_of, only))
        super().__init__(JobService, lambda app: _FakeJobService(app, self))

    def covers(self, item: Job | Flow) -> bool:
        return not self._only or any(isinstance(job, self._only) for job in jobs_in(item))

    def record(
        self, item: Job | Flow, plan: Step, options: Mapping[str, Any], key: Key | None, transaction: Transaction | None
    ) -> int:
        if key is not None and key.name in self._keys:
            return 0
        taken, duplicates = {key.name} if key else set(), set()
        for job, waits in starting_jobs(plan):
            names = {key.name for key in job.keys}
            held = {name for name in names if name in self._keys or name in taken}
            if held - {read_envelope(job.envelope).unique if waits else None}:
                duplicates.add(job.id)
            else:
                taken |= names - held
        if plan.id in duplicates:
            return 0
        item = _without(item, plan, duplicates)
        dispatch, envelopes = _as_it_is_now(item, options), (read_envelope(j.envelope) for j, _ in starting_jobs(plan))
        dispatch.unique_keys = [(e.unique, e.policy.tags) for e in envelopes if e.unique and e.unique in taken]
        self._keep(dispatch, list(taken), transaction, describe(item))
        return len(jobs_in(item))

    def cancel_tag(self, tenant: tuple[str, ...], tag: str, transaction: Transaction | None) -> None:
        """What was dispatched before the call is dropped once its transaction has committed."""
        own = self._queued_in(tenant)
        # At once, since a later dispatch in the same transaction may take them.
        self._keys -= {key for dispatch in own for key, tags in dispatch.unique_keys if tag in tags}

        def cancel() -> None:
            for dispatch in own:
                if (left := _without_tag(dispatch.item, tag, dispatch.options)) is None:
                    self._drop(dispatch)
                else:
                    dispatch.item = left

        def restore() -> None:
            self._keys.update(key for dispatch in own if dispatch in self._committed for key, _ in dispatch.unique_keys)

        if transaction is None or transaction.tentative_until is not None:
            cancel()
        else:
            transaction.hold(CommitCallback(None, cancel, restore, outermost=False))

    def forget_tenant(self, tenant: str) -> None:
        for dispatch in self._queued_in((tenant,)):
            self._drop(dispatch)
        self._free_keys(prefixes_of(tenant))

    def _queued_in(self, tenant: tuple[str, ...]) -> list[_Dispatch]:
        return [d for d in (*self._committed, *self._uncommitted.values()) if d.tenant == tenant and not d.immediate]

    def record_now(self, job: Job) -> None:
        self._keep(replace(_as_it_is_now(job, {}), immediate=True), [], None, describe(job))

    def dispatched(self, job: Any = Job, *, where: Where = None, **options: Any) -> list[Any]:
        """Return the jobs of a class or @job function, oldest first. Options, such as `queue="low"`, narrow it."""
        self._refuse_unfaked(job)
        return _matching(self._committed, job, where, options)

    def _refuse_unfaked(self, wanted: Any) -> None:
        if self._only and wanted is not Job and not any(issubclass(cls, self._only) for cls in classes_in(wanted)):
            raise UsageError(
                f"This fake does not cover {describe(wanted)}, which is really queued. Name it in Job.fake(...)."
            )

    def assert_dispatched(self, job: Any, *, times: int | None = None, where: Where = None, **options: Any) -> None:
        __tracebackhide__ = True
        found, undecided = (_matching(d, job, where, options) for d in (self._committed, self._uncommitted.values()))
        if times is not None or not found:  # one in a faked chain has been seen, but others may not have been
            self._refuse_unfaked(job)
        name = "a job" if job is Job else describe(job)
        details = "".join(f" with {key}={value!r}" for key, value in options.items()) + (
            " matching `where`" if where else ""
        )
        self._expect(len(found), len(undecided), times, f"{name} to be dispatched {how_often(times)}{details}")

    def assert_dispatched_times(self, job: Any, times: int) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(job, times=times)

    def assert_not_dispatched(self, job: Any, *, where: Where = None, **options: Any) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(job, times=0, where=where, **options)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        self._expect(len(self._committed), len(self._uncommitted), 0, "nothing to be dispatched")

    def assert_chained(
        self, steps: Sequence[Any] | None = None, *, times: int | None = None, where: Where = None
    ) -> None:
        """`steps` are classes, @job functions or equal jobs, in order; a list stands for a batch or chain inside."""
        __tracebackhide__ = True
        self._assert_flow(PendingChain, "chain", steps, times, where)

    def assert_batched(
        self, steps: Sequence[Any] | None = None, *, times: int | None = None, where: Where = None
    ) -> None:
        """`steps` match in any order. `where` is given the batch, with its `.steps` and `.callbacks`."""
        __tracebackhide__ = True
        self._assert_flow(PendingBatch, "batch", steps, times, where)

    def assert_nothing_chained(self) -> None:
        __tracebackhide__ = True
        self.assert_chained(times=0)

    def assert_nothing_batched(self) -> None:
        __tracebackhide__ = True
        self.assert_batched(times=0)

    def _assert_flow(self, kind: type, noun: str, steps: Sequence[Any] | None, times: int | None, where: Where) -> None:
        __tracebackhide__ = True

        def count(dispatches: Iterable[_Dispatch]) -> int:
            flows = (flow for one in _revived(dispatches) for flow in flows_in(one.item) if isinstance(flow, kind))
            return sum((steps is None or fits(flow, steps)) and (where is None or bool(where(flow))) for flow in flows)

        if steps and times == 0:
            self._refuse_unfaked(steps)
        what = f"a {noun}{f' of {describe(steps)}' if steps is not None else ''} to be dispatched {how_often(times)}"
        self._expect(count(self._committed), count(self._uncommitted.values()), times, what)

    def _sections(self) -> dict[str, Any]:
        return {"Dispatched": self._committed}


def _without(item: Job | Flow, plan: Step, ids: set[str]) -> Job | Flow:
    if isinstance(item, Job) or isinstance(plan, NewJob):
        return item
    pairs = zip(item.steps, plan.steps, strict=True)
    return replace(item, steps=[_without(step, planned, ids) for step, planned in pairs if planned.id not in ids])


def _without_tag(item: Job | Flow, tag: str, options: Mapping[str, Any]) -> Job | Flow | None:
    if isinstance(item, Job):
        return None if tag in {**item.__notify_options__, **options}.get("tags", ()) else item
    steps = [_without_tag(step, tag, options) for step in item.steps]
    if isinstance(item, PendingChain) and None in steps:
        del steps[steps.index(None) :]
    left = [step for step in steps if step is not None]
    return replace(item, steps=left) if left or not item.steps else None


def _as_it_is_now(item: Job | Flow, options: Mapping[str, Any]) -> _Dispatch:
    app, copies = current_app(), list[Copies]()

    def copy(part: Any) -> Any:
        if isinstance(part, Flow):
            callbacks = {name: copy(job) for name, job in part.callbacks.items()}
            return replace(part, steps=list(map(copy, part.steps)), callbacks=callbacks)
        copies.append(Copies(app.orm))
        return copies[-1].of(part)

    return _Dispatch(copy(item), options, app.driver_of, copies, tenant=app.tenants.key_parts())


def _revived(dispatches: Iterable[_Dispatch]) -> Iterator[_Dispatch]:
    for dispatch in list(dispatches):
        for copies in dispatch.copies:
            copies.revive()
        yield dispatch


def _matching(dispatches: Iterable[_Dispatch], wanted: Any, where: Where, options: Mapping[str, Any]) -> list[Job]:
    options = checked(options, JobOptions, "A job assertion")
    if not isinstance(wanted, Job):
        job_class_of(wanted)
    return [
        job
        for dispatch in _revived(dispatches)
        for job, given in _with_options(dispatch.item, dispatch.options)
        if fits(job, wanted)
        and (where is None or where(job))
        and _has_options({**job.__notify_options__, **given}, options, dispatch.driver_of)
    ]


def _has_options(own: Mapping[str, Any], wanted: Mapping[str, Any], driver_of: Callable[[str], str]) -> bool:
    actual = {**_DEFAULTS, "tries": DEFAULT_TRIES if own.get("retry_until") is None else None, **own}
    if wanted.get("connection") not in (None, actual["connection"]):
        actual["connection"] = driver_of(actual["connection"])
    return all(actual.get(name) == value for name, value in wanted.items())


def _with_options(item: Job | Flow, options: Mapping[str, Any]) -> Iterator[tuple[Job, Mapping[str, Any]]]:
    if isinstance(item, Job):
        yield item, options
        return
    later = {name: value for name, value in options.items() if name != "delay"}
    for place, step in enumerate(item.steps):
        yield from _with_options(step, later if place and isinstance(item, PendingChain) else options)
