"""The inbox holds what the `database` channel stores. The `broadcast` channel reaches only open tabs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, Literal

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Integer,
    bindparam,
    delete,
    func,
    literal,
    or_,
    select,
    update,
)

from notify._util.aio import as_async
from notify._util.clock import moment, time_of
from notify.channels.base import Channel, Delivery
from notify.channels.text import json_data
from notify.errors import UsageError
from notify.jobs.envelope import dump
from notify.jobs.options import checked_value, count
from notify.jobs.runtime import Runtime
from notify.notifications import feeds
from notify.notifications.log import NOTIFICATION_ID
from notify.store.dialects import Statement, upsert
from notify.store.tables import inbox as table
from notify.tenancy import TenantId, tenant_filter

PAGE = 50


class InboxChannel(Channel):
    """An inbox item is written by the commit that records the delivery, so it appears exactly once."""

    concurrency = 16
    needs_route = False
    outbound = False
    stored_in: Literal["inbox", "feed"] | None = "inbox"

    def compose(self, route: Any, message: Any, delivery: Delivery, /) -> Any:
        return json_data(message, delivery)


class BroadcastChannel(InboxChannel):
    """A broadcast reaches the recipient's open browser tabs, and is written the same way."""

    borrows_from = "database"
    stored_in = "feed"


@dataclass(frozen=True, slots=True)
class InboxItem:
    id: str
    """The id is the notification's."""
    type: str
    data: dict[str, Any]
    created_at: datetime
    read_at: datetime | None
    tenant: str | None = None


Cursor = InboxItem | str | datetime | None


def add_items(connection: Connection, items: Sequence[tuple[str, InboxItem]]) -> None:
    rows = [
        {"recipient": key, "id": i.id, "type": i.type, "data": dump(i.data), "created_at": i.created_at, "unread": 1}
        | {"tenant": i.tenant}
        for key, i in items
    ]
    upsert(connection, table, rows, replace=())


class Inbox:
    """An inbox holds one recipient's items, newest first. Pass a page's last item as `before` to get the next.

    `tenant=` leaves out a shared user's items from other tenants.
    """

    def __init__(self, app: Runtime, key: str) -> None:
        self._app = app
        self._key = key
        self._own = table.c.recipient == key

    def all(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return self._page(limit, before, tenant)

    def unread(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return self._page(limit, before, tenant, unread=1)

    def read(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return self._page(limit, before, tenant, unread=0)

    def unread_count(self, *, tenant: TenantId | None = None) -> int:
        query, own = _unread_count if tenant is None else _unread_count_in_tenant, tenant_filter(tenant)
        return int(self._app.store.query(lambda connection: query.run(connection, key=self._key, own=own))[0][0])

    def mark_read(self, id: str) -> bool:
        """Mark an item as read. Return False if this recipient has no such item."""
        first_read = func.coalesce(table.c.read_at, self._now())
        return bool(self._change(update(table).where(_is(id)).values(unread=0, read_at=first_read)))

    def mark_unread(self, id: str) -> bool:
        return bool(self._change(update(table).where(_is(id)).values(unread=1, read_at=None)))

    def mark_all_read(self, *, tenant: TenantId | None = None) -> int:
        chosen = [] if tenant is None else [table.c.tenant == tenant_filter(tenant)]
        return self._change(update(table).where(table.c.unread == 1, *chosen).values(unread=0, read_at=self._now()))

    def delete(self, id: str) -> bool:
        return bool(self._change(delete(table).where(_is(id))))

    async def aall(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return await as_async(self.all, limit=limit, before=before, tenant=tenant)

    async def aunread(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return await as_async(self.unread, limit=limit, before=before, tenant=tenant)

    async def aread(
        self, *, limit: int | None = PAGE, before: Cursor = None, tenant: TenantId | None = None
    ) -> list[InboxItem]:
        return await as_async(self.read, limit=limit, before=before, tenant=tenant)

    async def aunread_count(self, *, tenant: TenantId | None = None) -> int:
        return await as_async(self.unread_count, tenant=tenant)

    async def amark_read(self, id: str) -> bool:
        return await as_async(self.mark_read, id)

    async def amark_unread(self, id: str) -> bool:
        return await as_async(self.mark_unread, id)

    async def amark_all_read(self, *, tenant: TenantId | None = None) -> int:
        return await as_async(self.mark_all_read, tenant=tenant)

    async def adelete(self, id: str) -> bool:
        return await as_async(self.delete, id)

    def _now(self) -> ColumnElement[datetime]:
        return literal(moment(self._app.clock.now()), table.c.read_at.type)

    def _change(self, statement: Any) -> int:
        def write(connection: Connection) -> int:
            if changed := int(connection.execute(statement.where(self._own)).rowcount):
                feeds.publish(connection, [self._key])
            return changed

        return self._app.store.transact(write)

    def _page(
        self, limit: int | None, before: Cursor, tenant: TenantId | None, unread: int | None = None
    ) -> list[InboxItem]:
        query = _page_query(unread, limit is not None, before is not None, tenant is not None)
        values = {"key": self._key, "own": tenant_filter(tenant)}
        most = None if limit is None else checked_value(count, limit, "limit", "inbox")

        def read(connection: Connection) -> list[InboxItem]:
            at, id = (None, None) if before is None else self._place_of(connection, before)
            rows = connection.execute(query, {**values, "most": most, "at": at, "id": id}).all()
            return [InboxItem(id, type, msgspec.json.decode(data), *rest) for id, type, data, *rest in rows]

        return self._app.store.query(read)

    def _place_of(self, connection: Connection, before: Cursor) -> tuple[datetime, str]:
        if isinstance(before, InboxItem):
            return before.created_at, before.id
        if isinstance(before, datetime) and before.utcoffset() is not None:
            return before, ""
        if not (isinstance(before, str) and NOTIFICATION_ID.fullmatch(before)):
            raise UsageError("before= takes an inbox item, its id, or a datetime with a time zone.")
        stored = connection.scalar(select(table.c.created_at).where(self._own, table.c.id == before))
        # An item deleted since its page was shown still has the time of its send in its id.
        return stored or moment(min(time_of(before), self._app.clock.now())), before


_IN_TENANT = table.c.tenant == bindparam("own")
_UNREAD = select(func.count()).select_from(table).where(table.c.recipient == bindparam("key"), table.c.unread == 1)
_unread_count = Statement(lambda _dialect: _UNREAD)
_unread_count_in_tenant = Statement(lambda _dialect: _UNREAD.where(_IN_TENANT))


@cache
def _page_query(unread: int | None, has_limit: bool, has_cursor: bool, has_tenant: bool) -> Executable:
    query = (
        select(table.c.id, table.c.type, table.c.data, table.c.created_at, table.c.read_at, table.c.tenant)
        .where(*([_IN_TENANT] if has_tenant else []))
        .where(table.c.recipient == bindparam("key"), *([] if unread is None else [table.c.unread == unread]))
        .order_by(table.c.created_at.desc(), table.c.id.desc())
        .limit(bindparam("most", type_=Integer) if has_limit else None)
    )
    at = bindparam("at", type_=table.c.created_at.type)
    is_older = (table.c.created_at <= at, or_(table.c.created_at < at, table.c.id < bindparam("id")))
    return query.where(*is_older) if has_cursor else query


def _is(id: str | InboxItem) -> ColumnElement[bool]:
    id = id.id if isinstance(id, InboxItem) else str(id)
    return table.c.id == (id if NOTIFICATION_ID.fullmatch(id) else "")
