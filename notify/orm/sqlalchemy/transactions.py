"""A send follows the transaction of a session or of a connection, which is chosen here."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session, async_session
from sqlalchemy.orm import Session, SessionTransactionOrigin, object_mapper, scoped_session
from sqlalchemy.orm.attributes import instance_state

from notify.errors import TransactionError
from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback, Transaction
from notify.orm.sqlalchemy import compat, connection_hooks
from notify.orm.sqlalchemy.connection_hooks import Effect
from notify.orm.sqlalchemy.open_transactions import all_open_here, note_use, open_here
from notify.orm.sqlalchemy.outer_transaction import Level, OuterTransaction, outer_of
from notify.orm.sqlalchemy.session_hooks import SessionState, state_of_session
from notify.store.database import Store


def is_another_tasks(session: Session) -> bool:
    """A session is another task's under gather() or create_task(). An AsyncSession cannot run two things at once."""
    return async_session(session) is not None and state_of_session(session) not in open_here(SessionState)


class JoinedSession(Transaction):
    def __init__(self, session: Session) -> None:
        if not session.in_transaction():
            session.begin()
        self.session = session
        self._state = state_of_session(session)
        self.waiting_keys = self._state.waiting_keys

    @property
    def is_busy(self) -> bool:
        return self._state.open and not self._state.is_committing and is_another_tasks(self.session)

    def connection_to(self, store: Store) -> Connection | None:
        if not self._state.open or is_another_tasks(self.session):
            return None
        bind = next((bind for bind in self._binds() if store.is_behind(bind)), None)
        if bind is None or self._writes_elsewhere(store):
            return None
        connection = self._connect(bind)
        return connection if connection_hooks.takes_rows(connection) else None

    def _binds(self) -> Iterator[Engine | Connection]:
        # Those that have written come first, since a session may read through another engine than it writes.
        effects = self._state.effects
        yield from (connection for connection in list(effects) if Effect.WRITES in effects[connection])
        with suppress(UnboundExecutionError):
            yield self.session.get_bind()
        yield from compat.binds_of(self.session).values()

    def _writes_elsewhere(self, store: Store) -> bool:
        """Databases commit one after another, so a worker could get the job before its models exist."""
        session = self.session
        binds: list[Engine | Connection] = [c for c, effect in self._state.effects.items() if Effect.WRITES in effect]
        if compat.binds_of(session):
            mappers = {object_mapper(model) for model in (*session.new, *session.dirty, *session.deleted)}
            binds += map(session.get_bind, mappers)
        return not all(map(store.is_behind, binds))

    def _connect(self, bind: Engine | Connection) -> Connection:
        connection = self.session.connection(bind_arguments={"bind": bind})
        self._state.follow(connection)
        return connection

    def hold(self, callback: CommitCallback) -> None:
        if self._state.open and self._state.outer is not None and not is_another_tasks(self.session):
            self._connect(self._state.outer)  # opens the savepoints that the session has put off
        self._state.hold(callback)


class ReadingTransaction(Transaction):
    """A reading transaction has only read. It may yet write and roll back, or may never be ended."""

    def __init__(self, session: Session) -> None:
        self._state = state_of_session(session)
        self._has_changes = compat.watch_changes(session)
        self.waiting_keys = self._state.waiting_keys
        self.tentative_until = time.monotonic() + callbacks.READ_ONLY_SECONDS

    def hold(self, callback: CommitCallback) -> None:
        callback.tentative, callback.has_changes = True, self._has_changes
        self._state.hold(callback)


class JoinedConnection(Transaction):
    def __init__(self, connection: Connection, level: Level | None = None) -> None:
        """`level` is the part of the transaction to follow; by default the innermost savepoint."""
        self.connection, self.is_named = connection, level is None
        self._outer = outer_of(connection)
        self._level = level or self._outer.levels[-1]
        self.waiting_keys = self._outer.waiting_keys

    def connection_to(self, store: Store) -> Connection | None:
        connection = self.connection
        fits = self._level is self._outer.levels[-1] and store.is_behind(connection)
        return connection if fits and connection_hooks.takes_rows(connection) else None

    def hold(self, callback: CommitCallback) -> None:
        if callback.outermost:
            self._level.pending.append(callback)
        else:
            callbacks.commit([callback])


@event.listens_for(Session, "before_commit")
@event.listens_for(Session, "after_flush_postexec")
def _offer_to_held_jobs(session: Session, *_: object) -> None:
    """Held jobs may join before the commit, and after its flush, which may be the transaction's first write."""
    state = state_of_session(session)
    if state.pending and state.is_committing and not session.in_nested_transaction():
        note_use(state)
        for callback in list(state.pending):
            if callback.before_commit is not None and not (callback.ended or callback.tentative):
                callback.before_commit(JoinedSession(session))


Join = JoinedSession | JoinedConnection


def find(own: list[Session], named: Any, async_name: str) -> Join | None:
    """`own` has the sessions of the send's models."""
    if named is False:
        return None
    if named is not None:
        return _named(named, async_name)
    candidates = _sessions_to_join(own, async_name) or _others_to_join(own, async_name)
    if len(candidates) > 1:
        raise TransactionError(
            f"{len(candidates)} sessions here have uncommitted work, so this send cannot tell which to follow. "
            "Pass session=<the one to join>, or session=False to join none."
        )
    return candidates[0] if candidates else None


def find_reading(own: list[Session]) -> ReadingTransaction | None:
    """The reading transaction is that of a model's session, or else the latest of this thread or task."""
    return _first_reading(own) or _first_reading(s.session for s in reversed(open_here(SessionState)))


def _first_reading(sessions: Iterable[Session | None]) -> ReadingTransaction | None:
    for session in sessions:
        if session is not None and session.in_transaction() and is_open(session):
            state = state_of_session(session)
            if state.is_used and not all(map(connection_hooks.autocommits, list(state.effects))):
                return ReadingTransaction(session)
    return None


def sessions_of(models: Sequence[Any]) -> list[Session]:
    one_of_each = {state.session_id: state for state in map(instance_state, models)}
    return [session for state in one_of_each.values() if (session := state.session) is not None]


def refuse_unawaited(session: Session, async_name: str) -> None:
    connection_hooks.refuse_unawaited(async_session(session) is not None, async_name)


def _lock_holder(store: Store) -> tuple[SessionState | OuterTransaction, Connection] | None:
    """The holder is the transaction of this thread or task that has the store's SQLite write lock."""
    for transaction in all_open_here():
        for connection, effect in transaction.effects.items():
            if effect is not Effect.NONE and connection_hooks.holds_write_lock(connection, effect, store):
                return transaction, connection
    return None


def callers_writer(store: Store) -> Connection | None:
    """The writer is the SQLite connection on which this thread or task holds the store's write lock."""
    return holder[1] if (holder := _lock_holder(store)) else None


def after_callers_write(store: Store, label: str | None, work: Callable[[], object]) -> bool:
    if holder := _lock_holder(store) if store.is_sqlite else None:
        holder[0].afterwards.append(CommitCallback(label, work))
    return holder is not None


def _named(named: Any, async_name: str) -> Join:
    if isinstance(named, scoped_session | async_scoped_session):
        named = named()
    if isinstance(named, AsyncSession):
        named = named.sync_session
    elif isinstance(named, AsyncConnection):
        named = named.sync_connection
    if isinstance(named, Connection):
        connection_hooks.refuse_unawaited(named.dialect.is_async, async_name)
        if not connection_hooks.is_usable(named):
            raise TransactionError("The connection in session= is closed; pass session=False.")
        if not named.in_transaction():
            named.begin()
        return JoinedConnection(named)
    if not isinstance(named, Session):
        raise TransactionError(
            f"session= takes a session or a connection, sync or async, or False; not {type(named).__name__}."
        )
    refuse_unawaited(named, async_name)
    if named.in_transaction() and not is_open(named):
        raise TransactionError("The transaction of session= has already ended or failed; pass session=False.")
    return JoinedSession(named)


def _sessions_to_join(sessions: Sequence[Session | None], async_name: str) -> list[Join]:
    found: list[Join] = []
    for session in sessions:
        if session is not None and _will_commit(session, async_name):
            refuse_unawaited(session, async_name)
            found.append(JoinedSession(session))
    return found


def _others_to_join(passed: list[Session], async_name: str) -> list[Join]:
    """These are the other sessions of this thread or task, or else the transactions around its sessions."""
    sessions, outers = [], []
    for each in dict.fromkeys(all_open_here()):
        if isinstance(each, OuterTransaction):
            outers.append(each)
        elif each.session not in passed:
            sessions.append(each.session)
    return _sessions_to_join(sessions, async_name) or [
        join for outer in outers if (join := _changes_in(outer, async_name))
    ]


def is_open(session: Session) -> bool:
    # One is inactive after a failure, but also while its own task is awaiting the commit.
    return state_of_session(session).open and (session.is_active or is_another_tasks(session))


def _will_commit(session: Session, async_name: str) -> bool:
    """A transaction counts if somebody is going to end it on purpose. Nobody commits one that has only read."""
    transaction = session.get_transaction()
    if transaction is None or not is_open(session):
        return False
    state = state_of_session(session)
    return bool(
        transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
        or any(not callback.ended for callback in state.joined)
        or any(
            effect is not Effect.NONE and connection_hooks.has_written(connection, effect, async_name)
            for connection, effect in list(state.effects.items())
        )
        or (
            not compat.is_clean(session)
            and (session.new or session.deleted or any(map(session.is_modified, session.dirty)))
        )
    )


def _changes_in(outer: OuterTransaction, async_name: str) -> JoinedConnection | None:
    """What a session has committed into a connection's transaction is still uncommitted.

    A savepoint that has only read is passed over, since closing its session will roll it back.
    """
    if (connection := outer.connection) is not None:
        for level in reversed(outer.levels):
            if connection_hooks.has_written(connection, level.effect, async_name):
                connection_hooks.refuse_unawaited(connection.dialect.is_async, async_name)
                return JoinedConnection(connection, level)
    return None
