import asyncio
import re
import sys
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, delete, event, insert, select, text, update
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, with_loader_criteria

from notify import Notification, OptionError, PayloadError, Recipient, Tenancy, Topic, UsageError, Via
from notify.notifications import subscriptions, topic_pages
from notify.store import tables
from tests.support.shop import Customer, Invoice, Note, User
from tests.support.workers import WorkCommand, wait_until

watchers = Topic("issue:7")
org = ContextVar("org")
broken = set()
DAY = 86400


class Picky(Note):
    def via(self, user):
        if user.id in broken:
            raise ValueError("no taste")
        return ["push"]


class Announced(Note):
    def via(self, user):
        return ["push", Via("push", route="lobby", once=True)]


class Mailed(Note):
    def via(self, user):
        return ["mail"]


class Secret(Note):
    def via(self, user):
        return [Via("push", encrypted=True)]


@dataclass
class About(Notification):
    invoice: Invoice

    def via(self, user):
        return ["push"]

    def to_push(self, user):
        return self.invoice.total


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(topic_pages, "PAGE", 2)
    broken.clear()


@pytest.fixture
def users(app, save):
    users = save(*(User() for _ in range(5)))
    watchers.subscribe(users, session=False)
    return users


def reached(push):
    return sorted(int(route.removeprefix("device-")) for route, _ in push.sent if route != "lobby")


def rows(app, table):
    return app.store.query(lambda connection: connection.execute(select(table)).all())


def claim_page(app):
    runner = app.runner()
    [partition] = [each for each in app.queue.heads() if each.lane == "jobs"]
    [job] = app.queue.claim(partition, 1, app.clock.now(), "mine", 30)
    runner.prepare([attempt := runner.open(job)])
    with app.activate():
        attempt.state = attempt.handler._plan(attempt)
    attempt.current.job_session.close()
    return runner, runner.conclude(attempt, None)


@pytest.mark.databases
def test_subscribing_one_many_or_a_query(app, save, session):
    users = save(*(User() for _ in range(5)))
    for given in (users[0], users[:2], select(User).where(User.id > 3), iter([Customer(), Recipient(push="x")])):
        watchers.subscribe(given)
    session.commit()
    assert (watchers.count(), [watchers.has(user) for user in users]) == (6, [True, True, False, True, True])
    watchers.unsubscribe(select(User).where(User.id < 5))
    watchers.unsubscribe(Customer())
    session.commit()
    assert (watchers.count(), Topic("issue:70").count(), Topic("Issue:7").has(users[4])) == (2, 0, False)
    followed = app.store.query(lambda c: [subscriptions.topics_of(c, key) for key in ("users:1", "users:5")])
    assert [[(each.name, each.tenant) for each in own] for own in followed] == [[], [("issue:7", None)]]


def test_a_subscriber_whose_key_has_changed_is_not_taken_for_the_row_with_its_id(app, users, push):
    own = tables.subscriptions.c.recipient == "users:2"
    app.store.transact(lambda c: c.execute(update(tables.subscriptions).where(own).values(recipient="other.users:2")))
    watchers.notify(Note(), session=False)
    app.drain()
    assert reached(push) == [1, 3, 4, 5]
    assert ["now has the key users:2" in each.error for each in app.failed.list()] == [True]


@pytest.mark.databases
def test_a_send_is_one_bulk_row_and_reaches_each_once(app, users, push, session):
    sent = watchers.notify(Note(), exclude=users[1], tags=["t"])
    session.commit()
    [row] = rows(app, tables.jobs)
    assert (sent.queued, row.line.split(":")[1:3]) == (1, ["jobs", "1"])
    app.drain()
    assert reached(push) == [1, 3, 4, 5]
    log = app.deliveries(notification_id=sent.id)
    assert (len({row.notification_id for row in log}), log[0].tags, rows(app, tables.jobs)) == (4, ["t"], [])


@pytest.mark.databases
@pytest.mark.parametrize("store", ["same", "apart"])
@pytest.mark.parametrize("writes_first", [True, False])
def test_every_call_follows_the_transaction(make_app, engine, save, session, push, tmp_path, store, writes_first):
    apart = {"database": f"sqlite:///{tmp_path}/store.db", "session_factory": lambda: Session(engine)}
    app = make_app(**apart if store == "apart" else {})
    ada, bob = save(User(), User())
    for end, count in ((session.rollback, 0), (session.commit, 1)):
        session.scalars(select(User)).all()
        if writes_first:
            session.add(Invoice())
            session.flush()
        watchers.subscribe([ada, bob])
        session.add(Invoice())
        session.flush()
        assert (watchers.count(), watchers.has(bob)) == (2, True)
        watchers.unsubscribe(bob)
        assert (watchers.count(), watchers.has(bob), watchers.has(ada)) == (1, False, True)
        watchers.notify(Note())
        end()
        app.drain()
        assert (watchers.count(), reached(push)) == (count, [1] * count)


@pytest.mark.databases
def test_those_who_were_subscribed_at_the_call_get_it(app, users, push):
    watchers.unsubscribe(users[:2], session=False)
    watchers.notify(Note("first"), session=False)
    watchers.unsubscribe(users[2:4], session=False)
    watchers.subscribe([users[0], users[2], users[4]], session=False)
    watchers.notify(Note("second"), session=False)
    app.drain()
    got = {text: sorted(route[-1] for route, own in push.sent if own == text) for text in ("first", "second")}
    assert got == {"first": ["3", "4", "5"], "second": ["1", "3", "5"]}


@pytest.mark.databases
def test_a_page_that_two_workers_ran_is_committed_once(app, users, push):
    watchers.notify(Note(), session=False)
    runner, late = claim_page(app)
    app.store.write_alone(lambda c: c.execute(tables.jobs.update().values(leased_until=0, token=None)))
    app.drain()
    assert runner.settle([runner.load_outcome(late.attempt.job, runner.dump_outcome(late))]) == ({}, [])
    app.drain()
    assert reached(push) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("how", ["id", "tag", "recipient"])
def test_cancelling_in_the_middle(app, users, push, how):
    sent = watchers.notify(Note(), tags=["t"], session=False)
    runner, first = claim_page(app)
    runner.settle([runner.load_outcome(first.attempt.job, runner.dump_outcome(first))])
    app.cancel(sent) if how == "id" else app.cancel(tag="t", recipient=users[3] if how == "recipient" else None)
    app.drain()
    assert reached(push) == ([1, 2, 3, 5] if how == "recipient" else [])
    assert len(app.deliveries(state="skipped")) == (1 if how == "recipient" else 2)


def test_a_bad_or_hidden_subscriber_fails_alone_and_can_be_retried(make_app, engine, save, push):
    hidden = {4}

    def filtered():
        session = Session(engine)

        @event.listens_for(session, "do_orm_execute")
        def hide(state):
            state.statement = state.statement.options(with_loader_criteria(User, User.id.not_in(list(hidden))))

        return session

    app = make_app(session_factory=filtered)
    watchers.subscribe(save(*(User() for _ in range(6))), session=False)
    with engine.begin() as connection:
        connection.execute(text("DELETE FROM users WHERE id = 5"))
    broken.add(2)
    watchers.notify(Picky(), session=False)
    app.drain()
    failed = {job.recipient: (job.name, job.error[:21]) for job in app.failed.list()}
    assert failed == {"users:2": ("Picky", "ValueError: no taste"), "users:4": ("Picky", "The worker cannot see")}
    assert reached(push) == [1, 3, 6]
    broken.clear()
    hidden.clear()
    app.failed.retry_all()
    app.drain()
    assert (reached(push), app.failed.count()) == ([1, 2, 3, 4, 6], 0)


def test_an_idempotency_key_covers_the_call_and_each_recipient(app, users, push):
    Topic("other").subscribe([users[0], Customer(9)])
    assert [t.notify(Note(), idempotency_key="k").queued for t in (watchers, watchers, Topic("other"))] == [1, 0, 1]
    app.drain()
    assert reached(push) == [1, 2, 3, 4, 5, 9]


def test_once_goes_once_over_all_pages(app, users, push):
    watchers.notify(Announced())
    app.drain()
    assert (reached(push), len(push.sent)) == ([1, 2, 3, 4, 5], 6)


def test_delay_and_expires_count_from_the_call(app, users, push):
    watchers.notify(Note("expired"), expires=60)
    watchers.notify(Note("delayed"), delay=100)
    app.drain(advance=90)
    assert (push.sent, [row.reason for row in app.deliveries()]) == ([], ["expired"] * 5)
    app.drain(advance=11)
    assert push.messages == ["delayed"] * 5


@pytest.mark.parametrize(("cls", "options"), [(Secret, {}), (About, {"encrypted": True})])
def test_nothing_is_stored_in_the_clear(make_app, save, push, cls, options):
    app, code = make_app(secret_key="k" * 20), "code-1234" * 500
    watchers.subscribe(save(*(User() for _ in range(5))), session=False)
    watchers.notify(Secret(code) if cls is Secret else About(save(Invoice(total="7"))), session=False, **options)
    for _ in range(2):
        assert not re.search("code-1234|Invoice", repr([*rows(app, tables.jobs), *rows(app, tables.blobs)]))
        runner, outcome = claim_page(app)
        runner.settle([outcome])
    app.drain()
    assert push.messages == [code if cls is Secret else "7"] * 5


def test_a_subscriber_whose_route_may_be_secret_is_stored_encrypted(make_app, push):
    app = make_app(secret_key="k" * 20)
    watchers.subscribe([Recipient(push="token-1234"), Customer(7, "token-5678"), Recipient(mail="ada@example.com")])
    watchers.notify(Note("a"))
    assert "token-" not in repr([*rows(app, tables.subscriptions), *rows(app, tables.jobs)])
    app.drain()
    assert sorted(push.sent) == [("device-7", "a"), ("token-1234", "a")]

    app = make_app(secret_key="n" * 20)
    sent = watchers.notify(Mailed("b"))
    app.drain()
    assert ["old_secret_keys" in job.error for job in app.failed.list()] == [True, True]
    assert [row.route for row in app.deliveries(notification_id=sent.id)] == ["ada@example.com"]

    app = make_app(secret_key="n" * 20, old_secret_keys=["k" * 20])
    app.failed.retry_all()
    app.drain()
    routes = {row.route for row in app.deliveries(notification_id=sent.id)}
    assert (routes, app.failed.count()) == ({"ada@example.com", "grace@example.com", None}, 0)


def test_the_sync_connection_runs_every_page_at_once(app, users, push):
    watchers.notify(Note(), connection="sync", session=False)
    assert reached(push) == [1, 2, 3, 4, 5]


def test_a_sandboxed_send_stays_in_the_sandbox_of_any_worker(app, make_app, users):
    watchers.notify(Mailed(), session=False)
    make_app(sandbox=False).drain()
    assert [row.state for row in app.deliveries(channel="mail")] == ["sent"] * 5


@pytest.mark.parametrize("shared_users", [False, True])
def test_each_tenant_has_its_own(make_app, push, shared_users):
    app = make_app(tenancy=Tenancy(current=org.get, shared_users=shared_users))
    for tenant, ids in (("acme", [1, 2, 3]), (7, [1, 4])):
        with app.tenants.entered(tenant):
            watchers.subscribe(map(Customer, ids))
    watchers.notify(Note(), tenant=7, exclude=Customer(4))
    watchers.notify(Note())
    app.drain()
    assert ([row.recipient for row in app.deliveries()], watchers.count()) == (
        ["Customer:1" if shared_users else "tenant:7/Customer:1"],
        0,
    )


def test_a_topic_may_name_its_tenant(make_app, push):
    app, acmes = make_app(tenancy=Tenancy()), Topic("issue:7", tenant="acme")

    def use():
        acmes.subscribe(map(Customer, (1, 2)))
        acmes.unsubscribe(Customer(2))
        Topic("issue:7", tenant=7).subscribe(Customer(3))
        assert (acmes.count(), acmes.has(Customer(1)), Topic("issue:7").count()) == (1, True, 0)
        acmes.notify(Note())
        acmes.notify(Note(), tenant=7)

    with Notification.fake() as fake:
        use()
    fake.assert_sent_to_topic(acmes, Note, times=1)
    use()
    app.drain()
    assert sorted(row.recipient for row in app.deliveries()) == ["tenant:7/Customer:3", "tenant:acme/Customer:1"]


@pytest.mark.databases
@pytest.mark.parametrize("how", ["delete", "query", "forget"])
def test_deleting_or_forgetting_a_recipient_ends_its_subscriptions(app, users, session, save, push, how):
    watchers.notify(Note(), session=False)
    if how == "forget":
        app.forget(users[4])
    else:
        session.delete(users[4]) if how == "delete" else session.execute(delete(User).where(User.id == 5))
        session.commit()
        session.expunge_all()
        save(User(id=5))
    watchers.notify(Note(), session=False)
    app.drain()
    assert (reached(push), len(rows(app, tables.subscriptions))) == ([1, 1, 2, 2, 3, 3, 4, 4], 4)


@pytest.mark.parametrize(
    ("database_url", "how"),
    [
        ("sqlite", "delete"),
        ("sqlite", "raw"),
        *(pytest.param(kind, "delete", marks=pytest.mark.processes) for kind in ("postgres", "mariadb")),
    ],
    indirect=["database_url"],
)
def test_a_models_topic_does_not_pass_to_the_next_row(app, make_app, session, save, push, how):
    old = save(Invoice())
    Topic(old).subscribe(Customer(1), session=False)
    assert Topic("invoices:1").count() == 1
    app = make_app()  # as in a process that has used no topic
    Topic(old).notify(Note("goodbye"), session=False)
    session.delete(old) if how == "delete" else session.execute(text("DELETE FROM invoices"))
    session.commit()
    session.expunge_all()
    new = save(Invoice(id=1) if how == "delete" else Invoice())
    assert (new.id, Topic(new).count()) == (1, 0)
    Topic(new).subscribe(Customer(2), session=False)
    Topic(new).notify(Note("hello"), session=False)
    app.drain()
    assert sorted(push.sent) == [("device-1", "goodbye"), ("device-2", "hello")]


@pytest.mark.databases
def test_an_ended_subscription_is_pruned_once_no_older_send_waits(app, users, push):
    app.queues.pause("slow")
    watchers.notify(Note(), queue="slow", session=False)
    watchers.unsubscribe(users[1:], session=False)
    app.drain(advance=30 * DAY)
    app.queues.resume("slow")
    app.drain(advance=60)
    assert (reached(push), len(rows(app, tables.subscriptions))) == ([1, 2, 3, 4, 5], 1)


def test_a_subscription_that_was_held_does_not_outlive_forgetting(app, user, session):
    session.scalars(select(User)).all()
    watchers.subscribe(user)
    app.forget(user)
    session.commit()
    assert rows(app, tables.subscriptions) == []


def test_a_subscriber_whose_key_has_changed_is_not_notified(app, users, push, monkeypatch):
    monkeypatch.setattr(User, "notifiable_key", lambda self: f"users:{self.id}".replace("3", "other"))
    watchers.notify(Note(), session=False)
    app.drain()
    assert (reached(push), [job.recipient for job in app.failed.list()]) == ([1, 2, 4, 5], ["users:3"])


def test_forgetting_stops_the_own_job_of_a_subscriber_at_fault(app, users, push):
    broken.add(1)
    watchers.notify(Picky(), session=False)
    runner, first = claim_page(app)
    runner.settle([first])
    app.forget(users[0])
    app.drain()
    assert (reached(push), app.failed.count(), rows(app, tables.jobs)) == ([2, 3, 4, 5], 0, [])


def test_async_variants(app, engine, database_url, push):
    async def main():
        async_engine = create_async_engine(database_url.replace("sqlite", "sqlite+aiosqlite", 1))
        async with AsyncSession(async_engine) as session:
            session.add_all([invoice := Invoice(), ada := User(), bob := User()])
            topic = Topic(invoice)
            with pytest.raises(Exception, match="asubscribe"):
                topic.subscribe(ada)
            await topic.asubscribe([ada, bob])
            await topic.aunsubscribe(bob)
            assert (await topic.acount(), await topic.ahas(ada)) == (1, True)
            await topic.anotify(About(invoice))
            await session.commit()
        await async_engine.dispose()

    asyncio.run(main())
    app.drain()
    assert push.sent == [("device-1", "12.00")]


def test_mistakes_are_refused_at_the_call(app, session, save):
    gone = save(Invoice())
    session.delete(gone)
    for error, words, call in [
        (UsageError, "not a int", lambda: Topic(7)),
        (UsageError, "printable", lambda: Topic("a\n")),
        (UsageError, "Save it first", lambda: Topic(Invoice()).count()),
        (UsageError, "is deleted", lambda: Topic(gone).notify(Note())),
        (UsageError, "not a str", lambda: watchers.subscribe("users:1")),
        (UsageError, "not a recipient", lambda: watchers.notify(Note(), exclude=[1])),
        (UsageError, "who this Customer is", lambda: watchers.subscribe(Customer(None))),
        (PayloadError, "never added", lambda: watchers.subscribe(User(id=3))),
        (PayloadError, "never added", lambda: watchers.notify(About(Invoice(id=3)))),
        (UsageError, "must be a Notification", lambda: watchers.notify(Note)),
        (OptionError, "no option 'batch'", lambda: watchers.notify(Note(), batch=True)),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_fake_records_it(app, session):
    ada, bob, invoice = User(), User(), Invoice()
    with Notification.fake() as fake:
        Topic(invoice).subscribe([ada, bob, Customer()])
        Topic(invoice).unsubscribe(Customer())
        Topic(invoice).subscribe(Customer(2), session=session)
        watchers.notify(Note("rolled back"), session=session)
        session.rollback()
        assert (Topic(invoice).count(), Topic(invoice).has(ada)) == (2, True)
        Topic(invoice).notify(Note(), exclude=bob)
        watchers.notify(Note("to nobody"))
    fake.assert_sent_to(ada, Note, times=1)
    fake.assert_count(1)
    fake.assert_sent_to_topic(Topic(invoice), Note, times=1)
    fake.assert_sent_to_topic(watchers, Note, times=1, where=lambda note: note.text == "to nobody")
    with pytest.raises(AssertionError, match="to the topic other, but found 0"):
        fake.assert_sent_to_topic(Topic("other"), Note)
    assert rows(app, tables.subscriptions) == rows(app, tables.jobs) == []


KILLED_APP = """
import os, signal
from pathlib import Path
from notify import Notification, configure
from notify.notifications import topic_pages
import tests.support.shop

app = configure()
topic_pages.PAGE = 20
record = topic_pages.TopicHandler.record


def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)


def record_and_die(self, connection, outcomes):
    queued = record(self, connection, outcomes)
    if Path("planning").exists() and any(".60" in outcome.attempt.job.id for outcome in outcomes):
        die_once("committing")
    return queued


topic_pages.TopicHandler.record = record_and_die


class Deadly(Notification):
    def via(self, user):
        if user.id == 130:
            die_once("planning")
        return ["database"]

    def to_database(self, user):
        return {}
"""


@pytest.mark.processes
def test_each_is_reached_once_although_workers_are_killed(app, engine, database_url, tmp_path, monkeypatch):
    with engine.begin() as connection:
        connection.execute(insert(User), [{"id": id} for id in range(100, 200)])
    watchers.subscribe(select(User))
    (tmp_path / "killed_app.py").write_text(KILLED_APP)
    monkeypatch.setattr(Deadly, "__module__", "killed_app")
    monkeypatch.setitem(sys.modules, "killed_app", sys.modules[__name__])
    watchers.notify(Deadly())
    command = WorkCommand([], tmp_path, {"database": database_url, "app": "killed_app:app", "lease": 5})
    try:
        wait_until(lambda: not rows(app, tables.jobs), "the fan-out", timeout=120)
    finally:
        command.kill()
    assert [(tmp_path / name).exists() for name in ("planning", "committing")] == [True, True], command.output
    assert sorted(row.recipient for row in rows(app, tables.inbox)) == [f"users:{id}" for id in range(100, 200)]


class Deadly(Notification):
    def via(self, user):
        return []


def test_an_export_has_the_subscriptions_that_forgetting_ends(app, save):
    user = save(User(email="ada@example.com"))
    watchers.subscribe(Recipient(mail="ada@example.com"))
    assert [topic["name"] for topic in app.export(user)["topics"]] == ["issue:7"]
    app.forget(user)
    assert watchers.count() == 0


@pytest.mark.databases
@pytest.mark.parametrize("shared_users", [False, True])
def test_a_model_that_is_deleted_outside_any_tenant_ends_its_topics_in_all(make_app, session, save, shared_users):
    app = make_app(tenancy=Tenancy(current=org.get, shared_users=shared_users))
    kept, old = save(Invoice(), Invoice())
    for tenant in ("acme", 7):
        with app.tenants.entered(tenant):
            for invoice in (kept, old):
                Topic(invoice).subscribe(Customer(), session=False)
    session.delete(old)
    session.commit()
    new = save(Invoice(id=2))
    for tenant in ("acme", 7):
        with app.tenants.entered(tenant):
            assert (Topic(kept).count(), Topic(new).count()) == (1, 0)


@pytest.mark.databases
def test_the_topics_of_many_deleted_models_end_together(app, engine, session, save):
    save(*(invoices := [Invoice(id=id) for id in range(1, 7)]))
    for invoice in invoices:
        Topic(invoice).subscribe(Customer())
    session.commit()
    statements = []
    for each in {engine, app.store.engine}:
        event.listen(each, "before_cursor_execute", lambda *call: statements.append(call[2]))
    session.execute(delete(Invoice).where(Invoice.id > 1))
    session.commit()
    assert sum(each.startswith("UPDATE") and "notify_subscriptions" in each for each in statements) == 1
    assert [Topic(f"invoices:{id}").count() for id in range(1, 7)] == [1, 0, 0, 0, 0, 0]


def test_a_delete_leaves_the_topic_of_a_row_in_another_database(make_app, session, save, tmp_path):
    app = make_app(tenancy=Tenancy(current=org.get))
    Invoice.__table__.create(engine := create_engine(f"sqlite:///{tmp_path}/acme.db"))
    with Session(engine) as own, app.tenants.entered("acme"):
        own.add(theirs := Invoice())
        own.commit()
        (topic := Topic(theirs)).subscribe(Customer(), session=False)
        session.delete(save(Invoice()))
        with app.tenants.entered(None):
            session.commit()
        assert topic.count(session=False) == 1
    engine.dispose()


def test_a_subscriber_that_is_deleted_outside_its_tenant_leaves_nothing_to_the_next_row(make_app, session, save, push):
    app = make_app(tenancy=Tenancy(current=org.get))
    kept, old = save(User(), User())
    with app.tenants.entered("acme"):
        watchers.subscribe([kept, old], session=False)
    session.delete(old)
    session.commit()
    with app.tenants.entered("globex"):
        new = save(User())
        assert new.id == 2
    watchers.notify(Note(), tenant="acme", session=False)
    app.drain()
    assert reached(push) == [1]
    with app.tenants.entered("acme"):
        watchers.subscribe(new, session=False)
        watchers.notify(Note(), session=False)
    app.drain()
    assert reached(push) == [1, 1, 2]
