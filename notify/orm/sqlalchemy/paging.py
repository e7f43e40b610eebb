"""Reads a query for models a page at a time, by primary key."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, inspect, select, tuple_
from sqlalchemy.orm import Mapper, Query, Session, aliased
from sqlalchemy.orm.attributes import instance_state

from notify.errors import UsageError
from notify.orm.base import Key
from notify.store.dialects import chunks


def among(columns: Sequence[Any], keys: Sequence[Key]) -> ColumnElement[bool]:
    return columns[0].in_([key[0] for key in keys]) if len(columns) == 1 else tuple_(*columns).in_(keys)


class Pager:
    """Each page may be read through another session. Rows that come or go meanwhile shift no others."""

    def __init__(self, statement: Any, size: int) -> None:
        """`statement` is a select() or a legacy Query."""
        [first, *others] = statement.column_descriptions
        self._entity: Any = first.get("entity")
        if others or self._entity is None or first["expr"] is not self._entity:
            raise UsageError("send_to_many needs a query for whole models of one class, such as select(User).")
        self.mapper: Mapper[Any] = inspect(self._entity).mapper
        self._size = size
        self._key = _key_of(self._entity)
        unlimited = statement.limit(None).offset(None)
        self._limited = None if _as_select(statement).compare(_as_select(unlimited)) else statement
        self._rows = unlimited.order_by(None).order_by(*self._key)
        self._after: Key | None = None
        self._chosen: Iterator[list[Key]] | None = None

    def next_page(self, session: Session) -> list[Any]:
        """Empty at the end."""
        return self._next_by_key(session) if self._limited is None else self._next_chosen(session, self._limited)

    def _next_by_key(self, session: Session) -> list[Any]:
        rows, key, after = self._rows, self._key, self._after
        if after is not None:
            # The first column alone too, since MySQL uses no index to compare rows.
            rows = (
                rows.where(key[0] > after[0]) if len(key) == 1 else rows.where(key[0] >= after[0], tuple_(*key) > after)
            )
        models = _models(session, rows.limit(self._size))
        if models:
            self._after = instance_state(models[-1]).identity
        return models

    def _next_chosen(self, session: Session, limited: Any) -> list[Any]:
        # A LIMIT is applied once: asked again, it could keep other rows.
        if self._chosen is None:
            keys = session.execute(select(*_key_of(aliased(self._entity, limited.subquery()))))
            self._chosen = chunks(dict.fromkeys(map(tuple, keys)), self._size)
        for chunk in self._chosen:
            if models := _models(session, self._rows.where(among(self._key, chunk))):
                return models
        return []


def _as_select(query: Any) -> Any:
    return query.statement if isinstance(query, Query) else query


def _models(session: Session, query: Any) -> list[Any]:
    # A Query is run as it is: the select() of its union has lost the model.
    return query.with_session(session).all() if isinstance(query, Query) else list(session.scalars(query).unique())


def _key_of(entity: Any) -> list[Any]:
    mapper = inspect(entity).mapper
    return [getattr(entity, mapper.get_property_by_column(column).key) for column in mapper.primary_key]
