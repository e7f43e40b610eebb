"""Exporting and erasing a recipient or a tenant, and filtering by tenant."""

import asyncio
import json
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
from sqlalchemy import select

from notify import (
    Channel,
    Fail,
    Job,
    Notification,
    Receipt,
    Recipient,
    Tenancy,
    Topic,
    UsageError,
    Via,
    batch,
    chain,
    send_to_many,
)
from notify._util.clock import moment
from notify.notifications import feeds, forget_tenant
from notify.store import tables
from tests.support.shop import Customer, Note, User

org = ContextVar("org", default=None)
ran = []

# These tables hold nothing of a recipient or a tenant, or only what must outlast it.
IMPERSONAL = {"tickets", "workers", "controls", "ticks", "totals", "forgotten", "suppressions"}
IMPERSONAL |= {"providers", "provider_totals", "results"}
OF_TENANTS_ONLY = {"blobs", "groups", "steps", "cancellations"}


@contextmanager
def inside(tenant):
    token = org.set(tenant)
    try:
        yield
    finally:
        org.reset(token)


@dataclass
class Work(Job):
    text: str
    fails: bool = False

    def handle(self):
        if self.fails:
            raise Fail("no")
        ran.append(self.text)


class Summed(Note):
    @classmethod
    def summarize(cls, items):
        return items[0]

    to_broadcast = to_pager = Note.to_database


class Pager(Channel):
    outbound = needs_route = False

    def send(self, route, message, delivery):
        return Receipt(parts=[delivery.id])


def note(text, *channels):
    made = Summed(text)
    vars(made)["channels"] = channels or ["push"]
    return made


@pytest.fixture(params=[False, True], ids=["own users", "shared users"])
def shared(request):
    return request.param


@pytest.fixture
def tenants(make_app, push, shared):
    ran.clear()
    tenancy = Tenancy(current=org.get, enter=inside, shared_users=shared)
    return make_app(tenancy=tenancy, channels={"push": push, "pager": Pager()})


def rows_of(app):
    with app.store.read() as connection:
        return {
            name.removeprefix("notify_"): set(map(tuple, connection.execute(select(table))))
            for name, table in tables.metadata.tables.items()
        }


def fill_for_person(app, push, person, text):
    key = person.notifiable_key()
    app.store.transact(lambda connection: feeds.open_feed(connection, key))
    person.notification_preferences.disable("offers")
    Topic("news").subscribe(person)
    person.devices.add("fcm", f"{key} {org.get()}".encode().hex())
    person.notify(note(text, "database", "broadcast", "pager"), idempotency_key=text)
    person.notify(note(text, Via("push", cap="5/hour")))
    person.notify(note(text, Via("push", digest=600)))
    several = Via("mail", route=[f"{text}@example.com", f"second-{text}@example.com"])
    person.notify(note(text, several))
    person.notify(note(text, several), delay=600)
    app.drain()
    push.script.append(Fail("no"))
    person.notify(note(text))
    app.drain()
    person.notify(note(text), delay=600)


def fill_for_tenant(app, push, tenant, text):
    with inside(tenant):
        fill_for_person(app, push, Customer("é"), text)
        app.tenant_preferences(tenant).disable("offers", locked=True)
        Work(text, fails=True).dispatch(idempotency_key="once")
        app.drain()
        Work(text).dispatch(delay=600, unique=True)
        chain([Work(text), Work(text)]).dispatch(delay=600)
        batch([Work(text)], finally_=Work(text)).dispatch(delay=600)
        send_to_many([Customer(2), Customer(3)], note(text * 500), delay=600)
        app.cancel(tag="old")
        if tenant == "acme":
            Topic("news").notify(note(text), idempotency_key=1)


def added(after, before):
    return {name: rows for name in after.keys() - IMPERSONAL if (rows := after[name] - before[name])}


def marks(rows):
    """An erased part leaves a mark, and so does a table that jobs name."""
    return {row for row in rows if row[0].startswith(("erased_part:", "in_jobs:", "in_topics:"))}


def test_forget_leaves_nothing_in_any_table(tenants, push):
    app = tenants
    with inside("acme"):
        fill_for_person(app, push, Customer(2), "kept")
        before = rows_of(app)
        fill_for_person(app, push, Customer(1), "secret")
        assert set(added(rows_of(app), before)) == set(before) - IMPERSONAL - OF_TENANTS_ONLY, (
            "Give a new table a row in fill_for_person, or list it as one that needs none."
        )
        app.forget(Customer(1))
    assert "secret" not in str(rows_of(app))
    app.drain()
    after = rows_of(app)
    left = added(after, before)
    assert left.pop("keys") == marks(after["keys"] - before["keys"])
    assert (list(left), "Customer:1" in str(left)) == (["deliveries"], False)
    assert added(before, after) == {}


@pytest.mark.databases
def test_forget_tenant_leaves_nothing_in_any_table(tenants, push, shared, monkeypatch):
    app, others = tenants, ["acme/", "Acme", "acme "]
    monkeypatch.setattr(forget_tenant, "PRUNE_STEP", 3)
    for number, other in enumerate(others):
        fill_for_tenant(app, push, other, f'kept{number} "tenant":"acme"')
    before = rows_of(app)
    fill_for_tenant(app, push, "acme", "secret")
    persons = {"preferences", "feeds", "keys", "devices"} if shared else set()
    assert set(added(rows_of(app), before)) == set(before) - IMPERSONAL, (
        "Give a new table a row in fill_for_tenant, or list it as one that needs none."
    )
    app.forget_tenant("acme")
    assert [name for name, rows in rows_of(app).items() if "secret" in str(rows)] == ["steps"]
    app.drain()
    after = rows_of(app)
    left = added(after, before)
    assert "secret" not in str(after)
    assert shared or left.pop("keys") == marks(after["keys"] - before["keys"])
    assert set(left) - persons == {"groups"}  # their counts, until they are pruned
    assert set(added(before, after)) - persons == set()
    with inside("acme"):
        assert Customer("é").notification_preferences.allows("offers", "mail") != shared
        assert not app.tenant_preferences("acme").choices().locked.rules
        Customer("é").notify(note("anew", Via("push", digest=600)))
        Work("anew").dispatch(idempotency_key="once")
    push.sent.clear()
    app.drain()
    app.drain(advance=601)
    assert "secret" not in str([ran, push.messages])
    assert ("anew" in ran, "anew" in push.messages, len(ran), len(push.sent)) == (True, True, 16, 13)


def test_what_runs_while_its_tenant_is_forgotten_leaves_no_row(tenants, push):
    def forget_and_fail(_):
        tenants.forget_tenant(7)
        raise Fail("no")

    push.script.append(forget_and_fail)
    Customer().notify(Note(), tenant="7")
    tenants.drain()
    assert (push.calls, tenants.deliveries(), tenants.failed.list()) == (1, [], [])


@pytest.mark.parametrize("whom", ["recipient", "tenant"])
def test_the_fake_forgets_as_the_store_does(tenants, push, whom):
    app, people = tenants, [(tenant, Customer(id)) for tenant in ("acme", "globex") for id in (1, 2)]

    def story():
        for tenant, person in people:
            with inside(tenant):
                app.tenant_preferences(tenant).disable("offers")
                person.notification_preferences.disable("news")
                person.devices.add("fcm", f"{tenant} {person.id}".encode().hex() * 4)
                Topic("news").subscribe(person)
                person.notify(note(f"{tenant} {person.id}"))
        with inside("acme"):
            app.forget(Customer(1)) if whom == "recipient" else app.forget_tenant("acme")
        for tenant, person in people:
            with inside(tenant):
                choices = [person.notification_preferences.allows(each, "mail") for each in ("news", "offers")]
                yield choices, len(person.devices.all()), Topic("news").has(person)

    stored = list(story())
    app.drain()
    with Notification.fake() as fake:
        assert list(story()) == stored
    assert [each.notification.text for each in fake.sent()] == sorted(push.messages)
    assert {skip.reason for skip in fake.skipped} == {"forgotten"}


def test_an_export_under_the_fake_has_what_the_test_has_set(app):
    def story():
        customer = Customer()
        customer.notification_preferences.disable(channel="mail")
        customer.devices.add("apns", "a" * 64)
        for name in ("left", "kept", "kept"):
            Topic(name).subscribe([customer, Customer(2)])
        Topic("left").unsubscribe(customer)
        data = app.export(customer)
        return data["preferences"], [each["id"] for each in data["devices"]], [each["name"] for each in data["topics"]]

    with Notification.fake():
        faked = story()
    assert faked == story()
    assert faked[2] == ["kept"]
    with Notification.fake():
        data = app.export(Customer())
    assert (data["preferences"]["rules"], data["devices"], data["topics"]) == ([], [], [])


@pytest.mark.parametrize(("how", "queued_again"), [("forget", [1, 0, 0, 0]), ("forget_tenant", [1, 1, 1, 1])])
def test_forgetting_frees_the_same_keys_under_the_fakes(make_app, how, queued_again):
    app = make_app(tenancy=Tenancy(current=org.get, enter=inside))

    def send(tenant):
        with inside(tenant):
            calls = [each.notify(Note(), idempotency_key="a") for each in (Customer(1), Customer(2), Topic("news"))]
            return [call.queued for call in (*calls, Work(tenant).dispatch(idempotency_key="a"))]

    def story():
        assert send("acme") == send("globex") == [1] * 4
        with inside("acme"):
            app.forget(Customer(1)) if how == "forget" else app.forget_tenant("acme")
        return send("acme"), send("globex")

    with Notification.fake(), Job.fake() as jobs:
        assert story() == (queued_again, [0] * 4)
    jobs.assert_dispatched(Work, times=2)
    assert story() == (queued_again, [0] * 4)


@pytest.mark.parametrize("how", ["forget", "cancel"])
def test_a_once_delivery_does_not_end_with_its_first_recipient_under_the_fake_either(app, push, how):
    def story():
        send_to_many([Customer()], note("hi", "database", Via("push", route="team", once=True)), tags=["t"])
        app.forget(Customer()) if how == "forget" else app.cancel(tag="t", recipient=Customer())

    story()
    app.drain()
    with Notification.fake() as fake:
        story()
    assert (push.messages, [each.channels for each in fake.sent()]) == (["hi"], [["push"]])


def test_what_waits_in_a_broker_ends_with_its_tenant_even_if_overdue(make_app, redis, push):
    app = make_app(queue_url=redis.url(), tenancy=Tenancy(current=org.get, enter=inside))
    ran.clear()
    with inside("acme"):
        Topic("news").subscribe(Customer())
        before = rows_of(app)
        for options in ({}, {"retry_until": 60}, {"expires": 60}, {"snapshot": True}):
            Customer().notify(note("secret", Via("push", fallback="database")), **options)
            Topic("news").notify(note("secret"), **options)
        Customer().notify(note("secret", Via("push", digest=60)))
        Work("secret").dispatch()
        Work("secret").dispatch(retry_until=60)
    assert added(rows_of(app), before) == {}  # so only the tombstone can stop them
    app.forget_tenant("acme")
    assert app.drain(advance=120) == 11
    assert (push.calls, ran, app.deliveries(), app.failed.list(), rows_of(app)["jobs"]) == (0, [], [], [], set())
    assert "secret" not in str(rows_of(app))


@pytest.mark.parametrize("when", ["it runs", "it is overdue", "it is overdue in a broker"])
def test_a_delivery_that_fails_after_its_recipient_is_forgotten_leaves_nothing(make_app, request, push, when):
    app = make_app(**{"queue_url": request.getfixturevalue("redis").url()} if "broker" in when else {})

    def forget_and_fail(_):
        app.forget(Customer())
        raise Fail("secret@example.com is unknown")

    Customer().notify(note("secret", Via("push", fallback=Via("database", delay=600))), retry_until=60)
    if when == "it runs":
        push.script.append(forget_and_fail)
    else:
        app.forget(Customer())
    app.drain(advance=0 if when == "it runs" else 120)
    assert [(row.recipient, row.state, row.reason) for row in app.deliveries()] == [(None, "skipped", "forgotten")]
    assert (app.failed.list(), "secret" in str(rows_of(app))) == ([], False)


def test_forget_tenant_needs_a_tenant(app):
    with pytest.raises(UsageError, match="tenancy"):
        app.forget_tenant("acme")


@pytest.mark.databases
def test_the_log_the_failed_list_and_the_inbox_filter_by_tenant(tenants, shared):
    app = tenants
    for tenant in (7, "acme"):
        with inside(tenant):
            Customer().notify(Note("queued", "database", "mail"))
            Customer().notify_now(Note("now", "database"))
            Work("", fails=True).dispatch()
    app.drain()
    assert [row.tenant for row in app.deliveries(tenant="7")] == ["7"] * 3
    assert len(app.deliveries(tenant=7, recipient="Customer:1")) == 3
    assert asyncio.run(app.adeliveries(tenant="Acme")) == []
    assert [job.tenant for job in app.failed.list(tenant=7)] == ["7"]
    assert (app.failed.flush(tenant="acme"), app.failed.count()) == (1, 1)
    with inside("acme"):
        assert len(app.deliveries(recipient="grace@example.com")) == 1 + shared
        assert len(app.deliveries(tenant=7, recipient="Customer:1")) == 3
        inbox = Customer().inbox
    assert [item.tenant for item in inbox.all(tenant="acme")] == ["acme"] * 2
    assert (inbox.mark_all_read(tenant="acme"), inbox.unread_count(tenant="acme")) == (2, 0)
    assert inbox.unread_count() == len(asyncio.run(inbox.aunread(tenant=7))) == 2 * shared


@pytest.mark.databases
def test_forget_covers_what_went_to_the_address_and_to_nobody_else(tenants, shared):
    app, address = tenants, "grace@example.com"
    spellings = [
        Recipient(mail=address),
        Recipient(mail="Grace@Example.com", name="G"),
        Recipient(mail=address, push="x"),
    ]
    others = [Customer(2), Recipient(mail=[address, "alan@example.com"]), Recipient(mail="alan@example.com")]
    with inside("globex"):
        Recipient(mail=address).notify(Note("elsewhere", "mail"))
    with inside("acme"):
        for recipient in (*spellings, *others):
            recipient.notify(Note("sent", "mail"))
            recipient.notify(Note("waits", "mail"), delay=3600)
            recipient.notify(Note("fails", "mail"), delay=300, retry_until=app_time(app, 400))
        spellings[1].notify(note("in a digest", Via("mail", digest=3600)))
        app.drain()
        app.drain(advance=500)
        spellings[0].notification_preferences.disable("offers")
        app.suppressions.add(address, scope="categories")
        assert app.failed.count() == 6
        asyncio.run(app.aforget(Customer(1)))
        assert app.failed.count() == 3
        spellings[1].notify(note("afterwards", Via("mail", digest=3600)))
        app.drain()
        app.drain(advance=3601)
        assert not Customer(1).notification_preferences.allows("offers", "mail")
        kept = dict.fromkeys((app._key_of(each, "") for each in others), 2) | {app._key_of(spellings[1], ""): 1}
    sent = [row.recipient for row in app.deliveries(tenant="acme", state="sent")]
    assert {key: sent.count(key) for key in sent} == kept
    assert (len(app.deliveries(tenant="globex")), len(app.suppressions.list())) == (0 if shared else 1, 1)


def app_time(app, later):
    return moment(app.clock.now() + later)


def test_forget_finds_the_addresses_of_a_key(app, save):
    user = save(User())
    Recipient(mail=user.email).notify_now(Note("invitation", "mail"))
    app.forget(f"users:{user.id}")
    assert app.deliveries() == []


def test_export_is_plain_json_of_one_person(tenants):
    app, grace = tenants, Customer(1)
    with inside("acme"):
        invited = Recipient(mail=grace.email)
        invited.notify(Note("invitation", "mail"))
        invited.notification_preferences.disable("offers")
        send_to_many([grace, Customer(2)], Note("hello", "database", "mail"))
        grace.notification_preferences.disable("news", "sms")
        grace.notification_preferences.quiet_hours("22:00", "07:00", "Europe/Paris")
        Topic("issue:7").subscribe(grace)
        grace.notification_preferences.frequency("daily", "news")
        app.drain()
        data = asyncio.run(app.aexport(grace))
    assert json.loads(json.dumps(data)) == data
    assert [(item["data"], item["tenant"]) for item in data["inbox"]] == [({"text": "hello"}, "acme")]
    assert sorted(row["channel"] for row in data["deliveries"]) == ["database", "mail", "mail"]
    assert [(topic["name"], topic["tenant"]) for topic in data["topics"]] == [("issue:7", "acme")]
    [by_address] = data["preferences"].pop("by_address")
    assert (by_address["address"], by_address["rules"][0]["category"]) == (grace.email, "offers")
    assert data["preferences"] == {
        "rules": [{"category": "news", "channel": "sms", "allowed": False}],
        "quiet_hours": {"start": "22:00:00", "end": "07:00:00", "timezone": "Europe/Paris"},
        "frequencies": [{"category": "news", "channel": None, "frequency": "daily"}],
    }
