"""Which classes a payload may name, and what becomes of it when code changes."""

import enum
import json
import subprocess
import sys
from dataclasses import dataclass, field

import pydantic
import pytest

from notify import Job, PayloadError
from notify.payload import classes
from tests.jobs.samples import Task, ran, rewrite, rows, seen

TASK = "tests.jobs.samples:Task"


class Plain:
    def __init__(self, *_):
        ran.append("constructed")


@dataclass
class Data:
    name: str


class Moved(Task, aliases=["billing.jobs.Old"]):
    pass


@dataclass(slots=True)
class Newer(Job):
    name: str
    value: str
    added: int = 7
    items: list = field(default_factory=list)

    def handle(self):
        seen["job"] = self


@dataclass(slots=True)
class NowComputed(Job):
    name: str

    def handle(self):
        seen["job"] = self

    @property
    def value(self):
        return "computed"


@dataclass
class Demanding(Job):
    name: str
    value: str
    needed: int


class Before(enum.Enum):
    SMALL = enum.auto()
    LARGE = enum.auto()


class After(enum.Enum):
    TINY = enum.auto()
    SMALL = enum.auto()


class OldForm(pydantic.BaseModel):
    kept: int = 1
    removed: int = 2


class NewForm(pydantic.BaseModel):
    kept: int


class StrictForm(OldForm):
    needed: int


def store(app, tree):
    Task(value="HERE").dispatch()
    rewrite(app, '"HERE"', json.dumps(tree))
    app.drain()


@pytest.mark.parametrize("kind", ["object", "enum", "member", "namedtuple", "wrapped", "pydantic", "model", "pickle"])
def test_a_class_of_another_kind_is_not_built_and_fails_the_job(app, kind):
    store(app, {"$": kind, "class": f"{__name__}:Plain", "v": []})
    [failed] = app.failed.list()
    assert ran == []
    assert kind in failed.error


def test_a_function_is_not_called_and_only_a_job_is_run(app):
    store(app, {"$": "object", "class": "tests.jobs.samples:reset", "v": {}})
    Task().dispatch()
    rewrite(app, TASK, f"{__name__}:Data")
    app.drain()
    assert [failed.error[-15:] for failed in app.failed.list()] == ["a is not a Job.", "is not a class."]


def test_only_the_apps_own_package_is_imported(app, tmp_path, monkeypatch):
    source = "from dataclasses import dataclass\n@dataclass\nclass Thing: ...\n"
    (tmp_path / "own_shop").mkdir()
    for name in ("own_shop/things.py", "own_shop_neighbour.py"):
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(classes, "_app_module", "own_shop.app")
    store(app, {"$": "object", "class": "own_shop.things:Thing", "v": {}})
    store(app, {"$": "object", "class": "own_shop_neighbour:Thing", "v": {}})
    assert (ran, len(rows(app))) == (["task"], 1)
    assert "own_shop_neighbour" not in sys.modules


def test_a_local_class_is_refused_at_the_call(app):
    class Local(Task):
        pass

    with pytest.raises(PayloadError, match="top level"):
        Local().dispatch()


@pytest.mark.parametrize(("old", "new"), [(TASK, "tests.jobs.samples:Unreleased"), ('{"v":1,', '{"v":2,')])
def test_what_a_newer_deploy_queued_waits_for_it_without_using_a_try(app, old, new):
    Task().dispatch(tries=1, max_exceptions=1)
    rewrite(app, old, new)
    for _ in range(3):
        app.drain(advance=3600)
    rewrite(app, new, old)
    app.drain(advance=3600)
    assert (ran, app.failed.list()) == (["task"], [])


def test_a_class_that_never_comes_ends_in_the_failed_list(app):
    Task().dispatch(tries=None)
    rewrite(app, TASK, "gone:Task")
    while app.drain(advance=86400):
        pass
    [failed] = app.failed.list()
    assert len(failed.errors) == 10
    assert "aliases" in failed.error


def test_a_moved_class_is_found_by_its_alias(app):
    Moved().dispatch()
    rewrite(app, f"{__name__}:Moved", "billing.jobs:Old")
    app.drain()
    assert ran == ["task"]


@pytest.mark.parametrize("expected", [Newer("old", "stored", 7, []), NowComputed("old")])
def test_added_fields_take_their_defaults_and_removed_ones_do_no_harm(app, expected):
    Task("old", "stored").dispatch()
    rewrite(app, TASK, f"{__name__}:{type(expected).__name__}")
    app.drain()
    assert seen["job"] == expected


@pytest.mark.parametrize(("before", "after"), [(Before.SMALL, After.SMALL), (OldForm(), NewForm(kept=1))])
def test_changed_enums_and_pydantic_models(app, before, after):
    Task(value=before).dispatch()
    rewrite(app, type(before).__name__, type(after).__name__)
    app.drain()
    assert repr(seen["task"]) == repr(after)


@pytest.mark.parametrize(
    ("value", "old", "new", "says"),
    [
        (None, TASK, f"{__name__}:Demanding", "no field 'needed'"),
        (OldForm(), "OldForm", "StrictForm", "no field 'needed'"),
        (Before.LARGE, "Before", "After", "no member LARGE"),
    ],
)
def test_a_change_that_leaves_a_gap_is_named_and_retried(app, value, old, new, says):
    Task(value=value).dispatch(tries=1)
    rewrite(app, old, new)
    app.drain()
    assert ran == []
    assert says in rows(app)[0].history


SCRIPT = """
from dataclasses import dataclass
from pathlib import Path
from notify import Job, configure, job

configure()

@dataclass
class Text:
    words: str

@dataclass
class Write(Job, unique=True):
    text: Text
    def handle(self): Path("class.txt").write_text(self.text.words)

@job
def write(text): Path("function.txt").write_text(text.words)

if __name__ == "__main__":
    Write(Text("one")).dispatch()
    write.dispatch(Text("two"))
"""


@pytest.mark.processes
def test_a_scripts_classes_are_found_by_a_worker_and_share_their_keys(tmp_path):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    (tmp_path / "errands.py").write_text(SCRIPT)
    python("errands.py")
    assert python("-c", "from errands import *; print(Write(Text('one')).dispatch().queued)") == "0\n"
    python("-m", "notify", "work", "--app", "errands.py", "--stop-when-empty")
    assert [(tmp_path / name).read_text() for name in ("class.txt", "function.txt")] == ["one", "two"]
