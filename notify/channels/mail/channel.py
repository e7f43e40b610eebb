"""The mail channel: renders a `MailMessage`, and hands it to a mailer."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from notify._util.text import suggestion
from notify.channels.base import Channel, Delivery, Receipt, wrong_result
from notify.channels.mail import mime
from notify.channels.mail.message import MailMessage
from notify.channels.mail.outgoing import (
    Mailbox,
    OutgoingMail,
    address_mail,
    checked_mailbox,
    goes_to_several,
    mailboxes_in,
)
from notify.channels.mail.render.renderer import fit_to_share
from notify.channels.mail.smtp.connection import envelope_for
from notify.channels.mail.smtp.url import SmtpUrl, parse_url
from notify.channels.text import without_personal_links
from notify.errors import ConfigurationError, InvalidRoute, NotConfigured, ProviderDown

if TYPE_CHECKING:
    from notify.channels.mail.render.renderer import MailRenderer
    from notify.channels.mail.smtp.provider import Mailer

_DEFAULT = "default"
_SANDBOX_SENDER = Mailbox("sandbox@localhost")
# Encoding more than this would hold up the other deliveries on the event loop.
_LARGE_BYTES = 256 * 1024
_NO_URL = "No mail server is set. Set mail_url (NOTIFY_MAIL_URL), such as smtp://host:587."
_NO_SENDER = "No sender is set. Set mail_from (NOTIFY_MAIL_FROM), such as 'Shop <shop@example.com>'."


class MailChannel(Channel):
    concurrency = 16
    route_attribute = "email"
    disturbs = True
    routes_at_call = True
    keeps_connections = True

    def __init__(self, *, renderer: "MailRenderer", mailers: Mapping[str, Sequence[str]], sender: str | None) -> None:
        self._renderer = renderer
        self._urls = {name: parsed for name, urls in mailers.items() if (parsed := _parse_urls(name, urls))}
        self._sender = _parse_sender(sender)
        self._mailers: dict[str, Mailer] = {}

    def route_in(self, message: object, /) -> list[Mailbox] | None:
        return message.recipients if isinstance(message, MailMessage) and message.is_addressed else None

    def compose(self, route: object, message: object, delivery: Delivery, /) -> OutgoingMail:
        if not isinstance(message, MailMessage):
            raise wrong_result(message, delivery, "a MailMessage, such as MailMessage().line(text)")
        link = delivery.unsubscribe_url
        if link and goes_to_several(route, [*message.copies, *message.blind_copies]):
            link = without_personal_links(link)
        rendered = self._renderer.render(message, name=delivery.notification, unsubscribe=link)
        return address_mail(rendered, route, self._sender)

    def addresses(self, route: object, mail: OutgoingMail | None = None, /) -> list[str]:
        return [each.lower() for each in (mail.recipients if mail else (box.address for box in mailboxes_in(route)))]

    def leave_out(self, addresses: list[str], delivery: Delivery, /) -> None:
        delivery.progress.setdefault("refused", {}).update((each, f"{each} is suppressed") for each in addresses)

    async def send(self, route: object, mail: OutgoingMail, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        mail = fit_to_share(mail)
        mailer = self._mailer(mail.mailer or _DEFAULT)
        # A snapshot may have been composed before mail_from was set.
        sender = mail.sender or self._sender
        if sender is None:
            raise NotConfigured(_NO_SENDER)
        message_id = mime.message_id_for(delivery.id, sender)
        if mail.attachments and sum(len(file.data) for file in mail.attachments) > _LARGE_BYTES:
            content = await asyncio.to_thread(mime.to_bytes, mail, sender, message_id)
        else:
            content = mime.to_bytes(mail, sender, message_id)
        envelope = envelope_for(mail, sender, self._sender, content)
        note = await mailer.send(envelope, mail.recipients, [mailbox.address for mailbox in mail.to], delivery)
        return Receipt(message_id, note)

    def preview(self, route: object, mail: OutgoingMail, delivery: Delivery, /) -> dict[str, bytes]:
        mail = fit_to_share(mail)
        sender = mail.sender or self._sender or _SANDBOX_SENDER
        files = {} if mail.html is None else {"html": _page(mail.html, mail)}
        files["txt"] = mail.text.encode(errors="replace")
        files["eml"] = mime.to_bytes(mail, sender, mime.message_id_for(delivery.id, sender))
        return files

    def describe(self, route: object, /) -> str:
        try:
            return ", ".join(mailbox.address for mailbox in mailboxes_in(route))
        except InvalidRoute:
            return repr(route[:100]) if isinstance(route, str) else f"an invalid {type(route).__name__}"

    def secrets(self, route: object, /) -> list[str]:
        return [secret for urls in self._urls.values() for url in urls for secret in url.secrets()]

    async def check(self) -> str:
        if not self._urls:
            raise NotConfigured(_NO_URL)
        checks = await asyncio.gather(*(self._mailer(name).check() for name in self._urls))
        findings = [finding for check in checks for finding in check]
        problems = [text for works, text in findings if not works]
        if self._sender is None:
            raise NotConfigured(" ".join([_NO_SENDER, *problems]))
        if problems:
            raise ProviderDown(" ".join(problems))
        return " ".join(text for _, text in findings)

    async def close(self) -> None:
        await asyncio.gather(*(mailer.close() for mailer in self._mailers.values()))

    def _mailer(self, name: str) -> "Mailer":
        if name not in self._mailers:
            if name == _DEFAULT and name not in self._urls:
                raise NotConfigured(_NO_URL)
            if name not in self._urls:
                hint = f" {suggestion(str(name), self._urls)}" if self._urls else ""
                raise NotConfigured(f"There is no mailer called {name!r} in the mailers setting.{hint}")
            from notify.channels.mail.smtp.provider import Mailer

            self._mailers[name] = Mailer(_setting(name), self._urls[name], only_one=len(self._urls) == 1)
        return self._mailers[name]


def _setting(mailer: str) -> str:
    return "mail_url" if mailer == _DEFAULT else f"mailers[{mailer!r}]"


def _parse_urls(mailer: str, urls: Sequence[str]) -> list[SmtpUrl]:
    setting = _setting(mailer)
    if isinstance(urls, str) or not isinstance(urls, Sequence):
        return [parse_url(urls, setting)]
    if not urls and mailer != _DEFAULT:
        raise ConfigurationError(f"{setting} has no URL.")
    return [parse_url(url, f"URL {n} of {setting}" if len(urls) > 1 else setting) for n, url in enumerate(urls, 1)]


def _parse_sender(sender: str | None) -> Mailbox | None:
    if sender is None or (isinstance(sender, str) and not sender.strip()):
        return None
    if isinstance(sender, str) and re.match(r"\s*\w+://", sender):
        raise ConfigurationError("mail_from holds a URL. It takes an address; the server goes in mail_url.")
    try:
        return checked_mailbox(sender)
    except InvalidRoute as error:
        raise ConfigurationError(f"mail_from: {error}") from None


def _page(html: str, mail: OutgoingMail) -> bytes:
    """The HTML as a file that a browser shows as a mail program would."""
    images = {
        f"cid:{file.content_id}": f"data:{file.content_type.partition(';')[0]};base64,{b64encode(file.data).decode()}"
        for file in mail.attachments
        if file.content_id
    }

    def with_images(tag: re.Match[str]) -> str:
        return re.sub(r"cid:[\w.@-]+", lambda name: images.get(name[0], name[0]), tag[0])

    if images:
        html = re.sub("<[^<>]*>", with_images, html)
    # A file has no Content-Type header, so a page that names no charset needs a BOM.
    return html.encode("utf-8" if re.search("(?i)charset=.?utf-8", html[:1024]) else "utf-8-sig", errors="replace")
