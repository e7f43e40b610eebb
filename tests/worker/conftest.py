import pytest

from tests.worker.site import workers_on


@pytest.fixture
def workers(starts_processes, app, database_url, tmp_path):
    with workers_on(database_url, tmp_path) as workers:
        yield workers
