"""Categories, tenants' defaults and locks, and opt-outs that follow an address."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product
from uuid import UUID

import pytest

from notify import (
    Category,
    ConfigurationError,
    Notification,
    Recipient,
    Tenancy,
    UsageError,
    Via,
    send_to_many,
)
from notify.notifications import preferences
from notify.notifications.preferences import PreferenceRules, Rule
from tests.notifications.delivery.test_preferences import LINKS, set_clock
from tests.support.forum import CATEGORIES, Commented, News, states
from tests.support.shop import Customer, Note, User

org = ContextVar("org", default="acme")


@pytest.fixture
def app(make_app):
    return make_app(categories=CATEGORIES, tenancy=Tenancy(current=org.get, shared_users=True), **LINKS)


def end_of(app, recipient, category="news", via="mail", **options):
    id = recipient.notify(Note("a", via), category=category, **options).id
    app.drain()
    [(state, reason)] = states(app, notification_id=id).values()
    return state if state == "sent" else reason


@pytest.mark.parametrize("how", ["notify", "notify_now", "fake"])
def test_only_a_lock_and_the_categorys_channels_hold_for_a_once_delivery(app, push, how):
    fake = Notification.fake() if how == "fake" else None
    for recipient in (Customer(), Recipient(mail="team@example.com")):
        recipient.notification_preferences.disable()
    app.tenant_preferences("acme").disable()
    app.tenant_preferences("acme").disable("news", "push", locked=True)
    for category, channel, own in (
        ("news", "push", {}),
        ("offers", "push", {}),
        ("offers", "mail", {}),
        ("news", "push", {"category": None}),
    ):
        via = Via(channel, route="team@example.com", once=True, **own)
        getattr(Customer(), "notify" if fake else how)(Note("a", via), category=category)
        app.drain()
    if fake:
        assert ([skip.reason for skip in fake.skipped], len(fake.sent())) == (["tenant_lock", "not_in_category"], 2)
    else:
        assert [row.reason for row in app.deliveries()] == [None, None, "not_in_category", "tenant_lock"]
        assert push.messages == ["a"]
    [mail] = [fake.sent()[0].mail] if fake else app.sandbox.messages()
    assert "unsubscribe" not in mail.text.lower()


@pytest.mark.parametrize(
    ("category", "own", "tenant", "allowed", "reason"),
    [
        ("news", "", "", True, None),
        ("offers", "", "", False, "category_default"),
        ("offers", "+offers/", "", True, None),
        ("offers", "+offers/mail", "", True, None),
        ("offers", "+/mail", "", False, "category_default"),
        ("offers", "-/ +/mail", "", False, "category_default"),
        ("offers", "+offers/ +/", "", False, "category_default"),
        ("offers", "+/mail +offers/", "", True, None),
        ("offers", "+offers/ -/mail", "", False, "opted_out"),
        ("offers", "+offers/ -/mail +/mail", "", True, None),
        ("offers", "+offers/ -/ +/mail", "", False, "category_default"),
        ("offers", "", "+offers/", True, "tenant_default"),
        ("offers", "", "+/mail", False, "category_default"),
        ("offers", "", "+/mail!", False, "category_default"),
        ("offers", "-offers/", "+offers/", False, "opted_out"),
        ("offers", "-offers/", "+offers/!", True, "tenant_lock"),
        ("news", "", "-news/", False, "tenant_default"),
        ("news", "", "-news/sms", True, None),
        ("news", "+news/", "-news/", True, None),
        ("news", "+news/ +/", "-news/", False, "tenant_default"),
        ("news", "+/mail", "-news/", False, "tenant_default"),
        ("news", "+/mail", "-/", False, "tenant_default"),
        ("news", "+/mail", "-/mail", True, None),
        ("news", "+/mail", "-news/ -/mail", False, "tenant_default"),
        ("news", "+news/mail", "-news/mail!", False, "tenant_lock"),
        ("news", "+news/mail", "-/!", False, "tenant_lock"),
        ("news", "-/", "+/mail!", True, "tenant_lock"),
        ("news", "+news/", "-news/! -news/", True, None),
        ("news", "+news/", "-news/mail! -news/", False, "tenant_lock"),
        ("news", "", "-news/ -/mail! +/", True, None),
        ("security", "-/ -security/", "-/!", True, "required"),
    ],
)
def test_the_first_layer_that_applies_decides_on_every_path(app, category, own, tenant, allowed, reason):
    """A step is -disable or +enable of category/channel, and a ! locks it."""
    customer = Customer()

    def choose():
        for chosen, steps in ((customer.notification_preferences, own), (app.tenant_preferences("acme"), tenant)):
            for step in steps.split():
                scope = (name or None for name in step[1:].rstrip("!").split("/"))
                (chosen.enable if step[0] == "+" else chosen.disable)(
                    *scope, **({"locked": True} if "!" in step else {})
                )
        assert customer.notification_preferences.decision(category, "mail") == (allowed, reason)
        assert customer.notification_preferences.allows(category, "mail") is allowed

    choose()
    for send in (customer.notify, customer.notify_now):
        send(Note("a", "mail"), category=category)
    app.drain()
    assert [(row.state, row.reason) for row in app.deliveries()] == [("sent" if allowed else "skipped", reason)] * 2
    with Notification.fake() as fake:
        choose()
        customer.notify(Note("a", "mail"), category=category)
        assert [skip.reason for skip in fake.skipped] == ([] if allowed else [reason])


@pytest.mark.databases
def test_a_tenants_rules_hold_for_a_shared_user_only_in_that_tenant_and_count_at_delivery(app, user):
    ids = [user.notify(News("a", "mail"), tenant=tenant, delay=60).id for tenant in ("acme", 7, None)]
    app.tenant_preferences("7").disable("news", locked=True)
    app.drain(advance=60)
    assert [states(app, notification_id=id)["mail"][1] for id in ids] == [None, "tenant_lock", None]


@pytest.mark.parametrize("tenant", ["a/b", 7, UUID(int=7)])
def test_a_whole_key_finds_the_rules_of_its_own_tenant(make_app, tenant):
    app = make_app(tenancy=Tenancy(current=org.get))
    app.tenant_preferences(tenant).disable("news")
    assert (end_of(app, Customer(), tenant=tenant), end_of(app, Customer())) == ("tenant_default", "sent")
    key = app.deliveries(state="skipped")[0].recipient
    assert not app.notifier.preferences_of(key).allows("news", "mail")


@pytest.mark.databases
def test_a_tenant_with_the_longest_id_has_preferences(app):
    app.tenant_preferences("ж" * 100).disable("news")
    assert end_of(app, Customer(), tenant="ж" * 100) == "tenant_default"


def test_unlocking_brings_back_the_recipients_choice(app):
    tenant, customer = app.tenant_preferences("acme"), Customer()
    customer.notification_preferences.disable("news")

    async def choose():
        await tenant.aenable("news", "mail", locked=True)
        await tenant.adisable("offers", locked=True)
        assert (await customer.notification_preferences.adecision("news", "mail")).is_locked
        await tenant.aunlock("news")
        return await tenant.achoices()

    assert asyncio.run(choose()).locked.rules == [("offers", None, False)]
    assert end_of(app, customer) == "opted_out"


def test_a_category_goes_only_by_the_channels_that_it_uses(app, user):
    user.notification_preferences.enable("offers")
    user.notify(Note("a", Via("sms", fallback="mail")), category="offers")
    app.drain()
    assert states(app) == {"sms": ("skipped", "not_in_category"), "mail": ("sent", None)}


def test_a_claim_reads_each_row_once_and_a_transactional_one_reads_none(app, monkeypatch):
    asked, read_many = [], preferences.read_many
    monkeypatch.setattr(preferences, "read_many", lambda c, keys: asked.append(keys) or read_many(c, keys))
    customers = [Customer(id, email=f"{id}@example.com") for id in range(1, 6)]
    send_to_many(customers, Note("a", "mail"))
    app.drain()
    assert not any(asked)
    send_to_many(customers, News("a", "mail"))
    app.drain()
    assert [len(keys) for keys in asked if keys] == [5 + 1, 5]


def test_a_lock_that_is_set_while_a_digest_waits_stops_its_items(app, user):
    for text in "ab":
        user.notify(Commented(text), category="news")
    app.drain()
    app.tenant_preferences("acme").disable("news", locked=True)
    user.notify(Commented("c"), category="news")
    app.drain(advance=1000)
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "tenant_lock")] * 3


def test_quiet_hours_hold_what_is_locked_but_nothing_required(app, user):
    set_clock(app, "2099-06-01 23:30")
    user.notification_preferences.quiet_hours("22:00", "07:00", timezone="Europe/Berlin")
    app.tenant_preferences("acme").enable("news", locked=True)
    assert [end_of(app, user, category) for category in ("news", "security")] == ["quiet_hours", "sent"]


@pytest.mark.parametrize("how", ["notify", "notify_now", "snapshot", "fake"])
def test_what_cannot_be_turned_off_has_no_unsubscribe_link(app, how):
    fake = Notification.fake() if how == "fake" else None
    app.tenant_preferences("acme").enable("news", locked=True)
    send = Customer().notify_now if how == "notify_now" else Customer().notify
    for category, tenant in (("security", "acme"), ("news", "acme"), ("news", "globex")):
        send(Note(f"{category}-{tenant}", Via("mail", snapshot=how == "snapshot")), category=category, tenant=tenant)
    app.drain()
    mails = [repr((sent.mail.headers, sent.mail.text)) for sent in fake.sent()] if fake else []
    mails += [kept.files["eml"].read_text() for kept in app.sandbox.messages()]
    assert sorted(("news-globex" in mail, "nsubscribe" in mail) for mail in mails) == [
        (False, False),
        (False, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda _: Customer().notify(Note(), category="offer"), "unknown category 'offer'.*'offers'"),
        (lambda _: Customer().notify_now(Note("a", Via("mail", category="offer"))), "unknown category"),
        (lambda _: Customer().notify(Note("a", Via("mail", fallback=Via("push", category="x")))), "unknown category"),
        (lambda _: send_to_many([], Note(), category="x"), "unknown category"),
        (lambda _: Customer().notification_preferences.enable("offer"), "unknown category"),
        (lambda app: app.tenant_preferences("acme").disable("offer"), "unknown category"),
        (lambda app: app.tenant_preferences("acme").disable(channel="email"), "no channel"),
        (lambda app: app.tenant_preferences("acme").disable("security"), "is required"),
        (lambda app: app.tenant_preferences("acme").enable(locked=True), "needs a category or a channel"),
        (lambda app: app.tenant_preferences(None), "not None"),
    ],
)
def test_mistakes_raise_at_the_call(app, mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake(app)
    assert app.drain() == 0


@pytest.mark.parametrize(
    ("categories", "words"),
    [
        (["news"], "give each category a name"),
        ({"": "News"}, "such as 'news'"),
        ({"news": {"defualt": False}}, "'default'"),
        ({"news": {"default": "no"}}, "True or False"),
        ({"news": {"default": False, "required": True}}, "always on"),
        ({"news": {"channels": "mail"}}, "a list"),
        ({"news": {"channels": ["email"]}}, "unknown channel 'email'"),
    ],
)
def test_wrong_categories_are_refused(make_app, categories, words):
    with pytest.raises(ConfigurationError, match=words):
        make_app(categories=categories)


def test_categories_come_from_the_environment(make_app, monkeypatch):
    monkeypatch.setenv("NOTIFY_CATEGORIES", '{"news": "News", "offers": {"default": false, "channels": ["mail"]}}')
    app = make_app()
    assert app.categories == {"news": Category("News"), "offers": Category(default=False, channels=["mail"])}
    with pytest.raises(UsageError, match="needs configure"):
        app.tenant_preferences("acme")


def test_a_job_whose_category_is_no_longer_listed_still_goes(make_app):
    make_app()
    Customer().notify(Note(), category="old")
    app = make_app(categories=CATEGORIES, database=make_app().settings.database)
    app.drain()
    assert states(app) == {"push": ("sent", None)}


def test_the_cost_of_rules_grows_with_their_number_and_no_faster():
    class Counted(str):
        __slots__ = ()

        def __hash__(self):
            steps.append(1)
            return super().__hash__()

        def __eq__(self, other):
            steps.append(1)
            return super().__eq__(other)

    steps, choices = [], PreferenceRules()
    scopes = list(product([Counted(number) for number in range(300)], ("mail", None)))
    for allowed in (False, True):
        choices.add(Rule(*scope, allowed) for scope in scopes)
        assert {choices.allows(*scope) for scope in scopes} == {allowed}
    assert len(steps) < 100 * len(scopes)


@dataclass
class Routed(Customer):
    def route_for_mail(self, notification):
        return {"a": "Ada <ADA@example.com>"}[notification.text]


def unsubscribe_by_address():
    Recipient(mail="ada@example.com").notification_preferences.disable("news", "mail")


@pytest.mark.databases
def test_an_opt_out_by_address_holds_until_each_user_lifts_it_for_themselves(app, save):
    address = Recipient(mail="ada@example.com")
    unsubscribe_by_address()
    ada, namesake = save(User(email="Ada@Example.com")), save(User())
    assert not ada.notification_preferences.allows("news", "mail")
    ada.notification_preferences.enable(channel="mail")
    assert [end_of(app, ada), end_of(app, ada, via="sms"), end_of(app, ada, None)] == ["opted_out", "sent", "sent"]
    ada.notification_preferences.enable("news")
    assert [end_of(app, each) for each in (ada, namesake, address)] == ["sent", "opted_out", "opted_out"]
    address.notification_preferences.disable("offers")
    assert ada.notification_preferences.allows("news", "mail")
    unsubscribe_by_address()
    assert end_of(app, ada) == "opted_out"
    app.forget(ada)
    assert not address.notification_preferences.allows("news", "mail")


def test_what_was_enabled_under_another_address_lifts_nothing(app):
    unsubscribe_by_address()
    Recipient(mail="grace@example.com").notification_preferences.disable("news")
    Customer().notification_preferences.enable("news")
    assert (end_of(app, Customer()), end_of(app, Customer(email="ada@example.com"))) == ("sent", "opted_out")


def test_an_opt_in_by_address_does_not_pass_to_a_user(app, user):
    Recipient(mail=user.email).notification_preferences.enable("offers")
    assert end_of(app, user, "offers") == "category_default"


def test_an_opt_out_by_address_holds_for_any_route_to_it_but_not_for_a_list_or_against_a_lock(app, user):
    unsubscribe_by_address()
    vias = [Via("mail", route="ada@example.com"), Via("mail", route=["ada@example.com", "b@example.com"])]
    assert [end_of(app, Customer(), via=via) for via in vias] == ["opted_out", "sent"]
    assert [end_of(app, user, snapshot=True), end_of(app, Routed())] == ["opted_out"] * 2
    Routed().notification_preferences.enable("news")
    assert end_of(app, Routed()) == "sent"
    app.tenant_preferences("acme").enable("news", locked=True)
    assert end_of(app, user) == "sent"


def test_an_opt_out_by_address_holds_in_its_own_tenant_and_for_a_digest(make_app):
    app, ada = make_app(tenancy=Tenancy(current=org.get)), Customer(email="ada@example.com")
    ada.notify(Commented("a"), category="news")
    app.drain()
    unsubscribe_by_address()
    app.drain(advance=1000)
    assert states(app) == {"mail": ("skipped", "opted_out")}
    assert end_of(app, ada, tenant="globex") == "sent"


def test_a_worker_that_does_not_list_a_category_yet_follows_the_senders(make_app):
    listed = {"offers": Category(default=False), "alerts": Category(required=True), "texts": Category(channels=["sms"])}
    make_app(categories=listed)
    Customer(2).notification_preferences.enable("offers")
    Customer(3).notification_preferences.disable()
    for id, category in enumerate(("offers", "offers", "alerts", "texts"), 1):
        Customer(id).notify(News("a", "mail"), category=category)
    worker = make_app(categories={"news": Category()})
    worker.drain()
    assert {row.recipient: (row.state, row.reason) for row in worker.deliveries()} == {
        "Customer:1": ("skipped", "category_default"),
        "Customer:2": ("sent", None),
        "Customer:3": ("sent", "required"),
        "Customer:4": ("skipped", "not_in_category"),
    }
