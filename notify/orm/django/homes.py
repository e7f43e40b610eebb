"""The origin of each Django model, an alias and a search path, is tracked and compared with its class's home."""

import weakref
from contextlib import closing
from contextvars import Context
from functools import cache, partial
from typing import Any

from django.db import connections, router

from notify.orm import homes
from notify.orm.django.databases import ask, split_table, url_of
from notify.orm.homes import HOME, SEARCH_PATH_QUERIES, Place, may_move_path
from notify.store.engines import database_identity
from notify.tenancy import TenantId

Origin = tuple[str, tuple[str, ...] | None]
"""The path is None while it is the one that the alias connects with. Plain values, since models get pickled."""

_CURSOR_CLASS = {"postgresql": "cursor_factory", "mysql": "cursorclass"}
_trackers: "weakref.WeakKeyDictionary[Any, _Tracker]" = weakref.WeakKeyDictionary()


class _Tracker:
    """A tracker sees the statements of one of the driver's connections, and tells when its path may have changed."""

    def __init__(self, vendor: str) -> None:
        self.path: tuple[str, ...] | None = None
        self.is_stale = False
        self._has_transactions = vendor == "postgresql"  # nothing undoes MySQL's USE
        self._may_be_undone = False
        self._last_set: str | None = None

    def before(self, raw: Any, statement: str, parameters: object) -> None:
        if self._may_be_undone and (not raw.info.transaction_status or statement.startswith("ROLLBACK")):
            self.is_stale, self._last_set, self._may_be_undone = True, None, bool(raw.info.transaction_status)
        if statement == self._last_set:  # django-tenants repeats it before every query
            return
        sets_config = "set_config" in statement and "search_path" in str(parameters)
        if sets_config or may_move_path(statement):
            self.is_stale = True
            self._last_set = statement if statement.startswith(("SET", "USE")) and not parameters else None
            self._may_be_undone = self._has_transactions and (not raw.autocommit or bool(raw.info.transaction_status))


@cache
def _tracked(base: Any) -> type:
    def execute(self: Any, query: Any, *arguments: Any, **named: Any) -> Any:
        if self.connection is not None and (tracker := _trackers.get(self.connection)):
            tracker.before(self.connection, str(query), (*arguments, *named.values()) if arguments or named else None)
        return base.execute(self, query, *arguments, **named)

    return type(base.__name__, (base,), {"execute": execute, "__slots__": ()})


def _raw(connection: Any) -> Any:
    """The result is the driver's connection, even behind a pool's wrapper, or None if it cannot be followed."""
    raw = getattr(connection.connection, "driver_connection", connection.connection)
    return raw if getattr(raw, _CURSOR_CLASS.get(connection.vendor, ""), None) else None


def track(connection: Any) -> None:
    """The driver's own cursors are followed, since a backend may set the path on one, unseen by Django."""
    if (raw := _raw(connection)) is not None and raw not in _trackers:
        name = _CURSOR_CLASS[connection.vendor]
        setattr(raw, name, _tracked(getattr(raw, name)))
        _trackers[raw] = _Tracker(connection.vendor)


def search_path(connection: Any, cursor: Any) -> tuple[str, ...]:
    cursor.execute(SEARCH_PATH_QUERIES[connection.vendor])
    return tuple(row[0] for row in cursor.fetchall())


def last_used(alias: str) -> Origin:
    """The origin is where this thread's last statement on that alias ran. The server is asked only after a change."""
    connection: Any = connections[alias]
    if (raw := _raw(connection)) is None:
        return alias, None
    if (tracker := _trackers.get(raw)) is None:  # it was opened before the apps were ready
        track(connection)
        tracker = _trackers[raw]
        tracker.is_stale = True
    if tracker.is_stale:
        # The driver's own cursor, so that logs and assertNumQueries see only the user's statements.
        with connection.wrap_database_errors, raw.cursor() as cursor:
            tracker.path, tracker.is_stale = search_path(connection, cursor), False
    return alias, tracker.path


def note(model: Any, origin: Origin) -> None:
    state = vars(model._state)
    if origin[1] is None:
        state.pop("notify_path", None)
    else:
        state["notify_path"] = origin[1]


def origin_of(model: Any) -> Origin | None:
    return None if model._state.adding else (model._state.db, getattr(model._state, "notify_path", None))


_DRAWS = 200
_HAS_TABLE = (
    "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = :table) "
    "FROM pg_namespace WHERE nspname = :schema"
)


def compare(origin: Origin, cls: Any, tenant: TenantId | None) -> Place:
    """The comparison reads only the catalog, since the caller's transaction may have locked the tables."""
    alias, path = origin
    home = connections[router.db_for_write(cls)]
    if alias == home.alias and path is None and tenant is None:
        return HOME  # most apps end here, with no query
    if alias != home.alias and not _is_same_database(connections[alias], home, cls):
        has_same_table = split_table(home, cls)[1] in home.introspection.table_names(include_views=True)
        return homes.in_another_database(alias, has_same_table=has_same_table)
    if not (home.vendor == "postgresql" or (home.vendor == "mysql" and alias == home.alias)):
        return HOME
    return _compare_schemas(Context().run(_first_path, alias) if path is None else path, home, cls)


def _is_same_database(origin: Any, home: Any, cls: Any) -> bool:
    """A replica counts as its primary. The project may say that it is one, or else the servers are asked."""
    if origin.settings_dict["TEST"]["MIRROR"] == home.alias:
        return True
    if any(router.db_for_read(cls) == origin.alias for _ in range(_DRAWS)):  # a router may pick one at random
        return True
    if origin.vendor != home.vendor or home.vendor not in ("sqlite", "postgresql", "mysql"):
        return False
    if database_identity(url_of(origin.alias)) == database_identity(url_of(home.alias)):
        return not (home.vendor == "sqlite" and home.is_in_memory_db())
    query = homes.identity_query(home.vendor)
    return home.vendor != "sqlite" and homes.is_same_database(ask(origin, query, {}), ask(home, query, {}))


def _first_path(alias: str) -> tuple[str, ...]:
    with closing(connections.create_connection(alias)) as connection, connection.cursor() as cursor:
        return search_path(connection, cursor)


def _compare_schemas(path: tuple[str, ...], home: Any, cls: Any) -> Place:
    with home.cursor() as cursor:
        home_path = search_path(home, cursor)
    if home.vendor == "postgresql":
        # A schema that the caller's transaction has just made is not in sight here, but the worker's path may name it.
        named = [part.strip(' "') for part in ask(home, "SHOW search_path", {})[0].split(",")]
        home_path = (*(schema for schema in path if schema in named and schema not in home_path), *home_path)
    if path == home_path:
        return HOME
    # Its own table first, then those that a renderer's lazy loads would read.
    related = (field.related_model for field in cls._meta.get_fields() if field.related_model)
    tables = list(dict.fromkeys(split_table(home, each) for each in (cls, *related)))
    for named_schema, table in tables:
        has_table = partial(_has_table, home, table)
        schema, homes_schema = (named_schema or next(filter(has_table, each), None) for each in (path, home_path))
        if schema is not None and schema != homes_schema:
            return homes.in_another_schema(table, schema, homes_schema, is_own_table=table == tables[0][1])
    return HOME


def _has_table(connection: Any, table: str, schema: str) -> bool:
    """A schema that is not in sight yet is taken to have it."""
    row = ask(connection, _HAS_TABLE, {"table": table, "schema": schema}) if connection.vendor == "postgresql" else None
    return row is None or bool(row[0])
