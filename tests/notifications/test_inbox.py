import asyncio
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import event, text

from notify import UsageError, Via
from notify.notifications.inbox import prune
from tests.support.forum import News
from tests.support.shop import Customer, Note

pytestmark = pytest.mark.databases


def fill(app, count, customer=1):
    ids = [Customer(customer).notify(Note(str(number), "database")).id for number in range(count)]
    app.drain()
    return ids


def texts(items):
    return "".join(item.data["text"] for item in items)


def test_items_come_newest_first_in_pages(app):
    fill(app, 7)
    inbox = Customer().inbox
    first = inbox.all(limit=3)
    assert texts(first) == "654"
    for cursor in (first[-1], first[-1].id, first[-1].created_at):
        assert texts(inbox.all(limit=3, before=cursor)) == "321"
    assert inbox.delete(first[-1].id)
    assert texts(inbox.all(before=first[-1].id)) == "3210"
    item = first[0]
    assert (item.type, item.read_at) == ("Note", None)
    assert abs(item.created_at - datetime.now(UTC)) < timedelta(minutes=5)
    with pytest.raises(UsageError, match="before= takes"):
        inbox.all(before="yesterday")


def test_a_delayed_item_stands_where_it_fell_due(app):
    Customer().notify(Note("a", Via("database", delay=60)))
    Customer().notify(Note("b", "database"))
    app.drain(advance=60)
    assert texts(Customer().inbox.all()) == "ab"


def test_reading_and_unreading(app):
    ids = fill(app, 4)
    inbox = Customer().inbox
    assert inbox.mark_read(ids[1])
    [first_read] = inbox.read()
    assert inbox.mark_read(ids[1])
    assert (inbox.read(), texts(inbox.unread()), inbox.unread_count()) == ([first_read], "320", 3)
    assert inbox.mark_all_read() == 3
    assert inbox.mark_unread(ids[2])
    assert (texts(inbox.read()), inbox.unread()[0].read_at, inbox.unread_count()) == ("310", None, 1)


def test_nobody_reaches_anothers_items(app):
    [id] = fill(app, 1, customer=1)
    other = Customer(2).inbox
    assert [other.mark_read(id), other.mark_unread(id), other.delete(id), other.delete("\0'")] == [False] * 4
    assert [other.mark_seen(id), other.archive(id), other.unarchive(id), other.mark_all_seen()] == [False] * 4
    assert (other.mark_all_read(), other.all(), Customer(1).inbox.unread_count()) == (0, [], 1)


def test_the_async_twins(app):
    ids = fill(app, 3)
    inbox = Customer().inbox

    async def main():
        assert await inbox.amark_read(ids[0])
        assert (texts(await inbox.aall(limit=2)), texts(await inbox.aread()), texts(await inbox.aunread())) == (
            "21",
            "0",
            "21",
        )
        assert await inbox.amark_all_read() == 2
        assert await inbox.amark_unread(ids[1])
        assert await inbox.adelete(ids[2])
        assert await inbox.aunread_count() == 1
        assert await inbox.aarchive(ids[1]) and await inbox.amark_seen(ids[1])
        assert (texts(await inbox.aall(archived=True)), await inbox.acounts()) == ("1", (0, 0))
        assert await inbox.aunarchive(ids[1])
        assert (await inbox.amark_all_seen(), await inbox.aunseen_count(), await inbox.aunread_count()) == (0, 0, 1)

    asyncio.run(main())


class Data(Note, tries=1):
    def to_database(self, user):
        return {
            "rich": {"price": Decimal("1.10"), "day": date(2030, 1, 2), "text": "нуль\0 🎉"},
            "empty": {},
            "object": {"value": object()},
            "list": [1],
        }[self.text]


def test_data_is_json_and_anything_else_fails_with_the_cause(app):
    for kind in ("rich", "empty", "object", "list"):
        Customer().notify(Data(kind, "database"))
    app.drain()
    assert [item.data for item in Customer().inbox.all()] == [
        {},
        {"price": "1.10", "day": "2030-01-02", "text": "нуль\0 🎉"},
    ]
    assert sorted(job.error for job in app.failed.list()) == [
        "Data.to_database must return JSON values: a object is not one.",
        "Data.to_database must return a dict, not a list.",
    ]


def test_seen_items_stay_unread_and_read_ones_count_as_seen(app):
    ids, inbox = fill(app, 4), Customer().inbox
    assert inbox.mark_seen(ids[0]) and inbox.mark_read(ids[1])
    first = inbox.all()
    assert (inbox.counts(), [item.seen_at is None for item in first]) == ((3, 2), [True, True, False, False])
    app.drain(advance=60)
    assert inbox.mark_seen(ids[0]) and inbox.mark_unread(ids[1])
    assert (inbox.counts(), [item.seen_at for item in inbox.all()]) == ((4, 2), [item.seen_at for item in first])
    assert (inbox.mark_all_seen(), inbox.unread_count(), inbox.unseen_count()) == (2, 4, 0)


def test_archived_items_leave_the_lists_and_counts_and_come_back_as_they_were(app):
    ids, inbox = fill(app, 6), Customer().inbox
    assert all(inbox.mark_read(id) for id in ids[1::2])
    before = inbox.all()
    assert inbox.archive(ids[2]) and inbox.archive(ids[3]) and inbox.archive(ids[3])
    lists = [[texts(each(archived=a)) for each in (inbox.all, inbox.unread, inbox.read)] for a in (False, True, None)]
    assert lists == [["5410", "40", "51"], ["32", "2", "3"], ["543210", "420", "531"]]
    assert (inbox.counts(), texts(inbox.all(limit=2, before=ids[5]))) == ((2, 2), "41")
    assert [item["archived_at"] is None for item in app.export(Customer())["inbox"]].count(False) == 2
    assert inbox.unarchive(ids[2]) and inbox.unarchive(ids[3])
    assert (inbox.all(), inbox.counts()) == (before, (3, 3))
    assert inbox.archive(ids[0]) and inbox.archive(ids[1]) and inbox.mark_read(ids[0]) and inbox.mark_unread(ids[1])
    assert (inbox.mark_all_read(), texts(inbox.all()), texts(inbox.unread(archived=True))) == (2, "5432", "1")


def test_filters_narrow_lists_counts_and_changes(app):
    Customer().notify_now(News("a", "database"))
    Customer().notify(Note("b", Via("database", category="news")))
    Customer().notify(Note("c", "database"))
    app.drain()
    inbox = Customer().inbox
    assert [item.category for item in inbox.all()] == [None, "news", "news"]
    filters = [{"type": "Note"}, {"category": "news"}, {"type": "Note", "category": "news"}, {"type": "note"}]
    assert [(texts(inbox.all(**each)), inbox.unread_count(**each)) for each in filters] == [
        ("cb", 2),
        ("ba", 2),
        ("b", 1),
        ("", 0),
    ]
    assert (inbox.mark_all_seen(category="news"), inbox.mark_all_read(type="News"), inbox.counts()) == (2, 1, (2, 1))
    for bad, cause in [({"catgory": "a"}, "'category'"), ({"type": "\0"}, "type= takes"), ({"archived": "no"}, "both")]:
        with pytest.raises(UsageError, match=cause):
            inbox.all(**bad)


@pytest.mark.parametrize("days", [None, 2])
def test_old_items_are_pruned_only_when_asked(make_app, days):
    app = make_app(inbox_keep_days=days)
    old, inbox = fill(app, 3), Customer().inbox
    assert inbox.mark_read(old[0]) and inbox.archive(old[1])
    app.drain(advance=86400)
    [young] = fill(app, 1)
    app.drain(advance=86400 + 60)
    while app.maintenance.step():
        pass
    assert [item.id for item in inbox.all(archived=None)] == [young, *(old[::-1] if days is None else [])]


def test_unless_read_takes_an_archived_item_as_read_but_not_a_pruned_one(make_app, push):
    app = make_app(inbox_keep_days=1)
    Customer().notify(Note("pruned", "database", Via("push", delay=2 * 86400, unless_read=True)))
    archived = Customer().notify(Note("archived", "database", Via("push", delay=600, unless_read=True)))
    app.drain()
    assert Customer().inbox.archive(archived.id)
    app.drain(advance=600)
    app.drain(advance=86400)
    while app.maintenance.step():
        pass
    assert Customer().inbox.all() == []
    app.drain(advance=86400)
    assert push.messages == ["pruned"]


@pytest.mark.databases("postgres")
def test_only_pruning_reads_by_the_index_of_all_items_times(make_app):
    app, plans = make_app(inbox_keep_days=30), []
    with app.store.write() as connection:
        rows = "SELECT CASE WHEN n < 5000 THEN 'Customer:1' ELSE mod(n, 97)::text END, n, 'Note', '{}', "
        rows += "now() - (20000 - n) * interval '1 second', mod(n, 2) FROM generate_series(1, 20000) n"
        connection.execute(text(f"INSERT INTO notify_inbox (recipient, id, type, data, created_at, unread) {rows}"))
        connection.execute(text("ANALYZE notify_inbox"))

    @event.listens_for(app.store.engine, "before_cursor_execute")
    def explain(_connection, cursor, statement, parameters, *_):
        if "FROM notify_inbox" in statement or ".notify_inbox" in statement:
            plans.append(str(cursor.execute(f"EXPLAIN {statement}", parameters).fetchall()))

    Customer().inbox.all()
    prune(app)
    assert [("notify_inbox_unread" in plan, "notify_inbox_time" in plan) for plan in plans] == [(1, 0), (0, 1)]
