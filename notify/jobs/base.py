"""`Job`, the class that users derive their jobs from."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

from notify.bridge import as_async
from notify.context import current_app
from notify.jobs.declared import Declared, declare
from notify.jobs.options import JobOptions
from notify.jobs.stack import Middleware
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.testing.job_fake import JobFake

HOOKS = frozenset(
    {"handle", "on_failure", "middleware", "unique_id", "dispatch", "adispatch", "dispatch_now", "adispatch_now"}
)


class _ClassOptions(JobOptions, total=False):
    aliases: Sequence[str]


class DispatchOptions(JobOptions, total=False):
    tenant: TenantId | None


@dataclass(frozen=True, slots=True)
class Dispatched:
    id: str
    queued: int
    """How many jobs the call queued: 0 for a duplicate."""


class Job(Declared):
    """Work to do later. Its fields are stored; its options are class keywords."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Unpack[_ClassOptions]) -> None:
        super().__init_subclass__()
        declare(cls, options, _ClassOptions)

    def handle(self) -> object:
        """Do the work; sync or async."""
        raise NotImplementedError

    def on_failure(self, error: Any, /) -> object:
        """Called once the job has failed for good; sync or async."""
        return None

    def middleware(self) -> Sequence[Middleware]:
        """Context managers to run the job inside, outermost first."""
        return []

    def unique_id(self) -> object:
        """With `unique=True`, jobs of this class with equal ids are duplicates. By default, the job's fields."""
        return self

    def dispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Dispatched:
        dispatched: Dispatched = current_app().jobs.dispatch(self, session, options)
        return dispatched

    async def adispatch(self, *, session: Any = None, **options: Unpack[DispatchOptions]) -> Dispatched:
        return await as_async(self.dispatch, session=session, **options)

    def dispatch_now(self) -> Any:
        """Run it here and once, and return what `handle` returns or raise what it raises."""
        return current_app().jobs.dispatch_now(self)

    async def adispatch_now(self) -> Any:
        return await as_async(self.dispatch_now)

    @staticmethod
    def fake(*only: Any) -> "JobFake":
        """Record dispatches in place of queueing them: all, or those of the given classes and @job functions."""
        fake: JobFake = import_module("notify.testing.job_fake").JobFake(only)
        return fake
