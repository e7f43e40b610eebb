"""The `--quick` option runs only the tests that start no process: no outside server, worker, browser or script.

A fixture that starts one requests `starts_processes`, which leaves out every test that uses it. A test that starts one
itself is marked `processes`. Under `--quick`, any other test that starts one fails.
"""

import sys
from multiprocessing.process import BaseProcess

import pytest

_AUDIT_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
_ADVICE = "Mark the test with @pytest.mark.processes, or have its fixture request `starts_processes`."


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that start no server or other process")


def pytest_configure(config):
    config.addinivalue_line("markers", "processes: starts a server or another process, so --quick leaves it out")
    if config.option.quick:
        config.pluginmanager.register(Guard())


@pytest.fixture(scope="session")
def starts_processes(request):
    """The skip is for a test that picks its server while it runs, which collection cannot see."""
    if request.config.option.quick:
        pytest.skip("needs a server or another process")


def pytest_itemcollected(item):
    if "starts_processes" in item.fixturenames:
        item.add_marker("processes")


class Guard:
    """This plugin deselects the marked tests, and keeps the others from starting a process."""

    def __init__(self):
        self._refused = None  # a list while a test runs
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event in _AUDIT_EVENTS and self._refused is not None:
            self._refuse(f"{event} {arguments[:2]}")

    def _refuse(self, what):
        self._refused.append(f"--quick allows no process ({what}). {_ADVICE}")
        pytest.fail(self._refused[-1])

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("processes")])
        items[:] = [item for item in items if not item.get_closest_marker("processes")]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self._refused = []
        try:
            with pytest.MonkeyPatch.context() as patch:
                # Its spawn method raises no audit event.
                patch.setattr(BaseProcess, "start", lambda process: self._refuse(process.name))
                return (yield)
        finally:
            self._refused = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        """The test fails even if the refusal was caught, or raised in another thread."""
        report = yield
        if self._refused and not report.failed:
            report.outcome, report.longrepr = "failed", self._refused[0]
        self._refused.clear()
        return report
