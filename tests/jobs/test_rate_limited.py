from collections import Counter

import pytest
from sqlalchemy import event

from notify import Release, batch, current_job
from notify.jobs import rate_limits
from notify.middleware import RateLimited
from tests.jobs.samples import Task, drain_together, layers, ran, rows, script, waits


def limit(count, per, *, work=lambda: None):
    """Returns each job's claims, and when each start was let through."""
    claims, starts = Counter(), []

    def middleware(job):
        claims[job.value] += 1
        return [RateLimited("api", count, per)]

    layers["task"] = middleware
    script["task"] = [lambda _: (starts.append(current_job().app.clock.now()), work())] * 1000
    return claims, starts


def queue(jobs, cls=Task, first=0):
    for number in range(first, first + jobs):
        cls(value=number).dispatch(tries=1)


def run_out(app):
    while queued := rows(app):
        app.drain(advance=max(min(row.due_at for row in queued) - app.clock.now(), 0))


def keeps_to(starts, count, per):
    starts = sorted(starts)
    # A start is noted a moment after it was counted.
    return all(later - earlier > per * 0.98 for earlier, later in zip(starts, starts[count:], strict=False))


def test_a_backlog_is_claimed_twice_a_job_and_wastes_no_window(app, task):
    claims, starts = limit(5, 600)
    queue(30, task)
    app.drain()
    assert waits(app) == [wait for wait in range(600, 3001, 600) for _ in range(5)]
    run_out(app)
    assert (len(starts), app.failed.list()) == (30, [])
    assert keeps_to(starts, 5, 600)
    assert sum(claims.values()) / 30 < 3
    assert max(starts) - min(starts) < 5 * 600 * 1.05


def test_jobs_that_start_ever_later_keep_their_place_and_the_pace(app):
    claims, starts = limit(20, 600, work=lambda: app.clock.advance(0.5))
    queue(160)
    run_out(app)
    assert keeps_to(starts, 20, 600)
    assert max(claims.values()) <= 4
    assert max(starts) - min(starts) < 7 * 600 * 1.05


def test_a_backlog_that_falls_due_all_at_once_is_paced_anew(app):
    claims, starts = limit(3, 600)
    queue(30)
    app.drain()
    app.drain(advance=86400)
    app.drain(advance=86400)
    assert len(ran) == 9
    run_out(app)
    assert keeps_to(starts, 3, 600)
    assert max(claims.values()) <= 5


def test_a_newcomer_does_not_take_a_waiting_jobs_room(app):
    limit(1, 600)
    queue(3)
    app.drain()
    app.drain(advance=600)
    queue(1, first=3)
    app.drain()
    assert waits(app) == [600, 1200]


def test_a_job_waits_only_until_the_oldest_start_leaves_the_window(app):
    limit(2, 1000)
    for advance in (0, 900, 0):
        queue(1)
        app.drain(advance=advance)
    assert waits(app) == [100]


@pytest.mark.parametrize("how", ["clear", "cancel"])
def test_nobody_waits_behind_a_backlog_that_is_gone(app, how):
    limit(2, 600)
    handle = batch(Task(value=number) for number in range(42)).dispatch()
    app.drain()
    app.queues.clear("default") if how == "clear" else handle.cancel()
    app.drain()
    queue(1)
    app.drain()
    assert waits(app) == [600]


@pytest.mark.databases
def test_the_limit_holds_across_apps(make_app):
    apps = [make_app() for _ in range(3)]
    limit(7, 600)
    queue(30)
    drain_together(apps)
    assert len(ran) == 7
    drain_together(apps, advance=700)
    assert len(ran) == 14


def test_one_key_may_have_a_limit_for_each_period(app):
    layers["task"] = lambda _: [RateLimited("api", 2, 60), RateLimited("api", 3, 3600)]
    queue(6)
    for _ in range(5):
        app.drain(advance=70)
    assert len(ran) == 3


def test_dispatch_now_is_counted_and_refused_but_takes_no_turn(app):
    limit(1, 600)
    Task().dispatch_now()
    with pytest.raises(Release) as refusal:
        Task().dispatch_now()
    queue(1)
    app.drain()
    assert (round(refusal.value.after, -1), waits(app)) == (600, [600])


def request(key, progress=None, patience=0):
    return rate_limits.Request(key, rate_limits.Rate(2, 600), {} if progress is None else progress, True, patience)


@pytest.mark.databases
def test_many_jobs_are_answered_in_order_with_as_many_statements_as_one(app):
    statements = []
    rate_limits.admit(app.store, [request("first")])
    event.listen(app.store.engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    requests = [request(key) for key in ["busy"] * 5 + [f"quiet {number}" for number in range(600)]]
    answers = rate_limits.admit(app.store, requests)
    assert [answer and round(answer.after, -2) for answer in answers] == [0, 0, 600, 600, 1200] + [0] * 600
    assert [len(each.progress) for each in requests] == [0, 0, 1, 1, 1] + [0] * 600
    is_mysql = app.store.engine.dialect.name in ("mysql", "mariadb")
    assert sum("notify_rates" in statement for statement in statements) == (3 if is_mysql else 2)
    again = rate_limits.admit(app.store, [request("quiet 7"), request("quiet 7")])
    assert [type(answer) for answer in again] == [float, Release]


def test_a_job_that_is_early_for_its_turn_keeps_it(app):
    progress = {}
    rate_limits.admit(app.store, [request("api"), request("api"), request("api", progress)])
    turn = dict(progress)
    app.clock.advance(580)
    [wait] = rate_limits.admit(app.store, [request("api", progress, patience=30)])
    assert (0 < wait <= 20, progress) == (True, turn)
    app.clock.advance(wait)
    assert (rate_limits.admit(app.store, [request("api", progress)]), progress) == ([0], {})
