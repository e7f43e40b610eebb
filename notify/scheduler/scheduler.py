"""The scheduler, `app.scheduler`, watches the clock and gives each tick that falls due a thread."""

import logging
import math
import threading
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from notify._util.clock import moment
from notify._util.text import report_outage, suggestion
from notify.errors import NotFound, StoreError
from notify.scheduler import ticks
from notify.scheduler.run import TickRun
from notify.scheduler.tasks import Task, schedule
from notify.scheduler.ticks import TaskRun

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
ON_TIME = 10.0
"""A scheduler that is no further behind than this runs every tick. Otherwise it was down, and runs only the last."""
_SHORTEST_GRACE = 60.0  # cron itself may start `schedule run` that late


@dataclass(frozen=True, slots=True)
class TaskStatus:
    name: str
    timing: str
    next_at: datetime | None
    last: TaskRun | None


class Scheduler:
    def __init__(self, app: "App", zone: ZoneInfo) -> None:
        self._app = app
        self._zone = zone

    def status(self) -> list[TaskStatus]:
        tasks, now = schedule.tasks(), self._app.clock.now()
        runs = self._app.store.query(lambda connection: [ticks.last_run(connection, task) for task in tasks])
        coming = (task.tick_after(now, self._zone) for task in tasks)
        return [
            TaskStatus(task.label, task.describe(self._zone), None if tick is None else moment(tick), last)
            for task, tick, last in zip(tasks, coming, runs, strict=True)
        ]

    def ticker(self, *, from_cron: bool = False) -> "Ticker":
        """Build a ticker. With `from_cron`, a new task begins with this minute's tick, for which cron has run us."""
        now = self._app.clock.now()
        return Ticker(self._app, self._zone, now // 60 * 60 - 1 if from_cron else now)

    def run_due(self) -> list[TaskRun]:
        """Run what is due by the app's clock, as `notify schedule run` would, and wait for it."""
        ticker = self.ticker(from_cron=True)
        ticker.start_due()
        ticker.wait()
        if ticker.trouble is not None:
            raise ticker.trouble
        return list(ticker.runs)

    def test(self, name: str) -> TaskRun:
        """Run one task in this process now, with its hooks. It takes no tick and no lock."""
        tasks = {task.label: task for task in schedule.tasks()}
        if name not in tasks:
            raise NotFound(f"No scheduled task is called {name!r}. {suggestion(name, tasks) if tasks else ''}".strip())
        return TickRun(self._app, tasks[name], int(self._app.clock.now())).run_now()


class Ticker:
    """A ticker keeps each task's next tick, and starts those that are due."""

    def __init__(self, app: "App", zone: ZoneInfo, new_since: float) -> None:
        self._app = app
        self._zone = zone
        self._new_since = new_since
        self._tasks = schedule.tasks()
        self._next: dict[Task, float] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.runs: deque[TaskRun] = deque(maxlen=1000)
        self.trouble: StoreError | None = None

    @property
    def next_at(self) -> float:
        return min((self._next.get(task, 0.0) for task in self._tasks), default=math.inf)

    @property
    def is_busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()

    def start_due(self, *, before: float = math.inf) -> None:
        """Start the due ticks. While the store is down this raises, and leaves them for the next call."""
        now = min(self._app.clock.now(), before - 0.001)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for task in self._tasks:
            if task not in self._next:
                self._next[task] = self._first_tick(task, now)
            with self._lock:
                due = self._take_due(task, now)
            for tick in due:
                self._threads.append(
                    threading.Thread(target=self._run, args=(task, tick), name="notify-task", daemon=True)
                )
                self._threads[-1].start()

    def _first_tick(self, task: Task, now: float) -> float:
        timing = task.describe(self._zone)
        since = self._app.store.write_alone(lambda c: ticks.known_since(c, task, timing, now, self._new_since))
        # From the last tick that was taken, or every start would look like downtime and drop all ticks but one.
        taken = self._app.store.read_alone(lambda connection: ticks.last_taken(connection, task, now))
        return self._after(task, max(since, taken, now - _grace(task) - 1))

    def _take_due(self, task: Task, now: float) -> list[int]:
        tick, due = self._next[task], []
        if tick < now - _grace(task):
            tick = self._after(task, now - _grace(task) - 1)
        is_on_time = tick >= now - ON_TIME
        while tick <= now:
            due.append(int(tick))
            tick = self._after(task, tick)
        self._next[task] = tick
        return due if is_on_time else due[-1:]

    def _after(self, task: Task, timestamp: float) -> float:
        return task.tick_after(timestamp, self._zone) or math.inf

    def _run(self, task: Task, tick: int) -> None:
        try:
            if (run := TickRun(self._app, task, tick).run()) is not None:
                self.runs.append(run)
        except StoreError as error:
            self.trouble = error
            report_outage("A scheduled task could not be started", error)
            with self._lock:
                self._next[task] = min(self._next[task], tick)
        except Exception:
            log.exception("The task %s could not be run.", task.label)


def _grace(task: Task) -> float:
    return max(task.grace_seconds, _SHORTEST_GRACE)
