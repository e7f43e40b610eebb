"""The search finds deliveries by whatever an operator knows of them, in a time that does not grow with the log."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, func, or_, select

from notify.channels.base import Channel
from notify.errors import NotifyError
from notify.notifications import log, suppressions
from notify.notifications.log import DeliveryRecord
from notify.notifications.recipients import Recipient
from notify.store.dialects import has_item
from notify.store.tables import deliveries as table

PAGE = 50
ROWS_SEARCHED = 50_000
"""A search without an index reads this many rows at a time."""
_MOST_OWNERS = 20
_ROWS_OF_AN_ADDRESS = 5000
_ID = re.compile(r"[0-9a-f]{26}(?:[-.].*)?")


@dataclass(slots=True)
class Found:
    records: list[DeliveryRecord] = field(default_factory=list)
    older: str | None = None
    """The next page starts at this id."""
    recipients: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    """The addresses are in the form that suppressions use."""
    id: str | None = None
    """This is the notification's id, if the text was one."""
    may_have_more_owners: bool = False
    """The address may have had recipients who were not searched for."""


def search(
    connection: Connection,
    channels: Mapping[str, Channel],
    text: str,
    filters: Mapping[str, str],
    before: str,
    key: str | None,
) -> Found:
    """`text` is an address, a number, a key, an id, or part of a class or a tag. `key` is the app's reading of it."""
    found, conditions = Found(), _conditions(filters)
    if before:
        conditions.append(table.c.id < before)
    indexed = _by_index(connection, channels, text, key, found) if text else []
    if indexed:
        # A query each, since an OR would make the database sort all their rows.
        pages = [log.newest(connection, [one, *conditions], PAGE + 1) for one in indexed]
        records = sorted(
            {record.id: record for page in pages for record in page}.values(), key=lambda r: r.id, reverse=True
        )
    else:
        if text:
            conditions.append(or_(_name_has(text), has_item(table.c.tags, text)))
        ids = select(table.c.id).where(table.c.id < (before or "~")).order_by(table.c.id.desc())
        found.older = connection.scalar(ids.offset(ROWS_SEARCHED).limit(1)) if text or any(filters.values()) else None
        records = log.newest(connection, [*conditions, table.c.id >= (found.older or "")], PAGE + 1)
    found.records = records[:PAGE]
    if len(records) > PAGE:
        found.older = records[PAGE - 1].id
    return found


def _conditions(filters: Mapping[str, str]) -> list[ColumnElement[bool]]:
    conditions = [table.c[name] == filters[name] for name in ("channel", "state", "tenant") if filters.get(name)]
    if filters.get("notification"):
        conditions.append(_name_has(filters["notification"]))
    if filters.get("tag"):
        conditions.append(has_item(table.c.tags, filters["tag"]))
    return conditions


def _name_has(text: str) -> ColumnElement[bool]:
    return func.lower(table.c.notification).contains(text.lower(), autoescape=True)


def _by_index(
    connection: Connection, channels: Mapping[str, Channel], text: str, key: str | None, found: Found
) -> list[ColumnElement[bool]]:
    if _ID.fullmatch(bare := text.removeprefix("<")):  # a Message-ID starts with its delivery's id
        id = found.id = bare.partition(".")[0]
        return [(table.c.id >= f"{id}-") & (table.c.id < f"{id}/")]
    addresses, keys = {log.address_in(text)}, [key] if key else []
    for name, channel in channels.items():
        with suppress(NotifyError):
            for address in channel.addresses(text):
                addresses.add(address)
                found.addresses.append(suppressions.id_of(name, address))
                keys.append(Recipient(**{name: address}).notifiable_key())
    # What was skipped before it was rendered has no address, so whoever has had this one is searched for too.
    for address in addresses:
        keys += _owners(connection, address, found)
    if connection.scalar(select(table.c.id).where(table.c.recipient == text).limit(1)):
        keys.insert(0, text)
    found.recipients = list(dict.fromkeys(keys))
    if not (found.recipients or found.addresses):
        return []
    return [
        *(table.c.address == address for address in addresses),
        *(table.c.recipient == each for each in found.recipients),
    ]


def _owners(connection: Connection, address: str, found: Found) -> list[str]:
    latest = select(table.c.recipient).where(table.c.address == address).order_by(table.c.id.desc())
    rows = connection.scalars(latest.limit(_ROWS_OF_AN_ADDRESS)).all()
    owners = list(dict.fromkeys(filter(None, rows)))
    found.may_have_more_owners |= len(owners) > _MOST_OWNERS or len(rows) == _ROWS_OF_AN_ADDRESS
    return owners[:_MOST_OWNERS]
