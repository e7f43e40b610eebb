"""What the fakes share: standing in process-wide, following transactions, and failing readably."""

from collections.abc import Sequence
from typing import Any, Generic, NoReturn, Self, TypeVar

from notify.orm.callbacks import CommitCallback, Transaction

T = TypeVar("T")
active: list["Fake[Any]"] = []
"""Oldest first. The pytest plugin restores those that a test leaves behind."""


class Fake(Generic[T]):
    def __init__(self, seat: Any) -> None:
        """`seat` is the class whose `fake` attribute the real code asks."""
        self._seat = seat
        self._committed: list[T] = []
        self._uncommitted: dict[int, T] = {}
        self._keys: set[str] = set()
        active.append(self)
        seat.fake = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def restore(self) -> None:
        """Stop faking. What was recorded can still be asserted on."""
        if self in active:
            active.remove(self)
            self._seat.fake = next((fake for fake in reversed(active) if fake._seat is self._seat), None)

    def _keep(self, record: T, keys: Sequence[str], transaction: Transaction | None, label: str) -> None:
        self._keys.update(keys)
        # What waits only for a transaction that has not written counts as sent, unless that writes and rolls back.
        waits = transaction is not None and transaction.tentative_until is None
        if waits:
            self._uncommitted[id(record)] = record
        else:
            self._committed.append(record)

        def commit() -> None:
            if waits:
                self._committed.append(self._uncommitted.pop(id(record)))

        def discard() -> None:
            self._uncommitted.pop(id(record), None)
            self._committed[:] = [each for each in self._committed if each is not record]
            self._keys.difference_update(keys)

        if transaction is not None:
            # Suites often wrap each test in a transaction that never commits, so the session's own commit counts.
            transaction.hold(CommitCallback(label, commit, discard, outermost=False))

    def _sections(self) -> dict[str, Sequence[object]]:
        raise NotImplementedError

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        lines = [problem]
        for title, items in {**self._sections(), "Waiting for a commit": list(self._uncommitted.values())}.items():
            if items or len(lines) == 1:
                lines += [f"{title}:", *(f"  {item}" for item in items[:30] or ["nothing"])]
                lines += [f"  and {len(items) - 30} more"] if len(items) > 30 else []
        raise AssertionError("\n".join(lines))

    def _expect(self, found: int, undecided: int, times: int | None, what: str) -> None:
        """`times=None` asks for at least one."""
        __tracebackhide__ = True
        if times is None and found:
            return
        if undecided:
            self._fail(f"Expected {what}, but that waits for a transaction to commit or roll back.")
        if found != times:
            self._fail(f"Expected {what}, but found {found}.")


def how_often(times: int | None) -> str:
    return {None: "at least once", 0: "never", 1: "once"}.get(times, f"{times} times")
