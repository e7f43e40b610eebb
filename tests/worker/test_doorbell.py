import asyncio

import pytest
from sqlalchemy import create_engine

from notify.worker.doorbell import Doorbell
from tests.support.shop import Customer, Note


@pytest.mark.databases
def test_it_rings_for_a_new_job_and_takes_no_connection_from_the_pool(make_app, database_url):
    app = make_app(database=create_engine(database_url, pool_size=1, max_overflow=0, pool_timeout=5))
    Customer().notify(Note())

    async def main():
        rung = asyncio.Event()
        doorbell = Doorbell(app.queue, rung.set)
        doorbell.wanted.set()
        doorbell.start(asyncio.get_running_loop(), listens=True)
        try:
            await asyncio.wait_for(rung.wait(), 30)
            rung.clear()
            await Customer().anotify(Note())
            await asyncio.wait_for(rung.wait(), 30)
        finally:
            doorbell.stop()

    asyncio.run(main())
    assert app.drain() == 2
