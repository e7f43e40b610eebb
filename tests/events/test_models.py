import asyncio

import pytest
from sqlalchemy import event, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.orm.attributes import flag_modified

from notify import EmitsEvents, Event, ModelCreated, ModelDeleted, ModelEvent, ModelUpdated, listen
from tests.events.samples import Base, Order, Parcel, keep
from tests.support.shop import Invoice


@pytest.fixture(autouse=True)
def tables(app, engine):
    Base.metadata.create_all(engine)


@pytest.mark.databases
@pytest.mark.parametrize("queued", [False, True])
def test_a_life(app, session, save, heard, queued):
    listen(ModelEvent[Order], queued=queued)(keep)

    def after(change):
        heard.clear()
        change()
        session.flush()
        assert heard == []
        session.commit()
        app.drain()
        return heard

    order = Order(id=1, extras={"a": 1})
    [created] = after(lambda: session.add_all([order, Parcel(), Invoice()]))
    assert (type(created), created.model.id) == (ModelCreated, 1)
    session.expire_all()
    [updated] = after(lambda: setattr(order, "state", "paid"))
    assert updated.changes == {"state": ("new", "paid")}
    session.expire_all()
    assert after(lambda: setattr(order, "state", "paid")) == []
    [updated] = after(lambda: (order.extras.update(a=2), flag_modified(order, "extras")))
    assert updated.changes["extras"].old == {"a": 1}
    [updated] = after(lambda: setattr(order, "state", Order.state + "!"))
    assert updated.changes["state"].new == "paid!"
    [deleted] = after(lambda: session.delete(order))
    assert (deleted.values["state"], deleted.model) == ("paid!", None if queued else order)


@pytest.mark.databases
@pytest.mark.parametrize("queued", [False, True])
def test_never_for_work_that_is_rolled_back(app, session, heard, queued):
    listen(ModelCreated, ModelUpdated, ModelDeleted, queued=queued)(keep)
    session.add(Order(id=1))
    session.flush()
    session.rollback()
    session.add(Order(id=2))
    session.flush()
    with pytest.raises(KeyError), session.begin_nested():
        session.add(Order(id=3))
        session.flush()
        raise KeyError
    session.expunge_all()
    with pytest.raises(IntegrityError), session.begin_nested():
        session.add_all([Parcel(id=9), Order(id=2)])
    session.add(kept := Order(id=4))
    session.commit()
    app.drain()
    assert (len(heard), kept.id) == (2, 4)
    assert {type(event) for event in heard} == {ModelCreated}


@pytest.mark.databases
def test_a_flush_reads_the_old_values_of_its_models_together(engine, session, heard):
    session.add_all(orders := [Order(id=id, state=f"was {id}", extras=[id]) for id in range(1, 21)])
    session.commit()
    listen(ModelUpdated, ModelDeleted)(keep)
    assert len(session.query(Order).all()) == 20
    for order in orders[:5]:
        order.state = "paid"
    for order in orders[5:10]:
        order.extras = []
    for order in orders[10:]:
        session.delete(order)
    statements = []
    event.listen(session.connection(), "before_cursor_execute", lambda *call: statements.append(call[2]))
    session.flush()
    assert sum(each.startswith("SELECT orders.") for each in statements) == 5
    session.commit()
    assert [each.changes for each in heard[:10]] == [
        *({"state": (f"was {id}", "paid")} for id in range(1, 6)),
        *({"extras": ([id], [])} for id in range(6, 11)),
    ]
    assert [each.values for each in heard[10:]] == [
        {"id": id, "state": f"was {id}", "extras": [id]} for id in range(11, 21)
    ]


def test_a_deleted_rows_values_include_what_a_listener_wrote_in_the_same_flush(session, heard):
    def mark_later_rows(_mapper, connection, order):
        connection.execute(update(Order).where(Order.id > order.id).values(state=Order.state + "x"))

    session.add_all(orders := [Order(id=id, state="") for id in (1, 2, 3)])
    session.commit()
    listen(ModelDeleted)(keep)
    event.listen(Order, "before_delete", mark_later_rows)
    try:
        for order in orders:
            session.delete(order)
        session.commit()
    finally:
        event.remove(Order, "before_delete", mark_later_rows)
    assert [each.values["state"] for each in heard] == ["", "x", "xx"]


def test_with_an_async_session(app, database_url, heard):
    @listen
    async def created(event: ModelCreated[Order | Parcel]):
        heard.append("plain")

    listen(ModelUpdated, queued=True)(keep)

    async def main():
        engine = create_async_engine(database_url.replace("sqlite", "sqlite+aiosqlite", 1))
        async with AsyncSession(engine) as session:
            session.add(order := Order())
            await session.commit()
            order.state = "paid"
            await session.commit()
        await engine.dispose()

    asyncio.run(main())
    app.drain()
    assert (heard[0], heard[1].changes) == ("plain", {"state": ("new", "paid")})


def test_the_fake_counts_them_at_the_commit(session):
    fake = Event.fake()
    session.add(Order())
    session.flush()
    with pytest.raises(AssertionError, match="waits for a transaction"):
        fake.assert_dispatched(ModelCreated)
    session.commit()
    fake.assert_dispatched(ModelCreated, times=1)


def test_changes_include_those_of_the_models_own_before_update(engine, session, heard):
    class Own(DeclarativeBase):
        pass

    class Page(EmitsEvents, Own):
        __tablename__ = "pages"
        id: Mapped[int] = mapped_column(primary_key=True)
        title: Mapped[str]
        slug: Mapped[str]

    class Article(Page):
        pass

    event.listen(Page, "before_update", lambda _, __, page: setattr(page, "slug", page.title.lower()), propagate=True)
    Own.metadata.create_all(engine)
    listen(ModelUpdated)(keep)
    session.add_all(pages := [Page(title="A", slug="a"), Article(title="A", slug="a")])
    session.commit()
    for page in pages:
        page.title = "B"
    session.commit()
    assert [each.changes for each in heard] == [{"title": ("A", "B"), "slug": ("a", "b")}] * 2
