"""`database` as a URL, an engine or an async engine."""

import sys
import threading

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

from notify import ConfigurationError, current_job
from notify.store.database import Store
from notify.store.engines import database_identity, sync_url
from tests.jobs.samples import Task, script
from tests.support.shop import Note, User

ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg"}


@pytest.mark.databases
def test_every_form_reaches_the_same_tables_and_models(make_app, database_url, engine, save, push):
    url = make_url(database_url)
    backend = url.get_backend_name()
    forms = [f" {url.set(drivername=backend)}\n", url, engine]
    if backend in ASYNC_DRIVERS:
        forms.append(create_async_engine(url.set(drivername=f"{backend}+{ASYNC_DRIVERS[backend]}")))
    else:
        forms += [url.set(drivername="mysql+aiomysql"), url.set(drivername="mariadb")]
    user = save(User())
    for form in forms:
        app = make_app(database=form)
        user.notify(Note(), idempotency_key=str(len(push.sent)))
        app.drain()
    assert len(push.sent) == len(forms)


@pytest.mark.databases
def test_the_stores_writes_are_transactions_even_from_an_autocommit_engine(database_url):
    store = Store(create_engine(database_url, isolation_level="AUTOCOMMIT"))
    store.migrate()
    for _ in range(2):
        with pytest.raises(KeyError), store.write() as connection:
            connection.execute(text("INSERT INTO notify_controls VALUES ('a', 'b')"))
            raise KeyError
    assert store.query(lambda connection: connection.scalar(text("SELECT count(*) FROM notify_controls"))) == 0
    store.close()


@pytest.mark.databases("postgres")
def test_an_engines_connect_arguments_are_kept_but_its_pool_is_not_shared(database_url):
    engine = create_engine(database_url, connect_args={"application_name": "shop"}, pool_size=1, max_overflow=0)
    store = Store(engine)
    with engine.connect():
        store.migrate()
        assert store.query(lambda connection: connection.scalar(text("SHOW application_name"))) == "shop"
    store.close()
    engine.dispose()


def test_sqlite_is_durable_and_takes_its_lock_first(app):
    with app.store.write() as connection:
        assert connection.connection.driver_connection.in_transaction
        pragmas = [connection.scalar(text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")]
    assert pragmas == ["wal", 2]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("postgres://u@db/shop", "postgresql+psycopg://u@db/shop"),
        ("postgresql+asyncpg://u@db/shop?ssl=require", "postgresql+psycopg://u@db/shop?sslmode=require"),
        ("postgresql+psycopg2://u@db/shop", "postgresql+psycopg2://u@db/shop"),
        ("mysql+asyncmy://u@db/shop", "mysql+pymysql://u@db/shop"),
    ],
)
def test_the_sync_driver_is_chosen(given, expected):
    assert str(sync_url(given)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("notify.db", "such as sqlite:///"),
        ("sqlite://", "in-memory"),
        ("sqlite:///file:a?mode=memory&uri=true", "in-memory"),
        ("oracle://u:hunter22@db/shop", "use one of"),
        ("postgresql://u:hunter22@db:port/shop", "such as sqlite:///"),
        ("postgresql://u:p@hunter22@db/shop", "%40"),
    ],
)
def test_a_bad_value_names_the_fix_and_not_the_password(given, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        Store(given)
    assert "hunter22" not in str(raised.value)


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(ConfigurationError, match=r"notify-via\[mysql\]"):
        Store("mysql://u@127.0.0.1/shop").migrate()


def test_which_urls_name_one_database():
    def same(one, other):
        return database_identity(make_url(one)) == database_identity(make_url(other))

    assert same("postgresql://a@localhost/shop", "postgresql+asyncpg://b:x@127.0.0.1:5432/shop")
    assert same("sqlite:///a/../shop.db", "sqlite+aiosqlite:///shop.db")
    assert not same("postgresql://a@db/shop", "postgresql://a@db:6432/shop")
    assert not same("postgresql://a@db/shop", "postgresql://a@db/other")


@pytest.mark.databases
def test_ten_jobs_at_a_time_keep_their_connections(make_app, database_url):
    app, all_connected, connections = make_app(database=database_url), threading.Barrier(10), set()

    def connect(_job):
        connections.add(current_job().session.connection().connection.dbapi_connection)
        all_connected.wait(10)

    for _ in range(2):
        script["task"] = [connect] * 10
        for _ in range(10):
            Task().dispatch(tries=1)
        assert app.drain() == 10
    assert (len(connections), app.failed.list()) == (10, [])
