"""A notification is encoded again only if `via` has changed it, which this module finds out."""

import dataclasses
from collections.abc import Collection
from functools import cached_property, lru_cache
from itertools import chain
from operator import is_
from typing import Any

from pydantic import BaseModel

from notify._util.objects import Storable, fields_of
from notify.orm.base import Orm
from notify.payload.codec import has_slots

_ATOMS = {str, int, float, bool, bytes, type(None)}


class ChangeDetector:
    """A detector tells whether a value has changed since it was encoded, far more cheaply than encoding it again.

    It records which objects the value holds, at every depth. Equality would miss `1` becoming `True`.
    """

    def __init__(self, value: object, orm: Orm) -> None:
        self._containers: list[Collection[Any]] = []
        self._with_dict: list[Any] = []
        self._others: list[Any] = []
        seen, waiting = set(), [value]
        while waiting:
            value = waiting.pop()
            cls: Any = type(value)
            if cls in _ATOMS or id(value) in seen or orm.is_model_class(cls):
                continue
            seen.add(id(value))
            if issubclass(cls, Storable | BaseModel) or dataclasses.is_dataclass(cls):
                if not _is_its_dict(value):
                    self._others.append(value)
                    waiting += chain.from_iterable(_views_of(value))
                else:
                    self._with_dict.append(value)
                    waiting.append(vars(value))
            elif isinstance(value, tuple | frozenset):
                waiting += value  # only what it holds can change
            elif isinstance(value, dict | list | set):
                views = [value, value.values()] if isinstance(value, dict) else [value]
                self._containers += views
                waiting += chain.from_iterable(views)
        views = self._views()
        self._sizes, self._members = list(map(len, views)), list(chain(map(vars, self._with_dict), *views))

    def has_changed(self) -> bool:
        views = self._views() if self._others else self._containers
        members = chain(map(vars, self._with_dict), *views)
        return list(map(len, views)) != self._sizes or not all(map(is_, members, self._members))

    def _views(self) -> list[Collection[Any]]:
        return [*self._containers, *chain.from_iterable(map(_views_of, self._others))]


def _views_of(instance: Any) -> tuple[Collection[Any], ...]:
    fields = fields_of(instance)
    if hasattr(type(instance), "__pydantic_fields_set__"):
        fields |= (instance.__pydantic_extra__ or {}) | (instance.__pydantic_private__ or {})
    return fields, fields.values()


def _is_its_dict(instance: object) -> bool:
    """Return whether the instance's fields are just what its `__dict__` holds."""
    cls: type = type(instance)
    return not (has_slots(cls) or _has_cached_properties(cls))


@lru_cache(maxsize=1024)
def _has_cached_properties(cls: type) -> bool:
    return any(isinstance(member, cached_property) for base in cls.__mro__ for member in vars(base).values())
