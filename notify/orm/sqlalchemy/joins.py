"""The transactions that a send can follow: a session's, or a connection's."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import async_session
from sqlalchemy.orm import Session, object_mapper

from notify.orm import holds
from notify.orm.holds import Hold
from notify.orm.sqlalchemy import compat, connections, here
from notify.orm.sqlalchemy.outer import Level, outer_of
from notify.orm.sqlalchemy.statements import Effect
from notify.orm.sqlalchemy.tracking import Watch, watch_of
from notify.store.database import Store


def is_another_tasks(session: Session) -> bool:
    """As under gather() or create_task(). An AsyncSession cannot run two things at once."""
    return async_session(session) is not None and watch_of(session) not in here.open_here(Watch)


class SessionJoin:
    def __init__(self, session: Session) -> None:
        if not session.in_transaction():
            session.begin()
        self.session = session
        self._watch = watch_of(session)
        self.waiting_keys = self._watch.waiting_keys

    def connection_to(self, store: Store) -> Connection | None:
        if not self._watch.open or is_another_tasks(self.session):
            return None
        bind = next((bind for bind in self._binds() if store.is_behind(bind)), None)
        if bind is None or self._writes_elsewhere(store):
            return None
        connection = self._connect(bind)
        return connection if connections.takes_rows(connection) else None

    def _binds(self) -> Iterator[Engine | Connection]:
        # Those that have written come first, since a session may read through another engine than it writes.
        effects = self._watch.effects
        yield from (connection for connection in list(effects) if Effect.WRITES in effects[connection])
        with suppress(UnboundExecutionError):
            yield self.session.get_bind()
        yield from compat.binds_of(self.session).values()

    def _writes_elsewhere(self, store: Store) -> bool:
        """Databases commit one after another, so a worker could get the job before its models exist."""
        session = self.session
        binds: list[Engine | Connection] = [c for c, effect in self._watch.effects.items() if Effect.WRITES in effect]
        if compat.binds_of(session):
            mappers = {object_mapper(model) for model in (*session.new, *session.dirty, *session.deleted)}
            binds += map(session.get_bind, mappers)
        return not all(map(store.is_behind, binds))

    def _connect(self, bind: Engine | Connection) -> Connection:
        connection = self.session.connection(bind_arguments={"bind": bind})
        self._watch.follow(connection)
        return connection

    def hold(
        self,
        label: str | None,
        on_commit: Callable[[], object] | None = None,
        on_discard: Callable[[], object] | None = None,
        *,
        outermost: bool = True,
    ) -> None:
        if self._watch.open and self._watch.outer is not None and not is_another_tasks(self.session):
            self._connect(self._watch.outer)  # opens the savepoints that the session has put off
        self._watch.hold(Hold(label, on_commit, on_discard, outermost))


class ConnectionJoin:
    def __init__(self, connection: Connection, level: Level | None = None) -> None:
        """`level` is the part of the transaction to follow; by default the innermost savepoint."""
        self.connection = connection
        self._outer = outer_of(connection)
        self._level = level or self._outer.levels[-1]
        self.waiting_keys = self._outer.waiting_keys

    def connection_to(self, store: Store) -> Connection | None:
        connection = self.connection
        fits = self._level is self._outer.levels[-1] and store.is_behind(connection)
        return connection if fits and connections.takes_rows(connection) else None

    def hold(
        self,
        label: str | None,
        on_commit: Callable[[], object] | None = None,
        on_discard: Callable[[], object] | None = None,
        *,
        outermost: bool = True,
    ) -> None:
        hold = Hold(label, on_commit, on_discard)
        if outermost:
            self._level.holds.append(hold)
        else:
            holds.commit([hold])
