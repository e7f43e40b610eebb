import json
import socket
from base64 import b64encode
from ipaddress import ip_network

import msgspec
import pytest
from standardwebhooks import Webhook

from notify import ConfigurationError, Recipient, WebhookRoute
from notify.channels.base import Delivery
from notify.channels.http import is_permitted
from notify.channels.webhook import WebhookChannel
from notify.jobs.keys import digest
from notify.notifications.recipients import preference_keys_of
from tests.support.http_stand_in import HttpStandIn, Reply
from tests.support.shop import Note

SECRET, OWN_SECRET = ("whsec_" + b64encode(letter * 32).decode() for letter in (b"a", b"b"))


class Hook(Note):
    def to_webhook(self, recipient):
        return {"text": self.text}


class Receiver(HttpStandIn):
    def answer(self, request):
        return Reply(204)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/hooks/s3cretpath"


class ToLoopback:
    """Gives every name the address of the test's own server."""

    async def resolve(self, host, port=0, family=0):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def app(make_app):
    return make_app(sandbox=False, webhook_secret=SECRET, webhook_allow="127.0.0.1")


def send(app, route, **options):
    Recipient(webhook=route).notify(Hook("héllo", "webhook"), backoff=0, tries=3, **options)
    app.drain()
    return app.deliveries()[0]


def test_it_is_signed_and_a_repeat_has_the_same_id_and_body(app, receiver):
    receiver.reply(503).hang_up()
    row = send(app, receiver.url)
    bodies = [Webhook(SECRET).verify(request.body, dict(request.headers)) for request in receiver.requests]
    assert (len(bodies), bodies[0]["type"], bodies[0]["data"]) == (3, "Hook", {"text": "héllo"})
    assert {(r.headers["webhook-id"], r.body) for r in receiver.requests} == {
        (row.provider_id, receiver.requests[0].body)
    }
    assert (row.state, row.route, "s3cretpath" in str(row.errors)) == ("sent", "127.0.0.1", False)


@pytest.mark.parametrize(("at_most_once", "state", "requests"), [(False, "sent", 3), (True, "failed", 1)])
def test_a_lost_reply_has_all_its_tries(app, receiver, at_most_once, state, requests):
    receiver.hang_up(times=2)
    assert (send(app, receiver.url, at_most_once=at_most_once).state, len(receiver.requests)) == (state, requests)


def test_410_suppresses_that_endpoint_alone_and_its_url_is_not_stored(app, receiver):
    receiver.reply(410)
    assert send(app, receiver.url).state == "failed"
    assert send(app, WebhookRoute(receiver.url, OWN_SECRET)).reason == "suppressed"
    assert [send(app, url).state for url in (f"{receiver.url}?x", receiver.url.upper())] == ["sent", "sent"]
    [found] = app.suppressions.list()
    assert (found.address.startswith("127.0.0.1#"), "s3cret" in repr(found)) == (True, False)
    assert app.suppressions.has(receiver.url)
    assert app.suppressions.remove(found.address)
    assert send(app, receiver.url).state == "sent"


def test_a_recipients_preferences_stay_under_its_url(app):
    keys = preference_keys_of(Recipient(webhook="https://example.com/a"), "key", app.channels)
    assert keys == {"webhook": f"address:{digest('webhook', 'https://example.com/a')}"}


def test_both_secrets_sign_while_one_rotates(make_app, receiver, monkeypatch):
    monkeypatch.setenv("NOTIFY_WEBHOOK_SECRET", f"{SECRET},{OWN_SECRET}")
    for settings, route in [
        ({}, receiver.url),
        ({"webhook_secret": [SECRET, OWN_SECRET]}, receiver.url),
        ({"webhook_secret": None}, WebhookRoute(receiver.url, [SECRET, OWN_SECRET])),
    ]:
        app = make_app(sandbox=False, webhook_allow="127.0.0.1", **settings)
        assert send(app, route).state == "sent"
        request = receiver.requests[-1]
        assert all(Webhook(secret).verify(request.body, dict(request.headers)) for secret in (SECRET, OWN_SECRET))
        assert {SECRET, OWN_SECRET} <= {*app.channels["webhook"].secrets(route)}


def test_a_route_has_its_own_secret(app, receiver):
    send(app, WebhookRoute(receiver.url, OWN_SECRET))
    assert Webhook(OWN_SECRET).verify(receiver.requests[0].body, dict(receiver.requests[0].headers))


@pytest.mark.parametrize(
    ("status", "words", "requests"), [(307, "not followed", 1), (410, "gone", 1), (404, "HTTP 404", 3)]
)
def test_refusals(app, receiver, status, words, requests):
    receiver.reply(status, "a stranger's words", {"Location": receiver.url}, times=3)
    row = send(app, receiver.url)
    assert (row.state, words in row.reason, len(receiver.requests)) == ("failed", True, requests)


@pytest.mark.parametrize("host", ["127.0.0.1", "looks-public.example", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_however_it_is_named(make_app, receiver, host):
    app = make_app(
        sandbox=False, channels={"webhook": WebhookChannel(secret=SECRET, allowed=(), resolver=ToLoopback())}
    )
    row = send(app, f"http://{host}:{receiver.port}/")
    assert (row.state, "webhook_allow" in row.reason, receiver.connections) == ("failed", True, 0)


@pytest.mark.parametrize("host", ["2130706433", "127.1", "a\u200b.example", "a..example", "a" * 64 + ".example"])
def test_a_malformed_host_is_named_as_the_cause(make_app, receiver, host):
    channel = WebhookChannel(secret=SECRET, allowed=[ip_network("127.0.0.1")], resolver=ToLoopback())
    row = send(make_app(sandbox=False, channels={"webhook": channel}), f"http://{host}:{receiver.port}/")
    assert (row.state, row.attempts, receiver.connections) == ("failed", 1, 0)
    assert row.reason.startswith("The webhook's URL is invalid")


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.0.9",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "192.0.0.192",
        "::",
        "::1",
        "fe80::1%eth0",
        "fd00::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "0x7f.1",
    ],
)
def test_what_is_not_public(address):
    assert not is_permitted(address, [ip_network("10.1.0.0/16")])


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e", "10.1.2.3"])
def test_what_is_public_or_allowed(address):
    assert is_permitted(address, [ip_network("10.1.0.0/16")])


@pytest.mark.parametrize(
    "route",
    [
        "file:///etc/hosts",
        "example.com/hook",
        "http://a b/",
        "http://[::1",
        "http://[::1]@/x",
        5,
        WebhookRoute("http://a.example", "short"),
        WebhookRoute("http://a.example", [SECRET, "short"]),
        WebhookRoute("http://a.example", []),
    ],
)
def test_a_bad_route_fails_at_once(app, route):
    row = send(app, route)
    assert (row.state, row.attempts) == ("failed", 1)


def test_without_a_secret_nothing_goes_unsigned(make_app, receiver):
    assert "webhook_secret" in send(make_app(sandbox=False, webhook_allow=["127.0.0.0/8"]), receiver.url).reason
    assert receiver.requests == []
    with pytest.raises(ConfigurationError, match="base64"):
        make_app(webhook_secret="my password")


def test_the_sandbox_keeps_it(make_app, receiver):
    send(app := make_app(), receiver.url)
    assert json.loads(app.sandbox.messages("webhook")[0].text)["data"] == {"text": "héllo"}


def test_the_data_is_encoded_once_and_not_read_back(monkeypatch):
    monkeypatch.delattr(msgspec.json, "decode")
    channel, data = WebhookChannel(secret=SECRET, allowed=()), {"rows": [{"é": 1.5}, None]}
    body = channel.compose("https://example.com/hook", data, Delivery("d1", "n1", "Note", "webhook"))
    assert json.loads(body)["data"] == data
