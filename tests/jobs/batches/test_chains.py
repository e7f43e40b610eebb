import asyncio

import pytest
from sqlalchemy import event

from notify import Fail, UsageError, batch, chain
from notify.store import tables
from tests.jobs.samples import AsyncTask, Callback, Task, ran, rows, script, seen, waits
from tests.support.shop import User


class Expired(Task, expires=0):
    pass


def leftovers(app):
    return rows(app) + rows(app, tables.steps) + rows(app, tables.groups)


@pytest.mark.databases
def test_steps_run_in_order_through_retries_and_leave_nothing(app):
    script["b"] = [ValueError()]
    flow = chain([Task("a"), AsyncTask("b"), [Task("c"), []], Task("d")], catch=Task("catch"))
    assert asyncio.run(flow.adispatch()).queued == 4
    app.drain()
    assert ran == ["a", "b"]
    app.drain(advance=60)
    assert (ran, leftovers(app)) == (["a", "b", "b", "c", "d"], [])


@pytest.mark.databases
def test_a_failure_calls_catch_with_the_error_and_holds_back_the_rest(app):
    script["b"] = [Fail("no codec")]
    chain([Task("a"), Task("b"), batch([Task("c")], finally_=Task("finally"))], catch=Callback("catch")).dispatch()
    app.drain()
    assert (ran, seen["catch"], rows(app)) == (["a", "b", "catch"], ("no codec", None), [])
    app.failed.retry_all()
    app.drain()
    assert ran[3:] == ["b", "c", "finally"]


def test_a_skipped_step_ends_the_chain_without_catch(app):
    chain([Expired("a"), Task("b")], catch=Task("catch")).dispatch()
    app.drain()
    assert (ran, leftovers(app)) == ([], [])


def test_options_reach_every_step_but_delay_only_the_first(app):
    chain([Task("a"), Task("b")]).dispatch(queue="video", delay=600)
    assert waits(app) == [600]
    assert app.drain(advance=600, queues=["video"]) == 2


@pytest.mark.databases
def test_it_follows_the_transaction(app, session):
    session.add(User())
    chain([batch([Task("a")]), Task("b")]).dispatch()
    session.rollback()
    assert leftovers(app) == []
    session.add(user := User())
    chain([Task("a"), Task("b", user)]).dispatch()
    session.commit()
    app.drain()
    assert ran == ["a", "b"]


@pytest.mark.databases("postgres", "mariadb")
def test_somebodys_uncommitted_chain_holds_up_no_other(app, session):
    chain([Task("a"), Task("b")]).dispatch()
    doomed = batch([Task("cancelled")]).dispatch(delay=600)
    with session.begin():
        chain([Task("x"), Task("y")]).dispatch()
        doomed.cancel()
        app.drain()
        assert (ran, doomed.finished) == (["a", "b"], True)


def test_a_bad_last_step_queues_nothing(app):
    with pytest.raises(UsageError, match="cannot be stored"):
        chain([Task(), Task(value=object())]).dispatch()
    assert leftovers(app) == []


@pytest.mark.parametrize("make", [lambda: chain([Task]), lambda: chain(5), lambda: batch([], then=print)])
def test_what_is_no_job_is_refused(make):
    with pytest.raises(UsageError, match="take jobs"):
        make()


def test_an_idempotency_key_covers_the_whole_and_only_chains_of_those_classes(app):
    first, again = (chain([Task("a"), Task("b")]).dispatch(idempotency_key=7) for _ in range(2))
    other = chain([AsyncTask("c")]).dispatch(idempotency_key=7)
    assert (first.queued, again.queued, again.id, other.queued) == (2, 0, first.id, 1)
    assert app.drain() == 3


@pytest.mark.parametrize(("allow_failures", "last"), [(True, "next"), (False, "catch")])
def test_a_batch_with_a_failure_stops_the_chain_unless_it_allows_them(app, allow_failures, last):
    script["bad"] = [Fail("no")]
    step = batch([batch([Task("bad")])], allow_failures=allow_failures)
    chain([step, Task("next")], catch=Task("catch")).dispatch()
    app.drain()
    assert ran == ["bad", last]


def test_clearing_the_queue_stops_a_chain_even_at_a_batch_that_allows_failures(app):
    step = batch([Doomed()], allow_failures=True)
    chain([step, Task("next")]).dispatch()
    app.queues.clear("doomed")
    assert (app.drain(), rows(app, tables.steps)) == (0, [])


class Doomed(Task, queue="doomed"):
    pass


@pytest.mark.databases
def test_many_chains_move_on_with_as_many_statements_as_a_few(app):
    def statements_for(count):
        chains = [chain([Task(f"{number} a"), Task(f"{number} b"), Task(f"{number} c")]) for number in range(count)]
        for flow in (*chains[::2], batch(chains[1::2])):
            flow.dispatch()
        runner, statements = app.runner(1, 60), []
        jobs, _ = app.queue.claim_from(list(app.queue.heads()), count, app.clock.now(), "token", 60)

        def note(*arguments):
            statements.append(arguments[2])

        event.listen(app.store.engine, "before_cursor_execute", note)
        _, followers = runner.settle([runner.conclude(runner.open(job), None) for job in jobs])
        event.remove(app.store.engine, "before_cursor_execute", note)
        assert len(followers) == count
        ran.clear()
        app.drain()
        assert sorted(ran, key=lambda name: int(name.split()[0])) == [f"{n} {s}" for n in range(count) for s in "bc"]
        return len(statements)

    assert statements_for(4) == statements_for(40)
    assert rows(app, tables.steps) == []
