import pickle

import pytest
from sqlalchemy import delete, event, func, insert, select, text

from notify import job, schedule
from notify.store.tables import forgotten
from tests.support.shop import Invoice, InvoicePaid, Note


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_job_is_not_handed_the_row_that_took_its_models_id(app, user, save, session, in_bulk):
    stale = user.notify(InvoicePaid(first := save(Invoice())), delete_when_missing=True)
    session.execute(delete(Invoice)) if in_bulk else session.delete(first)
    session.commit()
    anothers = save(Invoice(total="99.00"))
    fresh = user.notify(InvoicePaid(anothers))
    app.drain()
    assert anothers.id == 1
    assert {row.reason for row in app.deliveries(notification_id=stale.id)} == {"missing_model"}
    assert {row.state for row in app.deliveries(notification_id=fresh.id)} == {"sent"}


def test_nor_one_that_passed_from_a_raw_delete_to_a_bulk_insert(app, user, save, session):
    user.notify(InvoicePaid(save(Invoice())), delete_when_missing=True)
    session.execute(text("DELETE FROM invoices"))
    session.execute(insert(Invoice), [{"total": "99.00"}])
    session.commit()
    app.drain()
    assert {row.reason for row in app.deliveries()} == {"missing_model"}


def test_a_delete_that_is_rolled_back_or_that_no_job_could_mind_leaves_no_note(app, user, save, session):
    kept, gone = save(Invoice(), Invoice())
    session.delete(gone)
    session.commit()
    user.notify(InvoicePaid(kept))
    session.delete(kept)
    session.flush()
    session.rollback()
    assert session.scalar(select(func.count()).where(forgotten.c.expires_at.is_not(None))) == 0


def test_a_delete_from_a_table_that_no_job_names_reads_no_row_and_leaves_no_note(app, user, session):
    user.notify(Note())
    session.execute(insert(Invoice), [{"total": "1"}] * 3)
    session.delete(session.get(Invoice, 1))
    session.flush()
    statements = []
    event.listen(session.connection(), "before_cursor_execute", lambda *args: statements.append(args[2]))
    session.execute(delete(Invoice))
    assert statements == ["DELETE FROM invoices"]
    assert session.scalar(select(func.count()).where(forgotten.c.expires_at.is_not(None))) == 0


def test_a_model_from_a_cache_counts_as_a_use_of_its_table(app, user, save, session):
    invoice = save(Invoice())
    session.refresh(invoice)
    user.notify(InvoicePaid(pickle.loads(pickle.dumps(invoice))), delete_when_missing=True)
    session.execute(delete(Invoice))
    session.execute(insert(Invoice).values(id=1))
    session.commit()
    app.drain()
    assert {row.reason for row in app.deliveries()} == {"missing_model"}


@job
def remind(invoice):
    raise AssertionError(f"It was handed {invoice.total}.")


def test_so_does_one_in_a_scheduled_job(app, save, session):
    schedule.job(remind.job(save(Invoice()))).every_minute()
    app.scheduler.run_due()
    session.execute(delete(Invoice))
    session.execute(insert(Invoice).values(id=1))
    session.commit()
    app.drain()
    assert ["has been deleted" in str(failure.error) for failure in app.failed.list()] == [True]
