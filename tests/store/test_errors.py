import socket
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import insert, text, update

from notify import StoreError
from notify.store.database import Store
from notify.store.tables import controls, inbox
from tests.support.shop import Customer, Note

PRIVATE, PASSWORD = "my diagnosis", "hunter22"


def shown(raised):
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.databases
def test_errors_hide_parameters_on_our_connections_and_the_users(app, session):
    def incomplete(connection):
        connection.execute(insert(inbox).values(recipient="a", id="b", data=PRIVATE))

    with pytest.raises(StoreError, match="type") as own:
        app.store.transact(incomplete)
    with pytest.raises(StoreError, match="type") as users:
        app.store.inside(session.connection(), incomplete)
    assert PRIVATE not in shown(own) + shown(users)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:{}@127.0.0.1:{}/db",
        "mysql://u:{}@127.0.0.1:{}/db",
        "postgresql://u@127.0.0.1:{1}/db?password={0}",
    ],
)
def test_an_unreachable_server_is_named_without_its_password(url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = Store(url.format(PASSWORD, closed.getsockname()[1]))
        with pytest.raises(StoreError, match=r"127\.0\.0\.1.*refused") as raised:
            store.migrate()
    assert PASSWORD not in shown(raised) + store.name


def test_a_file_that_is_no_database(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt: file is not a database"):
        Store(f"sqlite:///{tmp_path / 'notes.txt'}").migrate()


@pytest.mark.databases("postgres", "mariadb")
def test_a_write_that_loses_a_deadlock_is_made_again(app):
    app.store.transact(lambda c: c.execute(insert(controls), [{"name": name, "value": ""} for name in "ab"]))
    both_hold_one, runs = threading.Barrier(2), []

    def cross(names):
        def work(connection):
            runs.append(names)
            for name in names:
                connection.execute(update(controls).where(controls.c.name == name).values(value=controls.c.value + "x"))
                if name == names[0] and runs.count(names) == 1:
                    both_hold_one.wait()

        app.store.transact(work)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cross, ["ab", "ba"]))
    assert len(runs) > 2
    assert app.store.query(lambda c: [row.value for row in c.execute(controls.select())]) == ["xx", "xx"]


@pytest.mark.databases("postgres")
def test_a_connection_that_the_server_has_dropped_is_replaced(app, session):
    Customer().notify(Note())
    others = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = current_database()"
    with session.bind.connect() as connection:
        assert connection.exec_driver_sql(others + " AND pid <> pg_backend_pid()").all()
    assert Customer().notify(Note()).queued == 1


def test_a_commit_that_sqlite_refuses_lets_go_of_the_write_lock(app):
    app.store.transact(lambda connection: connection.execute(text("CREATE TABLE numbers (n)")))
    with pytest.raises(StoreError, match="cannot commit"), app.store.write() as connection:
        unread = connection.execute(text("INSERT INTO numbers VALUES (1), (2) RETURNING n"))
    del unread
    with closing(sqlite3.connect(app.store.url.database, timeout=0)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert other.execute("SELECT n FROM numbers").fetchall() == []
