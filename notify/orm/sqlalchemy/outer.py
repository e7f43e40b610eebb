"""Watches a transaction that was begun on a connection, around any sessions."""

import weakref
from dataclasses import dataclass, field

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError

from notify.orm import holds
from notify.orm.holds import Hold
from notify.orm.sqlalchemy import connections, here
from notify.orm.sqlalchemy.statements import Effect


@dataclass(slots=True)
class Level:
    """The transaction itself, or one savepoint in it."""

    effect: Effect = Effect.NONE
    holds: list[Hold] = field(default_factory=list)


class OuterTransaction:
    """One for each connection, serving its transactions in turn."""

    def __init__(self, connection: Connection) -> None:
        self._connection = weakref.ref(connection)
        self.levels = [Level(Effect.UNSEEN)]
        self.waiting_keys: dict[str, str] = {}
        connections.observe(connection, self)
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

    def saw(self, connection: Connection, effect: Effect, options: object) -> None:
        here.note_use(self)
        self.levels[-1].effect |= effect

    def lost(self, connection: Connection) -> None:
        """`_commit` makes the commit itself, and sees to that."""

    def _end(self) -> list[Hold]:
        levels, self.levels, self.waiting_keys = self.levels, [Level()], {}
        return [hold for level in levels for hold in level.holds]

    def _commit(self, connection: Connection) -> None:
        waiting = any(hold.on_commit for level in self.levels for hold in level.holds)
        if waiting and connections.is_aborted(connection):
            self._roll_back(connection)
            return
        ended = self._end()
        if not waiting:
            return
        # A connection announces its commit beforehand only. So make it here; SQLAlchemy's own then finds nothing to do.
        driver_error = connection.dialect.loaded_dbapi.Error
        try:
            connection.dialect.do_commit(connection.connection)
        except driver_error as error:
            if connection.dialect.is_disconnect(error, connection.connection, None):
                holds.doubt(ended)
            holds.discard(ended)
            raise DBAPIError.instance(None, None, error, driver_error, dialect=connection.dialect) from error
        holds.commit(ended)

    def _roll_back(self, _connection: Connection) -> None:
        holds.discard(self._end())

    def _enter_savepoint(self, *_: object) -> None:
        self.levels.append(Level())

    def _release_savepoint(self, *_: object) -> None:
        if len(self.levels) > 1:
            released = self.levels.pop()
            self.levels[-1].effect |= released.effect
            self.levels[-1].holds += released.holds

    def _roll_back_savepoint(self, *_: object) -> None:
        holds.discard(self.levels.pop().holds)
        if not self.levels:  # that savepoint was older than this watch
            self.levels.append(Level(Effect.UNSEEN))


_watched: "weakref.WeakKeyDictionary[Connection, OuterTransaction]" = weakref.WeakKeyDictionary()


def outer_of(connection: Connection) -> OuterTransaction:
    if connection not in _watched:
        _watched[connection] = OuterTransaction(connection)
    here.note_use(_watched[connection])
    return _watched[connection]
