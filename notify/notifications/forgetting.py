"""Erases what is stored about a recipient, and stops the deliveries that still wait.

No driver can search its queue by recipient. So a tombstone says when the recipient went, and a delivery from before
then is skipped when its turn comes. Someone who is later given the same id is not affected.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, delete, select, update

from notify.clock import id_floor
from notify.context import current_app
from notify.errors import NotifyError, StoreError
from notify.jobs import failed, keys
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.envelope import NewJob
from notify.jobs.writes import Write
from notify.notifications.keying import key_of
from notify.orm.holds import Transaction
from notify.store import tables
from notify.store.database import Store
from notify.store.inserts import upsert
from notify.store.sql import PRUNE_STEP, chunks, delete_listed, in_sqlite_transaction, is_listed, is_mysql
from notify.store.tables import deliveries, inbox
from notify.store.tables import forgotten as table

log = logging.getLogger("notify")
_SECOND_PASS_AFTER = 600


class Tombstone(NamedTuple):
    deleted_at: float
    erased_at: float
    """Set by `app.forget` alone, which stops snapshots too. A deleted model's "goodbye" must still go."""


def forget(connection: Connection, recipient: str, now: float, *, also: Iterable[str]) -> None:
    """On request. `also` are the keys of its preferences."""
    _forget(connection, [recipient], now, on_request=True)
    failed.erase_recipient(connection, recipient)
    connection.execute(delete(tables.preferences).where(tables.preferences.c.recipient.in_(list(also))))


def _forget(connection: Connection, recipients: Sequence[str], now: float, *, on_request: bool = False) -> None:
    _bury(connection, recipients, now, on_request=on_request)
    _erase(connection, recipients, "~")
    for chunk in chunks(recipients):
        for rows in (tables.preferences, tables.digests, tables.digest_items, tables.feeds, tables.broadcasts):
            connection.execute(delete(rows).where(rows.c.recipient.in_(chunk)))
    keys.release_recipients(connection, recipients)


def _bury(connection: Connection, recipients: Sequence[str], now: float, *, on_request: bool = False) -> None:
    times = {"deleted_at": now, "erased_at": now if on_request else 0}
    rows = [{"digest": keys.digest(recipient), "recipient": recipient, **times} for recipient in sorted(recipients)]
    upsert(connection, table, rows, replace=None if on_request else ["deleted_at", "recipient"])


def _erase(connection: Connection, recipients: Sequence[str], below_id: str) -> None:
    parts = tables.parts
    for chunk in chunks(recipients):
        # A part that awaits its receipt holds the payload of its fallback.
        awaited = select(parts.c.id).join(deliveries, deliveries.c.id == parts.c.delivery_id)
        own = awaited.where(deliveries.c.recipient.in_(chunk), deliveries.c.id < below_id)
        delete_listed(connection, parts, connection.scalars(own).all())
        for rows in (inbox, deliveries):
            connection.execute(delete(rows).where(rows.c.recipient.in_(chunk), rows.c.id < below_id))


class ForgetDeleted(Write, tag="forget_deleted"):
    recipients: list[str]
    at: float

    def apply(self, connection: Connection, dispatcher: Dispatcher, now: float) -> Sequence[NewJob]:
        _forget(connection, self.recipients, self.at)
        return ()

    def __str__(self) -> str:
        return f"erasing deleted recipients. Call app.forget() for each: {', '.join(self.recipients)}"


class _ForgetDeleted:
    """Databases reuse ids, so a deleted model's inbox must not wait for the next owner of its key.

    Whatever goes wrong here is logged: the user's delete must not fail for it.
    """

    def cares(self) -> bool:
        try:
            app = current_app()
            return app.notifier.fake is None and bool(app.queue.links or app.store.may_exist())
        except NotifyError as error:
            log.error("What is stored about a deleted recipient could not be erased: %s", error)
            return False

    def name_of(self, model: Any) -> str | None:
        try:
            return key_of(model)
        except Exception:
            return None  # then nothing can have been stored under its key

    def __call__(self, names: Sequence[str], transaction: Transaction | None) -> None:
        app = current_app()
        now = app.clock.now()

        write = ForgetDeleted(list(names), now)
        if not (app.queue.links or _may_have_stored(app.store)):
            return
        if transaction is None:
            app.dispatcher.held.write_late(write, None)
            return
        connection = transaction.connection_to(app.store)
        if connection is not None and is_mysql(connection):
            # Deleting ranges would lock gaps, and a deadlock there undoes the user's whole transaction.
            _try_inside(app.store, connection, lambda connection: _bury(connection, names, now))
        elif connection is not None and _try_inside(app.store, connection, lambda c: _forget(c, names, now)):
            return
        app.dispatcher.held.add(write, transaction, None, raises=False)


forget_deleted = _ForgetDeleted()


def _may_have_stored(store: Store) -> bool:
    try:
        return store.has_tables()
    except NotifyError:
        return True  # the write after the commit is retried


def _try_inside(store: Store, connection: Connection, write: Callable[[Connection], object]) -> bool:
    # On SQLite a failed statement spoils nothing, and a savepoint cannot be released while a RETURNING is unread.
    savepoint = None if store.is_sqlite else connection.begin_nested()
    try:
        store.inside(connection, write)
    except StoreError:
        if savepoint is not None:
            savepoint.rollback()
        elif not in_sqlite_transaction(connection):
            raise  # as on a full disk: the delete has been undone too
        return False
    if savepoint is not None:
        savepoint.commit()
    return True


def tombstones(connection: Connection, recipients: Collection[str]) -> dict[str, Tombstone]:
    by_digest = {keys.digest(recipient): recipient for recipient in recipients}
    rows = connection.execute(_tombstones_query(connection.dialect.name), {"ids": list(by_digest)}) if by_digest else ()
    return {by_digest[digest]: Tombstone(*times) for digest, *times in rows}


@cache
def _tombstones_query(dialect: str) -> Executable:
    return select(table.c.digest, table.c.deleted_at, table.c.erased_at).where(is_listed(table.c.digest, dialect))


def sweep(connection: Connection, now: float) -> int:
    """Erase what a worker wrote while the deleting transaction was still open."""
    due = select(table).where(table.c.recipient.is_not(None), table.c.deleted_at < now - _SECOND_PASS_AFTER)
    rows = connection.execute(due.limit(PRUNE_STEP // 5)).all()
    for row in rows:
        _erase(connection, [row.recipient], id_floor(row.deleted_at))
        unchanged = (table.c.digest == row.digest, table.c.deleted_at == row.deleted_at)
        connection.execute(update(table).where(*unchanged).values(recipient=None))
    return len(rows)
