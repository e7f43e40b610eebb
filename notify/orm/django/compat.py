"""Every use of a part of Django that is private or undocumented. A test of each fails when Django changes it."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from gettext import NullTranslations
from typing import Any

from asgiref.local import Local
from asgiref.sync import SyncToAsync
from django.db import connections
from django.db.models.query import ModelIterable
from django.utils.translation import trans_real


def is_under_test() -> bool:
    """Whether Django's test environment is set up."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def catalog(language: str) -> NullTranslations:
    return trans_real.translation(language)


def submit_to_query_thread(call: Callable[[], object]) -> None:
    """The call is queued on the thread that runs the queries of async code."""
    SyncToAsync.single_thread_executor.submit(call)


def renew_thread_state() -> None:
    """Django's thread-local connections and its query thread are made anew, for after gevent has patched threads."""
    vars(connections)["_connections"] = Local(thread_critical=True)
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(1)


def yields_models(rows: Any) -> bool:
    """Whether the queryset gives whole models, as it does without `values()` and `values_list()`."""
    return rows._iterable_class is ModelIterable


def can_filter(rows: Any) -> bool:
    """Whether the queryset can be filtered and ordered further, and still mean the same rows."""
    query = rows.query
    return not (query.is_sliced or query.combinator or query.distinct_fields)


def atomic_blocks(connection: Any) -> list[Any]:
    """The open `atomic` blocks, outermost first."""
    return list(connection.atomic_blocks)


def in_transaction(connection: Any) -> bool:
    """Whether the connection is inside `atomic` or has autocommit off. It does not connect."""
    return bool(connection.in_atomic_block or (connection.connection is not None and not connection.autocommit))


def reports_commit(connection: Any) -> bool:
    """Whether an `atomic` block will commit this transaction, and so run its callbacks."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def check_usable(connection: Any) -> None:
    """The connection is opened, unless its transaction has failed: that raises."""
    connection.validate_no_broken_transaction()
    connection.ensure_connection()


def in_test_case(connection: Any) -> bool:
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def savepoint_under_test(connection: Any) -> str | None:
    """The savepoint of the user's outermost block in a TestCase, where it stands for the transaction."""
    blocks = zip(connection.atomic_blocks[1:], connection.savepoint_ids, strict=False)
    own = (savepoint for block, savepoint in blocks if savepoint and not block._from_testcase)
    return next(own, None) if in_test_case(connection) else None


def commit_callbacks(connection: Any) -> list[Any]:
    return [callback for _, callback, _ in connection.run_on_commit]


def on_commit_first(connection: Any, callback: Callable[[], object]) -> None:
    """As `on_commit`, but the callback goes before all that are not of its own class."""
    connection.on_commit(callback)
    waiting = connection.run_on_commit
    place = len(waiting) - 1
    while place and not isinstance(waiting[place - 1][1], type(callback)):
        place -= 1
    waiting.insert(place, waiting.pop())


def after_savepoint_commit(connection: Any, listener: Callable[[Any, str], object]) -> None:
    """The listener gets the connection and each savepoint that it releases. A connection keeps its first listener."""
    if "savepoint_commit" in vars(connection):
        return
    release = connection.savepoint_commit

    def savepoint_commit(savepoint: str) -> None:
        release(savepoint)
        listener(connection, savepoint)

    connection.savepoint_commit = savepoint_commit
