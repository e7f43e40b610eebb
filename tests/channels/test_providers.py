"""Users' own providers, the schemes that pick one, and failover between any of them."""

import asyncio
import email
import threading

import pytest

from notify import (
    ConfigurationError,
    DeliveryError,
    Fail,
    InvalidRoute,
    NotConfigured,
    Provider,
    ProviderDown,
    Recipient,
    Release,
    Retry,
    UnknownOutcome,
)
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, attempt, channel_for, run, send
from tests.support.shop import Note
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer

NUMBER = "+14155550100"


class Own(Provider):
    def __init__(self, error=None, *, is_certain=False):
        self.error, self.is_certain, self.messages, self.closed = error, is_certain, [], False

    def send(self, message, delivery):
        self.messages.append(message)
        if self.error:
            delivery.may_have_sent = not self.is_certain
            raise self.error
        return "own-1"

    def close(self):
        self.closed = True


class FromUrl(Provider):
    def __init__(self, url):
        self.url = url

    async def send(self, message, delivery):
        raise Fail(f"{self.url} refused it")


def test_an_instance_stands_in_place_of_a_url(make_app):
    mail, sms = Own(), Own()
    app = make_app(sandbox=False, mail_url=mail, mail_from="shop@example.com", sms_url=[sms], sms_from="Shop")
    Recipient(mail=ADA, sms=NUMBER).notify(Note("Hello", "mail", "sms"))
    app.drain()
    assert [(row.state, row.provider_id) for row in app.deliveries()] == [("sent", "own-1")] * 2
    assert [(m.subject, m.sender.address, m.recipients) for m in mail.messages] == [
        ("Hello", "shop@example.com", [ADA])
    ]
    assert [(m.text, m.sender, m.to) for m in sms.messages] == [("Hello", "Shop", NUMBER)]
    app.close()
    assert mail.closed
    assert sms.closed


@pytest.mark.parametrize(
    ("error", "is_certain", "goes_on"),
    [
        (ProviderDown("no"), False, True),
        (Release("no"), False, True),
        (NotConfigured("no"), False, True),
        (Retry("no"), True, True),
        (Fail("no"), True, True),
        (Retry("no"), False, False),
        (Fail("no"), False, False),
        (InvalidRoute("no"), True, False),
        (UnknownOutcome("no"), False, False),
        (KeyError("no"), False, False),
    ],
)
def test_the_next_provider_is_asked_only_when_the_message_was_not_accepted(make_app, error, is_certain, goes_on):
    first, second = Own(error, is_certain=is_certain), Own()
    app = make_app(sandbox=False, mail_url=[first, second], mail_from="shop@example.com", sms_url=[first, second])
    Recipient(mail=ADA, sms=NUMBER).notify(Note("Hello", "mail", "sms"))
    app.drain()
    assert (len(first.messages), len(second.messages)) == (2, 2 if goes_on else 0)
    assert [row.state == "sent" for row in app.deliveries()] == [goes_on] * 2


@pytest.mark.parametrize(
    ("status", "parts", "goes_on"),
    [(200, ["9"], True), (200, ["5"], True), (503, [], True), (200, ["0", "9"], False), (520, [], False)],
)
def test_vonage_is_followed_only_when_it_took_no_part(make_app, monkeypatch, status, parts, goes_on):
    second = Own()
    with VonageServer() as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_path)
        server.reply(status, {"messages": [{"status": part, "message-id": "A"} for part in parts]})
        account = {"vonage_key": server.key, "vonage_secret": server.secret, "vonage_host": server.host}
        app = make_app(sandbox=False, sms_url=["vonage://", second], sms_from="Shop", **account)
        Recipient(sms=NUMBER).notify(Note("Hello", "sms"))
        app.drain()
    assert (len(server.requests), len(second.messages)) == (1, goes_on)


def test_a_provider_gets_neither_a_suppressed_address_nor_one_that_has_the_mail():
    own, delivery = Own(), a_delivery()
    with SmtpServer() as server:
        server.reply("RCPT", "554 5.7.1 Relay access denied", address=BOB)
        channel = channel_for(server.url, own)
        channel.leave_out([EVE], delivery)
        send(channel, [ADA, BOB], a_message().bcc(EVE), delivery)
    [mail] = own.messages
    assert (server.messages[0].recipients, mail.recipients, mail.bcc) == ([ADA], [BOB], [])
    assert email.message_from_bytes(mail.as_bytes())["Message-ID"] == server.messages[0].parsed["Message-ID"]


def test_a_provider_gets_no_more_at_once_than_its_concurrency_whichever_mailer_asks():
    class Narrow(Provider):
        concurrency, running, most = 2, 0, 0

        async def send(self, message, delivery):
            self.running += 1
            self.most = max(self.most, self.running)
            await asyncio.sleep(0)
            self.running -= 1

    async def scenario():
        await asyncio.gather(*(attempt(channel, message=a_message().mailer(name)) for name in [None, "bulk"] * 4))

    narrow = Narrow()
    channel = channel_for(narrow, bulk=[narrow])
    run(channel, scenario())
    assert narrow.most == 2


def test_an_entry_point_adds_a_scheme_and_its_key_stays_out_of_errors(make_app, tmp_path, monkeypatch):
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[notify.sms_providers]\nacme = {__name__}:FromUrl\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NOTIFY_SMS_URL", "acme://Key-One-123, acme://id:Key-Two-456@host")
    app = make_app(sandbox=False)
    assert len(app.settings.sms_url) == 2
    with pytest.raises(DeliveryError, match="refused it") as raised:
        Recipient(sms=NUMBER).notify_now(Note("Hello", "sms"))
    assert "Key-" not in f"{raised.value} {app.deliveries()[0].reason}"
    with pytest.raises(ConfigurationError, match="mail_url must start with smtp:// or smtps://"):
        make_app(mail_url="acme://key")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("sinch://id:hunter2", "must start with vonage:// or twilio://"),
        ("vonage://id:hunter2", "Set vonage_key"),
        (Own, "an instance of a Provider subclass"),
        (Provider(), r"with send\(self"),
    ],
)
def test_what_is_no_provider_is_refused(make_app, given, cause):
    with pytest.raises(ConfigurationError, match=f"^sms_url .*{cause}") as raised:
        make_app(sms_url=given)
    assert "hunter2" not in str(raised.value)


class Slow(Own):
    def __init__(self, error=None):
        super().__init__(error)
        self.entered, self.may_end = threading.Event(), threading.Event()

    def send(self, message, delivery):
        self.entered.set()
        self.may_end.wait(30)
        return super().send(message, delivery)


def test_a_sync_provider_that_overruns_its_timeout_is_not_retried_while_it_runs(make_app):
    slow = Slow()
    app = make_app(sandbox=False, sms_url=slow)
    Recipient(sms=NUMBER).notify(Note("Hello", "sms"), timeout=0.2)
    app.drain()
    slow.may_end.set()
    [row] = app.deliveries()
    assert row.state == "failed"
    assert "cannot be stopped" in row.reason


@pytest.mark.parametrize("error", [None, ProviderDown("no")])
def test_a_stop_waits_for_a_sync_provider_and_asks_no_other(error):
    slow, second = Slow(error), Own()
    channel = channel_for(slow, second)

    async def stopped():
        delivery = a_delivery()
        task = asyncio.create_task(channel.send(ADA, channel.compose(ADA, a_message(), delivery), delivery))
        await asyncio.to_thread(slow.entered.wait)
        task.cancel()
        asyncio.get_running_loop().call_later(0.05, slow.may_end.set)
        await asyncio.wait([task])
        return len(slow.messages), None if task.cancelled() else task.result().provider_id

    assert asyncio.run(stopped()) == (1, None if error else "own-1")
    assert not second.messages
