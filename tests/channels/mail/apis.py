"""What the tests of SES, SendGrid and Mailgun share."""

import asyncio
import inspect
from dataclasses import replace
from email import message_from_bytes, policy

from notify import MailMessage, Provider
from notify.errors import NotifyError
from notify.wiring import mailers_of
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, channel_for, send

UNSUBSCRIBE = "https://shop.example/notify/unsubscribe/WyJhYmMiXQ." + "a" * 43


class Backup(Provider):
    def __init__(self):
        self.mails = []

    async def send(self, mail, delivery):
        self.mails.append(mail)


def provider_at(url):
    return mailers_of({"default": [url]})["default"].providers[0].provider


def reports_by(provider, callback):
    found = provider.reports(callback)
    return asyncio.run(found) if inspect.isawaitable(found) else found


def with_body(callback, old, new):
    assert old in callback.body
    return replace(callback, body=callback.body.replace(old, new))


def a_full_message():
    message = MailMessage().subject("Grüße, Ada").line("Thank you, Zoë.").cc(BOB, "Böb, Jr.").bcc(EVE)
    message.reply_to("help@example.com", "Help").header("X-Campaign", "spring").tag("billing").tag("paid")
    return message.metadata(invoice=7).attach_data(bytes(range(256)), "a.pdf").embed(b"\x89PNG", "logo.png")


def send_full_mail(url):
    """Return the receipt, and the mail that was sent."""
    channel, delivery = channel_for(url), a_delivery()
    return send(channel, ADA, a_full_message(), delivery), channel.compose(ADA, a_full_message(), delivery)


def as_read(mime):
    """Return what a mail program shows."""
    mail = message_from_bytes(mime, policy=policy.default)
    boxes = {
        name: [(a.display_name, a.addr_spec) for a in mail[name].addresses] for name in ("From", "To", "Cc", "Reply-To")
    }
    texts = [mail.get_body([kind]).get_content().replace("\r\n", "\n").strip() for kind in ("plain", "html")]
    files = [
        (p.get_filename(), p.get_content_type(), p["Content-ID"], p.get_content())
        for p in mail.walk()
        if p.get_filename()
    ]
    return boxes, mail["Subject"], mail["X-Campaign"], mail["Bcc"], texts, sorted(files)


def outcome_of(server, reply, message=None):
    """Return the error that a reply gives, having checked that the next provider is asked exactly if that is safe."""
    server.reply(reply.status, reply.body, reply.headers)
    provider, errors = provider_at(server.url()), []
    send_to_server = provider.send

    async def noting(mail, delivery):
        try:
            return await send_to_server(mail, delivery)
        except NotifyError as error:
            errors.append(error)
            raise

    provider.send = noting
    send(channel_for(provider, backup := Backup()), ADA, message, delivery := a_delivery())
    (error,) = errors
    assert not delivery.dead_addresses
    assert len(backup.mails) == (400 <= reply.status < 500 or reply.status == 503 or "Magnificent" in str(reply.body))
    return error
