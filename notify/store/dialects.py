"""This module holds the statements that each database spells differently, and the cheapest way to run them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any, TypeVar, cast

import msgspec
from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Double,
    Executable,
    Row,
    Select,
    Table,
    Text,
    TypeDecorator,
    Update,
    and_,
    any_,
    bindparam,
    func,
    literal,
    literal_column,
    or_,
    select,
)
from sqlalchemy import cast as sql_cast
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from notify.store.column_types import Moment

T = TypeVar("T")
S = TypeVar("S", bound=Select[*tuple[Any, ...]] | Update)
AnyRow = Row[*tuple[Any, ...]]
_OWN_OPTIONS = {"isolation_level"}
_MOST_SQLITE_VALUES = 999
"""SQLite before 3.32 takes no more values in one statement."""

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


Rows = Sequence[Mapping[str, Any]]
"""The rows of one statement all have the same names."""
Names = tuple[str, ...]


class Statement:
    """A statement is compiled once for each dialect, since SQLAlchemy's handling costs more than a small query does.

    It decorates a function that builds it for a dialect's name. Its results are the driver's own values, so it selects
    only text and numbers.
    """

    def __init__(self, build: Callable[[str], Executable]) -> None:
        self._build = build
        self._compiled: dict[tuple[object, ...], _Compiled] = {}

    def run(self, connection: Connection, **values: Any) -> Sequence[Any]:
        """Run the statement, and return its rows."""
        return self.run_many(connection, [values])

    def run_many(self, connection: Connection, rows: Rows) -> Sequence[Any]:
        """Run it for each row. Not for several on PostgreSQL, where a worker must open no pipeline."""
        dialect, schemas = connection.dialect, connection.get_execution_options().get("schema_translate_map")
        key = (type(dialect), dialect.paramstyle, dialect.server_version_info, schemas and tuple(schemas.items()))
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = _Compiled(self._build(dialect.name), dialect, schemas, list(rows[0]))
        return compiled.run(connection, rows)


class _Compiled:
    def __init__(self, statement: Any, dialect: Dialect, schemas: object, names: list[str]) -> None:
        if statement.is_update:  # it finds its rows by their key, and sets the other names
            names = [name for name in names if name not in statement.table.primary_key.columns]
        compiled = statement.compile(
            dialect=dialect, column_keys=names, schema_translate_map=schemas, render_schema_translate=bool(schemas)
        )
        self._statement, self._text = statement, compiled.string
        self._text_varies = bool(compiled.post_compile_params)
        self._is_positional = compiled.positional
        self._names = compiled.positiontup if compiled.positional else list(compiled.bind_names.values())
        binds = [compiled.binds[name] for name in self._names]
        self._constants = {name: bind.value for name, bind in zip(self._names, binds, strict=True) if not bind.required}
        self._converters = [(n, each) for n, bind in enumerate(binds) if (each := _converter(bind.type, dialect))]
        row = f"({', '.join('?' * len(binds))})"
        is_sqlite_insert = dialect.name == "sqlite" and self._text.endswith(f"VALUES {row}")
        # SQLite inserts a third faster with several rows in a statement. An upsert would lose more on its journal.
        self._several = min(_MOST_SQLITE_VALUES // len(binds), 100) if is_sqlite_insert else 0
        self._text_for_several = self._text.replace(row, ", ".join([row] * self._several)) if self._several else ""
        self._values_of = (
            itemgetter(*self._names) if len(binds) > 1 else lambda row: tuple(map(row.__getitem__, self._names))
        )

    def run(self, connection: Connection, rows: Rows) -> Sequence[Any]:
        if self._text_varies:
            result = connection.execute(self._statement, rows)
            return result.all() if result.returns_rows else ()
        parameters = self._parameters(rows)
        if (several := self._several) and (whole := len(rows) - len(rows) % several):
            joined = [tuple(chain(*parameters[start : start + several])) for start in range(0, whole, several)]
            _execute(connection, self._text_for_several, joined)
            del parameters[:whole]
        return _execute(connection, self._text, parameters) if parameters else ()

    def _parameters(self, rows: Rows) -> list[Any]:
        values = list(map(self._values_of, [{**row, **self._constants} for row in rows] if self._constants else rows))
        if self._converters:
            columns: list[Iterable[Any]] = list(zip(*values, strict=True))
            for place, convert in self._converters:
                columns[place] = map(convert, columns[place])
            values = list(zip(*columns, strict=True))
        return values if self._is_positional else [dict(zip(self._names, row, strict=True)) for row in values]


def _execute(connection: Connection, text: str, parameters: list[Any]) -> Sequence[Any]:
    if not connection.get_execution_options().keys() <= _OWN_OPTIONS or connection.dispatch.before_cursor_execute:
        # A user's connection has hooks that must see each statement.
        result = connection.exec_driver_sql(text, parameters)
        return result.all() if result.returns_rows else ()
    if not connection.in_transaction():
        connection.begin()
    pooled, cursor = connection.connection, None
    try:
        cursor = pooled.cursor()
        if len(parameters) == 1:
            cursor.execute(text, parameters[0])
        else:
            cursor.executemany(text, parameters)
        rows = cursor.fetchall() if cursor.description else ()
        cursor.close()
    except BaseException as error:
        # It wraps the error, and discards a connection that is broken or was interrupted.
        connection._handle_dbapi_exception(error, None, None, cursor, None)
    return rows


def _converter(type_: Any, dialect: Dialect) -> Callable[[Any], Any] | None:
    if isinstance(type_, Double):  # every driver takes an int or a float as it is
        return None
    convert: Callable[[Any], Any] | None = type_.dialect_impl(dialect).bind_processor(dialect)
    # The rows of one write have the same time, and converting it costs more than the rest of a row.
    return lru_cache(maxsize=1)(convert) if convert and isinstance(type_, Moment) else convert


def is_mysql(connection: Connection) -> bool:
    return connection.dialect.name in ("mysql", "mariadb")


def in_sqlite_transaction(connection: Connection) -> bool:
    return bool(connection.connection.driver_connection.in_transaction)  # type: ignore[union-attr]


def skip_transaction(connection: Connection) -> None:
    """Spare reads the round trips of BEGIN and ROLLBACK. Other drivers would spend as many on the switch."""
    driver: Any = connection.connection.driver_connection
    # A pool's hook of the user's may have begun one already, to set the search path.
    if connection.dialect.driver == "psycopg" and not driver.pgconn.transaction_status:
        connection.execution_options(isolation_level="AUTOCOMMIT")


def by_primary_key(statement: S, table: Table) -> S:
    """Force a locking statement onto the primary key. MySQL would scan, and wait for each uncommitted row."""
    hinted: Any = statement
    for dialect in ("mysql", "mariadb"):
        hinted = hinted.with_hint(selectable=table, text="FORCE INDEX (PRIMARY)", dialect_name=dialect)
    return cast(S, hinted)


class JsonList(TypeDecorator[Sequence[Any]]):
    """A JSON list is one parameter of text. psycopg would adapt an array item by item, in Python."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[Any] | None, dialect: Dialect) -> str:
        try:
            return msgspec.json.encode(value, enc_hook=_plain_text).decode()
        except UnicodeEncodeError:
            return json.dumps(value)  # a lone surrogate is the database's to judge


def _plain_text(value: object) -> str:
    """msgspec refuses subclasses of str, such as Django's SafeString, which the drivers take."""
    if not isinstance(value, str):
        raise TypeError(f"A {type(value).__name__} cannot be stored here. Give text or a number.")
    return "".join(value)


def json_list(name: str) -> ColumnElement[Any]:
    """Return the list bound as `name`, as PostgreSQL's JSON."""
    return sql_cast(sql_cast(bindparam(name, type_=JsonList), Text), JSON)


def json_items(name: str) -> ColumnElement[str]:
    """Return the items of the list bound as `name`, as PostgreSQL's rows of text."""
    return func.json_array_elements_text(json_list(name))


def listed_keys(dialect: str) -> Select[*tuple[Any, ...]]:
    """Select the list bound as `ids` as a column called `value`, on PostgreSQL or SQLite."""
    if dialect == "postgresql":
        return select(json_items("ids").label("value"))
    return select(literal_column("value")).select_from(func.json_each(bindparam("ids", type_=JsonList)))


def is_listed(column: ColumnElement[str], dialect: str) -> ColumnElement[bool]:
    """Match the list bound as `ids`. Where that can be one parameter, the statement's text never changes."""
    if dialect == "postgresql":
        return column == any_(func.array(listed_keys(dialect).scalar_subquery()))
    return column.in_(listed_keys(dialect) if dialect == "sqlite" else bindparam("ids", expanding=True))


def is_among_numbers(column: ColumnElement[int], name: str, dialect: str) -> ColumnElement[bool]:
    """Match the numbers bound as `name`. Where they can be one parameter, no Python code handles each."""
    if dialect == "postgresql":
        return column == any_(func.array(select(sql_cast(json_items(name), BigInteger)).scalar_subquery()))
    if dialect == "sqlite":
        return column.in_(select(literal_column("value")).select_from(func.json_each(bindparam(name, type_=JsonList))))
    return column.in_(bindparam(name, expanding=True))


def starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """Match a prefix of ASCII keys. It is written as a range, so that every database uses the index."""
    return and_(column >= prefix, column < prefix + "~")


def with_prefixes(connection: Connection, query: Select[*tuple[Any, ...]], prefixes: Iterable[str]) -> Iterator[Any]:
    """Yield the rows of a constant query whose first column starts with one of the prefixes, as in `starts_with`."""
    # With many more ranges, PostgreSQL scans a table that it has no statistics of.
    for chunk in chunks(prefixes, 20 if connection.dialect.name == "postgresql" else 100):
        starts = {f"prefix_{number}": prefix for number, prefix in enumerate(chunk)}
        ends = {f"{name}_end": f"{prefix}~" for name, prefix in starts.items()}
        yield from _prefixed(query, tuple(starts)).run(connection, **starts, **ends)


@cache
def _prefixed(query: Select[*tuple[Any, ...]], names: Names) -> Statement:
    column = query.selected_columns[0]
    ranges = [(column >= bindparam(name)) & (column < bindparam(f"{name}_end")) for name in names]
    return Statement(lambda _dialect: query.where(or_(*ranges)))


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


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
