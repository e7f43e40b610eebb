import pytest

from tests.channels.push.alerts import Member
from tests.support.push_servers import Apns, Fcm, WebPush


@pytest.fixture
def fcm():
    with Fcm() as server:
        yield server


@pytest.fixture
def web():
    with WebPush() as server:
        yield server


@pytest.fixture
def apns(tmp_path, monkeypatch):
    with Apns(tmp_path) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.ca_file))
        yield server


@pytest.fixture
def push_settings(fcm, apns, web, tmp_path):
    urls = [fcm.url(tmp_path), apns.url, web.url]
    return {"sandbox": False, "push_url": urls, "webhook_allow": "127.0.0.1", "mail_from": "Shop <shop@example.com>"}


@pytest.fixture
def make_app(make_app, push_settings):
    return lambda **settings: make_app(**{"channels": {}, **push_settings, **settings})


@pytest.fixture
def ada(app):
    return Member(1)
