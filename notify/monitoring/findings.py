"""What a check reports, and what it needs of the app."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from notify.channels.base import Channel
from notify.clock import Clock
from notify.jobs.failed import FailedJobs
from notify.monitoring.queues import Queues
from notify.notifications.log import DeliveryRecord
from notify.notifications.sandbox import Sandbox
from notify.queues.connections import Connections
from notify.store.database import Store
from notify.threads import LoopThread

Level = Literal["ok", "note", "warn", "fail"]
"""`fail` means that something is not being delivered, or will not be, until someone acts."""


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Level
    message: str


class Examined(Protocol):
    root: Path
    clock: Clock
    store: Store
    sandbox: Sandbox
    failed: FailedJobs
    queues: Queues
    channels: Mapping[str, Channel]
    loop: LoopThread
    user_loop: LoopThread

    @property
    def settings(self) -> Any: ...

    @property
    def secrets(self) -> Sequence[str]: ...

    @property
    def queue(self) -> Connections: ...

    def deliveries(
        self, *, notification_id: str | None = None, channel: str, state: str, limit: int
    ) -> list[DeliveryRecord]: ...
