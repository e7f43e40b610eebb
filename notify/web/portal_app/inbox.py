"""The inbox as JSON."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from notify.context import current_app
from notify.errors import NotFound
from notify.notifications.inbox import Filters, Inbox
from notify.web.portal_app.operations import Operation, Query, VisitorId
from notify.web.portal_app.visitors import Visitor

Time = Annotated[datetime, Meta(tz=True)]
_ARCHIVED = {"false": False, "0": False, "true": True, "1": True, "all": None}


class Filtered(Query):
    type: Annotated[str, Meta(description="Only items of this type are listed, counted or marked.")] = ""
    category: Annotated[str, Meta(description="Only items of this category are listed, counted or marked.")] = ""
    tenant: Annotated[str, Meta(description="Only a shared user's items from this tenant are.")] = ""

    @property
    def filters(self) -> Filters:
        return {"type": self.type or None, "category": self.category or None, "tenant": self.tenant or None}


class Paged(Filtered):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    before: Annotated[str, Meta(description="This is the `next` of the page before.")] = ""
    unread: Annotated[bool, Meta(description="With true, read items are left out.")] = False
    archived: Literal["false", "0", "true", "1", "all"] = "false"


class Item(Struct):
    id: str
    type: str
    data: dict[str, Any]
    created_at: Time
    read_at: Time | None
    tenant: str | None
    category: str | None
    seen_at: Time | None
    archived_at: Time | None


class Counts(Struct):
    """The counts obey the filters, and leave out archived items. An unseen item is also unread."""

    unread: int
    unseen: int


class Marked(Counts):
    marked: int


class Page(Counts):
    items: list[Item]
    next: str | None
    visitor: VisitorId


def _page(visitor: Visitor, query: Paged) -> Page:
    inbox, limit = Inbox(current_app(), visitor.key), query.limit
    read = inbox.unread if query.unread else inbox.all
    found = read(limit=limit + 1, before=query.before or None, archived=_ARCHIVED[query.archived], **query.filters)
    items = [Item(*(getattr(item, name) for name in Item.__struct_fields__)) for item in found[:limit]]
    return Page(*inbox.counts(**query.filters), items, items[-1].id if len(found) > limit else None, visitor.id)


def _counts(visitor: Visitor, query: Filtered) -> Counts:
    return Counts(*Inbox(current_app(), visitor.key).counts(**query.filters))


def _for_all(mark: Callable[..., int]) -> Callable[..., Marked]:
    def work(visitor: Visitor, query: Filtered) -> Marked:
        inbox = Inbox(current_app(), visitor.key)
        marked = mark(inbox, **query.filters)
        return Marked(*inbox.counts(**query.filters), marked)

    return work


def _for_item(change: Callable[[Inbox, str], bool]) -> Callable[..., Counts]:
    def work(visitor: Visitor, query: Filtered, id: str) -> Counts:
        if not change(Inbox(current_app(), visitor.key), id):
            raise NotFound("Your inbox has no such item.")
        return _counts(visitor, query)

    return work


operations = [
    Operation("GET", "/inbox", "listItems", "List items, newest first", _page),
    Operation("GET", "/inbox/counts", "countItems", "Count the unread and the unseen items", _counts),
    Operation("POST", "/inbox/read-all", "markAllRead", "Mark all items as read", _for_all(Inbox.mark_all_read)),
    Operation("POST", "/inbox/seen-all", "markAllSeen", "Mark all items as seen", _for_all(Inbox.mark_all_seen)),
    Operation("POST", "/inbox/{id}/read", "markRead", "Mark an item as read", _for_item(Inbox.mark_read)),
    Operation("POST", "/inbox/{id}/unread", "markUnread", "Mark an item as unread", _for_item(Inbox.mark_unread)),
    Operation("POST", "/inbox/{id}/seen", "markSeen", "Mark an item as seen", _for_item(Inbox.mark_seen)),
    Operation("POST", "/inbox/{id}/archive", "archive", "Archive an item", _for_item(Inbox.archive)),
    Operation("POST", "/inbox/{id}/unarchive", "unarchive", "Put an archived item back", _for_item(Inbox.unarchive)),
    Operation("DELETE", "/inbox/{id}", "deleteItem", "Delete an item", _for_item(Inbox.delete)),
]
