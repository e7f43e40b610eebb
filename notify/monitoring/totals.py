"""Totals are kept for each minute, each hour, and ever. Charts and metrics read them.

One table counts and times attempts by queue and lane. Another counts messages by channel and provider.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from sqlalchemy import Connection, Table, select

from notify.monitoring import activity
from notify.store import tables
from notify.store.dialects import is_listed
from notify.store.rows import delete_some, upsert

EVER, MINUTE, HOUR = 0, 60, 3600
_MINUTES_KEPT = 2 * 86400


class _Sums:
    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    table: ClassVar[Table]

    def add(self, other: Self) -> None:
        for name in self.__dataclass_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass(slots=True)
class Totals(_Sums):
    table = tables.totals

    done: int = 0
    retried: int = 0
    failed: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    run_seconds: float = 0.0
    """Both times are sums over the attempts that ran."""

    @property
    def ran(self) -> int:
        return self.done + self.retried + self.failed


@dataclass(slots=True)
class ProviderTotals(_Sums):
    table = tables.provider_totals

    accepted: int = 0
    refused: int = 0
    delivered: int = 0
    bounced: int = 0
    complained: int = 0


Sums = TypeVar("Sums", bound=_Sums)


class Period(NamedTuple):
    """For a provider's totals, the queue's place holds the channel and the lane's holds the provider's key."""

    start: int
    queue: str
    lane: str


def add(connection: Connection, by_minute: Mapping[Period, Sums]) -> None:
    if not by_minute:
        return
    kind = type(next(iter(by_minute.values())))
    table, rows = kind.table, defaultdict[str, Sums](kind)
    for (start, queue, lane), sums in by_minute.items():
        for span in (EVER, MINUTE, HOUR):
            rows[f"{_id_prefix(span, span and start // span * span)}:{queue}:{lane}"].add(sums)
    ids = sorted(rows)
    upsert(connection, table, [{"id": id, **asdict(kind())} for id in ids], replace=())
    stored = select(table).where(is_listed(table.c.id, connection.dialect.name)).order_by(table.c.id).with_for_update()
    for id, *values in connection.execute(stored, {"ids": ids}).all():
        rows[id].add(kind(*values))
    upsert(connection, table, [{"id": id, **asdict(rows[id])} for id in ids])


def read(connection: Connection, span: int, since: float = 0) -> dict[Period, Totals]:
    return _read(connection, Totals, span, since)


def by_provider(connection: Connection, span: int, since: float = 0) -> defaultdict[tuple[str, str], ProviderTotals]:
    """Return the sums since then, by channel and provider's key."""
    found = defaultdict[tuple[str, str], ProviderTotals](ProviderTotals)
    for (_, channel, key), sums in _read(connection, ProviderTotals, span, since).items():
        found[channel, key].add(sums)
    return found


def _read(connection: Connection, kind: type[Sums], span: int, since: float) -> dict[Period, Sums]:
    table, found = kind.table, {}
    for id, *values in connection.execute(
        select(table).where(table.c.id >= _id_prefix(span, since), table.c.id < _id_prefix(span + 1, 0))
    ):
        _, start, queue, lane = id.split(":")
        found[Period(int(start), queue, lane)] = kind(*values)
    return found


def prune(connection: Connection, before: float, now: float) -> int:
    return activity.prune(connection, now) + sum(
        delete_some(connection, table, table.c.id >= _id_prefix(span, 0), table.c.id < _id_prefix(span, at))
        for table in (Totals.table, ProviderTotals.table)
        for span, at in ((MINUTE, now - _MINUTES_KEPT), (HOUR, before))
    )


def _id_prefix(span: int, start: float) -> str:
    return f"{span:04d}:{max(int(start), 0):011d}"
