"""This module checks the tables' version and migrates them."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from notify.errors import SchemaError
from notify.store.dialects import is_mysql

VERSION = "0002"
VERSION_TABLE = "notify_schema_version"
_MIGRATION_LOCK = 0x6E6F74696679


def stored_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return version


def check_version(version: str | None, database: str) -> None:
    if version is None:
        raise SchemaError(f"{database} has no notify tables yet. Run `notify migrate`, or call app.migrate().")
    if version < VERSION:
        raise SchemaError(f"The notify tables in {database} are older than this release. Run `notify migrate`.")
    if version > VERSION:
        raise SchemaError(
            f"The notify tables in {database} come from a newer release (schema {version}; this one has {VERSION}). "
            "Upgrade notify-via here."
        )


def upgrade(connection: Connection, database: str) -> None:
    """Bring the tables up to date, inside the caller's transaction."""
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
    if not is_mysql(connection):
        _upgrade(connection, database)
        return
    connection.execute(text("SELECT GET_LOCK('notify_migration', 600)"))
    try:
        _upgrade(connection, database)
        connection.exec_driver_sql("COMMIT")  # before the next process gets the lock
    finally:
        connection.execute(text("SELECT RELEASE_LOCK('notify_migration')"))


def _upgrade(connection: Connection, database: str) -> None:
    version = stored_version(connection)
    if version is not None and version >= VERSION:
        check_version(version, database)
        return
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    # Not through alembic.command, whose module globals other threads and the user's own migrations share.
    scripts = ScriptDirectory(str(Path(__file__).with_name("migrations")))
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE, "found": version})
    for script in reversed(list(scripts.walk_revisions())):
        if version is None or script.revision > version:
            script.module.upgrade(Operations(context))
            context.stamp(scripts, script.revision)


def skip_notify_tables(name: str | None, type_: str, _parent_names: object = None) -> bool:
    """Pass as `context.configure(include_name=skip_notify_tables)`, so that autogenerate leaves our tables alone."""
    from notify.store.tables import metadata

    return not (type_ == "table" and (name in metadata.tables or name == VERSION_TABLE))
