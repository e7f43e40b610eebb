"""The Django adapter identifies, checks, loads and streams models."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, router
from django.db.models import Manager, Model, QuerySet
from django.db.transaction import atomic

from notify.errors import NotFound, PayloadError, StoreError, UsageError
from notify.orm.base import DeletionListener, Key, T
from notify.orm.callbacks import CommitCallback, Transaction, forwarded
from notify.orm.django import async_queries, compat, homes, signals, transactions
from notify.orm.django.databases import ask, split_table
from notify.orm.django.homes import origin_of
from notify.orm.homes import HOME, Place, Places, may_hide_rows
from notify.store.database import Store
from notify.store.dialects import chunks

if TYPE_CHECKING:
    from notify.jobs.runtime import Runtime


class DjangoOrm:
    def __init__(self, store: Store, app: "Runtime") -> None:
        self._store = store
        self._places = Places(app)

    def is_model_class(self, cls: type) -> bool:
        return issubclass(cls, Model)

    def key_of(self, model: Any) -> Key | None:
        key = model._meta.pk.to_python(model.pk)
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        return None if None in parts else parts

    def table_of(self, model: Any) -> str:
        return _table_of(model._meta.model)

    def place_of(self, model: Any) -> Place:
        if (origin := origin_of(model)) is None:
            return HOME
        compare = partial(homes.compare, origin, model._meta.model)
        return self._places.find(origin, model._meta.model, compare, is_usual=origin == (DEFAULT_DB_ALIAS, None))

    def source_of(self, model: Any) -> str | None:
        return None if (origin := origin_of(model)) is None else ascii(origin)

    def reusing_database(self, model: Any) -> str | None:
        alias: str | None = model._state.db
        return alias if alias and may_reuse_keys(model._meta.model, alias) else None

    def may_reuse_key(self, model: Any) -> bool:
        return self.reusing_database(model) is not None

    def names_of(self, cls: type) -> Collection[str]:
        return cls.__name__, _table_of(cls)

    def is_deleted(self, model: Any) -> bool:
        return not model._state.adding and self.key_of(model) is None

    def watch_deletes(self, cls: type, listener: DeletionListener) -> None:
        signals.on_delete(cls, listener)

    def check_loadable(self, models: Iterable[Any], transaction: Transaction | None) -> None:
        for model in models:
            name = type(model).__name__
            if model._state.adding or self.key_of(model) is None:
                raise PayloadError(
                    f"This {name} is not saved, or is deleted, so a worker could not load it. Save it first, pass the "
                    "values you need, or send a notification with snapshot=True."
                )
            self.place_of(model).check(
                name,
                'If that depends on the tenant, set NOTIFY["tenancy"] and send inside that tenant. '
                "Otherwise write a database router, whose db_for_read also names any replica.",
            )

    def load(self, cls: Any, keys: Collection[Key], into: object = None) -> dict[Key, Any]:
        # Not from a replica, which may not have the row yet.
        rows = cls._base_manager.using(router.db_for_write(cls))
        if not keys:  # the caller wants to know whether the table can be read at all
            rows.exists()
        return {self.key_of(model) or (): model for chunk in _pks(keys) for model in rows.filter(pk__in=chunk)}

    def hidden(self, cls: Any, keys: Collection[Key]) -> Collection[Key]:
        connection = connections[router.db_for_write(cls)]

        def views() -> list[str]:
            with connection.cursor() as cursor:
                return [each.name for each in connection.introspection.get_table_list(cursor) if each.type == "v"]

        for each in (cls, *cls._meta.get_parent_list()):
            schema, table = split_table(connection, each)
            if may_hide_rows(connection.vendor, partial(ask, connection), views, table, schema):
                return keys
        rows: Any = QuerySet(cls, using=connection.alias).order_by().values_list("pk", flat=True)  # past any filter
        found = {pk if isinstance(pk, tuple) else (pk,) for chunk in _pks(keys) for pk in rows.filter(pk__in=chunk)}
        return [key for key in keys if key in found]

    def find(self, cls: Any, key: str, job_session: object) -> Any:
        try:
            return cls._base_manager.get(pk=tuple(key.split(",")) if hasattr(cls._meta.pk, "fields") else key)
        except cls.DoesNotExist:
            raise NotFound(f"There is no {cls.__name__} with the key {key!r}.") from None
        except (ValidationError, ValueError):
            raise UsageError(f"{key!r} is not a key of {cls.__name__}.") from None

    def job_session(self) -> "NoSession":
        return NoSession()

    def reading(self, model: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def refreshing(self, items: Sequence[T], models: Sequence[Any]) -> Iterable[T]:
        return items

    def is_query(self, value: object) -> bool:
        return isinstance(value, QuerySet | Manager)

    def pages(
        self, query: Any, size: int, transaction: Transaction | None, models: Sequence[Any] = ()
    ) -> Iterator[list[Any]]:
        pages = _pages(query.all(), size)

        def next_page() -> list[Any] | None:
            try:
                return next(pages, None)
            except DatabaseError as error:
                raise StoreError(f"The query for recipients failed: {str(error).splitlines()[0]}.") from None

        while (page := async_queries.query(next_page)) is not None:
            yield page

    def refuse_unawaited(self, models: Sequence[Any], async_name: str) -> None:
        pass

    def transaction(
        self, models: Sequence[Any], session: Any, async_name: str, *, tentative: bool = False
    ) -> Transaction | None:
        joined = transactions.find(models, session, self._store) or forwarded(session, tentative)
        return joined or (async_queries.forwarded_transaction() if session is None else None)

    def after_callers_write(self, label: str | None, work: Callable[[], object]) -> bool:
        writer = transactions.writer(self._store) if self._store.is_sqlite else None
        if writer is not None:
            writer.hold(CommitCallback(label, work, work))
        return writer is not None

    def close(self) -> None:
        pass

    def after_fork(self) -> None:
        pass


def may_reuse_keys(cls: Any, alias: str) -> bool:
    """The SQLite tables that Django makes itself have AUTOINCREMENT keys."""
    return not cls._meta.concrete_model._meta.managed and connections[alias].vendor == "sqlite"


def _pks(keys: Collection[Key]) -> Iterable[list[Any]]:
    return chunks(key[0] if len(key) == 1 else key for key in keys)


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
