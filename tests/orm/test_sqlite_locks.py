"""SQLite has one write lock, which the user's session may hold."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, event, inspect
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session

from notify import StoreError, UsageError, configure
from notify.store import database, engines, schema
from tests.orm.world import STRANGER, ada, on
from tests.support.shop import Invoice, Note, User


@pytest.fixture
def unmigrated(database_url, engine, push):
    return configure(database=database_url, channels={"push": push})


def emit_begin(engine):
    """SQLAlchemy's recipe for working savepoints."""
    event.listen(engine, "connect", lambda connection, _: setattr(connection, "isolation_level", None))
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def test_the_very_first_send_makes_the_tables_inside_the_open_transaction(unmigrated, session, engine, push):
    session.add(user := User())
    user.notify(Note("taken back"))
    user.notify(Note("taken back"))
    session.rollback()
    assert not inspect(engine).has_table("notify_jobs")
    session.add(user := User())
    user.notify(Note())
    session.commit()
    unmigrated.drain()
    assert push.messages == ["hello"]


def test_the_very_first_send_in_a_savepoint_that_is_rolled_back(unmigrated, session, push):
    session.add(user := User())
    savepoint = session.begin_nested()
    user.notify(Note("taken back"))
    savepoint.rollback()
    user.notify(Note())
    session.commit()
    unmigrated.drain()
    assert push.messages == ["hello"]


def test_the_very_first_send_in_a_transaction_that_has_only_read(unmigrated, database_url, push):
    with Session(emit_begin(create_engine(database_url))) as session, session.begin():
        session.get(User, 1)
        STRANGER.notify(Note())
    unmigrated.drain()
    assert push.messages == ["hello"]


def test_the_very_first_sends_of_several_tasks(unmigrated, database_url, push):
    async def main():
        engine = create_async_engine(database_url.replace("sqlite", "sqlite+aiosqlite", 1))

        async def request():
            async with async_sessionmaker(engine).begin() as session:
                session.add(user := User())
                await user.anotify(Note())

        await asyncio.gather(request(), request(), request())
        await engine.dispose()

    asyncio.run(main())
    unmigrated.drain()
    assert push.messages == ["hello"] * 3


def test_the_schema_is_not_checked_again_for_every_joined_send(app, unmigrated, session, monkeypatch):
    session.add(user := User())
    user.notify(Note())
    monkeypatch.delattr(schema, "stored_version")
    assert user.notify(Note()).queued == 1


@on("sqlite+pysqlite", "sqlite+aiosqlite", places=["same"])
def test_a_lock_held_by_the_callers_own_session_is_named_at_once(world):
    session = world.session()
    ada(session).name = "Grace"
    session.flush()
    for call in (lambda: world.send(STRANGER, session=False), world.app.drain, world.app.migrate):
        with pytest.raises(StoreError, match="own session holds the write lock"):
            call()


def test_a_lock_held_by_anyone_else_is_explained_after_the_wait(make_app, tmp_path, monkeypatch):
    for module in (engines, database):
        monkeypatch.setattr(module, "LOCK_WAIT", 0.05)
    make_app()
    holder = sqlite3.connect(tmp_path / "app.db")
    holder.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError, match=r"database is locked.*this very thread"):
        STRANGER.notify(Note())
    holder.close()


def test_the_inbox_borrows_the_transaction_that_holds_the_lock(app, user, session):
    user.notify(Note("x", "database"))
    app.drain()
    user.name = "Grace"
    session.flush()
    assert (user.inbox.mark_all_read(), user.inbox.unread_count()) == (1, 0)
    session.rollback()
    assert user.inbox.unread_count() == 1


@on("sqlite+aiosqlite", places=["same"])
async def test_sync_code_cannot_borrow_it_from_an_async_session(world):
    async with async_sessionmaker(world.engine).begin() as session:
        session.add(Invoice())
        await session.flush()
        with pytest.raises(UsageError, match="async variant"):
            world.app.deliveries()


def test_the_users_engine_is_left_as_it_was_so_its_reads_lock_nobody_out(make_app, engine, session, push):
    app = make_app(database=engine)
    session.add(user := User())
    session.commit()
    assert user.name == "Ada"
    assert not session.connection().connection.driver_connection.in_transaction
    user.notify(Note())
    app.drain()
    assert push.messages == ["hello"]


def test_with_sqlalchemys_begin_recipe_savepoints_hold_rows(app, engine, database_url, push):
    with Session(emit_begin(create_engine(database_url))) as session:
        for end in (session.rollback, session.commit):
            with session.begin_nested():
                STRANGER.notify(Note(end.__name__))
            end()
    app.drain()
    assert push.messages == ["commit"]


def test_the_first_send_of_a_model_joins_a_transaction_that_another_thread_began(app, session, push):
    session.add(user := User())
    with ThreadPoolExecutor(1) as dependency:
        dependency.submit(session.flush).result()
    with ThreadPoolExecutor(1) as endpoint:
        endpoint.submit(user.notify, Note()).result()
    session.commit()
    assert app.drain() == 1


def test_and_one_that_has_read_under_an_explicit_begin(app, user, database_url):
    with Session(emit_begin(create_engine(database_url))) as session, session.begin():
        session.get(User, 1).notify(Note())
    assert app.drain() == 1
