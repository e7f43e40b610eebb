"""A select() is read a page at a time, by key."""

import uuid
from datetime import date

import pytest
from sqlalchemy import delete, func, insert, select, text, update
from sqlalchemy.orm import aliased, joinedload, object_session

from notify import StoreError, UsageError, send_to_many
from tests.orm.zoo import Guest, Manager, Person, Seat, Team
from tests.support.shop import Invoice, Note, User


@pytest.fixture
def users(app, save):
    save(*(User(id=id, name=f"user {10 - id}") for id in range(1, 8)))
    save(*(Invoice(user_id=id) for id in (2, 2, 2, 2, 3, 6, 6)))


def ids(app, query):
    return [model.id for page in app.orm.pages(query, 2, None) for model in page]


@pytest.mark.databases
def test_each_row_comes_once_whatever_the_query(app, users, session):
    other = aliased(User)
    by_name = select(User).order_by(User.name)
    cases = [
        (by_name, [1, 2, 3, 4, 5, 6, 7]),
        (select(User).where((User.id < 3) | (User.id > 5)), [1, 2, 6, 7]),
        (select(User).join(Invoice), [2, 3, 6]),
        (select(User).join(Invoice).distinct(), [2, 3, 6]),
        (select(User).join(Invoice).group_by(User).having(func.count() > 1), [2, 6]),
        (select(other).where(other.id > 4), [5, 6, 7]),
        (by_name.limit(3), [5, 6, 7]),
        (by_name.offset(2).limit(3), [3, 4, 5]),
        (by_name.offset(4), [1, 2, 3]),
        (by_name.limit(0), []),
        (select(User).join(Invoice).order_by(Invoice.id).limit(5), [2, 3]),
        (select(other).order_by(other.name).limit(3), [5, 6, 7]),
        (session.query(User).filter(User.id != 2).order_by(User.name).limit(6), [1, 3, 4, 5, 6, 7]),
        (session.query(User).filter_by(id=1).union(session.query(User).filter(User.id > 5)), [1, 6, 7]),
    ]
    for query, expected in cases:
        assert sorted(ids(app, query)) == expected, str(query)


@pytest.mark.databases
def test_composite_keys_inheritance_and_eager_collections(app, zoo, save):
    keys = [(uuid.uuid4(), date(2030, 1, day), row) for day in (1, 2) for row in "ab"]
    keys += [(keys[0][0], date(2031, 1, 1), row) for row in "abc"]
    save(*(Seat(show=show, day=day, row=row) for show, day, row in keys))
    for query in (select(Seat), select(Seat).limit(50)):
        found = [(seat.show, seat.day, seat.row) for page in app.orm.pages(query, 2, None) for seat in page]
        assert sorted(found) == sorted(keys)
    save(*(Team(id=n, people=[Guest(id=n), Manager(id=n + 10), Person(id=n + 20)]) for n in (1, 2, 3)))
    assert ids(app, select(Manager)) == [11, 12, 13]
    assert sorted(ids(app, select(Guest).limit(9))) == [1, 2, 3]
    for query in (select(Team), select(Team).limit(3)):
        pages = app.orm.pages(query.options(joinedload(Team.people)), 2, None)
        assert [len(team.people) for page in pages for team in page] == [3, 3, 3]


def test_rows_that_come_and_go_meanwhile_shift_no_others(app, users, engine):
    pages = app.orm.pages(select(User), 2, None)
    assert [user.id for user in next(pages)] == [1, 2]
    with engine.begin() as connection:
        connection.execute(delete(User).where(User.id.in_([1, 2, 5])))
        connection.execute(insert(User), [{"id": 0}, {"id": 9}])
    assert [user.id for page in pages for user in page] == [3, 4, 6, 7, 9]


def test_a_limit_holds_while_deliveries_change_what_the_query_matches(app, users, engine):
    seen = []
    for page in app.orm.pages(select(User).where(User.locale.is_(None)).order_by(User.id).limit(4), 2, None):
        seen += [user.id for user in page]
        with engine.begin() as connection:
            connection.execute(update(User).where(User.id.in_(seen)).values(locale="told"))
    assert seen == [1, 2, 3, 4]


def test_nothing_stays_open_after_an_error_in_the_middle(make_app, engine, users):
    pages = make_app(database=engine).orm.pages(select(User), 2, None)
    next(pages)
    pages.close()
    assert engine.pool.checkedout() == 0


@pytest.mark.parametrize("query", [select(User.id), select(User, Invoice), select(User.__table__)])
def test_a_query_for_anything_but_whole_models_is_refused(app, query):
    with pytest.raises(UsageError, match=r"select\(User\)"):
        send_to_many(query, Note())


def test_a_query_on_the_wrong_database_names_the_fix(app):
    with pytest.raises(StoreError, match="session_factory"):
        send_to_many(select(User), Note())


@pytest.mark.databases("postgres")
def test_paging_goes_on_after_a_page_has_lost_its_connection(app, engine):
    with engine.begin() as connection:
        connection.execute(insert(User), [{"id": id, "name": "Ada"} for id in range(1, 5)])
    found = []
    for page in app.orm.pages(select(User), 2, None):
        found += [user.id for user in page]
        pid = object_session(page[0]).scalar(text("SELECT pg_backend_pid()"))
        with engine.connect() as connection:
            assert connection.scalar(text("SELECT pg_terminate_backend(:pid, 30000)"), {"pid": pid})
    assert found == [1, 2, 3, 4]
