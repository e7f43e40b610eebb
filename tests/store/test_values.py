"""Times and text come back as they went in, on every database."""

import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import create_engine, insert, select, text
from sqlalchemy.orm import Session

from notify.store.dialects import ServerNow
from notify.store.tables import workers
from tests.support.shop import Customer, Note

TEXT = "Привет 🙂 مرحبا \x00 \\ ' % _ :a"
ZONES = {"postgresql": "SET TIME ZONE 'Asia/Tokyo'", "mysql": "SET time_zone = '+09:00'", "sqlite": "SELECT 1"}


@pytest.mark.databases
def test_times_are_utc_whatever_the_connections_zone(app):
    moment = datetime(2040, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=-7)))
    with app.store.write() as connection:
        connection.execute(text(ZONES[connection.dialect.name]))
        before = time.time()
        connection.execute(insert(workers).values(id="a", host="h", pid=1, started_at=moment, alive_until=ServerNow()))
        row = connection.execute(select(workers)).one()
        raw = connection.scalar(text("SELECT started_at FROM notify_workers"))
    assert (row.started_at, row.started_at.tzinfo) == (moment, UTC)
    assert str(raw) == "2040-01-02 10:04:05.678901"
    assert before - 0.01 <= row.alive_until <= time.time() + 0.01


@pytest.mark.databases
def test_any_text_survives_and_keys_compare_exactly(app):
    ids = ["a", "A", "a ", "á", "🙂", "🙃"]
    for id in ids:
        Customer(id).notify(Note(TEXT + id, "database"))
    Customer(0).notify(Note("é" * 200_000, "database"))
    app.drain()
    for id in ids:
        assert [item.data for item in Customer(id).inbox.all()] == [{"text": TEXT + id}]
    assert Customer(0).inbox.all()[0].data == {"text": "é" * 200_000}


@pytest.mark.databases("mariadb")
@pytest.mark.parametrize("charset", ["utf8", "latin1"])
def test_emoji_survive_an_engine_with_a_narrower_charset(make_app, database_url, push, charset):
    engine = create_engine(f"{database_url}?charset={charset}")
    app = make_app(database=engine)
    with Session(engine) as session, session.begin():
        Customer().notify(Note(TEXT))
    app.drain()
    assert push.messages == [TEXT]
    engine.dispose()
