"""Sends notifications under faults, prints what the ledger found, and exits with 1 if a promise is broken."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.soak.run import Run
from tests.support.databases import Postgres


def at_least(least):
    def number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"give {least} or more")
        return int(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--notifications", type=at_least(100), default=1_000_000, help="how many to send")
    parser.add_argument("--faults", type=at_least(0), default=1000, help="how many to apply")
    parser.add_argument("--seed", type=int, default=1, help="picks the sends, and each fault's kind, place and length")
    parser.add_argument("--workers", type=at_least(2), default=3, help="how many `notify work` commands to run")
    parser.add_argument("--lease", type=at_least(1), default=10, help="the setting of that name, in seconds")
    parser.add_argument("--keep", action="store_true", help="keep the evidence even if every promise holds")
    return parser.parse_args()


def print_table(figures):
    print("\n| Figure | Promise | Found |\n|---|--:|--:|")
    for figure in figures:
        value = f"{figure.value:,}" if type(figure.value) is int else figure.value
        print(f"| {figure.name} | {figure.promise} | {value}{'' if figure.kept else ' BROKEN'} |")


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that the processes are ended
    is_kept = False
    with Postgres(durable=True) as postgres:
        folder = Path(tempfile.mkdtemp(prefix="notify-soak-"))
        print(f"Seed {arguments.seed}, in {folder}", flush=True)
        try:
            figures = uvloop.run(Run(folder, postgres, arguments).play())
            print_table(figures)
            is_kept = all(figure.kept for figure in figures)
        finally:
            if is_kept and not arguments.keep:
                shutil.rmtree(folder)
            else:
                postgres.stop()
                shutil.move(postgres.folder, folder / "postgres")
                print(f"\nThe evidence is in {folder}. Start with problems.jsonl.")
    return int(not is_kept)


if __name__ == "__main__":
    sys.exit(main())
