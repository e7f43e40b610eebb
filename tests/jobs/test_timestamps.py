"""A timestamp is refused wherever a duration is meant."""

import time
from datetime import timedelta

import pytest

from notify import OptionError, Release, Retry, Via, batch, schedule
from notify.middleware import RateLimited, ThrottleExceptions, WithoutOverlapping
from tests.jobs.samples import Task, ran, rows, script, waits
from tests.support.shop import Customer, Note

USES = {
    **{
        name: lambda at, name=name: Task().dispatch(**{name: at})
        for name in ("delay", "expires", "retry_until", "backoff", "timeout")
    },
    "backoffs": lambda at: Task().dispatch(backoff=[1, at]),
    "send": lambda at: Customer().notify(Note(), delay=at),
    "digest": lambda at: Via("mail", digest=at),
    "per": lambda at: RateLimited("key", 1, at),
    "release_after": lambda at: WithoutOverlapping("key", at),
    "pause": lambda at: ThrottleExceptions("key", pause=at),
    "grace": lambda at: schedule.job(Task()).hourly().grace(at),
}


@pytest.mark.parametrize("use", USES)
def test_a_timestamp_is_refused_with_the_fix(app, use):
    at = time.time() + 60
    for value in (at, int(at * 1000), timedelta(seconds=at)):
        with pytest.raises(OptionError, match=r"looks like a timestamp.*number of seconds"):
            USES[use](value)
    assert rows(app) == []


def test_a_very_long_timedelta_is_still_taken(app, push):
    never = timedelta(days=99 * 365)
    batch([Task()]).dispatch(expires=never).add([Task()])
    Customer().notify(Note("hello", Via("push", expires=never)), retry_until=never)
    schedule.notify([Customer()], Note(), expires=never).every_minute()
    app.scheduler.run_due()
    app.drain()
    assert (len(ran), len(push.sent)) == (2, 2)


@pytest.mark.parametrize("signal", [Retry, Release])
def test_a_job_that_asks_to_wait_until_a_timestamp_is_told_so(app, task, signal):
    script["task"] = [signal(after=time.time() + 60)] * 2
    task().dispatch(tries=2, backoff=30)
    app.drain()
    assert waits(app) == [30]
    app.drain(advance=30)
    [failed] = app.failed.list()
    assert (len(ran), f"{signal.__name__}: after=" in failed.error, "timestamp" in failed.error) == (2, True, True)
