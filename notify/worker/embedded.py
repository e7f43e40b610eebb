"""An embedded worker runs in the user's own process, for `drain()`, the `sync` connection or a Celery task."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import Context
from threading import Event

from notify._util.aio import awaited, can_await
from notify._util.threads import LoopThread
from notify.errors import StoreError
from notify.jobs.deferred import after_response
from notify.jobs.envelope import NewJob
from notify.jobs.execution.outcome import Outcome
from notify.jobs.execution.runner import Runner
from notify.queues.base import Partition, QueuedJob
from notify.queues.database import DatabaseQueue
from notify.store.database import Store
from notify.store.engines import LOCK_WAIT
from notify.worker.options import WorkerOptions
from notify.worker.worker import Watcher, Worker

_INTERRUPT_GRACE = 2.0


class _StoreView(DatabaseQueue):
    def outage(self) -> None:
        return None

    def claim_from(
        self, partitions: Sequence[Partition], limit: int, due_by: float, token: str, lease: float
    ) -> tuple[list[QueuedJob], int]:
        jobs = self.claim(partitions[0], limit, due_by, token, lease)
        return jobs, len(jobs) < limit

    def listen(self, ring: Callable[[], object], stop: Event) -> None:
        return None


class _ListedJobs(_StoreView, Watcher):
    """A view of the queue that holds only the given jobs, and what follows from them."""

    def __init__(self, store: Store, jobs: Sequence[NewJob]) -> None:
        super().__init__(store)
        self._ids: defaultdict[Partition, list[str]] = defaultdict(list)
        self.deferred: list[NewJob] = []
        """The jobs that follow from `sync` jobs, and must still wait for the response."""
        self._before_response = any(job.connection == "sync" for job in jobs)
        self.on_written((), jobs)

    def on_written(self, outcomes: Sequence[Outcome], followers: Sequence[NewJob]) -> None:
        returned = [outcome.attempt.job for outcome in outcomes if outcome.state == "returned"]
        inline = [job for job in followers if job.connection != "database"]
        if self._before_response:
            self.deferred += [job for job in inline if job.connection == "deferred"]
            inline = [job for job in inline if job.connection == "sync"]
        listed: list[QueuedJob | NewJob] = [*returned, *inline]
        for job in listed:
            self._ids[job.partition].append(job.id)

    def heads(self, *, thorough: bool = True) -> dict[Partition, float]:
        return {partition: 0.0 for partition, ids in list(self._ids.items()) if ids}

    def claim(self, partition: Partition, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]:
        ids = self._ids[partition][:limit]
        del self._ids[partition][: len(ids)]
        return self.claim_listed(ids, token, lease)


class _HandedJob(_StoreView):
    """A view of the queue that holds one job, which is claimed already."""

    def __init__(self, store: Store, job: QueuedJob, lease: float) -> None:
        super().__init__(store)
        self.waiting = [job]
        self._since = time.monotonic()
        self._patience = lease / 2  # nothing renews it while it waits for its lane's rate limit

    def heads(self, *, thorough: bool = True) -> dict[Partition, float]:
        return {job.partition: 0.0 for job in self.waiting if time.monotonic() - self._since < self._patience}

    def claim(self, partition: Partition, limit: int, due_by: float, token: str, lease: float) -> list[QueuedJob]:
        jobs, self.waiting = self.waiting, []
        if jobs and time.monotonic() - self._since > self._patience / 10 and not self.renew(jobs, lease):
            return []
        return jobs


def run_claimed(runner: Runner, loop: LoopThread, job: QueuedJob) -> bool:
    """Run a job that is claimed already. Return False if its lane's rate limit left it no room."""
    handed = _HandedJob(runner.app.store, job, runner.app.lease)
    _run(Worker(runner, handed, WorkerOptions(stop_when_empty=True), Watcher(), reclaims=False), loop)
    return not handed.waiting


def drain(runner: Runner, loop: LoopThread, queues: Sequence[str]) -> int:
    worker = Worker(runner, runner.app.queue, WorkerOptions(queues, stop_when_empty=True), Watcher())
    _run(worker, loop)
    return worker.handled


def run_listed(runner: Runner, loop: LoopThread, jobs: Sequence[NewJob]) -> None:
    listed = _ListedJobs(runner.app.store, jobs)
    _run(Worker(runner, listed, WorkerOptions(stop_when_empty=True), listed, reclaims=False), loop)
    if listed.deferred:
        after_response(lambda: run_listed(runner, loop, listed.deferred))


def _run(worker: Worker, loop: LoopThread) -> None:
    worker.runner.app.events.discover()  # here, so that an import's error reaches the caller
    # In an empty context, as in a real worker: the caller's locale, sessions and job are not these jobs'.
    future = Context().run(loop.submit, _unless_store_stays_away(worker))
    try:
        _wait_for(future)
    except BaseException:
        # Ctrl-C, or a cancelled `adrain()`. The process may be about to end, so claims are handed back first.
        loop.loop.call_soon_threadsafe(worker.stop, _INTERRUPT_GRACE)
        _wait_for(future)
        raise
    future.result()


def _wait_for(future: Future[None]) -> None:
    """Wait for the worker, and leave it running if the wait is cancelled."""
    if can_await():
        awaited(asyncio.shield(asyncio.wrap_future(future)))
    else:
        wait([future])


async def _unless_store_stays_away(worker: Worker) -> None:
    """Run the worker. A long outage of the store is an error here, because a caller is waiting."""
    task = asyncio.ensure_future(worker.run())
    while not (await asyncio.wait([task], timeout=1))[0]:
        since = worker.slots.committer.failing_since
        if since is not None and time.monotonic() - since > LOCK_WAIT:
            worker.stop(None)
            raise StoreError("The outcomes of jobs could not be written yet; the log says why.")
    task.result()
    if worker.slots.is_empty:  # so that nothing touches the store once the call has returned
        await worker.runner.app.threads.run(worker.heartbeat.thread.join)
