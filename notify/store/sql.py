"""The few statements that each database spells differently."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar, cast

import msgspec
from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Double,
    Row,
    Select,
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
from sqlalchemy.dialects import postgresql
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
    """The database's time in epoch seconds. Leases use it, so hosts' clocks need not agree."""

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
    """For a SELECT or UPDATE that locks. MySQL would scan a small table, and wait for each uncommitted row."""
    hinted: Any = statement
    for dialect in ("mysql", "mariadb"):
        hinted = hinted.with_hint(selectable=table, text="FORCE INDEX (PRIMARY)", dialect_name=dialect)
    return cast(S, hinted)


def is_listed(column: ColumnElement[str], dialect: str) -> ColumnElement[bool]:
    """Whether it is in the list given as `ids`. Where that can be one parameter, the statement's text never changes."""
    if dialect == "postgresql":
        return column == any_(bindparam("ids", type_=postgresql.ARRAY(Text)))
    if dialect == "sqlite":
        return column.in_(select(literal_column("value")).select_from(func.json_each(bindparam("ids", type_=JSON))))
    return column.in_(bindparam("ids", expanding=True))


def starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """A prefix match on ASCII keys, written as a range so that every database uses the index."""
    return and_(column >= prefix, column < prefix + "~")


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """An exact substring match. LIKE would ignore case on SQLite."""
    return func.replace(column, text, "") != column


def has_item(column: ColumnElement[str], item: str) -> ColumnElement[bool]:
    """Whether a JSON list of strings holds exactly that one."""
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
