"""A tenant's own sender, providers and Slack workspace."""

import asyncio
import threading
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
from starlette.testclient import TestClient

from notify import (
    ConfigurationError,
    DeliveryError,
    MailMessage,
    Notification,
    Provider,
    Recipient,
    Retry,
    Tenancy,
    Tenant,
)
from notify.channels import accounts
from notify.channels import profiles as profiles_module
from notify.channels.providers import Registry
from notify.testing.conformance.samples import Considerate, Reader
from notify.web import portal
from tests.support.postmark_server import PostmarkServer
from tests.support.shop import Note
from tests.support.slack_server import SlackServer
from tests.support.smtp_server import SmtpServer
from tests.support.twilio_server import TwilioServer
from tests.support.workers import wait_until

ADA, NUMBER, FROM = "ada@example.com", "+14155550100", "acme@example.com"


class Bulky(Note):
    def to_mail(self, user):
        return MailMessage().line("Hello").mailer("bulk")


def mail(tenant, **options):
    return Recipient(mail=ADA).notify(Note("Hello", "mail"), tenant=tenant, **options)


def row_of(app, sent):
    [row] = app.deliveries(notification_id=sent.id)
    return row


@pytest.fixture
def own(started, profiles):
    server = started(SmtpServer())
    profiles["acme"] = Tenant(name="Acme", mail_url=server.url, mail_from=FROM)
    return server


def test_every_way_of_sending_uses_the_tenants_provider(with_profiles, profiles, own, apps_server, tmp_path):
    profiles["globex"] = Tenant(mail_from="globex@example.com")
    app, journal = with_profiles(mailers={"bulk": apps_server.url}), str(tmp_path / "journal")
    with app.tenants.entered("acme"):
        Reader("1").notify(Note("Queued", "mail"))
        Reader("1").notify(Note("Snapshot", "mail"), snapshot=True)
        Reader("1").notify(Bulky("Mailer", "mail"))
        Reader("1").notify(Considerate(journal, policy="digest"))
        Reader("1").notify(Considerate(journal, policy="fallback"))
        Reader("1").notify_now(Note("Now", "mail"))
        asyncio.run(Reader("1").anotify_now(Note("Async", "mail")))
    for tenant in ("globex", "plain", None):
        mail(tenant)
    app.drain()
    app.drain(advance=601)
    assert [(each.sender, b"Sent by Acme" in each.raw) for each in own.messages] == [(FROM, True)] * 7
    assert sorted(each.sender for each in apps_server.messages) == [*["app@example.com"] * 2, "globex@example.com"]


def test_the_fake_shows_the_tenants_sender_and_look(with_profiles, own):
    with_profiles()
    with Notification.fake() as faked:
        mail("acme")
    [send] = faked.sent(Note)
    assert (send.mail.sender.address, "Sent by Acme" in send.mail.text, own.messages) == (FROM, True, [])


def test_a_snapshot_takes_the_sender_and_provider_of_the_day(with_profiles, profiles, own, apps_server):
    app, later = with_profiles(), profiles.pop("acme")
    mail("acme", snapshot=True, delay=60)
    profiles["acme"] = later
    app.drain(advance=61)
    assert ([each.sender for each in own.messages], apps_server.messages) == ([FROM], [])


def test_a_profile_is_read_once_in_a_while_off_the_loop_and_connections_last(with_profiles, profiles, own):
    app, threads = with_profiles(), []

    def read():
        threads.append((threading.current_thread().name, app.tenants.current()))
        return Tenant(mail_url=own.url, mail_from=FROM)

    profiles["acme"] = read
    for advance in (0, 0, 31):
        mail("acme")
        app.drain(advance=advance)
    assert (threads, len(own.messages), own.connections) == ([("notify-thread", "acme")] * 2, 3, 1)


def own_mail(url):
    return lambda: Tenant(mail_url=url, mail_from=FROM)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (lambda: {}["hunter22"], "raised KeyError"),
        (lambda: {"name": "Acme"}, "must return a Tenant"),
        (lambda: Tenant(color="hunter22"), "hexadecimal"),
        (lambda: Tenant(mail_from="smtp://a:hunter22@b"), "mail_from holds a URL"),
        (own_mail("carrier://hunter22"), "must start with"),
        (own_mail([None]), "must be a URL"),
        (own_mail("smtp://a:hunter22@127.0.0.1:9?ca=ca.pem"), "cannot name a file"),
        (own_mail("smtp://a@127.0.0.1:9?oauth=google&key=key.json&endpoint=http://127.0.0.1:9"), "cannot name a file"),
        (own_mail("ses://eu-west-1?endpoint=http://127.0.0.1:9"), "the tenant's own keys"),
    ],
)
def test_a_wrong_profile_holds_up_only_its_own_mail(with_profiles, profiles, own, apps_server, caplog, profile, cause):
    app, right = with_profiles(), profiles["acme"]
    profiles["acme"] = profile
    sent, other = mail("acme"), mail("globex")
    stored = Reader("1").notify(Note("Hello", "database"), tenant="acme")
    app.drain()
    row = row_of(app, sent)
    assert [row.state, row_of(app, other).state, row_of(app, stored).state] == ["retrying", "sent", "sent"]
    assert (cause in row.reason, "hunter22" in f"{row}{caplog.text}") == (True, False)
    with pytest.raises(DeliveryError, match=cause):
        Recipient(mail=ADA).notify_now(Note("Hello", "mail"), tenant="acme")
    profiles["acme"] = right
    app.drain(advance=60)
    assert (len(own.messages), len(apps_server.messages)) == (1, 1)


def test_a_host_that_a_tenant_names_passes_the_guard(with_profiles, profiles, started, apps_server):
    smtp, http = started(SmtpServer()), started(PostmarkServer())
    profiles["smtp"], profiles["name"] = own_mail(smtp.url), own_mail(f"smtp://localhost:{smtp.port}")
    profiles["http"] = own_mail(http.url)
    profiles["sms"] = Tenant(sms_url=f"vonage://key:secret?endpoint={http.endpoint}", sms_from="Acme")
    app = with_profiles(webhook_allow=[])
    sends = [mail(tenant) for tenant in ("smtp", "name", "http")]
    sends.append(Recipient(sms=NUMBER).notify(Note("Hello", "sms"), tenant="sms"))
    mail(None)
    app.drain()
    assert ["not a public address" in row_of(app, sent).reason for sent in sends] == [True] * 4
    assert (smtp.connections, http.requests, len(apps_server.messages)) == (0, [], 1)


def test_a_token_url_passes_the_guard(with_profiles, profiles, started):
    smtp, http = started(SmtpServer(login=("a", "b"))), started(PostmarkServer())
    grant = f"oauth=google&client_id=a&client_secret=hunter22&refresh_token=hunter23&endpoint={http.endpoint}"
    profiles["acme"] = own_mail(f"smtp://a@127.0.0.1:{smtp.port}?{grant}")
    app = with_profiles(webhook_allow=[])
    [state] = app.profiles.channel("mail", app.channels["mail"], "acme").providers_named("smtp")
    with pytest.raises(Exception, match="not a public address"):
        asyncio.run(state.provider.url.tokens.get())
    assert http.requests == []


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_a_guarded_connection_still_verifies_tls(with_profiles, profiles, started, monkeypatch, tls):
    server = started(SmtpServer(tls=tls, login=("acme", "hunter22")))
    profiles["acme"] = own_mail(server.url.partition("?")[0] + "?tls=required")
    app, sent = with_profiles(), mail("acme")
    app.drain()
    assert "is not trusted" in row_of(app, sent).reason
    monkeypatch.setenv("SSL_CERT_FILE", str(server.ca_path))
    with_profiles().drain(advance=60)
    assert [(each.encrypted, each.user) for each in server.messages] == [(True, "acme")]


def test_a_list_fails_over_among_the_tenants_own(with_profiles, profiles, started, apps_server):
    postmark = started(PostmarkServer())
    profiles["acme"] = own_mail([SmtpServer().url, postmark.url])
    app, sent = with_profiles(), mail("acme")
    app.drain()
    postmark.reply(422, {"ErrorCode": 300, "Message": f"Not with {postmark.key}"})
    refused = mail("acme")
    app.drain()
    assert (row_of(app, sent).provider, apps_server.messages) == ("postmark", [])
    assert ("Not with ***" in row_of(app, refused).reason, postmark.key in str(app.deliveries())) == (True, False)


def test_an_installed_provider_must_say_that_it_is_safe_for_tenants():
    class Careless(Provider):
        def send(self, message, delivery):
            return None

    registry = Registry("mail", {"careless": lambda url: Careless()}, [])
    with pytest.raises(ConfigurationError, match="has no restrict"):
        registry.failover("mail_url", ["careless://"])
    assert len(registry.failover("mail_url", [Careless()]).providers) == 1


def test_a_tenants_server_suppresses_an_address_only_for_that_tenant(with_profiles, own, apps_server):
    own.reply("RCPT", "550 5.1.1 No such user")
    app = with_profiles()
    mail("acme")
    app.drain()
    sends = [mail(tenant) for tenant in ("acme", "globex", None)]
    app.drain()
    assert [row_of(app, sent).state for sent in sends] == ["skipped", "sent", "sent"]
    assert [(each.address, each.scope, each.tenant) for each in app.suppressions.list(scope="all")] == [
        (ADA, "all", "acme")
    ]
    with app.tenants.entered("globex"):
        assert (app.suppressions.list(), app.suppressions.has(ADA), app.suppressions.remove(ADA)) == ([], False, False)
    with app.tenants.entered("acme"):
        assert (app.suppressions.has(ADA), app.suppressions.remove(ADA), app.suppressions.list()) == (True, True, [])


@pytest.mark.databases
def test_a_providers_events_reach_only_its_own_tenant(with_profiles, profiles, started):
    servers = {tenant: started(PostmarkServer()) for tenant in (7, "a/b", None)}
    servers["a/b"].webhook_secret = "Another-Password"
    profiles.update({tenant: own_mail(servers[tenant].url) for tenant in (7, "a/b")})
    app = with_profiles(mail_url=servers[None].url)
    sends = [mail(tenant) for tenant in servers]
    app.drain()
    assert {row_of(app, sent).provider_id for sent in sends} == {"pm-1"}
    client = TestClient(portal(authenticate=lambda request: None))
    body, headers = servers[7].event("Bounce", Type="HardBounce")
    paths = ("str/a%2Fb", "str/7", "int/x", "int/7")
    answers = [client.post(f"/receipts/postmark/{path}", content=body, headers=headers) for path in paths]
    assert [answer.status_code for answer in answers] == [401, 404, 404, 200]
    assert [row_of(app, sent).state for sent in sends] == ["failed", "sent", "sent"]
    assert [each.tenant for each in app.suppressions.list()] == ["7"]


def test_sms_goes_through_the_tenants_account_and_its_receipt_comes_back(with_profiles, profiles, started):
    apps, own = started(TwilioServer()), started(TwilioServer())
    profiles["acme"] = Tenant(sms_url=f"{own.url}&messaging_service={own.service}")
    profiles["globex"] = Tenant(sms_from="Globex")
    profiles["borrower"] = Tenant(sms_url=f"vonage://?endpoint={apps.endpoint}", sms_from="Borrower")
    settings = {"vonage_key": "key", "vonage_secret": "secret", "portal_url": "https://testserver"}
    app = with_profiles(sms_url=apps.url, sms_from="+14155550199", **settings)
    sends = [Recipient(sms=NUMBER).notify(Note("Hello", "sms"), tenant=tenant) for tenant in profiles]
    app.drain()
    [sms] = own.messages
    assert (sms["MessagingServiceSid"], "From" in sms, [each["From"] for each in apps.messages]) == (
        own.service,
        False,
        ["Globex"],
    )
    hook = sms["StatusCallback"].partition("#")[0]
    signed = own.signed(hook, {"MessageSid": "SM1", "MessageStatus": "delivered"})
    assert TestClient(portal(authenticate=lambda request: None)).post(hook, **signed).is_success
    assert [row_of(app, sent).state for sent in sends] == ["delivered", "sent", "retrying"]
    assert ("vonage://KEY:SECRET" in row_of(app, sends[2]).reason, len(apps.requests)) == (True, 1)


def test_each_workspace_has_its_token_and_its_pace(with_profiles, profiles, started):
    slack = started(SlackServer())
    profiles.update({name: Tenant(slack_token=f"xoxb-{name}-0123456789") for name in ("acme", "globex")})
    slack.tokens |= {each.slack_token for each in profiles.values()}
    app = with_profiles(slack_token=slack.token, slack_api_url=slack.api_url)
    for tenant in ("acme", "globex", None) * 5:
        Recipient(slack="#ops").notify(Note(str(tenant), "slack"), tenant=tenant)
    assert app.drain() == len(slack.messages) == 15
    tokens = {name: each.slack_token for name, each in profiles.items()} | {"None": slack.token}
    assert {(each["text"], each["token"]) for each in slack.messages} == {*tokens.items()}
    channels = [app.profiles.channel("slack", app.channels["slack"], tenant) for tenant in ("acme", "globex", "plain")]
    assert len({channel.pace("#ops") for channel in channels}) == 3


def test_connections_and_caches_are_bounded(with_profiles, profiles, own, monkeypatch):
    monkeypatch.setattr(accounts, "MOST_IDLE_CONNECTIONS", 5)
    for module in (accounts, profiles_module):
        monkeypatch.setattr(module, "MOST_TENANTS", 10)
    app = with_profiles()
    for number in range(40):
        profiles[number] = profiles["acme"]
        mail(number)
    app.drain()
    wait_until(lambda: own.open_connections <= 5, "connections to close", 20)
    assert (len(own.messages), len(app.profiles._readings), len(app.channels["mail"]._accounts._failovers)) == (
        40,
        10,
        10,
    )
    app.close()
    wait_until(lambda: not own.open_connections, "the last connections to close", 20)


@pytest.mark.parametrize("way", ["queued", "snapshot", "now"])
def test_reading_a_profile_does_not_leave_the_tenant(with_profiles, apps_server, way):
    connection, read_in = threading.local(), []

    @contextmanager
    def enter(tenant):
        connection.schema = tenant
        yield
        connection.schema = None  # as RESET search_path does

    def profile(tenant):
        read_in.append(connection.schema)

    app = with_profiles(tenancy=Tenancy(enter=enter, profile=profile))
    with patch.object(Note, "to_mail", lambda *_: MailMessage().subject(str(connection.schema)).line("Hello")):
        if way == "now":
            Recipient(mail=ADA).notify_now(Note("Hello", "mail"), tenant="acme")
        else:
            mail("acme", snapshot=way == "snapshot")
        app.drain()
    assert ([each.parsed["Subject"] for each in apps_server.messages], read_in) == (["acme"], ["acme"])


def test_a_strangers_text_in_the_path_of_events_is_not_entered(with_profiles):
    asked = []
    with_profiles(tenancy=Tenancy(enter=lambda tenant: nullcontext(asked.append(tenant)), profile=asked.append))
    client = TestClient(portal(authenticate=lambda request: None))
    for path in ("a%3B%20b", "a'b", "a%2Fb", "%2E%2E", "acme"):
        assert client.post(f"/receipts/postmark/str/{path}").status_code == 404
    assert set(asked) == {"acme"}


def test_a_stranger_is_not_told_what_is_wrong_with_a_profile(with_profiles, profiles):
    profiles["acme"] = lambda: 1 / 0
    with_profiles()
    answer = TestClient(portal(authenticate=lambda request: None)).post("/receipts/postmark/str/acme")
    assert (answer.status_code, "ZeroDivisionError" in answer.text) == (503, False)


def test_a_snapshot_is_not_taken_without_the_profile(with_profiles, profiles):
    profiles["acme"] = lambda: 1 / 0
    app = with_profiles()
    with pytest.raises(Retry, match="raised ZeroDivisionError"):
        mail("acme", snapshot=True)
    assert app.drain() == 0
