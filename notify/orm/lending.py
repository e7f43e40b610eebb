"""Lets async code, for which a sync caller waits, follow that caller's transaction from another thread."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Self, TypeVar

from notify.errors import TransactionError
from notify.orm import holds
from notify.orm.holds import Hold, Transaction

T = TypeVar("T")
_current: "ContextVar[Loan | None]" = ContextVar("notify_loan", default=None)


class Loan(Transaction):
    """The caller's connection belongs to its thread, so sends wait here and are handed over afterwards."""

    def __init__(self, find: Callable[[], Transaction | None]) -> None:
        self._holds: list[Hold] = []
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

    def hold(self, hold: Hold) -> None:
        if self._has_ended:  # from a task that was left running
            holds.commit([hold])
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
    loan = _current.get()
    return loan._offer(tentative) if loan is not None and named is None else None
