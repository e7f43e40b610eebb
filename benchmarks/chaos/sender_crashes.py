"""Senders are killed around their commit to another database than the store.

What committed is read from the shop's own `orders` table: each send has an order in its transaction or savepoint.
"""

import multiprocessing
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import cycle, islice, product

from sqlalchemy import select

from benchmarks.chaos import outages, pausing_sender, shop
from benchmarks.chaos.pausing_sender import COMMIT_POINTS, ROLLBACK_POINTS, SHAPES, Transaction
from benchmarks.chaos.stage import address_of
from tests.support.databases import Postgres
from tests.support.workers import environment

# Their number has no factor in common with that of the shapes, so cycling through both gives every pair.
_POINTS = (*COMMIT_POINTS, *ROLLBACK_POINTS, *[None] * 4)
"""None is a random moment."""
_JOBS_A_SEND = len(shop.Receipt().channels)
_DEFAULT_LEASE = 30


def sender_crash(stage):
    """Senders get SIGKILL around their commit to another database, and others lose the store just then."""
    size = stage.size
    with ExitStack() as stack:
        # A server of its own, which stays up while the store's is down.
        models = stage.postgres and stack.enter_context(Postgres(durable=True))
        url = models.new_database() if models else f"sqlite:///{stage.folder / 'models.db'}"
        stack.enter_context(stage.open(models_url=url, lease=size.lease))
        senders = _Senders(stage, url, stack)
        commands = stage.start_workers(size.workers // 2)

        # Unflushed, or it would keep the other senders out of SQLite.
        slow = senders.start([senders.plan("add, send", commits=True, pause="after the send")]).wait_for("paused")
        slow_until = time.monotonic() + 2 * size.lease
        killed = _kill_senders(stage, senders)
        time.sleep(max(slow_until - time.monotonic(), 0))
        slow.resume().wait_for("ended")
        alive = [slow, *_cut_off_senders(stage, senders, [pid for command in commands for pid in command.children])]

        stage.wait_until_empty()
        stage.exactly("senders killed", sum(sender.end() == -signal.SIGKILL for sender in killed), size.sender_kills)
        stage.exactly("clean exits of the others", sum(sender.end() == 0 for sender in alive), len(alive))
        stage.at_least("senders that the store refused", senders.count("store error"), 1)
        _audit(stage, senders.steps)


def _kill_senders(stage, senders):
    random, killed, missed = stage.random, [], 0
    shapes = random.sample(list(SHAPES), len(SHAPES))

    def any_transactions(count):
        return [senders.plan(random.choice(shapes), commits=random.random() < 0.7) for _ in range(count)]

    for point, shape in islice(zip(cycle(_POINTS), cycle(shapes)), stage.size.sender_kills):
        commits = point in COMMIT_POINTS if point else random.random() < 0.7
        before, fatal = any_transactions(random.randint(1, 3)), senders.plan(shape, commits=commits, pause=point)
        sender = senders.start([*before, fatal, *any_transactions(0 if point else 10)])
        sender.wait_for("paused" if point else "began", fatal)
        if point is None:
            time.sleep(random.uniform(0, 0.03))
        sender.kill()
        killed.append(sender)
        missed += point is not None and "paused" not in senders.steps[fatal]
    stage.exactly("kill points that were not reached", missed, 0)
    return killed


def _cut_off_senders(stage, senders, worker_pids):
    """The store goes away once each has its database's answer to a commit or rollback, and before it can act on it."""
    cut_off = []
    for shape, commits in islice(product(SHAPES, (True, False)), stage.size.faults):
        transaction = senders.plan(shape, commits=commits, pause="after COMMIT" if commits else "after ROLLBACK")
        # The scenario's own lease may be no longer than the outage.
        cut_off.append(senders.start([transaction], lease=_DEFAULT_LEASE).wait_for("paused"))
    pids = [*worker_pids, *(sender.process.pid for sender in cut_off)]
    with outages.postgres_stopped(stage, signal.SIGINT) if stage.postgres else outages.files_cannot_grow(pids):
        for sender in cut_off:
            sender.resume()
        time.sleep(outages.OUTAGE_SECONDS)
    return [sender.wait_for("ended") for sender in cut_off]


def _audit(stage, steps):
    with stage.engine.connect() as connection:
        committed = set(connection.scalars(select(shop.Order.user_id)))
    ended, read, undecided, undone = set(), set(), set(), set()
    for transaction, reported in steps.items():
        if "ended" in reported:
            ended.update(transaction.ids)
        if transaction.shape == "only read":
            (read if "sent" in reported else undecided).update(transaction.ids)
        elif transaction.shape == "send, write" and "wrote" not in reported:
            undecided.update(transaction.ids)  # it may still have been a session that only read
        else:
            undone.update(set(transaction.ids) - committed)

    failures = defaultdict(list)
    for failure in stage.app.failed.list():
        failures[int(failure.recipient.removeprefix("users:"))].append(failure)
    done = _deliveries(stage, committed | read | undecided)
    stage.note("transactions", len(steps))
    stage.note("of those, cut short by a kill", sum("ended" not in reported for reported in steps.values()))
    stage.note("committed sends", len(committed))
    stage.note("of those, delivered", sum(done[id] == _JOBS_A_SEND for id in committed))
    stage.at_least("of those, in the failed list", len(committed & failures.keys()), 1)
    stage.exactly("of those, lost", sum(done[id] + len(failures.get(id, ())) < _JOBS_A_SEND for id in committed), 0)
    stage.exactly("sends both delivered and failed", sum(done[id] > 0 for id in done.keys() & failures.keys()), 0)
    stage.exactly("failed though their sender outlived the transaction", len(ended & failures.keys()), 0)
    stage.note("sends of sessions that only read", len(read))
    stage.exactly("of those, not delivered", sum(done[id] < _JOBS_A_SEND for id in read), 0)
    stage.note("killed before the call returned or the first write", len(undecided))
    stage.note("of those, delivered as from a session that only read", sum(done[id] > 0 for id in undecided))

    # As the error tells an operator to.
    for id, own in failures.items():
        for failure in own:
            (stage.app.failed.retry if id in committed else stage.app.failed.forget)(failure.id)
    stage.audit(committed | read)
    stage.note("sends that did not commit", len(undone))
    stage.note("of those, in the failed list and forgotten", len(undone & failures.keys()))
    stage.exactly("of those, sent", sum(map(bool, _deliveries(stage, undone).values())), 0)


def _deliveries(stage, ids):
    """By user, the number of mails and inbox items."""
    items = stage.inbox_counts()
    return {id: len(stage.smtp.message_ids.get(address_of(id), ())) + items.get(f"users:{id}", 0) for id in ids}


class _Senders:
    """Senders are forked from a process that has only imported the code, since importing takes most of a start."""

    def __init__(self, stage, models_url, stack):
        self.steps = defaultdict(set)
        """By transaction, what its sender has reported."""
        self._stage, self._models_url, self._stack = stage, models_url, stack
        self._context = multiprocessing.get_context("forkserver")
        drivers = ["psycopg", "sqlalchemy.dialects.postgresql"] if stage.postgres else []
        self._context.set_forkserver_preload([pausing_sender.__name__, "notify.app", *drivers])

    def plan(self, shape, *, commits, pause=None):
        return Transaction(shape, self._stage.add_users(SHAPES[shape][1]), commits, pause)

    def start(self, transactions, **settings):
        stage, (pipe, theirs) = self._stage, self._context.Pipe()
        variables = environment(**stage.workers.settings | settings)
        arguments = (theirs, stage.folder, variables, self._models_url, transactions)
        process = self._context.Process(target=pausing_sender.main, args=arguments)
        with theirs:
            process.start()
        sender = _Sender(process, pipe, transactions[-1], self.steps, stage.size.patience)
        self._stack.callback(sender.kill)
        return sender

    def count(self, step):
        return sum(step in reported for reported in self.steps.values())


class _Sender:
    def __init__(self, process, pipe, last, steps, patience):
        self.process, self._pipe, self._last, self._steps, self._patience = process, pipe, last, steps, patience

    def wait_for(self, step, transaction=None):
        """Or for the transaction's end, after which that step cannot come."""
        while {step, "ended"}.isdisjoint(self._steps.get(transaction or self._last, ())):
            if not self._pipe.poll(self._patience):
                raise AssertionError(f"Waited in vain for {step!r} of {transaction or self._last}.")
            self._read()
        return self

    def _read(self):
        transaction, step = self._pipe.recv()
        self._steps[transaction].add(step)

    def resume(self):
        self._pipe.send(None)
        return self

    def kill(self):
        if self.process.is_alive():
            self.process.kill()
        self.process.join()

    def end(self):
        """Reads its last reports, lets it exit, and returns its exit code."""
        with self._pipe, suppress(EOFError):
            while self._pipe.poll():
                self._read()
        self.process.join(self._patience)
        return self.process.exitcode
