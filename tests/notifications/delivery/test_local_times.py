"""Local times, the recipient's choice of frequency, and the end of quiet hours."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import event, select

from notify import Category, Fail, LocalTime, Notification, Recipient, Retry, UsageError, Via, send_to_many
from notify.store import tables
from tests.jobs.samples import Unique
from tests.notifications.delivery.test_preferences import set_clock
from tests.support.forum import Commented, News
from tests.support.shop import Customer, Note, User

NINE = LocalTime("09:00")
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
CHANGES = [
    ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/New_York", "2024-11-03"),
    ("America/Santiago", "2024-04-07"),  # midnight is repeated
    ("America/Santiago", "2024-09-08"),  # and skipped
    ("America/Havana", "2024-11-03"),
    ("America/St_Johns", "2010-11-07"),  # back into the day before
    ("Australia/Lord_Howe", "2024-10-06"),  # half an hour
    ("Antarctica/Troll", "2024-10-27"),  # two hours
    ("Pacific/Apia", "2011-12-30"),  # a whole day
    ("Asia/Kathmandu", "2024-01-01"),
]


@dataclass
class Traveller(Customer):
    timezone: object = None


class Morning(Commented):
    def via(self, user):
        return [Via("push", digest=NINE)]


class Replied(Commented, category="comments"):
    def via(self, user):
        return [self.channel]

    def to_database(self, user):
        return {"text": self.text}

    def to_slack(self, user):
        return self.text


class Capped(Replied):
    def via(self, user):
        return [Via(self.channel, cap="2/day")]


class Keyless(Replied):
    def digest_key(self):
        return self.invoice.id


def due(app, zone="UTC"):
    times = app.store.query(lambda c: c.scalars(select(tables.jobs.c.due_at).order_by(tables.jobs.c.due_at)).all())
    return [f"{datetime.fromtimestamp(each + 0.01, ZoneInfo(zone)):%a %H:%M}" for each in times]


@pytest.fixture
def monday(app):
    set_clock(app, "2031-03-03 12:00", "UTC")


@given(
    st.sampled_from(CHANGES),
    st.integers(-100, 60),
    st.sampled_from(["0:00", "0:30", "1:00", "1:30", "2:00", "2:15", "2:30", "3:00", "9:00", "23:30"]),
    st.just(DAYS) | st.sets(st.sampled_from(DAYS), min_size=1),
)
def test_a_local_time_comes_when_the_clock_first_reaches_it(change, halves, at, days):
    zone, wanted = ZoneInfo(change[0]), time(*map(int, at.split(":")))
    start = int(datetime.fromisoformat(f"{change[1]}T00:00Z").timestamp()) + halves * 1800

    def shown(moment):
        return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)

    reached = max(map(shown, range(start - 86400, start + 1, 60)))
    ahead = (datetime.combine(reached.date() + timedelta(days=number), wanted) for number in range(9))
    target = next(each for each in ahead if each > reached and DAYS[each.weekday()] in days)
    expected = next(moment for moment in range(start, start + 9 * 86400, 900) if shown(moment) >= target)
    assert LocalTime(at, days).next_after(start, zone) == expected


def test_a_local_time_is_checked_and_can_be_stored(app):
    assert LocalTime("9am", ["Thursday", "MON"]) == LocalTime(time(9), days=("mon", "thu"))
    assert LocalTime("9:00", "mon").days == ("mon",)
    for at, days in (("25:00", None), (9, None), ("9:00", []), ("9:00", ["mo"]), ("9:00", [0]), ("9:00", 1)):
        with pytest.raises(UsageError):
            LocalTime(at, days)
    assert [Unique(value=NINE).dispatch().queued for _ in range(2)] == [1, 0]


def test_a_delay_is_in_each_recipients_zone_and_else_in_the_apps(make_app):
    app = make_app(timezone="Europe/Berlin")
    set_clock(app, "2031-03-03 12:00", "UTC")
    zones = ["America/New_York", ZoneInfo("Asia/Tokyo"), "America/New_York", None, "nowhere", 7]
    send_to_many([*(Traveller(n, timezone=zone) for n, zone in enumerate(zones)), Customer()], Note(), delay=NINE)
    Unique().dispatch(delay=NINE)
    assert due(app) == ["Mon 14:00"] * 2 + ["Tue 00:00"] + ["Tue 08:00"] * 5


def test_an_address_can_be_given_a_zone(app, monday):
    for zone in ("Asia/Tokyo", ZoneInfo("America/New_York"), None):
        reader = Recipient(push=str(zone), timezone=zone)
        reader.notify(Note(), delay=NINE), reader.notify(Morning("a"))
    app.drain()
    assert due(app) == ["Mon 14:00"] * 2 + ["Tue 00:00"] * 2 + ["Tue 09:00"] * 2
    assert vars(reader).keys() == {"name", "locale", "routes"}
    with pytest.raises(UsageError, match="Asia/Tokyo"):
        Recipient(push="device", timezone="Tokyo")


@pytest.mark.parametrize(
    ("call", "own", "expected"),
    [(2 * 86400, NINE, "Thu 09:00"), (NINE, 600, "Tue 09:10"), (None, LocalTime("9:00", ["mon", "sat"]), "Sat 09:00")],
)
def test_a_vias_delay_follows_the_calls(app, monday, call, own, expected):
    Customer().notify(Note("a", Via("push", delay=own)), delay=call)
    assert due(app) == [expected]


def test_the_zone_of_a_model_that_has_expired_and_left_its_session(app, monday, user, session, monkeypatch):
    monkeypatch.setattr(User, "timezone", property(lambda user: user.name and "Asia/Tokyo"), raising=False)
    session.expire(user), session.expunge(user)
    user.notify(Note(), delay=NINE)
    assert due(app) == ["Tue 00:00"]


def test_a_fallbacks_local_time_counts_from_when_it_is_called_for(app, monday, push):
    push.script = [Fail("never")]
    Traveller(timezone="Asia/Tokyo").notify(Note("a", Via("push", fallback=Via("mail", delay=NINE))), delay=86400)
    app.drain(advance=86400)
    assert due(app, "Asia/Tokyo") == ["Wed 09:00"]


@pytest.mark.databases
def test_a_digest_goes_at_nine_in_each_zone_over_a_clock_change(app, push):
    set_clock(app, "2031-03-29 12:00", "UTC")
    for text in "ab":
        send_to_many([Traveller(1, timezone="Europe/Berlin"), Traveller(2)], Morning(text))
        app.drain(), app.clock.advance(3600)
    assert due(app) == ["Sun 07:00", "Sun 09:00"]
    app.drain(advance=17 * 3600 + 1)
    assert push.sent == [("device-1", ["a", "b"])]


@pytest.mark.databases
@pytest.mark.parametrize(("frequency", "expected"), [("daily", "Tue 09:00"), ("weekly", "Mon 09:00")])
def test_a_recipient_may_ask_for_a_digest(app, monday, push, frequency, expected):
    reader = Traveller(timezone="Asia/Tokyo")
    for text in "ab":
        send_to_many([reader, Customer(2)], Replied(text, channel="push"))
    asyncio.run(reader.notification_preferences.afrequency(frequency, category="comments", channel="push"))
    app.drain()
    assert (sorted(push.messages), due(app, "Asia/Tokyo")) == (["a", "b"], [expected])
    app.drain(advance=7 * 86400)
    assert push.sent[2:] == [("device-1", ["a", "b"])]


def test_the_send_call_reads_no_preferences(app):
    Customer().notify(Replied("a"))
    statements = []
    event.listen(app.store.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    Customer().notify(Replied("b"))
    assert statements and not any("notify_preferences" in each for each in statements)


def test_what_a_frequency_does_not_delay(app, push):
    Customer().notification_preferences.frequency("weekly")
    Customer().notify(Replied("no category", channel="push"), category=None)
    Customer().notify(News("no summarize"))
    Customer().notify(Replied("snapshot", channel="push"), snapshot=True)
    Customer().notify(Keyless("no key", channel="push"))
    Customer().notify_now(Replied("now", channel="push"))
    Customer().notify(Replied("inbox", channel="database"))
    app.drain()
    assert (len(push.sent), Customer().inbox.unread_count(), due(app)) == (5, 1, [])


@pytest.mark.parametrize("is_faked", [False, True])
def test_a_frequency_does_not_delay_a_required_category(make_app, push, is_faked):
    app = make_app(categories={"comments": Category(required=True)})
    fake = Notification.fake() if is_faked else None
    Customer().notification_preferences.frequency("daily")
    Customer().notify(Replied("a", channel="push"))
    app.drain()
    assert (len(fake.sent()), fake.digests()) == (1, []) if fake else push.messages == ["a"]


def test_a_choice_replaces_the_classes_digest_and_leaves_an_open_one_its_time(app, monday, push):
    for frequency in ("weekly", "daily", "now", None, "weekly"):
        Customer().notification_preferences.frequency(frequency, category="comments")
        Customer().notify(Commented(str(frequency), channel="push"), category="comments")
        app.drain()
    assert (push.messages, due(app)) == (["now"], ["Mon 12:15", "Tue 09:00", "Mon 09:00"])
    app.drain(advance=7 * 86400)
    assert sorted(push.messages[1:], key=str) == ["None", ["weekly", "weekly"], "daily"]


def test_a_narrower_choice_wins_until_a_wider_one_replaces_it(app):
    preferences = Customer().notification_preferences

    def chosen():
        return [preferences.choices().frequency_of(*each) for each in (("a", "mail"), ("a", "sms"), ("b", "mail"))]

    preferences.frequency("weekly"), preferences.frequency("now", "a"), preferences.frequency(None, "a", "sms")
    assert chosen() == ["now", None, "weekly"]
    preferences.frequency("daily", channel="mail")
    assert chosen() == ["daily", None, "daily"]
    for mistake in (("hourly",), ("daily", "a", "mial"), ("daily", "a", "database")):
        with pytest.raises(UsageError):
            preferences.frequency(*mistake)


def test_a_chosen_digest_goes_to_the_address_of_its_own_time(app, user, session):
    user.notification_preferences.frequency("daily")
    user.notify(Replied("a"))
    app.drain()
    user.email = "new@example.com"
    session.commit()
    app.drain(advance=86400)
    assert [row.route for row in app.deliveries(state="sent")] == ["new@example.com"]


def test_items_go_one_by_one_where_the_summary_has_no_renderer(app, user):
    user.notification_preferences.frequency("daily")
    for text in "abc":
        user.notify(Replied(text, channel="slack"))
    app.drain(), app.drain(advance=86400)
    assert ([row.state for row in app.deliveries()], len(app.sandbox.messages())) == (["sent"] * 3, 3)


@pytest.mark.databases
def test_items_that_go_one_by_one_keep_to_their_cap(app, user):
    user.notification_preferences.frequency("daily")
    for text in "abcde":
        user.notify(Capped(text, channel="slack"))
    app.drain(), app.drain(advance=86400)
    assert sorted(row.reason if row.state != "sent" else "sent" for row in app.deliveries()) == [
        *["capped"] * 3,
        *["sent"] * 2,
    ]


def test_the_fake_has_no_digest_of_items_that_go_one_by_one(app, user):
    with Notification.fake() as fake:
        user.notification_preferences.frequency("daily")
        for text in "ab":
            user.notify(Replied(text, channel="slack"))
    assert (len(fake.sent()), fake.digests()) == (2, [])


def test_a_choice_does_not_move_a_retry_into_a_digest(app, push):
    push.script = [Retry("later", after=60)]
    Customer().notify(Replied("a", channel="push"))
    app.drain()
    Customer().notification_preferences.frequency("weekly")
    app.drain(advance=61)
    assert push.messages == ["a"]


def test_the_fake_follows_the_choice(app):
    with Notification.fake() as fake:
        Customer(1).notification_preferences.frequency("daily"), Customer(2).notification_preferences.frequency("now")
        for text in "ab":
            send_to_many([Customer(1), Customer(2), Customer(3)], Replied(text))
            Customer(2).notify(Commented(text), category="comments")
        Customer(1).notification_preferences.quiet_hours("22:00", "7:00")
        Customer(1).notification_preferences.clear_quiet_hours()
    assert [(digest.recipient.id, len(digest.items)) for digest in fake.digests()] == [(1, 2)]


@pytest.mark.databases
@pytest.mark.parametrize("reader", [Customer(), "address"])
def test_changing_quiet_hours_moves_what_they_hold(app, monday, reader):
    reader = Recipient(mail="ada@example.com") if reader == "address" else reader
    for each in (reader, Customer(2)):
        each.notification_preferences.quiet_hours("11:00", "20:00")
        each.notify(News("a", "mail"))
    reader.notify(News("later", "mail"), delay=8 * 3600)
    app.drain()
    reader.notification_preferences.quiet_hours("11:00", "14:00")
    app.drain()
    assert due(app) == ["Mon 14:00", "Mon 20:00", "Mon 20:00"]
    reader.notification_preferences.clear_quiet_hours()
    app.drain()
    assert (len(app.deliveries(state="sent")), due(app)) == (1, ["Mon 20:00"] * 2)


def test_ending_quiet_hours_sends_a_held_digest_but_no_open_one_and_no_retry(app, monday, push):
    push.disturbs, push.script, preferences = True, [Retry("later", after=7200)], Customer().notification_preferences
    Customer().notify(News("retry"))
    app.drain()
    preferences.quiet_hours("11:00", "20:00")
    for post, window in enumerate((60, 3600)):
        Customer().notify(Commented(f"{window} s", post, "push", window), category="comments")
    app.drain(), app.drain(advance=61)
    preferences.clear_quiet_hours()
    app.drain()
    assert (push.messages, due(app)) == (["60 s"], ["Mon 13:00", "Mon 14:00"])


def test_quiet_hours_that_end_between_a_claim_and_its_commit(app, monday):
    Customer().notification_preferences.quiet_hours("11:00", "20:00")
    Customer().notify(News("a", "mail"))
    [partition] = app.queue.heads()
    [attempt] = map(app.runner().open, app.queue.claim(partition, 1, app.clock.now(), "token", 60))
    app.runner().prepare([attempt])
    Customer().notification_preferences.clear_quiet_hours()
    app.runner().settle([app.runner().conclude(attempt, attempt.problem)])
    app.drain()
    assert [row.state for row in app.deliveries()] == ["sent"]
