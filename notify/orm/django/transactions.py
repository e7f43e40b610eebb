"""Sends follow `transaction.atomic`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.db import Error, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from sqlalchemy import Connection

from notify.errors import TransactionError
from notify.orm import callbacks
from notify.orm.callbacks import CommitCallback, Transaction
from notify.orm.django import compat, databases
from notify.store.database import Store


class _CommitHook:
    """Django tells of no rollback: it drops the callbacks of that block, and that is the sign."""

    def __init__(self, callback: CommitCallback, savepoint: str | None, waiting_keys: dict[str, str]) -> None:
        self._waiting_keys = waiting_keys
        self.pending = [callback]
        self.savepoint = savepoint
        self.when_dropped: Callable[[Iterable[CommitCallback]], None] = callbacks.discard

    def __call__(self) -> None:
        own, self.pending = self.pending, []
        self._waiting_keys.clear()
        callbacks.commit(own)

    def __del__(self) -> None:
        self.when_dropped(self.pending)


class JoinedAtomic(Transaction):
    def __init__(self, connection: Any) -> None:
        self.alias: str = connection.alias
        self._connection = connection
        self.waiting_keys = vars(connection).setdefault("notify_waiting_keys", {})

    def connection_to(self, store: Store) -> Connection | None:
        return databases.borrow(self.alias, store) if databases.holds(self.alias, store) else None

    def hold(self, callback: CommitCallback) -> None:
        connection = self._connection
        if callback.on_commit is None and callback.on_discard is None:
            return
        if not compat.reports_commit(connection):
            raise TransactionError(
                "With autocommit off, this send cannot learn of the commit. Turn it on and use transaction.atomic, "
                "or send after the commit with session=False."
            )

        hook = _CommitHook(callback, compat.savepoint_under_test(connection), self.waiting_keys)
        if hook.savepoint is None:
            compat.around_commit(connection, _commit)
            # Ahead of the user's callbacks, since one that raises stops those after it.
            compat.on_commit_first(connection, hook)
        else:
            compat.after_savepoint_commit(connection, _commit_under_test)
            connection.on_commit(hook)


def _hooks(connection: Any) -> list[_CommitHook]:
    return [hook for hook in compat.commit_callbacks(connection) if isinstance(hook, _CommitHook)]


def _commit(connection: Any, commit: Callable[[], None]) -> None:
    """Django also drops the callbacks if it loses the connection during the commit, or just after it."""
    try:
        commit()
    except BaseException as error:
        if not (isinstance(error, Error) and connection.is_usable()):  # else the server has refused it
            callbacks.doubt(callback for hook in _hooks(connection) for callback in hook.pending)
        raise
    for hook in _hooks(connection):
        hook.when_dropped = callbacks.commit
        del hook  # a later error's traceback may keep this frame


def _commit_under_test(connection: Any, savepoint: str) -> None:
    """A TestCase never commits, so there the outermost block of the user's own stands for the transaction."""
    for hook in _hooks(connection):
        if hook.savepoint == savepoint:
            hook()


def is_open(connection: Any) -> bool:
    if compat.in_test_case(connection):
        return compat.savepoint_under_test(connection) is not None
    return compat.in_transaction(connection)


def find(models: Sequence[Any], named: Any, store: Store) -> JoinedAtomic | None:
    if named is False:
        return None
    if named is not None:
        alias = named.alias if isinstance(named, BaseDatabaseWrapper) else named
        if not isinstance(alias, str) or alias not in connections:
            raise TransactionError("Under Django, session= takes a name in DATABASES, or False.")
        return JoinedAtomic(connections[alias]) if is_open(connections[alias]) else None
    found = [connection for connection in connections.all(initialized_only=True) if is_open(connection)]
    if len(found) > 1:
        homes = {router.db_for_write(type(model), instance=model) for model in models}
        found = (
            [each for each in found if each.alias in homes]
            or [each for each in found if databases.holds(each.alias, store)]
            or found
        )
    if len(found) > 1:
        raise TransactionError(
            f"{' and '.join(each.alias for each in found)} are both in a transaction, so this send cannot tell which "
            f"to follow. Pass session={found[0].alias!r}, or session=False to follow none."
        )
    return JoinedAtomic(found[0]) if found else None


def writer(store: Store) -> JoinedAtomic | None:
    """The writer is a transaction of this thread on the store's own database."""
    own = (each for each in connections.all(initialized_only=True) if databases.holds(each.alias, store))
    return next((JoinedAtomic(connection) for connection in own if is_open(connection)), None)
