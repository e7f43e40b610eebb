"""No row or task keeps the others from being pruned."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import insert, update

from notify import Fail, StoreError
from notify.store import tables
from notify.worker.maintenance import Maintenance
from tests.jobs.samples import Task, everything_stored, reset, rows, script
from tests.support.shop import Customer, Note


@pytest.mark.databases
@pytest.mark.parametrize("damage", [('"v":1', '"v":99,"new":[1]'), ('"v":1', "oops"), ('"policy"', '"other"')])
def test_an_unreadable_failed_job_is_erased_and_stops_no_pruning(app, damage):
    reset()
    script["task"] = [Fail("no")] * 2
    odd, _ = (Task(value="secret").dispatch(expires=60).id for _ in range(2))
    Customer().notify(Note())
    app.drain()
    table = tables.failed_jobs
    changed = next(row.envelope for row in rows(app, table) if row.id == odd).replace(*damage)
    app.store.transact(
        lambda connection: connection.execute(update(table).where(table.c.id == odd).values(envelope=changed))
    )
    app.drain(advance=timedelta(days=31))
    assert ("secret" in everything_stored(app), app.deliveries(), app.failed.count()) == (False, [], 2)
    assert not app.maintenance.step()
    if "new" in changed:
        [kept] = (json.loads(row.envelope) for row in rows(app, table) if row.id == odd)
        assert kept == {**json.loads(changed), "body": None}


def test_an_unreadable_receipt_is_erased(app):
    row = {"id": "sms:1", "context": '{"fallback":"secret"}', "noted_at": app.clock.now(), "erase_at": 0}
    app.store.transact(lambda connection: connection.execute(insert(tables.parts).values(row)))
    app.drain(advance=60)
    assert "secret" not in everything_stored(app)


@pytest.mark.parametrize("error", [StoreError("refused"), ValueError("odd row")])
def test_a_task_that_raises_stops_no_other(error, caplog):
    def broken():
        raise error

    assert Maintenance([broken, lambda: 1]).step()
    assert str(error) in caplog.text


def test_an_outage_is_not_waited_out_by_every_task_and_each_gets_its_turn():
    calls = []

    def broken():
        calls.append("broken")
        raise StoreError("down")

    maintenance = Maintenance([broken, broken, broken, lambda: calls.append("sound") or 0])
    maintenance.step()
    assert calls == ["broken"] * 2
    maintenance.step()
    assert "sound" in calls
