import socket

import pytest
from sqlalchemy import text

from notify import configure
from tests.monitoring.examining import found, only


def execute(app, statement):
    app.store.transact(lambda connection: connection.execute(text(statement)))


@pytest.mark.databases("postgres", "mariadb")
def test_a_server_needs_migrating_and_its_durability_is_read(database_url):
    app = configure(database=database_url)
    assert "Run `notify migrate`" in only(app, "database", "fail")
    app.migrate()
    # The tests' servers do not flush their commits.
    [(schema, _), (durability, message)] = found(app, "database")
    assert (schema, durability) == ("ok", "warn")
    assert message.startswith(("fsync is off", "innodb_flush_log_at_trx_commit is 2"))


def test_a_current_schema_a_newer_one_and_a_lost_table(app):
    only(app, "database", "ok")
    execute(app, "DROP TABLE notify_inbox")
    assert "has lost notify_inbox" in only(app, "database", "fail")
    execute(app, "UPDATE notify_schema_version SET version_num = '9999'")
    assert "newer release" in only(app, "database", "fail")


def test_a_sqlite_file_that_cannot_work(tmp_path):
    assert "folder" in only(configure(database="sqlite:///no/such.db"), "database", "fail")
    (tmp_path / "notes.db").write_text("This is no database. " * 100)
    assert "not a database" in only(configure(database="sqlite:///notes.db"), "database", "fail")


def test_a_server_that_is_down_leaves_the_other_checks():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        app = configure(database=f"postgresql://shop:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop")
        assert "hunter2" not in only(app, "database", "fail")
        only(app, "mail", "note")


def test_the_limit_of_the_promise_is_stated(make_app):
    [(_, broker)] = found(make_app(), "limits")
    assert "as durable as its database or broker" in broker
    assert "deferred" in found(make_app(queue_url="deferred"), "limits")[0][1]
