"""Job events tell of a worker's attempts. A delivery is a job too, with its channel as its `lane`."""

from dataclasses import dataclass

from notify.events.bus import Event

SILENT = "job-listener"
"""The tag of a job that runs a listener of these events."""


@dataclass
class JobEvent(Event):
    id: str
    name: str
    """The name of the job's class or function."""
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
    """A job has gone to the failed list."""

    error: str
