"""A lane runs one channel's jobs, or the plain ones, in slots of its own, and decides how many to claim."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from notify._util.breaker import Breaker
from notify._util.text import report_outage
from notify.errors import ProviderDown, StoreError
from notify.jobs import rate_limits
from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.outcome import Outcome
from notify.jobs.rate_limits import Rate
from notify.jobs.runtime import Runtime
from notify.queues.base import Partition

if TYPE_CHECKING:
    from notify.worker.worker import Worker

_LOOK_AHEAD = 0.1
_MOST_AHEAD = 2000
_LONGEST_RATE_WAIT = 5.0
log = logging.getLogger("notify")
_STALE_AFTER = 1.0
_MOST_IN_ONE_SLOT = 100


class Throughput:
    """A lane claims ahead only what it has lately finished in a tenth of a second, so a slow lane hoards nothing."""

    def __init__(self) -> None:
        self._finished: deque[float] = deque(maxlen=_MOST_AHEAD)

    def note(self, jobs: int) -> None:
        self._finished.extend([time.monotonic()] * jobs)

    def ahead(self) -> int:
        oldest = time.monotonic() - _LOOK_AHEAD
        while self._finished and self._finished[0] < oldest:
            self._finished.popleft()
        return len(self._finished)


class SharedRate:
    """A shared rate counts a lane's `rate_limits` entry in the store, so that it holds across processes."""

    def __init__(self, app: Runtime, lane: str, rate: Rate) -> None:
        self._app = app
        self._key = f"lane:{lane}"
        self._rate = rate
        self._taken_at = self._opens_at = 0.0

    @property
    def opens_in(self) -> float:
        """This is the time until it is worth asking again. It is short, since another process may refund some."""
        return self._opens_at - self._app.clock.now()

    def take(self, wanted: int) -> int:
        """Return how many may start now. It blocks."""
        app, rate = self._app, self._rate
        with (
            app.store.write() as connection,
            rate_limits.window(connection, self._key, rate.per, app.clock.now()) as window,
        ):
            now = self._taken_at = app.clock.now()
            granted = min(wanted, window.room(rate, now))
            window.count(granted, rate, now)
            self._opens_at = now + min(window.opens_in(rate, now), _LONGEST_RATE_WAIT)
        return granted

    def refund(self, unused: int) -> None:
        """Give back part of the last `take`. It blocks."""
        if unused:
            app, per = self._app, self._rate.per
            with (
                app.store.write() as connection,
                rate_limits.window(connection, self._key, per, self._taken_at) as window,
            ):
                window.refund(unused, self._taken_at)
            self._opens_at = 0.0


class Lane:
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
        self._throughput = Throughput()
        of_providers = worker.runner.app.lane_limits(name)[2] if waits_for_provider else []
        self._own_breaker = Breaker(repr(name))
        """A channel without providers is protected by this breaker, which follows the outcomes of its jobs."""
        self._breakers = of_providers or [self._own_breaker]
        self._waits_for_provider = waits_for_provider
        self._partitions: list[Partition] = []
        self._claimed: deque[tuple[Attempt, float]] = deque()
        self._running = 0
        self._claiming: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def is_idle(self) -> bool:
        return not (self._claimed or self._running or self._claiming)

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
        return self.opens_in <= 0 and not self.provider_is_down

    @property
    def opens_in(self) -> float:
        """This is the number of seconds until its rate limit has room."""
        return self._rate.opens_in if self._rate else 0.0

    def offer(self, partitions: list[Partition]) -> None:
        """These partitions have due jobs, best first."""
        self._partitions = partitions
        # Their models have gone stale, and another worker may be free.
        while self._claimed and time.monotonic() - self._claimed[0][1] > _STALE_AFTER:
            self._worker.give_back(self._claimed.popleft()[0], "it waited too long for a slot")
        self._advance()

    def close(self) -> None:
        self._closed = True
        self._advance()

    def note(self, outcome: Outcome) -> None:
        if self._waits_for_provider and self._own_breaker in self._breakers:
            if isinstance(outcome.error, ProviderDown):
                self._own_breaker.note_failure()
            elif outcome.state == "done":
                self._own_breaker.note_success()

    def take_back(self, attempts: Sequence[Attempt]) -> None:
        """Requeue the attempts of a batch that was stopped before they started."""
        self._claimed.extendleft((attempt, time.monotonic()) for attempt in reversed(attempts))
        self._advance()

    def free_slot(self, ended: int) -> None:
        self._running -= 1
        self._throughput.note(ended)
        self._advance()

    def _advance(self) -> None:
        if self._closed or self.provider_is_down:
            probes = int(not self._closed and not self._running and self._may_probe)
            while len(self._claimed) > probes:
                self._worker.give_back(self._claimed.pop()[0], "the lane is not taking jobs")
        while self._claimed and self._running < self._concurrency:
            attempts = self._for_one_slot()
            self._running += 1
            self._worker.slots.begin(attempts, self)
        if self._partitions and not (self._closed or self._claiming) and (limit := self._worker.reserve(self._room())):
            self._claiming = asyncio.create_task(self._claim(limit), name=f"notify-claim-{self._name}")

    def _for_one_slot(self) -> list[Attempt]:
        """Take one job, or several while they have lately been quick and outnumber the free slots."""
        attempts = [self._claimed.popleft()[0]]
        if place := attempts[0].quick_place:
            share = len(self._claimed) // (self._concurrency - self._running) + 1
            most = min(share, self._throughput.ahead() // (2 * self._concurrency), _MOST_IN_ONE_SLOT)
            while len(attempts) < most and self._claimed and self._claimed[0][0].quick_place == place:
                attempts.append(self._claimed.popleft()[0])
        return attempts

    def _room(self) -> int:
        if self.opens_in > 0:
            return 0
        if self.provider_is_down:
            return int(self.is_idle and self._may_probe)
        ahead = self._throughput.ahead() if self._claims_ahead and not self._has_perishables else 0
        if len(self._claimed) > ahead // 2:
            return 0
        return max(self._concurrency - self._running + ahead - len(self._claimed), 0)

    async def _claim(self, limit: int) -> None:
        attempts: list[Attempt] = []
        offered = self._partitions
        free = max(self._concurrency - self._running - len(self._claimed), 0)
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
        for place, attempt in enumerate(attempts):
            attempt.waited = attempt.waited or place >= free
            attempt.current.waits_for_provider = self._waits_for_provider
        self._has_perishables = any(attempt.perishable for attempt in attempts)
        claimed_at = time.monotonic()
        self._claimed.extend((attempt, claimed_at) for attempt in attempts)
        self._advance()
        if attempts and self.is_idle:
            self._worker.look_again()

    def _claim_within_rate(self, partitions: Sequence[Partition], limit: int) -> tuple[list[Attempt], list[Partition]]:
        if self._rate is None:
            return self._worker.claim(partitions, limit)
        granted = self._rate.take(limit)
        attempts, dry = self._worker.claim(partitions, granted) if granted else ([], [])
        # A refund that fails only slows the lane, while an error here would strand the jobs.
        with suppress(StoreError):
            self._rate.refund(granted - len(attempts))
        return attempts, dry
