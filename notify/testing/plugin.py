"""pytest loads this plugin for every suite, so it imports nothing of the library until a test does."""

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from notify.app import App
    from notify.testing.events import EventFake
    from notify.testing.jobs import JobFake
    from notify.testing.notifications import NotificationFake


def _active_fakes() -> list[Any]:
    return list(getattr(sys.modules.get("notify.testing.fakes"), "active", ()))


def _restore_since(before: list[Any]) -> None:
    for fake in _active_fakes():
        if fake not in before:
            fake.restore()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    before = _active_fakes()
    item.addfinalizer(lambda: _restore_since(before))
    yield


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    """A fake that a fixture starts lasts as long as that fixture."""
    before = _active_fakes()
    started: list[Any] = []
    # Added before the fixture's own teardown, so it runs after it.
    request.addfinalizer(lambda: [fake.restore() for fake in started])
    try:
        return (yield)
    finally:
        started += [fake for fake in _active_fakes() if fake not in before]


@pytest.fixture
def notify_fake() -> "NotificationFake":
    """Start `Notification.fake()` for one test."""
    from notify.notifications.notification import Notification

    return Notification.fake()


@pytest.fixture
def job_fake() -> "JobFake":
    """Start `Job.fake()` for one test."""
    from notify.jobs.job import Job

    return Job.fake()


@pytest.fixture
def event_fake() -> "EventFake":
    """Start `Event.fake()` for one test."""
    from notify.events.bus import Event

    return Event.fake()


@pytest.fixture
def notify_settings() -> dict[str, Any]:
    """Override it to change the settings of `notify_app`."""
    return {}


@pytest.fixture
def notify_app(tmp_path: Path, notify_settings: dict[str, Any]) -> "Iterator[App]":
    """Make a real app, on a temporary database and the sandbox, the process's default for one test."""
    from notify.testing.apps import temporary_app

    with temporary_app(tmp_path, **notify_settings) as app:
        yield app
