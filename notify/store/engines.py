"""This module builds the sync engines behind the `database` setting, whatever form it was given in."""

import inspect
import math
import sqlite3
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, MissingGreenlet

from notify._util.text import suggestion
from notify.errors import ConfigurationError
from notify.store import url_options

LOCK_WAIT = 15
"""A writer waits this many seconds for SQLite's write lock."""

_PING_EVERY = 1.0
_SYNC_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mysql": "pymysql", "mariadb": "pymysql"}
_ASYNC_DRIVERS = {"aiosqlite", "asyncpg", "psycopg_async", "aiomysql", "asyncmy"}
_BACKENDS = {"postgres": "postgresql", "mysql2": "mysql"}
_EXTRAS = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}
_MYSQL_OFFERS_TLS = 1 << 11
_PORTS = {"postgresql": 5432, "mysql": 3306}
# Without these, a server that has vanished holds a worker for the operating system's quarter of an hour.
_POSTGRES_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}


def sync_url(database: Any) -> URL:
    """Return the URL of a string, engine or async engine, with a sync driver and that driver's options."""
    given = getattr(database, "url", database)
    is_jdbc = isinstance(given, str) and given.strip().startswith("jdbc:")
    try:
        url = make_url(given.strip().removeprefix("jdbc:") if isinstance(given, str) else given)
    except (ArgumentError, ValueError):
        raise ConfigurationError(
            "`database` must be an engine or a URL such as sqlite:///notify.db or postgresql://user:password@host/name."
        ) from None
    if "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
        raise ConfigurationError("The password in `database` seems to hold an @; write it as %40.")
    backend, _, driver = url.drivername.partition("+")
    backend = _BACKENDS.get(backend, backend)
    if backend not in _SYNC_DRIVERS:
        raise ConfigurationError(f"`database` is {backend!r}; use one of: {', '.join(_SYNC_DRIVERS)}.")
    if not driver or driver in _ASYNC_DRIVERS:
        driver = _SYNC_DRIVERS[backend]
    if backend == "sqlite":
        if (path := _sqlite_file(url)) is None:
            raise ConfigurationError(
                "An in-memory SQLite database cannot be shared with workers or their threads. "
                "Give `database` a file; in tests, use Notification.fake() or the notify_app fixture."
            )
        url = URL.create("sqlite", database=path)
    url = url.set(drivername=f"{backend}+{driver}")
    if driver not in ("psycopg", "psycopg2", "pymysql") or _is_sync_engine(database):
        return url
    if isinstance(engine := getattr(database, "sync_engine", database), Engine):
        url = url.update_query_dict(_tls_options_of(engine))
    return url_options.translated(url, jdbc=is_jdbc)


def _is_sync_engine(database: Any) -> bool:
    return isinstance(database, Engine) and not database.dialect.is_async


class _NotConnecting(Exception):
    """This exception ends a connect once its arguments are known."""


_tls_options: "weakref.WeakKeyDictionary[Engine, dict[str, str]]" = weakref.WeakKeyDictionary()


def _tls_options_of(engine: Engine) -> dict[str, str]:
    """Return the TLS options in an async engine's `connect_args`, which SQLAlchemy shows only to a connect hook."""
    if engine not in _tls_options:
        arguments: dict[str, Any] = {}
        thread = threading.get_ident()

        def note(_dialect: object, _record: object, _positional: object, named: dict[str, Any]) -> None:
            if threading.get_ident() == thread:
                arguments.update(named)
                raise _NotConnecting

        event.listen(engine, "do_connect", note)
        try:
            with suppress(_NotConnecting, MissingGreenlet):  # an async_creator has no arguments
                engine.pool.recreate().connect().invalidate()
        finally:
            event.remove(engine, "do_connect", note)
        _tls_options[engine] = url_options.tls_options(arguments)
    return _tls_options[engine]


def _sqlite_file(url: URL) -> str | None:
    name = (url.database or "").removeprefix("file:")
    if name in ("", ":memory:") or url.query.get("mode") == "memory":
        return None
    return str(Path(name).resolve())


_identities: "weakref.WeakKeyDictionary[Engine, tuple[object, ...]]" = weakref.WeakKeyDictionary()


def engine_identity(engine: Engine) -> tuple[object, ...]:
    # By engine, not by URL: a relative path names another file after a chdir.
    if engine not in _identities:
        _identities[engine] = database_identity(engine.url)
    return _identities[engine]


def database_identity(url: URL) -> tuple[object, ...]:
    """Return a value that is equal for two URLs of one database, whatever their driver or user."""
    backend = url.get_backend_name().replace("mariadb", "mysql")
    if backend == "sqlite":
        return (backend, _sqlite_file(url))
    host = str(url.host or url.query.get("host") or "localhost").lower()
    if host in ("127.0.0.1", "::1") or host.startswith("/"):
        host = "localhost"
    return (backend, host, str(url.port or url.query.get("port") or _PORTS.get(backend)), url.database or url.username)


def store_engine(url: URL, database: Any) -> Engine:
    """Build an engine with its own pool, so that users' code cannot leave lease renewals without a connection."""
    if url.get_backend_name() == "sqlite":
        # The connection that wrote last is the only one whose page cache is still valid.
        engine = plain_engine(url, pool_use_lifo=True)
        event.listen(engine, "connect", _make_durable)
        return engine
    if _is_sync_engine(database):
        # The copied pool keeps the user's connect arguments and hooks.
        engine = _create(url, pool=database.pool.recreate(), isolation_level="READ COMMITTED")
    else:
        engine = plain_engine(url, isolation_level="READ COMMITTED")
    if url.get_driver_name() == "psycopg":
        event.listen(engine, "connect", _prepare_nothing)
    elif url.get_driver_name() in ("pymysql", "mysqldb"):
        event.listen(engine, "connect", _speak_all_of_unicode)
    return engine


def plain_engine(url: URL, **options: Any) -> Engine:
    if url.get_backend_name() == "sqlite":
        return _create(url, connect_args={"timeout": LOCK_WAIT}, max_overflow=-1, **options)
    driver = url.get_driver_name()
    if driver.startswith("psycopg"):
        url = url.set(query={**_POSTGRES_TIMEOUTS, **url.query})
    elif driver == "pymysql":
        url = url.set(query={"charset": "utf8mb4", **url.query})
    engine = _create(url, pool_pre_ping=True, max_overflow=-1, **options)
    if driver == "psycopg":
        from psycopg.pq import Conninfo

        _check_options(engine.url, [option.keyword.decode() for option in Conninfo.get_defaults()])
        event.listen(engine, "connect", _prepare_nothing)
        _ping_sparingly(engine.dialect)
    elif driver == "pymysql":
        known = [*inspect.signature(engine.dialect.loaded_dbapi.Connection).parameters]
        _check_options(engine.url, [*known, "ssl_capath", "ssl_cipher", "ssl_check_hostname"])
        if "ssl_check_hostname" in url.query:
            event.listen(engine, "connect", _refuse_plain_text, insert=True)
    return engine


def _check_options(url: URL, known: list[str]) -> None:
    for name, values in url.normalized_query.items():
        if name not in known:
            raise ConfigurationError(
                f"{url.get_driver_name()} cannot honour the option {name!r} in `database`. {suggestion(name, known)}"
            )
        if name in ("ssl_ca", "ssl_cert", "ssl_key") and not Path(values[-1]).is_file():
            raise ConfigurationError(f"`database` names {values[-1]} as its {name}, and there is no such file.")


def _create(url: URL, **options: Any) -> Engine:
    try:
        return create_engine(url, hide_parameters=True, **options)
    except ImportError as error:
        extra = _EXTRAS[url.get_backend_name()]
        raise ConfigurationError(f"{error}. Install it with: pip install 'notify-via[{extra}]'") from None


def _prepare_nothing(connection: Any, _record: object) -> None:
    # Behind PgBouncer the next transaction has another session. And a plan that was prepared while the queue was
    # empty would scan the whole table after a burst.
    connection.prepare_threshold = None


def _ping_sparingly(dialect: Any) -> None:
    """Spare a busy connection the round trip at each checkout. One that the server has closed is still replaced."""
    ping, pinged_at = dialect.do_ping, weakref.WeakKeyDictionary[Any, float]()

    def do_ping(connection: Any) -> bool:
        if time.monotonic() - pinged_at.get(connection, -math.inf) > _PING_EVERY:
            pinged_at[connection] = time.monotonic()
            return bool(ping(connection))
        # Neither read waits. The first may get the server's last message, and the second raises at the end of file.
        connection.pgconn.consume_input()
        connection.pgconn.consume_input()
        return True

    dialect.do_ping = do_ping


def _refuse_plain_text(connection: Any, _record: object) -> None:
    """PyMySQL before 1.2 goes on without TLS if the server offers none."""
    if not connection.server_capabilities & _MYSQL_OFFERS_TLS:
        raise connection.OperationalError("TLS is required, but the server offers no TLS")


def _speak_all_of_unicode(connection: Any, _record: object) -> None:
    connection.set_character_set("utf8mb4")


def _make_durable(connection: sqlite3.Connection, _record: object) -> None:
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").close()
            break
        except sqlite3.OperationalError as error:
            # Changing the journal mode can report a lock without waiting for it.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous=FULL").close()
    # Every write empties the page caches of all other connections, so a large one would only hold memory.
    connection.execute("PRAGMA cache_size=-256").close()
