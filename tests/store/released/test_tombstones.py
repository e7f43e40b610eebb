"""The deletions that 0.1.0 recorded keep their meaning, also while its processes still run on the migrated store."""

import time
from contextlib import nullcontext

import pytest
from sqlalchemy import delete, select, text, update

from notify import Tenancy
from notify._util.clock import new_id
from notify.jobs import keys, tombstones
from notify.store import tables
from tests.store.released.application import Order, Ship, Shop, ran
from tests.store.released.test_finishing import dump_of, load, opened

# The statements with which 0.1.0 writes and reads the deletion of a row.
OLD_WRITE = text(
    "INSERT INTO notify_keys VALUES (:name, :owner, :expires_at) "
    "ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at"
)
OLD_READ = text("SELECT owner FROM notify_keys WHERE name = :name")
OLD_RECIPIENTS = text("SELECT digest, deleted_at, erased_at, recipient FROM notify_forgotten ORDER BY digest")
YEAR = 365 * 86400


@pytest.fixture
def dump(database_url):
    return dump_of("0.1.0", database_url)


@pytest.fixture
def shop(database_url):
    with opened(Shop(database_url), "0.1.0") as shop:
        yield shop


def old_name(order):
    return f"deleted:{keys.digest('orders', order.id)}"


def add_order(shop, item):
    with shop.session.begin():
        shop.session.add(order := Order(item=item))
    return order


@pytest.mark.databases("sqlite", "postgres")
def test_both_old_records_become_tombstones(dump, database_url):
    load(dump, database_url)
    with Shop(database_url) as shop:
        with shop.engine.connect() as connection:
            recipients = connection.execute(OLD_RECIPIENTS).all()
            rows = connection.execute(select(tables.keys).where(tables.keys.c.name.startswith("deleted:"))).all()
        assert (len(recipients), len(rows)) == (3, 4 if shop.engine.name == "sqlite" else 0)
        shop.app.migrate()
        with shop.app.store.write() as connection:
            moved = [(name.removeprefix("deleted:"), float(at), 0, None) for name, at, _ in rows]
            assert sorted(map(tuple, connection.execute(OLD_RECIPIENTS))) == sorted([*map(tuple, recipients), *moved])
            at = recipients[0].deleted_at
            assert [tombstones.prune(connection, at + years * YEAR) for years in (1, 3)] == [0, len(rows)]
            assert connection.execute(OLD_RECIPIENTS).all() == recipients


def test_a_delete_by_an_old_process_stops_a_new_worker(shop):
    for _ in range(2):  # the second deletion of the id updates the first one's row
        Ship(order := add_order(shop, "mine")).dispatch(queue="rolling")
        now = shop.app.clock.now()
        with shop.engine.begin() as connection:
            connection.execute(text("UPDATE orders SET item = 'anothers' WHERE id = :id"), {"id": order.id})
            connection.execute(OLD_WRITE, {"name": old_name(order), "owner": repr(now), "expires_at": now + 2 * YEAR})
        shop.app.drain(queues=["rolling"])
        with shop.engine.begin() as connection:
            connection.execute(text("DELETE FROM orders WHERE id = :id"), {"id": order.id})
        shop.session.expunge_all()
    assert (ran, shop.app.failed.count(queue="rolling")) == ([], 2)


def test_a_delete_by_a_new_process_is_seen_by_an_old_worker(shop):
    for _ in range(2):
        order = add_order(shop, "mine")
        before = shop.app.clock.now()
        with shop.session.begin():
            shop.session.delete(order)
        with shop.engine.connect() as connection:
            assert before < float(connection.scalar(OLD_READ, {"name": old_name(order)})) < shop.app.clock.now()


def test_an_old_deletion_still_counts_once_tenancy_is_set(shop, monkeypatch):
    monkeypatch.setattr(shop.app.tenants, "tenancy", Tenancy(current=lambda: None, enter=nullcontext))
    shop.app.drain(queues=["reused"])
    assert ran == ["shipped new"]


def test_any_table_counts_as_named_by_jobs_until_those_of_the_old_release_are_gone(shop):
    def leaves_a_tombstone():
        order, before = add_order(shop, "mine"), shop.app.clock.now()
        with shop.session.begin():
            shop.session.delete(order)
        with shop.engine.connect() as connection:
            return float(connection.scalar(OLD_READ, {"name": old_name(order)}) or 0) > before

    shop.app.clock.advance(time.time() + 31 * 86400 - shop.app.clock.now())
    assert leaves_a_tombstone()
    with shop.app.store.write() as connection:
        connection.execute(delete(tables.failed_jobs))
        connection.execute(update(tables.jobs).values(id=new_id(shop.app.clock.now()) + tables.jobs.c.id))
    assert not leaves_a_tombstone()
