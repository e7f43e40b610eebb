"""The origin of each SQLAlchemy model is tracked, and compared with its class's home."""

import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, Pool, Table, event, inspect, select, text
from sqlalchemy.exc import SQLAlchemyError, UnboundExecutionError
from sqlalchemy.orm import Mapper, Session

from notify.errors import NotifyError, StoreError
from notify.orm import homes
from notify.orm.homes import HOME, SEARCH_PATH_QUERIES, Place, may_move_path
from notify.orm.sqlalchemy import compat
from notify.store.database import first_line
from notify.store.engines import engine_identity, plain_engine, sync_url

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime

_SCHEMA, _MOVES, _UNSURE = "notify.schema", "notify.moves", "notify.unsure"
TRACKER = "notify_tracker"
"""A connection keeps its tracker under this name."""
_BARE_CALL = re.compile(r"\s*(?:ROLLBACK|CALL|DO|SELECT\s+(?:\*\s+FROM\s+)?[\w.]+\((?!.*\bFROM\b))", re.I | re.DOTALL)
_USES_TABLES = re.compile(r"[\s(]*(?:/\*.*?\*/\s*)*(?:SELECT|WITH|INSERT|UPDATE|DELETE)\b", re.IGNORECASE | re.DOTALL)

SchemaMap = Mapping[str | None, str | None]


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """An origin is a database, and how the names of tables are resolved in it. Equal ones are mostly one object."""

    database: tuple[object, ...]
    url: URL
    pool: int
    search_path: tuple[str, ...]
    schema_map: SchemaMap
    may_move: bool
    """A search path that may move can differ from one transaction to the next."""

    def schema_of(self, table: Table, has_table: Callable[[str, str], bool]) -> str | None:
        """A search path goes on to its later schemas, which hold the tables that tenants share."""
        named, path = self.schema_map.get(table.schema, table.schema), self.search_path
        return named or next((schema for schema in path if len(path) == 1 or has_table(table.name, schema)), None)

    def is_as_bound(self, bind: Engine | Connection) -> bool:
        """An origin is as bound if any session on `bind` reads from it."""
        return (
            not self.may_move
            and self.pool == id(bind.engine.pool)
            and self.schema_map == (bind.get_execution_options().get("schema_translate_map") or {})
        )


class OriginTracker:
    """A tracker follows one connection's statements, and asks the server only if the search path may have changed."""

    def __init__(self, connection: Connection) -> None:
        self.origin: Origin | None = None
        self._schema_map: SchemaMap | None = None
        self._is_stale = True
        self.dialect = connection.dialect.name
        self._asks = SEARCH_PATH_QUERIES.get(self.dialect)

    def begin(self, connection: Connection, *, was_in_use: bool) -> None:
        """A session's transaction begins on it. What ran before that has not been seen."""
        if self._asks and (was_in_use or compat.has_checkout_hooks(connection.engine)):
            connection.info[_MOVES] = True
        self._is_stale = True

    def before(self, connection: Connection, statement: str, parameters: object, options: Mapping[str, Any]) -> None:
        schema_map = options.get("schema_translate_map")
        moves, may_call, uses_tables = _traits_of(statement[:300])
        if self._asks and (moves or ("set_config" in statement and "search_path" in str(parameters))):
            connection.info[_MOVES] = self._is_stale = True
        elif self._asks and may_call:
            self._is_stale = connection.info[_UNSURE] = True
        elif (self._is_stale or schema_map is not self._schema_map) and (uses_tables or _USES_TABLES.match(statement)):
            self._update(connection, schema_map)  # not earlier, since SET TRANSACTION must come before any query

    def _update(self, connection: Connection, schema_map: SchemaMap | None) -> None:
        info = connection.info if self._asks else {}
        if self._asks and self._is_stale and (_UNSURE in info or _MOVES in info or _SCHEMA not in info):
            try:
                # The driver's own cursor, so that the user's listeners and logs see only their own statements.
                with closing(connection.connection.cursor()) as cursor:
                    cursor.execute(self._asks)
                    path = tuple(row[0] for row in cursor.fetchall())
            except connection.dialect.loaded_dbapi.Error:
                return  # the user's statement is about to meet the same fault
            if path != info.get(_SCHEMA, None if info.pop(_UNSURE, False) else path):
                info[_MOVES] = True
            info[_SCHEMA] = path
        self._is_stale, self._schema_map, may_move = False, schema_map, _MOVES in info
        pairs = frozenset(schema_map.items()) if schema_map else None
        self.origin = _origins_of(connection.engine)(info.get(_SCHEMA, ()), pairs, may_move)


def origin_of(connection: Connection) -> Origin | None:
    """The result is the origin of the rows that the connection's last statement read or wrote."""
    tracker: OriginTracker | None = vars(connection).get(TRACKER)
    return tracker.origin if tracker else None


@lru_cache(maxsize=1024)
def _traits_of(start: str) -> tuple[bool, bool, bool]:
    """A statement's start shows whether it moves the search path, may do so, and uses tables.

    A function may set the path, and a rollback to a savepoint may undo that.
    """
    return may_move_path(start), len(start) < 300 and bool(_BARE_CALL.match(start)), bool(_USES_TABLES.match(start))


_origins: "weakref.WeakKeyDictionary[Pool, Callable[..., Origin]]" = weakref.WeakKeyDictionary()


def _origins_of(engine: Engine) -> Callable[..., Origin]:
    """Origins are cached by pool, since a URL is slow to hash."""
    if (origins := _origins.get(engine.pool)) is None:
        build = partial(_origin, engine_identity(engine), engine.url, id(engine.pool))
        origins = _origins[engine.pool] = lru_cache(maxsize=4096)(build)
    return origins


def _origin(database: Any, url: URL, pool: int, path: tuple[str, ...], pairs: Any, may_move: bool) -> Origin:
    return Origin(database, url, pool, path, dict(pairs or ()), may_move)


class Homes:
    def __init__(self, open_session: Callable[[], Session], app: "Runtime") -> None:
        self._open_session = open_session
        self._places = homes.Places(app, _describe)

    def place_of(self, origin: Origin | None, mapper: Mapper[Any]) -> Place:
        if origin is None:
            return HOME
        is_usual = not (origin.may_move or origin.schema_map)
        return self._places.find(
            origin, mapper.class_, lambda tenant: self._compare(origin, mapper, tenant is None), is_usual=is_usual
        )

    def _compare(self, origin: Origin, mapper: Mapper[Any], has_no_tenant: bool) -> Place:
        tables = _tables_of(mapper)
        with closing(self._open_session()) as session:
            try:
                bind = session.get_bind(mapper)
            except UnboundExecutionError:
                return Place("is in a database that session_factory does not open", is_in_another_database=True)
            # Most apps end here, and so need no second connection from a pool that may have none to spare.
            is_sqlite = bind.dialect.name == "sqlite"
            if not tables or (origin.is_as_bound(bind) and (has_no_tenant or is_sqlite)):
                return HOME
            if is_sqlite and not _file_exists(engine_identity(bind.engine)):
                return _elsewhere(origin, has_same_table=False)
            with _own_connection(session, bind, mapper) as connection:
                home = _origin_of_query(session, mapper, connection)
                if _is_same_database(origin, home, connection):
                    return _compare_schemas(origin, home, tables, connection)
                exists = inspect(connection.execution_options(schema_translate_map=None)).has_table
                return _elsewhere(origin, has_same_table=exists(tables[0].name, home.schema_of(tables[0], exists)))


@contextmanager
def _own_connection(session: Session, bind: Engine | Connection, mapper: Mapper[Any]) -> Iterator[Connection]:
    """The connection is new, with the engine's hooks. The user's pool may be exhausted, or on a tenant's path."""
    if isinstance(bind, Connection) or bind.dialect.name == "sqlite" or session.in_transaction():
        yield session.connection(bind_arguments={"mapper": mapper})
        return
    pool = bind.pool.recreate()
    try:
        with Connection(bind, pool.connect()) as connection, closing(session):
            vars(session)["get_bind"] = lambda *_, **__: connection
            yield session.connection()
    finally:
        pool.dispose()


class _Stopped(Exception):
    pass


def _origin_of_query(session: Session, mapper: Mapper[Any], connection: Connection) -> Origin:
    """The ORM's hooks may be what picks the schema. The query is not run: the caller may have locked its table."""

    @event.listens_for(connection, "before_cursor_execute")
    def stop(_connection: object, _cursor: object, statement: str, values: object, context: Any, _many: bool) -> None:
        if context and context.execution_options.get("notify_probe"):
            vars(connection)[TRACKER].before(connection, statement, values, context.execution_options)
            raise _Stopped

    with suppress(_Stopped):
        session.execute(select(mapper).execution_options(notify_probe=True))
    if (origin := origin_of(connection)) is None:
        raise StoreError(f"The search path for {mapper.class_.__name__} could not be read.")
    return origin


def _describe(error: Exception) -> str:
    return first_line(error) if isinstance(error, SQLAlchemyError) else repr(error)


def _tables_of(mapper: Mapper[Any]) -> list[Table]:
    """The mapper's own tables come first, then those that a renderer's lazy loads would read."""
    tables = [*mapper.tables, *(table for link in mapper.relationships for table in link.mapper.tables)]
    return [table for table in dict.fromkeys(tables) if isinstance(table, Table)]


def _compare_schemas(origin: Origin, home: Origin, tables: list[Table], connection: Connection) -> Place:
    inspector = inspect(connection.execution_options(schema_translate_map=None))
    for table in tables:
        schema, at_home = (each.schema_of(table, inspector.has_table) for each in (origin, home))
        if schema != at_home:
            return homes.in_another_schema(table.name, schema, at_home, is_own_table=table is tables[0])
    return HOME


def _elsewhere(origin: Origin, *, has_same_table: bool) -> Place:
    name = str(origin.url.database).replace("\\", "/").rpartition("/")[2]
    return homes.in_another_database(name, has_same_table=has_same_table)


def _file_exists(identity: tuple[object, ...]) -> bool:
    return identity[1] is None or Path(str(identity[1])).exists()


def _is_same_database(origin: Origin, home: Origin, connection: Connection) -> bool:
    """A replica or a pooler has another address than the primary, so then the servers are asked."""
    backend = home.database[0]
    if origin.database == home.database or backend == "sqlite" or backend != origin.database[0]:
        return origin.database == home.database
    try:
        return homes.is_same_database(_identity_at(origin.url), _identity_of(connection))
    except (SQLAlchemyError, NotifyError):
        return origin.database[-1] == home.database[-1]


def _identity_at(url: URL) -> Sequence[Any]:
    engine = plain_engine(sync_url(url))
    try:
        with engine.connect() as connection:
            return _identity_of(connection)
    finally:
        engine.dispose()


def _identity_of(connection: Connection) -> Sequence[Any]:
    return connection.execute(text(homes.identity_query(connection.dialect.name))).one()
