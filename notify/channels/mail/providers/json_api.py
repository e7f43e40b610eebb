"""Postmark and Resend share this base: each takes a mail as a JSON object, or a batch as an array of them."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from email.base64mime import header_encode
from typing import Any, ClassVar
from urllib.parse import unquote

from notify.channels.base import Delivery
from notify.channels.http import HttpClient, HttpReply, NoReply
from notify.channels.http_batches import Batch, Batcher, Member, Result
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Attachment, Mailbox
from notify.channels.mail.providers.api import (
    Accepted,
    MailApi,
    base64_json,
    encoded,
    is_large,
    json_of,
)
from notify.errors import ConfigurationError, Fail, Release

_MAY_BE_ONE_MAILS_FAULT = (400, 403, 413, 422, 451)
_LOOKS_LIKE_SYNTAX = re.compile(r'["\\<>@]|=\?')
_NEEDS_QUOTES = re.compile(r"[,.:;()\[\]]")


class JsonMailProvider(MailApi):
    """The provider's URL is `scheme://KEY`. A subclass says how a mail is spelled, and what a result means."""

    path: ClassVar[str]
    batch_size: ClassVar[int]
    file_fields: ClassVar[tuple[str, str]]
    """These name a mail's list of attachments, and an attachment's content."""
    batch_headers: ClassVar[Mapping[str, str]] = {}
    batches_files: ClassVar[bool] = True
    first_rate: ClassVar[int | None] = None
    """This many requests a second are made until the first reply."""

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self.key = unquote(self.host)
        if self.login or not re.fullmatch("[!-~]+", self.key):
            raise ConfigurationError(f"must be {self.name}://KEY, with the API key in the place of a host.")
        self.headers = {"Accept": "application/json", "Content-Type": "application/json"}
        self._batcher: Batcher | None = None
        self._rate: int | None = None

    def fields(self, mail: FinishedMail, delivery: Delivery) -> dict[str, Any]:
        """Return the mail's object, without its attachments."""
        raise NotImplementedError

    def fields_of_file(self, file: Attachment) -> dict[str, str]:
        """Return an attachment's object, without its content."""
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

    def left_out(self, mail: FinishedMail) -> list[str]:
        return super().left_out(mail) + mime_only_headers(mail)

    def secrets(self) -> list[str]:
        return [self.key, self.host, *super().secrets()]

    async def send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        refuse_if_needs_mime(mail, self.title)
        try:
            return self.settle(mail, delivery, *await self._submit(mail, delivery, deadline))
        except BaseException:
            if delivery.may_have_sent:
                delivery.progress["in_doubt"] = True
            raise

    async def _submit(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Result:
        body, headers = await encoded(self._encode, mail, delivery)
        self.check_size(len(body))
        # A mail whose outcome was unknown may have been the cause, or be known by its idempotency key.
        is_alone = is_large(mail) or "in_doubt" in delivery.progress or (mail.attachments and not self.batches_files)
        member = Member(body, headers, delivery, deadline, 1 if is_alone else self.batch_size)
        if self._batcher is None or self._batcher.loop is not asyncio.get_running_loop():
            self._batcher = Batcher(self._request, self.first_rate)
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
            batcher.rate = self._rate = self.rate_in(reply) or self._rate
        if len(members) > 1 and reply.status in _MAY_BE_ONE_MAILS_FAULT:
            return None
        if len(members) == 1 or reply.status >= 300:
            return [(reply, reply.json())] * len(members)
        results = self.results(reply, len(members))
        return results if len(results) == len(members) else [(reply, {})] * len(members)

    def _encode(self, mail: FinishedMail, delivery: Delivery) -> tuple[bytes, Mapping[str, str]]:
        fields = {name: value for name, value in self.fields(mail, delivery).items() if value or value == ""}
        if mail.attachments:
            files, content = self.file_fields
            fields[files] = [
                {**self.fields_of_file(file), content: base64_json(file.data)} for file in mail.attachments
            ]
        body = json_of(fields)
        return body, self.lone_headers(body, delivery)


def refuse_if_needs_mime(mail: FinishedMail, title: str) -> None:
    if mail.original and mail.original.needs_mime:
        raise Fail(
            f"{title}'s API takes no MIME, so it cannot carry {mail.original.needs_mime.value}. "
            "Send this mail through SMTP, SES or Mailgun."
        )


def mime_only_headers(mail: FinishedMail) -> list[str]:
    return [f"the header {name}" for name in mail.original.mime_only_headers] if mail.original else []


def written(mailboxes: Iterable[Mailbox]) -> list[str]:
    """A name that could be read as syntax is encoded, so that no parser can find an address in it."""
    return [f"{_phrase(box.name)} <{box.address}>" if box.name else box.address for box in mailboxes]


def _phrase(name: str) -> str:
    if _LOOKS_LIKE_SYNTAX.search(name):
        return header_encode(name.encode(), "utf-8")
    return f'"{name}"' if _NEEDS_QUOTES.search(name) else name
