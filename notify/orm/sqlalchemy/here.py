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
_idle: ContextVar[tuple[object, "weakref.ref[Session]"] | None] = ContextVar("notify_idle_session", default=None)
_IDENTITY_MAP = "notify_identity_map"


def note_use(transaction: Used) -> None:
    entry = (_user(), weakref.ref(transaction))
    entries = _used.get()
    if entry not in entries:
        _used.set((*(old for old in entries if (other := old[1]()) and other.open), entry))


def open_here(kind: type[T]) -> list[T]:
    users = (_user(), threading.current_thread())
    found = dict.fromkeys(ref() for user, ref in _used.get() if user in users)
    return [transaction for transaction in found if isinstance(transaction, kind) and transaction.open]


def note_begin(session: Session) -> None:
    vars(session)[_IDENTITY_MAP] = weakref.ref(session.identity_map)


def is_closed(session: Session) -> bool:
    """Whether it has been closed since its last transaction began. Closing replaces the identity map."""
    known = vars(session).get(_IDENTITY_MAP)
    return known is not None and known() is not session.identity_map


def note_idle(session: Session) -> None:
    """Its transaction has ended. Until it is closed it is still the session that this thread or task works with."""
    _idle.set((_user(), weakref.ref(session)))


def idle_here() -> Session | None:
    entry = _idle.get()
    session = entry[1]() if entry and entry[0] in (_user(), threading.current_thread()) else None
    return None if session is None or is_closed(session) else session


def forget_all() -> None:
    _used.set(())
    _idle.set(None)


def _user() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()
