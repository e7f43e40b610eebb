"""Where tenants may have providers of their own, each account has a share of the lane: slots and a line of its own.

A share that keeps up holds the lane's claims back as any work does. One that is behind does not: what it cannot start
soon goes back to the queue for later, and a bulk send that has a partition of its own stays there.
"""

import random
import time
from collections import deque
from collections.abc import Sequence
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from notify._util.breaker import Breaker
from notify._util.limit import LONGEST_WAIT, Account, Limit
from notify.errors import ProviderDown, Release
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.outcome import Outcome
from notify.jobs.options import Rate
from notify.queues.base import PUT_OFF, Partition
from notify.worker.lane import Lane, Slot, add_by_priority, follow_outcome

if TYPE_CHECKING:
    from notify.worker.worker import Worker

MOST_SLOTS = 400
"""Tenants have no more slots than this together. From half of it on, each gets only one."""
_FIRST_SLOTS = 4
_SLOW_SECONDS, _STALLED_SECONDS = 0.05, 2.0
_FROZEN_SECONDS = 1.0
"""A worker that finds a stale delivery this late has stood still itself, which says nothing about the provider."""
_MOST_READY = 256
_MOST_BYTES = 32 << 20
_SHORTEST_WAIT, _SHORTEST_OUTAGE_WAIT, _LONGEST_OUTAGE_WAIT = 0.5, 10.0, 3600.0
_LONGEST_SLOT_WAIT = 30.0
_WAITS_OUT = 15 * 3600
"""An outage uses no tries for as long as a delivery is retried by default."""
_account_and_partition = attrgetter("account", "job.partition")


class Share:
    """A share holds the deliveries of one tenant's own providers, or with no tenant those of the app's."""

    def __init__(self, name: str, tenant: str | None, limits: list[Limit], most: int) -> None:
        self.ready: deque[Attempt] = deque()
        self.running = self.bytes = 0
        self._asked_at: dict[Slot, float] = {}
        """These slots wait for the provider. The others wait for the store, which says nothing about the provider."""
        self.is_apps = tenant is None
        self.lacks_slot = False
        """Its latest delivery could not start, since the tenants together had all the slots that they may."""
        self._name = name if tenant is None else f"{name} of {tenant!r}"
        self._limits = limits
        self._breakers = [limit.breaker for limit in limits] or [Breaker(self._name)]
        self._most = most
        self._slots = most if self.is_apps else min(most, _FIRST_SLOTS)
        """A tenant's provider earns a slot with each message that it takes, so one that hangs holds few."""
        self._seconds_a_send = 0.0
        self._moved_at = time.monotonic()
        self._booked: dict[int, float] = {}

    @property
    def is_down(self) -> bool:
        return all(breaker.is_open for breaker in self._breakers)

    @property
    def is_lowered(self) -> bool:
        return bool(self._limits) and all(each.is_lowered or each.breaker.is_open for each in self._limits)

    @property
    def is_blocked(self) -> bool:
        return self.is_down or (self.is_lowered and all(e.is_exhausted or e.breaker.is_open for e in self._limits))

    @property
    def usable(self) -> int:
        if self.is_down:
            return int(any(breaker.may_probe for breaker in self._breakers))
        return int(min(self._slots, sum(limit.capacity for limit in self._limits))) if self._limits else self._slots

    @property
    def has_room(self) -> bool:
        """The bytes of the app's messages are bounded by the lane."""
        return self.is_apps or self.bytes < _MOST_BYTES

    @property
    def is_behind(self) -> bool:
        """The app's providers set the lane's pace, unless they have stopped."""
        if self.is_down or self.lacks_slot:
            return True
        if self.is_apps:
            return self._silent_for > _STALLED_SECONDS and self.running >= self.usable
        return self.is_lowered or self._seconds > _SLOW_SECONDS

    @property
    def wanted(self) -> int:
        """This many more deliveries would start soon, while it is behind."""
        soon = 0 if self.is_down or not self.usable else int(_SHORTEST_WAIT / self._interval)
        return 0 if len(self.ready) > soon // 2 else max(self.usable - self.running + soon - len(self.ready), 0)

    @property
    def _silent_for(self) -> float:
        return time.monotonic() - self._moved_at if self._asked_at else 0

    @property
    def _seconds(self) -> float:
        return max(self._seconds_a_send, self._silent_for)

    @property
    def _interval(self) -> float:
        """This is the expected time from one start to the next."""
        rate = sum(limit.rate for limit in self._limits)
        return max(max(self._seconds, _SLOW_SECONDS) / self._most, 1 / rate if rate else 0)

    def note_start(self, slot: Slot) -> None:
        self.running, self.bytes = self.running + 1, self.bytes + slot.size
        self._asked_at[slot] = self._moved_at = time.monotonic()

    def note_answer(self, slot: Slot) -> None:
        if (began := self._asked_at.pop(slot, None)) is not None:
            now = self._moved_at = time.monotonic()
            self._seconds_a_send += (now - began - self._seconds_a_send) * (0.2 if self._seconds_a_send else 1)

    def note_end(self, slot: Slot) -> None:
        self.note_answer(slot)  # an attempt that was dropped has had no outcome
        self.running, self.bytes = self.running - 1, self.bytes - slot.size

    def note(self, outcome: Outcome) -> None:
        if outcome.state == "done":
            self._slots = min(self._slots + 1, self._most)
        if not self._limits:
            follow_outcome(self._breakers[0], outcome)

    def later(self, attempt: Attempt, now: float) -> Release | ProviderDown:
        """Return what puts a delivery back. The waits double, so that a backlog comes round ever more rarely."""
        age = now - (attempt.history.first_due or now)
        if self.is_down:
            text = f"The provider of {self._name} is down."
            attempt.current.progress[PUT_OFF] = True
            if age > _WAITS_OUT and not self.is_apps:
                return ProviderDown(text)
            outage = time.monotonic() - max(breaker.opened_at for breaker in self._breakers)
            wait = min(max(2 * outage, _SHORTEST_OUTAGE_WAIT), LONGEST_WAIT if self.is_apps else _LONGEST_OUTAGE_WAIT)
            return Release(text, after=wait * random.uniform(0.5, 1))
        if self.lacks_slot and not self.running:  # its own pace says nothing of when others will free one
            wait = min(max(age / 4, 2 * _SHORTEST_WAIT), _LONGEST_SLOT_WAIT) * random.uniform(0.5, 1)
            return Release("All the slots for tenants' own providers are in use.", after=wait)
        rank, longest = attempt.job.partition.rank, max(age, 2 * _SHORTEST_WAIT) * random.uniform(1, 2)
        pause = min((limit.opens_in for limit in self._limits), default=0)
        wait = max(self._booked.get(rank, 0) - now, _SHORTEST_WAIT, pause)
        if wait <= longest:
            self._booked[rank] = now + wait + self._interval
        return Release(f"The provider of {self._name} is busy.", after=max(min(wait, longest), pause))


class SharedLane(Lane):
    """A shared lane never stops for a provider, since the next job may be for another."""

    def __init__(self, worker: "Worker", name: str, concurrency: int, rate: Rate | None) -> None:
        super().__init__(worker, name, concurrency, rate, waits_for_provider=True)
        self._apps, self._limits = Share(name, None, self._limits, concurrency), []
        self._breakers = [self._own_breaker]
        self._shares: WeakKeyDictionary[Account, Share] = WeakKeyDictionary()
        self._with_ready: dict[Share, None] = {}
        self._sending: dict[Slot, Share] = {}
        self._owners: dict[Partition, Share] = {}
        """Each of these partitions holds the bulk sends of one tenant, which go through that share."""

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not (self._with_ready or self._sending)

    @property
    def has_waiting(self) -> bool:
        return super().has_waiting or bool(self._with_ready)

    @property
    def wants_help(self) -> bool:
        return super().wants_help and not self._apps.is_lowered

    def is_blocked(self, partition: Partition) -> bool:
        return partition in self._owners and self._owners[partition].is_blocked

    def offer(self, partitions: list[Partition]) -> None:
        if self._owners:
            self._owners = {each: self._owners[each] for each in self._owners.keys() & partitions}
        super().offer(partitions)

    def _give_back_older(self, oldest: float) -> None:
        for share in self._with_ready:
            for attempt in [attempt for attempt in share.ready if attempt.waiting_since < oldest]:
                share.ready.remove(attempt)
                self._put_back(share, attempt, was_frozen=attempt.waiting_since < oldest - _FROZEN_SECONDS)
        super()._give_back_older(oldest)

    def note(self, outcome: Outcome) -> None:
        self._share_of(outcome.attempt).note(outcome)

    def take_ready(self, attempts: Sequence[Attempt]) -> None:
        for (_, partition), same in groupby(attempts, _account_and_partition):
            alike = list(same)
            share = self._share_of(alike[0])
            add_by_priority(share.ready, alike)
            self._with_ready[share] = None
            if partition.is_own:
                self._owners[partition] = share
        self._advance_soon()

    def note_answer(self, slot: Slot) -> None:
        if share := self._sending.get(slot):
            share.note_answer(slot)

    def free(self, slot: Slot) -> None:
        if share := self._sending.pop(slot, None):
            share.note_end(slot)
        super().free(slot)

    def _share_of(self, attempt: Attempt) -> Share:
        if (account := attempt.account) is None:
            return self._apps
        if (share := self._shares.get(account)) is None:
            share = self._shares[account] = Share(self._name, account.tenant, account.limits, self._concurrency)
        return share

    def _start_ready(self) -> None:
        if self._closed:
            super()._start_ready()
        for share in list(self._with_ready):
            usable, ready = 0 if self._closed else share.usable, share.ready
            while ready and share.running < usable and self._has_slot_for(share) and share.has_room:
                attempt = ready.popleft()
                slot = Slot(self, 1, attempt.size)
                self._sending[slot] = share
                share.note_start(slot)
                self._worker.slots.resume(attempt, slot)
            share.lacks_slot = bool(ready) and share.running < usable and not self._has_slot_for(share)
            if ready and (self._closed or share.is_behind):
                most = min(_MOST_READY, _MOST_BYTES // max(ready[-1].size, 1))
                while len(ready) > (0 if self._closed or share.is_down else most):
                    self._put_back(share, ready.pop())
            if not ready:
                del self._with_ready[share]

    def _has_slot_for(self, share: Share) -> bool:
        taken = len(self._sending) - self._apps.running
        return share.is_apps or taken < (MOST_SLOTS // 2 if share.running else MOST_SLOTS)

    def _put_back(self, share: Share, attempt: Attempt, *, was_frozen: bool = False) -> None:
        if self._rate:
            self._rate.note_unsent(attempt)
        if self._closed or was_frozen or not share.is_behind or (attempt.job.partition.is_own and not share.is_down):
            self._worker.slots.give_back(attempt, "it waited too long for a slot")
        else:
            self._worker.slots.put_off(attempt, share.later(attempt, self._worker.runner.app.clock.now()))
            self._throughput.note(1)  # so that claims get past a backlog quickly

    def _keeping_up(self) -> set[Share]:
        active = {*self._with_ready, *self._sending.values()}
        return {share for share in active if not share.is_behind}

    def _free_slots(self) -> int:
        usable = self._concurrency if self._apps.is_behind else self._apps.usable
        return max(usable - len(self._running) - sum(share.running for share in self._keeping_up()), 0)

    def _free_bytes(self) -> int:
        held = (share.bytes + sum(each.size for each in share.ready) for share in self._keeping_up())
        return super()._free_bytes() - sum(held)

    def _waiting(self) -> int:
        return super()._waiting() + sum(len(each.ready) for each in self._with_ready if not each.is_behind)

    def _next_claim(self) -> tuple[list[Partition], int]:
        """The partition of a share that is behind is claimed alone, once for each offer, and only for what it wants."""
        partitions, room = super()._next_claim()
        if not (room and self._owners):
            return partitions, room
        for place, partition in enumerate(partitions):
            if (share := self._owners.get(partition)) is None or not share.is_behind:
                rest = takewhile(lambda each: each not in self._owners, islice(partitions, place + 1, None))
                return [partition, *rest], room
            if wanted := share.wanted:
                self._partitions = partitions[:place] + partitions[place + 1 :]
                return [partition], min(room, wanted)
        return [], 0
