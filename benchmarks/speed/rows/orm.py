"""These rows measure what notify costs an app's own ORM work, and what a send or a delivery costs through each ORM."""

import sys
from functools import partial

from benchmarks.speed.targets import DATABASES, Comparison, Contestant, Row
from benchmarks.speed.trials import start_notify, stop_notify

_WITH, _WITHOUT = "notify set up", "no notify"
_SYNC, _ASYNC, _DJANGO = "notify Session", "notify AsyncSession", "notify Django"
_KINDS = {"writing": "in a transaction that writes", "reading": "in one that only reads", "alone": "in none"}


def _step(trial, count, app, function, database, *, with_notify=True, jobs=None, left=None):
    """`jobs` and `left` give the numbers of jobs and of users that must be there afterwards."""
    trial.new_database(database, count + 1)
    if with_notify:
        trial.environment["BENCH_WITH_NOTIFY"] = "1"
    trial.come_to_rest()
    figures = trial.step(app, function, count)
    if with_notify and jobs:
        trial.require_rows("notify_jobs", jobs(count))
    trial.require_rows("users", left or count + 1)
    return figures | {"count": count}


def _with_and_without(count, app, function, database="sqlite", **checks):
    step = partial(_step, app=app, function=function, database=database, **checks)
    return [Contestant(_WITH, count, step), Contestant(_WITHOUT, count, partial(step, with_notify=False))]


def _overhead(label, figure, most=None):
    return Comparison(f"{label}, beside no notify", [_WITH], [_WITHOUT], most and ("at most", most), figure)


def _sessions(database):
    return Row(
        f"CPU of the app's own short SQLAlchemy sessions, while a job waits, {DATABASES[database]}",
        _with_and_without(600, "sessions_app", "time_sessions", database, jobs=lambda _: 1, left=1),
        [
            _overhead("get", "get_us", 1.15),
            _overhead("update", "update_us", 1.15),
            _overhead("delete", "delete_us", 1.15),
            _overhead("get of a recipient", "recipient_get_us", 1.15),
            _overhead("update of a recipient", "recipient_update_us", 1.15),
            _overhead("delete of a recipient, which also erases its data", "recipient_delete_us"),
        ],
    )


def _sends(database):
    def sender(name, app, function, kinds):
        step = partial(_step, app=app, function=function, database=database, jobs=lambda count: kinds * count)
        return Contestant(name, 100, step)

    return Row(
        f"CPU that one send adds to a request, {DATABASES[database]}",
        [
            sender(_SYNC, "sends_app", "time_sends", 3),
            sender(_ASYNC, "sends_app", "time_async_sends", 3),
            sender(_DJANGO, "django_app", "time_sends", 2),
        ],
        [
            Comparison(f"{name.removeprefix('notify ')} beside Session, {label}", [name], [_SYNC], None, f"{kind}_us")
            for name, kinds in ((_ASYNC, _KINDS), (_DJANGO, ("writing", "alone")))
            for kind, label in _KINDS.items()
            if kind in kinds
        ],
        by_default=database == "sqlite",
    )


def _deliveries(trial, count, app, database="sqlite"):
    trial.expect(count)
    trial.new_database(database, count)
    trial.environment["BENCH_WITH_NOTIFY"] = "1"
    trial.step(app, "queue")
    worker = start_notify(trial, app=app)
    figures = trial.watch(worker)
    stop_notify(trial, worker)
    trial.require_rows("notify_deliveries WHERE state = 'sent'", count)
    return figures


def _our_tasks(trial, count, database):
    _queue_tasks(trial, count, database, "notify.integrations.django.TaskBackend")
    worker = start_notify(trial, app="tasks_app")
    figures = trial.watch(worker)
    stop_notify(trial, worker)
    trial.require_rows("notify_results WHERE finished_at IS NOT NULL", count)
    return figures


def _peers_tasks(trial, count, database):
    _queue_tasks(trial, count, database, "django_tasks_db.DatabaseBackend")
    trial.come_to_rest()
    return trial.watch(trial.start([sys.executable, "-m", "benchmarks.speed.apps.tasks_app", "db_worker"]))


def _queue_tasks(trial, count, database, backend):
    trial.expect(count)
    trial.new_database(database)
    trial.environment["BENCH_TASKS"] = backend
    trial.step("tasks_app", "queue", count)


def _tasks(database):
    ours, peer = "notify TaskBackend", "django-tasks-db"
    return Row(
        f"Django's tasks that do nothing, with their results, {DATABASES[database]}",
        [
            Contestant(ours, 5000, partial(_our_tasks, database=database)),
            Contestant(peer, 500, partial(_peers_tasks, database=database)),
        ],
        [Comparison(f"beside {peer}", [ours], [peer])],
        by_default=False,
    )


ROWS = {
    "sessions": _sessions("sqlite"),
    "sessions-postgres": _sessions("postgres"),
    "many-rows": Row(
        "CPU of the app's own work on many rows of an unrelated table, while a job waits, SQLite",
        _with_and_without(20_000, "sessions_app", "time_many_rows", jobs=lambda _: 1),
        [_overhead("a bulk delete of 20,000", "delete_us", 1.5), _overhead("loading 10,000", "load_us")],
    ),
    "django-queries": Row(
        "CPU of the app's own Django queries, SQLite",
        _with_and_without(500, "django_app", "time_queries"),
        [_overhead("get", "get_us"), _overhead("update", "update_us"), _overhead("loading 500", "load_us")],
    ),
    "sends": _sends("sqlite"),
    "sends-postgres": _sends("postgres"),
    "django-tasks": _tasks("sqlite"),
    "django-tasks-postgres": _tasks("postgres"),
    "django-worker": Row(
        "A worker's CPU for a delivery that does nothing, SQLite",
        [
            Contestant("notify SQLAlchemy", 5000, partial(_deliveries, app="sends_app")),
            Contestant(_DJANGO, 5000, partial(_deliveries, app="django_app")),
        ],
        [Comparison("Django beside SQLAlchemy", [_DJANGO], ["notify SQLAlchemy"], None, "cpu_us")],
    ),
}
