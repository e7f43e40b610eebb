"""The current job is what a running job knows about itself."""

import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from notify.errors import UsageError
from notify.jobs.rate_limits import Throttle
from notify.jobs.runtime import Runtime
from notify.orm.base import JobSession
from notify.queues.base import QueuedJob

if TYPE_CHECKING:
    from notify.jobs.batches.handle import Batch

running: "ContextVar[CurrentJob | None]" = ContextVar("notify_job", default=None)


class CurrentJob(Struct, eq=False):
    id: str
    attempt: int
    """The number of this try, from 1."""
    timeout: float
    app: Runtime
    job_session: JobSession
    batch: "Batch | None" = None
    error: Exception | None = None
    """The error that ended the job, in `on_failure` or a `catch` callback."""
    claim: QueuedJob | None = None
    """The claimed row, which is None under `dispatch_now`."""
    progress: dict[str, Any] = {}
    """JSON that is kept from one attempt to the next."""
    held_keys: list[tuple[str, str]] = []
    """The keys, as (name, owner), that the commit of this attempt frees."""
    throttles: list[Throttle] = []
    """The throttles that count timeouts and that the job is inside at this moment."""
    waits_for_provider: bool = False
    """This is true when the job is to be put back, and not tried, while its provider's circuit breaker is open."""
    keeps_place: bool = False
    """A released job stays at the head of the queue when this is set, since its lane waits for the provider."""
    waited: float = 0.0
    """These seconds were spent waiting for a provider's limit, and do not count towards the timeout."""
    waiting_since: float | None = None
    left_behind: bool = False
    """Whether the job has been failed while its code runs on. What that code still writes is rolled back."""
    provider_errors: list[tuple[str, str]] = []
    """These providers failed before another was asked. Each is named by its setting, and has its error."""

    def __repr__(self) -> str:
        return f"CurrentJob(id={self.id!r}, attempt={self.attempt})"

    def time_waited(self) -> float:
        """Return `waited`, with the wait that is going on."""
        return self.waited + (0 if self.waiting_since is None else time.monotonic() - self.waiting_since)

    @property
    def token(self) -> str:
        return self.claim.token if self.claim else ""

    @property
    def session(self) -> Any:
        """The job's own ORM session: committed when the job succeeds, rolled back when it raises."""
        return self.job_session.session


def current_job() -> CurrentJob:
    job = running.get()
    if job is None:
        raise UsageError("current_job() works only while a job or a queued delivery is running.")
    return job
