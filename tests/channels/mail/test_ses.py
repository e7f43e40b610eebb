import asyncio
import json
import threading
from base64 import b64decode, b64encode
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.mime.image import MIMEImage

import boto3
import pytest
from botocore.credentials import RefreshableCredentials
from botocore.session import Session

from notify._util import project
from notify.channels.base import Receipt
from notify.channels.callbacks import Callback, Unauthenticated
from notify.channels.http import HttpClient, HttpReply, NoReply, deadline_in
from notify.channels.mail.providers import aws
from notify.errors import ConfigurationError, Fail, ProviderDown, Retry, Throttled, UnknownOutcome
from tests.channels.mail.apis import Backup, as_read, outcome_of, provider_at, reports_by, send_full_mail, with_body
from tests.channels.mail.sending import ADA, BOB, a_delivery, a_message, attempt, channel_for, run, send, until
from tests.support.anymail_peer import events_by_anymail, send_with_anymail
from tests.support.http_stand_in import HttpStandIn, Reply
from tests.support.ses_server import CERTIFICATE_URL, REGION, SNS, TOPIC, SesServer, refusal

DELIVERED = {"eventType": "Delivery", "mail": {"messageId": "ses-1"}, "delivery": {"recipients": [ADA]}}
UNVERIFIED = "Email address is not verified. The following identities failed the check in region EU-CENTRAL-1: "
MANY = [f"user{number}@example.com" for number in range(120)]


@pytest.fixture
def server():
    with SesServer() as server:
        yield server


def listener(server, options=""):
    provider = provider_at(server.url(events=True) + options)
    provider.topics.fetch = server.fetch
    return provider


def without_keys(server):
    return f"ses://{REGION}?endpoint=http://127.0.0.1:{server.port}"


def test_the_mail_is_the_one_that_anymail_sends(server):
    receipt, mail = send_full_mail(server.url() + "&configuration_set=shop")
    keys = {"aws_access_key_id": server.key_id, "aws_secret_access_key": server.key}
    client = {"endpoint_url": f"http://127.0.0.1:{server.port}", "region_name": REGION, **keys}
    # Before Django 6, its own MIME takes an inline image only in this form.
    logo = MIMEImage(mail.attachments[1].data, "png")
    logo.add_header("Content-Disposition", "inline", filename="logo.png")
    logo.add_header("Content-ID", "<logo.png>")
    files = [("a.pdf", mail.attachments[0].data, "application/pdf"), logo]
    options = {"client_params": client, "configuration_set_name": "shop"}
    send_with_anymail("amazon_ses", mail, options=options, attachments=files)
    ours, theirs = (
        (server.recipients_of(one), one["ConfigurationSetName"], as_read(b64decode(one["Content"]["Raw"]["Data"])))
        for one in server.messages
    )
    assert (ours, receipt.provider_id, receipt.note) == (theirs, "ses-1", None)


def test_labels_become_tags_if_ses_takes_their_characters(server):
    message = a_message().tag("paid").metadata(plan="Pro 2.0", order=7).return_path("bounces@example.com")
    receipt = send(channel_for(server.url()), ADA, message, a_delivery(id="d-1.mail"))
    (mail,) = server.messages
    tags = {tag["Name"]: tag["Value"] for tag in mail["EmailTags"]}
    assert tags == {"paid": "true", "order": "7", "notify_delivery_id": "d-1_mail"}
    assert mail["FeedbackForwardingEmailAddress"] == "bounces@example.com" and "metadata 'plan'" in receipt.note


def test_each_fifty_recipients_are_one_request(server):
    receipt = send(channel_for(server.url(events=True)), MANY)
    assert [server.recipients_of(mail) for mail in server.messages] == [MANY[:50], MANY[50:100], MANY[100:]]
    assert receipt.parts == ("ses-1", "ses-2", "ses-3")


def test_when_a_later_request_is_refused_only_the_rest_go_to_the_next_provider(server):
    server.accept().reply(429, {"message": "Maximum sending rate exceeded."})
    send(channel_for(server.url(), backup := Backup()), MANY)
    assert (len(server.messages), backup.mails[0].recipients) == (1, MANY[50:])


def test_when_a_later_reply_is_lost_the_earlier_recipients_get_no_repeat(server):
    server.accept().hang_up(accepted=False)
    channel, delivery = channel_for(server.url(), backup := Backup()), a_delivery()
    assert type(send(channel, MANY, delivery=delivery)) is UnknownOutcome
    send(channel, MANY, delivery=delivery)
    assert ([address for mail in server.messages for address in server.recipients_of(mail)], backup.mails) == (MANY, [])


def test_an_address_that_is_not_ascii_goes_to_the_next_provider(server):
    send(channel_for(server.url(), backup := Backup()), "zoë@example.com")
    assert (server.requests, len(backup.mails)) == ([], 1)


@pytest.mark.parametrize(
    ("status", "name", "said", "kind", "after"),
    [
        (429, "TooManyRequestsException", "Maximum sending rate exceeded.", Throttled, 1),
        (400, "ThrottlingException", "Rate exceeded", Throttled, 1),
        (429, "TooManyRequestsException", "Daily message quota exceeded.", Throttled, 3600),
        (400, "MessageRejected", "Message contains a virus.", Fail, None),
        (400, "BadRequestException", "Illegal address", Fail, None),
        (400, "MessageRejected", UNVERIFIED + "shop@example.com", ProviderDown, None),
        (400, "MessageRejected", UNVERIFIED + ADA, Retry, None),
        (400, "AccountSuspendedException", "", ProviderDown, None),
        (400, "SendingPausedException", "", ProviderDown, None),
        (400, "MailFromDomainNotVerifiedException", "", ProviderDown, None),
        (400, "LimitExceededException", "", ProviderDown, None),
        (404, "NotFoundException", "Configuration set <shop> does not exist.", ProviderDown, None),
        (403, "AccessDeniedException", "User is not authorized to perform ses:SendEmail", ProviderDown, None),
        (400, "ExpiredTokenException", "The security token is expired", ProviderDown, None),
        (503, "ServiceUnavailable", "", Retry, None),
        (500, "InternalFailure", "", UnknownOutcome, None),
    ],
)
def test_what_a_reply_means(server, status, name, said, kind, after):
    for reply in (refusal(status, name, said), Reply(status, {"__type": f"com.amazon#{name}", "Message": said})):
        error = outcome_of(server, reply)
        assert (type(error), getattr(error, "after", None)) == (kind, after)


def test_a_mails_own_unverified_sender_does_not_stop_other_mail(server):
    unverified = refusal(400, "MessageRejected", UNVERIFIED + "other@example.org")
    for reply in (unverified, refusal(403, "AccessDeniedException", "User is not authorized to perform ses:SendEmail")):
        assert type(outcome_of(server, reply, a_message().from_("other@example.org"))) is Fail


def test_the_check_reads_the_account_if_the_key_may(server):
    channel = channel_for(server.url())
    denied = refusal(403, "AccessDeniedException", "User: shop is not authorized to perform: ses:GetAccount")
    server.reply(403, denied.body, denied.headers).reply(
        200, {"SendingEnabled": True, "ProductionAccessEnabled": False}
    )
    assert "knows the key" in run(channel, channel.check())
    assert "sandbox" in run(channel, channel.check())
    server.reply(200, {"SendingEnabled": False})
    with pytest.raises(ProviderDown, match="turned off"):
        run(channel, channel.check())


def test_an_endpoint_with_a_path_is_signed_with_it(server):
    assert isinstance(send(channel_for(server.url() + "/aws/ses:v2")), Receipt)


def test_without_botocore_the_error_names_the_extra(server, monkeypatch):
    monkeypatch.setattr(project, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"notify-via\[ses\]"):
        channel_for(server.url())


def test_keys_come_from_the_environment_and_are_read_again_after_a_refusal(server, monkeypatch):
    channel, server.token = channel_for(without_keys(server)), "Session/Token+1"
    assert type(send(channel)) is ProviderDown
    for name, value in {
        "ACCESS_KEY_ID": server.key_id,
        "SECRET_ACCESS_KEY": server.key,
        "SESSION_TOKEN": server.token,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert isinstance(send(channel), Receipt)
    assert {server.key, server.token} <= {*channel.secrets(ADA)}


def test_a_refresh_of_the_credentials_is_shared_and_leaves_the_loop_free(server, monkeypatch):
    asked, may_answer, server.token = [], threading.Event(), "new"

    def refresh():
        asked.append(threading.current_thread())
        assert may_answer.wait(20)
        end = datetime.now(UTC) + timedelta(hours=1)
        return {"access_key": server.key_id, "secret_key": server.key, "token": "new", "expiry_time": end.isoformat()}

    ended = RefreshableCredentials("old", "old", "old", datetime.now(UTC), refresh, "test")
    monkeypatch.setattr(Session, "get_credentials", lambda session: ended)
    channel = channel_for(without_keys(server))

    async def sending():
        attempts = asyncio.gather(*(attempt(channel) for _ in range(5)))
        await until(lambda: asked)
        hurried = await attempt(channel, delivery=a_delivery(timeout=0.01))
        may_answer.set()
        return hurried, await attempts

    monkeypatch.setattr(aws, "_KEPT_SECONDS", 0)
    hurried, receipts = run(channel, sending())
    assert (type(hurried), {*map(type, receipts)}, len(asked)) == (ProviderDown, {Receipt}, 1)
    ended._expiry_time = datetime.now(UTC)
    assert (type(send(channel)), len(asked)) == (Receipt, 2)


@pytest.mark.parametrize("found", [lambda session: None, lambda session: int("S3cr3t")])
def test_without_credentials_the_mail_goes_to_the_next_provider(server, monkeypatch, found):
    monkeypatch.setattr(Session, "get_credentials", found)
    error = send(channel_for(without_keys(server)))
    assert type(error) is ProviderDown and "no AWS credentials" in str(error) and "S3cr3t" not in str(error)
    send(channel_for(without_keys(server), backup := Backup()))
    assert len(backup.mails) == 1


def bounce(kind, cause, **one):
    recipients = [{"emailAddress": ADA, **one}]
    return "Bounce", {"bounceType": kind, "bounceSubType": cause, "bouncedRecipients": recipients}


def complaint(*addresses, **facts):
    return "Complaint", {"complainedRecipients": [{"emailAddress": address} for address in addresses], **facts}


@pytest.mark.parametrize("field", ["eventType", "notificationType"])
@pytest.mark.parametrize(
    ("event", "theirs", "ours"),
    [
        (("Delivery", {"recipients": [ADA, BOB]}), "delivered", ("delivered", False)),
        (bounce("Permanent", "General"), "bounced", ("failed", True)),
        (bounce("Permanent", "Suppressed", status="5.1.1"), "bounced", ("failed", True)),
        (bounce("Permanent", "General", status="5.7.1"), "bounced", ("failed", False)),
        (bounce("Permanent", "OnAccountSuppressionList", status="5.1.1"), "bounced", ("failed", False)),
        (bounce("Permanent", "General", action="delayed"), "bounced", None),
        (bounce("Transient", "MailboxFull"), "bounced", ("failed", False)),
        (bounce("Transient", "General", status="4.4.7"), "bounced", ("failed", False)),
        (bounce("Transient", "General"), "bounced", None),
        (complaint(ADA, complaintFeedbackType="abuse", complaintSubType=None), "complained", ("complained", False)),
        (complaint(ADA, complaintSubType="OnAccountSuppressionList"), "complained", ("failed", False)),
        (complaint(ADA, complaintFeedbackType="not-spam"), "complained", None),
        (complaint(ADA, BOB), "complained", None),
        (("Reject", {"reason": "Bad content"}), "rejected", ("failed", False)),
        (("Send", {}), "sent", None),
    ],
)
def test_an_event_is_read_as_anymail_reads_it(server, field, event, theirs, ours):
    kind, facts = event
    callback = server.signed({field: kind, kind.lower(): facts, "mail": {"messageId": "ses-1", "destination": [ADA]}})
    events = events_by_anymail("amazon_ses.AmazonSESTrackingWebhookView", callback.body, callback.headers)
    assert {one.event_type for one in events} == {theirs}
    reports = reports_by(listener(server), callback)
    assert [(one.part, one.address, one.state, one.address_is_dead) for one in reports] == [
        (one.message_id, one.recipient, *ours) for one in events if ours
    ]


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("subject", [None, "Amazon SES Email Event Notification"])
def test_both_kinds_of_signature_are_checked(server, version, subject):
    provider, real = listener(server), server.signed(DELIVERED, version=version, Subject=subject)
    assert len(reports_by(provider, real)) == 1
    for old, new in [(b"ada@", b"bob@"), (b"m-1", b"m-2"), (b'Version": "', b'Version": "3'), (b'"Signature"', b'"S"')]:
        with pytest.raises(Unauthenticated):
            reports_by(provider, with_body(real, old, new))
    assert server.fetched == [CERTIFICATE_URL]


@pytest.mark.parametrize(
    "wrong",
    [
        {"TopicArn": TOPIC.replace("123", "999")},
        {"TopicArn": TOPIC + "-2", "Type": "SubscriptionConfirmation"},
        {"certificate": CERTIFICATE_URL.replace("https", "http")},
        {"certificate": CERTIFICATE_URL.replace(REGION, "us-east-1")},
        {"certificate": CERTIFICATE_URL.replace(".com/", ".com.example.org/")},
        {"certificate": CERTIFICATE_URL.replace(".com/", ".com@example.org/")},
        {"certificate": CERTIFICATE_URL.replace("sns.", "sns-")},
        {"certificate": f"{SNS}/?Action=Publish&Message=.pem"},
        {"certificate": CERTIFICATE_URL + "\n"},
    ],
)
def test_another_topic_or_host_is_refused_before_anything_is_fetched(server, wrong):
    with pytest.raises(Unauthenticated):
        reports_by(listener(server), server.signed(DELIVERED, **wrong))
    assert server.fetched == []


def test_a_subscription_is_confirmed_only_on_snss_own_host(server):
    provider, url = listener(server), f"{SNS}/?Action=ConfirmSubscription&TopicArn={TOPIC}&Token=ab12"
    asking = {"Type": "SubscriptionConfirmation", "Token": "ab12", "SubscribeURL": url}
    for wrong in (
        server.signed("Confirm.", **asking | {"SubscribeURL": url.replace(SNS, "https://example.org")}),
        with_body(server.signed("Confirm.", **asking), b"=ab12", b"=cd34"),
    ):
        with pytest.raises(Unauthenticated):
            reports_by(provider, wrong)
    assert reports_by(provider, server.signed("Gone.", **asking | {"Type": "UnsubscribeConfirmation"})) == []
    assert reports_by(provider, server.signed("Successfully validated SNS topic.")) == []
    assert server.fetched == [CERTIFICATE_URL]
    assert reports_by(provider, server.signed("Confirm.", **asking)) == []
    assert server.fetched == [CERTIFICATE_URL, url]


def test_only_so_many_certificates_are_kept(server):
    provider = listener(server)
    for number in [*range(17), 16, 0]:
        reports_by(provider, server.signed(DELIVERED, certificate=CERTIFICATE_URL.replace("abcd", str(number))))
    assert len(server.fetched) == 18


@pytest.mark.parametrize("reply", [NoReply("timed out", False), HttpReply(503, b""), HttpReply(200, b"<html>")])
def test_a_certificate_that_could_not_be_fetched_is_asked_for_again(server, reply):
    provider = listener(server)
    provider.topics.fetch = lambda url: asyncio.sleep(0, reply)
    with pytest.raises(ProviderDown):
        reports_by(provider, server.signed(DELIVERED))
    provider.topics.fetch = server.fetch
    assert reports_by(provider, server.signed(DELIVERED))


def test_a_webhook_secret_is_a_password_as_well(server):
    provider, real = listener(server, "&webhook_secret=open-sesame"), server.signed(DELIVERED)
    with pytest.raises(Unauthenticated):
        reports_by(provider, real)
    assert reports_by(
        provider, replace(real, headers={"authorization": f"Basic {b64encode(b'sns:open-sesame').decode()}"})
    )


class Subscriber(HttpStandIn):
    def answer(self, request):
        self._keep(request.body)
        return Reply()


def test_moto_takes_the_mail_once_the_sender_is_verified_and_its_sns_post_is_believed(moto):
    endpoint, keys = f"http://127.0.0.1:{moto.port}", {"aws_access_key_id": "test", "aws_secret_access_key": "testing"}
    ses, sns = (boto3.client(name, REGION, endpoint_url=endpoint, **keys) for name in ("sesv2", "sns"))
    topic = sns.create_topic(Name="mail-events")["TopicArn"]
    url = f"ses://test:testing@{REGION}?endpoint={endpoint}&topic={topic}"
    assert type(send(channel_for(url))) is ProviderDown
    ses.create_email_identity(EmailIdentity="example.com")
    receipt, _ = send_full_mail(url)
    with Subscriber() as subscriber:
        sns.subscribe(TopicArn=topic, Protocol="http", Endpoint=f"http://127.0.0.1:{subscriber.port}/")
        sns.publish(TopicArn=topic, Message=json.dumps(DELIVERED | {"mail": {"messageId": receipt.provider_id}}))
        (post,) = subscriber.wait_for(1)

    async def from_moto(certificate_url):
        # moto's server has all services on one port, and picks one by this header.
        client, scope = HttpClient(), {"Authorization": f"AWS4-HMAC-SHA256 Credential=test/0/{REGION}/sns/aws4_request"}
        try:
            return await client.get(endpoint + certificate_url.removeprefix(SNS), scope, deadline_in(20))
        finally:
            await client.close()

    provider = provider_at(url)
    provider.topics.fetch = from_moto
    (report,) = reports_by(provider, Callback("POST", "", {}, post))
    assert ((report.part,), report.state, report.address) == (receipt.parts, "delivered", ADA)
