"""The same stage, with Celery's prefork workers in place of `notify work`."""

from collections import Counter
from dataclasses import replace
from typing import ClassVar

from benchmarks.chaos import shop
from benchmarks.chaos.stage import SIZES, Stage
from tests.support.celery_apps import Fleet

_RESTARTING = "A restart was asked for"


class CeleryStage(Stage):
    # A slot is a whole process here, and each job a task of its own.
    sizes: ClassVar = {
        "full": replace(SIZES["full"], notifications=2000, workers=2, faults=20, concurrency=2, backlog=2000),
        "short": replace(SIZES["short"], notifications=120, workers=1, faults=3, concurrency=2),
    }
    stop_message = "Warm shutdown"
    quiet_seconds = 4  # what a worker has fetched ahead cannot be seen

    def _workers_and_queue(self, settings):
        fleet = Fleet(self.folder, self.broker.url(), shop.__name__, **settings)
        return fleet, fleet.queue()

    def start_worker(self):
        return self.workers.start("--concurrency", self.size.concurrency)

    def restart_workers(self, command, pid):
        leaving = [pid for each in self.workers.commands for pid in each.children]
        heard = command.output.count(_RESTARTING)
        self.app.queues.restart_workers()
        command.wait_for(_RESTARTING, heard + 1)
        return leaving

    def claimed_by(self, pid):
        """By any process, since a task's claim does not name its own."""
        return Counter({stats.line.lane: stats.running for stats in self.app.queue.database.stats(0)})
