"""Identifies, checks, loads and streams Django models."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cache
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DatabaseError, connections, router
from django.db.models import Manager, Model, QuerySet
from django.db.transaction import atomic

from notify.bridge import can_await, off_loop
from notify.errors import NotFound, PayloadError, StoreError, UsageError
from notify.orm.adapter import HOME, Key, Place
from notify.orm.django import compat, transactions
from notify.orm.holds import Hold, Transaction
from notify.orm.lending import lent
from notify.store.database import Store
from notify.store.sql import chunks


class DjangoOrm:
    def __init__(self, store: Store) -> None:
        self._store = store

    def is_model_class(self, cls: type) -> bool:
        return issubclass(cls, Model)

    def key_of(self, model: Any) -> Key | None:
        key = model._meta.pk.to_python(model.pk)
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        return None if None in parts else parts

    def table_of(self, model: Any) -> str:
        return _table_of(model._meta.model)

    def place_of(self, model: Any) -> Place:
        return HOME

    def reusing_database(self, model: Any) -> str | None:
        return None  # its SQLite keys are AUTOINCREMENT

    def hidden(self, cls: type, keys: Collection[Key]) -> Collection[Key]:
        return ()

    def names_of(self, cls: type) -> Collection[str]:
        return cls.__name__, _table_of(cls)

    def is_deleted(self, model: Any) -> bool:
        return not model._state.adding and self.key_of(model) is None

    def check_loadable(self, models: Iterable[Any], transaction: Transaction | None) -> None:
        for model in models:
            name, home = type(model).__name__, router.db_for_write(type(model))
            if model._state.adding or self.key_of(model) is None:
                raise PayloadError(
                    f"This {name} is not saved, or is deleted, so a worker could not load it. Save it first, pass the "
                    "values you need, or send a notification with snapshot=True."
                )
            if router.db_for_write(type(model), instance=model) != home:
                raise PayloadError(
                    f"This {name} is from the database {model._state.db!r}, but a worker would look in {home!r}. "
                    "Write a database router for it."
                )

    def load(self, cls: Any, keys: Collection[Key]) -> dict[Key, Any]:
        # Not from a replica, which may not have the row yet.
        rows = cls._base_manager.using(router.db_for_write(cls))
        wanted = (key[0] if len(key) == 1 else key for key in keys)
        return {self.key_of(model) or (): model for chunk in chunks(wanted) for model in rows.filter(pk__in=chunk)}

    def find(self, cls: Any, key: str, workspace: object) -> Any:
        try:
            return cls._base_manager.get(pk=tuple(key.split(",")) if hasattr(cls._meta.pk, "fields") else key)
        except cls.DoesNotExist:
            raise NotFound(f"There is no {cls.__name__} with the key {key!r}.") from None
        except (ValidationError, ValueError):
            raise UsageError(f"{key!r} is not a key of {cls.__name__}.") from None

    def workspace(self) -> "NoSession":
        return NoSession()

    def reading(self, model: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def is_query(self, value: object) -> bool:
        return isinstance(value, QuerySet | Manager)

    def pages(
        self, query: Any, size: int, transaction: Transaction | None, models: Sequence[Any] = ()
    ) -> Iterator[list[Any]]:
        pages, is_elsewhere = _pages(query.all(), size), can_await()

        def next_page() -> list[Any] | None:
            try:
                return next(pages, None)
            except DatabaseError as error:
                raise StoreError(f"The query for recipients failed: {str(error).splitlines()[0]}.") from None
            finally:
                if is_elsewhere:  # no request will end in that thread
                    connections.close_all()

        while (page := off_loop(next_page)) is not None:
            yield page

    def refuse_unawaited(self, models: Sequence[Any], twin: str) -> None:
        pass

    def transaction(
        self, models: Sequence[Any], session: Any, twin: str, *, tentative: bool = False
    ) -> Transaction | None:
        return transactions.find(models, session, self._store) or lent(session, tentative)

    def after_callers_write(self, label: str | None, work: Callable[[], object]) -> bool:
        writer = transactions.writer(self._store) if self._store.is_sqlite else None
        if writer is not None:
            writer.hold(Hold(label, work, work))
        return writer is not None

    def close(self) -> None:
        pass

    def after_fork(self) -> None:
        pass


def _pages(rows: Any, size: int) -> Iterator[list[Any]]:
    if not compat.yields_models(rows):
        raise UsageError("send_to_many needs whole models. Leave out values() and values_list().")
    if not compat.can_filter(rows):
        # These cannot be filtered further, and asked again they could keep other rows.
        # PostgreSQL's cursor must stay in one transaction, since PgBouncer may give the next another session.
        with atomic(rows.db, savepoint=False) if connections[rows.db].vendor == "postgresql" else nullcontext():
            keys = dict.fromkeys(model.pk for model in rows.iterator(size))
        whole = rows.model._base_manager.using(rows.db)
        yield from filter(None, (list(whole.filter(pk__in=chunk)) for chunk in chunks(keys, size)))
        return
    rest = rows = rows.order_by("pk")
    while page := list({model.pk: model for model in rest[:size]}.values()):  # a join may repeat a row
        yield page
        rest = rows.filter(pk__gt=page[-1].pk)


@cache
def _table_of(cls: Any) -> str:
    """A proxy, or a child that shares its parent's key, is the same recipient as that parent."""
    meta = cls._meta.concrete_model._meta
    parent = next((parent for parent, link in meta.parents.items() if link is meta.pk), None)
    return str(meta.db_table) if parent is None else _table_of(parent)


class NoSession:
    """A job commits as a view does: each statement, unless it uses `atomic`."""

    is_open = False

    @property
    def session(self) -> Any:
        raise UsageError("Under Django a job has no session. Use the models, and transaction.atomic.")

    def adopt(self, model: Any, *, shared: bool = True) -> Any:
        return deepcopy(model) if shared else model

    def adopt_all(self, models: Sequence[Any]) -> list[Any]:
        return list(models)

    def commit(self) -> None:
        pass

    rollback = refresh = finish = detach = close = commit
