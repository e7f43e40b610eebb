"""The database queue keeps jobs in the store's `notify_jobs` table, which is also the brokers' outbox."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Executable,
    Integer,
    any_,
    bindparam,
    case,
    cast,
    delete,
    func,
    select,
    true,
    tuple_,
    update,
)
from sqlalchemy.exc import DBAPIError

from notify._util.clock import id_floor
from notify.queues import heads
from notify.queues.base import PUT_OFF, Claims, Partition, PartitionStats, QueuedJob, line_of, partition_of
from notify.queues.heads import EARLIEST, RECENT, SWEEP_WITHIN, WAITING, Heads, Position
from notify.queues.pace import Pace
from notify.store.database import Store
from notify.store.dialects import (
    AnyRow,
    ServerNow,
    Statement,
    by_primary_key,
    chunks,
    is_listed,
    json_items,
    starts_with,
)
from notify.store.rows import delete_listed, insert_rows, update_rows, upsert
from notify.store.tables import addresses
from notify.store.tables import jobs as table
from notify.tenancy import StoredTenant, prefix_in, tenant_text

RELAY_TOKEN = "relay-"
HELD_TOKEN = "held-"
_PARTITIONS_A_CLAIM = 200
_LATE_LEASE = 60.0
_c = table.c
_LEASED = _c.leased_until > 0
_HELD = _c.token.startswith(HELD_TOKEN)
_LAPSED = _LEASED & (_c.leased_until < ServerNow())
_LISTED = _c.id.in_(bindparam("ids", expanding=True))
_FIELDS = (_c.id, _c.line, _c.due_at, _c.envelope, _c.history, _c.crashes, _c.leg)

_FIRST_DUE = (
    select(*_FIELDS)
    .where(WAITING, _c.line == bindparam("line_name"), _c.due_at.between(bindparam("start"), bindparam("due_by")))
    .order_by(_c.due_at)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True)
)
_UPDATE_LISTED = by_primary_key(update(table), table).where(_LISTED)
_LEASE = _UPDATE_LISTED.values(leased_until=ServerNow() + bindparam("lease"), token=bindparam("new_token"))
_LOCK_LISTED = by_primary_key(select(*_FIELDS), table).where(_LISTED).with_for_update(skip_locked=True)
# The order keeps PostgreSQL on the index when its statistics date from a time when every job was running.
_FIRST_LAPSED = (
    select(_c.id, _c.leased_until)
    .where(_c.leased_until > bindparam("after"), _c.leased_until < ServerNow())
    .order_by(_c.leased_until)
    .limit(5000)
)

# Where the database has RETURNING, each is one statement.
_CLAIM = (
    update(table)
    .values(leased_until=ServerNow() + bindparam("lease"), token=bindparam("new_token"))
    .returning(*_FIELDS)
)


@Statement
def _claim_from_one(_dialect: str) -> Executable:
    return _CLAIM.where(_c.id.in_(_FIRST_DUE.with_only_columns(_c.id)))


@Statement
def _claim_from_many(_dialect: str) -> Executable:
    """On PostgreSQL a start has an id too, since finished jobs stay in the index and may share their due time."""
    lists = json_items("lines"), cast(json_items("due_times"), Double), json_items("ids")
    starts = select(*(each.label(name) for each, name in zip(lists, ("line", "due_at", "id"), strict=True))).subquery()
    job = table.alias("job").c
    # A limit that the planner cannot see keeps it from sorting a partition that it takes to be small.
    limit = bindparam("limit", type_=Integer)
    hidden_limit = select(limit).scalar_subquery()
    first_due = (
        select(job.id)
        .where(job.leased_until == 0, job.line == starts.c.line, job.due_at <= bindparam("due_by"))
        .where(tuple_(job.due_at, job.id) >= tuple_(starts.c.due_at, starts.c.id))
        .order_by(job.due_at, job.id)
        .limit(hidden_limit)
        .with_for_update(skip_locked=True)
        .lateral()
    )
    in_turn = select(first_due.c.id).select_from(starts.join(first_due, true())).limit(limit)
    # An array is built once, while PostgreSQL may run an IN's subquery again or join it to a scan.
    return _CLAIM.where(_c.id == any_(func.array(in_turn.scalar_subquery())))


@Statement
def _lock_tokens(dialect: str) -> Executable:
    """Rows are always locked by token and then by id, so renewing and settling cannot deadlock."""
    tokens = by_primary_key(select(_c.id, _c.token), table)
    return tokens.where(is_listed(_c.id, dialect)).order_by(_c.id).with_for_update()


@Statement
def _renew(dialect: str) -> Executable:
    listed = by_primary_key(update(table), table).where(is_listed(_c.id, dialect))
    return listed.values(leased_until=ServerNow() + bindparam("lease"))


@Statement
def _delete_own(dialect: str) -> Executable:
    own: ColumnElement[bool] = is_listed(_c.id, dialect) & (_c.token == bindparam("own_token"))
    if dialect == "postgresql":
        locked = select(_c.id).where(own).order_by(_c.id).with_for_update().correlate(None)
        own = _c.id == any_(func.array(locked.scalar_subquery()))
    return delete(table).where(own).returning(_c.id)


class DatabaseQueue:
    """The database queue pushes, claims and settles rows. A method that takes a connection joins its transaction."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._heads = Heads(store)
        self._all_leases, self._lapsed_after = Pace(10 * _LATE_LEASE), 0.0

    def push(self, connection: Connection, jobs: Sequence[QueuedJob]) -> None:
        insert_rows(connection, table, list(map(_row, jobs)))
        _index_addresses(connection, jobs)

    def push_missing(self, connection: Connection, jobs: Sequence[QueuedJob]) -> None:
        upsert(connection, table, list(map(_row, jobs)), replace=())
        _index_addresses(connection, jobs)

    def push_leased(self, connection: Connection, jobs: Sequence[QueuedJob], until: float) -> None:
        """Store the jobs as leased, in place of any rows that a relay has not yet deleted."""
        in_order = sorted(jobs, key=attrgetter("id"))
        upsert(connection, table, [{**_row(job), "leased_until": until, "token": job.token} for job in in_order])
        _index_addresses(connection, jobs)

    def hold(self, connection: Connection, job: QueuedJob, lease: float) -> None:
        """Store the job as leased under its token, in place of an earlier try at that."""
        self.push_leased(connection, [job], self.store.clock.server_now() + lease)

    def note(self, connection: Connection, job: QueuedJob) -> None:
        """Store the history of a job that is still leased under its token."""
        connection.execute(update(table).where(_c.id == job.id, _c.token == job.token).values(history=job.history))

    def filled_in(self, connection: Connection, pointer: QueuedJob) -> QueuedJob | None:
        """Return the job that stayed here when `pointer` went to a broker, unless it has been cleared."""
        stored = select(_c.envelope, _c.history).where(_c.id == pointer.id, _c.leg == pointer.hop)
        row = connection.execute(stored).first()
        return row and replace(pointer, envelope=row.envelope, history=row.history)

    def heads(self, *, thorough: bool = True) -> dict[Partition, float]:
        return self._heads.look(thorough=thorough)

    def expect(self, partition: Partition, due_at: float, id: str) -> None:
        self._heads.note(partition, (due_at, id))

    def marks(self) -> Iterator[object]:
        # Ids start with the time, so a new job nearly always has the highest.
        with self.store.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()  # it is kept for good, and the pool may be small
            # The driver's own cursor, since this is most of what an idle worker costs.
            own = connection.connection.dbapi_connection
            assert own is not None
            try:
                cursor, pace, mark = own.cursor(), Pace(SWEEP_WITHIN), None
                while True:
                    with pace.turn() as any_age:
                        after = "" if any_age else id_floor(self.store.clock.now() - RECENT)
                        cursor.execute(f"SELECT max(id) FROM {table.name} WHERE id > '{after}'")
                        [(highest,)] = cursor.fetchall()
                    mark = highest if highest or any_age else mark
                    yield mark
            except connection.dialect.loaded_dbapi.Error as error:
                raise DBAPIError(None, None, error) from None
            finally:  # it may be dead by now, and SQLAlchemy would roll it back
                connection.invalidate()  # which does not close one that is detached
                with suppress(connection.dialect.loaded_dbapi.Error):
                    own.close()

    def claim(self, partition: Partition, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]:
        starts = {partition: (EARLIEST, "")}
        return self.store.write_alone(lambda connection: _take(connection, starts, limit, due_by, token, lease))

    def claim_from(
        self, partitions: Sequence[Partition], limit: int, due_by: float, token: str, lease: float
    ) -> tuple[list[QueuedJob], int]:
        # Each is expected to have a job.
        asked = partitions[: min(limit, _PARTITIONS_A_CLAIM)]
        starts = self._heads.begin_claim(asked, due_by)
        jobs = self.store.write_alone(lambda connection: _take(connection, starts, limit, due_by, token, lease))
        emptied = asked if len(jobs) < limit else asked[: asked.index(jobs[-1].partition)]
        self._heads.end_claim({job.partition: job for job in jobs}, emptied, due_by)
        return jobs, len(emptied)

    def claim_listed(self, ids: Sequence[str], token: str, lease: float) -> list[QueuedJob]:
        """Claim these very jobs, due or not, for the `sync` connection."""
        listed = _LOCK_LISTED.where(_c.token.is_(None))
        return self.store.write_alone(lambda c: _lease(c, c.execute(listed, {"ids": ids}).all(), token, lease))

    def renew(self, jobs: Sequence[QueuedJob], lease: float) -> Claims:
        def extend(connection: Connection) -> Claims:
            held = _still_held(connection, jobs)
            for ids in chunks(held):
                _renew.run(connection, ids=ids, lease=lease)
            return held

        return self.store.write_alone(extend)

    def settle(self, connection: Connection, ended: Sequence[QueuedJob], again: Sequence[QueuedJob]) -> Claims:
        """Remove `ended` and requeue `again` as given. Return the claims that still stood."""
        if not again and connection.dialect.update_returning:
            return _remove(connection, ended)
        held = _still_held(connection, [*ended, *again])
        delete_listed(connection, table, [job.id for job in ended if held.get(job.id) == job.token])
        update_rows(connection, table, [{"id": j.id, **_waiting(j)} for j in again if held.get(j.id) == j.token])
        return held

    def lapsed(self) -> list[str]:
        # The leases of finished jobs stay in the index while a long transaction is open, so they are seldom passed.
        with self.store.read() as connection, self._all_leases.turn() as any_age:
            now = self.store.clock.server_now()
            rows = connection.execute(_FIRST_LAPSED, {"after": 0 if any_age else self._lapsed_after}).all()
        self._lapsed_after = max((rows[0].leased_until if rows else now) - _LATE_LEASE, 0)
        return [row.id for row in rows]

    def reclaim(self, ids: Sequence[str]) -> int:
        free = _LOCK_LISTED.with_only_columns(_c.id).where(_LAPSED)
        crash = case((_c.token.startswith(RELAY_TOKEN) | _HELD, 0), else_=1)  # neither had begun to run it
        # In this order, since MySQL lets each assignment see those before it.
        changes = (_c.crashes, _c.crashes + crash), (_c.leased_until, 0), (_c.token, None)
        put_back = _UPDATE_LISTED.ordered_values(*changes)
        return self.store.write_alone(
            lambda c: c.execute(put_back, {"ids": c.scalars(free, {"ids": ids}).all()}).rowcount
        )

    def held_by(self, worker_id: str) -> list[QueuedJob]:
        own = select(*_FIELDS, _c.token).where(_LEASED, _c.token.startswith(worker_id, autoescape=True))
        with self.store.read() as connection:
            return [_job(row, row.token) for row in connection.execute(own)]

    def listed(self, state: str, now: float, limit: int, queue: str | None) -> list[QueuedJob]:
        """List the first `waiting` or `delayed` jobs of the foremost partitions, or some that are `running`."""
        with self.store.read() as connection:
            if state == "running":
                return self.matching(connection, *in_state(state, now, queue), limit=limit)
            firsts = heads.read(connection, until=now) if state == "waiting" else heads.read(connection, after=now)
            partitions = nsmallest(limit, (each for each in firsts if queue in (None, each.queue)), firsts.__getitem__)
            return [
                job
                for partition in partitions
                for job in self.matching(connection, _c.line == line_of(partition), *in_state(state, now), limit=limit)
            ]

    def matching(self, connection: Connection, *conditions: ColumnElement[bool], limit: int) -> list[QueuedJob]:
        return [
            _job(row, "")
            for row in connection.execute(select(*_FIELDS).where(*conditions).order_by(_c.due_at).limit(limit))
        ]

    @staticmethod
    def holds(connection: Connection, id: str, token: str) -> bool:
        return bool(connection.scalar(select(_c.token).where(_c.id == id)) == token)

    def stats(self, now: float) -> list[PartitionStats]:
        def count(condition: ColumnElement[bool]) -> Any:
            return func.count(case((condition, 1)))

        due = WAITING & (_c.due_at <= now)
        delayed = (WAITING & (_c.due_at > now)) | _HELD
        has_failed = _c.history.contains('"errors":[') | _c.history.contains(f'"{PUT_OFF}"')
        oldest, retrying = func.min(case((due, _c.due_at))), count(WAITING & (_c.due_at > now) & has_failed)
        totals = (count(due), count(delayed), count(_LEASED & ~_HELD), oldest, retrying)
        with self.store.read() as connection:
            rows = connection.execute(select(_c.line, *totals).group_by(_c.line))
            return [PartitionStats(partition_of(row[0]), *row[1:]) for row in rows]


def in_state(state: str, now: float, queue: str | None = None) -> list[ColumnElement[bool]]:
    """Match the jobs that are `waiting`, `delayed` or `running`, in one queue or in all."""
    states = {
        "waiting": [WAITING, _c.due_at <= now],
        "delayed": [WAITING, _c.due_at > now],
        "running": [_LEASED, ~_HELD],
    }
    return [*states[state], *([starts_with(_c.line, f"{queue}:")] if queue else [])]


def _take(
    connection: Connection, starts: Mapping[Partition, Position], limit: int, due_by: float, token: str, lease: float
) -> list[QueuedJob]:
    """Lease the first due jobs from those starts on, one partition after another, and return them in that order."""
    lines, rows = list(map(line_of, starts)), list[Any]()
    given = {"due_by": due_by, "new_token": token, "lease": lease}
    if connection.dialect.name == "postgresql":
        due_times, ids = zip(*starts.values(), strict=True)
        rows += _claim_from_many.run(connection, lines=lines, due_times=due_times, ids=ids, limit=limit, **given)
    else:
        returns = connection.dialect.update_returning
        for line, (start, _) in zip(lines, starts.values(), strict=True):
            if len(rows) < limit:
                wanted = {"line_name": line, "start": start, "limit": limit - len(rows), **given}
                rows += _claim_from_one.run(connection, **wanted) if returns else connection.execute(_FIRST_DUE, wanted)
        if not returns:
            _lease(connection, rows, token, lease)
    places = {line: place for place, line in enumerate(lines)}
    rows.sort(key=lambda row: (places[row[1]], row[2], row[0]))
    return [
        QueuedJob(id, partition_of(line), at, text, past, n, token, hop) for id, line, at, text, past, n, hop in rows
    ]


def _lease(connection: Connection, rows: Sequence[AnyRow], token: str, lease: float) -> list[QueuedJob]:
    jobs = [_job(row, token) for row in rows]
    if jobs:
        connection.execute(_LEASE, {"ids": [job.id for job in jobs], "new_token": token, "lease": lease})
    return jobs


def _remove(connection: Connection, jobs: Sequence[QueuedJob]) -> Claims:
    by_token: defaultdict[str, list[str]] = defaultdict(list)
    for job in jobs:
        by_token[job.token].append(job.id)
    held = {}
    for token in sorted(by_token):
        held.update({id: token for (id,) in _delete_own.run(connection, ids=by_token[token], own_token=token)})
    return held


def _still_held(connection: Connection, jobs: Sequence[QueuedJob]) -> Claims:
    claims = {(job.id, job.token) for job in jobs}
    return {
        id: token
        for _, claim in groupby(sorted(jobs, key=attrgetter("token", "id")), attrgetter("token"))
        for ids in chunks(job.id for job in claim)
        for id, token in _lock_tokens.run(connection, ids=ids)
        if (id, token) in claims
    }


def _row(job: QueuedJob) -> dict[str, Any]:
    recipient = _recipient_in(job.envelope) if '"recipient":"' in job.envelope else None
    return {"id": job.id, "envelope": job.envelope, "leg": job.hop, "recipient": recipient, **_waiting(job)}


class _Addressed(msgspec.Struct):
    recipient: Annotated[str, msgspec.Meta(max_length=255)] | None = None


_decode_addressed = msgspec.json.Decoder(_Addressed).decode


def _recipient_in(envelope: str) -> str | None:
    try:
        return _decode_addressed(envelope).recipient
    except msgspec.DecodeError:
        return None  # the worker reports it


class _WithAddressees(msgspec.Struct):
    details: dict[str, Any] = {}
    tenant: StoredTenant | None = None


def addressees_in(details: Mapping[str, Any]) -> list[str]:
    """Return the keys, without a tenant, under which the address index has a delivery from its send call on."""
    own: str | None = details.get("addressee")
    return list(dict.fromkeys([*([own.removeprefix(prefix_in(own))] if own else []), *details.get("addressees", ())]))


def _index_addresses(connection: Connection, jobs: Sequence[QueuedJob]) -> None:
    rows = []
    for job in sorted((job for job in jobs if '"addressee' in job.envelope), key=attrgetter("id")):
        with suppress(msgspec.DecodeError):  # the worker reports it
            envelope = msgspec.json.decode(job.envelope, type=_WithAddressees)
            own = {"delivery_id": job.id, "tenant": tenant_text(envelope.tenant)}
            rows += [{"addressee": key, **own} for key in addressees_in(envelope.details)]
    upsert(connection, addresses, rows, replace=())


def _waiting(job: QueuedJob) -> dict[str, Any]:
    return {
        "line": line_of(job.partition),
        "due_at": job.due_at,
        "history": job.history,
        "crashes": job.crashes,
        "leased_until": 0,
        "token": None,
    }


def _job(row: AnyRow, token: str) -> QueuedJob:
    id, partition, due_at, envelope, history, crashes, hop = row[:7]
    return QueuedJob(id, partition_of(partition), due_at, envelope, history, crashes, token, hop)
