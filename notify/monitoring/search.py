"""The search finds deliveries by whatever an operator knows of them, in a time that does not grow with the log."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    and_,
    bindparam,
    func,
    or_,
    select,
    union,
    union_all,
)

from notify._util.clock import id_floor
from notify.monitoring import listings
from notify.monitoring.recipients import is_stored
from notify.monitoring.spellings import Address, addresses_in, keys_in
from notify.notifications import log
from notify.notifications.addresses import IS_OWN_ROUTE, addressee
from notify.notifications.log import DeliveryRecord
from notify.store import tables
from notify.store.dialects import Statement, chunks, has_item, has_text, is_listed, listed_keys, starts_with
from notify.store.tables import deliveries as table
from notify.tenancy import prefix_in, prefix_of, tenant_in

if TYPE_CHECKING:
    from notify.app import App

PAGE = 50
ROWS_SEARCHED = 50_000
"""A search without an index reads this many rows at a time."""
_MOST_OWNERS = 20
_ROWS_OF_AN_ADDRESS = 5000
_MOST_TENANTS, _MOST_KEYS = 100, 5000
_ID = re.compile(r"[0-9a-f]{26}(?:[-.].*)?")
_job, _index = tables.jobs.c, tables.addresses.c


@dataclass(slots=True)
class Subject:
    """A subject is who or what the text of a search stands for."""

    id: str | None = None
    """This is the notification's id, if the text was one."""
    addresses: list[Address] = field(default_factory=list)
    logged_as: list[str] = field(default_factory=list)
    """The log has rows with these first addresses, which need not be valid."""
    addressees: list[str] = field(default_factory=list)
    """The address index has rows under these keys."""
    recipients: list[str] = field(default_factory=list)
    """The store has deliveries for these keys, or the app has named them."""
    possible_keys: set[str] = field(default_factory=set)
    """A broker may have jobs for these."""
    at_addresses: list[ColumnElement[bool]] = field(default_factory=list)
    """A row that is found by its first address must meet these conditions."""
    as_copies: list[ColumnElement[bool]] = field(default_factory=list)
    """A row that is found by the address index must meet these."""
    follows_topics: bool = False
    """A send to a topic names no recipient until it is fanned out."""
    may_have_more_owners: bool = False
    """The address may have had recipients who were not searched for."""
    may_be_in_other_tenants: bool = False
    may_be_from_first_release: bool = False
    """Release 0.1 may have sent or queued something for the address that no index has."""

    @property
    def is_indexed(self) -> bool:
        return bool(self.id or self.logged_as or self.addressees or self.recipients)


@dataclass(slots=True)
class Found:
    records: list[DeliveryRecord] = field(default_factory=list)
    older: str | None = None
    """The next page starts at this id."""


def subject_of(app: "App", connection: Connection, text: str, tenant: str | None, key: str | None) -> Subject:
    """`text` is an address, a number, a key or an id. `key` is the app's reading of it."""
    if _ID.fullmatch(bare := text.removeprefix("<")):  # a Message-ID starts with its delivery's id
        return Subject(id=bare.partition(".")[0])
    subject = Subject(addresses=addresses_in(text, app.channels))
    addressees = [addressee(*each) for each in subject.addresses]
    spellings = {log.address_in(text), *(each.address for each in subject.addresses)}
    subject.logged_as = _stored(_logged_addresses, connection, spellings)
    subject.addressees = _stored(_indexed_addressees, connection, addressees)
    keys = [*keys_in(text, app), *addressees]
    if (tenancy := app.tenants.tenancy) and not tenancy.shared_users:
        keys += [key] if key else []
        most = min(_MOST_TENANTS, _MOST_KEYS // len(keys))
        prefixes = [prefix_of(tenant)] if tenant else _tenant_prefixes(connection, most + 1)
        subject.may_be_in_other_tenants = not (tenant or prefix_in(text)) and len(prefixes) > most
        keys += [prefix + each for prefix in prefixes for each in keys if not prefix_in(each)]
    # What was skipped before it was rendered has no address, so whoever has had this one is searched for too.
    owners = [owner for address in subject.logged_as for owner in _owners(connection, address, tenant, subject)]
    owners += _queued_owners(connection, subject.addressees)
    stored = _stored(_known_recipients, connection, keys)
    subject.recipients = list(dict.fromkeys([*([key] if key else []), *stored, *owners]))
    subject.possible_keys = {*keys, *subject.recipients}
    subject.follows_topics = bool(_stored(_subscribers, connection, subject.possible_keys))
    if subject.addresses and (last := listings.last_id_of_first_release(connection, app.clock.now())):
        firsts = connection.execute(select(*(select(func.min(id)).scalar_subquery() for id in (table.c.id, _job.id))))
        subject.may_be_from_first_release = min(filter(None, [*firsts.one(), id_floor(app.clock.now())])) < last
    return subject


def subject_with(connection: Connection, key: str, addresses: Collection[Address], *, is_shared: bool) -> Subject:
    """Return one recipient as a subject, with whatever else went to its addresses.

    What went to another stored recipient who has or had one of them is left out, and so is another tenant's.
    """
    addressees = [addressee(*each) for each in addresses]
    subject = Subject(
        recipients=[key, *(prefix_in(key) + each for each in addressees if prefix_in(key))],
        possible_keys={key, *addressees, *(prefix_in(key) + each for each in addressees)},
        logged_as=[each.address for each in addresses],
        addressees=_stored(_indexed_addressees, connection, addressees),
    )
    if is_stored(key):
        subject.as_copies = [] if is_shared else [table.c.tenant == tenant_in(key)]
        subject.at_addresses = [*subject.as_copies, log.has_no_stored_recipient(prefix_in(key))]
    return subject


def search(connection: Connection, subject: Subject, text: str, filters: Mapping[str, str], before: str) -> Found:
    """If the subject is in no index, `text` is taken for a tag or a part of a class's name."""
    found, conditions = Found(), _conditions(filters, before)
    # Digits that match no phone number may still be a tag.
    if subject.is_indexed or (subject.addresses and not text.isdecimal()):
        indexed = [starts_with(table.c.id, subject.id)] if subject.id else []
        indexed += [and_(table.c.address == address, *subject.at_addresses) for address in subject.logged_as]
        pages = [log.newest(connection, [one, *conditions], PAGE + 1) for one in indexed]
        for key in subject.recipients:  # Django's mail is in no tenant, but its key names one
            own = {**filters, "tenant": ""} if tenant_in(key) == filters.get("tenant") else filters
            pages.append(log.newest(connection, [table.c.recipient == key, *_conditions(own, before)], PAGE + 1))
        conditions += subject.as_copies
        pages += [log.indexed_under(connection, key, conditions, PAGE + 1, before) for key in subject.addressees]
        records = log.merged(pages)
    else:
        if text:
            conditions.append(or_(_name_has(text), has_item(table.c.tags, text)))
        if text or any(value for name, value in filters.items() if name != "tenant"):
            ids = select(table.c.id).where(table.c.id < (before or "~")).order_by(table.c.id.desc())
            ids = ids.where(*_conditions({"tenant": filters.get("tenant", "")}))
            found.older = connection.scalar(ids.offset(ROWS_SEARCHED).limit(1))
        records = log.newest(connection, [*conditions, table.c.id >= (found.older or "")], PAGE + 1)
    found.records = records[:PAGE]
    if len(records) > PAGE:
        found.older = records[PAGE - 1].id
    return found


def _conditions(filters: Mapping[str, str], before: str = "") -> list[ColumnElement[bool]]:
    conditions = [table.c[name] == filters[name] for name in ("channel", "state", "tenant") if filters.get(name)]
    if before:  # of two upper bounds SQLite may seek the wider, and read all the rows between
        conditions.append(table.c.id < before)
    if filters.get("notification"):
        conditions.append(_name_has(filters["notification"]))
    if filters.get("tag"):
        conditions.append(has_item(table.c.tags, filters["tag"]))
    return conditions


def _name_has(text: str) -> ColumnElement[bool]:
    return func.lower(table.c.notification).contains(text.lower(), autoescape=True)


def _values_in(*columns: Column[str]) -> Statement:
    def build(dialect: str) -> Executable:
        if dialect in ("mysql", "mariadb"):  # only these skip the further rows of a value by themselves
            return union(*(select(column).where(is_listed(column, dialect)).distinct() for column in columns))
        value = listed_keys(dialect).subquery("listed").c.value
        # Not "=", for which PostgreSQL scans the table if one value fills it, as an archive's Bcc does.
        nexts = (select(column).where(column >= value).order_by(column).limit(1) for column in columns)
        return select(value).where(or_(*(each.scalar_subquery() == value for each in nexts)))

    return Statement(build)


_logged_addresses = _values_in(table.c.address)
_indexed_addressees = _values_in(_index.addressee)
_known_recipients = _values_in(table.c.recipient, _job.recipient)
_subscribers = _values_in(tables.subscriptions.c.recipient)


def _stored(statement: Statement, connection: Connection, values: Collection[str]) -> list[str]:
    return sorted({value for chunk in chunks(values) for (value,) in statement.run(connection, ids=chunk)})


@Statement
def _next_tenants_key(_dialect: str) -> Executable:
    columns = table.c.recipient, _job.recipient
    return union_all(*(select(func.min(key)).where(key > bindparam("after"), key < "tenant;") for key in columns))


def _tenant_prefixes(connection: Connection, most: int) -> list[str]:
    """Each tenant costs one probe of the indexes of recipients, whose keys start with it."""
    prefixes, after = list[str](), "tenant:"
    while len(prefixes) < most and (keys := [k for (k,) in _next_tenants_key.run(connection, after=after) if k]):
        prefixes.append(prefix := prefix_in(min(keys)))
        after = f"{prefix[:-1]}0" if prefix else min(keys)  # "0" follows the slash
    return prefixes


def _owners(connection: Connection, address: str, tenant: str | None, subject: Subject) -> list[str]:
    latest = select(table.c.recipient, table.c.tenant, IS_OWN_ROUTE).where(table.c.address == address)
    rows = connection.execute(latest.order_by(table.c.id.desc()).limit(_ROWS_OF_AN_ADDRESS)).all()
    owners = list(dict.fromkeys(key for key, own, is_theirs in rows if key and is_theirs and tenant in (None, own)))
    subject.may_have_more_owners |= len(owners) > _MOST_OWNERS or len(rows) == _ROWS_OF_AN_ADDRESS
    return owners[:_MOST_OWNERS]


def _queued_owners(connection: Connection, addressees: Collection[str]) -> list[str]:
    """A `Recipient` owns its addresses. A copy, or a `Via`'s route, may be anyone's."""
    owners = []
    for key in addressees:
        named = listings.indexed_under([key], _job.recipient).where(has_text(_job.envelope, '"addressee":'))
        jobs = connection.execute(named.add_columns(_job.envelope).limit(_MOST_OWNERS))
        owners += [owner for owner, envelope in jobs if owner and re.search(f'"addressee":"[^"]*{key}"', envelope)]
    return owners
