"""`Event.fake()` records events in place of running their listeners."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from notify.context import current_app
from notify.errors import UsageError
from notify.events import bus
from notify.events.bus import Event, Events
from notify.events.models import ModelEvent
from notify.orm.callbacks import Transaction
from notify.payload.codec import Encoder
from notify.testing.fakes import Fake, how_often

E = TypeVar("E", bound=Event)


class _Dispatch:
    def __init__(self, event: Event) -> None:
        self.event = event

    def __str__(self) -> str:
        model = f"[{type(self.event.model).__name__}]" if isinstance(self.event, ModelEvent) else ""
        return type(self.event).__name__ + model


class EventFake(Fake[_Dispatch], bus.ListenerLookup):
    """No listener of a faked event runs or is queued. A model's event counts once its transaction commits."""

    def __init__(self, only: Sequence[type[Event]] = ()) -> None:
        self._only = tuple(map(_event_class, only))
        super().__init__(Events, lambda app: app.events)

    def _install(self, fake: "EventFake | None") -> None:
        """The bus itself stays, since a test that fakes only events still needs the database."""
        Events.lookup = fake or bus.ListenerLookup()

    def covers(self, cls: type) -> bool:
        return not self._only or issubclass(cls, self._only)

    def hears(self, cls: type[Event]) -> bool:
        return self.covers(cls) or super().hears(cls)

    def wanting(self, event: Event, transaction: Transaction | None) -> list[bus.Listener]:
        if not self.covers(type(event)):
            return super().wanting(event, transaction)
        if any(listener.enqueue and listener.wants(event) for listener in bus.listeners_of(type(event))):
            Encoder(current_app().orm, "adispatch").json(event)  # what could not be queued fails the test
        self._keep(_Dispatch(event), [], transaction, "")
        return []

    def dispatched(self, cls: type[E], *, where: Callable[[E], object] | None = None) -> list[E]:
        """Return the events of a class, oldest first, with those of subclasses."""
        if cls is not Event and not self.covers(_event_class(cls)):
            raise UsageError(
                f"This fake does not cover {cls.__name__}, whose listeners run. Name it in Event.fake(...)."
            )
        return _matching(self._committed, cls, where)

    def assert_dispatched(
        self, cls: type[E], *, times: int | None = None, where: Callable[[E], object] | None = None
    ) -> None:
        __tracebackhide__ = True
        found, undecided = self.dispatched(cls, where=where), _matching(self._uncommitted.values(), cls, where)
        what = f"{'an event' if cls is Event else cls.__name__} to be dispatched {how_often(times)}"
        self._expect(len(found), len(undecided), times, what + (" matching `where`" if where else ""))

    def assert_not_dispatched(self, cls: type[E], *, where: Callable[[E], object] | None = None) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(cls, times=0, where=where)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(Event, times=0)

    def assert_listening(self, cls: type[Event], listener: object) -> None:
        """`listener` is a function, a method, or a subscriber or its class."""
        __tracebackhide__ = True
        current_app().events.discover()
        listeners = bus.listeners_of(_event_class(cls))
        for known in listeners:
            owner = getattr(known.function, "__self__", None)
            names = (getattr(known.function, "__func__", None), owner, type(owner)) if owner is not None else ()
            if listener == known.function or any(listener is name for name in names):
                return
        found = ", ".join(known.name for known in listeners) or "none"
        name = getattr(listener, "__qualname__", type(listener).__name__)
        raise AssertionError(f"Expected {name} to listen for {cls.__name__}. Its listeners: {found}.")

    def _sections(self) -> dict[str, Any]:
        return {"Dispatched": self._committed}


def _event_class(given: Any) -> type[Event]:
    if not (isinstance(given, type) and issubclass(given, Event)):
        raise UsageError(f"Pass an Event class, not a {type(given).__name__}; to look at its fields, use where=.")
    return given


def _matching(dispatches: Iterable[_Dispatch], cls: type[E], where: Callable[[E], object] | None) -> list[E]:
    events = [dispatch.event for dispatch in list(dispatches)]
    return [event for event in events if isinstance(event, cls) and (where is None or where(event))]
