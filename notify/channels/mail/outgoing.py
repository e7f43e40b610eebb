"""This module holds a rendered mail, and checks its addresses, headers and attachments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from notify.channels.mail.attachments import Attachment as Attachment
from notify.channels.mail.original import Original
from notify.errors import InvalidRoute, RenderError


@dataclass(frozen=True, slots=True)
class Mailbox:
    """A mailbox is an address as the user gave it, unchecked. `address` may be written `Name <address>`."""

    address: str
    name: str | None = None


_INVALID = " is not a valid mail address. "
MAX_RECIPIENTS = 500
MAX_MAILBOX_CHARACTERS = 2000

# Most addresses are of this shape, and email-validator takes longer over one than all the rest of composing.
_ORDINARY = re.compile(
    r"(?=.{,254}\Z)(?=[^@]{,64}@)[A-Za-z0-9_+'-]+(?:\.[A-Za-z0-9_+'-]+)*"
    r"@(?:(?=[a-z0-9-]{1,63}\.)[a-z0-9]+(?:-[a-z0-9]+)*\.)+(?!invalid\Z|onion\Z)[a-z]{2,63}"
)
_QUOTED = re.compile(r'"([A-Za-z0-9_+\'.!#$%&*/=?^`{|}~-]+)"')
_NAMED = re.compile(r'(?:"((?:[^"\\]|\\.)*)" *|([^<>]*))<([^<>]*)>')
_ADDRESS_LIKE = re.compile(r"[^\s@]@[^\s@]")
_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_SURROGATES = re.compile("[\ud800-\udfff]")
# With the invisible characters that come along when an address is pasted.
_PADDING = " \t\r\n\v\f\xa0\u2007\u2009\u200b\u200e\u200f\u202a\u202c\u202f\u2060\u3000\ufeff"
# Reserved names that a developer's machine or a private network does deliver to.
_PRIVATE_DOMAIN = re.compile(r"(?:[@.]localhost|\.local|\.arpa)\Z", re.IGNORECASE)


def one_line(text: str) -> str:
    """Return `text` with each run of line breaks and control characters as a space."""
    if not text.isprintable():
        text = _SURROGATES.sub("\ufffd", _BREAKS.sub(" ", text))
    return text.strip()


def mailboxes_in(route: object) -> list[Mailbox]:
    """Return the checked mailboxes that a route names."""
    if type(route) is str:
        return [_checked_text(route)]
    match route:
        case tuple([str(address), None]):
            return [checked_mailbox(address)]
        case tuple([str(address), str(name)]):
            # Either guess could be wrong: one drops a recipient, the other mails whoever a user's name names.
            if _ORDINARY.fullmatch(name.strip().lower()) and name.strip().lower() != address.strip().lower():
                raise InvalidRoute(
                    f"{route!r:.200} could be two addresses, or an address and a name. "
                    "Write a list of addresses, or Mailbox(address, name)."
                )
            return [checked_mailbox(route)]
        case list() | tuple() | set() | frozenset() | Mapping():
            if not route:
                raise InvalidRoute("The list of mail addresses is empty; give None to skip the mail.")
            check_count(len(route))
            return [checked_mailbox(item) for item in (route.items() if isinstance(route, Mapping) else route)]
    return [checked_mailbox(route)]


def check_count(recipients: int) -> None:
    if recipients > MAX_RECIPIENTS:
        raise InvalidRoute(
            f"One mail may have {MAX_RECIPIENTS} recipients, not {recipients:,}; send_to_many() gives each their own."
        )


def checked_mailbox(given: object) -> Mailbox:
    """Return one mailbox, with its name apart and on one line, and its domain in lower-case ASCII."""
    match given:
        case str(text):
            name = None
        case Mailbox(str(text), str() | None as name) | tuple([str(text), str() | None as name]):
            pass
        case _:
            raise InvalidRoute(
                "A mail address is a str such as 'ada@example.com' or an (address, name) pair of them, "
                f"not this {type(given).__name__}."
            )
    if len(text) + len(name or "") > MAX_MAILBOX_CHARACTERS:
        raise _invalid(text, f"With its name it is over {MAX_MAILBOX_CHARACTERS:,} characters long.")
    if not _ORDINARY.fullmatch(text):
        text, written_name = _split_name(text.strip(_PADDING))
        text, name = _validated(text), name or written_name
    return Mailbox(text, one_line(name) or None if name else None)


_checked_text = lru_cache(maxsize=2048)(checked_mailbox)
"""A delivery reads its route for the suppression list, for its mail, and for the log."""


def _split_name(text: str) -> tuple[str, str | None]:
    if not (named := _NAMED.fullmatch(one_line(text))):
        return text, None
    quoted, bare, address = named.groups()
    if quoted is not None:
        return address, re.sub(r"\\(.)", r"\1", quoted)
    if _ADDRESS_LIKE.search(bare) and bare.strip().lower() != address.strip().lower():
        raise _several(text)
    return address, bare


def _validated(text: str) -> str:
    if text.count("@") > 1 and re.search(r"[,;\s]", text):
        raise _several(text)
    local, at, domain = (part.strip(_PADDING) for part in text.rpartition("@"))
    if not at:
        raise _invalid(text, "It has no @-sign.")
    if quoted := _QUOTED.fullmatch(local):
        local = quoted[1]
    elif '"' in local and "<" not in local:
        raise _invalid(text, "Quotes before the @-sign may hold no space, comma or other such character.")
    # Japanese carriers gave out addresses with dots where only quotes allow them.
    if "" in local.split(".") and local.strip(".") and _QUOTED.fullmatch(f'"{local}"'):
        try:
            stand_in = _validated(f"_{local.replace('.', '_')}_@{domain}")
        except InvalidRoute as error:
            raise _invalid(text, str(error).partition(_INVALID)[2]) from None
        return f'"{local}"@{stand_in.rpartition("@")[2]}'
    if domain.isascii() and _ORDINARY.fullmatch(address := f"{local}@{domain.lower()}"):
        return address
    if "=?" in local:
        raise _invalid(text, "Mail programs would decode what follows '=?' into another address.")
    if "<" in text or ">" in text:
        raise _invalid(text, "Write a name as Name <address>, in double quotes if it holds < or >.")
    return _validated_fully(local, domain)


@lru_cache(maxsize=1024)  # a delivery asks at each of its steps
def _validated_fully(local: str, domain: str) -> str:
    from email_validator import EmailNotValidError, validate_email

    address = f"{local}@{domain}"
    # email-validator can be told to allow `.test` for one call, but the other reserved names only for the process.
    disguise = ".test" if _PRIVATE_DOMAIN.search(address) else ""
    try:
        valid = validate_email(
            address + disguise,
            check_deliverability=False,
            test_environment=True,
            # Spelt out, since the defaults are globals that the user's app may have changed.
            allow_smtputf8=True,
            allow_empty_local=False,
            allow_quoted_local=False,
            allow_domain_literal=False,
            allow_display_name=False,
            globally_deliverable=True,
        )
    except EmailNotValidError as error:
        raise _invalid(address, str(error)) from None
    except UnicodeError:
        raise _invalid(address, "It holds characters that are not valid Unicode.") from None
    return f"{local if local.isascii() else valid.local_part}@{valid.ascii_domain.removesuffix(disguise)}"


def _several(text: str) -> InvalidRoute:
    return _invalid(text, "It holds more than one address; give several as a list.")


def _invalid(text: str, cause: str) -> InvalidRoute:
    return InvalidRoute(f"{text[:100]!r}{_INVALID}{cause}")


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
    "return-path": "return_path()",
}
_STRUCTURAL = re.compile(r"date|message-id|mime-version|resent-.*|content-(?!language\Z).*")
_READ_BY_MACHINES = re.compile(r"list-.*|in-reply-to|references|sender|disposition-notification-to", re.IGNORECASE)
_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_CONTENT_TYPE = re.compile(rf'{_TOKEN}/{_TOKEN}(?: *; *{_TOKEN}=(?:{_TOKEN}|"[A-Za-z0-9 !#$&^_.+/:,-]*"))*')
_CONTENT_ID = re.compile(r"[A-Za-z0-9_.@-]{1,200}")


@dataclass(slots=True)
class OutgoingMail:
    """An outgoing mail is a rendered `MailMessage`. A snapshot stores it."""

    subject: str
    html: str | None = field(repr=False)
    """This is None for a mail made from a `.txt` template alone."""
    text: str = field(repr=False)
    sender: Mailbox | None
    """This is None while neither the message nor `mail_from` names one."""
    to: list[Mailbox]
    cc: list[Mailbox] = field(default_factory=list)
    bcc: list[Mailbox] = field(default_factory=list)
    reply_to: list[Mailbox] = field(default_factory=list)
    headers: list[tuple[str, str]] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    mailer: str | None = None
    return_path: str | None = None
    """Bounces are to go to this address. A provider that cannot arrange that says so in its receipt's note."""
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    original: Original | None = field(default=None, repr=False)
    """This is set for a mail that another library has written, such as Django."""

    @property
    def recipients(self) -> list[str]:
        """These are the addresses that get the mail, once each."""
        if len(self.to) == 1 and not (self.cc or self.bcc):
            return [self.to[0].address]
        addresses: dict[str, str] = {}
        for mailbox in (*self.to, *self.cc, *self.bcc):
            addresses.setdefault(mailbox.address.lower(), mailbox.address)
        return list(addresses.values())


def address_mail(mail: OutgoingMail, route: object, default_sender: Mailbox | None) -> OutgoingMail:
    """Address a rendered mail to `route`, and check its addresses, headers and files. The mail is changed in place.

    With no route, it goes to its Bcc alone.
    """
    mail.to = [] if route is None else mailboxes_in(route)
    check_count(len(mail.to) + len(mail.cc) + len(mail.bcc))
    mail.subject = _header_text(mail.subject, "The subject")
    mail.sender = _checked([mail.sender], "from_")[0] if mail.sender else default_sender
    if mail.cc or mail.bcc or mail.reply_to:
        mail.cc = _checked(mail.cc, "cc")
        mail.bcc = _checked(mail.bcc, "bcc")
        mail.reply_to = _checked(mail.reply_to, "reply_to")
    if mail.return_path is not None:
        mail.return_path = _checked([Mailbox(mail.return_path)], "return_path")[0].address
    if mail.headers:
        mail.headers = [_checked_header(name, value) for name, value in mail.headers]
    if mail.attachments and not mail.original:  # whose files keep the headers that they came with
        mail.attachments = [_checked_file(file) for file in mail.attachments]
    return mail


def goes_to_several(route: object, copies: list[Mailbox]) -> bool:
    if not copies and isinstance(route, str):
        return False
    try:
        return len({mailbox.address.lower() for mailbox in (*mailboxes_in(route), *map(checked_mailbox, copies))}) > 1
    except InvalidRoute:  # address_mail says which one
        return True


def fits_unencoded(name: str, value: str) -> bool:
    """Return whether a header can be written as it is, and be read back the same."""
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


def is_own_header(name: str) -> bool:
    """Return whether a header may be among a mail's `headers`."""
    return bool(
        _HEADER_NAME.fullmatch(name) and name.lower() not in _SET_BY and not _STRUCTURAL.fullmatch(name.lower())
    )


def takes_header(name: str, value: str) -> bool:
    try:
        _checked_header(name, value)
    except RenderError:
        return False
    return True


@lru_cache(maxsize=256)
def _is_read_by_machines(name: str) -> bool:
    """Raise if `header()` cannot set this name."""
    if not _HEADER_NAME.fullmatch(name):
        raise RenderError(f"{name[:80]!r} is not a header name; write one such as 'X-Campaign'.")
    if method := _SET_BY.get(name.lower()):
        raise RenderError(f"header() cannot set {name}; use {method}.")
    if _STRUCTURAL.fullmatch(name.lower()):
        raise RenderError(f"header() cannot set {name}, which belongs to the mail's own structure.")
    return bool(_READ_BY_MACHINES.fullmatch(name))


def _checked_header(name: str, value: str) -> tuple[str, str]:
    must_stay_plain = _is_read_by_machines(name)
    value = _header_text(value, f"The header {name}")
    if must_stay_plain and not fits_unencoded(name, value):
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
