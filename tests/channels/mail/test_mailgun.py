import httpx
import pytest

from notify.channels.callbacks import Unauthenticated
from notify.errors import Fail, ProviderDown, Retry, Throttled, UnknownOutcome
from notify.jobs import keys
from notify.notifications import suppressions
from notify.web import portal
from tests.channels.mail.apis import as_read, outcome_of, provider_at, send_full_mail, with_body
from tests.channels.mail.sending import ADA, a_delivery, channel_for, run, send
from tests.support.anymail_peer import events_by_anymail, send_with_anymail
from tests.support.http_stand_in import Reply
from tests.support.mailgun_server import MailgunServer
from tests.support.web import serving

DELIVERED = {"event": "delivered", "recipient": ADA, "user-variables": {"notify_delivery_id": "d-1"}}
NOT_ALLOWED = "Domain mg.example.com is not allowed to send: "


@pytest.fixture
def server():
    with MailgunServer() as server:
        yield server


@pytest.fixture
def provider(server):
    return provider_at(server.url(events=True))


def test_the_mail_is_the_one_that_anymail_sends_as_a_form(server):
    receipt, mail = send_full_mail(server.url())
    options = {"api_key": server.key, "api_url": f"http://127.0.0.1:{server.port}/v3", "sender_domain": server.domain}
    send_with_anymail("mailgun", mail, options=options)
    ours, theirs = server.messages
    assert ours["to"] == [box.rpartition("<")[2].rstrip(">") for f in ("to", "cc", "bcc") for box in theirs[f]]
    assert (ours["o:tag"], ours["v:invoice"]) == (theirs["o:tag"], theirs["v:invoice"])
    assert (ours["v:notify_delivery_id"], receipt.provider_id) == ([a_delivery().id], "<1@mg.example.com>")
    _, subject, campaign, bcc, texts, files = as_read(ours["message"][0])
    assert ([subject], [campaign], bcc) == (theirs["subject"], theirs["h:X-Campaign"], None)
    assert texts == [theirs[kind][0].strip() for kind in ("text", "html")]
    assert [file[-1] for file in files] == [*theirs["attachment"], *theirs["inline"]]


@pytest.mark.parametrize(
    ("status", "said", "kind", "after"),
    [
        (400, "to parameter is not a valid address. please check documentation", Fail, None),
        (400, "Send options (parameters starting with o:, h:, or v:) are limited to 16KB total", Fail, None),
        (400, "Message size limit exceeded", Fail, None),
        (413, "Request size exceeds the limit", Fail, None),
        (400, "Rejected: Only 10 recipients per request is allowed on probation.", Retry, None),
        (403, "Sandbox subdomains are for test purposes only. Please add authorized recipients.", Retry, None),
        (403, NOT_ALLOWED + "Please activate your Mailgun account.", ProviderDown, None),
        (401, "Invalid private key", ProviderDown, None),
        (403, "Forbidden", ProviderDown, None),
        (404, "Domain not found", ProviderDown, None),
        (403, NOT_ALLOWED + "The domain is on probation and limited to 100 messages / hour", Throttled, 3600),
        (429, NOT_ALLOWED + "daily request limit (100) exceeded", Throttled, 3600),
        (429, NOT_ALLOWED + "account-requests-per-sec limit exceeded, try again after 120 seconds", Throttled, 120),
        (420, NOT_ALLOWED + "recipient limit exceeded, try again after Mon, 25 Aug 2025 07:00:31 UTC", Throttled, 1),
        (420, NOT_ALLOWED + "recipient limit exceeded, try again after Fri, 25 Aug 2125 07:00:31 UTC", Throttled, 3600),
        (503, "Unavailable", Retry, None),
        (500, "Internal Server Error", UnknownOutcome, None),
        (200, "Queued, but with no id", UnknownOutcome, None),
    ],
)
def test_what_a_reply_means(server, status, said, kind, after):
    error = outcome_of(server, Reply(status, {"message": said}))
    assert (type(error), getattr(error, "after", None)) == (kind, after)


def test_the_200_of_a_wrong_path_is_not_an_acceptance(server):
    assert type(outcome_of(server, Reply(200, "Mailgun Magnificent API"))) is ProviderDown
    assert "takes no /v3" in str(send(channel_for(server.url() + "/v3")))


def test_the_check_finds_a_domain_of_another_region(server):
    with pytest.raises(ProviderDown, match="region=eu"):
        run(channel := channel_for(server.url().replace("@mg.", "@eu.")), channel.check())


def failed(reason, severity="permanent", **status):
    status = {name.replace("_", "-"): value for name, value in status.items()}
    return {"event": "failed", "severity": severity, "reason": reason, "delivery-status": status or None}


@pytest.mark.parametrize(
    ("facts", "theirs", "ours"),
    [
        ({}, "delivered", ("delivered", False)),
        (failed("bounce", code=550, enhanced_code="5.1.1", bounce_type="hard"), "bounced", ("failed", True)),
        (failed("bounce", code=550, enhanced_code="5.7.1", bounce_type="hard"), "bounced", ("failed", False)),
        (failed("bounce", code=550, bounce_type="soft"), "bounced", ("failed", False)),
        (failed("suppress-bounce", code=605), "bounced", ("failed", True)),
        (failed("suppress-complaint", code=607), "bounced", ("failed", False)),
        (failed("espblock", code=554), "bounced", ("failed", False)),
        (failed("old"), "bounced", ("failed", False)),
        (failed("generic", "temporary", code=452), "deferred", None),
        ({"event": "complained"}, "complained", ("complained", False)),
        ({"event": "unsubscribed"}, "unsubscribed", ("complained", False)),
        ({"event": "opened"}, "opened", None),
    ],
)
def test_an_event_is_read_as_anymail_reads_it(server, provider, facts, theirs, ours):
    callback = server.signed(DELIVERED | facts)
    view = "mailgun.MailgunTrackingWebhookView"
    (event,) = events_by_anymail(view, callback.body, webhook_signing_key=server.signing_key)
    assert event.event_type == theirs
    assert [(one.part, one.address, one.state, one.address_is_dead) for one in provider.reports(callback)] == (
        [(event.metadata["notify_delivery_id"], event.recipient, *ours)] if ours else []
    )


def test_a_late_bounce_without_variables_is_known_by_its_message_id(server, provider):
    late = {"user-variables": [], "message": {"headers": {"message-id": "d-2.mail@example.com"}}}
    assert provider.reports(server.signed(DELIVERED | failed("bounce") | late))[0].part == "d-2.mail"


def test_a_signature_needs_the_key_and_lasts_as_long_as_mailgun_retries(server, provider):
    for fine in ({"age": 8 * 3600}, {"field": "parent-signature"}):
        assert provider.reports(server.signed(DELIVERED, **fine))
    for wrong in ({"age": 10 * 3600}, {"age": -10 * 3600}, {"key": server.key}, {"field": "other"}):
        with pytest.raises(Unauthenticated):
            provider.reports(server.signed(DELIVERED, **wrong))


@pytest.mark.databases
@pytest.mark.parametrize("kind", ["delivered", "opened"])
def test_a_signature_is_good_for_one_event_in_every_process_and_for_as_long_as_it_lasts(server, make_app, kind):
    real = server.signed(DELIVERED | {"event": kind}, age=-8 * 3600)
    forged = with_body(real, kind.encode(), b"complained")

    def post(callback, hours_later=0):
        app = make_app(sandbox=False, mail_url=server.url(events=True))
        app.clock.advance(hours_later * 3600)
        with serving(portal(authenticate=lambda request: None, app=app)) as url:
            reply = httpx.post(f"{url}/receipts/mailgun", content=callback.body, trust_env=False, timeout=30)
        return reply.status_code, app.suppressions.has(ADA)

    assert [post(real), post(forged), post(real), post(forged, 17)] == [(200, False), (401, False)] * 2
    assert post(server.signed(DELIVERED | {"event": "complained"})) == (200, True)


def test_a_signature_is_used_up_only_if_its_reports_are_recorded(server, provider, make_app, monkeypatch):
    app, real = make_app(), server.signed(DELIVERED | {"event": "complained"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(suppressions, "follow", lambda *_, **__: 1 / 0)
        app.report("mail", provider.reports(real))
    assert app.store.query(lambda connection: keys.listed(connection, "signed:", 0)) == []
    app.report("mail", provider.reports(real))
    assert (len(app.store.query(lambda c: keys.listed(c, "signed:", 0))), app.suppressions.has(ADA)) == (1, True)
