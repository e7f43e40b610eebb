"""Sessions inside a connection's transaction, and connections on their own."""

import pytest
from sqlalchemy import insert, select

from notify import Notification
from notify.jobs import held
from notify.store import tables
from tests.orm.world import STRANGER, SYNC, ada, everywhere, on
from tests.support.shop import Invoice, Note, User

modes = pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint"])


def begun(world):
    bind, connection = world.connect()
    connection.begin()
    connection.execute(insert(Invoice))
    return bind, connection


@modes
@everywhere
def test_the_sessions_commit_is_not_the_last_word(world, mode, errors):
    for end in ("rollback", "commit"):
        bind, connection = begun(world)
        session = world.session(bind, join_transaction_mode=mode)
        session.add(user := User())
        world.send(user, f"before {end}")
        session.commit()
        world.send(user, f"after {end}")  # the session has only read since, but the user is still uncommitted
        session.close()
        world.send(STRANGER, f"closed {end}")
        assert world.waiting() == 0
        getattr(connection, end)()
    assert (world.delivered(), errors()) == (["after commit", "before commit", "closed commit"], [])


@pytest.mark.parametrize("closed", [True, False])
@on(*SYNC)
def test_what_a_session_only_flushed_is_committed_by_the_connection(world, closed, errors):
    bind, connection = begun(world)
    session = world.session(bind)
    session.add(user := User())
    world.send(user)
    if closed:
        session.close()
    connection.commit()
    assert world.delivered() == ["hello"]
    session.close()
    assert errors() == []


@on(*SYNC)
def test_a_session_with_its_own_savepoint_takes_back_only_its_own(world, errors):
    bind, connection = begun(world)
    session = world.session(bind, join_transaction_mode="create_savepoint")
    for end in (session.commit, session.rollback, session.close):
        session.add(Invoice())
        world.send(STRANGER, end.__name__)
        end()
    connection.commit()
    assert world.delivered() == ["commit"]
    assert len(errors()) == 1


@on(*SYNC)
def test_a_savepoint_of_the_connection_takes_back_what_sessions_committed_in_it(world):
    bind, connection = begun(world)
    for end in ("rollback", "commit"):
        savepoint = connection.begin_nested()
        with world.session(bind) as session, session.begin():
            world.send(STRANGER, end)
        getattr(savepoint, end)()
    connection.commit()
    assert world.delivered() == ["commit"]


@on(*SYNC)
def test_on_sqlite_too_a_first_savepoint_is_not_the_outermost_commit(world):
    bind, connection = world.connect()
    connection.begin()
    with world.session(bind, join_transaction_mode="create_savepoint") as session, session.begin():
        world.send(STRANGER)
    connection.rollback()
    assert world.delivered() == []


@on(*SYNC)
def test_a_connection_that_has_only_read_is_not_joined(world):
    bind, connection = world.connect()
    connection.execute(select(User))
    world.send(ada(world.session(bind)))
    assert world.delivered() == ["hello"]


@everywhere
def test_a_connection_can_be_named(world):
    bind, connection = world.connect()
    for end in (connection.rollback, connection.commit):
        connection.execute(insert(User).values(id=1))
        assert world.send_to_many(select(User), end.__name__, session=bind).queued == 2
        savepoint = connection.begin_nested()
        world.send(STRANGER, "undone", session=bind)
        savepoint.rollback()
        assert world.waiting() == 0
        end()
    assert world.delivered() == ["commit", "commit"]


@modes
@on("sqlite+pysqlite", places=["same"])
def test_a_fake_counts_the_sessions_commit_since_suites_never_commit_the_outer_one(world, mode):
    session = world.session(begun(world)[0], join_transaction_mode=mode)
    with Notification.fake() as fake:
        session.add(user := User())
        user.notify(Note())
        session.commit()
        user.notify(Note())
    fake.assert_sent_to(user, Note, times=2)


@pytest.mark.parametrize("end", ["rollback", "commit"])
@pytest.mark.parametrize("savepoint_end", ["rollback", "commit"])
@pytest.mark.parametrize("sender", ["session", "connection"])
@on("sqlite+pysqlite", "sqlite+aiosqlite", places=["same"])
def test_a_held_job_is_settled_once_the_connection_has_let_go_of_sqlites_lock(
    world, sender, savepoint_end, end, monkeypatch
):
    outages = []
    monkeypatch.setattr(held, "report_outage", lambda *report: outages.append(report))
    bind, connection = begun(world)
    savepoint = connection.begin_nested()
    if sender == "connection":
        world.send(STRANGER, session=bind)
    else:
        with world.session(bind) as session, session.begin():
            world.send(STRANGER)
    getattr(savepoint, savepoint_end)()
    getattr(connection, end)()
    expected = ["hello"] if savepoint_end == end == "commit" else []
    with world.app.store.read() as store:
        leases = store.scalars(select(tables.jobs.c.leased_until)).all()
    assert (outages, leases, world.delivered()) == ([], [0] * len(expected), expected)
