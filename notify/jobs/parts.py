"""What jobs need of the app."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from notify.clock import Clock
from notify.events.bus import Events
from notify.jobs.envelope import NewJob
from notify.jobs.framework import Framework
from notify.jobs.payload.encryption import Cipher
from notify.orm.adapter import Orm
from notify.queues.connections import Connections
from notify.store.database import Store
from notify.tenancy import Tenants
from notify.threads import LoopThread, ThreadPool


class Parts(Protocol):
    @property
    def clock(self) -> Clock: ...
    @property
    def store(self) -> Store: ...
    @property
    def queue(self) -> Connections: ...
    @property
    def orm(self) -> Orm: ...
    @property
    def framework(self) -> Framework: ...
    @property
    def tenants(self) -> Tenants: ...
    @property
    def events(self) -> Events: ...
    @property
    def cipher(self) -> Cipher: ...
    @property
    def threads(self) -> ThreadPool: ...
    @property
    def user_loop(self) -> LoopThread:
        """Runs users' async code, so that a handler that blocks cannot hold up the worker's own loop."""

    @property
    def lease(self) -> float: ...
    @property
    def secrets(self) -> Sequence[str]: ...

    def driver_of(self, connection: str) -> str:
        """`sync`, `deferred`, or `database` for any whose jobs wait for a worker."""

    def run_here(self, jobs: Sequence[NewJob]) -> None:
        """Run these queued jobs in this process, and wait for them."""

    def release_held_jobs(self, batch: str | None = None) -> None:
        """Queue the jobs that wait for a transaction which has only read."""

    def after_response(self, work: Callable[[], object]) -> None: ...

    def add_to_batch(self, path: Sequence[str], jobs: Iterable[Any], session: Any) -> None: ...
