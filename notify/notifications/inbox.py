"""The inbox holds what the `database` channel stores. The `broadcast` channel reaches only open tabs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Integer,
    Select,
    and_,
    bindparam,
    case,
    delete,
    func,
    literal,
    or_,
    select,
    union_all,
    update,
)

from notify._util.aio import as_async
from notify._util.clock import moment, time_of
from notify._util.text import suggestion
from notify.channels.base import Channel, Delivery
from notify.channels.text import json_data
from notify.errors import UsageError
from notify.jobs.envelope import dump
from notify.jobs.options import checked_value, count
from notify.jobs.runtime import Runtime
from notify.notifications import feeds
from notify.notifications.log import NOTIFICATION_ID
from notify.store.dialects import Statement
from notify.store.rows import delete_step, upsert
from notify.store.tables import FOR_PRUNING
from notify.store.tables import inbox as table
from notify.tenancy import TenantId, tenant_filter

PAGE = 50
READ, UNREAD, ARCHIVED = 0, 1, 2
"""These are the values of the column `unread`, so that each list and count is a range of its index."""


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
    category: str | None = None
    seen_at: datetime | None = None
    """An item that has been read has been seen."""
    archived_at: datetime | None = None


class Counts(NamedTuple):
    """The counts leave out archived items."""

    unread: int
    unseen: int


class Filters(TypedDict, total=False):
    """Filters narrow a list, a count or a change of all items. None means any."""

    type: str | None
    category: str | None
    tenant: TenantId | None


Cursor = InboxItem | str | datetime | None
_SEEN_AT = func.coalesce(table.c.seen_at, table.c.read_at)


def add_items(connection: Connection, items: Sequence[tuple[str, InboxItem]]) -> None:
    rows = [
        {"recipient": key, "id": i.id, "type": i.type, "data": dump(i.data), "created_at": i.created_at}
        | {"unread": UNREAD, "tenant": i.tenant, "category": i.category}
        for key, i in items
    ]
    upsert(connection, table, rows, replace=())


def erase_some(connection: Connection, condition: ColumnElement[bool]) -> int:
    """Delete one step of the matching items, whoever has them, and tell the open tabs."""
    erased = delete_step(connection, table, condition)
    feeds.publish(connection, {recipient for recipient, _ in erased})
    return len(erased)


def kept_since(app: Runtime) -> float:
    """Return the time before which items are pruned, or 0 if they are kept for ever."""
    days = app.settings.inbox_keep_days
    return max(app.clock.now() - days * 86400, 0) if days else 0


def prune(app: Runtime) -> int:
    if not (before := kept_since(app)):
        return 0
    is_old = and_(table.c.created_at < moment(before), FOR_PRUNING)
    return app.store.transact(lambda connection: erase_some(connection, is_old))


class Inbox:
    """An inbox holds one recipient's items, newest first. Pass a page's last item as `before` to get the next.

    A list leaves out archived items. With `archived=True` it has only those, and with None both kinds.
    """

    def __init__(self, app: Runtime, key: str) -> None:
        self._app = app
        self._key = key
        self._own = table.c.recipient == key

    def all(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return self._page(limit, before, archived, filters, unread=None)

    def unread(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return self._page(limit, before, archived, filters, unread=True)

    def read(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return self._page(limit, before, archived, filters, unread=False)

    def counts(self, **filters: Unpack[Filters]) -> Counts:
        """Return `.unread` and `.unseen`, with one query."""
        values = _checked(filters)
        query = _count_query(tuple(values))
        [(unread, seen)] = self._app.store.query(lambda connection: query.run(connection, key=self._key, **values))
        return Counts(unread, unread - seen)

    def unread_count(self, **filters: Unpack[Filters]) -> int:
        return self.counts(**filters).unread

    def unseen_count(self, **filters: Unpack[Filters]) -> int:
        return self.counts(**filters).unseen

    def mark_read(self, id: str) -> bool:
        """Mark an item as read. Return False if this recipient has no such item."""
        first_read = func.coalesce(table.c.read_at, self._now())
        return bool(self._change(update(table).where(_is(id)).values(unread=_or_archived(READ), read_at=first_read)))

    def mark_unread(self, id: str) -> bool:
        """Mark an item as unread. It stays seen."""
        # MySQL assigns in this order, and each assignment sees those before it.
        values = ("seen_at", _SEEN_AT), ("read_at", None), ("unread", _or_archived(UNREAD))
        return bool(self._change(update(table).where(_is(id)).ordered_values(*values)))

    def mark_seen(self, id: str) -> bool:
        """Take an item out of the unseen count. It stays unread."""
        return bool(self._change(update(table).where(_is(id)).values(seen_at=func.coalesce(_SEEN_AT, self._now()))))

    def mark_all_read(self, **filters: Unpack[Filters]) -> int:
        return self._change(update(table).where(*_unread_among(filters)).values(unread=READ, read_at=self._now()))

    def mark_all_seen(self, **filters: Unpack[Filters]) -> int:
        unseen = (*_unread_among(filters), table.c.seen_at.is_(None))
        return self._change(update(table).where(*unseen).values(seen_at=self._now()))

    def archive(self, id: str) -> bool:
        """Take an item out of the lists and the counts, until `unarchive` puts it back as it was."""
        since = func.coalesce(table.c.archived_at, self._now())
        return bool(self._change(update(table).where(_is(id)).values(unread=ARCHIVED, archived_at=since)))

    def unarchive(self, id: str) -> bool:
        state = case((table.c.read_at.is_(None), UNREAD), else_=READ)
        return bool(self._change(update(table).where(_is(id)).values(unread=state, archived_at=None)))

    def delete(self, id: str) -> bool:
        return bool(self._change(delete(table).where(_is(id))))

    async def aall(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return await as_async(self.all, limit=limit, before=before, archived=archived, **filters)

    async def aunread(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return await as_async(self.unread, limit=limit, before=before, archived=archived, **filters)

    async def aread(
        self,
        *,
        limit: int | None = PAGE,
        before: Cursor = None,
        archived: bool | None = False,
        **filters: Unpack[Filters],
    ) -> list[InboxItem]:
        return await as_async(self.read, limit=limit, before=before, archived=archived, **filters)

    async def acounts(self, **filters: Unpack[Filters]) -> Counts:
        return await as_async(self.counts, **filters)

    async def aunread_count(self, **filters: Unpack[Filters]) -> int:
        return await as_async(self.unread_count, **filters)

    async def aunseen_count(self, **filters: Unpack[Filters]) -> int:
        return await as_async(self.unseen_count, **filters)

    async def amark_all_read(self, **filters: Unpack[Filters]) -> int:
        return await as_async(self.mark_all_read, **filters)

    async def amark_all_seen(self, **filters: Unpack[Filters]) -> int:
        return await as_async(self.mark_all_seen, **filters)

    async def amark_read(self, id: str) -> bool:
        return await as_async(self.mark_read, id)

    async def amark_unread(self, id: str) -> bool:
        return await as_async(self.mark_unread, id)

    async def amark_seen(self, id: str) -> bool:
        return await as_async(self.mark_seen, id)

    async def aarchive(self, id: str) -> bool:
        return await as_async(self.archive, id)

    async def aunarchive(self, id: str) -> bool:
        return await as_async(self.unarchive, id)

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
        self, limit: int | None, before: Cursor, archived: bool | None, filters: Filters, *, unread: bool | None
    ) -> list[InboxItem]:
        if not isinstance(archived, bool | None):
            raise UsageError("archived= takes False, True, or None for both.")
        values = _checked(filters)
        query = _page_query(unread, archived, tuple(values), limit is not None, before is not None)
        most = None if limit is None else checked_value(count, limit, "limit", "inbox")

        def read(connection: Connection) -> list[InboxItem]:
            at, id = (None, None) if before is None else self._place_of(connection, before)
            rows = connection.execute(query, {**values, "key": self._key, "most": most, "at": at, "last": id}).all()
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


def _checked(filters: Mapping[str, object]) -> dict[str, str | None]:
    """Return the filters that are set, as text by the column's name."""
    known, values = Filters.__annotations__, dict[str, str | None]()
    for name, value in filters.items():
        if name not in known:
            raise UsageError(f"This inbox call has no filter {name!r}. {suggestion(name, known)}")
        if value is None:
            continue
        if name == "tenant":
            values[name] = tenant_filter(value)
        elif isinstance(value, str) and value.isprintable():
            values[name] = "".join(value)  # also from an enum
        else:
            raise UsageError(f"{name}= takes the {name}'s name as printable text, not {value!r:.60}.")
    return values


def _unread_among(filters: Filters) -> list[ColumnElement[bool]]:
    return [table.c.unread == UNREAD, *(table.c[name] == value for name, value in _checked(filters).items())]


def _or_archived(state: int) -> ColumnElement[int]:
    return case((table.c.archived_at.is_(None), state), else_=ARCHIVED)


def _matching(state: int, filters: Sequence[str]) -> list[ColumnElement[bool]]:
    return [
        table.c.recipient == bindparam("key"),
        table.c.unread == state,
        *(table.c[n] == bindparam(n) for n in filters),
    ]


@cache
def _count_query(filters: tuple[str, ...]) -> Statement:
    query = select(func.count(), func.count(table.c.seen_at)).where(*_matching(UNREAD, filters))
    return Statement(lambda _dialect: query)


@cache
def _page_query(
    unread: bool | None, archived: bool | None, filters: tuple[str, ...], has_limit: bool, has_cursor: bool
) -> Executable:
    """Each state's newest items are read in the index's order and merged, so a long archive slows no other list."""
    item = table.c
    columns = [_SEEN_AT.label(name) if name == "seen_at" else item[name] for name in InboxItem.__match_args__]
    at = bindparam("at", type_=item.created_at.type)
    is_older = (item.created_at <= at, or_(item.created_at < at, item.id < bindparam("last"))) if has_cursor else ()

    def newest(query: Select[Any]) -> Select[Any]:
        ordered = query.order_by(query.selected_columns.created_at.desc(), query.selected_columns.id.desc())
        return ordered.limit(bindparam("most", type_=Integer) if has_limit else None)

    def in_state(state: int) -> Select[Any]:
        query = select(*columns).where(*_matching(state, filters), *is_older)
        if state == ARCHIVED and unread is not None:
            query = query.where(item.read_at.is_(None) if unread else item.read_at.is_not(None))
        return newest(query)

    states = [] if archived else [UNREAD, READ] if unread is None else [UNREAD if unread else READ]
    parts = [in_state(state) for state in (states if archived is False else [*states, ARCHIVED])]
    return parts[0] if len(parts) == 1 else newest(select(union_all(*(select(p.subquery()) for p in parts)).subquery()))


def _is(id: str | InboxItem) -> ColumnElement[bool]:
    id = id.id if isinstance(id, InboxItem) else str(id)
    return table.c.id == (id if NOTIFICATION_ID.fullmatch(id) else "")
