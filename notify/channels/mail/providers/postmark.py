"""The Postmark provider sends mail through `postmark://SERVER_TOKEN`, and reads Postmark's webhooks."""

import re
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from notify.channels.base import Delivery, Report
from notify.channels.callbacks import BadCallback, Callback, required_secret
from notify.channels.http import HttpClient, HttpReply
from notify.channels.http_batches import Result
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Attachment
from notify.channels.mail.providers.api import (
    DELIVERY_ID,
    Accepted,
    header_text,
    text_in,
)
from notify.channels.mail.providers.json_api import JsonMailProvider, written
from notify.errors import ConfigurationError, Fail, InvalidRoute, NotifyError, ProviderDown, Throttled

_TRANSACTIONAL = "outbound"
_MOST_BODY_BYTES = 5 << 20
_TRACK_LINKS = {"off": "None", "html": "HtmlOnly"}
_INACTIVE = re.compile(r"inactive addresses:(.*?)(?:\.\s+Inactive|\.?\s*\Z)", re.DOTALL)
_OF_THE_ACCOUNT = (10, 100, 405, 412, 413, 1235, 1236)
"""These codes are for the token, maintenance, credit, approval, a ban, and a stream that is missing or inbound."""
_OF_THE_SENDER = (400, 401)
_DEAD = ("HardBounce", "BadEmailAddress")
_NO_FAILURE = (
    *("Transient", "DnsError", "AutoResponder", "AddressChange", "ChallengeVerification"),
    *("Subscribe", "OpenRelayTest", "InboundError", "Unknown"),
)
_UNWANTED = {
    "SpamComplaint": "The recipient marked a mail as spam.",
    "Unsubscribe": "The recipient unsubscribed at Postmark.",
    "ManualSuppression": "The address was unsubscribed at Postmark.",
}


class PostmarkProvider(JsonMailProvider):
    name, title = "postmark", "Postmark"
    endpoints: ClassVar = {"us": "https://api.postmarkapp.com"}
    own_options = ("message_stream", "track_links")
    path, batch_size, most_bytes = "/email", 500, 10 << 20
    file_fields = ("Attachments", "Content")

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self.headers["X-Postmark-Server-Token"] = self.key
        self._stream = self.options.get("message_stream", _TRANSACTIONAL)
        if not re.fullmatch("[A-Za-z0-9_-]+", self._stream):
            raise ConfigurationError("needs a stream's id for ?message_stream=, such as broadcast.")
        self._track_links = _TRACK_LINKS.get(self.options.get("track_links", "off"))
        if self._track_links is None:
            raise ConfigurationError("takes ?track_links=html or off.")

    def fields(self, mail: FinishedMail, delivery: Delivery) -> dict[str, Any]:
        for body in (mail.text, mail.html or ""):
            if len(body) * 4 > _MOST_BODY_BYTES and len(body.encode(errors="replace")) > _MOST_BODY_BYTES:
                raise Fail(f"Postmark takes a text or HTML body of up to {_MOST_BODY_BYTES:,} bytes.")
        headers = [*mail.headers, ("Message-ID", mail.message_id), ("X-PM-KeepID", "true")]
        people = {"From": [mail.sender], "To": mail.to, "Cc": mail.cc, "Bcc": mail.bcc, "ReplyTo": mail.reply_to}
        return {
            **{name: ", ".join(written(mailboxes)) for name, mailboxes in people.items() if mailboxes},
            "Subject": header_text(mail.subject),
            "TextBody": mail.text,
            "HtmlBody": mail.html,
            "Headers": [{"Name": name, "Value": header_text(value)} for name, value in headers],
            "Tag": mail.tags[0] if mail.tags else None,
            "Metadata": {**mail.metadata, DELIVERY_ID: delivery.id[:80]},
            "MessageStream": self._stream,
            # Or the server's own setting could turn a URL in users' text into a link through the tracking domain.
            "TrackLinks": self._track_links,
        }

    def fields_of_file(self, file: Attachment) -> dict[str, str]:
        inline = {"ContentID": f"cid:{file.content_id}"} if file.content_id else {}
        return {"Name": file.filename, "ContentType": file.content_type, **inline}

    def left_out(self, mail: FinishedMail) -> list[str]:
        return super().left_out(mail) + [f"the tag {tag!r}" for tag in mail.tags[1:]]

    def results(self, reply: HttpReply, count: int) -> list[Result]:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return [
                (reply, each if isinstance(each, dict) else {}) for each in msgspec.json.decode(reply.body, type=list)
            ]
        return []

    def settle(self, mail: FinishedMail, delivery: Delivery, reply: HttpReply, said: dict[str, Any]) -> Accepted:
        code, text = said.get("ErrorCode", 0), text_in(said, "Message")  # a delayed mail may have no code
        if reply.status < 300 and code == 0 and (id := text_in(said, "MessageID")):
            return Accepted(id, {address: self._inactive(address, delivery) for address in _listed(mail, text)})
        if type(code) is not int or code == 0 or not (reply.status < 300 or reply.status == 422):
            raise self.failure(reply, text)
        delivery.may_have_sent = False
        if code == 406:  # all are inactive, but one that is not named is not known to be dead
            for address in mail.recipients if len(mail.recipients) == 1 else _listed(mail, text):
                self._inactive(address, delivery)
            raise self.refusal(InvalidRoute, "has the recipient on its suppression list.", text)
        if code == 429:
            raise Throttled("Postmark's rate limit was reached.", after=reply.wait(1.0))
        if code in _OF_THE_ACCOUNT:
            raise self.refusal(ProviderDown, f"does not let the account send now (error {code}).", text)
        field = found[1] if code == 300 and (found := re.match(r"(?:Invalid|Error parsing) '(\w+)'", text)) else None
        if code in _OF_THE_SENDER or field == "From":
            raise self.refused_sender(mail, text)
        kind = InvalidRoute if field == "To" and len(mail.recipients) == 1 else Fail
        raise self.refusal(kind, f"refused the mail (error {code}).", text)

    def _inactive(self, address: str, delivery: Delivery) -> NotifyError:
        reason = f"Postmark has {address} on its suppression list."
        # On another stream the cause may be an unsubscribe, which must not block a password reset.
        if self._stream == _TRANSACTIONAL:
            delivery.dead_addresses[address.lower()] = reason
        return InvalidRoute(reason)

    async def check(self) -> str:
        reply = await self.get(f"/message-streams/{self._stream}", self.headers)
        kind = text_in(said := reply.json(), "MessageStreamType")
        if reply.status != 200 or not kind:
            raise self.failed_check(reply, said.get("Message"))
        if kind == "Inbound" or said.get("ArchivedAt"):
            raise ProviderDown(f"Postmark's stream {self._stream} is inbound or archived. Set ?message_stream=.")
        return f"Postmark takes the token, and has the stream {self._stream}."

    def reports(self, callback: Callback, /) -> list[Report]:
        callback.check_password(required_secret(self.webhook_secret))
        if not isinstance(event := callback.json(), dict):
            raise BadCallback("The body is not one of Postmark's events.")
        record, part = text_in(event, "RecordType"), text_in(event, "MessageID")
        address = text_in(event, "Email") or text_in(event, "Recipient") or None
        if record == "Delivery":
            return [Report(part, "delivered", address=address)] if part else []
        if record == "SubscriptionChange":
            kind = text_in(event, "SuppressionReason") if event.get("SuppressSending") is True else ""
        else:
            kind = {"Bounce": text_in(event, "Type"), "SpamComplaint": record}.get(record, "")
        if not kind or kind in _NO_FAILURE or not (part or address):
            return []
        if kind in _UNWANTED:
            return [Report(part, "complained", _UNWANTED[kind], address=address)]
        detail = text_in(event, "Details") or text_in(event, "Description")
        reason = f"Postmark reported {kind}: {detail}" if detail else f"Postmark reported {kind}."
        return [Report(part, "failed", reason, address_is_dead=kind in _DEAD, address=address)]


def _listed(mail: FinishedMail, text: str) -> list[str]:
    """Postmark names inactive recipients only in its prose, in lower case."""
    if not (found := _INACTIVE.search(text)):
        return []
    named = {each.strip().lower().replace('"', "") for each in found[1].split(",")}
    return [address for address in mail.recipients if address.lower().replace('"', "") in named]
