"""`chain(...)` and `batch(...)` describe groups of jobs before they are dispatched."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Union, Unpack

from notify._util.aio import as_async
from notify._util.text import storable_text
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs.batches.handle import Batch
from notify.jobs.job import Dispatched, DispatchOptions, Job

Item = Union[Job, "PendingChain", "PendingBatch", Sequence["Item"]]


@dataclass
class Flow:
    steps: list["Job | Flow"]
    callbacks: dict[str, Job] = field(default_factory=dict)
    allow_failures: bool = False
    name: str | None = None

    def jobs(self) -> list[Job]:
        """Return the jobs at any depth, without the callbacks."""
        return [job for step in self.steps for job in ([step] if isinstance(step, Job) else step.jobs())]


class PendingChain(Flow):
    def dispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Dispatched:
        """Options apply to every job in it, but `delay` to the first step and `idempotency_key` to the whole."""
        return current_app().jobs.dispatch(self, session, options)

    async def adispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Dispatched:
        return await as_async(self.dispatch, session=session, **options)


class PendingBatch(Flow):
    def dispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Batch:
        """The options apply to every job in it, but `idempotency_key` to the whole."""
        return current_app().jobs.dispatch_batch(self, session, options)

    async def adispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Batch:
        return await as_async(self.dispatch, session=session, **options)


def chain(jobs: Iterable[Item], *, catch: Job | None = None) -> PendingChain:
    """A chain runs jobs one after another. When one fails for good, `catch` is queued and the rest never run."""
    return PendingChain(steps_of(jobs), _callbacks({"catch": catch}))


def batch(
    jobs: Iterable[Item],
    *,
    then: Job | None = None,
    catch: Job | None = None,
    finally_: Job | None = None,
    allow_failures: bool = False,
    name: str | None = None,
) -> PendingBatch:
    """A batch runs jobs side by side. A list among them is a chain."""
    if not isinstance(allow_failures, bool) or not isinstance(name, str | None):
        raise UsageError("batch() takes True or False for allow_failures, and a string for name.")
    callbacks = _callbacks({"then": then, "catch": catch, "finally": finally_})
    return PendingBatch(steps_of(jobs), callbacks, allow_failures, name and storable_text(name))


def steps_of(items: Iterable[Item] | Job | Flow) -> list[Job | Flow]:
    return (
        [_step(item) for item in items]
        if isinstance(items, Iterable) and not isinstance(items, Job)
        else [_step(items)]
    )


def _step(item: object) -> Job | Flow:
    if isinstance(item, list | tuple):
        return chain(item)
    return item if isinstance(item, Flow) else _job(item)


def _callbacks(given: dict[str, Job | None]) -> dict[str, Job]:
    return {name: _job(callback) for name, callback in given.items() if callback is not None}


def _job(item: object) -> Job:
    if not isinstance(item, Job):
        raise UsageError(
            f"Chains and batches take jobs, such as Resize(photo) or resize.job(photo), not a {type(item).__name__}."
        )
    return item
