from contextlib import contextmanager
from dataclasses import dataclass
from email import message_from_bytes

import pytest
from flask import Flask, abort, current_app, g, redirect, request
from flask_babel import Babel, format_decimal
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, select
from sqlalchemy.orm import Mapped, mapped_column, with_loader_criteria
from werkzeug.local import LocalProxy

from notify import Channel, Job, Notifiable, Notification, Recipient, Tenancy, current_job, schedule, send_to_many
from notify.integrations.flask import Notify
from notify.integrations.flask.blueprints import dashboard, portal
from tests.support.forum import News
from tests.support.shop import Note

db = SQLAlchemy()
seen = []


class Member(Notifiable, db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    visits: Mapped[int] = mapped_column(default=0)
    locale = "de"

    def route_for_counting(self, notification):
        return "here"


@dataclass
class Visit(Job, tries=1):
    member: Member
    fails: bool = False

    def handle(self):
        assert db.session() is current_job().session and self.member in db.session
        self.member.visits += 1
        db.session.flush()
        if self.fails:
            raise ValueError

    def on_failure(self, error):
        seen.append(Member.query.one().visits)


class AsyncCount(Job):
    async def handle(self):
        seen.append(current_app.name)


class Counting(Channel):
    outbound = False

    def send(self, route, message, delivery):
        seen.append((message, Member.query.count()))


class Priced(Notification):
    def via(self, member):
        return ["counting", "database"]

    def to_counting(self, member):
        return format_decimal(1234.5)

    def to_database(self, member):
        return {}


@pytest.fixture
def site(database_url):
    seen.clear()
    site = Flask("club")
    site.config.update(SQLALCHEMY_DATABASE_URI=database_url, NOTIFY={"channels": {"counting": Counting()}})
    db.init_app(site)
    Babel(site)
    Notify(site)
    site.extensions["notify"].migrate()
    with site.app_context():
        db.create_all()
        db.session.add(Member())
        db.session.commit()
        engine = db.engine
    yield site
    assert engine.pool.checkedout() == 0
    engine.dispose()


@pytest.mark.databases
def test_db_session_is_the_jobs_own(site):
    app = site.extensions["notify"]
    for fails in (False, True):
        with site.app_context():
            Visit(LocalProxy(lambda: Member.query.one()), fails).dispatch()
        app.drain()
    assert (seen, [job.error for job in app.failed.list()]) == ([1], ["ValueError"])


def test_all_of_the_users_code_has_an_app_context_and_the_recipients_language(site):
    with site.app_context():
        Member.query.one().notify(Priced())
    site.extensions["notify"].drain()
    AsyncCount().dispatch()
    site.extensions["notify"].drain()
    schedule.call(lambda: seen.append(Member.query.count())).name("count").daily()
    assert site.test_cli_runner().invoke(args=["notify", "schedule", "test", "count"]).exit_code == 0
    assert seen == [("1.234,5", 1), "club", 1]


def test_the_blueprints_are_asked_with_flasks_request(site):
    site.register_blueprint(portal(authenticate=lambda request: Member.query.one()), url_prefix="/né")
    site.register_blueprint(dashboard(authorize=lambda r: "ok" in r.args or redirect("/login")), url_prefix="/ops")
    with site.app_context():
        Member.query.one().notify_now(Priced())
    client = site.test_client()
    assert client.get("/ops/failed").location == "/login"
    assert 'href="/app/ops/failed"' in client.get("/ops/?ok", base_url="http://localhost/app").text
    assert client.post("/ops/queues/default/pause?ok", headers={"origin": "https://other.example"}).status_code == 403
    assert client.post("/ops/failed/retry?ok", data={"id": "x" * 300_000}).status_code == 413
    stream = client.get("/né/stream").text
    assert '{"unread":1,"unseen":1}' in stream and "retry: 3000" in stream


def test_unsubscribing_needs_no_login_even_if_authenticate_raises():
    site = Flask("club")
    site.config.update(TESTING=True, SECRET_KEY="k" * 20, NOTIFY={"url": "http://localhost"})
    Notify(site)
    site.register_blueprint(portal(authenticate=lambda request: abort(401)), url_prefix="/notify")
    (ada := Recipient(mail="ada@example.com")).notify_now(News("a", "mail"))
    [mail] = site.extensions["notify"].sandbox.messages()
    link = message_from_bytes(mail.files["eml"].read_bytes())["List-Unsubscribe"].strip("<> \r\n")
    client = site.test_client()
    assert (client.get("/notify/inbox").status_code, client.post(link).status_code) == (401, 200)
    assert not ada.notification_preferences.allows("news", "mail")


def test_each_app_of_a_factory_sends_through_its_own(site, tmp_path):
    other = Flask("other")
    other.config.update(SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/other.db")
    db.init_app(other)
    Notify(other)
    with site.app_context():
        with other.app_context():
            AsyncCount().dispatch()
        Member.query.one().notify(Priced())
    AsyncCount().dispatch()
    assert (site.extensions["notify"].drain(), other.extensions["notify"].drain()) == (2, 2)
    assert seen == [("1.234,5", 1), "other", "other"]
    with other.app_context():
        db.engine.dispose()


def texts(site):
    site.extensions["notify"].drain()
    with site.app_context():
        return [[item.data["text"] for item in member.inbox.all()] for member in Member.query.order_by(Member.id)]


@pytest.mark.databases("sqlite", "postgres")
def test_a_views_send_before_its_first_write_follows_a_rollback_and_is_released_at_teardown(site):
    def waiting():
        return sum(queue.waiting for queue in site.extensions["notify"].queues.status())

    @site.post("/<end>")
    def view(end):
        (member := Member.query.one()).notify(Note(end, "database"))
        assert waiting() == 0
        if end == "rollback":
            member.visits += 1
            db.session.flush()
            db.session.rollback()
        return ""

    for end, count in (("rollback", 0), ("teardown", 1)):
        assert site.test_client().post(f"/{end}").status_code == 200
        assert waiting() == count
    assert texts(site) == [["teardown"]]


def test_send_to_many_reads_through_db_session(site):
    with site.app_context():
        db.session.add(Member(visits=7))
        db.session.commit()
    with site.app_context():

        @event.listens_for(db.session(), "do_orm_execute")
        def only_regulars(state):
            state.statement = state.statement.options(with_loader_criteria(Member, Member.visits > 0))

        assert Member.query.one().visits == 7
        send_to_many(select(Member), Note("regular", "database"))
    assert texts(site) == [[], ["regular"]]


@contextmanager
def use_org(name):
    before, g.org = g.get("org"), name
    try:
        yield
    finally:
        g.org = before


class Tally(Notification):
    def via(self, member):
        return ["database"]

    def to_database(self, member):
        return {"org": g.org, "visits": member.visits, "total": db.session.scalar(select(Member.visits))}


@pytest.mark.databases("postgres")
def test_a_tenant_that_lives_in_g_has_its_own_schema_and_inbox(database_url):
    site = Flask("club")
    tenancy = Tenancy(current=lambda: g.get("org"), enter=use_org)
    site.config.update(SQLALCHEMY_DATABASE_URI=database_url, NOTIFY={"tenancy": tenancy})
    db.init_app(site)
    Notify(site)
    site.register_blueprint(portal(authenticate=lambda request: Member.query.one()), url_prefix="/notify")
    app = site.extensions["notify"]
    app.migrate()
    with site.app_context(), db.engine.begin() as connection:
        for visits, name in enumerate("ab"):
            connection.exec_driver_sql(f"CREATE SCHEMA {name}; SET LOCAL search_path TO {name}")
            db.metadata.create_all(connection)
            connection.execute(Member.__table__.insert().values(visits=visits))
        engine = db.engine

    @event.listens_for(engine, "begin")
    def use_schema(connection):
        connection.exec_driver_sql(f"SET LOCAL search_path TO {g.org}")

    @site.before_request
    def find_org():
        g.org = request.host

    @site.post("/tally")
    def tally():
        Member.query.one().notify(Tally(), idempotency_key="once")
        send_to_many(select(Member), Tally())
        return ""

    client = site.test_client()
    assert [client.post(f"http://{name}/tally").status_code for name in "ab"] == [200, 200]
    app.drain()
    for visits, name in enumerate("ab"):
        items = client.get(f"http://{name}/notify/inbox").json["items"]
        assert [item["data"] for item in items] == [{"org": name, "visits": visits, "total": visits}] * 2
    engine.dispose()
