from contextlib import ExitStack

import pytest

from notify import Tenancy
from notify.worker.options import WorkerOptions
from notify.worker.worker import Watcher, Worker
from tests.support.smtp_server import SmtpServer


@pytest.fixture
def started():
    """Starts a server, and stops it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def apps_server(started):
    return started(SmtpServer())


@pytest.fixture
def profiles():
    """Each tenant's `Tenant`, or a function that gives it."""
    return {}


@pytest.fixture
def with_profiles(apps_server, make_app, profiles):
    def profile(tenant):
        found = profiles.get(tenant)
        return found() if callable(found) else found

    usual = {"sandbox": False, "mail_url": apps_server.url, "mail_from": "app@example.com", "app_name": "App"}
    usual |= {"url": "https://app.example", "secret_key": "s" * 40, "webhook_allow": ["127.0.0.0/8"]}
    return lambda **settings: make_app(**{**usual, "tenancy": Tenancy(profile=profile), **settings})


@pytest.fixture
def work(with_profiles):
    """Starts, in this process, a worker as `notify work` has them. The result is a future of its end."""
    running = []

    def start(app, **options):
        worker = Worker(app.runner(), app.queue, WorkerOptions(supervised=True, **options), Watcher())
        running.append((app, worker, app.loop.submit(worker.run())))
        return running[-1][2]

    yield start
    for app, worker, ended in running:
        app.loop.loop.call_soon_threadsafe(worker.stop, 0)
        ended.result(30)
