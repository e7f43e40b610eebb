"""A provider may report on a message after it has accepted it. The send and the report meet in a row for each part.

Either side may come first, so each writes its own columns and then works out the delivery's state from all the parts.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select, update

from notify._util.clock import moment
from notify.channels.base import Report
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NewJob, dump
from notify.notifications import fallback, suppressions
from notify.notifications.events import NotificationFailed
from notify.store.dialects import PRUNE_STEP, chunks, delete_some, is_listed, upsert
from notify.store.tables import deliveries
from notify.store.tables import parts as table

if TYPE_CHECKING:
    from notify.app import App

_KEPT_SECONDS = 7 * 86400  # carriers give up after three days


class Awaited(NamedTuple):
    delivery_id: str
    channel: str
    parts: Sequence[str]
    logged_as: Sequence[str]
    """These are its rows in the log: its own, or those of a digest's items."""
    fallback: Any


class _Context(msgspec.Struct):
    logged_as: list[str]
    fallback: Any = None


def expect(connection: Connection, sent: Sequence[Awaited], now: float) -> list[str]:
    """Note the parts before the log is written, and return the deliveries that have a report already."""
    rows = [
        {
            "id": f"{one.channel}:{part}",
            "delivery_id": one.delivery_id,
            "noted_at": now,
            "context": dump(_Context(list(one.logged_as), one.fallback)),
            "erase_at": fallback.expiry_of(one.fallback) if one.fallback else None,
        }
        for one in sent
        for part in one.parts
    ]
    rows.sort(key=lambda row: str(row["id"]))
    upsert(connection, table, rows, replace=["delivery_id", "context", "erase_at"])
    early = select(table.c.delivery_id).where(
        is_listed(table.c.id, connection.dialect.name), table.c.state.is_not(None)
    )
    return sorted(set(connection.scalars(early, {"ids": [row["id"] for row in rows]})))


def take(app: "App", enqueuer: Enqueuer, channel: str, report: Report) -> None:
    id, now, failures = f"{channel}:{report.part}", app.clock.now(), list[NotificationFailed]()

    def write(connection: Connection) -> Sequence[NewJob]:
        failures.clear()
        upsert(connection, table, [{"id": id, "noted_at": now}], replace=())
        part = connection.execute(select(table).where(table.c.id == id).with_for_update()).one()
        if part.state in ("delivered", report.state):  # a message that has arrived stays so
            return []
        facts = {"state": report.state, "reason": report.reason, "is_dead": int(report.address_is_dead)}
        connection.execute(update(table).where(table.c.id == id).values(**facts))
        return conclude(connection, enqueuer, part.delivery_id, now, failures) if part.delivery_id else []

    enqueuer.write_now(write)
    for failure in failures:
        app.events.announce(failure)


def conclude(
    connection: Connection, enqueuer: Enqueuer, delivery_id: str, now: float, failures: list[NotificationFailed]
) -> list[NewJob]:
    own = select(table).where(table.c.delivery_id == delivery_id)
    context = msgspec.json.decode(connection.execute(own).all()[0].context, type=_Context)
    # The lock comes before the parts are read, so that of two that report at once the second sees the first.
    logged = connection.execute(
        select(deliveries).where(deliveries.c.id.in_(context.logged_as[:1])).with_for_update()
    ).first()
    parts = connection.execute(own).all()
    failed = next((part for part in parts if part.state == "failed"), None)
    state = "failed" if failed else "delivered" if all(part.state for part in parts) else "sent"
    if logged is None:  # its recipient has been forgotten
        return []
    if logged.route and (dead := next((part for part in parts if part.state == "failed" and part.is_dead), None)):
        suppressions.add(connection, [suppressions.Suppression(logged.route, logged.channel, dead.reason, moment(now))])
    if logged.state == state:
        return []
    for ids in chunks(context.logged_as):
        changes = {"state": state, "reason": failed.reason if failed else None, "updated_at": moment(now)}
        connection.execute(update(deliveries).where(deliveries.c.id.in_(ids)).values(**changes))
    if failed is None:
        return []
    failures.append(
        NotificationFailed(None, None, logged.channel, logged.id, logged.notification, logged.recipient, failed.reason)
    )
    return fallback.start(connection, enqueuer, [context.fallback] if context.fallback else [])


def prune(connection: Connection, now: float) -> int:
    """A fallback that has expired will not go, and may hold a one-time code."""
    expired = connection.execute(select(table).where(table.c.erase_at <= now).limit(PRUNE_STEP)).all()
    for part in expired:
        try:
            context = _Context(msgspec.json.decode(part.context or "", type=_Context).logged_as)
        except msgspec.DecodeError:
            context = _Context([])
        connection.execute(update(table).where(table.c.id == part.id).values(context=dump(context), erase_at=None))
    return len(expired) or delete_some(connection, table, table.c.noted_at < now - _KEPT_SECONDS)
