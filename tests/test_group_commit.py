import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from notify._util.threads import GroupCommit


def test_items_that_come_during_a_write_share_the_next_and_its_error():
    groups, is_writing, may_end = [], threading.Event(), threading.Event()

    def write(items):
        is_writing.set()
        may_end.wait()
        groups.append(sorted(items))
        if 1 in items:
            raise OSError
        return [item * 10 for item in items]

    commit = GroupCommit(write)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(commit.write, 0)
        is_writing.wait()
        others = [pool.submit(commit.write, item) for item in (1, 2, 3)]
        while len(commit._items) < 3:
            time.sleep(0.001)
        may_end.set()
    assert first.result() == 0
    for other in others:
        with pytest.raises(OSError, match=r"^$"):
            other.result()
    assert commit.write(4) == 40
    assert groups == [[0], [1, 2, 3], [4]]
