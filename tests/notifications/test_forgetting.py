import asyncio
import sqlite3

import pytest
from sqlalchemy import create_engine, delete, event, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, sessionmaker, with_loader_criteria

from notify import Fail, Recipient, configure
from notify._util.clock import moment, new_id
from notify.jobs import enqueue
from notify.notifications import inbox
from notify.store import tables
from tests.orm.zoo import Base as Zoo
from tests.orm.zoo import Guest, Handle, Manager, Person, Team
from tests.support.shop import Customer, Invoice, Note, User


def give_history(app, *recipients):
    for recipient in recipients:
        recipient.notify(Note("old", "database"), idempotency_key="welcome")
    app.drain()


def remembered(app):
    """Whose inbox items and log rows are stored."""
    with app.store.read() as connection:
        items, rows = (set(connection.scalars(select(t.c.recipient))) for t in (tables.inbox, tables.deliveries))
    assert items == rows - {None}
    return items


@pytest.mark.databases
def test_forget_erases_one_recipient_and_stops_what_waits(app, push):
    gone, other = Customer(1), Customer(2)
    give_history(app, gone, other)
    push.script.append(Fail("no"))
    gone.notify(Note("failed"))
    app.drain()
    for recipient in (gone, other):
        recipient.notify(Note(f"to {recipient.id}"), delay=60)
    gone.notify(Note("snapshot"), snapshot=True)
    app.forget(gone)
    assert (remembered(app), app.failed.list()) == ({"Customer:2"}, [])
    app.drain(advance=60)
    assert push.messages == ["to 2"]
    assert app.deliveries(recipient=gone) == []
    assert gone.notify(Note("afterwards"), idempotency_key="welcome").queued == 1
    app.drain()
    assert push.messages == ["to 2", "afterwards"]


def test_waiting_jobs_are_emptied_together(app):
    for _ in range(5):
        Customer(1).notify(Note("private"), delay=60)
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    app.forget(Customer(1))
    assert sum(statement.startswith("UPDATE notify_jobs") for statement in statements) == 1
    with app.store.read() as connection:
        assert ["private" in each for each in connection.scalars(select(tables.jobs.c.envelope))] == [False] * 5


def test_forget_takes_a_key_or_someone_who_is_not_stored(app, push):
    for recipient in (Customer(1), Recipient(push="pager")):
        recipient.notify(Note())
    app.forget("Customer:1")
    app.forget(Recipient(push="pager"))
    app.drain()
    assert push.messages == []


def test_a_delivery_that_is_running_leaves_nothing_behind(app, push):
    push.script.append(lambda _: app.forget(Customer(1)))
    Customer(1).notify(Note())
    app.drain()
    assert [(row.recipient, row.route) for row in app.deliveries()] == [(None, None)]


WAYS = {
    "session.delete": lambda session, user: session.delete(user),
    "statement": lambda session, user: session.execute(delete(User).where(User.id == user.id)),
    "returning": lambda session, user: session.scalars(delete(User).where(User.id == user.id).returning(User)).one(),
    "query": lambda session, user: session.query(User).filter_by(id=user.id).delete(),
    "from_statement": lambda session, user: session.scalars(
        select(User).from_statement(delete(User).where(User.id == user.id).returning(User))
    ).one(),
}


@pytest.fixture(params=["same", "other"])
def app_anywhere(request, make_app, engine, tmp_path):
    if request.param == "same":
        return make_app()
    return make_app(database=f"sqlite:///{tmp_path / 'store.db'}", session_factory=sessionmaker(engine))


@pytest.mark.databases
def test_the_next_owner_of_an_id_inherits_nothing(app_anywhere, save, session, push):
    app = app_anywhere
    bystander, *users = save(*(User(id=id) for id in range(1, len(WAYS) + 2)))
    give_history(app, bystander, *users)
    for id, way in enumerate(WAYS.values(), 2):
        user = session.get(User, id)
        user.notify(Note("for the former owner"))
        way(session, user)
        session.flush()
        session.rollback()
        assert f"users:{id}" in remembered(app)
        way(session, user)
        session.commit()
        assert save(User(id=id)).notify(Note("welcome"), idempotency_key="welcome").queued == 1
    assert remembered(app) == {"users:1"}
    app.drain()
    assert push.messages == ["welcome"] * len(WAYS)


def test_an_id_that_changes_hands_in_one_flush(app, user, session, push):
    give_history(app, user)
    session.delete(user)
    session.add(heir := User(id=1))
    heir.notify(Note())
    session.commit()
    assert remembered(app) == set()
    app.drain()
    assert push.messages == ["hello"]


def test_cascades_orphans_subclasses_and_keys_of_ones_own(app, engine, save, session):
    Zoo.metadata.create_all(engine)
    first, second, handle = save(
        Team(people=[Person(id=1), Manager(id=2)]),
        Team(people=[Person(id=3), Guest(id=4), Person(id=5)]),
        Handle(name="a", nick="ada"),
    )
    give_history(app, *first.people, *second.people, handle)
    session.delete(first)
    second.people.remove(session.get(Person, 3))
    session.commit()
    assert remembered(app) == {"people:4", "people:5", "nick:ada"}
    session.execute(delete(Guest))
    session.execute(delete(Handle))
    session.commit()
    assert remembered(app) == {"people:5"}


def test_a_purge_is_seen_through_a_filter_for_soft_deletes(app, save, session):
    give_history(app, *save(User(id=1, locale="deleted"), User(id=2)))

    @event.listens_for(session, "do_orm_execute")
    def hide(state):
        if state.is_select:
            state.statement = state.statement.options(with_loader_criteria(User, User.locale.is_(None)))

    session.execute(delete(User).where(User.locale == "deleted"))
    session.commit()
    assert remembered(app) == {"users:2"}


@pytest.mark.databases("mariadb")
def test_rows_that_a_statement_does_not_delete_are_not_forgotten(app, save, session):
    give_history(app, *save(User(id=1), User(id=2), User(id=3)))
    save(Invoice(user_id=3))
    with pytest.raises(IntegrityError):
        session.execute(delete(User))
    session.execute(delete(User).options(with_loader_criteria(User, User.id == 1)))
    session.commit()
    assert remembered(app) == {"users:2", "users:3"}


@pytest.mark.parametrize("order", ["send first", "delete first"])
def test_a_goodbye_snapshot_still_goes(app_anywhere, save, session, push, order):
    user = save(User())
    user.notify(Note("live"))
    steps = [lambda: user.notify(Note("goodbye"), snapshot=True, session=session), lambda: session.delete(user)]
    for step in steps if order == "send first" else reversed(steps):
        step()
        session.flush()
    session.commit()
    app_anywhere.drain()
    assert push.messages == ["goodbye"]
    assert app_anywhere.deliveries(recipient="users:1") == []


def test_through_an_async_session(app, save, database_url):
    give_history(app, *save(User(id=1), User(id=2), User(id=3)))

    async def main():
        engine = create_async_engine(database_url.replace("sqlite", "sqlite+aiosqlite", 1))
        async with async_sessionmaker(engine).begin() as session:
            await session.delete(await session.get(User, 1))
            await session.execute(delete(User).where(User.id == 2))
        await engine.dispose()

    asyncio.run(main())
    assert remembered(app) == {"users:3"}


def test_on_an_autocommit_engine_the_flush_is_final(app, user, engine):
    give_history(app, user)
    with Session(engine.execution_options(isolation_level="AUTOCOMMIT")) as session:
        session.delete(session.get(User, user.id))
        session.flush()
    assert remembered(app) == set()


def test_what_a_worker_wrote_during_the_delete_is_erased_by_a_second_pass(app, user, session):
    def write_item(key):
        now = app.clock.now()
        return lambda: app.store.transact(
            lambda c: inbox.add_items(c, [("users:1", inbox.InboxItem(new_id(now), key, {}, moment(now), None))])
        )

    straggler = write_item("former owner's")
    session.delete(user)
    session.commit()
    straggler()
    write_item("heir's")()
    for _ in range(20):
        app.drain(advance=601)
    assert [item.type for item in inbox.Inbox(app, "users:1").all()] == ["heir's"]


def delete_in_every_way(session):
    for way in WAYS.values():
        session.add(user := User())
        session.commit()
        way(session, user)
        session.commit()
    assert session.scalars(select(User)).all() == []


def test_a_delete_creates_no_database_and_no_tables(session, database_url, tmp_path):
    delete_in_every_way(session)
    assert [path.name for path in tmp_path.iterdir()] == ["app.db"]
    configure(database=database_url)
    delete_in_every_way(session)
    with sqlite3.connect(tmp_path / "app.db") as connection:
        assert connection.execute("SELECT name FROM sqlite_master WHERE name LIKE 'notify%'").fetchall() == []
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.databases
@pytest.mark.parametrize("harm", ["DROP TABLE notify_forgotten", "UPDATE notify_schema_version SET version_num = '9'"])
def test_a_delete_does_not_fail_when_the_store_does(app, session, database_url, harm, caplog):
    session.execute(text(harm))
    session.commit()
    app = configure(database=database_url)
    delete_in_every_way(session)
    app.close()
    session.rollback()
    left_to_workers = session.scalars(select(tables.jobs.c.id).where(tables.jobs.c.leased_until == 0)).all()
    logged = caplog.text.count("Call app.forget() for each: users:")
    assert len(left_to_workers) >= len(WAYS) if "DROP" in harm else logged == len(WAYS)


def test_nor_when_the_settings_are_wrong(session, monkeypatch, caplog):
    monkeypatch.setenv("NOTIFY_DATABASE", "not a URL")
    delete_in_every_way(session)
    assert "could not be erased" in caplog.text


def test_nor_while_sends_are_refused(app, user, session, monkeypatch):
    give_history(app, user)
    monkeypatch.setattr(enqueue.Enqueuer, "refusal", "importing")
    session.delete(user)
    session.commit()
    assert remembered(app) == set()


def test_a_big_delete_takes_a_few_statements_a_chunk(app, database_url, engine):
    own, statements = create_engine(database_url), []
    with Session(own) as session:
        session.execute(User.__table__.insert(), [{"id": id} for id in range(1200)])
        event.listen(session.connection(), "before_cursor_execute", lambda *args: statements.append(args[2]))
        session.execute(delete(User))
        assert len(statements) < 53
        assert len(session.execute(select(tables.forgotten)).all()) == 1200
    own.dispose()
