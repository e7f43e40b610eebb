import pytest

from tests.support.workers import ROOT

TESTS = """
import multiprocessing, os, subprocess, sys
from contextlib import suppress
import pytest

def start():
    subprocess.run([sys.executable, "-c", ""])

@pytest.fixture
def server(starts_processes):
    start()

def test_plain(): pass
@pytest.mark.processes
def test_marked(): start()
def test_with_a_server(server): pass
def test_picks_a_server(request): request.getfixturevalue("server")
def test_unmarked(): start()
def test_spawns(): multiprocessing.get_context("spawn").Process(target=os.getpid).start()
def test_catches_the_refusal():
    with suppress(BaseException):
        start()
"""


@pytest.mark.processes
def test_quick_leaves_out_what_is_marked_and_fails_any_other_test_that_starts_a_process(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess("-p", "tests.support.quick", "--quick")
    result.assert_outcomes(passed=1, deselected=2, skipped=1, failed=3)
    result.stdout.fnmatch_lines(["*Mark the test with @pytest.mark.processes*"])
    pytester.runpytest_subprocess("-p", "tests.support.quick").assert_outcomes(passed=7)
