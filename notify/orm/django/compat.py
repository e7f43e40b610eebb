"""This module has every use of Django's private or undocumented parts. A test of each fails when it changes."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial, wraps
from gettext import NullTranslations
from itertools import chain
from typing import Any, cast

from asgiref.local import Local
from asgiref.sync import SyncToAsync, ThreadSensitiveContext, _restore_context
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.models.deletion import Collector
from django.db.models.query import ModelIterable, RawModelIterable
from django.db.models.signals import post_delete
from django.utils.translation import trans_real

from notify._util.text import is_ours

_collector: ContextVar[Any] = ContextVar("notify_collector", default=None)


def is_under_test() -> bool:
    """The process is under test while Django's test environment is set up."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def catalog(language: str) -> NullTranslations:
    return trans_real.translation(language)


def submit_to_query_thread(call: Callable[[], object]) -> None:
    """The call is queued on the thread that runs the queries of async code."""
    SyncToAsync.single_thread_executor.submit(call)


@contextmanager
def querying_on(executor: ThreadPoolExecutor, variables: Context) -> Iterator[None]:
    """Async code in this block runs its queries on that executor, and sees those context variables."""
    tokens = [variable.set(value) for variable, value in variables.items() if variable.get(None) is not value]
    _restore_context(variables)  # or an asgiref Local would show only on the thread that set it
    own = ThreadSensitiveContext()  # type: ignore[no-untyped-call, unused-ignore]
    SyncToAsync.context_to_thread_executor[own] = executor
    tokens.append(SyncToAsync.thread_sensitive_context.set(own))
    try:
        yield
    finally:
        for token in reversed(tokens):
            token.var.reset(token)


def renew_thread_state() -> None:
    """Django's thread-local connections and its query thread are made anew, for after gevent has patched threads."""
    vars(connections)["_connections"] = Local(thread_critical=True)
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(1)


def before_first_statement(listener: Callable[[Any], object]) -> None:
    """The listener gets each connection as it opens, ahead of every receiver of `connection_created`."""
    prepare = BaseDatabaseWrapper.init_connection_state

    @wraps(prepare)
    def init_connection_state(self: Any) -> None:
        listener(self)
        prepare(self)

    BaseDatabaseWrapper.init_connection_state = init_connection_state  # type: ignore[method-assign]


def on_read(listener: Callable[[str], Callable[[Any], object] | None]) -> None:
    """The listener gets the alias of each query that finds models. If it returns a function, that gets each model."""

    def wrap(read: Any) -> Any:
        @wraps(read)
        def iterate(self: Any) -> Iterator[Any]:
            models = read(self)
            if (first := next(models, None)) is None:
                return
            if (note := listener(first._state.db)) is None:
                yield from chain([first], models)
                return
            known = getattr(self.queryset, "_known_related_objects", {}).values()
            read_before = {id(model) for models_by_key in known for model in models_by_key.values()}
            for model in chain([first], models):
                for each in _with_selected(model, read_before):
                    note(each)
                yield model

        return iterate

    for iterable in (ModelIterable, RawModelIterable):
        iterable.__iter__ = wrap(iterable.__iter__)  # type: ignore[method-assign]


def _with_selected(model: Any, read_before: set[int]) -> list[Any]:
    """The list has the model, and those that `select_related` has read with it."""
    found = [model]
    for each in found:
        for related in vars(each._state).get("fields_cache", {}).values():
            if isinstance(related, Model) and id(related) not in read_before and all(related is not f for f in found):
                found.append(related)
    return found


def after_refresh(listener: Callable[[Any], object]) -> None:
    """The listener gets each model that `refresh_from_db` has read whole."""
    refresh = Model.refresh_from_db

    @wraps(refresh)
    def refresh_from_db(self: Any, using: Any = None, fields: Any = None, from_queryset: Any = None) -> None:
        refresh(self, using, fields, from_queryset)
        if fields is None:
            listener(self)

    Model.refresh_from_db = refresh_from_db  # type: ignore[method-assign]


def after_bulk_create(listener: Callable[[list[Any], list[Any]], object]) -> None:
    """The listener gets the models of each `bulk_create`, and those of them that are sure to be new and had no key."""
    create = QuerySet.bulk_create

    @wraps(create)
    def bulk_create(self: Any, objs: Any, *arguments: Any, **named: Any) -> Any:
        may_exist = any(arguments[1:]) or named.get("ignore_conflicts") or named.get("update_conflicts")
        objs = list(objs)
        new = [] if may_exist else [model for model in objs if model.pk is None]
        if created := create(self, objs, *arguments, **named):
            listener(created, new)
        return created

    QuerySet.bulk_create = bulk_create  # type: ignore[method-assign]


def follow_deletes() -> None:
    """Each delete is noted while it runs, for `deleted_with`."""
    run = Collector.delete

    @wraps(run)
    def delete(self: Any) -> Any:
        token = _collector.set(self)
        try:
            return run(self)
        finally:
            _collector.reset(token)

    Collector.delete = delete  # type: ignore[method-assign]


def deleted_with(model: Any) -> list[Any]:
    """The first model of a class stands for all at its `post_delete`, when their rows are gone. Any other is alone.

    So is each if the user's receivers get that signal too, since they may still send to it or to its topic.
    """
    collector = _collector.get()
    models: list[Any] = collector and collector.data.get(type(model))
    if not (isinstance(models, list) and models and models[0] is model):
        return [model]
    receivers = chain(*cast(Any, post_delete)._live_receivers(type(model)))
    return models if all(is_ours(str(getattr(each, "__module__", ""))) for each in receivers) else [model]


def connect_first(signal: Any, receiver: Callable[..., object]) -> None:
    """The receiver is connected for every sender, ahead of those that are connected already."""
    signal.connect(receiver, weak=False)
    signal.receivers.insert(0, signal.receivers.pop())
    signal.sender_receivers_cache.clear()


def yields_models(rows: Any) -> bool:
    """A queryset gives whole models unless it uses `values()` or `values_list()`."""
    return rows._iterable_class is ModelIterable


def can_filter(rows: Any) -> bool:
    """A queryset qualifies if it can be filtered and ordered further, and still mean the same rows."""
    query = rows.query
    return not (query.is_sliced or query.combinator or query.distinct_fields)


def atomic_blocks(connection: Any) -> list[Any]:
    """The open `atomic` blocks are listed, outermost first."""
    return list(connection.atomic_blocks)


def in_transaction(connection: Any) -> bool:
    """A connection is in a transaction inside `atomic`, or with autocommit off. Asking does not connect."""
    return bool(connection.in_atomic_block or (connection.connection is not None and not connection.autocommit))


def reports_commit(connection: Any) -> bool:
    """A commit is reported if an `atomic` block makes it, and so runs its callbacks."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def check_usable(connection: Any) -> None:
    """The connection is opened, unless its transaction has failed: that raises."""
    connection.validate_no_broken_transaction()
    connection.ensure_connection()


def in_test_case(connection: Any) -> bool:
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def savepoint_under_test(connection: Any) -> str | None:
    """The savepoint of the user's outermost block stands for the transaction in a TestCase."""
    blocks = zip(connection.atomic_blocks[1:], connection.savepoint_ids, strict=False)
    own = (savepoint for block, savepoint in blocks if savepoint and not block._from_testcase)
    return next(own, None) if in_test_case(connection) else None


def commit_callbacks(connection: Any) -> list[Any]:
    return [callback for _, callback, _ in connection.run_on_commit]


def on_commit_first(connection: Any, callback: Callable[[], object]) -> None:
    """The callback runs at the commit, ahead of all that are not of its own class."""
    connection.on_commit(callback)
    waiting = connection.run_on_commit
    place = len(waiting) - 1
    while place and not isinstance(waiting[place - 1][1], type(callback)):
        place -= 1
    waiting.insert(place, waiting.pop())


def around_commit(connection: Any, wrapper: Callable[[Any, Callable[[], None]], None]) -> None:
    """The wrapper gets the connection and the function that commits. A connection keeps its first wrapper."""
    if "notify_commit" not in vars(connection):
        connection.notify_commit = connection.commit = partial(wrapper, connection, connection.commit)


def after_savepoint_commit(connection: Any, listener: Callable[[Any, str], object]) -> None:
    """The listener gets the connection and each savepoint that it releases. A connection keeps its first listener."""
    if "savepoint_commit" in vars(connection):
        return
    release = connection.savepoint_commit

    def savepoint_commit(savepoint: str) -> None:
        release(savepoint)
        listener(connection, savepoint)

    connection.savepoint_commit = savepoint_commit
