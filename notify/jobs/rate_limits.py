"""Rate limits count events in sliding windows, in the store, so that a limit holds across processes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select, update

from notify.jobs.envelope import dump
from notify.jobs.keys import digest
from notify.store.dialects import delete_some, upsert
from notify.store.tables import rates as table

_BUCKETS = 50
_TURN = "notify:turn:"
_LATENESS = 0.02


class Rate(NamedTuple):
    limit: int
    per: float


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


class Turn(NamedTuple):
    """A turn says when a waiting job is to come back. It is kept in the job's progress."""

    at: float
    share: float
    """The share is the seconds by which the turn lengthens its waitlist."""
    late: bool


def turn_note(key: str) -> str:
    return _TURN + digest(key)


def give_back_turns(connection: Connection, progresses: Iterable[Mapping[str, Any]], now: float) -> None:
    """Shorten the waitlists that these ended jobs were on, so that nobody waits behind a cleared backlog."""
    unused: defaultdict[str, list[Turn]] = defaultdict(list)
    for progress in progresses:
        for note, stored in progress.items():
            if str(note).startswith(_TURN) and (turn := Turn(*stored)).at > now:
                unused[note.removeprefix(_TURN)].append(turn)
    for name, turns in sorted(unused.items()):
        if stored := connection.scalar(select(table.c.state).where(table.c.name == name).with_for_update()):
            state = msgspec.json.decode(stored, type=Window)
            for waitlist, late in ((state.waitlist, False), (state.late_waitlist, True)):
                shift = sum(turn.share for turn in turns if turn.late == late)
                waitlist[:] = [Bucket(b.opened_at - shift, b.last_at - shift, b.count) for b in waitlist]
            connection.execute(update(table).where(table.c.name == name).values(state=dump(state)))


def peek(connection: Connection, key: str) -> Window:
    stored = connection.scalar(select(table.c.state).where(table.c.name == digest(key)))
    return msgspec.json.decode(stored or "{}", type=Window)


@contextmanager
def window(connection: Connection, key: str, per: float, now: float) -> Iterator[Window]:
    """Yield the window of `key`, locked until the transaction ends and saved on leaving."""
    name = digest(key)
    upsert(connection, table, [{"name": name, "state": "{}", "expires_at": now + per}], replace=["expires_at"])
    state = peek(connection, key)
    yield state
    expires_at = (
        max(now, state.closed_until, *(b.last_at for b in state.waitlist[-1:] + state.late_waitlist[-1:])) + per
    )
    connection.execute(update(table).where(table.c.name == name).values(state=dump(state), expires_at=expires_at))


def count_error(connection: Connection, throttle: Throttle, now: float) -> None:
    rate = Rate(throttle.limit, throttle.per)
    with window(connection, throttle.key, rate.per, now) as errors:
        errors.count(1, rate, now)
        if not errors.room(rate, now):
            errors.buckets, errors.closed_until = [], now + throttle.pause


def prune(connection: Connection, now: float) -> int:
    return delete_some(connection, table, table.c.expires_at < now)
