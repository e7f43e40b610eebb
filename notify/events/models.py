"""These events are dispatched for ORM models that opt in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from notify.context import current_app
from notify.events.bus import Event
from notify.orm.base import Kind
from notify.orm.sqlalchemy.model_events import on_change

M = TypeVar("M")


class EmitsEvents:
    """This mixin has `ModelCreated`, `ModelUpdated` and `ModelDeleted` dispatched for a model."""

    __slots__ = ()


class Change(NamedTuple):
    old: Any
    new: Any


@dataclass
class ModelEvent(Event, Generic[M]):
    __notify_of_model__: ClassVar[bool] = True
    model: M


@dataclass
class ModelCreated(ModelEvent[M]):
    pass


@dataclass
class ModelUpdated(ModelEvent[M]):
    changes: dict[str, Change] = field(repr=False)
    """The changes hold the old and new value of each column that changed, by attribute."""


@dataclass
class ModelDeleted(ModelEvent[M]):
    """This event follows a deletion. For a queued listener `model` is None, since it cannot be loaded again."""

    values: dict[str, Any] = field(repr=False)
    """The values are the model's columns as they last were."""


_EVENTS: dict[Kind, type[ModelEvent[Any]]] = {"created": ModelCreated, "updated": ModelUpdated, "deleted": ModelDeleted}


class _Announcer:
    def cares(self, kind: Kind) -> bool:
        return bool(current_app().events.hears(_EVENTS[kind]))

    def __call__(self, kind: Kind, model: Any, columns: Sequence[tuple[str, Any, Any]], session: Any) -> None:
        event: ModelEvent[Any]
        if kind == "created":
            event = ModelCreated(model)
        elif kind == "updated":
            event = ModelUpdated(model, {name: Change(old, new) for name, old, new in columns})
        else:
            event = ModelDeleted(model, {name: old for name, old, _ in columns})
        current_app().events.announce_on_commit(
            event, replace(event, model=None) if kind == "deleted" else event, session
        )


announcer = _Announcer()
on_change(EmitsEvents, announcer)
