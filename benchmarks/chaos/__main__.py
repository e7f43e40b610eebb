"""Runs the scenarios, prints their figures, and exits with 1 if a promise is broken."""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.chaos import endurance, interruptions, leases, outages, sender_crashes
from benchmarks.chaos.celery_stage import CeleryStage
from benchmarks.chaos.findings import Figure
from benchmarks.chaos.stage import SIZES, Stage
from tests.support.brokers import RabbitMq, Redis
from tests.support.databases import Postgres

SETUPS = ("sqlite", "postgres", "redis", "celery")
"""Redis, and Celery on RabbitMQ, have PostgreSQL as their store."""
BROKERS = {"redis": lambda: Redis(durable=True), "celery": RabbitMq}
SCENARIOS = {
    "sigkill": interruptions.sigkill,
    "sigterm": interruptions.sigterm,
    "restart": interruptions.restart,
    "sender-crash": sender_crashes.sender_crash,
    "freeze": leases.freeze,
    "write-lock": leases.write_lock,
    "long-job": leases.long_job,
    "endless-job": leases.endless_job,
    "deadly-job": leases.deadly_job,
    "database-restart": outages.database_restart,
    "broker-restart": outages.broker_restart,
    "full-disk": outages.full_disk,
    "hanging-smtp": outages.hanging_smtp,
    "memory": endurance.memory,
    "fork": endurance.fork,
    "crowd": endurance.crowd,
}
ONLY_ON = {
    "database-restart": SETUPS[1:],
    "broker-restart": SETUPS[2:],
    "full-disk": ("sqlite",),
    "crowd": ("postgres", "redis"),
    "sender-crash": SETUPS[:3],  # the Celery stage's app has no session_factory
    # These are about lanes and the supervisor, which are Celery's own business.
    **dict.fromkeys(("freeze", "endless-job", "hanging-smtp", "memory", "fork"), SETUPS[:3]),
}


def parse_arguments():
    listing = "\n".join(f"  {name:18}{scenario.__doc__}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.chaos",
        description=__doc__,
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="NAME")
    parser.add_argument("--on", nargs="+", choices=SETUPS, default=SETUPS)
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--seed", type=int, default=1, help="picks the moments and the victims")
    parser.add_argument("--no-mount", action="store_true", help="fill the disk by RLIMIT_FSIZE, and mount no tmpfs")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args()
    arguments.plan = {
        setup: names
        for setup in arguments.on
        if (names := [name for name in arguments.scenario if setup in ONLY_ON.get(name, SETUPS)])
    }
    if not arguments.plan:
        parser.error("none of these scenarios runs there")
    return arguments


def play(name, postgres, broker, arguments):
    with tempfile.TemporaryDirectory(prefix="notify-chaos-") as folder:
        kind = CeleryStage if isinstance(broker, RabbitMq) else Stage
        size, seeded = kind.sizes[arguments.size], random.Random(arguments.seed)
        stage = kind(Path(folder), postgres, broker, size, seeded, may_mount=not arguments.no_mount)
        try:
            SCENARIOS[name](stage)
        except Exception as error:
            traceback.print_exc()
            stage.figures.append(Figure("broke off", repr(error), "it ends", kept=False))
        if not all(figure.kept for figure in stage.figures):
            for command in stage.workers.commands:
                print(f"The end of the log of {command.pid}:", *command.lines[-15:], sep="\n  ", file=sys.stderr)
        return stage.figures


def print_table(results):
    setups = [setup for setup in SETUPS if any(setup in runs for runs in results.values())]
    table = Table("scenario", "figure", "promise", *setups)
    for scenario, runs in results.items():
        by_name = {setup: {figure.name: figure for figure in figures} for setup, figures in runs.items()}
        promises = {figure.name: figure.promise for figures in runs.values() for figure in figures}
        for place, (name, promise) in enumerate(promises.items()):
            found = [by_name.get(setup, {}).get(name) for setup in setups]
            cells = ["" if f is None else f"{f.value}{'' if f.kept else '  BROKEN'}" for f in found]
            table.add_row("" if place else scenario, name, promise, *cells)
        table.add_section()
    Console(markup=False, width=None if sys.stdout.isatty() else 140).print(table)


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers, servers and mounts are cleaned up
    results = {name: {} for name in arguments.scenario}
    for setup, names in arguments.plan.items():
        store = nullcontext() if setup == "sqlite" else Postgres(durable=True)
        with store as postgres, BROKERS.get(setup, nullcontext)() as broker:
            for name in names:
                began = time.monotonic()
                figures = results[name][setup] = play(name, postgres, broker, arguments)
                verdict = "kept" if all(figure.kept for figure in figures) else "BROKEN"
                print(f"{name} on {setup}: {verdict}, in {time.monotonic() - began:.0f} s", file=sys.stderr)
    if arguments.json:
        print(json.dumps(results, default=asdict))
    else:
        print_table(results)
    return int(not all(figure.kept for runs in results.values() for figures in runs.values() for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
