import time
from dataclasses import replace
from email.header import decode_header

import pytest

from notify.channels.callbacks import BadCallback, Unauthenticated
from notify.errors import Fail, NotConfigured, ProviderDown, Retry, Throttled, UnknownOutcome
from tests.channels.mail.apis import outcome_of, provider_at, reports_by, send_full_mail, with_body
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run, send
from tests.support.anymail_peer import events_by_anymail, send_with_anymail
from tests.support.http_stand_in import Reply
from tests.support.sendgrid_server import SendGridServer, refusal

UNVERIFIED = refusal(403, "The from address does not match a verified Sender Identity.")


@pytest.fixture
def server():
    with SendGridServer() as server:
        yield server


def test_the_request_is_the_one_that_anymail_makes(server):
    receipt, mail = send_full_mail(server.url())
    options = {"api_key": server.key, "api_url": f"http://127.0.0.1:{server.port}/v3/", "generate_message_id": False}
    send_with_anymail("sendgrid", mail, options=options)
    ours, theirs = server.messages
    assert ours["custom_args"].pop("notify_delivery_id") == a_delivery().id
    del ours["headers"]["Message-ID"]
    assert (ours, receipt.provider_id) == (theirs, "sg-1")


def test_blind_copies_that_are_left_alone_do_not_see_each_other(server):
    send(channel_for(server.url()), ADA, a_message().bcc([BOB, EVE]), a_delivery(progress={"accepted": [ADA]}))
    assert server.messages[0]["personalizations"] == [{"to": [{"email": BOB}]}, {"to": [{"email": EVE}]}]


def test_what_sendgrid_would_refuse_or_garble_is_written_another_way(server):
    message = a_message().header("Keywords", "a").header("keywords", "b").header("Received", "by us")
    message.attach_data("Zoë".encode(), "Grüße; 1.csv").attach_data(b"a", "a.txt", "text/plain; charset=utf-8")
    receipt = send(channel_for(server.url()), ADA, message.metadata(event="launch").return_path("b@example.com"))
    (mail,) = server.messages
    assert (mail["headers"]["Keywords"], "Received" in mail["headers"]) == ("a, b", False)
    assert [file["type"] for file in mail["attachments"]] == ["application/octet-stream", "text/plain"]
    assert decode_header(mail["attachments"][0]["filename"]) == [("Grüße; 1.csv".encode(), "utf-8")]
    assert (mail["custom_args"]["metadata_event"], "event" in mail["custom_args"]) == ("launch", False)
    assert "return path" in receipt.note


@pytest.mark.parametrize(
    ("reply", "kind", "after"),
    [
        (refusal(400, "Does not contain a valid address."), Fail, None),
        (Reply(413, "<html>Request Entity Too Large</html>"), Fail, None),
        (refusal(401, "Permission denied, wrong credentials"), ProviderDown, None),
        (refusal(403, "access forbidden"), ProviderDown, None),
        (UNVERIFIED, ProviderDown, None),
        (refusal(401, "Maximum credits exceeded"), Throttled, 3600),
        (refusal(429, "too many requests"), Throttled, 1),
        (refusal(429, "too many requests", {"X-RateLimit-Reset": 1_000_000_000}), Throttled, 1),
        (refusal(429, "too many requests", {"X-RateLimit-Reset": int(time.time()) + 10**6}), Throttled, 3600),
        (refusal(503, "unavailable"), Retry, None),
        (refusal(500, "internal error"), UnknownOutcome, None),
        (Reply(200, ""), UnknownOutcome, None),
    ],
)
def test_what_a_reply_means(server, reply, kind, after):
    error = outcome_of(server, reply)
    assert (type(error), getattr(error, "after", None)) == (kind, after)


def test_a_mails_own_unverified_sender_does_not_stop_other_mail(server):
    assert type(outcome_of(server, UNVERIFIED, a_message().from_("other@example.org"))) is Fail


def test_the_check_reads_the_keys_permissions(server):
    channel = channel_for(server.url(events=True))
    server.reply(403, refusal(403, "access forbidden").body).reply(200, {"scopes": ["stats.read"]})
    assert "knows the key" in run(channel, channel.check())
    with pytest.raises(ProviderDown, match="Mail Send"):
        run(channel, channel.check())
    with pytest.raises(NotConfigured, match="verification key"):
        run(channel := channel_for(server.url() + "&webhook_secret=password"), channel.check())


@pytest.mark.parametrize(
    ("facts", "theirs", "ours"),
    [
        ({"event": "delivered"}, "delivered", ("delivered", False)),
        ({"event": "bounce", "type": "bounce", "status": "5.1.1"}, "bounced", ("failed", True)),
        (
            {"event": "bounce", "type": "bounce", "reason": "550 10.5.7.1 knows no such user"},
            "bounced",
            ("failed", True),
        ),
        ({"event": "bounce", "type": "bounce", "status": "5.7.26"}, "bounced", ("failed", False)),
        ({"event": "bounce", "type": "bounce", "reason": "552 5.2.2 Mailbox full"}, "bounced", ("failed", False)),
        ({"event": "bounce", "type": "blocked"}, "bounced", ("failed", False)),
        ({"event": "dropped", "reason": "Bounced Address"}, "rejected", ("failed", True)),
        ({"event": "dropped", "reason": "Invalid SMTPAPI header"}, "rejected", ("failed", False)),
        ({"event": "dropped", "reason": "Unsubscribed Address"}, "rejected", ("failed", False)),
        ({"event": "spamreport"}, "complained", ("complained", False)),
        ({"event": "unsubscribe"}, "unsubscribed", ("complained", False)),
        ({"event": "deferred"}, "deferred", None),
        ({"event": "open"}, "opened", None),
    ],
)
def test_an_event_is_read_as_anymail_reads_it(server, facts, theirs, ours):
    callback = server.signed([{"email": ADA, "notify_delivery_id": "d-1", "timestamp": 1, **facts}])
    view, key = "sendgrid.SendGridTrackingWebhookView", server.verification_key
    (event,) = events_by_anymail(view, callback.body, callback.headers, tracking_webhook_verification_key=key)
    reports = reports_by(provider_at(server.url(events=True)), callback)
    assert event.event_type == theirs
    assert [(one.part, one.address, one.state, one.address_is_dead) for one in reports] == (
        [(event.metadata["notify_delivery_id"], event.recipient, *ours)] if ours else []
    )


def test_the_signature_covers_the_body_and_the_time(server):
    provider, real = provider_at(server.url(events=True)), server.signed([None, {"event": "delivered", "email": ADA}])
    assert len(provider.reports(real)) == 1
    changed = [replace(real, headers={**real.headers, name: text}) for name in real.headers for text in ("1", "é", "")]
    for callback in (with_body(real, b"ada", b"bob"), replace(real, headers={}), *changed):
        with pytest.raises(Unauthenticated):
            provider.reports(callback)
    with pytest.raises(BadCallback):
        provider.reports(server.signed({}))
