import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from notify import (
    Fail,
    MailMessage,
    Notifiable,
    Notification,
    NotifyError,
    OptionError,
    PayloadError,
    Recipient,
    Retry,
    UsageError,
    Via,
)
from tests.support.shop import Customer, Invoice, InvoicePaid, Note, User


def states(app, **filters):
    return {row.channel: row.state for row in app.deliveries(**filters)}


def waiting(app):
    return {queue.name: queue.waiting + queue.delayed for queue in app.queues.status() if queue.waiting + queue.delayed}


@pytest.mark.databases
def test_each_channel_is_a_job_of_its_own_under_one_id(app, user, save):
    invoice = save(Invoice())
    sent = user.notify(InvoicePaid(invoice))
    assert sent.queued == 4
    assert app.deliveries() == []

    assert app.drain() == 4
    assert states(app, notification_id=sent.id) == dict.fromkeys(["mail", "database", "slack", "sms"], "sent")
    assert {(row.notification_id, row.recipient) for row in app.deliveries()} == {(sent.id, f"users:{user.id}")}
    assert [(item.id, item.data) for item in user.inbox.all()] == [(sent.id, {"invoice_id": invoice.id})]
    assert "We received 12.00." in app.sandbox.messages("mail")[0].text
    assert app.drain() == 0


def test_one_channel_failing_neither_repeats_nor_blocks_another(app, user, push):
    push.script = [Retry("busy"), RuntimeError("broken")]
    user.notify(Note("hi", "push", "database", "mail"), backoff=10)
    app.drain()
    assert states(app) == {"push": "retrying", "database": "sent", "mail": "sent"}

    assert (app.drain(advance=10), app.drain(advance=10)) == (1, 1)
    [row] = app.deliveries(channel="push")
    assert (row.state, row.attempts, row.errors, row.provider_id) == (
        "sent",
        3,
        ["busy", "RuntimeError: broken"],
        "push-1",
    )
    assert (len(push.sent), len(user.inbox.all()), len(app.sandbox.messages())) == (1, 1, 1)


class Reminder(Notification):
    asked = []  # noqa: RUF012

    def via(self, user):
        self.asked.append(user.name)
        return ["push"]

    def should_send(self, user, channel):
        return user.name != "Paid"

    def to_push(self, user):
        return f"Pay up, {user.name}"


def test_via_runs_at_the_call_and_the_rest_at_delivery_on_fresh_models(app, save, session, push):
    Reminder.asked.clear()
    renamed, paid = save(User(name="Old"), User(name="Owing"))
    renamed.notify(Reminder())
    paid.notify(Reminder())
    renamed.name, paid.name = "New", "Paid"
    session.commit()
    app.drain()
    assert Reminder.asked == ["Old", "Owing"]
    assert push.messages == ["Pay up, New"]
    assert [(row.state, row.reason) for row in app.deliveries(recipient=paid)] == [("skipped", "should_send")]


def test_a_recipient_stored_by_value_keeps_its_values(app, push):
    customer = Customer(id=7, name="Grace")
    customer.notify(Reminder())
    customer.name = "Changed"
    app.drain()
    assert push.sent == [("device-7", "Pay up, Grace")]
    assert app.deliveries()[0].recipient == "Customer:7"


def test_the_async_twin_queues_the_same(app, push):
    async def main():
        sent = await Customer().anotify(Note("hi"))
        await app.adrain()
        return sent

    assert asyncio.run(main()).queued == 1
    assert push.messages == ["hi"]


def test_a_channel_named_twice_is_sent_once_unless_its_routes_differ(app, push):
    sent = Customer().notify(Note("hi", "push", "push", Via("push", route="tablet"), Via("push", route="tablet")))
    app.drain()
    assert sent.queued == 2
    assert sorted(route for route, _ in push.sent) == ["device-1", "tablet"]


def test_no_channels_queue_nothing(app):
    note = Note()
    note.channels = []
    assert Customer().notify(note).queued == 0


class Ranked(Note, queue="class", delay=100):
    pass


def test_options_go_from_class_to_call_to_via(app):
    Customer().notify(Ranked("a", "push"))
    Customer().notify(Ranked("b", "push", Via("mail", queue="via")), queue="call")
    assert waiting(app) == {"class": 1, "call": 1, "via": 1}


@pytest.mark.parametrize(
    ("call", "via", "due"),
    [
        ({}, {}, 100),
        ({"delay": 30}, {}, 30),
        ({}, {"delay": 20}, 20),
        ({"delay": timedelta(seconds=30)}, {"delay": 20}, 50),
    ],
)
def test_a_calls_delay_and_a_vias_add_up_and_replace_the_classes(app, call, via, due):
    Customer().notify(Ranked("hi", Via("push", **via)), **call)
    assert (app.drain(advance=due - 5), app.drain(advance=5)) == (0, 1)


def test_a_vias_delay_counts_from_the_calls_moment(app):
    Customer().notify(Note("hi", Via("push", delay=60)), delay=datetime.now(UTC) + timedelta(hours=1))
    assert (app.drain(advance=3630), app.drain(advance=30)) == (0, 1)


@dataclass(slots=True)
class Slotted(Notification, queue="slots"):
    id: int
    name: str
    queue: str
    locale: str
    category: str

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        return [self.id, self.name, self.queue, self.locale, self.category]


def test_fields_may_have_the_names_of_options(app, push):
    Customer().notify(Slotted(1, "n", "mine", "xx", "c"))
    assert waiting(app) == {"slots": 1}
    app.drain()
    assert push.messages == [[1, "n", "mine", "xx", "c"]]


@pytest.mark.databases
def test_an_idempotency_key_holds_for_one_class_and_recipient_for_seven_days(app):
    def send(recipient=1, cls=Note, key="order-1"):
        return Customer(recipient).notify(cls("hi", "push", "database"), idempotency_key=key).queued

    assert [send(), send(), send(recipient=2), send(cls=Ranked), send(key="order-2")] == [2, 0, 2, 2, 2]
    app.drain(advance=timedelta(days=6.9))
    assert send() == 0
    app.drain(advance=timedelta(days=0.2))
    assert send() == 2


def test_an_idempotency_key_on_one_via_leaves_the_other_channels_alone(app):
    note = Note("hi", "database", Via("push", idempotency_key="daily"))
    assert [Customer().notify(note).queued for _ in range(2)] == [2, 1]


class NoRenderer(Notification):
    def via(self, user):
        return ["database", "sms"]

    def to_database(self, user):
        return {}


class Holder(Note):
    def __init__(self, **fields):
        super().__init__("hi", "database", "mail")
        vars(self).update(fields)


class Routeless(Notifiable):
    id = 1


class Misnamed(Customer):
    def route_for_email(self, notification):
        return "billing@example.com"


class AsProperty(Customer):
    route_for_mail = property(lambda self: "billing@example.com")


class AsyncRenderer(Note):
    async def to_push(self, user):
        return "hi"


@pytest.mark.parametrize(
    ("send", "error", "message"),
    [
        (
            lambda: Customer().notify(Note("hi", "database", "mial")),
            UsageError,
            "unknown channel 'mial'. Did you mean 'mail'",
        ),
        (lambda: Customer().notify(NoRenderer()), UsageError, r"has no to_sms\(self, recipient\)"),
        (
            lambda: Customer().notify(Holder(rows=[{"file": object()}])),
            PayloadError,
            r"Holder.rows\[0\]\['file'\] is a",
        ),
        (lambda: Customer().notify(Holder(should_send=True)), UsageError, "'should_send' of Holder hides the method"),
        (lambda: Customer().notify(Holder(to_mail="x")), UsageError, "'to_mail' of Holder hides the method"),
        (lambda: Routeless().notify(Holder()), UsageError, "Routeless has no route for 'mail'.*`email`"),
        (lambda: Customer().notify(Holder(invoice=Invoice())), PayloadError, "Invoice was never added to a session"),
        (lambda: User().notify(Note("hi", "mail")), PayloadError, "User was never added to a session"),
        (lambda: Customer(id=None).notify(Holder()), UsageError, "database channel needs to know who"),
        (
            lambda: Customer(id=None).notify(Note(), idempotency_key="k"),
            UsageError,
            "idempotency_key needs to know who",
        ),
        (lambda: Misnamed().notify(Holder()), UsageError, "Name it after the channel: route_for_mail"),
        (lambda: AsProperty().notify(Holder()), UsageError, "route_for_mail is a property"),
        (lambda: Customer().notify(AsyncRenderer()), UsageError, "to_push must be a plain `def`"),
        (lambda: Customer().notify(Note("hi", "mail", Via("mail", tries=2))), UsageError, "twice, with different"),
        (lambda: Customer().notify(Note("hi", Via("database", route="x"))), UsageError, "takes no route"),
        (lambda: Customer().notify(Note), UsageError, r"write Note\(...\)"),
        (lambda: Customer().notify(Notification()), UsageError, "has no via"),
        (lambda: Customer().notify(Note(), dealy=5), OptionError, "Did you mean 'delay'"),
        (lambda: Customer().notify(Note(), delay=datetime(2030, 1, 1)), OptionError, "no time zone"),  # noqa: DTZ001
        (lambda: Customer().notify(Note(), locale="../x"), OptionError, "is not a locale"),
        (lambda: Customer().notify(Note(), connection="redis"), OptionError, "no connection 'redis'"),
        (lambda: Customer().notify(Note(), route="x"), OptionError, "only for Via"),
        (lambda: Customer().notify(Holder(text="x" * 2**20)), PayloadError, "over the 1 MiB"),
        (lambda: Via("slack", once=True), OptionError, "needs route="),
        (lambda: Recipient(email="a@example.com"), UsageError, "write mail="),
        (lambda: Recipient(mial="a@example.com").notify(Note()), UsageError, "Did you mean 'mail'"),
    ],
)
def test_a_mistake_raises_at_the_call_with_nothing_queued(app, send, error, message):
    with pytest.raises(error, match=message) as raised:
        send()
    assert isinstance(raised.value, NotifyError)
    assert waiting(app) == {}


def test_a_class_that_a_worker_could_not_import_is_refused(app):
    class Local(Note):
        pass

    with pytest.raises(PayloadError, match="inside a function"):
        Customer().notify(Local())


class Awaits:
    async def should_send(self, user, channel):
        return False


@pytest.mark.parametrize(
    ("bases", "body", "message"),
    [
        ((Awaits,), {}, "should_send must be a plain `def`"),
        ((), {"should_send": lambda self, user: True}, r"must take \(self, recipient, channel\)"),
        ((), {"on_failure": lambda self, error: None}, r"must take \(self, recipient, channel, error\)"),
    ],
)
def test_a_hook_that_could_not_work_is_refused_where_it_is_written(bases, body, message):
    with pytest.raises(UsageError, match=message):
        type("Wrong", (*bases, Notification), body)


def test_a_deleted_recipient_skips_and_a_deleted_model_fails_unless_told(app, save, session, engine):
    leaving, staying, invoice = save(User(), User(), Invoice())
    gone = leaving.notify(Note())
    missing = staying.notify(InvoicePaid(invoice))
    excused = staying.notify(InvoicePaid(invoice), delete_when_missing=True)
    with engine.begin() as connection:  # behind the ORM's back
        connection.exec_driver_sql(f"DELETE FROM users WHERE id = {leaving.id}")
        connection.exec_driver_sql("DELETE FROM invoices")
    app.drain()

    def outcomes(sent):
        return {(row.state, row.reason[:26]) for row in app.deliveries(notification_id=sent.id)}

    assert outcomes(gone) == {("skipped", "recipient_deleted")}
    assert outcomes(missing) == {("failed", "Invoice 1 has been deleted")}
    assert outcomes(excused) == {("skipped", "missing_model")}


class Unlisted(Notification):
    def via(self, user):
        return "mail"

    def to_mail(self, user):
        return MailMessage().to("ops@example.com").line("hi")


def test_a_message_with_its_own_route_needs_none_from_the_recipient(app):
    Routeless().notify(Unlisted())
    app.drain()
    assert [(row.state, row.route) for row in app.deliveries()] == [("sent", "ops@example.com")]


def test_a_channel_that_is_not_configured_fails_visibly_and_can_be_retried(make_app):
    app = make_app(sandbox=False)
    Recipient(mail="a@example.com", slack="#a", sms="+14155550100").notify(Note("hi", "mail", "slack", "sms"))
    app.drain()
    errors = {job.lane: job.error for job in app.failed.list()}
    assert "mail_url" in errors["mail"]
    assert "slack_token" in errors["slack"]
    assert "vonage_key" in errors["sms"]

    app = make_app(sandbox=True)
    assert app.failed.retry_all() == 3
    app.drain()
    assert set(states(app).values()) == {"sent"}


def test_a_worker_without_the_channel_fails_visibly(make_app, push, monkeypatch):
    monkeypatch.setattr(Note, "to_pager", Note.to_push, raising=False)
    make_app(channels={"pager": push})
    Recipient(pager="7").notify(Note("hello", "pager"))
    other = make_app(channels={})
    other.drain()
    assert "has no channel 'pager'" in other.failed.list()[0].error


def test_an_expired_delivery_is_skipped(app, push):
    push.script = [Retry(after=600)]
    Customer().notify(Note("123456"), expires=300)
    app.drain()
    app.drain(advance=300)
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "expired")]
    assert (push.sent, waiting(app)) == ([], {})


def test_a_failed_one_time_code_is_erased_when_it_expires(app, push):
    push.script = [Fail("no")]
    Customer().notify(Note("123456"), expires=300)
    app.drain()
    [job] = app.failed.list()
    assert "123456" in str(app.failed.payload(job.id))
    app.drain(advance=300)
    assert app.failed.payload(job.id) is None
