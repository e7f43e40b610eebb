"""Postmark and Resend share this base: each takes a mail as a JSON object, or a batch as an array of them."""

import asyncio
import json
import re
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from email.base64mime import header_encode
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

import msgspec

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt
from notify.channels.http import HttpClient, HttpReply, NoReply, deadline_in, time_allowed
from notify.channels.http_batches import Batch, Batcher, Member, Result
from notify.channels.http_provider import HttpProvider
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Attachment, Mailbox
from notify.channels.providers import AddressesRefused, note_accepted
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotifyError, ProviderDown, Release, Retry

DELIVERY_ID = "notify_delivery_id"
_MOST_RECIPIENTS = 50
_CHUNK = 3 * 65536
"""A mail with more content than this is encoded in a thread, and so much of a file at once."""
_MAY_BE_ONE_MAILS_FAULT = (400, 403, 413, 422, 451)
_LOOKS_LIKE_SYNTAX = re.compile(r'["\\<>@]|=\?')
_NEEDS_QUOTES = re.compile(r"[,.:;()\[\]]")


class Accepted(NamedTuple):
    id: str
    refused: Mapping[str, NotifyError] = {}


class JsonMailProvider(HttpProvider):
    """The provider's URL is `scheme://KEY`. A subclass says how a mail is spelled, and what a result means."""

    path: ClassVar[str]
    batch_size: ClassVar[int]
    most_bytes: ClassVar[int]
    file_fields: ClassVar[tuple[str, str]]
    """These name a mail's list of attachments, and an attachment's content."""
    batch_headers: ClassVar[Mapping[str, str]] = {}
    batches_files: ClassVar[bool] = True

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self.key = unquote(self.host)
        if self.login or not re.fullmatch("[!-~]+", self.key):
            raise ConfigurationError(f"must be {self.name}://KEY, with the API key in the place of a host.")
        self.headers = {"Accept": "application/json", "Content-Type": "application/json"}
        self._batcher: Batcher | None = None

    def fields(self, mail: FinishedMail, delivery: Delivery) -> dict[str, Any]:
        """Return the mail's object, without its attachments."""
        raise NotImplementedError

    def fields_of_file(self, file: Attachment) -> dict[str, str]:
        """Return an attachment's object, without its content."""
        raise NotImplementedError

    def left_out(self, mail: FinishedMail) -> list[str]:
        """Name the labels that `fields` has no place for."""
        raise NotImplementedError

    def results(self, reply: HttpReply, count: int) -> Sequence[Result]:
        """Split the reply to an accepted batch, in the order of its mails. Any other length is an unknown outcome."""
        raise NotImplementedError

    def settle(self, mail: FinishedMail, delivery: Delivery, reply: HttpReply, said: dict[str, Any]) -> Accepted:
        """Return what a mail's result says was accepted, or raise."""
        raise NotImplementedError

    def lone_headers(self, body: bytes, delivery: Delivery) -> Mapping[str, str]:
        return {}

    def rate_in(self, reply: HttpReply) -> int | None:
        """Return the requests a second that the account may make, if the reply tells."""
        return None

    def pieces(self, mail: FinishedMail) -> list[FinishedMail]:
        """Split the recipients among as many mails as the service needs. Each address is in one, once."""
        if len(mail.to) + len(mail.cc) + len(mail.bcc) == 1:
            return [mail]
        places: dict[str, tuple[str, Mailbox]] = {}
        for kind in ("to", "cc", "bcc"):
            for mailbox in getattr(mail, kind):
                places.setdefault(mailbox.address.lower(), (kind, mailbox))
        everyone, pieces = list(places.values()), []
        for start in range(0, len(everyone), _MOST_RECIPIENTS):
            pieces.append(piece := replace(mail, to=[], cc=[], bcc=[]))
            for kind, mailbox in everyone[start : start + _MOST_RECIPIENTS]:
                getattr(piece, kind).append(mailbox)
        return pieces

    async def send(self, mail: FinishedMail, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        deadline = deadline_in(time_allowed(delivery.timeout))
        for mailbox in (mail.sender, *mail.to, *mail.cc, *mail.bcc, *mail.reply_to):
            if not mailbox.address.isascii():
                raise Fail(f"{self.title} takes only ASCII before the @, which {mailbox.address} is not.")
        ids, errors, final, pieces = list[str](), dict[str, NotifyError](), list[str](), self.pieces(mail)
        while pieces:
            piece = pieces.pop(0)
            try:
                id, refused = await self._send_piece(piece, delivery, deadline)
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
        receipt = self._receipt(mail, ids) if ids else None
        if errors or receipt is None:
            raise AddressesRefused(errors, final, receipt)
        return receipt

    def secrets(self) -> list[str]:
        return [self.key, self.host, *super().secrets()]

    def refusal(self, kind: type[NotifyError], text: str, said: str) -> NotifyError:
        return kind(f"{self.title} {text} It said: {redact(said, self.secrets())!r:.300}")

    def refused_sender(self, mail: FinishedMail, said: str) -> NotifyError:
        """The refusal of `mail_from` is one that every mail would meet."""
        is_own = mail.has_own_sender
        text = f"refused the sender {mail.sender.address}. Verify its domain there."
        return self.refusal(Fail if is_own else ProviderDown, text, said)

    def failed_check(self, reply: HttpReply, said: object) -> NotifyError:
        text = f"did not confirm the account (HTTP {reply.status}). Check the key and the options in its URL."
        return self.refusal(ProviderDown, text, str(said or ""))

    def _receipt(self, mail: FinishedMail, ids: list[str]) -> Receipt:
        left_out = [*(["the return path"] if mail.return_path else []), *self.left_out(mail)]
        note = f"{self.title} has no place for {', '.join(left_out)}." if left_out else None
        return Receipt(ids[0], note, tuple(ids) if self.webhook_secret else ())

    async def _send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        delivery.may_have_sent = False
        try:
            return self.settle(mail, delivery, *await self._submit(mail, delivery, deadline))
        except BaseException:
            if delivery.may_have_sent:
                delivery.progress["in_doubt"] = True
            raise

    async def _submit(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Result:
        is_large = len(mail.text) + len(mail.html or "") + sum(len(file.data) for file in mail.attachments) > _CHUNK
        body, headers = (
            await asyncio.to_thread(self._encode, mail, delivery) if is_large else self._encode(mail, delivery)
        )
        if len(body) > self.most_bytes:
            raise Fail(f"{self.title} takes mails of up to {self.most_bytes:,} bytes, and this one has {len(body):,}.")
        # A mail whose outcome was unknown may have been the cause, or be known by its idempotency key.
        is_alone = is_large or "in_doubt" in delivery.progress or (mail.attachments and not self.batches_files)
        member = Member(body, headers, delivery, deadline, 1 if is_alone else self.batch_size)
        if self._batcher is None or self._batcher.loop is not asyncio.get_running_loop():
            self._batcher = Batcher(self._request)
        try:
            return await self._batcher.send(member)
        except TimeoutError:
            if member.batch is None:
                raise Release(f"{self.title}'s rate limit left no time for this mail.", after=1) from None
            raise self.no_reply(NoReply("timed out", delivery.may_have_sent)) from None

    async def _request(self, batch: Batch) -> Sequence[Result] | None:
        members, batcher = batch.members, self._batcher
        if len(members) == 1:
            reply = await self.post(self.path, members[0].body, {**self.headers, **members[0].headers}, batch)
        else:
            body = b"[%b]" % b",".join(member.body for member in members)
            reply = await self.post(f"{self.path}/batch", body, {**self.headers, **self.batch_headers}, batch)
        if batcher:
            batcher.rate = self.rate_in(reply) or batcher.rate
        if len(members) > 1 and reply.status in _MAY_BE_ONE_MAILS_FAULT:
            return None
        if len(members) == 1 or reply.status >= 300:
            return [(reply, reply.json())] * len(members)
        results = self.results(reply, len(members))
        return results if len(results) == len(members) else [(reply, {})] * len(members)

    def _encode(self, mail: FinishedMail, delivery: Delivery) -> tuple[bytes, Mapping[str, str]]:
        body = _json({name: value for name, value in self.fields(mail, delivery).items() if value or value == ""})
        if mail.attachments:
            # By hand and in chunks, since an encoder would hold the interpreter's lock for a whole file.
            files, content = (name.encode() for name in self.file_fields)
            parts = [body[:-1], b',"%b":[' % files]
            for file in mail.attachments:
                data = memoryview(file.data)
                parts += (_json(self.fields_of_file(file))[:-1], b',"%b":"' % content)
                parts += (b2a_base64(data[at : at + _CHUNK], newline=False) for at in range(0, len(data), _CHUNK))
                parts.append(b'"},')
            body = b"".join([*parts[:-1], b'"}]}'])
        return body, self.lone_headers(body, delivery)


def _json(fields: Mapping[str, object]) -> bytes:
    try:
        return msgspec.json.encode(fields)
    except UnicodeEncodeError:  # half of a surrogate pair
        return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


def written(mailboxes: Iterable[Mailbox]) -> list[str]:
    """A name that could be read as syntax is encoded, so that no parser can find an address in it."""
    return [f"{_phrase(box.name)} <{box.address}>" if box.name else box.address for box in mailboxes]


def _phrase(name: str) -> str:
    if _LOOKS_LIKE_SYNTAX.search(name):
        return header_encode(name.encode(), "utf-8")
    return f'"{name}"' if _NEEDS_QUOTES.search(name) else name


def header_text(text: str) -> str:
    """Text that looks like an encoded word is encoded itself, so that it arrives as it was written."""
    return header_encode(text.encode(), "utf-8") if "=?" in text and "?=" in text else text


def text_in(data: object, *path: str) -> str:
    """Return the text at this path in a provider's JSON, or an empty one."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data if isinstance(data, str) else ""
