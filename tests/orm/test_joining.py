"""Which transaction a send joins."""

import pytest
from sqlalchemy import func, select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError

from notify import PayloadError, TransactionError
from notify.orm.sqlalchemy.connection_hooks import Effect, effect_of
from tests.orm.world import STRANGER, SYNC, ada, everywhere, on
from tests.support.shop import Invoice, InvoicePaid, User

POSTGRES = ("postgresql+psycopg", "postgresql+asyncpg")


class PushedInvoice(InvoicePaid):
    def via(self, user):
        return ["push"]

    def to_push(self, user):
        return self.invoice.total


def flushed(session):
    session.add(Invoice())
    session.flush()


CHANGES = {
    "begin": lambda session: session.begin(),
    "pending": lambda session: session.add(Invoice()),
    "dirty": lambda session: setattr(ada(session), "name", "Grace"),
    "flushed": flushed,
    "statement": lambda session: session.execute(update(User).values(phone=None)),
    "raw": lambda session: session.execute(text("/* why */ update users set phone = '1'")),
    "driver": lambda session: session.connection().exec_driver_sql("UPDATE users SET phone = '2'"),
}


@everywhere
def test_every_kind_of_change_makes_the_threads_session_the_one_to_follow(world):
    session = world.session()
    for done, (name, change) in enumerate(CHANGES.items()):
        change(session)
        world.send(STRANGER, "taken back")
        session.rollback()
        change(session)
        world.send(STRANGER, name)
        assert world.waiting() == done, name
        session.commit()
    assert world.delivered() == sorted(CHANGES)


@everywhere
def test_a_new_recipient_and_its_notification_commit_together(world):
    session = world.session()
    session.add(user := User())
    assert world.send(user).queued == 1
    assert world.waiting() == 0
    session.commit()
    assert world.delivered() == ["hello"]


@on(*SYNC)
def test_a_model_in_the_payload_picks_its_session_over_others_of_the_thread(world):
    session, other = world.session(), world.session()
    other.begin()
    session.add(invoice := Invoice(total="7.00"))
    world.send(STRANGER, PushedInvoice(invoice))
    other.rollback()
    assert world.waiting() == 0
    session.commit()
    assert world.delivered() == ["7.00"]


@everywhere
def test_several_candidates_raise_until_one_is_named(world):
    first, second = world.session(), world.session()
    first.begin()
    second.add(Invoice())
    with pytest.raises(TransactionError, match=r"2 sessions.*session="):
        world.send(STRANGER, "ambiguous")
    world.send(STRANGER, "named", session=first)
    second.rollback()
    first.commit()
    assert world.delivered() == ["named"]


@everywhere
def test_a_session_that_has_only_read_is_not_joined(world, errors):
    session = world.session()
    session.add(user := User())
    session.commit()
    user.name = user.name
    session.scalar(select(func.lower(User.name)).where(User.name != "; DELETE"))
    assert session.in_transaction()
    world.send(user)
    session.close()
    assert (world.delivered(), errors()) == (["hello"], [])


@everywhere
def test_to_send_first_and_write_after_the_session_is_named(world):
    session = world.session()
    for end in (session.rollback, session.commit):
        world.send(ada(session), f"named {end.__name__}", session=session)
        world.send(ada(session), f"after {end.__name__}")
        assert world.waiting() == 0
        end()
    assert world.delivered() == ["after commit", "named commit"]


@everywhere
def test_session_false_joins_none(world):
    session = world.session()
    session.begin()
    world.send(ada(session), session=False)
    session.rollback()
    assert world.delivered() == ["hello"]


@on(*SYNC)
def test_a_send_after_a_failed_flush_stands_alone(world):
    session = world.session()
    session.add(User(id=1000))
    with pytest.raises(IntegrityError):
        session.flush()
    world.send(STRANGER, "alert")
    with pytest.raises(TransactionError, match="ended or failed"):
        world.send(STRANGER, session=session)
    session.rollback()
    assert world.delivered() == ["alert"]


@on("postgresql+psycopg", "mysql+pymysql")
def test_changes_that_a_savepoint_took_back_are_no_reason_to_join(world):
    session = world.session()
    session.get(Invoice, 1)
    with pytest.raises(IntegrityError), session.begin_nested():
        session.add(User(id=1000))
    world.send(STRANGER)
    session.close()
    assert world.delivered() == ["hello"]


@on(*POSTGRES)
def test_a_function_that_writes_counts_and_a_row_lock_does_not(world):
    with world.plain.begin() as connection:
        body = "UPDATE users SET phone = NULL RETURNING 1"
        connection.execute(text(f"CREATE OR REPLACE FUNCTION touch() RETURNS int LANGUAGE sql AS '{body}'"))
    session = world.session()
    session.execute(select(func.touch()))
    world.send(STRANGER, "function")
    session.rollback()
    session.execute(select(User).with_for_update())
    world.send(STRANGER, "lock")
    session.rollback()
    assert world.delivered() == ["lock"]


@on(*POSTGRES)
def test_a_commit_that_postgres_turns_into_a_rollback_sends_nothing(world):
    session = world.session()
    flushed(session)
    world.send(STRANGER)
    with pytest.raises(DBAPIError):
        session.execute(text("SELECT 1 / 0"))
    session.commit()
    assert session.scalar(select(func.count(Invoice.id))) == 0
    assert world.delivered() == []


@everywhere
def test_on_an_autocommit_engine_only_what_the_session_still_holds_is_followed(world):
    session = world.session(world.new_engine(isolation_level="AUTOCOMMIT"))
    session.add(user := User())
    session.flush()
    world.send(user, "saved already")
    assert world.waiting() == 1
    for end in (session.rollback, session.commit):
        session.add(Invoice())
        world.send(STRANGER, end.__name__)
        assert world.waiting() == 1
        end()
    assert world.delivered() == ["commit", "saved already"]


@on(*SYNC)
def test_an_uncommitted_model_cannot_be_sent_apart_from_its_transaction(world):
    session = world.session()
    session.add(user := User())
    with pytest.raises(PayloadError, match="not committed yet"):
        world.send(user, session=False)


@on("sqlite+pysqlite", places=["same"])
def test_session_must_be_one(world):
    with pytest.raises(TransactionError, match="not Engine"):
        world.send(STRANGER, session=world.engine)


@pytest.mark.parametrize(
    ("statement", "writes"),
    [
        ("  insert into t values (1)", True),
        ("-- note\nDELETE FROM t", True),
        ("WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone", True),
        ("SELECT 1; UPDATE t SET a = 1", True),
        ("REPLACE INTO t VALUES (1)", True),
        ("CALL settle()", True),
        ("WITH a AS (SELECT replace(b, 'x', 'y') FROM t) SELECT * FROM a FOR UPDATE", False),
        ('WITH a AS (SELECT "update", `delete` FROM t) SELECT * FROM a', False),
        ("SELECT '; DROP TABLE t', updated_at FROM t", False),
        ("SET LOCAL statement_timeout = 5", False),
    ],
)
def test_raw_sql_is_told_apart(statement, writes):
    assert (Effect.WRITES in effect_of(statement)) is writes
