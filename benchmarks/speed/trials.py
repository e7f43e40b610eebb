"""Each function measures one contestant once, checks that nothing went missing, and returns its figures."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.stage import require

_NOTIFY = "notify_app"
_IDLE_SECONDS = 5  # so that it spans a sweep of all queues
# A worker polls faster for 2 s after a job, which would flatter it.
UNTIL_IDLE = 2.3
_A_DAY = 86400


def start_notify(trial, *options, app=_NOTIFY):
    trial.come_to_rest()
    work = [sys.executable, "-m", "notify", "work", "--app", f"benchmarks.speed.apps.{app}", *options]
    return trial.start([*trial.stage.profiler, *work])


def stop_notify(trial, worker):
    parent = worker.family()[0]
    # A profiler writes its report when the command under it ends.
    for process in parent.children() if trial.stage.profiler else [parent]:
        process.terminate()
    worker.popen.wait(120)
    require(trial.arrivals.repeated(), 0, "repeated arrivals")
    trial.require_rows("notify_failed_jobs", 0)


def _watch_peer(trial, setup, *queueing):
    trial.environment |= setup.environment
    trial.step(setup.app, *queueing)
    trial.come_to_rest()
    return trial.watch(trial.start(setup.command))


def _queue_in_redis(trial):
    trial.use_redis()
    trial.environment["NOTIFY_QUEUE_URL"] = trial.stage.redis_url


def _prepare_mail(trial, count, delay, database="sqlite"):
    trial.expect(count)
    trial.new_database(database, count)
    trial.start_sink(delay)


def notify_mail(trial, count, mix, delay=0, options=(), database="sqlite", on_redis=False, tenant=None):
    _prepare_mail(trial, count, delay, database)
    if tenant:
        trial.environment["BENCH_TENANT"] = tenant
    if on_redis:
        _queue_in_redis(trial)
    trial.step(_NOTIFY, "queue_mail", count, mix)
    worker = start_notify(trial, *options)
    figures = trial.watch(worker)
    trial.step(_NOTIFY, "ask_for_cache_misses")
    misses, deadline = trial.folder / "misses.json", time.monotonic() + 60
    while not misses.exists():
        if time.monotonic() > deadline:
            raise worker.failure("The worker did not report its cache misses.")
        time.sleep(0.05)
    stop_notify(trial, worker)
    trial.require_rows("notify_jobs", 0)
    trial.require_rows("notify_deliveries WHERE state = 'sent'", count)
    return figures | {"cache_misses": json.loads(misses.read_text())}


def large_mail(trial, count):
    _prepare_mail(trial, count, delay=1)  # so that all are under way at once, as with a real server
    trial.step(_NOTIFY, "queue_large_mail", count, 24)
    worker = start_notify(trial)
    trial.wait_for(worker, count)
    figures = {"peak_mb": worker.peak_megabytes(), "count": count}
    stop_notify(trial, worker)
    trial.require_rows("notify_deliveries WHERE state = 'sent'", count)
    return figures


def batch_members(trial, count):
    trial.expect(count)
    trial.new_database("sqlite")
    trial.step(_NOTIFY, "queue_batch", count)
    worker = start_notify(trial)
    figures = trial.watch(worker)
    stop_notify(trial, worker)
    trial.require_rows("notify_jobs", 0)
    trial.require_rows("notify_groups WHERE finished_at IS NOT NULL", 1)
    return figures


def peer_mail(trial, count, setup, mix, renderer="usual", delay=0):
    _prepare_mail(trial, count, delay)
    trial.use_redis()
    trial.environment["BENCH_RENDERER"] = renderer
    return _watch_peer(trial, setup, "queue_mail", count, mix)


def notify_noops(trial, count, database, style, on_redis):
    trial.expect(count)
    trial.new_database(database)
    if on_redis:
        _queue_in_redis(trial)
    trial.step(_NOTIFY, "queue_noops", count, style)
    worker = start_notify(trial)
    figures = trial.watch(worker)
    stop_notify(trial, worker)
    trial.require_rows("notify_jobs", 0)
    return figures


def peer_noops(trial, count, setup, database, style, on_redis):
    trial.expect(count)
    if on_redis:
        trial.use_redis()
    trial.new_database(database)
    return _watch_peer(trial, setup, "queue_noops", count, style)


def _time_queueing(trial, app, function, database, users, jobs):
    trial.new_database(database, users)
    broker = None if app == _NOTIFY else trial.use_redis()
    trial.come_to_rest()
    result = trial.step(app, function, prefix=() if broker else trial.stage.profiler)
    if broker:
        require(broker.llen("celery"), jobs, "messages in Redis")
    else:
        trial.require_rows("notify_jobs", jobs)
    return result


def bulk(trial, count, app, database="sqlite"):
    figures = _time_queueing(trial, app, "time_bulk", database, count, count)
    return {"per_second": count / figures.pop("seconds"), "count": count, **figures}


def three_channels(trial, count, app, database="sqlite"):
    seconds = _time_queueing(trial, app, "time_three_channels", database, count + 1, 3 * (count + 1))
    return {"per_second": count / seconds, "count": count}


def idle_share(worker):
    """The share of a core that a worker takes once it has nothing to do."""
    time.sleep(UNTIL_IDLE)
    cpu, started = worker.cpu_seconds(), time.monotonic()
    time.sleep(_IDLE_SECONDS)
    return (worker.cpu_seconds() - cpu) / (time.monotonic() - started)


def idle(trial, count, database):
    trial.expect(count + 1)
    trial.new_database(database)
    trial.step(_NOTIFY, "queue_noops", 1, "sync")
    worker = start_notify(trial)
    trial.wait_for(worker, 1)
    share = idle_share(worker)
    sent = trial.step(_NOTIFY, "send_now_and_then", count, UNTIL_IDLE)
    trial.wait_for(worker, count + 1)
    stop_notify(trial, worker)
    waits = [handled - began for began, handled in zip(sent, trial.arrivals.times[1:], strict=True)]
    return {"latency_ms": statistics.median(waits) * 1000, "idle_cpu_percent": share * 100, "count": count}


def backlog(trial, count, database, delayed):
    """The backlog is built once. Each trial adds what it then takes: a part by bare claims, a part by a worker."""
    stage, key = trial.stage, (count, database, delayed)
    taken = stage.scaled(4000)
    if key not in stage.backlogs:
        folder = Path(tempfile.mkdtemp(dir=stage.folder))
        stage.backlogs[key] = stage.new_database(database, max(count, 2 * taken), folder)
        trial.use_database(stage.backlogs[key])
        trial.step(_NOTIFY, "queue_pings", count, _A_DAY if delayed else 0)
        trial.require_rows("notify_jobs", count)
    trial.use_database(stage.backlogs[key])
    trial.expect(taken)
    trial.step(_NOTIFY, "queue_pings", 2 * taken, 0)
    trial.come_to_rest()
    claim_seconds = trial.step(_NOTIFY, "time_claims", taken)
    worker = start_notify(trial)
    figures = trial.watch(worker) | {"claim_us": claim_seconds * 1e6, "peak_mb": worker.peak_megabytes()}
    stop_notify(trial, worker)
    return figures
