import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.channels.base import Receipt, Report
from notify.channels.callbacks import BadCallback, Callback, Unauthenticated
from notify.errors import Fail, InvalidRoute, NotConfigured, ProviderDown, Retry, UnknownOutcome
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
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run, send
from tests.support.anymail_peer import events_by_anymail, send_with_anymail
from tests.support.resend_server import ResendServer, error


class TestResend(ProviderConformance):
    keys = (ResendServer.key,)
    accepted, provider_id = HttpResponse(200, {"id": "re-1"}), "re-1"
    refused = error(422, "invalid_attachment", "The attachment is invalid.")
    throttled = error(429, "rate_limit_exceeded", "Too many requests.")

    def provider(self, endpoint):
        return f"resend://{self.keys[0]}?endpoint={endpoint}"


@pytest.fixture
def server():
    with ResendServer() as server:
        yield server


def tags_of(mail):
    return {tag["name"]: tag["value"] for tag in mail["tags"]}


def test_the_request_is_anymails_for_the_same_mail(server):
    route, id = (ADA, "Ада"), a_delivery().id
    receipt, _ = outcome(server, route, a_full_message())
    mail = channel_for().compose(route, a_full_message(), a_delivery())
    mail.headers += [("Message-ID", f"<{id}@example.com>")]
    # Anymail would show the labels to readers, in headers.
    options = {"api_key": server.key, "api_url": server.endpoint}
    send_with_anymail("resend", mail, options=options, tags=None, metadata=None)
    ours, theirs = bodies(server)
    own = {"notify_delivery_id": id.replace(".", "_"), "notify_has_copies": "true"}
    assert tags_of(ours) == {"order": "7", "invoice": "true", **own}
    for body in (ours, theirs):
        body["attachments"].sort(key=lambda file: file["filename"])
    assert ours == {**theirs, "tags": ours["tags"]}
    assert len({(request.path, request.headers["Content-Type"]) for request in server.requests}) == 1
    assert receipt == Receipt("re-1", None, ("re-1",), "resend")


def test_labels_that_do_not_fit_are_noted_and_a_repeated_header_is_kept(server):
    message = a_message().tag("two words").tag("a").metadata(a=1, b="x@y", c="").header("X-A", "1").header("X-A", "2")
    receipt, _ = outcome(server, message=message)
    assert (
        receipt.note == "Resend has no place for the metadata 'b', the metadata 'c', the tag 'two words', the tag 'a'."
    )
    assert (list(tags_of(server.messages[0])), server.messages[0]["headers"]["X-A"]) == (
        ["a", "notify_delivery_id"],
        "1, 2",
    )


def test_a_file_gets_the_type_of_its_extension_since_the_mail_would_be_dropped(server):
    message = a_message().attach_data(b"1", "a.txt", "text/csv").attach_data(b"", "a.csv", "text/csv; charset=utf-8")
    outcome(server, message=message.attach_data(b"1", "a.own-kind", "application/x-own"))
    kinds = [file["content_type"] for file in server.messages[0]["attachments"]]
    assert kinds == ["text/plain", "text/csv; charset=utf-8", "application/x-own"]


def test_blind_copies_that_are_left_alone_do_not_see_each_other(server):
    outcome(server, message=a_message().bcc([BOB, EVE]), delivery=a_delivery(progress={"accepted": [ADA]}))
    assert [server.recipients(mail) for mail in server.messages] == [[BOB], [EVE]]


@pytest.mark.parametrize(
    ("status", "name", "text", "kind", "may_have_sent"),
    [
        (400, "validation_error", "A field is invalid.", Fail, False),
        (422, "validation_error", "Invalid `to` field.", InvalidRoute, False),
        (422, "invalid_from_address", "Invalid `from` field.", ProviderDown, False),
        (400, "validation_error", "API key is invalid", ProviderDown, False),
        (401, "missing_api_key", "No.", ProviderDown, False),
        (403, "validation_error", "The example.com domain is not verified.", ProviderDown, False),
        (403, "validation_error", "You can only send testing emails to your own email address.", ProviderDown, False),
        (451, "security_error", "No.", Fail, False),
        (503, "service_unavailable", "Later.", Retry, False),
        (500, "application_error", "Broken.", UnknownOutcome, True),
    ],
)
def test_a_refusal(server, status, name, text, kind, may_have_sent):
    server.reply(status, {"name": name, "message": text})
    result, delivery = outcome(server)
    assert (type(result), delivery.may_have_sent, delivery.dead_addresses) == (kind, may_have_sent, {})


@pytest.mark.parametrize(
    ("name", "wait"), [("rate_limit_exceeded", 3), ("daily_quota_exceeded", 3600), ("monthly_quota_exceeded", 3600)]
)
def test_a_used_up_quota_waits_long(server, name, wait):
    server.reply(429, {"name": name}, {"retry-after": 3})
    assert throttling_of(server).after == wait


def test_the_repeat_after_a_lost_reply_is_dropped_by_its_key_even_past_a_rate_limit(server):
    server.hang_up().reply(429, {"name": "rate_limit_exceeded"})
    delivery = a_delivery()
    lost, receipt = (outcome(server, delivery=delivery)[0] for _ in range(2))
    assert (type(lost), receipt.provider_id, len(server.requests), len(server.messages)) == (
        UnknownOutcome,
        "re-1",
        3,
        1,
    )


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_key_that_was_refused_never_stands_for_a_sent_mail(server, is_lost):
    server.domains, delivery = set(), a_delivery()
    server.hang_up(times=is_lost)
    outcome(server, delivery=delivery)
    server.domains = {"example.com"}
    receipt, _ = outcome(server, message=a_message().line("Rendered anew.") if is_lost else None, delivery=delivery)
    assert (receipt.provider_id, len(server.messages)) == ("re-1", 1)


@pytest.mark.parametrize(("name", "keys"), [("concurrent_idempotent_requests", 1), ("invalid_idempotent_request", 2)])
def test_a_conflict_is_retried_here_and_goes_to_no_other_provider(server, name, keys):
    server.reply(409, {"name": name})
    delivery = a_delivery()
    with ResendServer() as backup:
        first, second = (send(channel_for(server.url, backup.url), delivery=delivery) for _ in range(2))
    assert (type(first), second.provider_id, backup.requests) == (Retry, "re-1", [])
    assert len({request.headers["Idempotency-Key"] for request in server.requests}) == keys


def test_the_check_sends_nothing_and_takes_a_key_that_may_only_send(server):
    def check(url):
        return run(channel := channel_for(url), channel.check())

    assert "has verified example.com" in check(server.url)
    server.reply(401, {"name": "restricted_api_key"})
    assert "may only send" in check(server.url)
    with pytest.raises(ProviderDown, match="did not confirm"):
        check(server.url.replace(server.key, "wrong"))
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize(
    ("kind", "fields", "theirs", "ours"),
    [
        ("delivered", {}, "delivered", ("delivered", False)),
        ("bounced", {"bounce": {"type": "Permanent", "message": "No."}}, "bounced", ("failed", True)),
        ("bounced", {"bounce": {"type": "Transient", "message": "Full."}}, "bounced", ("failed", False)),
        ("complained", {}, "complained", ("complained", False)),
        ("failed", {"failed": {"reason": "reached_daily_quota"}}, "unknown", ("failed", False)),
        ("suppressed", {"suppressed": {"message": "Listed."}}, "unknown", ("failed", False)),
        ("delivery_delayed", {}, "deferred", None),
        ("sent", {}, "sent", None),
    ],
)
def test_an_event_is_read_as_anymail_reads_it(kind, fields, theirs, ours):
    server = ResendServer()
    body, headers = server.event(kind, "re-7", '"Bob, Jr." <bob@example.com>', **fields)
    [event] = events_by_anymail("resend.ResendTrackingWebhookView", body, headers)
    found = [(r.part, r.address, r.state, r.address_is_dead) for r in reports_of(server, body, headers)]
    assert (event.event_type, found) == (theirs, [(event.message_id, event.recipient, *ours)] if ours else [])


@pytest.mark.parametrize("fields", [{"to": [ADA, BOB]}, {"tags": {"notify_has_copies": "true"}}, {"cc": [BOB]}])
def test_an_event_that_may_be_about_someone_else_names_no_address(fields):
    server = ResendServer()
    [report] = reports_of(server, *server.event("bounced", bounce={"type": "Permanent"}, **fields))
    assert report.address is None


def test_an_event_needs_a_fresh_signature_over_its_body():
    server = ResendServer()
    body, headers = server.event("delivered")
    rotating = {**headers, "svix-signature": f"v1,b2xk {headers['svix-signature']}"}
    assert reports_of(server, body, rotating) == [Report("re-1", "delivered", address=ADA)]
    stale = server.event("delivered", at=datetime.now(UTC) - timedelta(hours=1))
    for wrong in ((body, {}), (body + b" ", headers), (body, {**headers, "svix-id": "é"}), stale):
        with pytest.raises(Unauthenticated):
            reports_of(server, *wrong)
    with pytest.raises(NotConfigured):
        provider_at(server.url.partition("&")[0]).reports(Callback("POST", "", headers, body))


@given(
    st.sampled_from(["email.delivered", "email.bounced", "email.complained", "email.failed", None, []]),
    json_with(["email_id", "to", "bounce", "type", "tags"], ["Permanent", ADA]),
    st.booleans(),
)
def test_any_event_is_read_or_refused(kind, data, is_wrapped):
    server, event = ResendServer(), {"type": kind, "data": data} if is_wrapped else data
    try:
        reports = reports_of(server, *server.signed(json.dumps(event).encode()))
    except BadCallback:
        assert not isinstance(event, dict)
        return
    for report in reports:
        assert (report.part, report.address in (ADA, None)) == (data["email_id"], True)
        assert not report.address_is_dead or data["bounce"]["type"] == "Permanent"
