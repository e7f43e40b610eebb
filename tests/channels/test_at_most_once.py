"""Which answers each channel repeats, with and without `at_most_once`."""

import pytest

from notify import Recipient
from tests.channels.test_apprise import Service
from tests.channels.test_webhook import SECRET, Receiver
from tests.support.shop import Note
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer

TRIES = 3
SERVERS = {"webhook": Receiver, "apprise": Service, "slack": SlackServer, "sms": VonageServer}


class Alert(Note):
    def to_webhook(self, recipient):
        return {"text": self.text}

    def to_apprise(self, recipient):
        return self.text


@pytest.fixture
def send(make_app, monkeypatch):
    def send(channel, server, route=None, **options):
        settings = {"sandbox": False, "webhook_secret": SECRET, "webhook_allow": "127.0.0.1"}
        if channel == "sms":
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_path)
            settings.update(vonage_key=server.key, vonage_secret=server.secret, vonage_host=server.host, sms_from="Me")
            route = "+14155550100"
        if channel == "mail":
            settings.update(mail_url=server.url, mail_from="shop@example.com")
            route = "ada@example.com"
        app = make_app(**settings)
        route = route or (server.webhook_url if channel == "slack" else server.url)
        Recipient(**{channel: route}).notify(Alert("hello", channel), backoff=0, tries=TRIES, **options)
        app.drain()
        return app.deliveries()[0]

    return send


@pytest.mark.parametrize("channel", SERVERS)
@pytest.mark.parametrize("status", [500, 504, 524, None])
def test_an_unknown_outcome_is_not_repeated(send, channel, status):
    with SERVERS[channel]() as server:
        server.reply(status, times=TRIES) if status else server.hang_up(times=TRIES)
        row = send(channel, server, at_most_once=True)
    assert (row.state, len(server.requests), "at_most_once forbids" in row.reason) == ("failed", 1, True)


@pytest.mark.parametrize("channel", SERVERS)
def test_a_refusal_is_retried(send, channel):
    with SERVERS[channel]() as server:
        server.reply(503)
        assert (send(channel, server, at_most_once=True).state, len(server.requests)) == ("sent", 2)


@pytest.mark.parametrize("channel", SERVERS)
def test_a_provider_that_is_down_is_retried(send, channel):
    with SERVERS[channel]() as server:
        server.stop()
        assert send(channel, server, at_most_once=True).attempts == TRIES


@pytest.mark.parametrize(
    ("channel", "status"), [("webhook", 500), ("webhook", 504), ("apprise", 504), ("slack", 524), ("sms", 524)]
)
def test_without_the_option_a_server_error_keeps_its_retries(send, channel, status):
    with SERVERS[channel]() as server:
        server.reply(status, times=TRIES - 1)
        assert (send(channel, server).state, len(server.requests)) == ("sent", TRIES)


def test_slacks_own_server_error_is_not_repeated(send):
    with SlackServer() as server:
        server.reply(500, "rollup_error")
        assert (send("slack", server, at_most_once=True).state, len(server.requests)) == ("failed", 1)


def test_an_apprise_url_cannot_ask_for_repeats(send):
    with Service() as server:
        server.reply(504, times=TRIES)
        row = send("apprise", server, server.url + "?retry=2&wait=0", at_most_once=True)
    assert (row.state, len(server.requests)) == ("failed", 1)


def test_an_apprise_url_that_reached_one_of_its_targets_is_not_repeated(send):
    with Service() as server:
        server.accept().reply(503)
        row = send("apprise", server, f"ntfy://127.0.0.1:{server.port}/one/two?mode=private", at_most_once=True)
    assert (row.state, len(server.requests)) == ("failed", 2)


@pytest.mark.parametrize("channel", ["mail", "apprise"])
def test_a_mail_whose_reply_was_lost_is_not_repeated(send, channel):
    with SmtpServer() as server:
        server.hang_up("body")
        url = f"mailto://127.0.0.1:{server.port}?from=shop@example.com&to=ada@example.com"
        assert (send(channel, server, url, at_most_once=True).state, len(server.messages)) == ("failed", 1)
