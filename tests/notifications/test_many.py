import asyncio
import gc

import pytest
from sqlalchemy import event, insert, select, text
from sqlalchemy.orm import Session

from notify import Notification, PartialSend, Recipient, UsageError, Via, asend_to_many, send_to_many
from notify.context import current_app
from tests.support.shop import Customer, Note, User


class ByTaste(Note):
    def via(self, user):
        return ["push"] if user.id % 2 else ["push", "database"]


@pytest.mark.databases
def test_a_select_is_paged_and_via_is_asked_for_each(app, save, push):
    save(*(User() for _ in range(620)))
    sent = send_to_many(select(User).where(User.id > 20), ByTaste())
    assert sent.queued == 900
    app.drain()
    assert sorted(route for route, _ in push.sent) == sorted(f"device-{id}" for id in range(21, 621))

    rows = app.deliveries(notification_id=sent.id, limit=None)
    assert len(rows) == 900
    assert len({(row.recipient, row.notification_id) for row in rows}) == len({r.notification_id for r in rows}) == 600
    one = app.deliveries(recipient="users:22")[0].notification_id
    assert {row.recipient for row in app.deliveries(notification_id=one)} == {"users:22"}


def test_a_long_query_reaches_everyone_once_as_its_pages_grow(app, engine):
    with engine.begin() as connection:
        connection.execute(insert(User), [{"id": id} for id in range(1, 4502)])
    send_to_many(select(User), Note())
    with engine.connect() as connection:
        keys = connection.exec_driver_sql("SELECT recipient FROM notify_jobs").scalars().all()
    assert sorted(keys) == sorted(f"users:{id}" for id in range(1, 4502))


class ByName(Note):
    def via(self, user):
        return [Via("push", route=user.name)]


@pytest.fixture
def expired(engine):
    """Users as a commit leaves them, and the queries that then read their columns."""
    with Session(engine) as session:
        session.add_all(users := [User(id=id, name=f"user {id}") for id in range(1, 21)])
        session.commit()
        reads = []
        event.listen(engine, "before_cursor_execute", lambda *call: "users.name" in call[2] and reads.append(call[2]))
        yield session, users, reads


@pytest.mark.parametrize(("note", "queries"), [(ByName(), 2), (Note(), 0)])
def test_expired_recipients_are_loaded_together_if_they_are_read(app, expired, note, queries):
    _, users, reads = expired
    assert send_to_many(users, note).queued == 20
    assert len(reads) == queries


def test_loading_expired_recipients_keeps_their_changes_and_leaves_out_the_deleted(app, expired, push):
    session, users, _ = expired
    session.autoflush, users[5].name = False, "renamed"
    session.execute(text("DELETE FROM users WHERE id = 20"))
    with pytest.raises(PartialSend, match="left out users:20"):
        send_to_many(users, ByName())
    session.commit()
    app.drain()
    assert {route for route, _ in push.sent} == {"renamed", *(f"user {id}" for id in range(1, 20) if id != 6)}


class Counting(Note):
    def via(self, user):
        self.waiting = sum(queue.waiting for queue in current_app().queues.status())
        return ["push"]


def test_large_jobs_do_not_pile_up_in_memory(app):
    note = Counting("x" * 900_000)
    assert send_to_many([Customer(id) for id in range(7)], note).queued == 7
    assert note.waiting == 5


def test_the_garbage_collector_is_left_as_it_was(app):
    before = gc.get_threshold()
    with pytest.raises(UsageError):
        send_to_many([Customer(), "not a recipient"], Note())
    assert gc.get_threshold() == before


def test_each_recipient_keeps_the_route_of_its_own_via(app, push):
    send_to_many([Customer(1), Customer(2), Customer(3)], OwnRoute())
    app.drain()
    assert sorted(route for route, _ in push.sent) == ["odd", "odd", "to 2"]


class OwnRoute(Note):
    def via(self, user):
        return [Via("push", route="odd" if user.id % 2 else f"to {user.id}")]


def test_an_iterable_is_streamed(app):
    queued_so_far = []

    def customers():
        for id in range(1200):
            if id == 1100:
                queued_so_far.append(app.queues.status()[0].waiting)
            yield Customer(id)

    assert send_to_many(customers(), Note()).queued == 1200
    assert queued_so_far == [1000]


def test_async_iterables(app, push):
    async def customers():
        for id in range(3):
            await asyncio.sleep(0)
            yield Customer(id)

    with pytest.raises(UsageError, match="asend_to_many"):
        send_to_many(customers(), Note())
    assert asyncio.run(asend_to_many(customers(), Note())).queued == 3
    assert app.drain() == 3


def test_someone_listed_twice_is_notified_once(app):
    owners, admins = [Customer(1), Customer(2)], [Customer(2), Recipient(push="x"), Recipient(push="x")]
    assert send_to_many(owners + admins, Note()).queued == 3
    assert send_to_many(iter(owners + admins), Note(), idempotency_key="k").queued == 3


def test_once_posts_once_for_the_whole_send(app):
    note = Note("hi", "push", Via("slack", route="#team", once=True))
    assert send_to_many((Customer(id) for id in range(600)), note, idempotency_key="k").queued == 601
    assert send_to_many([Customer(1000)], note, idempotency_key="k").queued == 1
    app.drain()
    assert [row.route for row in app.deliveries(channel="slack")] == ["#team"]


@pytest.mark.databases
def test_an_error_says_how_many_were_queued_and_the_same_key_queues_only_the_rest(app, push):
    def customers(broken):
        for id in range(700):
            if broken and id == 650:
                raise OSError("the source broke")
            yield Customer(id)

    with pytest.raises(PartialSend, match="after 500 jobs were queued: OSError: the source broke") as raised:
        send_to_many(customers(broken=True), Note(), idempotency_key="launch")
    assert raised.value.queued == 500
    assert send_to_many(customers(broken=False), Note(), idempotency_key="launch").queued == 200
    app.drain()
    assert len(push.sent) == len(set(push.sent)) == 700


class Urgent(Notification):
    def via(self, user):
        return ["push"]

    def to_push(self, user):
        return "reset"


def test_a_single_send_goes_before_a_bulk_send_made_earlier(app, push):
    push.concurrency = 1
    send_to_many([Customer(id) for id in range(50)], Note("news"), queue="high")
    Customer().notify(Urgent())
    app.drain()
    assert push.messages == ["reset"] + ["news"] * 50


@pytest.mark.parametrize(
    ("recipients", "message"),
    [
        ("ada@example.com", "not a str"),
        (User, "takes recipients or a select"),
        ([Customer(), "ada@example.com"], "A str is not a recipient"),
        (select(User.email), "whole models"),
    ],
)
def test_what_is_not_a_recipient_is_refused(app, recipients, message):
    with pytest.raises(UsageError, match=message):
        send_to_many(recipients, Note())
    assert app.drain() == 0


def test_nobody_is_no_error(app, engine):
    assert send_to_many([], Note()).queued == send_to_many(select(User), Note()).queued == 0


class Choosy(Note):
    def should_send(self, user, channel):
        return user.id != 1


def test_a_once_post_does_not_hang_on_the_first_recipients(app, save, session):
    users = save(User(), User(), User())
    send_to_many(users, Choosy("hi", Via("slack", route="#team", once=True)))
    session.delete(users[1])
    session.commit()
    app.drain()
    assert [(row.state, row.route) for row in app.deliveries()] == [("sent", "#team")]


class Lazy(list):
    def __iter__(self):
        return (Customer(id=None) for _ in range(1200))


def test_recipients_without_keys_are_never_taken_for_one_another(app):
    assert send_to_many(Lazy(), Note()).queued == 1200
