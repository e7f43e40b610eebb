import asyncio
import base64
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from notify.channels.base import Receipt
from notify.channels.mail.outgoing import Mailbox, OutgoingMail
from notify.errors import Fail, NotConfigured, ProviderDown, UsageError
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, run, send
from tests.support.smtp_server import SmtpServer


def test_a_mail_arrives_whole():
    data = bytes(range(256)) * 4000
    message = a_message().subject("Счёт\nоплачен").cc(BOB).cc("ADA@example.com").bcc(EVE).attach_data(data, "счёт.bin")
    with SmtpServer() as server:
        receipt = send(channel_for(server.url), (" ada@example.com ", "Ада"), message)
    [mail] = server.messages
    assert receipt == Receipt("<0648f1a2b3c4d5e6f708192a3b-1f.mail@example.com>", provider="smtp")
    assert (mail.sender, mail.recipients) == ("shop@example.com", [ADA, BOB, EVE])
    assert b"eve@" not in mail.raw
    assert [mail.parsed[name] for name in ("From", "To", "Subject", "Message-ID")] == (
        ["Shop <shop@example.com>", "Ада <ada@example.com>", "Счёт оплачен", receipt.provider_id]
    )
    assert abs(mail.parsed["Date"].datetime - datetime.now(UTC)) < timedelta(hours=1)
    assert all("Thank you." in mail.parsed.get_body([kind]).get_content() for kind in ("plain", "html"))
    assert [(file.get_filename(), file.get_content()) for file in mail.parsed.iter_attachments()] == [
        ("счёт.bin", data)
    ]


def test_a_non_ascii_domain_needs_nothing_of_the_server():
    with SmtpServer(smtputf8=False) as server:
        send(channel_for(server.url), "ada@bücher.example")
    assert server.messages[0].recipients == ["ada@xn--bcher-kva.example"]


def test_a_non_ascii_local_part_needs_smtputf8():
    with SmtpServer(smtputf8=False) as old, SmtpServer() as new:
        error = send(channel_for(old.url), "ада@example.com")
        send(channel_for(old.url, new.url), "ада@example.com")
    assert type(error) is Fail
    assert "lacks SMTPUTF8, which the address ада@example.com needs" in str(error)
    [mail] = new.messages
    assert (mail.recipients, mail.parsed["To"], old.messages) == (["ада@example.com"], "ада@example.com", [])
    assert "SMTPUTF8" in mail.options


def test_a_message_chooses_its_route_sender_and_mailer():
    message = a_message().to(BOB, "Bob").from_("news@example.org").mailer("bulk")
    with SmtpServer() as usual, SmtpServer() as bulk:
        channel = channel_for(usual.url, sender=None, bulk=[bulk.url])
        send(channel, channel.route_in(message), message)
    assert [(mail.sender, mail.recipients) for mail in bulk.messages] == [("news@example.org", [BOB])]
    assert usual.connections == 0
    assert channel.route_in(a_message()) is None
    assert channel.route_in("text") is None


@pytest.mark.parametrize(
    ("channel", "mailer", "cause"),
    [
        (channel_for(), None, "Set mail_url"),
        (channel_for("smtp://127.0.0.1:1", sender=None), None, "Set mail_from"),
        (channel_for(bulk=["smtp://127.0.0.1:1"]), "blk", "Did you mean 'bulk'"),
    ],
)
def test_a_missing_setting_is_named_by_send(channel, mailer, cause):
    delivery = a_delivery()
    mail = channel.compose(ADA, a_message().mailer(mailer), delivery)
    with pytest.raises(NotConfigured, match=cause):
        run(channel, channel.send(ADA, mail, delivery))
    assert not delivery.may_have_sent


@pytest.mark.parametrize(("result", "found"), [(None, "None"), ("Hello", "a str")])
def test_a_renderer_must_return_a_mail_message(result, found):
    with pytest.raises(UsageError, match=rf"InvoicePaid.to_mail\(\) returned {found}. Return a MailMessage"):
        channel_for().compose(ADA, result, a_delivery())


def test_a_snapshot_is_plain_data_and_can_be_sent_once_the_settings_exist():
    mail = channel_for(sender=None).compose(ADA, a_message().priority("high").attach_data(b"1", "a.txt"), a_delivery())
    stored = msgspec.json.decode(msgspec.json.encode(mail), type=OutgoingMail)
    assert stored == mail
    with SmtpServer() as server:
        channel = channel_for(server.url)
        run(channel, channel.send(ADA, stored, a_delivery()))
    [sent] = server.messages
    assert (sent.sender, sent.parsed["Subject"], sent.parsed["X-Priority"]) == ("shop@example.com", "Invoice Paid", "1")


def test_a_preview_needs_no_settings_and_shows_its_images():
    channel = channel_for(sender=None)
    message = a_message().line("Write cid:a.png").embed(b"one", "a.png").embed(b"two", "a.png.png")
    files = channel.preview(ADA, channel.compose(ADA, message, a_delivery()), a_delivery())
    assert list(files) == ["html", "txt", "eml"]
    for image in (b"one", b"two"):
        assert b'src="data:image/png;base64,%b"' % base64.b64encode(image) in files["html"]
    assert b"Write cid:a.png" in files["html"]
    assert b"Thank you." in files["txt"]
    assert b"\r\nTo: ada@example.com\r\n" in files["eml"]


def test_a_preview_of_a_standalone_template():
    mail = OutgoingMail("Hi", "<p>Привет</p>", "Привет", None, [Mailbox(ADA)])
    assert channel_for().preview(ADA, mail, a_delivery())["html"] == "<p>Привет</p>".encode("utf-8-sig")
    mail.html = None
    assert list(channel_for().preview(ADA, mail, a_delivery())) == ["txt", "eml"]


def test_describe_gives_addresses_and_never_raises():
    describe = channel_for().describe
    assert describe([" Ada <ada@example.com>", (BOB, "Bob")]) == "ada@example.com, bob@example.com"
    assert describe("ada\n") == r"'ada\n'"
    assert describe(42) == "an invalid int"


def test_check_logs_in_to_every_server_and_sends_nothing():
    with SmtpServer(tls="starttls", login=("shop", "secret")) as first, SmtpServer() as second:
        found = asyncio.run(channel_for(first.url, bulk=[second.url]).check())
        assert f"mail_url: 127.0.0.1:{first.port} answers (TLS, logged in)" in found
        assert f"mailers['bulk']: 127.0.0.1:{second.port} answers (no TLS)" in found
        assert first.stages == ["greeting", "EHLO", "EHLO", "AUTH", "QUIT"]
        with pytest.raises(NotConfigured, match="mail_from"):
            asyncio.run(channel_for(first.url, sender=None).check())
        second.stop()
        with pytest.raises(ProviderDown, match=f"No connection to 127.0.0.1:{second.port}"):
            asyncio.run(channel_for(first.url, second.url).check())
    with pytest.raises(NotConfigured, match="mail_url"):
        asyncio.run(channel_for().check())


@pytest.mark.processes
def test_building_the_channel_imports_no_sdk():
    code = (
        "import sys; from notify.channels.mail.channel import MailChannel; from notify.wiring import mailers_of;"
        "MailChannel(renderer=None, mailers=mailers_of({'default': ['smtps://a:b@a.test']}), sender='A <a@a.test>');"
        "print(sorted({'aiosmtplib', 'email_validator', 'jinja2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
