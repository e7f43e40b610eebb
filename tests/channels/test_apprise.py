import json

import pytest

from notify import AppriseMessage, Recipient
from tests.channels.test_webhook import Receiver
from tests.support.http_stand_in import Reply
from tests.support.shop import Note


class Chat(Note):
    def to_apprise(self, recipient):
        return AppriseMessage(self.text, "Title", "warning")


class Service(Receiver):
    def answer(self, request):
        self._keep(json.loads(request.body))
        return Reply(200, {})

    @property
    def url(self):
        return f"json://127.0.0.1:{self.port}/s3cretpath"


@pytest.fixture
def send(make_app):
    app = make_app(sandbox=False)

    def send(route):
        Recipient(apprise=route).notify(Chat("<b>as typed</b>", "apprise"), backoff=0, tries=4)
        app.drain()
        return app.deliveries()[0]

    return send


def test_a_retry_goes_only_to_the_service_that_refused(send, caplog):
    with Service() as steady, Service() as shaky:
        shaky.reply(503)
        row = send([steady.url, shaky.url])
    assert (row.state, row.route, row.errors) == ("sent", "json://, json://", ["json:// answered HTTP 503."])
    assert [(m["title"], m["message"], m["type"]) for m in steady.messages + shaky.messages] == [
        ("Title", "<b>as typed</b>", "warning")
    ] * 2
    assert "s3cretpath" not in caplog.text


def test_a_lost_reply_is_repeated_once(send):
    with Service() as service:
        service.hang_up(times=4)
        assert (send(service.url).state, len(service.messages)) == ("failed", 2)


def test_a_service_that_is_down_gets_every_try(send):
    with Service() as service:
        pass
    assert send(service.url).attempts == 4


@pytest.mark.parametrize("route", ["nosuchservice://s3cret", "s3cret"])
def test_a_bad_url_fails_at_once_and_is_not_shown(send, route):
    row = send(route)
    assert (row.state, row.attempts, "s3cret" in f"{row} {row.errors}") == ("failed", 1, False)
