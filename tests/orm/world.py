"""One scenario, on every driver, with the store in the models' database and in another."""

import asyncio
import functools

import pytest
from sqlalchemy import NullPool, create_engine, delete, func, make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from sqlalchemy.util.concurrency import await_only as await_
from sqlalchemy.util.concurrency import greenlet_spawn

from notify import App, Recipient, asend_to_many, context, send_to_many
from notify.store import tables
from tests.support.shop import Base, Note, Push, User

SYNC = ("sqlite+pysqlite", "postgresql+psycopg", "mysql+pymysql")
ASYNC = ("sqlite+aiosqlite", "postgresql+psycopg_async", "postgresql+asyncpg")
SERVERS = {"postgresql": "postgres", "mysql": "mariadb"}
STRANGER = Recipient(push="pager")


def on(*drivers, places=("same", "other")):
    """Runs the test for each driver and place. A test that is not async runs async drivers through a greenlet."""

    def decorate(test):
        @functools.wraps(test)
        def run(world, **fixtures):
            if asyncio.iscoroutinefunction(test):
                asyncio.run(test(world=world, **fixtures))
            elif world.is_async:
                asyncio.run(greenlet_spawn(lambda: world.closing(test, **fixtures)))
            else:
                world.closing(test, **fixtures)

        cases = [pytest.param((d, p), id=f"{d.partition('+')[2]}-{p}") for d in drivers for p in places]
        return pytest.mark.parametrize("world", cases, indirect=True)(run)

    return decorate


everywhere = on(*SYNC, *ASYNC)


class World:
    """Kept for the whole run and emptied for each test, since making databases is slow."""

    def __init__(self, driver, models_url, store_url, folder):
        self.same = models_url == store_url
        self.is_async = driver in ASYNC
        self.backend = driver.partition("+")[0]
        self.url = make_url(models_url).set(drivername=driver)
        self.plain = create_engine(models_url)
        Base.metadata.create_all(self.plain)
        self.engine = self.new_engine()
        self.push = Push()
        factory = None if self.same else lambda: Session(self.plain)
        self.app = App(
            database=store_url,
            session_factory=factory,
            sandbox=True,
            sandbox_folder=folder,
            channels={"push": self.push},
        )
        self.app.migrate()
        self._sessions = []

    def new_engine(self, **options):
        if self.is_async:  # its connections belong to one event loop
            return create_async_engine(self.url, poolclass=NullPool, **options)
        return create_engine(self.url, poolclass=NullPool, **options)

    def reset(self):
        self.push.__init__()
        with self.app.store.write() as connection:
            for table in tables.metadata.sorted_tables:
                connection.execute(delete(table))
        with self.plain.begin() as connection:
            for table in reversed(Base.metadata.sorted_tables):
                connection.execute(delete(table))
            connection.execute(User.__table__.insert().values(id=1000))
        context.set_default(self.app)

    def close(self):
        self.app.close()
        self.plain.dispose()

    def closing(self, test, **fixtures):
        try:
            test(world=self, **fixtures)
        finally:
            while self._sessions:
                self._sessions.pop()[0].close()

    def session(self, bind=None, **options):
        """For an async driver, the sync side of an AsyncSession."""
        owner = (AsyncSession if self.is_async else Session)(bind or self.engine, **options)
        session = getattr(owner, "sync_session", owner)
        self._sessions.append((session, owner))
        return session

    def connect(self):
        """What to bind a session to, and its sync side."""
        owner = await_(self.engine.connect().start()) if self.is_async else self.engine.connect()
        connection = getattr(owner, "sync_connection", owner)
        self._sessions.append((connection, owner))
        return owner, connection

    def send(self, recipient, text="hello", **options):
        notification = Note(text) if isinstance(text, str) else text
        if self.is_async:
            return await_(recipient.anotify(notification, **options))
        return recipient.notify(notification, **options)

    def send_to_many(self, recipients, text="hello", **options):
        if self.is_async:
            return await_(asend_to_many(recipients, Note(text), **options))
        return send_to_many(recipients, Note(text), **options)

    def waiting(self):
        """How many jobs a worker could see."""
        with self.app.store.read() as connection:
            return connection.scalar(select(func.count()).where(tables.jobs.c.leased_until == 0))

    def delivered(self):
        self.app.drain()
        return sorted(self.push.messages)


def ada(session):
    """The user who is there from the start."""
    return session.get(User, 1000)
