from notify.worker import controls
from notify.worker.options import WorkerOptions
from tests.cli.jobs import Fine, fail
from tests.monitoring.examining import found, only


def announce(app, id, *queues, lease=600, connection=None):
    options = WorkerOptions(queues, connection=connection)
    app.store.transact(lambda store: controls.announce(store, id, options, lease))


def test_a_queue_that_no_live_worker_serves(app):
    Fine().dispatch(queue="reports")
    announce(app, "elsewhere", "default")
    announce(app, "dead", "reports", lease=-5)
    assert "No worker serves reports, which has 1 job waiting" in only(app, "queues", "fail")
    announce(app, "for-all")
    assert "2 workers" in only(app, "queues", "ok")


def test_a_worker_of_another_connection_does_not_count(make_app, redis):
    app = make_app(connections={"archive": redis.url()})
    Fine().dispatch()
    announce(app, "archive", connection="archive")
    assert "No worker serves default" in only(app, "queues", "fail")
    announce(app, "store", connection="database")
    only(app, "queues", "ok")
    Fine().dispatch(connection="archive", queue="old")
    assert [(queue.name, queue.workers) for queue in app.queues.status()] == [("default", 1), ("old", 1)]


def test_jobs_that_are_not_due_yet_only_warn(app):
    announce(app, "elsewhere", "default")
    Fine().dispatch(queue="reports", delay=600)
    assert "1 job to come" in only(app, "queues", "warn")
    app.clock.advance(601)
    only(app, "queues", "fail")


def test_no_worker_at_all_warns_unless_none_is_needed(make_app):
    assert "No worker is running" in only(make_app(), "queues", "warn")
    assert found(make_app(queue_url="sync"), "queues") == []


def test_a_paused_queue(app):
    announce(app, "for-all")
    app.queues.pause("default")
    Fine().dispatch()
    assert "notify queue resume default" in only(app, "queues", "warn")


def test_failed_jobs(app):
    only(app, "failed", "ok")
    fail(app)
    fail(app)
    app.clock.advance(7200)
    assert only(app, "failed", "warn").startswith("2 jobs failed, the last one 2h ago")
