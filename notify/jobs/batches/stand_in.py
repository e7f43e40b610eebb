"""The batch that a dispatch or a `send_to_many` returns under a fake."""

from collections.abc import Iterable, Mapping
from typing import Any

from notify.jobs.batches.builders import Flow, steps_of
from notify.jobs.batches.handle import Batch, BatchStatus
from notify.jobs.runtime import Runtime


class StandInBatch(Batch):
    """It has no row and none of its jobs runs, so only `add` and `cancel` change it."""

    def __init__(
        self, app: Runtime, id: str, queued: int, name: str | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(app, id, queued)
        self._name, self._total, self._cancelled = name, queued, False
        self._options = {name: v for name, v in (options or {}).items() if name not in ("delay", "idempotency_key")}

    def status(self) -> BatchStatus:
        return BatchStatus(self.id, self._name, self._total, self._total, 0, 0, self._cancelled, finished=False)

    def cancel(self) -> None:
        self._cancelled = True

    def add(self, jobs: Iterable[Any], *, session: Any = None) -> None:
        """Each is dispatched by itself, so that `Job.fake()` sees it."""
        for step in steps_of(jobs):
            step.dispatch(session=session, **self._options)  # type: ignore[union-attr]
            self._total += len(step.jobs()) if isinstance(step, Flow) else 1
