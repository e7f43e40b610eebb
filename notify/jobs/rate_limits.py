"""Rate limits count events in sliding windows, in the store, so that a limit holds across processes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Double, Executable, bindparam, cast, literal, select, update
from sqlalchemy.dialects import postgresql

from notify.errors import Release, StoreError
from notify.jobs.envelope import dump
from notify.jobs.keys import digest
from notify.jobs.options import Rate
from notify.store.dialects import Statement, is_listed, is_mysql, json_items
from notify.store.rows import delete_some, upsert
from notify.store.tables import rates as table

if TYPE_CHECKING:
    from notify.store.database import Store

_BUCKETS = 50
_TURN = "notify:turn:"
_LATENESS = 0.02
_NO_ROW = ("", "{}", 0.0, None)


class Throttle(NamedTuple):
    """A throttle closes its key for `pause` seconds after `limit` errors within `per` seconds."""

    key: str
    limit: int
    per: float
    pause: float


class Bucket(msgspec.Struct, array_like=True):
    opened_at: float
    last_at: float
    count: int


class Window(msgspec.Struct, omit_defaults=True):
    """A window holds the recent events of one key, and the turns given to the jobs that wait for it."""

    buckets: list[Bucket] = []
    """Events close in time share a bucket, and count as of its last. That keeps the row small, and errs safely."""
    waitlist: list[Bucket] = msgspec.field(default_factory=list, name="line")
    """The waitlist holds the last turns given to waiting jobs: the window as it is to be once they have all run."""
    late_waitlist: list[Bucket] = msgspec.field(default_factory=list, name="late_line")
    """The late waitlist is for jobs that found the window full at their turn. They go before the others."""
    closed_until: float = 0.0
    held: dict[str, float] = {}
    """These deliveries hold a place under a cap, each until a time."""
    has_waiters: bool = False

    def room(self, rate: Rate, now: float) -> int:
        self.buckets = [bucket for bucket in self.buckets if bucket.last_at + rate.per > now]
        return max(rate.limit - sum(bucket.count for bucket in self.buckets), 0)

    def opens_in(self, rate: Rate, now: float) -> float:
        return 0.0 if self.room(rate, now) else self.buckets[0].last_at + rate.per - now

    def count(self, events: int, rate: Rate, now: float) -> None:
        if self.buckets and now - self.buckets[-1].opened_at < rate.per / _BUCKETS:
            self.buckets[-1].last_at = max(now, self.buckets[-1].last_at)
            self.buckets[-1].count += events
        elif events:
            self.buckets.append(Bucket(now, now, events))

    def refund(self, events: int, counted_at: float) -> None:
        for bucket in self.buckets:
            if bucket.last_at >= counted_at:
                taken = min(events, bucket.count)
                bucket.count, events = bucket.count - taken, events - taken
        self.buckets = [bucket for bucket in self.buckets if bucket.count]

    def expires_at(self, per: float, now: float) -> float:
        last = max(now, self.closed_until)
        if self.waitlist or self.late_waitlist:
            last = max(last, *(each[-1].last_at for each in (self.waitlist, self.late_waitlist) if each))
        return max(last + per, *self.held.values()) if self.held else last + per

    def has_waitlist(self, now: float, *, late: bool) -> bool:
        waitlist = self.late_waitlist if late else self.waitlist
        return bool(waitlist) and waitlist[-1].last_at > now

    def next_turn(self, rate: Rate, now: float, *, late: bool) -> "Turn":
        """Join the end of a waitlist."""
        waitlist = self.late_waitlist if late else self.waitlist
        if not self.has_waitlist(now, late=late):
            waitlist[:] = map(copy, self.buckets)
        if late:
            # Each round starts a little after its turn. Allowing for that keeps these jobs from missing again.
            rate = Rate(rate.limit, rate.per + rate.per / _BUCKETS + _LATENESS)
        plan = Window(waitlist)
        at = max(now, waitlist[-1].last_at) if waitlist else now
        if not plan.room(rate, at):
            at = plan.buckets[0].last_at + rate.per
            plan.room(rate, at)
        plan.count(1, rate, at)
        waitlist[:] = plan.buckets
        return Turn(at, rate.per / rate.limit, late)


_decode = msgspec.json.Decoder(Window).decode


class Turn(NamedTuple):
    """A turn says when a waiting job is to come back. It is kept in the job's progress."""

    at: float
    share: float
    """The share is the seconds by which the turn lengthens its waitlist."""
    late: bool


class Request(NamedTuple):
    """A request is one job's wish to start under one limit. `RateLimited.request` makes it."""

    key: str
    rate: Rate
    progress: dict[str, Any]
    """The job's progress keeps its turn while it waits."""
    can_come_back: bool
    """A job under `dispatch_now` cannot, so it joins no waitlist."""
    patience: float
    """A job that comes back for its turn less than these seconds early keeps its place."""


def admit(store: "Store", requests: Sequence[Request]) -> list[Release | float]:
    """Answer the requests in their order, in one transaction of at most three statements. It blocks.

    An answer of 0 lets the job start, and has counted it as of now. A `Release` is for the job to raise. Any other
    number is the seconds, within the request's patience, after which to ask again for a job that is early for its turn.
    """
    names = [digest(request.key) for request in requests]

    def ask(connection: Connection) -> list[Turn | float]:
        periods = {name: request.rate.per for name, request in zip(names, requests, strict=True)}
        with windows(connection, periods, now := store.clock.now()) as found:
            return [_answer(found[n], each, _TURN + n, now) for n, each in zip(names, requests, strict=True)]

    try:
        answers = store.transact(ask) if requests else []
    except StoreError as error:
        return [Release(str(error)) for _ in requests]
    results: list[Release | float] = []
    for name, request, answer in zip(names, requests, answers, strict=True):
        if isinstance(answer, Turn):
            request.progress[_TURN + name] = list(answer)
            results.append(Release("rate limited", after=max(answer.at - store.clock.now(), 0)))
            continue
        if not answer:
            request.progress.pop(_TURN + name, None)
        results.append(answer)
    return results


def _answer(window: Window, request: Request, note: str, now: float) -> Turn | float:
    rate, turn = request.rate, Turn(*request.progress[note]) if note in request.progress else None
    waiting, late = window.has_waitlist(now, late=False), window.has_waitlist(now, late=True)
    is_next = not request.can_come_back or (not (waiting or late) if turn is None else turn.late or not late)
    wait = window.opens_in(rate, now)
    if is_next and not wait:
        window.count(1, rate, now)
        return 0.0
    if not request.can_come_back:
        return Turn(now + wait, 0.0, late=False)
    if is_next and turn is not None and wait < request.patience:
        return wait
    return window.next_turn(rate, now, late=turn is not None or (late and not waiting))


def give_back_turns(connection: Connection, progresses: Iterable[Mapping[str, Any]], now: float) -> None:
    """Shorten the waitlists that these ended jobs were on, so that nobody waits behind a cleared backlog."""
    unused: defaultdict[str, list[Turn]] = defaultdict(list)
    for progress in progresses:
        for note, stored in progress.items():
            if str(note).startswith(_TURN) and (turn := Turn(*stored)).at > now:
                unused[note.removeprefix(_TURN)].append(turn)
    for name, turns in sorted(unused.items()):
        if stored := connection.scalar(select(table.c.state).where(table.c.name == name).with_for_update()):
            state = _decode(stored)
            for waitlist, late in ((state.waitlist, False), (state.late_waitlist, True)):
                shift = sum(turn.share for turn in turns if turn.late == late)
                waitlist[:] = [Bucket(b.opened_at - shift, b.last_at - shift, b.count) for b in waitlist]
            connection.execute(update(table).where(table.c.name == name).values(state=dump(state)))


def peek(store: "Store", keys: Sequence[str]) -> list[Window]:
    names = list(map(digest, keys))
    stored = {row[0]: row[1] for row in store.query(lambda connection: _states.run(connection, ids=list(set(names))))}
    return [_decode(stored.get(name, "{}")) for name in names]


@contextmanager
def window(connection: Connection, key: str, per: float, now: float) -> Iterator[Window]:
    """Yield the window of `key`, locked until the transaction ends and saved on leaving."""
    with windows(connection, {(name := digest(key)): per}, now) as found:
        yield found[name]


@contextmanager
def windows(
    connection: Connection, periods: Mapping[str, float], now: float, recipients: Mapping[str, str | None] = {}
) -> Iterator[dict[str, Window]]:
    """Yield the windows with these names, as `window` does. One that counts for a recipient is erased with it."""
    # Sorted, so that two workers cannot deadlock. They are written as given, so that a commit's rows share pages.
    stored = {row[0]: row for row in _lock(connection, sorted(periods), now)}
    found = {name: _decode(stored[name][1]) if name in stored else Window() for name in periods}
    yield found
    rows, changes_indexes = [], False
    for name, each in found.items():
        # An expiry is never brought forward, so that most changes leave its index alone.
        _, _, old_expiry, old_recipient = stored.get(name, _NO_ROW)
        expires_at = max(each.expires_at(periods[name], now), old_expiry)
        recipient = recipients.get(name) if each.buckets or each.held else None
        changes_indexes = changes_indexes or expires_at != old_expiry or recipient != old_recipient
        rows.append({"name": name, "state": dump(each), "expires_at": expires_at, "recipient": recipient})
    upsert(connection, table, rows, None if changes_indexes else ["state"])


def _lock(connection: Connection, names: Sequence[str], now: float) -> Sequence[Any]:
    """Lock and read the rows with these names. SQLite's writer holds the one lock already."""
    if connection.dialect.name == "postgresql":
        return _lock_and_read.run(connection, ids=names, now=now)
    if is_mysql(connection):
        upsert(connection, table, [{"name": name, "state": "{}", "expires_at": now} for name in names], replace=())
    return _states.run(connection, ids=names)


@Statement
def _lock_and_read(_dialect: str) -> Executable:
    new = select(json_items("ids"), literal("{}"), cast(bindparam("now"), Double))
    insert = postgresql.insert(table).from_select(["name", "state", "expires_at"], new)
    return insert.on_conflict_do_update(index_elements=["name"], set_={"state": table.c.state}).returning(table)


@Statement
def _states(dialect: str) -> Executable:
    return select(table).where(is_listed(table.c.name, dialect))


def count_error(connection: Connection, throttle: Throttle, now: float) -> None:
    rate = Rate(throttle.limit, throttle.per)
    with window(connection, throttle.key, rate.per, now) as errors:
        errors.count(1, rate, now)
        if not errors.room(rate, now):
            errors.buckets, errors.closed_until = [], now + throttle.pause


def prune(connection: Connection, now: float) -> int:
    return delete_some(connection, table, table.c.expires_at < now)
