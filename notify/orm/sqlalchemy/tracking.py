"""Watches every session's transaction: who uses it, whether it has written, and how it ends."""

import weakref
from typing import Any, NamedTuple

from sqlalchemy import Connection, event
from sqlalchemy.orm import InstanceState, Session, SessionTransaction
from sqlalchemy.orm.attributes import instance_state

from notify.orm import holds
from notify.orm.holds import Hold
from notify.orm.sqlalchemy import compat, connections, here
from notify.orm.sqlalchemy.outer import outer_of
from notify.orm.sqlalchemy.statements import Effect

_INFO_KEY = "notify.watch"


class _Savepoint(NamedTuple):
    first_hold: int
    effects: dict[Connection, Effect]


class Watch:
    """One outermost transaction of one session."""

    def __init__(self, session: Session) -> None:
        self._session = weakref.ref(session)
        self.open = True
        self.committed = False
        self.effects: dict[Connection, Effect] = {}
        self.inserted: weakref.WeakSet[InstanceState[Any]] = weakref.WeakSet()
        self.holds: list[Hold] = []
        self.afterwards: list[Hold] = []
        """Run however it ends."""
        self.waiting_keys: set[str] = set()
        self.outer: Connection | None = None
        """A connection whose transaction was open before the session's, and will outlast it."""
        self._savepoints: dict[int, _Savepoint] = {}
        self._reports_loss = False
        transaction = session.get_transaction()
        # There are some only if this library was imported in the middle of the transaction.
        for connection in compat.connections_of(transaction) if transaction else ():
            self.follow(connection, Effect.UNSEEN)
        for bind in (session.bind, *compat.binds_of(session).values()):
            if isinstance(bind, Connection) and bind.in_transaction() and bind not in self.effects:
                self.outer = bind
                outer_of(bind)

    @property
    def session(self) -> Session | None:
        return self._session()

    def follow(self, connection: Connection, effect: Effect = Effect.NONE) -> None:
        self.effects.setdefault(connection, effect)
        connections.observe(connection, self)

    def saw(self, connection: Connection, effect: Effect) -> None:
        if self.open:
            here.note_use(self)
            self.effects[connection] |= effect

    def hold(self, hold: Hold) -> None:
        if not self.open:  # another task has ended it since the send began
            (holds.commit if self.committed else holds.discard)([hold])
            return
        if not self._reports_loss:
            self._reports_loss = True
            weakref.finalize(self, holds.abandon, self.holds)
        self.holds.append(hold)
        if self.outer is not None:
            _pass_on(hold, self.outer)

    def enter_savepoint(self, savepoint: SessionTransaction) -> None:
        self._savepoints[id(savepoint)] = _Savepoint(len(self.holds), dict(self.effects))

    def release_savepoint(self, savepoint: SessionTransaction) -> None:
        self._savepoints.pop(id(savepoint), None)

    def end_savepoint(self, savepoint: SessionTransaction) -> None:
        """Closing one undoes it, with no rollback event. Its sends stay listed, to be reported."""
        if start := self._savepoints.pop(id(savepoint), None):
            holds.discard(self.holds[start.first_hold :])

    def roll_back(self, savepoint: SessionTransaction | None) -> None:
        start = self._savepoints.pop(id(savepoint), None)
        first = start.first_hold if start else 0
        holds.discard(self.holds[first:])
        del self.holds[first:]
        self.open = savepoint is not None
        for connection in self.effects:
            # SQLite keeps its write lock, so there a send still has no way but to join.
            if start and connection.dialect.name != "sqlite":
                self.effects[connection] = start.effects.get(connection, Effect.NONE)

    def end(self) -> None:
        self.open = False
        kept = [hold for hold in self.holds if not hold.discarded] if self.committed else []
        if self.committed:
            self.holds[:] = [hold for hold in self.holds if hold.discarded]
        holds.abandon(self.holds)
        # A get_bind() of the user's own can hand out a connection that `outer` knows nothing of.
        if outer := next((c for c in self.effects if not c.closed and c.in_transaction()), None):
            for hold in (*kept, *self.afterwards):
                _pass_on(hold, outer)
        holds.commit(hold for hold in (*self.afterwards, *kept) if not hold.passed_on)


def _pass_on(hold: Hold, connection: Connection) -> None:
    if hold.outermost and not hold.passed_on:
        hold.passed_on = True
        outer_of(connection).levels[-1].holds.append(hold)


def watch_of(session: Session) -> Watch:
    watch: Watch | None = session.info.get(_INFO_KEY)
    if watch is None:
        watch = session.info[_INFO_KEY] = Watch(session)
        here.note_use(watch)
    return watch


def forget_inherited() -> None:
    """A forked child must not join its parent's transactions."""
    here.forget_all()


@event.listens_for(Session, "after_transaction_create")
def _after_create(session: Session, transaction: SessionTransaction) -> None:
    watch = watch_of(session)
    here.note_use(watch)
    if transaction.nested:
        watch.enter_savepoint(transaction)


@event.listens_for(Session, "after_begin")
def _after_begin(session: Session, _transaction: SessionTransaction, connection: Connection) -> None:
    watch_of(session).follow(connection)


@event.listens_for(Session, "transient_to_pending")
def _after_add(session: Session, _model: object) -> None:
    here.note_use(watch_of(session))


@event.listens_for(Session, "pending_to_persistent")
def _after_insert(session: Session, model: object) -> None:
    watch_of(session).inserted.add(instance_state(model))


@event.listens_for(Session, "before_commit")
def _before_commit(session: Session) -> None:
    watch = watch_of(session)
    waiting = not session.in_nested_transaction() and any(hold.on_commit for hold in watch.holds)
    if waiting and any(map(connections.is_aborted, list(watch.effects))):
        holds.discard(watch.holds)
        watch.holds.clear()


# Ahead of users' own listeners, whose sends come too late to join.
@event.listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    watch = watch_of(session)
    if savepoint := session.get_nested_transaction():
        watch.release_savepoint(savepoint)
    else:
        watch.open, watch.committed = False, True


@event.listens_for(Session, "after_rollback", insert=True)
def _after_rollback(session: Session) -> None:
    watch_of(session).roll_back(session.get_nested_transaction())


@event.listens_for(Session, "after_transaction_end", insert=True)
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.nested:
        watch_of(session).end_savepoint(transaction)
    elif transaction.parent is None and (watch := session.info.pop(_INFO_KEY, None)):
        watch.end()
