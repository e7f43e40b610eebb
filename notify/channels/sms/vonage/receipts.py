"""This module checks and reads Vonage's delivery receipts."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Literal

from notify.channels.base import Report

SignatureMethod = Literal["md5hash", "md5", "sha1", "sha256", "sha512"]
"""`md5hash` is an account's default. The others are HMACs."""
_FAILED = ("expired", "failed", "rejected")
_DEAD = {"3": "the number is no longer in use", "4": "its owner has barred messages", "9": "its owner has opted out"}
_SAFE = str.maketrans("&=", "__")


def is_signed(fields: Mapping[str, str], secret: str, method: SignatureMethod) -> bool:
    """The SDK's own check knows only the HMACs."""
    text = "".join(f"&{name}={fields[name].translate(_SAFE)}" for name in sorted(fields) if name != "sig")
    data, key = text.encode(errors="replace"), secret.encode()
    expected = hashlib.md5(data + key) if method == "md5hash" else hmac.new(key, data, method)
    return hmac.compare_digest(expected.hexdigest().encode(), fields.get("sig", "").lower().encode(errors="replace"))


def report_in(fields: Mapping[str, str]) -> Report | None:
    """The result is None for a status that is not final."""
    part, status, code = (fields.get(name, "") for name in ("messageId", "status", "err-code"))
    if not (part.isprintable() and 0 < len(part) <= 200):
        return None
    if status == "delivered":
        return Report(part, "delivered")
    if status not in _FAILED:
        return None
    why = _DEAD.get(code) or f"error code {code if code.isdecimal() else 'unknown'}"
    return Report(part, "failed", f"Vonage reports the SMS as {status}: {why}.", address_is_dead=code in _DEAD)
