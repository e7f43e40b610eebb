"""This module defines `@listen` and `subscribe`. A queued listener is a job whose one field is the event."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack, get_origin, overload

from notify.errors import OptionError, UnknownClass, UsageError
from notify.events import bus
from notify.events.bus import Event, Listener
from notify.events.hints import hint_of, interests_of, names_events
from notify.jobs.events import SILENT, JobEvent
from notify.jobs.job import FunctionOptions, Job, job_class_for
from notify.payload.classes import path_of

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_LISTEN_OPTIONS = "__notify_listens__"
_subscribed_methods: dict[type[Job], Callable[[Any], Any]] = {}


class ListenerJob(Job):
    def __init__(self, event: Event) -> None:
        self.event = event


@dataclass(frozen=True, slots=True)
class _ListenOptions:
    events: tuple[Any, ...] = ()
    priority: int = 0
    after_commit: bool = False


@overload
def listen(
    *events: type[Event],
    queued: bool = ...,
    after_commit: bool = ...,
    priority: int = ...,
    **options: Unpack[FunctionOptions],
) -> Callable[[F], F]: ...
@overload
def listen(function: F, /) -> F: ...
def listen(*given: Any, queued: bool = False, after_commit: bool = False, priority: int = 0, **options: Any) -> Any:
    """Have a function called with the events that its type hint names, or with `events`.

    Higher priorities run first, and equal ones in the order of registration. `return False` stops the rest.
    """
    if options and not queued:
        raise OptionError(f"@listen: {min(options)}= is an option of jobs. Add queued=True, or leave it out.")
    if not isinstance(priority, int) or not isinstance(queued, bool) or not isinstance(after_commit, bool):
        raise OptionError("@listen: priority takes a whole number, and queued and after_commit take True or False.")
    is_bare = len(given) == 1 and callable(given[0]) and not isinstance(given[0], type) and not get_origin(given[0])
    if len(given) == 1 and isinstance(given[0], type) and not issubclass(given[0], Event):
        raise UsageError(f"{given[0].__name__} is not an Event class. For a class of listeners, use @subscribe.")
    chosen = _ListenOptions(() if is_bare else given, priority, after_commit)

    def decorate(function: Any) -> Any:
        if not callable(function) or isinstance(function, type):
            raise UsageError("@listen goes on a function. For a class of listeners, call subscribe(...).")
        if hasattr(function, "job_class"):
            raise UsageError(f"{function.__name__} is a job already. Use one @listen(queued=True), with no @job.")
        if hasattr(function, _LISTEN_OPTIONS) and not inspect.ismethod(function):
            raise UsageError(f"{function.__qualname__} has two @listen. Name all its events in one: @listen(A, B).")
        is_nested = "." in getattr(function, "__qualname__", "")
        is_method = is_nested and next(iter(inspect.signature(function).parameters), None) == "self"
        if queued:
            function.job_class = _job_class(function, options, is_method)
        if is_method:
            setattr(function, _LISTEN_OPTIONS, chosen)
        else:
            _register(function, chosen)
        return function

    return decorate(given[0]) if is_bare else decorate


def subscribe(subscriber: T) -> T:
    """Register an object's methods that have `@listen`, or that are public and take an event by their type hint.

    Given a class, as a decorator is, it makes the object with no arguments.
    """
    target = subscriber() if isinstance(subscriber, type) else subscriber
    members = {name: member for cls in reversed(type(target).__mro__) for name, member in vars(cls).items()}
    methods = [getattr(target, name) for name, member in members.items() if inspect.isfunction(member)]
    listening = [method for method in methods if hasattr(method, _LISTEN_OPTIONS) or _takes_an_event(method)]
    if not listening:
        raise UsageError(
            f"{type(target).__name__} has no listeners. Give a method `event: YourEvent`, or @listen(...)."
        )
    for method in listening:
        if (job_class := getattr(method, "job_class", None)) is not None:
            if type(getattr(_subscribed_methods.setdefault(job_class, method), "__self__", None)) is not type(target):
                raise UsageError(f"{method.__qualname__} is queued, so only one class that has it can subscribe.")
            unlisten(_subscribed_methods[job_class])  # a worker could not tell two such objects apart
            _subscribed_methods[job_class] = method
        _register(
            method,
            getattr(method, _LISTEN_OPTIONS, _ListenOptions()),
            type(target) if isinstance(subscriber, type) else None,
        )
    return subscriber


def unlisten(listener: object) -> bool:
    """Remove a listener, or all those of a subscriber. Return False if there was none."""

    def is_meant(known: Listener) -> bool:
        owner = getattr(known.function, "__self__", None)
        return known.function == listener or (owner is not None and (listener is owner or listener is type(owner)))

    return bus.unregister(is_meant)


def _takes_an_event(method: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(method).parameters.values())
    if method.__name__.startswith("_") or len(parameters) != 1 or parameters[0].annotation is inspect.Parameter.empty:
        return False
    return names_events(hint_of(method))


def _register(function: Any, chosen: _ListenOptions, made_from: type | None = None) -> None:
    job_class: type[ListenerJob] | None = getattr(function, "job_class", None)
    interests = interests_of(function, chosen.events)

    def enqueue(event: Event, session: Any, encrypted: bool) -> None:
        assert job_class is not None
        options: Any = {"encrypted": True} if encrypted else {}
        if isinstance(event, JobEvent):
            options["tags"] = [*job_class.__notify_options__.get("tags", ()), SILENT]
        job_class(event).dispatch(session=session, **options)

    name = f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
    listener = Listener(name, function, interests, chosen.priority, chosen.after_commit, enqueue if job_class else None)
    bus.register((_identity(function, made_from), tuple(map(str, interests))), listener)


def _identity(function: Any, made_from: type | None) -> Hashable:
    """Return a value that stays the same when the function's module is loaded again, or both run and imported."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if inspect.ismethod(function) and made_from is None:
        return id(function.__self__), function.__func__
    if code is None or "<" in function.__qualname__:
        return id(function)
    return code.co_filename, code.co_firstlineno, function.__qualname__, made_from and made_from.__qualname__


def _job_class(function: Any, options: dict[str, Any], is_method: bool) -> type[Job]:
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        raise UsageError("A worker must be able to import a queued listener. Define it at the top level of a module.")

    def handle(job: ListenerJob) -> Any:
        if is_method and type(job) not in _subscribed_methods:
            raise UnknownClass(f"This process has not subscribed {path_of(type(job))}. Call subscribe(...) on import.")
        return (_subscribed_methods[type(job)] if is_method else function)(job.event)

    return job_class_for(function, ListenerJob, handle, options)
