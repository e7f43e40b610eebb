"""This module reads a Django `EmailMessage` as an `OutgoingMail`."""

import re
import sys
from email import policy
from email.generator import BytesGenerator
from email.message import Message
from email.utils import getaddresses
from io import BytesIO
from secrets import token_hex
from typing import Any

import django
from django.core.mail import EmailMessage

from notify.channels.mail.attachments import Attachment, check_size
from notify.channels.mail.original import HTML, TEXT, NeedsMime, Original, Section, is_container, with_crlf
from notify.channels.mail.outgoing import (
    MAX_HEADER_CHARACTERS,
    Mailbox,
    OutgoingMail,
    check_count,
    checked_mailbox,
    is_own_header,
    one_line,
    takes_header,
)
from notify.jobs.options import overrides

_READ_APART = ("from", "to", "cc", "reply-to", "subject", "message-id", "mime-version")
_NEVER_SENT = ("bcc", "resent-bcc")
_ANYMAIL_ATTRIBUTES = (
    *("tags", "metadata", "track_clicks", "track_opens", "send_at", "esp_extra", "template_id"),
    *("merge_data", "merge_global_data", "merge_headers", "merge_metadata"),
)
_SEALED = ("multipart/signed", "multipart/encrypted")
_BODIES = {"text/plain": TEXT, "text/html": HTML}
_NAME_AS_COMMENT = re.compile(r"\s*([^\s<>()]+) \(([^()]*)\)\s*")


def outgoing_mail(message: EmailMessage) -> OutgoingMail:
    """The content is read from `message()`, which a subclass may have changed, and which checks the headers."""
    check_size(sum(len(a[1]) for a in message.attachments if isinstance(a, tuple) and isinstance(a[1], str | bytes)))
    # With the policy that Django's own SMTP backend gives.
    written: Any = message.message(policy=policy.SMTP) if django.VERSION >= (6,) else message.message()
    reader, given = _BodyReader(), message.extra_headers
    body = reader.section(written, is_root=True)
    check_size(sum(len(file.data) for file in reader.files))

    if overrides(message, EmailMessage, "message") or overrides(message, EmailMessage, "recipients"):
        given = {name: written[name] or "" for name in ("From", "To", "Cc", "Reply-To")}

    to, cc, bcc = _recipients(message)
    head, headers, subject = dict[str, str](), [], _decoded(written["Subject"] or "")
    if len(subject) > MAX_HEADER_CHARACTERS:  # as an error report's may be
        head["subject"] = _line(written, "Subject", written["Subject"])
    for name, value in written.raw_items():
        if name.lower() in _READ_APART + _NEVER_SENT or _is_of_content(name):
            continue
        if takes_header(name, text := _decoded(value)):
            headers.append((name, text))
        else:
            head[name.lower()] = head.get(name.lower(), "") + _line(written, name, value)
    for name, boxes in (("To", to), ("Cc", cc)):
        if name in given:
            shown = [address for _, address in getaddresses([str(given[name])]) if address]
            if [address.lower() for address in shown] != [box.address.lower() for box in boxes]:
                head[name.lower()] = _line(written, name, written[name] or "")
                reader.needs_mime = NeedsMime.OTHER_READERS
            elif boxes:
                boxes[:] = _listed(given[name])

    sender = _mailbox(given.get("From") or message.from_email)
    bounces_to = _mailbox(_attribute(message, "envelope_sender") or message.from_email).address
    attributes = {name: value for name in _ANYMAIL_ATTRIBUTES if (value := _attribute(message, name)) is not None}
    return OutgoingMail(
        subject=subject[:MAX_HEADER_CHARACTERS],
        html=reader.bodies.get(HTML),
        text=reader.bodies.get(TEXT, ""),
        sender=sender,
        to=to,
        cc=cc,
        bcc=bcc,
        reply_to=_listed(given["Reply-To"]) if "Reply-To" in given else [_mailbox(a) for a in message.reply_to if a],
        headers=headers,
        attachments=reader.files,
        return_path=None if bounces_to == sender.address else bounces_to,
        tags=[str(tag) for tag in attributes.get("tags", ())],
        metadata={str(name): str(value) for name, value in attributes.get("metadata", {}).items()},
        original=Original(_decoded(written["Message-ID"] or ""), body, head, reader.needs_mime, attributes),
    )


def _recipients(message: EmailMessage) -> tuple[list[Mailbox], list[Mailbox], list[Mailbox]]:
    """Return the To, Cc and Bcc of those whom `recipients()` names, since a subclass may add some or leave some out."""
    wanted = [*filter(None, message.recipients())]
    check_count(len(wanted))
    to, cc = ([each for each in listed if each in wanted] for listed in (message.to, message.cc))
    bcc = [each for each in wanted if each not in to and each not in cc]
    return [*map(_mailbox, to)], [*map(_mailbox, cc)], [*map(_mailbox, bcc)]


class _BodyReader:
    def __init__(self) -> None:
        self.bodies: dict[int, str] = {}
        self.files: list[Attachment] = []
        self.needs_mime: NeedsMime | None = None

    def section(self, part: Any, *, is_root: bool = False, is_alternative: bool = False) -> Section:
        kind = part.get_content_type()
        lines = [
            (name.lower(), name, value)
            for name, value in part.raw_items()
            if (_is_of_content(name) if is_root else name.lower() != "mime-version")
        ]

        def head(*left_out: str) -> str:
            return "".join(_line(part, name, value) for key, name, value in lines if key not in left_out)

        def head_with(**changed: str) -> str:
            return _content_type(part, **changed) + head("content-type", "content-transfer-encoding")

        if kind.startswith("multipart/") and part.is_multipart() and kind not in _SEALED:
            is_choice, boundary = kind == "multipart/alternative", f"=_{token_hex(12)}"
            parts = [self.section(each, is_alternative=is_choice) for each in part.get_payload()]
            return Section(head_with(boundary=boundary), parts, boundary)
        role, is_file = _BODIES.get(kind), part.get_filename() or part.get_content_disposition() == "attachment"
        if role and role not in self.bodies and not (is_file or (self.files and not is_alternative)):
            text = (part.get_payload(decode=True) or b"").decode(part.get_content_charset("utf-8"), "replace")
            self.bodies[role] = text.replace("\r\n", "\n")
            return Section(head_with(charset="utf-8"), role)
        if kind in _SEALED or is_alternative:
            self.needs_mime = NeedsMime.SEAL if kind in _SEALED else NeedsMime.ALTERNATIVE
        if is_container(kind):
            data = _as_bytes(part).partition(b"\r\n\r\n")[2]
            # Writing a multipart may have given it its boundary.
            section = Section(head("content-type") + _line(part, "Content-Type", part["Content-Type"]), len(self.files))
        else:
            data, section = _content_of(part), Section(head("content-transfer-encoding"), len(self.files))
        self.files.append(_attachment(part, data))
        return section


def _attachment(part: Any, data: bytes) -> Attachment:
    kept = "".join(f"; {name}={value}" for name in ("charset", "method") if (value := part.get_param(name)))
    is_shown = part["Content-ID"] and part.get_content_disposition() != "attachment"
    content_id = one_line(str(part["Content-ID"])).strip("<>") if is_shown else None
    name = one_line(part.get_filename() or "") or "attachment"
    return Attachment(name, one_line(part.get_content_type() + kept), data, content_id)


def _content_of(part: Any) -> bytes:
    data: bytes = part.get_payload(decode=True) or b""
    is_lines = part.get_content_maintype() == "text" and str(part["Content-Transfer-Encoding"]).lower() != "base64"
    return with_crlf(data) if is_lines else data


def _as_bytes(part: Message) -> bytes:
    written = BytesIO()
    BytesGenerator(written, mangle_from_=False).flatten(part, linesep="\r\n")
    return written.getvalue()


def _is_of_content(name: str) -> bool:
    return name.lower().startswith("content-") and not is_own_header(name)


def _line(part: Message, name: str, value: Any) -> str:
    return with_crlf(part.policy.fold_binary(name, value)).decode()


def _content_type(part: Message, **changed: str) -> str:
    header = Message()
    header.add_header("Content-Type", part.get_content_type(), **dict((part.get_params() or [])[1:]) | changed)
    return f"Content-Type: {one_line(header['Content-Type'])}\r\n"


def _decoded(value: object) -> str:
    """Before Django 6 a header's value is encoded and folded already. Later ones are decoded objects."""
    if hasattr(value, "parse_tree"):
        return str(value)
    text = re.sub("[\r\n]", "", str(value))
    return str(policy.default.header_factory("Comments", text)) if "=?" in text else text


def _mailbox(given: object) -> Mailbox:
    text = str(given)
    box = checked_mailbox(named.groups() if (named := _NAME_AS_COMMENT.fullmatch(text)) else text)
    return Mailbox(box.address, box.name and one_line(_decoded(box.name)))


def _listed(header: object) -> list[Mailbox]:
    pairs = getaddresses([str(header)]) if header else []
    return [checked_mailbox(Mailbox(address, _decoded(name))) for name, address in pairs]


def _attribute(message: EmailMessage, name: str) -> Any:
    value = getattr(message, name, None)
    return None if value is getattr(sys.modules.get("anymail.utils"), "UNSET", None) else value
