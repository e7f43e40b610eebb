"""A tenant is erased here. Its tombstone stops its jobs at once, and its rows then go in short transactions."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, Table, select, update

from notify._util.aio import off_loop
from notify.errors import NotifyError
from notify.jobs import failed, keys, tombstones
from notify.jobs.envelope import Envelope, NewJob, dump, read_envelope
from notify.jobs.runtime import Runtime
from notify.jobs.tombstones import Tombstone
from notify.notifications import addresses, caps, forget, inbox
from notify.notifications.preferences import tenant_key
from notify.store import tables
from notify.store.dialects import has_text, starts_with
from notify.store.rows import PRUNE_STEP, delete_listed, delete_step
from notify.tenancy import TenantId, prefix_of, tenant_text

if TYPE_CHECKING:
    from notify.app import App

_STEPS_TO_A_PAUSE, _PAUSE = 25, 0.12
"""Other processes ask for SQLite's lock only every 0.1 s, and would never find it free between two steps."""
_WITH_TENANT = (
    tables.suppressions,
    tables.subscriptions,
    tables.cancellations,
    tables.broadcasts,
    tables.results,
    tables.providers,
    tables.addresses,
)
_WITH_RECIPIENT = (tables.devices, tables.preferences, tables.digests, tables.feeds, tables.rates)


def forget_tenant(app: "App", tenant: TenantId) -> None:
    now, text, prefix = app.clock.now(), str(tenant), prefix_of(tenant)
    tombstone = Tombstone(now, now)
    app.store.transact(lambda c: tombstones.add(c, [tombstones.of_tenant(tenant)], tombstone, sweep=True))

    steps = count(1)

    def write(step: Callable[[Connection], object]) -> object:
        if app.store.is_sqlite and next(steps) % _STEPS_TO_A_PAUSE == 0:
            off_loop(time.sleep, _PAUSE)
        return app.store.transact(step)

    def repeat(step: Callable[..., object], *arguments: Any) -> None:
        while write(lambda connection: step(connection, *arguments)):
            pass

    for rows, erase in (
        (tables.jobs, partial(forget.empty_jobs, tombstone=tombstone)),
        (tables.digest_items, _erase_items),
    ):
        for envelopes in _older_envelopes(app, rows, text, now):
            write(partial(_erase_envelopes, erase, envelopes))
    for page in _mentioning(app, tables.groups.c.callbacks, text):
        write(partial(_erase_callbacks, page, text, now))
    # Django's mail is in no tenant, but its recipient's key names one.
    repeat(failed.discard, tables.failed_jobs.c.tenant == text)
    repeat(failed.discard, has_key_under(tables.failed_jobs, prefix))
    repeat(_erase_deliveries, tables.deliveries.c.tenant == text, now)
    repeat(_erase_deliveries, has_key_under(tables.deliveries, prefix), now)
    repeat(inbox.erase_some, tables.inbox.c.tenant == text)
    for rows in _WITH_TENANT:
        repeat(delete_step, rows, rows.c.tenant == text)
    for rows in _WITH_RECIPIENT:
        repeat(delete_step, rows, has_key_under(rows, prefix))
    repeat(delete_step, tables.preferences, tables.preferences.c.recipient == tenant_key(tenant))
    repeat(delete_step, tables.rates, starts_with(tables.rates.c.name, caps.key_prefix([text])))
    for start in keys.prefixes_of(tenant):
        repeat(delete_step, tables.keys, starts_with(tables.keys.c.name, start))
    app.notifier.forgotten([tenant_key(tenant)], text)
    app.jobs.tenant_forgotten(text)


def has_key_under(rows: Table, prefix: str) -> ColumnElement[bool]:
    """The rest of a key may be any text, and "0" follows the prefix's last character."""
    return (rows.c.recipient >= prefix) & (rows.c.recipient < f"{prefix[:-1]}0")


def _mentioning(app: Runtime, column: Column[str], tenant: str) -> Iterator[Sequence[Any]]:
    """Yield pages of the ids and texts that may be the tenant's. No index has it, since each job would pay for one."""
    id, after = column.table.c.id, ""
    stored = dump(tenant)[1:-1]
    marked = has_text(column, stored) | has_text(column, dump(stored)[1:-1])  # an envelope may be inside other JSON

    def read(connection: Connection) -> tuple[str | None, Sequence[Any]]:
        last = connection.scalar(select(id).where(id > after).order_by(id).offset(PRUNE_STEP - 1).limit(1))
        page = select(id, column).where(id > after, *([] if last is None else [id <= last]), marked)
        return last, connection.execute(page).all()

    while True:
        last, rows = app.store.query(read)
        if rows:
            yield rows
        if last is None:
            return
        after = last


def _older_envelopes(app: Runtime, rows: Table, tenant: str, now: float) -> Iterator[dict[str, Envelope]]:
    for page in _mentioning(app, rows.c.envelope, tenant):
        if own := {id: envelope for id, stored in page if (envelope := _own(stored, tenant, now))}:
            yield own


def _own(stored: str, tenant: str, now: float) -> Envelope | None:
    with suppress(NotifyError):  # a newer release will find the tombstone
        if tenant_text((envelope := read_envelope(stored)).tenant) == tenant and envelope.created_at <= now:
            return envelope
    return None


def _erase_envelopes(
    erase: Callable[[Connection, list[str]], None], envelopes: dict[str, Envelope], connection: Connection
) -> None:
    erase(connection, list(envelopes))
    blobs = {ref.id for envelope in envelopes.values() for ref in (envelope.blobs or {}).values()}
    delete_listed(connection, tables.blobs, sorted(blobs))


def _erase_items(connection: Connection, ids: list[str]) -> None:
    """A shared user's open digest is closed too, or a later item would join one that is never sent."""
    items, digests = tables.digest_items.c, tables.digests.c
    recipients = set(connection.scalars(select(items.recipient).where(items.id.in_(ids))))
    own = digests.recipient.in_(recipients), digests.job_id.in_({id.partition("/")[0] for id in ids})
    delete_listed(connection, tables.digests, connection.scalars(select(digests.id).where(*own)).all())
    delete_listed(connection, tables.digest_items, ids)


def _erase_callbacks(page: Sequence[Any], tenant: str, now: float, connection: Connection) -> None:
    for id, stored in page:
        with suppress(msgspec.DecodeError):
            if any(
                _own(job.envelope, tenant, now) for job in msgspec.json.decode(stored, type=dict[str, NewJob]).values()
            ):
                connection.execute(update(tables.groups).where(tables.groups.c.id == id).values(callbacks="{}"))


def _erase_deliveries(connection: Connection, own: ColumnElement[bool], now: float) -> int:
    log, parts = tables.deliveries.c, tables.parts.c
    if rows := connection.execute(select(log.id, log.job_id).where(own).limit(PRUNE_STEP)).all():
        awaited = select(parts.id).where(parts.delivery_id.in_({id for row in rows for id in row if id}))
        forget.erase_parts(connection, connection.scalars(awaited).all(), now)
        addresses.erase(connection, [row.id for row in rows])
    return delete_listed(connection, tables.deliveries, [row.id for row in rows])
