"""This module tells whether a value has changed since it was encoded, far more cheaply than by encoding it again."""

from collections.abc import Collection
from dataclasses import is_dataclass
from itertools import chain
from operator import is_
from typing import Any

from pydantic import BaseModel

from notify._util.objects import Storable, fields_of
from notify.orm.base import Orm

_ATOMS = {str, int, float, bool, bytes, type(None)}


class ChangeDetector:
    """A detector records which objects a value holds, at every depth. Equality would miss `1` becoming `True`."""

    def __init__(self, value: object, orm: Orm) -> None:
        self._containers: list[Collection[Any]] = []
        self._objects: list[Any] = []
        seen, waiting = set(), [value]
        while waiting:
            value = waiting.pop()
            if type(value) in _ATOMS or id(value) in seen or orm.is_model_class(type(value)):
                continue
            seen.add(id(value))
            if issubclass(type(value), Storable | BaseModel) or is_dataclass(type(value)):
                self._objects.append(value)
                waiting += chain.from_iterable(_views_of(value))
            elif isinstance(value, dict | list | set | tuple | frozenset):
                views = [value, value.values()] if isinstance(value, dict) else [value]
                self._containers += views
                waiting += chain.from_iterable(views)
        views = self._views()
        self._sizes, self._members = list(map(len, views)), list(chain.from_iterable(views))

    def has_changed(self) -> bool:
        views = self._views()
        return list(map(len, views)) != self._sizes or not all(map(is_, chain.from_iterable(views), self._members))

    def _views(self) -> list[Collection[Any]]:
        views = self._containers.copy()
        for each in self._objects:
            views += _views_of(each)
        return views


def _views_of(instance: Any) -> tuple[Collection[Any], ...]:
    fields = fields_of(instance)
    if hasattr(type(instance), "__pydantic_fields_set__"):
        fields |= (instance.__pydantic_extra__ or {}) | (instance.__pydantic_private__ or {})
    return fields, fields.values()
