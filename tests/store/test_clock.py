"""Hosts whose clocks are wrong go by the database server's."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import Engine, event

from notify import App, Job, Notification, schedule
from notify._util import clock
from notify._util.clock import Clock, Reading, time_of
from notify.store import database
from notify.testing.conformance.samples import Writes, lines_of
from tests.support.shop import Customer, Note

HOUR = 3600
on_servers = pytest.mark.databases("postgres", "mariadb")


@pytest.fixture
def local(monkeypatch):
    """This host's clocks. `wall` and `steady` are how many seconds each is off."""
    local = SimpleNamespace(wall=0, steady=0, sleep=time.sleep)
    local.time, local.monotonic = lambda: time.time() + local.wall, lambda: time.monotonic() + local.steady
    monkeypatch.setattr(clock, "time", local)
    monkeypatch.setattr(database, "time", local)
    return local


@pytest.fixture
def host(app, database_url, push, local):
    """Starts an app that has not reached the store yet, as in a new process, with its clock off by `skew`."""
    apps = []

    def start(skew, **settings):
        local.wall = skew
        apps.append(App(database=database_url, sandbox=True, channels={"push": push}, **settings))
        return apps[-1]

    yield start
    for each in apps:
        each.close()


@pytest.fixture
def statements():
    """Each statement that any engine runs, with its thread."""
    seen = []

    def note(_connection, _cursor, statement, *_):
        seen.append((statement, threading.current_thread()))

    event.listen(Engine, "before_cursor_execute", note)
    yield seen
    event.remove(Engine, "before_cursor_execute", note)


@on_servers
@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_the_first_send_of_a_skewed_host_is_due_and_expires_on_time(host, push, skew):
    with host(skew).activate():
        Customer().notify(Note("soon"), expires=600)
        Customer().notify(Note("later"), delay=300)
        Customer().notify(Note("too late"), delay=900, expires=600)
    worker = host(-skew)
    worker.drain()
    assert push.messages == ["soon"]
    worker.drain(advance=300)
    worker.drain(advance=2 * HOUR)
    assert push.messages == ["soon", "later"]


@on_servers
@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_forget_stops_what_came_before_it_and_nothing_after(host, push, skew):
    with host(skew).activate():
        Customer().notify(Note("before"))
    host(0).forget(Customer())
    with host(skew).activate():
        Customer().notify(Note("after"))
    host(0).drain()
    assert push.messages == ["after"]


@pytest.mark.databases("postgres")
def test_a_send_that_bypasses_the_store_goes_by_its_clock(host, redis):
    url = redis.url()
    with host(-HOUR, queue_url=url).activate():
        Writes("journal", "in time").dispatch(expires=600)
    host(0, queue_url=url).drain()
    assert lines_of("journal") == ["in time"]


@pytest.mark.databases("postgres")
def test_an_async_send_learns_the_time_off_its_event_loop(host, push, statements):
    with host(-HOUR).activate():
        asyncio.run(Customer().anotify(Note(), expires=600))
    assert threading.current_thread() not in {thread for _, thread in statements}
    host(0).drain()
    assert push.messages == ["hello"]


@on_servers
def test_a_step_of_the_local_clock_or_a_suspend_changes_nothing(host, local):
    ids = []
    with host(0).activate():
        for local.wall, local.steady in [(0, 0), (-HOUR, 0), (HOUR, 0), (HOUR, -HOUR)]:
            ids.append(Customer().notify(Note()).id)
    assert ids == sorted(ids)
    assert [time_of(id) for id in ids] == pytest.approx([time.time()] * 4, abs=HOUR / 10)


@pytest.mark.databases("postgres")
def test_a_datetime_names_a_moment_on_the_stores_clock(host, push):
    with host(HOUR).activate():
        Customer().notify(Note(), delay=datetime.now(UTC) + timedelta(minutes=10))
    worker = host(0)
    assert (worker.drain(), worker.drain(advance=600)) == (0, 1)


@pytest.mark.databases("postgres")
def test_the_scheduler_goes_by_the_stores_clock(host):
    schedule.job(Writes("journal", "tick")).every_minute()
    assert host(-5 * HOUR).scheduler.status()[0].next_at.timestamp() > time.time() - 120


@pytest.mark.databases("postgres")
def test_later_sends_do_not_ask_for_the_time(host, statements):
    with host(HOUR).activate():
        Customer().notify(Note())
        statements.clear()
        for _ in range(20):
            Customer().notify(Note())
    assert [text.split()[0] for text, _ in statements] == ["INSERT"] * 20


@pytest.mark.databases("postgres")
def test_no_database_is_opened_by_building_an_app_or_under_a_fake(host, statements):
    with host(HOUR).activate():
        with Notification.fake():
            Customer().notify(Note(), delay=5)
        with Job.fake():
            Writes("journal", "faked").dispatch()
    assert statements == []


def test_an_unreachable_server_leaves_the_local_time_until_it_answers(local, eventually):
    is_down = True

    def read(_times):
        if is_down:
            raise ConnectionError
        return [Reading(local.monotonic(), time.time(), local.monotonic())]

    local.wall, ours = HOUR, Clock(read)
    assert ours.now() > time.time() + HOUR / 2
    is_down = False
    eventually(lambda: ours.now() < time.time() + HOUR / 2)


def test_a_correction_does_not_turn_time_back(local):
    server = SimpleNamespace(ahead=3)
    ours = Clock(lambda _times: [Reading(local.monotonic(), time.time() + server.ahead, local.monotonic())])
    first = ours.now()
    server.ahead, local.steady = 0, HOUR
    assert first < ours.now() < ours.now() < first + HOUR / 2
