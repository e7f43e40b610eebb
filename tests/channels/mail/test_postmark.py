import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.channels.base import Receipt, Report
from notify.channels.callbacks import BadCallback, Callback, Unauthenticated
from notify.errors import (
    Fail,
    InvalidRoute,
    NotConfigured,
    ProviderDown,
    Retry,
    UnknownOutcome,
)
from notify.testing import HttpResponse, ProviderConformance
from tests.channels.mail.json_apis import (
    a_full_message,
    bodies,
    json_with,
    outcome,
    provider_at,
    reports_of,
    throttling_of,
)
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run
from tests.support.anymail_peer import events_by_anymail, send_with_anymail
from tests.support.postmark_server import PostmarkServer


class TestPostmark(ProviderConformance):
    keys = (PostmarkServer.key,)
    accepted, provider_id = HttpResponse(200, {"ErrorCode": 0, "Message": "OK", "MessageID": "pm-1"}), "pm-1"
    refused = HttpResponse(422, {"ErrorCode": 411, "Message": "Forbidden attachment type."})
    throttled = HttpResponse(429, {"ErrorCode": 429, "Message": "Rate limit exceeded."})

    def provider(self, endpoint):
        return f"postmark://{self.keys[0]}?endpoint={endpoint}"


@pytest.fixture
def server():
    with PostmarkServer() as server:
        yield server


def test_the_request_is_anymails_for_the_same_mail(server):
    route, id = (ADA, "Ада"), a_delivery().id
    receipt, _ = outcome(server, route, a_full_message(), url=f"{server.url}&message_stream=news")
    mail = channel_for().compose(route, a_full_message(), a_delivery())
    mail.headers += [("Message-ID", f"<{id}@example.com>"), ("X-PM-KeepID", "true")]
    mail.metadata["notify_delivery_id"] = id
    options = {"server_token": server.key, "api_url": server.endpoint, "message_stream": "news"}
    send_with_anymail("postmark", mail, options={**options, "send_defaults": {"track_clicks": False}})
    ours, theirs = bodies(server)
    for body in (ours, theirs):
        body["Attachments"].sort(key=lambda file: file["Name"])
    assert ours == theirs
    assert len({(request.path, request.headers["Content-Type"]) for request in server.requests}) == 1
    assert receipt == Receipt("pm-1", None, ("pm-1",), "postmark")


def test_what_it_has_no_place_for_is_noted_and_no_event_is_awaited_without_a_secret(server):
    message = a_message().tag("a").tag("b").return_path("bounces@example.com")
    receipt, _ = outcome(server, message=message, url=server.url.partition("&")[0] + "&track_links=html")
    assert (receipt.note, receipt.parts) == ("Postmark has no place for the return path, the tag 'b'.", ())
    assert (server.messages[0]["Tag"], server.messages[0]["TrackLinks"]) == ("a", "HtmlOnly")


@pytest.mark.parametrize(
    ("status", "code", "text", "kind", "may_have_sent"),
    [
        (422, 300, "Invalid 'To' address: 'ada'.", InvalidRoute, False),
        (422, 300, "Error parsing 'From': Illegal email domain.", ProviderDown, False),
        (422, 300, "Invalid metadata content.", Fail, False),
        (200, 300, "Invalid metadata content.", Fail, False),
        *((422, code, "No.", ProviderDown, False) for code in (10, 100, 400, 401, 405, 412, 413, 1235)),
        (401, 10, "Bad token.", ProviderDown, False),
        (404, None, None, ProviderDown, False),
        (413, None, None, Fail, False),
        (503, 100, "Maintenance.", Retry, False),
        (500, 300, "Broken.", UnknownOutcome, True),
        (200, 0, "OK, but with no id.", UnknownOutcome, True),
    ],
)
def test_a_refusal(server, status, code, text, kind, may_have_sent):
    server.reply(status, {"ErrorCode": code, "Message": text} if text else "<html>No</html>")
    error, delivery = outcome(server)
    assert type(error) is kind
    assert (delivery.may_have_sent, delivery.dead_addresses) == (may_have_sent, {})


def test_a_rate_limit_may_be_only_in_the_code(server):
    server.reply(422, {"ErrorCode": 429, "Message": "Slow down."})
    assert throttling_of(server).after == 1


def test_a_messages_own_sender_fails_only_that_message(server):
    server.reply(422, {"ErrorCode": 400, "Message": "Sender Signature not found."})
    assert type(outcome(server, message=a_message().from_("me@example.org"))[0]) is Fail


def test_a_delayed_acceptance_needs_no_code(server):
    server.reply(200, {"Message": "Message accepted, but delivery may be delayed.", "MessageID": "late"})
    assert outcome(server)[0].provider_id == "late"


@pytest.mark.parametrize(("stream", "dead"), [("outbound", [ADA]), ("broadcast", [])])
def test_an_inactive_recipient_is_dead_unless_it_may_only_have_left_a_stream(server, stream, dead):
    server.inactive = {ADA}
    error, delivery = outcome(server, "Ada@example.com", url=f"{server.url}&message_stream={stream}")
    assert (type(error), list(delivery.dead_addresses), server.messages) == (InvalidRoute, dead, [])


def test_inactive_addresses_in_an_acceptance_are_those_that_anymail_finds(server):
    server.inactive = {BOB, EVE}
    message = a_message().cc("BOB@example.com").cc("rob@example.com").bcc(EVE)
    receipt, delivery = outcome(server, message=message)
    options = {"server_token": server.key, "api_url": server.endpoint}
    theirs = send_with_anymail("postmark", channel_for().compose(ADA, message, a_delivery()), options=options)
    rejected = {address.lower() for address, result in theirs.recipients.items() if result.status == "rejected"}
    assert set(delivery.dead_addresses) == rejected == {BOB, EVE}
    assert (receipt.provider_id, receipt.parts) == ("pm-1", ("pm-1",))
    assert "A copy was not sent" in receipt.note


def test_an_inactive_to_fails_the_mail_and_its_copy_is_not_repeated(server):
    server.inactive = {ADA}
    error, delivery = outcome(server, message=a_message().cc(BOB))
    server.inactive = set()
    outcome(server, message=a_message().cc(BOB), delivery=delivery)
    assert type(error) is InvalidRoute
    assert server.recipients(server.messages[1]) == [ADA]


@pytest.mark.parametrize("large", ["file", "body"])
def test_a_mail_that_is_too_large_is_not_uploaded(server, large):
    channel, delivery = channel_for(server.url), a_delivery()
    mail = channel.compose(ADA, a_message().attach_data(bytes(8 << 20 if large == "file" else 1), "a.bin"), delivery)
    mail.text = "я" * (3 << 20 if large == "body" else 1)
    with pytest.raises(Fail, match="of up to"):
        run(channel, channel.send(ADA, mail, delivery))
    assert (server.requests, delivery.may_have_sent) == ([], False)


def test_the_check_sends_nothing(server):
    def check(url):
        return run(channel := channel_for(url), channel.check())

    assert "has the stream outbound" in check(server.url)
    for url in (server.url.replace(server.key, "wrong"), f"{server.url}&message_stream=nope"):
        with pytest.raises(ProviderDown, match="did not confirm"):
            check(url)
    server.reply(200, {"MessageStreamType": "Inbound"})
    with pytest.raises(ProviderDown, match="inbound"):
        check(server.url)
    assert {request.method for request in server.requests} == {"GET"}


def change(reason):
    return {"SuppressSending": bool(reason), "SuppressionReason": reason}


@pytest.mark.parametrize(
    ("record", "fields", "theirs", "ours"),
    [
        ("Delivery", {}, "delivered", ("delivered", False)),
        ("Bounce", {"Type": "HardBounce"}, "bounced", ("failed", True)),
        ("Bounce", {"Type": "BadEmailAddress"}, "rejected", ("failed", True)),
        ("Bounce", {"Type": "SoftBounce"}, "bounced", ("failed", False)),
        ("Bounce", {"Type": "Blocked"}, "rejected", ("failed", False)),
        ("Bounce", {"Type": "DMARCPolicy"}, "rejected", ("failed", False)),
        ("Bounce", {"Type": "SpamNotification"}, "complained", ("failed", False)),  # a filter's word, not the reader's
        ("Bounce", {"Type": "Transient"}, "deferred", None),
        ("Bounce", {"Type": "DnsError"}, "deferred", None),
        ("Bounce", {"Type": "AutoResponder"}, "autoresponded", None),
        ("SpamComplaint", {"Type": "SpamComplaint"}, "complained", ("complained", False)),
        ("SubscriptionChange", change("HardBounce"), "bounced", ("failed", True)),
        ("SubscriptionChange", change("SpamComplaint"), "complained", ("complained", False)),
        ("SubscriptionChange", change("ManualSuppression"), "unsubscribed", ("complained", False)),
        ("SubscriptionChange", change(None), "subscribed", None),
        ("Open", {}, "opened", None),
    ],
)
def test_an_event_is_read_as_anymail_reads_it(record, fields, theirs, ours):
    server = PostmarkServer()
    body, headers = server.event(record, "pm-7", BOB, **fields)
    view, login = "postmark.PostmarkTrackingWebhookView", f"postmark:{server.webhook_secret}"
    [event] = events_by_anymail(view, body, headers, webhook_secret=login)
    found = [(r.part, r.address, r.state, r.address_is_dead) for r in reports_of(server, body, headers)]
    assert (event.event_type, found) == (theirs, [(event.message_id, event.recipient, *ours)] if ours else [])


def test_an_event_needs_the_password():
    server = PostmarkServer()
    body, headers = server.event("Delivery")
    assert reports_of(server, body, headers) == [Report("pm-1", "delivered", address=ADA)]
    for wrong in ({}, {"authorization": "Basic cG9zdG1hcms6"}):
        with pytest.raises(Unauthenticated):
            reports_of(server, body, wrong)
    with pytest.raises(NotConfigured):
        provider_at(server.url.partition("&")[0]).reports(Callback("POST", "", headers, body))


@given(
    st.sampled_from(["Delivery", "Bounce", "SpamComplaint", "SubscriptionChange", None, []]),
    json_with(["MessageID", "Email", "Type", "Details", "SuppressSending", "SuppressionReason"], ["HardBounce", ADA]),
)
def test_any_event_is_read_or_refused(record, event):
    server, event = PostmarkServer(), {**event, "RecordType": record} if isinstance(event, dict) else event
    try:
        reports = reports_of(server, json.dumps(event).encode(), server.event("")[1])
    except BadCallback:
        assert not isinstance(event, dict)
        return
    for report in reports:
        assert (type(report.part), type(report.reason), type(report.address or "")) == (str, str, str)
        assert not report.address_is_dead or "HardBounce" in (event.get("Type"), event.get("SuppressionReason"))
