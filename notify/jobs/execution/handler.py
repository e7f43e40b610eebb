"""The seam between the runner and what it runs."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from notify.jobs.envelope import NewJob
from notify.jobs.execution.attempt import Attempt, Place
from notify.jobs.execution.outcome import Outcome
from notify.jobs.rate_limits import Rate

JOBS_LANE = "jobs"
ALONE_LANE = "_alone"
"""Where jobs that were present at repeated crashes wait for a process of their own."""


class Kind:
    sends = False
    """Whether a repeat reaches a person twice."""

    def concurrency(self, lane: str) -> int | None:
        """How many jobs of `lane` run at once, if the lane is this kind's."""
        return None

    def rate(self, lane: str) -> Rate | None:
        return None

    def prepare(self, attempts: Sequence[Attempt]) -> None:
        """Bulk reads for one claim, in a thread, before the models are loaded. May set an attempt's `problem`."""

    def prepare_loaded(self, attempts: Sequence[Attempt]) -> None:
        """More bulk reads, once the payloads and models are there."""

    async def perform(self, attempt: Attempt) -> None:
        raise NotImplementedError

    def minds_stale_models(self) -> bool:
        """Whether its jobs change their models, and so must not be given ones that were loaded during a wait."""
        return False

    def quick_place(self, attempt: Attempt) -> Place | None:
        """Set for a job that `perform_in_thread` or `perform_on_user_loop` can run."""
        return None

    def perform_in_thread(self, attempt: Attempt) -> None:
        raise NotImplementedError

    async def perform_on_user_loop(self, attempt: Attempt) -> None:
        raise NotImplementedError

    def result(self, attempt: Attempt) -> Any:
        """Plain data for `record`."""
        return None

    def record(self, connection: Connection, outcomes: Sequence[Outcome]) -> Sequence[NewJob]:
        """Called inside the settling transaction. Returns the jobs that it has queued."""
        return ()

    def has_hook(self, outcome: Outcome) -> bool:
        return False

    async def run_hook(self, outcome: Outcome) -> None:
        """Tell the user's code, once the outcome is safely written."""
