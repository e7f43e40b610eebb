"""Run by test_django.py in a process of its own, on PostgreSQL."""

# ruff: noqa: E402

import asyncio
import pickle
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from email import message_from_bytes

import django
import pytest

django.setup()

import psycopg
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.test import Client, override_settings
from django.test.utils import setup_test_environment, teardown_test_environment
from orgs.models import Member, Order
from orgs.notifications import Abandoned, Offer, Reset, ResetAll
from orgs.tenants import Router, enter, execute, org

from notify import MailMessage, PayloadError, Tenant, asend_to_many, send_to_many
from notify.context import current_app
from notify.store import tables

SHARING, APART = ("filter", "rls"), ("schema", "local", "backend", "database")
ROLE = connection.settings_dict["NAME"]

for alias in ("default", "b"):
    call_command("migrate", run_syncdb=True, verbosity=0, database=alias)
execute(
    f"CREATE ROLE {ROLE}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {ROLE}; "
    "ALTER TABLE orgs_member ENABLE ROW LEVEL SECURITY; "
    "CREATE POLICY own ON orgs_member USING (org = current_setting('app.org')); CREATE SCHEMA b; "
    "CREATE TABLE b.orgs_member (LIKE orgs_member INCLUDING ALL); "
    "CREATE TABLE b.orgs_order (LIKE orgs_order INCLUDING ALL)"
)


def fill(layout):
    """Each tenant gets one member and one order. Where tenants have tables of their own, the keys are the same."""
    for name in "ab":
        id = 2 if name == "b" and layout in SHARING else 1
        with enter(f"{layout}-{name}"):
            Member.objects.bulk_create([Member(id, name, f"{name}@example.com")], ignore_conflicts=True)
            Order.objects.bulk_create([Order(id, id, name)], ignore_conflicts=True)


@pytest.fixture(autouse=True)
def empty():
    connections.close_all()
    connection.last_schema = None
    own = ["orgs_member", "orgs_order"]
    execute(f"DELETE FROM {'; DELETE FROM '.join(own[::-1])}", connections["b"])
    for table in (*own[::-1], *(f"b.{table}" for table in own), tables.jobs, tables.failed_jobs, tables.inbox):
        execute(f"DELETE FROM {table}")
    for table in (tables.preferences, tables.forgotten, tables.deliveries, tables.keys):
        execute(f"DELETE FROM {table}")


@pytest.fixture
def no_tenancy():
    with override_settings(NOTIFY={"sandbox": True}):
        yield


def inbox(member):
    return sorted((item.data["why"], item.data["for"], *item.data["orders"]) for item in member.inbox.all())


@contextmanager
def request(tenant):
    """As a middleware: async code learns of the tenant from the context variable."""
    token = org.set(tenant)
    try:
        with enter(tenant):
            yield
    finally:
        org.reset(token)


@async_to_sync
async def async_view():
    await (await Member.objects.aget()).anotify(Reset("async view"))
    await asend_to_many(Member.objects.all(), Reset("async view, many"))


def send_in_every_way(layout):
    for name in "ab":
        tenant = f"{layout}-{name}"
        with enter(tenant), transaction.atomic(Router().db_for_write(Member)):
            Member.objects.get().notify(Reset("view"), idempotency_key="reset")
            send_to_many(Member.objects.all(), Reset("view, many"))
        with request(tenant):
            async_view()
        ResetAll().dispatch(tenant=tenant)
        asyncio.run(asend_to_many(Member.objects, Reset("named"), tenant=tenant))


def check_every_way(layout):
    ways = ["named", *(way + many for way in ("view", "async view", "async job") for many in ("", ", many"))]
    assert current_app().failed.list() == []
    for name in "ab":
        with enter(f"{layout}-{name}"):
            assert inbox(Member.objects.get()) == [(way, name, name) for way in sorted(ways)], layout


@pytest.mark.parametrize("layouts", [SHARING, APART])
def test_a_worker_gives_each_tenants_member_its_own_and_no_others(layouts):
    for layout in layouts:
        fill(layout)
        send_in_every_way(layout)
    subprocess.run([sys.executable, "-m", "django", "notify", "work", "--stop-when-empty"], check=True)
    for layout in layouts:
        check_every_way(layout)


@pytest.mark.parametrize("layout", ["rls", "backend", "database"])
def test_so_does_drain_under_djangos_test_mode(layout):
    fill(layout)
    setup_test_environment()
    try:
        with override_settings(NOTIFY=settings.NOTIFY):
            assert "notify-test-" in str(current_app().store.url)
            send_in_every_way(layout)
            current_app().drain()
            check_every_way(layout)
    finally:
        teardown_test_environment()


def test_an_async_jobs_sends_follow_the_transaction_that_its_tenant_opens():
    fill("local")
    Abandoned().dispatch(tenant="local-b")
    assert current_app().drain() == 1
    assert [job.error for job in current_app().failed.list()] == ["ValueError"]


@pytest.mark.parametrize("layout", ["filter", "backend", "database"])
def test_the_portal_shows_a_tenants_own_inbox_and_a_link_acts_on_its_own_tenant(layout):
    app, browser = current_app(), Client()
    fill(layout)
    for name in "ab":
        with enter(f"{layout}-{name}"):
            Member.objects.get().notify_now(Reset())
    with enter(f"{layout}-b"):
        assert [item["data"]["for"] for item in browser.get("/notify/inbox").json()["items"]] == ["b"]
        known = {mail.files["eml"] for mail in app.sandbox.messages("mail")}
        Member.objects.get().notify_now(Offer())
    [file] = {mail.files["eml"] for mail in app.sandbox.messages("mail")} - known
    link = "".join(message_from_bytes(file.read_bytes())["List-Unsubscribe"].split()).strip("<>")
    with enter(f"{layout}-a"):
        assert browser.post(link).status_code == 200
        assert Member.objects.get().notification_preferences.allows("offers", "mail")
    with enter(f"{layout}-b"):
        assert not Member.objects.get().notification_preferences.allows("offers", "mail")


@pytest.mark.parametrize("layout", SHARING)
def test_a_hidden_member_fails_and_can_be_retried(layout):
    app = current_app()
    fill(layout)
    Member.objects.get(org="b").notify(Reset(), tenant=f"{layout}-a")
    app.drain()
    assert ["cannot see Member 2" in job.error for job in app.failed.list()] == [True]
    Member.objects.filter(pk=2).update(org="a")
    app.failed.retry_all()
    app.drain()
    assert [row.state for row in app.deliveries(limit=1)] == ["sent"]


def test_a_member_that_is_gone_is_skipped_in_spite_of_a_filter():
    fill("filter")
    Member.objects.get(org="b").notify(Reset(), tenant="filter-b")
    execute("DELETE FROM orgs_order; DELETE FROM orgs_member")
    current_app().drain()
    assert [row.reason for row in current_app().deliveries()] == ["recipient_deleted"]


def refreshed(member):
    member.refresh_from_db(using=Router().db_for_read(Member))
    return member


@pytest.mark.parametrize("layout", APART)
def test_without_tenancy_a_member_that_a_worker_would_mistake_is_refused(no_tenancy, layout):
    fill(layout)
    real, stale = Member.objects.get(), Member.objects.get()
    with enter(f"{layout}-b"):
        others = [
            Member.objects.get(),
            Order.objects.select_related("member").get().member,
            Member.objects.raw("SELECT * FROM orgs_member")[0],
            pickle.loads(pickle.dumps(Member.objects.get())),
            refreshed(stale),
            Member.objects.create(pk=5),
            *Member.objects.bulk_create([Member(pk=6)]),
        ]
        assert real.order_set.using("default").get().member is real
        with pytest.raises(PayloadError, match="worker would"):
            send_to_many(Member.objects.all(), Reset())
        real.notify(Reset())
    for other in others:
        with pytest.raises(PayloadError, match=r"worker would.*tenancy"):
            other.notify(Reset())
        with pytest.raises(PayloadError, match="worker would"):
            asyncio.run(other.anotify(Reset()))
        assert other.notifiable_key() == f"b.orgs_member:{other.pk}"
    current_app().drain()
    assert (Member.objects.get().notifiable_key(), inbox(real)) == ("orgs_member:1", [("asked", "a", "a")])


@pytest.mark.parametrize(("alias", "layout"), [("b", "database"), ("by_option", "schema")])
def test_so_is_one_from_a_named_alias(no_tenancy, alias, layout):
    fill(layout)
    other = Member.objects.using(alias).get()
    with pytest.raises(PayloadError, match="worker would"):
        other.notify(Reset())
    assert other.notifiable_key() == "b.orgs_member:1"


@pytest.mark.parametrize("layout", APART)
def test_a_member_of_another_tenant_than_the_current_one_is_refused(layout):
    fill(layout)
    connections.close_all()
    connection.last_schema = None
    first = Member.objects.get()
    with enter(f"{layout}-b"):
        second = Member.objects.get()
    for member, name in ((first, "b"), (second, "a")):
        with pytest.raises(PayloadError, match="worker would"):
            member.notify(Reset(), tenant=f"{layout}-{name}")


def test_a_member_keeps_its_origin_while_an_iterator_goes_on_under_another_path(no_tenancy):
    execute("SET search_path TO b")
    Member.objects.bulk_create([Member(1), Member(2)])
    keys = []
    for member in Member.objects.order_by("pk").iterator(1):
        execute("SET search_path TO public")
        keys.append(member.notifiable_key())
    assert keys == ["b.orgs_member:1", "b.orgs_member:2"]


def test_a_path_that_a_rollback_has_undone_is_not_remembered(no_tenancy):
    fill("schema")
    with transaction.atomic():
        for _ in range(2):
            with transaction.atomic():
                execute("SET search_path TO b")
                assert Member.objects.get().notifiable_key() == "b.orgs_member:1"
                transaction.set_rollback(True)
            assert Member.objects.get().notifiable_key() == "orgs_member:1"


@pytest.mark.parametrize("has_tenancy", [True, False])
def test_a_schema_that_is_not_committed_yet_is_told_from_the_default_one(request, has_tenancy):
    if not has_tenancy:
        request.getfixturevalue("no_tenancy")
    with transaction.atomic(), enter("backend-new"):
        execute("CREATE SCHEMA new; CREATE TABLE new.orgs_member (LIKE public.orgs_member INCLUDING ALL)")
        key = Member.objects.create().notifiable_key()
        transaction.set_rollback(True)
    assert key == ("tenant:backend-new/orgs_member:1" if has_tenancy else "new.orgs_member:1")


def test_a_member_from_a_replica_is_the_same_person(no_tenancy):
    fill("schema")
    Member.objects.using("replica").get().notify(Reset())
    current_app().drain()
    assert inbox(Member.objects.get()) == [("asked", "a", "a")]


def test_so_is_one_from_a_copy_that_the_router_reads_from(no_tenancy, monkeypatch):
    fill("database")
    monkeypatch.setattr(Router, "db_for_read", lambda *_, **__: "b")
    assert Member.objects.get().notifiable_key() == "orgs_member:1"


def test_no_query_is_added_for_each_recipient(monkeypatch):
    statements, run = [], psycopg.Cursor.execute
    with enter("backend-b"):
        Member.objects.bulk_create(Member(id) for id in range(1, 31))
        Member.objects.first().notify(Reset())
        monkeypatch.setattr(
            psycopg.Cursor, "execute", lambda *all, **named: statements.append(all[1]) or run(*all, **named)
        )
        for id in range(1, 31):
            Member.objects.get(pk=id).notify(Reset())
    assert sum('FROM "orgs_member"' in str(each) for each in statements) == 30
    assert not [each for each in statements if "current_schemas" in str(each)]


@pytest.mark.parametrize("was_read_there", [True, False])
@pytest.mark.parametrize("layout", APART)
def test_deleting_a_row_elsewhere_erases_nothing_of_the_member_with_its_key(no_tenancy, layout, was_read_there):
    fill(layout)
    real, doomed = Member.objects.get(), Member.objects.get()
    real.notification_preferences.disable("offers")
    real.notify(Reset())
    with enter(f"{layout}-b"):
        (Member.objects.get() if was_read_there else doomed).delete()
        assert not Member.objects.exists()
    current_app().drain()
    assert (inbox(real), real.notification_preferences.allows("offers", "mail")) == ([("asked", "a", "a")], False)


@pytest.mark.parametrize("layout", ["backend", "database"])
def test_deleting_a_member_erases_that_tenants_alone(layout):
    fill(layout)
    for name in "ab":
        with enter(f"{layout}-{name}"):
            Member.objects.get().notify_now(Reset())
    with enter(f"{layout}-b"):
        Member.objects.get().delete()
    assert [row.recipient for row in current_app().deliveries()] == [f"tenant:{layout}-a/orgs_member:1"]


@pytest.mark.parametrize("layout", ["rls", "schema", "database"])
def test_a_profile_is_read_inside_its_tenant_and_so_is_the_mail_after_it(layout, monkeypatch):
    def profile(tenant):
        name = Member.objects.get().org
        return Tenant(name=f"Org {name}", mail_from=f"{name}@orgs.example")

    fill(layout)
    monkeypatch.setattr(Offer, "to_mail", lambda self, member: MailMessage().line(f"For {Member.objects.get().org}."))
    with override_settings(NOTIFY=settings.NOTIFY | {"tenancy": replace(settings.NOTIFY["tenancy"], profile=profile)}):
        app = current_app()
        known = {mail.files["eml"] for mail in app.sandbox.messages("mail")}
        with enter(f"{layout}-a"):
            Member.objects.get().notify_now(Offer())
        with enter(f"{layout}-b"):
            Member.objects.get().notify(Offer())
        app.drain()
        files = [mail.files for mail in app.sandbox.messages("mail") if mail.files["eml"] not in known]
    texts = {message_from_bytes(each["eml"].read_bytes())["From"]: each["txt"].read_text() for each in files}
    for name in "ab":
        text = texts[f"{name}@orgs.example"]
        assert (f"For {name}." in text, f"Sent by Org {name}" in text) == (True, True)
