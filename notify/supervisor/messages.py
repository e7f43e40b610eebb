"""What a supervisor and its children tell each other."""

import signal
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["work", "alone", "bury", "schedule"]
"""`alone` runs crash suspects one at a time. `bury` settles what a dead child held."""

Claim = tuple[str, str]
"""A job's id and token."""

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True, slots=True)
class Orders:
    role: Role
    worker_id: str
    """For `bury`, the dead child's."""
    max_jobs: int | None = None
    verdicts: dict[Claim, bytes] = field(default_factory=dict)
    """They stay pickled in the supervisor, which imports neither the runner nor the user's code."""
    announces: bool = False
    pool: str | None = None
    """None for the first child, which reads the pools and joins the first of them."""
    suspects_of: str | None = None
    """For `alone`, the pool whose queues it serves."""


@dataclass(frozen=True, slots=True)
class Report:
    kind: Literal["ready", "alive", "retiring", "suspects", "verdicts", "ending", "pools", "waits"]
    value: Any = None


@dataclass(frozen=True, slots=True)
class Prefer:
    """To a child of a pool. The only other thing that a child is told is a grace, in which to stop."""

    queue: str | None
