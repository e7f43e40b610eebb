"""What a queued job is given when a deploy adds, removes, reorders or renames fields and parameters."""

import json

import pytest
from sqlalchemy import update

from notify.store import tables
from tests.jobs.samples import Task, ran, rows, seen
from tests.support.releases import deployed


def as_first_release(app):
    """Remove from the queued payloads what 0.1.0 did not write."""

    def older(tree):
        return {k: v for k, v in tree.items() if "$" not in tree or k not in ("names", "irregular")}

    for row in rows(app):
        envelope = json.dumps(json.loads(row.envelope, object_hook=older), separators=(",", ":"))
        change = update(tables.jobs).where(tables.jobs.c.id == row.id).values(envelope=envelope)
        app.store.transact(lambda connection, change=change: connection.execute(change))


def plain(parameters, *lines):
    body = lines or [f"self.{name} = {name}" for name in (p.partition("=")[0] for p in parameters.split(", "))]
    return f"class Value(Job):\n def __init__(self, {parameters}):\n  " + "\n  ".join(body) + "\n"


def declared(header):
    def source(parameters):
        fields = (parameter.partition("=") for parameter in parameters.split(", "))
        return header + "".join(f"\n {name}: int {sign} {default}" for name, sign, default in fields) + "\n"

    return source


KINDS = {
    "dataclass": declared("@dataclass\nclass Value:"),
    "slots": declared("@dataclass(slots=True, frozen=True)\nclass Value:"),
    "pydantic": declared("class Value(pydantic.BaseModel):"),
    "open pydantic": declared("class Value(pydantic.BaseModel, extra='allow'):"),
    "named tuple": declared("class Value(typing.NamedTuple):"),
    "plain": plain,
}


def across(app, before, after, make="Value(source=1, target=2)", *, first_release=False):
    """The value that the job is given, or else the reason why it waits."""
    with deployed(before) as code:
        Task(value=eval(make, vars(code))).dispatch(tries=1)
    if first_release:
        as_first_release(app)
    with deployed(after):
        app.drain()
    return seen["task"] if ran else json.loads(rows(app)[0].history)["errors"][0]["message"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("target, source", {"source": 1, "target": 2}),
        ("source, mode=7, target=0", {"source": 1, "mode": 7, "target": 2}),
        ("target", {"target": 2}),
    ],
)
def test_fields_are_reordered_added_or_removed(app, kind, after, expected):
    value = across(app, KINDS[kind]("source, target"), KINDS[kind](after))
    assert {name: getattr(value, name) for name in expected} == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_renamed_field_holds_the_job_until_it_is_put_back(app, kind):
    before, after = KINDS[kind]("source, target=0"), KINDS[kind]("source, goal=0")
    message = across(app, before, after)
    assert ("'target'" in message, "'goal'" in message, ran) == (True, True, [])
    with deployed(after):
        while app.drain(advance=86400):
            pass
    [failed] = app.failed.list()
    assert (failed.error, failed.attempts, len(failed.errors)) == (message, 0, 10)
    with deployed(before):
        app.failed.retry(failed.id)
        app.drain()
    assert seen["task"].target == 2


@pytest.mark.parametrize("kind", ["dataclass", "pydantic", "plain"])
def test_a_rename_is_noticed_in_a_job_of_the_first_release(app, kind):
    assert "'target'" in across(app, KINDS[kind]("source, target"), KINDS[kind]("source, goal=0"), first_release=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_of_the_first_release_gets_an_added_default(app, kind):
    value = across(app, KINDS[kind]("source, target"), KINDS[kind]("source, target, mode=7"), first_release=True)
    assert (value.source, value.target, value.mode) == (1, 2, 7)


@pytest.mark.parametrize("kind", KINDS)
def test_an_added_field_without_a_default_is_named(app, kind):
    assert "no field 'mode'" in across(app, KINDS[kind]("source, target"), KINDS[kind]("source, target, mode"))


def test_a_shortened_named_tuple_of_the_first_release_is_held(app):
    source = KINDS["named tuple"]
    assert "by position" in across(app, source("source, target"), source("target"), first_release=True)


@pytest.mark.parametrize("first_release", [False, True])
def test_a_computed_attribute_is_not_taken_for_a_renamed_field(app, first_release):
    before, after = (
        KINDS["dataclass"](fields) + " def __post_init__(self): self.total = self.source + self.target"
        for fields in ("source, target", "source, target, mode=7")
    )
    value = across(app, before, after, first_release=first_release)
    assert (value.total, value.mode) == (3, 7)


@pytest.mark.parametrize("kind", ["dataclass", "open pydantic", "plain"])
def test_an_attribute_set_from_outside_is_not_either(app, kind):
    make = "(value := Value(source=1), setattr(value, 'note', 5))[0]"
    value = across(app, KINDS[kind]("source"), KINDS[kind]("source, mode=7"), make)
    assert (value.note, value.mode) == (5, 7)


def test_a_pydantic_field_is_found_by_its_alias(app):
    source = KINDS["pydantic"]
    after = source("source, goal=pydantic.Field(validation_alias='target')")
    assert across(app, source("source, target"), after).goal == 2


CHILD = "class Value(Value):\n def __init__(self, source): super().__init__({})\n"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (plain("source, *, mode=7", "self.source = source", "self._mode = mode"), {"_mode": 7}),
        (plain("source, mode=7", "self.source, self.mode = source, mode"), {"mode": 7}),
        (plain("source", "self.source = source", "self.count = 0"), {"count": 0}),
        (plain("source, mode=7") + CHILD.format("source"), {"mode": 7}),
        (plain("source, mode=7", "self.source = source", "self.mode = mode * 2") + " mode = 14", {"mode": 14}),
    ],
)
def test_a_plain_class_gets_what_its_constructor_would_set(app, after, expected):
    value = across(app, plain("source"), after, "Value(1)")
    assert {name: getattr(value, name) for name in expected} == expected


@pytest.mark.parametrize(
    "after",
    [
        plain("source, mode=7", "self.source = source", "self.mode = mode * 2"),
        plain("source, mode=7", "self.source = source", "self.mode = source or mode"),
        plain("source, mode=7", "self.source = source", "self.mode = 1 if source else 2"),
        plain("source, mode=None", "self.source = source", "if mode is None: mode = []", "self.mode = mode"),
        plain("source=0", "self.source = source", "self.mode = source"),
        plain("source, mode=7") + CHILD.format("source, 8"),
        plain("source, mode=7") + CHILD.format("source, mode=8"),
    ],
)
def test_a_value_that_only_the_constructor_could_tell_holds_the_job(app, after):
    assert "no field 'mode'" in across(app, plain("source"), after, "Value(1)")


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize(
    "lines",
    [
        ["if mode: self.mode = mode"],
        ["if not mode: return", "self.mode = mode"],
        ["try: self.mode = 1 / mode", "except ZeroDivisionError: pass"],
        ["for each in range(mode): self.mode = each"],
        ["self.mode = mode", "del self.mode"],
        ["Exception().mode = mode"],
    ],
)
def test_an_attribute_that_was_never_set_stays_unset(app, lines, first_release):
    source = plain("source, mode=0", "self.source = source", *lines)
    assert vars(across(app, source, source, "Value(1)", first_release=first_release)) == {"source": 1}


def test_an_attribute_that_was_deleted_stays_deleted(app):
    make = "(value := Value(1), delattr(value, 'mode'))[0]"
    assert vars(across(app, plain("source, mode=0"), plain("source, mode=0"), make)) == {"source": 1}


def called(app, before, call, after, *, first_release=False):
    source = "@job(unique=True, tries=1)\ndef move({}): ran.append(locals())"
    with deployed(source.format(before)) as code:
        eval(f"move.dispatch({call})", vars(code))
    if first_release:
        as_first_release(app)
    with deployed(source.format(after)):
        app.drain()
    return ran[0] if ran else rows(app)[0].history


@pytest.mark.parametrize(
    ("before", "call", "after", "expected"),
    [
        ("a, b", "a=1, b=2", "b, a", {"a": 1, "b": 2}),
        ("a, b", "1, 2", "b, c=7, *, a", {"a": 1, "b": 2, "c": 7}),
        ("a, b", "1, 2", "b", {"b": 2}),
        ("a, b", "1, 2", "a, *, b", {"a": 1, "b": 2}),
        ("a, **more", "1, b=2", "a", {"a": 1}),
        ("a, *, b=0", "1, b=2", "a, b=0, /", {"a": 1, "b": 2}),
        ("a, b=5, c=6", "1, 2", "a, c=6", {"a": 1, "c": 6}),
        ("a, b=5", "1", "a, c=6", {"a": 1, "c": 6}),
        ("a, *, b", "1, b=2", "b, a, /", {"a": 1, "b": 2}),
        ("a, b, /", "1, 2", "b, a, /", {"a": 1, "b": 2}),
        ("a, b, /", "1, 2", "a, c=0, /", {"a": 1, "c": 2}),
        ("a, /", "1", "c=7, a=0, /", {"a": 1, "c": 7}),
        ("a, b, *rest", "1, 2, 3, 4", "b, a, c=7, *more", {"a": 1, "b": 2, "c": 7, "more": (3, 4)}),
        ("a, /, **more", "1, a=2", "a, /, c=7, **more", {"a": 1, "c": 7, "more": {"a": 2}}),
        ("a, **more", "1, b=2, x=3", "b, a, c=7, **more", {"a": 1, "b": 2, "c": 7, "more": {"x": 3}}),
        ("a, b", "1, 2", "a, **more", {"a": 1, "more": {"b": 2}}),
    ],
)
def test_arguments_go_by_name(app, before, call, after, expected):
    assert called(app, before, call, after) == expected


@pytest.mark.parametrize(
    ("before", "call", "after", "says"),
    [
        ("a, b=0", "1, 2", "a, c=0", "'b'"),
        ("a, *, b=0, **more", "1, b=2", "a, *, c=0, **more", "'b'"),
        ("a, *rest", "1, 2", "a, c=0", "'*'"),
        ("a, b=0", "1", "a, b", "no parameter 'b'"),
        ("a", "1", "a, b", "no parameter 'b'"),
    ],
)
def test_a_call_that_does_not_fit_is_held(app, before, call, after, says):
    assert says in called(app, before, call, after)


def test_a_call_of_the_first_release_goes_by_position(app):
    found = called(app, "a, b, *, c", "1, b=2, c=3", "a, b, d=7, *, c", first_release=True)
    assert found == {"a": 1, "b": 2, "c": 3, "d": 7}


def test_a_call_of_the_first_release_with_too_many_arguments_is_held(app):
    assert "by position" in called(app, "a, b", "1, 2", "b", first_release=True)


def test_unique_keys_are_those_of_the_first_release_in_any_order_of_parameters(app):
    source = "class Pair(typing.NamedTuple):\n x: int\n y: int\n@job(unique=True)\ndef move({}): pass"
    for parameters in ("a, b", "b, a"):
        with deployed(source.format(parameters)) as code:
            code.move.dispatch(a=code.Pair(1, 2), b=code.move.job(1, 2) if parameters == "a, b" else 3)
            code.move.dispatch(a=1, b=2)
    assert sorted(row.name for row in rows(app, tables.keys)) == [
        "unique:22d77a6162c287188b7bab227d8b46f4",
        "unique:6afc4bcd8b2140cb087422865b53823d",
        "unique:f7e03495c5ad4296ba387bde9c55f501",
    ]
