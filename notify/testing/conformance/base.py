"""The parts of the suite share these fixtures and helpers."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from notify.app import App
from notify.queues.base import PartitionStats
from notify.testing.apps import temporary_app
from notify.testing.conformance.samples import Reader, Writes, lines_of

LEASE = 2
_PATIENCE = 60


class Bench:
    """Each test has a queue name and a recipient of its own, so tests may share a database and workers."""

    app: App

    @pytest.fixture
    def queue_settings(self, queue_url: Any) -> dict[str, Any]:
        return {"queue_url": queue_url}

    @pytest.fixture(autouse=True)
    def _app(self, queue_settings: dict[str, Any], tmp_path: Path) -> Iterator[None]:
        self.queue = f"q{os.urandom(4).hex()}"
        self.reader = Reader(self.queue)
        (tmp_path / "journal").touch()
        self.journal = str(tmp_path / "journal")
        with temporary_app(tmp_path, **{"lease": LEASE, **queue_settings}) as self.app:
            self.broker = self.app.queue.broker_of("default")
            yield

    def job(self, line: str, failures: int = 0) -> Writes:
        return Writes(self.journal, line, failures)

    def lines(self) -> list[str]:
        return lines_of(self.journal)

    def stats(self) -> list[PartitionStats]:
        return [stats for stats in self.app.queue.stats(self.app.clock.now()) if stats.line.queue == self.queue]

    def wait_for(self, check: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + _PATIENCE
        while not (result := check()):
            assert time.monotonic() < deadline, f"It did not happen in time. Ran: {self.lines()[:20]}, {self.stats()}"
            time.sleep(0.05)
        return result

    def work_until(self, check: Callable[[], Any]) -> None:
        self.wait_for(lambda: (self.app.drain(queues=[self.queue]), check())[1])

    def work_off(self) -> None:
        """Run jobs until nothing is left, also of what a broker with its own workers holds out of sight."""
        if self.broker is not None and self.broker.runs_jobs:
            self.work_until(lambda: not any(stats.due for stats in self.app.queue.stats(self.app.clock.now())))
            last = Path(f"{self.journal}.{os.urandom(4).hex()}")
            Writes(str(last), "last").dispatch()
            self.wait_for(last.exists)
        self.work_until(lambda: not any(stats.due or stats.running for stats in self.stats()))

    def skip_without_claims(self) -> None:
        if self.broker is not None and self.broker.runs_jobs:
            pytest.skip("its own workers take the jobs")
