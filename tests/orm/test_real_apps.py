"""The ways in which applications make and pass around sessions."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, event, func, select
from sqlalchemy.ext.horizontal_shard import ShardedSession
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from notify import PayloadError
from notify.store import tables
from tests.orm.world import STRANGER, SYNC, ada, everywhere, on
from tests.support.shop import Invoice, Note, User


@on(*SYNC)
def test_sessionmaker_begin(world):
    maker = sessionmaker(world.engine)
    with pytest.raises(KeyError), maker.begin():
        STRANGER.notify(Note("failed"))
        raise KeyError
    with maker.begin() as session:
        ada(session).notify(Note("done"))
    assert world.delivered() == ["done"]


@on(*SYNC)
def test_a_session_that_never_begins_by_itself(world):
    session = world.session(autobegin=False)
    STRANGER.notify(Note(), session=session)
    assert world.waiting() == 0
    session.commit()
    assert world.delivered() == ["hello"]


@on(*SYNC)
def test_scoped_sessions_on_reused_threads(world, errors):
    scoped = scoped_session(sessionmaker(world.engine))

    def request(number):
        try:
            if number % 3 == 2:
                ada(scoped).notify(Note("read"))
                return
            scoped.add(Invoice())
            STRANGER.notify(Note(["commit", "rollback"][number % 3]), session=scoped if number % 2 else None)
            (scoped.rollback if number % 3 else scoped.commit)()
        finally:
            scoped.remove()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(request, range(12)))
    assert (world.delivered(), errors()) == (["commit"] * 4 + ["read"] * 4, [])


@on("sqlite+pysqlite", "postgresql+psycopg")
async def test_a_thread_that_serves_two_requests_in_turn_keeps_them_apart(world):
    """As FastAPI runs a dependency and its endpoint: each step on any thread, in a copy of the request's context."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    def first_endpoint():
        session.add(Invoice())

    with Session(world.engine) as session:
        await asyncio.to_thread(first_endpoint)
        await asyncio.to_thread(STRANGER.notify, Note("second request"))
        await asyncio.to_thread(session.rollback)
    assert world.delivered() == ["second request"]


@on(*SYNC)
def test_a_session_begun_on_one_thread_is_joined_on_the_thread_that_uses_it(world):
    session = world.session()
    session.begin()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (ada(session), STRANGER.notify(Note()))).result()
    session.rollback()
    assert world.delivered() == []


@on(*SYNC, places=["same"])
def test_with_several_binds_a_job_never_shows_before_its_data(world, tmp_path):
    elsewhere = create_engine(f"sqlite:///{tmp_path / 'invoices.db'}")
    Invoice.__table__.create(elsewhere)
    with Session(binds={User: world.engine, Invoice: elsewhere}) as session:

        def rows():
            unheld = select(func.count()).where(tables.jobs.c.leased_until == 0)
            return session.scalar(unheld, bind_arguments={"mapper": User})

        ada(session).name = "Grace"
        STRANGER.notify(Note("row"))
        assert rows() == 1
        session.add(Invoice())
        STRANGER.notify(Note("pending elsewhere"))
        session.flush()
        STRANGER.notify(Note("flushed elsewhere"))
        assert rows() == 1
        session.commit()
    elsewhere.dispose()
    assert world.delivered() == ["flushed elsewhere", "pending elsewhere", "row"]


@everywhere
def test_sends_from_session_listeners(world, errors):
    session = world.session()
    user = ada(session)
    names = ["before_flush", "after_flush", "after_flush_postexec", "before_commit", "after_commit", "after_rollback"]
    for name in names:
        event.listen(session, name, lambda *_, name=name: STRANGER.notify(Note(name)))
    user.name = "Grace"
    session.flush()
    session.rollback()
    assert world.delivered() == ["after_rollback"]
    user.name = "Grace"
    session.commit()
    assert (world.delivered(), errors()) == (sorted(names), [])


@pytest.fixture
def welcome_on():
    added = []

    def welcome(_mapper, _connection, user):
        user.notify(Note())

    yield lambda name: (event.listen(User, name, welcome), added.append(name))
    for name in added:
        event.remove(User, name, welcome)


@everywhere
def test_a_model_is_notified_from_its_own_insert(world, welcome_on):
    welcome_on("after_insert")
    session = world.session()
    for end in (session.rollback, session.commit):
        session.add(User())
        session.flush()
        end()
    assert world.delivered() == ["hello"]


@on("sqlite+pysqlite", places=["same"])
def test_before_its_insert_it_has_no_key_and_the_error_says_where_to_send(world, welcome_on):
    welcome_on("before_insert")
    session = world.session()
    session.add(User())
    with pytest.raises(PayloadError, match="after_insert"):
        session.flush()


_IMPORTED_LATE = """
import sys
from dataclasses import dataclass
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

class Base(DeclarativeBase): pass
class Photo(Base):
    __tablename__ = "photos"
    id: Mapped[int] = mapped_column(primary_key=True)

engine = create_engine(sys.argv[1])
Base.metadata.create_all(engine)
with Session(engine) as session:
    session.add(photo := Photo())
    session.flush()

    from notify import Job, configure
    app = configure(database=engine)

    @dataclass
    class Resize(Job):
        photo: Photo
        def handle(self): pass

    Resize(photo).dispatch()
    session.rollback()
print(app.drain())
"""


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.processes
def test_a_transaction_that_was_open_before_the_import_is_joined(app, database_url, tmp_path):
    (tmp_path / "late.py").write_text(_IMPORTED_LATE)
    result = subprocess.run([sys.executable, "late.py", database_url], capture_output=True, text=True)
    assert result.stdout == "0\n", result.stderr


def test_a_sharded_session_works_as_before(make_app, engine, tmp_path, push):
    shards = {name: create_engine(f"sqlite:///{tmp_path / name}.db") for name in ("even", "odd")}
    maker = sessionmaker(
        class_=ShardedSession,
        shards=shards,
        shard_chooser=lambda _mapper, user, **_: "odd" if user.id % 2 else "even",
        identity_chooser=lambda *_, **__: list(shards),
        execute_chooser=lambda _: list(shards),
    )
    app = make_app(session_factory=maker)
    for shard in shards.values():
        User.__table__.create(shard)
    with maker.begin() as session:
        session.add_all([User(id=1), User(id=2)])
    with maker() as session:
        for user in session.scalars(select(User)):
            user.notify(Note())
    app.drain()
    assert sorted(route for route, _ in push.sent) == ["device-1", "device-2"]
