"""SQLite gives a deleted row's id to the next row. A job that named the old row must not be handed the new one.

So a note says when the old row was last known to be gone: at its delete, or when its id was handed out again.
"""

import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from notify.context import current_app
from notify.errors import NotifyError
from notify.jobs import keys
from notify.jobs.envelope import NewJob
from notify.jobs.runtime import Runtime
from notify.jobs.writes import Write
from notify.orm.base import Key
from notify.orm.callbacks import CommitCallback, Transaction
from notify.orm.sqlalchemy.model_hooks import on_delete
from notify.store import tables
from notify.store.database import Store
from notify.store.dialects import upsert

if TYPE_CHECKING:
    from notify.jobs.enqueue import Enqueuer

_KEPT_SECONDS = 2 * 365 * 86400
_in_use: "weakref.WeakKeyDictionary[Store, set[type]]" = weakref.WeakKeyDictionary()


class Note(Write, tag="note_gone"):
    names: list[str]
    at: float

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        rows = [{"name": name, "owner": repr(self.at), "expires_at": self.at + _KEPT_SECONDS} for name in self.names]
        upsert(connection, tables.keys, rows)
        return ()


def name_of(app: Runtime, model: Any, key: Key | None) -> str | None:
    """None for a key that its database does not hand out again."""
    if key is None or len(key) != 1 or type(key[0]) is not int or not (database := app.orm.reusing_database(model)):
        return None
    # Tenants may each have a database with the same tables.
    return f"deleted:{keys.digest(app.orm.table_of(model), key[0], *([database] if app.tenants.tenancy else []))}"


def gone_at(app: Runtime, names: Collection[str]) -> dict[str, float]:
    found = app.store.read_alone(lambda connection: keys.holders(connection, list(names), app.clock.now()))
    return {name: float(moment) for name, moment in found.items()}


def note_use(app: Runtime, enqueuer: "Enqueuer", models: Iterable[Any], transaction: Transaction | None) -> None:
    """Say that jobs name rows of these models' tables. Inserts into other tables then need no note."""
    known = _in_use.setdefault(app.store, set())
    new = {type(model): model for model in models if type(model) not in known}
    if not (names := [_use_name(app, model) for model in new.values() if app.orm.reusing_database(model)]):
        known.update(new)
        return
    write = Note(names, app.clock.now())
    enqueuer.refuse_if_closed()
    if transaction is not None and (transaction.is_busy or transaction.connection_to(app.store)):
        enqueuer.follow(write, transaction, None)
        transaction.hold(CommitCallback(None, lambda: known.update(new)))
    elif app.store.transact(lambda c: write.apply(c, enqueuer, write.at) or c.engine is app.store.engine):
        known.update(new)


def _use_name(app: Runtime, model: Any) -> str:
    return f"in_jobs:{keys.digest(app.orm.table_of(model))}"


def _has_jobs(connection: Connection) -> bool:
    return any(connection.scalar(select(table.c.id).limit(1)) for table in (tables.jobs, tables.failed_jobs))


class ReusedIdListener:
    """Whatever goes wrong here is passed over: the user's own write must not fail for it."""

    def cares(self, reuses_keys: bool) -> bool:
        try:
            app = current_app() if reuses_keys else None
            return bool(app and (app.queue.clients or (app.store.has_tables() and app.store.query(_has_jobs))))
        except NotifyError:
            return False

    def name_of(self, model: Any) -> str | None:
        try:
            app = current_app()
            name = name_of(app, model, app.orm.key_of(model)) if app.orm.is_model_class(type(model)) else None
            return name if name and (app.tenants.tenancy or not app.orm.place_of(model).scope) else None
        except NotifyError:
            return None

    def __call__(self, names: Sequence[str], transaction: Transaction | None) -> None:
        app = current_app()
        app.enqueuer.record(Note(list(names), app.clock.now()), transaction)

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        try:
            app = current_app()
            uses = {type(m): _use_name(app, m) for m in models if app.orm.is_model_class(type(m))}
            if not (uses and app.orm.reusing_database(models[0]) and app.store.has_tables()):
                return
            in_use = app.store.query(lambda c: keys.holders(c, list(set(uses.values())), app.clock.now()))
        except NotifyError:
            return
        names = [name for model in models if uses[type(model)] in in_use and (name := self.name_of(model))]
        if names and self.cares(True):
            self(names, transaction)


on_delete(object, ReusedIdListener())
