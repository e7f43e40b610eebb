import asyncio

import pytest
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker

from notify import TransactionError, asend_to_many, send_to_many
from tests.orm.world import ASYNC, STRANGER, on
from tests.support.shop import Invoice, Note, User


class Salutation(Note):
    def via(self, user):
        return ["push"] if user.name == "Ada" else []


@on(*ASYNC)
async def test_expired_attributes_load(world):
    async with AsyncSession(world.engine) as session:
        session.add(user := User())
        await session.commit()
        await user.anotify(Salutation())
    assert world.delivered() == ["hello"]


@on(*ASYNC, places=["same"])
async def test_the_sync_call_raises_naming_its_twin(world):
    async with AsyncSession(world.engine) as session:
        user = await session.get(User, 1000)
        with pytest.raises(TransactionError, match="await anotify"):
            user.notify(Note())
        with pytest.raises(TransactionError, match="await asend_to_many"):
            send_to_many([user], Note())
        session.add(Invoice())
        for named in (None, session):
            with pytest.raises(TransactionError, match="await anotify"):
                STRANGER.notify(Note(), session=named)
        await session.commit()
    assert world.waiting() == 0


@on(*ASYNC)
async def test_concurrent_requests_each_follow_their_own_session(world):
    scoped = async_scoped_session(async_sessionmaker(world.engine), asyncio.current_task)
    all_begun = asyncio.Barrier(4)

    async def request(number):
        await scoped.begin()
        await all_begun.wait()
        await STRANGER.anotify(Note(str(number)), session=scoped if number < 2 else None)
        await (scoped.commit() if number % 2 else scoped.rollback())
        await scoped.remove()

    await asyncio.gather(*map(request, range(4)))
    assert world.delivered() == ["1", "3"]


@on(*ASYNC)
async def test_a_child_task_does_not_inherit_its_parents_session(world):
    async with AsyncSession(world.engine) as session:
        session.add(Invoice())
        await asyncio.create_task(STRANGER.anotify(Note()))
        await session.rollback()
    assert world.delivered() == ["hello"]


@on(*ASYNC)
async def test_gathered_sends_follow_their_models_session(world):
    async with AsyncSession(world.engine, expire_on_commit=False) as session:
        session.add_all(users := [User(id=id) for id in (1, 2, 3)])
        await session.commit()
        for end in ("commit", "rollback"):
            before = world.waiting()
            await session.begin()
            await asyncio.gather(*(user.anotify(Note(end)) for user in users))
            assert world.waiting() == before
            await getattr(session, end)()
    assert world.delivered() == ["commit"] * 3


@on(*ASYNC)
async def test_a_task_that_races_the_commit_is_not_lost(world, errors):
    async with AsyncSession(world.engine, expire_on_commit=False) as session:
        session.add(user := User())
        await session.flush()
        task = asyncio.create_task(user.anotify(Note()))
        await session.commit()
        await task
    assert (world.delivered(), errors()) == (["hello"], [])


@on(*ASYNC, places=["other"])
async def test_cancelling_a_request_once_it_has_committed_loses_no_send(world, monkeypatch):
    push, loop = world.app.queue.database.push, asyncio.get_running_loop()

    async def request():
        async with async_sessionmaker(world.engine).begin():
            for text in "abc":
                await STRANGER.anotify(Note(text))

    def cancel_and_push(connection, jobs):
        loop.call_soon_threadsafe(task.cancel)
        push(connection, jobs)

    monkeypatch.setattr(world.app.queue.database, "push", cancel_and_push)
    task = asyncio.create_task(request())
    await asyncio.wait([task])
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})  # SQLAlchemy 2.0 commits on in another
    await loop.shutdown_default_executor()
    assert task.cancelled()
    assert world.delivered() == ["a", "b", "c"]


@on(*ASYNC)
async def test_a_streamed_result_is_sent_to(world):
    async with async_sessionmaker(world.engine).begin() as session:
        session.add_all([User(id=1), User(id=2)])
        assert (await asend_to_many(await session.stream_scalars(select(User)), Note())).queued == 3
        assert world.waiting() == 0
    assert world.waiting() == 3
