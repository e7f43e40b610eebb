import os
import signal
import time
from itertools import pairwise

import pytest
from sqlalchemy import select

from notify.jobs.envelope import read_envelope
from notify.store import tables
from tests.cli.conftest import notify_program  # noqa: F401
from tests.support.workers import WorkCommand, Workers, is_running
from tests.worker import site

pytestmark = pytest.mark.processes

APP = """
import os, sys
from notify import configure, schedule
from tests.worker import site

configure()

def hold():
    site.note("start", "hold")
    while site.is_shut("gate"):
        site.time.sleep(0.01)
    site.note("end", "hold")
"""


class ScheduleCommand(WorkCommand):
    program = ("notify", "schedule", "work")


@pytest.fixture
def define(app, tmp_path):
    def define(*lines):
        (tmp_path / "pyproject.toml").write_text('[tool.notify]\napp = "shop_app"\n')
        (tmp_path / "shop_app.py").write_text(APP + "\n".join(lines))

    return define


@pytest.fixture
def start(database_url, tmp_path):
    with Workers(tmp_path, database=database_url, lease=1) as workers:

        def start(*arguments, kind=ScheduleCommand):
            workers.commands.append(kind(arguments, tmp_path, workers.settings))
            return workers.commands[-1]

        yield start


@pytest.mark.databases("postgres")
def test_three_schedulers_of_which_one_is_killed_in_mid_run(app, define, start, eventually):
    define("schedule.job(site.Step()).every_seconds(1)", "schedule.call(hold).every_seconds(1).without_overlapping()")

    def queued():
        envelopes = app.store.query(lambda connection: connection.scalars(select(tables.jobs.c.envelope)).all())
        return sorted(read_envelope(envelope).details["due_at"] for envelope in envelopes)

    commands = [start() for _ in range(3)]
    for command in commands:
        command.wait_for("Running the schedule: 2 tasks")
    holder = site.seen("start", "hold").pid
    before = len(queued())
    eventually(lambda: len(queued()) >= before + 3)
    assert site.names("start") == ["hold"], "the lock outlasts its lease while its owner lives"
    [victim] = [command for command in commands if holder in command.children]
    victim.kill()
    assert site.seen("start", "hold", times=2).pid != holder
    eventually(lambda: len(queued()) >= before + 7)
    site.open_gate()
    assert [command.terminate().wait() for command in commands if command is not victim] == [0, 0]
    assert {later - earlier for earlier, later in pairwise(queued())} == {1}


def test_beside_workers_it_is_replaced_on_restart_without_missing_its_running_task(app, define, start, eventually):
    define("schedule.job(site.Step()).every_seconds(1)", "schedule.call(hold).every_seconds(1).without_overlapping()")
    command = start("--schedule", kind=WorkCommand)
    old = site.seen("start", "hold").pid
    site.seen("end", "step")
    app.queues.restart_workers()
    command.wait_for("Running the schedule", times=2)
    site.seen("end", "step", times=len(site.events("end", "step")) + 2)
    assert is_running(old)
    site.open_gate()
    assert site.seen("end", "hold").pid == old
    assert command.terminate().wait() == 0


def test_a_crashed_schedulers_command_dies_with_it(define, start, eventually, tmp_path):
    program = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"
    define(f"schedule.command([sys.executable, '-c', {program!r}]).every_seconds(1).without_overlapping()")
    command = start()
    pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    os.kill(command.children[0], signal.SIGKILL)
    eventually(lambda: not is_running(pid))
    command.wait_for("Running the schedule", times=2)
    command.press_ctrl_c().wait_for("Stopping")
    while command.process.poll() is None:  # so that some come while Python is exiting
        command.press_ctrl_c()
        time.sleep(0.002)
    assert command.wait() == 0


@pytest.mark.parametrize("arguments", [(), ("--schedule", "--processes", 2)])
def test_a_mistake_stops_the_command(define, start, arguments):
    define("schedule.call(hold)")
    command = start(*arguments, kind=WorkCommand if arguments else ScheduleCommand)
    assert (command.wait(), "'hold' has no frequency" in command.output) == (1, True)


def test_run_list_and_test(define, notify_program, database_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("NOTIFY_DATABASE", database_url)
    monkeypatch.setenv("PYTHONPATH", str(site.Path(__file__).parents[2]))
    define(
        "schedule.call(site.note, 'ran', 'fine').name('fine').every_minute()",
        "schedule.command(['sh', '-c', 'echo oh; exit 1']).name('broken').every_minute()",
        "schedule.job(site.Step()).daily_at('3:00')",
    )
    ran = notify_program("schedule", "run")
    assert (ran.code, site.names("ran")) == (1, ["fine"])
    assert "broken: failed: It ended with exit code 1." in ran.out
    assert "fine" not in ran.out
    fine, broken, step = notify_program("schedule", "list", "--json").json
    assert (fine["last"]["state"], broken["last"]["state"], step["timing"]) == ("done", "failed", "0 3 * * *, UTC")
    assert "T03:00:00" in step["next_at"]
    assert "exit code 1" in notify_program("schedule", "list").out
    tested = notify_program("schedule", "test", "broken")
    assert (tested.code, tested.rows[0]) == (1, ["oh"])
    assert (notify_program("schedule", "test", "Step").code, site.names("end")) == (0, ["step"])
    assert "Did you mean 'broken'?" in notify_program("schedule", "test", "broke").error
