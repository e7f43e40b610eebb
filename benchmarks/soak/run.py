"""A run starts the workers and the portal, sends the plan under the faults, and has the ledger judge the result."""

import asyncio
import json
import time
import traceback
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress

import msgspec
import psutil
from sqlalchemy import create_engine, func, select

from benchmarks.chaos.findings import Figure, Findings
from benchmarks.soak import faults, shop
from benchmarks.soak.ledger import Ledger, judge_memory
from benchmarks.soak.plan import Plan
from benchmarks.soak.receivers import Receivers
from benchmarks.soak.sender import Sender
from notify import App
from notify.settings import load
from notify.store import tables
from tests.support.databases import free_port
from tests.support.workers import WorkCommand, Workers, is_running

_MOST_WAITING = 50_000
_PATIENCE = 330
"""After this many seconds without progress the run ends. A delivery may be put back for five minutes."""
_MEMORY_REQUIRED_FROM = 200_000
_PROGRESS_SECONDS = 10


class _Portal(WorkCommand):
    program = ("uvicorn", "--factory", f"{shop.__name__}:portal", "--log-level", "warning")


class Run:
    def __init__(self, folder, postgres, arguments):
        self.postgres, self.lease = postgres, arguments.lease
        self._folder, self._arguments = folder, arguments
        self._plan = Plan(arguments.notifications, arguments.seed)
        self.ledger = Ledger(self._plan.sends)
        self._workers = Workers(folder, app=shop.__name__)
        self._commands = []
        self._applied = []
        self._samples = defaultdict(list)
        self._due = 0
        self.taken = set()
        self.exit_codes = []
        self.database_down, self.restarting = asyncio.Lock(), asyncio.Lock()

    @property
    def steady(self):
        """No signal is sent to this command, so that its worker lives long enough to show a leak."""
        return self._commands[0]

    def command_of(self, pid):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid).ppid()
            return next((command for command in self._commands if command.pid == parent), None)

    async def play(self):
        """Return the figures."""
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._began, broke_off = time.monotonic(), []
            try:
                async with asyncio.TaskGroup() as group:
                    watching = group.create_task(self._watch())
                    await self._send(group.create_task(self._inject()))
                    await self._drain()
                    watching.cancel()
            except* Exception as errors:
                traceback.print_exc()
                broke_off = [Figure("broke off", repr(errors.exceptions[0]), "it ends", kept=False)]
            return broke_off + await self._judge()

    async def _open(self, stack):
        database, port = self.postgres.new_database(), free_port()
        journal = stack.enter_context((self._folder / "mails.jsonl").open("wb"))
        self.receivers = Receivers(self.ledger, self._plan.sends, journal, f"http://127.0.0.1:{port}")
        mail_urls = await stack.enter_async_context(self.receivers.listening())
        settings = {"database": database, "mail_urls": mail_urls, "lease": self.lease}
        (self._folder / shop.SETTINGS).write_text(json.dumps(settings))
        self.app = App(load(shop.settings_for(**settings), self._folder, from_environment=False))
        stack.callback(self.app.close)
        stack.enter_context(self.app.activate())
        self.app.migrate()
        self.engine = create_engine(database, pool_pre_ping=True)
        stack.callback(self.engine.dispose)
        self._sender = Sender(self.app, _PATIENCE)
        stack.callback(self._write_evidence)
        stack.enter_context(self._workers)
        self._workers.commands.append(_Portal(["--port", port], self._folder, {}))
        self._commands = [self._workers.start("--quiet") for _ in range(self._arguments.workers)]
        await asyncio.to_thread(self._sender.add_users, self._plan)

    async def _send(self, injecting):
        plan, most_waiting = self._plan, min(_MOST_WAITING, self._arguments.notifications // 2)
        while not (plan.is_complete and injecting.done()):
            if plan.is_complete:  # the faults that are left need something to hit
                arrived = self.ledger.arrived
                await asyncio.wait([injecting], timeout=1)
                if injecting.done() or self.ledger.arrived > arrived or len(self._applied) == self._due:
                    continue
            while not plan.is_complete and plan.counts.total() - self.ledger.arrived > most_waiting:
                await asyncio.sleep(0.05)
            for send in plan.extend():
                await asyncio.to_thread(self._sender.make, send)

    async def _inject(self):
        async with asyncio.TaskGroup() as group:
            for due, name, random in faults.schedule(self._arguments.faults, self._arguments.seed):
                while self.ledger.arrived < due * self._arguments.notifications:
                    await asyncio.sleep(0.02)
                self._due += 1
                group.create_task(self._apply(name, random))

    async def _apply(self, name, random):
        due_at = time.time()
        while not (hit := await faults.KINDS[name][1](self, random)):
            await asyncio.sleep(0.01)
        self._applied.append({"fault": name, "hit": hit, "due_at": due_at, "ended_at": time.time()})

    async def _drain(self):
        # A job may bounce and a bounce may queue a job, so nothing must have moved during the look.
        while True:
            before = len(self.receivers.events)
            is_empty = not await asyncio.to_thread(self._count, tables.jobs)
            if is_empty and not self.receivers.posting and len(self.receivers.events) == before:
                return
            await asyncio.sleep(0.2)

    def _count(self, table):
        with self.engine.connect() as connection:
            return connection.scalar(select(func.count()).select_from(table))

    async def _watch(self):
        """Start the commands that have ended, as systemd would, sample memory, and report progress."""
        seen, moved_at, printed_at = None, 0, self._began
        while True:
            await asyncio.sleep(1)
            for place, command in enumerate(self._commands):
                if command.process.poll() is not None:
                    self._commands[place] = self._workers.start("--quiet")
            self._sample()
            now, progress = (
                time.monotonic(),
                (min(self.ledger.arrived, self._arguments.notifications), len(self._applied)),
            )
            if progress != seen:
                seen, moved_at = progress, now
            elif now - moved_at > _PATIENCE:
                raise TimeoutError(f"Nothing has moved for {_PATIENCE} s.")
            if now - printed_at >= _PROGRESS_SECONDS:
                printed_at, (_, samples) = now, self._longest_lived()
                print(
                    f"{now - self._began:5.0f} s  sent {self._plan.counts.total():,}  arrived {self.ledger.arrived:,}  "
                    f"faults {len(self._applied)} of {self._due} due  "
                    f"problems {sum(map(len, self.ledger.problems.values()))}  "
                    f"steady worker {samples[-1][1] if samples else 0:.0f} MB",
                    flush=True,
                )

    def _sample(self):
        for pid in self.steady.children:
            with suppress(psutil.NoSuchProcess):
                sizes = [psutil.Process(each).memory_info().rss / 2**20 for each in (pid, self.steady.pid)]
                self._samples[pid].append((self.ledger.by_pid[pid], *sizes))

    def _longest_lived(self):
        return max(self._samples.items(), key=lambda each: self.ledger.by_pid[each[0]], default=(None, []))

    async def _judge(self):
        arguments, found = self._arguments, Findings()
        seconds, (pid, samples) = time.monotonic() - self._began, self._longest_lived()
        has_lived = pid is not None and is_running(pid)
        for command in self._commands:
            command.terminate()
        for command in self._commands:  # so that nothing arrives after the ledger is closed
            await asyncio.to_thread(command.wait)
        with self.engine.connect().execution_options(yield_per=10_000) as connection:
            for row in connection.execute(select(tables.inbox.c["recipient", "tenant", "data"])):
                self.ledger.note_item(*row)
        found.at_least("notifications", self._plan.counts.total(), arguments.notifications)
        found.exactly("faults applied", len(self._applied), arguments.faults)
        applied = Counter(each["fault"] for each in self._applied)
        for name in filter(applied.get, faults.KINDS):
            found.note(f"fault: {name}", applied[name])
        found.note("send calls that raised, and were made again", len(self._sender.errors))
        found.figures += self.ledger.close().figures
        found.exactly("jobs in the failed list", self._count(tables.failed_jobs), 0)
        found.exactly("stops with an exit code other than 0", sum(map(bool, self.exit_codes)), 0)
        required = arguments.notifications >= _MEMORY_REQUIRED_FROM
        if required:
            found.exactly("the steady worker lived to the end", has_lived, True)
        for place, name in enumerate(("steady worker", "supervisor"), 1):
            judge_memory(found, name, [(each[0], each[place]) for each in samples], required=required)
        found.note("seconds", round(seconds))
        return found.figures

    def _write_evidence(self):
        records = {
            "sends": self._plan.sends,
            "faults": self._applied,
            "problems": [(check, each) for check, cases in self.ledger.problems.items() for each in cases],
            "memory": self._samples.items(),
            "send-errors": self._sender.errors,
        }
        for name, lines in records.items():
            (self._folder / f"{name}.jsonl").write_bytes(msgspec.json.Encoder(enc_hook=list).encode_lines(lines))
        for command in self._workers.commands:
            (self._folder / f"{command.program[0]}-{command.pid}.log").write_text(command.output + "\n")
