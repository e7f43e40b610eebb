"""notify beside its peers, one worker process each. A missed target is reported; a lost message fails the run.

  python -m benchmarks.speed
  python -m benchmarks.speed --rows mail --contestants notify --rounds 1 --scale 0.25
  python -m benchmarks.speed --rows mail --contestants notify --rounds 1 \\
      --under 'py-spy record --subprocesses --gil --nonblocking --format raw --output /tmp/mail.txt --'
"""

import argparse
import json
import shlex
import signal
import sys
import time
from operator import itemgetter
from pathlib import Path

import psutil

from benchmarks.speed import publishing, report
from benchmarks.speed.processes import BenchmarkFailed
from benchmarks.speed.rows import ROWS
from benchmarks.speed.stage import ROOT, Stage, Trial

_PAGE, _IMAGE = ROOT / "docs/performance.md", ROOT / "docs/images/performance.png"
_MOST_STOLEN, _MOST_TRIES = 0.05, 4
_DEFAULT_ROWS = [name for name, row in ROWS.items() if row.by_default]
_PUBLISHED_ROWS = {row for row, _ in publishing.TABLE.values()}


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    rows = f"default: {', '.join(_DEFAULT_ROWS)}; also {', '.join(name for name in ROWS if name not in _DEFAULT_ROWS)}"
    add("--rows", nargs="+", choices=ROWS, default=_DEFAULT_ROWS, metavar="ROW", help=rows)
    add("--contestants", nargs="+", default=[""], metavar="NAME", help="how names begin: notify, 'notify sync', huey")
    add("--rounds", type=int, default=3)
    add("--scale", type=float, default=1, help="multiplies every size")
    add("--tune", action="store_true", help="race every setup in peers.py, without notify")
    add("--under", type=shlex.split, default=[], metavar="COMMAND", help="a profiler for notify; use absolute paths")
    add("--json", type=Path, default=ROOT / ".notify/speed.json", metavar="FILE", help="default: .notify/speed.json")
    add("--load", type=Path, metavar="FILE", help="show or publish saved results, and run nothing")
    add("--publish", action="store_true", help="write a full run into docs/performance.md and its chart")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be over 0")
    if not any(chosen(ROWS[name], options) for name in options.rows):
        parser.error("these rows have no such contestant")
    return options


def chosen(row, options):
    beginnings = tuple(name.lower() for name in options.contestants)
    contestants = [each for each in row.contestants if each.name.lower().startswith(beginnings)]
    return [setup for each in contestants for setup in each.in_every_setup()] if options.tune else contestants


def is_full(options):
    everyone = options.contestants == [""] and not options.tune and not options.under
    return everyone and options.scale == 1 and options.rounds >= 3 and set(options.rows) >= _PUBLISHED_ROWS


def undisturbed(stage, contestant, label):
    """A trial is repeated if the machine's host took much of its time. Which one counts never depends on its rate."""
    tries = []
    for _ in range(_MOST_TRIES):
        started, cpu = time.monotonic(), psutil.cpu_times()
        with Trial(stage) as trial:
            run = contestant.run(trial)
        tries.append((stolen := report.stolen_since(cpu), run))
        took = f"{time.monotonic() - started:.0f} s, {stolen:.0%} stolen"
        print(f"    {label}, {contestant.name}: {report.figures_text(run)} [{took}]", file=sys.stderr)
        if stolen <= _MOST_STOLEN:
            break
    return min(tries, key=itemgetter(0))[1]


def race(stage, contestants, rounds):
    figures = {each.name: [] for each in contestants}
    for number in range(rounds):
        # Each round starts with another, so that no one always runs first.
        first = number % len(contestants)
        for each in contestants[first:] + contestants[:first]:
            figures[each.name].append(undisturbed(stage, each, f"round {number + 1}"))
    return figures


def measure(options):
    results = {"machine": report.machine(), "rounds": options.rounds, "scale": options.scale, "full": False, "rows": {}}
    if any(name.startswith("mail") for name in options.rows) and options.contestants != ["notify"]:
        from benchmarks.speed.mail.sameness import require_same_mail

        require_same_mail()
    options.json.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with Stage(options.scale, options.under) as stage:
        for name in options.rows:
            if contestants := chosen(ROWS[name], options):
                row = report.summarize(ROWS[name], contestants, race(stage, contestants, options.rounds))
                print(report.row_text(row), end="\n\n", flush=True)
                results["rows"][name] = row
                results["full"] = is_full(options) and results["rows"].keys() == set(options.rows)
                options.json.write_text(json.dumps(results, indent=1))
    print(f"Took {time.monotonic() - started:.0f} s at scale {options.scale:g}. Saved in {options.json}.")
    return results


def main():
    options = parse_options()
    results = options.load and json.loads(options.load.read_text())
    if options.publish:
        if not (results["full"] if results else is_full(options)):
            raise BenchmarkFailed(
                "Only a full run is published: the manual's rows, all contestants, scale 1, 3 rounds."
            )
        publishing.around_table(_PAGE)
    if results:
        print("\n\n".join(map(report.row_text, results["rows"].values())))
    else:
        results = measure(options)
    if options.publish:
        publishing.publish(results, _PAGE, _IMAGE)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are stopped too
    try:
        main()
    except BenchmarkFailed as error:
        sys.exit(str(error))
