import subprocess
import sys

import pytest

LEAVES_A_CYCLE = """
import threading, weakref
from notify.worker.maintenance import collect_by_the_clock

class Node: ...

collect_by_the_clock()
node, collected = Node(), threading.Event()
node.itself = node
weakref.finalize(node, collected.set)
del node
assert collected.wait(60)
"""


@pytest.mark.processes
def test_a_cycle_is_collected_though_the_threshold_is_never_reached():
    subprocess.run([sys.executable, "-c", LEAVES_A_CYCLE], check=True)
