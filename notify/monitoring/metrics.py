"""The Prometheus collector reads the store, so any one process reports for all the workers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from notify._util.project import require
from notify.context import current_app
from notify.errors import StoreError
from notify.monitoring import health, totals

require("prometheus_client", "metrics", "Prometheus metrics")


from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily  # noqa: E402

if TYPE_CHECKING:
    from notify.app import App


class PrometheusCollector:
    def __init__(self, app: "App | None" = None) -> None:
        self._app = app

    def describe(self) -> list[Metric]:
        return []  # or registering it would read the store

    def collect(self) -> Iterator[Metric]:
        app: App = self._app or current_app()
        try:
            found = [*_gauges(app), *_counters(app)]
        except StoreError:
            found = []
        yield GaugeMetricFamily("notify_up", "Whether the store could be read.", int(bool(found)))
        yield from found


def _gauges(app: "App") -> Iterator[Metric]:
    state = health.check(app)
    jobs = GaugeMetricFamily("notify_jobs", "Jobs in a queue.", labels=["queue", "state"])
    oldest = GaugeMetricFamily(
        "notify_oldest_wait_seconds", "How long the oldest due job has waited.", labels=["queue"]
    )
    paused = GaugeMetricFamily("notify_queue_paused", "Whether a queue is paused.", labels=["queue"])
    problems = GaugeMetricFamily("notify_problems", "What the alerts would tell of.", labels=["kind", "subject"])
    for queue in state.queues:
        for name in ("waiting", "delayed", "running"):
            jobs.add_metric([queue.name, name], getattr(queue, name))
        oldest.add_metric([queue.name], queue.oldest_wait or 0)
        paused.add_metric([queue.name], queue.paused)
    for problem in state.problems:
        problems.add_metric([problem.kind, problem.subject], 1)
    yield from (jobs, oldest, paused, problems)
    yield GaugeMetricFamily("notify_workers", "Live worker processes.", len(state.workers))
    yield GaugeMetricFamily("notify_failed_jobs", "Jobs in the failed list.", app.failed.count())


def _counters(app: "App") -> Iterator[Metric]:
    labels = ["queue", "lane"]
    attempts = CounterMetricFamily("notify_attempts", "Attempts, by how they ended.", labels=[*labels, "outcome"])
    waits = SummaryMetricFamily("notify_wait_seconds", "From falling due to starting.", labels=labels)
    runs = SummaryMetricFamily("notify_run_seconds", "From starting to ending.", labels=labels)
    for (_, queue, lane), sums in app.store.query(lambda connection: totals.read(connection, totals.EVER)).items():
        for outcome in ("done", "retried", "failed", "skipped"):
            attempts.add_metric([queue, lane, outcome], getattr(sums, outcome))
        waits.add_metric([queue, lane], sums.ran, sums.wait_seconds)
        runs.add_metric([queue, lane], sums.ran, sums.run_seconds)
    yield from (attempts, waits, runs)
