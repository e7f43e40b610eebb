"""Copies are what a worker would get: values after their trip through the queue, and models that can be read."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec
from sqlalchemy import inspect
from sqlalchemy.orm.attributes import set_committed_value

from notify.errors import PayloadError
from notify.orm.base import Key, Orm
from notify.payload.codec import Decoder, Encoder


class Copies:
    """Models stay the test's own objects, since they may never have been saved."""

    def __init__(self, orm: Orm) -> None:
        self._orm = orm
        self._columns: list[tuple[Any, dict[str, Any]]] = []

    def of(self, value: Any) -> Any:
        encoder = Encoder(self._orm, "anotify")
        # A snapshot or notify_now stores no fields; any other send has been refused by now.
        with suppress(PayloadError):
            tree = msgspec.json.decode(encoder.json(value))
            models: defaultdict[tuple[type, Key], list[Any]] = defaultdict(list)
            for model in encoder.models:
                models[type(model), self._orm.key_of(model) or ()].append(model)
                self._remember(model)
            return Decoder(self._orm, lambda cls, key: models[cls, key].pop(0)).decode(tree)
        return value

    def _remember(self, model: Any) -> None:
        if (state := inspect(model, raiseerr=False)) is None:
            return  # only SQLAlchemy's models expire
        names = state.mapper.column_attrs.keys()
        source = model
        if state.detached and state.expired_attributes:
            source = self._orm.load(type(model), [state.identity]).get(state.identity, model)
        elif state.persistent and state.expired_attributes:
            getattr(model, next(iter(state.expired_attributes)))  # loads them all
        self._columns.append((model, {name: value for name, value in vars(source).items() if name in names}))
        self.revive()

    def revive(self) -> None:
        """A commit and a close leave a model unreadable. Give it back the values it had at the send."""
        for model, values in self._columns:
            state = inspect(model)
            if state.detached:
                for name in state.expired_attributes.intersection(values):
                    set_committed_value(model, name, values[name])
