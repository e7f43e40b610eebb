"""This module holds events, the registry of their listeners, and the bus that takes one to the other."""

import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from notify import context
from notify._util.aio import as_async, awaited, can_await
from notify._util.objects import Storable, fields_of
from notify._util.text import redact
from notify.context import current_app
from notify.errors import UsageError
from notify.events import discovery
from notify.orm.callbacks import CommitCallback, ForwardedTransaction, Transaction

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime
    from notify.testing.events import EventFake


class Event(Storable):
    """An event is something that has happened. For a queued listener its fields are stored, as a job's are."""

    __slots__ = ()

    def dispatch(self, *, session: Any = None) -> bool:
        """Run or queue the event's listeners. Return False if one of them stopped it."""
        return current_app().events.dispatch(self, session) is None

    async def adispatch(self, *, session: Any = None) -> bool:
        return await as_async(self.dispatch, session=session)

    @staticmethod
    def fake(*only: type["Event"]) -> "EventFake":
        """Record events in place of running their listeners: all, or those of the given classes."""
        fake: EventFake = import_module("notify.testing.events").EventFake(only)
        return fake


class Interest(NamedTuple):
    """An interest is one class of events that a listener wants."""

    event: type[Event]
    model: tuple[type, ...] = ()
    """These classes narrow a model event, as in `ModelCreated[Order]`."""

    def __str__(self) -> str:
        models = " | ".join(cls.__name__ for cls in self.model)
        return self.event.__name__ + (f"[{models}]" if models else "")


@dataclass(frozen=True, slots=True)
class Listener:
    """A listener is a registered function, with the events that it wants and how it is run."""

    name: str
    function: Callable[[Any], Any]
    interests: Sequence[Interest]
    priority: int = 0
    after_commit: bool = False
    enqueue: Callable[[Event, Any, bool], object] | None = None
    """A queued listener has this function. It takes the event, `session=` and whether to encrypt the event."""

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
    """Add a listener, or replace one with the same identity, so that a module loaded twice does not act twice."""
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
    """Return the listeners in the order in which they run."""
    return sorted(_listeners.values(), key=lambda listener: -listener.priority)


def listeners_of(cls: type) -> list[Listener]:
    if (found := _by_event.get(cls)) is None:
        with _lock:
            found = [each for each in all_listeners() if any(issubclass(cls, i.event) for i in each.interests)]
            _by_event[cls] = found
    return found


log = logging.getLogger("notify")
_HOOKS = ("dispatch", "adispatch")


class ListenerLookup:
    """The lookup picks the listeners of an event. The fake replaces it."""

    def hears(self, cls: type[Event]) -> bool:
        return bool(_listeners and listeners_of(cls))

    def wanting(self, event: Event, transaction: Transaction | None) -> list[Listener]:
        return [listener for listener in listeners_of(type(event)) if listener.wants(event)]


class Events:
    """The event bus, `app.events`, runs or queues the listeners of each event."""

    lookup: ClassVar[ListenerLookup] = ListenerLookup()

    def __init__(self, app: "Runtime", find_modules: Callable[[], Sequence[str]]) -> None:
        self._app = app
        self._find_modules = find_modules
        self._has_discovered = False

    def discover(self) -> None:
        """Import the `listeners` package. This happens automatically before the first event."""
        if not self._has_discovered:
            # With no lock of our own, which could deadlock with Python's: threads wait for each other in the import.
            discovery.import_all(self._find_modules())
            self._has_discovered = True

    def listeners(self) -> list[Listener]:
        self.discover()
        return all_listeners()

    def hears(self, cls: type[Event]) -> bool:
        """Return whether anything listens to such events, so that one is worth making."""
        if not self._has_discovered:  # every job asks several times
            self.discover()
        return self.lookup.hears(cls)

    def _wanting(self, event: Event, transaction: Transaction | None = None) -> list[Listener]:
        self.discover()
        return self.lookup.wanting(event, transaction)

    def dispatch(self, event: Event, session: Any = None, *, encrypted: bool = False) -> Listener | None:
        """Run or queue the listeners, and return the one that stopped the event, if any. Their errors propagate."""
        for name in fields_of(event).keys() & _HOOKS:
            raise UsageError(f"The field {name!r} of {type(event).__name__} hides the method {name}(). Rename it.")
        for listener in self._wanting(event):
            if listener.enqueue is not None:
                listener.enqueue(event, session, encrypted)
            elif not listener.after_commit:
                if self._call(listener, event, session) is False:
                    return listener
            elif (transaction := self._transaction_of(event, session)) is not None:
                transaction.hold(CommitCallback(listener.name, partial(self._run_logging_errors, [listener], event)))
            else:
                self._run_logging_errors([listener], event)
        return None

    def announce(self, event: Event, secrets: Sequence[str] = (), *, encrypted: bool = False) -> None:
        """Dispatch an event about finished work. A listener's error is logged, and does not stop the others."""
        self._run_logging_errors(self._wanting(event), event, secrets, encrypted)

    def announce_on_commit(self, event: Event, stored: Event, session: Any) -> None:
        """Dispatch an event once the session commits. Queued listeners get `stored`, in that very transaction."""
        transaction = self._app.orm.transaction([], session, "adispatch")
        listeners = self._wanting(event, transaction)
        for listener in listeners:
            if listener.enqueue is not None:
                listener.enqueue(stored, session, False)
        plain = [listener for listener in listeners if listener.enqueue is None]
        if transaction is None:
            self._run_logging_errors(plain, event)
        elif plain:
            transaction.hold(CommitCallback(None, partial(self._run_logging_errors, plain, event)))

    def _run_logging_errors(
        self, listeners: Sequence[Listener], event: Event, secrets: Sequence[str] = (), encrypted: bool = False
    ) -> None:
        for listener in listeners:
            try:
                with context.activate(self._app):
                    if listener.enqueue is not None:
                        listener.enqueue(event, None, encrypted)
                    elif self._call(listener, event) is False and not listener.after_commit:
                        return
            except Exception as error:
                trace = redact(
                    "".join(traceback.format_exception(error)), [*self._app.secrets, *secrets], 10_000, error=error
                )
                log.error("The listener %s raised on %s:\n%s", listener.name, type(event).__name__, trace)

    def _transaction_of(self, event: Event, session: Any, *, tentative: bool = False) -> Transaction | None:
        orm = self._app.orm
        models = [value for value in _values_in(event) if orm.is_model_class(type(value))]
        return orm.transaction(models, session, "adispatch", tentative=tentative)

    def _call(self, listener: Listener, event: Event, session: Any = None) -> object:
        result = listener.function(event)
        if not inspect.isawaitable(result):
            return result
        if can_await():
            return awaited(result)
        if self._app.user_loop.is_current:
            getattr(result, "close", lambda: None)()
            raise UsageError(f"{listener.name} is async, and so is this code. Write `await event.adispatch()`.")
        with ForwardedTransaction(lambda: self._transaction_of(event, session, tentative=True)) as forwarded:
            return self._app.user_loop.submit(forwarded.during(_result_of(result))).result()


async def _result_of(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as error:  # it would stop the loop
        raise RuntimeError(f"The listener raised {error!r}.") from error


def _values_in(event: Event) -> Iterator[Any]:
    for value in fields_of(event).values():
        yield from value if isinstance(value, list | tuple | set) else (value,)
