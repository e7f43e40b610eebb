"""The preference page and the unsubscribe page, in a browser."""

from datetime import time

import pytest
from playwright.sync_api import expect

from notify.notifications.preferences import QuietHours
from notify.notifications.unsubscribe_links import Subscription
from tests.support.forum import News  # noqa: F401 (declares the category)

NIGHT = QuietHours(time(22), time(7), "Europe/Berlin")
NAP = QuietHours(time(13), time(15), "Europe/Paris")


@pytest.fixture
def app(make_app, portal_url):
    return make_app(portal_url=portal_url, secret_key="k" * 20)


def test_an_older_tab_saves_only_what_was_changed_in_it(user, page, portal_url):
    chosen = user.notification_preferences
    page.context.add_cookies([{"name": "who", "value": "users:1", "url": portal_url}])

    def store(quiet):
        chosen.quiet_hours(quiet.start, quiet.end, quiet.timezone) if quiet else chosen.clear_quiet_hours()

    def saved(shown, set_elsewhere, edit):
        store(shown)
        page.goto(f"{portal_url}/preferences")
        store(set_elsewhere)
        edit()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_have_text("Your preferences are saved.")
        return chosen.choices().quiet

    def end_later():
        page.get_by_label("Until").fill("08:00")

    box, switch = page.get_by_label("News: Email"), page.get_by_label("Use quiet hours")
    assert saved(None, NAP, box.click) == NAP
    assert not chosen.allows("news", "mail")
    assert saved(NIGHT, NAP, box.click) == NAP
    assert saved(NIGHT, None, box.click) is None
    assert saved(NIGHT, NAP, end_later) == QuietHours(time(13), time(8), "Europe/Paris")
    assert saved(NIGHT, None, end_later) == QuietHours(time(22), time(8), "Europe/Berlin")
    assert saved(NIGHT, NAP, switch.uncheck) is None
    assert saved(None, NAP, switch.check) == QuietHours(time(22), time(7), "Asia/Tokyo")


@pytest.mark.parametrize(("width", "locale", "has_styles"), [(320, "ar", True), (320, "en", True), (1280, "en", False)])
def test_the_second_of_two_clicks_does_not_undo_the_first(app, user, page, width, locale, has_styles):
    page.set_viewport_size({"width": width, "height": 700})
    if not has_styles:  # as behind a login that exempts only the link
        page.route("**/static/*", lambda route: route.abort())
    page.goto(app.unsubscribe_links.url_for(Subscription("users:1", "news", "mail", app.clock.now(), locale)))
    for wanted in (False, True):
        first = page.get_by_role("button").bounding_box()
        with page.expect_navigation():
            page.get_by_role("button").click()
        second = page.get_by_role("button").bounding_box()
        # At whatever height, since that depends on the length of the text above.
        left, right = sorted((first, second), key=lambda box: box["x"])
        assert left["x"] + left["width"] < right["x"]
        page.mouse.click(first["x"] + first["width"] / 2, first["y"] + first["height"] / 2)
        page.wait_for_load_state("networkidle")
        assert user.notification_preferences.allows("news", "mail") is wanted
