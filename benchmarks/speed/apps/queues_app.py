"""notify, with steps that spread jobs over many queues."""

import time

from benchmarks.speed.apps.notify_app import (  # noqa: F401
    app,
    queue_noops,
    send_now_and_then,
    sync_noop,
    write_noops,
)
from notify.worker import controls

_A_DAY = 86400


def _queue(number):
    return f"tenant-{number}"


def spread_due(count, queues):
    write_noops(range(count), queue_at=lambda place: _queue(place % queues))


def spread_idle(queues, how):
    """Each queue gets a job that must not run: it is `delayed`, or its queue is `paused` or `unserved`."""
    write_noops([0] * queues, delay=_A_DAY if how == "delayed" else 0, queue_at=_queue)
    with app.store.write() as connection:
        for number in range(queues if how == "paused" else 0):
            controls.pause(connection, _queue(number))


def send_delayed(number, delay):
    """When the job falls due."""
    due = time.monotonic() + delay
    sync_noop.job(number).dispatch(delay=delay)
    return due
