from datetime import UTC, datetime, timedelta
from pathlib import Path

from notify import Via, configure
from tests.support.forum import Commented, News
from tests.support.shop import Note, User


def ada(**fields):
    return User(**{"email": "ada@example.com", "phone": "+14155550100", "slack": "#a", **fields})


def test_preferences_set_in_the_test_apply_with_no_database(notify_fake):
    user, other, now = ada(), ada(), datetime.now(UTC)
    user.notification_preferences.disable("news", "mail")
    user.notification_preferences.quiet_hours(*(f"{now + timedelta(hours=shift):%H:%M}" for shift in (-1, 1)))
    for each in (user, other):
        each.notify(News("a", "mail", "sms"))
    notify_fake.assert_sent_to(user, News, channels=["sms"])
    notify_fake.assert_sent_to(other, News, channels=["mail", "sms"])
    assert (notify_fake.skipped[0].reason, list(notify_fake.sent(to=user)[0].held)) == ("opted_out", ["sms"])
    assert list(Path().glob("*.db")) == []


def test_a_fallback_goes_or_is_shown(notify_fake):
    note = Note("hello", Via("slack", fallback=Via("sms", fallback="mail")))
    ada(slack=None).notify(note), ada().notify(note)
    fell, stood = notify_fake.sent()
    assert (fell.channels, stood.channels) == (["sms"], ["slack"])
    assert stood.fallbacks["slack"].sms.text == "hello"
    assert stood.fallbacks["slack"].fallbacks["sms"].mail.subject == "hello"


def test_digests_and_cancel(notify_fake):
    app, user = configure(), ada()
    ids = [user.notify(Commented(text, post)).id for text, post in [("a", 1), ("b", 1), ("oops", 1), ("c", 2)]]
    app.cancel(ids[2])
    merged, lone = notify_fake.digests(to=user)
    assert (len(merged.items), merged.mail.subject, merged.mail.text.split()) == (2, "Comments", ["[a]", "[b]"])
    assert (lone.notification.text, notify_fake.skipped[0].reason) == ("c", "cancelled")
