"""These rows hold each way to send, and each feature of a delivery or job, against its plain neighbour."""

from functools import partial

from benchmarks.speed.stage import require
from benchmarks.speed.targets import DATABASES, Comparison, Contestant, Row

_APP = "sending_app"


def _sending(trial, count, way="query", database="sqlite"):
    trial.new_database(database, count)
    trial.come_to_rest()
    seconds = trial.step(_APP, "time_sending", way, prefix=trial.stage.profiler)
    jobs = count * (3 if way == "three" else 1)
    trial.require_rows("notify_jobs", jobs)
    return {"per_second": jobs / seconds, "count": jobs}


def _written(trial, count, size):
    trial.new_database("sqlite", count)
    written, delivered = trial.step(_APP, "count_bytes", size)
    require(delivered, count * size, "characters delivered")
    return {"written_mb": written / 1e6, "count": count}


def _cpu(trial, count, *step, database):
    trial.new_database(database, count)
    seconds, arrived = trial.step(_APP, *step, prefix=trial.stage.profiler)
    require(arrived, count, "notifications delivered")
    return {"cpu_us": seconds / count * 1e6, "count": count}


def _deliveries(trial, count, database, has_rules=False, **options):
    return _cpu(trial, count, "time_deliveries", options, has_rules, database=database)


def _digests(trial, count, database, size):
    return _cpu(trial, count, "time_digests", count, max(count // size, 1), database=database)


def _jobs(trial, count, database, kind):
    return _cpu(trial, count, "time_jobs", kind, database=database)


def _beside_first(title, count, trials, goals, **how):
    """The contestants are named by their labels, and each is compared with the first."""
    first, *others = trials
    return Row(
        title,
        [Contestant(f"notify {label}", count, trial) for label, trial in trials.items()],
        [
            Comparison(f"{label} beside {first}", [f"notify {label}"], [f"notify {first}"], goals.get(label), **how)
            for label in others
        ],
    )


def _features(database):
    deliveries, digests = partial(_deliveries, database=database), partial(_digests, database=database)
    return _beside_first(
        f"CPU to deliver one notification, {DATABASES[database]}",
        3000,
        {
            "plain": deliveries,
            "encrypted": partial(deliveries, encrypted=True),
            "a category": partial(deliveries, category="news"),
            "stored preferences": partial(deliveries, category="news", has_rules=True),
            "at_most_once": partial(deliveries, at_most_once=True),
            "a batch": partial(deliveries, batch=True),
            "one digest": partial(digests, size=3000),
            "digests of three": partial(digests, size=3),
        },
        {"encrypted": ("at most", 1.3), "a category": ("at most", 1.3), "stored preferences": ("at most", 1.3)},
        figure="cpu_us",
    )


def _job_kinds(database):
    kinds = ("plain", "model", "at_most_once", "failing", "retrying", "chains", "rate_limit", "lock", "throttle")
    trials = {kind: partial(_jobs, database=database, kind=kind) for kind in kinds}
    return _beside_first(f"CPU to run one job, {DATABASES[database]}", 3000, trials, {}, figure="cpu_us")


ROWS = {
    "bulk-ways": _beside_first(
        "Jobs queued by send_to_many",
        20_000,
        {
            "a query": _sending,
            "a list": partial(_sending, way="list"),
            "three channels": partial(_sending, way="three"),
            "a category": partial(_sending, way="category"),
            "Recipients": partial(_sending, way="recipients"),
            "PostgreSQL": partial(_sending, database="postgres"),
        },
        {},
    ),
    "bulk-bytes": _beside_first(
        "Bytes written by send_to_many to 2,000 recipients, SQLite",
        2000,
        {"10 bytes": partial(_written, size=10), "100 kB": partial(_written, size=100_000)},
        {"100 kB": ("at most", 1.5)},
        figure="written_mb",
    ),
    "features": _features("sqlite"),
    "features-postgres": _features("postgres"),
    "job-kinds": _job_kinds("sqlite"),
    "job-kinds-postgres": _job_kinds("postgres"),
}
