"""A worker that runs for long, a sender that forks, and many workers on one queue."""

import subprocess
import sys
import time

import psutil
from sqlalchemy import text
from sqlalchemy.orm import Session

from benchmarks.chaos import shop
from benchmarks.chaos.findings import MOST_GROWTH
from notify import batch
from tests.support.workers import environment

_ROUNDS = 10
_CROWD = 8


def memory(stage):
    """One process runs mail, inbox and plain jobs, a quarter, a quarter and a half."""
    each, megabytes = stage.size.memory_jobs // _ROUNDS, []
    with stage.open():
        [command] = stage.start_workers(1)
        [pid] = command.children
        for _ in range(_ROUNDS):
            stage.notify(ids := stage.add_users(each // 4))
            batch([shop.Adds([number, 1]) for number in range(each // 2)]).dispatch()
            stage.wait_until_empty()
            megabytes.append(psutil.Process(pid).memory_info().rss / 2**20)
        stage.note(f"MB after {each:,} jobs", round(megabytes[0], 1))
        stage.note(f"MB after {each * _ROUNDS:,} jobs", round(megabytes[-1], 1))
        stage.at_most("growth in %", round(100 * (megabytes[-1] / megabytes[0] - 1), 1), MOST_GROWTH)
        stage.audit(range(ids.stop))


def fork(stage):
    """A process sends, forks, and sends from both sides at once, through the queue and directly."""
    with stage.open():
        ids = stage.add_users(stage.size.backlog // 10 * 3)
        stage.start_workers(1)
        command = [sys.executable, "-m", "benchmarks.chaos.forking_sender"]
        sender = subprocess.run(command, cwd=stage.folder, env=environment(**stage.workers.settings), timeout=600)
        stage.exactly("exit code of the sender", sender.returncode, 0)
        stage.audit(ids)


def crowd(stage):
    """Eight workers share one queue. Half of its jobs come from transactions, and so through any outbox."""
    count = stage.size.crowd_jobs
    with stage.open():
        commands = stage.start_workers(_CROWD)
        stage.app.queues.pause("default")
        time.sleep(1)
        for start in range(0, count, 1000):
            with Session(stage.engine) as session, session.begin():
                for number in range(start, start + 1000):
                    shop.Signs(number).dispatch(session=session if number % 2 else False)
        stage.app.queues.resume("default")
        stage.wait_until_empty()
        runs = [line.split() for line in stage.journal().elements()]
        stage.exactly("jobs that ran", len({number for number, _ in runs}), count)
        stage.exactly("runs", len(runs), count)
        stage.at_least("workers that took part", len({pid for _, pid in runs}), 2)
        stage.exactly("clean exits", sum(command.terminate().wait() == 0 for command in commands), _CROWD)
        [[deadlocks]] = stage.rows(text("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"))
        stage.exactly("deadlocks", deadlocks, 0)
