"""Activity is the last success of each channel and provider, and the failures since. It outlasts any worker.

A process gathers its own in memory, and the tally merges that into the store. Every fact has its time, so the order in
which processes write does not matter.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection, select

from notify._util.limit import PATIENT_FOR
from notify._util.text import redact
from notify.jobs.keys import digest
from notify.store.dialects import by_primary_key, chunks
from notify.store.rows import delete_listed, delete_some, upsert
from notify.store.tables import providers as table

FAULTS, VICTIMS = 3, 5
"""A streak is long at this many faults of the provider, or at this many different addresses, deliveries or tenants."""
RECENT_SECONDS = 86400
_ERROR_KEPT_SECONDS = 7 * 86400
_ADDRESS = re.compile(r"[^\s<>(\"']{1,100}@[^\s<>),;:\"']{1,255}|\+\d{7,15}")


class Source(NamedTuple):
    """A source is a provider, or with no key a channel as a whole."""

    channel: str
    key: str = ""
    tenant: str | None = None


class Streak(Struct, omit_defaults=True, gc=False):
    """A streak is the failures since a success. It keeps only as many as show that it is long."""

    since: float = 0.0
    faults: list[float] = []
    """The latest failures that were the provider's own happened at these times."""
    victims: dict[str, float] = {}
    throttled: list[float] = []
    """It was first and last throttled at these times."""

    @property
    def is_long(self) -> bool:
        is_exhausted = bool(self.throttled) and self.throttled[-1] - self.throttled[0] >= PATIENT_FOR
        return is_exhausted or len(self.faults) >= FAULTS or len(self.victims) >= VICTIMS

    def add(self, other: "Streak") -> None:
        self.since = min(self.since or other.since, other.since or self.since)
        self.faults = sorted([*self.faults, *other.faults])[-FAULTS:]
        victims = dict(sorted([*self.victims.items(), *other.victims.items()], key=lambda each: each[1]))
        self.victims = dict(sorted(victims.items(), key=lambda each: each[1])[-VICTIMS:])
        if throttled := [*self.throttled, *other.throttled]:
            self.throttled = [min(throttled), max(throttled)]

    def end_at(self, success: float) -> None:
        if self.since <= success:
            self.faults = [at for at in self.faults if at > success]
            self.victims = {name: at for name, at in self.victims.items() if at > success}
            self.throttled = [at for at in self.throttled if at > success]
            self.since = min([*self.faults, *self.victims.values(), *self.throttled], default=0.0)


class Activity(Struct, omit_defaults=True, gc=False):
    source: Source
    name: str = ""
    setting: str = ""
    accepted_at: float = 0.0
    covered_at: float = 0.0
    """Another provider of its failover last accepted a message at this time."""
    failing: Streak = field(default_factory=Streak)
    stalled: Streak = field(default_factory=Streak)
    """These are its failures since it or another provider of its failover accepted a message."""
    error: str = ""
    failed_at: float = 0.0
    lost_at: float = 0.0
    """A delivery last failed without leaving a job at this time: it expired, or was sent by `notify_now`."""
    limit: str = ""
    """This is its lowered limit in the process that asked it last."""

    @property
    def asked_at(self) -> float:
        return max(self.accepted_at, self.failed_at)

    def note_error(self, at: float, error: str) -> None:
        if at >= self.failed_at:
            self.failed_at, self.error = at, error

    def note_failure(self, at: float, error: str, faults: int, victim: str, lasted: float = 0) -> None:
        """A provider that hangs has been failing since the attempt began, which was `lasted` seconds ago."""
        self._extend(at, error, Streak(at - lasted, [at] * faults, {digest(victim)[:6]: at}))

    def note_throttle(self, at: float, error: str, wait: float | None) -> None:
        """A throttle is part of normal sending, unless it lasts or is to last for long."""
        self._extend(at, error, Streak(at, [at] * FAULTS if (wait or 0) > PATIENT_FOR else [], throttled=[at]))

    def _extend(self, at: float, error: str, failure: Streak) -> None:
        self.note_error(at, error)
        self._settle()
        self.failing.add(failure)
        self.stalled.add(failure)

    def add(self, other: "Activity") -> None:
        if other.asked_at >= self.asked_at:
            self.name, self.setting, self.limit = other.name, other.setting, other.limit
        self.note_error(other.failed_at, other.error)
        for name in ("accepted_at", "covered_at", "lost_at"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        if self.accepted_at - self.failed_at > _ERROR_KEPT_SECONDS:
            self.error = ""
        self._settle()
        other._settle()
        self.failing.add(other.failing)
        self.stalled.add(other.stalled)
        self._settle()

    def _settle(self) -> None:
        self.failing.end_at(self.accepted_at)
        self.stalled.end_at(max(self.accepted_at, self.covered_at))


def anonymous(error: str, addresses: Iterable[str]) -> str:
    """The last error is kept for long and sent in alerts, and `forget` does not reach it."""
    return redact(_ADDRESS.sub("***", error), [address.lstrip("+") for address in addresses], limit=400)


def merge(connection: Connection, news: Mapping[Source, Activity], now: float) -> None:
    """Add what a process has seen. A tenant's own provider has a row only while it fails."""
    by_id = {digest(*source): activity for source, activity in news.items()}
    needed = sorted(id for id, new in by_id.items() if new.source.tenant is None or new.failing.since)
    upsert(connection, table, [_row(id, Activity(by_id[id].source), now) for id in needed], replace=())
    locking = by_primary_key(select(table.c.id, table.c.state), table).order_by(table.c.id).with_for_update()
    rows, mended = [], []
    for ids in chunks(sorted(by_id)):
        for id, state in connection.execute(locking.where(table.c.id.in_(ids))).all():
            activity = _decode(state)
            activity.add(by_id[id])
            if activity.source.tenant is None or activity.failing.since:
                rows.append(_row(id, activity, now))
            else:
                mended.append(id)
    upsert(connection, table, rows)
    delete_listed(connection, table, mended)


def read(connection: Connection) -> list[Activity]:
    return list(map(_decode, connection.scalars(select(table.c.state)).all()))


def prune(connection: Connection, now: float) -> int:
    """A tenant's provider that has not been asked for a day may have left its profile."""
    return delete_some(connection, table, table.c.tenant.is_not(None), table.c.updated_at < now - RECENT_SECONDS)


_decode = msgspec.json.Decoder(Activity).decode


def _row(id: str, activity: Activity, now: float) -> dict[str, object]:
    state = msgspec.json.encode(activity).decode()
    return {"id": id, "tenant": activity.source.tenant, "state": state, "updated_at": now}
