"""Hooks on the user's connections tell from each statement what a transaction has done."""

import re
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Flag, auto
from functools import lru_cache
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, ExceptionContext, event, text
from sqlalchemy.exc import DBAPIError

from notify._util.aio import can_await
from notify.errors import TransactionError
from notify.orm.sqlalchemy import compat
from notify.orm.sqlalchemy.homes import TRACKER, OriginTracker
from notify.store.database import OWN_STATEMENTS, Store
from notify.store.dialects import in_sqlite_transaction, is_mysql


class Effect(Flag):
    NONE = 0
    WRITES = auto()
    CALLS_FUNCTION = auto()
    """Only the database can say whether it wrote."""
    LOCKS_ROWS = auto()
    DELETES = auto()
    """This flag comes with WRITES, for a write that may remove rows."""
    CONFIGURES = auto()
    """The statement changes a setting of the connection, on which row-level security may rest."""
    UNSEEN = auto()
    """Statements ran before the hooks were in place."""


_MAY_DELETE = Effect.WRITES | Effect.DELETES
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`|--[^\n]*|/\*.*?\*/", re.DOTALL)
_LOCKING = re.compile(r"\bFOR\s+(?:NO\s+KEY\s+|KEY\s+)?(?:UPDATE|SHARE)\b", re.IGNORECASE)
_CHANGE = r"(?:INSERT|UPDATE|DELETE|MERGE|REPLACE(?!\s*\())\b"
_WRITE = re.compile(
    rf"(?:^|;)[\s(]*(?:{_CHANGE}|(?:CREATE|ALTER|DROP|TRUNCATE|CALL|DO|COPY|LOAD|REFRESH)\b|WITH\b.*\b{_CHANGE})",
    re.IGNORECASE | re.DOTALL,
)
_SETTING = re.compile(r"\s*(?:SET\b(?!\s+TRANSACTION)|SELECT\s+(?:pg_catalog\.)?set_config\b)", re.IGNORECASE)
_CALL = re.compile(r"\b(?!count\()\w+\(", re.IGNORECASE)
_LONGEST_CACHED = 10_000


def effect_of(statement: str) -> Effect:
    if statement.startswith(("INSERT INTO", "UPDATE")):
        return Effect.WRITES
    if statement.startswith("DELETE"):
        return _MAY_DELETE
    return _parse(statement) if len(statement) <= _LONGEST_CACHED else _parse.__wrapped__(statement)


@lru_cache(maxsize=512)
def _parse(statement: str) -> Effect:
    text, locks = _LOCKING.subn(" ", _QUOTED.sub(" ", statement))
    if _WRITE.search(text):
        return _MAY_DELETE
    if _SETTING.match(text):
        return Effect.CONFIGURES
    return (Effect.LOCKS_ROWS if locks else Effect.NONE) | (
        Effect.CALLS_FUNCTION if _CALL.search(text) else Effect.NONE
    )


class Observer(Protocol):
    def saw(self, connection: Connection, effect: Effect, context: Any) -> None: ...

    def lost(self, connection: Connection) -> None:
        """The connection has broken, or its task was cancelled, in the middle of a call."""

    def note_changes(self) -> None:
        """The connection is about to roll back, which is the last chance to look for unflushed changes."""


class ConnectionState(OriginTracker):
    observers: Sequence["weakref.ref[Observer]"] = ()
    """They are held weakly, since a session may be bound to a connection that outlives it."""
    begun_by_savepoint = False
    """Releasing that savepoint will commit, whatever the session does later."""
    streams = False
    """MySQL drops the rest of a streamed result when it is given another statement."""


def observe(connection: Connection, observer: Observer) -> ConnectionState:
    state: ConnectionState | None = vars(connection).get(TRACKER)
    if state is None:
        state = vars(connection)[TRACKER] = ConnectionState(connection)
        state.begun_by_savepoint = state.dialect == "sqlite" and connection.in_nested_transaction()
    others = state.observers and [ref for ref in state.observers if ref() not in (None, observer)]
    state.observers = (*others, weakref.ref(observer))
    return state


def observers_of(connection: Connection) -> list[Observer]:
    state = vars(connection).get(TRACKER)
    return [observer for ref in state.observers if (observer := ref())] if state else []


def report_rollback(connection: Connection) -> None:
    if _before_rollback not in connection.dispatch.rollback:
        event.listen(connection, "rollback", _before_rollback)


def _before_rollback(connection: Connection) -> None:
    for observer in observers_of(connection):
        observer.note_changes()


before_sqlite_insert: list[Callable[[Connection, str, Any], None]] = []
"""These hooks are called before a statement that may insert, once the observers have heard of it."""


def _before_statement(_cursor: object, statement: str, parameters: object, context: Any) -> None:
    if context is None:
        return
    connection = context.root_connection
    statement = getattr(context, "statement", statement)  # without what the user's listeners have added
    if (state := vars(connection).get(TRACKER)) is not None:
        _observe_statement(connection, state, statement, parameters, context)
    if (context.isinsert or context.is_text) and connection.dialect.name == "sqlite":
        for hook in before_sqlite_insert:
            hook(connection, statement, context)


def _observe_statement(
    connection: Connection, state: ConnectionState, statement: str, parameters: object, context: Any
) -> None:
    effect, options = effect_of(statement), context.execution_options
    if not options.get(OWN_STATEMENTS):
        state.before(connection, statement, parameters, options)
    if state.dialect != "sqlite":
        state.streams = bool(options.get("stream_results")) and is_mysql(connection)
    elif state.begun_by_savepoint != statement.startswith("SAVEPOINT") and not in_sqlite_transaction(connection):
        state.begun_by_savepoint = not state.begun_by_savepoint
    for ref in state.observers:
        if (observer := ref()) is not None:
            observer.saw(connection, effect, context)


def _before_bare_statement(cursor: object, statement: str, context: Any) -> None:
    _before_statement(cursor, statement, (), context)


# The dialect's events, since one listener on a connection or an engine makes it fire all of its own.
compat.listen_first("do_execute", _before_statement)
compat.listen_first("do_executemany", _before_statement)
compat.listen_first("do_execute_no_params", _before_bare_statement)


@event.listens_for(Engine, "handle_error")
def _on_error(context: ExceptionContext) -> None:
    is_commit = context.statement is None and context.is_disconnect
    if is_commit and context.connection is not None:
        for observer in observers_of(context.connection):
            observer.lost(context.connection)


def takes_rows(connection: Connection) -> bool:
    """A connection takes rows if one written now would be stored unharmed, and commit with the transaction."""
    state = vars(connection)[TRACKER]
    return not (
        state.begun_by_savepoint
        or state.streams
        or autocommits(connection)
        or (is_mysql(connection) and connection.engine.url.query.get("charset", "utf8mb4") != "utf8mb4")
    )


def has_written(connection: Connection, effect: Effect, async_name: str) -> bool:
    """The result says whether statements with this `effect` have left uncommitted changes."""
    if Effect.WRITES in effect:
        return not autocommits(connection)
    if not is_usable(connection):
        return False
    if connection.dialect.name == "sqlite":
        return Effect.UNSEEN in effect and in_sqlite_transaction(connection)
    # Taking a row lock makes PostgreSQL answer as if the transaction had written.
    only_calls = effect & ~Effect.CONFIGURES is Effect.CALLS_FUNCTION
    if connection.dialect.name != "postgresql" or not (Effect.UNSEEN in effect or only_calls):
        return False
    refuse_unawaited(connection.dialect.is_async, async_name)
    try:
        return connection.scalar(text("SELECT txid_current_if_assigned()")) is not None
    except DBAPIError:
        return False  # an aborted transaction cannot commit


def holds_write_lock(connection: Connection, effect: Effect, store: Store) -> bool:
    return (
        (Effect.WRITES in effect or Effect.UNSEEN in effect)
        and store.is_behind(connection)
        and is_usable(connection)
        and in_sqlite_transaction(connection)
    )


def is_aborted(connection: Connection) -> bool:
    """PostgreSQL answers COMMIT with a rollback and no error after a failed statement."""
    if connection.dialect.name == "postgresql" and is_usable(connection):
        try:
            connection.scalar(text("SELECT 1"))
        except DBAPIError:
            return True
    return False


def autocommits(connection: Connection) -> bool:
    if not is_usable(connection):
        return False
    driver: Any = connection.connection.dbapi_connection
    if connection.dialect.name == "sqlite":
        unmanaged = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        return unmanaged and not in_sqlite_transaction(connection)
    with suppress(NotImplementedError):
        return connection.dialect.detect_autocommit_setting(driver)
    return False


def is_usable(connection: Connection) -> bool:
    return not (connection.closed or connection.invalidated)


def refuse_unawaited(is_async: bool, async_name: str) -> None:
    if is_async and not can_await():
        raise TransactionError(
            f"An AsyncSession is involved, which sync code cannot use. Write `await {async_name}(...)`."
        )
