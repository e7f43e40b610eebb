"""The preference page and unsubscribe links, with categories, locks and opt-outs made by address."""

import re

import pytest
from playwright.sync_api import expect

from notify import Recipient, Tenancy
from notify.notifications.unsubscribe_links import Subscription
from tests.support.forum import CATEGORIES, Commented
from tests.support.shop import Customer
from tests.web.test_portal import link_for, visitor_of


class Replied(Commented, category="news"):
    pass


@pytest.fixture
def app(make_app, portal_url):
    tenancy = Tenancy(current=lambda: "acme", shared_users=True)
    return make_app(portal_url=portal_url, secret_key="k" * 20, categories=CATEGORIES, tenancy=tenancy)


def boxes(client):
    """Return each box's label with its state."""
    found = re.findall(
        r'<input type="checkbox"( disabled)?[^>]* aria-label="(.*?)"(.*?)>', client.get("/preferences").text
    )
    return {label: ("on" if " checked" in rest else "off") + " locked" * bool(locked) for locked, label, rest in found}


def post(client, **form):
    assert client.post("/preferences", data={"visitor": visitor_of(client), **form}).status_code == 303


def test_the_page_shows_the_true_state_of_the_channels_that_each_category_uses(app, user, client):
    app.tenant_preferences("acme").disable("news", "database")
    app.tenant_preferences("acme").disable("news", "push", locked=True)
    app.tenant_preferences("globex").disable("news", locked=True)
    user.notification_preferences.disable("security")
    user.notification_preferences.enable("news", "push")
    assert boxes(client) == {
        "Product news: Email": "on",
        "Product news: In the app": "off",
        "Product news: Push": "off locked",
        "Product news: SMS": "on",
        "Offers: Email": "off",
        "Security: Email": "on locked",
        "Security: SMS": "on locked",
    }


def test_a_form_changes_nothing_that_is_locked_or_not_offered(app, user, client):
    app.tenant_preferences("acme").disable("news", "mail", locked=True)
    app.tenant_preferences("acme").enable("news", "push", locked=True)
    ticked = ["mail:news", "push:offers", "mail:unknown", "nothing:news", "mail:offers"]
    frequencies = {"frequency:mail:news": "daily", "frequency:mail:security": "daily", "frequency:push:news": "never"}
    post(client, was_off=ticked, on=ticked, was_on=["mail:security", "push:news"], **frequencies)
    stored = user.notification_preferences.choices()
    assert (stored.rules, stored.frequencies) == ([("offers", "mail", True)], [])


def test_an_opt_out_by_address_shows_on_the_users_page_and_is_lifted_there(app, user, client):
    address = Recipient(mail=user.email)
    client.post(link := link_for(app, address))
    assert boxes(client)["Product news: Email"] == "off"
    post(client, was_off="mail:news", on="mail:news")
    assert boxes(client)["Product news: Email"] == "on"
    assert [each.notification_preferences.allows("news", "mail") for each in (user, address)] == [True, False]
    client.post(link)
    assert boxes(client)["Product news: Email"] == "off"


@pytest.mark.parametrize("is_model", [True, False])
def test_a_users_own_link_lifts_the_opt_out_of_their_address(app, user, client, is_model):
    recipient = user if is_model else Customer()
    link = link_for(app, recipient)
    Recipient(mail=recipient.email).notification_preferences.disable("news")
    client.post(link.replace("/unsubscribe/", "/resubscribe/"))
    assert recipient.notification_preferences.allows("news", "mail")


def test_a_link_tells_the_truth_about_its_own_tenants_lock(app, user, client):
    with app.tenants.entered("globex"):
        link = link_for(app, user)
    globex, chosen = app.tenant_preferences("globex"), user.notification_preferences
    globex.enable("news", locked=True)
    for response, status in ((client.get(link), 200), (client.post(link, data={"List-Unsubscribe": "One-Click"}), 409)):
        assert (response.status_code, "you will still get it" in response.text) == (status, True)
        assert "<button" not in response.text
    assert chosen.choices().rules == []
    globex.disable("news", locked=True)
    assert (client.post(link).status_code, chosen.allows("news", "mail")) == (200, False)
    undone = client.post(link.replace("/unsubscribe/", "/resubscribe/"))
    assert (undone.status_code, "You are unsubscribed" in undone.text, "<button" in undone.text) == (409, True, False)
    assert chosen.choices().rules == [("news", "mail", False)]


@pytest.mark.parametrize(
    ("category", "status", "words"),
    [("security", 409, "“Security” is required"), ("gone", 200, "no longer get “Gone”")],
)
def test_an_old_link_tells_the_truth_about_what_became_of_its_category(app, client, category, status, words):
    response = client.post(app.unsubscribe_links.url_for(Subscription("users:1", category, "mail", 1.0, "en")))
    assert (response.status_code, words in response.text) == (status, True)


def test_an_old_link_finds_its_tenant_in_its_key(make_app, portal_url, client):
    app = make_app(portal_url=portal_url, secret_key="k" * 20, tenancy=Tenancy(current=lambda: "acme"))
    app.tenant_preferences(7).enable("news", locked=True)
    link = app.unsubscribe_links.url_for(Subscription("tenant:7/users:1", "news", "mail", 1.0, "en"))
    assert client.post(link).status_code == 409


def test_in_a_browser_one_opts_in_and_chooses_how_often(app, user, page, portal_url):
    chosen = user.notification_preferences
    app.tenant_preferences("acme").disable("news", "push", locked=True)
    page.set_viewport_size({"width": 320, "height": 700})
    page.context.add_cookies([{"name": "who", "value": "users:1", "url": portal_url}])
    page.goto(f"{portal_url}/preferences")
    expect(page.get_by_label("Product news: Push")).to_have_accessible_description("Set by your organization")
    expect(page.get_by_label("Security: Email")).to_be_disabled()
    expect(page.get_by_role("group", name="How often").locator("label")).to_have_text(
        ["Product news (Email)", "Product news (SMS)"]
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.get_by_label("Offers: Email").check()
    page.get_by_label("Product news (Email)").select_option("Weekly")
    chosen.frequency("daily", "news", "sms")  # in another tab
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_be_visible()
    expect(page.get_by_label("Product news (Email)")).to_have_value("weekly")
    assert (chosen.allows("offers", "mail"), chosen.choices().frequency_of("news", "sms")) == (True, "daily")
