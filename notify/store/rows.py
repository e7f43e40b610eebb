"""These functions insert, update and delete many rows, in as few round trips as each database allows."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Connection,
    Dialect,
    Double,
    Executable,
    Insert,
    String,
    Subquery,
    Table,
    TableValuedAlias,
    Text,
    TypeDecorator,
    and_,
    bindparam,
    delete,
    func,
    literal_column,
    select,
    tuple_,
    update,
)
from sqlalchemy import column as sql_column
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from notify.store.column_types import key_text
from notify.store.dialects import JsonList, Names, Rows, Statement, chunks, is_mysql, json_list

PRUNE_STEP = 500


def delete_some(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    """Delete one small step of the matching rows, so that no writer waits long."""
    [key] = table.primary_key.columns
    found = connection.scalars(select(key).where(*conditions).limit(PRUNE_STEP)).all()
    return delete_listed(connection, table, found, *conditions)


def delete_step(connection: Connection, rows: Table, condition: ColumnElement[bool]) -> Sequence[Any]:
    """Delete one step of the matching rows by their primary keys, which locks no others, and return those keys."""
    key = list(rows.primary_key)
    found = connection.execute(select(*key).where(condition).limit(PRUNE_STEP)).all()
    if len(key) == 1:
        delete_listed(connection, rows, [id for (id,) in found])
    else:
        delete_rows(connection, rows, [row._asdict() for row in found])
    return found


def delete_listed(connection: Connection, table: Table, keys: Iterable[Any], *conditions: ColumnElement[bool]) -> int:
    [key] = table.primary_key.columns
    if not (keys := list(keys)):
        return 0
    listed: Executable
    if is_mysql(connection):
        listed = _DeleteByJoin(table, and_(key == literal_column("listed.doomed"), *conditions))
    else:
        listed = delete(table).where(key.in_(bindparam("keys", expanding=True)), *conditions)
    return sum(connection.execute(listed, {"keys": chunk}).rowcount for chunk in chunks(keys))


class _DeleteByJoin(Executable, ClauseElement):
    """This locks only its own rows. With IN, MySQL locks their neighbours too, and so waits for users' transactions."""

    inherit_cache = False

    def __init__(self, table: Table, condition: ColumnElement[bool]) -> None:
        self.table, self.condition = table, condition


@compiles(_DeleteByJoin)
def _compile_delete(element: _DeleteByJoin, compiler: Any, **options: Any) -> str:
    table, key_type = compiler.preparer.format_table(element.table), key_text(1000).compile(compiler.dialect)
    keys = compiler.process(bindparam("keys", type_=JsonList), **options)
    listed = f"JSON_TABLE({keys}, '$[*]' COLUMNS (doomed {key_type} PATH '$')) AS listed"
    # As in any DELETE, a subquery that names the table means the row at hand.
    compiler.stack.append({"correlate_froms": {element.table}, "asfrom_froms": {element.table}, "selectable": element})
    condition = compiler.process(element.condition, **options)
    compiler.stack.pop()
    return f"DELETE {table} FROM {listed} STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) WHERE {condition}"


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    _write(connection, table, rows, _insert, None)


def update_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """Give these values to the rows with their primary key, which is one column. They are locked in no order."""
    _write(connection, table, rows, _update)


def delete_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """Delete the rows that have these values, locking them in order. The values are a primary key and perhaps more."""
    _write(connection, table, sorted(rows, key=itemgetter(*table.primary_key.columns.keys())), _delete)


def upsert(connection: Connection, table: Table, rows: Rows, replace: Sequence[str] | None = None) -> None:
    """Insert rows. Where the key exists, overwrite the columns in `replace`, by default all."""
    columns = _names_of(table) if replace is None else tuple(replace)
    if columns and len(rows) > 1 and connection.dialect.name == "postgresql":
        key = itemgetter(*table.primary_key.columns.keys())
        rows = list({key(row): row for row in rows}.values())  # one statement cannot change a row twice
    _write(connection, table, rows, _insert, columns)


@cache
def _names_of(table: Table) -> Names:
    return tuple(table.columns.keys())


def _write(connection: Connection, table: Table, rows: Rows, build: Callable[..., Executable], *more: object) -> None:
    if not rows:
        return
    statement = _statement(build, table, tuple(rows[0]), *more)
    if connection.dialect.name == "postgresql":
        statement.run(connection, rows=_for_json(table, rows, connection.dialect))
    else:
        statement.run_many(connection, rows)


@cache
def _statement(build: Callable[..., Executable], *given: object) -> Statement:
    return Statement(partial(build, *given))


def _records(table: Table, names: Names) -> TableValuedAlias:
    """PostgreSQL gets all rows in one round trip. Strings are text: VARCHAR(n) might cut what the column refuses."""
    types = {name: Text() if isinstance(table.c[name].type, String) else table.c[name].type for name in names}
    rows = func.json_to_recordset(json_list("rows")).table_valued(*(sql_column(*each) for each in types.items()))
    return rows.render_derived(with_types=True)


def _few_records(table: Table, names: Names) -> Subquery:
    """A limit that PostgreSQL cannot see makes it expect a few, and so find each one's row by the index."""
    return select(_records(table, names)).limit(select(literal_column(str(sys.maxsize))).scalar_subquery()).subquery()


def _insert(table: Table, names: Names, replace: Names | None, dialect: str) -> Executable:
    insert = _plain_insert(dialect, table, replace)
    return insert.from_select(names, select(_records(table, names))) if dialect == "postgresql" else insert


def _update(table: Table, names: Names, dialect: str) -> Executable:
    [key] = table.primary_key
    if dialect != "postgresql":
        return update(table).where(key == bindparam(key.name))
    given = _few_records(table, names).c
    changes = {name: given[name] for name in names if name != key.name}
    return update(table).where(key == given[key.name]).values(changes)


def _delete(table: Table, names: Names, dialect: str) -> Executable:
    if dialect != "postgresql":
        return delete(table).where(*(table.c[name] == bindparam(name) for name in names))
    key, given = table.primary_key, _few_records(table, names).c
    locked = select(*key).where(*(table.c[name] == given[name] for name in names)).order_by(*key)
    return delete(table).where(tuple_(*key).in_(locked.with_for_update(of=table).correlate(None)))


def _plain_insert(dialect: str, table: Table, replace: Names | None) -> Insert:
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


def _for_json(table: Table, rows: Rows, dialect: Dialect) -> Rows:
    """Return the rows with their values in a form that PostgreSQL reads from JSON."""
    for name in rows[0]:
        type_ = table.c[name].type
        if isinstance(type_, TypeDecorator):
            rows = [{**row, name: type_.process_bind_param(row[name], dialect)} for row in rows]
        elif isinstance(type_, Double) and not math.isfinite(sum(filter(None, map(itemgetter(name), rows)))):
            rows = [{**row, name: row[name] and str(row[name])} for row in rows]  # JSON has no infinity
    return rows
