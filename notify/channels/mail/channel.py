"""The mail channel renders a `MailMessage`, and hands it to the providers of its mailer."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec

from notify._util.text import suggestion
from notify.channels.accounts import Accounts
from notify.channels.base import Delivery, Receipt, wrong_result
from notify.channels.failover import Failover
from notify.channels.mail import leaving_out, mime
from notify.channels.mail.message import MailMessage
from notify.channels.mail.original import Original
from notify.channels.mail.outgoing import (
    Mailbox,
    OutgoingMail,
    address_mail,
    checked_mailbox,
    goes_to_several,
    mailboxes_in,
)
from notify.channels.mail.render.brand import Brand
from notify.channels.mail.render.renderer import add_one_click_headers, fit_to_share
from notify.channels.providers import ProviderChannel
from notify.channels.refusals import Refusals, combined, joined, sentences
from notify.channels.staging import Guard
from notify.channels.text import drop_personal_links, has_personal_link, without_personal_links
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotConfigured, NotifyError, ProviderDown, Retry
from notify.tenancy import Tenant, TenantId

if TYPE_CHECKING:
    from notify.channels.mail.render.renderer import MailRenderer

_DEFAULT = "default"
_address_of = attrgetter("address")
_SANDBOX_SENDER = Mailbox("sandbox@localhost")
_NO_URL = "No mail server is set. Set mail_url (NOTIFY_MAIL_URL), such as smtp://host:587."
_NO_SENDER = "No sender is set. Set mail_from (NOTIFY_MAIL_FROM), such as 'Shop <shop@example.com>'."


class MailChannel(ProviderChannel):
    concurrency = 16
    route_attribute = "email"
    disturbs = True
    routes_at_call = True
    bounces_late = True

    def __init__(
        self,
        *,
        renderer: "MailRenderer",
        mailers: Mapping[str, Failover],
        sender: str | None,
        accounts: Accounts | None = None,
    ) -> None:
        super().__init__(mailers.values(), accounts)
        self._renderer = renderer
        self._mailers = mailers
        self._sender = self._providers_sender = _parse_sender(sender)
        """The second is the sender that its providers were set up for."""
        self._is_tenants = False
        self._brand: Brand | None = None

    def for_tenant(self, tenant: TenantId, profile: Tenant, /) -> "MailChannel":
        own, sender = copy(self), _parse_sender(profile.mail_from) or self._sender
        if profile.mail_url:
            own, failover = self._through_own(tenant, profile.mail_url)
            own._mailers, own._providers_sender = dict.fromkeys([_DEFAULT, *self._mailers], failover), sender
        own._sender, own._is_tenants = sender, True
        own._brand = self._renderer.brand_of(profile) if profile.is_branded else None
        return own

    def for_snapshot(self, mail: OutgoingMail, /) -> OutgoingMail:
        return replace(mail, sender=None) if self._is_tenants and mail.sender == self._sender else mail

    def for_staging(
        self, guard: Guard, route: object, mail: OutgoingMail, delivery: Delivery, /
    ) -> tuple[object, OutgoingMail, str | None]:
        mail, note = leaving_out.for_staging(guard, mail)
        if note is None:
            return route, mail, None
        drop_personal_links(delivery)
        # The route is logged, and a later bounce suppresses what the log names.
        return self.route_in(mail), mail, note

    def route_in(self, message: object, /) -> list[Mailbox] | None:
        if isinstance(message, OutgoingMail):
            return message.to or [*message.cc, *message.bcc]
        if not (isinstance(message, MailMessage) and message.is_addressed):
            return None
        return message.blind_copies if message.is_bcc_only else message.recipients

    def compose(self, route: object, message: object, delivery: Delivery, /) -> OutgoingMail:
        if isinstance(message, OutgoingMail) and message.original:
            return address_mail(message, message.to or None, self._sender)
        if not isinstance(message, MailMessage):
            raise wrong_result(message, delivery, "a MailMessage, such as MailMessage().line(text)")
        link, unfollow = delivery.unsubscribe_url, delivery.unfollow_url
        if (link or unfollow) and goes_to_several(route, [*message.copies, *message.blind_copies]):
            link, unfollow = link and without_personal_links(link), None
        name = delivery.class_name or delivery.notification
        rendered = self._renderer.render(message, name=name, unsubscribe=link, unfollow=unfollow, brand=self._brand)
        mail = address_mail(rendered, None if message.is_bcc_only else route, self._sender)
        if personal := link if link and has_personal_link(link) else unfollow:
            add_one_click_headers(mail, personal)
        return mail

    def addresses(self, route: object, mail: OutgoingMail | None = None, /) -> list[str]:
        return list(map(str.lower, mail.recipients if mail else map(_address_of, mailboxes_in(route))))

    def main_addresses(self, mail: OutgoingMail, /) -> list[str]:
        if not mail.to and len(mail.recipients) == 1:
            return [mail.recipients[0].lower()]
        return [*dict.fromkeys(box.address.lower() for box in mail.to)]

    def separate_addresses(self, mail: OutgoingMail, /) -> list[str]:
        return [] if mail.to else self.addresses(None, mail)

    def without(self, addresses: Collection[str], mail: OutgoingMail, /) -> tuple[object, OutgoingMail]:
        return self.route_in(rest := leaving_out.without(mail, addresses)), rest

    def size_of(self, mail: OutgoingMail, /) -> int:
        return len(mail.text) + len(mail.html or "") + sum(len(file.data) for file in mail.attachments)

    def leave_out(self, addresses: list[str], delivery: Delivery, /) -> None:
        delivery.progress.setdefault("refused", {}).update((each, f"{each} is suppressed") for each in addresses)

    async def send(self, route: object, mail: OutgoingMail, delivery: Delivery, /) -> Receipt:
        """Send to the addresses that the delivery's progress has neither as `accepted` nor as `refused` for good."""
        delivery.may_have_sent = False
        mail = fit_to_share(mail)
        mailer = self._mailer(mail.mailer or _DEFAULT)
        # A snapshot may have been composed before mail_from was set.
        sender = mail.sender or self._sender
        if sender is None:
            raise NotConfigured(_NO_SENDER)
        if mail.original:
            _check_attributes(mail.original, mailer)
        message_id = mime.message_id_of(mail, delivery.id, sender)
        progress, waiting = delivery.progress, mail.recipients
        if progress:
            settled = {*progress.get("accepted", ()), *progress.get("refused", ())}
            waiting = [address for address in waiting if address.lower() not in settled]
        receipt, refusals = await mailer.send(waiting, partial(self._finish, mail, sender, message_id), delivery)
        if earlier := progress.get("receipt"):
            receipt = joined(msgspec.convert(earlier, Receipt), receipt or Receipt())
        if receipt and refusals:  # events about those who have it must be known after a later attempt
            progress["receipt"] = msgspec.to_builtins(receipt)
        note = _conclude(mail, refusals, delivery, mailer.setting) if refusals or progress.get("refused") else None
        if receipt is None or note or not receipt.provider_id:
            receipt = receipt or Receipt()
            return Receipt(receipt.provider_id or message_id, note or receipt.note, receipt.parts, receipt.provider)
        return receipt

    def preview(self, route: object, mail: OutgoingMail, delivery: Delivery, /) -> dict[str, bytes]:
        mail = fit_to_share(mail)
        sender = mail.sender or self._sender or _SANDBOX_SENDER
        files = {} if mail.html is None else {"html": _page(mail.html, mail)}
        files["txt"] = mail.text.encode(errors="replace")
        files["eml"] = mime.to_bytes(mail, sender, mime.message_id_of(mail, delivery.id, sender))
        return files

    def describe(self, route: object, /) -> str:
        try:
            return ", ".join(map(_address_of, mailboxes_in(route)))
        except InvalidRoute:
            return repr(route[:100]) if isinstance(route, str) else f"an invalid {type(route).__name__}"

    def checks(self) -> dict[str, Callable[[], object]]:
        if not self._mailers:
            return {"mail_url": partial(_lacks, _NO_URL)}
        return super().checks() | ({} if self._sender else {"mail_from": partial(_lacks, _NO_SENDER)})

    def _mailer(self, name: str) -> Failover:
        if name in self._mailers:
            return self._mailers[name]
        if name == _DEFAULT:
            raise NotConfigured(_NO_URL)
        hint = f" {suggestion(str(name), self._mailers)}" if self._mailers else ""
        raise NotConfigured(f"There is no mailer called {name!r} in the mailers setting.{hint}")

    def _finish(self, mail: OutgoingMail, sender: Mailbox, message_id: str, addresses: list[str]) -> mime.FinishedMail:
        to, cc, bcc, usual = mail.to, mail.cc, mail.bcc, self._providers_sender
        if addresses != mail.recipients:
            wanted = {address.lower() for address in addresses}
            to, cc, bcc = ([box for box in boxes if box.address.lower() in wanted] for boxes in (to, cc, bcc))
        return mime.FinishedMail(
            subject=mail.subject,
            html=mail.html,
            text=mail.text,
            sender=sender,
            to=[*to],
            cc=[*cc],
            bcc=[*bcc],
            reply_to=mail.reply_to,
            headers=mail.headers,
            attachments=mail.attachments,
            mailer=mail.mailer,
            return_path=mail.return_path,
            tags=mail.tags,
            metadata=mail.metadata,
            original=mail.original,
            message_id=message_id,
            has_own_sender=usual is None or usual.address != sender.address or bool(mail.return_path),
            whole=mail,
        )


def _check_attributes(original: Original, mailer: Failover) -> None:
    # Not as they are stored, or they would be blanked out as values of an encrypted payload.
    names = [name.replace("_", " ") for name in original.binding_attributes]
    if names and not all(hasattr(state.provider, "reads_anymail_attributes") for state in mailer.providers):
        raise NotConfigured(
            f"The mail has Anymail's {', '.join(names)}, which only its backends read. "
            f"Set {mailer.setting} to django://, with one of them."
        )


def _conclude(mail: OutgoingMail, refusals: Refusals, delivery: Delivery, setting: str) -> str | None:
    """Raise if an address is to be tried again or a main one is refused. Return a note if only a copy is refused."""
    progress = delivery.progress
    refused: dict[str, str] = progress.pop("refused", {})
    never: list[NotifyError] = []
    later: list[NotifyError] = []
    for address, errors in refusals.items():
        if all(isinstance(error, Fail) for error in errors):
            refused[address.lower()] = sentences(map(str, errors))
            never += errors
        else:
            later += errors
    # An address may have changed since an earlier attempt.
    reasons = [refused[address.lower()] for address in mail.recipients if address.lower() in refused]
    got_it = f"It was accepted for {_some(progress['accepted'])}" if progress.get("accepted") else ""
    if later:
        if refused:
            progress["refused"] = refused
        error = combined(later, *reasons, got_it)
        if isinstance(error, ProviderDown):
            advice = f"{error} Check {setting} and mail_from."
            raise Retry(str(error)) if got_it else ProviderDown(advice, after=error.after)
        raise error
    # From here `refused` is forgotten, so that a retry from the failed list asks for those addresses again.
    lost = [mailbox.address for mailbox in mail.to if mailbox.address.lower() in refused]
    if lost := mail.recipients if not mail.to and len(reasons) == len(mail.recipients) else lost:
        kind = type(combined(never)) if never else InvalidRoute
        raise kind(sentences([f"Not sent to {_some(lost)}", *reasons, got_it]))
    return sentences(["A copy was not sent", *reasons]) if reasons else None


def _lacks(advice: str) -> None:
    raise NotConfigured(advice)


def _some(addresses: list[str]) -> str:
    return ", ".join(addresses[:10]) + (f" and {len(addresses) - 10} more" if len(addresses) > 10 else "")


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
    """Return the HTML as a file that a browser shows as a mail program would."""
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
