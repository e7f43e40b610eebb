import asyncio
import email
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from notify import MailMessage, Recipient, UsageError, Via
from notify.monitoring.doctor import examine
from notify.notifications.preferences import QuietHours
from tests.support.forum import News, states
from tests.support.shop import Customer, Note, User

LINKS = {"url": "https://shöp.example", "secret_key": "k" * 20, "app_name": "Shop"}


class OwnTemplate(News):
    def to_mail(self, user):
        return MailMessage().template(self.text)


def set_clock(app, text, zone="Europe/Berlin"):
    app.clock.advance(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp() - app.clock.now())


@pytest.mark.databases
@pytest.mark.parametrize("how", ["notify", "notify_now"])
def test_an_opt_out_stops_that_category_and_channel_and_nothing_transactional(app, user, how):
    user.notification_preferences.disable(category="news", channel="mail")
    send = getattr(user, how)
    ids = [send(News("a", "mail", "push")).id, send(Note("b", "mail")).id, send(News("c", "mail"), category="tips").id]
    app.drain()
    assert [states(app, notification_id=id) for id in ids] == [
        {"mail": ("skipped", "opted_out"), "push": ("sent", None)},
        {"mail": ("sent", None)},
        {"mail": ("sent", None)},
    ]


def test_preferences_count_at_delivery(app, user):
    user.notify(News(), delay=60)
    asyncio.run(user.notification_preferences.adisable())
    app.drain(advance=60)
    assert states(app) == {"push": ("skipped", "opted_out")}


def test_what_has_no_category_cannot_be_disabled(user):
    user.notification_preferences.disable()
    assert [user.notification_preferences.allows(category, "mail") for category in (None, "news")] == [True, False]


def test_a_recipient_chooses_by_address(app):
    Recipient(mail="Ada@Example.com").notification_preferences.disable("news")
    Recipient(mail="Ada <ada@example.com>", sms="+14155550100").notify(News("a", "mail", "sms"))
    app.drain()
    assert states(app) == {"mail": ("skipped", "opted_out"), "sms": ("sent", None)}
    app.forget(Recipient(mail="ada@example.com"))
    assert Recipient(mail="ada@example.com").notification_preferences.allows("news", "mail")


def test_the_next_owner_of_an_id_inherits_none(app, user, session, save):
    user.notification_preferences.disable()
    session.delete(user)
    session.commit()
    assert save(User()).notification_preferences.allows("news", "mail")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda user: user.notification_preferences.disable(channel="email"), "'mail'"),
        (lambda user: user.notification_preferences.quiet_hours("22:00", "22:00"), "another time"),
        (lambda user: user.notification_preferences.quiet_hours("22:00", "7:00", "Berlin"), "Europe/Berlin"),
        (lambda user: user.notify(Note(), category=""), "such as 'news'"),
        (lambda _: Customer(None).notification_preferences, "needs to know who"),
        (lambda _: Customer(None).notify(News()), "category needs to know who"),
    ],
)
def test_mistakes(user, mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake(user)


def test_quiet_hours_hold_what_would_wake_and_use_no_try(app, user):
    set_clock(app, "2099-06-01 23:30")
    user.notification_preferences.quiet_hours("22:00", "07:00", timezone="Europe/Berlin")
    held = user.notify(News("a", "mail", "sms", "slack", "database"), tries=1, retry_until=60).id
    urgent = user.notify(Note("b", "sms")).id
    app.drain()
    waiting = dict.fromkeys(("mail", "sms", "slack"), ("retrying", "quiet_hours"))
    assert states(app, notification_id=held) == {**waiting, "database": ("sent", None)}
    assert states(app, notification_id=urgent) == {"sms": ("sent", None)}
    assert (app.drain(advance=7.5 * 3600 - 30), app.drain(advance=40)) == (0, 3)
    assert set(states(app, notification_id=held).values()) == {("sent", None)}


@pytest.mark.parametrize(
    ("start", "end", "now", "until"),
    [
        ("22:00", "07:00", "2027-01-01 20:59", None),
        ("22:00", "07:00", "2027-01-01 21:00", "01-02 06:00"),
        ("22:00", "07:00", "2027-01-02 05:59", "01-02 06:00"),
        ("22:00", "07:00", "2027-01-02 06:00", None),
        ("13:00", "15:00", "2027-01-02 13:00", "01-02 14:00"),
        ("22:00", "07:00", "2027-03-27 22:00", "03-28 05:00"),
        ("22:00", "07:00", "2027-10-30 22:00", "10-31 06:00"),
        ("22:00", "02:30", "2027-03-27 22:00", "03-28 01:00"),
        ("22:00", "02:30", "2027-10-31 00:15", "10-31 00:30"),
        ("22:00", "02:30", "2027-10-31 01:15", "10-31 01:30"),
    ],
)
def test_when_berlins_quiet_hours_end_in_utc(start, end, now, until):
    quiet = QuietHours(time.fromisoformat(start), time.fromisoformat(end), "Europe/Berlin")
    found = quiet.end_after(datetime.fromisoformat(now).replace(tzinfo=UTC).timestamp())
    assert (found and f"{datetime.fromtimestamp(found, UTC):%m-%d %H:%M}") == until


@pytest.mark.parametrize(
    "notification", [News("a", "mail"), News("a", Via("mail", snapshot=True)), OwnTemplate("own.html", "mail")]
)
def test_mail_with_a_category_has_a_link_and_one_click_headers(make_app, tmp_path, notification):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / "own.html").write_text("<html><body>Hello</body></html>")
    app = make_app(**LINKS)
    Customer().notify(notification)
    app.drain()
    [kept] = app.sandbox.messages()
    mail = email.message_from_bytes(kept.files["eml"].read_bytes())
    url = mail["List-Unsubscribe"].strip().strip("<>")
    assert url.startswith("https://xn--shp-tna.example/notify/unsubscribe/")
    assert mail["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert (kept.text.count(url), kept.path.read_text("utf-8").count(url)) == (1, 1)
    assert app.unsubscribe_links.read(url.rpartition("/")[2])[:3] == ("Customer:1", "news", "mail")


@pytest.mark.parametrize(("settings", "notification"), [(LINKS, Note("a", "mail")), ({}, News("a", "mail"))])
def test_other_mail_has_none(make_app, settings, notification):
    app = make_app(**settings)
    Customer().notify(notification)
    app.drain()
    assert not any(b"nsubscribe" in path.read_bytes() for path in app.sandbox.messages()[0].files.values())


@pytest.mark.parametrize(
    ("settings", "level", "words"),
    [
        ({}, "warn", "Set url and secret_key"),
        ({**LINKS, "url": "http://a.example"}, "warn", "https"),
        (LINKS, "ok", "/notify"),
    ],
)
def test_the_doctor_says_what_is_missing(make_app, settings, level, words):
    [found] = [finding for finding in examine(make_app(**settings)) if finding.check == "unsubscribe"]
    assert (found.level, words in found.message) == (level, True)


def test_the_async_twins(user):
    preferences = user.notification_preferences

    async def choose():
        await preferences.adisable()
        await preferences.aenable("news", "mail")
        assert [await preferences.aallows("news", channel) for channel in ("mail", "sms")] == [True, False]
        await preferences.aquiet_hours("22:00", "7:00", "Europe/Berlin")
        assert (await preferences.achoices()).quiet == QuietHours(time(22), time(7), "Europe/Berlin")
        await preferences.aclear_quiet_hours()

    asyncio.run(choose())
    assert preferences.choices().quiet is None
