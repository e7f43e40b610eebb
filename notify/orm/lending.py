"""Lets async code, for which a sync caller waits, follow that caller's transaction from another thread."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Self, TypeVar

from notify.errors import TransactionError
from notify.orm import holds
from notify.orm.adapter import Transaction
from notify.orm.holds import Hold
from notify.store.database import Store

T = TypeVar("T")
_current: "ContextVar[Loan | None]" = ContextVar("notify_loan", default=None)


class Loan:
    """The caller's connection belongs to its thread, so sends wait here and are handed over afterwards."""

    def __init__(self, find: Callable[[], Transaction | None]) -> None:
        self._holds: list[Hold] = []
        self._has_ended = False
        self._refusal: TransactionError | None = None
        try:
            self._real = find()
        except TransactionError as error:  # it matters only to code that sends
            self._real, self._refusal = None, error
        self.waiting_keys = self._real.waiting_keys if self._real else set()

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
        if self._real is not None:
            for hold in self._holds:
                self._real.hold(hold.label, hold.on_commit, hold.on_discard, outermost=hold.outermost)

    def connection_to(self, store: Store) -> None:
        return None

    def hold(
        self,
        label: str | None,
        on_commit: Callable[[], object] | None = None,
        on_discard: Callable[[], object] | None = None,
        *,
        outermost: bool = True,
    ) -> None:
        hold = Hold(label, on_commit, on_discard, outermost)
        if self._has_ended:  # from a task that was left running
            holds.commit([hold])
        else:
            self._holds.append(hold)

    def _offer(self) -> Transaction | None:
        if self._has_ended:
            return None
        if self._refusal is not None:
            raise self._refusal
        return self if self._real is not None else None


def lent(named: object) -> Transaction | None:
    """For a send that has found no transaction of its own. `named` is its `session=`."""
    loan = _current.get()
    return loan._offer() if loan is not None and named is None else None
