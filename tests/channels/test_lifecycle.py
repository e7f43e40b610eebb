"""A custom channel's async code stays on one event loop, and the channel is closed."""

import asyncio
import subprocess
import sys

import pytest

from notify import Channel, Job
from notify.monitoring.doctor import examine
from tests.support.shop import Customer, Note, Push


class SyncClose(Push):
    closed = 0

    def close(self):
        self.closed += 1


class AsyncClose(SyncClose):
    async def close(self):
        await asyncio.sleep(0)
        self.closed += 1


class BrokenClose(Push):
    def close(self):
        raise OSError("already gone")


class KeepsLoop(Channel):
    outbound = False

    def __init__(self):
        self.loops = []

    async def send(self, route, message, delivery):
        await self.check()

    async def check(self):
        self.loops.append(asyncio.get_running_loop())

    close = check


class SendsNow(Job):
    def handle(self):
        Customer().notify_now(Note())


class AwaitsNow(Job):
    async def handle(self):
        await Customer().anotify_now(Note())


PATHS = {
    "queued": lambda app: (Customer().notify(Note()), app.drain()),
    "now": lambda app: Customer().notify_now(Note()),
    "awaited": lambda app: asyncio.run(Customer().anotify_now(Note())),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", [SyncClose, AsyncClose])
def test_a_channel_that_has_sent_is_closed_once(make_app, kind, path, caplog):
    app = make_app(channels={"broken": BrokenClose(), "push": (channel := kind())})
    PATHS[path](app)
    app.close()
    app.close()
    assert (channel.messages, channel.closed) == (["hello"], 1)
    assert "'broken' could not be closed: OSError: already gone" in caplog.text


PAGER = """
from pathlib import Path
from notify import Channel, Notification, Recipient, configure, schedule

class Pager(Channel):
    def send(self, route, message, delivery): Path("sent").touch()
    def close(self): Path("closed").touch()

class Alarm(Notification):
    def via(self, user): return ["pager"]
    def to_pager(self, user): return "fire"

app = configure(database="sqlite:///notify.db", channels={"pager": Pager()})
"""


@pytest.mark.processes
def test_a_channel_is_closed_when_the_process_ends(tmp_path):
    subprocess.run([sys.executable, "-c", PAGER + "Recipient(pager='1').notify_now(Alarm())"], check=True)
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize("keeps_connections", [False, True])
def test_an_async_channel_runs_on_one_loop_on_every_path(make_app, keeps_connections):
    channel = KeepsLoop()
    channel.keeps_connections = keeps_connections
    app = make_app(channels={"push": channel})
    for send in PATHS.values():
        send(app)
    SendsNow().dispatch()
    AwaitsNow().dispatch()
    app.drain()
    asyncio.run(AwaitsNow().adispatch_now())
    list(examine(app))
    app.close()
    assert (len(channel.loops), len(set(channel.loops))) == (8, 1)


def test_a_sync_channel_that_keeps_connections_can_send_now(make_app, push):
    push.keeps_connections = True
    make_app()
    Customer().notify_now(Note())
    assert push.messages == ["hello"]


@pytest.mark.parametrize("command", [["work"], ["schedule", "work"]])
@pytest.mark.processes
def test_a_channel_is_closed_when_its_worker_or_scheduler_stops(tmp_path, eventually, command):
    task = "schedule.call(lambda: Recipient(pager='1').notify_now(Alarm())).every_seconds(1)"
    (tmp_path / "pager.py").write_text(PAGER + task)
    subprocess.run([sys.executable, "-c", "from pager import *; Recipient(pager='1').notify(Alarm())"], check=True)
    with subprocess.Popen([sys.executable, "-m", "notify", *command, "--app", "pager"]) as process:
        try:
            eventually((tmp_path / "sent").exists)
        finally:
            process.terminate()
    assert (tmp_path / "closed").exists()
