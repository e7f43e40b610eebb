"""Messages between a supervisor and its children, which may run different releases."""

import json
import re
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import pytest

from notify import Pool
from notify.supervisor.messages import Arguments, Command, Status, UnreadableMessage, claim_key, decode, encode
from notify.supervisor.recovery import recover
from tests.support.workers import ROOT, is_running, wait_until
from tests.worker.site import APP_MODULE, Step, events, open_gate, queued, seen

FIX = "Stop the workers and start them again."

# Running supervisors write and read these. Add samples, but never change one.
VERSION_1 = [
    (
        """{"v": 1, "worker_id": "ab", "max_jobs": 5, "announces": true, "pool": "mail", "arguments": {"app": "shop",
        "queues": ["high"], "connection": "bulk", "concurrency": 2, "memory": 300, "stop_when_empty": true,
        "grace": 1.5, "tries": 3, "timeout": 9.0, "as_json": true, "quiet": true, "with_schedule": true,
        "pools": []}}""",
        Command(
            worker_id="ab",
            max_jobs=5,
            announces=True,
            pool="mail",
            arguments=Arguments(
                app="shop",
                queues=["high"],
                connection="bulk",
                concurrency=2,
                memory=300,
                stop_when_empty=True,
                grace=1.5,
                tries=3,
                timeout=9.0,
                as_json=True,
                quiet=True,
                with_schedule=True,
                pools=[],
            ),
        ),
    ),
    ('{"v": 1, "role": "schedule"}', Command("start", "schedule")),
    ('{"v": 1, "role": "quarantine", "quarantine_pool": "a"}', Command(role="quarantine", quarantine_pool="a")),
    (
        '{"v": 1, "role": "recovery", "outcomes": {"id token": "opaque"}}',
        Command(role="recovery", outcomes={claim_key("id", "token"): "opaque"}),
    ),
    ('{"v": 1, "kind": "stop", "grace": 0.0}', Command("stop", grace=0.0)),
    ('{"v": 1, "kind": "stop"}', Command("stop", grace=None)),
    ('{"v": 1, "kind": "prefer", "queue": "low"}', Command("prefer", queue="low")),
    ('{"v": 1, "kind": "ready", "lease": 30.0}', Status("ready", lease=30.0)),
    ('{"v": 1, "kind": "ready"}', Status("ready", lease=None)),
    ('{"v": 1, "kind": "alive", "handled": 7}', Status("alive", handled=7)),
    ('{"v": 1, "kind": "waits", "waits": {"low": 2.5}}', Status("waits", waits={"low": 2.5})),
    ('{"v": 1, "kind": "outcomes", "outcomes": {"a b": "opaque"}}', Status("outcomes", outcomes={"a b": "opaque"})),
    ('{"v": 1, "kind": "ending"}', Status("ending", ending="replace", handled=0, needs_recovery=False)),
    (
        '{"v": 1, "kind": "ending", "ending": "finished", "handled": 2, "needs_recovery": true}',
        Status("ending", ending="finished", handled=2, needs_recovery=True),
    ),
    (
        """{"v": 1, "kind": "pools", "pool": "a", "pools": {"a": {"queues": ["low"], "connection": null,
        "min_processes": 1, "max_processes": 4, "balance": "auto", "cooldown": 30.0, "concurrency": null,
        "memory": null}}}""",
        Status("pools", pool="a", pools={"a": Pool(queues=["low"], max_processes=4)}),
    ),
]


@pytest.mark.parametrize(("text", "message"), VERSION_1)
def test_version_1_is_read_and_written(text, message):
    assert decode(text.encode(), type(message)) == message
    assert json.loads(encode(message)) == json.loads(text)


def test_unknown_fields_are_ignored_and_missing_ones_have_defaults():
    command = decode(b'{"v": 1, "new": 1, "arguments": {"newer": []}}', Command)
    assert (command.kind, command.role, command.arguments.grace, command.arguments.pools) == ("start", "work", 25, None)
    status = decode(b'{"v": 1, "kind": "new", "pools": {"a": {"newer": 1}}}', Status)
    assert (status.kind, status.pools) == ("new", {"a": Pool()})


def test_a_pool_may_have_enum_queues_and_an_endless_cooldown():
    pool = Pool(queues=tuple(StrEnum("Queue", ["low"])), cooldown=float("inf"))
    assert decode(encode(Status(pools={"a": pool})), Status).pools["a"] == Pool(queues=["low"], cooldown=float("inf"))


@pytest.mark.parametrize(
    "data", [b'{"v": 2}', b'{"v": 1, "handled": "x"}', b'{"pools": {"a": {"min_processes": 0}}}', b"[]", b"\x80\x04"]
)
def test_an_unreadable_message_names_the_fix(data):
    with pytest.raises(UnreadableMessage, match=FIX):
        decode(data, Status)


def test_an_unreadable_pending_outcome_loses_no_job(app):
    Step("held").dispatch()
    [partition] = app.queue.heads()
    [job] = app.queue.claim(partition, 1, 1e18, "dead-1", 1000)
    outcomes = {claim_key(job.id, job.token): '{"state": "of a later release"}'}
    recover(app.runner(), app.loop, Command(role="recovery", worker_id="dead", outcomes=outcomes))
    assert [(again.id, again.crashes) for again in app.queue.claim(partition, 1, 1e18, "next", 30)] == [(job.id, 1)]


@pytest.fixture
def library(tmp_path):
    """The workers import this copy of the library, since it lies in their working folder."""
    return Path(shutil.copytree(ROOT / "notify", tmp_path / "notify"))


def rewrite(library, changes):
    for file in library.rglob("*.py"):
        text = old = file.read_text()
        for pattern, replacement in changes.items():
            text = re.sub(pattern, replacement, text)
        if text != old:
            file.write_text(text)


def test_a_running_supervisor_starts_children_of_a_release_whose_modules_have_moved(workers, app, library):
    Step("old", "gate").dispatch()
    command = workers.start()
    old = seen("start", "old").pid
    (library / "supervisor").rename(library / "moved")
    changes = {
        r"notify\.supervisor\.(?!pools:)": "notify.moved.",
        r"\b(Status|Arguments|WorkerOptions)\b": r"New\1",
        r"    needs_recovery: bool = False\n": r"\g<0>    added: int = 0\n",
        r'NewStatus\("ready", ': r'NewStatus("of a later release")); bootstrap.send(\g<0>added=1, ',
    }
    rewrite(library, changes)
    Path("shop_app.py").write_text(APP_MODULE + "import notify.moved")
    app.queues.restart_workers()
    wait_until(lambda: {worker.pid for worker in app.queues.workers()} - {old})
    Step("new").dispatch()
    assert seen("end", "new").pid != old
    open_gate()
    wait_until(lambda: not is_running(old) and not queued(app))
    assert command.terminate().wait() == 0
    assert len(events("start", "old")) == 1
    assert "could not start" not in command.output


@pytest.mark.parametrize("reader", ["child", "supervisor"])
def test_a_version_that_one_side_cannot_read_names_the_fix_and_loses_no_job(workers, app, library, reader):
    command = workers.start()
    wait_until(app.queues.workers)
    if reader == "child":
        rewrite(library / "supervisor", {"VERSION = 1": "VERSION = 20"})
    else:
        rewrite(library / "supervisor", {'"v": VERSION': '"v": 20'})
    app.queues.restart_workers()
    command.wait_for(FIX).wait_for("tried again in 1 s")
    assert ("it has version 1," if reader == "child" else "it has version 20,") in command.output
    assert command.terminate().wait() == 0
    Step("waiting").dispatch()
    rewrite(library / "supervisor", {"VERSION = 1": "VERSION = 20"} if reader == "supervisor" else {})
    workers.run()
    assert len(events("end", "waiting")) == 1


def test_the_entry_point_keeps_its_path():
    from notify.cli.worker_process import main

    assert (main.__module__, main.__qualname__) == ("notify.cli.worker_process", "main")


@pytest.mark.processes
def test_the_supervisor_and_the_entry_point_import_nothing_heavy():
    script = "import sys, notify.cli.work, notify.cli.worker_process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"notify.app", "sqlalchemy"} & set(loaded)
