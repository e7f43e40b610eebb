"""Run by test_django.py in a process of its own, on a real database and outside Django's test runner."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime, timedelta

import django
import pytest

django.setup()

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import Error, IntegrityError, connection, transaction
from django.db.models.signals import post_delete, post_save
from django.test import override_settings
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from store.models import Adult, Client, Guest, Parcel, Regular, Supplier, Ticket, Wholesaler
from store.notifications import (
    AsyncEnrol,
    AsyncEnrolAtomically,
    Capped,
    Enrol,
    EnrolAtomically,
    Greeted,
    Pushed,
    Told,
    ToldAtomically,
    Translated,
)

from notify import (
    Category,
    Event,
    LocalTime,
    ModelCreated,
    ModelDeleted,
    ModelUpdated,
    Notification,
    PayloadError,
    Recipient,
    StoreError,
    Topic,
    TransactionError,
    UsageError,
    asend_to_many,
    context,
    listen,
    send_to_many,
)
from notify.app import App
from notify.context import current_app
from notify.integrations.django.framework import Django
from notify.notifications import forget
from notify.orm.django import compat
from notify.orm.django.adapter import DjangoOrm
from notify.store import tables

call_command("migrate", run_syncdb=True, verbosity=0)
app = current_app()


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


KEY = {"sqlite": "integer", "postgresql": "serial", "mysql": "integer AUTO_INCREMENT"}[connection.vendor]
execute(f"CREATE TABLE store_guest (id {KEY} PRIMARY KEY, name varchar(20))")
execute(f"CREATE TABLE store_ticket (id {KEY} PRIMARY KEY, place varchar(20))")
execute("CREATE VIEW store_adult AS SELECT id FROM store_guest WHERE name <> 'child'")


@pytest.fixture
def ada():
    Client.objects.all().delete()
    app.drain()
    return Client.objects.create()


def told(client):
    app.drain()
    return sorted(item.data["what"] for item in client.inbox.all())


def test_settings_come_from_djangos():
    assert (app.locale, str(app.timezone), app.settings.secret_key) == (
        "en_US",
        "Europe/Berlin",
        "a key for these tests alone",
    )
    assert app.settings.mail_url == ["smtp://shop%40example.com:p%40ss%2F%23word@127.0.0.1:2525?tls=required"]


def test_a_cap_a_local_time_and_the_end_of_quiet_hours(ada):
    now = datetime.fromtimestamp(app.clock.now(), app.timezone)
    before, after = (f"{now + timedelta(hours=hours):%H:%M}" for hours in (-2, 3))
    ada.notification_preferences.quiet_hours(before, after)
    with transaction.atomic():
        held = ada.notify(Greeted(), category="news")
        later = ada.notify(Told("later"), delay=LocalTime(after))
        for what in "abc":
            ada.notify(Capped(what))
    assert (told(ada), app.deliveries(notification_id=held.id)[0].reason) == (["a", "b"], "quiet_hours")
    with transaction.atomic():
        ada.save()
        ada.notification_preferences.clear_quiet_hours()
    app.cancel(held), app.cancel(later)
    assert (told(ada), app.deliveries(notification_id=held.id)[0].reason) == (["a", "b"], "cancelled")


def test_sends_follow_atomic_and_its_savepoints(ada):
    with transaction.atomic():
        ada.notify(Told("outer 🌍"))
        with suppress(ZeroDivisionError), transaction.atomic():
            ada.notify(Told("undone"), idempotency_key="once")
            raise ZeroDivisionError
        with transaction.atomic():
            ada.notify(Told("inner"), idempotency_key="once")
            ada.notify(Told("twin"), idempotency_key="once")
    with suppress(ZeroDivisionError), transaction.atomic():
        ada.notify(Told("rolled back"))
        raise ZeroDivisionError
    assert told(ada) == ["inner", "outer 🌍"]


def test_an_async_listener_under_a_sync_dispatch_follows_atomic(ada):
    class Joined(Event): ...

    @listen(Joined)
    async def tell(event):
        await newest.anotify(Told("welcome"))

    with suppress(ZeroDivisionError), transaction.atomic():
        newest = ada
        Joined().dispatch()
        raise ZeroDivisionError
    with transaction.atomic():
        newest = Client.objects.create()
        Joined().dispatch()
    assert (told(ada), told(newest)) == ([], ["welcome"])


CRASH = """
import os, django
django.setup()
from django.db import connection, transaction
from store.models import Client
from store.notifications import Told

commit = connection.commit
connection.commit = lambda: (commit(), os._exit(9))
with transaction.atomic():
    Client.objects.get().notify(Told("kept"))
"""


def test_a_crash_right_after_the_commit_loses_nothing(ada):
    assert subprocess.run([sys.executable, "-c", CRASH], check=False).returncode == 9
    assert told(ada) == ["kept"]


def test_a_transaction_on_another_database_is_followed_even_if_a_callback_raises(ada):
    with suppress(ZeroDivisionError), transaction.atomic("other"):
        transaction.on_commit(lambda: 1 / 0, "other")
        ada.notify(Told("committed"))
        assert told(ada) == []
    with suppress(ZeroDivisionError), transaction.atomic("other"):
        ada.notify(Told("rolled back"))
        raise ZeroDivisionError
    assert told(ada) == ["committed"]


def test_the_inbox_can_be_used_inside_a_transaction_that_has_written(ada):
    sent = ada.notify_now(Told())
    with transaction.atomic():
        ada.save()
        [item] = ada.inbox.all()
        ada.inbox.mark_read(sent.id)
        ada.notify(Told("at the commit"), connection="sync")
    assert (item.created_at.utcoffset().total_seconds(), ada.inbox.unread_count()) == (0, 1)


def test_models_go_by_key_and_are_loaded_in_bulk(ada, monkeypatch):
    loads, load = [], DjangoOrm.load
    monkeypatch.setattr(DjangoOrm, "load", lambda *arguments: loads.append(arguments[1]) or load(*arguments))
    for _ in range(8):
        Regular.objects.get().notify(Told(SimpleLazyObject(lambda: Parcel.objects.create(client=ada))))
    Parcel.objects.update(place="van")
    assert told(ada) == ["van"] * 8
    assert loads.count(Parcel) == 1
    with pytest.raises(PayloadError, match="not saved"):
        ada.notify(Told(Parcel(client=ada)))


def test_querysets_stream(ada):
    Client.objects.bulk_create(Client() for _ in range(2500))
    Parcel.objects.bulk_create(Parcel(client=ada) for _ in range(3))
    with transaction.atomic():
        assert send_to_many(Client.objects, Told()).queued == 2501
        assert send_to_many(Client.objects.order_by("-id")[:7], Told()).queued == 7
        assert send_to_many(Client.objects.filter(parcel__place="depot"), Told()).queued == 1
        transaction.set_rollback(True)
    assert app.drain() == 0
    assert asyncio.run(asend_to_many(Client.objects.filter(pk=ada.pk), Told())).queued == 1
    assert send_to_many(Client.objects.order_by("id")[:1], Told()).queued == 1
    with pytest.raises(UsageError, match="whole models"):
        send_to_many(Client.objects.values("id"), Told())
    Client.objects.filter(pk__gt=ada.pk)._raw_delete("default")


def test_deleting_a_recipient_forgets_it_unless_that_is_undone(ada):
    key = ada.notifiable_key()
    ada.notify_now(Told())
    with transaction.atomic():
        Client.objects.all().delete()
        transaction.set_rollback(True)
    assert len(app.deliveries(recipient=key)) == 1
    ada.delete()
    assert app.deliveries(recipient=key) == []


def test_recipients_that_are_deleted_together_are_forgotten_in_one_write(ada, monkeypatch):
    gone = [Client.objects.create() for _ in range(3)]
    send_to_many([ada, *gone], Told())
    app.drain()
    sizes, erase = [], forget._forget
    monkeypatch.setattr(forget, "_forget", lambda c, keys, now: sizes.append(len(keys)) or erase(c, keys, now))
    Client.objects.filter(pk__gt=ada.pk).delete()
    assert sizes == [3]
    assert [len(app.deliveries(recipient=each)) for each in (ada, *gone)] == [1, 0, 0, 0]


def test_a_receiver_may_send_about_each_model_of_one_delete_before_it_is_forgotten(ada):
    topics = [Topic(Parcel.objects.create(client=ada)) for _ in range(3)]
    for topic in topics:
        topic.subscribe(ada)

    def tell(instance, **_):
        Topic(instance).notify(Told())

    compat.connect_first(post_delete, tell)  # as one in a models.py is
    try:
        Parcel.objects.all().delete()
    finally:
        post_delete.disconnect(tell)
    app.drain()
    assert [record.state for record in app.deliveries(recipient=ada)] == ["sent"] * 3
    assert [topic.count() for topic in topics] == [0] * 3


def test_a_topic_follows_the_transaction_and_ends_with_its_model(ada):
    topic = Topic(parcel := Parcel.objects.create(client=ada))
    for undone in (True, False):
        with transaction.atomic():
            topic.subscribe(Client.objects.all())
            topic.notify(Told("cancelled"), tags=["t"])
            app.cancel(tag="t")
            topic.notify(Told(f"undone: {undone}"), tags=["t"])
            assert topic.count() == 1
            transaction.set_rollback(undone)
        assert asyncio.run(topic.ahas(ada)) is not undone
    id = parcel.pk
    parcel.delete()
    assert Topic(Parcel.objects.create(pk=id, client=ada)).count() == 0
    app.drain()
    assert told(ada) == ["undone: False"]


def test_a_row_that_is_given_an_unseen_deletes_key_starts_with_no_subscribers(ada):
    Topic(old := Supplier.objects.create()).subscribe(ada)
    old.save()
    assert Topic(old).count() == 1
    execute(f"DELETE FROM {Supplier._meta.db_table} WHERE id = {old.pk}")
    assert Topic(Supplier.objects.create(pk=old.pk)).count() == 0


def test_djangos_own_user_is_a_recipient():
    user = User.objects.create(username="grace")
    send_to_many([SimpleLazyObject(lambda: user), user], Told("once"))
    assert (user.notifiable_key(), told(user)) == (f"auth_user:{user.pk}", ["once"])


def test_mail_goes_to_the_email_field_unless_the_model_routes_it():
    with Notification.fake() as fake:
        for model in (Supplier, Wholesaler):
            model(contact="sales@example.com").notify(Greeted())
    assert [sent.routes["mail"] for sent in fake.sent()] == ["sales@example.com", "orders@example.com"]


def test_djangos_translations_follow_the_recipient(ada):
    (client := Client.objects.create(locale="de")).notify(Translated())
    assert told(client) == ["Dienstag"]
    assert all("Dienstag" in app.sandbox.messages(channel)[0].text for channel in ("sms", "slack"))
    [mail] = app.sandbox.messages("mail")
    assert "Freitag" in mail.text and "Sonntag" in mail.text
    assert "Subject: Montag" in mail.files["eml"].read_text()
    (client := Client.objects.create(locale="zh-CN")).notify(Translated())
    assert told(client) == ["星期二"]


def test_model_events(ada):
    heard = []
    for kind in (ModelCreated, ModelUpdated, ModelDeleted):
        listen(kind)(lambda event: heard.append(event))
    parcel = Parcel.objects.create(client=ada)
    with transaction.atomic():
        parcel.place = "van"
        parcel.save()
        assert len(heard) == 1
    parcel.delete()
    assert [type(event) for event in heard] == [ModelCreated, ModelUpdated, ModelDeleted]
    assert (heard[1].changes, heard[2].values["place"]) == ({"place": ("depot", "van")}, "van")


@pytest.mark.parametrize("job", [Enrol, AsyncEnrol])
def test_a_job_gets_a_fresh_connection_after_the_server_has_dropped_it(ada, job):
    for _ in range(3):
        job().dispatch(tries=1)
        assert app.drain() == 2
        if connection.vendor == "postgresql":
            connection.cursor().execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
    assert (app.failed.list(), Client.objects.count()) == ([], 4)


def test_manage_py_runs_the_commands(ada):
    def manage(*words):
        command = [sys.executable, "-m", "django", "notify", *words]
        return subprocess.run(command, env=os.environ, capture_output=True, text=True, check=True).stdout

    parcel = Parcel.objects.create(client=ada)
    ada.notify(Told(parcel))
    manage("work", "--stop-when-empty")
    assert ada.inbox.unread_count() == 1
    assert "database" in manage("preview", "Told", "what=x", "--to", f"Client:{ada.pk}")


def test_rendered_text_can_be_in_a_payload(ada):
    ada.notify(Told(mark_safe("<b>hello</b>")))
    assert told(ada) == ["<b>hello</b>"]


def test_with_autocommit_off_a_send_that_would_wait_for_ever_is_refused(ada):
    transaction.set_autocommit(False, "other")
    try:
        with pytest.raises(TransactionError, match="autocommit off"), transaction.atomic("other"):
            ada.notify(Told())
    finally:
        transaction.rollback("other")
        transaction.set_autocommit(True, "other")


def test_atomic_as_middleware_leaves_no_thread_in_a_transaction(ada):
    AsyncEnrolAtomically().dispatch(tries=1)
    ada.notify(ToldAtomically(), tries=1)
    app.drain()
    assert ["left open" in job.error for job in app.failed.list()] == [True, True]
    app.failed.flush()
    EnrolAtomically().dispatch()
    assert (app.drain(), Client.objects.count()) == (2, 2)


def only_on(*vendors):
    return pytest.mark.skipif(connection.vendor not in vendors, reason=f"it concerns {' and '.join(vendors)}")


@pytest.fixture
def guest(ada):
    app.failed.flush()
    execute("DELETE FROM store_guest" if connection.vendor == "sqlite" else "TRUNCATE store_guest")
    return Guest.objects.create()


def test_a_row_that_a_view_hides_fails_and_one_that_is_gone_is_skipped(ada, guest):
    Adult.objects.get().notify(Told())
    sent = ada.notify(Told())
    Guest.objects.update(name="child")
    execute("DELETE FROM store_client")
    app.drain()
    assert ["cannot see Adult" in job.error for job in app.failed.list()] == [True]
    assert [row.reason for row in app.deliveries(notification_id=sent.id)] == ["recipient_deleted"]


@only_on("mysql")
def test_a_row_that_is_missing_on_a_replica_is_looked_for_again(ada):
    sent = ada.notify(Told())
    execute("DELETE FROM store_client")
    execute("SET GLOBAL read_only = 1")
    try:
        app.drain()
    finally:
        execute("SET GLOBAL read_only = 0")
    assert [row.state for row in app.deliveries(notification_id=sent.id)] == ["retrying"]
    Client.objects.create(pk=ada.pk)
    app.drain(advance=600)
    assert told(ada) == ["hello 🌍"]


@only_on("mysql")
def test_a_row_that_was_read_after_use_of_another_database_is_refused(ada):
    name = connection.settings_dict["NAME"]
    execute(f"CREATE DATABASE {name}_b")
    execute(f"CREATE TABLE {name}_b.store_client AS SELECT * FROM store_client")
    execute(f"USE {name}_b")
    other = Client.objects.get()
    execute(f"USE {name}")
    with pytest.raises(PayloadError, match="worker would"):
        other.notify(Told())
    assert Client.objects.get().notify(Told()).queued == 1


def test_categories_come_from_the_settings_and_an_opt_out_by_address_holds_for_a_model(ada):
    categories = {"news": Category(gettext_lazy("News")), "offers": {"default": False}}
    with override_settings(NOTIFY={"sandbox": True, "categories": categories}):
        own = current_app()
        own.clock.advance(app.clock.now() - own.clock.now())  # the store's tombstones are of the other's time
        Recipient(mail=ada.email).notification_preferences.disable("news")
        by_key = own.notifier.preferences_of(ada.notifiable_key())
        assert not (by_key.allows("news", "mail") or ada.notification_preferences.allows("news", "mail"))
        by_key.enable("news")
        assert ada.notification_preferences.allows("news", "mail")
        id = ada.notify(Told(), category="offers").id
        own.drain()
        assert {row.reason for row in own.deliveries(notification_id=id)} == {"category_default"}
        own.forget(Recipient(mail=ada.email))
    context.set_default(app)


PHONE, TABLET = "phone:APA91b" + "a" * 30, "tablet:APA91b" + "b" * 30


def pushed():
    before = {message.text for message in app.sandbox.messages("push")}
    app.drain(advance=60)
    kept = [json.loads(message.text) for message in app.sandbox.messages("push") if message.text not in before]
    return [(*each["to"], each["title"], each["body"]) for each in kept]


def test_a_push_follows_the_transaction_and_a_device_its_last_owner(ada):
    with transaction.atomic():
        anna = Client.objects.create(locale="de")
        phone = anna.devices.add("fcm", PHONE)
        anna.notify(Pushed("kept"))
    with transaction.atomic():
        anna.notify(Pushed("rolled back"))
        transaction.set_rollback(True)
    assert pushed() == [(phone.label, "Montag", "kept")]
    anna.notify(Pushed("for Anna"))
    Regular.objects.get(pk=ada.pk).devices.add("fcm", PHONE)
    send_to_many(Client.objects.filter(pk=ada.pk), Pushed("for Ada"))
    assert (pushed(), told(anna), told(ada)) == ([(phone.label, "Monday", "for Ada")], ["for Anna"], [])
    devices = ada.devices
    ada.delete()
    assert devices.all() == []


def test_djangos_own_user_has_devices():
    user = User.objects.create(username="pushed")
    phone = SimpleLazyObject(lambda: user).devices.add("fcm", PHONE)
    user.notify(Pushed("hello"))
    assert pushed() == [(phone.label, "Monday", "hello")]


@only_on("sqlite", "mysql")
def test_the_next_owner_of_an_id_inherits_neither_devices_nor_pushes(guest):
    guest.devices.add("fcm", PHONE)
    guest.notify(Pushed("for the first"), delay=30)
    execute("DELETE FROM store_guest" if connection.vendor == "sqlite" else "TRUNCATE store_guest")
    with transaction.atomic():
        heir = Guest.objects.create()
        tablet = heir.devices.add("fcm", TABLET)
        heir.notify(Pushed("for the heir"))
    assert (heir.pk, pushed()) == (guest.pk, [(tablet.label, "Monday", "for the heir")])


def give_history(guest):
    guest.notify(Told("old"), idempotency_key="welcome")
    guest.notification_preferences.disable("news")
    app.drain()
    guest.notify(Told("waiting"), delay=60)


def welcome(instance, **_):
    instance.notify(Told("welcome"), idempotency_key="welcome", category="news")


@only_on("sqlite", "mysql")
@pytest.mark.parametrize("way", ["save", "atomic", "bulk_create"])
def test_the_next_owner_of_an_id_that_no_signal_saw_go_inherits_nothing(guest, way, request):
    give_history(guest)
    execute("DELETE FROM store_guest" if connection.vendor == "sqlite" else "TRUNCATE store_guest")
    post_save.connect(welcome, Guest)
    request.addfinalizer(lambda: post_save.disconnect(welcome, Guest))
    if way == "bulk_create":
        welcome(heir := Guest.objects.bulk_create([Guest()])[0])
    else:
        heir = (transaction.atomic(Guest.objects.create) if way == "atomic" else Guest.objects.create)()
    app.drain(advance=60)
    assert (heir.pk, told(heir)) == (guest.pk, ["welcome"])


@only_on("sqlite")
def test_an_insert_that_is_rolled_back_with_the_delete_before_it_erases_nothing(guest):
    give_history(guest)
    with transaction.atomic():
        execute("DELETE FROM store_guest")
        assert Guest.objects.create().pk == guest.pk
        transaction.set_rollback(True)
    app.drain(advance=60)
    assert told(guest) == ["old", "waiting"]


def test_an_upsert_that_finds_a_row_erases_nothing():
    user = User.objects.create(username="upserted")
    user.notify_now(Told("kept"))
    unique = None if connection.vendor == "mysql" else ["username"]
    [again] = User.objects.bulk_create(
        [User(username="upserted")], update_conflicts=True, update_fields=["email"], unique_fields=unique
    )
    assert (again.pk, told(user)) == (user.pk, ["kept"])


@only_on("sqlite")
def test_a_job_is_not_handed_the_row_that_took_an_id_in_an_unmanaged_table(ada):
    sent = ada.notify(Told(Ticket.objects.create(place="stalls")), delete_when_missing=True)
    execute("DELETE FROM store_ticket")
    assert Ticket.objects.create(place="circle").pk == 1
    assert (told(ada), [row.reason for row in app.deliveries(notification_id=sent.id)]) == ([], ["missing_model"])


@pytest.fixture
def apart(ada, tmp_path):
    """An app whose store is in another database than the models."""
    with App(database=f"sqlite:///{tmp_path}/store.db", framework=Django(), sandbox=True).activate() as other:
        other.migrate()
        yield other
    other.close()


def stored(app):
    with app.store.read() as own:
        return len(own.execute(tables.jobs.select()).all())


def delivered(app, client):
    app.drain()
    return sorted(item.data["what"] for item in client.inbox.all())


def test_held_jobs_follow_atomic_and_its_savepoints(ada, apart):
    with transaction.atomic():
        ada.notify(Told("outer"))
        with suppress(ZeroDivisionError), transaction.atomic():
            ada.notify(Told("undone"), idempotency_key="once")
            raise ZeroDivisionError
        ada.notify(Told("after"), idempotency_key="once")
        assert (stored(apart), delivered(apart, ada)) == (2, [])
    with transaction.atomic():
        ada.notify(Told("rolled back"))
        transaction.set_rollback(True)
    assert (delivered(apart, ada), stored(apart), apart.failed.list()) == (["after", "outer"], 0, [])


@pytest.mark.parametrize("is_undone", [False, True])
def test_an_outage_of_the_store_as_the_transaction_ends_is_waited_out(ada, apart, monkeypatch, is_undone):
    def refuse():
        raise StoreError("It is away.")

    with transaction.atomic():
        ada.notify(Told("kept"))
        monkeypatch.setattr(apart.store, "write", refuse)
        transaction.set_rollback(is_undone)
    assert stored(apart) == 1
    monkeypatch.undo()
    while apart.enqueuer.held._open:
        time.sleep(0.02)
    assert (delivered(apart, ada), stored(apart), apart.failed.list()) == ([] if is_undone else ["kept"], 0, [])


def test_a_held_job_is_in_doubt_before_the_first_write_or_the_send_raises(ada, apart, monkeypatch):
    def refuse():
        raise StoreError("It is away.")

    with transaction.atomic():
        ada.notify(Told("marked"))
        with apart.store.read() as own:
            assert ["in_doubt" in row.history for row in own.execute(tables.jobs.select())] == [True]
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(apart.store, "write", refuse)
            ada.notify(Told("refused"))
    assert delivered(apart, ada) == ["marked"]


@only_on("sqlite", "postgresql")
def test_a_commit_that_the_server_refuses_takes_the_held_job_back(ada, apart):
    with pytest.raises(IntegrityError), transaction.atomic():
        ada.notify(Told())
        Parcel.objects.create(client_id=-1)
    assert (stored(apart), delivered(apart, ada), apart.failed.list()) == (0, [], [])


@only_on("postgresql", "mysql")
@pytest.mark.parametrize("lost", ["before the reply", "after it"])
def test_a_connection_that_is_lost_around_the_commit_loses_no_held_job(ada, apart, monkeypatch, lost):
    commit = connection._commit
    end_own = (
        "KILL connection_id()" if connection.vendor == "mysql" else "SELECT pg_terminate_backend(pg_backend_pid())"
    )

    def commit_and_cut():
        commit()
        with suppress(*([Error] if lost == "after it" else [])):
            execute(end_own)

    with pytest.raises(Error), transaction.atomic():
        (newest := Client.objects.create()).notify(Told("committed"))
        monkeypatch.setattr(connection, "_commit", commit_and_cut)
    monkeypatch.undo()
    connection.close()
    if lost == "before the reply":
        assert delivered(apart, newest) == []
        assert ["commit is unknown" in job.error for job in apart.failed.list()] == [True]
        apart.failed.retry_all()
    assert delivered(apart, newest) == ["committed"]
