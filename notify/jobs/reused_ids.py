"""SQLite gives a deleted row's id to the next row. A job that named the old row must not be handed the new one."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, select

from notify.context import current_app
from notify.errors import NotifyError
from notify.jobs.dispatcher import Dispatcher
from notify.jobs.envelope import NewJob
from notify.jobs.keys import digest
from notify.jobs.writes import Write
from notify.orm.adapter import Key, Orm
from notify.orm.holds import Transaction
from notify.orm.sqlalchemy.deletions import on_delete
from notify.store import tables
from notify.store.inserts import upsert
from notify.store.sql import is_listed

log = logging.getLogger("notify")
_KEPT_SECONDS = 2 * 365 * 86400
_keys = tables.keys
_NOTED = select(_keys.c.name, _keys.c.owner).where(is_listed(_keys.c.name, "sqlite"))


def name_of(orm: Orm, model: Any, key: Key | None) -> str | None:
    """None for a key of a kind that no database hands out again."""
    if key is None or len(key) != 1 or type(key[0]) is not int:
        return None
    return f"deleted:{digest(orm.table_of(model), key[0])}"


def deleted_at(connection: Connection, names: Collection[str]) -> dict[str, float]:
    return {name: float(moment) for name, moment in connection.execute(_NOTED, {"ids": list(names)})}


def _has_jobs(connection: Connection) -> bool:
    return any(connection.scalar(select(table.c.id).limit(1)) for table in (tables.jobs, tables.failed_jobs))


class NoteDeleted(Write, tag="note_deleted"):
    names: list[str]
    at: float

    def apply(self, connection: Connection, dispatcher: Dispatcher, now: float) -> Sequence[NewJob]:
        rows = [{"name": name, "owner": repr(self.at), "expires_at": self.at + _KEPT_SECONDS} for name in self.names]
        upsert(connection, _keys, rows)
        return ()


class _NoteDeleted:
    def cares(self) -> bool:
        try:
            app = current_app()
            return bool(
                app.store.is_sqlite and (app.queue.links or (app.store.has_tables() and app.store.query(_has_jobs)))
            )
        except NotifyError:
            return False  # the user's delete must not fail for it

    def name_of(self, model: Any) -> str | None:
        try:
            orm = current_app().orm
        except NotifyError:
            return None
        return name_of(orm, model, orm.key_of(model)) if orm.is_model_class(type(model)) else None

    def __call__(self, names: Sequence[str], transaction: Transaction | None) -> None:
        app = current_app()
        try:
            app.dispatcher.follow(NoteDeleted(list(names), app.clock.now()), transaction, None, raises=False)
        except NotifyError as error:
            log.error("A deleted model could not be noted for the jobs that name it: %s", error)


on_delete(object, _NoteDeleted())
