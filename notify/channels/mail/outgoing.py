"""A rendered mail whose addresses, headers and files have been checked, ready to be stored or sent."""

import re
from dataclasses import dataclass, field

from notify.channels.mail.addresses import check_count, checked_mailbox, mailboxes_in, one_line
from notify.channels.mail.rendered import Attachment, Mailbox, RenderedMail
from notify.errors import InvalidRoute, RenderError

MAX_HEADER_CHARACTERS = 8000
MAX_LINE = 998

_HEADER_NAME = re.compile(r"[A-Za-z0-9][!-9;-~]{,75}")
_SET_BY = {
    "from": "from_()",
    "to": "to()",
    "cc": "cc()",
    "bcc": "bcc()",
    "reply-to": "reply_to()",
    "subject": "subject()",
}
_STRUCTURAL = re.compile(r"date|message-id|mime-version|return-path|resent-.*|content-(?!language\Z).*")
_READ_BY_MACHINES = re.compile(r"list-.*|in-reply-to|references|sender|disposition-notification-to", re.IGNORECASE)
_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_CONTENT_TYPE = re.compile(rf'{_TOKEN}/{_TOKEN}(?: *; *{_TOKEN}=(?:{_TOKEN}|"[A-Za-z0-9 !#$&^_.+/:,-]*"))*')
_CONTENT_ID = re.compile(r"[A-Za-z0-9_.@-]{1,200}")


@dataclass(slots=True)
class OutgoingMail:
    subject: str
    html: str | None = field(repr=False)
    text: str = field(repr=False)
    sender: Mailbox | None
    """None while neither the message nor `mail_from` names one."""
    to: list[Mailbox]
    cc: list[Mailbox] = field(default_factory=list)
    bcc: list[Mailbox] = field(default_factory=list)
    reply_to: list[Mailbox] = field(default_factory=list)
    headers: list[tuple[str, str]] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    mailer: str | None = None

    @property
    def recipients(self) -> list[str]:
        """Every address that gets the mail, once each."""
        addresses: dict[str, str] = {}
        for mailbox in (*self.to, *self.cc, *self.bcc):
            addresses.setdefault(mailbox.address.lower(), mailbox.address)
        return list(addresses.values())


def address_mail(rendered: RenderedMail, route: object, default_sender: Mailbox | None) -> OutgoingMail:
    to = mailboxes_in(route)
    check_count(len(to) + len(rendered.cc) + len(rendered.bcc))
    mail = OutgoingMail(_header_text(rendered.subject, "The subject"), rendered.html, rendered.text, default_sender, to)
    mail.mailer = rendered.mailer
    if rendered.sender:
        [mail.sender] = _checked([rendered.sender], "from_")
    if rendered.cc or rendered.bcc or rendered.reply_to:
        mail.cc = _checked(rendered.cc, "cc")
        mail.bcc = _checked(rendered.bcc, "bcc")
        mail.reply_to = _checked(rendered.reply_to, "reply_to")
    if rendered.headers:
        mail.headers = [_checked_header(name, value) for name, value in rendered.headers]
    if rendered.attachments:
        mail.attachments = [_checked_file(file) for file in rendered.attachments]
    return mail


def goes_to_several(route: object, copies: list[Mailbox]) -> bool:
    if not copies and isinstance(route, str):
        return False
    try:
        return len({mailbox.address.lower() for mailbox in (*mailboxes_in(route), *map(checked_mailbox, copies))}) > 1
    except InvalidRoute:  # address_mail says which one
        return True


def fits_unencoded(name: str, value: str) -> bool:
    """Whether a header can be written as it is, and be read back the same."""
    if not value.isascii() or ("=?" in value and "?=" in value):
        return False
    room = MAX_LINE - len(name) - len(": ")
    return len(value) <= room or max(map(len, re.findall(" *[^ ]+", value))) <= room


def _checked(mailboxes: list[Mailbox], method: str) -> list[Mailbox]:
    try:
        return [checked_mailbox(mailbox) for mailbox in mailboxes]
    except InvalidRoute as error:
        raise InvalidRoute(f"In {method}(): {error}") from None


def _header_text(text: str, what: str) -> str:
    if len(text) > MAX_HEADER_CHARACTERS:
        raise RenderError(f"{what} has {len(text):,} characters, over the limit of {MAX_HEADER_CHARACTERS:,}.")
    return one_line(text)


def _checked_header(name: str, value: str) -> tuple[str, str]:
    if not _HEADER_NAME.fullmatch(name):
        raise RenderError(f"{name[:80]!r} is not a header name; write one such as 'X-Campaign'.")
    if method := _SET_BY.get(name.lower()):
        raise RenderError(f"header() cannot set {name}; use {method}.")
    if _STRUCTURAL.fullmatch(name.lower()):
        raise RenderError(f"header() cannot set {name}, which belongs to the mail's own structure.")
    value = _header_text(value, f"The header {name}")
    if _READ_BY_MACHINES.fullmatch(name) and not fits_unencoded(name, value):
        raise RenderError(
            f"The header {name} stops working when it is encoded, so it must be ASCII, without '=?...?=', and with "
            f"no word over {MAX_LINE - len(name) - 2} characters. Percent-encode or shorten it."
        )
    return name, value


def _checked_file(file: Attachment) -> Attachment:
    filename = _header_text(file.filename, "A file name") or "attachment"
    content_type = file.content_type.strip()
    if len(content_type) > 200 or not _CONTENT_TYPE.fullmatch(content_type):
        raise RenderError(
            f"The content type {content_type[:100]!r} of {filename[:100]!r} is not one such as 'application/pdf'."
        )
    if file.content_id is not None and not _CONTENT_ID.fullmatch(file.content_id):
        raise RenderError(f"The image name {file.content_id[:100]!r} may hold only ASCII letters, digits and ._-")
    return Attachment(filename, content_type, file.data, file.content_id)
