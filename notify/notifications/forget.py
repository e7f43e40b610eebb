"""What is stored about a recipient is erased here, on request or when its model is deleted."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Executable, Table, delete, literal_column, select, union

from notify._util.clock import id_floor
from notify.context import current_app
from notify.errors import NotifyError, StoreError
from notify.jobs import failed, held, keys, tombstones
from notify.jobs.enqueue import Enqueuer
from notify.jobs.envelope import NO_BODY, NewJob, dump, read_envelope, read_history
from notify.jobs.execution.commit import OWN_NOTES
from notify.jobs.runtime import Runtime
from notify.jobs.tombstones import Tombstone
from notify.jobs.writes import Write
from notify.notifications import addresses, devices
from notify.notifications.keying import key_of
from notify.orm.base import Deletion
from notify.orm.callbacks import Transaction
from notify.queues.database import addressees_in
from notify.store import tables
from notify.store.dialects import Statement, by_primary_key, chunks, is_listed, is_mysql
from notify.store.rows import delete_listed, update_rows, upsert
from notify.store.tables import deliveries, inbox

log = logging.getLogger("notify")
_SECOND_PASS_AFTER = 600
_MARKS_KEPT_SECONDS = 90 * 86400
_ERASED_WHOLE = (
    tables.preferences,
    tables.subscriptions,
    tables.digests,
    tables.digest_items,
    tables.feeds,
    tables.broadcasts,
    tables.rates,
)
_BY_RECIPIENT = (tables.jobs, deliveries, inbox, tables.devices, *_ERASED_WHOLE)


def forget(connection: Connection, recipients: Sequence[str], now: float) -> None:
    """The recipients with these keys are erased on request."""
    _forget(connection, recipients, now, on_request=True)
    for recipient in recipients:
        failed.erase_recipient(connection, recipient)


def _forget(connection: Connection, recipients: Sequence[str], now: float, *, on_request: bool = False) -> None:
    tombstone = Tombstone(now, now if on_request else 0.0)
    tombstones.add(connection, recipients, tombstone, sweep=True)
    having = _having_rows(connection, recipients)
    _erase(connection, sorted(having[inbox] | having[deliveries]), "~" if on_request else id_floor(now) + "~", now)
    _erase_jobs(connection, sorted(having[tables.jobs]), tombstone)
    devices.erase(connection, sorted(having[tables.devices]), now)
    for rows in _ERASED_WHOLE:
        for chunk in chunks(sorted(having[rows])):
            connection.execute(delete(rows).where(rows.c.recipient.in_(chunk)))
    keys.release_recipients(connection, recipients)


def _erase(connection: Connection, recipients: Sequence[str], below_id: str, now: float) -> None:
    parts = tables.parts
    for chunk in chunks(recipients):
        # A part that awaits its receipt holds the payload of its fallback.
        awaited = select(parts.c.id).join(deliveries, deliveries.c.id == parts.c.delivery_id)
        own = deliveries.c.recipient.in_(chunk), deliveries.c.id < below_id
        erase_parts(connection, connection.scalars(awaited.where(*own)).all(), now)
        indexed = select(deliveries.c.id).join(tables.addresses, tables.addresses.c.delivery_id == deliveries.c.id)
        addresses.erase(connection, connection.scalars(indexed.where(*own).distinct()).all())
        for rows in (inbox, deliveries):
            connection.execute(delete(rows).where(rows.c.recipient.in_(chunk), rows.c.id < below_id))


def erase_parts(connection: Connection, ids: Sequence[str], now: float) -> None:
    """A mark is left of each part, so that a provider's later report on it does not bring its address back."""
    delete_listed(connection, tables.parts, ids)
    marks = [{"name": mark, "owner": "", "expires_at": now + _MARKS_KEPT_SECONDS} for mark in sorted(map(_mark, ids))]
    upsert(connection, tables.keys, marks, replace=())


def erased_among(connection: Connection, parts: Iterable[str], now: float) -> set[str]:
    by_mark = {_mark(id): id for id in parts}
    return {by_mark[mark] for mark in keys.holders(connection, list(by_mark), now)}


def _mark(part: str) -> str:
    return f"erased_part:{keys.digest(part)}"


def _erase_jobs(connection: Connection, recipients: Sequence[str], tombstone: Tombstone) -> None:
    queries = (select(tables.jobs.c.id).where(tables.jobs.c.recipient.in_(chunk)) for chunk in chunks(recipients))
    empty_jobs(connection, [id for query in queries for id in connection.scalars(query)], tombstone)


def empty_jobs(connection: Connection, listed: Iterable[str], tombstone: Tombstone) -> None:
    """The jobs that the tombstone stops are emptied and made due. A worker then ends them, as their batches need."""
    job = tables.jobs.c
    stored = by_primary_key(select(job.id, job.envelope, job.history, job.due_at), tables.jobs)
    for ids in chunks(sorted(listed)):
        found = stored.where(job.id.in_(ids))
        if not tombstone.erased_at:  # the user's transaction may be long, and must not hold up a worker's leases
            found = found.where(job.leased_until == 0)
        emptied, indexed = [], []
        for row in connection.execute(found.with_for_update(skip_locked=True)).all():
            with suppress(NotifyError):  # one that cannot be read is stopped when its turn comes
                envelope, history = read_envelope(row.envelope), read_history(row.history)
                is_addressed = "snapshot" in envelope.details and "to_devices" not in envelope.details
                may_outlive = is_addressed or envelope.kind == held.KIND
                if envelope.created_at <= (tombstone.erased_at if may_outlive else tombstone.deleted_at):
                    envelope.body, envelope.blobs, history.errors = NO_BODY, None, []
                    envelope.details.pop("fallback", None)
                    history.progress = {k: v for k, v in history.progress.items() if k.startswith(OWN_NOTES)}
                    texts = {"envelope": dump(envelope), "history": dump(history)}
                    due_at = min(row.due_at, tombstone.deleted_at)
                    emptied.append({"id": row.id, "due_at": due_at, "recipient": None, **texts})
                    if addressees_in(envelope.details):
                        indexed.append(row.id)
        update_rows(connection, tables.jobs, emptied)
        addresses.erase(connection, indexed)


class ForgetDeleted(Write, tag="forget_deleted"):
    recipients: list[str]
    at: float
    without_rows: list[str] = []  # noqa: RUF012
    """These need only a tombstone: the store has nothing of theirs, but a broker may, and a link may be out."""

    def apply(self, connection: Connection, enqueuer: Enqueuer, now: float) -> Sequence[NewJob]:
        if self.recipients:
            _forget(connection, self.recipients, self.at)
        tombstones.add(connection, self.without_rows, Tombstone(self.at))
        return ()

    def __str__(self) -> str:
        return f"erasing deleted recipients. Call app.forget() for each: {', '.join(self.recipients)}"


class _Listener:
    """Databases reuse ids, so a deleted model's inbox must not wait for the next owner of its key.

    Whatever goes wrong here is logged: the user's own write must not fail for it.
    """

    reads_row = True

    def cares(self, cls: type, reuses_keys: bool, deletion: Deletion | None = None) -> bool:
        try:
            app = current_app()
            return app.notifier.uses_store and bool(app.queue.clients or app.store.may_exist())
        except NotifyError as error:
            log.error("What is stored about a deleted recipient could not be erased: %s", error)
            return False

    def name_of(self, model: Any) -> str | None:
        try:
            return None if current_app().orm.place_of(model).is_in_another_database else key_of(model)
        except Exception:
            return None  # then nothing can have been stored under its key

    def __call__(self, names: Sequence[str], transaction: Transaction | None) -> None:
        app = current_app()
        if not _may_have_stored(app):
            return
        write = ForgetDeleted(list(names), app.clock.now())
        if transaction is not None and (connection := transaction.connection_to(app.store)) and is_mysql(connection):
            # Deleting ranges would lock gaps, and a deadlock there undoes the user's whole transaction.
            app.store.try_inside(connection, lambda c: tombstones.add(c, names, Tombstone(write.at), sweep=True))
            app.enqueuer.held.add(write, transaction, None, raises=False)
        else:
            app.enqueuer.record(write, transaction)

    def inserted(self, models: Sequence[Any], transaction: Transaction | None) -> None:
        with suppress(NotifyError):
            app = current_app()
            if not app.notifier.uses_store or not _may_have_stored(app):
                return
            # A key of the user's own making may have nothing to do with the id.
            usual = ((self.name_of(m), f"{app.orm.table_of(m)}:{(app.orm.key_of(m) or (None,))[0]}") for m in models)
            names = [
                name for name, key in usual if name and name.endswith(key) and not name[: -len(key)][-1:].isalnum()
            ]
            now, with_rows = app.clock.now(), set[str]()
            with suppress(StoreError):  # the tombstones still keep the former owners' messages from the new ones
                with_rows = with_rows.union(*app.store.query(lambda c: _having_rows(c, names)).values())
            if names:
                others = [name for name in names if name not in with_rows]
                app.enqueuer.record(ForgetDeleted(sorted(with_rows), now, others), transaction)


forget_deleted = _Listener()


def _may_have_stored(app: Runtime) -> bool:
    try:
        return bool(app.queue.clients) or app.store.has_tables()
    except NotifyError:
        return True  # the write is retried


def _having_rows(connection: Connection, recipients: Sequence[str]) -> dict[Table, set[str]]:
    """One query says which of the recipients have rows in each table. Most tables then need no statement."""
    having = {rows: set[str]() for rows in _BY_RECIPIENT}
    for chunk in chunks(recipients):
        for number, recipient in _having_rows_query.run(connection, ids=chunk):
            having[_BY_RECIPIENT[number]].add(recipient)
    return having


@Statement
def _having_rows_query(dialect: str) -> Executable:
    columns = enumerate(rows.c.recipient for rows in _BY_RECIPIENT)
    return union(*(select(literal_column(str(n)), each).where(is_listed(each, dialect)) for n, each in columns))


def sweep(connection: Connection, now: float) -> int:
    """A second pass erases what a worker wrote while the deleting transaction was still open."""
    due = tombstones.to_sweep(connection, now - _SECOND_PASS_AFTER)
    have_rows = set[str]().union(*_having_rows(connection, list(due)).values())
    for recipient, tombstone in due.items():
        if (tenant := recipient.removeprefix(tombstones.TENANT)) != recipient:
            for rows in (inbox, deliveries, tables.failed_jobs):
                connection.execute(
                    delete(rows).where(rows.c.tenant == tenant, rows.c.id < id_floor(tombstone.deleted_at))
                )
            index = tables.addresses.c
            late = select(index.delivery_id).where(
                index.tenant == tenant, index.delivery_id < id_floor(tombstone.deleted_at)
            )
            addresses.erase(connection, connection.scalars(late).all())
        elif recipient in have_rows:
            _erase(connection, [recipient], id_floor(tombstone.deleted_at), now)
            _erase_jobs(connection, [recipient], tombstone)
            devices.erase(connection, [recipient], tombstone.deleted_at)
            followed = tables.subscriptions.c
            stale = followed.recipient == recipient, followed.saved_at <= tombstone.deleted_at
            connection.execute(delete(tables.subscriptions).where(*stale))
    return len(due)
