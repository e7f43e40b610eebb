from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from notify import Fail, NotFound, UsageError
from notify.store import tables
from tests.jobs.samples import AsyncTask, Task, Unique, ran, rewrite, rows, script


def fail(app, job, advance=0, **options):
    script[job.name].append(Fail("no"))
    id = job.dispatch(**options).id
    app.drain(advance=advance)
    return id


@pytest.mark.databases
def test_filters(app):
    old = fail(app, Task("old"), queue="low", tags=["user:1", "50%"])
    new = fail(app, AsyncTask("new"), 3600, tags=["user:12"])
    between = datetime.now(UTC) + timedelta(minutes=30)

    def ids(**filters):
        found = [failed.id for failed in app.failed.list(**filters)]
        assert "limit" in filters or app.failed.count(**filters) == len(found)
        return found

    assert (ids(), ids(limit=1), ids(queue="low")) == ([new, old], [new], [old])
    assert (ids(since=between), ids(until=between)) == ([new], [old])
    assert ids(name="Task") == ids(name="tests.jobs.samples.Task") == ids(name="samples:Task") == [old]
    assert ids(name="task") == ids(name="T_sk") == ids(name="x.tests.jobs.samples.Task") == []
    assert (ids(tag="user:1"), ids(tag="USER:1"), ids(tag="%")) == ([old], [], [])
    assert app.failed.get(old).tags == ["user:1", "50%"]
    assert (app.failed.retry_all(queue="low"), app.failed.flush(since=between), ids()) == (1, 1, [])
    app.drain()
    assert ran == ["old", "new", "old"]


@pytest.mark.parametrize(
    ("filters", "says"),
    [({"queu": "low"}, "queue"), ({"name": Task}, "string"), ({"since": 5}, "aware datetime")],
)
def test_a_bad_filter_deletes_nothing(app, filters, says):
    fail(app, Task())
    with pytest.raises(UsageError, match=says):
        app.failed.flush(**filters)
    assert app.failed.count() == 1


@pytest.mark.databases
def test_a_retry_has_fresh_tries_and_keeps_the_errors(app):
    script["task"] = [ValueError(number) for number in range(4)]
    id = Task().dispatch(tries=2, backoff=0, queue="low").id
    app.drain()
    app.failed.retry(id)
    assert app.failed.list() == []
    app.drain(queues=["low"])
    failed = app.failed.get(id)
    assert (failed.attempts, len(failed.errors)) == (2, 4)


@pytest.mark.parametrize("as_moment", [False, True])
def test_a_retry_starts_retry_until_anew(app, as_moment):
    script["task"] = [ValueError()] * 2
    until = datetime.now(UTC) + timedelta(seconds=500) if as_moment else 500
    id = Task().dispatch(retry_until=until, backoff=400).id
    app.drain()
    app.drain(advance=9999)
    app.failed.retry(id)
    app.drain()
    app.drain(advance=400)
    assert (len(ran), app.failed.list(), rows(app)) == (3, [], [])


def test_a_unique_job_stays_failed_while_its_duplicate_waits(app):
    id = fail(app, Unique())
    Unique().dispatch()
    with pytest.raises(UsageError, match="duplicate"):
        app.failed.retry(id)
    assert (app.failed.retry_all(), app.failed.count()) == (0, 1)
    app.drain()
    app.failed.retry(id)
    assert Unique().dispatch().queued == 0


def test_forget_and_unknown_ids(app):
    id = fail(app, Task(value=5))
    assert app.failed.payload(id)["job"]["v"] == {"name": "task", "value": 5}
    app.failed.forget(id)
    for action in (app.failed.forget, app.failed.retry, app.failed.get, app.failed.payload):
        with pytest.raises(NotFound):
            action(id)


def test_a_damaged_job_fails_alone_and_a_damaged_history_is_no_obstacle(app):
    Task("damaged").dispatch()
    rewrite(app, '"kind"', "")
    Task("sound").dispatch()
    app.store.transact(lambda connection: connection.execute(update(tables.jobs).values(history="{")))
    app.drain()
    [failed] = app.failed.list()
    assert (ran, app.failed.payload(failed.id)) == (["sound"], None)
    assert "damaged" in failed.error
