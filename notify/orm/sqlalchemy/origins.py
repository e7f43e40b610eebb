"""Where a model was read or written: in which database, and in which schema."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table

from notify.orm.sqlalchemy import compat
from notify.store.engines import engine_identity

_SCHEMA, _MOVES, _UNSURE = "notify.schema", "notify.moves", "notify.unsure"
_MOVING = re.compile(
    r"search_path|\bSET\b[^;=]*\b(?:SCHEMA|ROLE|AUTHORIZATION)\b|^\s*(?:USE|RESET|DISCARD)\b", re.IGNORECASE
)
_BARE_CALL = re.compile(r"\s*(?:ROLLBACK|CALL|DO|SELECT\s+(?:\*\s+FROM\s+)?[\w.]+\((?!.*\bFROM\b))", re.I | re.DOTALL)
SEARCH_PATH_QUERIES = {
    "postgresql": "SELECT unnest(current_schemas(false))::text",
    **dict.fromkeys(("mysql", "mariadb"), "SELECT database()"),
}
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
    """Whether the connection's search path may differ from one transaction to the next."""

    def schema_of(self, table: Table, has_table: Callable[[str, str], bool]) -> str | None:
        """A search path goes on to its later schemas, which hold the tables that tenants share."""
        named, path = self.schema_map.get(table.schema, table.schema), self.search_path
        return named or next((schema for schema in path if len(path) == 1 or has_table(table.name, schema)), None)

    def is_as_bound(self, bind: Engine | Connection) -> bool:
        """Whether any session on `bind` reads from here."""
        return (
            not self.may_move
            and self.pool == id(bind.engine.pool)
            and self.schema_map == (bind.get_execution_options().get("schema_translate_map") or {})
        )


class OriginTracker:
    """Follows the statements of one connection. It asks the server only when the search path may have changed."""

    def __init__(self, connection: Connection) -> None:
        self.origin: Origin | None = None
        self._schema_map: SchemaMap | None = None
        self._is_stale = True
        self._asks = SEARCH_PATH_QUERIES.get(connection.dialect.name)

    def begin(self, connection: Connection, *, was_in_use: bool) -> None:
        """A session's transaction begins on it. What ran before that has not been seen."""
        if self._asks and (was_in_use or compat.has_checkout_hooks(connection.engine)):
            connection.info[_MOVES] = True
        self._is_stale = True

    def before(self, connection: Connection, statement: str, parameters: object, options: Mapping[str, Any]) -> None:
        schema_map = options.get("schema_translate_map")
        if self._asks and (
            may_move_path(statement) or ("set_config" in statement and "search_path" in str(parameters))
        ):
            connection.info[_MOVES] = self._is_stale = True
        elif self._asks and _may_call(statement):
            self._is_stale = connection.info[_UNSURE] = True
        elif (self._is_stale or schema_map is not self._schema_map) and _USES_TABLES.match(statement):
            self._update(connection, schema_map)  # not earlier, since SET TRANSACTION must come before any query

    def _update(self, connection: Connection, schema_map: SchemaMap | None) -> None:
        info, engine = connection.info, connection.engine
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
        self.origin = _origin(
            engine_identity(engine), engine.url, id(engine.pool), info.get(_SCHEMA, ()), pairs, may_move
        )


def may_move_path(statement: str) -> bool:
    return not statement.startswith(("INSERT", "UPDATE", "DELETE")) and _search(statement[:300])


def _may_call(statement: str) -> bool:
    """A function may set the search path, and a rollback to a savepoint may undo that."""
    return len(statement) < 300 and _is_bare_call(statement)


@lru_cache(maxsize=512)
def _is_bare_call(statement: str) -> bool:
    return _BARE_CALL.match(statement) is not None


@lru_cache(maxsize=512)
def _search(start: str) -> bool:
    return _MOVING.search(start) is not None


@lru_cache(maxsize=4096)
def _origin(database: Any, url: URL, pool: int, path: tuple[str, ...], pairs: Any, may_move: bool) -> Origin:
    return Origin(database, url, pool, path, dict(pairs or ()), may_move)
