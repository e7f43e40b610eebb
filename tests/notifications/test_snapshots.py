import threading

from notify import Notification, Via
from tests.support.shop import Customer, Invoice, InvoicePaid, Note, User


def test_it_is_routed_and_rendered_at_the_call(app, user, save, session):
    invoice = save(Invoice())
    user.notify(InvoicePaid(invoice), snapshot=True)
    user.email, invoice.total = "new@example.com", "99.00"
    session.commit()
    app.drain()
    assert {row.state for row in app.deliveries()} == {"sent"}
    assert app.deliveries(channel="mail")[0].route == "ada@example.com"
    assert "12.00" in app.sandbox.messages("mail")[0].text
    assert "12.00" in app.sandbox.messages("slack")[0].text


def test_one_via_can_be_a_snapshot_while_another_is_fresh(app, user, session):
    user.notify(Note("hi", Via("mail", snapshot=True), Via("sms", delay=1)))
    user.email, user.phone = "new@example.com", "+442079460958"
    session.commit()
    app.drain(advance=1)
    assert {row.route for row in app.deliveries()} == {"ada@example.com", "+442079460958"}


def test_a_bad_address_or_a_missing_one_ends_that_delivery_alone(app, save):
    save(User(email="not an address", phone="")).notify(Note("hi", "mail", "sms", "slack"), snapshot=True)
    app.drain()
    assert {row.channel: row.state for row in app.deliveries()} == {"mail": "failed", "sms": "skipped", "slack": "sent"}


class Unstorable(Note, snapshot=True):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def test_only_the_message_has_to_be_storable(app, push):
    Customer().notify(Unstorable())
    app.drain()
    assert push.messages == ["hello"]


told = []


class Goodbye(Notification, snapshot=True):
    def via(self, user):
        return ["push", "database"]

    def to_push(self, user):
        return f"Goodbye, {user.name}"

    def to_database(self, user):
        return {}

    def after_sending(self, user, channel, receipt):
        told.append((user, channel))


def test_a_deleted_recipient_gets_it_and_its_hook_gets_none(app, user, session, push):
    told.clear()
    user.notify(Goodbye())
    session.delete(user)
    session.commit()
    app.drain()
    assert push.messages == ["Goodbye, Ada"]
    assert told == [(None, "push")]
    assert {(row.channel, row.state, row.recipient) for row in app.deliveries()} == {
        ("push", "sent", None),
        ("database", "skipped", None),
    }
