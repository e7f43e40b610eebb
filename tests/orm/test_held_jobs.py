"""A send that cannot be a row of its transaction is stored at once, and held until that ends."""

import gc
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest
from sqlalchemy import create_engine, event, func, select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import Session, sessionmaker

from notify import App, Notification, SchemaError, StoreError, Via, batch, chain, configure, send_to_many
from notify.jobs import held
from notify.jobs.deferred import DeferredWSGIMiddleware
from notify.jobs.envelope import read_history
from notify.jobs.writes import Enqueue
from notify.orm import callbacks
from notify.store import tables
from tests.jobs.samples import Task, rows
from tests.orm.world import ASYNC, STRANGER, SYNC, ada, everywhere, on
from tests.support.shop import Base, Invoice, Note, User

POSTGRES = ("postgresql+psycopg", "postgresql+asyncpg")


class ByName(Note):
    def to_push(self, user):
        return f"Hello {user.name}"


class Twice(Note):
    def via(self, user):
        return [Via("push", tags=["first"]), "database"]

    def to_database(self, user):
        return {}


def stored(world):
    with world.app.store.read() as connection:
        return connection.scalar(select(func.count()).select_from(tables.jobs))


def lapse(app):
    """As if the sender had not renewed its leases, and a worker had taken them back."""
    app.store.write_alone(lambda connection: connection.execute(update(tables.jobs).values(leased_until=1)))
    app.queue.reclaim([row.id for row in rows(app)])  # lapsed() finds so old a lease only now and then


def vanish(app):
    """As if the process had been killed."""
    app.enqueuer.held._open.clear()
    lapse(app)


def in_doubt(world):
    return [read_history(row.history).in_doubt for row in rows(world.app)]


WRITES = {
    "flushed": lambda session: (session.add(Invoice()), session.flush()),
    "pending": lambda session: session.add(Invoice()),
    "dirty": lambda session: setattr(ada(session), "name", "Grace"),
    "deleted": lambda session: session.delete(ada(session)),
    "raw": lambda session: session.execute(text("update users set phone = '1'")),
}


@pytest.mark.parametrize("end", ["rollback", "close"])
@everywhere
def test_a_send_before_the_first_write_is_taken_back_with_it(world, end, errors):
    session = world.session()
    for name, write in WRITES.items():
        world.send(user := ada(session), name, idempotency_key="k")
        world.send(STRANGER, name)
        write(session)
        getattr(session, end)()
        assert stored(world) == 0, name
    assert len(errors()) == (len(WRITES) if end == "close" else 0)
    assert world.send(user := ada(session), idempotency_key="k").queued == 1
    assert (world.delivered(), user.name) == (["hello"], "Ada")


@everywhere
def test_it_renders_what_the_transaction_went_on_to_commit(world, errors):
    session = world.session()
    world.send(ada(session), ByName())
    assert (world.waiting(), stored(world)) == (0, 1)
    ada(session).name = "Grace"
    session.commit()
    assert (world.waiting(), world.delivered(), errors()) == (1, ["Hello Grace"], [])


@on("sqlite+pysqlite", *POSTGRES, places=["same"])
def test_a_worker_that_looks_before_the_commit_does_not_render_the_old_data(world, monkeypatch):
    monkeypatch.setattr(callbacks, "READ_ONLY_SECONDS", 3600)
    session = world.session()
    world.send(ada(session), ByName())
    with closing(App(database=world.plain.url, sandbox=True, channels={"push": world.push})) as worker:
        worker.drain()
        ada(session).name = "Grace"
        session.commit()
        worker.drain()
    assert world.push.messages == ["Hello Grace"]


@pytest.mark.parametrize("flush", [True, False])
@on(*SYNC, *ASYNC, places=["same"])
def test_in_the_stores_database_it_becomes_a_row_of_the_transaction(world, flush):
    session, seen = world.session(), []
    world.send(ada(session))
    session.add(Invoice())
    if flush:
        session.flush()
    # Before any of the library's own steps after the commit.
    event.listen(session, "after_commit", lambda _: seen.append((world.waiting(), stored(world))))
    session.commit()
    assert (seen, world.delivered()) == ([(1, 1)], ["hello"])


@everywhere
def test_a_transaction_that_ends_without_writing_releases_it(world, errors):
    session = world.session()
    for done, end in enumerate((session.commit, session.rollback, session.close), 1):
        world.send(user := ada(session))
        user.name = user.name
        end()
        assert world.waiting() == stored(world) == done
    assert errors() == []


@everywhere
def test_with_no_transaction_open_before_the_call_nothing_is_held(world):
    session = world.session()
    user = ada(session)
    session.commit()
    for done in (1, 2):
        world.send(user, Note("x", "mail"))  # reads its expired address
        assert world.waiting() == done


@on(*SYNC)
def test_a_savepoint_that_is_rolled_back_does_not_take_an_earlier_send(world):
    session = world.session()
    for end in (session.commit, session.close):
        world.send(ada(session), end.__name__)
        with pytest.raises(IntegrityError), session.begin_nested():
            session.execute(User.__table__.insert().values(id=1000))
        end()
    assert world.delivered() == (["commit"] if world.backend == "sqlite" else ["close", "commit"])


@on(*SYNC, places=["same"])
def test_it_waits_only_so_long_for_a_transaction_that_just_reads(world, monkeypatch, eventually):
    monkeypatch.setattr(callbacks, "READ_ONLY_SECONDS", 0.5)  # longer than the two sends take
    changing, reading = world.session(), world.session()
    user, other = ada(changing), ada(reading)
    world.send(user, "changed", idempotency_key=1)
    world.send(other, "read", idempotency_key=2)
    user.name = "Grace"
    eventually(world.waiting)
    changing.rollback()
    assert world.delivered() == ["read"]


@on("sqlite+pysqlite")
def test_a_dropped_session_releases_it(world, eventually, errors):
    session = Session(world.engine)
    world.send(ada(session))
    del session
    gc.collect()
    assert (eventually(world.waiting), errors()) == (1, [])


@on(*POSTGRES)
def test_a_function_that_writes_is_a_write(world):
    with world.plain.begin() as connection:
        body = "UPDATE users SET phone = NULL RETURNING 1"
        connection.execute(text(f"CREATE OR REPLACE FUNCTION touch() RETURNS int LANGUAGE sql AS '{body}'"))
    session = world.session()
    for function in (func.touch, func.now):
        world.send(ada(session), function().name)
        session.execute(select(function()))
        session.rollback()
    assert world.delivered() == ["now"]


@on(*SYNC)
def test_of_two_sends_with_one_key_the_first_goes(world):
    session = world.session()
    counts = [world.send(ada(session), "first", idempotency_key="k").queued]
    WRITES["flushed"](session)
    counts.append(world.send(ada(session), "second", idempotency_key="k").queued)
    session.commit()
    assert (counts, world.delivered()) == ([1, 0], ["first"])


@on(*SYNC)
def test_jobs_flows_and_bulk_sends_follow_it_too(world):
    session = world.session()
    for end in (session.rollback, session.commit):
        users = session.scalars(select(User)).all()
        Task().dispatch()
        chain([Task(), Task()]).dispatch()
        send_to_many(users, Note())
        send_to_many(select(User), Note(), batch=True)
        WRITES["flushed"](session)
        end()
    assert world.waiting() == stored(world) == 4


def test_a_held_batch_can_be_asked_about(app, user, session):
    session.scalar(select(User))
    user.notify(Note())
    assert batch([Task(), Task()]).dispatch().total == 2
    user.name = "Grace"
    session.rollback()
    assert len(rows(app)) == 2, "asking released no other send"


@everywhere
def test_a_send_about_what_was_just_committed_outlives_the_next_rollback(world):
    session = world.session()
    session.add(user := User(id=1))
    session.commit()
    world.send(user, user.name)
    WRITES["flushed"](session)
    session.rollback()
    assert world.delivered() == ["Ada"]


@on("postgresql+psycopg", places=["same"])
def test_a_key_taken_since_the_snapshot_does_not_fail_the_commit(world):
    session = world.session(world.new_engine(isolation_level="REPEATABLE READ"))
    world.send(user := ada(session), "first", idempotency_key="k")
    world.send(user, "second", idempotency_key="k", session=False)
    user.name = "Grace"
    session.commit()
    assert world.delivered() == ["second"]


def test_a_slow_job_that_the_wait_has_released_holds_up_no_other(app, user, session, push, monkeypatch, eventually):
    monkeypatch.setattr(callbacks, "READ_ONLY_SECONDS", 0.01)
    push.script.append(lambda _: eventually(lambda: any(row.leased_until == 0 for row in rows(app))))
    session.scalar(select(User))
    user.notify(Note("slow"), connection="sync")
    eventually(lambda: push.calls)
    user.notify(Note("other"))
    assert eventually(lambda: push.messages) == ["slow"]


def test_a_fake_shows_it_at_once_and_takes_it_back(app, user, session):
    with Notification.fake() as fake:
        session.scalar(select(User))
        user.notify(Note())
        fake.assert_sent_to(user, Note)
        user.name = "Grace"
        session.rollback()
        fake.assert_nothing_sent()


@pytest.mark.parametrize("end", ["rollback", "commit", "nothing"])
def test_a_deferred_send_follows_it_and_stores_nothing_before_the_response(app, user, session, push, end):
    def view(environ, start_response):
        session.scalar(select(User))
        user.notify(Note(), connection="deferred")
        assert rows(app) == []
        if end != "nothing":
            user.name = "Grace"
            getattr(session, end)()
        return []

    DeferredWSGIMiddleware(view)({}, None).close()
    assert push.messages == ([] if end == "rollback" else ["hello"])


@pytest.mark.databases
@pytest.mark.parametrize("error", [KeyboardInterrupt(), StoreError("The reply was lost.")], ids=repr)
def test_a_late_write_that_is_cut_off_after_its_commit_is_not_repeated(app, push, error):
    write_alone = app.store.write_alone

    def cut_off(work):
        del app.store.write_alone
        app.run_here(write_alone(work)[0])
        raise error

    app.store.write_alone = cut_off
    with suppress(KeyboardInterrupt):
        STRANGER.notify(Note(), connection="deferred")
    assert push.messages == ["hello"]
    app.drain(advance=app.lease + 1)
    assert (push.messages, rows(app), app.failed.list()) == (["hello"], [], [])


@pytest.fixture
def outage(world, monkeypatch):
    """While the list has an entry, the store refuses every write."""
    write, is_on = world.app.store.write, []

    def refuse():
        if is_on:
            raise StoreError("It is away.")
        return write()

    monkeypatch.setattr(world.app.store, "write", refuse)
    return is_on


@pytest.mark.parametrize("end", ["commit", "rollback"])
@on(*SYNC, *ASYNC, places=["other"])
def test_an_outage_as_the_transaction_ends_is_waited_out(world, outage, eventually, end):
    session = world.session()
    world.send(ada(session), "before the write")
    session.add(Invoice())
    world.send(STRANGER, "after it")
    outage.append(True)
    getattr(session, end)()
    assert (stored(world), world.waiting()) == (2, 0)
    outage.clear()
    eventually(lambda: not world.app.enqueuer.held._open)
    assert world.delivered() == (["after it", "before the write"] if end == "commit" else [])
    assert world.app.failed.list() == []


@pytest.mark.parametrize("end", ["commit", "rollback"])
@on(*SYNC, places=["same"])
def test_an_outage_after_the_mark_neither_loses_nor_repeats_it(world, outage, end):
    session = world.session()
    world.send(ada(session))
    session.add(Invoice())
    outage.append(True)
    session.flush()
    outage.clear()
    getattr(session, end)()
    assert (world.delivered(), stored(world)) == (["hello"] if end == "commit" else [], 0)


@everywhere
def test_a_flush_raises_if_the_store_refuses_the_mark(world, outage, eventually):
    session = world.session()
    world.send(ada(session))
    outage.append(True)
    session.add(Invoice())
    with pytest.raises(StoreError, match="It is away"):
        session.flush()
    session.rollback()
    outage.clear()
    eventually(lambda: not stored(world))
    assert (world.delivered(), session.scalar(select(func.count(Invoice.id)))) == ([], 0)


@on("sqlite+pysqlite", places=["other"])
def test_a_sender_that_ends_in_the_outage_says_what_becomes_of_its_sends(world, outage, no_ticks, errors):
    session = world.session()
    world.send(user := ada(session), "unmarked")
    world.send(user, "marked", session=session)
    outage.append(True)
    with pytest.raises(StoreError):
        WRITES["flushed"](session)
    session.rollback()
    world.app.enqueuer.held.close()
    outage.clear()
    lapse(world.app)
    assert "sent although it was rolled back" in errors()[0] and "failed list" in errors()[1]
    assert world.delivered() == ["unmarked"]


@on(*SYNC)
def test_a_statement_is_refused_until_the_mark_is_stored(world, outage):
    session = world.session()
    world.send(ada(session))
    outage.append(True)
    for _ in range(2):
        with pytest.raises(StoreError):
            WRITES["raw"](session)
    outage.clear()
    WRITES["raw"](session)
    session.commit()
    assert world.delivered() == ["hello"]


@pytest.fixture
def no_ticks(world, monkeypatch, eventually):
    """No thread looks after the held jobs."""

    def end_at_once(self):
        with self._lock:
            self._thread = None

    monkeypatch.setattr(held.HeldJobs, "_run", end_at_once)
    eventually(lambda: world.app.enqueuer.held._thread is None)


@pytest.mark.parametrize("change", ["pending", "deleted"])
@on(*SYNC)
def test_a_sender_that_dies_after_an_add_or_delete_has_not_sent(world, no_ticks, change):
    session = world.session()
    world.send(user := ada(session))
    session.add(Invoice()) if change == "pending" else session.delete(user)
    vanish(world.app)
    assert (world.delivered(), world.app.failed.count()) == ([], 1)


@pytest.mark.parametrize("change", ["pending", "dirty"])
@on("sqlite+pysqlite", "sqlite+aiosqlite")
def test_any_unflushed_change_is_soon_marked(world, eventually, monkeypatch, change):
    monkeypatch.setattr(callbacks, "READ_ONLY_SECONDS", 3600)
    session = world.session()
    world.send(user := ada(session))
    assert in_doubt(world) == [False]
    session.add(Invoice()) if change == "pending" else setattr(user, "name", "Grace")
    eventually(lambda: in_doubt(world) == [True])


@pytest.mark.parametrize("end", ["rollback", "close"])
@everywhere
def test_an_unflushed_change_is_marked_before_the_rollback(world, no_ticks, end):
    engine, seen = world.new_engine(), []
    event.listen(getattr(engine, "sync_engine", engine), "rollback", lambda _: seen.extend(in_doubt(world)))
    session = world.session(engine)
    world.send(user := ada(session))
    user.name = "Grace"
    getattr(session, end)()
    assert (seen, stored(world)) == ([True], 0)


@on("sqlite+pysqlite")
def test_a_change_that_is_taken_out_again_does_not_cost_the_send(world):
    session = world.session()
    world.send(ada(session))
    session.add(invoice := Invoice())
    session.expunge(invoice)
    session.close()
    assert world.delivered() == ["hello"]


@pytest.mark.parametrize("meanwhile", ["waiting", "failed", "retried", "sent", "forgotten"])
@pytest.mark.parametrize("end", ["commit", "rollback"])
@on(*SYNC, places=["other"])
def test_a_sender_that_is_back_after_its_lease_says_how_it_ended(world, outage, no_ticks, end, meanwhile):
    app, session = world.app, world.session()
    WRITES["flushed"](session)
    world.send(STRANGER, "one")
    world.send_to_many([STRANGER, ada(session)], "many")
    outage.append(True)
    getattr(session, end)()
    outage.clear()
    away = dict(app.enqueuer.held._open)
    vanish(app)
    if meanwhile != "waiting":
        assert (world.delivered(), app.failed.count()) == ([], 3)
    if meanwhile in ("retried", "sent"):
        app.failed.retry_all()
    if meanwhile == "sent":
        app.drain()
    if meanwhile == "forgotten":
        app.failed.flush()
    app.enqueuer.held._open.update(away)
    goes = meanwhile == "sent" or (end == "commit" and meanwhile != "forgotten")
    assert world.delivered() == (["many", "many", "one"] if goes else [])
    assert (app.failed.list(), stored(world), app.enqueuer.held._open) == ([], 0, {})


@on(*SYNC, places=["same"])
def test_a_send_that_failed_before_the_first_flush_goes_once_at_the_commit(world, outage, no_ticks):
    app, session = world.app, world.session()
    for is_away in (False, True):
        world.send(ada(session))
        session.add(Invoice())
        away = dict(app.enqueuer.held._open)
        vanish(app)
        app.drain()
        app.enqueuer.held._open.update(away)
        outage.extend([True] * is_away)
        session.flush()
        outage.clear()
        session.commit()
        assert (world.delivered(), app.failed.list()) == (["hello"] * (1 + is_away), [])


@on(*SYNC, places=["other"])
def test_the_sender_waits_for_a_worker_that_is_just_failing_it(world, no_ticks, monkeypatch):
    app, session = world.app, world.session()
    WRITES["flushed"](session)
    world.send(STRANGER)
    lapse(app)
    split = Enqueue.split
    monkeypatch.setattr(Enqueue, "split", lambda write: (session.commit(), split(write))[1])
    app.drain()
    assert (world.delivered(), app.failed.list()) == (["hello"], [])


@pytest.fixture
def models(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'models.db'}")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def own_session(models):
    with Session(models) as session:
        yield session


@pytest.mark.databases
def test_what_a_vanished_sender_had_written_is_in_the_failed_list(make_app, models, own_session, push):
    app = make_app(session_factory=sessionmaker(models))
    own_session.add_all(users := [User(id=1), User(id=2)])
    send_to_many(users, Note("bulk"), idempotency_key="k")
    STRANGER.notify(Note("single"), tags=["vip"])
    chain([Task(), Task()]).dispatch()
    vanish(app)
    own_session.commit()
    app.drain()
    failed = app.failed.list()
    assert sorted((job.name, job.recipient or "", job.tags) for job in failed) == [
        ("Note", STRANGER.notifiable_key(), ["vip"]),
        ("Note", "users:1", []),
        ("Note", "users:2", []),
        ("Task", "", []),
    ]
    assert all("outcome of its commit is unknown" in job.error and not app.failed.payload(job.id) for job in failed)
    assert push.messages == []
    users[0].notify(Note("again"), idempotency_key="k")
    app.drain()
    app.failed.retry_all()
    app.drain()
    assert (sorted(push.messages), app.failed.list(), rows(app)) == (["again", "bulk", "single"], [], [])


def test_what_a_vanished_sender_had_only_read_for_is_sent(app, user, session, push):
    session.scalar(select(User))
    user.notify(Note())
    vanish(app)
    app.drain()
    assert (push.messages, app.failed.list()) == (["hello"], [])


def test_a_cancelled_tag_of_a_held_sends_first_job_spares_its_others(app, user, session, push):
    session.scalar(select(User))
    user.notify(Twice())
    vanish(app)
    app.cancel(tag="first")
    app.drain()
    assert (push.messages, user.inbox.unread_count()) == ([], 1)


def test_a_send_that_a_worker_has_taken_over_is_not_repeated_by_its_sender(app, user, session, push):
    session.scalar(select(User))
    user.notify(Note())
    lapse(app)
    user.name = "Grace"
    session.commit()
    app.drain()
    assert push.messages == ["hello"]


def test_a_long_transaction_keeps_its_lease(make_app, own_session, eventually):
    app = make_app(lease=1)
    own_session.add(Invoice())
    STRANGER.notify(Note())
    until = time.time() + 1.5
    eventually(lambda: rows(app)[0].leased_until > until)


@on(*POSTGRES, places=["other"])
def test_a_commit_whose_reply_is_lost_puts_it_in_the_failed_list(world):
    session = world.session()
    WRITES["flushed"](session)
    world.send(STRANGER)
    pid = session.scalar(select(func.pg_backend_pid()))

    @event.listens_for(session.connection(), "commit")
    def cut(_connection):
        with world.plain.connect() as connection:
            connection.execute(select(func.pg_terminate_backend(pid, 5000)))

    with pytest.raises(DBAPIError):
        session.commit()
    session.close()
    assert world.delivered() == []
    [failed] = world.app.failed.list()
    assert "commit is unknown" in failed.error


@pytest.mark.databases("postgres")
def test_missing_tables_are_raised_at_the_call(database_url, own_session, push):
    configure(database=database_url, channels={"push": push})
    own_session.begin()
    with pytest.raises(SchemaError, match="notify migrate"):
        STRANGER.notify(Note())


def test_a_store_that_is_away_raises_while_the_caller_can_still_roll_back(tmp_path, own_session, push):
    configure(database=f"sqlite:///{tmp_path / 'later' / 'notify.db'}", channels={"push": push})
    own_session.add(Invoice())
    with pytest.raises(StoreError, match="folder exists"):
        STRANGER.notify(Note())


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_it_waits_for_another_session_of_the_thread_to_free_sqlites_lock(app, session, own_session, push, end):
    session.add(Invoice())
    session.flush()
    STRANGER.notify(Note(), session=own_session)
    own_session.commit()
    getattr(session, end)()
    app.drain()
    assert push.messages == ["hello"]


_SCRIPT = """
import sys
from sqlalchemy import create_engine
from sqlalchemy.orm import Session
from notify import configure
from tests.support.shop import Note, User

configure(database=sys.argv[1], queue_url=sys.argv[2], sandbox=True)
session = Session(create_engine(sys.argv[1]))
session.get(User, 1).notify(Note("bye", "mail"))
"""


@pytest.mark.parametrize("connection", ["database", "sync"])
@pytest.mark.processes
def test_a_script_that_ends_with_its_session_open_has_sent(app, user, database_url, connection, pytestconfig):
    code = f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n{_SCRIPT}"
    result = subprocess.run([sys.executable, "-c", code, database_url, connection], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert app.drain() == (connection == "database")
    assert [row.state for row in app.deliveries()] == ["sent"]
