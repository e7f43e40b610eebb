"""When one worker may take another's jobs."""

import time

import pytest
from sqlalchemy import update

from notify.store import tables
from tests.support.workers import wait_until
from tests.worker.site import FreezesInTransaction, Step, events, queued, seen


def held_by_another(app, lease):
    Step().dispatch()
    [line] = app.queue.heads()
    app.queue.claim(line, 1, app.clock.now(), "another worker's", lease)


def test_at_its_start_and_after_a_stall_a_worker_gives_owners_one_lease_to_renew(workers, app):
    held_by_another(app, -1000)
    began = time.time()
    app.queues.pause("default")
    workers.start(lease=3).wait_for("Took back 1")
    assert time.time() >= began + 3
    [line] = app.queue.heads()
    app.queue.claim(line, 1, app.clock.now(), "another worker's", 1000)
    app.queues.resume("default")
    with app.store.write() as connection:
        time.sleep(3)
        connection.execute(update(tables.jobs).values(leased_until=1))
        stall_ended = time.time()
    assert seen("start").at >= stall_ended + 3


def test_workers_that_each_live_for_less_than_a_lease_still_take_jobs_back(workers, app):
    held_by_another(app, -1)

    def short_life():
        command = workers.start(lease=4)
        wait_until(app.queues.workers)
        assert command.terminate().wait() == 0
        return "Took back 1" in command.output

    wait_until(short_life)


@pytest.mark.databases("postgres", "mariadb")
def test_a_host_that_is_lost_inside_a_transaction_keeps_no_job_locked(workers, app):
    FreezesInTransaction().dispatch()
    workers.start(lease=3)
    seen("freezing")
    workers.start(lease=3)
    wait_until(lambda: not queued(app))
    assert len(events("end")) == 1
