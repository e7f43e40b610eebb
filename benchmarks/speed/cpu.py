"""This module measures the CPU time of short pieces of work, in the process that does them."""

import time

_BLOCK = 10


def blocks(count):
    """The ids from 1 to `count` come in blocks."""
    return [range(start, min(start + _BLOCK, count + 1)) for start in range(1, count + 1, _BLOCK)]


class Timer:
    """A timer gives the time for one item in the quickest block. A slow disk leaves the caches cold in others."""

    def __init__(self):
        self._seconds = []

    def each(self, items):
        started = time.process_time()
        yield from items
        self._seconds.append((time.process_time() - started) / len(items))

    @property
    def microseconds(self):
        return min(self._seconds) * 1e6


def microseconds(work, count):
    timer = Timer()
    for ids in blocks(count):
        for id in timer.each(ids):
            work(id)
    return timer.microseconds
