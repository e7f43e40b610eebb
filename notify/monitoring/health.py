"""The health check says whether notifications are flowing. The dashboard, the health endpoint and alerts all use it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from notify._util.clock import moment
from notify._util.text import counted, span
from notify.monitoring import totals
from notify.monitoring.queues import QueueStatus
from notify.monitoring.thresholds import Alerts, limit_for
from notify.worker.controls import LiveWorker

if TYPE_CHECKING:
    from notify.app import App

FAILURE_SECONDS = 300
_STALLED_AFTER = 5
Kind = Literal["broker", "no_worker", "wait", "depth", "failures"]


class Problem(NamedTuple):
    kind: Kind
    subject: str
    """The subject is the queue or connection that the problem is about, if any."""
    message: str
    figure: float = 0


@dataclass(frozen=True, slots=True)
class Health:
    queues: list[QueueStatus]
    workers: list[LiveWorker]
    problems: list[Problem]


def check(app: "App") -> Health:
    """Check the queues, workers and failures. This raises if the store cannot be read."""
    limits: Alerts = app.settings.alerts or Alerts()
    outages: dict[str, str] = {}
    queues, workers = app.queues.status(outages), app.queues.workers()
    problems = [Problem("broker", name, f"A broker cannot be reached. {why}") for name, why in outages.items()]
    if limits.no_worker and not workers and app.settings.queue_url not in ("sync", "deferred"):
        problems.append(Problem("no_worker", "", "No worker is running."))
    for queue in queues:
        problems += () if queue.paused else _problems_of(queue, limits, has_workers=bool(workers))
    if limits.failures is not None:
        failed = app.failed.count(since=moment(app.clock.now() - FAILURE_SECONDS))
        if failed >= limits.failures:
            problems.append(
                Problem("failures", "", f"{counted(failed, 'job')} failed in the last five minutes.", failed)
            )
        problems += _stalled_channels(app)
    return Health(queues, workers, problems)


def _stalled_channels(app: "App") -> Iterator[Problem]:
    """Yield the channels that only retry: while a provider is down, nothing reaches the failed list for hours."""
    since, lanes = app.clock.now() - FAILURE_SECONDS, defaultdict[str, totals.Totals](totals.Totals)
    for period, sums in app.store.query(lambda connection: totals.read(connection, totals.MINUTE, since)).items():
        lanes[period.lane].add(sums)
    for name, sums in lanes.items():
        if name in app.channels and not sums.done and sums.retried >= _STALLED_AFTER:
            message = f"Nothing has gone by {name} in the last five minutes, and {sums.retried:,} attempts failed."
            yield Problem("failures", name, message, sums.retried)


def _problems_of(queue: QueueStatus, limits: Alerts, *, has_workers: bool) -> Iterator[Problem]:
    name, waiting, wait = queue.name, counted(queue.waiting, "job"), queue.oldest_wait or 0
    if limits.no_worker and has_workers and queue.waiting and not queue.workers:
        yield Problem("no_worker", name, f"No worker serves {name}, which has {waiting} waiting.")
    if (longest := limit_for(limits.wait, name)) and wait > longest:
        yield Problem("wait", name, f"A job has waited {span(wait)} in {name}; the limit is {span(longest)}.", wait)
    if (most := limit_for(limits.depth, name)) and queue.waiting > most:
        yield Problem("depth", name, f"{name} has {waiting} waiting; the limit is {most:,.0f}.", queue.waiting)
