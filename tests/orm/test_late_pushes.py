"""The store is in another database, so the job is written after the commit."""

import pytest
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import Session

from notify import SchemaError, StoreError, configure
from notify.jobs import dispatcher
from tests.orm.world import ASYNC, STRANGER, SYNC, on
from tests.support.shop import Base, Invoice, Note


@pytest.fixture
def failing(world, monkeypatch):
    """Makes the next pushes fail, and lists the tries."""
    monkeypatch.setattr(dispatcher, "_PUSH_RETRY_WAITS", (0, 0, 0))
    monkeypatch.setattr(world.app.dispatcher, "_gave_up_at", float("-inf"))
    push, tries = world.app.queue.sql.push, []

    def fail(times):
        def flaky(connection, jobs):
            tries.append(jobs)
            if len(tries) <= times:
                connection.exec_driver_sql("SELECT * FROM gone_away")
            push(connection, jobs)

        monkeypatch.setattr(world.app.queue.sql, "push", flaky)
        return tries

    return fail


@on(*SYNC, *ASYNC, places=["other"])
def test_a_push_that_fails_is_retried(world, failing, errors):
    session = world.session()
    session.add(Invoice())
    world.send(STRANGER, idempotency_key="k")
    failing(3)
    session.commit()
    assert (world.delivered(), errors()) == (["hello"], [])


@on(*SYNC, *ASYNC, places=["other"])
def test_then_it_is_logged_and_never_raised_from_commit(world, failing, errors):
    session = world.session()
    session.add(Invoice())
    for text in ("lost", "lost too", "sent"):
        world.send(STRANGER, text)
    tries = failing(5)
    session.commit()
    assert len(tries) == 4 + 1 + 1, "the outage is sat out once"
    assert session.scalar(select(func.count(Invoice.id))) == 1
    assert errors() == ["The transaction committed, but this could not follow it: Note"] * 2
    assert world.delivered() == ["sent"]


@pytest.fixture
def own_session(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'models.db'}")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session
    engine.dispose()


@pytest.mark.databases("postgres")
def test_missing_tables_are_raised_at_the_call(database_url, own_session, push):
    configure(database=database_url, channels={"push": push})
    own_session.begin()
    with pytest.raises(SchemaError, match="notify migrate"):
        STRANGER.notify(Note())


def test_a_store_that_is_away_at_the_call_may_be_back_by_the_commit(tmp_path, own_session, push):
    app = configure(database=f"sqlite:///{tmp_path / 'later' / 'notify.db'}", channels={"push": push})
    with pytest.raises(StoreError, match="folder exists"):
        STRANGER.notify(Note("alone"))
    with own_session.begin():
        STRANGER.notify(Note(), idempotency_key="k")
        (tmp_path / "later").mkdir()
    app.drain()
    assert push.messages == ["hello"]


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_it_waits_for_another_session_of_the_thread_to_free_sqlites_lock(app, session, own_session, push, end):
    session.add(Invoice())
    session.flush()
    STRANGER.notify(Note(), session=own_session)
    own_session.commit()
    getattr(session, end)()
    app.drain()
    assert push.messages == ["hello"]
