"""What housekeeping prunes. Each chore does one small step, and returns how many rows that was."""

from collections.abc import Callable
from typing import Protocol

from sqlalchemy import Connection

from notify.clock import Clock
from notify.jobs import failed, keys, rates
from notify.jobs.flows import groups
from notify.monitoring import totals
from notify.notifications import feeds, forgetting, log, receipts
from notify.notifications.policies import digests
from notify.notifications.sandbox import Sandbox
from notify.queues import tickets
from notify.scheduler import ticks
from notify.settings import Settings
from notify.store.database import Store
from notify.worker import controls


class Kept(Protocol):
    clock: Clock
    settings: Settings
    store: Store
    sandbox: Sandbox


def chores_of(app: Kept) -> list[Callable[[], int]]:
    def kept_since() -> float:
        return app.clock.now() - app.settings.keep_days * 86400

    def in_store(chore: Callable[[Connection, float], int], moment: Callable[[], float]) -> Callable[[], int]:
        return lambda: app.store.transact(lambda connection: chore(connection, moment()))

    return [
        *(
            in_store(chore, app.clock.now)
            for chore in (
                keys.prune,
                rates.prune,
                failed.erase_expired,
                forgetting.sweep,
                ticks.prune,
                receipts.prune,
                digests.prune,
                feeds.prune,
            )
        ),
        *(in_store(chore, kept_since) for chore in (log.prune, groups.prune, tickets.prune)),
        lambda: app.store.transact(controls.prune_workers),
        lambda: app.store.transact(lambda connection: totals.prune(connection, kept_since(), app.clock.now())),
        lambda: app.sandbox.prune(kept_since()),
    ]
