"""`app.queues` reports how the queues stand, pauses and clears them, and restarts workers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from notify.jobs.execution.runner import Runner
from notify.jobs.options import checked_value, queue_name
from notify.queues.base import PartitionStats
from notify.worker import clearing, controls
from notify.worker.controls import LiveWorker


@dataclass(frozen=True, slots=True)
class QueueStatus:
    name: str
    waiting: int
    """Waiting jobs are due, and not yet claimed."""
    delayed: int
    running: int
    oldest_wait: float | None
    """The oldest waiting job fell due this many seconds ago."""
    workers: int
    """This counts the live processes that serve the queue, on the worst served of its connections."""
    paused: bool
    lanes: dict[str, int]
    """This counts the waiting jobs by lane."""
    retrying: int = 0
    """These of the delayed jobs have failed an attempt, or were put off by their provider."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """This counts the waiting, running and retrying jobs by lane."""

    @property
    def state(self) -> str:
        if self.paused:
            return "paused"
        if self.waiting and not self.workers:
            return "no worker"
        return "working" if self.waiting or self.running else "retrying" if self.retrying else "idle"


class Queues:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._app = runner.app

    def status(self, outages: dict[str, str] | None = None) -> list[QueueStatus]:
        """Return the status of `default` and of every queue that has jobs, is paused or is named by a worker."""
        now, workers = self._app.clock.now(), self.workers()
        paused = self.paused()
        partitions: defaultdict[str, list[PartitionStats]] = defaultdict(list)
        for stats in self._app.queue.stats(now, outages):
            partitions[stats.line.queue].append(stats)
        statuses = []
        for name in sorted(
            {"default", *partitions, *paused, *(queue for worker in workers for queue in worker.queues)}
        ):
            lanes, unfinished = Counter[str](), Counter[str]()
            for stats in partitions[name]:
                lanes[stats.line.lane] += stats.due
                unfinished[stats.line.lane] += stats.due + stats.running + stats.retrying
            statuses.append(
                QueueStatus(
                    name=name,
                    waiting=sum(lanes.values()),
                    delayed=sum(stats.delayed for stats in partitions[name]),
                    running=sum(stats.running for stats in partitions[name]),
                    oldest_wait=max((now - s.oldest_due_at for s in partitions[name] if s.oldest_due_at), default=None),
                    workers=self._count_serving(
                        [worker for worker in workers if worker.serves(name)], partitions[name]
                    ),
                    paused=name in paused,
                    lanes=dict(+lanes),
                    retrying=sum(stats.retrying for stats in partitions[name]),
                    unfinished=dict(+unfinished),
                )
            )
        return statuses

    def _count_serving(self, workers: Sequence[LiveWorker], partitions: Sequence[PartitionStats]) -> int:
        in_need = {stats.line.connection for stats in [stats for stats in partitions if stats.due] or partitions}
        counts = (sum(self._app.queue.is_run_by(name, worker.connection) for worker in workers) for name in in_need)
        return min(counts, default=len(workers))

    def status_of(self, names: Sequence[str]) -> list[QueueStatus]:
        """Return the status of these queues, the empty ones too."""
        known, workers = {status.name: status for status in self.status()}, self.workers()
        return [
            known.get(name) or QueueStatus(name, 0, 0, 0, None, sum(w.serves(name) for w in workers), False, {})
            for name in names
        ]

    def workers(self) -> list[LiveWorker]:
        return self._app.store.query(controls.live_workers)

    def paused(self) -> list[str]:
        return sorted(self._app.store.query(controls.read).paused)

    def pause(self, queue: str) -> None:
        """Workers finish what they have and claim no more from it. Sends are still accepted."""
        name = checked_value(queue_name, queue, "queue", "pause()")
        self._app.store.transact(lambda connection: controls.pause(connection, name))

    def resume(self, queue: str) -> bool:
        """Resume the queue. Return False if it was not paused."""
        return self._app.store.transact(lambda connection: controls.resume(connection, queue))

    def clear(self, queue: str) -> int:
        """End its waiting and delayed jobs as skipped (`cleared`), and return how many."""
        self._app.store.refuse_if_caller_holds_lock()
        return clearing.clear(self._runner, queue)

    def restart_workers(self) -> None:
        """Every worker, on every host, finishes what it has and loads its code anew."""
        self._app.store.transact(controls.ask_restart)
