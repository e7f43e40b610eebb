import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from sqlalchemy import event, select
from sqlalchemy.orm import Session

from notify import Job, Notification, Retry, Tenancy, UsageError, Via, chain, send_to_many
from notify.store import tables
from tests.support.shop import Customer, Invoice, Note

DAY = 86400
org = ContextVar("org")
ran = []


@dataclass
class Step(Job):
    name: str

    def handle(self):
        ran.append(self.name)


class Digested(Note):
    def via(self, user):
        return [Via("push", digest=60)]

    @classmethod
    def summarize(cls, items):
        return Note("+".join(item.text for item in items))


def send(text, who=1, **options):
    return Customer(who).notify(Note(text), **{"tags": ["t"], **options})


def marks(app):
    return len(app.store.query(lambda connection: connection.execute(select(tables.cancellations)).all()))


@pytest.fixture(autouse=True)
def nothing_ran():
    ran.clear()


@pytest.mark.databases
@pytest.mark.parametrize("store", ["same", "apart"])
def test_in_one_transaction_it_stops_what_came_before_if_that_commits(make_app, engine, session, push, tmp_path, store):
    apart = {"database": f"sqlite:///{tmp_path}/store.db", "session_factory": lambda: Session(engine)}
    app = make_app(**apart if store == "apart" else {})
    for end in (session.rollback, session.commit):
        send(f"earlier than a {end.__name__}")
        session.add(Invoice())
        session.flush()
        send("before")
        send("other tag", tags=["T"])
        app.cancel(tag="t")
        send("after", tags=["u", "t"])
        end()
        app.drain()
    assert sorted(push.messages) == ["after", "earlier than a rollback", "other tag"]
    assert [row.reason for row in app.deliveries(state="skipped")] == ["cancelled"] * 2


def test_within_one_tick_of_the_clock(app, push, monkeypatch):
    frozen = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: frozen)
        for number in range(5):
            app.cancel(tag="t")
            send(str(number))
    app.drain()
    assert push.messages == ["4"]


@pytest.mark.databases("postgres", "mariadb")
@pytest.mark.parametrize("skew", [-3, 3])
def test_no_hosts_clock_counts(make_app, push, monkeypatch, skew):
    canceller, sender = make_app(), make_app()
    monkeypatch.setattr(sender.clock, "_server_time", lambda: time.time() + skew)
    send("before")
    canceller.cancel(tag="t")
    send("after")
    canceller.drain(advance=10)
    assert push.messages == ["after"]


@pytest.mark.databases("postgres", "mariadb")
def test_the_calls_decide_and_not_the_commits(app, engine, push):
    with Session(engine) as sending, Session(engine) as cancelling:
        send("before", session=sending)
        app.cancel(tag="t", session=cancelling)
        app.cancel(tag="t", session=False)  # and does not wait for the other
        send("after", session=False)
        cancelling.commit()
        send("after, in an old transaction", session=sending)
        sending.commit()
    app.drain()
    assert sorted(push.messages) == ["after", "after, in an old transaction"]


def test_delays_retries_fallbacks_and_the_failed_list(app, push):
    push.script = [Retry(after=60), ValueError()]
    send("retrying")
    app.drain()
    send("failed", tries=1)
    send("delayed", delay=DAY)
    Customer(email=None).notify(Note("fallback", Via("mail", tags=["t"], fallback=Via("push", delay=60))))
    app.drain()
    asyncio.run(app.acancel(tag="t"))
    app.failed.retry_all()
    app.drain(advance=DAY)
    assert (push.messages, [row.reason for row in app.deliveries(channel="push")]) == ([], ["cancelled"] * 4)


def test_a_digest_loses_only_the_items_with_the_tag(app, push):
    for text, tags in (("a", ["t"]), ("b", []), ("c", ["t"])):
        Customer().notify(Digested(text), tags=tags)
    app.drain()
    app.cancel(tag="t")
    Customer().notify(Digested("d"), tags=["t"])
    app.drain()
    app.drain(advance=61)
    assert push.messages == ["b+d"]


def test_a_recipient_narrows_it(app, push):
    send_to_many([Customer(1), Customer(2), Customer(3)], Note(), tags=["t"])
    Step("job").dispatch(tags=["t"])
    app.cancel(tag="t", recipient=Customer(1))
    app.cancel(tag="t", recipient="Customer:3")
    app.drain()
    assert (push.sent, ran) == ([("device-2", "hello")], ["job"])


@pytest.mark.databases
def test_jobs_stop_too_and_a_unique_one_can_be_dispatched_again(app):
    chain([Step("first"), Step("second")]).dispatch(tags=["t"])
    assert [Step("unique").dispatch(tags=["t"], unique=True, delay=DAY).queued for _ in range(2)] == [1, 0]
    app.cancel(tag="t")
    assert [Step("unique").dispatch(tags=["t"], unique=True, delay=60).queued for _ in range(2)] == [1, 0]
    app.drain(advance=DAY)
    assert (ran, app.queue.stats(app.clock.now())) == (["unique"], [])


@pytest.mark.parametrize("shared_users", [False, True])
@pytest.mark.parametrize("recipient", [None, Customer()])
def test_it_stays_within_its_tenant(make_app, push, shared_users, recipient):
    app = make_app(tenancy=Tenancy(current=org.get, shared_users=shared_users))
    for tenant in ("acme", 7, None):
        send(str(tenant), tenant=tenant)
    with app.tenants.entered(7):
        app.cancel(tag="t", recipient=recipient)
    app.drain()
    assert sorted(push.messages) == ["None", "acme"]


def test_what_is_cancelled_between_retries_does_not_fail_at_its_retry_until(app, push):
    push.script.append(Retry("busy", after=900))
    send("retried", retry_until=600)
    app.drain()
    Step("late").dispatch(tags=["t"], retry_until=600)
    app.cancel(tag="t")
    app.drain(advance=1000)
    assert ([row.reason for row in app.deliveries()], app.failed.list(), ran) == (["cancelled"], [], [])


@pytest.mark.parametrize("recipient", [None, Customer(1)])
def test_it_may_name_its_tenant(make_app, push, recipient):
    app = make_app(tenancy=Tenancy())
    for tenant in ("acme", 7, None):
        send(str(tenant), tenant=tenant)
        Step(str(tenant)).dispatch(tags=["t"], tenant=tenant)
    asyncio.run(app.acancel(tag="t", recipient=recipient, tenant=7))
    app.drain()
    assert (sorted(push.messages), "7" in ran, len(ran)) == (["None", "acme"], bool(recipient), 2 + bool(recipient))


@pytest.mark.parametrize("current", [None, "acme"])
def test_a_whole_key_names_its_own_tenant(make_app, push, current):
    app = make_app(tenancy=Tenancy(current=org.get))

    def send_and_cancel():
        for tenant in ("acme", 7, None):
            send(str(tenant), tenant=tenant)
        with app.tenants.entered(current):
            app.cancel(tag="t", recipient="tenant:7/Customer:1")

    send_and_cancel()
    app.drain()
    with Notification.fake() as fake:
        send_and_cancel()
    assert sorted(push.messages) == sorted(each.notification.text for each in fake.sent()) == ["None", "acme"]


@pytest.mark.databases
@pytest.mark.parametrize("waits_as", ["delayed", "digest item"])
def test_a_mark_lasts_as_long_as_anything_older_waits(app, push, waits_as):
    if waits_as == "delayed":
        send("late", delay=1000 * DAY)
    else:
        Customer().notify(Digested(), tags=["t"], delay=5 * DAY, queue="slow")
    app.cancel(tag="t") if waits_as == "delayed" else None
    app.drain(advance=5 * DAY - 3600 * (waits_as == "delayed"))
    app.queues.pause("slow")
    app.cancel(tag="t") if waits_as != "delayed" else None
    for _ in range(3):
        app.drain(advance=300 * DAY)
    assert marks(app) == 1
    app.queues.resume("slow")
    for _ in range(2):
        app.drain(advance=300 * DAY)
    assert (push.sent, marks(app)) == ([], 0)


def test_a_mark_lasts_while_a_broker_holds_an_older_job(make_app, redis, push):
    app = make_app(queue_url=redis.url())
    app.queues.pause("default")
    send("in the broker")
    app.cancel(tag="t")
    for _ in range(3):
        app.drain(advance=30 * DAY)
    app.queues.resume("default")
    app.drain(advance=30 * DAY)
    assert (push.sent, app.deliveries(state="sent"), marks(app)) == ([], [], 0)


def test_only_tags_cost_a_query_and_a_claim_shares_it(app):
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    for tags, queries in (([], 0), (["t", "u"], 1)):
        statements.clear()
        send_to_many(map(Customer, range(4)), Note(), tags=tags)
        app.drain()
        assert sum("max(notify_cancellations" in each for each in statements) == queries


def test_under_the_fake(app, session):
    with Notification.fake() as fake:
        send("cancelled")
        send("another's", 2)
        Customer().notify_now(Note("gone already"), tags=["t"])
        for end, left in ((session.rollback, 3), (session.commit, 2)):
            app.cancel(tag="t", recipient=Customer(), session=session)
            end()
            fake.assert_count(left)
        send("after")
    assert [each.notification.text for each in fake.sent()] == ["another's", "gone already", "after"]
    assert ([skip.reason for skip in fake.skipped], marks(app)) == (["cancelled"], 0)


def test_under_the_job_fake(make_app, session):
    app = make_app(tenancy=Tenancy(current=org.get))
    with Job.fake() as fake:
        Step("unique").dispatch(tags=["t"], unique=True)
        chain([Step("first"), Step("second")]).dispatch(tags=["t"])
        Step("untagged").dispatch()
        Step("another's").dispatch(tags=["t"], tenant="acme")
        app.cancel(tag="t", recipient=Customer())
        app.cancel(tag="t", session=session)
        session.rollback()
        assert (len(fake.dispatched()), Step("unique").dispatch(tags=["t"], unique=True).queued) == (5, 0)
        app.cancel(tag="t", session=session)
        Step("unique").dispatch(tags=["t"], unique=True, session=session)
        session.commit()
    assert [job.name for job in fake.dispatched()] == ["untagged", "another's", "unique"]


def test_mistakes_are_refused(app):
    for given in ({}, {"recipient": Customer()}, {"id": send("x"), "tag": "t"}, {"tag": ["t"]}, {"tag": ""}):
        with pytest.raises(UsageError, match="cancel"):
            app.cancel(**given)
