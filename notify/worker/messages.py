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


@dataclass(frozen=True, slots=True)
class Report:
    kind: Literal["ready", "alive", "retiring", "suspects", "verdicts", "ending"]
    value: Any = None
