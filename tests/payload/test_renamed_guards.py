"""Locks, rates and scheduled tasks hold across a rename."""

import json

import pytest

import notify
from notify import Release, schedule
from notify.middleware import RateLimited, ThrottleExceptions, WithoutOverlapping
from notify.monitoring.payloads import PayloadView
from notify.payload import classes
from notify.store import tables
from tests.jobs.samples import Task, layers, ran, rows, script
from tests.payload.test_renames import version
from tests.scheduler.test_running import clock, run_at  # noqa: F401
from tests.support.releases import deployed
from tests.support.shop import Customer

ORDERS = [(1, 2), (2, 3), (1, 3)]


def test_the_decorator_is_exported():
    assert notify.aliases is classes.aliases


@pytest.mark.parametrize(("first", "second"), [*ORDERS, (3, 1)])
def test_a_lock_is_one_lock(app, first, second):
    def inside(_job):
        with version(second) as code, pytest.raises(Release):
            layers["inner"] = lambda _: [WithoutOverlapping(code.Export())]
            Task("inner").dispatch_now()

    with version(first) as code:
        layers["task"], script["task"] = lambda _: [WithoutOverlapping(code.Export())], [inside]
        Task().dispatch_now()
    assert (ran, rows(app, tables.keys)) == (["task"], [])


@pytest.mark.parametrize("guard", [RateLimited, ThrottleExceptions])
@pytest.mark.parametrize(("first", "second"), ORDERS)
def test_a_rate_goes_on_counting(app, guard, first, second):
    script["task"] = [ValueError()]
    for n, error in ((first, ValueError), (second, Release)):
        with version(n) as code, pytest.raises(error):
            layers["task"] = lambda _: [guard(code.Export(), 1, 600)]
            Task().dispatch_now()


@pytest.mark.parametrize(("first", "second"), [*ORDERS, (3, 1)])
def test_a_tick_is_taken_once_and_a_missed_one_is_made_up_for(app, run_at, first, second):  # noqa: F811
    def run(n, at):
        with version(n) as code:
            schedule.clear()
            schedule.job(code.Export()).hourly().without_overlapping()
            return run_at(at)

    assert (run(first, "12:00:01"), run(second, "12:00:02")) == (["12:00 queued"], [])
    assert (run(second, "13:03:00"), run(first, "13:03:01")) == (["13:00 skipped"], [])


def test_a_scheduled_send_that_was_queued_before_the_rename_goes(app, push, run_at):  # noqa: F811
    with version(1) as code:
        schedule.notify([Customer()], code.Paid()).hourly()
        run_at("12:00:01")
    schedule.clear()
    with version(2) as code:
        schedule.notify([Customer()], code.Paid()).hourly()
        app.drain()
    assert push.messages == ["paid"]


def test_the_dashboard_hides_a_token_whose_parameter_has_moved(app):
    with deployed("@job\ndef sync(account, token): pass") as code:
        code.sync.dispatch("acme", "hunter2")
    with deployed("@job\ndef sync(token, account): pass"):
        shown = PayloadView({}, [], "jobs", reveal=True).of(json.loads(rows(app)[0].envelope)["body"])
    assert shown == {"job": {"$class": "sync", "account": "acme", "token": "***"}}
