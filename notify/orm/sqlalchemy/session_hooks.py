"""Hooks on the user's sessions track each transaction: who uses it, whether it has written, and how it ends."""

import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import async_session
from sqlalchemy.orm import InstanceState, Mapper, Session, SessionTransaction

from notify._util.aio import can_await
from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback, inside_send
from notify.orm.sqlalchemy import compat, connection_hooks, homes
from notify.orm.sqlalchemy.connection_hooks import ConnectionState, Effect, effect_of
from notify.orm.sqlalchemy.homes import Origin
from notify.orm.sqlalchemy.open_transactions import note_begin, note_idle, note_use
from notify.orm.sqlalchemy.outer_transaction import outer_of

_STATE = "notify_state"
_ORIGIN = "notify_origin"
_HAS_SAVED = "notify_has_saved"


class _Savepoint(NamedTuple):
    first_callback: int
    effects: dict[Connection, Effect]


class SessionState:
    """A session state tracks one outermost transaction of one session."""

    def __init__(self, session: Session, unseen: Collection[Connection] = ()) -> None:
        """The `unseen` connections were used before these hooks were in place."""
        self._session = weakref.ref(session)
        self.open = True
        self.committed = False
        self.effects: dict[Connection, Effect] = {}
        self.pending: list[CommitCallback] = []
        self.joined: list[CommitCallback] = []
        """These callbacks never were tentative. Each send looks for one, and must not search all the others."""
        self.afterwards: list[CommitCallback] = []
        """These callbacks run however the transaction ends."""
        self.waiting_keys: dict[str, str] = {}
        self.is_used = False
        """It is used once the user's code has run a statement, other than to reload what it has just committed."""
        self._follows_save = vars(session).get(_HAS_SAVED)
        self.last_used: Connection | None = None
        self.changes = 0
        """So many of its statements may have changed something."""
        self.is_committing = False
        self._may_be_tentative = False
        self._unmarked: list[CommitCallback] = []
        self.outer: Connection | None = None
        """The outer connection's transaction was open before the session's, and will outlast it."""
        self._savepoints: dict[int, _Savepoint] = {}
        self._reports_loss = False
        self.binds = (session.bind, *compat.binds_of(session).values())
        for connection in unseen:
            self.follow(connection, Effect.UNSEEN)
        for bind in self.binds:
            if isinstance(bind, Connection) and bind.in_transaction() and bind not in unseen:
                self.outer = bind
                outer_of(bind)

    @property
    def session(self) -> Session | None:
        return self._session()

    @cached_property
    def inserted(self) -> "weakref.WeakSet[InstanceState[Any]]":
        return weakref.WeakSet()

    def follow(self, connection: Connection, effect: Effect = Effect.NONE) -> ConnectionState:
        self.effects.setdefault(connection, effect)
        self.is_used |= effect is Effect.UNSEEN
        return connection_hooks.observe(connection, self)

    def saw(self, connection: Connection, effect: Effect, context: Any) -> None:
        if self.open:
            note_use(self)
            if self._may_be_tentative and Effect.WRITES in effect and not connection_hooks.autocommits(connection):
                self._note_write(connection)
            if not (self.is_used or inside_send.get() or effect is Effect.CONFIGURES):
                # A send after a commit is about what was committed, although reading its models opens a transaction.
                self.is_used = not (self._follows_save and compat.loads_attributes(context))
            self.last_used = connection
            self.changes += effect is not Effect.NONE
            if effect is not (known := self.effects[connection]):
                self.effects[connection] = effect if known is Effect.NONE else known | effect

    def _note_write(self, connection: Connection) -> None:
        session = self.session
        will_offer = session and self.outer is None and (not self.is_committing or compat.is_flushing(session))
        callbacks.before_write(self.pending, connection if will_offer else None)
        self._may_be_tentative = False

    def note_changes(self) -> None:
        """The session may have unflushed changes. Where the event loop would be blocked, a thread finds them later."""
        if self._unmarked and (session := self.session) and (can_await() or async_session(session) is None):
            callbacks.note_changes(self._unmarked)
            self._unmarked = [
                callback
                for callback in self._unmarked
                if callback.on_change and callback.tentative and not callback.ended
            ]

    def _after_statement(self, connection: Connection, _cursor: object, statement: str, *_: object) -> None:
        """Only PostgreSQL can say whether a function has written, and only before the transaction ends."""
        if self.open and self._may_be_tentative and effect_of(statement) is Effect.CALLS_FUNCTION:
            self._may_be_tentative = False  # the question calls a function too
            has_written = connection_hooks.has_written(connection, self.effects[connection], "")
            self._may_be_tentative = True
            if has_written:
                self.effects[connection] |= Effect.WRITES
                self._note_write(connection)

    def lost(self, connection: Connection) -> None:
        if self.open and self.is_committing:
            callbacks.doubt(self.pending)

    def hold(self, callback: CommitCallback) -> None:
        if not self.open:  # another task has ended it since the send began
            (callbacks.commit if self.committed else callbacks.discard)([callback])
            return
        if not self._reports_loss:
            self._reports_loss = True
            weakref.finalize(self, _abandon_collected, self.pending)
        self.pending.append(callback)
        if callback.has_changes is None:
            self.joined.append(callback)
        if callback.on_change is not None:
            self._unmarked.append(callback)
        if callback.tentative and not self._may_be_tentative:
            self._may_be_tentative = True
            if (session := self.session) is not None:
                compat.after_delete(session, _after_change)
            for connection in self.effects:
                connection_hooks.report_rollback(connection)
                if connection.dialect.name == "postgresql":
                    event.listen(connection, "after_cursor_execute", self._after_statement)
        if self.outer is not None:
            _pass_on(callback, self.outer)

    def enter_savepoint(self, savepoint: SessionTransaction) -> None:
        self._savepoints[id(savepoint)] = _Savepoint(len(self.pending), dict(self.effects))

    def release_savepoint(self, savepoint: SessionTransaction) -> None:
        self._savepoints.pop(id(savepoint), None)

    def end_savepoint(self, savepoint: SessionTransaction) -> None:
        """Closing a savepoint undoes it, with no rollback event. Its sends stay listed, to be reported."""
        if start := self._savepoints.pop(id(savepoint), None):
            callbacks.discard(self.pending[start.first_callback :])

    def roll_back(self, savepoint: SessionTransaction | None) -> None:
        start = self._savepoints.pop(id(savepoint), None)
        first = start.first_callback if start else 0
        callbacks.discard(self.pending[first:])
        del self.pending[first:]
        self.open = savepoint is not None
        for connection in self.effects:
            # SQLite keeps its write lock, so there a send still has no way but to join.
            if start and connection.dialect.name != "sqlite":
                self.effects[connection] = start.effects.get(connection, Effect.NONE)
        if start and not any(Effect.WRITES in effect for effect in self.effects.values()):
            for callback in self.pending:
                if callback.has_changes is not None:  # all that it had written is undone
                    callback.tentative = self._may_be_tentative = True

    def end(self) -> None:
        self.open = False
        if not (self.pending or self.afterwards):
            return
        kept = [callback for callback in self.pending if not callback.discarded] if self.committed else []
        if self.committed:
            self.pending[:] = [callback for callback in self.pending if callback.discarded]
        callbacks.abandon(self.pending)
        # A get_bind() of the user's own can hand out a connection that `outer` knows nothing of.
        if outer := next((c for c in self.effects if not c.closed and c.in_transaction()), None):
            for callback in kept:
                _pass_on(callback, outer)
            if self.afterwards:
                outer_of(outer).afterwards += self.afterwards
                self.afterwards = []
        callbacks.commit(
            callback for callback in (*self.afterwards, *kept) if callback.tentative or not callback.passed_on
        )


def _abandon_collected(waiting: list[CommitCallback]) -> None:
    # A collection may interrupt code that holds the store's lock. At exit it is the main thread that calls.
    callbacks.abandon(waiting, may_block=not threading.main_thread().is_alive())


def _pass_on(callback: CommitCallback, connection: Connection) -> None:
    if callback.outermost and not callback.passed_on:
        callback.passed_on = True
        outer_of(connection).levels[-1].pending.append(callback)


def state_of_session(session: Session) -> SessionState:
    state: SessionState | None = vars(session).get(_STATE)
    if state is None:
        transaction = session.get_transaction()
        # There are some only if this library was imported in the middle of the transaction.
        unseen = compat.connections_of(transaction) if transaction else ()
        state = vars(session)[_STATE] = SessionState(session, unseen)
        note_use(state)
    return state


def effects_of(session: Session) -> list[Effect]:
    """The effects are what the session's transaction has done so far. Any thread may ask."""
    state = vars(session).get(_STATE)
    return list(state.effects.values()) if state else []


@event.listens_for(Session, "after_transaction_create")
def _after_create(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        note_begin(session)
        note_use(vars(session).setdefault(_STATE, SessionState(session)))
    else:
        note_use(state := state_of_session(session))
        if transaction.nested:
            state.enter_savepoint(transaction)


# Ahead of users' own listeners, which may set the search path.
@event.listens_for(Session, "after_begin", insert=True)
def _after_begin(session: Session, _transaction: SessionTransaction, connection: Connection) -> None:
    state = state_of_session(session)
    state.follow(connection).begin(connection, was_in_use=connection in state.binds)


@event.listens_for(Session, "loaded_as_persistent", raw=True)
def _after_load(session: Session, state: InstanceState[Any]) -> None:
    session_state = vars(session).get(_STATE)
    if session_state is None or (connection := session_state.last_used) is None:
        return
    if (
        len(session_state.effects) > 1 and type(session).get_bind is Session.get_bind
    ):  # the user's own may not take a class
        with suppress(UnboundExecutionError):
            engine = session.get_bind(state.mapper).engine
            connection = next((each for each in session_state.effects if each.engine is engine), connection)
    if state.identity_token is None:  # as in `note_origin`, without two more calls for each row
        setattr(state, _ORIGIN, vars(connection)[homes.TRACKER].origin)


@event.listens_for(Mapper, "after_insert", raw=True)
def note_origin(_mapper: object, connection: Connection, state: InstanceState[Any]) -> None:
    if state.identity_token is None:  # else a ShardedSession has picked its database, as it will in a worker
        setattr(state, _ORIGIN, homes.origin_of(connection))


def origin_of(state: InstanceState[Any]) -> Origin | None:
    """The origin outlasts the session. It is None for a model that came from a cache, or was built by hand."""
    return getattr(state, _ORIGIN, None)


@event.listens_for(Session, "transient_to_pending", raw=True)
def _after_change(session: Session, _model: object = None) -> None:
    note_use(state := state_of_session(session))
    state.note_changes()


@event.listens_for(Session, "pending_to_persistent", raw=True)
def _after_insert(session: Session, state: InstanceState[Any]) -> None:
    state_of_session(session).inserted.add(state)


@event.listens_for(Session, "before_commit")
def _before_commit(session: Session) -> None:
    state = state_of_session(session)
    if session.in_nested_transaction():
        return
    state.is_committing = True
    waiting = state.pending and any(c.on_commit and not (c.ended or c.tentative) for c in state.pending)
    if waiting and any(map(connection_hooks.is_aborted, list(state.effects))):
        callbacks.discard(state.pending)
        state.pending.clear()


# Ahead of users' own listeners, whose sends come too late to join.
@event.listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    state = state_of_session(session)
    if savepoint := session.get_nested_transaction():
        state.release_savepoint(savepoint)
    else:
        state.open, state.committed = False, True


@event.listens_for(Session, "after_rollback", insert=True)
def _after_rollback(session: Session) -> None:
    state_of_session(session).roll_back(session.get_nested_transaction())


@event.listens_for(Session, "after_transaction_end", insert=True)
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.nested:
        state_of_session(session).end_savepoint(transaction)
    elif transaction.parent is None and (state := vars(session).pop(_STATE, None)):
        if not state.open:  # by a commit or rollback, and not by closing
            note_idle(session)
            vars(session)[_HAS_SAVED] = state.committed and any(Effect.WRITES in e for e in state.effects.values())
        state.end()
