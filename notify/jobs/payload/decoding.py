"""Rebuilds values from a payload. It calls no constructor of a class that is not of the kind its tag says."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from notify.errors import PayloadError, UnknownClass
from notify.jobs.payload.classes import find
from notify.jobs.payload.fields import fit_model, fit_named_tuple, shape_of
from notify.jobs.payload.scalars import SCALARS_BY_TAG
from notify.orm.adapter import Key, Orm
from notify.storable import Storable

ModelLookup = Callable[[type, Key], Any]
_NESTED = (list, dict)
_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Decoder:
    def __init__(self, orm: Orm, lookup: ModelLookup = lambda _cls, _key: None) -> None:
        self._orm = orm
        self._lookup = lookup

    def models_in(self, tree: Any) -> Iterator[tuple[type, Key]]:
        if type(tree) is dict and tree.get("$") == "model":
            yield self._model_reference(tree)
        elif type(tree) is dict or type(tree) is list:
            for child in tree.values() if type(tree) is dict else tree:
                if type(child) is dict or type(child) is list:
                    yield from self.models_in(child)

    def decode(self, tree: Any) -> Any:
        if type(tree) is list:
            return [self.decode(item) if type(item) in _NESTED else item for item in tree]
        if type(tree) is not dict:
            return tree
        tag = tree.get("$")
        if tag is None:
            return self._fields(tree)
        stored = tree["v"]
        if tag == "model":
            return self._lookup(*self._model_reference(tree))
        if tag == "object":
            return _rebuild(_class(tree, self._is_stored_by_fields), self._fields(stored), tree)
        if tag in SCALARS_BY_TAG:
            return SCALARS_BY_TAG[tag].load(stored)
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self.decode(stored))
        if tag == "dict":
            return dict(zip(self.decode(tree["keys"]), self.decode(stored), strict=True))
        if tag == "enum":
            return _class(tree, lambda cls: issubclass(cls, Enum))(self.decode(stored))
        if tag == "member":
            members = _class(tree, lambda cls: issubclass(cls, Enum)).__members__
            if stored not in members:
                raise UnknownClass(f"In this process {tree['class']} has no member {stored}. Add it, or an alias.")
            return members[stored]
        if tag == "namedtuple":
            cls = _class(tree, lambda cls: issubclass(cls, tuple) and hasattr(cls, "_make"))
            return fit_named_tuple(cls, self.decode(stored), tree.get("names"))
        if tag == "wrapped":
            return _class(tree, lambda cls: issubclass(cls, AnyUrl | SecretStr | SecretBytes))(self.decode(stored))
        if tag == "pydantic":
            return self._pydantic(tree)
        raise PayloadError(f"A payload holds the unknown kind {tag!r}.")

    def _is_stored_by_fields(self, cls: type) -> bool:
        return (issubclass(cls, Storable) or dataclasses.is_dataclass(cls)) and not self._orm.is_model_class(cls)

    def _fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in stored.items()}

    def _model_reference(self, tree: dict[str, Any]) -> tuple[type, Key]:
        return _class(tree, self._orm.is_model_class), tuple(self.decode(tree["v"]))

    def _pydantic(self, tree: dict[str, Any]) -> BaseModel:
        # Not validated again: a validator that changes its value would change it twice.
        cls = _class(tree, lambda cls: issubclass(cls, BaseModel))
        fields = self._fields(tree["v"])
        fit_model(cls, fields, tree.get("irregular"))
        model: BaseModel = cls.model_construct(_fields_set=set(tree["set"]), **fields)
        model.__dict__.update((name, value) for name, value in fields.items() if name in cls.model_fields)
        if model.__pydantic_private__ is not None:
            model.__pydantic_private__.update(self._fields(tree["private"]))
        return model


def _class(tree: dict[str, Any], is_of_kind: Callable[[type], bool]) -> Any:
    cls = find(tree["class"])
    if not is_of_kind(cls):
        raise PayloadError(f"A payload names {tree['class']} as a stored {tree['$']}, which that class is not.")
    return cls


def _rebuild(cls: type, fields: dict[str, Any], tree: dict[str, Any]) -> Any:
    shape = shape_of(cls)
    if fields.keys() != shape.expected or shape.has_other_fields:
        shape.complete(fields, tree.get("irregular", ()))
    if shape.parameters is not None:
        shape.parameters.fit(fields, tree.get("names"))
    instance: Any = object.__new__(cls)
    if not _has_slots(cls):
        vars(instance).update(fields)
        return instance
    # Straight to where each was read from, so that no setter runs twice. A removed field may have no place left.
    for name, value in fields.items():
        if isinstance(slot := getattr(cls, name, None), MemberDescriptorType):
            slot.__set__(instance, value)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = value
    return instance


@lru_cache(maxsize=1024)
def _has_slots(cls: type) -> bool:
    return not cls.__dictoffset__ or any(
        isinstance(m, MemberDescriptorType) for base in cls.__mro__ for m in vars(base).values()
    )


def texts_in(body: Any) -> Iterator[str]:
    """A payload's values and the keys of its dicts, as an error might quote them. The names of fields are left out."""
    return _texts(list(body.values()) if type(body) is dict else body)


def _texts(tree: Any) -> Iterator[str]:
    if type(tree) is list:
        for child in tree:
            yield from _texts(child)
    elif type(tree) is not dict:
        if tree is not None and type(tree) is not bool:
            yield str(tree)
    elif (tag := tree.get("$")) is None:
        yield from _texts([*tree, *tree.values()])
    elif tag in ("object", "pydantic"):
        yield from _texts([*tree["v"].values(), *tree.get("private", {}).values()])
    elif tag not in ("model", "member"):
        yield from _texts([tree["v"], tree.get("keys")])
        if tag in SCALARS_BY_TAG:
            with suppress(ValueError, LookupError):  # what cannot be loaded is quoted only as it is stored
                yield from _spellings(SCALARS_BY_TAG[tag].load(tree["v"]))


def _spellings(value: object) -> list[str]:
    if isinstance(value, bytes):
        return [repr(value)[2:-1], value.decode(errors="replace"), value.hex()]
    return [str(value), repr(value)]
