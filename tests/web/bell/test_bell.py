import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.forum import News, states
from tests.support.shop import Customer, Note
from tests.support.workers import environment
from tests.web.conftest import SHOP_PAGE

ADA = Customer(1)
ARABIC = "تم دفع الفاتورة!"
SENDER = """
from notify import Via
from tests.support.shop import Customer, Note

note = Note("From afar", "database", "broadcast", Via("mail", delay=600, unless_read=True))
Customer().notify(note, connection="sync")
"""


class Rich(Note):
    def to_database(self, user):
        return {"title": "<img src=x onerror=alert(1)>", "body": "<b>as typed</b>", "url": self.text}


class Item(Note):
    def __init__(self, **data):
        self.data = data

    def via(self, user):
        return ["database"]

    def to_database(self, user):
        return self.data


@pytest.fixture
def open_bell(app, page, portal_url):
    def open_bell(html='lang="en"', bell=""):
        home = portal_url.removesuffix("notify")
        body = SHOP_PAGE.replace('lang="en"', html).replace("<notify-inbox>", f"<notify-inbox {bell}>")
        page.route(home, lambda route: route.fulfill(response=route.fetch(), body=body))
        sign_in(page, portal_url, ADA.notifiable_key())
        page.locator("notify-inbox .bell").click()
        return page.get_by_role("listitem")

    return open_bell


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


@pytest.mark.parametrize(("lang", "now"), [("en_US", "now"), ("de_DE.UTF-8", "jetzt"), ("{{ lang }}", "now")])
def test_any_lang_of_the_page_leaves_the_bell_working(open_bell, page, lang, now):
    ADA.notify_now(Item(title="Paid"))
    page.clock.set_fixed_time(ADA.inbox.all()[0].created_at)
    expect(open_bell(f'lang="{lang}"').locator("time")).to_have_text(now)


def test_show_older_brings_the_first_older_item_into_view_and_focus(open_bell, page):
    for number in range(32):
        ADA.notify_now(Item(title=f"Order {number}"))
    items = open_bell()
    page.get_by_role("button", name="Show older").click()
    expect(items).to_have_count(30)
    expect(items.nth(15)).to_be_in_viewport(ratio=0.9)
    page.get_by_role("button", name="Show older").press("Enter")
    expect(page.get_by_role("button", name="Mark as read: Order 1", exact=True)).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("button", name="Mark as read: Order 0")).to_be_focused()


def test_long_text_is_shortened_until_it_is_expanded_and_keeps_its_line_breaks(open_bell, page):
    ADA.notify_now(Item(title="Short", body="one\r\ntwo"))
    ADA.notify_now(Item(title="Long " * 100, body="word " * 400))
    items = open_bell()
    expect(items).to_have_count(2)
    assert items.first.bounding_box()["height"] < 160
    assert items.last.locator("p").inner_text().splitlines() == ["one", "two"]
    expect(items.last.get_by_role("button")).to_have_count(1)
    items.first.get_by_role("button", name="Show the whole text", expanded=False).click()
    assert items.first.bounding_box()["height"] > 600
    items.first.get_by_role("button", name="Show the whole text", expanded=True).click()
    assert items.first.bounding_box()["height"] < 160


def test_the_open_panel_follows_resizing_and_scrolling(open_bell, page):
    for _ in range(8):
        ADA.notify_now(Item(title="A heading that fits on two lines of a wide panel, but not of a narrow one"))
    items = open_bell('style="text-align: right; height: 3000px; padding-top: 60px"')
    expect(items).to_have_count(8)
    expect(page.get_by_role("button", name="Show the whole text")).to_have_count(0)
    page.set_viewport_size({"width": 260, "height": 400})
    expect(page.get_by_role("dialog")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Show the whole text")).to_have_count(8)
    top = page.get_by_role("dialog").bounding_box()["y"]
    page.evaluate("scrollTo(0, 40)")
    expect(page.get_by_role("dialog")).to_have_css("top", f"{top - 40:g}px")


@pytest.mark.parametrize("broken", ["**/stream", "**/inbox?*"])
def test_the_error_stays_during_an_outage_and_goes_with_it(open_bell, page, broken):
    ADA.notify_now(Item(title="Paid"))
    ADA.inbox.mark_all_read()  # or marking it as seen would make requests of its own
    page.clock.install()
    expect(items := open_bell()).to_have_count(1)
    is_back, held, error = False, [], page.get_by_text("not available")
    page.route(broken, lambda route: held.append(route) if is_back else route.abort())
    page.evaluate("document.querySelector('notify-inbox').refresh()")
    expect(error).to_be_visible()
    is_back = True
    while not held:
        page.clock.fast_forward(5000)
    assert error.is_visible()
    held[0].continue_()
    expect(items).to_have_count(1)
    expect(error).to_be_hidden()


def test_a_middle_click_reads_the_item_and_a_right_click_does_not(open_bell, page):
    for title in ("Middle", "Right"):
        ADA.notify_now(Item(title=title, url="/orders/1"))
    open_bell()
    page.get_by_role("link", name="Right").click(button="right")
    page.get_by_role("link", name="Middle").click(button="middle")
    expect(page.get_by_role("button", name="Mark as unread: Middle")).to_be_visible()
    assert [item.data["title"] for item in ADA.inbox.unread()] == ["Right"]


SIDE = """(node) => {
  const text = new Range();
  text.selectNodeContents(node);
  const [own, row] = [text.getBoundingClientRect(), node.closest("li, header").getBoundingClientRect()];
  return own.left - row.left < row.right - own.right ? "left" : "right";
}"""


@pytest.mark.parametrize(("words", "side"), [("", "left"), ('text-title="الإشعارات"', "right")], ids=["en", "ar"])
def test_the_panel_has_the_direction_of_its_words_and_each_item_that_of_its_text(open_bell, page, words, side):
    ADA.notify_now(Item(title="Paid!", body=ARABIC))
    ADA.notify_now(Item(title=ARABIC, body="Thanks!"))
    items = open_bell('lang="ar" dir="rtl"', words)
    expect(items).to_have_count(2)
    assert page.get_by_role("heading").evaluate(SIDE) == side
    sides = [each.evaluate(SIDE) for each in items.locator(".title, p, time").all()]
    assert sides == ["right", "left", "right", "left", "right", "left"]


LOWEST_CONTRAST = """(panel) => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  const luminance = (layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const texts = panel.getRootNode().querySelectorAll(".count, h2, .title, li p, time, header button, footer a");
  return Math.min(...[...texts].map((node) => {
    const ratio = luminance(behind(node)) / luminance([...behind(node), getComputedStyle(node).color]);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def test_all_text_has_enough_contrast_in_either_scheme_and_on_the_pages_own_colours(open_bell, page):
    for _ in range(2):
        ADA.notify_now(Item(title="Paid", body="Thanks"))
    ADA.inbox.mark_read(ADA.inbox.all()[0].id)
    expect(open_bell()).to_have_count(2)
    colours = ["", "--notify-background: #223", "--notify-background: #fdf6e3; --notify-text: #433"]
    ratios = {}
    for style in [f"color-scheme: {scheme}; {each}" for scheme in ("light", "dark") for each in colours]:
        page.evaluate("(style) => (document.documentElement.style = style)", style)
        ratios[style] = page.get_by_role("dialog").evaluate(LOWEST_CONTRAST)
    assert {style: ratio for style, ratio in ratios.items() if ratio < 4.5} == {}


def test_opening_the_bell_marks_its_items_as_seen_and_leaves_them_unread(open_bell, page):
    ADA.notify_now(Item(title="Paid"))
    expect(open_bell(bell='badge="unseen"')).to_have_count(1)
    bell = page.get_by_role("button", name="Notifications: 1 unread")
    expect(bell).to_have_text("")
    page.keyboard.press("Escape")
    ADA.notify_now(Item(title="Shipped"))
    expect(page.get_by_role("button", name="Notifications: 2 unread")).to_have_text("1")
    assert [(bool(item.seen_at), item.read_at) for item in ADA.inbox.all()] == [(False, None), (True, None)]


def test_a_bell_that_is_moved_while_open_goes_on_working(open_bell, page):
    ADA.notify_now(Item(title="Paid"))
    expect(items := open_bell()).to_have_count(1)
    page.evaluate("document.body.append(document.querySelector('notify-inbox'))")
    expect(page.locator("notify-inbox li")).to_have_count(0)
    page.get_by_role("button", name="Notifications: 1 unread").click()
    expect(items).to_have_count(1)
