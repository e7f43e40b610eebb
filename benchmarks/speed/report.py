"""Medians, verdicts, and their text."""

import os
import platform
import re
import sqlite3
import statistics
from importlib.metadata import version
from pathlib import Path

import psutil

_PEERS = ("celery", "dramatiq", "taskiq", "huey", "pgqueuer", "procrastinate", "aiosmtplib")
_ORM_WORK = ("get", "update", "delete", "load", "recipient_get", "recipient_update", "recipient_delete")
_ORM_WORK += ("writing", "reading", "alone")
_FIGURES = {
    "per_second": "{:,.0f}/s",
    "latency_ms": "{:.1f} ms",
    "late_ms": "{:.1f} ms late",
    "idle_cpu_percent": "{:.1f}% CPU",
    "claim_us": "{:.1f} µs a claimed job",
    "peak_mb": "{:.0f} MB",
    "written_mb": "{:.1f} MB written",
    "cpu_us": "{:,.0f} µs CPU each",
    **{f"{work}_us": f"{{:,.0f}} µs {work.replace('_', ' ')}" for work in _ORM_WORK},
    "cache_misses": "{:,.0f} render cache misses",
    "count": "{:,.0f} counted",
}
VERDICTS = {True: "met", False: "NOT MET", None: ""}


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "load_before": os.getloadavg()[0],
        "versions": {
            "Python": platform.python_version(),
            "SQLite": sqlite3.sqlite_version,
            **{name: version(name) for name in _PEERS},
        },
    }


def stolen_since(before):
    """The share of the cores' time that a virtual machine's host gave to others. Rates fall by far more than that."""
    now = psutil.cpu_times()
    return (now.steal - before.steal) / (sum(now) - sum(before))


def summarize(row, contestants, rounds):
    """`rounds` has each contestant's figures, round by round."""
    medians = {
        name: {figure: statistics.median(run[figure] for run in runs if figure in run) for figure in runs[0]}
        for name, runs in rounds.items()
    }
    return {
        "title": row.title,
        "setups": {each.name: each.setups[0].name for each in contestants if each.setups},
        "rounds": rounds,
        "medians": medians,
        "comparisons": [judged for comparison in row.comparisons if (judged := comparison.judge(medians))],
    }


def shown(figure, value):
    return _FIGURES[figure].format(value)


def figures_text(figures):
    return ", ".join(shown(figure, figures[figure]) for figure in _FIGURES if figure in figures)


def row_text(result):
    lines = [result["title"]]
    width = max(map(len, result["medians"]))
    for name, figures in result["medians"].items():
        rates = [run["per_second"] for run in result["rounds"][name] if "per_second" in run]
        spread = f" (rounds: {min(rates):,.0f} to {max(rates):,.0f}/s)" if len(rates) > 1 else ""
        lines.append(f"  {name:{width}}  {figures_text(figures)}{spread}")
    for judged in result["comparisons"]:
        target = f", target {judged['target']}: {VERDICTS[judged['met']]}" if judged["target"] else ""
        lines.append(f"  => {judged['label']}: {judged['shown']}{target}")
    return "\n".join(lines)
