"""A limit follows what a provider will take: it falls when the provider pushes back, and rises slowly."""

import asyncio
import math
import random
import time
from bisect import insort
from operator import itemgetter

from notify._util.breaker import Breaker
from notify._util.text import warn_now_and_then

LONGEST_WAIT = 300.0
PATIENT_FOR = 90.0
"""A limit that is counted by the minute has let a message through after this long."""
_FORGET_AFTER = 120.0
_FIRST_PAUSE, _LAST_PAUSE = 1.0, 15.0
_FIRST_RAISE, _LAST_RAISE = 1.0, 60.0
_GROWTH = 1.1
_LEAST_SEEN = 16
"""A second with fewer sends says little about the rate that the provider takes."""
SHORT_WAIT = 0.25

Rank = tuple[int, float]
"""A rank is a send's priority and the time of its send call. The lowest goes first."""


class Account:
    """An account is what one tenant has of its own on one channel. A worker gives it slots of its own."""

    def __init__(self, tenant: str, limits: list["Limit"]) -> None:
        self.tenant = tenant
        self.limits = limits


class Limit:
    """A limit holds one provider's concurrency and rate in this process. One event loop uses it.

    The rate is counted by the second and not spread over it, so that a provider can still gather sends into a request.
    """

    def __init__(self, name: str, ceiling: int | None) -> None:
        self.name = name
        self.breaker = Breaker(name)
        self.ceiling = ceiling or math.inf
        """This is the provider's own `concurrency`."""
        self.in_flight = 0
        self._line: list[tuple[Rank, asyncio.Future[bool]]] = []
        self._second_ends = 0.0
        self._started = self._started_before = 0
        self._seconds_a_send = 0.0
        self._cut_at = self._pushed_at = self._answered_at = -math.inf
        self._forget()

    def _forget(self) -> None:
        self.is_lowered = False
        self._concurrency, self._rate = self.ceiling, math.inf
        self._raise_every, self._raise_at, self._was_raised = _FIRST_RAISE, 0.0, False
        self._before_cut = (self._concurrency, self._raise_every, self._raise_at)
        self._has_slowed = False
        self._end_pause()

    def _end_pause(self) -> None:
        self._pause = self._paused_until = self._refused_since = 0.0
        self._booked: dict[int, float] = {}

    @property
    def concurrency(self) -> float:
        """This many sends may run at once. After a pause, one goes alone."""
        return 1 if self._pause else min(self._concurrency, self.rate)

    @property
    def rate(self) -> float:
        """This many sends may start in a second."""
        return rate if (rate := self._rate) == math.inf else int(rate)

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    @property
    def is_exhausted(self) -> bool:
        """This is true when the provider takes nothing for minutes, as when a daily quota is used up."""
        return self.is_paused and self._paused_until - self._refused_since > PATIENT_FOR

    @property
    def opens_in(self) -> float:
        """This is the number of seconds until the pause has ended and the rate has room."""
        return max(max(self._paused_until, self._second_ends * (self._started >= self.rate)) - time.monotonic(), 0)

    @property
    def capacity(self) -> float:
        """This many deliveries are worth a slot now: those that are being sent, and those that soon will be."""
        if self.breaker.is_open and not self.breaker.may_probe:
            return 0
        if not self.is_lowered and self.ceiling == math.inf:
            return math.inf
        if self._pause:
            return int(not self.is_paused)
        soon = self.concurrency * (1 + SHORT_WAIT / max(self._seconds_a_send, 0.001))
        return min(soon, self.in_flight + self.rate - self._started * (time.monotonic() < self._second_ends))

    def enter(self) -> bool:
        """Start a send if there is room and nobody waits."""
        return not self._line and self._start()

    def probe_now(self) -> None:
        """Cut a pause short, for a send that cannot wait for its end."""
        self._paused_until = 0.0

    def wait_in_line(self, rank: Rank) -> float:
        """Estimate for how many seconds the sends that wait ahead of this one will take."""
        return sum(each <= rank for each, _ in self._line) * self._interval

    async def wait(self, rank: Rank, until: float) -> bool:
        """Wait in line, and return whether the send has started. It has not at `until`, or if a pause begins."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        insort(self._line, (rank, turn), key=itemgetter(0))
        has_started = False
        try:
            self._admit()
            while not turn.done() and (left := until - time.monotonic()) > 0:
                # Whoever is in line when the second's rate runs out must wake when it ends.
                opens_in = max(self._paused_until, self._second_ends) - time.monotonic()
                await asyncio.wait([turn], timeout=min(left, opens_in if opens_in > 0 else 1))
                self._admit()
            # A process that was frozen in line may have lost its lease.
            has_started = turn.done() and turn.result() and time.monotonic() < until + 1
            return has_started
        finally:
            if not turn.done():
                self._line.remove((rank, turn))
            elif turn.result() and not has_started:
                self.in_flight -= 1
                self._admit()

    def book(self, rank: Rank) -> float:
        """Return in how many seconds a send that cannot wait here should come back, so that a backlog is spread out."""
        now = time.monotonic()
        wait = max(self._booked.get(rank[0], 0) - now, self.opens_in + self.wait_in_line(rank), SHORT_WAIT)
        if wait > LONGEST_WAIT:
            return LONGEST_WAIT * random.uniform(0.5, 1)
        self._booked[rank[0]] = now + wait + max(self._interval, min(self._pause, _LAST_PAUSE) / 10)
        return wait

    def leave(self, began: float) -> None:
        """End a send that the provider did not push back."""
        now = self._answered_at = time.monotonic()
        self.in_flight -= 1
        self._seconds_a_send += (now - began - self._seconds_a_send) * (0.2 if self._seconds_a_send else 1)
        if self._pause and began > self._cut_at:
            self._end_pause()
        if self._line:
            self._admit()

    def push_back(self, began: float, after: float | None) -> None:
        """End a send that the provider pushed back. All that were under way together count as one."""
        now = self._pushed_at = time.monotonic()
        self.in_flight -= 1
        self.is_lowered = True
        if began > self._cut_at:
            self._cut_at, self._has_slowed, self._was_raised = now, False, False
            self._before_cut = (self._concurrency, self._raise_every, self._raise_at)
            self._raise_every = min(self._raise_every * 2, _LAST_RAISE)
            self._raise_at = now + self._raise_every
        if self.in_flight or (after is None and self._answered_at > began):
            self._concurrency = min(self._concurrency, max(self.in_flight, 1))
        else:  # it is not the others that are in the way
            self._concurrency, self._raise_every, self._raise_at = self._before_cut
            after = _FIRST_PAUSE if after is None else after
        if after is not None:
            self._slow_down(now, min(after, LONGEST_WAIT))
        warn_now_and_then(f"The provider of {self.name} asks for fewer messages", "it gets fewer for a while.")

    def _slow_down(self, now: float, after: float) -> None:
        if not self._has_slowed:
            self._has_slowed = True
            if not self._pause:  # or nothing has gone since the rate was last halved
                self._rate = max(min(self._rate, max(self._started, self._started_before, _LEAST_SEEN)) / 2, 1)
                self._refused_since = now
            self._pause = max(min(self._pause * 2, _LAST_PAUSE), after, 0.05)
        self._paused_until = max(self._paused_until, now + max(self._pause, after))
        self._second_ends = min(self._second_ends, self._paused_until)
        line, self._line = self._line, []
        for _, turn in line:
            turn.set_result(False)

    @property
    def _interval(self) -> float:
        return max(1 / self._rate, self._seconds_a_send / min(self._concurrency, self._rate))

    def _admit(self) -> None:
        while self._line and self._start():
            self._line.pop(0)[1].set_result(True)

    def _start(self) -> bool:
        now = time.monotonic()
        if now >= self._second_ends and now >= self._paused_until:
            self._started_before = self._started * (now < self._second_ends + 1)
            self._started, self._second_ends = 0, now + 1
            if self.is_lowered and not self._pause:
                self._raise(now)
        is_full = self.is_lowered and (self.in_flight >= self.concurrency or self.opens_in)
        if is_full or self.in_flight >= self.ceiling:
            return False
        self.in_flight += 1
        self._started += 1
        return True

    def _raise(self, now: float) -> None:
        if now - self._pushed_at > _FORGET_AFTER:
            self._forget()
            return
        self._rate *= _GROWTH
        if now >= self._raise_at:
            if self._was_raised:  # and the provider took it
                self._raise_every = _FIRST_RAISE
            self._concurrency = min(self._concurrency + 1, self.ceiling)
            self._raise_at, self._was_raised = now + _FIRST_RAISE, True
