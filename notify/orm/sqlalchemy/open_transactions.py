"""The open transactions of a thread or task are those that a send from there may join."""

import threading
import weakref
from asyncio import _get_running_loop, current_task
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from sqlalchemy.orm import Session

if TYPE_CHECKING:
    from notify.orm.sqlalchemy.outer_transaction import OuterTransaction
    from notify.orm.sqlalchemy.session_hooks import SessionState

Used: TypeAlias = "SessionState | OuterTransaction"
T = TypeVar("T")
# A context alone would leak to child tasks, and a thread alone to the next request that the thread serves.
_used: ContextVar[tuple[tuple[object, "weakref.ref[Used]"], ...]] = ContextVar("notify_sessions", default=())
_idle: ContextVar[tuple[object, "weakref.ref[Session]"] | None] = ContextVar("notify_idle_session", default=None)
_IDENTITY_MAP = "notify_identity_map"


def note_use(transaction: Used) -> None:
    entry = (_user(), weakref.ref(transaction))
    entries = _used.get()
    if entry not in entries:
        _used.set((*[old for old in entries if (other := old[1]()) and other.open], entry))


def all_open_here() -> list[Used]:
    users = (_user(), threading.current_thread())
    return [transaction for user, ref in _used.get() if user in users and (transaction := ref()) and transaction.open]


def open_here(kind: type[T]) -> list[T]:
    return [transaction for transaction in dict.fromkeys(all_open_here()) if isinstance(transaction, kind)]


def note_begin(session: Session) -> None:
    vars(session)[_IDENTITY_MAP] = weakref.ref(session.identity_map)


def is_closed(session: Session) -> bool:
    """A session counts as closed until its next transaction begins. Closing replaces the identity map."""
    known = vars(session).get(_IDENTITY_MAP)
    return known is not None and known() is not session.identity_map


def note_idle(session: Session) -> None:
    """An idle session's transaction has ended. This thread or task still works with it until it is closed."""
    _idle.set((_user(), weakref.ref(session)))


def idle_here() -> Session | None:
    entry = _idle.get()
    session = entry[1]() if entry and entry[0] in (_user(), threading.current_thread()) else None
    return None if session is None or is_closed(session) else session


def forget_inherited() -> None:
    """A forked child must not join its parent's transactions."""
    _used.set(())
    _idle.set(None)


def _user() -> object:
    return (_get_running_loop() and current_task()) or threading.current_thread()
