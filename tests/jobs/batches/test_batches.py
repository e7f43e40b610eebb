import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from notify import Fail, NotFound, Retry, UsageError, batch, chain, current_job, send_to_many
from tests.jobs.samples import Callback, Task, drain_together, ran, rows, script, seen, waits
from tests.support.shop import Customer, Note, User


class Later(Task, delay=9999):
    pass


class Expired(Task, expires=0):
    pass


def watched(jobs, **more):
    return batch(jobs, then=Callback("then"), catch=Callback("catch"), finally_=Callback("finally"), **more)


def counts(handle):
    status = handle.status()
    return status.total, status.pending, status.failed, status.cancelled_jobs


def test_progress_and_the_callbacks_of_a_success(app):
    handle = watched([Task("a"), [Task("b"), Later("c")], Later("d")], name="Import").dispatch()
    assert (handle.total, handle.pending, handle.progress, handle.finished) == (4, 4, 0, False)
    app.drain()
    assert (app.batch(handle.id).progress, sorted(ran)) == (50, ["a", "b"])
    app.drain(advance=9999)
    error, status = seen["then"]
    assert (error, status.name, status.succeeded, status.finished, status.cancelled) == (None, "Import", 4, True, False)
    assert sorted(ran[4:]) == ["finally", "then"]


@pytest.mark.databases
def test_the_first_failure_cancels_the_rest_at_once(app):
    script["bad"] = [Fail("no")]
    handle = watched([[Task("bad"), Task("after")], Later("later")]).dispatch()
    app.drain()
    assert (sorted(ran), counts(handle), handle.cancelled) == (["bad", "catch", "finally"], (3, 0, 1, 2), True)
    assert (seen["catch"][0], seen["finally"][0], rows(app)) == ("no", "no", [])


@pytest.mark.databases
def test_each_callback_is_queued_once_under_concurrent_drains(make_app):
    apps = [make_app() for _ in range(3)]
    script["bad"] = [Fail("no")] * 100
    good = [batch([Task()] * 12, then=Task(f"then {n}"), finally_=Task(f"finally {n}")).dispatch() for n in range(4)]
    mixed = watched([[Task("bad"), Task("never")], Task()] * 15, allow_failures=True).dispatch()
    while rows(apps[0]):
        drain_together(apps)
    callbacks = ["catch", "finally", *(f"{name} {n}" for name in ("then", "finally") for n in range(4))]
    assert Counter(ran) == {"task": 63, "bad": 15, **dict.fromkeys(callbacks, 1)}
    assert ([counts(handle) for handle in good], counts(mixed)) == ([(12, 0, 0, 0)] * 4, (45, 0, 15, 15))


def test_a_job_counts_once_however_many_outcomes_are_written(app):
    handle = watched([Task()]).dispatch()
    runner = app.runner()
    [line] = app.queue.heads()
    [job] = app.queue.claim(line, 1, app.clock.now(), "token", 30)
    outcome = runner.conclude(runner.open(job), None)
    of_a_lost_claim = runner.conclude(runner.open(replace(job, token="earlier")), None)
    runner.settle([of_a_lost_claim, outcome])
    runner.settle([outcome])
    app.drain()
    assert (sorted(ran), counts(handle)) == (["finally", "then"], (1, 0, 0, 0))


@pytest.mark.databases
def test_cancel_ends_waiting_and_delayed_jobs_of_that_batch_only(app):
    handle = watched([Task("a"), [Later("b"), Task("c")]]).dispatch()
    batch([Later("other")]).dispatch()
    asyncio.run(handle.acancel())
    handle.add([Later("added")])
    app.drain()
    assert (ran, counts(handle), handle.finished, waits(app)) == (["finally"], (4, 0, 0, 4), True, [10000])


def test_a_job_that_was_running_when_its_batch_was_cancelled_is_not_retried(app):
    def cancel_and_stumble(_):
        outer.cancel()
        seen["cancelled"] = current_job().batch.cancelled
        raise Retry(after=9999)

    script["task"] = [cancel_and_stumble]
    outer = watched([batch([Task()])]).dispatch()
    app.drain()
    assert (ran, seen["cancelled"], counts(outer)) == (["task", "finally"], True, (1, 0, 0, 1))


@pytest.mark.databases
def test_cancelling_an_inner_batch_leaves_its_siblings_their_delay(app):
    script["task"] = [lambda _: current_job().batch.cancel()]
    outer = batch([batch([Task(), Later("inner")]), Later("sibling")]).dispatch()
    app.drain()
    assert (ran, counts(outer), waits(app)) == (["task"], (3, 1, 0, 1), [10000])


def test_skipped_jobs_do_not_hold_back_then(app, user, session):
    handle = watched([Expired(), [Task("a"), Expired()], Task("gone", user)]).dispatch(delete_when_missing=True)
    session.delete(user)
    session.commit()
    app.drain()
    assert (sorted(ran), counts(handle)) == (["a", "finally", "then"], (4, 0, 0, 0))


def test_cleared_jobs_count_as_cancelled(app):
    handle = batch([Task(), [Task(), Task()]]).dispatch()
    app.queues.clear("default")
    assert (counts(handle), handle.finished) == ((3, 0, 0, 3), True)


@pytest.mark.databases
def test_callbacks_that_a_long_clear_queues_survive_it(app):
    watched([Task()] * 3).dispatch()
    batch([Task()] * 600).dispatch()
    assert app.queues.clear("default") == 603
    app.drain()
    assert ran == ["finally"]


def test_a_cancel_stands_when_the_jobs_transaction_is_rolled_back(app, session):
    def cancel_and_raise(_):
        current_job().session.add(User())
        current_job().session.flush()
        current_job().batch.cancel()
        raise ValueError

    script["task"] = [cancel_and_raise]
    handle = watched([Task(), Later("later")]).dispatch()
    app.drain()
    assert (ran, handle.cancelled, counts(handle)) == (["task", "finally"], True, (2, 0, 0, 2))
    assert session.query(User).count() == 0


def test_what_a_retry_adds_to_its_cancelled_batch_runs_alone(app):
    def add(_):
        current_job().batch.add([Task("added"), [Task("one"), Task("two")]])

    script["task"], script["finally"] = [Fail("no"), add], [add]
    handle = batch([Task()], finally_=Task("finally")).dispatch(queue="import", tries=1)
    app.drain()
    handle.cancel()
    app.failed.retry(next(job.id for job in app.failed.list() if job.error == "no"))
    app.drain(queues=["import"])
    assert (sorted(ran), counts(handle)) == (["added", "finally", "one", "task", "task", "two"], (1, 0, 1, 0))
    assert app.failed.count() == 0
    assert "has finished" in rows(app)[0].history  # a callback is still refused


@pytest.mark.databases
def test_jobs_added_from_inside_hold_the_batch_open_and_get_its_options(app):
    script["first"] = [lambda _: current_job().batch.add([Task("second"), [Task("third"), Task("fourth")]])]
    later = datetime.now(UTC) + timedelta(days=1)
    handle = batch([Task("first")], then=Task("then")).dispatch(queue="import", retry_until=later, delay=5)
    app.drain(advance=5, queues=["import"])
    assert (len(ran), ran[-1], counts(handle)) == (5, "then", (4, 0, 0, 0))
    with pytest.raises(UsageError, match="has finished"):
        handle.add([Task()])


def test_an_empty_batch_finishes_at_once(app):
    handle = watched([]).dispatch()
    handle.cancel()
    app.drain()
    assert (sorted(ran), handle.progress, handle.cancelled) == (["finally", "then"], 100, False)


@pytest.mark.databases
def test_only_finished_batches_are_pruned(app):
    done, waiting = batch([Task()]).dispatch(), batch([Task()]).dispatch(delay=timedelta(days=99))
    app.drain()
    app.drain(advance=timedelta(days=29))
    assert done.finished
    app.drain(advance=timedelta(days=2))
    assert waiting.pending == 1
    for id in (done.id, chain([Later()]).dispatch().id):
        with pytest.raises(NotFound):
            app.batch(id)


@pytest.mark.databases
def test_send_to_many_gives_a_batch_to_watch_and_cancel(app, push):
    push.script = [Fail("no")]
    handle = send_to_many([Customer(id) for id in range(3)], Note(), batch=True)
    app.drain()
    assert (counts(handle), handle.finished, len(push.sent)) == ((3, 0, 1, 0), True, 2)
    handle = send_to_many([Customer(id) for id in range(3)], Note(), batch=True, delay=9999)
    handle.cancel()
    app.drain()
    assert (counts(handle), len(push.sent)) == ((3, 0, 0, 3), 2)
    assert [row.reason for row in app.deliveries(state="skipped")] == ["cancelled"] * 3


@pytest.mark.databases
def test_a_repeated_send_to_many_extends_the_first_batch_while_its_key_lasts(app, push):
    def send(count, **options):
        return send_to_many([Customer(id) for id in range(count)], Note(), batch=True, idempotency_key="z", **options)

    first, same, longer = send(4, delay=9999), send(4), send(6, delay=9999)
    assert [(one.id, one.queued) for one in (same, longer)] == [(first.id, 0), (first.id, 2)]
    assert (counts(same), same.finished) == ((6, 6, 0, 0), False)
    same.cancel()
    app.drain()
    assert (counts(first), first.finished, push.sent) == ((6, 0, 0, 6), True, [])
    app.drain(advance=timedelta(days=7))
    anew = send(3)
    app.drain()
    assert (counts(anew), anew.cancelled, len(push.sent)) == ((3, 0, 0, 0), False, 3)


def test_send_to_many_counts_across_chunks(make_app):
    make_app(queue_url="sync")
    assert counts(send_to_many((Customer(id) for id in range(501)), Note(), batch=True)) == (501, 0, 0, 0)


@pytest.mark.databases
def test_an_add_in_the_jobs_session_is_not_repeated_by_its_retry(app):
    def add(_):
        current_job().batch.add([Task("added")], session=current_job().session)

    script["task"] = [lambda job: (add(job), 1 / 0), add]
    handle = batch([Task()]).dispatch(backoff=0)
    app.drain()
    assert (ran, counts(handle)) == (["task", "task", "added"], (2, 0, 0, 0))


def test_the_async_variants_of_a_handle(app):
    handle = batch([Task("first")]).dispatch()
    asyncio.run(handle.aadd([Task("second")]))
    assert asyncio.run(handle.astatus()).pending == 2


def test_a_job_that_only_names_a_cancelled_batch_keeps_its_delay(app):
    def name_it_and_cancel(_):
        outer.add([Later("sibling", current_job().batch.id)])
        current_job().batch.cancel()

    script["task"] = [name_it_and_cancel]
    outer = batch([batch([Task()])]).dispatch()
    app.drain()
    assert (ran, waits(app)) == (["task"], [10000])
