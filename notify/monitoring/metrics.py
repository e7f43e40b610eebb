"""The Prometheus collector reads the store, so any one process reports for all the workers."""

from collections.abc import Iterator
from dataclasses import asdict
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
            state = health.check(app)
            found = [*_gauges(app, state), *_counters(app), *_of_providers(app, state)]
        except StoreError:
            found = []
        yield GaugeMetricFamily("notify_up", "Whether the store could be read.", int(bool(found)))
        yield from found


def _gauges(app: "App", state: health.Health) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("notify_jobs", "Jobs in a queue.", labels=["queue", "state"])
    oldest = GaugeMetricFamily(
        "notify_oldest_wait_seconds", "How long the oldest due job has waited.", labels=["queue"]
    )
    paused = GaugeMetricFamily("notify_queue_paused", "Whether a queue is paused.", labels=["queue"])
    problems = GaugeMetricFamily("notify_problems", "What the alerts would tell of.", labels=["kind", "subject"])
    retrying = GaugeMetricFamily("notify_retrying_jobs", "Delayed jobs that wait for a retry.", labels=["queue"])
    for queue in state.queues:
        retrying.add_metric([queue.name], queue.retrying)
        for name in ("waiting", "delayed", "running"):
            jobs.add_metric([queue.name, name], getattr(queue, name))
        oldest.add_metric([queue.name], queue.oldest_wait or 0)
        paused.add_metric([queue.name], queue.paused)
    for problem in state.problems:
        problems.add_metric([problem.kind, problem.subject], 1)
    yield from (jobs, retrying, oldest, paused, problems)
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


def _of_providers(app: "App", state: health.Health) -> Iterator[Metric]:
    labels = ["channel", "provider", "setting"]
    messages = CounterMetricFamily(
        "notify_provider_messages", "Messages, by what a provider said of them.", labels=[*labels, "outcome"]
    )
    failing = GaugeMetricFamily("notify_provider_failing", "Whether a provider is failing.", labels=labels)
    accepted = GaugeMetricFamily(
        "notify_provider_last_success_timestamp_seconds", "When a provider last accepted a message.", labels=labels
    )
    counts = app.store.query(lambda connection: totals.by_provider(connection, totals.EVER))
    # A removed provider may have had the labels of its successor, which comes first.
    for own, provider in {(p.channel, p.name, p.setting): p for p in reversed(state.providers)}.items():
        for outcome, count in asdict(counts[provider.channel, provider.key]).items():
            messages.add_metric([*own, outcome], count)
        failing.add_metric(own, provider.state == "failing")
        if provider.accepted_at:
            accepted.add_metric(own, provider.accepted_at)
    yield from (messages, failing, accepted)
    tenants = len({provider.tenant for provider in state.failing_tenants})
    yield GaugeMetricFamily("notify_failing_tenants", "Tenants whose own provider is failing.", tenants)
