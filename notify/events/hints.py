"""This module tells which events a listener wants, from its type hint or from the classes that it names."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from notify.errors import UsageError
from notify.events.bus import Event, Interest


def interests_of(function: Callable[..., Any], named: Iterable[Any]) -> list[Interest]:
    name = getattr(function, "__qualname__", type(function).__name__)
    signature = inspect.signature(function)
    try:
        signature.bind(None)
    except TypeError:
        raise UsageError(f"The listener {name} must take one argument, the event.") from None
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"The listener {name} has a `yield`, so calling it would run nothing. Remove it.")
    kinds = list(named) or [hint_of(function)]
    return [_interest(member, name) for kind in kinds for member in _members(kind)]


def hint_of(function: Callable[..., Any]) -> Any:
    """Return the hint of the first parameter only: the others may name what is imported only for type checkers."""
    name = getattr(function, "__qualname__", type(function).__name__)
    first = next(iter(inspect.signature(function).parameters.values()))
    fix = "Write `event: YourEvent`, or name the class: @listen(YourEvent)."
    if first.annotation is first.empty:
        raise UsageError(f"The listener {name} does not say which event it wants. {fix}")
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"event": first.annotation}), scope)["event"]
    except NameError as error:
        raise UsageError(
            f"The type hint of the listener {name} must be known at run time, but {error}. {fix}"
        ) from None


def names_events(hint: Any) -> bool:
    return all(_is_event(get_origin(member) or member) for member in _members(hint))


def _members(kind: Any) -> Iterator[Any]:
    yield from get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is_event(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Event)


def _interest(kind: Any, listener: str) -> Interest:
    cls = get_origin(kind) or kind
    if not _is_event(cls):
        raise UsageError(
            f"The listener {listener} names {getattr(cls, '__name__', cls)!r}, which is not an Event class."
        )
    arguments = get_args(kind) if getattr(cls, "__notify_of_model__", False) else ()
    models = tuple(model for argument in arguments for model in _members(argument) if model is not Any)
    if not all(isinstance(model, type) for model in models):
        raise UsageError(f"The listener {listener} must give {cls.__name__}[...] a model's class, not its name.")
    return Interest(cls, models)
