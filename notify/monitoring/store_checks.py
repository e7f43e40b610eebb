"""Checks the database, and states where "accepted means kept" ends."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from sqlalchemy import inspect, text

from notify.errors import SchemaError
from notify.monitoring.findings import Examined, Finding
from notify.store.schema import VERSION, check_version
from notify.store.tables import metadata

_MYSQL = {"innodb_flush_log_at_trx_commit": ("SELECT @@innodb_flush_log_at_trx_commit", ("0", "2"))}
# Each setting's query, and the values under which a commit is not yet on disk.
_UNSAFE: dict[str, Mapping[str, tuple[str, tuple[str, ...]]]] = {
    "postgresql": {name: (f"SHOW {name}", ("off",)) for name in ("fsync", "synchronous_commit")},
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def schema(app: Examined) -> tuple[Finding, bool]:
    """Also says whether the tables can be read. Raises what is wrong with them."""
    store = app.store
    if store.is_sqlite and not Path(store.url.database or "").parent.is_dir():
        raise SchemaError(f"The folder of {store.name} does not exist. Make it, or correct the database setting.")
    version = store.version() if not store.is_sqlite or store.has_tables() else None
    if store.is_sqlite and (version is None or version < VERSION):
        return Finding("database", "note", f"{store.name} gets its tables on first use."), False
    check_version(version, store.name)
    present = store.query(lambda connection: inspect(connection).get_table_names())
    if missing := sorted(metadata.tables.keys() - present):
        raise SchemaError(
            f"{store.name} has lost {', '.join(missing)}. Restore from a backup; "
            "if Alembic's autogenerate dropped it, give Alembic skip_notify_tables."
        )
    return Finding("database", "ok", f"{store.name} has the current tables."), True


def durability(app: Examined) -> Iterator[Finding]:
    with app.store.read() as connection:
        for name, (query, unsafe) in _UNSAFE.get(connection.dialect.name, {}).items():
            if (value := str(connection.scalar(text(query)))) in unsafe:
                yield Finding("database", "warn", f"{name} is {value}, so a power cut can lose accepted jobs.")


def limits(app: Examined) -> Iterator[Finding]:
    if "deferred" in (app.settings.queue_url, *app.settings.connections.values()):
        yield Finding("limits", "note", "A job on the deferred connection is lost if its web process ends first.")
    yield Finding(
        "limits",
        "note",
        "A queue is as durable as its database or broker is set up to be: a failover or a restored backup can lose "
        "the newest jobs.",
    )
