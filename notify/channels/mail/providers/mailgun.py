"""The Mailgun provider sends MIME through the messages API, and reads its webhooks."""

import hmac
import json
import re
import time
from base64 import b64encode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from hashlib import sha256
from secrets import token_hex
from typing import ClassVar
from urllib.parse import unquote

from notify.channels.base import Delivery, Report
from notify.channels.callbacks import BoundReports, Callback, Unauthenticated, is_same, required_secret
from notify.channels.http import HttpClient, HttpReply, NoReply, deadline_in
from notify.channels.mail.mime import FinishedMail
from notify.channels.mail.providers.api import (
    DELIVERY_ID,
    QUOTA_WAIT,
    Accepted,
    MailApi,
    encoded,
    may_be_dead,
    text_in,
    value_in,
)
from notify.errors import ConfigurationError, NotifyError, ProviderDown, Retry

_OLDEST_SECONDS = 9 * 3600  # Mailgun retries an event for eight hours
_LIMIT = re.compile(r"(?i)(?:daily|monthly|request|recipient)s? limit|limited to \d+ messages")
_ABOUT_US = re.compile(r"(?i)not allowed to send|sandbox subdomains|free accounts|probation|activate your")


class MailgunProvider(MailApi):
    name = "mailgun"
    title = "Mailgun"
    endpoints: ClassVar = {"us": "https://api.mailgun.net", "eu": "https://api.eu.mailgun.net"}
    most_recipients, most_bytes, takes_unicode_addresses = 1000, 25 << 20, True

    def __init__(self, url: str, client: HttpClient) -> None:
        super().__init__(url, client)
        self._key = unquote(self.login).removeprefix("api:")
        if not (re.fullmatch("[!-~]+", self._key) and re.fullmatch(r"[\w-]+(?:\.[\w-]+)+", self.host, re.ASCII)):
            raise ConfigurationError("must be written mailgun://API_KEY@DOMAIN, with the domain that sends.")
        self._login = b64encode(f"api:{self._key}".encode()).decode()
        self._path = f"/v3/{self.host}/messages.mime"

    def secrets(self) -> list[str]:
        return [self._key, self._login, *super().secrets()]

    async def send_piece(self, mail: FinishedMail, delivery: Delivery, deadline: float) -> Accepted:
        body = await encoded(_body, mail, delivery.id, boundary := token_hex(16))
        self.check_size(len(body))
        reply = await self.post(self._path, body, self._headers(boundary), delivery, deadline)
        if reply.status == 200 and (id := text_in(reply.json(), "id")):
            return Accepted(id)
        if b"Mailgun Magnificent API" in reply.body:
            raise ProviderDown("Mailgun has no API at this address. Check the ?endpoint=, which takes no /v3.")
        raise self._error(reply)

    def parts(self, ids: list[str], delivery: Delivery) -> tuple[str, ...]:
        return super().parts([delivery.id], delivery)

    async def check(self) -> str:
        """A sending key may call nothing else, so this posts a form with no recipient and no mail."""
        form = _fields([("o:testmode", "yes")], "check") + b"--check--\r\n"
        reply = await self.client.post(self.endpoint + self._path, form, self._headers("check"), deadline_in(15), None)
        if isinstance(reply, NoReply):
            raise self._unreachable(reply)
        said = _said(reply)
        if reply.status == 400 and text_in(reply.json(), "message") and not _ABOUT_US.search(said):
            return f"Mailgun accepts the key for {self.host}."
        raise self._wrong_account(reply) if reply.status in (401, 404) else self.failed_check(reply, said)

    def reports(self, callback: Callback, /) -> list[Report]:
        secret, body = required_secret(self.webhook_secret), callback.json()
        stamp, token = str(value_in(body, "signature", "timestamp")), text_in(body, "signature", "token")
        expected = hmac.new(secret.encode(), f"{stamp}{token}".encode(errors="replace"), sha256).hexdigest()
        if not any(is_same(text_in(body, "signature", name), expected) for name in ("signature", "parent-signature")):
            raise Unauthenticated("The request is not signed with the signing key in webhook_secret.")
        if not re.fullmatch("[0-9]{1,12}", stamp) or abs(time.time() - int(stamp)) > _OLDEST_SECONDS:
            raise Unauthenticated("The signature is too old. Check this machine's clock.")
        event = value_in(body, "event-data")
        # A signature from a clock that is ahead is good for longer.
        return BoundReports(_reports(event), expected, json.dumps(event, sort_keys=True), 2 * _OLDEST_SECONDS)

    def _headers(self, boundary: str) -> dict[str, str]:
        return {"Authorization": f"Basic {self._login}", "Content-Type": f"multipart/form-data; boundary={boundary}"}

    def _error(self, reply: HttpReply) -> NotifyError:
        status, said = reply.status, _said(reply)
        if status in (420, 429) or (status in (400, 402, 403) and _LIMIT.search(said)):
            is_quota = status < 420 or re.search("(?i)daily|monthly", said)
            after = _wait_in(said) or reply.wait(QUOTA_WAIT if is_quota else 1.0)
            return self.throttled("says that a sending limit is reached.", said, after)
        if status in (400, 403) and _ABOUT_US.search(said):
            # A trial account may still send to some recipients, and to a few at a time.
            kind = Retry if "recipients" in said else ProviderDown
            return self.refusal(kind, "does not let the account send this mail.", said)
        return self._wrong_account(reply) if status in (401, 404) else self.failure(reply, said)

    def _wrong_account(self, reply: HttpReply) -> NotifyError:
        text = f"refused the key or the domain {self.host}. Check both, and add ?region=eu for a domain in the EU."
        return self.refusal(ProviderDown, text, _said(reply))


def _said(reply: HttpReply) -> str:
    return text_in(reply.json(), "message") or reply.body[:1000].decode(errors="replace")


def _wait_in(said: str) -> float | None:
    """Mailgun ends a refusal with "try again after", and either seconds or a date."""
    when = said.partition("try again after ")[2]
    with suppress(ValueError, OverflowError):
        seconds = re.match(r"(\d{1,9}) seconds?", when)
        wait = int(seconds[1]) if seconds else parsedate_to_datetime(when).timestamp() - time.time()
        return min(max(wait, 1.0), QUOTA_WAIT)
    return None


def _body(mail: FinishedMail, delivery_id: str, boundary: str) -> bytes:
    fields = [
        *(("to", address) for address in mail.recipients),
        *(("o:tag", tag) for tag in mail.tags),
        *((f"v:{name}", value) for name, value in (*mail.metadata.items(), (DELIVERY_ID, delivery_id))),
    ]
    file = f'--{boundary}\r\nContent-Disposition: form-data; name="message"; filename="message.eml"\r\n\r\n'
    return b"".join([_fields(fields, boundary), file.encode(), *mail.as_mime(), f"\r\n--{boundary}--\r\n".encode()])


def _fields(fields: list[tuple[str, str]], boundary: str) -> bytes:
    start = f"--{boundary}\r\nContent-Disposition: form-data"
    return "".join(f'{start}; name="{name}"\r\n\r\n{text}\r\n' for name, text in fields).encode(errors="replace")


def _reports(event: object) -> list[Report]:
    kind, part = text_in(event, "event"), text_in(event, "user-variables", DELIVERY_ID)
    if not (address := text_in(event, "recipient")):
        return []
    if kind == "delivered":
        return [Report(part, "delivered", address=address)]
    if kind in ("complained", "unsubscribed"):
        reason = "Marked as spam" if kind == "complained" else "Unsubscribed at Mailgun"
        return [Report(part, "complained", reason, address=address)]
    if kind != "failed" or text_in(event, "severity") != "permanent":
        return []
    # A bounce that comes back later as a mail may lack the variables. Our Message-ID starts with the same id.
    part = part or text_in(event, "message", "headers", "message-id").lstrip("<").partition("@")[0]
    cause, status = text_in(event, "reason"), value_in(event, "delivery-status")
    said = text_in(status, "message") or text_in(status, "description") or cause or "no reason given"
    code = f"{text_in(status, 'enhanced-code')} {said}"
    is_hard = cause == "bounce" and text_in(status, "bounce-type") != "soft" and may_be_dead(code)
    is_dead = is_hard or cause == "suppress-bounce" or value_in(status, "code") == 605
    return [Report(part, "failed", f"Bounced: {said}", is_dead, address)]
