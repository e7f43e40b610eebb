"""A partition's head is its first waiting job. Workers look for heads many times a second, so a look must be cheap.

Reading them all costs an index probe for each partition. While a long transaction is open, it also passes over every
job that has finished since. So a sweep, which does that, is paced. Between sweeps the heads are remembered, and
corrected by the newest jobs and by what this process claims and requeues. Only a sweep finds an old job that someone
else has put back or committed late.
"""

from collections import deque
from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, Executable, FromClause, bindparam, func, select, true

from notify._util.clock import id_floor
from notify.queues.base import Partition, QueuedJob, line_of, partition_of
from notify.queues.pace import Pace
from notify.store.database import Store
from notify.store.dialects import Statement, is_listed, is_mysql, listed_keys
from notify.store.tables import jobs as table

Position = tuple[float, str]
"""A position in a partition is a due time and an id."""

EARLIEST, LATEST = -1e300, 1e300
RECENT = 2.0
"""A job is recent for this many seconds after its send call."""
SWEEP_WITHIN = 5.0
_NEWEST = 500
_PAGE = 100
_c = table.c
WAITING = _c.leased_until == 0
_IN_ORDER = select(_c.line, _c.due_at).where(WAITING, _c.due_at > bindparam("after")).order_by(_c.line, _c.due_at)
_IN_TIME = WAITING & (_c.due_at > bindparam("after")) & (_c.due_at <= bindparam("until"))


def _heads_of(line: ColumnElement[str], lines: FromClause) -> Executable:
    head = select(_c.due_at).where(_IN_TIME, _c.line == line).order_by(_c.due_at).limit(1).scalar_subquery()
    return select(line, head).select_from(lines).where(head.is_not(None))


@Statement
def _all_heads(dialect: str) -> Executable:
    if dialect == "postgresql":
        # With one probe for both columns, finished jobs are passed only once.
        head = _IN_ORDER.limit(1)
        heads = select(head.subquery()).cte("heads", recursive=True)
        after = head.where(_c.line > heads.c.line).correlate(heads).lateral()
        heads = heads.union_all(select(after).select_from(heads.join(after, true())))
        return select(heads).where(heads.c.due_at <= bindparam("until"))
    first = select(_c.line).where(WAITING).order_by(_c.line).limit(1)
    lines = select(first.scalar_subquery().label("line")).cte("lines", recursive=True)
    following = first.where(_c.line > lines.c.line).scalar_subquery()
    lines = lines.union_all(select(following).select_from(lines).where(lines.c.line.is_not(None)))
    return _heads_of(lines.c.line, lines)


@Statement
def _next_heads(_dialect: str) -> Executable:
    """MySQL limits recursion, so it reads a page of the index at a time, and skips the rest of the last partition."""
    job = _IN_ORDER.where(_c.line > bindparam("last")).limit(_PAGE).subquery("page").c
    return select(job.line, func.min(job.due_at)).group_by(job.line).order_by(job.line)


@Statement
def _listed_heads(dialect: str) -> Executable:
    if dialect in ("mysql", "mariadb"):
        return select(_c.line, func.min(_c.due_at)).where(_IN_TIME, is_listed(_c.line, dialect)).group_by(_c.line)
    lines = listed_keys(dialect).subquery("lines")
    return _heads_of(lines.c.value, lines)


@Statement
def _newest(_dialect: str) -> Executable:
    # Ids start with the time of the send.
    by_id = select(_c.id, _c.line, _c.due_at, _c.leased_until).where(_c.id > bindparam("after")).order_by(_c.id.desc())
    job = by_id.limit(_NEWEST).subquery("newest").c
    return select(job.line, func.min(job.due_at), func.min(job.id)).where(job.leased_until == 0).group_by(job.line)


def read(connection: Connection, after: float = EARLIEST, until: float = LATEST) -> dict[Partition, float]:
    """Return the first due time of each partition between those two."""
    if is_mysql(connection):
        rows: list[tuple[str, float]] = []
        while page := _next_heads.run(connection, last=rows[-1][0] if rows else "", after=after):
            rows += page
    else:
        rows = [*_all_heads.run(connection, after=after, until=until)]
    return {partition_of(line): due_at for line, due_at in rows if due_at <= until}


class Heads:
    """These are the heads as this process knows them. What a race between its threads loses, the next sweep finds."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._starts: dict[Partition, Position] = {}
        """No job is known to wait before these."""
        self._found: dict[Partition, Position] = {}
        """Looks have found these since the partition's last claim began, so that claim may not have seen them."""
        self._emptied: dict[Partition, float] = {}
        """These had no more jobs that were due by then, but may have later ones."""
        self._noted: deque[tuple[Partition, Position]] = deque()
        self._sweeps, self._late_commits = Pace(SWEEP_WITHIN), Pace(SWEEP_WITHIN)

    def look(self, *, thorough: bool) -> dict[Partition, float]:
        """Return the heads. Unless it is `thorough`, they may be too early, and distant ones are left out."""
        noted = [self._noted.popleft() for _ in range(len(self._noted))]
        emptied, self._emptied = self._emptied, {}
        with self._store.read() as connection, self._sweeps.turn(forced=thorough) as sweeps:
            now = self._store.clock.now()
            until = LATEST if thorough else now + 2 * SWEEP_WITHIN
            if sweeps:
                heads = read(connection, until=until)
                self._found = {partition: (due_at, "") for partition, due_at in heads.items()}
                self._starts = self._found.copy()
                return heads
            with self._late_commits.turn() as any_age:
                rows = [*_newest.run(connection, after="" if any_age else id_floor(now - RECENT))]
            if emptied:
                lines, after = list(map(line_of, emptied)), min(emptied.values())
                rows += [(*row, "") for row in _listed_heads.run(connection, ids=lines, after=after, until=until)]
        for partition, position in noted + [(partition_of(line), (at, id)) for line, at, id in rows if at <= until]:
            for known in (self._found, self._starts):
                known[partition] = min(position, known.get(partition, position))
        return {partition: start[0] for partition, start in self._starts.copy().items()}

    def note(self, partition: Partition, position: Position) -> None:
        self._noted.append((partition, position))

    def begin_claim(self, partitions: Sequence[Partition], due_by: float) -> dict[Partition, Position]:
        """Return where in each partition a claim is to start."""
        for partition in partitions:
            self._found.pop(partition, None)
        return {partition: self._starts.get(partition, (due_by - RECENT, "")) for partition in partitions}

    def end_claim(self, last: Mapping[Partition, QueuedJob], emptied: Sequence[Partition], due_by: float) -> None:
        for partition, job in last.items():
            position = job.due_at, job.id
            self._starts[partition] = min(position, self._found.get(partition, position))
        for partition in emptied:
            self._emptied[partition] = due_by
            if found := self._found.get(partition):
                self._starts[partition] = found
            else:
                self._starts.pop(partition, None)
