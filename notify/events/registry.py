"""The process's listeners. They belong to no app, since they are registered as modules are imported."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from notify.events.base import Event


class Interest(NamedTuple):
    event: type[Event]
    model: tuple[type, ...] = ()
    """For model events, as in `ModelCreated[Order]`."""

    def __str__(self) -> str:
        models = " | ".join(cls.__name__ for cls in self.model)
        return self.event.__name__ + (f"[{models}]" if models else "")


@dataclass(frozen=True, slots=True)
class Listener:
    name: str
    function: Callable[[Any], Any]
    interests: Sequence[Interest]
    priority: int = 0
    after_commit: bool = False
    enqueue: Callable[[Event, Any, bool], object] | None = None
    """For a queued one. Takes the event, `session=` and whether to encrypt it."""

    def wants(self, event: Event) -> bool:
        return any(
            isinstance(event, interest.event)
            and (not interest.model or isinstance(getattr(event, "model", None), interest.model))
            for interest in self.interests
        )


_listeners: dict[Hashable, Listener] = {}
_by_event: dict[type, list[Listener]] = {}
_lock = threading.Lock()


def register(identity: Hashable, listener: Listener) -> None:
    """One with the same identity is replaced, so that a module that is loaded twice does not act twice."""
    with _lock:
        if (earlier := _listeners.get(identity)) is not None:
            # Such a module has two of each of its classes, and either may be dispatched.
            listener = replace(listener, interests=list(dict.fromkeys([*earlier.interests, *listener.interests])))
        _listeners[identity] = listener
        _by_event.clear()


def unregister(is_meant: Callable[[Listener], bool]) -> bool:
    with _lock:
        doomed = [identity for identity, listener in _listeners.items() if is_meant(listener)]
        for identity in doomed:
            del _listeners[identity]
        _by_event.clear()
    return bool(doomed)


def all_listeners() -> list[Listener]:
    """In the order in which they run."""
    return sorted(_listeners.values(), key=lambda listener: -listener.priority)


def listeners_of(cls: type) -> list[Listener]:
    if (found := _by_event.get(cls)) is None:
        with _lock:
            found = [each for each in all_listeners() if any(issubclass(cls, i.event) for i in each.interests)]
            _by_event[cls] = found
    return found
