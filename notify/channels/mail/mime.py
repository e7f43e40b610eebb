"""This module writes a mail as bytes, by hand, since `EmailMessage` costs more than all the rest of a delivery."""

import re
import struct
import time
from binascii import b2a_base64, b2a_qp
from collections.abc import Iterator
from dataclasses import dataclass, field
from email import base64mime, quoprimime
from email.utils import formatdate
from functools import cache, lru_cache
from hashlib import sha256
from urllib.parse import quote

from notify.channels.mail.original import HTML, TEXT, Section, is_container
from notify.channels.mail.outgoing import MAX_LINE, Attachment, Mailbox, OutgoingMail, fits_unencoded

_LINE = 78
_BASE64_LINE = 76
_CHUNK = 57 * 2048
"""So many bytes of a large file are encoded at once. They make whole lines."""
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)*+")
# With DOTALL, each step jumps to the last line break within reach.
_SHORT_LINES = re.compile(rb"(?>.{,%d}\n)*.{,%d}" % (MAX_LINE, MAX_LINE), re.DOTALL)
_WORDS = re.compile(" *[^ ]+")
# At four bytes a character, this many still fit a line once encoded.
_NAME_PIECES = re.compile(".{1,160}")
_PLAIN_FILENAME = re.compile(r"(?!.*=\?)[ !#-\[\]-~]{1,255}")
_PERCENT_PIECES = re.compile(r"(?:%[0-7].|%[C-F].(?:%[89AB].)+|[^%]){1,60}")

_PLAIN = b'Content-Type: text/plain; charset="utf-8"\r\n'
_HTML = b'Content-Type: text/html; charset="utf-8"\r\n'
_ENCODED = b"%bContent-Transfer-Encoding: %b\r\n\r\n%b"

Part = list[bytes | memoryview]
"""A part is its headers and content, in pieces. A memoryview is large content that is yet to be encoded."""


class Mime:
    """A mail in MIME is read in chunks, so that a large file is never in memory a second time.

    Lines end in CRLF, and all is ASCII but for an address whose local part is not.
    """

    def __init__(self, mail: OutgoingMail, sender: Mailbox, message_id: str) -> None:
        pieces = [
            _head(mail, sender, message_id),
            *(_original_body(mail, mail.original.body) if mail.original else _body(mail)),
        ]
        is_large = memoryview in map(type, pieces)
        self._pieces: Part = pieces if is_large else [b"".join(pieces)]
        self.size = sum(map(_encoded_size, self._pieces))

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._pieces:
            if isinstance(piece, bytes):
                yield piece
            else:
                for start in range(0, len(piece), _CHUNK):
                    yield (b"\r\n" if start else b"") + _base64(piece[start : start + _CHUNK])


def _encoded_size(piece: bytes | memoryview) -> int:
    if isinstance(piece, bytes):
        return len(piece)
    characters = (len(piece) + 2) // 3 * 4
    return characters + (characters - 1) // _BASE64_LINE * 2


@dataclass(slots=True, kw_only=True)
class FinishedMail(OutgoingMail):
    """A mail provider gets this. Its `to`, `cc` and `bcc` hold only those who are still to get the mail."""

    sender: Mailbox
    message_id: str
    has_own_sender: bool
    """This is true when the mail names its own sender or return path, whose refusal says nothing of other mails."""
    whole: OutgoingMail = field(repr=False)
    """The whole mail also names the addresses that are suppressed or already have it."""

    def as_bytes(self) -> bytes:
        """Return the mail in MIME. Its headers are the whole mail's, so send it to `recipients` and not by them."""
        return b"".join(self.as_mime())

    def as_mime(self) -> Mime:
        return Mime(self.whole, self.sender, self.message_id)

    def non_ascii_address(self) -> str | None:
        mail = self.whole
        for mailbox in (self.sender, *mail.to, *mail.cc, *mail.bcc, *mail.reply_to):
            if not mailbox.address.isascii():
                return mailbox.address
        return None if self.return_path is None or self.return_path.isascii() else self.return_path


def message_id_of(mail: OutgoingMail, delivery_id: str, sender: Mailbox) -> str:
    return (mail.original and mail.original.message_id) or message_id_for(delivery_id, sender)


def message_id_for(delivery_id: str, sender: Mailbox) -> str:
    """The id is the same on every attempt, so that a receiver can drop a repeat."""
    if len(delivery_id) > 200 or not _PLAIN_ID.fullmatch(delivery_id):
        delivery_id = sha256(delivery_id.encode(errors="backslashreplace")).hexdigest()[:40]
    return f"<{delivery_id}@{sender.address.rpartition('@')[2]}>"


def to_bytes(mail: OutgoingMail, sender: Mailbox, message_id: str) -> bytes:
    return b"".join(Mime(mail, sender, message_id))


def _head(mail: OutgoingMail, sender: Mailbox, message_id: str) -> bytes:
    head = [
        f"Date: {_date(int(time.time()))}",
        f"From: {_mailbox(sender)}",
        _address_header("To", mail.to) if mail.to else "To: undisclosed-recipients:;",
        _text_header("Subject", mail.subject),
        f"Message-ID: {message_id}",
    ]
    if mail.cc:
        head.append(_address_header("Cc", mail.cc))
    if mail.reply_to:
        head.append(_address_header("Reply-To", mail.reply_to))
    if original := mail.original:
        left_out = {*original.head, *(() if mail.to else ["to"])}
        head = [line for line in head if line.partition(":")[0].lower() not in left_out]
        head += (line.removesuffix("\r\n") for line in original.head.values())
    for name, value in mail.headers:
        head.append(_text_header(name, value))
    head.append("MIME-Version: 1.0\r\n")
    return "\r\n".join(head).encode()


def _body(mail: OutgoingMail) -> Part:
    files = mail.attachments
    body = _text(_PLAIN, mail.text, ends_mail=mail.html is None and not files)
    if mail.html is not None:
        html = _text(_HTML, mail.html)
        if files and (images := [_file(file, inline=True) for file in files if file.content_id]):
            html = _multipart(b"related", [html, *images], b'; type="text/html"')
            files = [file for file in files if not file.content_id]
        body = _multipart(b"alternative", [body, html])
    return _multipart(b"mixed", [body, *(_file(file, inline=False) for file in files)]) if files else body


def _original_body(mail: OutgoingMail, body: Section) -> Part:
    if added := mail.attachments[body.file_count :]:  # by a listener
        return _multipart(b"mixed", [_section(mail, body), *(_file(file, inline=False) for file in added)])
    return _section(mail, body, ends_mail=True)


def _section(mail: OutgoingMail, section: Section, *, ends_mail: bool = False) -> Part:
    head, content = section.head.encode(), section.content
    if isinstance(content, list):
        return _joined(head, section.boundary.encode(), [_section(mail, part) for part in content])
    if content in (TEXT, HTML):
        return _text(head, mail.text if content == TEXT else mail.html or "", ends_mail=ends_mail)
    file = mail.attachments[content]
    if is_container(file.content_type):
        return [b"%b\r\n%b%b" % (head, file.data, b"\r\n" if ends_mail and file.data[-1:] != b"\n" else b"")]
    return [_ENCODED % (head, b"base64", b""), _content(file.data), b"\r\n"]


def _multipart(kind: bytes, parts: list[Part], parameters: bytes = b"") -> Part:
    # Neither base64 nor quoted-printable can hold "=_", and text with a boundary in it is encoded.
    boundary = b"=_" + kind
    return _joined(b'Content-Type: multipart/%b; boundary="%b"%b\r\n' % (kind, boundary, parameters), boundary, parts)


def _joined(head: bytes, boundary: bytes, parts: list[Part]) -> Part:
    pieces: Part = [head]
    for part in parts:
        pieces += (b"\r\n--%b\r\n" % boundary, *part)
    pieces.append(b"\r\n--%b--\r\n" % boundary)
    return pieces


def _text(head: bytes, text: str, *, ends_mail: bool = False) -> Part:
    """ASCII goes as it is where it can, and else as quoted-printable, since spam filters score base64 there."""
    content = text.encode(errors="replace")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not text.isascii():
        return [_ENCODED % (head, b"base64", b""), _content(content.replace(b"\n", b"\r\n")), b"\r\n"]
    encoding, lacks_end = b"7bit", ends_mail and content[-1:] not in (b"\n", b"")
    if lacks_end or b"\0" in content or content.rfind(b"--=_") >= 0 or not _SHORT_LINES.fullmatch(content):
        encoding, content = b"quoted-printable", b2a_qp(content) + (b"=\n" if lacks_end else b"")
    # One piece, so that a dot at the start of the text is seen to start a line.
    return [_ENCODED % (head, encoding, content.replace(b"\n", b"\r\n"))]


def _content(data: bytes) -> bytes | memoryview:
    return memoryview(data) if len(data) > _CHUNK else _base64(data)


def _base64(content: bytes | memoryview) -> bytes:
    encoded = b2a_base64(content, newline=False)
    whole = max(len(encoded) - 1, 0) // _BASE64_LINE
    return b"\r\n".join([*_lines(whole).unpack_from(encoded), encoded[whole * _BASE64_LINE :]])


@lru_cache(maxsize=256)
def _lines(count: int) -> struct.Struct:
    """The result cuts base64 into lines, several times as fast as slices or a pattern would."""
    return struct.Struct(f"{_BASE64_LINE}s" * count)


def _file(file: Attachment, *, inline: bool) -> Part:
    # As plain bytes a container arrives unchanged, and opens by its file name.
    head = (
        f"Content-Type: {'application/octet-stream' if is_container(file.content_type) else file.content_type}\r\n"
        "Content-Transfer-Encoding: base64\r\n"
        f"Content-Disposition: {'inline' if inline else 'attachment'};\r\n {_filename(file.filename)}\r\n"
    )
    if inline:
        head += f"Content-ID: <{file.content_id}>\r\n"
    return [head.encode(), b"\r\n", _content(file.data), b"\r\n"]


def _filename(name: str) -> str:
    if _PLAIN_FILENAME.fullmatch(name):
        return f'filename="{name}"'
    # RFC 2231, cut between characters, as some readers decode each piece alone.
    first, *rest = _PERCENT_PIECES.findall(quote(name, safe=""))
    if not rest:
        return f"filename*=utf-8''{first}"
    return ";\r\n ".join(f"filename*{place}*={piece}" for place, piece in enumerate([f"utf-8''{first}", *rest]))


def _address_header(name: str, mailboxes: list[Mailbox]) -> str:
    return f"{name}: " + ",\r\n ".join(map(_mailbox, mailboxes))


def _mailbox(mailbox: Mailbox) -> str:
    name = mailbox.name
    if not name:
        return mailbox.address
    if name.isascii() and len(name) <= 400 and "=?" not in name:
        phrase = '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
    else:
        # One word however long, as `formataddr` writes it: some readers put a space between a name's words.
        phrase = "\r\n ".join(base64mime.header_encode(piece.encode(), "utf-8") for piece in _NAME_PIECES.findall(name))
    gap = " " if len(phrase) + len(mailbox.address) < _LINE - len("Reply-To:  <>") else "\r\n "
    return f"{phrase}{gap}<{mailbox.address}>"


@lru_cache(maxsize=16)
def _text_header(name: str, value: str) -> str:
    if not fits_unencoded(name, value):
        return f"{name}: {_encoded_words(name, value)}"
    if " " not in value or len(name) + len(value) + len(": ") <= _LINE:
        return f"{name}: {value}"
    # Folded at spaces only, so that a long URL or message id stays whole.
    first, *words = _WORDS.findall(value) or [""]
    lines = [f"{name}: {first}"]
    for word in words:
        if len(lines[-1]) + len(word) <= _LINE:
            lines[-1] += word
        else:
            lines.append(word)
    return "\r\n".join(lines)


def _encoded_words(name: str, value: str) -> str:
    """The words are those of `email.header.Header`, which measures a whole line again for each character."""
    data, empty = value.encode(), len("=?utf-8?q??=")
    quoted = quoprimime.header_encode(data, "utf-8")[empty - 2 : -2].encode()
    is_quoted = len(quoted) <= base64mime.header_length(data)
    rest, words = quoted if is_quoted else data, []
    room = _BASE64_LINE - empty - len(f"{name[:40]}: ")
    while rest:
        piece = _whole_characters(room, is_quoted).findall(rest[: room + 2])[0]
        words.append(f"=?utf-8?q?{piece.decode()}?=" if is_quoted else base64mime.header_encode(piece, "utf-8"))
        rest, room = rest[len(piece) :], _BASE64_LINE - empty - len(" ")
    return "\r\n ".join(words)


@cache
def _whole_characters(room: int, is_quoted: bool) -> re.Pattern[bytes]:
    if is_quoted:
        return re.compile(rb"\A.{1,%d}(?<!=)(?<!=.)(?!=[89AB])" % room)
    return re.compile(rb"(?s)\A.{1,%d}(?![\x80-\xbf])" % (room // 4 * 3))


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True).replace("GMT", "+0000")
