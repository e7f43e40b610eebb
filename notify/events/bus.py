"""`app.events`: takes an event to its listeners."""

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol

from notify import context
from notify.bridge import awaited, can_await
from notify.errors import UsageError
from notify.events import discovery, registry
from notify.events.base import Event
from notify.events.registry import Listener
from notify.orm.adapter import Orm
from notify.orm.holds import Hold, Transaction
from notify.orm.lending import Loan
from notify.redaction import redact
from notify.storable import fields_of
from notify.threads import LoopThread

log = logging.getLogger("notify")
_HOOKS = ("dispatch", "adispatch")


class Parts(Protocol):
    @property
    def orm(self) -> Orm: ...
    @property
    def user_loop(self) -> LoopThread: ...
    @property
    def secrets(self) -> Sequence[str]: ...


class Interceptor(Protocol):
    def covers(self, cls: type) -> bool: ...

    def record(self, event: Event, transaction: Transaction | None) -> None: ...


class Events:
    fake: ClassVar[Interceptor | None] = None

    def __init__(self, app: Parts, find_modules: Callable[[], Sequence[str]]) -> None:
        self._app = app
        self._find_modules = find_modules
        self._has_discovered = False

    def discover(self) -> None:
        """Import the `listeners` package. It happens unasked before the first event."""
        if not self._has_discovered:
            # With no lock of our own, which could deadlock with Python's: threads wait for each other in the import.
            discovery.import_all(self._find_modules())
            self._has_discovered = True

    def listeners(self) -> list[Listener]:
        self.discover()
        return registry.all_listeners()

    def hears(self, cls: type[Event]) -> bool:
        """Whether such an event is worth making."""
        self.discover()
        return bool(registry.listeners_of(cls)) or self._is_faked(cls)

    def _is_faked(self, cls: type) -> bool:
        return self.fake is not None and self.fake.covers(cls)

    def _wanting(self, event: Event, transaction: Transaction | None = None) -> list[Listener]:
        self.discover()
        if self.fake is not None and self._is_faked(type(event)):
            self.fake.record(event, transaction)
            return []
        return [listener for listener in registry.listeners_of(type(event)) if listener.wants(event)]

    def dispatch(self, event: Event, session: Any = None, *, encrypted: bool = False) -> Listener | None:
        """Returns the listener that stopped it, if one did. What a listener raises reaches the caller."""
        for name in fields_of(event).keys() & _HOOKS:
            raise UsageError(f"The field {name!r} of {type(event).__name__} hides the method {name}(). Rename it.")
        for listener in self._wanting(event):
            if listener.enqueue is not None:
                listener.enqueue(event, session, encrypted)
            elif not listener.after_commit:
                if self._call(listener, event, session) is False:
                    return listener
            elif (transaction := self._transaction_of(event, session)) is not None:
                transaction.hold(Hold(listener.name, partial(self._run_after_the_fact, [listener], event)))
            else:
                self._run_after_the_fact([listener], event)
        return None

    def announce(self, event: Event, secrets: Sequence[str] = (), *, encrypted: bool = False) -> None:
        """For what is over already, so that no listener's error may undo it or keep the others from hearing."""
        self._run_after_the_fact(self._wanting(event), event, secrets, encrypted)

    def announce_on_commit(self, event: Event, stored: Event, session: Any) -> None:
        """For the session's uncommitted work. Queued listeners get `stored`, in that very transaction."""
        transaction = self._app.orm.transaction([], session, "adispatch")
        listeners = self._wanting(event, transaction)
        for listener in listeners:
            if listener.enqueue is not None:
                listener.enqueue(stored, session, False)
        plain = [listener for listener in listeners if listener.enqueue is None]
        if transaction is None:
            self._run_after_the_fact(plain, event)
        elif plain:
            transaction.hold(Hold(None, partial(self._run_after_the_fact, plain, event)))

    def _run_after_the_fact(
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
        with Loan(lambda: self._transaction_of(event, session, tentative=True)) as loan:
            return self._app.user_loop.submit(loan.during(_result_of(result))).result()


async def _result_of(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as error:  # it would stop the loop
        raise RuntimeError(f"The listener raised {error!r}.") from error


def _values_in(event: Event) -> Iterator[Any]:
    for value in fields_of(event).values():
        yield from value if isinstance(value, list | tuple | set) else (value,)
