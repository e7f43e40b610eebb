"""An outer transaction is one that the user has begun on a connection, outside any session."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError

from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback
from notify.orm.sqlalchemy import connection_hooks
from notify.orm.sqlalchemy.connection_hooks import Effect
from notify.orm.sqlalchemy.open_transactions import note_use


@dataclass(slots=True)
class Level:
    """A level is the transaction itself, or one savepoint in it."""

    effect: Effect = Effect.NONE
    pending: list[CommitCallback] = field(default_factory=list)


class OuterTransaction:
    """An outer transaction tracks one connection's transactions in turn."""

    def __init__(self, connection: Connection) -> None:
        self._connection = weakref.ref(connection)
        self.levels = [Level(Effect.UNSEEN)]
        self.afterwards: list[CommitCallback] = []
        """These callbacks run however the transaction ends."""
        self.waiting_keys: dict[str, str] = {}
        connection_hooks.observe(connection, self)
        event.listen(connection, "commit", self._commit)
        event.listen(connection, "rollback", self._roll_back)
        event.listen(connection, "savepoint", self._enter_savepoint)
        event.listen(connection, "release_savepoint", self._release_savepoint)
        event.listen(connection, "rollback_savepoint", self._roll_back_savepoint)

    @property
    def connection(self) -> Connection | None:
        return self._connection()

    @property
    def open(self) -> bool:
        return (connection := self.connection) is not None and connection.in_transaction()

    @property
    def effects(self) -> dict[Connection, Effect]:
        connection = self.connection
        return {connection: reduce(or_, (level.effect for level in self.levels))} if connection else {}

    def saw(self, connection: Connection, effect: Effect, context: object) -> None:
        note_use(self)
        self.levels[-1].effect |= effect

    def lost(self, connection: Connection) -> None:
        """`_commit` makes the commit itself, and sees to that."""

    def note_changes(self) -> None:
        """A connection has no unflushed changes."""

    def _end(self) -> tuple[list[CommitCallback], list[CommitCallback]]:
        ended = [callback for level in self.levels for callback in level.pending], self.afterwards
        self.levels, self.afterwards, self.waiting_keys = [Level()], [], {}
        return ended

    def _commit(self, connection: Connection) -> None:
        waiting = any(callback.on_commit for level in self.levels for callback in level.pending)
        if waiting and connection_hooks.is_aborted(connection):
            self._roll_back(connection)
            return
        ended, afterwards = self._end()
        if not (waiting or afterwards):
            return
        # A connection announces its commit beforehand only. So make it here; SQLAlchemy's own then finds nothing to do.
        driver_error = connection.dialect.loaded_dbapi.Error
        try:
            connection.dialect.do_commit(connection.connection)
        except driver_error as error:
            if connection.dialect.is_disconnect(error, connection.connection, None):
                callbacks.doubt(ended)
            callbacks.discard(ended)
            raise DBAPIError.instance(None, None, error, driver_error, dialect=connection.dialect) from error
        callbacks.commit([*afterwards, *ended])

    def _roll_back(self, connection: Connection) -> None:
        ended, afterwards = self._end()
        try:
            # A rollback too is announced beforehand, and the callbacks' writes would wait for its locks.
            if (ended or afterwards) and connection_hooks.is_usable(connection):
                with suppress(connection.dialect.loaded_dbapi.Error):  # SQLAlchemy's own rollback will report it
                    connection.dialect.do_rollback(connection.connection)
        finally:
            callbacks.discard(ended)
            callbacks.commit(afterwards)

    def _enter_savepoint(self, *_: object) -> None:
        self.levels.append(Level())

    def _release_savepoint(self, *_: object) -> None:
        if len(self.levels) > 1:
            released = self.levels.pop()
            self.levels[-1].effect |= released.effect
            self.levels[-1].pending += released.pending

    def _roll_back_savepoint(self, connection: Connection, *_: object) -> None:
        undone = self.levels.pop()
        if not self.levels:  # that savepoint was older than these hooks
            self.levels.append(Level(Effect.UNSEEN))
        if connection.dialect.name == "sqlite":  # it keeps its write lock
            self.levels[-1].effect |= undone.effect
        callbacks.discard(undone.pending)


_outer_transactions: "weakref.WeakKeyDictionary[Connection, OuterTransaction]" = weakref.WeakKeyDictionary()


def outer_of(connection: Connection) -> OuterTransaction:
    if connection not in _outer_transactions:
        _outer_transactions[connection] = OuterTransaction(connection)
    note_use(_outer_transactions[connection])
    return _outer_transactions[connection]
