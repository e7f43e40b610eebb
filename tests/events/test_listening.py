import asyncio
from dataclasses import dataclass

import pytest
from sqlalchemy.orm import Session

from notify import (
    Event,
    Job,
    OptionError,
    PayloadError,
    TransactionError,
    UsageError,
    current_job,
    listen,
    subscribe,
    unlisten,
)
from tests.events.samples import Audit, OrderEvent, Paid, Shipped, keep, keep_async
from tests.support.shop import Customer, Invoice, Note


@dataclass
class DispatchesSync(Job, tries=1):
    async def handle(self):
        Paid().dispatch()


def test_hints_unions_base_classes_and_named_classes(heard):
    @listen
    def by_hint(event: Shipped):
        heard.append("hint")

    @listen
    def by_union(event: "Shipped | Paid | OrderEvent") -> "NotKnownAtRunTime":  # noqa: F821
        heard.append("union")

    @listen()
    def by_base(event: Event):
        heard.append("base")

    listen(Paid, Shipped)(lambda event: heard.append("named"))
    for event, expected in [
        (Shipped(), "hint union base named"),
        (Paid(), "union base named"),
        (OrderEvent(), "union base"),
    ]:
        heard.clear()
        assert (event.dispatch(), heard) == (True, expected.split())


def test_priority_comes_before_order_and_only_false_stops(heard):
    for name, priority, answer in [("c", 0, False), ("d", 0, None), ("a", 5, 0), ("b", 5, [])]:
        listen(Paid, priority=priority)(lambda event, name=name, answer=answer: (heard.append(name), answer)[1])
    assert (Paid().dispatch(), heard) == (False, ["a", "b", "c"])


def test_an_exception_reaches_the_caller(heard):
    listen(Paid)(lambda event: 1 / 0)
    listen(Paid)(keep)
    with pytest.raises(ZeroDivisionError):
        Paid().dispatch()
    assert heard == []


def test_async_listeners_are_awaited_on_the_callers_loop_or_waited_for(heard):
    @listen
    async def slow(event: Paid):
        await asyncio.sleep(0)
        heard.append(asyncio.get_running_loop())
        return False

    async def main():
        return await Paid().adispatch(), asyncio.get_running_loop()

    assert asyncio.run(main()) == (False, heard[0])
    assert (Paid().dispatch(), len(heard)) == (False, 2)


def test_an_async_job_is_told_to_await(app):
    listen(Paid)(keep_async)
    DispatchesSync().dispatch()
    app.drain()
    assert "await event.adispatch()" in app.failed.list()[0].error


def test_a_queued_listener_is_a_job_with_its_options(app, heard):
    listen(Paid, queued=True, queue="low", delay=60, backoff=10, unique=True)(keep_async)
    Paid().dispatch(), Paid().dispatch()
    assert [(queue.name, queue.delayed) for queue in app.queues.status()] == [("default", 0), ("low", 1)]
    assert (app.drain(), app.drain(advance=60), app.drain(advance=10)) == (0, 1, 1)
    assert heard == [(Paid(), 1), (Paid(), 2)]


def test_the_job_fake_knows_a_queued_listener(job_fake):
    listen(Paid, queued=True)(keep)
    Paid(9).dispatch()
    job_fake.assert_dispatched(keep, where=lambda job: job.event.amount == 9)


def test_a_field_that_cannot_be_stored_matters_only_to_a_queued_listener(app, heard):
    listen(Shipped)(heard.append)
    assert Shipped(object()).dispatch()
    listen(Shipped, queued=True)(keep)
    with pytest.raises(PayloadError, match=r"event\.order"):
        Shipped(object()).dispatch()


@pytest.mark.databases
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_queued_and_after_commit_listeners_follow_the_transaction(app, session, heard, ending):
    listen(Shipped, queued=True)(keep)
    listen(Shipped, after_commit=True)(lambda event: heard.append(f"committed {event.order.total}"))
    listen(Shipped)(lambda event: heard.append("at once"))
    session.add(invoice := Invoice())
    Shipped(invoice).dispatch()
    assert heard == ["at once"]
    getattr(session, ending)()
    app.drain()
    expected = ["at once", "committed 12.00", "Shipped"] if ending == "commit" else ["at once"]
    assert [each if isinstance(each, str) else type(each).__name__ for each in heard] == expected


@pytest.mark.parametrize(("ending", "expected"), [("commit", ["by value", "free"]), ("rollback", ["free"])])
def test_an_async_listener_under_a_sync_dispatch_follows_the_transaction(app, user, session, push, ending, expected):
    @listen
    async def tell(event: Paid):
        await Customer().anotify(Note("by value" if event.amount else "free"))

    Paid(0).dispatch()
    user.name = "Changed"
    session.flush()  # which takes SQLite's write lock
    Paid(1).dispatch()
    getattr(session, ending)()
    app.drain()
    assert sorted(push.messages) == expected


def test_an_async_listener_hears_of_two_open_transactions_only_if_it_sends(app, engine):
    @listen
    async def tell(event: Paid):
        if event.amount:
            await Customer().anotify(Note("hi"))

    with Session(engine) as first, first.begin(), Session(engine) as second, second.begin():
        Paid(0).dispatch()
        with pytest.raises(TransactionError, match="2 sessions"):
            Paid(1).dispatch()


def test_after_commit_skips_an_undone_savepoint_and_runs_at_once_with_no_transaction(app, session, heard, caplog):
    listen(Paid, after_commit=True)(lambda event: heard.append(10 // event.amount))
    Paid(1).dispatch()
    with session.begin():
        savepoint = session.begin_nested()
        Paid(2).dispatch()
        savepoint.rollback()
        Paid(0).dispatch()
        Paid(5).dispatch()
    assert (heard, "ZeroDivisionError" in caplog.text) == ([10, 2], True)


@pytest.mark.parametrize(("given", "name"), [(Audit, "audit"), (Audit("own"), "own")])
def test_subscribing_twice_listens_once(app, heard, given, name):
    assert subscribe(subscribe(given)) is given
    Shipped().dispatch(), Paid().dispatch()
    assert (app.drain(queues=["low"]), heard) == (1, [(name, "shipped"), (name, "paid")])
    assert (unlisten(given), unlisten(given), app.events.hears(Shipped)) == (True, False, False)


def no_hint(event): ...
def two(event: Paid, other): ...
def not_an_event(event: int): ...
def unknown(event: "Missing"): ...  # noqa: F821
def yields(event: Paid):
    yield current_job


@pytest.mark.parametrize(
    ("register", "words"),
    [
        (lambda: listen(no_hint), "does not say which event"),
        (lambda: listen(two), "one argument"),
        (lambda: listen(not_an_event), "not an Event class"),
        (lambda: listen(unknown), "known at run time"),
        (lambda: listen(yields), "yield"),
        (lambda: listen(Paid, queued=True)(lambda event: None), "top level"),
        (lambda: listen(Paid, tries=3), "queued=True"),
        (lambda: listen(Paid, queued=True, trys=3)(keep), "'tries'"),
        (lambda: listen(Paid)(Audit), "subscribe"),
        (lambda: listen(Audit), "subscribe"),
        (lambda: subscribe(object()), "no listeners"),
    ],
)
def test_mistakes_raise_where_they_are_made(register, words):
    with pytest.raises((UsageError, OptionError), match=words):
        register()


def test_with_no_transaction_an_after_commit_listener_cannot_stop_the_rest(app, heard, caplog):
    listen(Paid, after_commit=True)(lambda event: 1 / 0)
    listen(Paid, after_commit=True)(lambda event: False)
    listen(Paid)(keep)
    assert Paid().dispatch()
    app.events.announce(Paid())
    assert (len(heard), "ZeroDivisionError" in caplog.text) == (2, True)


def test_a_script_that_is_imported_too_still_hears_its_own_events_once(heard):
    source = """
class Own(Event): ...
@listen
def both(event: Own | Paid): heard.append(type(event).__name__)
"""
    script, imported = ({**globals(), "heard": heard, "__name__": name} for name in ("__main__", "shop"))
    for scope in (script, imported):
        exec(compile(source, "shop.py", "exec"), scope)
    script["Own"]().dispatch(), imported["Own"]().dispatch(), Paid().dispatch()
    assert heard == ["Own", "Own", "Paid"]


def test_a_second_listen_on_a_method_is_refused():
    with pytest.raises(UsageError, match="two @listen"):

        class Twice:
            @listen(Paid)
            @listen(Shipped)
            def both(self, event): ...


class Announces(Job):
    async def handle(self):
        await Customer().anotify(Note("hi"))


@pytest.mark.parametrize(("ending", "expected"), [("commit", ["hi"]), ("rollback", [])])
def test_an_async_job_under_dispatch_now_follows_the_transaction(app, user, session, push, ending, expected):
    user.name = "Changed"
    session.flush()
    Announces().dispatch_now()
    getattr(session, ending)()
    app.drain()
    assert push.messages == expected
