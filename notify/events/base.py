"""`Event`, the class that users derive their events from."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from notify.bridge import as_async
from notify.context import current_app
from notify.storable import Storable

if TYPE_CHECKING:
    from notify.testing.event_fake import EventFake


class Event(Storable):
    """Something that has happened. For a queued listener its fields are stored, as a job's are."""

    __slots__ = ()

    def dispatch(self, *, session: Any = None) -> bool:
        """Run or queue its listeners. False if one of them stopped it."""
        return current_app().events.dispatch(self, session) is None

    async def adispatch(self, *, session: Any = None) -> bool:
        return await as_async(self.dispatch, session=session)

    @staticmethod
    def fake(*only: type["Event"]) -> "EventFake":
        """Record events in place of running their listeners: all, or those of the given classes."""
        fake: EventFake = import_module("notify.testing.event_fake").EventFake(only)
        return fake
