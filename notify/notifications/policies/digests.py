"""Digests: the open one of each key, its items, and the job that sends it.

An item joins under the open digest's row lock, in the write that ends its own job. Sending first deletes that row, so
from then on none joins, and every attempt has the same id.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, exists, or_, select, update

from notify.clock import moment, new_id
from notify.errors import NotifyError
from notify.jobs import loading
from notify.jobs.attempt import Attempt
from notify.jobs.envelope import NewJob, dump, read_envelope
from notify.jobs.keys import digest
from notify.jobs.kind import ALONE_LANE
from notify.notifications.details import details_of
from notify.notifications.forgetting import Tombstone
from notify.queues.driver import Line
from notify.store import tables
from notify.store.inserts import upsert
from notify.store.sql import PRUNE_STEP, AnyRow, chunks, delete_listed, starts_with

MOST_ITEMS = 5000
MOST_BYTES = 5_000_000
"""A digest that reaches either is full, and the next item opens another."""
_OVERDUE = 86400
"""A broker may have lost the job of a digest that is so late, and what joined it would be lost too."""
_ORPHANS_KEPT = 14 * 86400  # the longest that SQS holds a job
_open, _items, _log = tables.digests, tables.digest_items, tables.deliveries
_OF_THE_ITEM_ALONE = ("digest", "unless_read")


def collect(
    connection: Connection, items: Sequence[Attempt], gone: Mapping[str, Tombstone], now: float
) -> tuple[dict[str, str], list[NewJob]]:
    """Returns the id of each item's digest, and the jobs that are to send those that were opened."""
    by_key: defaultdict[str, list[Attempt]] = defaultdict(list)
    for item in sorted(items, key=lambda item: item.job.id):
        key = details_of(item.envelope)["digest"]["key"]
        # A digest that was opened just as its recipient was forgotten will be skipped, so later items must not join it.
        if tombstone := gone.get(item.envelope.recipient or ""):
            key = digest(key, tombstone.deleted_at)
        by_key[key].append(item)
    homes, senders, rows = {}, [], []
    for key in sorted(by_key):
        id, size, weight, due_at = _lock(connection, key, by_key[key][0])
        for item in by_key[key]:
            is_full = size >= MOST_ITEMS or weight + len(item.job.envelope) > MOST_BYTES
            if not size or is_full or now > due_at + _OVERDUE:
                senders.append(_sender(item, key, now))
                id, size, weight, due_at = senders[-1].id, 0, 0, max(senders[-1].not_before or now, now)
            homes[item.job.id], size, weight = id, size + 1, weight + len(item.job.envelope)
            rows.append(
                {"id": f"{id}/{item.job.id}", "recipient": item.envelope.recipient, "envelope": item.job.envelope}
            )
        state = {"job_id": id, "size": size, "weight": weight, "due_at": due_at}
        connection.execute(update(_open).where(_open.c.id == key).values(state))
    upsert(connection, _items, rows, replace=())
    return homes, senders


def _lock(connection: Connection, key: str, first: Attempt) -> tuple[str, int, int, float]:
    locking = select(_open).where(_open.c.id == key).with_for_update()
    empty = {"id": key, "recipient": first.envelope.recipient, "job_id": "", "size": 0, "weight": 0, "due_at": 0}
    while (row := connection.execute(locking).first()) is None:
        upsert(connection, _open, [empty], replace=())
    return row.job_id, row.size, row.weight, row.due_at


def _sender(first: Attempt, key: str, now: float) -> NewJob:
    details = details_of(first.envelope)
    kept = {name: value for name, value in details.items() if name not in _OF_THE_ITEM_ALONE}
    policy = replace(first.envelope.policy, expires_at=None, retry_by=None)
    envelope = replace(first.envelope, policy=policy, details={**kept, "sends_digest": key}, groups=[], batch=None)
    with suppress(NotifyError, msgspec.DecodeError):  # what this worker cannot read, the digest's own job reports
        envelope.body = _without_notification(first)
    id, line = _new_place(first, now)
    opened_at = min(first.history.first_due or now, now)
    return NewJob(id, line, dump(envelope), not_before=opened_at + details["digest"]["seconds"])


def _without_notification(item: Attempt) -> msgspec.Raw:
    """A copy of it in the digest's job would outlast the item's expiry, and fail all if it became unreadable."""
    loading.read_body(item)
    body = msgspec.json.encode({**item.body, "notification": None} if isinstance(item.body, dict) else item.body)
    if item.envelope.policy.encrypted:
        body = msgspec.json.encode(item.current.app.cipher.encrypt(body))
    return msgspec.Raw(body)


def _new_place(beside: Attempt, now: float) -> tuple[str, Line]:
    channel, line = details_of(beside.envelope)["channel"], beside.job.line
    return f"{new_id(now)}.{channel}", line._replace(lane=channel) if line.lane == ALONE_LANE else line


def split_off(connection: Connection, sender: Attempt, items: Sequence[str], now: float) -> NewJob:
    """Move these items to a digest of their own, and return the job that is to send it."""
    id, line = _new_place(sender, now)
    moves = [{"old": f"{sender.job.id}/{item}", "new": f"{id}/{item}"} for item in items]
    move = update(_items).where(_items.c.id == bindparam("old"))
    connection.execute(move.values(id=bindparam("new"), failed_job=None, orphaned_at=None), moves)
    for chunk in chunks(items):
        waiting = {"job_id": id, "state": "retrying", "updated_at": moment(now)}
        connection.execute(update(_log).where(_log.c.id.in_(chunk)).values(waiting))
    return NewJob(id, line, sender.job.envelope)


def close(connection: Connection, key: str, id: str) -> None:
    connection.execute(delete(_open).where(_open.c.id == key, _open.c.job_id == id))


def items_of(connection: Connection, id: str) -> list[tuple[str, str]]:
    """Each one's delivery id and envelope, oldest first."""
    rows: Sequence[AnyRow] = connection.execute(
        select(_items).where(starts_with(_items.c.id, f"{id}/")).order_by(_items.c.id)
    ).all()
    return [(row.id.partition("/")[2], row.envelope) for row in rows]


def item_ids(connection: Connection, id: str) -> list[str]:
    return [
        each.partition("/")[2]
        for each in connection.scalars(select(_items.c.id).where(starts_with(_items.c.id, f"{id}/")))
    ]


def remove(connection: Connection, id: str, items: Sequence[str]) -> None:
    delete_listed(connection, _items, [f"{id}/{item}" for item in items])


def keep_as_failed(connection: Connection, id: str) -> None:
    own = starts_with(_items.c.id, f"{id}/")
    connection.execute(update(_items).where(own).values(failed_job=id, orphaned_at=None))
    expiring = select(_items.c.id, _items.c.envelope).where(own, _items.c.envelope.contains('"expires_at"'))
    for item in connection.execute(expiring).all():
        with suppress(NotifyError):
            if (expires_at := read_envelope(item.envelope).policy.expires_at) is not None:
                # Dated so that its time as an orphan ends as it expires.
                dated = update(_items).where(_items.c.id == item.id).values(orphaned_at=expires_at - _ORPHANS_KEPT)
                connection.execute(dated)


def prune(connection: Connection, now: float) -> int:
    """A failed digest's items, as they expire or once it has left the failed list.

    In the second case not at once: a retry may be in a broker.
    """
    not_queued, not_failed = (~exists().where(t.c.id == _items.c.failed_job) for t in (tables.jobs, tables.failed_jobs))
    unmarked = or_(_items.c.orphaned_at.is_(None), _items.c.orphaned_at > now)
    failed = select(_items.c.id).where(_items.c.failed_job.is_not(None), not_queued).limit(PRUNE_STEP)
    if ids := connection.scalars(failed.where(unmarked, not_failed)).all():
        connection.execute(update(_items).where(_items.c.id.in_(ids)).values(orphaned_at=now))
        return len(ids)
    is_over = _items.c.orphaned_at < now - _ORPHANS_KEPT
    if ids := connection.scalars(failed.where(is_over)).all():
        # The retry that is on its way will not find them, and so could not end their rows.
        unended = (_log.c.id.in_([id.partition("/")[2] for id in ids]), _log.c.state == "retrying")
        ending = {"state": "skipped", "reason": "expired", "updated_at": moment(now)}
        connection.execute(update(_log).where(*unended).values(ending))
    return delete_listed(connection, _items, ids, is_over)
