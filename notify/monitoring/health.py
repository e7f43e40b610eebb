"""The health check says whether notifications are flowing.

The dashboard, the health endpoint, alerts, metrics and `notify status` all use it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from sqlalchemy import select

from notify._util.clock import moment
from notify._util.text import counted, span
from notify.channels.failover import TENANTS_OWN
from notify.jobs.envelope import read_history
from notify.monitoring import activity, providers
from notify.monitoring.activity import RECENT_SECONDS, VICTIMS, Activity, Source
from notify.monitoring.providers import ProviderStatus
from notify.monitoring.queues import QueueStatus
from notify.monitoring.thresholds import Alerts, limit_for
from notify.queues.database import in_state
from notify.store.tables import failed_jobs, jobs
from notify.worker.controls import LiveWorker

if TYPE_CHECKING:
    from notify.app import App

FAILURE_SECONDS = 300
_GRACE_SECONDS = 30
"""Failures that a success ends within this time, as the first retry may, are no problem."""
Kind = Literal["broker", "no_worker", "wait", "depth", "failures"]


class Problem(NamedTuple):
    kind: Kind
    subject: str
    """The subject is the queue, channel or connection that the problem is about, if any."""
    message: str
    figure: float = 0
    providers: tuple[str, ...] = ()
    """These providers of the channel are failing."""


@dataclass(frozen=True, slots=True)
class Health:
    queues: list[QueueStatus]
    workers: list[LiveWorker]
    problems: list[Problem]
    warnings: list[str]
    """A warning holds up no delivery, or not yet, so it raises no alert."""
    providers: list[ProviderStatus]
    failing_tenants: list[ProviderStatus]
    """These are tenants' own providers, with the latest failure first."""

    @property
    def is_flowing(self) -> bool:
        return not (self.problems or self.warnings or any(queue.paused for queue in self.queues))

    @property
    def summary(self) -> str:
        if self.problems:
            return "Something needs attention"
        if paused := [queue.name for queue in self.queues if queue.paused]:
            return f"Paused: {', '.join(paused)}"
        return "A provider is failing" if self.warnings else "Notifications are flowing"


def check(app: "App") -> Health:
    """Check the queues, workers, providers and failures. This raises if the store cannot be read."""
    limits: Alerts = app.settings.alerts or Alerts()
    outages: dict[str, str] = {}
    queues, workers = app.queues.status(outages), app.queues.workers()
    problems = [Problem("broker", name, f"A broker cannot be reached. {why}") for name, why in outages.items()]
    if limits.no_worker and not workers and app.settings.queue_url not in ("sync", "deferred"):
        problems.append(Problem("no_worker", "", "No worker is running."))
    for queue in queues:
        problems += () if queue.paused else _problems_of(queue, limits, has_workers=bool(workers))
    now, activities, warnings = app.clock.now(), app.store.query(activity.read), list[str]()
    unfinished = sum((Counter(queue.unfinished) for queue in queues), Counter[str]())
    if any(queue.retrying for queue in queues):
        activities = _with_unrecorded(app, activities, [name for name in app.channels if unfinished[name] >= VICTIMS])
    of_tenants = [seen for seen in activities if seen.source.tenant is not None and seen.failing.is_long]
    of_tenants.sort(key=lambda seen: -seen.failed_at)
    of_app = [seen for seen in activities if seen.source.tenant is None]
    if limits.failures is not None:
        problems += _stalled_channels(app, of_app, unfinished, warnings)
        problems += _stalled_tenants(of_app, of_tenants, now)
        failed = app.failed.count(since=moment(now - FAILURE_SECONDS))
        if failed >= limits.failures:
            problems.append(
                Problem("failures", "", f"{counted(failed, 'job')} failed in the last five minutes.", failed)
            )
    tenants = [providers.status_of(seen, now) for seen in of_tenants]
    return Health(queues, workers, problems, warnings, providers.statuses(app.channels, of_app, now), tenants)


def _with_unrecorded(app: "App", activities: list[Activity], channels: Iterable[str]) -> list[Activity]:
    """Add what retrying jobs tell of channels with no success on record, as after an upgrade from release 0.1."""
    now, known = app.clock.now(), {seen.source: seen for seen in activities}
    for channel in channels:
        own = [seen for seen in activities if seen.source.channel == channel]
        if any(seen.accepted_at or seen.failing.is_long for seen in own):
            continue
        recorded_since = min((seen.failing.since or seen.failed_at or now for seen in own), default=now)
        in_lane = jobs.c.line.contains(f":{channel}:", autoescape=True)
        query = select(jobs.c.id, jobs.c.history).where(*in_state("delayed", now), in_lane, jobs.c.history.is_not(None))
        with app.store.read() as connection:
            retrying = connection.execute(query.limit(10 * VICTIMS)).all()
        for id, history in retrying:
            for note in read_history(history).errors:
                if note.at < recorded_since - _GRACE_SECONDS:
                    whole = known.setdefault(Source(channel), Activity(Source(channel)))
                    whole.note_failure(note.at, activity.anonymous(note.message, ()), 0, id)
    return list(known.values())


def _stalled_channels(
    app: "App", activities: Sequence[Activity], unfinished: Counter[str], warnings: list[str]
) -> Iterator[Problem]:
    """Yield a problem for each channel whose failures no success has followed. Add the lesser cases to `warnings`."""
    now, stalled = app.clock.now(), defaultdict[str, list[Activity]](list)
    lost_at = {seen.source.channel: seen.lost_at for seen in activities if not seen.source.key}
    for seen in sorted(activities, key=lambda seen: (seen.source.channel, seen.setting)):
        channel, since = seen.source.channel, seen.stalled.since
        if not seen.failing.is_long:
            continue
        has_lost = lost_at.get(channel, 0) >= since
        if providers.is_removed(seen.source, app.channels):
            # It counts until its channel works, since the workers may still have it.
            if not seen.stalled.is_long or providers.last_success(channel, activities) >= seen.failed_at:
                continue
            has_lost = has_lost and now - seen.failed_at < RECENT_SECONDS
        if not seen.stalled.is_long:
            ending = "is failing, and another provider takes its messages"
        elif not (unfinished[channel] or has_lost or _has_failed_jobs(app, channel, since)):
            ending = "was failing when it was last used, and its jobs have been deleted"
        elif now - since < _GRACE_SECONDS:
            ending = "has just begun to fail"
        else:
            stalled[channel].append(seen)
            continue
        if now - seen.failed_at < RECENT_SECONDS:
            warnings.append(f"{_title(channel, [seen])} {ending}. Last error: {seen.error}")
    for channel, failing in stalled.items():
        lasted, count = now - min(seen.stalled.since for seen in failing), unfinished[channel]
        waiting = f", with {counted(count, 'job')} to send" if count else ""
        error = max(failing, key=lambda seen: seen.failed_at).error
        message = f"{_title(channel, failing)} has been failing for {span(lasted)}{waiting}. Last error: {error}"
        yield Problem("failures", channel, message, count, tuple(seen.name for seen in failing if seen.name))


def _title(channel: str, failing: Sequence[Activity]) -> str:
    names = " and ".join(f"{seen.name} ({seen.setting})" for seen in failing if seen.name)
    return f"{channel} through {names}" if names else channel


def _has_failed_jobs(app: "App", channel: str, since: float) -> bool:
    # A job's time is that of its commit, by another process's reading of the clock.
    query = select(failed_jobs.c.id).where(failed_jobs.c.failed_at >= moment(since - 1), failed_jobs.c.lane == channel)
    return app.store.query(lambda connection: connection.scalar(query.limit(1))) is not None


def _stalled_tenants(of_app: Sequence[Activity], of_tenants: Sequence[Activity], now: float) -> Iterator[Problem]:
    """A tenant's own provider is its own affair, unless many have begun to fail since any of them took a message."""
    accepted_at = {seen.source.channel: seen.accepted_at for seen in of_app if seen.source.key == TENANTS_OWN}
    stalled = defaultdict[str, list[Activity]](list)
    for seen in of_tenants:
        if accepted_at.get(seen.source.channel, 0) < seen.failing.since <= now - _GRACE_SECONDS:
            stalled[seen.source.channel].append(seen)
    for channel, failing in stalled.items():
        if len(failing) >= VICTIMS:
            message = f"{channel} is failing through the own providers of {len(failing):,} tenants, and works for none."
            yield Problem(
                "failures", f"{channel} of tenants", f"{message} Last error: {failing[0].error}", len(failing)
            )


def _problems_of(queue: QueueStatus, limits: Alerts, *, has_workers: bool) -> Iterator[Problem]:
    name, waiting, wait = queue.name, counted(queue.waiting, "job"), queue.oldest_wait or 0
    if limits.no_worker and has_workers and queue.waiting and not queue.workers:
        yield Problem("no_worker", name, f"No worker serves {name}, which has {waiting} waiting.")
    if (longest := limit_for(limits.wait, name)) and wait > longest:
        yield Problem("wait", name, f"A job has waited {span(wait)} in {name}; the limit is {span(longest)}.", wait)
    if (most := limit_for(limits.depth, name)) and queue.waiting > most:
        yield Problem("depth", name, f"{name} has {waiting} waiting; the limit is {most:,.0f}.", queue.waiting)
