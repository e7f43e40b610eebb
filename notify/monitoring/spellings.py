"""What an operator has typed is read here as the addresses and keys that it may stand for."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from notify._util.objects import subclasses_of
from notify.channels.base import Channel
from notify.errors import NotifyError
from notify.notifications.recipients import Notifiable

if TYPE_CHECKING:
    from notify.app import App

_LINK = re.compile(r"(?i)\b(?:mailto|tel|sms):([^\s?;>]*)(?:[?;][^\s>]*)?")
_NUMBER = re.compile(r"(?:[^\d:]+:\s)?((?:\W*\d){7,17})\W*")  # with no space after its colon, it is a key
_WORD = re.compile(r'[^\s<>()\[\],;|"“”]+')
_PUNCTUATION = ".,;:!?'"


class Address(NamedTuple):
    channel: str
    address: str
    """This is in the spelling of the log and the suppression list."""


def visible(text: str) -> str:
    """Return text without the marks of direction and the zero-width spaces that are copied with it."""
    return "".join(each for each in text if unicodedata.category(each) != "Cf").strip()


def addresses_in(text: str, channels: Mapping[str, Channel]) -> list[Address]:
    """An address may come as a link, after a label, or with the punctuation of the sentence that it was in."""
    text = _LINK.sub(lambda link: f" {unquote(link[1])} ", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip()
    words = [word.strip(_PUNCTUATION) for word in _WORD.findall(unicodedata.normalize("NFKC", text)) if "@" in word]
    found = []
    for name, channel in channels.items():
        own = _read(channel, text) or [address for word in words for address in _read(channel, word)]
        if channel.has_phone_numbers and (number := _NUMBER.fullmatch(text)):
            own = [*own, *_numbers(channel, number[1])]
        found += [Address(name, address) for address in dict.fromkeys(own)]
    return found


def _read(channel: Channel, text: str) -> list[str]:
    try:
        return channel.addresses(text)
    except NotifyError:
        return []


def _numbers(channel: Channel, text: str) -> Iterator[str]:
    """A send never guesses a country. A search may, since only what is stored comes of it."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, normalize_digits_only

    digits = normalize_digits_only(text)
    yield from (own := _read(channel, text))
    yield from _read(channel, "+" + re.sub("^00|^011", "", digits))
    if "+" not in text and not own:
        # Most countries dial a 0 before a national number, and some an 8.
        national = dict.fromkeys([digits, re.sub("^[08]", "", digits)])
        yield from (f"+{code}{number}" for code in COUNTRY_CODE_TO_REGION_CODE for number in national)


def keys_in(text: str, app: "App") -> list[str]:
    """A UUID is read in either case, with or without its hyphens, and with or without its table's name."""
    kind, _, id = (bare := text.strip(_PUNCTUATION)).rpartition(":")
    try:
        uuid = UUID(id)
    except ValueError:
        return list(dict.fromkeys([text, bare]))
    starts = [f"{kind}:"] if kind else ["", *(f"{name}:" for name in _kinds(app))]
    return list(dict.fromkeys([text, *(start + form for start in starts for form in (str(uuid), uuid.hex))]))


def _kinds(app: "App") -> Iterator[str]:
    for cls in subclasses_of(Notifiable):
        with suppress(Exception):  # an abstract model has no table
            yield app.orm.table_of(cls) if app.orm.is_model_class(cls) else cls.__name__
