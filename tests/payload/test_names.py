"""The library's classes and their fields keep the names that payloads have recorded."""

import dataclasses
import json
import pkgutil
import subprocess
import sys
import typing
from enum import Enum
from importlib import import_module
from pathlib import Path

import pydantic
import pytest

import notify
from notify._util.objects import Storable
from notify.payload import classes, names
from notify.payload.fields import constructed
from tests.jobs.samples import Unique, rows, seen
from tests.support.releases import deployed

RECORDED = Path(__file__).with_name("stored_fields.json")
"""Each stored name with its fields. Add to it; never change or remove what a release has had."""
# Snapshots store what channels compose, though none of these is exported.
COMPOSED = ["OutgoingMail", "ComposedSms", "ComposedPush", "ComposedSlack", "Conversation", "Webhook"]
NEVER_STORED = ("notify.cli", "notify.testing", "notify.integrations", "notify.store", "notify.__main__")
LIVE = (notify.Callback, notify.CurrentJob, notify.Tenancy)


def can_be_stored(cls):
    is_kind = issubclass(cls, Storable | Enum | pydantic.BaseModel) or dataclasses.is_dataclass(cls)
    return (is_kind or hasattr(cls, "_make")) and cls.__module__.startswith("notify.") and cls not in LIVE


def classes_in(hint):
    return [hint] if issubclass(type(hint), type) else [c for each in typing.get_args(hint) for c in classes_in(each)]


def storable_classes():
    modules = (each.name for each in pkgutil.walk_packages(notify.__path__, "notify."))
    members = [m for name in modules if not name.startswith(NEVER_STORED) for m in vars(import_module(name)).values()]
    waiting = [m for m in members if issubclass(type(m), type) and (issubclass(m, Storable) or m.__name__ in COMPOSED)]
    waiting += [member for name in notify.__all__ if isinstance(member := getattr(notify, name), type)]
    found = set()
    while waiting:
        if (cls := waiting.pop()) not in found and can_be_stored(cls):
            found.add(cls)
            hints = [vars(base).get("__annotations__", {}) for base in cls.__mro__]
            waiting += [each for own in hints for hint in own.values() for each in classes_in(hint)]
    return found


def stored_fields(cls):
    if dataclasses.is_dataclass(cls):
        return sorted(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "_make"):
        return list(cls._fields)  # 0.1 stored them by position, so their order counts
    return sorted(getattr(cls, "__members__", None) or getattr(cls, "model_fields", None) or constructed(cls))


def test_every_class_that_can_be_stored_has_a_frozen_name():
    missing = {classes.path_of(cls) for cls in storable_classes()} - names.LOCATIONS.keys()
    assert not missing, f"Add these to payload/names.py, or to its _MOVED if they have moved, and to {RECORDED.name}."


def test_each_name_is_read_and_written_with_the_recorded_fields():
    found = [classes.find(name) for name in names.LOCATIONS]
    assert {classes.path_of(cls): stored_fields(cls) for cls in found} == json.loads(RECORDED.read_text())


def test_a_class_that_has_moved_is_written_and_read_under_its_frozen_name(app, monkeypatch):
    name = "notify.channels.links:Mention"
    Unique(value=notify.Mention("U1")).dispatch()
    monkeypatch.setitem(names.LOCATIONS, name, "elsewhere:Ping")
    monkeypatch.setitem(names.STORED_NAMES, "elsewhere:Ping", name)
    with deployed("@dataclass\nclass Ping:\n id: str", "elsewhere") as code:
        assert [Unique(value=code.Ping(id)).dispatch().queued for id in ("U1", "U2")] == [0, 1]
        assert [name in row.envelope for row in rows(app)] == [True, True]
        app.drain()
    assert type(seen["task"]) is code.Ping


@pytest.mark.processes
def test_the_table_imports_nothing():
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print([m for m in sys.modules if 'notify' in m])"
    assert subprocess.check_output([sys.executable, "-c", script, names.__file__]) == b"[]\n"
