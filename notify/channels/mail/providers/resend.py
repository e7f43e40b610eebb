"""The Resend provider sends mail through `resend://KEY`, and reads Resend's webhooks."""

import hmac
import re
import time
from base64 import b64decode, b64encode
from dataclasses import replace
from hashlib import sha256
from typing import Any, ClassVar

from notify.channels.base import Delivery, Report
from notify.channels.callbacks import BadCallback, Callback, Unauthenticated, is_same, required_secret
from notify.channels.http import HttpClient, HttpReply, unconfirmed
from notify.channels.http_batches import Result
from notify.channels.mail.attachments import content_type_of
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.outgoing import Attachment, checked_mailbox
from notify.channels.mail.providers.api import (
    QUOTA_WAIT,
    Accepted,
    header_text,
    plain_labels,
    plain_tags,
    text_in,
)
from notify.channels.mail.providers.json_api import JsonMailProvider, written
from notify.errors import ConfigurationError, Fail, InvalidRoute, ProviderDown, Throttled

_EVENT_SECONDS = 300
_HAS_COPIES = "notify_has_copies"
_REFUSALS = "resend_refusals"
_FAILURES = {
    "email.bounced": ("bounce", "message"),
    "email.failed": ("failed", "reason"),
    "email.suppressed": ("suppressed", "message"),
}


class ResendProvider(JsonMailProvider):
    name, title = "resend", "Resend"
    endpoints: ClassVar = {"us": "https://api.resend.com"}
    path, batch_size, most_bytes = "/emails", 100, 40_000_000
    file_fields = ("attachments", "content")
    batch_headers: ClassVar = {"x-batch-validation": "permissive"}
    batches_files, first_rate = False, 2

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self.headers["Authorization"] = f"Bearer {self.key}"
        secret = (self.webhook_secret or "").removeprefix("whsec_").rstrip("=")
        if self.webhook_secret and not (re.fullmatch("[A-Za-z0-9+/]+", secret) and len(secret) % 4 != 1):
            raise ConfigurationError("needs the webhook's signing secret, whsec_..., for ?webhook_secret=.")
        self._signing_key = b64decode(secret + "==")

    def pieces(self, mail: FinishedMail) -> list[FinishedMail]:
        """Resend needs a To. Blind copies that are left without one go singly, so that they stay hidden."""
        pieces = []
        for piece in super().pieces(mail):
            if piece.to or piece.cc:
                pieces.append(piece if piece.to else replace(piece, to=piece.cc, cc=[]))
            else:
                pieces += (replace(piece, to=[mailbox], bcc=[]) for mailbox in piece.bcc)
        return pieces

    def fields(self, mail: FinishedMail, delivery: Delivery) -> dict[str, Any]:
        headers: dict[str, list[str]] = {}
        for name, value in (*mail.headers, ("Message-ID", mail.message_id)):
            headers.setdefault(name, []).append(header_text(value))
        tags = plain_tags(mail, delivery)
        if mail.cc or mail.bcc:
            tags[_HAS_COPIES] = "true"
        return {
            "from": written([mail.sender])[0],
            **{name: written(getattr(mail, name)) for name in ("to", "cc", "bcc", "reply_to")},
            "subject": header_text(mail.subject),
            "text": mail.text,
            "html": mail.html,
            "headers": {name: ", ".join(values) for name, values in headers.items()},
            "tags": [{"name": name, "value": value} for name, value in tags.items()],
        }

    def fields_of_file(self, file: Attachment) -> dict[str, str]:
        # Resend accepts, and then drops, a mail with a file whose type is not that of its extension.
        by_name = content_type_of(file.filename)
        fits = by_name in ("application/octet-stream", file.content_type.partition(";")[0].strip().lower())
        inline = {"content_id": file.content_id} if file.content_id else {}
        return {"filename": file.filename, "content_type": file.content_type if fits else by_name, **inline}

    def left_out(self, mail: FinishedMail) -> list[str]:
        return super().left_out(mail) + plain_labels(mail)[1]

    def lone_headers(self, body: bytes, delivery: Delivery) -> dict[str, str]:
        """The key stands for this very body, so Resend can drop only a true repeat. A refusal makes a new one."""
        return {"Idempotency-Key": f"notify-{sha256(body).hexdigest()}-{delivery.progress.get(_REFUSALS, 0)}"}

    def rate_in(self, reply: HttpReply) -> int | None:
        if re.fullmatch("[0-9]{1,9}", limit := reply.headers.get("ratelimit-limit", "")):
            return int(limit)
        return self.first_rate if reply.status == 429 else None

    def results(self, reply: HttpReply, count: int) -> list[Result]:
        """`data` lists only the accepted mails, and `errors` names the others by their place."""
        said = reply.json()
        accepted, errors = said.get("data") or [], said.get("errors") or []
        if not (isinstance(accepted, list) and isinstance(errors, list)):
            return []
        refused = {each["index"]: each for each in errors if isinstance(each, dict) and type(each.get("index")) is int}
        places = [place for place in range(count) if place not in refused]
        if len(accepted) != len(places) or len(errors) != count - len(places):
            return []
        results = {place: (replace(reply, status=422), error) for place, error in refused.items()}
        results.update(
            (place, (reply, {"id": text_in(each, "id")})) for place, each in zip(places, accepted, strict=True)
        )
        return [results[place] for place in range(count)]

    def settle(self, mail: FinishedMail, delivery: Delivery, reply: HttpReply, said: dict[str, Any]) -> Accepted:
        status, name, text = reply.status, text_in(said, "name"), text_in(said, "message")
        if status < 300 and (id := text_in(said, "id")):
            return Accepted(id)
        if status == 429 and name.endswith("quota_exceeded"):
            raise Throttled(f"Resend's quota is used up ({name:.40}).", after=max(reply.wait(0), QUOTA_WAIT))
        if status == 429 or not 400 <= status < 500:
            raise self.failure(reply, text)
        # A conflict is with an earlier attempt, which may yet be sent, so no other provider must be asked.
        delivery.may_have_sent = status == 409
        if name != "concurrent_idempotent_requests":
            delivery.progress[_REFUSALS] = delivery.progress.get(_REFUSALS, 0) + 1
        if status == 409:
            raise unconfirmed("Resend has an earlier request for this mail, and does not say what became of it.", 5)
        if re.search(r"API key|only send testing emails", text):
            raise self.refusal(ProviderDown, "refused the account. Check the key in its URL, and its domains.", text)
        if name == "invalid_from_address" or re.search(r"domain is not verified|Invalid `from`", text):
            raise self.refused_sender(mail, text)
        if text.startswith("Invalid `to`") and len(mail.recipients) == 1:
            raise self.refusal(InvalidRoute, "refused the recipient.", text)
        raise self.refusal(Fail, "refused the mail.", text) if name == "security_error" else self.failure(reply, text)

    async def check(self) -> str:
        reply = await self.get("/domains", self.headers)
        said = reply.json()
        if reply.status == 401 and said.get("name") == "restricted_api_key":
            return "Resend takes the key, which may only send."
        if reply.status != 200 or not isinstance(domains := said.get("data"), list):
            raise self.failed_check(reply, said.get("message"))
        verified = [text_in(domain, "name") for domain in domains if text_in(domain, "status") == "verified"]
        return f"Resend takes the key, and has verified {', '.join(verified) or 'no domain'}."

    def reports(self, callback: Callback, /) -> list[Report]:
        self._authenticate(callback)
        if not isinstance(event := callback.json(), dict):
            raise BadCallback("The body is not one of Resend's events.")
        kind, data = text_in(event, "type"), event.get("data", {})
        if not (part := text_in(data, "email_id")):
            return []
        address = _recipient_in(data)
        if kind == "email.delivered":
            return [Report(part, "delivered", address=address)]
        if kind == "email.complained":
            return [Report(part, "complained", "The recipient marked a mail as spam.", address=address)]
        if kind not in _FAILURES:
            return []
        reason = f"Resend reported {kind}: {text_in(data, *_FAILURES[kind]) or 'it gave no reason.'}"
        if kind == "email.failed" and not address and isinstance(to := data.get("to"), list):  # nobody has it
            return [Report(part, "failed", reason, address=each) for each in to if isinstance(each, str)]
        is_dead = kind == "email.bounced" and text_in(data, "bounce", "type") == "Permanent"
        return [Report(part, "failed", reason, address_is_dead=is_dead, address=address)]

    def _authenticate(self, callback: Callback) -> None:
        required_secret(self.webhook_secret)
        id, at, given = (callback.headers.get(f"svix-{name}", "") for name in ("id", "timestamp", "signature"))
        digest = hmac.digest(self._signing_key, f"{id}.{at}.".encode(errors="replace") + callback.body, "sha256")
        if not any(is_same(signature, f"v1,{b64encode(digest).decode()}") for signature in given.split()):
            raise Unauthenticated("The signature is wrong. Check that ?webhook_secret= is this webhook's.")
        if not re.fullmatch("[0-9]{1,12}", at) or abs(time.time() - int(at)) > _EVENT_SECONDS:
            raise Unauthenticated("The event was not signed within five minutes of now. Check this machine's clock.")


def _recipient_in(data: dict[str, Any]) -> str | None:
    """An event about a copy may name the To address, which must not be suppressed for it."""
    to = data.get("to")
    if text_in(data, "tags", _HAS_COPIES) or data.get("cc") or data.get("bcc") or not isinstance(to, list) or to[1:]:
        return None
    try:
        return checked_mailbox(to[0]).address if to else None
    except InvalidRoute:
        return None
