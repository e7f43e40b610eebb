"""The SMS channel: composes an `SmsMessage`, and hands it to Vonage."""

import asyncio
import re
import threading
import time
from base64 import b64encode
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from notify._util.text import redact
from notify.channels.base import Channel, Delivery, Receipt, wrong_result
from notify.channels.http import HttpReply, NoReply, time_allowed
from notify.channels.sms.message import Encoding, SmsMessage, encoded, parts_in
from notify.channels.sms.numbers import checked_number, checked_region, checked_sender
from notify.channels.sms.vonage import http_failure, outcome_of
from notify.errors import (
    ConfigurationError,
    InvalidRoute,
    NotConfigured,
    NotifyError,
    ProviderDown,
    Release,
    Retry,
    UsageError,
)

if TYPE_CHECKING:
    from notify.channels.sms.vonage import Transport

_CHECK_SECONDS = 15
_HOST = re.compile(r"(?:https://)?((?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?)/?")


@dataclass(frozen=True, slots=True)
class ComposedSms:
    text: str
    to: str
    """In E.164, such as +14155550100."""
    encoding: Encoding
    parts: int
    sender: str | None = None
    client_ref: str | None = None


class SmsChannel(Channel):
    route_attribute = "phone"
    disturbs = True
    routes_at_call = True

    def __init__(
        self,
        *,
        key: str | None,
        secret: str | None,
        host: str | None,
        sender: str | None,
        region: str | None,
        gets_receipts: bool = False,
    ) -> None:
        self._gets_receipts = gets_receipts
        self._key = (key or "").strip()
        self._secret = (secret or "").strip()
        self._region = checked_region(region)
        found = _HOST.fullmatch((host or "").strip() or "rest.nexmo.com")
        if not found:
            raise ConfigurationError(
                "vonage_host takes a host and perhaps a port, such as rest.nexmo.com; it uses TLS."
            )
        self._host = found[1]
        try:
            self._sender = checked_sender(sender, self._region) if str(sender or "").strip() else None
        except InvalidRoute as error:
            raise ConfigurationError(f"sms_from: {error}") from None
        self._transports: WeakKeyDictionary[threading.Thread, Transport] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def route_in(self, message: object, /) -> object:
        return message.route if isinstance(message, SmsMessage) else None

    def compose(self, route: object, message: object, delivery: Delivery, /) -> ComposedSms:
        if isinstance(message, str):
            message = SmsMessage(message)
        if not isinstance(message, SmsMessage):
            raise wrong_result(message, delivery, "an SmsMessage or a str")
        number = checked_number(route, self._region)
        text, encoding = encoded(message.text)
        try:
            sender = self._sender if message.sender is None else checked_sender(message.sender, self._region)
        except InvalidRoute as error:
            # The fault is the code's, and must not be held against the recipient's number.
            raise UsageError(f"from_(): {error}") from None
        return ComposedSms(text, number, encoding, parts_in(text, encoding), sender, message.reference)

    def send(self, route: object, sms: ComposedSms, delivery: Delivery, /) -> Receipt:
        delivery.may_have_sent = False
        deadline = time.monotonic() + time_allowed(delivery.timeout)
        # A snapshot may have been composed before sms_from was set.
        sender = self._require_settings(sms.sender or self._sender)
        if self._region and checked_number(route, self._region) != sms.to:
            raise InvalidRoute(f"This snapshot is addressed to {sms.to}, which is not its number. Send it again.")
        fields = {
            "to": sms.to.removeprefix("+"),
            "from_": sender,
            "text": sms.text,
            "type": "text" if sms.encoding == "gsm-7" else "unicode",
            "client_ref": sms.client_ref or delivery.id[:100],
        }

        def on_write() -> None:
            delivery.may_have_sent = True

        outcome = outcome_of(self._transport().send(fields, deadline, on_write))
        if isinstance(outcome, NotifyError):
            if isinstance(outcome, Retry | Release):
                delivery.may_have_sent = False
            outcome.args = (redact(str(outcome), self.secrets(route)),)
            if isinstance(outcome, InvalidRoute):
                delivery.dead_addresses[sms.to] = str(outcome)
            raise outcome
        return outcome if self._gets_receipts else Receipt(outcome.provider_id)

    def addresses(self, route: object, sms: ComposedSms | None = None, /) -> list[str]:
        return [sms.to if sms else checked_number(route, self._region)]

    def preview(self, route: object, sms: ComposedSms, delivery: Delivery, /) -> dict[str, bytes]:
        lines = [
            f"To: {sms.to}",
            f"From: {sms.sender or self._sender or '(sms_from is not set)'}",
            f"Encoding: {'GSM-7' if sms.encoding == 'gsm-7' else 'Unicode'}",
            f"Parts: {sms.parts}",
        ]
        return {"txt": "\n".join([*lines, "", sms.text, ""]).encode()}

    def describe(self, route: object, /) -> str:
        try:
            return checked_number(route, self._region)
        except InvalidRoute:
            return repr(route[:40]) if isinstance(route, str) else f"an invalid {type(route).__name__}"

    def secrets(self, route: object, /) -> list[str]:
        if not self._secret:
            return []
        return [self._secret, b64encode(f"{self._key}:{self._secret}".encode()).decode()]

    async def check(self) -> str:
        self._require_settings(self._sender)
        reply = await asyncio.to_thread(self._balance)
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
        with self._lock:
            transports = list(self._transports.values())
            self._transports.clear()
        for transport in transports:
            transport.close()

    def _require_settings(self, sender: str | None) -> str:
        settings = {"vonage_key": self._key, "vonage_secret": self._secret, "sms_from": sender}
        missing = [f"{name} (NOTIFY_{name.upper()})" for name, value in settings.items() if not value]
        if missing or not sender:
            raise NotConfigured(f"SMS is not set up. Set {' and '.join(missing)}.")
        return sender

    def _transport(self) -> "Transport":
        from notify.channels.sms.vonage import Transport

        thread = threading.current_thread()
        with self._lock:
            if thread not in self._transports:
                self._transports[thread] = Transport(self._key, self._secret, self._host)
            return self._transports[thread]

    def _balance(self) -> HttpReply | NoReply:
        transport = self._transport()
        try:
            return transport.balance(time.monotonic() + _CHECK_SECONDS)
        finally:
            transport.close()
