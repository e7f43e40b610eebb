"""A delivery reaches the person whom the call meant, whatever happens to rows and addresses meanwhile."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import phonenumbers
import pytest
from sqlalchemy import Enum, ForeignKey, create_engine, event, insert, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker, with_loader_criteria

from notify import Notifiable, PartialSend, TransactionError, UsageError, Via, send_to_many
from notify.store import tables
from tests.support.shop import Base as Shop
from tests.support.shop import Customer, Invoice, InvoicePaid, Note, User


class Base(DeclarativeBase):
    pass


class Club(Base):
    __tablename__ = "clubs"

    id: Mapped[int] = mapped_column(primary_key=True)


class Player(Notifiable, Base):
    __tablename__ = "players"

    id: Mapped[int] = mapped_column(primary_key=True)
    club_id: Mapped[int | None] = mapped_column(ForeignKey(Club.id, ondelete="CASCADE"))
    level: Mapped[str] = mapped_column(Enum("low", "high", native_enum=False, length=20), default="low")

    def route_for_push(self, notification):
        return f"device-{self.id}"


@pytest.fixture(params=["same", "other"])
def app_anywhere(request, make_app, engine, tmp_path):
    if engine.dialect.name == "sqlite":
        event.listen(engine, "checkout", lambda connection, *_: connection.execute("PRAGMA foreign_keys=ON"))
    Base.metadata.create_all(engine)
    if request.param == "same":
        return make_app()
    return make_app(database=f"sqlite:///{tmp_path / 'store.db'}", session_factory=sessionmaker(engine))


def give_history(app, recipient):
    recipient.notify(Note("old", "database"), idempotency_key="welcome")
    recipient.notification_preferences.disable("news")
    app.drain()
    recipient.notify(Note("for the former owner"), delay=60)


@pytest.mark.databases("sqlite", "mariadb")
@pytest.mark.parametrize("at_insert", [False, True])
def test_the_next_owner_of_an_id_that_no_hook_saw_go_inherits_nothing(app_anywhere, save, session, push, at_insert):
    app, club = app_anywhere, save(Club())
    give_history(app, save(Player(club_id=club.id)))
    session.delete(club)
    session.commit()
    if session.bind.dialect.name != "sqlite":
        session.execute(text("TRUNCATE players"))
    session.expunge_all()

    def welcome(_mapper, _connection, player):
        player.notify(Note("welcome"), idempotency_key="welcome", category="news")

    if at_insert:
        event.listen(Player, "after_insert", welcome)
    heir = save(Player())
    event.remove(Player, "after_insert", welcome) if at_insert else welcome(None, None, heir)
    app.drain(advance=60)
    assert (heir.id, heir.inbox.all(), push.messages) == (1, [], ["welcome"])


INSERTS = {
    "list": lambda session: session.execute(insert(Player), [{"level": "low"}] * 2),
    "values": lambda session: session.execute(insert(Player).values([{"level": "low"}] * 2)),
    "returning": lambda session: session.scalars(insert(Player).values(level="low").returning(Player)).one().id,
    "list returning": lambda session: session.scalars(insert(Player).returning(Player.id), [{}] * 1500).all()[1499],
    "objects": lambda session: session.bulk_save_objects([Player(), Player()]),
    "table": lambda session: session.execute(insert(Player.__table__)).inserted_primary_key[0],
    "select": lambda session: session.execute(text("""insert or ignore into "players" (level) select 'low'""")),
    "null": lambda session: session.connection().exec_driver_sql("INSERT INTO players VALUES (NULL, NULL, 'low')"),
}


@pytest.mark.parametrize("how", [*INSERTS, "no session"])
def test_nor_does_one_from_a_bulk_or_raw_insert(app_anywhere, engine, save, session, push, how):
    app, club = app_anywhere, save(Club())
    give_history(app, save(Player()))
    give_history(app, save(Player(club_id=club.id)))
    session.delete(club)
    session.commit()
    if how == "no session":
        with engine.begin() as connection:
            connection.execute(insert(Player.__table__))
    else:
        assert INSERTS[how](session) != 0
        session.commit()
    kept, heir = session.get(Player, 1), session.get(Player, 2)
    heir.notify(Note("for the heir"))
    app.drain(advance=60)
    assert [len(player.inbox.all()) for player in (kept, heir)] == [1, 0]
    assert [player.notification_preferences.allows("news", "mail") for player in (kept, heir)] == [False, True]
    assert sorted(push.messages) == ["for the former owner", "for the heir"]


@pytest.mark.parametrize("how", ["restored", "upserted", "undone"])
def test_an_insert_that_hands_no_id_over_erases_nothing(app_anywhere, save, session, push, how):
    give_history(app_anywhere, save(Player()))
    if how == "upserted":
        session.execute(text("CREATE UNIQUE INDEX one_of_each ON players (level)"))
        session.execute(text("INSERT INTO players (level) VALUES ('low') ON CONFLICT DO UPDATE SET club_id = NULL"))
    else:
        session.execute(text("DELETE FROM players"))
        session.execute(insert(Player), [{"id": 1} if how == "restored" else {}])
    session.rollback() if how == "undone" else session.commit()
    app_anywhere.drain(advance=60)
    assert len(session.get(Player, 1).inbox.all()) == 1
    assert push.messages == ["for the former owner"]


def test_a_bulk_insert_through_an_async_session_is_seen(app_anywhere, save, session, database_url, push):
    give_history(app_anywhere, save(Player()))
    session.execute(text("DELETE FROM players"))
    session.commit()

    async def add():
        engine = create_async_engine(database_url.replace("sqlite", "sqlite+aiosqlite", 1))
        async with AsyncSession(engine) as own, own.begin():
            id = await own.scalar(insert(Player).returning(Player.id))
        await engine.dispose()
        return id

    assert asyncio.run(add()) == 1
    app_anywhere.drain(advance=60)
    assert push.messages == []


def test_an_insert_that_is_rolled_back_with_the_delete_before_it_erases_nothing(app_anywhere, save, session, push):
    give_history(app_anywhere, player := save(Player()))
    session.expunge_all()
    session.execute(text("DELETE FROM players"))
    session.add(Player())
    session.flush()
    session.rollback()
    app_anywhere.drain(advance=60)
    player = session.get(Player, 1)
    assert (player.inbox.unread_count(), push.messages) == (1, ["for the former owner"])


def test_a_job_is_not_handed_the_row_that_took_an_id_after_a_raw_delete(app_anywhere, save, session):
    user, invoice = save(User(), Invoice())
    user.notify(InvoicePaid(invoice), delete_when_missing=True)
    session.execute(text("DELETE FROM invoices"))
    session.commit()
    session.expunge_all()
    assert save(Invoice(total="99.00")).id == 1
    app_anywhere.drain()
    assert {row.reason for row in app_anywhere.deliveries()} == {"missing_model"}


@pytest.mark.databases("sqlite", "postgres")
def test_rows_of_a_same_named_table_in_an_unrelated_database_are_nobody_here(app, save, tmp_path):
    user, invoice = save(User(), Invoice())
    user.notification_preferences.disable("news")
    user.notify(InvoicePaid(invoice))
    app.release_held_jobs()
    unrelated = create_engine(f"sqlite:///{tmp_path / 'unrelated.db'}")
    Shop.metadata.create_all(unrelated)
    with Session(unrelated) as session:
        session.add_all(twins := [User(), Invoice()])
        session.commit()
        for twin in twins:
            session.delete(twin)
        session.commit()
    unrelated.dispose()
    app.drain()
    assert [row.state for row in app.deliveries()] == ["sent"] * 4
    assert not user.notification_preferences.allows("news", "mail")


def routes(app):
    return sorted(row.route for row in app.deliveries(state="sent"))


class Verify(Note):
    @classmethod
    def summarize(cls, items):
        return items[0]


@pytest.mark.parametrize(
    ("send", "expected"),
    [
        (lambda user: user.notify(Note("x", "mail", "sms")), ["+14155550100", "ada@example.com"]),
        (lambda user: user.notify(Note("x", "mail"), encrypted=True), ["ada@example.com"]),
        (lambda user: user.notify(Note("x", Via("slack", route="", fallback="mail"))), ["ada@example.com"]),
        (lambda user: user.notify(Note("x", "mail", "sms"), delay=60), ["+14155550199", "new@example.com"]),
        (lambda user: user.notify(Note("x", Via("slack", route="", delay=9, fallback="mail"))), ["new@example.com"]),
        (lambda user: user.notify(Verify("x", Via("mail", digest=30))), ["new@example.com"]),
        (lambda user: send_to_many([user], Note("x", "mail")), ["new@example.com"]),
    ],
    ids=["single", "encrypted", "fallback", "delayed", "delayed fallback", "digest", "bulk"],
)
def test_only_a_send_that_waits_follows_a_change_of_address(make_app, save, session, send, expected):
    app, user = make_app(secret_key="k" * 32), save(User())
    send(user)
    user.email, user.phone = "new@example.com", "+14155550199"
    session.commit()
    for _ in range(2):
        app.drain(advance=60)
    assert routes(app) == expected


def test_the_address_of_an_expired_model_without_a_session_is_read_at_the_call(app, user, session):
    session.close()
    user.notify(Note("x", "mail"))
    session.get(User, 1).email = "new@example.com"
    session.commit()
    app.drain()
    assert routes(app) == ["ada@example.com"]


def test_so_is_one_that_is_an_object_or_is_missing(app, save, session, monkeypatch):
    users = save(User(), User(phone=""))
    monkeypatch.setattr(User, "route_for_sms", lambda self, _: self.phone and phonenumbers.parse(self.phone), False)
    for user in users:
        user.notify(Note("x", "sms"))
        user.phone = "+14155550199"
    session.commit()
    app.drain()
    assert (routes(app), [row.reason for row in app.deliveries(state="skipped")]) == (["+14155550100"], ["no_route"])


def test_a_retry_from_the_failed_list_follows_the_recipient(app, save, session):
    user = save(User(email="ada@@example.com"))
    user.notify(Note("x", "mail"))
    app.drain()
    user.email = "ada@example.com"
    session.commit()
    assert app.failed.retry_all() == 1
    app.drain()
    assert routes(app) == ["ada@example.com"]


class Fussy(Note):
    def via(self, user):
        if user.name == "bad":
            raise KeyError("plan")
        return ["push", Via("push", route="team", once=True)]


def test_a_recipient_whose_via_raises_is_named_once_the_others_are_queued(app, save, push):
    save(*(User(id=id, name="bad" if id in (1, 502) else "fine") for id in range(1, 504)))
    for queued in (502, 0):
        with pytest.raises(PartialSend, match="users:1: KeyError: 'plan'; users:502: KeyError") as raised:
            send_to_many(select(User), Fussy(), idempotency_key="k")
        assert (raised.value.queued, list(raised.value.errors)) == (queued, ["users:1", "users:502"])
    app.drain()
    assert sorted(route for route, _ in push.sent) == sorted(
        ["team", *(f"device-{n}" for n in {*range(2, 504)} - {502})]
    )


def test_so_is_one_that_a_worker_could_not_load(app, user, push):
    with pytest.raises(PartialSend, match="users:9: This User was never added"):
        send_to_many([User(id=9), user], Note())
    assert app.drain() == 1


def test_a_fault_that_all_share_is_raised_as_it_is(app):
    with pytest.raises(UsageError, match="unknown channel") as raised:
        send_to_many([Customer(1), Customer(2)], Note("x", "pigeon"))
    assert "Customer:1" in raised.value.__notes__[0]


def filtered(engine):
    session = Session(engine)

    @event.listens_for(session, "do_orm_execute")
    def only_the_first(state):
        state.statement = state.statement.options(with_loader_criteria(User, User.id == 1))

    return session


def test_of_two_sessions_with_different_filters_one_must_be_named(app, save, session, engine):
    save(User(), User())
    session.get(Invoice, 1)
    with Session(engine) as alike:
        alike.get(User, 1)
        assert send_to_many(select(User), Note()).queued == 2
    with filtered(engine) as other:
        other.get(User, 1)
        with pytest.raises(TransactionError, match="filters may differ"):
            send_to_many(select(User), Note())
        assert send_to_many(select(User), Note(), session=other).queued == 1
        other.commit()


def test_a_filtered_session_that_has_run_nothing_on_this_thread_is_not_passed_over(app, save, session, engine):
    save(User(), User())
    session.close()
    with filtered(engine) as theirs, ThreadPoolExecutor(1) as dependency:
        for _ in ("unused", "used elsewhere"):
            with pytest.raises(TransactionError, match="cannot tell whether it is yours"):
                send_to_many(select(User), Note())
            dependency.submit(theirs.get, User, 1).result()
    assert send_to_many(select(User), Note()).queued == 2


@pytest.mark.parametrize(
    "send", [lambda user: user.notify(Note("x", "mail")), lambda _: send_to_many(select(User), Note())]
)
def test_a_send_leaves_an_idle_session_idle(app, user, session, send):
    assert send(user).queued == 1
    with session.begin():
        user.name = "Grace"


def test_reading_the_address_flushes_nothing(app, user, session):
    session.add(half_built := Invoice(total=object()))
    user.notify(Note("x", "mail"))
    half_built.total = "1.00"
    session.commit()
    assert app.drain() == 1


def test_an_insert_erases_nothing_under_a_key_of_the_users_own_making(app, user, save, engine, monkeypatch):
    Base.metadata.create_all(engine)
    user.notification_preferences.disable("news")
    monkeypatch.setattr(Player, "notifiable_key", lambda self: "users:1")
    assert save(Player()).id == 1
    assert not user.notification_preferences.allows("news", "mail")


@pytest.mark.databases("sqlite", "postgres")
def test_a_row_that_cannot_be_loaded_holds_up_only_its_own_jobs(app, engine, save, session, push):
    Base.metadata.create_all(engine)
    send_to_many(list(save(*(Player(id=id) for id in range(1, 8)))), Note())
    session.execute(text("UPDATE players SET level = 'retired' WHERE id = 3"))
    session.commit()
    app.drain()
    assert len(push.sent) == 6
    assert [(row.recipient, "retired" in row.reason) for row in app.deliveries(state="retrying")] == [
        ("players:3", True)
    ]


def stored_text(app):
    with app.store.read() as connection:
        return str([connection.execute(select(table)).all() for table in tables.metadata.tables.values()])


@pytest.mark.databases
def test_forget_erases_what_waiting_jobs_hold(app, push):
    gone, other = Customer(1, email="gone@example.com"), Customer(2)
    push.script.append(TimeoutError("gone@example.com is slow"))
    gone.notify(Note("a secret"))
    app.drain()
    gone.notify(Note("a secret", Via("mail", fallback="push")), delay=86400)
    gone.notify(Note("a secret", "mail"), snapshot=True)
    sending = send_to_many([gone, other], Note("for both"), delay=86400, batch=True)
    app.forget(gone)
    assert "a secret" not in stored_text(app) and "gone@" not in stored_text(app)
    app.drain()
    assert (sending.pending, app.failed.list(), push.messages) == (1, [], [])


@pytest.mark.databases
def test_so_does_a_delete_but_for_a_snapshot(app, user, session, push):
    user.notify(Note("a secret"), delay=86400)
    user.notify(Note("goodbye"), delay=60, snapshot=True)
    session.delete(user)
    session.commit()
    assert "a secret" not in stored_text(app)
    app.drain(advance=60)
    assert push.messages == ["goodbye"]
