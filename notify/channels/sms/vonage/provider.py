"""The Vonage provider sends through Vonage's SMS API, and says what its replies mean."""

import os
import re
from base64 import b64encode
from typing import TYPE_CHECKING

from notify._util.text import redact
from notify.channels.base import Delivery, Receipt
from notify.channels.http import (
    MAYBE_ACCEPTED,
    HttpClient,
    HttpReply,
    NoReply,
    deadline_in,
    imported,
    temporary_failure,
    time_allowed,
)
from notify.channels.providers import Provider
from notify.channels.sms.channel import ComposedSms
from notify.errors import (
    ConfigurationError,
    Fail,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    Retry,
    UnknownOutcome,
)

if TYPE_CHECKING:
    from notify.channels.sms.vonage.sdk import Account

_CHECK_SECONDS = 15
_HOST = re.compile(r"(?:https://)?((?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?)/?")
# Vonage's limits are per second.
_THROTTLE_WAIT = 1.0
_CREDENTIALS = "Check vonage_key and vonage_secret."
_SIGNATURES = "The account demands signed requests; have Vonage allow vonage_key and vonage_secret alone."
_STATUSES: dict[str, tuple[type[NotifyError], str]] = {
    "1": (Release, "Too many messages a second."),
    "2": (Fail, "A parameter is missing."),
    "3": (Fail, "A parameter is invalid."),
    "4": (ProviderDown, _CREDENTIALS),
    "5": (Retry, "It had an internal error."),
    "6": (Fail, "It cannot process or route this message."),
    "7": (InvalidRoute, "The number is barred; stop sending to it."),
    "8": (ProviderDown, "The account of vonage_key is barred; ask Vonage's support."),
    "9": (ProviderDown, "The account of vonage_key has no credit; top it up."),
    "10": (Retry, "Too many connections are open."),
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
_GRAVEST_FIRST = (InvalidRoute, Fail, ProviderDown, Retry, Release)


class VonageProvider(Provider):
    """The provider for `vonage://` takes its account from the `vonage_*` settings."""

    def __init__(
        self,
        url: str,
        *,
        key: str | None,
        secret: str | None,
        host: str | None,
        sender: str | None,
        gets_receipts: bool,
    ) -> None:
        if url.partition("://")[2]:
            raise ConfigurationError("takes nothing after vonage://. Set vonage_key and vonage_secret.")
        found = _HOST.fullmatch((host or "").strip() or "rest.nexmo.com")
        if not found:
            raise ConfigurationError("needs a vonage_host such as rest.nexmo.com, perhaps with a port; it uses TLS.")
        self._origin = f"https://{found[1]}"
        self._key = (key or "").strip()
        self._secret = (secret or "").strip()
        self._sender = sender
        self._gets_receipts = gets_receipts
        self._client = HttpClient(authorities=_authorities)
        self._account: Account | None = None

    async def send(self, sms: ComposedSms, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        deadline = deadline_in(time_allowed(delivery.timeout))
        sender = self._require_settings(sms.sender)
        account = self._account or await self._new_account()
        form = account.form(
            to=sms.to.removeprefix("+"),
            from_=sender,
            text=sms.text,
            type="text" if sms.encoding == "gsm-7" else "unicode",
            client_ref=sms.client_ref or delivery.id[:100],
        )
        reply = await self._client.post(f"{self._origin}/sms/json", form, account.headers, deadline, delivery)
        outcome = outcome_of(reply)
        if isinstance(outcome, NotifyError):
            if not isinstance(outcome, UnknownOutcome) and _is_refused_whole(reply):
                delivery.may_have_sent = False
            outcome.args = (redact(str(outcome), self.secrets()),)
            if isinstance(outcome, InvalidRoute):
                delivery.dead_addresses[sms.to] = str(outcome)
            raise outcome
        return outcome if self._gets_receipts else Receipt(outcome.provider_id)

    def secrets(self) -> list[str]:
        if not self._secret:
            return []
        return [self._secret, b64encode(f"{self._key}:{self._secret}".encode()).decode()]

    async def check(self) -> str:
        self._require_settings(self._sender)
        account = self._account or await self._new_account()
        url = f"{self._origin}/account/get-balance"
        reply = await self._client.get(url, account.headers, deadline_in(_CHECK_SECONDS))
        if isinstance(reply, HttpReply) and reply.status == 200:
            balance = reply.json().get("value")
            if isinstance(balance, int | float):
                # An account that is billed afterwards runs below zero, so this is no error.
                advice = "" if balance > 0 else " A prepaid account needs topping up."
                return f"Signed in to Vonage; the balance is {balance:.2f} EUR.{advice}"
        elif isinstance(failure := http_failure(reply), ProviderDown | Release):
            raise failure
        raise ProviderDown("Vonage gave no usable answer about the balance. Check the network and vonage_host.")

    async def close(self) -> None:
        await self._client.close()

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


def _is_refused_whole(reply: HttpReply | NoReply) -> bool:
    """Of the server errors, only 503 says that nothing was done."""
    if isinstance(reply, NoReply):
        return not reply.request_left
    if 200 <= reply.status < 300:
        return all(str(part["status"]) != "0" for part in reply.json()["messages"])
    return reply.status < 500 or reply.status == 503


def outcome_of(reply: HttpReply | NoReply) -> Receipt | NotifyError:
    if isinstance(reply, NoReply) or not 200 <= reply.status < 300:
        return http_failure(reply)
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
    return Release(text, after=_THROTTLE_WAIT) if kind is Release else kind(text)


def http_failure(reply: HttpReply | NoReply) -> NotifyError:
    if isinstance(reply, NoReply):
        if reply.request_left:
            return UnknownOutcome(f"Vonage's reply was lost ({reply.cause}), so the SMS may have been sent.")
        return ProviderDown(f"Cannot connect to Vonage: {reply.cause}. Check the network and vonage_host.")
    status = reply.status
    if status == 429:
        return Release("Vonage's rate limit was reached.", after=reply.wait(_THROTTLE_WAIT))
    if status in MAYBE_ACCEPTED:
        return UnknownOutcome(f"Vonage's reply (HTTP {status}) does not say whether the SMS was sent.")
    if status >= 500 or status == 408:
        return temporary_failure(f"Vonage cannot take the SMS now (HTTP {status}).", reply)
    if status in (401, 403):
        return ProviderDown(f"Vonage refused the login (HTTP {status}). {_CREDENTIALS}")
    if status == 402:
        return ProviderDown(f"Vonage answered HTTP 402. {_STATUSES['9'][1]}")
    if status in (400, 413, 414, 422):
        return Fail(f"Vonage refused the SMS (HTTP {status}).")
    return ProviderDown(f"The reply (HTTP {status}) is not from Vonage's API. Check vonage_host and any proxy.")


def _has_status(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("status")).isdecimal()


def _meaning(status: str) -> tuple[type[NotifyError], str]:
    return _STATUSES.get(status, (Fail, "See Vonage's list of SMS errors."))
