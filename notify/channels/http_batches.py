"""A batcher gathers the messages that are sent at the same moment into one request."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from notify.channels.base import Delivery
from notify.channels.http import HttpReply

Result = tuple[HttpReply, dict[str, Any]]
"""A result is a request's reply, with the object in it that is about one message."""
_MOST_BYTES = 5_000_000
_WINDOW = 1.05  # a little over a second, since requests do not all take equally long to arrive


@dataclass(slots=True, eq=False)
class Member:
    """A member is one encoded message. Its delivery waits for the result, and so keeps its slot."""

    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """These are for a request that it has to itself."""
    delivery: Delivery
    deadline: float
    most: int
    """Its batch may have this many members."""
    batch: "Batch | None" = None
    result: "asyncio.Future[Result]" = field(default_factory=asyncio.Future)


class Batch:
    """A batch is one request. It tells each delivery that still waits for it whether its message may have gone."""

    task: "asyncio.Task[None]"

    def __init__(self, members: list[Member], now: float) -> None:
        self.members = members
        self.size = len(members)
        self.waiting = dict.fromkeys(members)
        self.sent_at = now
        self.timeout = max(member.deadline for member in members) - now + 5  # the members' own deadlines come first
        self.was_written = False

    @property
    def may_have_sent(self) -> bool:
        return any(member.delivery.may_have_sent for member in self.waiting)

    @may_have_sent.setter
    def may_have_sent(self, value: bool) -> None:
        if value and not self.was_written:
            self.was_written, self.sent_at = True, asyncio.get_running_loop().time()
        for member in self.waiting:
            member.delivery.may_have_sent = value


class Batcher:
    """A batcher belongs to one event loop. A message waits for one turn of it, or until `rate` allows a request."""

    def __init__(self, request: Callable[[Batch], Awaitable[Sequence[Result] | None]], rate: int | None) -> None:
        """`request` returns a result for each member, or None if one of them may have got them all refused."""
        self.loop = asyncio.get_running_loop()
        self.rate = rate
        """This is the most requests in a second."""
        self._request = request
        self._queue: list[Member] = []
        self._recent: deque[Batch] = deque()
        self._will_start = False

    async def send(self, member: Member) -> Result:
        """Raise `TimeoutError` at the member's deadline. Its `batch` is then None if it was still in the queue."""
        member.delivery.may_have_sent = False
        self._queue.append(member)
        self._start_soon()
        try:
            async with asyncio.timeout_at(member.deadline):
                return await member.result
        finally:
            self._leave(member)

    def _leave(self, member: Member) -> None:
        if (batch := member.batch) is None:
            self._queue.remove(member)
        elif member in batch.waiting:
            del batch.waiting[member]
            # Its delivery now counts as not sent, so a request that has yet to be written must go without it.
            if not (batch.was_written and batch.waiting):
                batch.task.cancel()
                self._put_back(batch, batch.size)

    def _put_back(self, batch: Batch, most: int) -> None:
        for member in batch.waiting:
            member.batch, member.most = None, most
        self._queue[:0] = batch.waiting
        batch.waiting.clear()
        self._start_soon()

    def _start_soon(self) -> None:
        if not self._will_start:
            self._will_start = True
            self.loop.call_soon(self._start, context=Context())  # a request belongs to no one job

    def _start(self) -> None:
        now, recent = self.loop.time(), self._recent
        while recent and recent[0].sent_at <= now - _WINDOW:
            recent.popleft()
        while self._queue:
            if (opens_at := self._opens_at()) > now:
                self.loop.call_at(opens_at, self._start)
                return
            recent.append(batch := Batch(self._take(), now))
            for member in batch.members:
                member.batch = batch
            batch.task = self.loop.create_task(self._carry(batch))
        self._will_start = False

    def _opens_at(self) -> float:
        recent, rate = self._recent, self.rate
        if not (rate and recent):
            return 0.0
        # A batch's slots come free one after another, and the first must not use up a request by itself.
        spaced = recent[-1].sent_at + _WINDOW / rate if recent[-1].size > 1 else 0.0
        return max(spaced, recent[-rate].sent_at + _WINDOW if len(recent) >= rate else 0.0)

    def _take(self) -> list[Member]:
        taken, left = list[Member](), list[Member]()
        most, room = len(self._queue), _MOST_BYTES
        for member in self._queue:
            if not taken or (len(taken) < min(most, member.most) and len(member.body) <= room):
                taken.append(member)
                most, room = min(most, member.most), room - len(member.body)
            else:
                left.append(member)
        self._queue = left
        return taken

    async def _carry(self, batch: Batch) -> None:
        try:
            if (results := await self._request(batch)) is None:
                self._put_back(batch, (batch.size + 1) // 2)
                return
            for member, result in zip(batch.members, results, strict=True):
                if not member.result.done():
                    member.result.set_result(result)
        except Exception as error:
            for member in batch.waiting:
                if not member.result.done():
                    member.result.set_exception(copy(error).with_traceback(error.__traceback__))
        finally:
            batch.members = []
        batch.waiting.clear()
