"""A delivery keeps to its provider's limit for its route. The store counts that for all workers."""

import asyncio
import time
from contextvars import Context

from notify.errors import Release
from notify.jobs import rate_limits
from notify.jobs.rate_limits import Request
from notify.jobs.runtime import Runtime


class Pacer:
    """The pacer asks in one transaction for all the deliveries that have got their slots together."""

    def __init__(self, app: Runtime) -> None:
        self._app = app
        self._asking: dict[asyncio.Future[Release | float], Request] = {}
        self._task: asyncio.Task[None] | None = None

    async def wait(self, request: Request) -> None:
        """Return once the message may go, or raise `Release` with the time of its turn."""
        give_up_at = time.monotonic() + request.patience
        while answer := await self._ask(request):
            if isinstance(answer, Release):
                raise answer
            await asyncio.sleep(answer)
            request = request._replace(patience=give_up_at - time.monotonic())

    def _ask(self, request: Request) -> "asyncio.Future[Release | float]":
        answer: asyncio.Future[Release | float] = asyncio.get_running_loop().create_future()
        self._asking[answer] = request
        self._task = self._task or asyncio.create_task(self._answer(), name="notify-pacer", context=Context())
        return answer

    async def _answer(self) -> None:
        while asking := self._asking:
            self._asking = {}
            try:
                answers = await self._app.threads.run(rate_limits.admit, self._app.store, [*asking.values()])
            except Exception as error:
                answers = [Release(f"Its rate limit could not be read: {error}") for _ in asking]
            for future, answer in zip(asking, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
        self._task = None
