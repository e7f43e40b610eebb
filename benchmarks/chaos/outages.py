"""The database or a provider goes away."""

import os
import resource
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchmarks.chaos import shop
from notify import Recipient, StoreError
from tests.support.slack_server import SlackServer

_SENDS = 100
OUTAGE_SECONDS = 3
_ALERTS = 10


def database_restart(stage):
    """PostgreSQL is restarted in mid-run: once in good order, and once as after a crash."""

    def stopped_by(number):
        return lambda _pids: postgres_stopped(stage, number)

    with stage.open(lease=stage.size.lease):
        _run_through(
            stage, stopped_by(signal.SIGINT), stopped_by(signal.SIGQUIT), refuses_sends=None if stage.broker else True
        )


@contextmanager
def postgres_stopped(stage, number):
    stage.postgres.stop_signal = number
    stage.postgres.stop()
    try:
        yield
    finally:
        stage.postgres.start()


def broker_restart(stage):
    """Redis, with its append-only file, or RabbitMQ gets SIGKILL in mid-run and is started again."""
    with stage.open(lease=stage.size.lease):
        _run_through(stage, lambda _pids: stage.broker.down(), refuses_sends=False)


def full_disk(stage):
    """SQLite's disk fills up in mid-run, and is freed again."""
    disk = stage.folder / "disk"
    disk.mkdir()

    @contextmanager
    def filled(_pids):
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        yield
        (disk / "ballast").unlink()

    with _small_disk(disk, stage.may_mount) as mounted, stage.open(sqlite_folder=disk, lease=stage.size.lease):
        stage.note("filled by", "a file on a tmpfs" if mounted else "RLIMIT_FSIZE")
        _run_through(stage, filled if mounted else files_cannot_grow)


@contextmanager
def _small_disk(folder, may_mount):
    command = ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder]
    mounted = may_mount and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def files_cannot_grow(pids):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for pid in (os.getpid(), *pids):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        yield
    finally:
        for pid in (os.getpid(), *pids):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)


def _run_through(stage, *outages, refuses_sends=True):
    size, accepted, raised, raised_after, in_flight = stage.size, [], 0, 0, 0
    commands = stage.start_workers(size.workers)
    pids = {pid for command in commands for pid in command.children}

    def send(user):
        try:
            user.notify(shop.Receipt())
        except StoreError:
            return False
        accepted.append(user.id)
        return True

    for outage in outages:
        latecomers = stage.add_users(size.backlog // 4 + _SENDS)
        with Session(stage.engine) as session:
            users = session.scalars(select(shop.User).where(shop.User.id >= latecomers.start)).all()
        stage.smtp.answer(size.backlog // 20)
        stage.notify(ids := stage.add_users(size.backlog // 2))
        accepted += ids
        stage.wait(stage.smtp.unanswered, "sends to be running")
        with outage(pids):
            in_flight += stage.smtp.unanswered().total()
            stage.smtp.answer()
            # A full disk still takes writes for a while, in the part of the log that SQLite uses again.
            refused = 0
            while refused < _SENDS // 2 and len(users) > (
                _SENDS // 2 if refuses_sends else len(latecomers) - _SENDS // 2
            ):
                refused += not send(users.pop())
            raised += refused
            time.sleep(OUTAGE_SECONDS)
        raised_after += sum(not send(user) for user in users[: _SENDS // 2])
    stage.at_least("sends in flight when it began", in_flight, 1)
    if refuses_sends:
        stage.at_least("send calls that raised meanwhile", raised, 1)
    elif refuses_sends is None:  # with a broker, only some calls need the database
        stage.note("send calls that raised meanwhile", raised)
    else:
        stage.exactly("send calls that raised meanwhile", raised, 0)
    stage.exactly("send calls that raised afterwards", raised_after, 0)
    stage.audit(accepted)
    stage.exactly("worker processes replaced", len(pids - {pid for c in commands for pid in c.children}), 0)


def hanging_smtp(stage):
    """The SMTP server never answers while a backlog of mail waits, and Slack messages are sent."""
    with SlackServer() as slack, stage.open(slack_token=slack.token, slack_api_url=slack.api_url):
        stage.smtp.silent = True
        stage.notify(stage.add_users(stage.size.backlog), shop.Receipt(("mail",)))
        stage.start_workers(1)
        stage.wait(lambda: len(stage.smtp.sessions) == stage.size.concurrency, "the mail lane to hang")
        waits = []
        for number in range(_ALERTS):
            time.sleep(stage.random.uniform(0, 0.2))
            began = time.monotonic()
            Recipient(slack=f"#ops-{number}").notify(shop.Receipt(("slack",)))
            slack.wait_for(number + 1)
            waits.append(time.monotonic() - began)
        mail = [line for line in stage.app.queue.stats(time.time()) if line.line.lane == "mail"]
        stage.exactly("mails waiting or hanging", sum(line.due + line.running for line in mail), stage.size.backlog)
        stage.exactly("Slack messages", len(slack.messages), _ALERTS)
        stage.at_most("seconds for the slowest, from the call", round(max(waits), 2), 1)
