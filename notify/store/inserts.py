"""Inserts many rows at once, in the way that is cheapest on each database."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Column, Connection, Double, Executable, Insert, String, Table, Text, bindparam, func, select
from sqlalchemy.dialects import mysql, postgresql, sqlite

Rows = Sequence[dict[str, Any]]
"""All with the same columns."""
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
    """One statement and one round trip, however many rows."""
    # Text, since a cast to VARCHAR(n) would cut a long value where the column refuses it.
    types = [Text() if isinstance(table.c[name].type, String) else table.c[name].type for name in names]
    arrays = [bindparam(f"all_{name}", type_=postgresql.ARRAY(type_)) for name, type_ in zip(names, types, strict=True)]
    return _statement("postgresql", table, replace).from_select(names, select(*map(func.unnest, arrays)))


@cache
def _sqlite_text(
    table: Table, names: Names, replace: Names | None
) -> tuple[str, list[tuple[str, Callable[[Any], Any] | None]]]:
    """SQLAlchemy's handling of each row's parameters would cost as much as SQLite's own work."""
    dialect = sqlite.dialect()
    compiled = _statement("sqlite", table, replace).compile(dialect=dialect, column_keys=list(names))
    order = compiled.positiontup or ()
    return str(compiled), [(n, table.c[n].type.dialect_impl(dialect).bind_processor(dialect)) for n in order]
