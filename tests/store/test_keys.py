"""Idempotency and unique keys, between concurrent transactions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from notify import Job
from notify.jobs import keys
from notify.jobs.envelope import Key
from tests.support.shop import Customer, Note, User


class Rebuild(Job, unique=True):
    def handle(self):
        pass


@pytest.mark.databases
def test_a_key_has_one_owner_until_it_is_released_or_expires(app):
    with app.store.write() as connection:
        assert keys.acquire(connection, [Key("k", "a", 10), Key("k", "b", 10)], 0) == {"k": "a"}
        keys.release(connection, [("k", "b")])
        assert not keys.take(connection, Key("k", "b", 10), 9)
        assert keys.take(connection, Key("k", "b", 10), 10)
        keys.release(connection, [("k", "b")])
        assert keys.take(connection, Key("k", "c", 10), 10)
        assert (keys.prune(connection, 19), keys.prune(connection, 21)) == (0, 1)


@pytest.mark.databases
def test_concurrent_senders_queue_each_key_once(app, engine):
    start = threading.Barrier(4)

    def send(number):
        start.wait()
        queued = 0
        for key in range(10):
            with Session(engine) as session, session.begin():
                session.execute(select(User))
                joined = session if number % 2 else False
                queued += Customer().notify(Note(), idempotency_key=str(key), session=joined).queued
        return queued

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(send, range(4))) == 10
    assert app.drain() == 10


@pytest.mark.databases("postgres", "mariadb")
def test_an_old_snapshot_does_not_mistake_a_finished_job_for_a_duplicate(app, engine):
    Rebuild().dispatch()
    with Session(engine.execution_options(isolation_level="REPEATABLE READ")) as session, session.begin():
        session.execute(select(User))
        assert Rebuild().dispatch().queued == 0
        assert app.drain() == 1, "and its key was not locked against the worker"
        assert [Rebuild().dispatch().queued for _ in range(2)] == [1, 0]
    assert app.drain() == 1


@pytest.mark.databases("mariadb")
def test_an_old_snapshot_learns_who_has_taken_a_key_since(app, session):
    session.execute(select(User))
    app.store.transact(lambda connection: keys.take(connection, Key("k", "first", 10), 0))
    assert keys.acquire(session.connection(), [Key("k", "second", 10)], 0) == {"k": "first"}
