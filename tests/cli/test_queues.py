"""`status`, `restart` and `queue`."""

import os

import pytest

from notify.worker import controls
from notify.worker.options import WorkerOptions
from tests.cli.jobs import Fine, Single, fail, waiting
from tests.support.shop import Customer, Note


def announce(app, *queues):
    app.store.transact(
        lambda connection: controls.announce(connection, os.urandom(4).hex(), WorkerOptions(queues), 600)
    )


@pytest.fixture
def backlog(app):
    """`default` has one job running, two waiting for 5 minutes and one delayed. `low` has one waiting."""
    fail(app)
    for _ in range(3):
        Fine().dispatch()
    Fine().dispatch(delay=3600)
    [line] = app.queue.heads()
    app.queue.claim(line, 1, app.clock.now(), "a-worker", 600)
    app.clock.advance(300)
    Customer().notify(Note(), queue="low")


@pytest.mark.databases
def test_status(notify, app, backlog):
    announce(app, "default", "high")
    app.queues.pause("high")

    data, rows = notify("status", "--json").json, notify("status").rows

    facts = ("name", "waiting", "delayed", "running", "workers", "paused", "lanes")
    assert [[queue[fact] for fact in facts] for queue in data["queues"]] == [
        ["default", 2, 1, 1, 1, False, {"jobs": 2}],
        ["high", 0, 0, 0, 1, True, {}],
        ["low", 1, 0, 0, 0, False, {"push": 1}],
    ]
    assert 300 <= data["queues"][0]["oldest_wait"] < 420
    assert [(worker["pid"], worker["queues"]) for worker in data["workers"]] == [(os.getpid(), ["default", "high"])]
    assert (data["failed"], data["sandbox"], data["database"]) == (1, True, app.store.name)
    by_name = {row[0]: row[1:] for row in rows if row}
    assert by_name["default"][:4] + by_name["default"][-2:] == ["2", "1", "0", "1", "1", "working"]
    assert by_name["high"] == ["0", "0", "0", "0", "-", "1", "paused"]
    assert by_name["low"][-3:] == ["0", "no", "worker"]
    assert by_name["Failed"][0] == "1"
    assert rows[-1][1] == str(os.getpid())


def test_status_names_a_channel_that_is_failing(notify, app, push):
    push.script += [TimeoutError("No answer.") for _ in range(5)]
    for _ in range(5):
        Customer().notify(Note(), backoff=3600)
    app.drain()
    app.clock.advance(30)
    assert "with 5 jobs to send. Last error: TimeoutError: No answer." in notify("status").out
    assert ("failures", "push") in [
        (each["kind"], each["subject"]) for each in notify("status", "--json").json["problems"]
    ]


def test_status_of_an_idle_app(notify, app):
    ran = notify("status")
    assert ["default", "0", "0", "0", "0", "-", "0", "idle"] in ran.rows
    assert "No worker is running" in ran.out


def test_restart_tells_the_workers(notify, app):
    assert "No worker is running" in notify("restart").out
    before = app.store.query(controls.read).restart
    announce(app)
    announce(app, "low")
    assert "Asked 2 workers" in notify("restart").out
    assert app.store.query(controls.read).restart not in (None, before)


def test_pause_and_resume(notify, app):
    assert notify("queue", "pause", "default,low").code == 0
    assert app.store.query(controls.read).paused == {"default", "low"}
    assert notify("queue", "resume", "default").out == "Resumed default.\nStill paused: low.\n"
    assert notify("queue", "resume", "lwo").out == "lwo was not paused.\nStill paused: low.\n"
    assert app.store.query(controls.read).paused == {"low"}


def test_pausing_a_misspelt_queue_names_the_real_ones(notify, app):
    assert "the queues in use are: default" in notify("queue", "pause", "defualt").out


@pytest.mark.parametrize("command", ["pause", "resume", "clear"])
def test_a_wrong_name_changes_nothing(notify, app, command):
    assert "must be a name" in notify("queue", command, "default", "two words").error
    assert not app.store.query(controls.read).paused


def test_clear_asks_then_drops_only_that_queues_waiting_jobs(notify, app, backlog):
    assert "Drop 2 waiting and 1 delayed jobs from default" in notify("queue", "clear", "default").error
    assert notify("queue", "clear", "default", typed="n\n").code == 1
    assert waiting(app) == {"default": 2, "low": 1}

    assert notify("queue", "clear", "default", "--yes").out == "Cleared 3 jobs from default.\n"

    [default] = app.queues.status_of(["default"])
    assert (waiting(app), default.delayed, default.running) == ({"low": 1}, 0, 1)
    assert notify("queue", "clear", "default").out == "Nothing waits in default.\n"


def test_cleared_deliveries_are_logged_and_unique_jobs_freed(notify, app):
    Customer().notify(Note())
    Single().dispatch()
    notify("queue", "clear", "default", typed="y\n")
    assert [(row.state, row.reason) for row in app.deliveries()] == [("skipped", "cleared")]
    assert Single().dispatch().queued == 1


@pytest.mark.parametrize(
    ("arguments", "problems"),
    [
        (["--max", 2], []),
        (["--max", 1], ["default has 2 jobs waiting; the limit is 1."]),
        (["--max", 0], ["default has 2", "low has 1"]),
        (["low", "unused", "--max", 1, "--max-wait", "4m"], []),
        (["--max-wait", "10m"], []),
        (["--max-wait", 240], ["in default; the limit is 4m."]),
        (["default", "--max", 1, "--max-wait", 0], ["default has 2", "A job has waited"]),
    ],
)
def test_monitor(notify, backlog, arguments, problems):
    text, data = notify("queue", "monitor", *arguments), notify("queue", "monitor", "--json", *arguments)
    assert text.code == data.code == int(bool(problems))
    assert data.json["ok"] == (not problems)
    for expected, line, entry in zip(problems, text.err.splitlines(), data.json["problems"], strict=True):
        assert expected in line
        assert expected in entry


def test_monitor_needs_a_limit(notify, app):
    assert "Give a limit" in notify("queue", "monitor").error
