"""A digest collects the items of one key while it is open, and has a job that sends it.

An item joins under the open digest's row lock, in the write that ends its own job. Sending first deletes that row, so
from then on none joins, and every attempt has the same id.

The keys that a digest had under the aliases of its classes get forwarding rows: their size is 0, and their `job_id` is
the key of the open row. So items that were queued by code from before a rename find it too.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, Executable, bindparam, exists, func, or_, select, update

from notify._util.clock import moment, new_id
from notify.errors import NotifyError
from notify.jobs import blobs
from notify.jobs.envelope import NewJob, dump, read_envelope
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.handler import QUARANTINE_LANE
from notify.jobs.keys import digest
from notify.jobs.tombstones import Tombstone, of_recipient
from notify.notifications.delivery.details import details_of
from notify.queues.base import Partition
from notify.store import tables
from notify.store.dialects import Statement, chunks, is_listed, starts_with, with_prefixes
from notify.store.rows import PRUNE_STEP, delete_listed, delete_rows, delete_some, upsert

MOST_ITEMS = 5000
MOST_BYTES = 5_000_000
"""A digest that reaches either is full, and the next item opens another."""
_OVERDUE = 86400
"""A broker may have lost the job of a digest that is so late, and what joined it would be lost too."""
_ORPHANS_KEPT = 14 * 86400  # the longest that SQS holds a job
_open, _items, _log = tables.digests, tables.digest_items, tables.deliveries
_SIZES = select(_items.c.id, func.length(_items.c.envelope))
_OF_THE_ITEM_ALONE = ("digest", "unless_read", "topic")


class _Row(msgspec.Struct):
    """A row is that of an open digest, or one that forwards to it."""

    id: str
    recipient: str | None
    job_id: str = ""
    size: int = 0
    weight: int = 0
    due_at: float = 0.0


def collect(
    connection: Connection, items: Sequence[Attempt], gone: Mapping[str, Tombstone], now: float
) -> tuple[dict[str, str], list[NewJob]]:
    """Return the id of each item's digest, and the jobs that are to send those that were opened."""
    by_keys: defaultdict[tuple[str, ...], list[Attempt]] = defaultdict(list)
    for item in sorted(items, key=lambda item: item.job.id):
        details = details_of(item.envelope)["digest"]
        names = (details["key"], *details.get("aliases", ()))
        # A digest that was opened just as its recipient was forgotten will be skipped, so later items must not join it.
        if tombstone := of_recipient(gone, item.envelope):
            names = tuple(digest(name, tombstone.deleted_at) for name in names)
        by_keys[names].append(item)
    locked = _lock(connection, {name: own[0] for names, own in by_keys.items() for name in names})
    homes, senders, rows = {}, [], []
    for names, own in sorted(by_keys.items()):
        home = _open_among(connection, names, locked)
        for item in own:
            weight = weight_of(item)
            is_full = home.size >= MOST_ITEMS or home.weight + weight > MOST_BYTES
            if not home.size or is_full or now > home.due_at + _OVERDUE:
                senders.append(sender := _sender(item, home.id, now))
                home.job_id, home.size, home.weight, home.due_at = sender.id, 0, 0, max(sender.not_before or now, now)
            homes[item.job.id], home.size, home.weight = home.job_id, home.size + 1, home.weight + weight
            rows.append(
                {
                    "id": f"{home.job_id}/{item.job.id}",
                    "recipient": item.envelope.recipient,
                    "envelope": item.job.envelope,
                    "blob_owner": blobs.owner_in(item.envelope),
                }
            )
        for name in names:
            if not locked[name].size:
                locked[name].job_id, locked[name].due_at = home.id, home.due_at
    upsert(connection, _open, list(map(asdict, locked.values())))
    upsert(connection, _items, rows, replace=())
    return homes, senders


def weight_of(item: Attempt) -> int:
    return len(item.job.envelope) + sum(ref.size for ref in (item.envelope.blobs or {}).values())


def _lock(connection: Connection, firsts: Mapping[str, Attempt]) -> dict[str, _Row]:
    """Lock the rows of these keys, and add those that are missing. In one order, so two workers cannot deadlock."""
    empty = [asdict(_Row(key, firsts[key].envelope.recipient)) for key in sorted(firsts)]
    upsert(connection, _open, empty, replace=["recipient"])
    return {row[0]: _Row(*row) for row in _listed.run(connection, ids=list(firsts))}


@Statement
def _listed(dialect: str) -> Executable:
    return select(_open).where(is_listed(_open.c.id, dialect))


def _open_among(connection: Connection, names: Sequence[str], locked: dict[str, _Row]) -> _Row:
    """Return the digest that is open under one of these names, or else the row for a new one."""
    rows = [locked[name] for name in names]
    for target in sorted({row.job_id for row in rows if row.job_id and not row.size}.difference(names)):
        locking = select(_open).where(_open.c.id == target).with_for_update()
        if target not in locked and (found := connection.execute(locking).first()):
            locked[target] = _Row(*found)
        rows += [locked[target]] if target in locked else []
    return next((row for row in rows if row.size), rows[0])


def _sender(first: Attempt, key: str, now: float) -> NewJob:
    details = details_of(first.envelope)
    kept = {name: value for name, value in details.items() if name not in _OF_THE_ITEM_ALONE}
    policy = replace(first.envelope.policy, expires_at=None, retry_by=None)
    envelope = replace(first.envelope, policy=policy, details={**kept, "sends_digest": key}, groups=[], batch=None)
    envelope.blobs = None
    with suppress(NotifyError, msgspec.DecodeError):  # what this worker cannot read, the digest's own job reports
        envelope.body = _without_notification(first)
    id, partition = _new_place(first, now)
    opened_at = min(first.history.first_due or now, now)
    due_at = details["digest"].get("due_at", opened_at + details["digest"]["seconds"])
    return NewJob(id, partition, dump(envelope), not_before=due_at)


def _without_notification(item: Attempt) -> msgspec.Raw:
    """A digest's job holds no notification, which would outlast its expiry and fail all items if unreadable."""
    loading.read_body(item)
    # Nor does it hold the route of the send call, since the address may change before it goes.
    left_out = {"notification": None, "own_route": None}
    body = msgspec.json.encode({**item.body, **left_out} if item.body else None)
    if item.envelope.policy.encrypted:
        body = msgspec.json.encode(item.current.app.cipher.encrypt(body))
    return msgspec.Raw(body)


def _new_place(beside: Attempt, now: float) -> tuple[str, Partition]:
    channel, partition = details_of(beside.envelope)["channel"], beside.job.partition
    return f"{new_id(now)}.{channel}", partition._replace(
        lane=channel
    ) if partition.lane == QUARANTINE_LANE else partition


def split_off(connection: Connection, sender: Attempt, envelope: str, items: Sequence[str], now: float) -> NewJob:
    """Move these items to a digest of their own, and return the job that is to send it."""
    id, partition = _new_place(sender, now)
    moves = [{"old": f"{sender.job.id}/{item}", "new": f"{id}/{item}"} for item in items]
    move = update(_items).where(_items.c.id == bindparam("old"))
    connection.execute(move.values(id=bindparam("new"), failed_job=None, orphaned_at=None), moves)
    for chunk in chunks(items):
        waiting = {"job_id": id, "state": "retrying", "updated_at": moment(now)}
        connection.execute(update(_log).where(_log.c.id.in_(chunk)).values(waiting))
    return NewJob(id, partition, envelope)


def close(connection: Connection, senders: Iterable[Attempt]) -> None:
    rows = [{"id": details_of(sender.envelope)["sends_digest"], "job_id": sender.job.id} for sender in senders]
    delete_rows(connection, _open, rows)


def item_sizes(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return for each digest the delivery ids of its items, oldest first, with the lengths of their envelopes."""
    found: dict[str, dict[str, int]] = {id: {} for id in ids}
    for own, size in sorted(map(tuple, with_prefixes(connection, _SIZES, (f"{id}/" for id in ids)))):
        id, _, item = own.partition("/")
        found[id][item] = size
    return found


def items_of(connection: Connection, ids: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """Return the delivery ids and envelopes of the first digests' items, until they make about one full digest."""
    wanted, size = dict[str, list[str]](), 0
    for id, sizes in item_sizes(connection, ids).items():
        wanted[id] = [f"{id}/{item}" for item in sizes]
        if (size := size + sum(sizes.values())) >= MOST_BYTES:
            break
    texts = {own: text for some in chunks(chain(*wanted.values())) for own, text in _texts.run(connection, ids=some)}
    return {id: [(own.partition("/")[2], texts[own]) for own in items if own in texts] for id, items in wanted.items()}


@Statement
def _texts(dialect: str) -> Executable:
    return select(_items.c.id, _items.c.envelope).where(is_listed(_items.c.id, dialect))


def remove(connection: Connection, items: Mapping[str, Iterable[str]]) -> None:
    """Delete items, which are given by their digest."""
    delete_listed(connection, _items, [f"{id}/{item}" for id, own in items.items() for item in own])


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
    """Delete a failed digest's items, as they expire or once it has left the failed list.

    In the second case not at once: a retry may be in a broker. Forwarding rows go once their digest is overdue.
    """
    if forwarding := delete_some(connection, _open, _open.c.size == 0, _open.c.due_at < now - _OVERDUE):
        return forwarding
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
