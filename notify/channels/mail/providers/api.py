"""The mail APIs share this base: splitting the recipients, encoding off the loop, and the wording of refusals."""

import asyncio
import re
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from dataclasses import replace
from email.base64mime import header_encode
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt
from notify.channels.http import HttpReply, deadline_in, time_allowed
from notify.channels.http_provider import HttpProvider
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Mailbox
from notify.channels.refusals import AddressesRefused, note_accepted
from notify.errors import Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry, Throttled

T = TypeVar("T")

DELIVERY_ID = "notify_delivery_id"
QUOTA_WAIT = 3600.0
_CHUNK = 3 * 65536
"""A mail with more content than this is encoded in a thread, and so much of a file at once."""
_UNFIT_FOR_A_TAG = re.compile("[^A-Za-z0-9_-]")
# A delay, the sender's address, a full mailbox, the mail's size or content, or a policy.
_NOT_THE_ADDRESS = re.compile(r"(?<![\d.])(?:4\.\d\.\d{1,3}|5\.(?:1\.[78]|2\.[23]|[367]\.\d{1,3}))(?!\.?\d)")


class Accepted(NamedTuple):
    id: str
    refused: Mapping[str, NotifyError] = {}


class MailApi(HttpProvider):
    most_recipients: ClassVar[int] = 50
    most_bytes: ClassVar[int]
    takes_unicode_addresses: ClassVar[bool] = False

    async def send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        """Send to no more than `most_recipients`. `deadline` is on the loop's clock."""
        raise NotImplementedError

    def left_out(self, mail: FinishedMail) -> list[str]:
        """Name the labels that the service has no place for."""
        return ["the return path"] if mail.return_path else []

    def parts(self, ids: list[str], delivery: Delivery) -> tuple[str, ...]:
        """Return what the service's events will call the mail, if they are set up."""
        return tuple(ids) if self.webhook_secret else ()

    def pieces(self, mail: FinishedMail) -> list[FinishedMail]:
        """Split the recipients among as many mails as the service needs. Each address is in one, once."""
        if len(mail.to) + len(mail.cc) + len(mail.bcc) == 1:
            return [mail]
        places: dict[str, tuple[str, Mailbox]] = {}
        for kind in ("to", "cc", "bcc"):
            for mailbox in getattr(mail, kind):
                places.setdefault(mailbox.address.lower(), (kind, mailbox))
        everyone, pieces = list(places.values()), []
        for start in range(0, len(everyone), self.most_recipients):
            pieces.append(piece := replace(mail, to=[], cc=[], bcc=[]))
            for kind, mailbox in everyone[start : start + self.most_recipients]:
                getattr(piece, kind).append(mailbox)
        return pieces

    async def send(self, mail: FinishedMail, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        deadline = deadline_in(time_allowed(delivery.timeout))
        for mailbox in (mail.sender, *mail.to, *mail.cc, *mail.bcc, *mail.reply_to):
            if not (mailbox.address.isascii() or self.takes_unicode_addresses):
                raise Fail(f"{self.title} takes only ASCII before the @, which {mailbox.address} is not.")
        ids: list[str] = []
        errors: dict[str, NotifyError] = {}
        final: list[str] = []
        pieces = self.pieces(mail)
        while pieces:
            piece, delivery.may_have_sent = pieces.pop(0), False
            try:
                id, refused = await self.send_piece(piece, delivery, deadline)
            except InvalidRoute as error:
                refused = dict.fromkeys(piece.recipients, error)
            except (Retry, Release, Fail) as error:
                if not (ids or errors):
                    raise
                rest = [address for each in (piece, *pieces) for address in each.recipients]
                errors.update(dict.fromkeys(rest, error))
                final += rest if delivery.may_have_sent else ()
                break
            else:
                ids.append(id)
                if pieces:  # the next request may be cut off
                    note_accepted(delivery, [address for address in piece.recipients if address not in refused])
            errors.update(refused)
            final += refused
        receipt = self._receipt(mail, ids, delivery) if ids else None
        if errors or receipt is None:
            raise AddressesRefused(errors, final, receipt)
        return receipt

    def check_size(self, size: int) -> None:
        if size > self.most_bytes:
            raise Fail(f"{self.title} takes mails of up to {self.most_bytes:,} bytes, and this one has {size:,}.")

    def refusal(self, kind: type[NotifyError], text: str, said: str) -> NotifyError:
        return kind(f"{self.title} {text}{self._quote(said)}")

    def throttled(self, text: str, said: str, after: float) -> Throttled:
        return Throttled(f"{self.title} {text}{self._quote(said)}", after=after)

    def refused_sender(self, mail: FinishedMail, said: str) -> NotifyError:
        """The refusal of `mail_from` is one that every mail would meet."""
        text = f"refused the sender {mail.sender.address}. Verify its domain there."
        return self.refusal(Fail if mail.has_own_sender else ProviderDown, text, said)

    def failed_check(self, reply: HttpReply, said: object) -> NotifyError:
        text = f"did not confirm the account (HTTP {reply.status}). Check the key and the options in its URL."
        return self.refusal(ProviderDown, text, str(said or ""))

    def _quote(self, said: str) -> str:
        return f" It said: {redact(said, self.secrets())!r:.300}" if said else ""

    def _receipt(self, mail: FinishedMail, ids: list[str], delivery: Delivery) -> Receipt:
        left_out = self.left_out(mail)
        note = f"{self.title} has no place for {', '.join(left_out)}." if left_out else None
        return Receipt(ids[0] or None, note, self.parts(ids, delivery))


def is_large(mail: FinishedMail) -> bool:
    return len(mail.text) + len(mail.html or "") + sum(len(file.data) for file in mail.attachments) > _CHUNK


async def encoded(encode: Callable[..., T], mail: FinishedMail, *args: object) -> T:
    """Call `encode`, in a thread if the mail is large enough to hold up the loop."""
    return await asyncio.to_thread(encode, mail, *args) if is_large(mail) else encode(mail, *args)


def base64_json(data: bytes) -> msgspec.Raw | bytes:
    """Return what `json_of` writes as base64. Large data is encoded in chunks, since each call holds the GIL."""
    if len(data) <= _CHUNK:
        return data
    view = memoryview(data)
    chunks = (b2a_base64(view[start : start + _CHUNK], newline=False) for start in range(0, len(data), _CHUNK))
    return msgspec.Raw(b"".join([b'"', *chunks, b'"']))


def json_of(fields: Mapping[str, object]) -> bytes:
    try:
        return msgspec.json.encode(fields)
    except UnicodeEncodeError:  # half of a surrogate pair
        return msgspec.json.encode(_encodable(fields))


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {name: _encodable(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_encodable(each) for each in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def header_text(text: str) -> str:
    """Text that looks like an encoded word is encoded itself, so that it arrives as it was written."""
    return header_encode(text.encode(), "utf-8") if "=?" in text and "?=" in text else text


def plain_tags(mail: FinishedMail, delivery: Delivery) -> dict[str, str]:
    """Return the labels as SES and Resend take them: pairs of ASCII letters, digits, `_` and `-`."""
    return {**plain_labels(mail)[0], DELIVERY_ID: _UNFIT_FOR_A_TAG.sub("_", delivery.id)[:256]}


def plain_labels(mail: FinishedMail) -> tuple[dict[str, str], list[str]]:
    """Return the tags and metadata that fit `plain_tags`, and name the others. No header shows them to readers."""
    if not (mail.tags or mail.metadata):
        return {}, []
    labels, left_out = dict[str, str](), []
    given = [*(("metadata", *pair) for pair in mail.metadata.items()), *(("tag", tag, "true") for tag in mail.tags)]
    for kind, name, value in given:
        if not value or name in labels or name.startswith("notify_") or _UNFIT_FOR_A_TAG.search(name + value):
            left_out.append(f"the {kind} {name!r}")
        else:
            labels[name] = value
    return labels, left_out


def may_be_dead(bounce: str) -> bool:
    """Return false if the enhanced status code in a bounce's text names another cause than the address."""
    return not _NOT_THE_ADDRESS.search(bounce[:1000])


def value_in(data: Any, *path: str) -> Any:
    """Return what is at this path in a provider's JSON, or None."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def text_in(data: object, *path: str) -> str:
    return found if isinstance(found := value_in(data, *path), str) else ""


def list_in(data: object, *path: str) -> list[Any]:
    return found if isinstance(found := value_in(data, *path), list) else []
