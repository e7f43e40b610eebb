"""This module fits stored fields and arguments to the code that a worker has, or says why they do not fit.

It learns a class's fields from bytecode, since the source may be absent, or already that of the next deploy.
"""

import dataclasses
import dis
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from inspect import Parameter, Signature, getattr_static, isfunction, unwrap
from itertools import takewhile
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from pydantic import BaseModel

from notify.errors import UnknownClass

UNKNOWN: Any = Parameter.empty
_ENDS = ("RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MORE = "*"
"""This name stands for `*args` among the stored names of a function's parameters."""


class Shape:
    """A shape holds the fields that instances of a dataclass or a plain class are expected to have."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._declared = {f.name: f for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
        self._constructed = constructed(cls) if getattr_static(cls, "__setattr__") is object.__setattr__ else {}
        names = [*self._constructed, *(name for name, field in self._declared.items() if field.init)]
        self.expected = frozenset(name for name in names if not _is_computed(cls, name))
        self.has_other_fields = not self.expected.issuperset(self._declared)
        """This is true if the class declares fields that its constructor does not take."""
        signature = vars(cls).get("_signature")
        self.parameters = Parameters(cls, signature) if isinstance(signature, Signature) else None

    @cached_property
    def _possible(self) -> set[str]:
        return {*self.expected, *self._declared, *assigned(self._cls)}

    def irregular(self, names: Collection[str]) -> list[str]:
        """Return where an instance differs from its class. That is stored, so as not to be taken for a code change."""
        return sorted(self.expected.difference(names) | (set(names) - self._possible))

    def complete(self, fields: dict[str, Any], irregular: Collection[str]) -> None:
        """Give the fields that were added since the job was queued their defaults."""
        added = self.expected.difference(fields, irregular)
        if added:
            _refuse_renamed(self._cls, fields.keys() - self._possible.union(irregular), added)
        for name, field in self._declared.items():
            if name not in fields and field.default is not dataclasses.MISSING:
                fields[name] = field.default
            elif name not in fields and field.default_factory is not dataclasses.MISSING:
                fields[name] = field.default_factory()
        for name in sorted(added.difference(fields)):
            if (value := self._constructed.get(name, UNKNOWN)) is not UNKNOWN:
                fields[name] = value
            elif name in self._declared:
                raise _lacks(self._cls, name)
            elif not hasattr(self._cls, name) or isinstance(getattr(self._cls, name), MemberDescriptorType):
                raise UnknownClass(
                    f"This {self._cls.__name__} was stored by code that has no field {name!r}, and constructors do not "
                    f"run again. Give it a default in the class body: {name} = ..."
                )


@lru_cache(maxsize=1024)
def shape_of(cls: type) -> Shape:
    return Shape(cls)


def _is_computed(cls: type, name: str) -> bool:
    """Return whether a property, or the like, stands where the field would be stored."""
    member = getattr_static(cls, name, None)
    is_property = hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType)
    return is_property or isinstance(member, cached_property)


def _refuse_renamed(cls: type, gone: Collection[str], added: Collection[str], what: str = "field") -> None:
    """Raise if one field is gone and another is new, since the new one's default would replace a renamed value."""
    if gone and added:
        old, new = (", ".join(map(repr, sorted(names))) for names in (gone, added))
        raise UnknownClass(
            f"This {cls.__name__} was stored with the {what} {old}, which is gone, and without {new}. That looks like "
            f"a rename, which would lose the value. Keep {old} until the jobs from before have run."
        )


def _lacks(cls: type, name: str, what: str = "field") -> UnknownClass:
    return UnknownClass(f"This {cls.__name__} was stored by code that has no {what} {name!r}. Give it a default.")


def _too_many(cls: type, what: str) -> UnknownClass:
    return UnknownClass(
        f"This {cls.__name__} was stored by position, with more values than it has {what}s. "
        "Put back those that were removed until the jobs from before have run."
    )


def fit_model(cls: type[BaseModel], fields: dict[str, Any], extras: Collection[str] | None) -> None:
    """Fit stored fields to a pydantic model. `extras` are the stored names that were no fields; 0.1 stored none."""
    added = set()
    for name, field in cls.model_fields.items():
        if name not in fields:
            former = [field.alias, *getattr(field.validation_alias, "choices", [field.validation_alias])]
            if found := [old for old in former if type(old) is str and old in fields and old not in cls.model_fields]:
                fields[name] = fields.pop(found[0])
            else:
                added.add(name)
    if added and (extras is not None or cls.model_config.get("extra") != "allow"):
        _refuse_renamed(cls, fields.keys() - cls.model_fields.keys() - set(extras or ()), added)
    for name in sorted(added):
        if cls.model_fields[name].is_required():
            raise _lacks(cls, name)


def fit_named_tuple(cls: Any, values: list[Any], names: Sequence[str] | None) -> Any:
    """Build a named tuple from its stored values. 0.1 stored no `names`."""
    if names is None and len(values) > len(cls._fields):
        raise _too_many(cls, "field")
    stored = dict(zip(names or cls._fields, values, strict=False))
    added = [name for name in cls._fields if name not in stored]
    _refuse_renamed(cls, stored.keys() - cls._fields, added)
    for name in added:
        if name not in cls._field_defaults:
            raise _lacks(cls, name)
    return cls(*(stored[name] if name in stored else cls._field_defaults[name] for name in cls._fields))


class Parameters:
    """These are an @job function's parameters. A call is stored as `args` and `kwargs`, with their `names`."""

    def __init__(self, cls: type, signature: Signature) -> None:
        self._cls = cls
        every = signature.parameters.values()
        kept = [each for each in every if each.kind is not Parameter.VAR_KEYWORD]
        self.names = [_MORE if each.kind is Parameter.VAR_POSITIONAL else each.name for each in kept]
        self._has_kwargs = len(kept) < len(every)
        self._positional = [each.name for each in every if each.kind in _POSITIONAL]
        self._positional_only = [each.name for each in every if each.kind is Parameter.POSITIONAL_ONLY]
        self._defaults = {each.name: each.default for each in every if each.default is not Parameter.empty}
        self._required = [name for name in self.names if name != _MORE and name not in self._defaults]
        sizes = range(len(self._positional) + 1)
        self._plain_sizes = {size for size in sizes if set(self.names[:size]).issuperset(self._required)}
        """So many arguments by position make a whole call."""

    def fit(self, call: dict[str, Any], names: list[str] | None) -> None:
        """Rearrange a call that was made when the parameters had these `names`. 0.1 stored none."""
        args = call["args"]
        if not call["kwargs"] and names == self.names and len(args) in self._plain_sizes:
            return
        if names is None:
            if len(args) > len(self._positional) and _MORE not in self.names:
                raise _too_many(self._cls, "parameter")
            names = [*self._positional[: len(args)], _MORE]
        given, more, others = self._by_name(args, call["kwargs"], names)
        gone = {*given, *([_MORE] if more else ()), *(() if self._has_kwargs else others)}.difference(self.names)
        _refuse_renamed(self._cls, gone, set(self.names).difference(names, given, [_MORE]), "parameter")
        for name in self._required:
            if name not in given:
                raise _lacks(self._cls, name, "parameter")
        more = more if _MORE in self.names else ()
        by_position = self._positional if more else self._positional_only
        call["args"] = (*(given.pop(name, self._defaults.get(name)) for name in by_position), *more)
        call["kwargs"] = given | others if self._has_kwargs else {n: given[n] for n in given if n in self.names}

    def _by_name(
        self, args: Sequence[Any], kwargs: dict[str, Any], names: list[str]
    ) -> tuple[dict[str, Any], Sequence[Any], dict[str, Any]]:
        """Split a call into the values of named parameters, those of `*args`, and those of `**kwargs`."""
        given = dict(zip(takewhile(_MORE.__ne__, names), args, strict=False))
        more, others = args[len(given) :], dict[str, Any]()
        for old, new in zip(list(given), self._positional_only, strict=False):
            if old not in self.names and new not in names:  # no caller uses the name of a positional-only parameter
                given[new] = given.pop(old)
        for name, value in kwargs.items():
            # `**kwargs` may hold the name of a positional-only parameter.
            is_extra = self._has_kwargs and name in self._positional_only and name in self._defaults
            is_named = (name in names or name in self.names) and not is_extra
            (given if is_named and name not in (_MORE, *given) else others)[name] = value
        return given, more, others


class _Assignment(NamedTuple):
    """An assignment is one instruction that sets an attribute of `self`."""

    name: str
    offset: int
    source: tuple[str, Any] | None
    """The source is `("variable", name)` or `("constant", value)`, if what is assigned is no more than that."""


def constructed(cls: type) -> dict[str, Any]:
    """Return the attributes that every construction sets, each with its value when not passed, or `UNKNOWN`."""
    found: dict[str, Any] = {}
    callers: list[FunctionType] = []
    inits: Iterator[Any] = (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base))
    function = next(inits)
    while isinstance(function, FunctionType):
        if "__post_init__" in function.__code__.co_names and function.__code__.co_filename == "<string>":
            function, inits = getattr_static(cls, "__post_init__", None), iter(())  # generated by @dataclass
            continue
        code = dis.Bytecode(function)
        assignments = list(_assignments(function))
        deleted = {step.argval for step in code if step.opname == "DELETE_ATTR"}
        for name in {each.name for each in assignments} - deleted:
            own = [each for each in assignments if each.name == name]
            if _always_reaches(code, {each.offset for each in own}):
                found[name] = UNKNOWN if name in found or len(own) > 1 else _value(own[0], function, callers)
        calls = {step.offset for step in code if step.argval == "__init__"}
        callers.append(function)
        function = next(inits, None) if "super" in code.codeobj.co_names and _always_reaches(code, calls) else None
    return found


def assigned(cls: type) -> set[str]:
    """Return the attributes that any method may set."""
    methods = (getattr(member, "fset", member) for base in cls.__mro__ for member in vars(base).values())
    functions = (unwrap(method) for method in methods if isinstance(method, FunctionType))
    return {each.name for function in functions if isfunction(function) for each in _assignments(function)}


def _assignments(function: FunctionType) -> Iterator[_Assignment]:
    """Yield the function's assignments to attributes of its first parameter."""
    own = [("variable", name) for name in function.__code__.co_varnames[:1]]
    stack: list[tuple[str, Any]] = []  # the top of the real one, as far as it is known
    for step in dis.get_instructions(function):
        if step.is_jump_target:
            stack = []
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            stack += [("variable", name) for name in _variables(step)]
        elif step.opname == "STORE_FAST_LOAD_FAST":
            stack = [("variable", step.argval[1])]
        elif step.opname in _CONSTANTS:
            stack.append(("constant", step.argval))
        elif step.opname == "SWAP" and step.argval <= len(stack):
            stack[-1], stack[-step.argval] = stack[-step.argval], stack[-1]
        elif step.opname == "STORE_ATTR":
            if own and stack[-1:] == own:
                yield _Assignment(step.argval, step.offset, stack[-2] if len(stack) > 1 else None)
            del stack[-2:]
        elif step.opname != "EXTENDED_ARG":
            stack = []


def _variables(step: dis.Instruction) -> tuple[str, ...]:
    """Return the variables that an instruction names. From Python 3.13 on there may be two."""
    if step.opcode not in (*dis.haslocal, *dis.hasfree):
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _always_reaches(code: dis.Bytecode, offsets: Collection[int]) -> bool:
    """Return whether every way through the code that returns passes one of these instructions."""
    steps = list(code)
    places = {step.offset: place for place, step in enumerate(steps)}
    handlers = getattr(code, "exception_entries", ())
    seen, waiting = set(), [0]
    while waiting:
        step = steps[place := waiting.pop()]
        if place in seen:
            continue
        seen.add(place)
        waiting += [places[handler.target] for handler in handlers if handler.start <= step.offset < handler.end]
        if step.offset in offsets:
            continue
        if step.opname in ("RETURN_VALUE", "RETURN_CONST"):
            return False
        if step.opcode in dis.hasjrel:
            waiting.append(places[step.argval])
        if step.opname not in _ENDS:
            waiting.append(place + 1)
    return True


def _value(assignment: _Assignment, function: FunctionType, callers: list[FunctionType]) -> Any:
    kind, source = assignment.source or (None, UNKNOWN)
    if kind != "variable":
        return source
    parameters = Signature.from_callable(function).parameters
    # A parameter that is also used elsewhere may be changed there, or may have been passed before.
    uses = Counter(name for step in dis.get_instructions(function) for name in _variables(step))
    if source not in parameters or uses[source] > 1:
        return UNKNOWN
    place = list(parameters).index(source)
    is_passed = any(_may_pass(step, place) for caller in callers for step in dis.get_instructions(caller))
    is_passed |= any(source in (*caller.__code__.co_varnames, *_keywords(caller)) for caller in callers)
    return UNKNOWN if is_passed else parameters[source].default


def _may_pass(step: dis.Instruction, place: int) -> bool:
    return step.opname in ("CALL", "CALL_KW") and step.argval >= place


def _keywords(function: FunctionType) -> list[Any]:
    return [each for value in function.__code__.co_consts for each in (value if isinstance(value, tuple) else [value])]
