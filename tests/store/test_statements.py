"""Statements that run on the driver's own cursor store and find what SQLAlchemy's would."""

import math
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import Column, Integer, MetaData, NullPool, Table, bindparam, create_engine, event, exists, select, text

from notify import StoreError
from notify.jobs.envelope import Key
from notify.jobs.keys import holders, take
from notify.store.database import Store
from notify.store.dialects import Statement, is_listed
from notify.store.rows import delete_listed, delete_rows, insert_rows, update_rows, upsert
from notify.store.tables import controls, keys, workers
from notify.worker.maintenance import limit_idle_transactions

pytestmark = pytest.mark.databases
TEXTS = ["", "NULL", "null", 'a"b', "a\\b", "{a,b}", "%s %(x)s :y $1 ?", "line\nbreak\t", "🙂", " a "]


@Statement
def _values(dialect):
    return select(controls.c.name, controls.c.value).where(is_listed(controls.c.name, dialect))


@pytest.fixture(params=["own", "the user's"])
def write(request, app, session):
    if request.param == "own":
        return app.store.write_alone
    return lambda work: app.store.inside(session.connection(), work)


def test_any_text_is_stored_and_found(write):
    write(lambda c: insert_rows(c, controls, [{"name": each, "value": each} for each in TEXTS]))
    write(lambda c: upsert(c, controls, [{"name": "a", "value": "old"}, {"name": "a", "value": "new"}]))
    assert dict(write(lambda c: _values.run(c, ids=TEXTS))) == {each: each for each in TEXTS}
    assert dict(write(lambda c: _values.run(c, ids=["a", "unknown"]))) == {"a": "new"}
    assert not write(lambda c: _values.run(c, ids=[]))


@pytest.mark.parametrize("count", [100, 251])
def test_many_rows_are_each_stored_once(write, count):
    rows = {f"name {number}": f"value {number}" for number in range(count)}
    write(lambda c: insert_rows(c, controls, [{"name": name, "value": value} for name, value in rows.items()]))
    assert dict(write(lambda c: _values.run(c, ids=list(rows)))) == rows


def test_only_the_given_rows_are_updated_and_deleted(write):
    write(lambda c: insert_rows(c, controls, [{"name": each, "value": "old"} for each in [*TEXTS, "other", "kept"]]))
    write(lambda c: update_rows(c, controls, [{"name": each, "value": each} for each in [*TEXTS, "unknown"]]))
    assert dict(write(lambda c: _values.run(c, ids=[*TEXTS, "unknown"]))) == {each: each for each in TEXTS}
    # "other" has the value that is given for "kept", and "kept" the one that is given for "other".
    write(lambda c: update_rows(c, controls, [{"name": "other", "value": "new"}]))
    crossed = [{"name": "other", "value": "old"}, {"name": "kept", "value": "new"}]
    write(lambda c: delete_rows(c, controls, [*crossed, *({"name": each, "value": each} for each in TEXTS)]))
    assert dict(write(lambda c: _values.run(c, ids=[*TEXTS, "other", "kept"]))) == {"other": "new", "kept": "old"}


def test_a_subclass_of_str_is_stored_and_found_as_its_text(write):
    class Safe(str):  # as Django's SafeString
        def __str__(self):
            return self

    write(lambda c: insert_rows(c, controls, [{"name": Safe("a"), "value": Safe("b")}]))
    assert dict(write(lambda c: _values.run(c, ids=[Safe("a")]))) == {"a": "b"}


def test_numbers_times_and_nulls_are_exact(write):
    moment = datetime(2040, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=-7)))
    numbers = {"a": 1893456000.1234567, "b": 0, "c": 1e18}
    common = {"host": "h", "pid": 7, "pool": None, "started_at": moment}
    write(lambda c: insert_rows(c, workers, [{"id": id, "alive_until": n, **common} for id, n in numbers.items()]))
    rows = write(lambda c: c.execute(select(workers)).all())
    assert {row.id: row.alive_until for row in rows} == numbers
    assert {(row.pid, row.pool, row.started_at, row.started_at.tzinfo) for row in rows} == {(7, None, moment, UTC)}


@pytest.mark.databases("sqlite", "postgres")
def test_infinity_is_kept(write):
    write(lambda c: insert_rows(c, keys, [{"name": str(n), "owner": "", "expires_at": n} for n in (0, math.inf)]))
    assert sorted(write(lambda c: c.scalars(select(keys.c.expires_at)).all())) == [0, math.inf]


@pytest.mark.databases("postgres", "mariadb")
def test_a_text_that_is_too_long_is_refused_and_not_quoted(write):
    with pytest.raises(StoreError, match="too long") as raised:
        write(lambda c: insert_rows(c, controls, [{"name": "a", "value": "private" * 20}]))
    assert "private" not in str(raised.value)


@pytest.mark.databases("postgres")
def test_a_connection_that_breaks_within_a_transaction_is_discarded(app, session):
    with pytest.raises(StoreError), app.store.write() as connection:
        pid = connection.scalar(text("SELECT pg_backend_pid()"))
        session.execute(text(f"SELECT pg_terminate_backend({pid}, 9000)"))
        _values.run(connection, ids=["a"])
    assert not app.store.read_alone(lambda c: _values.run(c, ids=["a"]))


@pytest.mark.databases("postgres")
def test_a_workers_transaction_is_limited_and_can_be_undone(app):
    setting = Statement(lambda _: select(text("current_setting(:name)").bindparams(bindparam("name"))))
    limit_idle_transactions(app.store, 7)
    with pytest.raises(KeyError), app.store.write() as connection:
        insert_rows(connection, controls, [{"name": "a", "value": ""}])
        assert setting.run(connection, name="idle_in_transaction_session_timeout") == [("7s",)]
        assert setting.run(connection, name="transaction_isolation") == [("read committed",)]
        raise KeyError
    assert not app.store.read_alone(lambda c: _values.run(c, ids=["a"]))


@pytest.mark.databases("mariadb")
def test_rows_are_deleted_through_a_connection_to_a_tenants_database(app, mariadb):
    app.store.write_alone(lambda c: insert_rows(c, controls, [{"name": name, "value": name} for name in "abc"]))
    engine = create_engine(mariadb.new_database())
    with engine.begin() as tenants:
        assert app.store.inside(tenants, lambda c: delete_listed(c, controls, "abx", controls.c.value != "b")) == 1
    engine.dispose()
    assert dict(app.store.read_alone(lambda c: _values.run(c, ids=list("abc")))) == {"b": "b", "c": "c"}


def test_a_subquery_in_a_deletes_condition_is_about_the_row_at_hand(write):
    write(lambda c: insert_rows(c, controls, [{"name": name, "value": ""} for name in ["held", *TEXTS]]))
    write(lambda c: insert_rows(c, keys, [{"name": "held", "owner": "", "expires_at": 0}]))
    is_free = ~exists().where(keys.c.name == controls.c.name)
    assert write(lambda c: delete_listed(c, controls, ["held", "HELD", "x" * 300, *TEXTS], is_free)) == len(TEXTS)
    assert write(lambda c: c.scalars(select(controls.c.name)).all()) == ["held"]


def test_many_rows_fit_the_999_values_of_sqlite_before_3_32():
    wide = Table("wide", MetaData(), *(Column(name, Integer) for name in "abcdefghijklm"))
    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        wide.create(connection)
        connection.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        insert_rows(connection, wide, [dict.fromkeys(wide.c.keys(), number) for number in range(250)])
        assert connection.scalars(select(wide.c.m)).all() == list(range(250))


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("has_hook", [False, True])
def test_a_read_begins_no_transaction_and_a_write_after_it_does(app, database_url, has_hook):
    engine = create_engine(database_url, pool_size=1, max_overflow=0)
    if has_hook:
        event.listen(engine, "checkout", lambda driver, *_: driver.execute("SET LOCAL search_path = public"))
    with closing(Store(engine)) as store:
        with store.read() as connection:
            assert holders(connection, ["lock"], 0) == {}
            assert connection.connection.driver_connection.info.transaction_status.name == (
                "INTRANS" if has_hook else "IDLE"
            )
        with pytest.raises(ZeroDivisionError):
            store.write_alone(lambda connection: take(connection, Key("lock", "me", 60), 0) / 0)
        assert store.read_alone(lambda connection: holders(connection, ["lock"], 0)) == {}
