"""The faults. Each waits for something live to hit, and returns what it hit, or nothing if it has to try again."""

import asyncio
import os
import signal
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import Random

import psutil
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from benchmarks.chaos.outages import postgres_stopped
from notify import StoreError
from tests.support.workers import is_running

_END_BUSY_CONNECTIONS = text(
    "SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity WHERE state <> 'idle' "
    "AND backend_type = 'client backend' AND datname = current_database() AND pid <> pg_backend_pid()"
)


@asynccontextmanager
async def _in_mid_send(run, random, *, victim=True):
    """Yield a command and the pid of its child, which waits for the answer to a mail that was accepted.

    A victim is never the steady worker, nor one that another fault has.
    """

    def hold(request):
        command = run.command_of(request.pid)
        if not command or (victim and (command is run.steady or command in run.taken)):
            return None
        run.receivers.held[request.pid] = []
        run.taken.update([command] if victim else [])
        return command, request

    while True:
        command, request = await run.receivers.catch(hold)
        try:
            await asyncio.sleep(random.uniform(0, 0.05))  # so that more slots fill
            if request.is_open and request in run.receivers.held.get(request.pid, ()) and is_running(request.pid):
                yield command, request.pid
                return
        finally:
            run.receivers.release(request.pid)
            run.taken.difference_update([command] if victim else [])


async def _until(check):
    while not check():
        await asyncio.sleep(0.05)


async def _perhaps_answer(run, random, pid):
    """Half of the faults come just after the answers, and so while the outcomes are being written."""
    if random.random() < 0.5:
        run.receivers.release(pid)
        await asyncio.sleep(random.uniform(0, 0.01))


async def kill(run, random, *, whole):
    async with _in_mid_send(run, random) as (command, pid):
        pids = command.children if whole else [pid]
        await _perhaps_answer(run, random, pid)
        if not is_running(pid):
            return None
        for each in pids:
            run.ledger.note_crash(each, time.time(), time.time())
        if whole:
            command.kill()
        else:
            os.kill(pid, signal.SIGKILL)
        await _until(lambda: not is_running(pid))
        return pids


async def freeze(run, random, *, leases):
    async with _in_mid_send(run, random) as (command, pid):
        await _perhaps_answer(run, random, pid)
        began = time.time()
        command.signal_all(signal.SIGSTOP)
        pids = command.children
        try:
            run.receivers.release(pid)
            await asyncio.sleep(run.lease * random.uniform(*leases))
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(pid).status() == psutil.STATUS_STOPPED and pids
        finally:
            command.signal_all(signal.SIGCONT)
            for each in pids:
                run.ledger.note_crash(each, began, time.time())


async def stop(run, random):
    async with _in_mid_send(run, random) as (command, pid):
        command.terminate()
        await asyncio.sleep(random.uniform(0.05, 0.3))
        run.receivers.release(pid)
        await _until(lambda: command.process.poll() is not None)
        run.exit_codes.append(command.process.returncode)
        return pid


async def restart(run, random):
    async with run.restarting, _in_mid_send(run, random) as (_, pid):
        try:
            await asyncio.to_thread(run.app.queues.restart_workers)
        except StoreError:
            return None
        await asyncio.sleep(random.uniform(0.5, 1.5))
        run.receivers.release(pid)
        await _until(lambda: not is_running(pid))
        return pid


async def restart_database(run, random, *, by, leases=(0, 0.1)):
    def go_down(loop, pid, seconds):
        with postgres_stopped(run, by):
            loop.call_soon_threadsafe(run.receivers.release, pid)
            time.sleep(seconds)

    async with run.database_down, _in_mid_send(run, random, victim=False) as (_, pid):
        await asyncio.to_thread(go_down, asyncio.get_running_loop(), pid, run.lease * random.uniform(*leases))
        return pid


async def drop_database_connections(run, random):
    def end_them():
        with suppress(DBAPIError), run.engine.connect() as connection:
            return connection.scalar(_END_BUSY_CONNECTIONS)

    await run.receivers.catch(lambda request: True)
    await asyncio.sleep(random.uniform(0, 0.01))
    return await asyncio.to_thread(end_them)


async def drop_reply(run, random):
    def drop(request):
        # A second lost reply fails a delivery by design, and the failed list has to stay empty.
        if any(map(run.ledger.has_lost_a_reply, request.mails)):
            return None
        for mail in request.mails:
            mail.lost_reply = True
        return request.endpoint, len(request.mails)

    return await run.receivers.catch(drop)


async def refuse(run, random, *, status):
    def begin(request):
        run.receivers.refusing[request.endpoint] = status
        return request.endpoint

    endpoint = await run.receivers.catch(begin)
    await asyncio.sleep(random.uniform(0.05, 1))
    del run.receivers.refusing[endpoint]
    refused = run.receivers.refused.pop(endpoint, 0)
    return refused and (endpoint, refused)


async def repeat_events(run, random):
    """The latest bounce and any earlier one each come twice more, at the same moment."""
    events = run.receivers.events
    await _until(lambda: events)
    chosen = [events[-1], random.choice(events)]
    await asyncio.gather(*map(run.receivers.post, chosen * 2))
    return [body.decode() for _, body, _ in chosen]


RESTART = "`notify restart`"
KINDS = {
    "SIGKILL to a worker": (80, partial(kill, whole=False)),
    "a provider's connection dropped before its reply": (215, drop_reply),
    "a provider throttles": (130, partial(refuse, status=429)),
    "events repeated": (200, repeat_events),
    "SIGTERM": (20, stop),
    "PostgreSQL restarted as after a crash": (8, partial(restart_database, by=signal.SIGQUIT)),
    "busy database connections dropped": (220, drop_database_connections),
    "a provider is down": (40, partial(refuse, status=503)),
    "SIGKILL to a supervisor and its worker": (20, partial(kill, whole=True)),
    "a freeze shorter than the lease": (50, partial(freeze, leases=(0.02, 0.3))),
    "a freeze longer than the lease": (20, partial(freeze, leases=(1.3, 1.8))),
    "PostgreSQL restarted in order": (10, partial(restart_database, by=signal.SIGINT)),
    "PostgreSQL down for longer than the lease": (2, partial(restart_database, by=signal.SIGINT, leases=(1.1, 1.4))),
    RESTART: (5, restart),
}
"""Each kind has its weight. A run with few faults has one of each, from the top."""


def schedule(count, seed):
    """Return the faults in order, each with the part of the notifications that has arrived when it is due."""
    random, names = Random(f"faults {seed}"), list(KINDS)
    names = names[:count] + random.choices(names, [KINDS[name][0] for name in names], k=max(count - len(names), 0))
    # A restart replaces the steady worker too, which has to live long for its memory to be judged.
    faults = [(random.uniform(0, 0.1 if name == RESTART else 0.95), name, random.random()) for name in names]
    return [(due, name, Random(own)) for due, name, own in sorted(faults)]
