"""Keeps each pool's processes as its balancer wants them."""

import logging
import math
from collections.abc import Mapping, Sequence

from notify.worker.pools import Balancer, Pool
from notify.worker.processes import ChildProcess

log = logging.getLogger("notify")


class Staffing:
    def __init__(self) -> None:
        self._balancers: dict[str, Balancer] = {}
        self._sizes: dict[str, int] = {}

    def learn(self, pools: Mapping[str, Pool]) -> None:
        """From each child that starts, so a restart brings new settings. The supervisor cannot read them itself."""
        self._balancers = {name: self._balancers.get(name) or Balancer(pool) for name, pool in pools.items()}
        for name, pool in pools.items():
            self._balancers[name].pool = pool

    def balance(self, children: Sequence[ChildProcess], vacant: Sequence[str | None], now: float) -> list[str]:
        """Returns a pool's name for each process to start. `vacant` are those that will be started anyway."""
        wanted = []
        for name, balancer in self._balancers.items():
            own = [child for child in children if child.pool == name and not child.replaced]
            waits: dict[str, float] = {}
            for queue, wait in (item for child in own for item in child.waits.items()):
                waits[queue] = max(waits.get(queue, 0.0), wait)
            plan = balancer.plan(waits, now, is_settled=name not in vacant and all(child.ready for child in own))
            if self._sizes.setdefault(name, len(plan)) != len(plan):
                log.info(
                    "The pool %s %s to %d.", name, "grows" if len(plan) > self._sizes[name] else "shrinks", len(plan)
                )
                self._sizes[name] = len(plan)
            for child, preferred in zip(own, plan, strict=False):
                child.prefer(preferred)
            for child in own[len(plan) :]:
                child.replaced = True
                child.ask_to_stop(math.inf)
            wanted += [name] * (len(plan) - len(own) - vacant.count(name))
        return wanted
