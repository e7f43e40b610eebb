"""This module holds the statements that each database spells differently, and the cheapest bulk insert for each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar, cast

import msgspec
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Double,
    Executable,
    Insert,
    Row,
    Select,
    String,
    Table,
    Text,
    Update,
    and_,
    any_,
    bindparam,
    delete,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

T = TypeVar("T")
S = TypeVar("S", bound=Select[*tuple[Any, ...]] | Update)
AnyRow = Row[*tuple[Any, ...]]
PRUNE_STEP = 500

_NOW = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "CAST(extract(epoch FROM statement_timestamp()) AS double precision)",
    **dict.fromkeys(("mysql", "mariadb"), "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)"),
}
_HAS_ITEM = {
    "sqlite": "EXISTS (SELECT 1 FROM json_each({}) WHERE value = json_extract({}, '$'))",
    "postgresql": "(CAST({} AS jsonb) @> CAST({} AS jsonb))",
    **dict.fromkeys(("mysql", "mariadb"), "JSON_CONTAINS({}, {})"),
}


class ServerNow(FunctionElement[float]):
    """This expression is the database's time in epoch seconds. Leases use it, so hosts' clocks need not agree."""

    type = Double()
    inherit_cache = True


@compiles(ServerNow)
def _compile_now(_element: ServerNow, compiler: Any, **_options: Any) -> str:
    return _NOW[compiler.dialect.name]


def is_mysql(connection: Connection) -> bool:
    return connection.dialect.name in ("mysql", "mariadb")


def in_sqlite_transaction(connection: Connection) -> bool:
    return bool(connection.connection.driver_connection.in_transaction)  # type: ignore[union-attr]


def by_primary_key(statement: S, table: Table) -> S:
    """Force a locking statement onto the primary key. MySQL would scan, and wait for each uncommitted row."""
    hinted: Any = statement
    for dialect in ("mysql", "mariadb"):
        hinted = hinted.with_hint(selectable=table, text="FORCE INDEX (PRIMARY)", dialect_name=dialect)
    return cast(S, hinted)


def is_listed(column: ColumnElement[str], dialect: str) -> ColumnElement[bool]:
    """Match the list bound as `ids`. Where that can be one parameter, the statement's text never changes."""
    if dialect == "postgresql":
        return column == any_(bindparam("ids", type_=postgresql.ARRAY(Text)))
    if dialect == "sqlite":
        return column.in_(select(literal_column("value")).select_from(func.json_each(bindparam("ids", type_=JSON))))
    return column.in_(bindparam("ids", expanding=True))


def starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """Match a prefix of ASCII keys. It is written as a range, so that every database uses the index."""
    return and_(column >= prefix, column < prefix + "~")


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Match an exact substring. LIKE would ignore case on SQLite."""
    return func.replace(column, text, "") != column


def has_item(column: ColumnElement[str], item: str) -> ColumnElement[bool]:
    """Match a JSON list of strings that holds exactly `item`."""
    # The text match is quick, and leaves few rows to parse.
    quoted = msgspec.json.encode(item).decode()
    return and_(has_text(column, quoted), _HasItem(column, literal(quoted, Text)))


class _HasItem(FunctionElement[bool]):
    inherit_cache = True


@compiles(_HasItem)
def _compile_has_item(element: _HasItem, compiler: Any, **options: Any) -> str:
    return _HAS_ITEM[compiler.dialect.name].format(*(compiler.process(part, **options) for part in element.clauses))


def delete_some(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    """Delete one small step of the matching rows, so that no writer waits long."""
    [key] = table.primary_key.columns
    found = connection.scalars(select(key).where(*conditions).limit(PRUNE_STEP)).all()
    return delete_listed(connection, table, found, *conditions)


def delete_listed(connection: Connection, table: Table, keys: Iterable[Any], *conditions: ColumnElement[bool]) -> int:
    [key] = table.primary_key.columns
    if not is_mysql(connection):
        listed = delete(table).where(key.in_(bindparam("keys", expanding=True)), *conditions)
        return sum(connection.execute(listed, {"keys": chunk}).rowcount for chunk in chunks(keys))
    # One by one: no hint keeps its DELETE from scanning, and so from waiting for users' uncommitted rows.
    one = delete(table).where(key == bindparam("doomed"), *conditions)
    return sum(connection.execute(one, [{"doomed": each} for each in chunk]).rowcount for chunk in chunks(keys))


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


Rows = Sequence[dict[str, Any]]
"""The rows of one insert all have the same columns."""
Names = tuple[str, ...]


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    _write(connection, table, rows, None)


def upsert(connection: Connection, table: Table, rows: Rows, replace: Sequence[str] | None = None) -> None:
    """Insert rows. Where the key exists, overwrite the columns in `replace`, by default all."""
    columns = tuple(table.columns.keys() if replace is None else replace)
    if columns and len(rows) > 1 and connection.dialect.name == "postgresql":
        key = itemgetter(*table.primary_key.columns.keys())
        rows = list({key(row): row for row in rows}.values())  # one statement cannot change a row twice
    _write(connection, table, rows, columns)


def _write(connection: Connection, table: Table, rows: Rows, replace: Names | None) -> None:
    if not rows:
        return
    dialect, names = connection.dialect.name, tuple(rows[0])
    if dialect == "postgresql" and len(rows) > 1:
        arrays = {f"all_{name}": _array(table.c[name], rows) for name in names}
        connection.execute(_from_arrays(table, names, replace), arrays)
    elif dialect == "sqlite" and not connection.get_execution_options().get("schema_translate_map"):
        text, converters = _sqlite_text(table, names, replace)
        values = [[row[name] if to is None else to(row[name]) for name, to in converters] for row in rows]
        connection.exec_driver_sql(text, list(map(tuple, values)))
    else:
        connection.execute(_statement(dialect, table, replace), rows)


@cache
def _statement(dialect: str, table: Table, replace: Names | None) -> Insert:
    if dialect in ("mysql", "mariadb"):
        row = mysql.insert(table)
        if replace is None:
            return row
        # With nothing to replace, the key is set to itself; INSERT IGNORE would swallow other errors too.
        names = replace or table.primary_key.columns.keys()
        return row.on_duplicate_key_update({name: row.inserted[name] for name in names})
    insert: Any = {"sqlite": sqlite, "postgresql": postgresql}[dialect].insert(table)
    if changes := {name: insert.excluded[name] for name in replace or () if not table.c[name].primary_key}:
        insert = insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=changes)
    elif replace is not None:
        insert = insert.on_conflict_do_nothing()
    statement: Insert = insert
    return statement


def _array(column: Column[Any], rows: Rows) -> list[Any]:
    values = list(map(itemgetter(column.name), rows))
    # psycopg refuses a list that mixes int and float.
    return [value if value is None else float(value) for value in values] if type(column.type) is Double else values


@cache
def _from_arrays(table: Table, names: Names, replace: Names | None) -> Executable:
    """Build a PostgreSQL insert that takes one round trip, however many rows it has."""
    # Text, since a cast to VARCHAR(n) would cut a long value where the column refuses it.
    types = [Text() if isinstance(table.c[name].type, String) else table.c[name].type for name in names]
    arrays = [bindparam(f"all_{name}", type_=postgresql.ARRAY(type_)) for name, type_ in zip(names, types, strict=True)]
    return _statement("postgresql", table, replace).from_select(names, select(*map(func.unnest, arrays)))


@cache
def _sqlite_text(
    table: Table, names: Names, replace: Names | None
) -> tuple[str, list[tuple[str, Callable[[Any], Any] | None]]]:
    """Compile an insert for the driver, since SQLAlchemy's handling of each row costs as much as SQLite's work."""
    dialect = sqlite.dialect()
    compiled = _statement("sqlite", table, replace).compile(dialect=dialect, column_keys=list(names))
    order = compiled.positiontup or ()
    return str(compiled), [(n, table.c[n].type.dialect_impl(dialect).bind_processor(dialect)) for n in order]
