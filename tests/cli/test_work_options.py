"""Each option of `notify work`, and what it prints."""

import json
import re
from pathlib import Path

import pytest

from tests.support.shop import Customer, Note
from tests.support.workers import wait_until
from tests.worker.site import (
    APP_MODULE,
    AsyncStep,
    Grows,
    Prints,
    Raises,
    Step,
    events,
    names,
    open_gate,
    queued,
    seen,
    workers_on,
)

pytestmark = pytest.mark.processes


@pytest.fixture
def app(make_app):
    return make_app(sandbox=False)


@pytest.fixture
def workers(app, database_url, tmp_path):
    with workers_on(database_url, tmp_path) as workers:
        yield workers


def test_queue_names_the_queues_and_their_order(workers, app, database_url):
    for queue in ("high", "default", "low"):
        Step(queue).dispatch(queue=queue)
    command = workers.run("--queue", "low, high", "--concurrency", 1, "--connection", "database")
    assert names("end") == ["low", "high"]
    assert command.lines[0].endswith(f"Working. Database: {database_url}  Queues: low, high")


def test_concurrency_is_for_each_lane_and_process(workers, app):
    for number in range(6):
        Step(number, "gate").dispatch()
        Customer().notify(Note("held"))
    command = workers.start("--concurrency", 2, "--processes", 2)
    seen("start", times=4)
    seen("push", times=4)
    [status] = app.queues.status()
    assert (status.running, status.waiting) == (8, 4)
    assert {event.pid for event in events("start")} == set(command.children)
    assert command.output.count("Working.") == 1


def test_once_runs_the_first_job_of_all_lanes_and_does_not_wait_for_one(workers, app):
    assert workers.start("--once").wait() == 0
    Step().dispatch()
    Customer().notify(Note("default", "push", "database"))
    Customer().notify(Note("urgent"), queue="high")
    assert workers.start("--once", "--processes", 2).wait() == 0
    assert (names("push"), queued(app)) == (["urgent"], 3)


def test_once_counts_an_attempt_that_could_not_be_stopped(workers, app):
    Step("stuck", "never").dispatch(timeout=0.3)
    Step("next").dispatch()
    assert workers.start("--once").wait() == 0
    assert names("start") == ["stuck"]


def test_max_jobs_is_exact_over_all_processes(workers, app):
    for number in range(30):
        Step(number).dispatch()
    assert workers.start("--max-jobs", 7, "--processes", 2).wait() == 0
    assert (len(events("start")), queued(app)) == (7, 23)


def test_max_time_lets_a_running_job_finish_whatever_the_grace(workers, app):
    Step("running", "gate").dispatch()
    command = workers.start("--max-time", 6, "--grace", 0).wait_for("--max-time has passed")
    Step("late").dispatch(delay=0.3)
    wait_until(lambda: app.queues.status()[0].waiting)
    open_gate()
    assert command.wait() == 0
    assert names("start") == names("end") == ["running"]


def test_memory_replaces_a_process_that_has_grown(workers):
    Grows("grows").dispatch()
    command = workers.start("--memory", 300).wait_for("over --memory 300")
    Step("next").dispatch()
    assert seen("end", "next").pid != seen("end", "grows").pid
    assert command.output.count("--memory") == 1


def test_timeout_and_tries_replace_only_the_defaults(workers, app):
    Raises("default").dispatch(backoff=0)
    Raises("own").dispatch(backoff=0, tries=3)
    AsyncStep("default timeout", "never").dispatch(tries=1)
    AsyncStep("own timeout", "never").dispatch(tries=1, timeout=0.75)
    workers.run("--tries", 2, "--timeout", 0.5)
    assert (len(events("start", "default")), len(events("start", "own"))) == (2, 3)
    assert sorted(re.findall(r"timeout of (\S+)", " ".join(f.error for f in app.failed.list()))) == ["0.5", "0.75"]


def test_each_job_gets_one_line_whatever_its_error_says(workers):
    Customer(7).notify(Note())
    Step().dispatch()
    Raises("two\nlines \x1b[2J https://user:hunter2@example.com").dispatch(backoff=30)
    lines = sorted(re.sub(r"\d+ ms  \S+", "…", line[20:]) for line in workers.run().lines[1:-1])
    lines = [re.sub(r"in 2\d(\.\d)? s", "in 30 s", line) for line in lines]  # the commit takes its time
    assert lines == [
        "done     Step  …",
        "retrying Raises: ValueError: two lines  [2J https://***@example.com (again in 30 s)  …",
        "sent     Note by push to Customer:7  …",
    ]


def test_json_and_quiet_outlast_the_logging_setup_of_the_app(workers):
    Path("shop_app.py").write_text(APP_MODULE + "import logging.config; logging.config.dictConfig({'version': 1})")
    Step().dispatch()
    id = Raises("no").dispatch(tries=1).id
    start, job, stop = map(json.loads, workers.run("--json", "--quiet").lines)
    assert (start["event"], stop["message"]) == ("worker", "Stopped.")
    expected = {"event": "job", "level": "error", "id": id, "name": "Raises", "state": "failed", "attempt": 1}
    assert job.items() >= {**expected, "queue": "default", "reason": "ValueError: no"}.items()


def test_what_a_job_prints_never_lands_inside_a_log_line(workers):
    Prints("printing", "gate").dispatch()
    Step("after", "printed").dispatch()
    command = workers.start("--json", "--stop-when-empty").wait_for('"name": "Step"')
    open_gate()
    assert command.wait() == 0
    assert [line for line in command.lines if not line.startswith("{")] == ["half a line"]


def test_a_secret_in_an_error_of_the_app_is_not_printed(workers):
    Path("shop_app.py").write_text("import os; raise ValueError(os.environ['NOTIFY_MAIL_URL'])")
    command = workers.start(mail_url="smtp://shop:hunter2@127.0.0.1")
    assert command.wait() == 1
    assert "smtp://***@127.0.0.1" in command.output
    assert "hunter2" not in command.output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--connection", "sync"], "no queue of its own"),
        (["--connection", "databse"], "'database'"),
        (["--queue", "high,,low"], "--queue"),
        (["--grace", "nan"], "--grace"),
        (["--processes", "0"], "--processes"),
        (["--once", "--max-jobs", "2"], "Leave out one"),
        (["--app", "nowhere"], "no module 'nowhere'"),
    ],
)
def test_a_bad_option_is_named(workers, arguments, says):
    command = workers.start(*arguments)
    assert command.wait() != 0
    assert says in command.output
    assert "Traceback" not in command.output
