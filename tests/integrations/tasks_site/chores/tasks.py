import asyncio
import os
import threading
from pathlib import Path

from tasks_settings import org

from chores.api import tasks

calls = []


def plain(*args):
    calls.append(args)


renamed = tasks.task(plain)


@tasks.task
def echo(*args, **kwargs):
    calls.append(args)
    return [args, kwargs]


@tasks.task
async def tenant():
    await asyncio.sleep(0)
    return org.get()


@tasks.task(takes_context=True)
def fail_until(context, attempt):
    if context.attempt < attempt:
        raise KeyError(f"attempt {context.attempt}")
    stored = fail_until.get_result(context.task_result.id)
    return [context.task_result.status, stored.status, stored.attempts, len(context.task_result.errors)]


@tasks.task(tries=3)
def unstorable(kind):
    calls.append(kind)
    return {"set": {1}, "nan": float("nan"), "large": "x" * 2**20}[kind]


@tasks.task(timeout=0.5)
async def hang():
    await asyncio.Event().wait()


@tasks.task(timeout=0.05)
def block():
    threading.Event().wait()


@tasks.task
def crash(times):
    with Path("crashes").open("a") as marks:
        if marks.tell() < times:
            print(end="x", file=marks, flush=True)
            os._exit(1)
    return "survived"
