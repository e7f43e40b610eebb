"""These rows check that the queue's cost does not grow with idle queues or finished jobs, and time MariaDB."""

import statistics
from contextlib import ExitStack
from functools import partial

from benchmarks.speed import trials
from benchmarks.speed.stage import require
from benchmarks.speed.targets import Comparison, Contestant, Row

_APP = "queues_app"
_QUEUES = 5000
_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mariadb": "MariaDB", "redis": "Redis"}
_SENDS = 3


def _use(trial, kind):
    trial.new_database("sqlite" if kind == "redis" else kind)
    if kind == "redis":
        trials._queue_in_redis(trial)


def _idle(trial, queues, kind, how):
    trial.expect(_SENDS + 2)
    _use(trial, kind)
    trial.step(_APP, "spread_idle", queues, how)
    trial.step(_APP, "queue_noops", 1, "sync")
    worker = trials.start_notify(trial, *(["--queue", "default"] if how == "unserved" else []))
    trial.wait_for(worker, 1)
    share = trials.idle_share(worker)
    sent = trial.step(_APP, "send_now_and_then", _SENDS, trials.UNTIL_IDLE)
    due = trial.step(_APP, "send_delayed", _SENDS + 1, 0.7)
    trial.wait_for(worker, _SENDS + 2)
    trials.stop_notify(trial, worker)
    trial.require_rows("notify_jobs", 0 if kind == "redis" and how != "delayed" else queues)
    *handled, last = trial.arrivals.times[1:]
    latency = statistics.median(end - began for began, end in zip(sent, handled, strict=True))
    return {"idle_cpu_percent": share * 100, "latency_ms": latency * 1000, "late_ms": (last - due) * 1000}


def _idle_row(title, cases, *, by_default):
    contestants, comparisons = [], []
    for kind, how in cases:
        case = f"{_NAMES[kind]}, {how}"
        contestants.append(Contestant(name := f"notify {case}", _QUEUES, partial(_idle, kind=kind, how=how)))
        comparisons += [
            Comparison(f"idle CPU, {case}", [name], None, ("at most", 3), "idle_cpu_percent", "percent"),
            Comparison(f"send to handler, {case}", [name], None, ("under", 50), "latency_ms", "ms"),
            Comparison(f"a delayed job's lateness, {case}", [name], None, ("under", 50), "late_ms", "ms"),
        ]
    return Row(title, contestants, comparisons, by_default)


def _drain(trial, count, kind, *, idle_queues=0, spread=False, long_transaction=False):
    trial.expect(count)
    _use(trial, kind)
    idle_queues = idle_queues and trial.stage.scaled(idle_queues)
    if idle_queues:
        trial.step(_APP, "spread_idle", idle_queues, "delayed")
    trial.step(_APP, *(("spread_due", count, _QUEUES) if spread else ("queue_noops", count, "sync")))
    with ExitStack() as stack:
        if long_transaction:
            other = stack.enter_context(trial.connection())
            other.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
            other.exec_driver_sql("SELECT 1")
        worker = trials.start_notify(trial)
        figures = trial.watch(worker)
        trials.stop_notify(trial, worker)
        if long_transaction:
            require(other.exec_driver_sql("SELECT count(*) FROM notify_jobs").scalar(), count, "jobs in its snapshot")
    trial.require_rows("notify_jobs", idle_queues)
    return figures


def _long_transaction():
    usual, held = "notify alone", "notify beside a long transaction"
    drain = partial(_drain, kind="postgres")
    return Row(
        "200,000 no-op jobs drained while another transaction stays open, PostgreSQL",
        [Contestant(usual, 50_000, drain), Contestant(held, 200_000, partial(drain, long_transaction=True))],
        [Comparison("time per job", [held], [usual], ("at most", 1.5), inverse=True)],
    )


def _busy():
    contestants, comparisons = [], []
    for kind in ("sqlite", "postgres", "redis"):
        alone, beside, spread = (f"notify {_NAMES[kind]}, {case}" for case in ("one queue", "idle queues", "spread"))
        contestants += [
            Contestant(alone, 30_000, partial(_drain, kind=kind)),
            Contestant(beside, 30_000, partial(_drain, kind=kind, idle_queues=_QUEUES)),
            Contestant(spread, 30_000, partial(_drain, kind=kind, spread=True)),
        ]
        comparisons += [
            Comparison(f"time beside idle queues, {_NAMES[kind]}", [beside], [alone], ("at most", 1.3), inverse=True),
            Comparison(f"time when spread over them, {_NAMES[kind]}", [spread], [alone], inverse=True),
        ]
    return Row("No-op jobs drained among 5,000 queues", contestants, comparisons, by_default=False)


def _mariadb():
    works = {
        "notify()": (500, partial(trials.three_channels, app="notify_app")),
        "send_to_many": (30_000, partial(trials.bulk, app="notify_app")),
        "no-op jobs": (30_000, partial(trials.notify_noops, style="sync", on_redis=False)),
        "mail": (5000, partial(trials.notify_mail, mix="mixed")),
    }
    return Row(
        "MariaDB beside PostgreSQL",
        [
            Contestant(f"notify {_NAMES[kind]} {work}", count, partial(trial, database=kind))
            for work, (count, trial) in works.items()
            for kind in ("mariadb", "postgres")
        ],
        [Comparison(work, [f"notify MariaDB {work}"], [f"notify PostgreSQL {work}"], unit="share") for work in works],
        by_default=False,
    )


_MORE = [("postgres", "delayed"), ("mariadb", "delayed"), ("sqlite", "paused")]
_MORE += [("postgres", "unserved"), ("redis", "unserved")]
ROWS = {
    "queues": _idle_row("Idle worker, 5,000 queues", [("sqlite", "delayed")], by_default=True),
    "queues-more": _idle_row("Idle worker, 5,000 queues, other stores and backlogs", _MORE, by_default=False),
    "queues-busy": _busy(),
    "long-transaction": _long_transaction(),
    "mariadb": _mariadb(),
}
