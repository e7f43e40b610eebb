import asyncio

import pytest
from sqlalchemy import create_engine, event

from notify.errors import StoreError
from notify.worker.worker import Wakeup
from tests.support.shop import Customer, Note


@pytest.mark.databases
def test_it_rings_for_a_new_job_and_takes_no_connection_from_the_pool(make_app, database_url):
    app = make_app(database=create_engine(database_url, pool_size=1, max_overflow=0, pool_timeout=5))
    Customer().notify(Note())

    async def main():
        rung = asyncio.Event()
        wakeup = Wakeup(app.queue, rung.set)
        wakeup.wanted.set()
        wakeup.start(asyncio.get_running_loop(), listens=True)
        try:
            await asyncio.wait_for(rung.wait(), 30)
            rung.clear()
            await Customer().anotify(Note())
            await asyncio.wait_for(rung.wait(), 30)
        finally:
            wakeup.stop()

    asyncio.run(main())
    assert app.drain() == 2


@pytest.mark.databases
def test_a_failed_look_is_a_store_error_and_closes_its_connection(app):
    detached = []
    event.listen(app.store.engine, "detach", lambda connection, _: detached.append(connection))
    marks = app.queue.marks()
    assert next(marks) is None
    app.store.write_alone(lambda connection: connection.exec_driver_sql("DROP TABLE notify_jobs"))
    with pytest.raises(StoreError, match="notify_jobs"):
        next(marks)
    with pytest.raises(app.store.engine.dialect.loaded_dbapi.Error, match=r"closed|\(0, ''\)"):
        detached[0].cursor().execute("SELECT 1")
