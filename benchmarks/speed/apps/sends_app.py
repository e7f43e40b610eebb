"""Requests that send one notification through SQLAlchemy. A send's cost is what it adds to its request."""

import os
from functools import partial

from sqlalchemy import create_engine, make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session

from benchmarks.speed import cpu
from benchmarks.speed.apps.counting import CHANNELS, Reminder
from benchmarks.speed.shop import UserColumns
from notify import Notifiable, configure, send_to_many

_ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}
_KINDS = ("writing", "reading", "alone")

url = make_url(os.environ["BENCH_DATABASE"])
engine = create_engine(url)
app = configure(database=engine, channels=CHANNELS)


class Base(DeclarativeBase):
    pass


class User(Notifiable, UserColumns, Base):
    pass


def request(kind, sends, id):
    with Session(engine, expire_on_commit=False) as session:
        user = session.get_one(User, id)
        if kind == "writing":
            user.name = f"Renamed {sends}"
        elif kind == "alone":
            session.commit()
        if sends:
            user.notify(Reminder())
        session.commit()


async def async_request(engine, kind, sends, id):
    async with AsyncSession(engine, expire_on_commit=False) as session:
        user = await session.get_one(User, id)
        if kind == "writing":
            user.name = f"Renamed {sends}"
        elif kind == "alone":
            await session.commit()
        if sends:
            await user.anotify(Reminder())
        await session.commit()


def time_sends(count):
    app.migrate()
    times = {(k, sends): cpu.microseconds(partial(request, k, sends), count) for k in _KINDS for sends in (False, True)}
    return _added(times)


async def time_async_sends(count):
    app.migrate()
    engine = create_async_engine(url.set(drivername=_ASYNC_DRIVERS[url.get_backend_name()]))
    timers = {(kind, sends): cpu.Timer() for kind in _KINDS for sends in (False, True)}
    for (kind, sends), timer in timers.items():
        for ids in cpu.blocks(count):
            for id in timer.each(ids):
                await async_request(engine, kind, sends, id)
    await engine.dispose()
    return _added({case: timer.microseconds for case, timer in timers.items()})


def _added(times):
    return {f"{kind}_us": times[kind, True] - times[kind, False] for kind in _KINDS}


def queue():
    app.migrate()
    send_to_many(select(User), Reminder())
