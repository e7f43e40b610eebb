"""Models are stored by key, and a worker loads them."""

import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import date

import pytest
from sqlalchemy import NullPool, create_engine, event, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, registry, relationship, scoped_session, sessionmaker

from notify import ConfigurationError, Fail, Job, PayloadError, configure
from tests.orm.zoo import Device, Guest, Handle, Manager, Person, Seat, Team, WhoAmI
from tests.support.shop import Base, Invoice, InvoicePaid, Note, User

SHOW = uuid.UUID(int=7)


@pytest.mark.databases
def test_keys_of_every_shape_and_inheritance(app, zoo, save, push):
    models = save(
        Seat(show=SHOW, day=date(2030, 1, 2), row="a,b"),
        Device(id=SHOW),
        Handle(name="żółć'🙂"),
        Person(id=1),
        Guest(id=2),
        Manager(id=3),
    )
    for model in models:
        model.notify(WhoAmI())
    app.drain()
    assert set(push.messages) == {
        f"Seat seats:{SHOW},2030-01-02,a\\,b",
        f"Device devices:{SHOW}",
        "Handle handles:żółć'🙂",
        "Person people:1",
        "Guest people:2",
        "Manager people:3 boss",
    }


@pytest.mark.databases
@pytest.mark.parametrize("lazy", ["joined", "selectin", "subquery"])
def test_an_eager_relationship_follows_the_numbers_of_each_claim(app, zoo, save, lazy):
    class Squad:
        pass

    people = relationship(Person, lazy=lazy, viewonly=True)
    (mappings := registry()).map_imperatively(Squad, Team.__table__, properties={"people": people})
    save(*(Team(id=id, people=[Person(id=id * 10)]) for id in (1, 2, 3)))
    try:
        for ids in ([1, 2], [3]):
            found = app.orm.load(Squad, [(id,) for id in ids]).values()
            assert {each.id: [person.id for person in each.people] for each in found} == {id: [id * 10] for id in ids}
    finally:
        mappings.dispose()


@pytest.mark.databases("postgres")
def test_a_listener_may_send_the_load_to_another_kind_of_database(make_app, engine, save):
    save(User(id=1))

    @event.listens_for(sessions := sessionmaker(create_engine("sqlite://")), "do_orm_execute")
    def reroute(state):
        state.bind_arguments["bind"] = engine

    assert list(make_app(session_factory=sessions).orm.load(User, [(1,)])) == [(1,)]


@pytest.mark.databases
def test_only_the_rows_with_the_given_numbers_are_loaded(app, zoo, save):
    save(Person(id=-3), Guest(id=7), Manager(id=2**31 - 1), Person(id=8))
    found = app.orm.load(Person, [(id,) for id in (-3, 7, 2**31 - 1, *range(10, 2500))])
    assert {key: type(model) for key, model in found.items()} == {(-3,): Person, (7,): Guest, (2**31 - 1,): Manager}
    assert list(app.orm.load(Manager, [(7,), (2**31 - 1,)])) == [(2**31 - 1,)]


def test_a_key_given_as_text_does_not_pass_for_a_deleted_row(app, session, push):
    session.add(user := User(id="5"))
    user.notify(Note())
    session.commit()
    app.drain()
    assert push.sent == [("device-5", "hello")]


def test_a_detached_model_is_sent_by_its_key(app, user, session, push):
    session.refresh(user)
    session.close()
    user.notify(Note())
    app.drain()
    assert push.messages == ["hello"]


def test_one_claim_loads_its_models_in_one_query(make_app, engine, save, push):
    app = make_app(database=engine)
    for user in save(*(User() for _ in range(4))):
        user.notify(Note())
    queries = []
    event.listen(engine, "before_cursor_execute", lambda *args: queries.append(args[2]))
    app.drain()
    assert (len(push.sent), len(queries)) == (4, 1)


def test_models_that_a_worker_could_not_load_are_refused(app, user, save, session):
    with pytest.raises(PayloadError, match="never added"):
        User(id=9).notify(Note())
    with pytest.raises(PayloadError, match="never added"):
        user.notify(InvoicePaid(Invoice()))
    session.delete(user)
    for step in (lambda: None, session.flush, session.commit):
        step()
        with pytest.raises(PayloadError, match=r"deleted.*snapshot=True"):
            user.notify(Note())
    session.add(undone := User())
    session.flush()
    session.rollback()
    with pytest.raises(PayloadError, match="never added"):
        undone.notify(Note())
    assert app.drain() == 0


@pytest.fixture
def elsewhere(tmp_path):
    """An engine on another database, which holds one user."""
    engine = create_engine(f"sqlite:///{tmp_path / 'models.db'}")
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(User(id=1))
    yield engine
    engine.dispose()


def test_a_model_in_another_database_needs_a_session_factory(app, elsewhere):
    with Session(elsewhere) as session:
        user = session.get(User, 1)
        with pytest.raises(PayloadError, match="session_factory"):
            user.notify(Note())
    with pytest.raises(PayloadError, match="session_factory"):
        user.notify(Note())


def test_a_relative_path_is_fixed_when_it_is_given(push, tmp_path, monkeypatch):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        engine = create_engine("sqlite:///shop.db", poolclass=NullPool)
        Base.metadata.create_all(engine)
        app = configure(database="sqlite:///shop.db", channels={"push": push})
        with Session(engine) as session, session.begin():
            session.add(user := User())
            user.notify(Note(folder))
        monkeypatch.chdir(tmp_path)
        app.drain()
        app.close()
    assert push.messages == ["one", "two"]


def async_twin(engine):
    return create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))


FACTORIES = {
    "sessionmaker": sessionmaker,
    "no autobegin": lambda engine: sessionmaker(engine, autobegin=False),
    "function": lambda engine: lambda: Session(engine),
    "scoped": lambda engine: scoped_session(sessionmaker(engine)),
    "binds": lambda engine: sessionmaker(binds={Base: engine}),
    "async": lambda engine: async_sessionmaker(async_twin(engine)),
    "async binds": lambda engine: async_sessionmaker(binds={User: async_twin(engine)}),
    "async class": lambda engine: sessionmaker(async_twin(engine), class_=AsyncSession),
    "async scoped": lambda engine: async_scoped_session(async_sessionmaker(async_twin(engine)), lambda: 1),
}


@pytest.mark.parametrize("form", FACTORIES)
def test_session_factory_in_its_forms(make_app, elsewhere, push, form):
    app = make_app(session_factory=FACTORIES[form](elsewhere))
    with Session(elsewhere) as session:
        session.get(User, 1).notify(Note())
    app.drain()
    assert push.sent == [("device-1", "hello")]


def test_a_session_factory_that_makes_no_sessions(make_app, elsewhere):
    with pytest.raises(ConfigurationError, match="session_factory"):
        make_app(session_factory=Session(elsewhere))
    with pytest.raises(ConfigurationError, match="made a Connection"):
        make_app(session_factory=elsewhere.connect).orm.load(User, [(1,)])


class WithHook(Note):
    def to_push(self, invoice_owner):
        return str(invoice_owner.inbox.unread_count()) + self.invoice.user.name

    def after_sending(self, user, channel, receipt):
        user.name = "Told"


@pytest.mark.databases
def test_no_connection_is_held_while_a_provider_is_awaited(make_app, engine, save, session, push):
    app = make_app(database=engine)
    notification = WithHook()
    notification.invoice = save(Invoice(user=User()))
    notification.invoice.user.notify(notification)
    session.close()
    held = []
    push.script.append(lambda _: held.append(engine.pool.checkedout()))
    app.drain()
    assert (held, push.messages) == ([0], ["0Ada"])
    assert session.get(User, 1).name == "Told"


@dataclass
class Configure(Job):
    device: Device
    name: str

    def handle(self):
        self.device.settings[self.name] = True
        if self.name == "broken":
            raise Fail("no")


def test_jobs_of_one_claim_share_no_mutable_value(app, zoo, save, session):
    device = save(Device(settings={"old": True}))
    for name in ("broken", "fine", "broken"):
        Configure(device, name).dispatch()
    app.drain()
    session.expire_all()
    assert device.settings == {"old": True, "fine": True}


def test_a_listener_may_name_the_database_of_a_session(make_app, engine, save):
    factory = sessionmaker()
    event.listen(factory, "do_orm_execute", lambda state: state.bind_arguments.update(bind=engine))
    app = make_app(session_factory=factory)
    assert list(app.orm.load(User, [(save(User()).id,)])) == [(1,)]


def test_a_load_into_a_jobs_session_leaves_no_transaction_open(app, user):
    with closing(app.orm.job_session()) as job_session:
        [loaded] = app.orm.load(User, [(user.id,)], job_session).values()
        assert loaded in job_session.session and "email" in vars(loaded)
        assert not job_session.session.in_transaction()


@pytest.mark.databases("postgres")
def test_a_load_into_a_jobs_session_keeps_what_the_factory_has_set(make_app, engine, save):
    def in_tenant():
        session = Session(engine)
        session.execute(text("SET LOCAL search_path = acme"))
        return session

    save(User(name="another tenant's"))
    with engine.begin() as connection:
        connection.execute(text("CREATE SCHEMA acme; CREATE TABLE acme.users AS TABLE users"))
        connection.execute(text("UPDATE acme.users SET name = 'own'"))
    orm = make_app(session_factory=in_tenant).orm
    with closing(orm.job_session()) as job_session:
        with pytest.raises(DBAPIError):
            orm.load(Invoice, [(1,)], job_session)
        job_session.rollback()
        assert orm.load(User, [(1,)], job_session)[1,].name == "own"
        assert job_session.session.scalar(select(User.name)) == "own"
