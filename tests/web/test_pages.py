"""How the portal's pages look and what they say."""

import re
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from notify import Category, ConfigurationError, Recipient, Tenancy, Topic, Via
from notify._util.colors import contrast
from notify.channels.push import vapid
from notify.notifications import log
from notify.notifications.unsubscribe_links import Subscription
from notify.web import portal
from tests.support.forum import CATEGORIES, Commented, News
from tests.support.shop import Customer
from tests.support.web import serving
from tests.web.conftest import by_cookie
from tests.web.test_following import Mail, links_in, mail_of
from tests.web.test_portal import link_for, visitor_of
from tests.web.test_web_push import PUSH_MANAGER

CHANNELS = ["mail", "database", "sms", "slack", "broadcast", "webhook"]
# Each visible text with its colour and that behind it, and each field's border with the card's colour.
COLORS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const chain = (node) => (node ? [...chain(node.parentElement), getComputedStyle(node)] : []);
  const paint = (color, alpha = 1) => {
    Object.assign(pen, { fillStyle: color, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    return "#" + [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)].map((n) => n.toString(16).padStart(2, 0)).join("");
  };
  const pair = (node, property, least) => {
    const styles = chain(node), behind = styles.map((style) => paint(style.backgroundColor)).at(-1);
    const opacity = styles.reduce((all, style) => all * style.opacity, 1);
    return [node.outerHTML.slice(0, 60), paint(styles.at(-1)[property], opacity), behind, least];
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const texts = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && hasText(node));
  const fields = [...document.querySelectorAll("select, [type=time]")];
  return [
    ...[...texts, ...fields].map((node) => pair(node, "color", 4.5)),
    ...fields.map((node) => pair(node, "borderTopColor", 3)),
  ];
}"""


class Forwarded(News):
    def via(self, user):
        return ["mail", Via("mail", route="boss@example.com")]


class Digested(Commented, category="news"):
    def via(self, user):
        return [Via("mail", digest=60)]


@pytest.fixture
def settings(portal_url):
    return {"portal_url": portal_url, "secret_key": "k" * 20, "app_name": "Shop"}


@pytest.fixture
def app(make_app, settings):
    return make_app(**settings)


def sign_in(page, url):
    page.context.add_cookies([{"name": "who", "value": "Customer:1", "url": url}])


def address_on(response):
    return next(iter(re.findall("<bdi>(.*?)</bdi>", response.text)), None)


def test_each_step_of_a_link_is_confirmed_and_back_repeats_none(app, page, portal_url):
    (topic := Topic("issue:7")).subscribe(Customer())
    topic.notify(Mail(), category="news")
    unfollow, unsubscribe = links_in(mail_of(app))
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))

    def press(button, heading):
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("heading")).to_have_text(heading)
        expect(page.get_by_text(f"This link was sent to {Customer().email}.")).to_be_visible()
        page.reload()
        expect(page.get_by_role("heading")).to_have_text(heading)

    page.goto(unsubscribe)
    press("Unsubscribe", "You are unsubscribed")
    press("Subscribe again", "You are subscribed again")
    page.go_back()
    expect(page.get_by_role("heading")).to_have_text("Unsubscribe")
    page.goto(unfollow)
    press("Stop following this", "You no longer follow this")
    assert (len(posts), topic.count(), Customer().notification_preferences.allows("news", "mail")) == (3, 0, True)
    sign_in(page, portal_url)
    page.get_by_role("link", name="Notification preferences").click()
    expect(page.get_by_label("News: Email")).to_be_checked()


def test_a_link_names_the_address_that_it_went_to_and_no_later_one(app, user, session, client):
    old, link = user.email, link_for(app, user)
    user.email = "private@example.com"
    session.commit()
    app.drain(advance=60)
    user.notify_now(News("b", "mail"))
    assert address_on(client.get(link)) == old
    assert address_on(client.get(link_for(app, Recipient(mail="Bob@example.com", sms="+14155550123")))) == (
        "Bob@example.com"
    )
    Customer().notify(Digested("a"))
    assert address_on(client.get(links_in(newest_mail(app))[0])) == Customer().email


def newest_mail(app):
    for path in app.sandbox.folder.rglob("*.eml"):
        path.unlink()
    return mail_of(app)


def test_a_link_names_no_address_rather_than_anothers(app, client):
    Customer().notify_now(Forwarded())
    for sent_at in (app.clock.now(), 1.0):  # two addresses in the log, and none
        response = client.get(app.unsubscribe_links.url_for(Subscription("Customer:1", "news", "mail", sent_at, "en")))
        assert (response.status_code, address_on(response)) == (200, None)


def test_an_old_link_does_not_name_the_address_of_a_row_that_outlives_its_own(app, user, session, client):
    user.notify(News("later", "mail"), delay=3 * 86400)
    link = link_for(app, user)
    user.email = "private@example.com"
    session.commit()
    app.drain(advance=3 * 86400)
    app.drain(advance=(app.settings.keep_days - 1) * 86400)
    app.store.transact(lambda connection: log.prune(connection, app.clock.now() - app.settings.keep_days * 86400))
    assert [row.route for row in app.deliveries()] == ["private@example.com"]
    assert address_on(client.get(link)) is None


def test_typed_hours_are_saved_and_a_refused_form_stays_as_typed(app, page, portal_url):
    chosen, switch = Customer().notification_preferences, page.get_by_label("Use quiet hours")

    def save(answer):
        with page.expect_navigation():
            page.get_by_role("button", name="Save").click()
        expect(page.get_by_role(answer)).to_be_visible()

    sign_in(page, portal_url)
    page.goto(f"{portal_url}/preferences")
    page.get_by_label("From").fill("20:00")
    expect(switch).to_be_checked()
    switch.uncheck()
    save("status")
    assert chosen.choices().quiet is None
    page.get_by_label("News: Email").uncheck()
    page.get_by_label("From").fill("07:00")
    page.get_by_label("Time zone").select_option("Europe/Berlin")
    save("alert")
    expect(switch).to_be_checked()
    expect(page.get_by_label("News: Email")).not_to_be_checked()
    assert [page.get_by_label(name).input_value() for name in ("From", "Time zone")] == ["07:00", "Europe/Berlin"]
    page.get_by_label("Until").fill("09:00")
    save("status")
    quiet = chosen.choices().quiet
    assert (quiet.start.hour, quiet.end.hour, quiet.timezone) == (7, 9, "Europe/Berlin")
    assert not chosen.allows("news", "mail")
    assert page.go_back().request.method == "GET"


@pytest.mark.parametrize(("start", "is_on"), [("22:00", False), ("21:00", True)])
def test_without_the_script_typed_hours_are_saved_too(app, user, client, start, is_on):
    form = {"visitor": visitor_of(client), "start": start, "end": "07:00", "timezone": app.timezone.key}
    assert client.post("/preferences", data=form).status_code == 303
    assert bool(user.notification_preferences.choices().quiet) is is_on


def test_push_has_its_boxes_and_a_button_that_subscribes_the_browser(make_app, settings, client, page, portal_url):
    make_app(**settings, channels={})
    assert "Push" not in client.get("/preferences").text
    push = {"push_url": f"webpush://{vapid.new_key()}", "webhook_allow": ["127.0.0.1/32"]}
    make_app(**settings, **push, channels={}, mail_from="shop@example.com")
    page.context.grant_permissions(["notifications"])
    page.context.add_init_script(PUSH_MANAGER)
    sign_in(page, portal_url)
    page.goto(f"{portal_url}/preferences")
    page.get_by_label("News: Push").uncheck()
    page.get_by_role("button", name="Notify me on this device").click()
    expect(page.get_by_role("button", pressed=True)).to_be_visible()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_be_visible()
    assert (len(Customer().devices.all()), Customer().notification_preferences.allows("news", "push")) == (1, False)


def test_all_text_has_contrast_and_no_channel_is_hidden(make_app, settings, page):
    categories = {**CATEGORIES, "all": Category("Wochenzusammenfassungsbenachrichtigungen")}
    app = make_app(**settings, categories=categories, tenancy=Tenancy(current=lambda: "acme", shared_users=True))
    app.tenant_preferences("acme").disable("news", "sms", locked=True)
    link = link_for(app, Customer())

    def check_contrast():
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            pairs = page.evaluate(COLORS)
            assert len(pairs) > 5
            assert [each for each in pairs if contrast(*each[1:3]) < each[3]] == []

    page.goto(link)
    check_contrast()
    for count in (5, 6):
        labels = {name: f"The long name of {name}" for name in CHANNELS[:count]}
        with serving(portal(authenticate=by_cookie, channels=labels)) as url:
            sign_in(page, url)
            page.goto(f"{url}/preferences?saved")
            check_contrast()
            for width in (320, 390, 530, 610, 1280):
                page.set_viewport_size({"width": width, "height": 700})
                overflows = "(all) => all.map((each) => each.scrollWidth - each.clientWidth)"
                assert page.locator("html, .choices").evaluate_all(overflows) == [0, 0]
            page.get_by_label("From").fill("07:00")
            page.get_by_role("button", name="Save").click()
            expect(page.get_by_role("alert")).to_be_visible()
            check_contrast()


@pytest.mark.parametrize(
    ("locale", "translated", "shown"),
    [
        ("ar", False, 'lang="en" dir="ltr"'),
        ("fr", False, 'lang="en" dir="ltr"'),
        ("en_GB", False, 'lang="en-GB" dir="ltr"'),
        ("he", True, 'lang="he" dir="rtl"'),
    ],
)
def test_a_page_has_the_language_and_direction_of_its_words(
    make_app, settings, client, tmp_path, locale, translated, shown
):
    if translated:  # but for one sentence
        template = (files("notify") / "i18n/builtin/portal.pot").read_text("utf-8").replace("This link was", "")
        (folder := tmp_path / f"translations/{locale}/LC_MESSAGES").mkdir(parents=True)
        (folder / "messages.po").write_text(template.replace('msgstr ""', 'msgstr "שלום"'), "utf-8")
    link = link_for(make_app(**settings, locale=locale), Customer())
    client.headers["accept"] = "text/html"
    for url in (link, "/preferences", "/nowhere"):
        assert f"<html {shown}>" in client.get(url).text
    assert ('lang="en" dir="ltr">This link was sent' in client.get(link).text) is translated


@pytest.mark.parametrize("locale", ["ar", "ru"])
def test_an_untranslated_page_is_the_english_one_in_every_word(make_app, settings, client, tmp_path, locale):
    (folder := tmp_path / f"translations/{locale}/LC_MESSAGES").mkdir(parents=True)
    (folder / "messages.po").write_text('msgid "News"\nmsgstr "Новости"\n', "utf-8")
    shown = {}
    for each in (locale, "en"):
        link = link_for(make_app(**settings, locale=each), Customer(len(shown) + 1))
        pages = client.get(link).text + client.get("/preferences").text
        shown[each] = re.sub(r'/unsubscribe/[^"]+|<bdi>.*</bdi>', "", pages)
    assert shown[locale] == shown["en"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"channels": {"mial": "Email"}}, "channel 'mial'. Did you mean 'mail'"),
        ({"categories": {"nwes": "A"}}, "'news'"),
    ],
)
def test_a_misspelt_label_is_refused_at_the_start_in_either_order(make_app, labels, words):
    portal(authenticate=by_cookie, **labels)
    with pytest.raises(ConfigurationError, match=words):
        make_app(categories=CATEGORIES)
    app = make_app(categories=CATEGORIES)
    for given in (app, None):
        with pytest.raises(ConfigurationError, match=words):
            portal(authenticate=by_cookie, app=given, **labels)
