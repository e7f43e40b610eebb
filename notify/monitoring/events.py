"""These events are dispatched for a queue that is falling behind."""

from dataclasses import dataclass

from notify.events.bus import Event


@dataclass
class QueueBusy(Event):
    queue: str
    waiting: int


@dataclass
class LongWait(Event):
    queue: str
    seconds: float
    """The queue's oldest due job has waited this many seconds."""
