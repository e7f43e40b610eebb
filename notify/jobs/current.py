"""The current job is what a running job knows about itself."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from notify.errors import UsageError
from notify.jobs.rate_limits import Throttle
from notify.jobs.runtime import Runtime
from notify.orm.base import JobSession
from notify.queues.base import QueuedJob

if TYPE_CHECKING:
    from notify.jobs.batches.handle import Batch

running: "ContextVar[CurrentJob | None]" = ContextVar("notify_job", default=None)


@dataclass(slots=True)
class CurrentJob:
    id: str
    attempt: int
    """The number of this try, from 1."""
    timeout: float
    app: Runtime = field(repr=False)
    job_session: JobSession = field(repr=False)
    batch: "Batch | None" = None
    error: Exception | None = None
    """The error that ended the job, in `on_failure` or a `catch` callback."""
    claim: QueuedJob | None = field(default=None, repr=False)
    """The claimed row, which is None under `dispatch_now`."""
    progress: dict[str, Any] = field(default_factory=dict, repr=False)
    """JSON that is kept from one attempt to the next."""
    held_keys: list[tuple[str, str]] = field(default_factory=list, repr=False)
    """The keys, as (name, owner), that the commit of this attempt frees."""
    throttles: list[Throttle] = field(default_factory=list, repr=False)
    """The throttles that count timeouts and that the job is inside at this moment."""
    waits_for_provider: bool = field(default=False, repr=False)
    """This is true when the job is to be put back, and not tried, while its provider's circuit breaker is open."""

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
