"""Behind PgBouncer in transaction mode, where each transaction may get another session."""

import asyncio
import uuid
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, make_url, select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from notify import Job, current_job, send_to_many
from notify.worker.maintenance import limit_idle_transactions
from tests.integrations.test_django import run_tests
from tests.support.databases import PgBouncer
from tests.support.shop import Note, User

pytestmark = pytest.mark.databases("postgres")
ROUNDS = 20  # psycopg prepares a statement on its sixth run on one connection


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture
def url(pgbouncer, database_url):
    return pgbouncer.before(database_url)


@dataclass
class Rename(Job):
    user: User

    def handle(self):
        for _ in range(ROUNDS):
            self.user.name += "!"
            current_job().session.commit()


def sync_engine(url):
    return create_engine(url, connect_args={"prepare_threshold": None})


def async_engine(url):
    """As SQLAlchemy's manual sets asyncpg up for PgBouncer."""
    arguments = {"statement_cache_size": 0, "prepared_statement_name_func": lambda: uuid.uuid4().hex}
    own = make_url(url).set(drivername="postgresql+asyncpg", query={"prepared_statement_cache_size": "0"})
    return create_async_engine(own, connect_args=arguments)


@pytest.fixture
def session(url, engine):
    pooled = sync_engine(url)
    with Session(pooled) as session:
        yield session
    pooled.dispose()


SETTINGS = {
    "url": lambda url: {"database": url},
    "supabase": lambda url: {"database": f"{url}?pgbouncer=true"},
    "engine": lambda url: {"database": sync_engine(url)},
    "sessionmaker": lambda url: {"database": url, "session_factory": sessionmaker(sync_engine(url))},
    "async engine": lambda url: {"database": async_engine(url)},
    "async_sessionmaker": lambda url: {"database": url, "session_factory": async_sessionmaker(async_engine(url))},
}


@pytest.mark.parametrize("form", SETTINGS)
def test_jobs_load_and_write_their_models(form, url, make_app, save, session, push):
    app, user = make_app(**SETTINGS[form](url)), save(User())
    limit_idle_transactions(app.store, 30)
    Rename(user).dispatch(session=False)
    send_to_many(select(User), Note(), session=False)
    app.drain()
    session.refresh(user)
    assert (user.name, len(push.sent)) == ("Ada" + "!" * ROUNDS, 1)


def test_sends_join_the_callers_transaction(url, make_app, engine, push):
    app, pooled = make_app(database=url), sync_engine(url)

    def sign_up(session):
        session.add(user := User())
        session.flush()
        user.notify(Note())

    async def sign_up_async():
        own = async_engine(url)
        for _ in range(ROUNDS):
            async with async_sessionmaker(own).begin() as session:
                await session.run_sync(sign_up)
        await own.dispose()

    for _ in range(ROUNDS):
        with Session(pooled) as session, session.begin():
            sign_up(session)
    asyncio.run(sign_up_async())
    pooled.dispose()
    assert app.drain() == len(push.sent) == 2 * ROUNDS


def test_an_idle_worker_notices_jobs_and_holds_no_transaction(url, make_app, save, engine):
    app, user = make_app(database=url), save(User())
    marks, seen = app.queue.marks(), set()
    for _ in range(ROUNDS):
        user.notify(Note(), session=False)
        seen.add(next(marks))
    busy = "SELECT query FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE '%%notify%%'"
    with engine.connect() as connection:
        assert connection.exec_driver_sql(f"{busy} AND datname = current_database()").all() == []
    marks.close()
    assert len(seen) == ROUNDS


def test_under_django(url):
    run_tests(url, "scenarios.py", "-k", "querysets or savepoints or job")
