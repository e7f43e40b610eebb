"""The suppression list, `app.suppressions`, holds the addresses that are not sent to, each with a scope."""

import builtins
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Connection, Executable, bindparam, delete, select, union_all

from notify._util.aio import as_async
from notify._util.clock import Clock, moment
from notify._util.text import redact, storable_text, suggestion
from notify.channels.base import Channel, Report
from notify.errors import InvalidRoute, UsageError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.options import checked_value, count
from notify.store import tables
from notify.store.database import Store
from notify.store.dialects import Statement, is_listed
from notify.store.rows import upsert
from notify.store.tables import suppressions as table
from notify.tenancy import TenantId

Scope = Literal["all", "categories", "sender"]
REPORTS_REMEMBERED = 90 * 86400
_CATEGORIES, _FROM = " categories", " from:"
_ENTRIES = select(table.c.id, table.c.address_id, table.c.delivery_id, table.c.tenant)
_FEW = 50
"""Reading this many entries costs about as much as looking one address up."""


@dataclass(frozen=True, slots=True)
class Suppression:
    address: str
    """This is a mail address in lower case, or a number in E.164."""
    channel: str
    reason: str
    created_at: datetime
    delivery_id: str | None = None
    """This delivery caused the suppression, unless it was added by hand or by a provider's event."""
    scope: Scope = "all"
    """It blocks everything, the notifications that have a category, or the messages of `sender`."""
    sender: str | None = None
    tenant: str | None = None
    """It came from this tenant's own provider, and holds for no other tenant."""


class Entry(NamedTuple):
    """An entry is a row of the list. An address has one for each scope, sender and tenant."""

    address_id: str
    suffix: str = ""
    """This ends the row's id, and says what is blocked. It is empty for everything."""
    delivery_id: str | None = None
    tenant: str | None = None

    @property
    def id(self) -> str:
        return self.address_id + self.suffix + _of(self.tenant)

    def holds_for(self, tenant: TenantId | None) -> bool:
        return self.tenant is None or (tenant is not None and self.tenant == str(tenant))

    @property
    def sender(self) -> str | None:
        return self.suffix.partition(_FROM)[2] or None

    @property
    def scope(self) -> Scope:
        """A STOP that names no sender counts as one of all categories, so it blocks no login code."""
        return "sender" if self.sender else "categories" if self.suffix else "all"

    def blocks(self, has_category: bool, senders: Collection[str]) -> bool:
        return self.sender in senders if self.sender else has_category or not self.suffix


def id_of(channel: str, address: str) -> str:
    return f"{channel}:{address}"


def _from(sender: str | None) -> str:
    return _FROM + storable_text(sender or "")[:90]


def _of(tenant: str | None) -> str:
    return "" if tenant is None else f" of:{keys.digest(tenant)}"


class Lookup(NamedTuple):
    """A lookup is the part of the list that was read for a whole claim."""

    found: Mapping[str, list[Entry]] = {}
    ids: Collection[str] = ()
    prefixes: tuple[str, ...] = ()
    """These begin the ids of the channels whose entries were all read."""

    def unknown(self, ids: Iterable[str]) -> list[str]:
        return [id for id in ids if id not in self.ids and not id.startswith(self.prefixes)]


def look_up(connection: Connection, ids: Collection[str], channels: Iterable[str]) -> Lookup:
    """Read the entries of these addresses, and all those of each of the channels that has few."""
    found, prefixes = among(connection, ids), []
    for channel in channels:
        rows = _first_of_channel.run(connection, first=(prefix := id_of(channel, "")), end=f"{channel};")
        if len(rows) <= _FEW:
            found |= _by_address(rows)
            prefixes.append(prefix)
    return Lookup(found, ids, tuple(prefixes))


def among(connection: Connection, ids: Collection[str]) -> dict[str, list[Entry]]:
    """Return the entries of those addresses that have any."""
    return _by_address(_among.run(connection, ids=list(ids))) if ids else {}


def _by_address(rows: Iterable[Any]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for id, address_id, delivery_id, tenant in rows:
        found.setdefault(address_id or id, []).append(_entry(id, address_id, delivery_id, tenant))
    return found


def blocks_category(found: Mapping[str, Sequence[Entry]], ids: Iterable[str], tenant: TenantId | None) -> bool:
    """Return whether all these addresses are closed to a notification with a category, whoever its sender is."""
    return all(any(entry.holds_for(tenant) and entry.blocks(True, ()) for entry in found.get(id, ())) for id in ids)


@Statement
def _among(dialect: str) -> Executable:
    return union_all(*(_ENTRIES.where(is_listed(column, dialect)) for column in (table.c.id, table.c.address_id)))


@Statement
def _first_of_channel(_dialect: str) -> Executable:
    in_range = _ENTRIES.where(table.c.id >= bindparam("first"), table.c.id < bindparam("end"))
    return in_range.order_by(table.c.id).limit(_FEW + 1)


def _entry(id: str, address_id: str | None, delivery_id: str | None, tenant: str | None) -> Entry:
    return Entry(address_id or id, id.removeprefix(address_id or id).removesuffix(_of(tenant)), delivery_id, tenant)


def add(connection: Connection, reasons: Mapping[Entry, str], now: float) -> None:
    rows = [
        {
            "id": entry.id,
            "address_id": entry.address_id if entry.id != entry.address_id else None,
            "tenant": entry.tenant,
            "reason": redact(reasons[entry]),
            "created_at": moment(now),
            "delivery_id": entry.delivery_id,
        }
        for entry in sorted(reasons, key=lambda entry: entry.id)
    ]
    upsert(connection, table, rows, replace=())


def lift(connection: Connection, ids: Collection[str]) -> int:
    return connection.execute(delete(table).where(table.c.id.in_(ids))).rowcount if ids else 0


def follow(
    connection: Connection,
    channel: str,
    reports: Iterable[Report],
    now: float,
    delivery_id: str | None = None,
    tenant: str | None = None,
) -> None:
    """Change the list as these reports ask. Their addresses are in the list's spelling.

    With `tenant`, they come from that tenant's own provider.
    """
    asking = [r for r in reports if r.address and r.state != "delivered" and (r.state != "failed" or r.address_is_dead)]
    reasons: dict[Entry, str] = {}
    for report in _first_heard(connection, channel + _of(tenant), asking, now):
        suffix = {"failed": "", "complained": _CATEGORIES}.get(report.state, _from(report.sender))
        entry = Entry(id_of(channel, report.address or ""), suffix, delivery_id, tenant)
        if report.state in ("stopped", "started") and not _is_latest(connection, entry, report.at, now):
            continue
        if report.state == "started":
            reasons.pop(entry, None)
            lift(connection, [entry.id])
        else:
            reasons[entry] = report.reason or report.state
    add(connection, reasons, now)


def _first_heard(connection: Connection, channel: str, reports: Sequence[Report], now: float) -> list[Report]:
    """Leave out repeats, which would undo a later START or a removal by hand. It takes an id to tell one."""
    names = [
        (r.part or r.id) and f"reported:{keys.digest(channel, r.part, r.id, r.state, r.address, r.sender)}"
        for r in reports
    ]
    owner = os.urandom(8).hex()
    owners = keys.acquire(connection, [Key(name, owner, REPORTS_REMEMBERED) for name in names if name], now)
    return [report for report, name in zip(reports, names, strict=True) if not name or owners.pop(name, "") == owner]


def _is_latest(connection: Connection, entry: Entry, at: float | None, now: float) -> bool:
    """Note the time of a STOP or START, unless a later one is known. Providers give whole seconds."""
    row = {"name": f"consent:{keys.digest(entry.id)}", "owner": "0", "expires_at": now + REPORTS_REMEMBERED}
    upsert(connection, tables.keys, [row], replace=["expires_at"])  # this locks it
    latest = int(connection.scalar(select(tables.keys.c.owner).where(tables.keys.c.name == row["name"])) or 0)
    if at is not None and at < latest:
        return False
    upsert(connection, tables.keys, [{**row, "owner": str(int(now if at is None else at))}])
    return True


class Suppressions:
    """Without `channel`, a URL is for webhooks, an address with an @ for mail and any other for SMS."""

    def __init__(
        self, store: Store, clock: Clock, channels: Mapping[str, Channel], tenant: Callable[[], TenantId | None]
    ) -> None:
        """`tenant` gives the current one, which neither sees nor lifts what holds for another."""
        self._tenant = tenant
        self._store = store
        self._clock = clock
        self._channels = channels

    def list(
        self, *, channel: str | None = None, scope: Scope | None = None, limit: int | None = None
    ) -> builtins.list[Suppression]:
        """Return the suppressions, newest first."""
        limit = None if limit is None else checked_value(count, limit, "limit", "suppressions.list()")
        query = select(table).order_by(table.c.created_at.desc())
        if channel is not None:
            query = query.where(table.c.id >= id_of(channel, ""), table.c.id < f"{channel};")
        if (tenant := self._tenant()) is not None:
            query = query.where(table.c.tenant.is_(None) | (table.c.tenant == str(tenant)))
        if _checked_scope(scope):
            has_suffix = table.c.id.contains(_CATEGORIES) | table.c.id.contains(_FROM)
            query = query.where(~has_suffix if scope == "all" else has_suffix)
        query = query.limit(limit if scope in (None, "all") else None)
        found = []
        for row in self._store.query(lambda connection: connection.execute(query).all()):
            entry = _entry(row.id, row.address_id, row.delivery_id, row.tenant)
            name, _, address = entry.address_id.partition(":")
            found.append(
                Suppression(
                    address, name, row.reason, row.created_at, row.delivery_id, entry.scope, entry.sender, row.tenant
                )
            )
        return [each for each in found if scope in (None, each.scope)][:limit]

    def add(
        self,
        address: str,
        *,
        channel: str | None = None,
        reason: str = "added by hand",
        scope: Scope | None = None,
        sender: str | None = None,
    ) -> None:
        """Block everything, or with `scope="categories"` what has a category, or with `sender` what comes from it."""
        id, scope, sender = self._named(address, channel, scope, sender)
        if scope == "sender" and not sender:
            raise UsageError('scope="sender" needs sender=, the number or name that is blocked.')
        entry = Entry(id, _from(sender) if sender else _CATEGORIES if scope == "categories" else "")

        def write(connection: Connection) -> None:
            lift(connection, [entry.id])
            add(connection, {entry: reason}, self._clock.now())

        self._store.transact(write)

    def remove(
        self, address: str, *, channel: str | None = None, scope: Scope | None = None, sender: str | None = None
    ) -> bool:
        """Lift the address's suppressions, or those of one scope or sender. Return False if there was none."""
        named, tenant = self._named(address, channel, scope, sender), self._tenant()

        def write(connection: Connection) -> int:
            entries = _matching(connection, *named)
            return lift(connection, [each.id for each in entries if tenant is None or each.holds_for(tenant)])

        return bool(self._store.transact(write))

    def has(
        self, address: str, *, channel: str | None = None, scope: Scope | None = None, sender: str | None = None
    ) -> bool:
        """Return whether the address has any suppression, or one of that scope or sender."""
        named, tenant = self._named(address, channel, scope, sender), self._tenant()
        return any(each.holds_for(tenant) for each in self._store.query(lambda c: _matching(c, *named)))

    async def alist(
        self, *, channel: str | None = None, scope: Scope | None = None, limit: int | None = None
    ) -> builtins.list[Suppression]:
        return await as_async(self.list, channel=channel, scope=scope, limit=limit)

    async def aadd(
        self,
        address: str,
        *,
        channel: str | None = None,
        reason: str = "added by hand",
        scope: Scope | None = None,
        sender: str | None = None,
    ) -> None:
        await as_async(self.add, address, channel=channel, reason=reason, scope=scope, sender=sender)

    async def aremove(
        self, address: str, *, channel: str | None = None, scope: Scope | None = None, sender: str | None = None
    ) -> bool:
        return await as_async(self.remove, address, channel=channel, scope=scope, sender=sender)

    async def ahas(
        self, address: str, *, channel: str | None = None, scope: Scope | None = None, sender: str | None = None
    ) -> bool:
        return await as_async(self.has, address, channel=channel, scope=scope, sender=sender)

    def _named(
        self, address: str, channel: str | None, scope: Scope | None, sender: str | None
    ) -> tuple[str, Scope | None, str | None]:
        is_webhook = "#" in address.rpartition("@")[2] or "://" in address
        channel = channel or ("webhook" if is_webhook else "mail" if "@" in address else "sms")
        own = self._channels.get(channel, Channel())
        if _checked_scope(scope) not in (None, "sender") and sender is not None:
            raise UsageError(f"sender= is a scope of its own, so leave out scope={scope!r}.")
        try:
            found, spelled = own.addresses(address), None if sender is None else own.sender_named(sender)
        except InvalidRoute as error:
            raise UsageError(str(error)) from None
        if len(found) != 1:
            raise UsageError(f"{channel!r} is not a channel with addresses that can be suppressed.")
        if sender is not None and not spelled:
            raise UsageError(f"The channel {channel!r} has no senders that can be blocked, so leave out sender=.")
        return id_of(channel, found[0]), scope, spelled


def _checked_scope(scope: Scope | None) -> Scope | None:
    if scope is not None and scope not in get_args(Scope):
        raise UsageError(f"A suppression has no scope {scope!r}. {suggestion(str(scope), get_args(Scope))}")
    return scope


def _matching(connection: Connection, id: str, scope: Scope | None, sender: str | None) -> list[Entry]:
    entries = among(connection, [id]).get(id, ())
    return [entry for entry in entries if scope in (None, entry.scope) and sender in (None, entry.sender)]
