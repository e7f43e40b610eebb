"""One browser, and two people who sign in after each other."""

import threading

import pytest
from flask import Flask
from playwright.sync_api import expect
from werkzeug.serving import make_server

from notify.integrations.flask.blueprints import portal
from notify.web.portal_app import stream
from tests.support.forum import News  # noqa: F401 (declares the category)
from tests.support.shop import Customer, Note
from tests.support.web import launch, new_page
from tests.web.conftest import SHOP_PAGE, by_cookie

ADA, BOB = Customer(1), Customer(2)
RECORD_BROADCASTS = "heard = []; addEventListener('notify-broadcast', (event) => heard.push(event.detail.data.text))"


@pytest.fixture(autouse=True)
def inboxes(app, monkeypatch):
    monkeypatch.setattr(stream, "_POLL_MS", 200)
    # Seen already, or opening the bell would be news, which ends the stream.
    ADA.inbox.mark_seen(ADA.notify_now(Note("Ada's item", "database")).id)
    for _ in range(2):
        BOB.notify_now(Note("Bob's item", "database"))


@pytest.fixture(params=["stream", "polling"])
def shop(request, portal_url):
    if request.param == "stream":
        yield portal_url.removesuffix("notify")
        return
    site = Flask("shop")
    site.add_url_rule("/", "home", lambda: SHOP_PAGE)
    site.register_blueprint(portal(authenticate=by_cookie), url_prefix="/notify")
    server = make_server("127.0.0.1", 0, site, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()
    server.server_close()


def become(page, who):
    """As a sign-in or sign-out in another tab does: the page is not told."""
    if who is None:
        page.context.clear_cookies()
    else:
        page.context.add_cookies([{"name": "who", "value": who.notifiable_key(), "domain": "127.0.0.1", "path": "/"}])


def open_bell(page, url):
    become(page, ADA)
    page.goto(url)
    page.evaluate(RECORD_BROADCASTS)
    page.get_by_role("button", name="Notifications: 1 unread").click()
    expect(page.get_by_role("listitem")).to_contain_text("Ada's item")


def test_sign_out_empties_the_bell_and_the_next_user_gets_their_own(page, shop, monkeypatch):
    monkeypatch.setattr(stream, "_BROWSER_LIFETIME", 0.3)
    open_bell(page, shop)
    become(page, None)
    expect(page.locator("notify-inbox li")).to_have_count(0)
    expect(page.locator("notify-inbox .count")).to_be_hidden()
    become(page, BOB)
    page.evaluate("document.querySelector('notify-inbox').refresh()")
    page.get_by_role("button", name="Notifications: 2 unread").click()
    expect(page.get_by_role("listitem")).to_contain_text(["Bob's item"] * 2)


def test_the_next_user_does_not_hear_the_last_users_broadcasts(page, shop, monkeypatch):
    monkeypatch.setattr(stream, "_BROWSER_LIFETIME", 300)
    open_bell(page, shop)
    ADA.notify_now(Note("for Ada, signed in", "broadcast"))
    page.wait_for_function("heard.length")
    become(page, BOB)
    ADA.notify_now(Note("for Ada, gone", "broadcast"))
    page.wait_for_function("heard.length > 1 || document.querySelector('notify-inbox').getAttribute('unread') == 2")
    assert page.evaluate("heard") == ["for Ada, signed in"]
    expect(page.get_by_text("Ada's item")).to_have_count(0)
    BOB.notify_now(Note("for Bob", "broadcast"))
    page.wait_for_function("heard.length > 1")
    assert page.evaluate("heard") == ["for Ada, signed in", "for Bob"]


def test_a_click_in_the_last_users_bell_does_nothing_to_the_next(page, portal_url, monkeypatch):
    monkeypatch.setattr(stream, "_BROWSER_LIFETIME", 300)
    open_bell(page, portal_url.removesuffix("notify"))
    become(page, BOB)
    with page.expect_response("**/read-all*"):
        page.get_by_role("button", name="Mark all as read").click()
    assert (ADA.inbox.unread_count(), BOB.inbox.unread_count()) == (1, 2)
    expect(page.get_by_role("button", name="Notifications: 2 unread")).to_be_visible()
    expect(page.get_by_role("dialog")).to_be_hidden()  # or a second click would land in Bob's list


def test_a_page_from_the_back_forward_cache_comes_back_empty(browser, portal_url):
    with launch(browser.browser_type, back_forward_cache=True) as caching, new_page(caching) as page:
        open_bell(page, portal_url.removesuffix("notify"))
        page.evaluate("""addEventListener("pageshow", () => {
          const bell = document.querySelector("notify-inbox").shadowRoot;
          const count = bell.querySelector(".count").textContent;
          console.log(`restored: ${bell.querySelectorAll("li").length} items, count "${count}"`);
        })""")
        page.goto(f"{portal_url}/static/base.css")
        become(page, None)
        with page.expect_console_message(lambda message: "restored" in message.text) as restored:
            page.evaluate("history.back()")
        assert restored.value.text == 'restored: 0 items, count ""'


def fill_in_as_ada(page, portal_url):
    become(page, ADA)
    page.goto(f"{portal_url}/preferences")
    page.get_by_label("News: Email").uncheck()
    page.get_by_label("Use quiet hours").check()
    page.get_by_label("Time zone").select_option("Europe/Berlin")


def has_chosen(who):
    choices = who.notification_preferences.choices()
    return bool(choices.rules or choices.quiet)


@pytest.mark.parametrize("successor", [BOB, None], ids=["another user", "signed out"])
def test_a_form_left_open_saves_nothing_and_says_so(page, portal_url, successor):
    fill_in_as_ada(page, portal_url)
    assert "Customer" not in page.content()
    become(page, successor)
    page.get_by_role("button", name="Save").click()
    page.wait_for_load_state()
    assert (has_chosen(ADA), has_chosen(BOB)) == (False, False)
    expect(page.get_by_text("Nothing was saved")).to_be_visible()


def test_back_does_not_restore_the_last_users_choices_into_the_form(page, portal_url):
    fill_in_as_ada(page, portal_url)
    page.goto(portal_url.removesuffix("notify"))
    become(page, BOB)
    page.go_back()
    expect(page.get_by_label("Time zone")).to_have_value("Asia/Tokyo")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_have_text("Your preferences are saved.")
    assert not has_chosen(BOB)
