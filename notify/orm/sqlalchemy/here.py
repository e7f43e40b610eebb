"""Remembers which transactions the current thread or task has used."""

import asyncio
import threading
import weakref
from contextvars import ContextVar
from typing import Protocol, TypeVar

from sqlalchemy.orm import Session


class Used(Protocol):
    @property
    def open(self) -> bool: ...


T = TypeVar("T", bound=Used)
# A context alone would leak to child tasks, and a thread alone to the next request that the thread serves.
_used: ContextVar[tuple[tuple[object, "weakref.ref[Used]"], ...]] = ContextVar("notify_sessions", default=())
_idle: ContextVar[tuple[object, "weakref.ref[Session]", "weakref.ref[object]"] | None] = ContextVar(
    "notify_idle_session", default=None
)


def note_use(transaction: Used) -> None:
    entry = (_user(), weakref.ref(transaction))
    entries = _used.get()
    if entry not in entries:
        _used.set((*(old for old in entries if (other := old[1]()) and other.open), entry))


def open_here(kind: type[T]) -> list[T]:
    users = (_user(), threading.current_thread())
    found = dict.fromkeys(ref() for user, ref in _used.get() if user in users)
    return [transaction for transaction in found if isinstance(transaction, kind) and transaction.open]


def note_idle(session: Session) -> None:
    """Its transaction has ended. Until it is closed it is still the session that this thread or task works with."""
    _idle.set((_user(), weakref.ref(session), weakref.ref(session.identity_map)))


def idle_here() -> Session | None:
    if (entry := _idle.get()) is None or entry[0] not in (_user(), threading.current_thread()):
        return None
    session = entry[1]()
    return session if session is not None and session.identity_map is entry[2]() else None  # closing replaces it


def forget_all() -> None:
    _used.set(())
    _idle.set(None)


def _user() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()
