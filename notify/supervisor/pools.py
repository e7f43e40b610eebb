"""This module defines pools, and how the supervisor shares its processes among them."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from notify.errors import ConfigurationError

if TYPE_CHECKING:
    from notify.supervisor.process import ChildProcess

log = logging.getLogger("notify")
BEHIND = 2.0
"""A queue needs another process after this many seconds without catching up."""
_CAUGHT_UP = 0.5
_STEP_EVERY = 3.0
_MAX_COOLDOWN_FACTOR = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Pool:
    """A pool is a group of worker processes that serve the same queues."""

    queues: Sequence[str] = ()
    """The queues are in order of priority. Empty means every queue."""
    connection: str | None = None
    min_processes: int = 1
    max_processes: int = 1
    balance: Literal["simple", "auto"] = "auto"
    cooldown: float = 30.0
    """After this many seconds without a backlog, `auto` stops a process."""
    concurrency: int | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        counts = (
            self.min_processes,
            self.max_processes,
            *(n for n in (self.concurrency, self.memory) if n is not None),
        )
        if not all(type(count) is int and count >= 1 for count in counts) or self.max_processes > 256:
            raise ConfigurationError("A Pool's counts are whole numbers from 1 up, with at most 256 processes.")
        if self.min_processes > self.max_processes:
            raise ConfigurationError(
                f"min_processes is {self.min_processes}, but max_processes only {self.max_processes}."
            )
        if self.balance not in ("simple", "auto"):
            raise ConfigurationError(f"balance={self.balance!r} must be 'simple' or 'auto'.")
        if isinstance(self.queues, str):
            raise ConfigurationError(f"A Pool's queues are a list, as in {self.queues.split(',')}.")
        if not (isinstance(self.cooldown, int | float) and self.cooldown > 0):
            raise ConfigurationError("A Pool's cooldown is a number of seconds.")


class Balancer:
    """A balancer sizes one pool. Every process serves all its queues, so none idles, and is told which comes first."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._size = pool.min_processes
        self._preferred: list[str | None] = []
        self._stepped_at = self._busy_at = self._shrank_at = -math.inf
        self._factor = 1  # by which the cooldown is lengthened

    def plan(self, waits: Mapping[str, float], now: float, *, is_settled: bool) -> list[str | None]:
        """Return the queue that each process, oldest first, prefers. `is_settled` says that none is still starting."""
        pool = self.pool
        if pool.balance == "simple":
            return [
                pool.queues[place % len(pool.queues)] if pool.queues else None for place in range(pool.max_processes)
            ]
        self._size = min(max(self._size, pool.min_processes), pool.max_processes)
        longest = max(waits.values(), default=0.0)
        if longest > _CAUGHT_UP:
            self._busy_at = now
        if is_settled and now - self._stepped_at >= min(_STEP_EVERY, pool.cooldown):
            self._step({queue: wait for queue, wait in waits.items() if wait > _CAUGHT_UP}, longest, now)
        # The first keeps to the listed order, so that a backlog below never holds up the queue at the top.
        return [None, *self._preferred, *[None] * self._size][: self._size]

    def _step(self, behind: Mapping[str, float], longest: float, now: float) -> None:
        """Make one change at most."""
        calm = self.pool.cooldown * self._factor
        if longest > BEHIND and self._size < self.pool.max_processes:
            # If letting one go was a mistake, the next is kept for longer.
            shrank_too_soon = now - self._shrank_at < calm
            self._factor = min(self._factor * 2, _MAX_COOLDOWN_FACTOR) if shrank_too_soon else self._factor
            self._size, self._shrank_at = self._size + 1, -math.inf
            self._preferred.append(self._neediest(behind))
        elif now - self._busy_at >= calm and self._size > self.pool.min_processes:
            self._size, self._shrank_at, self._busy_at = self._size - 1, now, now - calm / 2
        elif longest <= BEHIND or not self._move(behind):
            if now - self._busy_at > self.pool.cooldown * _MAX_COOLDOWN_FACTOR:
                self._factor = 1
            return
        del self._preferred[self._size - 1 :]
        self._stepped_at = now

    def _neediest(self, behind: Mapping[str, float]) -> str:
        taken = Counter(self._preferred)
        return max(behind, key=lambda queue: behind[queue] / (taken[queue] + 1))

    def _move(self, behind: Mapping[str, float]) -> bool:
        """Move a process only for a clear gain, so that two queues that wait alike do not trade it for ever."""
        self._preferred += [None] * (self._size - 1 - len(self._preferred))
        if not self._preferred:
            return False
        taken, target = Counter(self._preferred), self._neediest(behind)
        needs = [behind.get(queue or "", 0.0) / taken[queue] for queue in self._preferred]
        if min(needs) * 2 >= behind[target] / (taken[target] + 1):
            return False
        self._preferred[needs.index(min(needs))] = target
        return True


class Autoscaler:
    """The autoscaler starts and stops children so that each pool has the size that its balancer plans."""

    def __init__(self) -> None:
        self._balancers: dict[str, Balancer] = {}
        self._sizes: dict[str, int] = {}

    def update(self, pools: Mapping[str, Pool]) -> None:
        """Take the pools from a child that starts, since the supervisor cannot read the settings itself."""
        self._balancers = {name: self._balancers.get(name) or Balancer(pool) for name, pool in pools.items()}
        for name, pool in pools.items():
            self._balancers[name].pool = pool

    def balance(self, children: Sequence["ChildProcess"], scheduled: Sequence[str | None], now: float) -> list[str]:
        """Return a pool's name for each process to start. `scheduled` are those that will be started anyway."""
        wanted = []
        for name, balancer in self._balancers.items():
            own = [child for child in children if child.pool == name and not child.replaced]
            waits: dict[str, float] = {}
            for queue, wait in (item for child in own for item in child.waits.items()):
                waits[queue] = max(waits.get(queue, 0.0), wait)
            plan = balancer.plan(waits, now, is_settled=name not in scheduled and all(child.ready for child in own))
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
            wanted += [name] * (len(plan) - len(own) - scheduled.count(name))
        return wanted
