import gc
import os
import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import create_engine, event, inspect
from sqlalchemy.orm import Session

from tests.support.brokers import AWS, Beanstalkd, Moto, RabbitMq, Redis
from tests.support.databases import MariaDB, Postgres

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest_plugins = ["pytester", "tests.support.quick"]

DATABASES = ("sqlite", "postgres", "mariadb")


def pytest_collection_finish():
    """Or every full collection would walk all the imported libraries."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    """A test runs on SQLite, unless it is marked `databases`: alone for all of them, or with their names."""
    if (marker := metafunc.definition.get_closest_marker("databases")) and "database_url" in metafunc.fixturenames:
        kinds = marker.args or DATABASES
        cases = [kind if kind == "sqlite" else pytest.param(kind, marks=pytest.mark.processes) for kind in kinds]
        metafunc.parametrize("database_url", cases, indirect=True)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings or AWS account, or another test's default app, listeners or tasks."""
    from notify import context, schedule
    from notify.events import bus

    for name in list(os.environ):
        if name.startswith(("NOTIFY_", "AWS_", "CELERY_")):
            monkeypatch.delenv(name)
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    context.set_default(None)
    listeners = bus.all_listeners()
    yield
    bus.unregister(lambda listener: listener not in listeners)
    schedule.clear()
    if (app := context.set_default(None)) is not None and hasattr(app, "close"):
        app.close()


@pytest.fixture(scope="session")
def postgres(starts_processes):
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb(starts_processes):
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def redis(starts_processes):
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def beanstalkd(starts_processes):
    with Beanstalkd() as server:
        yield server


@pytest.fixture(scope="session")
def moto(starts_processes):
    with Moto() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq(starts_processes):
    with RabbitMq() as server:
        yield server


@pytest.fixture
def database_url(request, tmp_path):
    """An empty database."""
    kind = getattr(request, "param", "sqlite")
    if kind == "sqlite":
        yield f"sqlite:///{tmp_path / 'app.db'}"
        return
    server = request.getfixturevalue(kind)
    url = server.new_database()
    yield url
    server.drop_database(url)


@pytest.fixture
def engine(database_url):
    """The user's own engine, with the shop's tables."""
    from tests.support.shop import Base

    engine = create_engine(database_url)
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def push():
    from tests.support.shop import Push

    return Push()


@pytest.fixture(scope="session")
def copy_sqlite_tables(tmp_path_factory):
    """Gives an SQLite file what the migrations make, much faster than they do, unless it has tables of ours."""
    from notify.store.database import Store

    template = tmp_path_factory.mktemp("template") / "notify.db"
    with closing(Store(f"sqlite:///{template}")) as store:
        store.migrate()
    with closing(sqlite3.connect(template)) as connection:
        script = "\n".join(connection.iterdump())

    def copy(path):
        with closing(sqlite3.connect(path)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name GLOB 'notify_*'").fetchall():
                connection.executescript(script)

    return copy


@pytest.fixture(scope="session")
def replay_migrations():
    """Migrates an empty database on a server. After the first, it only repeats the writes, in a third of the time."""
    from notify.store.database import Store

    writes = {}

    def replay(url):
        with closing(Store(url)) as store:
            if any(name.startswith("notify_") for name in inspect(store.engine).get_table_names()):
                return
            if known := writes.get(kind := store.engine.name):
                with store.engine.begin() as connection:
                    for statement, parameters in known:
                        connection.exec_driver_sql(statement, parameters)
                return
            seen = []
            event.listen(store.engine, "before_cursor_execute", lambda *call: seen.append(call[2:4]))
            store.migrate()
            writes[kind] = [each for each in seen if each[0].split()[0] not in ("SELECT", "SHOW", "DESCRIBE")]

    return replay


@pytest.fixture
def make_app(database_url, push, copy_sqlite_tables, replay_migrations):
    """Configures a migrated default app on the sandbox, with the `push` channel."""
    from notify import configure

    apps = []

    def make(**settings):
        if "database" not in settings and database_url.startswith("sqlite:///"):
            copy_sqlite_tables(database_url.removeprefix("sqlite:///"))
        elif "database" not in settings:
            replay_migrations(database_url)
        apps.append(configure(**{"database": database_url, "sandbox": True, "channels": {"push": push}, **settings}))
        apps[-1].migrate()
        apps[-1].maintenance.put_off()
        return apps[-1]

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def session(engine):
    with Session(engine) as session:
        yield session


@pytest.fixture
def save(session):
    def save(*models):
        session.add_all(models)
        session.commit()
        return models[0] if len(models) == 1 else models

    return save


@pytest.fixture
def user(app, save):
    from tests.support.shop import User

    return save(User())


@pytest.fixture
def eventually():
    """Waits until a function gives something true, and returns that."""

    def wait(check, timeout=40):
        deadline = time.monotonic() + timeout
        while not (result := check()):
            assert time.monotonic() < deadline, "it did not happen in time"
            time.sleep(0.02)
        return result

    return wait
