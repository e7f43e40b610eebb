"""Event loops need care once gevent has patched the standard library, since threads are then greenlets."""

import asyncio
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def new_event_loop(factory: Callable[[], asyncio.AbstractEventLoop] | None = None) -> asyncio.AbstractEventLoop:
    if not is_patched():
        return (factory or asyncio.new_event_loop)()
    _keep_loops_apart()
    return asyncio.SelectorEventLoop()  # uvloop would wait without letting other greenlets run


@cache
def _keep_loops_apart() -> None:
    """asyncio has one running loop for a thread. This gives each of gevent's greenlets its own.

    Otherwise no second loop could start, and Django would take every request for async code.
    """
    greenlet, hub = import_module("greenlet"), import_module("gevent").get_hub()

    def on_switch(event: str, pair: tuple[Any, Any]) -> None:
        # gevent always goes through its hub. A direct switch is the bridge's, which stays on its loop.
        origin, target = pair
        if target is hub:
            if (loop := asyncio._get_running_loop()) is not None:
                origin.notify_loop = loop
                asyncio._set_running_loop(None)
        elif origin is hub and (loop := vars(target).pop("notify_loop", None)) is not None:
            asyncio._set_running_loop(loop)
        if previous is not None:
            previous(event, pair)

    previous = greenlet.settrace(on_switch)


def after_late_patching(renew: Callable[[], object]) -> None:
    """`renew` is called in a forked process that gevent then patches, as under `gunicorn --preload`.

    Locks and queues from before that would block every greenlet.
    """

    def on_event(event: object) -> None:
        if type(event).__name__ == "GeventDidPatchAllEvent":
            renew()

    def subscribe() -> None:
        if "gevent" in sys.modules and not is_patched():
            import_module("gevent.events").subscribers.append(on_event)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=subscribe)
