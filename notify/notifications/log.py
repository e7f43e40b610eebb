"""The delivery log has one row for each recipient and channel. It keeps no bodies."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

import msgspec
from sqlalchemy import ColumnElement, Connection, Executable, select, update

from notify._util.clock import id_floor, moment, time_of
from notify._util.text import suggestion
from notify.errors import UsageError
from notify.jobs.envelope import ErrorNote, dump
from notify.notifications import addresses
from notify.store import tables
from notify.store.dialects import AnyRow, Statement, chunks, has_item, is_listed, starts_with
from notify.store.rows import delete_some, update_rows, upsert
from notify.store.tables import deliveries as table

State = Literal["retrying", "sent", "delivered", "skipped", "failed"]
NOTIFICATION_ID = re.compile(r"[0-9a-f]{26}(-[0-9a-f]{8})?")
_SMALL_DIGEST = 20


def notification_id_of(delivery_id: str) -> str:
    return delivery_id.partition(".")[0]


@dataclass(slots=True)
class DeliveryRecord:
    id: str
    notification: str
    """This is the notification's `type`, or else the name of its class."""
    recipient: str | None
    """This is the recipient's key."""
    channel: str
    state: State
    updated_at: datetime
    route: str | None = None
    reason: str | None = None
    attempts: int = 0
    provider_id: str | None = None
    job_id: str | None = None
    """An item of a digest names here the job that sends the digest."""
    tags: list[str] = field(default_factory=list)
    timeline: list[ErrorNote] = field(default_factory=list, repr=False)
    provider: str | None = None
    """This is the name of the provider that accepted it."""
    tenant: str | None = None

    @property
    def notification_id(self) -> str:
        return notification_id_of(self.id)

    @property
    def created_at(self) -> datetime:
        return moment(time_of(self.id))

    @property
    def errors(self) -> list[str]:
        """The errors are those of every attempt, oldest first."""
        return [note.message for note in self.timeline]


def write(connection: Connection, records: Sequence[DeliveryRecord]) -> None:
    rows = [
        {
            "id": record.id,
            "notification": record.notification,
            "recipient": record.recipient,
            "channel": record.channel,
            "job_id": record.job_id,
            "tenant": record.tenant,
            "tags": dump(record.tags) if record.tags else None,
            **_ending(record),
        }
        for record in records
    ]
    upsert(connection, table, rows)


def _ending(record: DeliveryRecord) -> dict[str, object]:
    return {
        "route": record.route,
        "address": record.route and address_in(record.route),
        "state": record.state,
        "reason": record.reason,
        "attempts": record.attempts,
        "errors": dump(record.timeline) if record.timeline else None,
        "provider": record.provider,
        "provider_id": record.provider_id,
        "updated_at": record.updated_at,
    }


def address_in(route: str) -> str:
    """Return a route's first address, without the quotes that an invalid one is shown in."""
    return route.partition(", ")[0].strip("'\"").lower()[:255]


def has_no_stored_recipient(tenant_prefix: str) -> ColumnElement[bool]:
    return table.c.recipient.is_(None) | starts_with(table.c.recipient, f"{tenant_prefix}recipient:")


def copy_to(connection: Connection, digests: Sequence[tuple[DeliveryRecord, Sequence[str]]]) -> None:
    """Give the rows of each digest's items its ending."""
    rows = []
    for record, ids in digests:
        reason = record.reason or (f"in a digest of {len(ids)}" if len(ids) > 1 else None)
        ending = {**_ending(record), "reason": reason}
        # Only PostgreSQL updates rows that differ in one round trip, for which each repeats its ending.
        if connection.dialect.name == "postgresql" and len(ids) <= _SMALL_DIGEST:
            rows += [{"id": id, **ending} for id in ids]
        else:
            for chunk in chunks(ids):
                _update_listed.run(connection, ids=chunk, **ending)
    update_rows(connection, table, rows)


@Statement
def _update_listed(dialect: str) -> Executable:
    return update(table).where(is_listed(table.c.id, dialect))


def skip(connection: Connection, reasons: Mapping[str, str], at: datetime) -> None:
    for reason in set(reasons.values()):
        for chunk in chunks(id for id in reasons if reasons[id] == reason):
            connection.execute(
                update(table).where(table.c.id.in_(chunk)).values(state="skipped", reason=reason, updated_at=at)
            )


def search(
    connection: Connection,
    recipient: str | None,
    notification_id: str | None,
    channel: str | None,
    state: str | None,
    tag: str | None,
    limit: int | None,
    address: str | None = None,
    tenant: str | None = None,
) -> list[DeliveryRecord]:
    """Search the log. With `address`, what went there counts as the recipient's too."""
    if state is not None and state not in get_args(State):
        raise UsageError(f"A delivery has no state {state!r}. {suggestion(state, get_args(State))}")
    if not isinstance(notification_id, str | None):
        raise UsageError(f"notification_id is a str, such as sent.id, not a {type(notification_id).__name__}.")
    exact = ((table.c.channel, channel), (table.c.state, state), (table.c.tenant, tenant))
    conditions = [column == value for column, value in exact if value is not None]
    if notification_id is not None:
        # After the id comes "-" and a recipient's number, or "." and the channel; "/" sorts next.
        conditions += [table.c.id >= f"{notification_id}-", table.c.id < f"{notification_id}/"]
    if tag is not None:
        conditions.append(has_item(table.c.tags, tag))
    own = [] if recipient is None else [table.c.recipient == recipient]
    pages = [newest(connection, [*own, *conditions], limit)]
    if address is not None:
        pages.append(newest(connection, [table.c.address == address_in(address), *conditions], limit))
        pages.append(indexed_under(connection, addresses.addressee("mail", address_in(address)), conditions, limit))
    return merged(pages)[:limit]


def newest(
    connection: Connection, conditions: Sequence[ColumnElement[bool]], limit: int | None
) -> list[DeliveryRecord]:
    return list(
        map(_read, connection.execute(select(table).where(*conditions).order_by(table.c.id.desc()).limit(limit)))
    )


def indexed_under(
    connection: Connection,
    addressee: str,
    conditions: Sequence[ColumnElement[bool]],
    limit: int | None,
    before: str = "",
) -> list[DeliveryRecord]:
    """Return the newest rows that the address index has under this key."""
    index = tables.addresses.c
    own = select(table).join_from(tables.addresses, table, table.c.id == index.delivery_id)
    own = own.where(index.addressee == addressee, index.delivery_id < (before or "~"), *conditions)
    return list(map(_read, connection.execute(own.order_by(index.delivery_id.desc()).limit(limit))))


def merged(pages: Iterable[Sequence[DeliveryRecord]]) -> list[DeliveryRecord]:
    """Merge the results of several queries. One query with an OR would make the database sort all their rows."""
    by_id = {record.id: record for page in pages for record in page}
    return [by_id[id] for id in sorted(by_id, reverse=True)]


def _read(row: AnyRow) -> DeliveryRecord:
    fields = row._asdict()
    del fields["address"]
    fields["timeline"] = msgspec.json.decode(fields.pop("errors") or "[]", type=list[ErrorNote])
    fields["tags"] = msgspec.json.decode(row.tags or "[]")
    return DeliveryRecord(**fields)


def prune(connection: Connection, before: float) -> int:
    finished = (table.c.id < id_floor(before), table.c.updated_at < moment(before), table.c.state != "retrying")
    return delete_some(connection, table, *finished) + addresses.prune(connection, before)
