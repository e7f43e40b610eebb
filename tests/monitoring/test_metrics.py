import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette

from notify import Fail, Job, configure
from notify.monitoring import charts, totals
from notify.web import health, metrics
from tests.support.shop import Customer, Note
from tests.support.web import serving
from tests.support.workers import Workers, wait_until


class Fine(Job):
    def handle(self):
        pass


def scrape():
    with serving(metrics(authorize=lambda request: True)) as url:
        families = text_string_to_metric_families(httpx.get(url, trust_env=False).text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


@pytest.mark.databases
def test_outcomes_are_counted_by_queue_and_lane(app, push):
    push.script += [Fail("No."), TimeoutError()]
    for _ in range(5):
        Customer().notify(Note())
    Customer(email=None).notify(Note("hello", "mail"))
    app.clock.advance(10)
    app.drain()
    found = scrape()
    assert [found["notify_attempts_total", "push", end, "default"] for end in ("done", "retried", "failed")] == [
        3,
        1,
        1,
    ]
    assert found["notify_wait_seconds_count", "push", "default"] == 5
    assert found["notify_wait_seconds_sum", "push", "default"] >= 50
    assert (found["notify_jobs", "default", "delayed"], found["notify_failed_jobs",], found["notify_up",]) == (1, 1, 1)


@pytest.mark.databases
@pytest.mark.processes
def test_totals_of_several_processes_add_up_and_reach_every_chart(app, database_url, tmp_path):
    for _ in range(300):
        Fine().dispatch()
    with Workers(tmp_path, database=database_url, app=__name__) as workers:
        workers.run("--processes", 2)
    for period in charts.RANGES.values():
        drawn = app.store.query(lambda c, period=period: charts.read(c, app.clock.now(), period, by_queue=True))
        assert (drawn.overall.done, drawn.by_name["default"].done) == (300, 300)


def test_old_totals_are_pruned_but_counters_never_fall(app):
    Fine().dispatch()
    app.drain()
    app.drain(advance=400 * 86400)
    left = app.store.query(lambda c: [len(totals.read(c, span)) for span in (totals.MINUTE, totals.HOUR, totals.EVER)])
    assert left == [0, 0, 1]


@pytest.mark.processes
def test_health_follows_the_workers(app, database_url, tmp_path):
    with serving(health()) as url, Workers(tmp_path, database=database_url) as workers:
        answer = httpx.get(url, trust_env=False)
        assert (answer.status_code, answer.json()) == (503, {"ok": False, "problems": ["no_worker"]})
        workers.start()
        wait_until(lambda: httpx.get(url, trust_env=False).status_code == 200)


def test_a_store_that_cannot_be_read_is_reported(tmp_path):
    configure(database=f"sqlite:///{tmp_path}/missing/app.db")
    assert scrape() == {("notify_up",): 0}
    with serving(health()) as url:
        assert httpx.get(url, trust_env=False).json()["problems"] == ["database"]


def test_as_routes_they_answer_without_a_redirect(app):
    site = Starlette()
    site.add_route("/health", health())
    site.add_route("/metrics", metrics(authorize=lambda request: True))
    with serving(site) as url:
        assert [httpx.get(f"{url}/{path}", trust_env=False).status_code for path in ("health", "metrics")] == [503, 200]
