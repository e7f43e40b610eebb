"""A user's transaction as a send sees it, and the callbacks that wait for it to end."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from sqlalchemy import Connection

from notify.errors import TransactionError
from notify.store.database import Store

log = logging.getLogger("notify")
READ_ONLY_SECONDS = 5.0
"""A send waits so long for a transaction that has only read, since nobody may be going to end it."""
_ending = threading.RLock()  # reentrant, since a garbage collection can end a hold

inside_send: ContextVar[bool] = ContextVar("notify_inside_send", default=False)
"""Set during a send call, whose own reads open no transaction that a send would have to wait for."""

Callback = Callable[[], object]


@dataclass(slots=True, eq=False)
class CommitCallback:
    """A hold is told once how its transaction has ended."""

    label: str | None
    """The name of the send, for the error that is logged if the session is closed with no commit or rollback."""
    on_commit: Callback | None = None
    on_discard: Callback | None = None
    outermost: bool = True
    """Whether it also waits for a transaction that the session is only a part of."""
    on_doubt: Callback | None = None
    """Called in place of `on_discard` if the reply to the commit was lost."""
    on_write: Callable[[Connection | None], object] | None = None
    """Called before a tentative hold's transaction first writes; with the connection, if `before_commit` will come."""
    on_change: Callback | None = None
    """It is called once, when the session of a tentative callback is first seen to have unflushed changes."""
    before_write: Callable[[list["CommitCallback"]], object] | None = None
    """It is called in place of `then` before a statement writes, and may raise to stop that statement."""
    before_commit: Callable[["Transaction"], object] | None = None
    """Called, perhaps repeatedly, when the transaction is about to commit and can be written in."""
    then: Callable[[list["CommitCallback"]], object] | None = None
    """Called once for all the holds that have been told together, so that they can share one write."""
    tentative: bool = False
    """Its transaction has not written, so every ending counts as a commit."""
    has_changes: Callable[[], bool] | None = None
    """For one that began as tentative: whether the session has changes that it has not flushed."""
    passed_on: bool = False
    """A transaction around the session's own decides its fate."""
    ended: bool = False
    discarded: bool = False


class Transaction:
    """A transaction of the user's that a send follows."""

    waiting_keys: dict[str, str]
    """The owners of the keys that its held jobs will take, by name."""
    tentative_until: float | None = None
    """For one that has only read: when, by `time.monotonic()`, a send stops waiting for it."""

    @property
    def is_busy(self) -> bool:
        """Whether another task or thread is using it, and will call the holds' `before_commit`."""
        return False

    def connection_to(self, store: Store) -> Connection | None:
        """Its connection, if a row written there to the store would share its fate."""
        return None

    def hold(self, hold: CommitCallback) -> None:
        raise NotImplementedError


def commit(holds: Iterable[CommitCallback]) -> None:
    _tell([(hold, hold.on_commit) for hold in holds if end(hold)])


def discard(holds: Iterable[CommitCallback], *, may_block: bool = True) -> None:
    ended = [hold for hold in holds if end(hold)]
    for hold in ended:
        hold.discarded = not _has_not_written(hold)
    # A tentative hold's other callbacks would run users' code in the middle of a garbage collection.
    told = [hold for hold in ended if may_block or hold.discarded or hold.then]
    _tell([(hold, hold.on_discard if hold.discarded else hold.on_commit) for hold in told], may_block)


def doubt(holds: Iterable[CommitCallback]) -> None:
    """The reply to the commit was lost, so the transaction may have committed."""
    _tell([(hold, hold.on_doubt) for hold in holds if hold.on_doubt and not hold.tentative and end(hold)])


def abandon(holds: list[CommitCallback], *, may_block: bool = True) -> None:
    """The session went away with neither commit nor rollback. Empties `holds`."""
    own = [hold for hold in holds if hold.discarded or hold.tentative or not hold.passed_on]
    holds.clear()
    discard(own, may_block=may_block)
    if labels := Counter(hold.label for hold in own if hold.label and hold.discarded):
        log.error(
            "A session or savepoint was closed without commit or rollback, so these were not sent: %s. "
            "Commit it, or pass session=False to send whatever becomes of it.",
            ", ".join(label if count == 1 else f"{label} ({count} times)" for label, count in labels.items()),
        )


def note_changes(holds: Iterable[CommitCallback]) -> None:
    """Those whose session has unflushed changes are told. They stay tentative, since a change can be undone."""
    changed = [hold for hold in holds if hold.on_change and hold.tentative and not _has_not_written(hold)]
    with _ending:  # so that no ending comes between the check and the call
        told = [(hold, hold.on_change) for hold in changed if not hold.ended]
        for hold, on_change in told:
            hold.on_change = None
            if on_change is not None:
                on_change()
    _tell([(hold, None) for hold, _ in told])


def before_write(holds: list[CommitCallback], connection: Connection | None) -> None:
    """A statement is about to write. This raises if it must not."""
    _note_write(holds, connection, may_block=False)
    for check in {hold.before_write for hold in holds if hold.before_write}:
        check([hold for hold in holds if hold.before_write == check and not hold.ended])


def _note_write(holds: Iterable[CommitCallback], connection: Connection | None, *, may_block: bool = True) -> None:
    """From now on only the transaction's commit releases them."""
    with _ending:
        waiting = [hold for hold in holds if hold.tentative and not hold.ended]
        for hold in waiting:
            hold.tentative = False
    _tell([(hold, hold.on_write and partial(hold.on_write, connection)) for hold in waiting], may_block)


def stop_waiting(holds: Iterable[CommitCallback]) -> None:
    """Release those whose transaction has still only read."""
    waiting = [hold for hold in holds if hold.tentative]
    _note_write([hold for hold in waiting if not _has_not_written(hold)], None)
    with _ending:
        ended = [hold for hold in waiting if hold.tentative and end(hold)]
    _tell([(hold, hold.on_commit) for hold in ended])


def end(hold: CommitCallback) -> bool:
    """False if it had ended already."""
    with _ending:
        had_ended, hold.ended = hold.ended, True
    return not had_ended


def _has_not_written(hold: CommitCallback) -> bool:
    return hold.tentative and not (hold.has_changes and hold.has_changes())


def _tell(told: list[tuple[CommitCallback, Callback | None]], may_block: bool = True) -> None:
    sharing: defaultdict[Callable[[list[CommitCallback]], object], list[CommitCallback]] = defaultdict(list)
    for hold, _ in told:
        if hold.then is not None and may_block:
            sharing[hold.then].append(hold)
    # Sends first: an after-commit listener may be slow, or end the process.
    calls = [call for call in told if call[0].then is not None]
    calls += [(own[0], partial(then, own)) for then, own in sharing.items()]
    calls += [call for call in told if call[0].then is None]
    interruption = None
    for hold, callback in calls:
        try:
            if callback is not None:
                callback()
        except Exception:
            # The user's data is saved by now, so commit() must not look as if it had failed.
            log.exception("The transaction committed, but this could not follow it: %s", hold.label or "clean-up")
        except BaseException as error:
            interruption = error  # a cancelled request must not take the other sends with it
    if interruption is not None:
        raise interruption


T = TypeVar("T")
_current: "ContextVar[ForwardedTransaction | None]" = ContextVar("notify_loan", default=None)


class ForwardedTransaction(Transaction):
    """The caller's connection belongs to its thread, so sends wait here and are handed over afterwards."""

    def __init__(self, find: Callable[[], Transaction | None]) -> None:
        self._holds: list[CommitCallback] = []
        self._has_ended = False
        self._refusal: TransactionError | None = None
        try:
            self._real = find()
        except TransactionError as error:  # it matters only to code that sends
            self._real, self._refusal = None, error
        self.waiting_keys = self._real.waiting_keys if self._real else {}
        self.tentative_until = self._real.tentative_until if self._real else None

    async def during(self, awaitable: Awaitable[T]) -> T:
        """Await it in a task of its own."""
        _current.set(self)
        try:
            return await awaitable
        finally:
            self._has_ended = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Hands the sends over, on the caller's thread."""
        real, waiting = self._real, self._holds
        if real is None:
            return
        try:
            for hold in waiting:
                if hold.before_commit is not None:
                    hold.before_commit(real)
        finally:
            for hold in waiting:
                if not hold.ended:
                    real.hold(hold)

    @property
    def is_busy(self) -> bool:
        return not self._has_ended

    def hold(self, hold: CommitCallback) -> None:
        if self._has_ended:  # from a task that was left running
            commit([hold])
        else:
            self._holds.append(hold)

    def _offer(self, tentative: bool) -> Transaction | None:
        if self._has_ended:
            return None
        if self._refusal is not None:
            raise self._refusal
        return self if self._real is not None and (tentative or self.tentative_until is None) else None


def lent(named: object, tentative: bool) -> Transaction | None:
    """For a send that has found no transaction of its own. `named` is its `session=`."""
    forwarded = _current.get()
    return forwarded._offer(tentative) if forwarded is not None and named is None else None
