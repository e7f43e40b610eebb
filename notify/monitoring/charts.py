"""Charts show the totals as series over time."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Connection

from notify.monitoring import totals
from notify.monitoring.totals import HOUR, MINUTE, Totals


class Range(NamedTuple):
    seconds: int
    span: int
    step: int


RANGES = {
    "1h": Range(HOUR, MINUTE, MINUTE),
    "6h": Range(6 * HOUR, MINUTE, 5 * MINUTE),
    "24h": Range(24 * HOUR, HOUR, HOUR),
    "7d": Range(168 * HOUR, HOUR, 3 * HOUR),
}
_MOST_SERIES = 6


class Charts(NamedTuple):
    overall: Totals
    by_name: dict[str, Totals]
    data: dict[str, Any]
    """The data holds `times`, `names`, and for each chart a list of values for each name."""


def read(connection: Connection, now: float, period: Range, *, by_queue: bool) -> Charts:
    last = int(now) // period.step * period.step
    times = list(range(last - period.seconds + period.step, last + 1, period.step))
    stored = [
        (at.start // period.step * period.step, at.queue if by_queue else at.lane, sums)
        for at, sums in totals.read(connection, period.span, times[0]).items()
    ]
    overall, by_name = Totals(), defaultdict[str, Totals](Totals)
    for _, name, sums in stored:
        overall.add(sums)
        by_name[name].add(sums)
    names = sorted(sorted(by_name, key=lambda name: -by_name[name].ran)[:_MOST_SERIES])
    cells = defaultdict[tuple[str, int], Totals](Totals)
    for at, name, sums in stored:
        cells[name if name in names else "all others", at].add(sums)
    names += ["all others"] * (len(by_name) > len(names))

    def series(value: Callable[[Totals], float | None]) -> list[list[float | None]]:
        return [[value(cells[name, at]) for at in times] for name in names]

    data = {
        "times": times,
        "names": names,
        "throughput": series(lambda sums: sums.done),
        "wait": series(lambda sums: round(sums.wait_seconds / sums.ran, 4) if sums.ran else None),
        "run": series(lambda sums: round(sums.run_seconds / sums.ran, 4) if sums.ran else None),
        "failures": series(lambda sums: sums.failed + sums.retried),
    }
    return Charts(overall, dict(sorted(by_name.items())), data)
