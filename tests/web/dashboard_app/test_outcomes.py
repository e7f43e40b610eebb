import re

import pytest

from notify import batch
from notify.store import tables
from notify.web.dashboard_app import jobs
from tests.web.dashboard_app.test_pages import Import, OnlyImport, crawl


@pytest.mark.parametrize(
    ("back", "expected"),
    [
        ("/failed?cause=x&tenant=a%26b", "/failed?cause=x&tenant=a%26b&did=unselected"),
        ("//example.com/a", "/example.com/a?did=unselected"),
        ("/../%2E%2E/admin?did=retried", "/admin?did=unselected"),
        ("", "/?did=unselected"),
    ],
)
def test_an_action_leads_back_to_its_page_and_never_out_of_the_dashboard(app, operator, back, expected):
    answer = operator.post("/failed/retry", data={"back": back}, follow_redirects=False)
    assert answer.headers["location"] == f"/ops/queues{expected}"


def test_a_retry_of_all_says_how_many_stayed(app, operator):
    OnlyImport("No.").dispatch()
    Import("No.").dispatch()
    app.drain()
    OnlyImport("No.").dispatch()
    answer = operator.post("/failed/retry", data={"as_of": "2999-01-01T00:00:00+00:00"})
    assert 'warn" id="outcome" role="status">Queued 1 job again. 1 job stayed in the failed list' in answer.text


def test_an_action_that_is_repeated_says_that_nothing_changed(app, operator):
    running = batch([Import()]).dispatch()
    for path in ("/queues/default/pause", "/queues/default/resume", f"/batches/{running.id}/cancel"):
        assert ["Nothing changed" in operator.post(path).text for _ in range(2)] == [False, True], path


@pytest.mark.databases
def test_paging_reaches_every_batch_that_finished_in_one_moment(app, operator, monkeypatch):
    monkeypatch.setattr(jobs, "_BATCHES_A_PAGE", 2)
    ids = [batch([]).dispatch().id for _ in range(5)]
    app.store.transact(lambda c: c.execute(tables.groups.update().values(finished_at=1798761600.1234567)))
    assert sorted(re.findall(r'id="batch-(\w+)"', "".join(crawl(operator).values()))) == sorted(ids)
    assert operator.get("/batches?after=x&finished=nan").status_code == 400
