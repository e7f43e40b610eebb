"""A lane runs one channel's jobs, or the plain ones, in slots of its own, and decides how many to claim."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING

from msgspec import Struct

from notify._util.breaker import Breaker
from notify._util.limit import Limit
from notify._util.text import report_outage
from notify.errors import ProviderDown, StoreError
from notify.jobs import rate_limits
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.outcome import Outcome
from notify.jobs.options import Rate
from notify.jobs.runtime import Runtime
from notify.queues.base import Partition

if TYPE_CHECKING:
    from notify.worker.worker import Worker

log = logging.getLogger("notify")
_LOOK_AHEAD = 0.1
_MOST_AHEAD = 2000
_MOST_AHEAD_IF_HEAVY = 200
"""Deliveries and members of batches gain little from more, and a process keeps the most memory that it ever needed."""
_LONGEST_RATE_WAIT = 5.0
_STALE_AFTER = 1.0
_MOST_IN_ONE_SLOT = 100
_OPENING_SECONDS = 0.04
"""One thread opens as many deliveries as have lately taken this long."""
_MOST_BYTES = 128 << 20
_LARGEST_MESSAGE = 16 << 20


class Throughput:
    """A lane claims ahead about what it has lately finished in a tenth of a second, so a slow lane hoards nothing."""

    def __init__(self) -> None:
        self._finished: deque[float] = deque(maxlen=_MOST_AHEAD)

    def note(self, jobs: int) -> None:
        self._finished.extend([time.monotonic()] * jobs)

    def ahead(self) -> int:
        return len(self._finished) - bisect_left(self._finished, time.monotonic() - _LOOK_AHEAD)


class SharedRate:
    """A shared rate counts a lane's `rate_limits` entry in the store, so that it holds across processes."""

    def __init__(self, app: Runtime, lane: str, rate: Rate) -> None:
        self._app = app
        self._key = f"lane:{lane}"
        self._rate = rate
        self.taken_at = self._opens_at = 0.0
        self._unsent: deque[float] = deque()

    @property
    def opens_in(self) -> float:
        """This is the time until it is worth asking again. It is short, since another process may refund some."""
        return 0.0 if self._unsent else self._opens_at - self._app.clock.now()

    def take(self, wanted: int) -> int:
        """Return how many may start now. It blocks."""
        app, rate = self._app, self._rate
        with (
            app.store.write() as connection,
            rate_limits.window(connection, self._key, rate.per, app.clock.now()) as window,
        ):
            now = self.taken_at = app.clock.now()
            while self._unsent:
                if (counted_at := self._unsent.popleft()) + rate.per > now:
                    window.refund(1, counted_at)
            granted = min(wanted, window.room(rate, now))
            window.count(granted, rate, now)
            self._opens_at = now + min(window.opens_in(rate, now), _LONGEST_RATE_WAIT)
        return granted

    def note_unsent(self, attempt: Attempt) -> None:
        """The next `take` gives back the place of this attempt, which has reached no provider."""
        self._unsent.append(attempt.counted_at)

    def refund(self, unused: int) -> None:
        """Give back part of the last `take`. It blocks."""
        if unused:
            app, per = self._app, self._rate.per
            with (
                app.store.write() as connection,
                rate_limits.window(connection, self._key, per, self.taken_at) as window,
            ):
                window.refund(unused, self.taken_at)
            self._opens_at = 0.0


class Slot(Struct, eq=False):
    """A slot is kept until the outcomes of its attempts are committed, which bounds what a crash can repeat."""

    lane: "Lane"
    open: int
    size: int = 0
    """The bytes of the message that is sent in it."""
    ended: int = 0


class Lane:
    """A lane runs claimed jobs in its slots. A delivery is opened first, and waits for a slot as a ready message."""

    def __init__(
        self,
        worker: "Worker",
        name: str,
        concurrency: int,
        rate: Rate | None,
        *,
        waits_for_provider: bool,
        claims_ahead: bool = True,
    ) -> None:
        self._worker = worker
        self._name = name
        self._concurrency = concurrency
        self._rate = rate and SharedRate(worker.runner.app, name, rate)
        # A rate counts jobs as they are claimed, so under one they must start at once.
        self._claims_ahead = claims_ahead and rate is None
        self._has_perishables = False
        self._is_heavy = False
        self._throughput = Throughput()
        self._limits = worker.runner.app.lane_limits(name)[2] if waits_for_provider else []
        self._own_breaker = Breaker(repr(name))
        """A channel without providers is protected by this breaker, which follows the outcomes of its jobs."""
        self._breakers = [limit.breaker for limit in self._limits] or [self._own_breaker]
        self._waits_for_provider = waits_for_provider
        self._partitions: list[Partition] = []
        self._claimed: deque[Attempt] = deque()
        self._ready: deque[Attempt] = deque()
        self._running: set[Slot] = set()
        self._opening: set[Slot] = set()
        """Deliveries are opened in slots of their own. Those that need no provider also end there."""
        self._open_at_once = concurrency
        self._latest_size = _LARGEST_MESSAGE
        self._will_advance = False
        self.hook_turns = asyncio.Semaphore(concurrency)
        self._claiming: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def is_idle(self) -> bool:
        return not (self._claimed or self._ready or self._opening or self._running or self._claiming)

    @property
    def has_waiting(self) -> bool:
        return bool(self._claimed or self._ready)

    @property
    def is_claiming(self) -> bool:
        return self._claiming is not None

    @property
    def provider_is_down(self) -> bool:
        """This is true while every provider of the lane is down. The lane then claims only probes."""
        return all(breaker.is_open for breaker in self._breakers)

    @property
    def _may_probe(self) -> bool:
        return any(breaker.may_probe for breaker in self._breakers)

    @property
    def wants_help(self) -> bool:
        """This is true when another process would make the lane go faster."""
        return self.opens_in <= 0 and not (self.provider_is_down or self._all_providers(lambda each: each.is_lowered))

    @property
    def provider_is_exhausted(self) -> bool:
        """This is true when none of its providers will take a message for minutes."""
        return self._all_providers(lambda each: each.is_exhausted)

    def _all_providers(self, are: Callable[[Limit], bool]) -> bool:
        """Those that are down do not count."""
        working = [limit for limit in self._limits if not limit.breaker.is_open]
        return bool(working) and all(map(are, working))

    def _usable_slots(self) -> int:
        """What the providers will not take soon stays in the queue, where single sends overtake bulk ones."""
        if not self._limits or self.provider_is_down:
            return self._concurrency
        return int(min(self._concurrency, sum(limit.capacity for limit in self._limits)))

    @property
    def opens_in(self) -> float:
        """This is the number of seconds until its rate limit has room."""
        return self._rate.opens_in if self._rate else 0.0

    def is_blocked(self, partition: Partition) -> bool:
        """Return whether this partition's jobs wait for a provider that does not stop the lane."""
        return False

    def offer(self, partitions: list[Partition]) -> None:
        """These partitions have due jobs, best first."""
        self._partitions = partitions
        self._give_back_older(time.monotonic() - _STALE_AFTER)
        self._advance()

    def _give_back_older(self, oldest: float) -> None:
        """Their models have gone stale, and another worker may be free."""
        for waiting in (self._claimed, self._ready):
            for attempt in [attempt for attempt in waiting if attempt.waiting_since < oldest]:
                waiting.remove(attempt)
                self._worker.slots.give_back(attempt, "it waited too long for a slot")

    def close(self) -> None:
        self._closed = True
        self._advance()

    def note(self, outcome: Outcome) -> None:
        if self._waits_for_provider and not self._limits:
            follow_outcome(self._own_breaker, outcome)

    def note_answer(self, slot: Slot) -> None:
        """An attempt in this slot has its outcome, and now waits only for the store."""

    def take_back(self, attempts: Sequence[Attempt]) -> None:
        """Requeue the attempts of a batch that was stopped before they started."""
        self._claimed.extendleft(reversed(attempts))
        self._advance_soon()

    def take_ready(self, attempts: Sequence[Attempt]) -> None:
        """These deliveries have been opened, and wait for a slot."""
        add_by_priority(self._ready, attempts)
        self._advance_soon()

    def note_pace(self, opened: int, seconds: float) -> None:
        """One thread has opened so many deliveries in that time."""
        self._open_at_once = max(int(opened * _OPENING_SECONDS / max(seconds, 1e-6)), 1)

    def note_size(self, size: int) -> None:
        self._latest_size = size

    def free(self, slot: Slot) -> None:
        self._running.discard(slot)
        self._opening.discard(slot)
        self._throughput.note(slot.ended)
        self._advance_soon()

    def _advance_soon(self) -> None:
        """One commit frees many slots, and they are filled together."""
        if not self._will_advance:
            self._will_advance = True
            asyncio.get_running_loop().call_soon(self._advance, context=Context())

    def _start_ready(self) -> None:
        slots, is_down, usable = self._worker.slots, self.provider_is_down, self._usable_slots()
        if self._closed or is_down or (not usable and self._all_providers(lambda each: each.is_paused)):
            probes = int(is_down and not (self._closed or self._running or self._opening) and self._may_probe)
            while len(self._claimed) + len(self._ready) > probes:
                slots.give_back((self._claimed or self._ready).pop(), "the lane is not taking jobs")
        while self._ready and len(self._running) < usable:
            attempt = self._ready.popleft()
            slots.resume(attempt, _added(self._running, Slot(self, 1, attempt.size)))

    def _advance(self) -> None:
        self._will_advance, slots = False, self._worker.slots
        self._start_ready()
        while self._claimed:
            if self._claimed[0].handler.opens_ahead:
                if len(self._opening) >= self._concurrency or (free_bytes := self._free_bytes()) <= 0:
                    break
                attempts = self._for_one_thread()
                slots.open_ahead(attempts, _added(self._opening, Slot(self, len(attempts))), free_bytes)
            elif len(self._running) < self._concurrency:
                attempts = self._for_one_slot()
                slots.begin(attempts, _added(self._running, Slot(self, len(attempts))))
            else:
                break
        if self._partitions and not (self._closed or self._claiming):
            partitions, room = self._next_claim()
            if limit := self._worker.reserve(room):
                self._claiming = asyncio.create_task(self._claim(partitions, limit), name=f"notify-claim-{self._name}")

    def _next_claim(self) -> tuple[list[Partition], int]:
        """Return from which partitions to claim, and how many jobs."""
        return self._partitions, self._room()

    def _free_slots(self) -> int:
        return self._usable_slots() - len(self._running)

    def _free_bytes(self) -> int:
        """Each thread that is opening deliveries is expected to add a message like the latest."""
        held = sum(each.size for each in self._ready) + sum(each.size for each in self._running)
        return _MOST_BYTES - held - len(self._opening) * self._latest_size

    def _for_one_thread(self) -> list[Attempt]:
        attempts = [self._claimed.popleft()]
        while len(attempts) < self._open_at_once and self._claimed and self._claimed[0].handler.opens_ahead:
            attempts.append(self._claimed.popleft())
        return attempts

    def _for_one_slot(self) -> list[Attempt]:
        """Take one job, or several while they have lately been quick and outnumber the free slots."""
        attempts = [self._claimed.popleft()]
        if place := attempts[0].quick_place:
            share = len(self._claimed) // (self._concurrency - len(self._running)) + 1
            most = min(share, self._throughput.ahead() // (2 * self._concurrency), _MOST_IN_ONE_SLOT)
            while len(attempts) < most and self._claimed and self._claimed[0].quick_place == place:
                attempts.append(self._claimed.popleft())
        return attempts

    def _waiting(self) -> int:
        """The result counts the claimed jobs that have no slot."""
        return len(self._claimed) + len(self._ready) + sum(slot.open for slot in self._opening)

    def _room(self) -> int:
        if self.opens_in > 0:
            return 0
        if self.provider_is_down:
            return int(self.is_idle and self._may_probe)
        ahead = self._throughput.ahead() if self._claims_ahead and not self._has_perishables else 0
        if self._is_heavy:  # such a claim makes several reads, which more jobs should share
            ahead = min(ahead * 3 // 2, _MOST_AHEAD_IF_HEAVY)
        free, waiting = self._free_slots(), self._waiting()
        if self._all_providers(lambda each: each.is_lowered):
            # More would go stale while the rate is used up, and would be ahead of a single send that comes next.
            most = min(self._concurrency, sum(limit.capacity for limit in self._limits) - len(self._running))
            ahead = min(ahead, int(max(most, 0)))
        return max(free + ahead - waiting, 0) if waiting <= ahead // 2 or waiting < free else 0

    async def _claim(self, offered: list[Partition], limit: int) -> None:
        attempts: list[Attempt] = []
        free = max(self._concurrency - len(self._running) - self._waiting(), 0)
        try:
            attempts, dry = await self._worker.runner.app.threads.run(self._claim_within_rate, offered, limit)
            self._partitions = [partition for partition in self._partitions if partition not in dry]
        except StoreError as error:
            report_outage("Jobs could not be claimed", error)
            await asyncio.sleep(0.5)
        except Exception:
            log.exception("Jobs could not be opened. They will be taken back when their leases end.")
            await asyncio.sleep(0.5)
        finally:
            self._claiming = None
            self._worker.reserve(len(attempts) - limit)
        claimed_at, self._is_heavy, self._has_perishables = time.monotonic(), False, False
        for place, attempt in enumerate(attempts):
            attempt.waited, attempt.waiting_since = place >= free, claimed_at
            attempt.current.waits_for_provider = self._waits_for_provider
            if attempt.handler.opens_ahead or attempt.cancellations:
                self._is_heavy = True
            if attempt.perishable:
                self._has_perishables = True
        add_by_priority(self._claimed, attempts)
        self._advance()
        # Behind a provider's limit, the next claim is to know of the single sends that have come since this one.
        if attempts and (self.is_idle or self._all_providers(lambda each: each.is_lowered)):
            self._worker.look_again()

    def _claim_within_rate(self, partitions: Sequence[Partition], limit: int) -> tuple[list[Attempt], set[Partition]]:
        if self._rate is None:
            return self._worker.claim(partitions, limit)
        granted = self._rate.take(limit)
        attempts, dry = self._worker.claim(partitions, granted) if granted else ([], set())
        for attempt in attempts:
            attempt.counted_at = self._rate.taken_at
        # A refund that fails only slows the lane, while an error here would strand the jobs.
        with suppress(StoreError):
            self._rate.refund(granted - len(attempts))
        return attempts, dry


def follow_outcome(breaker: Breaker, outcome: Outcome) -> None:
    """Move the breaker of a channel that has no providers to keep their own."""
    if outcome.state == "done":
        breaker.note_success()
    elif isinstance(outcome.error, ProviderDown):
        breaker.note_failure()


def _added(slots: set[Slot], slot: Slot) -> Slot:
    slots.add(slot)
    return slot


def add_by_priority(waiting: deque[Attempt], attempts: Sequence[Attempt]) -> None:
    """Single sends overtake the bulk ones that were claimed before them."""
    overtakes = waiting and attempts and _priority(attempts[0]) < _priority(waiting[-1])
    waiting.extend(attempts)
    if overtakes:
        in_order = sorted(waiting, key=_priority)
        waiting.clear()
        waiting.extend(in_order)


def _priority(attempt: Attempt) -> int:
    return attempt.job.partition.rank
