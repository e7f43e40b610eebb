"""Checks that queued jobs are being run."""

from collections import Counter
from collections.abc import Iterator

from notify.errors import BrokerError
from notify.jobs.kind import ALONE_LANE, JOBS_LANE
from notify.monitoring.findings import Examined, Finding
from notify.monitoring.queues import QueueStatus
from notify.monitoring.wording import counted, span


def queues(app: Examined) -> Iterator[Finding]:
    troubles = [finding for queue in app.queues.status() if (finding := _trouble(queue))]
    yield from troubles
    if workers := app.queues.workers():
        if not troubles:
            yield Finding(
                "queues", "ok", f"{counted(len(workers), 'worker')} running, and every queue with jobs is served."
            )
    elif app.settings.queue_url not in ("sync", "deferred") and all(finding.level != "fail" for finding in troubles):
        yield Finding("queues", "warn", "No worker is running. `notify work` starts one.")


def brokers(app: Examined) -> Iterator[Finding]:
    for link in app.queue.links:
        try:
            yield from (Finding("broker", level, message) for level, message in link.examine())
        except BrokerError as error:
            yield Finding("broker", "fail", f"{error} Until it is back, new jobs wait in the database.")


def _trouble(queue: QueueStatus) -> Finding | None:
    name, jobs = queue.name, queue.waiting + queue.delayed + queue.running
    if queue.paused:
        return Finding(
            "queues", "warn", f"{name} is paused, with {counted(jobs, 'job')}. `notify queue resume {name}` ends that."
        )
    if queue.workers or not jobs:
        return None
    start = f"Start `notify work --queue {name}`."
    if not queue.waiting:
        return Finding("queues", "warn", f"No worker serves {name}, which has {counted(jobs, 'job')} to come. {start}")
    waiting = f"{counted(queue.waiting, 'job')} waiting, the oldest for {span(queue.oldest_wait or 0)}"
    return Finding("queues", "fail", f"No worker serves {name}, which has {waiting}. {start}")


def failed(app: Examined) -> Finding:
    newest = app.failed.list(limit=1)
    if not newest:
        return Finding("failed", "ok", "There are no failed jobs.")
    age = span(app.clock.now() - newest[0].failed_at.timestamp(), units=1)
    count = counted(app.failed.count(), "job")
    return Finding("failed", "warn", f"{count} failed, the last one {age} ago. See `notify failed list`.")


def jobs_by_channel(app: Examined) -> Counter[str]:
    """Waiting and delayed deliveries."""
    jobs: Counter[str] = Counter()
    for stats in app.queue.stats(app.clock.now()):
        if stats.line.lane not in (JOBS_LANE, ALONE_LANE):
            jobs[stats.line.lane] += stats.due + stats.delayed
    return +jobs
