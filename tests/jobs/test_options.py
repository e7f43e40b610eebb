from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import ClassVar

import pytest

from notify import Job, OptionError, UsageError, job
from notify.jobs.envelope import read_envelope
from tests.jobs.samples import Task, ran, rows, seen, waits


class Parent(Task, queue="high", tries=3, timeout=5):
    pass


class Child(Parent, tries=7):
    pass


class Slow(Job, timeout=500):
    pass


class Both(Slow, Child):
    pass


@dataclass(slots=True, frozen=True)
class Slotted(Job, queue="low", tries=2):
    id: int
    queue: str = "mine"

    def handle(self):
        seen["slotted"] = self


@dataclass(slots=True, frozen=True)
class SlottedChild(Slotted):
    pass


class Shadowing(Task):
    def __init__(self):
        self.middleware = []


class Idle(Job):
    pass


class Yielding(Job):
    def handle(self):
        yield


def stored(app):
    [row] = rows(app)
    policy = read_envelope(row.envelope).policy
    return row.line.partition(":")[0], policy.tries, policy.timeout


@pytest.mark.parametrize(
    ("made", "given", "expected"),
    [
        (Parent(), {}, ("high", 3, 5)),
        (Child(), {}, ("high", 7, 5)),
        (Both(), {}, ("high", 7, 500)),
        (Child(), {"queue": "low", "tries": None, "timeout": timedelta(minutes=2)}, ("low", None, 120)),
        (Slotted(1), {}, ("low", 2, None)),
        (SlottedChild(1), {}, ("low", 2, None)),
    ],
)
def test_options_are_inherited_one_by_one_and_the_call_wins(app, made, given, expected):
    made.dispatch(**given)
    assert stored(app) == expected


def test_a_field_may_have_an_options_name(app):
    Slotted(4, "theirs").dispatch()
    assert app.drain(queues=["low"]) == 1
    assert seen["slotted"] == Slotted(4, "theirs")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"trys": 3}, "tries"),
        ({"tries": 0}, "1 or more"),
        ({"tries": True}, "whole number"),
        ({"max_exceptions": 1.5}, "whole number"),
        ({"delay": -1}, "between 0"),
        ({"delay": "5"}, "seconds or a timedelta"),
        ({"delay": float("nan")}, "between 0"),
        ({"delay": 10**400}, "100 years"),
        ({"expires": datetime.fromisoformat("2030-01-01")}, "no time zone"),
        ({"retry_until": datetime.fromisoformat("2030-01-01")}, "no time zone"),
        ({"timeout": 0}, "more than 0"),
        ({"timeout": None}, "seconds"),
        ({"backoff": []}, "at least one"),
        ({"backoff": [1, "2"]}, "seconds"),
        ({"queue": "a:b"}, "letters"),
        ({"connection": "synk"}, "sync"),
        ({"unique": "yes"}, "True or False"),
        ({"idempotency_key": " "}, "not blank"),
        ({"tags": [1]}, "strings"),
        ({"tags": ["\ud800"]}, "printable"),
        ({"aliases": ["old.Task"]}, "class keyword"),
        ({"snapshot": True}, "for notifications"),
        ({"once": True}, "Via"),
        ({"digest": 5}, "only for Via"),
    ],
)
def test_a_bad_option_is_refused_with_nothing_queued(app, options, says):
    with pytest.raises(OptionError, match=says):
        Task().dispatch(**options)
    assert rows(app) == []


def test_a_misspelt_class_keyword_names_the_nearest():
    with pytest.raises(OptionError, match="timeout"):

        class Wrong(Job, timout=3):
            pass

    with pytest.raises(OptionError, match="timeout"):
        job(timout=3)(rows)


@pytest.mark.parametrize("body", [{"tries": 5}, {"tries": 5, "__annotations__": {"tries": ClassVar[int]}}])
def test_an_option_in_a_class_body_or_a_mixin_is_refused(body):
    with pytest.raises(OptionError, match=r"Wrong\.tries"):
        type("Wrong", (Job,), body)
    with pytest.raises(OptionError, match=r"Mixin\.tries"):
        type("Wrong", (type("Mixin", (), body), Job), {})


def test_properties_and_a_mixins_methods_are_not_taken_for_options():
    mixin = type("Mixin", (), {"route": lambda self: "here"})
    made = type("Fine", (mixin, Job), {"tags": cached_property(lambda self: 1), "queue": property(lambda self: 2)})()
    assert (made.route(), made.tags, made.queue) == ("here", 1, 2)


@pytest.mark.parametrize("how", ["dispatch", "dispatch_now"])
@pytest.mark.parametrize(("cls", "says"), [(Shadowing, "hides the method"), (Idle, "no handle"), (Yielding, "yield")])
def test_a_job_that_could_not_run_is_refused(app, how, cls, says):
    with pytest.raises(UsageError, match=says):
        getattr(cls(), how)()
    assert rows(app) == []


def test_a_delay_is_a_duration_or_a_moment(app):
    Task("seconds").dispatch(delay=600)
    Task("span").dispatch(delay=timedelta(hours=1))
    Task("moment").dispatch(delay=datetime.now(UTC) + timedelta(hours=2))
    Task("past").dispatch(delay=datetime.now(UTC) - timedelta(hours=2))
    app.drain()
    assert (ran, waits(app)) == (["past"], [600, 3600, 7200])
    app.drain(advance=3600)
    assert sorted(ran) == ["past", "seconds", "span"]


@pytest.mark.databases
def test_an_idempotency_key_holds_for_its_class_for_seven_days(app):
    assert [made.dispatch(idempotency_key=7).queued for made in (Task("a"), Task("b"), Parent("c"))] == [1, 0, 1]
    app.drain(advance=timedelta(days=6))
    assert Task("d").dispatch(idempotency_key="7").queued == 0
    app.drain(advance=timedelta(days=1))
    assert Task("e").dispatch(idempotency_key=7).queued == 1
    assert sorted(ran) == ["a", "c"]


def test_a_property_that_looks_like_an_option_is_not_ignored():
    with pytest.raises(OptionError, match="idempotency_key in the class body would be ignored"):
        type("Keyed", (Job,), {"idempotency_key": property(lambda self: "k")})
