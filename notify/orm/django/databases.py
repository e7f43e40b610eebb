"""The store reaches Django's databases by URL, and writes through their connections."""

import re
from collections.abc import Mapping
from copy import copy
from datetime import datetime
from functools import cache
from typing import Any

from django.db import connections
from sqlalchemy import URL, Connection, DateTime, Dialect, Engine, NullPool
from sqlalchemy.dialects import sqlite

from notify.errors import ConfigurationError
from notify.orm.django import compat
from notify.store.database import Store
from notify.store.engines import database_identity
from notify.store.url_options import tls_options

_LIBPQ = ("service", "passfile", "options", "target_session_attrs", "connect_timeout", "gssencmode", "require_auth")
_MYSQL = ("unix_socket", "read_default_file", "read_default_group", "init_command", "connect_timeout")


def url_of(alias: str) -> URL:
    connection: Any = connections[alias]
    settings = connection.settings_dict
    options, host = settings["OPTIONS"], settings["HOST"] or None
    if connection.vendor == "sqlite":
        return URL.create("sqlite", database=str(settings["NAME"]))
    if connection.vendor == "postgresql":
        driver, socket = "postgresql+psycopg", "host"
        query = {name: str(value) for name, value in options.items() if name.startswith(_LIBPQ)}
        if role := options.get("assume_role"):
            query["options"] = f"{query.get('options', '')} -c role={role}".strip()
    elif connection.vendor == "mysql":
        driver, socket = f"mysql+{connection.Database.__name__.lower()}", "unix_socket"
        query = {name: str(value) for name, value in options.items() if name.startswith(_MYSQL)}
        query["charset"] = "utf8mb4"
    else:
        raise ConfigurationError(
            f'DATABASES[{alias!r}] is {connection.display_name}. Give NOTIFY["database"] the URL of a SQLite, '
            "PostgreSQL or MySQL database."
        )
    query |= tls_options(options)
    if host and host.startswith("/"):
        query[socket], host = host, None
    port = int(settings["PORT"]) if settings["PORT"] else None
    user, password = settings["USER"] or None, settings["PASSWORD"] or None
    return URL.create(driver, user, password, host, port, settings["NAME"] or None, query)


def ask(connection: Any, statement: str, values: Mapping[str, Any]) -> Any:
    """The result is the first row of a statement that has `:name` parameters, or None."""
    with connection.cursor() as cursor:
        cursor.execute(re.sub(r":(\w+)", r"%(\1)s", statement), values or None)
        return cursor.fetchone()


def split_table(connection: Any, cls: Any) -> tuple[str | None, str]:
    """The result is the schema, if the model's `db_table` names one, and the table."""
    quoted = connection.ops.quote_name(cls._meta.db_table)
    schema, _, table = quoted[1:-1].rpartition(f"{quoted[0]}.{quoted[0]}")
    return schema or None, table


@cache
def holds(alias: str, store: Store) -> bool:
    """A database holds the store if both its identity and its driver are the store's."""
    try:
        url = url_of(alias)
    except ConfigurationError:
        return False
    return database_identity(url) == store.identity and url.get_driver_name() == store.url.get_driver_name()


def borrow(alias: str, store: Store) -> Connection:
    """The store borrows Django's own connection in this thread. Its transaction stays Django's to end."""
    compat.check_usable(connections[alias])
    return _engine(alias, store).connect()


@cache
def _engine(alias: str, store: Store) -> Engine:
    dialect: Any
    if store.is_sqlite:
        dialect = sqlite.dialect(dbapi=store.engine.dialect.dbapi)
        dialect.colspecs = {**dialect.colspecs, DateTime: _ParsedByDjango}
    else:
        store.check_schema()  # by connecting, the dialect learns the server's version
        dialect = copy(store.engine.dialect)
    dialect.do_commit = dialect.do_rollback = dialect.do_close = dialect.do_terminate = lambda _: None
    pool = NullPool(lambda: connections[alias].connection, reset_on_return=None, dialect=dialect)
    return Engine(pool, dialect, store.url, hide_parameters=True)


class _ParsedByDjango(sqlite.DATETIME):
    """Django's SQLite connections turn a column's text into a datetime, though not an expression's."""

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return lambda value: datetime.fromisoformat(value) if isinstance(value, str) else value
