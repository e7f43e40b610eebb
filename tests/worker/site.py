"""The user's code in the worker tests. Jobs write what they do to a file, and wait at gates that are files too."""

import asyncio
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from sqlalchemy import select

from notify import Channel, DeliveryError, Job, MailMessage, Notification, ProviderDown, Recipient, current_job
from notify.middleware import WithoutOverlapping
from notify.store import tables
from tests.support.shop import User
from tests.support.workers import Workers, is_running, wait_until

APP_MODULE = """
from notify import configure
from tests.worker import site

configure(channels={"push": site.Gateway()})
"""


@contextmanager
def workers_on(database_url, folder):
    (folder / "pyproject.toml").write_text('[tool.notify]\napp = "shop_app"\n')
    (folder / "shop_app.py").write_text(APP_MODULE)
    with Workers(folder, database=database_url) as workers:
        yield workers
    for command in workers.commands:
        print(command.output)  # shown when the test fails


def note(what, name, **facts):
    entry = {"what": what, "name": name, "pid": os.getpid(), "at": time.time(), **facts}
    with Path("events").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def events(what, name=None):
    lines = Path("events").read_text().split("\n")[:-1] if Path("events").exists() else []
    found = [SimpleNamespace(**json.loads(line)) for line in lines]
    return [event for event in found if event.what == what and name in (None, event.name)]


def names(what):
    return [event.name for event in events(what)]


def seen(what, name=None, times=1):
    """Waits for these events, and returns the last of them."""
    wait_until(lambda: len(events(what, name)) >= times, f"{times} of {what} {name}")
    return events(what, name)[times - 1]


def open_gate(name="gate"):
    Path(name).touch()


def is_shut(gate):
    return gate is not None and not Path(gate).exists()


def queued(app):
    return sum(line.due + line.delayed + line.running for line in app.queue.stats(app.clock.now()))


def _begin(name):
    earlier = [event.pid for event in events("start", name) if event.pid != os.getpid()]
    note("start", name, attempt=current_job().attempt, beside=[pid for pid in earlier if is_running(pid)])


@dataclass
class Step(Job):
    name: object = "step"
    gate: str | None = None

    def handle(self):
        _begin(self.name)
        self.work()
        while is_shut(self.gate):
            time.sleep(0.01)
        note("end", self.name)

    def work(self):
        pass

    def on_failure(self, error):
        note("on_failure", self.name, error=type(error).__name__)


class AsyncStep(Step):
    async def handle(self):
        _begin(self.name)
        try:
            await self.work()
            while is_shut(self.gate):
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            note("cancelled", self.name)
            raise
        note("end", self.name)

    async def work(self):
        pass


class Raises(Step):
    def work(self):
        raise ValueError(self.name)


class Crashes(Step):
    def work(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Exits(AsyncStep):
    async def work(self):
        async def leave():
            sys.exit(3)

        await asyncio.create_task(leave())


class HoldsTheGil(Step):
    def work(self):
        if len(events("start", self.name)) == 1:
            sum(range(10**13))


class BlocksTheLoop(AsyncStep):
    """Once a job called "neighbour" is running, and from a task of its own."""

    async def work(self):
        async def block():
            while is_shut(self.gate):
                time.sleep(0.01)

        while not events("start", "neighbour"):
            await asyncio.sleep(0.01)
        await asyncio.create_task(block())


class IgnoresCancel(AsyncStep):
    async def work(self):
        while is_shut(self.gate):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)


class RunsProgram(Step):
    def work(self):
        program = subprocess.Popen(["sh", "-c", f"until [ -e {self.gate} ]; do sleep 0.05; done"])
        note("program", self.name, program=program.pid)
        if program.wait():
            raise RuntimeError("The program was killed.")


class HoldsWriteLock(Step):
    def work(self):
        current_job().session.add(User(name=self.name))
        current_job().session.flush()


class FreezesInTransaction(Step):
    """As if its host were lost while it renewed or settled."""

    def work(self):
        if len(events("start", self.name)) == 1:
            with current_job().app.store.write() as connection:
                connection.execute(select(tables.jobs).with_for_update())
                note("freezing", self.name)
                os.kill(os.getppid(), signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
                time.sleep(60)


class Prints(Step):
    def work(self):
        print("half", end=" ")
        open_gate("printed")
        wait_until(lambda: not is_shut(self.gate))
        print("a line")


class Forks(Step):
    def work(self):
        multiprocessing.set_start_method("fork")
        (process := multiprocessing.Process(target=lambda: (open_gate(), time.sleep(60)))).start()
        wait_until(lambda: not is_shut("gate"))
        process.terminate()
        process.join()
        note("forked", process.exitcode)


class Grows(Step):
    def work(self):
        _ballast.append(b"x" * 300_000_000)


class Locked(Step):
    def middleware(self):
        return [WithoutOverlapping("one", release_after=0.1)]


class Unique(Step, unique=True):
    pass


class TellsVersion(Step):
    def work(self):
        note("version", sys.modules["shop_app"].__dict__.get("VERSION", 1))


class Gateway(Channel):
    """A provider that is down while the file `down` exists, and holds a message that starts with "held"."""

    def send(self, route, message, delivery):
        if Path("down").exists():
            note("refused", message)
            raise ProviderDown("The gateway is down.")
        note("push", message)
        while message.startswith("held") and is_shut("gate"):
            time.sleep(0.01)


_ballast = []


class Letter(Notification):
    def __init__(self, mailer):
        self.mailer = mailer

    def via(self, customer):
        return ["mail"]

    def to_mail(self, customer):
        return MailMessage().mailer(self.mailer).line("Hello")


class SendNow(Job):
    def handle(self):
        for _ in range(6):
            try:
                Recipient(mail="now@example.com").notify_now(Letter("default"))
            except DeliveryError as error:
                note("not sent", str(error))
