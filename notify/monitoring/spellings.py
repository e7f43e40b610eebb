"""What an operator has typed is read here as the addresses and keys that it may stand for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from notify._util.objects import subclasses_of
from notify.channels.base import Channel
from notify.channels.sms.channel import SmsChannel
from notify.errors import NotifyError
from notify.notifications.recipients import Notifiable

if TYPE_CHECKING:
    from notify.app import App

_NUMBER = re.compile(r"(?i:tel:|sms:)?(?:\W*\d){7,17}\W*")


class Address(NamedTuple):
    channel: str
    address: str
    """This is in the spelling of the log and the suppression list."""


def addresses_in(text: str, channels: Mapping[str, Channel]) -> list[Address]:
    texts = [text]
    if link := re.fullmatch(r"(?i)<?mailto:([^?>]*).*", text):
        texts = unquote(link[1]).split(",")
    found = []
    for name, channel in channels.items():
        own = [address for each in texts for address in _read(channel, each)]
        if isinstance(channel, SmsChannel) and _NUMBER.fullmatch(text):
            own += _numbers(channel, text)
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
    yield from _read(channel, f"+{digits}")
    if "+" not in text and not _read(channel, text):
        # Most countries dial a 0 before a national number, and some an 8.
        national = dict.fromkeys([digits, re.sub("^[08]", "", digits)])
        yield from (f"+{code}{number}" for code in COUNTRY_CODE_TO_REGION_CODE for number in national)


def keys_in(text: str, app: "App") -> list[str]:
    """A UUID is read in either case, with or without its hyphens, and with or without its table's name."""
    kind, _, id = text.rpartition(":")
    try:
        uuid = UUID(id)
    except ValueError:
        return [text]
    starts = [f"{kind}:"] if kind else ["", *(f"{name}:" for name in _kinds(app))]
    return list(dict.fromkeys([text, *(start + form for start in starts for form in (str(uuid), uuid.hex))]))


def _kinds(app: "App") -> Iterator[str]:
    for cls in subclasses_of(Notifiable):
        with suppress(Exception):  # an abstract model has no table
            yield app.orm.table_of(cls) if app.orm.is_model_class(cls) else cls.__name__
