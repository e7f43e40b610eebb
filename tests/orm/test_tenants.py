"""Two tenants whose users have the same ids where they can, kept apart in each of the usual ways."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from uuid import UUID

import pytest
from sqlalchemy import ForeignKey, NullPool, create_engine, event, insert, make_url, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, with_loader_criteria
from sqlalchemy.util.concurrency import await_only as await_
from sqlalchemy.util.concurrency import greenlet_spawn

from notify import (
    ConfigurationError,
    Job,
    Notifiable,
    Notification,
    OptionError,
    PayloadError,
    Recipient,
    Tenancy,
    UsageError,
    Via,
    asend_to_many,
    configure,
    current_job,
    send_to_many,
)
from notify.store import tables
from tests.support.forum import Commented
from tests.support.shop import Customer, Note

org = ContextVar("org")
seen = []


@contextmanager
def use_org(name):
    token = org.set(name)
    try:
        yield
    finally:
        org.reset(token)


class Base(DeclarativeBase):
    pass


class Member(Notifiable, Base):
    __tablename__ = "members"

    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[str]
    email: Mapped[str]
    orders: Mapped[list["Order"]] = relationship()

    def route_for_push(self, notification):
        return self.email


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[str]
    member_id: Mapped[int] = mapped_column(ForeignKey(Member.id))


class Reset(Notification):
    def via(self, member):
        return ["push", "database"]

    def to_push(self, member):
        return [order.org for order in member.orders]

    def to_database(self, member):
        return {"for": member.email}

    async def after_sending(self, member, channel, receipt):
        seen.append((member.org, org.get()))


@dataclass
class Count(Job):
    def handle(self):
        seen.append(current_job().session.scalars(select(Member.email)).all())


class Filtered(Session):
    pass


@event.listens_for(Filtered, "do_orm_execute")
def _filter(state):
    name = state.session.info["org"]
    if state.is_select:
        state.statement = state.statement.options(with_loader_criteria(Member, Member.org == name))


class Prepared(Session):
    pass


@event.listens_for(Prepared, "after_begin")
def _prepare(session, _transaction, connection):
    for statement in session.info["statements"]:
        connection.execute(text(statement))


class Site:
    """The tenants are `a`, which is the default where there is one, and `b`."""

    def __init__(self, postgres, layout, is_async):
        self.layout, self.is_async = layout, is_async
        self.url = make_url(postgres.new_database())
        self.urls = {"a": self.url, "b": make_url(postgres.new_database()) if layout == "database" else self.url}
        self.ids = {"a": 1, "b": 2 if layout in ("filter", "rls") else 1}
        self.engines = {}
        for name, url in self.urls.items():
            with create_engine(url, poolclass=NullPool).begin() as connection:
                if name == "b" and layout in ("schema_map", "search_path"):
                    connection.execute(text("CREATE SCHEMA b"))
                    connection.execution_options(schema_translate_map={None: "b"})
                Base.metadata.create_all(connection)
                connection.execute(insert(Member).values(id=self.ids[name], org=name, email=f"{name}@example.com"))
                connection.execute(insert(Order).values(id=self.ids[name], org=name, member_id=self.ids[name]))
            if is_async:
                self.engines[name] = create_async_engine(url.set(drivername="postgresql+asyncpg"), poolclass=NullPool)
            else:
                self.engines[name] = create_engine(url, poolclass=NullPool)

    def configure(self, push, **settings):
        app = configure(database=self.url, sandbox=True, channels={"push": push}, **settings)
        app.migrate()
        if self.layout == "rls":
            with create_engine(self.url, poolclass=NullPool).begin() as connection:
                role = self.url.database
                for statement in (
                    f"CREATE ROLE {role}",
                    f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}",
                    "ALTER TABLE members ENABLE ROW LEVEL SECURITY",
                    "CREATE POLICY own ON members USING (org = current_setting('app.org', true))",
                ):
                    connection.execute(text(statement))
        return app

    def new_session(self, name):
        engine, cls, info = self.engines[name or "a"], Session, {"org": name}
        if self.layout == "filter":
            cls = Filtered
        elif self.layout == "rls":
            cls, info["statements"] = Prepared, [f"SET LOCAL ROLE {self.url.database}", f"SET LOCAL app.org = '{name}'"]
        elif self.layout == "search_path":
            cls, info["statements"] = Prepared, [f"SET LOCAL search_path TO {'b' if name == 'b' else 'public'}"]
        elif self.layout == "schema_map" and name == "b":
            engine = engine.execution_options(schema_translate_map={None: "b"})
        return AsyncSession(engine, sync_session_class=cls, info=info) if self.is_async else cls(engine, info=info)

    def factory(self):
        return self.new_session(org.get(None))

    def request(self, name, view):
        """Calls `view` with the tenant's session and member."""

        def run():
            owner = self.new_session(name)
            with use_org(name), getattr(owner, "sync_session", owner) as session:
                return view(session, session.get(Member, self.ids[name]))

        return asyncio.run(greenlet_spawn(run)) if self.is_async else run()

    def notify(self, member, notification, **options):
        return (
            await_(member.anotify(notification, **options)) if self.is_async else member.notify(notification, **options)
        )

    def send_to_many(self, query, notification):
        return await_(asend_to_many(query, notification)) if self.is_async else send_to_many(query, notification)


def sites(*layouts):
    cases = [pytest.param((one, way == "async"), id=f"{one}-{way}") for one in layouts for way in ("sync", "async")]
    return pytest.mark.parametrize("site", cases, indirect=True)


LAYOUTS = ("filter", "rls", "schema_map", "search_path", "database")


@pytest.fixture
def site(request, postgres):
    return Site(postgres, *request.param)


@pytest.fixture(autouse=True)
def nothing_seen():
    seen.clear()


TENANCY = Tenancy(current=org.get, enter=use_org)


@sites(*LAYOUTS)
def test_each_tenants_member_gets_its_own_and_no_others(site, push):
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)

    def view(session, member):
        site.notify(member, Reset(), idempotency_key="reset")
        site.send_to_many(select(Member), Reset())
        member.email = f"new.{member.email}"
        session.flush()
        site.notify(member, Reset())
        session.commit()

    for name in "ab":
        site.request(name, view)
        Count().dispatch(tenant=name)
    app.drain()
    assert sorted(push.sent) == [("new.a@example.com", ["a"])] * 3 + [("new.b@example.com", ["b"])] * 3
    assert sorted(map(list, seen)) == sorted(
        [*[["a", "a"], ["b", "b"]] * 6, ["new.a@example.com"], ["new.b@example.com"]]
    )
    for name in "ab":
        items = site.request(name, lambda _, member: member.inbox.all())
        assert [item.data["for"] for item in items] == [f"new.{name}@example.com"] * 3
    assert app.failed.list() == []


@pytest.mark.parametrize("channel", ["push", "database"])
@sites("schema_map", "search_path", "database")
def test_members_with_one_id_share_no_address_or_inbox_in_a_request_that_only_reads(site, push, channel):
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)
    site.request("b", lambda _, member: site.notify(member, Note("reset", channel)))
    app.drain()
    unread = [site.request(name, lambda _, member: member.inbox.unread_count()) for name in "ab"]
    assert (push.sent, unread) == (([("b@example.com", "reset")], [0, 0]) if channel == "push" else ([], [0, 1]))


@dataclass
class Visits(Job):
    member: Member
    where: str

    def handle(self):
        if self.where == "another tenant":
            with use_org("a"):
                self.change()
        else:
            with ThreadPoolExecutor() as pool:
                pool.submit(self.change).result()

    def change(self):
        self.member.email = f"changed for {self.member.orders[0].org}"


@pytest.mark.parametrize("site", [("database", False)], indirect=True)
@pytest.mark.parametrize("where", ["another tenant", "another thread"])
def test_a_jobs_models_stay_its_tenants_wherever_they_are_first_used(site, push, where, monkeypatch):
    monkeypatch.setattr("notify.orm.sqlalchemy.sessions.copy_context", Context)  # as if a thread-local held the tenant
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)
    site.request("b", lambda _, member: Visits(member, where).dispatch(session=False))
    app.drain()
    assert [site.request(name, lambda _, member: member.email) for name in "ab"] == ["a@example.com", "changed for b"]


@sites("filter", "rls")
def test_send_to_many_reads_through_the_callers_session(site, push):
    app = site.configure(push)

    def view(session, member):
        assert site.send_to_many(select(Member), Note()).queued == 1
        session.commit()
        assert site.send_to_many(select(Member), Note()).queued == 1

    site.request("b", view)
    app.drain()
    assert push.sent == [("b@example.com", "hello")] * 2


@sites("filter", "rls")
def test_a_hidden_recipient_fails_and_can_be_retried(site, push):
    app = site.configure(push, session_factory=site.factory)
    site.request("b", lambda _, member: site.notify(member, Note()))
    site.request("b", lambda _, member: site.notify(member, Note("optional"), delete_when_missing=True))
    app.drain()
    [failed] = app.failed.list()
    assert "cannot see Member 2" in failed.error
    assert [row.reason for row in app.deliveries(state="skipped")] == ["missing_model"]
    mended = configure(database=site.url, channels={"push": push}, session_factory=lambda: site.new_session("b"))
    mended.failed.retry(failed.id)
    mended.drain()
    app.close()
    assert push.sent == [("b@example.com", "hello")]


@sites(*LAYOUTS)
def test_a_recipient_whose_row_is_gone_is_skipped_unless_a_policy_may_hide_it(site, push):
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)

    def view(session, member):
        site.notify(member, Note())
        session.execute(text(f"TRUNCATE {'b.' if site.layout == 'schema_map' else ''}members CASCADE"))
        session.commit()

    site.request("b", view)
    app.drain()
    if site.layout == "rls":
        assert ["cannot see Member 2" in job.error for job in app.failed.list()] == [True]
    else:
        assert ([row.reason for row in app.deliveries()], app.failed.list()) == (["recipient_deleted"], [])


@pytest.mark.parametrize("has_factory", [False, True])
@sites("schema_map", "search_path", "database")
def test_without_tenancy_a_member_that_a_worker_would_mistake_is_refused(site, push, has_factory):
    app = site.configure(push, session_factory=site.factory if has_factory else None)

    def view(session, member):
        for send in (lambda: site.notify(member, Reset()), lambda: site.send_to_many(select(Member), Reset())):
            with pytest.raises(PayloadError, match=r"worker would.*tenancy"):
                send()
        site.notify(member, Note("snapshot", "database"), snapshot=True)
        return member

    detached = site.request("b", view)
    with pytest.raises(PayloadError, match="worker would"):
        detached.notify(Reset())
    site.request("a", lambda _, member: site.notify(member, Note("default", "database")))
    app.drain()
    assert site.request("a", lambda _, member: [member.notifiable_key(), *(i.data for i in member.inbox.all())]) == [
        "members:1",
        {"text": "default"},
    ]
    assert [item.data for item in detached.inbox.all()] == [{"text": "snapshot"}]


@sites("schema_map", "search_path", "database")
def test_a_member_of_another_tenant_than_the_current_one_is_refused(site, push):
    site.configure(push, tenancy=TENANCY, session_factory=site.factory)
    with pytest.raises(PayloadError, match="worker would"):
        site.request("b", lambda _, member: site.notify(member, Reset(), tenant="a"))


@sites("schema_map", "search_path")
def test_a_send_is_a_row_of_a_transaction_in_a_tenants_schema(site, push):
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)

    def view(session, member):
        session.add(Order(id=5, org="b", member_id=1))
        site.notify(member, Note())
        with app.store.read() as connection:
            assert connection.execute(select(tables.jobs)).all() == []
        session.commit()
        return session.scalars(select(Order.id).order_by(Order.id)).all()

    assert (site.request("b", view), app.drain()) == ([1, 5], 1)


@sites(*LAYOUTS)
def test_deleting_a_member_erases_only_that_tenants(site, push):
    app = site.configure(push, tenancy=TENANCY, session_factory=site.factory)

    def delete(session, member):
        session.delete(member.orders[0])
        session.delete(member)
        session.commit()

    for name in "ab":
        site.request(name, lambda _, member: site.notify(member, Note(member.org, "database")))
    app.drain()
    site.request("b", delete)
    assert [row.recipient for row in app.deliveries()] == ["tenant:a/members:1"]


@pytest.mark.databases("postgres", "mariadb")
def test_one_database_under_two_addresses_is_one_home(app, database_url, engine, save, push):
    from tests.support.shop import User

    save(User())
    with Session(create_engine(database_url.replace("127.0.0.1", "127.1"), poolclass=NullPool)) as session:
        user = session.get(User, 1)
        user.notify(Note())
        assert user.notifiable_key() == "users:1"
    assert app.drain() == 1


@dataclass
class Whose(Job, unique=True):
    def handle(self):
        seen.append(org.get(None))
        Customer().notify(Note("from a job", "database"))


@pytest.mark.parametrize("tenant", ["a/b:c", 7, UUID(int=7), None])
def test_a_tenant_keeps_its_type_and_reaches_what_its_jobs_send(make_app, tenant):
    app = make_app(tenancy=Tenancy(enter=use_org))
    Whose().dispatch(tenant=tenant)
    app.drain()
    assert seen == [tenant]
    with app.tenants.entered(tenant):
        assert Customer().inbox.unread_count() == 1
    with app.tenants.entered("another"):
        assert Customer().inbox.unread_count() == 0


@pytest.mark.parametrize("shared", [False, True])
def test_tenants_share_no_keys_preferences_or_digests_unless_they_share_users(make_app, push, shared):
    app = make_app(tenancy=Tenancy(current=org.get, enter=use_org, shared_users=shared))
    guest = Recipient(push="pager")
    with use_org("a"):
        for recipient in (Customer(), guest):
            recipient.notification_preferences.disable("news")
    for name in "ab":
        with use_org(name):
            Customer().notify(Note(f"key {name}"), idempotency_key=1)
            Customer().notify(Note(f"once {name}", Via("push", route="team", once=True)), idempotency_key=2)
            Customer().notify(Commented(f"digest {name}", channel="push"))
            for recipient in (Customer(), guest):
                recipient.notify(Note(f"news {name}"), category="news")
            assert (Whose().dispatch().queued, Count().dispatch(idempotency_key=1, delay=10**6).queued) == (1, 1)
    app.drain()
    app.drain(advance=4000)
    own = [] if shared else ["key b", "news b", "news b"]
    assert sorted(push.messages) == sorted(["digest a", "digest b", "key a", "once a", "once b", *own])
    with use_org("a"):
        assert Customer().inbox.unread_count() == (2 if shared else 1)
        assert app.deliveries(recipient="Customer:1") == app.deliveries(recipient=Customer()) != []


def test_a_job_may_move_on_to_another_tenant(make_app):
    app = make_app(tenancy=TENANCY)
    with app.tenants.entered("a"), use_org("b"):
        assert Customer().notifiable_key() == "tenant:b/Customer:1"


def test_a_worker_without_tenancy_does_not_run_a_tenants_job(make_app):
    make_app(tenancy=TENANCY)
    Whose().dispatch(tenant="a", tries=1)
    app = make_app()
    app.drain()
    assert seen == []
    assert "no configure(tenancy" in app.failed.list()[0].error


def test_mistakes_name_their_fix(make_app):
    make_app()
    with pytest.raises(OptionError, match="needs configure"):
        Customer().notify(Note(), tenant="a")
    with pytest.raises(ConfigurationError, match="takes a function"):
        Tenancy(current="a")
    make_app(tenancy=Tenancy(current=Customer))
    with pytest.raises(UsageError, match=r"gave a Customer\. A tenant goes by its id"):
        Customer().notify(Note())


@pytest.mark.parametrize("statement", ["SET search_path TO b", "SELECT use_tenant('b')"])
@pytest.mark.parametrize("site", [("schema_map", False)], indirect=True)
def test_a_search_path_that_stays_on_the_pool_or_that_a_function_sets_is_seen(site, push, statement):
    engine = create_engine(site.url, pool_size=1, max_overflow=0, pool_timeout=1)
    site.configure(push, session_factory=lambda: Session(engine))
    with Session(engine) as session:
        body = "SELECT set_config(concat(''search'', ''_path''), name, false)"
        session.execute(text(f"CREATE FUNCTION use_tenant(name text) RETURNS text LANGUAGE sql AS '{body}'"))
        session.execute(text(statement))
        session.commit()
        with pytest.raises(PayloadError, match="worker would"):
            session.get(Member, 1).notify(Note())
    engine.dispose()


@pytest.mark.parametrize("site", [("filter", False)], indirect=True)
def test_the_check_needs_no_second_connection_of_the_pool_and_no_lock(site, push):
    engine = create_engine(site.url, pool_size=1, max_overflow=0, pool_timeout=1)
    app = site.configure(push, tenancy=TENANCY, session_factory=lambda: Session(engine))
    with use_org("a"), Session(engine) as session:
        session.execute(text("TRUNCATE members CASCADE"))
        session.add(member := Member(id=1, org="a", email="new@example.com"))
        member.notify(Note())
        session.commit()
    assert app.drain() == 1
    engine.dispose()
