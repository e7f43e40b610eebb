"""An attempt is one run of one claimed job."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from msgspec import Struct

from notify.errors import AttemptTimeout, Fail, NotifyError, Release, StoreError
from notify.jobs import keys
from notify.jobs.current import CurrentJob
from notify.jobs.envelope import Envelope, History, Key
from notify.payload.codec import Classes
from notify.payload.texts import texts_in
from notify.queues.base import QueuedJob
from notify.store.database import Store

if TYPE_CHECKING:
    import typing_extensions
    from opentelemetry.trace import Span

    from notify._util.limit import Account
    from notify.jobs.batches.cancellations import Cancellations
    from notify.jobs.execution.handler import Handler
    from notify.jobs.tombstones import Tombstone

    # Only a handler names these types. Code that serves every handler leaves them open, and does not use the values.
    State = typing_extensions.TypeVar("State", default=Any)
    Result = typing_extensions.TypeVar("Result", default=Any)
else:
    State, Result = TypeVar("State"), TypeVar("Result")

Place = Literal["worker", "thread", "user_loop"]


class Skip(NotifyError):
    """A skip ends a job that should not run. The message is the reason."""


class Interrupted(NotifyError):
    """An interruption makes the worker requeue the job without using a try."""


def timeout_error(timeout: float) -> AttemptTimeout:
    return AttemptTimeout(f"The attempt ran past its timeout of {timeout:g} s.")


def _never() -> bool:
    return False


def _always() -> bool:
    return True


class Attempt(Struct, Generic[State], eq=False):
    job: QueuedJob
    envelope: Envelope
    history: History
    current: CurrentJob
    handler: "Handler[State]"
    cls: type | None = None
    """The class of the job or notification, if this process has it."""
    problem: Exception | None = None
    """An error that was found before the start. The attempt ends with it in place of running."""
    tombstone: "Tombstone | None" = None
    """Its recipient's key has this tombstone, which may be older than the job."""
    body: dict[str, Any] = {}
    """The payload's parts, as parsed JSON. There are none once its recipient has been forgotten."""
    models: dict[tuple[type, tuple[object, ...]], object] = {}
    hidden: frozenset[tuple[type, tuple[object, ...]]] = frozenset()
    """The models that were not found, and are not known to be deleted."""
    classes: Classes | None = None
    shares_models: bool = False
    state: State | None = None
    """The handler's own data about this attempt."""
    secrets: list[str] = []
    in_doubt: Callable[[], bool] = _never
    """Whether the job's effect may have happened, were it cut off now."""
    lease_ends: float = float("inf")
    """The end of the lease by `time.monotonic()`. The worker's heartbeat moves it."""
    started_at: float = 0.0
    span: "Span | None" = None
    stopped: Exception | None = None
    error: Exception | None = None
    """The error that it ended with, once it has."""
    perishable: bool = False
    """Whether what its claim read would be out of date after a wait for a slot."""
    waited: bool = False
    counted_at: float = 0.0
    """This is when its lane's rate limit counted it."""
    waiting_since: float = 0.0
    """The `time.monotonic()` at which it was claimed, or became ready for a slot."""
    cancellations: "Cancellations | None" = None
    """A member of a chain or batch asks here whether it may start."""
    size: int = 0
    """The bytes of the message that it holds, once it is ready for a slot."""
    account: "Account | None" = None
    """The tenant's own providers, if its message goes through them."""
    quick_place: Place | None = None
    """The place where the job can run from start to end, if it needs nothing else of the worker."""
    place: Place = "worker"
    """The place where its code runs at this moment."""
    user_task: asyncio.Task[object] | None = None
    task: asyncio.Task[object] | None = None
    cancelled_task: asyncio.Task[object] | None = None

    def __repr__(self) -> str:
        return f"Attempt({self.job.id!r})"  # its fields hold the payload

    @property
    def lane(self) -> str:
        """The job's own lane, also while it is in quarantine."""
        return self.history.lane or self.job.partition.lane

    @property
    def start_mark(self) -> str:
        """The key that says that an `at_most_once` job has started."""
        return f"started:{self.job.id}"

    def all_secrets(self) -> list[str]:
        """The texts that its errors must not show, which include the values of an encrypted payload."""
        values = texts_in(self.body) if self.envelope.policy.encrypted else ()
        return [*self.current.app.secrets, *self.secrets, *values]

    def stop(self, reason: Exception) -> None:
        """Cancel what can be cancelled. A thread runs on, and the attempt goes no further when it returns."""
        self.stopped = self.stopped or reason
        if self.place == "user_loop":
            self.current.app.user_loop.loop.call_soon_threadsafe(lambda: self.user_task and self.user_task.cancel())
        elif self.place == "worker" and self.task is not None and self.cancelled_task is None:
            self.cancelled_task = self.task
            self.task.cancel()

    def checkpoint(self) -> None:
        """Raise if the attempt was stopped or its lease has ended. Call it before any step with an effect."""
        if self.stopped is not None:
            raise self.stopped
        if time.monotonic() > self.lease_ends:
            raise Interrupted("its lease ran out before it started")

    def begin(self) -> None:
        """Raise if the job must not start. From here on, it may have had its effect."""
        self.checkpoint()
        self.in_doubt = _always

    def mark_start(self) -> None:
        """Commit the start mark of an `at_most_once` job. Call it off the event loop, just before the effect."""
        self.checkpoint()
        if not self.envelope.policy.at_most_once:
            return
        key = Key(self.start_mark, self.job.token, keys.UNTIL_RELEASED)
        self.current.job_session.commit()  # on SQLite, what a middleware has written would block the mark
        self.current.held_keys.append((self.start_mark, self.job.token))
        try:
            is_first = self.current.app.store.together(_commit_marks, key)
        except StoreError as error:
            raise Release(str(error)) from None
        if not is_first:
            raise Fail("An earlier attempt was cut off with an unknown outcome, and at_most_once forbids a repeat.")
        self.checkpoint()


def _commit_marks(store: Store, marks: Sequence[Key]) -> list[bool]:
    owners = store.write_alone(lambda connection: keys.acquire(connection, marks, store.clock.now()))
    return [owners.get(mark.name) == mark.owner for mark in marks]
