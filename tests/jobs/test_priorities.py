from celery import Celery

from notify import CeleryQueue
from notify.jobs.planning import JobPlanner


def partition(app, priority, **options):
    return JobPlanner(app, app.enqueuer, "").plan_call("task", "shop:total", b"{}", options, priority).partition


def test_every_priority_has_a_rank_of_its_own(make_app):
    app = make_app()
    ranks = [partition(app, priority).rank for priority in range(100, -101, -1)]
    assert ranks == sorted(set(ranks))


def test_on_celery_a_priority_does_not_put_a_job_behind_the_others(make_app):
    app = make_app(connections={"celery": CeleryQueue(Celery(broker="memory://", set_as_current=False))})
    assert partition(app, 100, connection="celery") == partition(app, 0, connection="celery")
