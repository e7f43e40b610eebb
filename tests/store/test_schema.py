import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, inspect, text

from notify import SchemaError
from notify.store import schema, tables
from notify.store.database import Store
from notify.store.schema import skip_notify_tables


@pytest.fixture
def new_store(database_url):
    stores = []
    yield lambda: stores.append(Store(database_url)) or stores[-1]
    for store in stores:
        store.close()


def described(engine):
    inspector = inspect(engine)
    return {
        name: (
            [(c["name"], repr(c["type"]), c["nullable"], c["default"]) for c in inspector.get_columns(name)],
            inspector.get_pk_constraint(name)["constrained_columns"],
            sorted((index["name"], index["column_names"]) for index in inspector.get_indexes(name)),
        )
        for name in set(inspector.get_table_names()) - {schema.VERSION_TABLE}
    }


@pytest.mark.databases
def test_the_migrations_make_what_tables_py_describes(new_store):
    store = new_store()
    store.migrate()
    migrated = described(store.engine)
    tables.metadata.drop_all(store.engine)
    tables.metadata.create_all(store.engine)
    assert migrated == described(store.engine)
    assert len(migrated) == len(tables.metadata.tables)
    assert all(name.startswith("notify_") for name in migrated)


def test_the_version_is_the_last_migration():
    assert ScriptDirectory(str(Path(schema.__file__).with_name("migrations"))).get_heads() == [schema.VERSION]


@pytest.mark.databases
def test_several_may_migrate_at_once(new_store):
    stores, start = [new_store() for _ in range(4)], threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda store: (start.wait(), store.migrate()), stores))
    with new_store().read() as connection:
        assert connection.scalars(text(f"SELECT * FROM {schema.VERSION_TABLE}")).all() == [schema.VERSION]


@pytest.mark.databases("mariadb")
def test_a_migration_that_was_cut_short_can_be_run_again(new_store):
    store = new_store()
    store.migrate()
    whole = described(store.engine)
    with store.write() as connection:
        connection.execute(text(f"DELETE FROM {schema.VERSION_TABLE}"))
        connection.execute(text("DROP TABLE notify_forgotten"))
        connection.execute(text("DROP INDEX notify_inbox_unread ON notify_inbox"))
    store.migrate()
    assert described(store.engine) == whole


@pytest.mark.databases("postgres", "mariadb")
def test_missing_older_and_newer_tables_each_name_the_fix(new_store, monkeypatch):
    store = new_store()
    with pytest.raises(SchemaError, match=r"no notify tables yet.*notify migrate"):
        store.check_schema()
    new_store().migrate()
    store.check_schema()
    monkeypatch.setattr(schema, "VERSION", "9999")
    with pytest.raises(SchemaError, match=r"older.*notify migrate"):
        new_store().check_schema()
    monkeypatch.setattr(schema, "VERSION", "0000")
    for call in (new_store().check_schema, new_store().migrate):
        with pytest.raises(SchemaError, match=r"newer release.*Upgrade"):
            call()


def test_sqlite_migrates_unasked_but_never_backwards(new_store, monkeypatch):
    store = new_store()
    store.check_schema()
    assert store.version() == schema.VERSION
    monkeypatch.setattr(schema, "VERSION", "0000")
    with pytest.raises(SchemaError, match="newer release"):
        new_store().check_schema()


def test_the_filter_stops_autogenerate_from_dropping_our_tables_and_no_others(app):
    def dropped(**options):
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())
        return {change[1].name for change in changes}

    with app.store.write() as connection:
        connection.execute(text("CREATE TABLE notify_me_too (id int)"))
        assert dropped() > {"notify_jobs", schema.VERSION_TABLE}
        assert dropped(include_name=skip_notify_tables) == {"notify_me_too"}
