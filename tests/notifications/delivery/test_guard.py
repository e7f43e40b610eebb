"""The staging guard: `allow_only` and `redirect_mail_to`."""

from dataclasses import dataclass, field

import pytest

from notify import (
    Channel,
    ConfigurationError,
    Mailbox,
    MailMessage,
    Notification,
    NotificationSending,
    Provider,
    Recipient,
    Via,
    WebhookRoute,
    listen,
)
from notify.channels.base import Receipt, Report
from notify.channels.mail.original import TEXT, Original, Section
from notify.channels.mail.outgoing import OutgoingMail
from notify.channels.staging import Guard, checked_pattern
from notify.monitoring.alerts import QueueAlert
from tests.monitoring.examining import found, only
from tests.support.shop import Customer, Note, User

QA, DEV, REAL, OTHER = "qa@example.com", "dev@example.com", "ada@customer.test", "bob@customer.test"
GUARD = {"allow_only": ["*@example.com", "+1415555*"]}
HOOK = "https://hooks.customer.test/s3cretpath"
heard = []


class Carrier(Provider):
    def __init__(self):
        self.sent = []

    async def send(self, message, delivery):
        self.sent.append(message)
        self.link = delivery.unsubscribe_url
        return Receipt("id", parts=("part",))


class Pager(Channel):
    def send(self, route, message, delivery):
        raise AssertionError("the sandbox keeps it")


@dataclass
class Letter(Notification):
    cc: list = field(default_factory=list)
    bcc: list = field(default_factory=list)
    how: dict = field(default_factory=dict)

    def via(self, reader):
        return [Via("mail", **self.how)]

    def to_mail(self, reader):
        mail = MailMessage().line("Hello.")
        for method, addresses in ((mail.cc, self.cc), (mail.bcc, self.bcc)):
            for address in addresses:
                method(address)
        return mail

    def to_sms(self, reader):
        return "Hello."

    @classmethod
    def summarize(cls, items):
        return items[0]


class Everywhere(Note):
    to_pager = to_apprise = Note.to_push
    to_webhook = Note.to_database


@pytest.fixture
def carrier():
    return Carrier()


@pytest.fixture
def staging(make_app, carrier):
    settings = {"mail_url": carrier, "sms_url": carrier, "mail_from": "shop@example.com", "sandbox": False}
    links = {"url": "https://shop.example.com", "secret_key": "k" * 16}
    return lambda **guard: make_app(**settings, **links, **guard)


def envelopes(carrier):
    return [[[box.address for box in boxes] for boxes in (mail.to, mail.cc, mail.bcc)] for mail in carrier.sent]


@pytest.mark.parametrize(
    ("pattern", "destination", "is_allowed"),
    [
        ("*@Example.com", "ADA@example.COM", True),
        ("*@bücher.example", "a@xn--bcher-kva.example", True),
        ("*@*.example.com", "a@mail.example.com", True),
        ("*@example.com", "a@example.com.customer.test", False),
        ("*@example.com", "a@notexample.com", False),
        ("*@example.com", "a@exampleXcom", False),
        ("*@example.com", f"{REAL},{QA}", False),
        ("*@example.com", "https://customer.test/a@example.com", False),
        ("+1 (415) 555-*", "+14155550100", True),
        ("+1415555*", "+1415555@customer.test", False),
        ("#staging-*", "#Staging-alerts", True),
        ("*.example.com", "https://hooks.example.com:8443/a", True),
        ("*.example.com", "https://customer.test/hooks.example.com", False),
        ("hooks.example.com", "https://hooks.example.com@customer.test/", False),
        ("https://*.example.com/*", "https://a.example.com/b/c?d", True),
        ("https://*.example.com/*", "https://customer.test/a.example.com/", False),
        ("https://*.example.com/*", "https://customer.test?a.example.com/", False),
        ("ntfy://*", "ntfy://host/topic", True),
        ("*", "", True),
    ],
)
def test_patterns(pattern, destination, is_allowed):
    assert Guard([checked_pattern(pattern)], None).allows(destination) is is_allowed


@pytest.mark.parametrize(
    ("to", "cc", "bcc", "left_out", "redirected"),
    [
        (DEV, [], [], [[DEV], [], []], [[DEV], [], []]),
        (REAL, [], [], None, [[QA], [], []]),
        (Mailbox(REAL, DEV), [], [], None, [[QA], [], []]),
        (f'"<{DEV}>" <{REAL}>', [], [], None, [[QA], [], []]),
        (DEV, [REAL], [OTHER], [[DEV], [], []], [[DEV, QA], [], []]),
        ([REAL, OTHER], [DEV], [], [[], [DEV], []], [[QA], [DEV], []]),
        (REAL, [], [QA], [[], [], [QA]], [[], [], [QA]]),
    ],
)
def test_copies_are_left_out_or_redirected(staging, carrier, to, cc, bcc, left_out, redirected):
    for redirect, expected in ((None, left_out), (QA, redirected)):
        carrier.sent.clear()
        app = staging(**GUARD, redirect_mail_to=redirect)
        Recipient(mail=to).notify_now(Letter(cc, bcc))
        assert envelopes(carrier) == ([expected] if expected else [])
        row = app.deliveries()[0]
        assert row.state == ("sent" if expected else "skipped")
        assert to == DEV or row.reason.startswith("redirected from" if redirect else "not_allowed")
    assert bcc != [OTHER] or OTHER.encode() not in carrier.sent[0].as_bytes()


def test_a_blind_copy_stays_hidden_when_no_to_is_left(staging, carrier):
    app = staging(**GUARD)
    Recipient(mail=REAL).notify_now(Letter(bcc=[DEV, QA]))
    [mail] = carrier.sent
    assert (mail.recipients, app.deliveries()[0].route) == ([DEV, QA], f"{DEV}, {QA}")
    assert [address for address in (DEV, QA, REAL) if address.encode() in mail.as_bytes()] == []


@pytest.mark.parametrize("how", [{}, {"snapshot": True}, {"digest": 60}, {"route": OTHER}])
def test_what_was_queued_before_is_redirected_without_the_unsubscribe_link(staging, carrier, how):
    staging()
    Customer(email=REAL).notify(Letter(how=how), category="news")
    app = staging(redirect_mail_to=QA)
    app.drain()
    app.drain(advance=61)
    [mail] = carrier.sent
    assert (mail.recipients, mail.headers) == ([QA], [("X-Original-To", how.get("route", REAL))])
    assert "/unsubscribe/" not in f"{mail.text} {mail.html} {carrier.link}"
    assert "/notify/preferences" in mail.text


def test_an_allowed_reader_keeps_the_unsubscribe_link(staging, carrier):
    staging(**GUARD, redirect_mail_to=QA)
    Customer(email=DEV).notify_now(Letter(), category="news")
    assert "List-Unsubscribe" in dict(carrier.sent[0].headers)


def test_a_bounce_of_a_redirected_mail_does_not_suppress_the_real_address(staging):
    app = staging(redirect_mail_to=QA)
    Recipient(mail=REAL).notify_now(Letter())
    app.report("mail", Report("part", "failed", "No such mailbox", address_is_dead=True))
    assert [each.address for each in app.suppressions.list()] == [QA]


@pytest.mark.parametrize(("number", "state"), [("(415) 555-0100", "sent"), ("+447700900123", "skipped")])
def test_a_fallback_is_guarded_too(staging, carrier, number, state):
    app = staging(**GUARD, sms_region="US")
    Recipient(mail=REAL, sms=number).notify(Letter(how={"fallback": "sms"}))
    app.drain()
    assert {row.channel: row.state for row in app.deliveries()} == {"mail": "skipped", "sms": state}
    assert len(carrier.sent) == (state == "sent")


@pytest.mark.parametrize(
    ("channel", "allowed", "barred"),
    [
        ("slack", "#staging", "#general"),
        ("slack", "https://hooks.example.com/a", HOOK),
        ("webhook", WebhookRoute("https://hooks.example.com/a"), HOOK),
        ("apprise", "json://localhost/a", "json://localhost/a, json://localhost/b"),
        ("pager", "device-1", "device-2"),
        ("pager", ["device-1"], ["device-1", "device-2"]),
        ("pager", "device-1", {"device": "device-1"}),
    ],
)
def test_other_channels_send_only_to_routes_that_match(make_app, channel, allowed, barred):
    patterns = ["#staging", "hooks.example.com", "json://localhost/a", "device-1"]
    app = make_app(allow_only=patterns, channels={"pager": Pager()})
    for route, reason in ((allowed, None), (barred, "not_allowed")):
        sent = Recipient(**{channel: route}).notify_now(Everywhere("hi", channel))
        assert app.deliveries(notification_id=sent.id)[0].reason == reason
    assert len(app.sandbox.messages()) == 1


@pytest.mark.parametrize("method", ["to", "cc", "bcc"])
def test_a_mail_channel_of_the_apps_own_is_guarded_by_every_address_of_the_message(make_app, monkeypatch, method):
    app = make_app(**GUARD, channels={"mail": Pager()})
    monkeypatch.setattr(Letter, "to_mail", lambda *_: getattr(MailMessage(), method)(REAL))
    Recipient(mail=DEV).notify_now(Letter())
    assert [row.reason for row in app.deliveries()] == ["not_allowed"]


@pytest.mark.parametrize(
    "hidden",
    [{"bcc": [Mailbox(REAL)]}, {"original": Original("id", Section("", TEXT), {}, None, {"esp_extra": {"bcc": REAL}})}],
)
def test_a_channel_that_passes_a_rendered_mail_on_is_guarded_by_its_copies(make_app, hidden):
    class Relay(Pager):
        def compose(self, route, message, delivery):
            return OutgoingMail("Hello", None, "Hello.", None, [Mailbox(route)], **hidden)

    app = make_app(**GUARD, channels={"mail": Relay()})
    Recipient(mail=DEV).notify_now(Letter())
    assert [row.reason for row in app.deliveries()] == ["not_allowed"]


def test_a_redirect_alone_stops_the_other_channels_but_not_the_inbox(staging, carrier, save):
    app = staging(redirect_mail_to=QA)
    user = save(User())
    user.notify_now(Note("hi", "sms", "database"))
    assert {row.channel: row.reason for row in app.deliveries()} == {"sms": "not_allowed", "database": None}
    assert (carrier.sent, len(user.inbox.all())) == ([], 1)


def test_a_worker_without_the_guard_does_not_send_what_was_queued_under_it(staging, carrier):
    staging(redirect_mail_to=QA)
    Recipient(mail=REAL).notify(Letter())
    (app := staging()).drain()
    assert (carrier.sent, "allow_only" in app.failed.list()[0].error) == ([], True)


def test_an_alert_that_is_not_allowed_counts_as_not_sent(staging, carrier):
    app = staging(**GUARD, alerts={"to": {"mail": REAL}})
    assert (app.alerts._send(QueueAlert("depth", "default", "Busy.", "Shop"), "mail"), carrier.sent) == (False, [])


def test_the_fake_is_guarded(staging):
    staging(**GUARD)
    with Notification.fake() as fake:
        Recipient(mail=REAL).notify(Letter())
    assert [skip.reason for skip in fake.skipped] == ["not_allowed"]


def test_a_listener_sees_the_final_route_and_message_and_cannot_add_an_address(staging, carrier):
    staging(redirect_mail_to=QA)
    seen = []

    @listen
    def archive(event: NotificationSending):
        seen.append((list(event.route), event.message.recipients))
        event.message.bcc.append(Mailbox(OTHER))

    Recipient(mail=REAL).notify_now(Letter())
    assert (seen, carrier.sent[0].recipients) == ([([Mailbox(QA)], [QA])], [QA])


def remember(event: NotificationSending):
    heard.append((event.route, event.message))


class Subscriber(Customer):
    webhook_url = HOOK


def test_a_queued_listener_gets_the_route_as_the_log_shows_it(app):
    heard.clear()
    listen(remember)
    listen(queued=True)(remember_later)
    Subscriber().notify_now(Everywhere("hi", "webhook"))
    stored = app.store.query(lambda c: c.exec_driver_sql("SELECT envelope FROM notify_jobs").scalar_one())
    app.drain()
    assert ("s3cret" in stored, heard[0][0], heard[1]) == (False, HOOK, ("hooks.customer.test", None))


def remember_later(event: NotificationSending):
    remember(event)


def test_the_variables_turn_it_on_and_the_doctor_says_so(make_app, monkeypatch):
    assert found(make_app(), "guard") == []
    monkeypatch.setenv("NOTIFY_ALLOW_ONLY", f"*@example.com, +1 415 555*,{HOOK},")
    monkeypatch.setenv("NOTIFY_REDIRECT_MAIL_TO", f"QA <{QA}>")
    app = make_app()
    assert only(app, "guard", "warn").endswith(f"*@example.com, +1415555*, https://…. Other mail goes to {QA}.")
    assert "s3cret" not in repr(app.settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"allow_only": []}, "at least one"),
        ({"allow_only": True}, "give a list"),
        ({"allow_only": [5]}, "is text"),
        ({"allow_only": [""]}, "is text"),
        ({"allow_only": "@example.com"}, r"Write '\*@example.com'"),
        ({"allow_only": '["*@example.com"]'}, "use commas"),
        ({"allow_only": f"Dev <{DEV}>"}, "bare pattern"),
        ({"allow_only": f"{HOOK} #a"}, "bare pattern"),
        ({"allow_only": [f"{QA},{DEV}"]}, "several"),
        ({"redirect_mail_to": "qa"}, "no @-sign"),
        ({"redirect_mail_to": f"{QA}, {DEV}"}, "more than one"),
    ],
)
def test_a_bad_setting_is_refused(make_app, settings, cause):
    with pytest.raises(ConfigurationError, match=f"{next(iter(settings))}.*{cause}") as raised:
        make_app(**settings)
    assert "s3cret" not in str(raised.value)
