"""The events of a worker's attempts. A delivery is a job too, with its channel as its `lane`."""

from dataclasses import dataclass

from notify.events.bus import Event
from notify.jobs.execution.attempt import Attempt
from notify.payload.classes import short_name

SILENT = "job-listener"
"""The tag of a job that runs a listener of these events."""


@dataclass
class JobEvent(Event):
    id: str
    name: str
    """The class's or function's."""
    queue: str
    lane: str
    attempt: int
    tags: list[str]


@dataclass
class JobStarted(JobEvent):
    pass


@dataclass
class JobFinished(JobEvent):
    """An attempt has succeeded, and that is recorded."""

    seconds: float


@dataclass
class JobFailed(JobEvent):
    """It has gone to the failed list."""

    error: str


def facts_of(attempt: Attempt) -> tuple[str, str, str, str, int, list[str]]:
    job, envelope, tags = attempt.job, attempt.envelope, attempt.envelope.policy.tags
    return job.id, short_name(envelope.name), job.partition.queue, attempt.lane, attempt.current.attempt, tags


def is_told(attempt: Attempt, event: type[JobEvent]) -> bool:
    """Not of a queued listener of these very events, which would set itself off for ever."""
    return attempt.current.app.events.hears(event) and SILENT not in attempt.envelope.policy.tags
