"""The runtime holds the parts that jobs need, and a framework adds what a request would give them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from gettext import NullTranslations
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar, cast
from zoneinfo import ZoneInfo

from sqlalchemy import URL, Connection

from notify import context
from notify._util.aio import result_of
from notify._util.limit import Limit
from notify._util.text import suggestion
from notify._util.threads import LoopThread, ThreadPool
from notify.errors import OptionError
from notify.jobs.envelope import NewJob, has_blobs, is_plain
from notify.orm.base import JobSession, Orm
from notify.orm.sqlalchemy.adapter import SqlAlchemyOrm
from notify.orm.sqlalchemy.transactions import callers_writer
from notify.payload.encryption import Cipher
from notify.queues.base import DEFAULT
from notify.queues.broker import Broker
from notify.queues.router import QueueRouter
from notify.queues.urls import WITHOUT_BROKER
from notify.store.database import Store
from notify.tenancy import TenantId, Tenants

if TYPE_CHECKING:
    from notify.events.bus import Events
    from notify.jobs.dispatch import JobService
    from notify.jobs.enqueue import Enqueuer
    from notify.jobs.execution.handler import Handler
    from notify.jobs.options import Rate
    from notify.settings import Settings

T = TypeVar("T")
NOTHING = nullcontext()


class Framework:
    """A framework picks the ORM, and gives each job what a request would. This one is plain SQLAlchemy."""

    def orm(self, app: "Runtime") -> Orm:
        return SqlAlchemyOrm(app.store, app.settings.database, app.settings.session_factory, app)

    def callers_writer(self, store: Store) -> Connection | None:
        """Return the connection on which this thread or task holds SQLite's write lock."""
        return callers_writer(store)

    def around(
        self, job_session: JobSession | None = None, tenant: AbstractContextManager[object] = NOTHING
    ) -> AbstractContextManager[object]:
        """Return a block that gives a job's step what a request would, with `tenant` entered inside."""
        return tenant

    def catalog(self, locale: str) -> NullTranslations | None:
        """Return the framework's own translations, if it has any."""
        return None

    def handlers(self, app: "Runtime") -> "dict[str, Handler]":
        """Return the handlers of the framework's own kinds of job."""
        return {}


class Runtime(ABC):
    """The runtime holds the parts that jobs need. `App` adds notifications, the scheduler and monitoring to it."""

    # These are built on the runtime, so `App` sets them.
    events: "Events"
    enqueuer: "Enqueuer"
    secrets: list[str]
    replacements: ClassVar[dict[object, Callable[..., object]]] = {}
    """Each replacement builds, for an app, what serves in place of one of its services. Test fakes put theirs here."""

    def __init__(self, settings: "Settings", root: Path) -> None:
        self.root = root
        self.settings = settings
        self.lease = settings.lease
        self.timezone: ZoneInfo = settings.timezone
        named = {**{name: name for name in WITHOUT_BROKER}, DEFAULT: settings.queue_url, **settings.connections}
        brokers = {name: driver for name, driver in named.items() if isinstance(driver, Broker)}
        self._drivers = {name: "database" if isinstance(driver, Broker) else driver for name, driver in named.items()}
        self.cipher = Cipher(settings.secret_key, settings.old_secret_keys)
        self._database = settings.database or URL.create("sqlite", database=str(root / "notify.db"))
        self.framework = settings.framework
        self.tenants = Tenants(settings.tenancy)
        self.store = Store(self._database, self.framework.callers_writer, self.is_offline)
        self.clock = self.store.clock
        self.orm = self.framework.orm(self)
        self.queue = QueueRouter(self.store, brokers, self.clock, self.lease, is_plain, has_blobs)
        self._start_threads()

    def _start_threads(self) -> None:
        self.threads = ThreadPool()
        self.loop = LoopThread("notify-loop")
        """The loop of the worker, where the built-in channels keep their connections."""
        self.user_loop = LoopThread("notify-user-loop")
        """The loop of users' async code, so that a job that blocks cannot hold up the worker."""

    @abstractmethod
    def lane_limits(self, lane: str) -> tuple[int, "Rate | None", list[Limit]]:
        """Return a lane's concurrency, its rate limit, and the limits of its providers."""

    def has_accounts(self, lane: str) -> bool:
        """Return whether tenants may have providers of their own in this lane."""
        return False

    @abstractmethod
    def run_here(self, jobs: Sequence[NewJob]) -> None:
        """Run these queued jobs in this process, and wait for them."""

    @property
    @abstractmethod
    def jobs(self) -> "JobService": ...

    def service(self, cls: Callable[[Self], T]) -> T:
        """Build a service for this app. Services keep no state, so a replacement takes effect at once."""
        return cast(T, self.replacements.get(cls, cls)(self))

    def is_offline(self) -> bool:
        """Return whether a service is replaced, in which case a send must not need a database."""
        return bool(self.replacements)

    def driver_of(self, connection: str) -> str:
        """A connection's driver is `sync`, `deferred`, or `database` for any whose jobs wait for a worker."""
        if connection not in self._drivers:
            raise OptionError(f"There is no connection {connection!r}. {suggestion(connection, self._drivers)}")
        return self._drivers[connection]

    def release_held_jobs(self, batch: str | None = None) -> None:
        """Queue the jobs that wait for a transaction which has only read."""
        self.enqueuer.held.release_waiting(batch)

    def as_worker(self, function: Callable[[], T], tenant: TenantId | None) -> T:
        """Call `function` as a worker would: inside `tenant`, and with none of the caller's context."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                with context.activate(self), self.framework.around(None, self.tenants.entered(tenant)):
                    value = function()
                result.set_result(value)
            except BaseException as error:
                result.set_exception(error)

        result.set_running_or_notify_cancel()
        self.threads.start(lambda: Context().run(run))
        return result_of(result)
