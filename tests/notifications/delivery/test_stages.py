"""A worker renders deliveries ahead of their slots, and keeps every promise while they wait."""

import gc
import threading
import time
from dataclasses import dataclass

import pytest
from sqlalchemy import JSON, select
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, object_session, reconstructor

from notify import Channel, Fail, Notification, send_to_many
from notify.jobs.current import CurrentJob
from notify.orm.sqlalchemy.sessions import Sessions
from notify.worker import lane
from tests.support.shop import Customer, Invoice, Note, User
from tests.support.workers import wait_until

rendered = []
gate = threading.Event()


@pytest.fixture(autouse=True)
def busy_lanes(monkeypatch):
    monkeypatch.setattr(lane.Throughput, "ahead", lambda self: 500)
    rendered.clear()
    gate.clear()
    yield
    gate.set()


class Gated(Channel):
    """It sends one message at a time, once the gate is open."""

    needs_route = False
    concurrency = 1

    def __init__(self, size=0):
        self.size, self.sent, self.most_held = size, [], 0

    def size_of(self, message):
        return self.size

    def send(self, route, message, delivery):
        gate.wait(30)
        self.most_held = max(self.most_held, len(rendered) - len(self.sent))
        self.sent.append(message)


class Counted(Note):
    def to_push(self, user):
        rendered.append(self.text)
        return self.text


def customers(count):
    return [Customer(id) for id in range(count)]


def draining(app):
    thread = threading.Thread(target=app.drain)
    thread.start()
    return thread


class BlocksOne(Note):
    def to_push(self, user):
        if user.id == 3:
            gate.wait(30)
        if user.id == 5:
            raise SystemExit
        return user.id


def test_a_renderer_that_blocks_or_exits_holds_up_no_neighbour(app, push):
    send_to_many(customers(20), BlocksOne(), tries=1)
    thread = draining(app)
    wait_until(lambda: len(push.sent) == 18)
    gate.set()
    thread.join()
    assert sorted(row.state for row in app.deliveries()) == ["failed"] + ["sent"] * 19


def test_a_renderer_that_hangs_times_out_and_its_message_never_goes(app, push):
    send_to_many(customers(5), BlocksOne(), tries=1, timeout=0.3)
    app.drain()
    gate.set()
    [failed] = app.failed.list()
    assert "past its timeout" in failed.error
    app.drain()
    assert len(push.sent) == 4


def test_the_wait_for_a_slot_is_no_part_of_the_timeout(make_app):
    class Slow(Gated):
        def send(self, route, message, delivery):
            time.sleep(0.03)

    app = make_app(sandbox=False, channels={"push": Slow()})
    send_to_many(customers(25), Counted(), tries=1, timeout=0.5)
    app.drain()
    assert {row.state for row in app.deliveries()} == {"sent"}


def test_a_single_send_overtakes_the_bulk_messages_that_are_ready(make_app, monkeypatch):
    monkeypatch.setattr(lane, "_STALE_AFTER", 60)
    app = make_app(sandbox=False, channels={"push": (channel := Gated())})
    send_to_many(customers(30), Counted("news"))
    thread = draining(app)
    wait_until(lambda: len(rendered) == 30)
    Customer().notify(Counted("reset"))
    wait_until(lambda: "reset" in rendered)
    time.sleep(0.2)
    gate.set()
    thread.join()
    assert channel.sent.index("reset") == 1


def test_a_message_that_has_waited_too_long_is_checked_and_rendered_again_without_using_a_try(make_app, monkeypatch):
    monkeypatch.setattr(lane, "_STALE_AFTER", 0.1)
    app = make_app(sandbox=False, channels={"push": (channel := Gated())})
    sends = [Customer().notify(Counted(text), tries=1) for text in ("first", "kept", "cancelled")]
    thread = draining(app)
    wait_until(lambda: "cancelled" in rendered)
    app.cancel(sends[2].id)
    wait_until(lambda: app.deliveries(state="skipped"))
    gate.set()
    thread.join()
    assert (channel.sent, [row.attempts for row in app.deliveries(state="sent")]) == (["first", "kept"], [1, 1])


def test_ready_messages_are_bounded_by_their_bytes(make_app, monkeypatch):
    monkeypatch.setattr(lane, "_STALE_AFTER", 60)
    app = make_app(sandbox=False, channels={"push": (channel := Gated(size=lane._MOST_BYTES // 4))})
    send_to_many(customers(30), Counted())
    gate.set()
    app.drain()
    assert len(channel.sent) == 30
    assert 1 < channel.most_held <= 5


def test_a_ready_message_does_not_go_once_its_batch_is_cancelled(make_app, monkeypatch):
    monkeypatch.setattr(lane, "_STALE_AFTER", 60)
    app = make_app(sandbox=False, channels={"push": (channel := Gated())})
    sending = send_to_many(customers(10), Counted(), batch=True)
    thread = draining(app)
    wait_until(lambda: len(rendered) == 10)
    time.sleep(0.2)
    sending.cancel()
    gate.set()
    thread.join()
    assert (len(channel.sent), sending.cancelled_jobs) == (1, 9)


def test_a_ready_message_does_not_go_once_it_has_expired(make_app, monkeypatch):
    monkeypatch.setattr(lane, "_STALE_AFTER", 60)
    app = make_app(sandbox=False, channels={"push": (channel := Gated())})
    Customer().notify(Counted("first"))
    thread = draining(app)
    wait_until(lambda: rendered)
    Customer().notify(Counted("code"), expires=600)
    wait_until(lambda: "code" in rendered)
    later = app.clock.now() + 601
    monkeypatch.setattr(app.clock, "now", lambda: later)
    gate.set()
    thread.join()
    assert (channel.sent, [row.reason for row in app.deliveries(state="skipped")]) == (["first"], ["expired"])


class FailsFirst(Counted):
    def to_push(self, user):
        if user.id == 0:
            raise Fail("It has no address.")
        return super().to_push(user)


def test_a_failure_in_a_batch_costs_its_other_deliveries_nothing_of_a_rate_limit(make_app, push):
    app = make_app(rate_limits={"push": "8/hour"})
    send_to_many(customers(8), FailsFirst(), batch=True)
    app.drain()
    assert (len(push.sent), len(rendered)) == (7, 7)


@dataclass
class Uses(Notification):
    invoice: Invoice
    use: str

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        match self.use:
            case "lazy load":
                return self.invoice.user.name
            case "query":
                return object_session(user).scalar(select(User.name).where(User.id == self.invoice.user_id))
            case "identity":
                return "Owner" if object_session(user).get(Invoice, self.invoice.id) is self.invoice else "a copy"
            case "change":
                user.name = "Changed"
        return "Owner"


@pytest.mark.parametrize("recipients", [1, 3], ids=["its own models", "shared models"])
@pytest.mark.parametrize("use", ["nothing", "lazy load", "query", "identity", "change"])
def test_a_delivery_gets_a_session_only_when_it_uses_one(app, push, save, session, monkeypatch, use, recipients):
    invoice = save(Invoice(user=User(name="Owner")))
    users = [save(User()) for _ in range(recipients)]
    send_to_many(users, Uses(invoice, use), session=False)
    opened, open_session = [], Sessions.open
    monkeypatch.setattr(Sessions, "open", lambda self: opened.append(1) or open_session(self))
    app.drain()
    session.expire_all()
    assert [sent[1] for sent in push.sent] == ["Owner"] * recipients
    assert len(opened) == 2 + recipients * (use != "nothing")  # one for each class that the claim loads
    assert {user.name for user in users} == {"Changed" if use == "change" else "Ada"}


@pytest.mark.parametrize("channel", ["push", "database"])
def test_a_finished_delivery_is_freed_without_a_garbage_collection(app, push, save, channel):
    def jobs_in_memory():
        return sum(type(each) is CurrentJob for each in gc.get_objects())

    send_to_many(save(*(User() for _ in range(100))), Note("hi", channel), session=False)
    gc.collect()
    gc.disable()
    try:
        before = jobs_in_memory()
        assert app.drain() == 100
        wait_until(lambda: jobs_in_memory() - before < 50, timeout=10)
    finally:
        gc.enable()


class OtherBase(DeclarativeBase):
    pass


class Page(OtherBase):
    __tablename__ = "pages"

    id: Mapped[int] = mapped_column(primary_key=True)
    notes: Mapped[dict] = mapped_column(MutableDict.as_mutable(JSON))
    body: Mapped[str] = mapped_column(default="long", deferred=True)

    @reconstructor
    def loaded(self):
        self.seen = []


@dataclass
class Scribbles(Notification):
    page: Page

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        self.page.seen.append(user.id)
        self.page.notes["by"].append(user.id)
        return [self.page.seen, self.page.notes["by"], self.page.body]


def test_each_delivery_has_its_own_copy_of_a_shared_model(app, push, engine):
    OtherBase.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(page := Page(notes={"by": []}))
        session.commit()
        send_to_many(customers(3), Scribbles(page))
    app.drain()
    assert sorted(sent[1] for sent in push.sent) == [[[id], [id], "long"] for id in range(3)]
