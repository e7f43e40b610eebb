"""A handler runs one kind of envelope: a plain job, a delivery, a scheduled task or a held job."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import compress
from types import NoneType
from typing import ClassVar, Generic

from sqlalchemy import Connection

from notify.jobs import cancelling
from notify.jobs.batches.state import CANCELLED
from notify.jobs.envelope import NewJob
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Result, Skip, State
from notify.jobs.execution.executors import WorkerExecutor
from notify.jobs.execution.outcome import Outcome
from notify.jobs.runtime import Runtime

JOBS_LANE = "jobs"
QUARANTINE_LANE = "_alone"
"""The lane where poison jobs wait for a process of their own."""

Hook = Callable[[WorkerExecutor], Awaitable[object]]


class Handler(Generic[State, Result]):
    """A handler has steps for a claim (`skip_cancelled`, `prepare`), a job (`run`) and a commit (`record`, `after`).

    `State` is what the handler keeps in `attempt.state`, and `Result` what it passes from `run` to `record`.
    """

    sends: ClassVar[bool] = False
    """Whether a repeat reaches a person twice."""
    opens_ahead: ClassVar[bool] = False
    """Whether `run` starts without a slot. It must then await `take_slot` before any async code or effect."""
    result_type: ClassVar[type] = NoneType

    def __init__(self, app: Runtime) -> None:
        self._runtime = app

    def skip_cancelled(self, connection: Connection, attempts: Sequence[Attempt[State]]) -> None:
        """Set the `problem` of the jobs that are no longer wanted. It comes before `prepare`, which gets the others."""
        for attempt in compress(attempts, cancelling.stopped(connection, [each.envelope for each in attempts])):
            attempt.problem = Skip(CANCELLED)

    def prepare(self, attempts: Sequence[Attempt[State]]) -> None:
        """Do the bulk reads for one claim, in a thread. It may set an attempt's `problem`."""
        loading.load_models(self._runtime, attempts)

    async def run(self, attempt: Attempt[State], executor: WorkerExecutor) -> None:
        raise NotImplementedError

    def result(self, attempt: Attempt[State]) -> Result | None:
        """The result is what `record` needs of an attempt, however far it got. It must fit in JSON."""
        return None

    def record(self, connection: Connection, outcomes: Sequence[Outcome[State, Result]]) -> Sequence[NewJob]:
        """Write what else the outcomes need, in the transaction that commits them. Return the jobs that it queued."""
        return ()

    def after(self, outcome: Outcome[State, Result]) -> Hook | None:
        """The hook is users' code to run once the outcome is committed, if there is any."""
        return None


def class_overrides(attempt: Attempt[State], base: type, hook: str) -> bool:
    cls = attempt.cls
    return cls is not None and issubclass(cls, base) and getattr(cls, hook) is not getattr(base, hook)
