"""A send follows the user's transaction through callbacks that wait for it to end."""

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
_ending = threading.RLock()  # reentrant, since a garbage collection can end a callback

inside_send: ContextVar[bool] = ContextVar("notify_inside_send", default=False)
"""The flag is set during a send call, whose own reads open no transaction that a send would have to wait for."""

Callback = Callable[[], object]


class InsideSend:
    """This block sets `inside_send`."""

    def __enter__(self) -> None:
        self._token = inside_send.set(True)

    def __exit__(self, *_: object) -> None:
        inside_send.reset(self._token)


@dataclass(slots=True, eq=False)
class CommitCallback:
    """A commit callback is told once how its transaction has ended."""

    label: str | None
    """The label names the send in the error that is logged if the session is closed with no commit or rollback."""
    on_commit: Callback | None = None
    on_discard: Callback | None = None
    outermost: bool = True
    """An outermost callback also waits for a transaction that the session is only a part of."""
    on_doubt: Callback | None = None
    """This is called in place of `on_discard` if the reply to the commit was lost."""
    on_write: Callable[[Connection | None], object] | None = None
    """This is called before a tentative callback's first write, with the connection if `before_commit` will come."""
    on_change: Callback | None = None
    """It is called once, when the session of a tentative callback is first seen to have unflushed changes."""
    before_write: Callable[[list["CommitCallback"]], object] | None = None
    """It is called in place of `then` before a statement writes, and may raise to stop that statement."""
    before_commit: Callable[["Transaction"], object] | None = None
    """This is called, perhaps repeatedly, when the transaction is about to commit and can be written in."""
    then: Callable[[list["CommitCallback"]], object] | None = None
    """This is called once for all the callbacks that were told together, so that they can share one write."""
    tentative: bool = False
    """A tentative callback's transaction has not written, so every ending counts as a commit."""
    has_changes: Callable[[], bool] | None = None
    """A callback that began as tentative asks this whether the session has unflushed changes."""
    passed_on: bool = False
    """A transaction around the session's own decides its fate."""
    ended: bool = False
    discarded: bool = False


class Transaction:
    """A transaction is the user's, and a send follows it."""

    waiting_keys: dict[str, str]
    """The waiting keys are those that its held jobs will take, with their owners."""
    tentative_until: float | None = None
    """A send stops waiting for a transaction that has only read at this `time.monotonic()`."""

    @property
    def is_busy(self) -> bool:
        """A transaction is busy while another task or thread uses it. That one will call `before_commit`."""
        return False

    def connection_to(self, store: Store) -> Connection | None:
        """The connection is given if a row written on it to the store would commit with the transaction."""
        return None

    def hold(self, callback: CommitCallback) -> None:
        raise NotImplementedError


def commit(pending: Iterable[CommitCallback]) -> None:
    _tell([(callback, callback.on_commit) for callback in pending if end(callback)])


def discard(pending: Iterable[CommitCallback], *, may_block: bool = True) -> None:
    ended = [callback for callback in pending if end(callback)]
    for callback in ended:
        callback.discarded = not _has_not_written(callback)
    # A tentative callback's functions would run users' code in the middle of a garbage collection.
    told = [callback for callback in ended if may_block or callback.discarded or callback.then]
    _tell(
        [(callback, callback.on_discard if callback.discarded else callback.on_commit) for callback in told], may_block
    )


def doubt(pending: Iterable[CommitCallback]) -> None:
    """The reply to the commit was lost, so the transaction may have committed."""
    _tell(
        [
            (callback, callback.on_doubt)
            for callback in pending
            if callback.on_doubt and not callback.tentative and end(callback)
        ]
    )


def abandon(pending: list[CommitCallback], *, may_block: bool = True) -> None:
    """The session went away with neither commit nor rollback. The list is emptied."""
    own = [callback for callback in pending if callback.discarded or callback.tentative or not callback.passed_on]
    pending.clear()
    discard(own, may_block=may_block)
    if labels := Counter(callback.label for callback in own if callback.label and callback.discarded):
        log.error(
            "A session or savepoint was closed without commit or rollback, so these were not sent: %s. "
            "Commit it, or pass session=False to send whatever becomes of it.",
            ", ".join(label if count == 1 else f"{label} ({count} times)" for label, count in labels.items()),
        )


def note_changes(pending: Iterable[CommitCallback]) -> None:
    """Callbacks whose session has unflushed changes are told. They stay tentative, since a change can be undone."""
    changed = [
        callback for callback in pending if callback.on_change and callback.tentative and not _has_not_written(callback)
    ]
    with _ending:  # so that no ending comes between the check and the call
        told = [(callback, callback.on_change) for callback in changed if not callback.ended]
        for callback, on_change in told:
            callback.on_change = None
            if on_change is not None:
                on_change()
    _tell([(callback, None) for callback, _ in told])


def before_write(pending: list[CommitCallback], connection: Connection | None) -> None:
    """A statement is about to write. This raises if it must not."""
    _note_write(pending, connection, may_block=False)
    for check in {callback.before_write for callback in pending if callback.before_write}:
        check([callback for callback in pending if callback.before_write == check and not callback.ended])


def _note_write(pending: Iterable[CommitCallback], connection: Connection | None, *, may_block: bool = True) -> None:
    """The callbacks are released only by a commit from here on."""
    with _ending:
        waiting = [callback for callback in pending if callback.tentative and not callback.ended]
        for callback in waiting:
            callback.tentative = False
    _tell([(callback, callback.on_write and partial(callback.on_write, connection)) for callback in waiting], may_block)


def stop_waiting(pending: Iterable[CommitCallback]) -> None:
    """Callbacks whose transaction has still only read are released."""
    waiting = [callback for callback in pending if callback.tentative]
    _note_write([callback for callback in waiting if not _has_not_written(callback)], None)
    with _ending:
        ended = [callback for callback in waiting if callback.tentative and end(callback)]
    _tell([(callback, callback.on_commit) for callback in ended])


def end(callback: CommitCallback) -> bool:
    """The callback is ended. The result is False if it had ended already."""
    with _ending:
        had_ended, callback.ended = callback.ended, True
    return not had_ended


def _has_not_written(callback: CommitCallback) -> bool:
    return callback.tentative and not (callback.has_changes and callback.has_changes())


def _tell(told: list[tuple[CommitCallback, Callback | None]], may_block: bool = True) -> None:
    sharing: defaultdict[Callable[[list[CommitCallback]], object], list[CommitCallback]] = defaultdict(list)
    for callback, _ in told:
        if callback.then is not None and may_block:
            sharing[callback.then].append(callback)
    # Sends first: an after-commit listener may be slow, or end the process.
    calls = [call for call in told if call[0].then is not None]
    calls += [(own[0], partial(then, own)) for then, own in sharing.items()]
    calls += [call for call in told if call[0].then is None]
    interruption = None
    for callback, function in calls:
        try:
            if function is not None:
                function()
        except Exception:
            # The user's data is saved by now, so commit() must not look as if it had failed.
            log.exception("The transaction committed, but this could not follow it: %s", callback.label or "clean-up")
        except BaseException as error:
            interruption = error  # a cancelled request must not take the other sends with it
    if interruption is not None:
        raise interruption


T = TypeVar("T")
_current: "ContextVar[ForwardedTransaction | None]" = ContextVar("notify_forwarded_transaction", default=None)


class ForwardedTransaction(Transaction):
    """The caller's connection belongs to its thread, so sends wait here and are handed over afterwards."""

    def __init__(self, find: Callable[[], Transaction | None]) -> None:
        self._pending: list[CommitCallback] = []
        self._has_ended = False
        self._refusal: TransactionError | None = None
        try:
            self._real = find()
        except TransactionError as error:  # it matters only to code that sends
            self._real, self._refusal = None, error
        self.waiting_keys = self._real.waiting_keys if self._real else {}
        self.tentative_until = self._real.tentative_until if self._real else None

    async def during(self, awaitable: Awaitable[T]) -> T:
        """The awaitable runs with this transaction. It must have a task of its own."""
        _current.set(self)
        try:
            return await awaitable
        finally:
            self._has_ended = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The sends are handed over, on the caller's thread."""
        real, waiting = self._real, self._pending
        if real is None:
            return
        try:
            for callback in waiting:
                if callback.before_commit is not None:
                    callback.before_commit(real)
        finally:
            for callback in waiting:
                if not callback.ended:
                    real.hold(callback)

    @property
    def is_busy(self) -> bool:
        return not self._has_ended

    def hold(self, callback: CommitCallback) -> None:
        if self._has_ended:  # from a task that was left running
            commit([callback])
        else:
            self._pending.append(callback)

    def _offer(self, tentative: bool) -> Transaction | None:
        if self._has_ended:
            return None
        if self._refusal is not None:
            raise self._refusal
        return self if self._real is not None and (tentative or self.tentative_until is None) else None


def forwarded(named: object, tentative: bool) -> Transaction | None:
    """A send with no transaction of its own may follow a forwarded one. `named` is its `session=`."""
    found = _current.get()
    return found._offer(tentative) if found is not None and named is None else None
