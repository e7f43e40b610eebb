"""A tombstone records when a recipient or a row was deleted, so that nothing meant for it reaches its successor.

Databases hand out ids again, and no driver can search its queue. So a job is compared with the tombstones when its turn
comes: one that is older than the tombstone was meant for the former owner of the key.
"""

import sqlite3
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sqlalchemy import Connection, Executable, bindparam, exists, or_, select, update

from notify._util.clock import id_floor
from notify.context import current_app
from notify.errors import NotifyError, StoreError
from notify.jobs import keys
from notify.jobs.envelope import Envelope, NewJob
from notify.jobs.runtime import Runtime
from notify.jobs.writes import Write
from notify.orm.base import Deletion, Key
from notify.orm.callbacks import CommitCallback, Transaction
from notify.orm.sqlalchemy import bulk_inserts  # noqa: F401  (its hook reports to the listeners of `on_delete`)
from notify.orm.sqlalchemy.model_hooks import on_delete
from notify.store import tables
from notify.store.database import Store
from notify.store.dialects import Statement, by_primary_key, is_listed
from notify.store.rows import PRUNE_STEP, delete_some, upsert
from notify.store.tables import forgotten as table
from notify.tenancy import StoredTenant, TenantId, tenant_in, tenant_text

if TYPE_CHECKING:
    from notify.jobs.enqueue import Enqueuer

Row = tuple[str | int, ...]
"""A row goes by its table and id, and under tenancy also by its database."""
Subject = TypeVar("Subject", str, Row)
"""The subject of a tombstone is a recipient's key, a tenant or a row."""

FORGOTTEN = "forgotten"
TENANT = "tenant\t"
"""A tenant's subject is this and its id. No recipient's key has a tab."""

_ROWS_KEPT_SECONDS = 2 * 365 * 86400
ANY_TABLE = "in_jobs:any"
"""Jobs of 0.1 note no use. The migration leaves this key, whose owner is an id above those of all such jobs."""
_tenant_of = attrgetter("tenant")
_in_use: "weakref.WeakKeyDictionary[Store, set[type]]" = weakref.WeakKeyDictionary()


class Tombstone(NamedTuple):
    deleted_at: float
    erased_at: float = 0.0
    """Only `app.forget` sets this, and it stops snapshots too. A deleted model's "goodbye" must still go."""


WITH_TENANT = Tombstone(inf, inf)
"""A job from before its tenant was forgotten has this tombstone."""


def find(connection: Connection, subjects: Collection[Subject]) -> dict[Subject, Tombstone]:
    by_digest = {_digest(subject): subject for subject in subjects}
    rows = _find_query.run(connection, ids=list(by_digest)) if by_digest else ()
    return {by_digest[digest]: Tombstone(*times) for digest, *times in rows}


@Statement
def _find_query(dialect: str) -> Executable:
    return select(table.c.digest, table.c.deleted_at, table.c.erased_at).where(is_listed(table.c.digest, dialect))


def of_tenant(tenant: TenantId | StoredTenant) -> str:
    return f"{TENANT}{tenant_text(tenant)}"


def subjects_of(key: str) -> list[str]:
    """A recipient is also gone with the tenant that its key names."""
    return [key] if (tenant := tenant_in(key)) is None else [key, of_tenant(tenant)]


def of_jobs(connection: Connection, envelopes: Sequence[Envelope]) -> dict[str, Tombstone]:
    """Read what `of_job` needs for these jobs."""
    return find(connection, {key for each in envelopes for key in _keys_in(each) if key} | _tenants_in(envelopes))


def are_forgotten(connection: Connection, envelopes: Sequence[Envelope]) -> list[bool]:
    """Say of each job whether its tenant or recipient was erased after its call. One with neither costs no query."""
    gone = of_jobs(connection, envelopes)
    return [(found := of_job(gone, each)) is not None and each.created_at <= found.erased_at for each in envelopes]


def _tenants_in(envelopes: Sequence[Envelope]) -> set[str]:
    return {of_tenant(tenant) for tenant, _ in groupby(map(_tenant_of, envelopes)) if tenant is not None}


def of_job(gone: Mapping[str, Tombstone], envelope: Envelope) -> Tombstone | None:
    """Return the tombstone of a job's tenant, or else of its recipient."""
    tenants = gone.get(of_tenant(envelope.tenant)) if envelope.tenant is not None else None
    return WITH_TENANT if tenants and envelope.created_at <= tenants.erased_at else of_recipient(gone, envelope)


def of_recipient(gone: Mapping[str, Tombstone], envelope: Envelope) -> Tombstone | None:
    """Return the latest tombstone of a delivery's recipient or, for a `Recipient`, of its address."""
    return max((gone[key] for key in _keys_in(envelope) if key in gone), default=None) if gone else None


def _keys_in(envelope: Envelope) -> tuple[str, str]:
    return envelope.recipient or "", envelope.details.get("addressee", "")


def add(connection: Connection, subjects: Iterable[Subject], tombstone: Tombstone, *, sweep: bool = False) -> None:
    """A recipient's tombstone is kept for good, as its links are. With `sweep`, `to_sweep` lists the recipient."""
    row_expiry = tombstone.deleted_at + _ROWS_KEPT_SECONDS
    rows = [
        {"digest": _digest(each), "expires_at": None if isinstance(each, str) else row_expiry, **tombstone._asdict()}
        | ({"recipient": each} if sweep else {})
        for each in sorted(subjects)
    ]
    replace = ["deleted_at", "expires_at", *["recipient"] * sweep]
    upsert(connection, table, rows, replace=None if tombstone.erased_at else replace)


def _digest(subject: str | Row) -> str:
    return keys.digest(subject) if isinstance(subject, str) else keys.digest(*subject)


def to_sweep(connection: Connection, before: float) -> dict[str, Tombstone]:
    """Some recipients that were deleted before then are returned, each once. Only their digests stay."""
    due = select(table).where(table.c.recipient.is_not(None), table.c.deleted_at < before)
    rows = connection.execute(due.limit(PRUNE_STEP // 5)).all()
    time_of_delete = attrgetter("deleted_at")
    for deleted_at, own in groupby(sorted(rows, key=time_of_delete), time_of_delete):
        unchanged = table.c.digest.in_([row.digest for row in own]), table.c.deleted_at == deleted_at
        connection.execute(by_primary_key(update(table), table).where(*unchanged).values(recipient=None))
    return {row.recipient: Tombstone(row.deleted_at, row.erased_at) for row in rows}


def prune(connection: Connection, now: float) -> int:
    return delete_some(connection, table, table.c.expires_at < now)


def rows_deleted_at(app: Runtime, models: Mapping[Key, Any]) -> dict[Key, float]:
    """The result says when the row that had each model's key before it was deleted."""
    rows = {row: key for key, model in models.items() if (row := _row_of(app, model, key))}
    if app.tenants.current() is None:  # from before tenancy was set, a row's tombstone names no database
        rows |= {row[:2]: key for row, key in rows.items()}
    found = app.store.read_alone(lambda connection: find(connection, rows)) if rows else {}
    return {rows[row]: found[row].deleted_at for row in sorted(found, key=found.__getitem__)}


def _row_of(app: Runtime, model: Any, key: Key | None) -> Row | None:
    """The result is None for a key that its database does not hand out again."""
    if key is None or len(key) != 1 or type(key[0]) is not int or not (database := app.orm.reusing_database(model)):
        return None
    # Tenants may each have a database with the same tables.
    return app.orm.table_of(model), key[0], *([database] if app.tenants.tenancy else [])


class RowsDeleted(Write, tag="rows_deleted"):
    rows: list[Row]
    at: float

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        add(connection, self.rows, Tombstone(self.at))
        return ()


class TablesInUse(Write, tag="tables_in_use"):
    names: list[str]

    def apply(self, connection: Connection, enqueuer: "Enqueuer", now: float) -> Sequence[NewJob]:
        rows = [{"name": name, "owner": "", "expires_at": now + _ROWS_KEPT_SECONDS} for name in self.names]
        upsert(connection, tables.keys, rows)
        return ()


def note_use(app: Runtime, enqueuer: "Enqueuer", models: Iterable[Any], transaction: Transaction | None) -> None:
    """The store is told that jobs name rows of these models' tables. Rows of other tables need no tombstone."""
    known = _in_use.setdefault(app.store, set())
    samples = {type(model): model for model in models if type(model) not in known}
    if not (new := [cls for cls, model in samples.items() if app.orm.may_reuse_key(model)]):
        return
    write = TablesInUse([use_keys(app.orm.table_of(cls)).in_jobs for cls in new])
    enqueuer.refuse_if_closed()
    if transaction is not None and (transaction.is_busy or transaction.connection_to(app.store)):
        enqueuer.follow(write, transaction, None)
        transaction.hold(CommitCallback(None, lambda: known.update(new)))
    elif app.store.transact(lambda c: write.apply(c, enqueuer, app.clock.now()) or c.engine is app.store.engine):
        known.update(new)


class UseKeys(NamedTuple):
    """Each of these keys is held once something names one of a table's rows."""

    in_jobs: str
    in_lists: str
    """While this one is held, the table's rows get tombstones even if no job waits."""
    in_topics: str


@lru_cache(maxsize=1024)
def use_keys(table: str) -> UseKeys:
    return UseKeys(*(f"{use}:{keys.digest(table)}" for use in ("in_jobs", "in_lists", "in_topics")))


def uses_of(app: Runtime, table: str, deletion: Deletion | None = None) -> dict[str, str]:
    """Return the owners of those of the table's `use_keys` that are held, and that of `ANY_TABLE`."""
    at_hand, known = deletion or (None, {})
    if table not in known:
        known[table] = _held(app, (*use_keys(table), ANY_TABLE), at_hand)
    return known[table]


def _held(app: Runtime, names: Sequence[str], at_hand: Connection | None = None) -> dict[str, str]:
    """Each delete and insert of the user's asks this, and SQLAlchemy would take several times as long as SQLite."""

    def read(connection: Connection) -> dict[str, str]:
        if not app.store.is_sqlite:
            return keys.holders(connection, names, app.clock.now())
        try:
            cursor = connection.connection.cursor()
            cursor.execute(f"SELECT name, owner FROM notify_keys WHERE name IN ({','.join('?' * len(names))})", names)
            return dict(cursor.fetchall())
        except sqlite3.Error as error:
            raise StoreError(f"{app.store.name}: {error}.") from None

    # On a server, the user's connection may lead to a tenant's schema, and an error would end its transaction.
    if at_hand is not None and app.store.is_sqlite and app.store.is_checked and app.store.is_behind(at_hand):
        return read(at_hand)
    return app.store.query(read) if app.store.has_tables() else {}


def _has_jobs(app: Runtime, below_id: str = "~") -> bool:
    if app.queue.clients and id_floor(app.clock.now()) < below_id:
        return True  # a broker cannot be searched
    return bool(app.store.query(lambda connection: _jobs_query.run(connection, below=below_id))[0][0])


@Statement
def _jobs_query(_dialect: str) -> Executable:
    return select(or_(*(exists().where(rows.c.id < bindparam("below")) for rows in (tables.jobs, tables.failed_jobs))))


class ReusedIdListener:
    """The listener gives rows their tombstones. It ignores errors, since the user's write must not fail for them."""

    reads_row = False

    def cares(self, cls: type, reuses_keys: bool, deletion: Deletion | None = None) -> bool:
        try:
            if not reuses_keys or not (app := current_app()).orm.is_model_class(cls):
                return False
            name, lasting, _ = use_keys(own := app.orm.table_of(cls))
            uses = uses_of(app, own, deletion)
            below_id = "~" if name in uses else uses.get(ANY_TABLE)
            return lasting in uses or (below_id is not None and _has_jobs(app, below_id))
        except StoreError:
            return bool(current_app().queue.clients)  # a broker's jobs go on, and the tombstones are retried
        except NotifyError:
            return False

    def name_of(self, model: Any) -> Row | None:
        try:
            app = current_app()
            name = _row_of(app, model, app.orm.key_of(model)) if app.orm.is_model_class(type(model)) else None
            return name if name and (app.tenants.tenancy or not app.orm.place_of(model).scope) else None
        except NotifyError:
            return None

    def __call__(self, names: Sequence[Row], transaction: Transaction | None) -> None:
        app = current_app()
        app.enqueuer.record(RowsDeleted(list(names), app.clock.now()), transaction)

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        try:
            app = current_app()
            uses = {
                cls: use_keys(app.orm.table_of(cls)) for cls in set(map(type, models)) if app.orm.is_model_class(cls)
            }
            asked = [name for own in uses.values() for name in own]
            held = _held(app, asked) if uses and app.orm.reusing_database(models[0]) else ()
            in_use = {cls for cls, own in uses.items() if own.in_jobs in held}
            names = [name for model in models if type(model) in in_use and (name := self.name_of(model))]
            if not (names and (any(own.in_lists in held for own in uses.values()) or _has_jobs(app))):
                return
        except NotifyError:
            return
        self(names, transaction)


on_delete(object, ReusedIdListener())
