"""Compares where a model came from with where a worker would look for its key: its class's home."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, Table, event, inspect, select, text
from sqlalchemy.exc import SQLAlchemyError, UnboundExecutionError
from sqlalchemy.orm import Mapper, Session

from notify.errors import NotifyError, StoreError
from notify.orm import homes
from notify.orm.base import HOME, Place
from notify.orm.sqlalchemy.connection_hooks import origin_of
from notify.orm.sqlalchemy.origins import Origin
from notify.store.database import first_line
from notify.store.engines import engine_identity, plain_engine, sync_url

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime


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
                return _elsewhere(origin, has_twin=False)
            with _own_connection(session, bind, mapper) as connection:
                home = _origin_of_query(session, mapper, connection)
                if _is_same_database(origin, home, connection):
                    return _compare_schemas(origin, home, tables, connection)
                exists = inspect(connection.execution_options(schema_translate_map=None)).has_table
                return _elsewhere(origin, has_twin=exists(tables[0].name, home.schema_of(tables[0], exists)))


@contextmanager
def _own_connection(session: Session, bind: Engine | Connection, mapper: Mapper[Any]) -> Iterator[Connection]:
    """A new one, with the engine's hooks. The user's pool may be exhausted, or still be on a tenant's search path."""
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
    def stop(_connection: object, _cursor: object, _statement: str, _values: object, context: Any, _many: bool) -> None:
        if context and context.execution_options.get("notify_probe"):
            raise _Stopped

    with suppress(_Stopped):
        session.execute(select(mapper).execution_options(notify_probe=True))
    if (origin := origin_of(connection)) is None:
        raise StoreError(f"The search path for {mapper.class_.__name__} could not be read.")
    return origin


def _describe(error: Exception) -> str:
    return first_line(error) if isinstance(error, SQLAlchemyError) else repr(error)


def _tables_of(mapper: Mapper[Any]) -> list[Table]:
    """Its own first, then those that a renderer's lazy loads would read."""
    tables = [*mapper.tables, *(table for link in mapper.relationships for table in link.mapper.tables)]
    return [table for table in dict.fromkeys(tables) if isinstance(table, Table)]


def _compare_schemas(origin: Origin, home: Origin, tables: list[Table], connection: Connection) -> Place:
    inspector = inspect(connection.execution_options(schema_translate_map=None))
    for table in tables:
        schema, at_home = (each.schema_of(table, inspector.has_table) for each in (origin, home))
        if schema != at_home:
            return homes.in_another_schema(table.name, schema, at_home, is_own_table=table is tables[0])
    return HOME


def _elsewhere(origin: Origin, *, has_twin: bool) -> Place:
    name = str(origin.url.database).replace("\\", "/").rpartition("/")[2]
    return homes.in_another_database(name, has_twin=has_twin)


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
