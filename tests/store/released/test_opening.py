import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect

from notify.store.tables import metadata
from tests.store.released.making import VALUES, Sole, open_app, ran
from tests.support.shop import Note, User


@pytest.mark.parametrize("name", ["0.1.0"])
def test_a_released_store_opens_whole(name, tmp_path, push):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(Path(__file__).with_name(f"{name}.sql").read_text("utf-8"))
    app = open_app(tmp_path / "old.db", push)
    app.migrate()
    stored = inspect(app.store.engine)
    for table in metadata.tables.values():
        assert {column["name"] for column in stored.get_columns(table.name)} == set(table.columns.keys())
    [user] = app.orm.load(User, [(1,)]).values()
    assert [item.data for item in user.inbox.all()] == [{"text": "read before"}]
    assert user.notify(Note("again"), idempotency_key="once").queued == Sole("sole").dispatch().queued == 0
    assert app.failed.retry_all() == 1
    ran.clear()
    app.drain()
    app.drain(advance=4000)
    assert sorted(push.messages, key=str) == [["one", "two"], "failed", "fallback", "retried", "secret", "snapshot"]
    assert sorted(ran, key=str) == [42, "a", "b", "sole", "then", VALUES]
    assert sorted(message.channel for message in app.sandbox.messages()) == ["mail", "slack", "sms"]
    assert "We received 12.00." in app.sandbox.messages("mail")[0].text
    assert sorted(row.reason for row in app.deliveries(state="skipped")) == ["no_route", "opted_out", "suppressed"]
    assert (app.failed.list(), user.inbox.unread_count()) == ([], 2)
