import subprocess
import sys

from playwright.sync_api import expect

from tests.support.forum import News, states
from tests.support.shop import Note
from tests.support.workers import environment

SENDER = """
from notify import Via
from tests.support.shop import Customer, Note

note = Note("From afar", "database", "broadcast", Via("mail", delay=600, unless_read=True))
Customer().notify(note, connection="sync")
"""


class Rich(Note):
    def to_database(self, user):
        return {"title": "<img src=x onerror=alert(1)>", "body": "<b>as typed</b>", "url": self.text}


def sign_in(page, portal_url, key):
    page.context.add_cookies([{"name": "who", "value": key, "url": portal_url.removesuffix("notify")}])
    page.goto(portal_url.removesuffix("notify"))
    page.wait_for_selector("notify-inbox[unread]")


def test_a_send_from_another_process_rings_and_reading_it_stops_its_mail(app, page, portal_url, database_url):
    sign_in(page, portal_url, "Customer:1")
    page.evaluate("addEventListener('notify-broadcast', (event) => (document.title = event.detail.data.text))")
    subprocess.run([sys.executable, "-c", SENDER], env=environment(database=database_url, sandbox="1"), check=True)
    bell = page.get_by_role("button", name="Notifications: 1 unread")
    expect(bell).to_have_text("1")
    expect(page).to_have_title("From afar")
    bell.focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Notifications").get_by_role("listitem")).to_contain_text("From afar")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Mark as unread: From afar")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Notifications", exact=True)).to_be_focused()
    app.drain(advance=600)
    assert states(app)["mail"] == ("skipped", "read")


def test_stored_text_stays_text_and_the_list_pages_on_to_the_preferences(app, user, page, portal_url):
    for url in [*["/orders/1"] * 16, "javascript:alert(1)"]:
        user.notify_now(Rich(url, "database"))
    sign_in(page, portal_url, "users:1")
    page.get_by_role("button", name="Notifications").click()
    items = page.get_by_role("listitem")
    expect(items).to_have_count(15)
    expect(items.first).to_contain_text("<img src=x onerror=alert(1)><b>as typed</b>")
    assert (items.first.get_by_role("link").count(), items.last.get_by_role("link").count()) == (0, 1)
    page.get_by_role("button", name="Show older").click()
    expect(items).to_have_count(17)
    page.get_by_role("button", name="Mark all as read").click()
    page.wait_for_selector("notify-inbox[unread='0']")
    page.get_by_role("link", name="Preferences").click()
    page.get_by_label("News: Email").uncheck()
    page.get_by_label("Use quiet hours").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_have_text("Your preferences are saved.")
    assert user.notification_preferences.choices().quiet.timezone == "Asia/Tokyo"
    assert states(app, notification_id=user.notify_now(News("a", "mail")).id) == {"mail": ("skipped", "opted_out")}
