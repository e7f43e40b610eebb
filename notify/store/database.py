"""The store runs transactions on notify's database, and raises errors that name the cause."""

import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Engine, select, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from notify._util.aio import can_await, off_loop
from notify._util.clock import Clock, Reading
from notify._util.text import redact
from notify._util.threads import GroupCommit, is_pool_thread
from notify.errors import StoreError, UsageError
from notify.store import schema
from notify.store.dialects import ServerNow, Statement, in_sqlite_transaction, skip_transaction
from notify.store.engines import LOCK_WAIT, database_identity, engine_identity, plain_engine, store_engine, sync_url

T = TypeVar("T")
Item = TypeVar("Item")
OWN_STATEMENTS = "notify_own"
"""This execution option marks the statements that the store runs on a user's connection."""
_DEADLOCK_TRIES = 8
_begin_immediate = Statement(lambda _: text("BEGIN IMMEDIATE"))
_SCHEMA_OF_TABLES = text(
    "SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid "
    f"WHERE pg_class.oid = to_regclass('{schema.VERSION_TABLE}')"
)


class Deadlock(StoreError):
    """A deadlock made the database roll the transaction back, so that another could go on."""


def first_line(error: SQLAlchemyError) -> str:
    """Return the error's first line. Raise that with no chain, since the rest can quote rows and parameters."""
    return str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]


class Store:
    """A store gives connections to notify's database, and checks the schema before the first one."""

    def __init__(
        self,
        database: Any,
        callers_writer: Callable[["Store"], Connection | None] = lambda _: None,
        is_offline: Callable[[], bool] = lambda: False,
    ) -> None:
        """`callers_writer` finds the connection on which this thread or task has uncommitted writes, if any."""
        self.url = sync_url(database)
        self.identity = database_identity(self.url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.name = self.url.set(drivername=self.url.get_backend_name(), query={}).render_as_string()
        self.clock = Clock(None if self.is_sqlite else self._read_clock, is_offline)
        self._database = database
        self._callers_writer = callers_writer
        self._checked = False
        self._migrated_in: weakref.WeakSet[Any] = weakref.WeakSet()
        # Threads take turns here, which is fairer and quicker than SQLite's sleep-and-retry.
        self._write_lock = threading.Lock()
        self._writer: Connection | None = None
        """On SQLite the holder of the lock uses this connection, whose page cache so stays valid."""
        self._groups: dict[object, GroupCommit[Any, Any]] = {}

    @cached_property
    def engine(self) -> Engine:
        return store_engine(self.url, self._database)

    def _read_clock(self, times: int) -> list[Reading]:
        with self._errors(), self.engine.connect() as connection:
            return [
                Reading(time.monotonic(), connection.execute(select(ServerNow())).scalar_one(), time.monotonic())
                for _ in range(times)
            ]

    def is_behind(self, bind: Engine | Connection) -> bool:
        """Return whether that engine or connection leads to this database."""
        return engine_identity(bind.engine) == self.identity

    def write(self) -> AbstractContextManager[Connection]:
        """Open a transaction on a connection of the store's own."""
        self.check_schema()
        return self._transaction()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a connection of the store's own. Its reads take no locks, and need not share a snapshot."""
        self.check_schema()
        with self._errors(), self.engine.connect() as connection:
            skip_transaction(connection)
            yield connection

    def write_alone(self, work: Callable[[Connection], T]) -> T:
        """Run `work` in a transaction of the store's own, and repeat it after a deadlock."""
        for tries in range(1, _DEADLOCK_TRIES):
            with suppress(Deadlock), self.write() as connection:
                return work(connection)
            time.sleep(random.uniform(0, 0.01 * tries))
        with self.write() as connection:
            return work(connection)

    def read_alone(self, work: Callable[[Connection], T]) -> T:
        with self.read() as connection:
            return work(connection)

    def transact(self, work: Callable[[Connection], T]) -> T:
        """Write for the user's code. On SQLite, this joins the transaction of a caller that holds the write lock."""
        return self._for_caller(work, self.write_alone)

    def query(self, work: Callable[[Connection], T]) -> T:
        """Read for the user's code."""
        return self._for_caller(work, self.read_alone)

    def together(self, work: "Callable[[Store, Sequence[Item]], Sequence[T]]", item: Item) -> T:
        """Call `work` once for the items of jobs that ask at the same time, and return its result for this item."""
        # Others must not wait on a thread that Ctrl-C can stop, nor join the transaction of one that holds the lock.
        if not is_pool_thread() or can_await() or self._held_by_caller() is not None:
            return work(self, [item])[0]
        group = self._groups.get(work) or self._groups.setdefault(work, GroupCommit(partial(work, self)))
        return cast(T, group.write(item))

    def _for_caller(self, work: Callable[[Connection], T], own: Callable[[Callable[[Connection], T]], T]) -> T:
        callers = self._held_by_caller()
        if callers is None:
            return off_loop(own, work)
        if callers.dialect.is_async and not can_await():
            raise UsageError("An AsyncSession holds SQLite's write lock here; await this method's async variant.")
        return self.inside(callers, work)

    def inside(self, connection: Connection, work: Callable[[Connection], T]) -> T:
        """Run `work` in the user's transaction on this database."""
        with self._errors():
            if not self._checked:
                if self.is_sqlite and in_sqlite_transaction(connection):
                    self._check_schema_inside(connection)
                else:
                    off_loop(self.check_schema)
            # The user's schema map or search path may lead to a tenant's schema, where the tables are not.
            before = connection.get_execution_options().get("schema_translate_map")
            own = self._schema_map if "_schema_map" in vars(self) else off_loop(lambda: self._schema_map)
            connection.execution_options(schema_translate_map=own, **{OWN_STATEMENTS: True})
            try:
                return work(connection)
            finally:
                connection.execution_options(schema_translate_map=before, **{OWN_STATEMENTS: False})

    def try_inside(self, connection: Connection, work: Callable[[Connection], object]) -> bool:
        """Run `work` as `inside` does, but on a failure return False and leave the user's transaction as it was."""
        # On SQLite a failed statement spoils nothing, and a savepoint cannot be released while a RETURNING is unread.
        savepoint = None if self.is_sqlite else connection.begin_nested()
        try:
            self.inside(connection, work)
        except StoreError:
            if savepoint is not None:
                savepoint.rollback()
            elif not in_sqlite_transaction(connection):
                raise  # as on a full disk: the user's own writes have been undone too
            return False
        if savepoint is not None:
            savepoint.commit()
        return True

    @cached_property
    def _schema_map(self) -> dict[str | None, str | None] | None:
        if self.url.get_backend_name() != "postgresql":
            return None if self.is_sqlite else {None: self.url.database}
        return {None: self.read_alone(lambda connection: connection.scalar(_SCHEMA_OF_TABLES))}

    def _check_schema_inside(self, connection: Connection) -> None:
        """Check the schema on the user's connection, since one of the store's own would wait for its lock."""
        transaction = connection.get_transaction()
        if schema.stored_version(connection) != schema.VERSION:
            self._migrated_in.add(transaction)
            schema.upgrade(connection, self.name)
        # Tables made in this transaction go away if it is rolled back.
        self._checked = transaction not in self._migrated_in

    def refuse_if_caller_holds_lock(self) -> None:
        if self._held_by_caller() is not None:
            raise StoreError(
                f"This thread's own session holds the write lock of {self.name}, so a separate transaction would wait "
                "for ever. Commit or roll back that session first, or let the send join it."
            )

    def _held_by_caller(self) -> Connection | None:
        return self._callers_writer(self) if self.is_sqlite else None

    @property
    def is_checked(self) -> bool:
        """The tables are known to be there, and up to date."""
        return self._checked

    def may_exist(self) -> bool:
        return self._checked or not self.is_sqlite or Path(self.url.database or "").exists()

    def has_tables(self) -> bool:
        """Return whether anything can have been stored. This creates nothing."""
        if self._checked or not self.may_exist():
            return self._checked
        if (callers := self._held_by_caller()) is None:
            return off_loop(self._version_untouched if self.is_sqlite else self.version) is not None
        with self._errors():
            return schema.stored_version(callers) is not None

    def _version_untouched(self) -> str | None:
        """Read the version with a plain engine, since the store's own would turn a user's file to WAL."""
        engine = plain_engine(self.url)
        try:
            with self._errors(), engine.connect() as connection:
                return schema.stored_version(connection)
        finally:
            engine.dispose()

    def version(self) -> str | None:
        with self._errors(), self.engine.connect() as connection:
            return schema.stored_version(connection)

    def check_schema(self) -> None:
        if self._checked:
            return
        version = self.version()
        if self.is_sqlite and version != schema.VERSION:
            self.migrate()
        else:
            schema.check_version(version, self.name)
        self.clock.synchronize()
        self._checked = True

    def migrate(self) -> None:
        self.refuse_if_caller_holds_lock()
        with self._transaction() as connection:
            schema.upgrade(connection, self.name)
        self.clock.synchronize()
        self._checked = True

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        lock = self._write_lock if self.is_sqlite else None
        if lock is not None and not lock.acquire(timeout=LOCK_WAIT):
            raise StoreError(self._explain("database is locked"))
        try:
            if lock is None:
                with self.engine.begin() as connection:
                    yield connection
                return
            self._writer = connection = self._writer or self._open_writer()
            with connection.begin():
                _begin_immediate.run(connection)
                yield connection
        except SQLAlchemyError as error:
            writer, self._writer = self._writer, None
            if writer is not None:
                writer.close()  # only the pool rolls back after a refused commit, which keeps SQLite's write lock
            raise self._store_error(error) from None
        finally:
            if lock is not None:
                lock.release()

    def _open_writer(self) -> Connection:
        connection = self.engine.connect()
        connection.exec_driver_sql("PRAGMA cache_size=-2000")  # SQLite's default
        connection.commit()
        return connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            raise self._store_error(error) from None

    def _store_error(self, error: SQLAlchemyError) -> StoreError:
        cause = first_line(error)
        return (Deadlock if "deadlock" in cause.lower() else StoreError)(self._explain(cause))

    def _explain(self, cause: str) -> str:
        passwords = [self.url.password or "", *self.url.normalized_query.get("password", ())]
        message = f"{self.name}: {redact(cause, passwords).rstrip('.')}."
        if "database is locked" in cause:
            message += (
                f" Its write lock was held for {LOCK_WAIT} s, by another process or by an open transaction of this"
                " very thread; commit that first, or pass session= to join it."
            )
        elif "unable to open database file" in cause:
            message += " Check that its folder exists and is writable."
        return message

    def close(self) -> None:
        self.clock.wait()
        writer, self._writer = self._writer, None
        if writer is not None and self._write_lock.acquire(timeout=1):
            writer.close()
            self._write_lock.release()
        if "engine" in self.__dict__:
            self.engine.dispose()

    def after_fork(self) -> None:
        self.clock.after_fork()
        self._write_lock, self._writer, self._groups = threading.Lock(), None, {}
        if "engine" in self.__dict__:
            self.engine.dispose(close=False)
