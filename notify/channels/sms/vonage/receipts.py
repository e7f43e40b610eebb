"""This module checks and reads Vonage's delivery receipts and inbound messages."""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import datetime
from typing import Literal
from urllib.parse import parse_qsl

from notify.channels.base import Report
from notify.channels.callbacks import BadCallback, Callback, is_same
from notify.channels.sms.provider import keyword_in

SignatureMethod = Literal["md5hash", "md5", "sha1", "sha256", "sha512"]
"""`md5hash` is an account's default. The others are HMACs."""
_FAILED = ("expired", "failed", "rejected")
_DEAD = {"3": "the number is no longer in use", "4": "its owner has barred messages"}
_STOPPED = "9"
_CAUSES = {**_DEAD, _STOPPED: "its owner has opted out of this sender"}
_SAFE = str.maketrans("&=", "__")


def is_signed(fields: Mapping[str, str], secret: str, method: SignatureMethod) -> bool:
    """The SDK's own check knows only the HMACs."""
    text = "".join(f"&{name}={fields[name].translate(_SAFE)}" for name in sorted(fields) if name != "sig")
    data, key = text.encode(errors="replace"), secret.encode()
    expected = hashlib.md5(data + key) if method == "md5hash" else hmac.new(key, data, method)
    return is_same(fields.get("sig", "").lower(), expected.hexdigest())


def fields_in(callback: Callback) -> dict[str, str]:
    """An account sends them as a query, a form or JSON."""
    if callback.method != "POST":
        return dict(parse_qsl(callback.url.partition("?")[2], keep_blank_values=True))
    if "json" not in callback.headers.get("content-type", ""):
        return dict(callback.form())
    if not isinstance(fields := callback.json(), dict):
        raise BadCallback("The body is not a JSON object.")
    return {name: str(value) for name, value in fields.items()}


def reports_in(fields: Mapping[str, str]) -> list[Report]:
    """The result is empty for a status that is not final, and for an inbound message that is no keyword."""
    id, status, code, number = (fields.get(name, "") for name in ("messageId", "status", "err-code", "msisdn"))
    if not (id.isprintable() and 0 < len(id) <= 200):
        return []
    address, sender, at = f"+{number.removeprefix('+')}" if number else None, fields.get("to"), _time_in(fields)
    if not status and (state := keyword_in(fields.get("text", ""))):
        reason = "Vonage reports that the recipient has sent STOP." if state == "stopped" else ""
        return [Report("", state, reason, address=address, sender=sender, id=id, at=at)]
    if status == "delivered":
        return [Report(id, "delivered", address=address)]
    if status not in _FAILED:
        return []
    why = _CAUSES.get(code) or f"error code {code if code.isdecimal() else 'unknown'}"
    failed = Report(id, "failed", f"Vonage reports the SMS as {status}: {why}.", code in _DEAD, address)
    stopped = Report(id, "stopped", failed.reason, address=address, sender=sender, at=at)
    return [failed, stopped] if code == _STOPPED else [failed]


def _time_in(fields: Mapping[str, str]) -> float | None:
    """Its `timestamp` is that of the signature, which a repeat may renew."""
    try:
        return datetime.strptime(f"{fields.get('message-timestamp', '')[:19]}Z", "%Y-%m-%d %H:%M:%S%z").timestamp()
    except ValueError:
        return None
