import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from sqlalchemy import select
from vonage_http_client import Auth

from notify import NotificationFailed, Via, listen
from notify.channels.sms.vonage.receipts import is_signed
from notify.store import tables
from tests.support.forum import Commented, states
from tests.support.shop import Note
from tests.support.vonage_server import VonageServer

SECRET = "signatureSecret123"


def signed(part, status, code="0", **more):
    fields = {"messageId": part, "status": status, "err-code": code, "msisdn": "14155550100", "client-ref": "a&b=c"}
    fields |= more
    text = "".join(f"&{name}={fields[name].replace('&', '_').replace('=', '_')}" for name in sorted(fields))
    return {**fields, "sig": hashlib.md5((text + SECRET).encode()).hexdigest().upper()}


@pytest.fixture
def vonage(monkeypatch):
    with VonageServer() as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_path)
        yield server


@pytest.fixture
def app(make_app, vonage):
    account = {"vonage_key": vonage.key, "vonage_secret": vonage.secret, "vonage_host": vonage.host, "sms_from": "Shop"}
    return make_app(sandbox=False, vonage_signature_secret=SECRET, **account)


@pytest.fixture
def report(client):
    def report(*facts, **more):
        assert client.post("/receipts/vonage", data=signed(*facts, **more)).status_code == 204

    return report


@pytest.mark.parametrize("how", ["params", "data", "json"])
def test_a_receipt_comes_as_a_query_a_form_or_json_and_must_be_signed(app, user, client, how):
    user.notify_now(Note("a", "sms"))
    fields, method = signed("SMS00001", "delivered"), "GET" if how == "params" else "POST"
    for wrong in ({**fields, "status": "failed"}, {**fields, "sig": "é"}, {"status": "failed"}):
        assert client.request(method, "/receipts/vonage", **{how: wrong}).status_code == 401
    assert client.request(method, "/receipts/vonage", **{how: fields}).status_code == 204
    assert states(app) == {"sms": ("delivered", None)}


@pytest.mark.parametrize("method", ["md5", "sha1", "sha256", "sha512"])
def test_the_hmacs_agree_with_the_sdk(method):
    fields = {"messageId": "1", "text": "a&b", "timestamp": "1"}
    signature = Auth("key", signature_secret=SECRET, signature_method=method).sign_params(dict(fields))
    assert is_signed({**fields, "sig": signature}, SECRET, method)
    assert not is_signed({**fields, "sig": hmac.new(b"other", b"", method).hexdigest()}, SECRET, method)


@pytest.mark.parametrize("order", list(permutations(["send", "delivered", "expired"])), ids=" ".join)
def test_a_failed_part_starts_the_fallback_once_in_any_order(app, user, vonage, push, report, order):
    vonage.refuse(0, 0)
    user.notify(Note("a", Via("sms", fallback="push")))
    steps = {
        "send": app.drain,
        "delivered": lambda: report("SMS00001", "delivered"),
        "expired": lambda: report("SMS00002", "expired", "2"),
    }
    for step in order * 2:
        steps[step]()
        report("SMS00002", "buffered")
    app.drain()
    assert (states(app)["sms"][0], push.messages, app.suppressions.list()) == ("failed", ["a"], [])


@pytest.mark.databases
def test_it_is_delivered_once_every_part_is_and_stays_so(app, user, vonage, push, report):
    vonage.refuse(*[0] * 6)
    user.notify(Note("a", Via("sms", fallback="push")))
    app.drain()
    report("SMS00001", "delivered")
    assert states(app)["sms"] == ("sent", None)
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda number: report(f"SMS0000{number}", "delivered"), range(2, 7)))
    report("SMS00001", "failed", "3")
    assert (states(app), app.drain(), app.suppressions.list()) == ({"sms": ("delivered", None)}, 0, [])


def test_a_dead_number_is_suppressed_and_a_repeat_does_not_undo_its_removal(app, user, report):
    heard = []
    listen(NotificationFailed)(heard.append)
    user.notify_now(Note("a", "sms"))
    report("SMS00001", "failed", "3")
    assert app.suppressions.remove(user.phone)
    report("SMS00001", "failed", "3")
    assert (app.suppressions.list(), [event.channel for event in heard]) == ([], ["sms"])


def test_a_digests_receipt_reaches_its_items(app, user, report):
    for text in "ab":
        user.notify(Commented(text, channel="sms"))
    app.drain(), app.drain(advance=900)
    report("SMS00001", "delivered")
    assert [row.state for row in app.deliveries()] == ["delivered"] * 2


@pytest.mark.parametrize("how", ["notify", "notify_now"])
def test_a_failure_that_comes_early_is_announced_too(app, user, report, how):
    heard = []
    listen(NotificationFailed)(heard.append)
    report("SMS00001", "expired", "2")
    getattr(user, how)(Note("a", "sms"))
    app.drain()
    report("SMS00001", "expired", "2")
    assert [event.error for event in heard] == ["Vonage reports the SMS as expired: error code 2."]


@pytest.mark.databases
def test_forgetting_erases_the_fallback_that_awaits_a_receipt(app, user, push, report):
    user.notify(Note("a private matter", Via("sms", fallback="push")))
    app.drain()
    app.forget(user)
    assert app.store.query(lambda connection: connection.execute(select(tables.parts)).all()) == []
    report("SMS00001", "failed", "3")
    assert (app.drain(), app.deliveries()) == (0, [])


def test_an_expired_fallback_is_erased_and_the_receipt_still_counts(app, user, push, report):
    user.notify(Note("a one-time code", Via("sms", fallback="push", expires=300)))
    app.drain()
    assert "one-time" in app.store.query(lambda connection: connection.scalar(select(tables.parts.c.context)))
    app.drain(advance=301)
    assert "one-time" not in app.store.query(lambda connection: connection.scalar(select(tables.parts.c.context)))
    report("SMS00001", "failed", "3")
    assert (app.drain(), states(app)["sms"][0]) == (0, "failed")


def test_code_9_stops_one_sender_until_a_later_start(app, user, vonage, client, report):
    def inbound(id, text, second):
        report(id, "", "", to="Shop", text=text, **{"message-timestamp": f"2027-01-01 12:00:0{second}"})

    user.notify_now(Note("a", "sms"))
    refused = ("SMS00001", "failed", "9")
    report(*refused, to="Shop", **{"message-timestamp": "2027-01-01 12:00:00"})
    assert [(each.scope, each.sender) for each in app.suppressions.list()] == [("sender", "Shop")]
    assert states(app)["sms"][0] == "failed"
    inbound("IN2", "start", 2), inbound("IN1", "STOP", 1), report(*refused, to="Shop")
    assert app.suppressions.list() == []
    inbound("IN3", "Stop", 3)
    assert app.suppressions.has(user.phone, sender="Shop")
