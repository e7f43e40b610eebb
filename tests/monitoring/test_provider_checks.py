import asyncio
from types import SimpleNamespace

import pytest

from notify import Channel, Provider, Recipient
from notify.monitoring import doctor
from notify.monitoring.doctor import examine
from tests.monitoring.examining import found, only
from tests.support.shop import Customer, Note
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.vonage_server import VonageServer

BUILT_IN = ("mail", "slack", "sms")


@pytest.fixture
def servers(monkeypatch):
    with (
        SmtpServer(tls="starttls", login=("shop", "mailPassword")) as smtp,
        SlackServer() as slack,
        VonageServer() as vonage,
    ):
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", vonage.ca_path)
        settings = {
            "mail_url": smtp.url,
            "mail_from": "shop@example.com",
            "slack_token": slack.token,
            "slack_api_url": slack.api_url,
            "vonage_key": vonage.key,
            "vonage_secret": vonage.secret,
            "vonage_host": vonage.host,
            "sms_from": "Shop",
        }
        yield SimpleNamespace(all=(smtp, slack, vonage), smtp=smtp, settings=settings)


def providers(app):
    return {finding.check: finding for finding in examine(app) if finding.check in BUILT_IN}


def levels(findings):
    return [findings[name].level for name in BUILT_IN]


def test_each_provider_is_logged_in_to_and_nothing_is_sent(make_app, servers):
    findings = providers(make_app(sandbox=False, **servers.settings))
    assert levels(findings) == ["ok"] * 3
    assert "AUTH" in servers.smtp.stages
    assert "Acme" in findings["slack"].message
    assert "12.50" in findings["sms"].message
    assert [server.messages for server in servers.all] == [[], [], []]


def test_refused_credentials_fail_and_are_not_shown(make_app, servers):
    wrong = {
        "mail_url": servers.smtp.url.replace("mailPassword", "wrongSecret1"),
        "slack_token": "xoxb-wrongSecret2",
        "vonage_secret": "wrongSecret3",
    }
    findings = providers(make_app(sandbox=False, **{**servers.settings, **wrong}))
    assert levels(findings) == ["fail"] * 3
    assert "wrongSecret" not in repr(findings)


class Mute(Provider):
    def send(self, message, delivery):
        raise AssertionError("nothing is sent")

    async def check(self):
        await asyncio.Event().wait()


def test_each_provider_has_its_own_line(make_app, servers):
    wrong = servers.smtp.url.replace("mailPassword", "wrongSecret1")
    app = make_app(sandbox=False, mail_url=[servers.smtp.url, wrong], mailers={"bulk": f"{wrong}&helo=a"})
    assert [(level, message.partition(": ")[0]) for level, message in found(app, "mail")] == [
        ("ok", "URL 1 of mail_url"),
        ("fail", "URL 2 of mail_url"),
        ("fail", "mailers['bulk']"),
        ("fail", "mail_from"),
    ]


def test_a_silent_provider_is_named(make_app, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE", 0.05)
    assert only(make_app(sandbox=False, sms_url=Mute()), "sms", "fail").startswith("sms_url: The provider gave no")


def test_no_provider_is_contacted_in_the_sandbox(make_app, servers):
    app = make_app(**servers.settings)
    Customer().notify(Note("hi", "mail"))
    assert levels(providers(app)) == ["note"] * 3
    assert [server.connections for server in servers.all] == [0, 0, 0]


def test_an_unconfigured_channel_fails_only_once_jobs_wait_for_it(make_app):
    app = make_app(sandbox=False)
    assert levels(providers(app)) == ["note"] * 3
    ops = Recipient(mail="ops@example.com", slack="#ops")
    ops.notify(Note("hi", "mail"), delay=600)
    ops.notify(Note("hi", "slack"))
    findings = providers(app)
    assert levels(findings) == ["fail", "fail", "note"]
    assert "It has 1 job queued. No mail server is set" in findings["mail"].message


def test_a_channel_that_is_half_configured_fails(make_app, servers):
    half = {**servers.settings, "mail_from": None, "vonage_secret": None}
    findings = providers(make_app(sandbox=False, **half))
    assert levels(findings) == ["fail", "ok", "fail"]
    assert "mail_from" in findings["mail"].message


def test_slack_by_webhook_needs_no_token(make_app):
    app = make_app(sandbox=False)
    with SlackServer() as slack:
        team = Recipient(slack=slack.webhook_url)
        team.notify_now(Note("first", "slack"))
        team.notify(Note("second", "slack"))
        assert "by webhook" in only(app, "slack", "warn")


def test_jobs_for_a_channel_that_is_not_registered(make_app, push, monkeypatch):
    monkeypatch.setattr(Note, "to_pager", Note.to_push, raising=False)
    make_app(channels={"pager": push})
    Recipient(pager="7").notify(Note("hello", "pager"))
    assert "no such channel" in only(make_app(channels={}), "pager", "fail")


class Unchecked(Channel):
    def send(self, route, message, delivery):
        raise AssertionError("nothing is sent")


class Plain(Unchecked):
    def check(self):
        return "Reached it."


class Raising(Unchecked):
    async def check(self):
        raise OSError("no way to https://shop:hunter2@push.example.com")


class Silent(Unchecked):
    async def check(self):
        await asyncio.Event().wait()


def test_the_users_own_channels(make_app):
    app = make_app(sandbox=False, channels={"unchecked": Unchecked(), "plain": Plain(), "raising": Raising()})
    assert "has no check()" in only(app, "unchecked", "note")
    assert only(app, "plain", "ok") == "Reached it."
    assert only(app, "raising", "fail") == "OSError: no way to https://***@push.example.com"


def test_a_provider_that_never_answers(make_app, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE", 0.05)
    assert "no answer" in only(make_app(sandbox=False, channels={"silent": Silent()}), "silent", "fail")
