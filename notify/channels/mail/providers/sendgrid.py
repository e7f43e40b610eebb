"""The SendGrid provider sends through the v3 mail API, and reads its signed event webhook."""

import re
import time
from base64 import b64decode, b64encode
from typing import Any, ClassVar
from urllib.parse import unquote

from notify.channels.base import Delivery, Report
from notify.channels.callbacks import BadCallback, Callback, Unauthenticated, required_secret
from notify.channels.http import HttpClient, HttpReply
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Attachment, Mailbox
from notify.channels.mail.providers.api import (
    DELIVERY_ID,
    QUOTA_WAIT,
    Accepted,
    MailApi,
    base64_json,
    encoded,
    header_text,
    json_of,
    list_in,
    may_be_dead,
    text_in,
)
from notify.channels.mail.providers.json_api import mime_only_headers, refuse_if_needs_mime
from notify.errors import ConfigurationError, NotConfigured, NotifyError, ProviderDown, Throttled

_RESERVED_HEADERS = ("received", "dkim-signature", "x-sg-id", "x-sg-eid")
# Metadata comes back at the top level of each event, where these names would hide SendGrid's own.
_EVENT_FIELDS = ("event", "email", "type", "reason", "status", "timestamp", "category", "response")
_PROOF = "x-twilio-email-event-webhook-"


class SendGridProvider(MailApi):
    name = "sendgrid"
    title = "SendGrid"
    endpoints: ClassVar = {"us": "https://api.sendgrid.com", "eu": "https://api.eu.sendgrid.com"}
    most_recipients, most_bytes, takes_unicode_addresses = 1000, 30 << 20, True

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self._key = unquote(self.host)
        if self.login or not re.fullmatch("[!-~]+", self._key):
            raise ConfigurationError("must be written sendgrid://API_KEY.")
        self._headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}

    def secrets(self) -> list[str]:
        return [self._key, *super().secrets()]

    async def send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        refuse_if_needs_mime(mail, self.title)
        body = await encoded(_body, mail, delivery.id)
        self.check_size(len(body))
        reply = await self.post("/v3/mail/send", body, self._headers, delivery, deadline)
        if reply.status != 202:
            raise self._error(reply, mail)
        return Accepted(reply.headers.get("X-Message-Id", ""))

    def left_out(self, mail: FinishedMail) -> list[str]:
        reserved = [f"the header {name}" for name, _ in mail.headers if name.lower() in _RESERVED_HEADERS]
        return super().left_out(mail) + reserved + mime_only_headers(mail)

    def parts(self, ids: list[str], delivery: Delivery) -> tuple[str, ...]:
        return super().parts([delivery.id], delivery)

    async def check(self) -> str:
        if self.webhook_secret:
            self._public_key()
        reply = await self.get("/v3/scopes", self._headers)
        if reply.status == 403 and _said(reply) == "access forbidden":
            return "SendGrid knows the key, but does not show its permissions."
        if reply.status != 200 or "scopes" not in reply.json():
            raise self.failed_check(reply, _said(reply))
        if "mail.send" not in list_in(reply.json(), "scopes"):
            raise ProviderDown("The SendGrid key may not send. Give it the Mail Send permission.")
        return "SendGrid accepts the key."

    def reports(self, callback: Callback, /) -> list[Report]:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec

        key, headers = self._public_key(), callback.headers
        try:
            signed = headers[f"{_PROOF}timestamp"].encode() + callback.body
            key.verify(b64decode(headers[f"{_PROOF}signature"]), signed, ec.ECDSA(hashes.SHA256()))
        except (KeyError, ValueError, InvalidSignature):
            raise Unauthenticated("The request is not signed for the verification key in webhook_secret.") from None
        if not isinstance(events := callback.json(), list):
            raise BadCallback("The body is not a list of events.")
        return [report for event in events for report in _reports(event)]

    def _public_key(self) -> Any:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
        from cryptography.hazmat.primitives.serialization import load_der_public_key

        try:
            key = load_der_public_key(b64decode(required_secret(self.webhook_secret)))
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, EllipticCurvePublicKey):
            raise NotConfigured("SendGrid's webhook_secret must be the verification key of its signed event webhook.")
        return key

    def _error(self, reply: HttpReply, mail: FinishedMail) -> NotifyError:
        said = _said(reply)
        if reply.status in (401, 403, 429) and re.search("(?i)credits exceeded|exceeded your messaging limits", said):
            return self.throttled("has no quota left for the account.", said, QUOTA_WAIT)
        if reply.status == 403 and "sender identity" in said.lower():
            return self.refused_sender(mail, said)
        error = self.failure(reply, said)
        end = reply.headers.get("X-RateLimit-Reset", "")
        if isinstance(error, Throttled) and re.fullmatch("[0-9]{10}", end):
            error.after = max(reply.wait(1.0), min(int(end) - time.time(), QUOTA_WAIT))
        return error


def _said(reply: HttpReply) -> str:
    return " ".join(text_in(error, "message") for error in list_in(reply.json(), "errors"))


def _body(mail: FinishedMail, delivery_id: str) -> bytes:
    # SendGrid refuses an empty subject or text.
    content = [{"type": "text/plain", "value": mail.text or " "}]
    if mail.html:
        content.append({"type": "text/html", "value": mail.html})
    headers, spellings = {"Message-ID": mail.message_id}, dict[str, str]()
    for name, value in mail.headers:
        if name.lower() not in _RESERVED_HEADERS:
            name = spellings.setdefault(name.lower(), name)
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    metadata = {f"metadata_{name}" if name in _EVENT_FIELDS else name: text for name, text in mail.metadata.items()}
    body = {
        "personalizations": _personalizations(mail),
        "from": _mailbox(mail.sender),
        "subject": header_text(mail.subject) or " ",
        "content": content,
        "headers": {name: header_text(value) for name, value in headers.items()},
        "custom_args": {**metadata, DELIVERY_ID: delivery_id},
    }
    if mail.reply_to:
        body["reply_to_list"] = [*{box.address.lower(): _mailbox(box) for box in mail.reply_to}.values()]
    if mail.tags:
        body["categories"] = mail.tags
    if mail.attachments:
        body["attachments"] = [_attachment(file, has_html=bool(mail.html)) for file in mail.attachments]
    return json_of(body)


def _personalizations(mail: FinishedMail) -> list[dict[str, Any]]:
    """SendGrid demands a `to`."""
    to, cc, bcc = ([*map(_mailbox, boxes)] for boxes in (mail.to, mail.cc, mail.bcc))
    if not to:
        to, cc = cc, []
    if not to:  # blind copies must not see each other
        return [{"to": [box]} for box in bcc]
    return [{name: boxes for name, boxes in (("to", to), ("cc", cc), ("bcc", bcc)) if boxes}]


def _mailbox(box: Mailbox) -> dict[str, str]:
    return {"email": box.address, "name": header_text(box.name)} if box.name else {"email": box.address}


def _attachment(file: Attachment, *, has_html: bool) -> dict[str, Any]:
    # SendGrid refuses a type's parameters, and labels text with a charset of its own. Plain bytes arrive unchanged.
    kind, name = file.content_type.partition(";")[0].strip().lower(), file.filename
    if kind == "text/calendar" and (method := re.search(r'(?i); *method="?([A-Z-]+)', file.content_type)):
        kind = f"text/calendar; method={method[1].upper()}"  # the one parameter that it takes
    elif kind.startswith(("message/", "multipart/")) or (kind.startswith("text/") and not file.data.isascii()):
        kind = "application/octet-stream"
    # It also writes the name into the header as it is.
    if not name.isascii() or re.search(r'[;"\\]|=\?', name):
        name = f"=?utf-8?b?{b64encode(name.encode()).decode()}?="
    inline = {"disposition": "inline", "content_id": file.content_id} if file.content_id and has_html else {}
    return {"content": base64_json(file.data), "type": kind, "filename": name, **inline}


def _reports(event: object) -> list[Report]:
    kind, part, reason = text_in(event, "event"), text_in(event, DELIVERY_ID), text_in(event, "reason")
    if not (address := text_in(event, "email")):
        return []
    if kind == "delivered":
        return [Report(part, "delivered", address=address)]
    if kind in ("spamreport", "unsubscribe"):
        reason = "Marked as spam" if kind == "spamreport" else "Unsubscribed at SendGrid"
        return [Report(part, "complained", reason, address=address)]
    if kind == "bounce":
        is_dead = text_in(event, "type") != "blocked" and may_be_dead(f"{text_in(event, 'status')} {reason}")
        return [Report(part, "failed", f"Bounced: {reason or 'no reason given'}", is_dead, address)]
    if kind == "dropped":
        is_dead = reason.lower() in ("bounced address", "invalid")
        return [Report(part, "failed", f"Dropped by SendGrid: {reason or 'no reason given'}", is_dead, address)]
    return []
