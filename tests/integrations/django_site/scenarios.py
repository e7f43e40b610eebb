"""Run by test_django.py in a process of its own, on a real database and outside Django's test runner."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import django
import pytest

django.setup()

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from store.models import Client, Parcel, Regular, Supplier, Wholesaler
from store.notifications import (
    AsyncEnrol,
    AsyncEnrolAtomically,
    Enrol,
    EnrolAtomically,
    Greeted,
    Told,
    ToldAtomically,
    Translated,
)

from notify import (
    Event,
    ModelCreated,
    ModelDeleted,
    ModelUpdated,
    Notification,
    PayloadError,
    TransactionError,
    UsageError,
    asend_to_many,
    listen,
    send_to_many,
)
from notify.context import current_app
from notify.orm.django.models import DjangoOrm

call_command("migrate", run_syncdb=True, verbosity=0)
app = current_app()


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
