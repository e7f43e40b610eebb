import enum
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from notify import App, PayloadError, Recipient
from notify.payload.codec import Decoder, Encoder
from tests.jobs.samples import Task, rows, seen
from tests.support.shop import Customer, User

T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    ODD = object()


class Mode(enum.StrEnum):
    FAST = "fast"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclass
class Derived:
    value: Any
    boxed: list = field(init=False)

    def __post_init__(self):
        self.value = [self.value]
        self.boxed = [1]

    @cached_property
    def handle(self):
        return object()


class Pair(NamedTuple):
    left: Any
    right: Any = None


class Model(pydantic.BaseModel, extra="allow"):
    value: Any = pydantic.Field(alias="Value")
    unset: int = 3
    _private: int = 0

    @pydantic.field_validator("value")
    @classmethod
    def wrap(cls, value):
        return [value]


class Box(pydantic.BaseModel, Generic[T]):
    value: T


class Root(pydantic.RootModel[Any]):
    pass


@dataclass
class Listing(list):
    title: str = ""


def model(value):
    made = Model(Value=value, more=value)
    made._private = 5
    return made


zones = st.none() | st.timezones()
hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(10**60), 10**60),
    st.floats(allow_nan=False),
    st.text() | st.sampled_from(["$", "v", "class", "model"]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.sampled_from([*Colour, Mode.FAST, Access.READ, Access(0), Access(3), Access(9), Path("a/b")]),
    st.ip_addresses(),
)
values = st.recursive(
    hashable | st.sets(hashable) | st.frozensets(hashable),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(st.sampled_from(["$", "v", "class", "a"]), inner),
        st.dictionaries(hashable, inner),
        *(inner.map(cls) for cls in (Frozen, Derived, Pair, model, Root, lambda value: Customer(name=value))),
    ),
    max_leaves=8,
)


@pytest.fixture
def round_trip():
    orm = App().orm
    return lambda value: Decoder(orm).decode(msgspec.json.decode(Encoder(orm, "adispatch").json(value)))


def exactly(value):
    """Tells apart what == does not: 1 from True, a zone from its offset, a tuple from a named one."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, dict):
        return exactly(list(value.items()))
    if isinstance(value, pydantic.BaseModel):
        return type(value), exactly([dict(value), value.model_fields_set, value.__pydantic_private__])
    if isinstance(value, Frozen | Derived | Customer):
        return type(value), exactly({name: getattr(value, name) for name in value.__dataclass_fields__})
    return repr(value)


@settings(max_examples=300)
@given(values)
def test_every_kind_comes_back_as_it_was(round_trip, value):
    assert exactly(round_trip(value)) == exactly(value)


@pytest.mark.parametrize("value", [float("nan"), Decimal("NaN"), -0.0, 10**4000], ids=["nan", "NaN", "-0", "long"])
def test_odd_numbers(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


def test_other_kinds(round_trip):
    for value in (Box[int](value=1), pydantic.SecretStr("x"), pydantic.HttpUrl("https://example.com/")):
        assert round_trip(value) == value
    assert type(round_trip(defaultdict(list, a=[1]))) is dict
    derived = Derived(1)
    assert derived.handle is not round_trip(derived).handle


@pytest.mark.databases
def test_through_the_queue_with_recipients_and_models(app, user):
    recipient, text = Recipient(mail="ada@example.com", name="Ada"), "\0 😀 \\ ' %s"
    Task(value={"who": (recipient, Frozen(user)), "text": text}).dispatch()
    app.drain()
    (got, frozen), got_text = seen["task"].values()
    assert (got, type(frozen.value), frozen.value.email, got_text) == (recipient, User, user.email, text)


def test_a_jobs_models_are_loaded_in_one_query(make_app, engine, save):
    app = make_app(database=engine)
    Task(value=save(*(User() for _ in range(50)))).dispatch()
    statements = []
    event.listen(engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    app.drain()
    assert (len(seen["task"]), sum("FROM users" in statement for statement in statements)) == (50, 1)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_the_limits_can_be_reached(app):
    Task("deep", nested(100)).dispatch()
    Task("large", "x" * (2**20 - 200)).dispatch()
    app.drain()
    assert (seen["deep"], len(seen["large"])) == (nested(100), 2**20 - 200)


def cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: nested(101), "100 levels"),
        (lambda: nested(100_000), "100 levels"),
        (cycle, "contains itself"),
        (lambda: "x" * 2**20, "1 MiB"),
        (lambda: "é" * 600_000, "1 MiB"),
        (lambda: b"x" * 800_000, "1 MiB"),
        # Each would take terabytes if it were built before it was measured.
        (lambda: [[["x" * 100] * 10**4] * 10**4] * 10**4, "1 MiB"),
        (lambda: [[Decimal("9" * 10**5)] * 10**4] * 10**4, "1 MiB"),
        (lambda: [[10**4000] * 10**5] * 10**5, "1 MiB"),
        (lambda: 10**5000, "too long"),
        (lambda: "\ud800", "surrogate"),
        (lambda: {"files": [1, Frozen(print)]}, r"Task\.value\['files'\]\[1\]\.value is a builtin_function"),
        (lambda: Frozen, "is a type"),
        (Listing, "built-in type"),
        (User, "never added to a session"),
    ],
)
def test_what_cannot_be_stored_is_refused_at_the_call(app, make, says):
    with pytest.raises(PayloadError, match=says):
        Task(value=make()).dispatch()
    assert rows(app) == []
