"""This module measures the CPU time of short pieces of work, in the process that does them."""

import statistics
import time

_BLOCK = 20


def blocks(count):
    """The ids from 1 to `count` come in blocks. A median over blocks leaves out the first, which warm caches."""
    return [range(start, min(start + _BLOCK, count + 1)) for start in range(1, count + 1, _BLOCK)]


class Timer:
    """A timer times blocks of items, and gives the median for one item."""

    def __init__(self):
        self._seconds = []

    def each(self, items):
        started = time.process_time()
        yield from items
        self._seconds.append((time.process_time() - started) / len(items))

    @property
    def microseconds(self):
        return statistics.median(self._seconds) * 1e6


def microseconds(work, count):
    timer = Timer()
    for ids in blocks(count):
        for id in timer.each(ids):
            work(id)
    return timer.microseconds
