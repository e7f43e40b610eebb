"""What SES, SendGrid and Mailgun must all do."""

import asyncio
import json
import threading
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from email import message_from_bytes

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify import MailMessage, Notification, Recipient
from notify.channels.base import Receipt, Report
from notify.channels.callbacks import BadCallback, Unauthenticated
from notify.channels.mail.providers import mailgun, sendgrid, ses
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotConfigured, NotifyError, ProviderDown
from notify.testing import HttpResponse, ProviderConformance
from notify.web import portal
from tests.channels.mail.apis import UNSUBSCRIBE, Backup, provider_at, reports_by
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, all_text_of, channel_for, run, send
from tests.support import sendgrid_server, ses_server
from tests.support.mailgun_server import MailgunServer
from tests.support.sendgrid_server import SendGridServer
from tests.support.ses_server import SesServer
from tests.support.web import serving

SERVERS = {"ses": SesServer, "sendgrid": SendGridServer, "mailgun": MailgunServer}
MODULES = {"ses": ses, "sendgrid": sendgrid, "mailgun": mailgun}


@pytest.fixture(params=SERVERS)
def name(request):
    return request.param


@pytest.fixture
def server(name):
    with SERVERS[name]() as server:
        yield server


def listener(server, provider=None):
    provider = provider or provider_at(server.url(events=True))
    if isinstance(server, SesServer):
        provider.topics.fetch = server.fetch
    return provider


def content_of(server):
    mail = server.messages[-1]
    if isinstance(server, SendGridServer):
        return "".join(f"{name}: {value}\r\n" for name, value in mail["headers"].items()).encode()
    return mail["message"][0] if "message" in mail else b64decode(mail["Content"]["Raw"]["Data"])


class TestSes(ProviderConformance):
    keys, provider_id = (SesServer.key_id, SesServer.key), "ses-1"
    accepted = HttpResponse(200, {"MessageId": "ses-1"})
    refused = ses_server.refusal(400, "MessageRejected", "Message contains a virus.")
    throttled = ses_server.refusal(429, "TooManyRequestsException", "Maximum sending rate exceeded.")

    def provider(self, endpoint):
        return f"ses://{':'.join(self.keys)}@eu-central-1?endpoint={endpoint}"


class TestSendGrid(ProviderConformance):
    keys, provider_id = (SendGridServer.key,), "sg-1"
    accepted = HttpResponse(202, "", {"X-Message-Id": "sg-1"})
    refused = sendgrid_server.refusal(400, "The attachment content is required.")
    throttled = sendgrid_server.refusal(429, "too many requests")

    def provider(self, endpoint):
        return f"sendgrid://{self.keys[0]}?endpoint={endpoint}"


class TestMailgun(ProviderConformance):
    keys, provider_id = (MailgunServer.key,), "<1@example.com>"
    accepted = HttpResponse(200, {"id": "<1@example.com>", "message": "Queued. Thank you."})
    refused = HttpResponse(400, {"message": "to parameter is not a valid address."})
    throttled = HttpResponse(429, {"message": "Too many requests"})

    def provider(self, endpoint):
        return f"mailgun://{self.keys[0]}@mg.example.com?endpoint={endpoint}"


def test_a_mail_has_its_message_id_and_unsubscribe_headers(server):
    delivery = a_delivery(unsubscribe_url=UNSUBSCRIBE)
    assert send(channel_for(server.url()), delivery=delivery).parts == ()
    for header in (f"Message-ID: <{delivery.id}@example.com>", f"List-Unsubscribe: <{UNSUBSCRIBE}>"):
        assert f"{header}\r\n".encode() in content_of(server).replace(b"\r\n ", b" ")
    assert b"List-Unsubscribe-Post: List-Unsubscribe=One-Click" in content_of(server)


@pytest.mark.parametrize("left_out", [[ADA], [BOB], [EVE], [ADA, BOB], [BOB, EVE]])
@pytest.mark.parametrize("why", ["accepted", "refused"])
def test_an_address_that_is_left_out_does_not_get_the_mail(server, left_out, why):
    message = a_message().cc([BOB, ADA.replace("a", "A", 1)]).bcc([EVE, "zoe@example.com"])
    progress = {why: left_out if why == "accepted" else dict.fromkeys(left_out, "It is suppressed")}
    send(channel_for(server.url()), ADA, message, a_delivery(progress=progress))
    (mail,) = server.messages
    assert sorted(server.recipients_of(mail)) == sorted({ADA, BOB, EVE, "zoe@example.com"} - {*left_out})
    assert b"zoe@" not in content_of(server)


def test_a_large_file_is_encoded_off_the_loop_and_arrives_whole(server, name, monkeypatch):
    threads, data = [], bytes(range(251)) * 5000
    owner, method = (ses.SesProvider, "_request") if name == "ses" else (MODULES[name], "_body")
    encode = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: threads.append(threading.current_thread()) or encode(*args))
    for message in (a_message(), a_message().attach_data(data, "big.bin")):
        assert isinstance(send(channel_for(server.url()), ADA, message), Receipt)
    assert [thread is threading.current_thread() for thread in threads] == [True, False]
    if name == "sendgrid":
        assert b64decode(server.messages[1]["attachments"][0]["content"], validate=True) == data
    else:
        assert [*message_from_bytes(content_of(server)).walk()][-1].get_payload(decode=True) == data


def test_the_size_limit_counts_the_encoded_mail_and_one_over_it_goes_to_the_next_provider(server):
    provider, message = provider_at(server.url()), a_message().attach_data(bytes(80_000), "big.bin")
    provider.most_bytes = 100_000
    error = send(channel_for(provider), ADA, message)
    assert type(error) is Fail and "up to 100,000 bytes" in str(error)
    send(channel_for(provider, backup := Backup()), ADA, message)
    assert (len(backup.mails), server.requests) == (1, [])


def test_a_wrong_key_is_found_by_the_check_and_fails_over(server):
    channel = channel_for(server.url())
    assert "accepts the key" in run(channel, channel.check())
    url = server.url().replace(server.key, "Wrong-Key-77")
    with pytest.raises(ProviderDown) as found:
        run(channel := channel_for(url), channel.check())
    assert type(error := send(channel)) is ProviderDown
    assert "Wrong-Key-77" not in all_text_of(found.value) + all_text_of(error)
    send(channel_for(url, backup := Backup()))
    assert (len(backup.mails), server.messages) == (1, [])


@pytest.mark.parametrize("status", [200, 400, 404, 500])
def test_a_page_that_is_not_the_api_fails_the_check(server, status):
    server.reply(status, "<html>Hello</html>")
    with pytest.raises(ProviderDown) as found:
        run(channel := channel_for(server.url()), channel.check())
    assert "message" not in str(found.value)


def test_a_bounce_names_the_part_that_the_send_returned(server):
    receipt = send(channel_for(server.url(events=True)))
    (report,) = reports_by(listener(server), server.bounce(server.messages[0], ADA))
    assert ((report.part,), report.state, report.address, report.address_is_dead) == (
        receipt.parts,
        "failed",
        ADA,
        True,
    )
    assert "No such user" in report.reason


def test_no_event_is_taken_until_events_are_set_up(server):
    with pytest.raises(NotConfigured):
        reports_by(provider_at(server.url()), server.signed({}))


class Invoice(Notification):
    def via(self, recipient):
        return ["mail"]

    def to_mail(self, recipient):
        return MailMessage().line("Thank you.")


def test_a_bounce_at_the_portal_fails_the_delivery_and_suppresses_the_address(server, name, make_app):
    provider = listener(server)
    app = make_app(sandbox=False, mail_url=[provider], mail_from="shop@example.com", secret_key="k" * 40)
    Recipient(mail=ADA).notify(Invoice())
    app.drain()
    bounce = server.bounce(server.messages[0], ADA)
    with (
        serving(portal(authenticate=lambda request: None)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        post = lambda body: client.post(f"/receipts/{name}", content=body, headers=bounce.headers)  # noqa: E731
        assert post(bounce.body).is_success and post(bounce.body).is_success
        assert post(bounce.body.replace(b"ada@", b"bob@")).status_code == 401
    assert [(row.state, row.provider) for row in app.deliveries()] == [("failed", name)]
    assert [row.address for row in app.suppressions.list()] == [ADA]


WORDS = """id message Message MessageId errors __type event email type reason status bounce dropped delivered failed
severity permanent recipient delivery-status code user-variables notify_delivery_id signature timestamp token
event-data eventType Bounce Delivery Complaint Reject delivery recipients mail messageId destination emailAddress
bouncedRecipients complaint complainedRecipients Type TopicArn Notification ada@example.com""".split()  # noqa: SIM905
PHRASES = ["try again after ", "limit exceeded", "not verified", "Daily message quota", "credits exceeded", "\ud800"]
TEXT = st.sampled_from(WORDS) | st.lists(st.sampled_from(PHRASES) | st.text(max_size=8), max_size=3).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)


def test_no_reply_crashes_the_provider_or_blames_the_address(server, name):
    send(channel_for(backup := Backup()))
    provider = provider_at(server.url())

    @given(
        st.sampled_from([200, 201, 202, 301, 400, 401, 403, 404, 413, 420, 429, 500, 503]),
        JSON | st.binary(max_size=20) | TEXT.map(lambda text: {"message": text, "errors": [{"message": text}]}),
    )
    def check(status, body):
        server.reply(status, body if isinstance(body, bytes) else json.dumps(body))
        try:
            runner.run(provider.send(backup.mails[0], delivery := a_delivery()))
        except NotifyError as error:
            assert not isinstance(error, InvalidRoute) and str(error).encode()
            assert delivery.may_have_sent == (status < 300 or status == 500)
        else:
            assert status == (202 if name == "sendgrid" else 200)
        assert not delivery.dead_addresses

    with asyncio.Runner() as runner:
        try:
            check()
        finally:
            runner.run(provider.close())


def damaged(data, place, value):
    """Return the JSON with the value at one place replaced."""
    if not (place and data and isinstance(data, dict | list)):
        return value
    key = [*data][place[0] % len(data)] if isinstance(data, dict) else place[0] % len(data)
    copy = data.copy()
    copy[key] = damaged(data[key], place[1:], value)
    return copy


def test_no_event_crashes_the_parser_and_none_counts_without_its_proof(server, name, make_app):
    send(channel_for(server.url(events=True)))
    provider, real = listener(server), server.bounce(server.messages[0], ADA)
    whole, expected = json.loads(real.body), reports_by(provider, real)
    (app := make_app()).report("mail", expected)
    event = whole if name == "sendgrid" else whole["event-data"] if name == "mailgun" else json.loads(whole["Message"])

    @given(st.lists(st.integers(0, 9), max_size=4), JSON)
    def check(place, value):
        with suppress(BadCallback):
            for report in reports_by(provider, server.signed(damaged(event, place, value))):
                assert isinstance(report, Report) and report.address
                assert {type(report.part), type(report.reason), type(report.address)} == {str}
        with suppress(BadCallback, Unauthenticated):
            body = json.dumps(damaged(whole, place, value)).encode()
            app.report("mail", reports := reports_by(provider, replace(real, body=body)))
            assert reports == expected

    check()


@given(
    st.sampled_from([*SERVERS]),
    st.lists(
        st.sampled_from([*":@/?&=%#, \n", "eu-central-1", "mg.example.com", "%0A", "é", "region=", "topic=", "eu"])
    ),
    st.integers(0, 3),
)
def test_a_url_gives_a_provider_or_an_error_without_the_key(scheme, pieces, place):
    pieces.insert(place, "S3cr3tKey")
    try:
        provider = provider_at(f"{scheme}://{''.join(pieces)}")
    except ConfigurationError as error:
        assert "S3cr3tKey" not in all_text_of(error)
    else:
        assert provider.endpoint.startswith("https://") and "s3cr3tkey" not in provider.endpoint.lower()


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("ses://eu-central-1", "https://email.eu-central-1.amazonaws.com"),
        ("ses://A:b@?region=us-gov-west-1", "https://email.us-gov-west-1.amazonaws.com"),
        ("sendgrid://KEY", "https://api.sendgrid.com"),
        ("sendgrid://KEY?region=eu", "https://api.eu.sendgrid.com"),
        ("mailgun://KEY@mg.example.com", "https://api.mailgun.net"),
        ("mailgun://api:KEY@mg.example.com/?region=eu", "https://api.eu.mailgun.net"),
        ("ses://", None),
        ("ses://example.com?endpoint=https://example.com", None),
        ("ses://KEY@eu-central-1", None),
        ("ses://eu-central-1?region=us-east-1", None),
        ("ses://eu-central-1?topic=mail-events", None),
        ("sendgrid://", None),
        ("mailgun://KEY", None),
        ("mailgun://mg.example.com", None),
        ("mailgun://KEY@mg.example.com/../other", None),
    ],
)
def test_a_url_names_the_endpoint_or_is_refused(url, endpoint):
    if endpoint:
        assert provider_at(url).endpoint == endpoint
    else:
        with pytest.raises(ConfigurationError, match="mail_url"):
            provider_at(url)
