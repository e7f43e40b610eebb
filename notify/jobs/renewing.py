"""Code that runs outside a worker has no heartbeat, so a thread of its own renews its lease."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection

from notify._util.text import report_outage
from notify.errors import StoreError
from notify.jobs import keys
from notify.jobs.envelope import Key
from notify.jobs.runtime import Runtime
from notify.store.database import Store


@contextmanager
def renewing(store: Store, lease: float, extend: Callable[[Connection], None]) -> Iterator[None]:
    """Call `extend` from a thread, several times in each `lease`, until the block ends."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(lease / 4):
            try:
                store.write_alone(extend)
            except StoreError as error:
                report_outage("A lease could not be renewed", error)

    threading.Thread(target=beat, name="notify-lease", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def holding(app: Runtime, key: Key) -> AbstractContextManager[None]:
    """Keep a key that has been taken, however long the block runs. After a crash it lapses by its lifetime."""

    def extend(connection: Connection) -> None:
        for name, owner in keys.held_as(key):
            keys.extend(connection, Key(name, owner, key.lifetime), app.clock.now())

    return renewing(app.store, key.lifetime, extend)
