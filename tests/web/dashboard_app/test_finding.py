"""Did this customer get it? The browser's tests ask as support would, and the others hold the SQL on each database."""

import re
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock
from uuid import UUID

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from playwright.sync_api import expect
from sqlalchemy import func, insert, select, update

from notify import Category, Channel, Fail, MailMessage, Receipt, Recipient, Report, Tenancy, Topic, Via, send_to_many
from notify._util.clock import new_id
from notify.monitoring import listings, search
from notify.notifications import log, suppressions
from notify.store import schema, tables
from tests.support.forum import CATEGORIES, Commented, News
from tests.support.shop import Customer, Note, User
from tests.support.smtp_server import SmtpServer
from tests.web.dashboard_app.test_pages import listed

NO_MATCH = "No delivery matches"
MEMBER = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")


class Copied(Note):
    def via(self, user):
        return ["mail"]

    def to_mail(self, user):
        to = ["grace@example.com", "Second@example.com"]
        return MailMessage().line(self.text).to(to).cc("cc@example.com").bcc("bcc@example.com")


@dataclass
class Member(Customer):
    def route_for_sms(self, notification):
        return "+14155550101"


class Pager(Channel):
    outbound = needs_route = False

    def send(self, route, message, delivery):
        return Receipt("page-7", parts=("page-7",), provider="beeper")


class Paged(Note):
    to_pager = Note.to_push


def find(page, url, text):
    if not page.url.startswith(url):
        page.goto(f"{url}/deliveries")
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.locator("#results")


def waiting(operator, text, **query):
    return re.findall(r'id="job-([\w.-]+)"', operator.get("/deliveries", params={"q": text, **query}).text)


def indexed(app):
    return app.store.query(lambda connection: connection.execute(select(tables.addresses)).all())


def test_a_copy_a_number_and_a_link_find_what_went(app, page, dashboard_url):
    mail = Customer().notify(Copied())
    sms = Member(2, email=None).notify(Note("Your code", "sms"))
    Customer().notify(Note("Not for the copies", "push"))
    app.drain()
    for text in ("second@example.com", "CC@example.com", "mailto:bcc%40example.com?subject=Hi"):
        rows = find(page, dashboard_url, text).locator("tbody tr")
        assert rows.evaluate_all("rows => rows.map(row => row.id)") == [f"delivery-{mail.id}.mail"], text
    expect(rows).to_contain_text("Copy to bcc@example.com, cc@example.com")
    page.get_by_role("link", name="All about").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("bcc@example.com")
    expect(page.get_by_label("Deliveries", exact=True).locator("tbody tr")).to_have_count(1)
    for text in ("(415) 555-0101", "14155550101"):
        expect(find(page, dashboard_url, text).locator(f'[id="delivery-{sms.id}.sms"]')).to_contain_text("sent")


def test_text_is_found_as_people_paste_it(app, operator):
    mail = Customer(email="o'neil@bücher.example").notify(Note("a", "mail"))
    sms = Member(2).notify(Note("a", "sms"))
    app.drain()
    forms = ["Ada <{}>", "{}.", "({}),", "To: {}", "Ada <mailto:{}>", "[{0}](mailto:{0})", "<mailto:{0}|{0}>", "{};"]
    mails = [form.format("O'Neil@BÜCHER.example") for form in forms]
    mails += ["o\u2019neil@xn--bcher-kva.example", "o'neil\uff20bücher.example", "\u200bCustomer:1", "Customer:1."]
    numbers = ["tel:%2B14155550101", "tel:+1-415-555-0101;ext=2", "sms:+14155550101?body=1", "Phone: 415 555 0101"]
    numbers += ["011 1 415 555 0101", "\u202a+1\xa0415\xa0555\u20110101\u202c"]
    expected = {text: [f"{mail.id}.mail"] for text in mails} | {text: [f"{sms.id}.sms"] for text in numbers}
    expected |= {"orders:4155550101": [], "invited:o'neil@bücher.example": []}
    assert {text: listed(operator, q=text) for text in expected} == expected


@pytest.mark.databases
def test_a_recipients_page_has_nothing_of_anothers(make_app, operator, redis):
    def shown(key):
        text = operator.get("/recipient", params={"key": key}).text
        return set(re.findall(r'id="(?:delivery|job)-(\w+)', text)), "is suppressed" in text

    app, mail = make_app(tenancy=Tenancy(), queue_url=redis.url()), Note("a", "mail")
    own = {each.notify(mail).id for each in (Customer(), Recipient(mail="grace@example.com"))}
    Customer(2).notify(mail)  # at the same address
    tenants = {each.notify(mail, tenant="acme").id for each in (Customer(), Recipient(mail="grace@example.com"))}
    third = Customer(3, email="third@example.com")
    thirds = {third.notify(mail).id, third.notify(Note("a", Via("mail", route="boss@example.com"))).id}
    boss = Recipient(mail="boss@example.com").notify(mail)
    app.drain()
    tenants.add(Customer().notify(mail, tenant="acme").id)
    entries = {suppressions.Entry("mail:grace@example.com", tenant="acme"): "bounced"}
    app.store.transact(lambda connection: suppressions.add(connection, entries, app.clock.now()))
    assert shown("Customer:1") == (own, False)
    assert shown("tenant:acme/Customer:1") == (tenants, True)
    assert shown("Customer:3") == (thirds, False)
    found = listed(operator, q="boss@example.com")
    assert (len(found), f"{boss.id}.mail" in found) == (2, True)


def test_a_snapshots_copies_wait_for_no_worker_and_filters_narrow_the_queue(app, operator):
    to = Recipient(mail="Grace@example.com")
    sent = [f"{to.notify(Copied(), snapshot=True, tags=['a']).id}.mail"]
    to.notify(Note("Not for the copies", "mail"))
    assert waiting(operator, "bcc@example.com") == sent
    assert len(waiting(operator, "grace@example.com")) == 2
    assert waiting(operator, "grace@example.com", tag="a") == sent
    assert waiting(operator, "grace@example.com", notification="copied") == sent
    assert waiting(operator, "grace@example.com", state="failed") == []


def test_a_copy_that_only_a_failed_attempt_had_did_not_get_the_mail(make_app, operator, monkeypatch):
    with SmtpServer() as smtp:
        app = make_app(mail_url=smtp.url, mail_from="shop@example.com", sandbox=False)
        sent = [f"{Customer().notify(Copied()).id}.mail"]
        with monkeypatch.context() as patch:
            patch.setattr(app.channels["mail"], "send", Mock(side_effect=Fail("No.")))
            app.drain()
        assert listed(operator, q="cc@example.com") == sent
        monkeypatch.setattr(Copied, "to_mail", lambda *_: MailMessage().line("a").cc("new@example.com"))
        app.failed.retry_all()
        app.drain()
    assert [row.state for row in app.deliveries()] == ["sent"]
    assert (listed(operator, q="cc@example.com"), listed(operator, q="new@example.com")) == ([], sent)


def test_mail_in_no_tenant_belongs_to_the_tenant_that_its_key_names(make_app, operator, monkeypatch):
    app = make_app(tenancy=Tenancy())
    own = Customer().notify(Note("a", "mail"), tenant="acme")
    key = f"tenant:acme/{Recipient(mail='grace@example.com').notifiable_key()}"
    monkeypatch.setattr(Recipient, "notifiable_key", lambda _: key)  # as Django's backend does
    sent, _ = (Recipient(mail=each).notify(Note("a", "mail"), tenant=None) for each in ("grace@example.com", "bad"))
    assert f"{sent.id}.mail" in waiting(operator, "grace@example.com", tenant="acme")
    app.drain()
    assert {f"{own.id}.mail", f"{sent.id}.mail"} <= {*listed(operator, q="grace@example.com", tenant="acme")}
    assert f"delivery-{sent.id}" in operator.get("/recipient", params={"key": "tenant:acme/Customer:1"}).text
    assert app.failed.count() == 1
    app.forget_tenant("acme")
    assert (app.deliveries(), app.failed.count()) == ([], 0)


def test_a_send_to_a_topic_is_not_denied_before_it_is_fanned_out(app, operator):
    Topic("releases").subscribe(Customer())
    Topic("releases").notify(Note())
    text = operator.get("/deliveries", params={"q": "Customer:1"}).text
    assert ("once a worker has fanned it out" in text, NO_MATCH in text) == (True, False)


def test_what_waits_is_found_and_a_partial_search_says_so(app, page, dashboard_url):
    sends = {
        str(MEMBER): Member(MEMBER).notify(Note("a", "mail"), delay=600),
        "other@example.com": Recipient(mail="Other@Example.com").notify(Note("a", "mail"), delay=600),
        "two@example.com": Recipient(mail="two@example.com", sms="+14155550102").notify(Note("a", "mail"), delay=600),
    }
    for text, sent in sends.items():
        expect(find(page, dashboard_url, text).locator(f'[id="job-{sent.id}.mail"]')).to_be_visible()
    page.get_by_role("link", name="All about two@example.com").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("two@example.com")
    expect(page.get_by_label("Waiting")).to_contain_text("Note")
    results = find(page, dashboard_url, "grace@example.com")  # the member's, which nothing has been rendered for
    expect(results).to_contain_text("Search by the recipient's key for what waits")
    expect(results).not_to_contain_text(NO_MATCH)
    page.get_by_role("link", name="All about grace@example.com").click()
    expect(page.get_by_label("Details")).to_contain_text("Nothing, unless it is a stored recipient's")


def test_a_recipient_has_one_page(make_app, push, page, dashboard_url, engine, save):
    categories = {**CATEGORIES, "tips": Category(), "events": Category(), "surveys": Category()}
    channels = {"push": push, "pager": Pager()}
    app = make_app(database=engine, tenancy=Tenancy(shared_users=True), categories=categories, channels=channels)
    save(ada := User(id=1))
    ada.notification_preferences.disable("news", "mail")
    ada.notification_preferences.quiet_hours("03:00", "03:01", "Europe/Paris")
    Recipient(mail="ada@example.com").notification_preferences.disable("surveys")
    app.tenant_preferences("acme").disable("tips", locked=True)
    app.tenant_preferences("acme").disable("events")
    Topic("releases").subscribe(ada)
    ada.devices.add("fcm", token := "sesame" * 20)
    ada.notify(Paged("Fire", "pager"), tenant="acme")
    ada.notify(Note("Another tenant's"), tenant="globex")
    app.drain()
    app.report("pager", Report("page-7", "failed", "The pager is off."))
    app.suppressions.add("+14155550100", reason="She asked by phone")
    ada.notify(News("Later", "mail"), tenant="acme", delay=600)

    find(page, dashboard_url, "users:1").get_by_role("link", name="All about users:1").click()
    expect(page.get_by_label("Details")).to_contain_text(
        re.compile("03:00 to 03:01, Europe/Paris.*releases.*fcm", re.S)
    )
    assert token[:12] not in page.content()
    deliveries = page.get_by_label("Deliveries", exact=True).locator("tbody tr")
    expect(deliveries).to_have_count(2)
    page.get_by_role("textbox", name="Tenant").fill("acme")
    page.keyboard.press("Enter")
    expect(deliveries).to_have_count(1)
    expect(deliveries).to_contain_text("Accepted by beeper as page-7")
    expect(deliveries).to_contain_text("The provider reported: failed (The pager is off.)")
    expect(page.get_by_label("Waiting")).to_contain_text("News")
    for category, verdict in {
        "news": "off mail The recipient's own choice",
        "offers": "off mail The category's default",
        "security": "on Every channel The category is required",
        "tips": "off Every channel The tenant's lock",
        "events": "off Every channel The tenant's default",
        "surveys": "off mail An opt-out of the address",
    }.items():
        expect(page.locator(f"#category-{category}-mail")).to_have_text(f"{category} {verdict}")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(page.locator("form.notice")).to_contain_text(re.compile(r"\+14155550100 is suppressed.*She asked by phone"))
    page.get_by_role("button", name="Send to it again").click()
    expect(page.get_by_label("Details")).to_contain_text("None for these addresses")
    assert not app.suppressions.has("+14155550100")


def test_a_retried_delivery_does_not_read_failed(app, push, page, dashboard_url):
    push.script.append(Fail("The device is gone."))
    sent = Customer().notify(Note())
    app.drain()
    page.goto(f"{dashboard_url}/deliveries/{sent.id}.push")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Note by push retrying")
    expect(page.locator(".timeline")).to_contain_text(re.compile("The device is gone.*retried by hand", re.S))


def test_the_tenant_filter_holds_for_the_log_and_the_queue(make_app, page, dashboard_url):
    app = make_app(tenancy=Tenancy())
    for tenant in ("acme", "globex"):
        Customer().notify(Note("now", "mail"), tenant=tenant)
        Recipient(mail="grace@example.com").notify(Note("later", "mail"), tenant=tenant, delay=600)
    app.drain()
    rows = find(page, dashboard_url, "grace@example.com").locator("tbody tr")
    expect(rows).to_have_count(4)
    page.get_by_role("textbox", name="Tenant").fill("acme")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    assert "globex" not in page.locator("#results").inner_html()


def test_lifting_a_tenants_suppression_leaves_anothers(make_app, page, dashboard_url):
    app = make_app(tenancy=Tenancy())
    entries = {suppressions.Entry("mail:ada@example.com", tenant=tenant): "bounced" for tenant in ("acme", "globex")}
    app.store.transact(lambda connection: suppressions.add(connection, entries, app.clock.now()))
    page.goto(f"{dashboard_url}/deliveries?q=ada@example.com&tenant=acme")
    page.get_by_role("button", name="Send to it again").click()
    expect(page.locator("form.notice")).to_have_count(0)
    assert [each.tenant for each in app.suppressions.list()] == ["globex"]


@pytest.mark.databases
def test_every_address_and_key_is_found_across_tenants(make_app, push, operator, monkeypatch):
    app = make_app(tenancy=Tenancy())
    copied = [f"{Customer().notify(Copied(), tenant=tenant).id}.mail" for tenant in ("a", 7)]
    london = Customer(2).notify(Note("a", Via("sms", route="+442079460958")), tenant="a/b")
    push.script += [Fail("No.")] * 2
    Customer(3).notify(Note(), tenant="a")
    digested = [Customer(3).notify(Commented(text, channel="push", window=1), tenant="a").id for text in "ab"]
    app.drain()
    app.drain(advance=2)
    assert [(job.id, count) for job, count in app.failed.groups(5, "a")] == [(job.id, 1) for job in app.failed.list()]
    assert (len(app.deliveries(state="failed")), app.failed.retry_all()) == (3, 2)
    assert {row.notification_id for row in app.deliveries(state="retrying")} > {*digested}
    assert app.deliveries(state="failed") == []

    assert sorted(listed(operator, q="bcc@example.com")) == sorted(listed(operator, q="Customer:1")) == sorted(copied)
    assert listed(operator, q="second@example.com", tenant="7") == copied[1:]
    assert [row.id for row in app.deliveries(recipient="cc@example.com", tenant="a")] == copied[:1]
    assert listed(operator, q="020 7946 0958", tenant="a/b") == [f"{london.id}.sms"]

    later = {"tenant": "only queued", "delay": 600}
    member = Member(MEMBER).notify(Note(), **later).id
    for text in (f"Member:{MEMBER}", str(MEMBER).upper(), MEMBER.hex):
        assert waiting(operator, text) == [f"{member}.push"], text
    both = Recipient(mail="Two@example.com", sms="+1 415 555 0102").notify(Note("a", "mail", "sms"), **later).id
    assert waiting(operator, "two@example.com") == waiting(operator, "4155550102") == [f"{both}.sms", f"{both}.mail"]
    routed = Customer().notify(Note("a", Via("mail", route=["x@example.com", "y@example.com"])), **later).id
    several = Recipient(mail=["y@example.com", "z@example.com"]).notify(Note("a", "mail"), **later).id
    assert sorted(waiting(operator, "y@example.com")) == sorted([f"{routed}.mail", f"{several}.mail"])
    assert waiting(operator, "y@example.com", tenant="a") == []
    assert f"delivery-{copied[0]}" in operator.get("/recipient", params={"key": "Customer:1", "tenant": "a"}).text

    numbered = [Customer().notify(Note(), tenant=tenant, delay=600).id for tenant in (7, "7", 77)][:2]
    monkeypatch.setattr(listings, "_JOBS_SEARCHED", 2)
    found, page = [], listings.Queued(older="~")
    while page.older:
        page = listings.jobs(app.queue, "delayed", app.clock.now(), None, "7", page.older)
        found += [job.id for job in page.jobs]
    assert sorted(found) == sorted(f"{id}.push" for id in numbered)

    monkeypatch.setattr(search, "_MOST_TENANTS", 1)
    text = operator.get("/deliveries", params={"q": "Customer:9"}).text
    assert ("Enter the tenant" in text, NO_MATCH in text) == (True, False)


@pytest.mark.databases
def test_the_address_index_is_exported_erased_and_pruned(make_app):
    app = make_app(secret_key="k" * 32)
    send_to_many([Customer(), Recipient(mail="ada@example.com", name="Ada")], Note("a", "mail", "database"))
    app.drain()
    assert indexed(app) == []

    sent = Customer().notify(Copied())
    app.drain()
    [exported] = app.export(Recipient(mail="cc@example.com"))["deliveries"]
    assert (exported["id"], exported["route"], "grace" in str(exported)) == (f"{sent.id}.mail", "cc@example.com", False)
    app.forget(Recipient(mail="cc@example.com"))
    assert sorted(row.address for row in indexed(app)) == ["bcc@example.com", "second@example.com"]
    app.forget(Customer())
    assert indexed(app) == []

    app.clock.advance(1)
    secret = Customer(2).notify(Copied(), encrypted=True)
    app.drain()
    assert [row.address for row in indexed(app)] == [None] * 3
    assert [row.notification_id for row in app.deliveries(recipient="bcc@example.com")] == [secret.id]
    waits = Recipient(mail="Late@example.com").notify(Note("a", "mail"), delay=600)
    app.clock.advance(1)
    app.store.transact(lambda connection: log.prune(connection, app.clock.now()))
    assert [row.delivery_id for row in indexed(app)] == [f"{waits.id}.mail"]


def test_a_recipient_of_two_routes_is_found_in_a_broker_and_once_it_is_skipped(make_app, operator, redis):
    app = make_app(queue_url=redis.url())
    two = Recipient(mail="two@example.com", sms="+14155550102")
    two.notification_preferences.disable("news")
    sent = two.notify(News("a", "mail"))
    assert waiting(operator, "two@example.com") == [f"{sent.id}.mail"]
    app.drain()
    assert listed(operator, q="two@example.com") == [f"{sent.id}.mail"]


@pytest.mark.databases
def test_what_the_first_release_stored_is_found_or_owned_up_to(make_app, engine, operator):
    old = f"{new_id(1.7e9)}.mail"
    row = {"id": old, "notification": "Note", "channel": "mail", "state": "sent", "attempts": 1}
    row |= {"route": "ada@example.com, Second@example.com", "address": "ada@example.com"}
    with engine.begin() as connection:
        scripts = ScriptDirectory(str(Path(schema.__file__).with_name("migrations")))
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        scripts.get_revision("0001").module.upgrade(Operations(context))
        context.stamp(scripts, "0001")
        connection.execute(insert(tables.deliveries).values(**row, updated_at=func.current_timestamp()))
    app = make_app(database=engine)
    assert listed(operator, q="second@example.com") == [old]
    text = operator.get("/deliveries", params={"q": "cc@example.com"}).text
    assert ("Release 0.1 did not record copies" in text, NO_MATCH in text) == (True, False)
    sent = Customer().notify(Note(), delay=600)
    app.store.transact(lambda connection: connection.execute(update(tables.jobs).values(recipient=None)))  # as 0.1 does
    assert waiting(operator, "Customer:1") == [f"{sent.id}.push"]
