import json
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from twilio.rest import Client

from notify import Callback, Provider, Recipient, Report, SmsMessage, Unauthenticated, Via
from notify.channels.callbacks import BadCallback
from notify.channels.http import HttpClient, HttpReply
from notify.channels.sms.twilio import TwilioProvider
from notify.channels.sms.vonage.provider import VonageProvider, outcome_of
from notify.channels.sms.vonage.receipts import reports_in
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Retry,
    Throttled,
    UnknownOutcome,
)
from notify.testing import HttpResponse, ProviderConformance
from tests.channels.sms.helpers import NUMBER, compose, new_delivery, run
from tests.support.forum import states
from tests.support.shop import Note
from tests.support.twilio_server import TwilioServer, error

SHOP, CODES = "+14155550199", "+14155550188"
PORTAL = "https://shop.example/notify"
HOOK = f"{PORTAL}/receipts/twilio"
ada = Recipient(sms=NUMBER, push="device")
client = HttpClient()


class Text(Note):
    def __init__(self, text="hello", sender=None, via="sms"):
        super().__init__(text, via)
        self.sender = sender

    def to_sms(self, user):
        return SmsMessage(self.text).from_(self.sender)


class Backup(Provider):
    def __init__(self):
        self.sent = []

    async def send(self, sms, delivery):
        self.sent.append(sms.text)


class TestTwilio(ProviderConformance):
    channel = "sms"
    keys = (TwilioServer.token,)
    accepted, provider_id = HttpResponse(201, {"sid": "SM1", "status": "queued"}), "SM1"
    refused = HttpResponse(400, error(21602).body)
    throttled = HttpResponse(429, error(20429, 429).body)

    def provider(self, endpoint):
        return f"twilio://{TwilioServer.sid}:{TwilioServer.token}?endpoint={endpoint}"


@pytest.fixture
def twilio():
    with TwilioServer() as server:
        yield server
    run(client.close())


@pytest.fixture
def app_with(make_app, twilio):
    return partial(make_app, sandbox=False, sms_url=twilio.url, sms_from=SHOP, portal_url=PORTAL)


def provider(url=TwilioServer().url, **more):  # noqa: B008
    return TwilioProvider(url, client, **{"sender": SHOP[1:], "portal": PORTAL, **more})


@pytest.mark.parametrize("has_key", [False, True])
def test_the_request_is_that_of_twilios_sdk(app_with, twilio, has_key):
    app = app_with(sms_url=f"{twilio.url_with_key}&webhook_secret={twilio.token}" if has_key else twilio.url)
    text = "£5 & To=more+ 😀\n"
    ada.notify_now(Text(text))
    sdk = Client(twilio.key, twilio.key_secret, twilio.sid) if has_key else Client(twilio.sid, twilio.token)
    sdk.api.base_url, sdk.http_client.session.trust_env = twilio.endpoint, False
    sdk.messages.create(to=NUMBER, from_=SHOP, body=text, status_callback=f"{HOOK}#rc=3&rp=ct,rt,5xx")
    sdk.http_client.session.close()
    ours, theirs = (
        (r.method, r.path, sorted(parse_qsl(r.body.decode())), r.headers["Authorization"], r.headers["Content-Type"])
        for r in twilio.requests
    )
    assert ours == theirs
    assert [(row.state, row.provider, row.provider_id) for row in app.deliveries()] == [("sent", "twilio", "SM1")]


@pytest.mark.parametrize(
    ("options", "default", "own", "sent"),
    [
        ("", "My Shop &", None, {"From": "My Shop &"}),
        ("", SHOP, "12345", {"From": "12345"}),
        ("", SHOP, "0044 7700 900000", {"From": "+447700900000"}),
        ("", SHOP, TwilioServer.service, {"MessagingServiceSid": TwilioServer.service}),
        (f"&messaging_service={TwilioServer.service}", None, None, {"MessagingServiceSid": TwilioServer.service}),
        (f"&messaging_service={TwilioServer.service}", SHOP, None, {"MessagingServiceSid": TwilioServer.service}),
        (f"&messaging_service={TwilioServer.service}", SHOP, CODES, {"From": CODES}),
    ],
)
def test_senders(app_with, twilio, options, default, own, sent):
    app_with(sms_url=twilio.url + options, sms_from=default, portal_url=None)
    ada.notify_now(Text("a", own))
    assert twilio.messages == [{"To": NUMBER, "Body": "a", **sent}]


def test_a_sender_is_refused_only_if_no_provider_takes_it(app_with, twilio):
    with pytest.raises(ConfigurationError, match=r"sms_from.*Twilio takes"):
        app_with(sms_from="Shop!")
    with pytest.raises(ConfigurationError, match="sms_from"):
        app_with(sms_from="A&B", sms_url="vonage://")
    backup = Backup()
    app_with(sms_from="A&B", sms_url=["vonage://", twilio.url, backup], vonage_host="127.0.0.1:9")
    ada.notify_now(Text())
    assert (twilio.messages[0]["From"], backup.sent) == ("A&B", [])


@pytest.mark.parametrize(
    ("reply", "kind", "goes_on", "is_dead"),
    [
        *((error(code), InvalidRoute, False, True) for code in (21211, 21614, 21635)),
        *((error(code), Retry, True, False) for code in (21408, 21606, 21608, 21609, 21612)),
        (error(21610), InvalidRoute, False, False),
        (error(21617), Fail, True, False),
        (error(20003, 401), ProviderDown, True, False),
        (error(20005), ProviderDown, True, False),
        (error(20404, 404), ProviderDown, True, False),
        (error(20429, 429), Throttled, True, False),
        (error(21611), Throttled, True, False),
        (error(20503, 503), Retry, True, False),
        (error(21211, 500), UnknownOutcome, False, False),
        (error(21211, 201), UnknownOutcome, False, False),
    ],
    ids=lambda value: str(getattr(value, "body", {"code": ""})["code"]),
)
def test_replies(twilio, reply, kind, goes_on, is_dead):
    twilio.reply(reply.status, reply.body)
    with pytest.raises(NotifyError) as caught:
        run(provider(twilio.url).send(compose(sender=SHOP), delivery := new_delivery()))
    assert type(caught.value) is kind
    assert (kind is not InvalidRoute and not delivery.may_have_sent, bool(delivery.dead_addresses)) == (
        goes_on,
        is_dead,
    )


def test_21610_stops_that_sender_at_every_provider_until_a_start(app_with, twilio, push):
    app = app_with(sms_url=[twilio.url, backup := Backup()])
    twilio.refuse(21610)
    ada.notify(Text("offer", via=Via("sms", fallback="push")))
    app.drain()
    [stop] = app.suppressions.list()
    assert (stop.address, stop.scope, stop.sender, push.messages) == (NUMBER, "sender", SHOP[1:], ["offer"])
    later, _ = ada.notify(Text("another offer")), ada.notify(Text("code", CODES))
    app.drain()
    assert states(app, notification_id=later.id) == {"sms": ("skipped", "suppressed")}
    assert ([message["Body"] for message in twilio.messages], backup.sent) == (["code"], [])
    twilio.refuse(20503, 503)
    app.failed.retry_all()
    app.drain()
    assert (backup.sent, app.suppressions.list(), push.messages) == ([], [stop], ["offer"])
    app.report("sms", Report("", "started", address=NUMBER, sender=SHOP))
    ada.notify_now(Text("welcome back"))
    assert (backup.sent, app.suppressions.list()) == (["welcome back"], [])


@pytest.mark.parametrize(
    ("url", "portal", "expected"),
    [
        ("twilio://AC1:token", PORTAL, HOOK),
        ("twilio://AC1:token", "http://localhost:8000/notify", None),
        ("twilio://AC1:token", "http://web:8000/notify", None),
        ("twilio://AC1:token?receipts=off", PORTAL, None),
        ("twilio://SK1:secret@AC1", PORTAL, None),
    ],
)
def test_a_callback_is_asked_for_only_if_it_can_arrive_and_be_checked(url, portal, expected):
    assert provider(url, portal=portal)._callback == expected


def test_check(twilio):
    assert run(provider(twilio.url).check()) == f"Signed in to Twilio. It reports to {HOOK}."
    assert "not asked for delivery receipts" in run(provider(twilio.url_with_key).check())
    twilio.account["type"] = "Trial"
    assert "verified numbers" in run(provider(twilio.url).check())
    twilio.account["status"] = "suspended"
    for url, cause in ((twilio.url, "suspended"), (twilio.url.replace(twilio.token, "wrong"), "Check the key")):
        with pytest.raises(ProviderDown, match=cause):
            run(provider(url).check())
    with pytest.raises(NotConfigured, match="sms_from"):
        run(provider(twilio.url, sender=None).check())
    assert {request.method for request in twilio.requests} == {"GET"}


def test_urls():
    assert provider("twilio://AC1:token?region=IE1").endpoint == "https://api.dublin.ie1.twilio.com"
    for rest in ("", "AC1", "AC1:", "SK1:hunter2", "SK1:hunter2@", "a/b:hunter2", "SK1:hunter2@AC1/x"):
        with pytest.raises(ConfigurationError, match="takes the form"):
            provider(f"twilio://{rest}")
    for option in ("messaging_service=MG1", "receipts=no", "region=eu", "form=1"):
        with pytest.raises(ConfigurationError):
            provider(f"twilio://AC1:hunter2?{option}")


def callback(fields, signed_for=HOOK, called=HOOK, **signing):
    headers = TwilioServer().signed(signed_for, fields, **signing)["headers"]
    return Callback("POST", called, {k.lower(): v for k, v in headers.items()}, urlencode(fields).encode())


DELIVERED = {"MessageSid": "SM1", "MessageStatus": "delivered", "To": NUMBER, "Empty": "", "Text": "é &="}


def test_signatures():
    twilio, with_port = provider(), HOOK.replace(".example", ".example:443")
    for signed_for, called in ((HOOK, HOOK), (with_port, HOOK), (HOOK, with_port), (f"{HOOK}?a=/b", f"{HOOK}?a=/b")):
        assert twilio.reports(callback(DELIVERED, signed_for, called))[0].state == "delivered"
    query = f"{HOOK}?{urlencode(DELIVERED)}"
    assert twilio.reports(Callback("GET", query, callback({}, query).headers, b""))[0].part == "SM1"
    good = callback(DELIVERED)
    for bad in (
        callback(DELIVERED, "https://other.example/notify/receipts/twilio"),
        callback(DELIVERED, called=f"{HOOK}?more"),
        callback(DELIVERED, secret="another token"),
        Callback("POST", HOOK, good.headers, good.body + b"&MessageStatus=failed"),
        Callback("GET", query, good.headers, good.body),
        Callback("POST", HOOK, {}, good.body),
    ):
        with pytest.raises(Unauthenticated):
            twilio.reports(bad)


def test_an_api_key_needs_the_signing_secret_which_may_be_a_shared_key():
    url = TwilioServer().url_with_key
    with pytest.raises(NotConfigured, match="webhook_secret"):
        provider(url).reports(callback(DELIVERED, secret=TwilioServer.key_secret))
    for algorithm in (None, "HMAC_SHA1", "HMAC_SHA256"):
        assert provider(f"{url}&webhook_secret=shared").reports(
            callback(DELIVERED, secret="shared", algorithm=algorithm)
        )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        *(({"MessageStatus": status}, []) for status in ("queued", "sent", "accepted")),
        ({"MessageStatus": "undelivered", "ErrorCode": "30005"}, [("failed", False, None)]),
        ({"MessageStatus": "undelivered", "ErrorCode": "30006"}, [("failed", True, None)]),
        ({"MessageStatus": "undelivered", "ErrorCode": "30006", "From": "12345"}, [("failed", False, None)]),
        ({"MessageStatus": "failed", "ErrorCode": "21610"}, [("failed", False, None), ("stopped", False, SHOP)]),
        ({"SmsStatus": "received", "Body": " Stop "}, [("stopped", False, NUMBER)]),
        ({"SmsStatus": "received", "Body": "please stop"}, []),
        ({"SmsStatus": "received", "Body": "yes"}, [("started", False, NUMBER)]),
        ({"SmsStatus": "received", "Body": "ARRET", "OptOutType": "STOP"}, [("stopped", False, NUMBER)]),
        ({"SmsStatus": "received", "Body": "CANCEL", "OptOutType": "HELP"}, []),
    ],
)
def test_events(fields, expected):
    reports = provider().reports(callback({"MessageSid": "SM1", "From": SHOP, "To": NUMBER, **fields}))
    assert [(report.state, report.address_is_dead, report.sender) for report in reports] == expected


_WORDS = st.sampled_from(["failed", "delivered", "received", "STOP", "21610", "30006", "9", "0", "7", NUMBER, ""])
_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | _WORDS | st.text(max_size=8) | st.just(f"a {TwilioServer.token}"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["sid", "code", "message", "messages", "status", "message-id"]), inner)
    ),
    max_leaves=6,
)


def _fields(names):
    return st.dictionaries(st.sampled_from(names.split()), _WORDS | st.text(max_size=12))


@given(st.sampled_from([200, 201, 302, 400, 401, 404, 429, 500, 503]), _VALUES)
def test_any_reply_is_a_receipt_or_an_error_without_the_token(status, body):
    twilio, reply = provider(), HttpReply(status, json.dumps(body).encode())

    async def post(*_):
        return reply

    twilio.post, delivery = post, new_delivery()
    try:
        receipt = run(twilio.send(compose(sender="Shop"), delivery))
    except NotifyError as refusal:
        assert TwilioServer.token not in str(refusal)
        assert status > 299 or type(refusal) is UnknownOutcome
        assert 400 <= status < 500 or not (delivery.dead_addresses or delivery.reports)
    else:
        assert (status < 300, receipt.provider_id) == (True, body["sid"])
    assert isinstance(outcome_of(reply), NotifyError) or body["messages"]


@given(st.text(min_size=1), st.text("ASK1:@/?&=%[ é", max_size=12))
def test_any_token_is_kept_and_any_url_is_taken_or_refused_without_being_shown(token, noise):
    assert token in provider(f"twilio://AC1:{quote(token, safe='')}").secrets()
    for url in (f"twilio://{noise}:hunter2", f"twilio://AC1:hunter2{noise}"):
        try:
            assert any("hunter2" in secret for secret in provider(url).secrets()) or "?" in url or "@" in url
        except ConfigurationError as refusal:
            assert "hunter2" not in str(refusal)


@given(
    _fields("MessageSid MessageStatus SmsStatus ErrorCode From To Body OptOutType MessagingServiceSid"),
    _fields("messageId status err-code msisdn to text message-timestamp"),
    st.binary(max_size=30),
)
def test_any_event_gives_reports_and_none_is_taken_unsigned(of_twilio, of_vonage, body):
    for report in (*provider().reports(callback(of_twilio)), *reports_in(of_vonage)):
        assert report.state == "failed" or not report.address_is_dead
    vonage = VonageProvider("vonage://?webhook_secret=s", key=None, secret=None, host="127.0.0.1:9", sender=None)
    for each in (provider(), vonage):
        with suppress(BadCallback), pytest.raises(Unauthenticated):
            each.reports(Callback("POST", HOOK, {"content-type": "json" * (len(body) % 2)}, body))
