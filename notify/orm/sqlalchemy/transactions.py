"""Decides which transaction a send joins."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session, async_session
from sqlalchemy.orm import Session, SessionTransactionOrigin, object_session, scoped_session
from sqlalchemy.orm.attributes import instance_state

from notify.errors import TransactionError
from notify.orm.holds import Hold
from notify.orm.sqlalchemy import connections
from notify.orm.sqlalchemy.here import open_here
from notify.orm.sqlalchemy.joins import ConnectionJoin, ReadingJoin, SessionJoin, is_another_tasks
from notify.orm.sqlalchemy.outer import OuterTransaction
from notify.orm.sqlalchemy.tracking import Watch, watch_of
from notify.store.database import Store

Join = SessionJoin | ConnectionJoin


def find(models: Sequence[Any], named: Any, twin: str) -> Join | None:
    if named is False:
        return None
    if named is not None:
        return _named(named, twin)
    candidates: Sequence[Join] = (
        _sessions_to_join(sessions_of(models), twin)
        or _sessions_to_join([watch.session for watch in open_here(Watch)], twin)
        or [join for outer in open_here(OuterTransaction) if (join := _changes_in(outer, twin))]
    )
    if len(candidates) > 1:
        raise TransactionError(
            f"{len(candidates)} sessions here have uncommitted work, so this send cannot tell which to follow. "
            "Pass session=<the one to join>, or session=False to join none."
        )
    return candidates[0] if candidates else None


def find_reading(models: Sequence[Any]) -> ReadingJoin | None:
    """The transaction that has only read: that of a model's session, or else the latest of this thread or task."""
    for session in (*sessions_of(models), *(watch.session for watch in reversed(open_here(Watch)))):
        if session is not None and session.in_transaction() and is_open(session):
            watch = watch_of(session)
            if watch.is_used and not all(map(connections.autocommits, list(watch.effects))):
                return ReadingJoin(session)
    return None


def sessions_of(models: Sequence[Any]) -> list[Session]:
    one_of_each = {instance_state(model).session_id: model for model in models}
    return [session for session in map(object_session, one_of_each.values()) if session is not None]


def refuse_unawaited(session: Session, twin: str) -> None:
    connections.refuse_unawaited(async_session(session) is not None, twin)


def callers_writer(store: Store) -> Connection | None:
    """The SQLite connection on which this thread or task holds the store's write lock."""
    used = [pair for watch in open_here(Watch) for pair in watch.effects.items()]
    used += [(c, level.effect) for o in open_here(OuterTransaction) if (c := o.connection) for level in o.levels]
    return next((c for c, effect in used if connections.holds_write_lock(c, effect, store)), None)


def after_callers_write(store: Store, label: str | None, work: Callable[[], object]) -> bool:
    for watch in open_here(Watch) if store.is_sqlite else ():
        if any(connections.holds_write_lock(c, effect, store) for c, effect in watch.effects.items()):
            watch.afterwards.append(Hold(label, work))
            return True
    return False


def _named(named: Any, twin: str) -> Join:
    if isinstance(named, scoped_session | async_scoped_session):
        named = named()
    if isinstance(named, AsyncSession):
        named = named.sync_session
    elif isinstance(named, AsyncConnection):
        named = named.sync_connection
    if isinstance(named, Connection):
        connections.refuse_unawaited(named.dialect.is_async, twin)
        if not connections.is_usable(named):
            raise TransactionError("The connection in session= is closed; pass session=False.")
        if not named.in_transaction():
            named.begin()
        return ConnectionJoin(named)
    if not isinstance(named, Session):
        raise TransactionError(
            f"session= takes a session or a connection, sync or async, or False; not {type(named).__name__}."
        )
    refuse_unawaited(named, twin)
    if named.in_transaction() and not is_open(named):
        raise TransactionError("The transaction of session= has already ended or failed; pass session=False.")
    return SessionJoin(named)


def _sessions_to_join(sessions: Sequence[Session | None], twin: str) -> list[Join]:
    found = [session for session in sessions if session is not None and _will_commit(session, twin)]
    for session in found:
        refuse_unawaited(session, twin)
    return [SessionJoin(session) for session in found]


def is_open(session: Session) -> bool:
    # One is inactive after a failure, but also while its own task is awaiting the commit.
    return watch_of(session).open and (session.is_active or is_another_tasks(session))


def _will_commit(session: Session, twin: str) -> bool:
    """Whether somebody is going to end this transaction on purpose. Nobody commits one that has only read."""
    transaction = session.get_transaction()
    if transaction is None or not is_open(session):
        return False
    watch = watch_of(session)
    return bool(
        transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
        or any(not hold.ended and hold.has_changes is None for hold in watch.holds)
        or any(connections.has_written(c, effect, twin) for c, effect in list(watch.effects.items()))
        or session.new
        or session.deleted
        or any(session.is_modified(model) for model in session.dirty)
    )


def _changes_in(outer: OuterTransaction, twin: str) -> ConnectionJoin | None:
    """What a session has committed into a connection's transaction is still uncommitted.

    A savepoint that has only read is passed over, since closing its session will roll it back.
    """
    if (connection := outer.connection) is not None:
        for level in reversed(outer.levels):
            if connections.has_written(connection, level.effect, twin):
                connections.refuse_unawaited(connection.dialect.is_async, twin)
                return ConnectionJoin(connection, level)
    return None
