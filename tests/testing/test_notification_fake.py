import asyncio
import threading

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from notify import DeliveryError, InvalidRoute, Notification, PayloadError, Recipient, UsageError, send_to_many
from notify.testing.fakes import Copies
from tests.notifications.test_mailables import OrderShipped, Shipped
from tests.support.shop import Customer, Invoice, InvoicePaid, Note, User


def unsaved_user(**fields):
    return User(**{"name": "Ada", "email": "ada@example.com", "phone": "+14155550100", "slack": "#a", **fields})


def test_it_needs_no_configuration_database_or_saved_models(tmp_path):
    user, other = unsaved_user(locale="ru"), unsaved_user()
    with Notification.fake() as fake:
        assert user.notify(InvoicePaid(Invoice(id=7, total="12.00")), encrypted=True).queued == 4
    fake.assert_sent_to(user, InvoicePaid, channels=["sms", "mail", "slack", "database"], times=1)
    fake.assert_sent_to(user, InvoicePaid, where=lambda n: n.invoice.id == 7)
    fake.assert_nothing_sent_to(other)
    [sent] = fake.sent(InvoicePaid, to=user)
    assert (sent.recipient, sent.locale, sent.messages["database"]) == (user, "ru", {"invoice_id": 7})
    assert sent.messages["sms"] == sent.sms.text == "Thanks, your invoice is paid."
    assert (sent.mail.subject, "12.00" in sent.mail.text, "12.00" in sent.mail.html) == ("Invoice Paid", True, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "wrong",
    [
        lambda fake: fake.assert_sent_to(Customer(2), Note),
        lambda fake: fake.assert_sent_to([Customer(1), Customer(2)], Note),
        lambda fake: fake.assert_sent_to(Customer(1), InvoicePaid),
        lambda fake: fake.assert_sent_to(Customer(1), Note, channels=["mail"]),
        lambda fake: fake.assert_sent_to(Customer(1), Note, times=2),
        lambda fake: fake.assert_sent_to(Customer(1), Note, where=lambda n: n.text == "other"),
        lambda fake: fake.assert_not_sent_to(Customer(1), Note),
        lambda fake: fake.assert_not_sent_to(Customer(1), Note, channels=["mail"]),
        lambda fake: fake.assert_not_sent_to("Grace@example.com", Note),
        lambda fake: fake.assert_sent_to("other@example.com", Note),
        lambda fake: fake.assert_nothing_sent_to(Customer(1)),
        lambda fake: fake.assert_nothing_sent(),
        lambda fake: fake.assert_sent_times(Note, 2),
        lambda fake: fake.assert_count(2),
    ],
)
def test_each_assertion_can_fail_and_prints_what_happened(notify_fake, wrong):
    Customer(1).notify(Note("hi", "mail", "database"))
    Customer(2, email=None).notify(Note("hi", "mail"))
    with pytest.raises(AssertionError) as raised:
        wrong(notify_fake)
    assert "Sent:\n  Note to Customer:1 by mail, database\nSkipped:\n  Note to Customer:2 by mail: no_route" in str(
        raised.value
    )
    assert [(skip.recipient.id, skip.channel, skip.reason) for skip in notify_fake.skipped] == [(2, "mail", "no_route")]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda fake: fake.assert_not_sent_to(Customer(), Note()),
        lambda fake: fake.assert_not_sent_to(Note, Customer()),
        lambda fake: fake.assert_not_sent_to(Customer(), Note, channels=["email"]),
        lambda fake: fake.assert_sent_to([], Note),
        lambda fake: fake.assert_sent_to(None, Note),
        lambda fake: fake.assert_nothing_sent_to(42),
    ],
)
def test_a_mistaken_assertion_does_not_pass(notify_fake, mistake):
    with pytest.raises(UsageError):
        mistake(notify_fake)


def test_it_catches_every_way_of_sending_on_any_thread(notify_fake, save):
    note = Note("hi", "mail")
    thread = threading.Thread(target=lambda: Customer(1).notify(note))
    thread.start()
    thread.join()
    Customer(2).notify_now(note)
    asyncio.run(Customer(3).anotify(note))
    send_to_many([Customer(4), Recipient(mail="a@example.com")], note)
    notify_fake.assert_sent_to([*map(Customer, range(1, 5)), Recipient(mail="a@example.com"), "a@example.com"], Note)
    notify_fake.assert_count(5)


def test_a_select_and_a_batch_work_under_it(app, user, notify_fake):
    watched = send_to_many(select(User), Note(), batch=True)
    notify_fake.assert_sent_to(user, Note, times=1)
    assert (watched.total, watched.pending, watched.finished, app.drain()) == (1, 1, False, 0)


class Broken(Note):
    def to_mail(self, user):
        return user.no_such_field


def test_broken_code_fails_the_test(notify_fake):
    with pytest.raises(AttributeError):
        Customer().notify(Broken("hi", "mail"))
    with pytest.raises(PayloadError):
        Customer().notify(Note(object(), "database"))
    with pytest.raises(InvalidRoute):
        Customer(email="nobody").notify(Note("hi", "mail"))
    with pytest.raises(UsageError, match="unknown channel"):
        Customer().notify(Note("hi", "pigeon"))
    notify_fake.assert_nothing_sent()


def test_mailables_are_captured(notify_fake):
    OrderShipped(1).send("a@example.com")
    Customer().notify(Shipped())
    notify_fake.assert_sent_to("a@example.com", OrderShipped, where=lambda mail: mail.order == 1)
    notify_fake.assert_sent_to(Customer(), OrderShipped, where=lambda mail: mail.order == 7)
    notify_fake.assert_sent_to(Customer(), Shipped)


def test_a_send_in_a_transaction_satisfies_no_assertion_until_it_ends(notify_fake, session):
    session.add(user := unsaved_user())
    user.notify(Note("hi", "mail"), idempotency_key="k")
    for undecided in (lambda: notify_fake.assert_sent_to(user, Note), notify_fake.assert_nothing_sent):
        with pytest.raises(
            AssertionError, match=r"(?s)waits for a transaction.*Waiting for a commit:\n  Note to users:1"
        ):
            undecided()
    session.rollback()
    notify_fake.assert_nothing_sent()

    session.add(user := unsaved_user())
    assert [user.notify(Note("hi", "mail"), idempotency_key="k").queued for _ in range(2)] == [1, 0]
    session.commit()
    notify_fake.assert_sent_to(user, Note, times=1)


def test_a_commit_counts_in_a_suite_that_rolls_every_test_back(notify_fake, engine):
    with engine.connect() as connection, connection.begin() as outer:
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            session.add(user := unsaved_user())
            user.notify(Note("hi", "mail"))
            session.commit()
            notify_fake.assert_sent_to(user, Note)
        outer.rollback()


def test_fakes_nest_and_restore(app, push):
    outer = Notification.fake()
    with Notification.fake() as inner:
        Customer().notify(Note("inner"))
    Customer().notify(Note("outer"))
    outer.restore()
    Customer().notify(Note("real"))
    app.drain()
    assert [fake.sent(Note)[0].notification.text for fake in (inner, outer)] == ["inner", "outer"]
    assert push.messages == ["real"]


class EmptyTeam(Customer):
    def __len__(self):
        return 0


def test_a_falsy_recipient_and_one_saved_after_the_send_are_still_found(notify_fake, engine):
    EmptyTeam().notify(Note("hi", "mail"))
    (user := unsaved_user()).notify(Note("hi", "mail"))
    with Session(engine) as session, session.begin():
        session.add(user)
    with Session(engine) as session:
        notify_fake.assert_sent_to([EmptyTeam(), session.get(User, 1)], Note)


def test_it_keeps_what_a_worker_would_get(notify_fake):
    note = Note("first", "mail")
    Customer().notify(note)
    note.text = "second"
    Customer().notify(note)
    Customer().notify(note, expires=0)
    assert [sent.notification.text for sent in notify_fake.sent()] == ["first", "second"]
    assert [skip.reason for skip in notify_fake.skipped] == ["expired"]
    with pytest.raises(DeliveryError):
        Customer(email="nobody").notify_now(note)


def test_models_can_be_read_after_their_session_has_committed_and_closed(app, notify_fake, engine):
    with Session(engine) as session, session.begin():
        session.add_all([user := User(), later := User(name="Later"), invoice := Invoice(id=7)])
        user.notify(InvoicePaid(invoice))
    notify_fake.assert_sent_to(user, InvoicePaid, where=lambda n: n.invoice.id == 7)
    later.notify(InvoicePaid(invoice))
    assert "Hello Later," in notify_fake.sent(to=later)[0].mail.text


def test_an_assertion_about_one_reads_no_other_recipients_sends(notify_fake, monkeypatch):
    send_to_many([Customer(id, email=f"{id}@example.com") for id in range(20)], Note("hi", "mail"))
    read = []
    monkeypatch.setattr(Copies, "revive", lambda self: read.append(self))
    notify_fake.assert_sent_to(Customer(7), Note, times=1)
    notify_fake.assert_sent_to("7@example.com", Note, times=1)
    assert len(set(read)) == 1


def test_an_assertion_about_many_asks_each_recipient_for_its_key_once(app, monkeypatch):
    customers, asked, key = [Customer(id) for id in range(50)], [], Customer.notifiable_key
    with Notification.fake() as fake:
        send_to_many(customers, Note())
    monkeypatch.setattr(Customer, "notifiable_key", lambda self: asked.append(self.id) or key(self))
    fake.assert_sent_to([Customer(id) for id in range(50)], Note, times=1)
    assert len(asked) <= 2 * 50
