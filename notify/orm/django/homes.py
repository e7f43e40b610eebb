"""Compares where a Django model came from with where a worker would look for its key."""

from contextlib import closing
from contextvars import Context
from functools import partial
from typing import Any

from django.db import connections, router

from notify.orm import homes
from notify.orm.base import HOME, Place
from notify.orm.django import origins
from notify.orm.django.databases import ask, split_table, url_of
from notify.orm.django.origins import Origin
from notify.store.engines import database_identity
from notify.tenancy import TenantId

_DRAWS = 200
_HAS_TABLE = (
    "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = :table) "
    "FROM pg_namespace WHERE nspname = :schema"
)


def compare(origin: Origin, cls: Any, tenant: TenantId | None) -> Place:
    """It reads only the catalog, since the caller's transaction may have locked the tables."""
    alias, path = origin
    home = connections[router.db_for_write(cls)]
    if alias == home.alias and path is None and tenant is None:
        return HOME  # most apps end here, with no query
    if alias != home.alias and not _is_same_database(connections[alias], home, cls):
        has_twin = split_table(home, cls)[1] in home.introspection.table_names(include_views=True)
        return homes.in_another_database(alias, has_twin=has_twin)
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
        return origins.search_path(connection, cursor)


def _compare_schemas(path: tuple[str, ...], home: Any, cls: Any) -> Place:
    with home.cursor() as cursor:
        home_path = origins.search_path(home, cursor)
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
