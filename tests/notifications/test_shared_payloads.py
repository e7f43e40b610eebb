"""A large notification to many is stored once, and stays for exactly as long as a job names it."""

from dataclasses import dataclass, field

import pytest
from sqlalchemy import event, func, select

from notify import Fail, Notification, Receipt, Retry, Tenancy, Via, send_to_many
from notify.channels.base import Report
from notify.context import current_app
from notify.jobs import blobs, envelope, writes
from notify.store import tables
from notify.wiring import maintenance_tasks_of
from tests.support.shop import Customer, Invoice, Note, Push, User

MARK = "a long newsletter. "
LONG = MARK * 2000
DAY = 86400
KEY, OLD_KEY = "k" * 32, "o" * 32


def customers(count=3):
    return [Customer(id) for id in range(count)]


def copies(app):
    """How many rows of the store hold the text."""
    with app.store.read() as connection:
        return sum(
            MARK in str(tuple(row)) for t in tables.metadata.sorted_tables for row in connection.execute(select(t))
        )


def blobs_after_pruning(app, advance=600):
    app.clock.advance(advance)
    while sum(task() for task in maintenance_tasks_of(app)):
        pass
    return app.store.query(lambda connection: connection.scalar(select(func.count()).select_from(tables.blobs)))


@pytest.mark.databases
@pytest.mark.parametrize("batch", [False, True])
def test_it_is_stored_once_and_goes_with_its_last_job(app, push, batch):
    send_to_many(customers(502), Note(LONG), batch=batch)
    assert (copies(app), blobs_after_pruning(app)) == (1, 1)
    app.drain()
    assert sorted(push.sent) == sorted((f"device-{id}", LONG) for id in range(502))
    assert blobs_after_pruning(app) == 0


def test_a_worker_reads_it_once_and_no_ending_touches_it(app):
    send_to_many(customers(300), Note(LONG), batch=True)
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert app.drain() == 300
    assert sum("notify_blobs" in text and "check_at <=" not in text for text in statements) == 1


def test_a_small_notification_and_one_persons_are_not_shared(app):
    send_to_many(customers(), Note("short"))
    send_to_many(customers(1), Note(LONG))
    Customer(0).notify(Note(LONG, "push", "mail"))
    assert blobs_after_pruning(app, 0) == 0


@dataclass
class Changing(Notification):
    lines: list
    invoice: Invoice
    seen: dict = field(default_factory=dict)

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        self.lines.append(user.id)
        self.seen[user.id] = self.invoice.total
        return [self.lines[1:], list(self.seen.items())]


def test_each_job_has_its_own_copy_and_fresh_models(app, push, save, session):
    invoice = save(Invoice())
    send_to_many(customers(), Changing([LONG], invoice), session=False)
    invoice.total = "13.00"
    session.commit()
    assert copies(app) == 1
    app.drain()
    assert sorted(push.messages) == [[[id], [(id, "13.00")]] for id in range(3)]


class Personal(Note):
    def via(self, user):
        self.name = user.name
        return ["push"]

    def to_push(self, user):
        return self.name


def test_what_via_adds_is_never_shared(app, push):
    send_to_many([Customer(1, "Ada"), Customer(2, "Bob")], Personal(LONG))
    assert blobs_after_pruning(app, 0) == 0
    app.drain()
    assert sorted(push.sent) == [("device-1", "Ada"), ("device-2", "Bob")]


def test_it_goes_once_all_are_forgotten_and_not_before(app, push):
    send_to_many(customers(2), Note(LONG), delay=DAY, queue="a")
    send_to_many(customers(3), Note(LONG), delay=DAY, queue="b")
    for customer in customers(2):
        app.forget(customer)
    assert blobs_after_pruning(app) == copies(app) == 1
    app.drain(advance=DAY)
    assert (push.sent, app.failed.list()) == ([("device-2", LONG)], [])


@pytest.mark.databases
@pytest.mark.parametrize("writes_first", [True, False])
@pytest.mark.parametrize("commits", [True, False])
def test_it_follows_the_transaction(app, push, session, writes_first, commits):
    session.add(User()) if writes_first else session.scalars(select(User)).all()
    session.flush()
    send_to_many(customers(), Note(LONG))
    session.add(User())
    session.flush()
    session.commit() if commits else session.rollback()
    assert copies(app) == commits
    app.drain()
    assert push.messages == [LONG] * 3 * commits


def test_each_part_of_a_held_write_brings_its_blob(app, push, monkeypatch):
    held = []
    monkeypatch.setattr(app.enqueuer, "follow", lambda write, *_: held.append(writes.pack(write)))
    send_to_many(customers(), Note(LONG))
    for part in writes.unpack(held[0]).split():
        with app.store.write() as connection:
            writes.unpack(writes.pack(part)).apply(connection, app.enqueuer, app.clock.now())
        app.drain()
        assert blobs_after_pruning(app) == 0
    assert push.messages == [LONG] * 3


@pytest.mark.parametrize("connection", ["sync", "deferred"])
def test_jobs_that_run_here_find_it(app, push, connection):
    send_to_many(customers(), Note(LONG), connection=connection)
    assert push.messages == [LONG] * 3


def test_a_repeated_send_stores_nothing(app):
    for _ in range(2):
        send_to_many(customers(), Note(LONG), idempotency_key="launch")
    assert copies(app) == 1


@pytest.mark.databases("postgres", "mariadb")
def test_pruning_spares_a_blob_whose_next_jobs_are_not_committed_yet(app, push, monkeypatch):
    held = []
    monkeypatch.setattr(app.enqueuer, "follow", lambda write, *_: held.append(write))
    send_to_many(customers(2), Note(LONG))
    first, second = held[0].split()
    app.store.transact(lambda connection: first.apply(connection, app.enqueuer, app.clock.now()))
    app.drain()
    with app.store.write() as connection:
        second.apply(connection, app.enqueuer, app.clock.now())
        app.store.transact(lambda other: blobs.prune(other, app.clock.now() + DAY))
    app.drain()
    assert push.messages == [LONG] * 2


class Watched(Note):
    failures = []  # noqa: RUF012

    def on_failure(self, user, channel, error):
        self.failures.append(self.text)


@pytest.mark.databases
def test_a_retry_finds_it_however_late(app, push):
    Watched.failures.clear()
    push.script = [Retry("Busy.", after=DAY), Fail("No.")]
    send_to_many(customers(2), Watched(LONG))
    app.drain()
    assert blobs_after_pruning(app) == 1
    app.drain(advance=DAY)
    assert blobs_after_pruning(app, 1000 * DAY) == 1
    [failed] = app.failed.list()
    assert [app.failed.payload(failed.id)["notification"]["v"]["text"]] == Watched.failures == [LONG]
    app.failed.retry(failed.id)
    app.drain()
    assert (push.messages, blobs_after_pruning(app)) == ([LONG] * 2, 0)


def test_it_expires_with_the_payloads_in_the_failed_list(app, push):
    push.script = [Fail("No."), Fail("No.")]
    send_to_many(customers(2), Note(LONG), expires=3600)
    app.drain()
    assert blobs_after_pruning(app) == 1
    assert (blobs_after_pruning(app, 3600), copies(app), app.failed.count()) == (0, 0, 2)
    assert app.failed.payload(app.failed.list()[0].id) is None


def test_clearing_the_queue_frees_it(app):
    send_to_many(customers(), Note(LONG), delay=DAY)
    assert app.queues.clear("default") == 3
    assert blobs_after_pruning(app) == 0


def test_a_missing_blob_fails_only_its_own_jobs(app, push):
    send_to_many(customers(2), Note(LONG))
    app.store.transact(lambda connection: connection.execute(tables.blobs.delete()))
    send_to_many(customers(2), Note("short"))
    app.drain()
    assert push.messages == ["short"] * 2
    assert [("notify_blobs lacks" in job.error, app.failed.payload(job.id)) for job in app.failed.list()] == [
        (True, None)
    ] * 2


class Summed(Note):
    def via(self, user):
        return [Via("push", digest=DAY)]

    @classmethod
    def summarize(cls, items):
        return Note(str([len(item.text) for item in items]))


@pytest.mark.databases
def test_digests_keep_it_until_they_are_sent(app, push):
    for text in (LONG, LONG + "!"):
        send_to_many(customers(2), Summed(text))
    app.drain()
    assert blobs_after_pruning(app) == copies(app) == 2
    push.script = [Fail("No.")]
    app.drain(advance=DAY)
    assert blobs_after_pruning(app) == 2
    app.failed.retry_all()
    app.drain()
    assert push.messages == [str([len(LONG), len(LONG) + 1])] * 2
    assert blobs_after_pruning(app) == 0


def test_it_counts_towards_the_size_of_a_digest(app, push, monkeypatch):
    monkeypatch.setattr("notify.notifications.digests.MOST_BYTES", len(LONG) * 3 // 2)
    for _ in range(2):
        send_to_many(customers(2), Summed(LONG))
    app.drain(), app.drain(advance=DAY)
    assert push.messages == [LONG] * 4


class Wordy(Note):
    def to_sms(self, user):
        return "short"


class Reporting(Push):
    needs_route = False

    def send(self, route, message, delivery):
        return Receipt(delivery.id, parts=[delivery.id])


@pytest.mark.databases
@pytest.mark.parametrize("snapshot", [False, True])
def test_a_fallback_that_awaits_a_receipt_keeps_it(make_app, push, snapshot):
    app = make_app(channels={"push": push, "sms": Reporting()})
    send_to_many(customers(2), Wordy(LONG, Via("sms", fallback="push", snapshot=snapshot)))
    assert blobs_after_pruning(app) == 1
    app.drain()
    assert blobs_after_pruning(app) == copies(app) == 1
    app.report("sms", Report(app.deliveries()[0].id, "failed", "Unreachable."))
    app.drain()
    assert (push.messages, blobs_after_pruning(app, 8 * DAY)) == ([LONG], 0)


def test_it_is_encrypted_and_survives_a_new_key(make_app, push):
    app = make_app(secret_key=OLD_KEY)
    send_to_many(customers(), Note(LONG), encrypted=True)
    assert (blobs_after_pruning(app, 0), copies(app)) == (1, 0)
    app = make_app(secret_key=KEY, old_secret_keys=[OLD_KEY])
    push.script = [Fail(f"Refused: {LONG}")]
    app.drain()
    assert (push.messages, copies(app)) == ([LONG] * 2, 0)
    assert app.failed.payload(app.failed.list()[0].id) is None


def test_an_encrypted_channel_does_not_use_the_plain_copy(make_app, push):
    app = make_app(secret_key=KEY)
    send_to_many(customers(), Wordy(LONG, Via("sms", route="+14155550100"), Via("push", encrypted=True, delay=DAY)))
    assert app.drain() == 3
    assert (blobs_after_pruning(app), copies(app)) == (1, 0)
    app.drain(advance=DAY)
    assert push.messages == [LONG] * 3


class ByTenant(Note):
    def to_push(self, user):
        return current_app().tenants.current(), self.text[-1]


def test_tenants_keep_their_own(make_app, push):
    app = make_app(tenancy=Tenancy())
    for tenant in "ab":
        send_to_many(customers(2), ByTenant(LONG + tenant), tenant=tenant)
    assert blobs_after_pruning(app) == 2
    app.drain()
    assert sorted(push.messages) == [("a", "a"), ("a", "a"), ("b", "b"), ("b", "b")]


@pytest.mark.parametrize("via", ["push", Via("sms", route="+14155550100", snapshot=True, fallback="push")])
def test_an_older_worker_refuses_it(make_app, via):
    app = make_app(tenancy=Tenancy())
    for text in ("short", LONG):
        send_to_many(customers(2), Wordy(text, via), tenant="a")
    stored = app.store.query(lambda c: c.scalars(select(tables.jobs.c.envelope).order_by(tables.jobs.c.id)).all())
    assert [envelope.read_envelope(text).v for text in stored] == [2, 2, 3, 3]


@pytest.mark.processes
def test_a_broker_gets_pointers_so_that_pruning_sees_every_job(make_app, push, redis):
    app = make_app(queue_url=redis.url())
    send_to_many(customers(), Note(LONG))
    app.queue.relay()
    assert sum(stats.due for stats in app.queue.clients[0].stats()) == 3
    assert blobs_after_pruning(app) == 1
    app.drain()
    assert (push.messages, blobs_after_pruning(app)) == ([LONG] * 3, 0)


def test_the_fake_needs_no_store_or_key(app):
    with Notification.fake() as fake:
        send_to_many(customers(), Note(LONG), encrypted=True)
    assert [send.messages["push"] for send in fake.sent()] == [LONG] * 3
    assert blobs_after_pruning(app, 0) == 0
