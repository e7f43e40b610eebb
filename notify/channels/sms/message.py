"""This module holds `SmsMessage`, and encodes and splits its text."""

import re
import string
import unicodedata
from typing import Literal, Self
from uuid import UUID

from notify.errors import RenderError, UsageError

Encoding = Literal["gsm-7", "unicode"]

MOST_CHARACTERS = 3200
_GSM_DOUBLE = frozenset("^{}[]~\\|€")
_GSM = _GSM_DOUBLE | frozenset(
    string.ascii_letters + string.digits + " \r\n!\"#$%&'()*+,-./:;<=>?@_¡£¤¥§¿ÄÅÆÇÉÑÖØÜßàäåæèéìñòöøùüΓΔΘΛΞΠΣΦΨΩ"
)
# The room in a message of one part, and in each part of a longer one.
_ROOM = {"gsm-7": (160, 153), "unicode": (70, 67)}


def encoded(text: str) -> tuple[str, Encoding]:
    """Return the text to send, and its encoding. No character is swapped for a cheaper one that looks like it."""
    if len(text) > MOST_CHARACTERS:
        raise RenderError(
            f"The SMS has {len(text):,} characters and the limit is {MOST_CHARACTERS:,}. Shorten it, or send a link."
        )
    if not text.strip():
        raise RenderError("The SMS is empty. Give it text, or skip it in should_send().")
    # "e" and a combining accent is the same letter as "é", which GSM-7 has.
    joined = unicodedata.normalize("NFC", text)
    if _GSM.issuperset(joined):
        return joined, "gsm-7"
    return re.sub("[\x00\ud800-\udfff]", "\ufffd", text), "unicode"


def parts_in(text: str, encoding: Encoding) -> int:
    sizes = [1 + (letter in _GSM_DOUBLE if encoding == "gsm-7" else letter > "\uffff") for letter in text]
    alone, room = _ROOM[encoding]
    if sum(sizes) <= alone:
        return 1
    parts, used = 1, 0
    for size in sizes:
        # A character that counts twice is never cut between two parts.
        if used + size > room:
            parts, used = parts + 1, 0
        used += size
    return parts


_LONGEST_REFERENCE = 100


class SmsMessage:
    """An SMS has its encoding chosen from its text."""

    def __init__(self, text: str) -> None:
        if text is None or isinstance(text, bytes | list | tuple | dict):
            raise UsageError(f"SmsMessage takes text, not {'None' if text is None else type(text).__name__}.")
        self.text = str(text)
        self.sender: str | None = None
        self.route: str | None = None
        self.reference: str | None = None

    def from_(self, sender: str) -> Self:
        """Send from this number or name, in place of `sms_from`."""
        self.sender = sender
        return self

    def to(self, number: str | None) -> Self:
        """Send here, in place of the recipient's own number. None or blank skips the delivery."""
        self.route = "" if number is None else number
        return self

    def client_ref(self, reference: str | int | UUID) -> Self:
        """Set your own reference, which the provider repeats in its reports. By default it is the delivery's id."""
        text = str(reference) if isinstance(reference, str | int | UUID) else ""
        if not (0 < len(text) <= _LONGEST_REFERENCE and text.isprintable()):
            raise UsageError(f"client_ref() takes one line of 1 to {_LONGEST_REFERENCE} characters, or an id.")
        self.reference = text
        return self
