import socket

import pytest

from notify import Recipient, configure
from notify.testing import EventFake, FakeSend, JobFake, NotificationFake, Skipped
from notify.testing.apps import temporary_app, throwaway_app
from tests.support.shop import Note


@pytest.fixture
def broker():
    """Its port is held, and nothing listens there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"redis://127.0.0.1:{held.getsockname()[1]}"


def test_a_test_app_reaches_no_broker_and_keeps_what_runs_in_the_process(tmp_path, broker):
    real = configure(database="sqlite:///real.db", queue_url=broker, connections={"far": broker, "here": "sync"})
    hosted = throwaway_app(real.settings)
    with temporary_app(tmp_path) as pinned:
        for app in (hosted, pinned):
            assert not app.queue.clients
            with app.activate():
                for connection in ("default", "far", "here"):
                    Recipient(mail="ada@example.com").notify(Note("hi", "mail"), connection=connection)
            assert (len(app.sandbox.messages()), app.drain(), len(app.sandbox.messages())) == (1, 2, 3)
    hosted.close()
    assert not (tmp_path / "real.db").exists()


def test_a_tests_own_settings_win(tmp_path):
    with temporary_app(tmp_path, database=f"sqlite:///{tmp_path}/own.db", sandbox=False) as app:
        assert (app.store.url.database, app.sandbox.enabled) == (f"{tmp_path}/own.db", False)


def test_the_fakes_types_are_exported(notify_fake, job_fake, event_fake):
    Recipient(mail="ada@example.com").notify(Note("hi", "mail"))
    Recipient(sms="+14155550100").notify(Note("hi", "mail"))
    values = [notify_fake, job_fake, event_fake, *notify_fake.sent(Note), *notify_fake.skipped]
    assert [type(value) for value in values] == [NotificationFake, JobFake, EventFake, FakeSend, Skipped]
