"""This module defines `Job`, from which users derive their jobs, and `@job`, which makes one of a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from functools import update_wrapper
from importlib import import_module
from types import new_class
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar, Unpack, overload

from notify._util.aio import as_async
from notify.context import current_app
from notify.errors import UsageError
from notify.jobs.options import Declared, JobOptions, declare
from notify.tenancy import TenantId

if TYPE_CHECKING:
    from notify.testing.jobs import JobFake

Middleware = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
HOOKS = frozenset(
    {"handle", "on_failure", "middleware", "unique_id", "dispatch", "adispatch", "dispatch_now", "adispatch_now"}
)


class _ClassOptions(JobOptions, total=False):
    aliases: Sequence[str]
    type: str


class DispatchOptions(JobOptions, total=False):
    tenant: TenantId | None


@dataclass(frozen=True, slots=True)
class Dispatched:
    """This is the result of a dispatch call."""

    id: str
    queued: int
    """This counts the jobs that the call queued: 0 for a duplicate."""


class Job(Declared):
    """A job is work to do later. Its fields are stored, and its options are class keywords."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Unpack[_ClassOptions]) -> None:
        super().__init_subclass__()
        declare(cls, options, _ClassOptions)

    def handle(self) -> object:
        """Do the work. This may be sync or async."""
        raise NotImplementedError

    def on_failure(self, error: Any, /) -> object:
        """React once the job has failed for good. This may be sync or async."""
        return None

    def middleware(self) -> Sequence[Middleware]:
        """Return the context managers to run the job inside, outermost first."""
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
        """Run the job here and once, and return what `handle` returns or raise what it raises."""
        return current_app().jobs.dispatch_now(self)

    async def adispatch_now(self) -> Any:
        return await as_async(self.dispatch_now)

    @staticmethod
    def fake(*only: Any) -> "JobFake":
        """Record dispatches in place of queueing them: all, or those of the given classes and @job functions."""
        fake: JobFake = import_module("notify.testing.jobs").JobFake(only)
        return fake


P = ParamSpec("P")
T = TypeVar("T")
J = TypeVar("J", bound=Job)


class FunctionOptions(JobOptions, total=False):
    aliases: Sequence[str]


class FunctionJob(Job):
    """A function job is one call of an @job function."""

    _signature: ClassVar[inspect.Signature]

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments are given by name, with the defaults filled in."""
        call = self._signature.bind(*self.args, **self.kwargs)
        call.apply_defaults()
        return call.arguments

    def unique_id(self) -> object:
        # Passing a default makes no other job than leaving it out.
        defaults = {name: parameter.default for name, parameter in self._signature.parameters.items()}
        return {
            name: value
            for name, value in self.arguments.items()
            if type(value) is not type(defaults[name]) or value != defaults[name]
        }

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def job_class_for(
    function: Callable[..., Any], base: type[J], handle: Callable[[J], Any], options: Mapping[str, Any]
) -> type[J]:
    """Build a job class with the function's name, by which a worker finds it. It is async if the function is."""

    async def handle_async(job: J) -> Any:
        return await handle(job)

    body = {
        "__module__": function.__module__,
        "__qualname__": function.__qualname__,
        "handle": handle_async if inspect.iscoroutinefunction(function) else handle,
    }
    return new_class(function.__name__, (base,), dict(options), lambda namespace: namespace.update(body))


class JobFunction(Generic[P, T]):
    """A job function is what `@job` returns. It can be called as before, or dispatched."""

    def __init__(self, function: Callable[P, T], options: FunctionOptions) -> None:
        if not inspect.isfunction(function):
            raise UsageError("@job goes on a function, and takes its options by name: @job(queue='low').")
        update_wrapper(self, function)
        self._function: Callable[P, T] = function
        self._signature = inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{function.__name__} has a `yield`, so calling it would run nothing. Remove it.")
        if "." in function.__qualname__ and next(iter(self._signature.parameters), None) in ("self", "cls"):
            raise UsageError(f"@job cannot go on the method {function.__qualname__}. Use a function or a Job class.")

        def handle(job: FunctionJob) -> Any:
            return function(*job.args, **job.kwargs)

        self.job_class: type[FunctionJob] = job_class_for(function, FunctionJob, handle, options)
        self.job_class._signature = self._signature

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._function(*args, **kwargs)

    def job(self, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Return this call as a job, for options, chains and batches."""
        name = self.job_class.__name__
        try:
            call = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{name}(): {error}. Options go on {name}.job(...).dispatch(...).") from None
        return self.job_class(call.args, dict(sorted(call.kwargs.items())))

    def dispatch(self, *args: P.args, **kwargs: P.kwargs) -> Dispatched:
        return self.job(*args, **kwargs).dispatch()

    async def adispatch(self, *args: P.args, **kwargs: P.kwargs) -> Dispatched:
        return await self.job(*args, **kwargs).adispatch()

    def dispatch_now(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.job(*args, **kwargs).dispatch_now()

    async def adispatch_now(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        return await self.job(*args, **kwargs).adispatch_now()


@overload
def job(function: Callable[P, T], /) -> JobFunction[P, T]: ...
@overload
def job(**options: Unpack[FunctionOptions]) -> Callable[[Callable[P, T]], JobFunction[P, T]]: ...
def job(function: Any = None, /, **options: Unpack[FunctionOptions]) -> Any:
    """Make a job of a function. Calling it still runs it, and `function.dispatch(...)` queues that call."""
    if function is None:
        return lambda function: JobFunction(function, options)
    return JobFunction(function, options)
