"""These rows hold a topic's call and its fan-out against `send_to_many`, and kill the workers that fan out."""

import time
from contextlib import suppress
from functools import partial

import psutil
from sqlalchemy import text

from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.stage import require
from benchmarks.speed.targets import Comparison, Contestant, Row
from benchmarks.speed.trials import start_notify

_APP = "topics_app"
_PATIENCE = 120


def _send_to_many(trial, count):
    trial.new_database("sqlite", count)
    trial.come_to_rest()
    found = trial.step(_APP, "time_send_to_many")
    trial.require_rows("notify_jobs", count)
    return {
        "per_second": count / found["seconds"],
        "cpu_us": found["cpu"] / count * 1e6,
        "peak_mb": found["peak_mb"],
        "count": count,
    }


def _progress(trial):
    """Return how many subscribers the committed pages have covered, or None once the last is committed."""
    with trial.connection() as connection:
        id = connection.scalar(text("SELECT max(id) FROM notify_jobs"))
    _, is_page, number = id.partition("._topic")  # a page's id sorts after those of its deliveries
    return int(number[1:] or 0) if is_page else None


def _topic(trial, count, kills=0):
    """The figures are of the worker process, from its first committed page on."""
    trial.new_database("sqlite", count)
    call_seconds = trial.step(_APP, "time_call")
    worker = start_notify(trial, app=_APP)
    marks, peak = [count * (n + 1) // (kills + 1) for n in range(kills)], 0
    seen, deadline, first, cpu = 0, time.monotonic() + _PATIENCE, None, {}
    while True:
        done, children = _progress(trial), _children_of(worker)
        for child in children:
            cpu[child.pid], peak = sum(child.cpu_times()[:2]), max(peak, peak_megabytes(child.pid))
        if done is None:
            break
        worker.require_running()
        if done > seen:
            seen, deadline = done, time.monotonic() + _PATIENCE
            first = first or (done, time.perf_counter(), sum(cpu.values()))
            if marks and done >= marks[0]:
                del marks[0]
                for child in children:
                    child.kill()
                psutil.wait_procs(children, timeout=_PATIENCE)
        elif time.monotonic() > deadline:
            raise worker.failure(f"The fan-out stopped at {seen:,} of {count:,}.")
        time.sleep(0.05 if count < 500_000 else 0.5)
    early, started, early_cpu = first or (0, deadline - _PATIENCE, 0)
    rate, spent = (count - early) / abs(time.perf_counter() - started), sum(cpu.values()) - early_cpu
    trial.require_rows("notify_jobs", count)
    require(trial.step(_APP, "count_recipients"), count, "recipients with a delivery")
    return {
        "per_second": rate,
        "cpu_us": spent / (count - early) * 1e6,
        "peak_mb": peak,
        "call_ms": call_seconds * 1000,
        "kills": kills - len(marks),
        "count": count,
    }


def _children_of(worker):
    children = []
    for each in worker.family()[1:]:
        with suppress(psutil.NoSuchProcess):  # a killed one may not have been reaped yet
            if "--multiprocessing-fork" in each.cmdline():
                children.append(each)
    return children


def _row(count, kills, **how):
    ours, beside = ["notify topic"], ["notify send_to_many"]
    return Row(
        f"A topic of {count:,} subscribers, SQLite" + (f", with {kills} workers killed" if kills else ""),
        [Contestant(beside[0], count, _send_to_many), Contestant(ours[0], count, partial(_topic, kills=kills))],
        [
            Comparison("the call", ours, goal=("under", 20), figure="call_ms", unit="ms"),
            Comparison("memory of the worker", ours, goal=("under", 200), figure="peak_mb", unit="MB"),
            Comparison("rate beside send_to_many", ours, beside),
            Comparison("CPU beside send_to_many", ours, beside, ("at most", 1.25), figure="cpu_us"),
        ],
        **how,
    )


ROWS = {"topic": _row(100_000, 0), "topic-million": _row(1_000_000, 2, by_default=False)}
