"""Fits stored fields and arguments to the code that a worker has, or says why they do not fit."""

import dataclasses
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from inspect import Parameter, Signature, getattr_static
from itertools import takewhile
from types import MemberDescriptorType
from typing import Any

from pydantic import BaseModel

from notify.errors import UnknownClass
from notify.payload.constructors import UNKNOWN, assigned, constructed

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_MORE = "*"
"""Stands for `*args` among the stored names of a function's parameters."""


class Shape:
    """The fields that instances of a dataclass or a plain class are expected to have."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._declared = {f.name: f for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
        self._constructed = constructed(cls) if getattr_static(cls, "__setattr__") is object.__setattr__ else {}
        names = [*self._constructed, *(name for name, field in self._declared.items() if field.init)]
        self.expected = frozenset(name for name in names if not _is_computed(cls, name))
        self.has_other_fields = not self.expected.issuperset(self._declared)
        """Whether it declares fields that its constructor does not take."""
        signature = vars(cls).get("_signature")
        self.parameters = Parameters(cls, signature) if isinstance(signature, Signature) else None

    @cached_property
    def _possible(self) -> set[str]:
        return {*self.expected, *self._declared, *assigned(self._cls)}

    def irregular(self, names: Collection[str]) -> list[str]:
        """Where an instance differs from its class. That is stored, so that it is not taken for a change of code."""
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
    """Whether a property, or the like, stands where the field would be stored."""
    member = getattr_static(cls, name, None)
    is_property = hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType)
    return is_property or isinstance(member, cached_property)


def _refuse_renamed(cls: type, gone: Collection[str], added: Collection[str], what: str = "field") -> None:
    """A value that has lost its place while another place lacks one must not give way to that one's default."""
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
    """`extras` are the stored names that were no fields; 0.1 did not record them."""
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
    """0.1 stored no `names`."""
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
    """The parameters of an @job function. A call is stored as `args` and `kwargs`, with their `names` beside it."""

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

    def fit(self, call: dict[str, Any], names: list[str] | None) -> None:
        """Rearrange a call that was made when the parameters had these `names`. 0.1 stored none."""
        args = call["args"]
        is_plain = not call["kwargs"] and len(args) <= len(self._positional)
        if is_plain and names == self.names and set(names[: len(args)]).issuperset(self._required):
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
        """The values of named parameters, those of `*args`, and those of `**kwargs`."""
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
