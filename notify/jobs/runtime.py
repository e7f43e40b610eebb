"""The runtime holds the parts that jobs need, and a framework adds what a request would give them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from gettext import NullTranslations
from typing import Any, Protocol

from sqlalchemy import Connection

from notify._util.clock import Clock
from notify._util.threads import LoopThread, ThreadPool
from notify.events.bus import Events
from notify.jobs.envelope import NewJob
from notify.orm.base import Host, JobSession, Orm
from notify.orm.sqlalchemy.adapter import SqlAlchemyOrm
from notify.orm.sqlalchemy.transactions import callers_writer
from notify.payload.encryption import Cipher
from notify.queues.router import QueueRouter
from notify.store.database import Store
from notify.tenancy import Tenants

NOTHING = nullcontext()


class Framework:
    def orm(self, store: Store, database: Any, session_factory: Any, host: Host) -> Orm:
        return SqlAlchemyOrm(store, database, session_factory, host)

    def callers_writer(self, store: Store) -> Connection | None:
        """The connection on which this thread or task holds SQLite's write lock."""
        return callers_writer(store)

    def around(
        self, job_session: JobSession | None = None, tenant: AbstractContextManager[object] = NOTHING
    ) -> AbstractContextManager[object]:
        """What a request would give the user's code, with `tenant` entered inside. For each step of a job."""
        return tenant

    def catalog(self, locale: str) -> NullTranslations | None:
        """Its own translations."""
        return None


class Parts(Protocol):
    @property
    def clock(self) -> Clock: ...
    @property
    def store(self) -> Store: ...
    @property
    def queue(self) -> QueueRouter: ...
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
