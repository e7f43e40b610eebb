"""The transactions that a send can follow: a session's, or a connection's."""

import time
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import async_session
from sqlalchemy.orm import Session, object_mapper

from notify.orm import holds
from notify.orm.holds import Hold, Transaction
from notify.orm.sqlalchemy import compat, connections, here
from notify.orm.sqlalchemy.outer import Level, outer_of
from notify.orm.sqlalchemy.statements import Effect
from notify.orm.sqlalchemy.tracking import Watch, watch_of
from notify.store.database import Store


def is_another_tasks(session: Session) -> bool:
    """As under gather() or create_task(). An AsyncSession cannot run two things at once."""
    return async_session(session) is not None and watch_of(session) not in here.open_here(Watch)


class SessionJoin(Transaction):
    def __init__(self, session: Session) -> None:
        if not session.in_transaction():
            session.begin()
        self.session = session
        self._watch = watch_of(session)
        self.waiting_keys = self._watch.waiting_keys

    @property
    def is_busy(self) -> bool:
        return self._watch.open and not self._watch.is_committing and is_another_tasks(self.session)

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

    def hold(self, hold: Hold) -> None:
        if self._watch.open and self._watch.outer is not None and not is_another_tasks(self.session):
            self._connect(self._watch.outer)  # opens the savepoints that the session has put off
        self._watch.hold(hold)


class ReadingJoin(Transaction):
    """A session's transaction that has only read. It may yet write and roll back, or may never be ended."""

    def __init__(self, session: Session) -> None:
        self._watch = watch_of(session)
        self._has_changes = compat.watch_changes(session)
        self.waiting_keys = self._watch.waiting_keys
        self.tentative_until = time.monotonic() + holds.READ_ONLY_SECONDS

    def hold(self, hold: Hold) -> None:
        hold.tentative, hold.has_changes = True, self._has_changes
        self._watch.hold(hold)


class ConnectionJoin(Transaction):
    def __init__(self, connection: Connection, level: Level | None = None) -> None:
        """`level` is the part of the transaction to follow; by default the innermost savepoint."""
        self.connection, self.is_named = connection, level is None
        self._outer = outer_of(connection)
        self._level = level or self._outer.levels[-1]
        self.waiting_keys = self._outer.waiting_keys

    def connection_to(self, store: Store) -> Connection | None:
        connection = self.connection
        fits = self._level is self._outer.levels[-1] and store.is_behind(connection)
        return connection if fits and connections.takes_rows(connection) else None

    def hold(self, hold: Hold) -> None:
        if hold.outermost:
            self._level.holds.append(hold)
        else:
            holds.commit([hold])


@event.listens_for(Session, "before_commit")
@event.listens_for(Session, "after_flush_postexec")
def _offer_to_held_jobs(session: Session, *_: object) -> None:
    """Also after the commit's own flush, which may be the transaction's first write."""
    watch = watch_of(session)
    if watch.holds and watch.is_committing and not session.in_nested_transaction():
        here.note_use(watch)
        for hold in list(watch.holds):
            if hold.before_commit is not None and not (hold.ended or hold.tentative):
                hold.before_commit(SessionJoin(session))
