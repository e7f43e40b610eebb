"""The suppression list, `app.suppressions`, holds addresses that nothing is sent to, whatever its category."""

import builtins
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, Executable, delete, select

from notify._util.clock import Clock, moment
from notify._util.text import redact
from notify.channels.base import Channel
from notify.errors import InvalidRoute, UsageError
from notify.jobs.options import checked_value, count
from notify.store.database import Store
from notify.store.dialects import Statement, is_listed, upsert
from notify.store.tables import suppressions as table


@dataclass(frozen=True, slots=True)
class Suppression:
    address: str
    """This is a mail address in lower case, or a number in E.164."""
    channel: str
    reason: str
    created_at: datetime
    delivery_id: str | None = None
    """This delivery caused the suppression, unless it was added by hand."""


def id_of(channel: str, address: str) -> str:
    return f"{channel}:{address}"


def among(connection: Connection, ids: Collection[str]) -> dict[str, str | None]:
    """Return the ids that are suppressed, each with the delivery that caused that."""
    return dict(_among.run(connection, ids=list(ids))) if ids else {}


@Statement
def _among(dialect: str) -> Executable:
    return select(table.c.id, table.c.delivery_id).where(is_listed(table.c.id, dialect))


def add(connection: Connection, found: Iterable[Suppression]) -> None:
    rows = {
        id_of(each.channel, each.address): {
            "reason": redact(each.reason),
            "created_at": each.created_at,
            "delivery_id": each.delivery_id,
        }
        for each in found
    }
    upsert(connection, table, [{"id": id, **rows[id]} for id in sorted(rows)], replace=())


def lift(connection: Connection, ids: Collection[str]) -> int:
    return connection.execute(delete(table).where(table.c.id.in_(ids))).rowcount if ids else 0


class Suppressions:
    def __init__(self, store: Store, clock: Clock, channels: Mapping[str, Channel]) -> None:
        self._store = store
        self._clock = clock
        self._channels = channels

    def list(self, *, channel: str | None = None, limit: int | None = None) -> builtins.list[Suppression]:
        """Return the suppressions, newest first."""
        query = select(table).order_by(table.c.created_at.desc())
        query = query.limit(None if limit is None else checked_value(count, limit, "limit", "suppressions.list()"))
        if channel is not None:
            query = query.where(table.c.id >= id_of(channel, ""), table.c.id < f"{channel};")
        rows = self._store.query(lambda connection: connection.execute(query).all())
        return [
            Suppression(r.id.partition(":")[2], r.id.partition(":")[0], r.reason, r.created_at, r.delivery_id)
            for r in rows
        ]

    def add(self, address: str, *, channel: str | None = None, reason: str = "added by hand") -> None:
        """Without `channel`, a URL is for webhooks, an address with an @ for mail and any other for SMS."""
        channel, address = self._plain(address, channel)
        found = Suppression(address, channel, reason, moment(self._clock.now()))

        def write(connection: Connection) -> None:
            lift(connection, [id_of(found.channel, found.address)])
            add(connection, [found])

        self._store.transact(write)

    def remove(self, address: str, *, channel: str | None = None) -> bool:
        """Lift a suppression. Return False if it was not suppressed."""
        id = id_of(*self._plain(address, channel))
        return bool(self._store.transact(lambda connection: lift(connection, [id])))

    def has(self, address: str, *, channel: str | None = None) -> bool:
        id = id_of(*self._plain(address, channel))
        return bool(self._store.query(lambda connection: among(connection, [id])))

    def _plain(self, address: str, channel: str | None) -> tuple[str, str]:
        is_webhook = "#" in address.rpartition("@")[2] or "://" in address
        channel = channel or ("webhook" if is_webhook else "mail" if "@" in address else "sms")
        try:
            found = self._channels[channel].addresses(address) if channel in self._channels else []
        except InvalidRoute as error:
            raise UsageError(str(error)) from None
        if len(found) != 1:
            raise UsageError(f"{channel!r} is not a channel with addresses that can be suppressed.")
        return channel, found[0]
