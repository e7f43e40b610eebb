"""A `Batch` lets users watch, extend and cancel a running batch."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from notify._util.aio import as_async, off_loop
from notify.errors import NotFound
from notify.jobs.batches import state
from notify.jobs.current import running
from notify.jobs.runtime import Runtime


@dataclass(frozen=True, slots=True)
class BatchStatus:
    """A status describes a batch at one moment. The counts are of jobs, those inside its chains included."""

    id: str
    name: str | None
    total: int
    pending: int
    failed: int
    cancelled_jobs: int
    cancelled: bool
    finished: bool

    @property
    def succeeded(self) -> int:
        return self.total - self.pending - self.failed - self.cancelled_jobs

    @property
    def progress(self) -> int:
        """The progress is the share of jobs that have ended, from 0 to 100."""
        return (self.total - self.pending) * 100 // self.total if self.total else 100


class Batch:
    """A batch reads each attribute from the store when asked; `status()` reads them all at once."""

    def __init__(self, app: Runtime, id: str, queued: int = 0) -> None:
        self._app = app
        self.id = id
        self.queued = queued
        """This is how many jobs the call that returned this handle gave it."""

    def __repr__(self) -> str:
        return f"Batch({self.id!r})"

    def _group(self) -> state.Group:
        if self.queued:  # its jobs may be held, and so not counted yet
            self._app.release_held_jobs(self.id)
        group = self._app.store.query(lambda connection: state.read(connection, self.id))
        if group is None or not group.is_batch:
            raise NotFound(f"No batch has the id {self.id!r}. It may be uncommitted still, or finished and pruned.")
        return group

    def status(self) -> BatchStatus:
        group = self._group()
        above = [] if group.finished_at else group.state.path[:-1]
        cancelled = group.cancelled_at or (above and self._app.store.query(lambda c: state.cancelled_among(c, above)))
        # A retry lifts a cancellation, but does not bring back the jobs that it ended.
        has_lost_jobs = group.state.cancelled_by_failure and group.finished_at and group.state.dropped
        counts = (group.state.total, group.state.pending, group.state.failed, group.state.dropped)
        return BatchStatus(
            self.id, group.state.name, *counts, bool(cancelled or has_lost_jobs), bool(group.finished_at)
        )

    @property
    def total(self) -> int:
        return self.status().total

    @property
    def pending(self) -> int:
        return self.status().pending

    @property
    def failed(self) -> int:
        return self.status().failed

    @property
    def cancelled_jobs(self) -> int:
        return self.status().cancelled_jobs

    @property
    def progress(self) -> int:
        return self.status().progress

    @property
    def finished(self) -> bool:
        return self.status().finished

    @property
    def cancelled(self) -> bool:
        return self.status().cancelled

    def cancel(self) -> None:
        """Jobs that have not started never run. `finally_` still does."""
        path = self._group().state.path
        self._app.store.transact(lambda connection: state.cancel(connection, path, self._app.clock.now()))
        if self._app.store.is_sqlite and (job := running.get()) is not None:
            # That may have borrowed the job's transaction, which is undone if the job raises.
            job.progress.setdefault(state.CANCELS_NOTE, {})[self.id] = path
        off_loop(time.sleep, state.READING_VALID_SECONDS)  # so that no job starts once this has returned

    def add(self, jobs: Iterable[Any], *, session: Any = None) -> None:
        """Add jobs, chains or batches, until the batch has finished. They get the options it was dispatched with."""
        self._app.jobs.add_to_batch(self._group().state.path, jobs, session)

    async def astatus(self) -> BatchStatus:
        return await as_async(self.status)

    async def acancel(self) -> None:
        await as_async(self.cancel)

    async def aadd(self, jobs: Iterable[Any], *, session: Any = None) -> None:
        await as_async(self.add, jobs, session=session)
