import psycopg
import pytest

from notify.worker.maintenance import limit_idle_transactions
from tests.support.shop import Customer, Note


@pytest.mark.databases("postgres")
def test_a_worker_opens_no_pipeline_in_which_a_freeze_would_keep_its_locks(app, monkeypatch):
    limit_idle_transactions(app.store, 30)
    monkeypatch.delattr(psycopg.Cursor, "executemany")
    Customer().notify(Note("hi", "push", "database", "mail"))
    assert app.drain() == 3
    assert [row.state for row in app.deliveries()] == ["sent"] * 3
