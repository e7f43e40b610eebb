import pytest
from sqlalchemy import delete

from notify.queues.database import DatabaseQueue
from notify.store import tables
from notify.store.database import Store


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def module_store(request, tmp_path_factory):
    if request.param == "sqlite":
        store = Store(f"sqlite:///{tmp_path_factory.mktemp('queue') / 'queue.db'}")
    else:
        store = Store(request.getfixturevalue(request.param).new_database())
    store.migrate()
    yield store
    store.close()


@pytest.fixture
def store(module_store):
    module_store.write_alone(lambda connection: connection.execute(delete(tables.jobs)))
    return module_store


@pytest.fixture
def driver(module_store):
    return DatabaseQueue(module_store)
