import pytest
from sqlalchemy import delete, func, select

from notify.store.tables import forgotten
from tests.support.shop import Invoice, InvoicePaid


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


def test_a_delete_that_is_rolled_back_or_that_no_job_could_mind_leaves_no_note(app, user, save, session):
    kept, gone = save(Invoice(), Invoice())
    session.delete(gone)
    session.commit()
    user.notify(InvoicePaid(kept))
    session.delete(kept)
    session.flush()
    session.rollback()
    assert session.scalar(select(func.count()).where(forgotten.c.expires_at.is_not(None))) == 0
