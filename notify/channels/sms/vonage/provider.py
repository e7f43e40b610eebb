"""The Vonage provider sends through Vonage's SMS API, and says what its replies mean."""

import os
import re
import time
from base64 import b64encode
from typing import TYPE_CHECKING
from urllib.parse import unquote

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt, Report
from notify.channels.callbacks import Acknowledgement, Callback, Unauthenticated
from notify.channels.http import HttpClient, HttpReply, imported
from notify.channels.sms.channel import ComposedSms
from notify.channels.sms.provider import SmsProvider
from notify.channels.sms.vonage.receipts import SignatureMethod, fields_in, is_signed, reports_in
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Retry,
    Throttled,
    UnknownOutcome,
)

if TYPE_CHECKING:
    from notify.channels.sms.vonage.sdk import Account

_HOST = re.compile(r"(?:https://)?((?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?)/?")
# Vonage's limits are per second.
_THROTTLE_WAIT = 1.0
_CREDENTIALS = "Check vonage_key and vonage_secret."
_SIGNATURES = "The account demands signed requests; have Vonage allow vonage_key and vonage_secret alone."
_STATUSES: dict[str, tuple[type[NotifyError], str]] = {
    "1": (Throttled, "Too many messages a second."),
    "2": (Fail, "A parameter is missing."),
    "3": (Fail, "A parameter is invalid."),
    "4": (ProviderDown, _CREDENTIALS),
    "5": (Retry, "It had an internal error."),
    "6": (Fail, "It cannot process or route this message."),
    "7": (InvalidRoute, "The number is barred; stop sending to it."),
    "8": (ProviderDown, "The account of vonage_key is barred; ask Vonage's support."),
    "9": (ProviderDown, "The account of vonage_key has no credit; top it up."),
    "10": (Throttled, "Too many connections are open."),
    "11": (ProviderDown, "The account of vonage_key is not enabled for the SMS API; ask Vonage's support."),
    "12": (Fail, "The message is too long."),
    "14": (ProviderDown, _SIGNATURES),
    # 15 and 29 need the operator too, but depend on the destination, so other deliveries may still go.
    "15": (Retry, "The sender is not allowed there. Check sms_from or from_(); North America needs a Vonage number."),
    "22": (Fail, "The network code is invalid."),
    "23": (Fail, "The account's callback URL is invalid."),
    "29": (Retry, "A trial account sends only to its test numbers; add this one, or top the account up."),
    "32": (ProviderDown, _SIGNATURES),
    "33": (InvalidRoute, "The number is deactivated; stop sending to it."),
}
_GRAVEST_FIRST = (InvalidRoute, Fail, ProviderDown, Retry, Throttled)


class VonageProvider(SmsProvider):
    """The provider for `vonage://` takes its account from the `vonage_*` settings."""

    name = "vonage"
    title = "Vonage"
    endpoints = {"global": "https://rest.nexmo.com"}  # noqa: RUF012
    key_setting = "vonage_key and vonage_secret"
    host_setting = "vonage_host"
    acknowledgement = Acknowledgement(204)

    def __init__(
        self,
        url: str,
        *,
        key: str | None,
        secret: str | None,
        host: str | None,
        sender: str | None,
        signature_secret: str | None = None,
        signature_method: SignatureMethod = "md5hash",
        client: HttpClient | None = None,
    ) -> None:
        if url.partition("://")[2].partition("?")[0]:
            raise ConfigurationError("takes no account after vonage://. Set vonage_key and vonage_secret.")
        self._own_host = (host or "").strip()
        super().__init__(url, client or HttpClient(authorities=_authorities))
        self.webhook_secret = self.webhook_secret or signature_secret
        self._signature_method = signature_method
        self._key = (key or "").strip()
        self._secret = (secret or "").strip()
        self._sender = sender
        self._account: Account | None = None

    @classmethod
    def of_tenant(cls, url: str, *, client: HttpClient, sender: str | None) -> "VonageProvider":
        """A tenant's URL holds its account, since the `vonage_*` settings are the app's."""
        account, _, query = url.partition("://")[2].partition("?")
        key, _, secret = map(unquote, account.partition(":"))
        if not (key and secret):
            raise ConfigurationError("needs the tenant's own account: vonage://KEY:SECRET.")
        return cls(f"vonage://?{query}", key=key, secret=secret, host=None, sender=sender, client=client)

    def default_endpoint(self) -> str:
        if not self._own_host:
            return super().default_endpoint()
        if found := _HOST.fullmatch(self._own_host):
            return f"https://{found[1]}"
        raise ConfigurationError("needs a vonage_host such as rest.nexmo.com, perhaps with a port; it uses TLS.")

    def sender_for(self, sender: str | None) -> str | None:
        """Vonage may change or drop a message whose sender has a space, so the name goes without them."""
        return super().sender_for(sender and sender.replace(" ", ""))

    async def send(self, sms: ComposedSms, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent, began = False, time.monotonic()
        sender = self._require_settings(self.usable_sender(sms.sender))
        account = self._account or await self._new_account()
        delivery.timeout -= time.monotonic() - began  # loading the SDK takes a moment
        form = account.form(
            to=sms.to.removeprefix("+"),
            from_=sender,
            text=sms.text,
            type="text" if sms.encoding == "gsm-7" else "unicode",
            client_ref=sms.client_ref or delivery.id[:100],
        )
        reply = await self.post("/sms/json", form, account.headers, delivery)
        if not 200 <= reply.status < 300:
            raise self.failure(reply, _STATUSES["9"][1] if reply.status == 402 else None)
        outcome = outcome_of(reply)
        if isinstance(outcome, Receipt):
            return outcome if self.webhook_secret else Receipt(outcome.provider_id)
        if not isinstance(outcome, UnknownOutcome):
            delivery.may_have_sent = any(str(part["status"]) == "0" for part in reply.json()["messages"])
        outcome.args = (redact(str(outcome), self.secrets()),)
        if isinstance(outcome, InvalidRoute):
            delivery.dead_addresses[sms.to] = str(outcome)
        raise outcome

    def reports(self, callback: Callback, /) -> list[Report]:
        if not self.webhook_secret:
            raise NotConfigured("Receipts are not taken until vonage_signature_secret is set.")
        fields = fields_in(callback)
        if not is_signed(fields, self.webhook_secret, self._signature_method):
            raise Unauthenticated("The signature is wrong. Check vonage_signature_secret and vonage_signature_method.")
        return reports_in(fields)

    def secrets(self) -> list[str]:
        basic = b64encode(f"{self._key}:{self._secret}".encode()).decode()
        return [*super().secrets(), *([self._secret, basic] if self._secret else [])]

    async def check(self) -> str:
        self._require_settings(self.usable_sender(self._sender))
        account = self._account or await self._new_account()
        reply = await self.get("/account/get-balance", account.headers)
        if reply.status == 200 and isinstance(balance := reply.json().get("value"), int | float):
            # An account that is billed afterwards runs below zero, so this is no error.
            advice = "" if balance > 0 else " A prepaid account needs topping up."
            return f"Signed in to Vonage; the balance is {balance:.2f} EUR.{advice}"
        if isinstance(failure := self.failure(reply), ProviderDown | Throttled):
            raise failure
        raise ProviderDown("Vonage gave no usable answer about the balance. Check the network and vonage_host.")

    def _require_settings(self, sender: str | None) -> str:
        if self._key and self._secret and sender:
            return sender
        settings = {"vonage_key": self._key, "vonage_secret": self._secret, "sms_from": sender}
        missing = [f"{name} (NOTIFY_{name.upper()})" for name, value in settings.items() if not value]
        raise NotConfigured(f"SMS is not set up. Set {' and '.join(missing)}.")

    async def _new_account(self) -> "Account":
        account: Account = (await imported("notify.channels.sms.vonage.sdk")).Account(self._key, self._secret)
        self._account = account
        return account


def _authorities() -> str:
    """These are the ones that Vonage's SDK trusts."""
    import certifi

    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where()


def outcome_of(reply: HttpReply) -> Receipt | NotifyError:
    parts = reply.json().get("messages")
    if not (isinstance(parts, list) and parts and all(map(_has_status, parts))):
        return UnknownOutcome("Vonage's reply cannot be read, so the SMS may have been sent.")
    ids = [str(part.get("message-id") or "") for part in parts if str(part["status"]) == "0"]
    refused = [str(part["status"]) for part in parts if str(part["status"]) != "0"]
    if not refused:
        return Receipt(ids[0] or None, parts=tuple(filter(None, ids)))

    status = min(refused, key=lambda status: _GRAVEST_FIRST.index(_meaning(status)[0]))
    kind, advice = _meaning(status)
    if ids:
        # A part cannot be sent by itself, and the whole again would repeat those that were accepted.
        return Fail(
            f"Vonage accepted {len(ids)} of the SMS's {len(parts)} parts ({', '.join(ids)}) and refused the rest "
            f"with status {status}. {advice} It was not sent again, since that would repeat the accepted parts."
        )
    text = f"Vonage refused the SMS with status {status}. {advice}"
    if status in ("2", "3", "6") or status not in _STATUSES:
        said = next(part.get("error-text") for part in parts if str(part["status"]) == status)
        text += f" It said: {said!r:.200}" if said else ""
    return Throttled(text, after=_THROTTLE_WAIT) if kind is Throttled else kind(text)


def _has_status(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("status")).isdecimal()


def _meaning(status: str) -> tuple[type[NotifyError], str]:
    return _STATUSES.get(status, (Fail, "See Vonage's list of SMS errors."))
