"""A member of a chain or batch starts only if a moment ago none of its groups was cancelled."""

import math
import time
from collections.abc import Collection, Sequence

from notify.errors import StoreError
from notify.jobs.batches import state
from notify.jobs.execution.attempt import Attempt, Interrupted, Skip
from notify.jobs.execution.outcome import Outcome
from notify.store.database import Store


class Failures:
    """A worker lists here the failed members that it has yet to commit, since each may cancel its batch."""

    def __init__(self) -> None:
        self._uncommitted: dict[str, Sequence[str]] = {}
        self.committed_at = -math.inf

    def note(self, attempt: Attempt) -> None:
        self._uncommitted[attempt.job.id] = attempt.envelope.groups

    def note_committed(self, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes if self._uncommitted else ():
            if outcome.attempt.job.id in self._uncommitted:
                self.committed_at = time.monotonic()
                del self._uncommitted[outcome.attempt.job.id]

    def any_in(self, groups: Sequence[str]) -> bool:
        return bool(self._uncommitted) and any(groups[0] == own[0] for own in list(self._uncommitted.values()))


class Cancellations:
    """The members of one claim share this reading of which of their groups are cancelled."""

    def __init__(self, store: Store, groups: Collection[str], failures: Failures) -> None:
        self._store = store
        self._groups = groups
        self._failures = failures
        self._cancelled: set[str] = set()
        self._read_at = -math.inf

    @property
    def is_stale(self) -> bool:
        return self._read_at <= max(time.monotonic() - state.READING_VALID_SECONDS, self._failures.committed_at)

    def read(self) -> None:
        asked_at = time.monotonic()
        try:
            cancelled = self._store.together(_cancelled_among, self._groups)
        except StoreError as error:
            raise Interrupted(str(error)) from None
        if asked_at > self._read_at:  # another thread may have read since
            self._cancelled, self._read_at = cancelled, asked_at

    def any_of(self, groups: Sequence[str]) -> bool:
        return not self._cancelled.isdisjoint(groups)

    def check(self, groups: Sequence[str]) -> None:
        if self.any_of(groups):
            raise Skip(state.CANCELLED)
        if self._failures.any_in(groups) or self._read_at <= self._failures.committed_at:
            raise Interrupted("a failure in its batch is being recorded")


def _cancelled_among(store: Store, asked: Sequence[Collection[str]]) -> list[set[str]]:
    """All slots find a reading stale at the same moment."""
    groups = {id for own in asked for id in own}
    return [store.read_alone(lambda connection: state.cancelled_among(connection, groups))] * len(asked)
